"""Barriers that name a resource, as plain values."""

from __future__ import annotations

from typing import NamedTuple

from .._driver.binding import CData

IGNORED = 2**32 - 1  # VK_QUEUE_FAMILY_IGNORED
EXTERNAL = 2**32 - 2  # VK_QUEUE_FAMILY_EXTERNAL
Range = tuple[int, int, int, int, int]  # the fields of a VkImageSubresourceRange


def overlap(first: Range | None, second: Range | None) -> bool:
    """Whether two ranges share a level and a layer. None stands for the whole resource."""
    if first is None or second is None:
        return True
    return all(
        first[at] < second[at] + second[at + 1] and second[at] < first[at] + first[at + 1]
        for at in (1, 3)  # the levels, and the layers
    )


class ImageBarrier(NamedTuple):
    source: int
    target: int
    image: CData
    subresources: Range
    old_layout: int
    new_layout: int
    families: tuple[int, int] = (IGNORED, IGNORED)


class BufferBarrier(NamedTuple):
    source: int
    target: int
    buffer: CData
    families: tuple[int, int] = (IGNORED, IGNORED)


Barrier = BufferBarrier | ImageBarrier
