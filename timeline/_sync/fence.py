"""Fences, for code that needs one. A point does the same with less to get wrong."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from .._driver.binding import NULL, ffi, vk
from .._driver.errors import UsageError
from .._driver.prepared import pointer
from .blocking import SLICE_NS, alone, block, time_limit
from .context import DeviceObject, HasContext

if TYPE_CHECKING:
    from .point import TimelinePoint

POLL_NS = 1_000_000  # how often a fence that has no point to sleep on is looked at


class Fence(DeviceObject):
    """Signalled by a submit, and reset by the host. Thread-safe.

    Vulkan forbids resetting or submitting a fence while another thread waits on it. So waiters
    sleep on the point of the fence's submit, and touch the fence itself only under the lock.
    """

    _kind = "FENCE"

    def __init__(
        self, device: HasContext, signaled: bool = False, *, name: str | None = None
    ) -> None:
        table = self._attach(device, name)
        info = vk.VkFenceCreateInfo(flags=vk.VK_FENCE_CREATE_SIGNALED_BIT if signaled else 0)
        handle = table.create("vkCreateFence", "VkFence", info)
        self._array = ffi.new("VkFence[1]", [handle])
        self._prepared = pointer(handle)
        self._lock = self._context.lock
        self._point: TimelinePoint | None = None  # of its submit, until it is reset
        self._resets = 0  # times it was reset while signalled: a waiter must not miss those
        self._raw = False  # whether raw calls may submit it behind our back
        self._register(self._context, handle, name)

    @property
    def handle(self) -> Any:
        handle = super().handle
        self._raw = True
        return handle

    @property
    def signaled(self) -> bool:
        self._check()
        with self._lock:
            return self._status()

    def wait(self, timeout: float | None = None, *, timeout_ns: int | None = None) -> bool:
        """Block until the fence is signalled, or return False on timeout. Ctrl-C gets through."""
        return block(FenceWait(self), time_limit(timeout, timeout_ns), self._context.observer)

    def reset(self) -> None:
        """Make the fence unsignalled, so that it can be submitted again."""
        self._check()
        with self._lock:
            if self._status():
                self._resets += 1
                self._point = None
                self._context.table.call("vkResetFences", self._context.handle, 1, self._array)
            elif self._point is not None:
                raise UsageError(
                    f"cannot reset {self}: it is pending in {self._point} "
                    "(VUID-vkResetFences-pFences-01123)"
                )

    def _claim(self, point: TimelinePoint) -> None:
        with self._lock:
            if self._status():
                raise UsageError(
                    f"cannot submit {self}: it is signalled, so reset it first "
                    "(VUID-vkQueueSubmit2-fence-04894)"
                )
            if self._point is not None:
                raise UsageError(
                    f"cannot submit {self}: it is still pending in {self._point} "
                    "(VUID-vkQueueSubmit2-fence-04895)"
                )
            self._point = point

    def _status(self) -> bool:
        """Needs the lock."""
        self._check()
        point = self._point
        if point is None:
            return self._ask(0)
        queue: Any = point._semaphore
        if point._value > queue._last or not point.reached:  # first, let the submit call return
            return False
        if self._ask(SLICE_NS):  # a fence follows its submit's point by moments
            return True
        if self._raw:  # a raw call has reset it
            self._point = None
        return False

    def _ask(self, nanoseconds: int) -> bool:
        context = self._context
        result: int = context.table.vkWaitForFences(context.handle, 1, self._array, 1, nanoseconds)
        if result < 0:
            raise context.table.error(result, "vkWaitForFences")
        return result == 0

    def _details(self) -> str:
        return "" if self._point is None else f"submitted with {self._point}"

    def _release(self) -> None:
        self._context.retire(self._free)

    def _free(self) -> None:
        context = self._context
        with self._lock:
            if self._point is not None:
                context.table.vkWaitForFences(context.handle, 1, self._array, 1, SLICE_NS)
            context.table.vkDestroyFence(context.handle, self._handle, NULL)


class FenceWait:
    """One wait for a fence. It is done if the fence was signalled at any time since it began."""

    __slots__ = ("_resets", "fence")

    def __init__(self, fence: Fence) -> None:
        self.fence = fence
        self._resets = fence._resets

    def _sleep(self, nanoseconds: int) -> bool:
        fence = self.fence
        if self._done():
            return True
        if nanoseconds == 0:
            return False
        point = fence._point
        if point is None:
            time.sleep(min(nanoseconds, POLL_NS) / 1e9)
        else:
            point._sleep(nanoseconds)
        return self._done()

    def _done(self) -> bool:
        return self.fence.signaled or self.fence._resets != self._resets

    def _hopeless(self) -> bool:
        point = self.fence._point
        if point is not None:
            return point._hopeless()
        return not self.fence._raw and alone() and not self._done()

    def _released_by(self) -> TimelinePoint | None:
        return self.fence._point

    def explain(self) -> str:
        point = self.fence._point
        if point is None:
            return f"{self.fence} is unsignalled and has not been given to a submit"
        return f"{self.fence} follows {point}, and {point.explain()}"
