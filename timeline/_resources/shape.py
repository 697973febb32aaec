"""The dimensions of an image, and the parts of it that arguments name."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._basics.arguments import integer
from .._basics.errors import UsageValueError, wrong_type
from .._driver.binding import CData, vk
from .._submit.barriers import REMAINING, range_of
from .._tracking.barrier import Range
from .elements import check_elements
from .formats import Format, Texel, format_of

_MOST = 2**31 - 1
# The part of a resource that is transferred: offset, extent, level, layer and aspect.
Place = tuple[Any, Any, int, int | range | None, int | None]
Triple = tuple[int, int, int]


class Region(NamedTuple):
    """The part of one level that a transfer covers."""

    subresources: Range
    offset: Triple
    extent: Triple
    whole: bool  # whether it covers its layers entirely
    texel: Texel
    counts: tuple[int, ...]  # of layers, slices, rows and blocks: the shape of its data

    @property
    def size(self) -> int:
        return math.prod(self.counts) * self.texel.size


@dataclass(frozen=True)
class Shape:
    extent: tuple[int, ...]  # two or three sides
    format: Format
    levels: int
    layers: int
    samples: int
    cube: bool

    @property
    def whole(self) -> Range:
        return self.format.aspects, 0, self.levels, 0, self.layers

    def sides(self, level: int) -> Triple:
        width, height, depth = (max(1, side >> level) for side in (*self.extent, 1)[:3])
        return width, height, depth

    def view_type(self, layers: int) -> int:
        kind = "3D" if len(self.extent) == 3 else "2D_ARRAY" if layers > 1 else "2D"
        if self.cube and layers == self.layers:
            kind = "CUBE_ARRAY" if layers > 6 else "CUBE"
        return int(getattr(vk, f"VK_IMAGE_VIEW_TYPE_{kind}"))

    def checked_range(self, subresources: CData, image: object) -> Range:
        """A `VkImageSubresourceRange`, with its counts filled in. `image` is for errors."""
        return self.filled_in(range_of(subresources), image)

    def filled_in(self, subresources: Range, image: object) -> Range:
        aspects, level, levels, layer, layers = subresources
        levels = self.levels - level if levels == REMAINING else levels
        layers = self.layers - layer if layers == REMAINING else layers
        if not (level < level + levels <= self.levels and layer < layer + layers <= self.layers):
            raise UsageValueError(
                f"{levels} levels from {level} and {layers} layers from {layer} are not part of "
                f"{image}, which has {self.levels} levels and {self.layers} layers"
            )
        if not aspects or aspects & ~self.format.aspects:
            raise UsageValueError(
                f"{image}, of {self.format.name}, does not have the aspects {aspects:#x}"
            )
        return aspects, level, levels, layer, layers

    def region(self, where: Place, image: object) -> Region:
        offset, extent, level, layer, aspect = where
        if self.samples > 1:
            raise UsageValueError(
                f"{image} has several samples, so it cannot be copied: resolve it first"
            )
        level = _index("level", level, self.levels, image)
        if not isinstance(layer, range):  # only a part of an image gives a range
            first = 0 if layer is None else _index("layer", layer, self.layers, image)
            layer = range(first, self.layers if layer is None else first + 1)
        layers, layer = len(layer), layer.start
        aspect = min(self.format.texels) if aspect is None else integer("aspect", aspect)
        if aspect not in self.format.texels:
            raise UsageValueError(
                f"aspect must be one that {self.format.name} has, not {aspect:#x}"
            )
        sides = self.sides(level)
        start = (
            (0, 0, 0) if type(offset) is int and not offset else self._triple("offset", offset, 0)
        )
        rest = sides[0] - start[0], sides[1] - start[1], sides[2] - start[2]
        size = rest if extent is None else self._triple("extent", extent, 1)
        if not all(0 < wanted <= room for wanted, room in zip(size, rest, strict=True)):
            count = len(self.extent)
            raise UsageValueError(
                f"{size[:count]} texels at {start[:count]} are outside level {level} of {image}, "
                f"which has {sides[:count]}"
            )
        width, height = self.format.block
        if not is_aligned(start, size, sides, (width, height, 1)):
            raise UsageValueError(
                f"{self.format.name} is copied in blocks of {width}x{height} texels"
            )
        counts = layers, size[2], -(-size[1] // height), -(-size[0] // width)
        subresources = aspect, level, 1, layer, layers
        return Region(subresources, start, size, size == sides, self.format.texels[aspect], counts)

    def _triple(self, what: str, given: object, least: int) -> Triple:
        if not isinstance(given, (tuple, list)) or len(given) != len(self.extent):
            raise wrong_type(f"an image's {what}", f"{len(self.extent)} integers", given)
        x, y, z = (*(integer(f"each side of {what}", n, least, _MOST) for n in given), least)[:3]
        return x, y, z


def _index(what: str, given: object, count: int, image: object) -> int:
    index = integer(what, given, -(2**64))
    if not 0 <= index < count:
        raise UsageValueError(f"{what} must be between 0 and {count - 1} for {image}, not {index}")
    return index


def is_aligned(start: Triple, size: Triple, sides: Triple, steps: Triple) -> bool:
    """Whether a region starts on the grid, and ends on it or at the edge. A step of 0 is a side."""
    return all(
        at % (step or side) == 0 and (length % (step or side) == 0 or at + length == side)
        for at, length, side, step in zip(start, size, sides, steps, strict=True)
    )


def checked_shape(
    extent: object, format: int, levels: int, layers: int, samples: int, cube: bool
) -> Shape:
    if not isinstance(extent, (tuple, list)) or len(extent) not in (2, 3):
        raise wrong_type("extent", "(width, height) or (width, height, depth)", extent)
    sides = tuple(integer("each side of extent", side, 1, _MOST) for side in extent)
    levels = integer("levels", levels, 1, max(sides).bit_length())
    layers = integer("layers", layers, 1, _MOST)
    samples = integer("samples", samples, 1, 64)
    if samples & (samples - 1):
        raise UsageValueError(f"samples must be a power of two, not {samples}")
    if len(sides) == 3 and layers > 1:
        raise UsageValueError("a 3D image has one layer")
    if samples > 1 and (levels > 1 or len(sides) == 3 or cube):
        raise UsageValueError("an image with several samples is 2D, has one level, and is no cube")
    if cube and (len(sides) == 3 or sides[0] != sides[1] or layers % 6):
        raise UsageValueError("a cube is square, and has six layers or a multiple of six")
    described = format_of(format)
    if "PVRTC1" in described.name and any(side & (side - 1) for side in sides[:2]):
        raise UsageValueError(f"the width and height of {described.name} are powers of two")
    return Shape(sides, described, levels, layers, samples, bool(cube))


def check_data(view: memoryview, region: Region, what: str, image: object) -> None:
    """Flat bytes need the right size. An array also needs the format's type, and its rows first."""
    check_elements(view, region.texel, what)  # first: a wrong type makes the size wrong too
    wanted = [count for count in region.counts if count > 1]
    if view.nbytes != region.size:
        raise UsageValueError(
            f"{what} has {view.nbytes} bytes, but this part of {image} has {region.size}: "
            f"{' x '.join(map(str, wanted or [1]))} times {region.texel.size}"
        )
    found = [length for length in view.shape or () if length > 1]
    outer = min(len(found) - 1, len(wanted))
    if outer > 0 and found[:outer] != wanted[:outer]:
        raise UsageValueError(
            f"{what} has the shape {view.shape}, but must begin with {tuple(wanted)}: "
            "layers or depth, then height, then width"
        )
