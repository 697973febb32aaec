"""Whether a seen command stays inside the library's buffers and images.

Small resources share blocks of memory, so a range that is too long would overwrite a neighbour.
Nothing is known of a raw handle, which is not checked.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._basics.errors import UsageValueError
from .._lifetime import Object
from .barriers import WHOLE_SIZE
from .resource import Resource

Arguments = dict[str, Any]  # by the names of the parameters
_64_BIT, _WITH_AVAILABILITY_OR_STATUS = 0x1, 0x14  # VK_QUERY_RESULT_*_BIT


def ours(given: Any) -> Resource | None:
    resource = given._inner if isinstance(given, Object) else None  # noqa: SLF001
    return resource if isinstance(resource, Resource) else None


def items(arguments: Arguments, count: str, array: str) -> list[Any]:
    try:
        return [arguments[array][index] for index in range(arguments[count])]
    except (IndexError, RuntimeError):  # the latter for NULL
        raise UsageValueError(f"{array} has fewer items than {count} says") from None


def regions(arguments: Arguments) -> list[Any]:
    return items(arguments, "regionCount", "pRegions")


def _bytes(arguments: Arguments, parameter: str, start: int, size: int, fields: str) -> None:
    buffer = ours(arguments[parameter])
    if buffer and start + size > buffer.size:
        raise UsageValueError(
            f"bytes {start} to {start + size} are outside {parameter}, {buffer}, which has "
            f"{buffer.size}: check {fields}"
        )


def _texels(
    image: Resource, parameter: str, level: int, corners: Sequence[Sequence[int]], fields: str
) -> None:
    """A level of a compressed image takes up whole blocks."""
    sides = image.shape.sides(level)
    for side, block, *ends in zip(sides, (*image.shape.format.block, 1), *corners, strict=True):
        if min(ends) < 0 or max(ends) > side + -side % block:
            raise UsageValueError(
                f"texels {tuple(corners[0])} to {tuple(corners[1])} are outside level {level} of "
                f"{parameter}, {image}, which has {sides}: check {fields}"
            )


def _corners(offset: Any, *extent: int) -> list[tuple[int, int, int]]:
    x, y, z = offset.x, offset.y, offset.z
    return [(x, y, z), (x + extent[0], y + extent[1], z + extent[2])]


def _blocks(shape: Any, width: int, height: int) -> tuple[int, int]:
    return -(-width // shape.format.block[0]), -(-height // shape.format.block[1])


def _fill(arguments: Arguments) -> None:
    size = 1 if arguments["size"] == WHOLE_SIZE else arguments["size"]
    _bytes(arguments, "dstBuffer", arguments["dstOffset"], size, "dstOffset and size")


def _update(arguments: Arguments) -> None:
    start, size = arguments["dstOffset"], arguments["dataSize"]
    _bytes(arguments, "dstBuffer", start, size, "dstOffset and dataSize")


def _dispatch(arguments: Arguments) -> None:
    _bytes(arguments, "buffer", arguments["offset"], 12, "offset")


def _query_results(arguments: Arguments) -> None:
    """The pool's type is unknown, so each query counts as the least that it can be: one value."""
    flags, count = arguments["flags"], arguments["queryCount"]
    last = (8 if flags & _64_BIT else 4) * (2 if flags & _WITH_AVAILABILITY_OR_STATUS else 1)
    size = count and (count - 1) * arguments["stride"] + last
    _bytes(arguments, "dstBuffer", arguments["dstOffset"], size, "dstOffset, queryCount and stride")


def _buffer_copy(arguments: Arguments) -> None:
    for region in regions(arguments):
        _bytes(arguments, "srcBuffer", region.srcOffset, region.size, "srcOffset and size")
        _bytes(arguments, "dstBuffer", region.dstOffset, region.size, "dstOffset and size")
    if (buffer := ours(arguments["srcBuffer"])) and buffer is ours(arguments["dstBuffer"]):
        _apart(buffer, regions(arguments))


def _apart(buffer: Resource, copies: list[Any]) -> None:
    """In a copy within one buffer, no source may overlap any target."""
    ranges = [(c.srcOffset, c.size, 0) for c in copies] + [(c.dstOffset, c.size, 1) for c in copies]
    ends = [0, 0]  # of the sources so far, and of the targets
    for start, size, side in sorted(ranges):
        if start < ends[1 - side]:
            raise UsageValueError(
                f"this copy both reads and writes byte {start} of {buffer}: "
                "copy through a second buffer"
            )
        ends[side] = max(ends[side], start + size)


def _buffer_image_copy(buffer: str, parameter: str, arguments: Arguments) -> None:
    image = ours(arguments[parameter])
    for region in regions(arguments):
        size = 1  # the least, for a raw image of any format
        if image:
            extent = region.imageExtent
            corners = _corners(region.imageOffset, extent.width, extent.height, extent.depth)
            level = region.imageSubresource.mipLevel
            _texels(image, parameter, level, corners, "imageOffset and imageExtent")
            size = _size_in_buffer(image, region)
        fields = "bufferOffset, bufferRowLength, bufferImageHeight and imageExtent"
        _bytes(arguments, buffer, region.bufferOffset, size, fields)


def _size_in_buffer(image: Resource, region: Any) -> int:
    """Up to the end of the last row, which has no padding."""
    shape, extent, part = image.shape, region.imageExtent, region.imageSubresource
    if part.aspectMask not in shape.format.texels:
        raise UsageValueError(f"aspectMask must be one aspect of {image}, not {part.aspectMask:#x}")
    subresources = part.aspectMask, part.mipLevel, 1, part.baseArrayLayer, part.layerCount
    slices = extent.depth * shape.filled_in(subresources, image)[-1]
    width, height = _blocks(shape, extent.width, extent.height)
    row, rows = _blocks(shape, region.bufferRowLength, region.bufferImageHeight)
    blocks = ((slices - 1) * (rows or height) + height - 1) * (row or width) + width
    return int(blocks * shape.format.texels[part.aspectMask].size)


def _image_copy(arguments: Arguments) -> None:
    """The extent is in the source's texels, and each block becomes a block of the target. Between
    a 3D image and a 2D image, the depth counts the layers of the 2D image."""
    source, target = ours(arguments["srcImage"]), ours(arguments["dstImage"])
    for region in regions(arguments):
        size = region.extent
        for end, image in (("src", source), ("dst", target)):
            if not image:
                continue
            width, height = size.width, size.height
            if source is None:  # its blocks may be as large as 12x12
                width, height = -(-width // 12), -(-height // 12)
            elif source.shape.format.block != image.shape.format.block:
                columns, rows = _blocks(source.shape, width, height)
                width = columns * image.shape.format.block[0]
                height = rows * image.shape.format.block[1]
            all_2d = all(each and len(each.shape.extent) == 2 for each in (source, target))
            depth = size.depth if all_2d or len(image.shape.extent) == 3 else 1
            corners = _corners(getattr(region, f"{end}Offset"), width, height, depth)
            level = getattr(region, f"{end}Subresource").mipLevel
            _texels(image, f"{end}Image", level, corners, f"{end}Offset and extent")


def _blit(arguments: Arguments) -> None:
    for end in ("src", "dst"):
        if image := ours(arguments[f"{end}Image"]):
            for region in regions(arguments):
                corners = [(at.x, at.y, at.z) for at in getattr(region, f"{end}Offsets")]
                level = getattr(region, f"{end}Subresource").mipLevel
                _texels(image, f"{end}Image", level, corners, f"{end}Offsets")


CHECKS: dict[str, Callable[[Arguments], None]] = {
    "vkCmdFillBuffer": _fill,
    "vkCmdUpdateBuffer": _update,
    "vkCmdCopyBuffer": _buffer_copy,
    "vkCmdCopyBufferToImage": partial(_buffer_image_copy, "srcBuffer", "dstImage"),
    "vkCmdCopyImageToBuffer": partial(_buffer_image_copy, "dstBuffer", "srcImage"),
    "vkCmdCopyImage": _image_copy,
    "vkCmdResolveImage": _image_copy,
    "vkCmdBlitImage": _blit,
    "vkCmdCopyQueryPoolResults": _query_results,
    "vkCmdDispatchIndirect": _dispatch,
}
