"""Recording one `vkCmdPipelineBarrier2`, given in terms of uses."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from .._basics.errors import wrong_type
from .._driver.binding import NULL, ffi, vk
from .._driver.table import DeviceTable
from .._tracking.barrier import BufferBarrier, ImageBarrier, Range
from .._tracking.use import Use, scope

REMAINING = 2**32 - 1  # VK_REMAINING_MIP_LEVELS and VK_REMAINING_ARRAY_LAYERS
WHOLE_SIZE = 2**64 - 1
# In one half of a queue family ownership transfer, the side that faces the other queue has all
# stages, which join it to the semaphore, and no access. That is just what PRESENT has.
OTHER_QUEUE = Use.PRESENT.value


def record(
    table: DeviceTable,
    commands: Any,
    source: int = 0,
    target: int = 0,
    images: Sequence[ImageBarrier] = (),
    buffers: Sequence[BufferBarrier] = (),
) -> None:
    """Order the `source` uses of all memory, if there are any, before the `target` uses."""
    if not (images or buffers):
        info, _ = _memory_only(source, target)
    else:
        # These name a handle, so they are seldom the same twice, and a cache would only cost.
        memory = _memory(source, target) if source else ()
        by_buffer = _array("VkBufferMemoryBarrier2[]", list(map(_buffer_fields, buffers)))
        by_image = _array("VkImageMemoryBarrier2[]", list(map(_image_fields, images)))
        info = _dependency(memory, by_buffer, by_image)
    table.vkCmdPipelineBarrier2(commands, info)


@functools.cache
def _memory(source: int, target: int) -> Any:
    fields = (vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER_2, NULL, *scope(source), *scope(target))
    return ffi.new("VkMemoryBarrier2[]", [fields])


@functools.cache
def _memory_only(source: int, target: int) -> tuple[Any, Any]:
    memory = _memory(source, target)
    return _dependency(memory, (), ()), memory


def _array(kind: str, items: list[Any]) -> Any:
    return ffi.new(kind, items) if items else ()


def _dependency(memory: Any, buffers: Any, images: Any) -> Any:
    arrays = (
        len(memory),
        memory or NULL,
        len(buffers),
        buffers or NULL,
        len(images),
        images or NULL,
    )
    return ffi.new("VkDependencyInfo*", (vk.VK_STRUCTURE_TYPE_DEPENDENCY_INFO, NULL, 0, *arrays))


def _buffer_fields(barrier: BufferBarrier) -> tuple[Any, ...]:
    source, target, buffer, families = barrier
    kind = vk.VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER_2
    return kind, NULL, *scope(source), *scope(target), *families, buffer, 0, WHOLE_SIZE


def _image_fields(barrier: ImageBarrier) -> tuple[Any, ...]:
    source, target, image, subresources, old, new, families = barrier
    kind = vk.VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER_2
    return kind, NULL, *scope(source), *scope(target), old, new, *families, image, subresources


def range_of(subresources: Any) -> Range:
    kind = ffi.typeof("VkImageSubresourceRange")
    if not isinstance(subresources, ffi.CData) or ffi.typeof(subresources) is not kind:
        raise wrong_type("subresources", "a VkImageSubresourceRange", subresources)
    given = subresources
    return (
        given.aspectMask, given.baseMipLevel, given.levelCount, given.baseArrayLayer,
        given.layerCount,
    )  # fmt: skip


def subresources_of(part: Range) -> Any:
    return ffi.new("VkImageSubresourceRange*", part)[0]
