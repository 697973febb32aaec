"""Filling parts of a new image with zeros: by a clear, or by a copy where a clear is illegal."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._driver.binding import CData, ffi
from .._setup.gpu import COMPUTE, GRAPHICS
from .._submit.recording import Recording
from .._tracking.barrier import ImageBarrier, Range
from .._tracking.tracked import TRANSFER_DST_OPTIMAL, UNDEFINED
from .._tracking.use import DISCARD, TRANSFER_READ, TRANSFER_WRITE, QueueFamily
from .formats import COLOR
from .shape import Shape


def _can_clear(shape: Shape, family: QueueFamily) -> bool:
    needs = GRAPHICS | COMPUTE if shape.format.aspects == COLOR else GRAPHICS
    return bool(family.flags & needs) and shape.format.block == (1, 1)


def can_fill(shape: Shape, family: QueueFamily) -> bool:
    return _can_clear(shape, family) or (shape.format.aspects == COLOR and shape.samples == 1)


def record(recording: Recording, image: CData, shape: Shape, parts: Sequence[Range]) -> None:
    layouts = UNDEFINED, TRANSFER_DST_OPTIMAL
    recording.barrier(
        0, 0, [ImageBarrier(DISCARD, TRANSFER_WRITE, image, p, *layouts) for p in parts]
    )
    if not _can_clear(shape, recording.family):
        _copy(recording, image, shape, parts)
        return
    clear, value = recording.table.vkCmdClearColorImage, ffi.new("VkClearColorValue*")
    if shape.format.aspects != COLOR:
        clear = recording.table.vkCmdClearDepthStencilImage
        value = ffi.new("VkClearDepthStencilValue*")
    clear(recording.handle, image, TRANSFER_DST_OPTIMAL, value, len(parts), list(parts))


def _copy(recording: Recording, image: CData, shape: Shape, parts: Sequence[Range]) -> None:
    """Each level and layer is copied whole, which every queue can do, from the same zeros."""
    size = shape.region((0, None, min(part[1] for part in parts), 0, None), "an image").size
    size += -size % 4
    alignment = math.lcm(shape.format.texels[COLOR].size, 16)
    _, buffer, offset = recording.staging().read_back(size, alignment, None)
    regions = [
        (offset, 0, 0, (COLOR, level, layer, 1), (0, 0, 0), shape.sides(level))
        for _, first_level, levels, first_layer, layers in parts
        for level in range(first_level, first_level + levels)
        for layer in range(first_layer, first_layer + layers)
    ]
    table, commands = recording.table, recording.handle
    table.vkCmdFillBuffer(commands, buffer, offset, size, 0)
    recording.barrier(TRANSFER_WRITE, TRANSFER_READ)
    target = image, TRANSFER_DST_OPTIMAL
    table.vkCmdCopyBufferToImage(commands, buffer, *target, len(regions), regions)
