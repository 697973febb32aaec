"""Recording one `vkCmdPipelineBarrier2`, given in terms of uses."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from .._basics.errors import wrong_type
from .._driver.binding import NULL, CData, ffi, vk
from .._driver.table import DeviceTable
from .._tracking.barrier import Barrier, BufferBarrier, ImageBarrier, Range
from .._tracking.use import Use, scope

REMAINING = 2**32 - 1  # VK_REMAINING_MIP_LEVELS and VK_REMAINING_ARRAY_LAYERS
WHOLE_SIZE = 2**64 - 1
# In one half of a queue family ownership transfer, the side that faces the other queue has all
# stages, which join it to the semaphore, and no access. That is just what PRESENT has.
OTHER_QUEUE = Use.PRESENT.value


def halves(whole: Barrier, families: tuple[int, int]) -> tuple[Barrier, Barrier]:
    """The release and the acquire that pass a resource from one queue family to another."""
    release = whole._replace(target=OTHER_QUEUE, families=families)
    return release, whole._replace(source=OTHER_QUEUE, families=families)


def record(
    table: DeviceTable, commands: CData, source: int, target: int, named: Sequence[Barrier] = ()
) -> None:
    """Order the `source` uses of all memory, if there are any, before the `target` uses."""
    # Barriers that name a handle are seldom the same twice, so a cache would only cost there.
    structs = _structs(source, target, named) if named else _cached_structs(source, target)
    table.vkCmdPipelineBarrier2(commands, structs[0])


def _structs(source: int, target: int, named: Sequence[Barrier] = ()) -> list[CData]:
    """A `VkDependencyInfo`, and what that points to."""
    memory = vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER_2, NULL, *scope(source), *scope(target)
    by_kind = {
        "VkMemoryBarrier2[]": [memory] if source else [],
        "VkBufferMemoryBarrier2[]": [_buffer_fields(b) for b in named if type(b) is BufferBarrier],
        "VkImageMemoryBarrier2[]": [_image_fields(b) for b in named if type(b) is ImageBarrier],
    }
    fields = [vk.VK_STRUCTURE_TYPE_DEPENDENCY_INFO, NULL, 0]
    for kind, items in by_kind.items():
        fields += len(items), ffi.new(kind, items) if items else NULL
    return [ffi.new("VkDependencyInfo*", fields), fields]


_cached_structs = functools.cache(_structs)


def _buffer_fields(barrier: BufferBarrier) -> tuple[CData, ...]:
    source, target, buffer, families = barrier
    kind = vk.VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER_2
    return kind, NULL, *scope(source), *scope(target), *families, buffer, 0, WHOLE_SIZE


def _image_fields(barrier: ImageBarrier) -> tuple[CData, ...]:
    source, target, image, subresources, old, new, families = barrier
    kind = vk.VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER_2
    return kind, NULL, *scope(source), *scope(target), old, new, *families, image, subresources


def range_of(subresources: object) -> Range:
    kind = ffi.typeof("VkImageSubresourceRange")
    if not isinstance(subresources, ffi.CData) or ffi.typeof(subresources) is not kind:
        raise wrong_type("subresources", "a VkImageSubresourceRange", subresources)
    given: CData = subresources
    return (
        given.aspectMask, given.baseMipLevel, given.levelCount, given.baseArrayLayer,
        given.layerCount,
    )  # fmt: skip


def subresources_of(part: Range) -> CData:
    return ffi.new("VkImageSubresourceRange*", part)[0]
