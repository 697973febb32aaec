"""Barriers in terms of what a resource is used for."""

from __future__ import annotations

import enum
import functools
from typing import Any

from .._driver.binding import ffi, vk

IGNORED = 2**32 - 1  # VK_QUEUE_FAMILY_IGNORED
EXTERNAL = 2**32 - 2  # VK_QUEUE_FAMILY_EXTERNAL


class Use(enum.Enum):
    """A way of using memory, as its stages, its accesses and the image layout it needs."""

    # All commands, so that a first transition chains to the wait on an acquire.
    DISCARD = "ALL_COMMANDS", "MEMORY_WRITE", "UNDEFINED"
    ANY = "ALL_COMMANDS", "MEMORY_READ MEMORY_WRITE", "GENERAL"
    TRANSFER_READ = "ALL_TRANSFER", "TRANSFER_READ", "TRANSFER_SRC_OPTIMAL"
    TRANSFER_WRITE = "ALL_TRANSFER", "TRANSFER_WRITE", "TRANSFER_DST_OPTIMAL"
    COMPUTE_READ = "COMPUTE_SHADER", "SHADER_READ UNIFORM_READ", "GENERAL"
    COMPUTE_WRITE = "COMPUTE_SHADER", "SHADER_READ SHADER_WRITE", "GENERAL"
    INDIRECT_READ = "DRAW_INDIRECT", "INDIRECT_COMMAND_READ", ""
    VERTEX_READ = "VERTEX_INPUT", "VERTEX_ATTRIBUTE_READ INDEX_READ", ""
    GRAPHICS_READ = "ALL_GRAPHICS", "SHADER_READ UNIFORM_READ", "SHADER_READ_ONLY_OPTIMAL"
    COLOR_ATTACHMENT = (
        "COLOR_ATTACHMENT_OUTPUT",
        "COLOR_ATTACHMENT_READ COLOR_ATTACHMENT_WRITE",
        "COLOR_ATTACHMENT_OPTIMAL",
    )
    DEPTH_ATTACHMENT = (
        "EARLY_FRAGMENT_TESTS LATE_FRAGMENT_TESTS",
        "DEPTH_STENCIL_ATTACHMENT_READ DEPTH_STENCIL_ATTACHMENT_WRITE",
        "DEPTH_STENCIL_ATTACHMENT_OPTIMAL",
    )
    HOST_READ = "HOST", "HOST_READ", "GENERAL"
    HOST_WRITE = "HOST", "HOST_WRITE", "GENERAL"
    PRESENT = "ALL_COMMANDS", "", "PRESENT_SRC_KHR"

    __hash__ = object.__hash__  # members are singletons, and Enum's own hash is slow

    @functools.cached_property
    def stages(self) -> int:
        return sum(getattr(vk, f"VK_PIPELINE_STAGE_2_{s}_BIT") for s in self.value[0].split())

    @functools.cached_property
    def access(self) -> int:
        return sum(getattr(vk, f"VK_ACCESS_2_{a}_BIT") for a in self.value[1].split())

    @functools.cached_property
    def layout(self) -> int | None:
        """None for uses that only buffers have."""
        return getattr(vk, f"VK_IMAGE_LAYOUT_{self.value[2]}") if self.value[2] else None


class Barrier:
    """A ready `VkDependencyInfo`. It is only read, so any thread may record it."""

    def __init__(self, field: str, barrier: Any) -> None:
        self._keep = vk.VkDependencyInfo(**{field: [barrier]})
        self.pointer = ffi.addressof(self._keep)


@functools.lru_cache(maxsize=256)
def build(
    before: Use,
    after: Use,
    buffer: Any = None,
    image: Any = None,
    subresources: tuple[int, ...] = (),
    families: tuple[int, int] = (IGNORED, IGNORED),
    half: str = "",
) -> Barrier:
    """A barrier, or the "release" or "acquire" half of one between two families."""
    # The side of a half that faces the other queue is joined to the semaphore by all commands.
    source = (Use.ANY.stages, 0) if half == "acquire" else (before.stages, before.access)
    target = (Use.ANY.stages, 0) if half == "release" else (after.stages, after.access)
    fields = {
        "srcStageMask": source[0],
        "srcAccessMask": source[1],
        "dstStageMask": target[0],
        "dstAccessMask": target[1],
    }
    if buffer is None and image is None:
        return Barrier("pMemoryBarriers", vk.VkMemoryBarrier2(**fields))
    fields |= {"srcQueueFamilyIndex": families[0], "dstQueueFamilyIndex": families[1]}
    if image is None:
        whole = vk.VkBufferMemoryBarrier2(buffer=buffer, size=2**64 - 1, **fields)
        return Barrier("pBufferMemoryBarriers", whole)
    transition = vk.VkImageMemoryBarrier2(
        image=image,
        oldLayout=before.layout,
        newLayout=after.layout,
        subresourceRange=vk.VkImageSubresourceRange(*subresources),
        **fields,
    )
    return Barrier("pImageMemoryBarriers", transition)
