"""The bytes and the texels that a seen command names, and whether those lie inside the resource.

Small resources share blocks of memory, so a range that is too long would overwrite a neighbour.
Nothing is known of a raw handle, which is not checked.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from .._basics.errors import UsageValueError
from .._driver.binding import CData
from .._lifetime import inner_of
from .._resources.buffer_state import BufferState
from .._resources.image_state import ImageState
from .._resources.shape import Shape, Triple
from .._submit.barriers import WHOLE_SIZE, range_of
from .._tracking.barrier import Range

_State = TypeVar("_State")
Arguments = dict[str, Any]  # by the names of the parameters

_64_BIT, _WITH_AVAILABILITY_OR_STATUS = 0x1, 0x14  # VK_QUERY_RESULT_*_BIT


class Span(NamedTuple):
    """Bytes of a buffer."""

    start: int
    size: int
    fields: str  # that give the span, for errors
    has_gaps: bool = False

    def check(self, buffer: BufferState, parameter: str) -> bool:
        """Raise unless it lies inside the buffer. Says whether it covers all of the buffer."""
        start, end = self.start, self.start + (1 if self.size == WHOLE_SIZE else self.size)
        if end > buffer.size:
            raise UsageValueError(
                f"bytes {start} to {end} are outside {parameter}, {buffer}, which has "
                f"{buffer.size}: check {self.fields}"
            )
        return not (start or self.has_gaps) and self.size >= buffer.size


class Box(NamedTuple):
    """Texels of an image, between two corners. A clear has no corners, and covers its levels."""

    subresources: Range
    corners: Sequence[Triple] = ()
    fields: str = ""  # that give the corners, for errors

    def check(self, image: ImageState, parameter: str) -> bool:
        """As for a `Span`, within its level. A level of a compressed image has whole blocks."""
        if not self.corners:
            return True
        level, covers = self.subresources[1], True
        sides, blocks = image.shape.sides(level), (*image.shape.format.block, 1)
        for side, block, *ends in zip(sides, blocks, *self.corners, strict=True):
            if min(ends) < 0 or max(ends) > side + -side % block:
                raise UsageValueError(
                    f"texels {self.corners[0]} to {self.corners[1]} are outside level {level} of "
                    f"{parameter}, {image}, which has {sides}: check {self.fields}"
                )
            covers &= min(ends) == 0 and max(ends) >= side
        return covers


def ours(given: object, kind: type[_State]) -> _State | None:
    state = getattr(given, "_inner", None)
    return state if isinstance(state, kind) else None


def _items(
    arguments: Arguments, count: str = "regionCount", array: str = "pRegions"
) -> list[CData]:
    try:
        return [arguments[array][index] for index in range(arguments[count])]
    except IndexError:
        raise UsageValueError(f"{array} has fewer items than {count} says") from None


# Buffers


def written(size: str, arguments: Arguments) -> list[Span]:
    return [Span(arguments["dstOffset"], arguments[size], f"dstOffset and {size}")]


def groups(arguments: Arguments) -> list[Span]:
    if arguments["offset"] % 4:
        raise UsageValueError(f"offset must be a multiple of 4, not {arguments['offset']}")
    return [Span(arguments["offset"], 12, "offset")]


def query_results(arguments: Arguments) -> list[Span]:
    """The pool's type is unknown, so each query counts as the least that it can be: one value."""
    flags, count = arguments["flags"], arguments["queryCount"]
    last = (8 if flags & _64_BIT else 4) * (2 if flags & _WITH_AVAILABILITY_OR_STATUS else 1)
    size = count and (count - 1) * arguments["stride"] + last
    return [Span(arguments["dstOffset"], size, "dstOffset, queryCount and stride", True)]


def copied_bytes(end: str, arguments: Arguments) -> list[Span]:
    copies, offset = _items(arguments), f"{end}Offset"
    source, target = (ours(arguments[f"{each}Buffer"], BufferState) for each in ("src", "dst"))
    if end == "dst" and source and source is target:
        _apart(source, copies)
    return [Span(getattr(each, offset), each.size, f"{offset} and size") for each in copies]


def _apart(buffer: BufferState, copies: list[CData]) -> None:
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


def texels_as_bytes(parameter: str, arguments: Arguments) -> list[Span]:
    """A raw image may have any format, and so takes at least one byte."""
    image = ours(arguments[parameter], ImageState)
    fields = "bufferOffset, bufferRowLength, bufferImageHeight and imageExtent"
    return [
        Span(each.bufferOffset, _size_in_buffer(image, each) if image else 1, fields, True)
        for each in _items(arguments)
    ]


def _size_in_buffer(image: ImageState, region: CData) -> int:
    """Up to the end of the last row, which has no padding."""
    shape, extent, part = image.shape, region.imageExtent, region.imageSubresource
    if part.aspectMask not in shape.format.texels:
        raise UsageValueError(f"aspectMask must be one aspect of {image}, not {part.aspectMask:#x}")
    slices = extent.depth * shape.filled_in(_layers(part), image)[-1]
    width, height = _blocks(shape, extent.width, extent.height)
    row, rows = _blocks(shape, region.bufferRowLength, region.bufferImageHeight)
    blocks = ((slices - 1) * (rows or height) + height - 1) * (row or width) + width
    return int(blocks * shape.format.texels[part.aspectMask].size)


def _blocks(shape: Shape, width: int, height: int) -> tuple[int, int]:
    return -(-width // shape.format.block[0]), -(-height // shape.format.block[1])


# Images


def _layers(given: CData) -> Range:
    return given.aspectMask, given.mipLevel, 1, given.baseArrayLayer, given.layerCount


def _corners(offset: CData, width: int, height: int, depth: int) -> list[Triple]:
    x, y, z = offset.x, offset.y, offset.z
    return [(x, y, z), (x + width, y + height, z + depth)]


def cleared(arguments: Arguments) -> list[Box]:
    return [Box(range_of(each)) for each in _items(arguments, "rangeCount", "pRanges")]


def texels_of_bytes(arguments: Arguments) -> Iterator[Box]:
    for each in _items(arguments):
        size = each.imageExtent
        corners = _corners(each.imageOffset, size.width, size.height, size.depth)
        yield Box(_layers(each.imageSubresource), corners, "imageOffset and imageExtent")


def copied_texels(end: str, arguments: Arguments) -> Iterator[Box]:
    """The extent is in the source's texels, and each block becomes a block of the target. Between
    a 3D image and a 2D image, the depth counts the layers of the 2D image."""
    source, target = (ours(arguments[f"{each}Image"], ImageState) for each in ("src", "dst"))
    shape = inner_of(arguments[f"{end}Image"], ImageState, "", "").shape
    all_2d = all(each and len(each.shape.extent) == 2 for each in (source, target))
    for each in _items(arguments):
        width, height = each.extent.width, each.extent.height
        if source is None:  # its blocks may be as large as 12x12
            width, height = -(-width // 12), -(-height // 12)
        elif source.shape.format.block != shape.format.block:
            columns, rows = _blocks(source.shape, width, height)
            width, height = columns * shape.format.block[0], rows * shape.format.block[1]
        depth = each.extent.depth if all_2d or len(shape.extent) == 3 else 1
        corners = _corners(getattr(each, f"{end}Offset"), width, height, depth)
        yield Box(_layers(getattr(each, f"{end}Subresource")), corners, f"{end}Offset and extent")


def blitted(end: str, arguments: Arguments) -> Iterator[Box]:
    for each in _items(arguments):
        corners = [(at.x, at.y, at.z) for at in getattr(each, f"{end}Offsets")]
        yield Box(_layers(getattr(each, f"{end}Subresource")), corners, f"{end}Offsets")
