"""Filling parts of a new image with zeros: by a clear, or by a copy where a clear is illegal."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from .._basics.interrupts import uninterrupted
from .._driver.binding import CData, ffi, vk
from .._memory.handles import Handles
from .._memory.memory import ON_THE_GPU
from .._setup.gpu import COMPUTE, GRAPHICS
from .._submit.barriers import WHOLE_SIZE
from .._submit.family import QueueFamily
from .._submit.logical import LogicalDevice
from .._submit.recording import Recording
from .._tracking.barrier import ImageBarrier, Range
from .._tracking.tracked import TRANSFER_DST_OPTIMAL, UNDEFINED
from .._tracking.use import DISCARD, TRANSFER_READ, TRANSFER_WRITE
from .formats import COLOR
from .shape import Shape


def _can_clear(shape: Shape, family: QueueFamily) -> bool:
    needs = GRAPHICS | COMPUTE if shape.format.aspects == COLOR else GRAPHICS
    return bool(family.flags & needs) and shape.format.block == (1, 1)


def can_fill(shape: Shape, family: QueueFamily) -> bool:
    return _can_clear(shape, family) or (shape.format.aspects == COLOR and shape.samples == 1)


def record(
    logical: LogicalDevice, recording: Recording, image: CData, shape: Shape, parts: Sequence[Range]
) -> None:
    layouts = UNDEFINED, TRANSFER_DST_OPTIMAL
    recording.barrier(
        0, 0, [ImageBarrier(DISCARD, TRANSFER_WRITE, image, p, *layouts) for p in parts]
    )
    if not _can_clear(shape, recording.family):
        _copy(logical, recording, image, shape, parts)
        return
    clear, value = recording.table.vkCmdClearColorImage, ffi.new("VkClearColorValue*")
    if shape.format.aspects != COLOR:
        clear = recording.table.vkCmdClearDepthStencilImage
        value = ffi.new("VkClearDepthStencilValue*")
    clear(recording.handle, image, TRANSFER_DST_OPTIMAL, value, len(parts), list(parts))


@uninterrupted
def _copy(
    logical: LogicalDevice, recording: Recording, image: CData, shape: Shape, parts: Sequence[Range]
) -> None:
    """Each level and layer is copied whole, which every queue can do, from one buffer of zeros."""
    regions = [
        (0, 0, 0, (COLOR, level, layer, 1), (0, 0, 0), shape.sides(level))
        for _, first_level, levels, first_layer, layers in parts
        for level in range(first_level, first_level + levels)
        for layer in range(first_layer, first_layer + layers)
    ]
    size = shape.region((0, None, min(part[1] for part in parts), 0, None), "an image").size
    handles, table = logical.add_on(Handles), recording.table
    usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
    buffer, allocation = handles.make_buffer(size, usage, ON_THE_GPU)
    allocation[0].unshown.add(allocation[1])
    this_submit = recording.timeline, recording.timeline.claimed
    free = functools.partial(handles.give_back, "Buffer", buffer, allocation)
    logical.frees.add_or_run([this_submit], free, size)
    table.vkCmdFillBuffer(recording.handle, buffer, 0, WHOLE_SIZE, 0)
    recording.barrier(TRANSFER_WRITE, TRANSFER_READ)
    table.vkCmdCopyBufferToImage(
        recording.handle, buffer, image, TRANSFER_DST_OPTIMAL, len(regions), regions
    )
