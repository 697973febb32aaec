"""Barriers by hand on raw images, and passing a raw exclusive resource to another queue."""

from __future__ import annotations

from typing import Any

from .._basics.errors import UsageError, UsageValueError
from .._driver.binding import checked_handle, vk
from .._tracking.access import access_of
from .._tracking.barrier import BufferBarrier, ImageBarrier
from .._tracking.plan import Plan
from .._tracking.tracked import Tracked
from .._tracking.use import ANY, DEPTH, HOST, TRANSFER_WRITE, layout_of, name_of
from .barriers import OTHER_QUEUE, REMAINING, range_of
from .recording import Recording


def image_barrier(source: int, target: int, image: Any, subresources: Any) -> ImageBarrier:
    checked_handle("image", image, "VkImage")
    old, new = layout_of(source), layout_of(target)
    if old is None or not new:
        raise UsageValueError(f"an image cannot go from {name_of(source)} to {name_of(target)}")
    if subresources is not None:
        return ImageBarrier(source, target, image, range_of(subresources), old, new)
    depth = (source | target) & DEPTH
    aspect = vk.VK_IMAGE_ASPECT_DEPTH_BIT if depth else vk.VK_IMAGE_ASPECT_COLOR_BIT
    return ImageBarrier(source, target, image, (aspect, 0, REMAINING, 0, REMAINING), old, new)


def hand_over(giver: Recording, taker: Recording, whole: BufferBarrier | ImageBarrier) -> None:
    if giver.family.index == taker.family.index:
        _record(taker, whole)
    else:
        _transfer_ownership(giver, taker, whole)
    if taker is not giver:  # a barrier alone would not do if the taker came first
        taker.tracker.declare([(_Release(giver, taker), access_of(TRANSFER_WRITE), None)])


def _record(recording: Recording, barrier: BufferBarrier | ImageBarrier) -> None:
    if isinstance(barrier, ImageBarrier):
        recording.barrier(0, 0, [barrier])
    else:
        recording.barrier(0, 0, (), [barrier])


def _transfer_ownership(
    giver: Recording, taker: Recording, whole: BufferBarrier | ImageBarrier
) -> None:
    """Vulkan allows the host stage in neither half, so a host use gets a barrier of its own."""
    source, target = whole.source, whole.target
    families = giver.family.index, taker.family.index
    if source & HOST:
        giver.barrier(source, ANY)
    release = ANY if source & HOST else source
    _record(giver, whole._replace(source=release, target=OTHER_QUEUE, families=families))
    acquire = ANY if target & HOST else target
    _record(taker, whole._replace(source=OTHER_QUEUE, target=acquire, families=families))
    if target & HOST:
        taker.barrier(ANY, target)


class _Release(Tracked):
    """Stands among the uses of the recording that takes a resource over from another."""

    def __init__(self, giver: Recording, taker: Recording) -> None:
        super().__init__()
        self.destroyed = self.raw = False
        self.keepers: dict[Any, None] = {}
        self._giver = giver
        self._taker = taker

    def enter(self, summary: Any, plan: Plan) -> None:
        giver = self._giver
        if giver in plan.batch[: len(plan.fronts)]:
            return
        if not giver.value:
            raise UsageError(
                f"{self._taker} takes over a resource from {giver}, which must be submitted "
                "first (VUID-vkQueueSubmit2-commandBuffer-03879)"
            )
        plan.wait_for(giver.timeline, giver.value, None)

    def can_repeat(self, summary: Any) -> bool:
        return False
