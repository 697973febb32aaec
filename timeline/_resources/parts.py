"""Parts of buffers and images, as in `buffer[start:stop]` and `image[level, layer]`."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from .._basics.arguments import integer
from .._basics.errors import UsageValueError, wrong_type
from .._lifetime import Object, inner_of
from .._tracking.barrier import Range
from .buffer_state import BufferState
from .formats import Format
from .image_state import ImageState
from .shape import Place

A_RESOURCE = "a Buffer or an Image"


@dataclass(frozen=True)
class BufferPart:
    """`size` bytes of a `buffer`, from `offset` on. The buffer is still tracked as a whole."""

    buffer: Object[BufferState]
    offset: int
    size: int
    __iter__ = None

    def __getitem__(self, span: slice) -> BufferPart:
        start, size = span_of(span, self.size, f"the bytes of {self.buffer}", slices_only=True)
        return BufferPart(self.buffer, self.offset + start, size)


@dataclass(frozen=True)
class ImagePart:
    """Some levels and layers of an `image`, viewed in a `VkFormat`."""

    image: Object[ImageState]
    subresources: Range
    format: int
    __iter__ = None

    def __getitem__(self, key: object) -> ImagePart:
        level, layer = key if isinstance(key, tuple) and len(key) == 2 else (key, slice(None))
        aspects, first_level, levels, first_layer, layers = self.subresources
        level, levels = span_of(level, levels, f"the levels of {self.image}")
        layer, layers = span_of(layer, layers, f"the layers of {self.image}")
        part = aspects, first_level + level, levels, first_layer + layer, layers
        return ImagePart(self.image, part, self.format)


def span_of(key: Any, length: int, what: str, slices_only: bool = False) -> tuple[int, int]:
    """The start and the length. Unlike a list's slice, one that reaches outside raises."""
    try:
        if isinstance(key, slice):
            ends = (key.start, 0), (key.stop, length)
            start, stop = (
                default if end is None else _from_start(end, length) for end, default in ends
            )
        elif slices_only:
            raise TypeError
        else:
            start = _from_start(key, length)
            stop = start + 1
    except TypeError:
        raise wrong_type(
            f"an index of {what}",
            "a slice of integers" if slices_only else "an integer or a slice",
            key,
        ) from None
    if getattr(key, "step", None) not in (None, 1):
        raise UsageValueError(f"a slice of {what} takes no step")
    if not 0 <= start < stop <= length:
        raise UsageValueError(f"{start} to {stop} is empty or outside {what}, which are {length}")
    return start, stop - start


def _from_start(index: Any, length: int) -> int:
    number = operator.index(index)
    return number + length if number < 0 else number


def resource_of(given: object, what: str) -> BufferState | ImageState:
    resource = getattr(given, "_inner", None)
    if not isinstance(resource, (BufferState, ImageState)):
        raise wrong_type(what, A_RESOURCE, given)
    return resource


def image_part(given: object, what: str) -> tuple[ImageState, Range, Format]:
    """The library's half of an image or of its part, with the range and the `Format`."""
    if isinstance(given, ImagePart):
        image = inner_of(given.image, ImageState, what, "an Image")
        return image, given.subresources, image.viewed_format(given.format)
    image = inner_of(given, ImageState, what, "an Image")
    return image, image.shape.whole, image.shape.format


def transferred(
    given: object, what: str, where: Place
) -> tuple[BufferState | ImageState, Place, int | None]:
    """The resource of a transfer, the place in all of it, and the bytes of a part from there on."""
    if type(given) is BufferPart:
        offset = integer("offset", where[0], 0, given.size)
        place = given.offset + offset, *where[1:]
        return resource_of(given.buffer, what), place, given.size - offset
    if type(where[3]) is range:  # only a part may give several layers
        raise wrong_type("layer", "an integer", where[3])
    if type(given) is not ImagePart:
        return resource_of(given, what), where, None
    offset, extent, level, layer, aspect = where
    _, first_level, levels, first_layer, layers = given.subresources
    level = first_level + integer("level", level, 0, levels - 1)
    span = range(first_layer, first_layer + layers)
    if layer is not None:
        span = span[integer("layer", layer, 0, layers - 1) :][:1]
    return resource_of(given.image, what), (offset, extent, level, span, aspect), None
