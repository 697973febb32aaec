"""Barriers by hand on raw images, and passing a raw exclusive resource to another queue."""

from __future__ import annotations

from .._basics.errors import UsageValueError
from .._driver.binding import CData, checked_handle, vk
from .._submit.barriers import REMAINING, halves, range_of
from .._submit.recording import Recording
from .._tracking.barrier import Barrier, ImageBarrier
from .._tracking.use import ANY, DEPTH, HOST, layout_of, name_of


def image_barrier(source: int, target: int, image: CData, subresources: CData) -> ImageBarrier:
    checked_handle("image", image, "VkImage")
    old, new = layout_of(source), layout_of(target)
    if old is None or not new:
        raise UsageValueError(f"an image cannot go from {name_of(source)} to {name_of(target)}")
    if subresources is not None:
        return ImageBarrier(source, target, image, range_of(subresources), old, new)
    depth = (source | target) & DEPTH
    aspect = vk.VK_IMAGE_ASPECT_DEPTH_BIT if depth else vk.VK_IMAGE_ASPECT_COLOR_BIT
    return ImageBarrier(source, target, image, (aspect, 0, REMAINING, 0, REMAINING), old, new)


def hand_over(giver: Recording, taker: Recording, whole: Barrier) -> None:
    """Vulkan allows the host stage in neither half, so a host use gets a barrier of its own."""
    families, (source, target) = (giver.family.index, taker.family.index), whole[:2]
    if families[0] == families[1]:
        taker.barrier(0, 0, [whole])
    else:
        before, after = (ANY if use & HOST else use for use in (source, target))
        release, acquire = halves(whole._replace(source=before, target=after), families)
        if source & HOST:
            giver.barrier(source, ANY)
        giver.barrier(0, 0, [release])
        taker.barrier(0, 0, [acquire])
        if target & HOST:
            taker.barrier(ANY, target)
    if taker is not giver:  # a barrier alone would not do if the taker came first
        taker.givers = [*taker.givers, giver]
