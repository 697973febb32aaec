"""Fences, for code that needs one. A point does the same with less to get wrong.

Vulkan forbids resetting or submitting a fence while another thread waits on it. So waiters sleep
on the point of the fence's submit, and touch the fence itself only under the device's lock.
"""

from __future__ import annotations

from .._basics.errors import UsageError
from .._basics.interrupts import locked, uninterrupted
from .._driver.binding import NULL, ffi, vk
from .._lifetime import Child, Object
from .blocking import SLICE_NS, Polled, Waitable, block, time_limit
from .counter import Moment, name_of
from .logical import Device, LogicalDeviceBase, MomentWait, logical_base_of

# A fence is signalled just after its submit's point, but a busy machine can stretch that gap.
_MOST_LAG_NS = 1_000_000_000


class FenceState(Child):
    """Thread-safe."""

    kind = "FENCE"

    def __init__(self, logical: LogicalDeviceBase, signaled: bool) -> None:
        self.parent = self.logical = logical
        flags = vk.VK_FENCE_CREATE_SIGNALED_BIT if signaled else 0
        self.handle = logical.table.make("Fence", NULL, flags)
        self.submit: Moment | None = None  # the submit that has the fence, until a reset
        self.resets = 0  # counts the resets of a signalled fence, so a waiter misses no signal
        self._array = ffi.new("VkFence[1]", [self.handle])
        self._lock = logical.lock

    @locked
    def signaled(self) -> bool:
        self.check()
        self.logical.health.check_waits()
        if self.submit is None:
            return self._ask(0)
        queue, value = self.submit
        if value > queue.last or not queue.reaches(value):  # first, let the submit call return
            return False
        if self._ask(self._lag()):
            return True
        if self.raw:  # a raw call has reset the fence
            self.submit = None
        return False

    @uninterrupted
    @locked
    def reset(self) -> None:
        if self.signaled():
            self.resets += 1
            self.submit = None
            self.logical.table.call("vkResetFences", self.logical.handle, 1, self._array)
        elif self.submit is not None:
            raise UsageError(
                f"cannot reset {self}: it is pending in {name_of(self.submit)} "
                "(VUID-vkResetFences-pFences-01123)"
            )

    def claim(self, source: Moment) -> None:
        """Give the fence to a submit. Callers of `claim` and `cancel` hold the device's lock."""
        if self.signaled():
            raise UsageError(
                f"cannot submit {self}: it is signalled, so reset it first "
                "(VUID-vkQueueSubmit2-fence-04894)"
            )
        if self.submit is not None:
            raise UsageError(
                f"cannot submit {self}: it is still pending in {name_of(self.submit)} "
                "(VUID-vkQueueSubmit2-fence-04895)"
            )
        self.submit = source

    def cancel(self, source: Moment) -> None:
        if self.submit == source:
            self.submit = None

    def _lag(self) -> int:
        """How long to wait once the submit's point is reached. A raw call may reset the fence."""
        return SLICE_NS if self.raw else _MOST_LAG_NS

    def _ask(self, nanoseconds: int) -> bool:
        table = self.logical.table
        return table.call("vkWaitForFences", table.handle, 1, self._array, 1, nanoseconds) == 0

    def details(self) -> str:
        return "" if self.submit is None else f"submitted with {name_of(self.submit)}"

    def release(self) -> None:
        self.logical.retire(self._free)

    @locked
    def _free(self) -> None:
        table = self.logical.table
        if self.submit is not None:
            table.vkWaitForFences(table.handle, 1, self._array, 1, self._lag())
        table.vkDestroyFence(table.handle, self.handle, NULL)


class FenceWait:
    """One wait for a fence. It is done if the fence was signalled at any time since it began."""

    __slots__ = ("_fence", "_resets")

    def __init__(self, fence: FenceState) -> None:
        self._fence = fence
        self._resets = fence.resets

    def sleep(self, nanoseconds: int) -> bool:
        if (done := self.done()) or nanoseconds == 0:
            return done
        self._next_step().sleep(nanoseconds)
        return self.done()

    def done(self) -> bool:
        if done := self._fence.signaled() or self._fence.resets != self._resets:
            self._fence.logical.uncollected.fill_dropped()
        return done

    def _next_step(self) -> Waitable:
        """The wait for the point of the fence's submit, or for the fence to be given a submit."""
        fence = self._fence
        if submit := fence.submit:
            return MomentWait(fence.logical, *submit)
        # A raw fence may be in a submit that the library has not seen.
        return Polled(lambda: fence.submit or self.done(), "", gated=not fence.raw)

    def hopeless(self) -> bool:
        return self._next_step().hopeless()

    def gated(self) -> bool:
        return self._next_step().gated()

    def moment(self) -> Moment | None:
        return self._fence.submit

    def explain(self) -> str:
        fence = self._fence
        if submit := fence.submit:
            reason = fence.logical.explainer.explain(*submit)
            return f"{fence} follows {name_of(submit)}, and {reason}"
        return f"{fence} is unsignalled and has not been given to a submit"


class Fence(Object[FenceState]):
    """Signalled by the submit that is given it as `fence`, and reset by the host. Thread-safe."""

    def __init__(self, device: Device, signaled: bool = False, *, name: str | None = None) -> None:
        logical, self._device = logical_base_of(device), device
        self._create(logical, name, FenceState, logical, signaled)

    @property
    def signaled(self) -> bool:
        """Never blocks."""
        return FenceWait(self._inner).done()

    def wait(self, timeout: float | None = None, *, timeout_ns: int | None = None) -> bool:
        """Block until the fence is signalled, or return False after `timeout` seconds.

        Ctrl-C gets through. With no timeout, raises `DeadlockError` if nothing could signal it.
        """
        fence = self._inner
        return block(FenceWait(fence), time_limit(timeout, timeout_ns), fence.logical.observer)

    def reset(self) -> None:
        """Make the fence unsignalled. Raises `UsageError` while its submit is pending."""
        self._inner.reset()
