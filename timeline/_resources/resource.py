"""What all resources have in common: becoming raw, being waited for, and being freed."""

from __future__ import annotations

from typing import Any, TypeVar

from .._basics.errors import UsageTypeError, UsageValueError
from .._basics.interrupts import uninterrupted
from .._commands.resource import Resource
from .._device.logical import LogicalDevice
from .._lifetime import Object
from .._sync.blocking import time_limit
from .._sync.counter import Moment
from .._tracking.tracked import Tracked
from .._tracking.use import DISCARD, name_of
from .leaks import Leaks


class ResourceState(Resource):
    """Thread-safe. Whether the program has had the handle decides when it is freed."""

    goes_with_parent = True
    allocated = 0  # the bytes of memory that its free gives back
    released = False  # whether its free is on the way

    def __init__(self, logical: LogicalDevice, wants_zeros: bool = False) -> None:
        Tracked.__init__(self, bool(wants_zeros))
        self.parent = self.logical = logical
        self.born = logical.health.revise()
        self.destroyed = self.raw = False
        self.number = 0
        self.keepers = {}

    def free(self) -> None:
        raise NotImplementedError

    def why_not(self, use: int) -> str:
        """Buffers and images say what the use needs. A pipeline or a set has no uses at all."""
        raise UsageTypeError(f"a Buffer or an Image is needed here, not {self}")

    def refuse(self, use: int) -> None:
        missing = use & ~self.serves
        if missing & DISCARD:
            raise UsageValueError("DISCARD is for barrier(): here, give the use and discard=True")
        raise UsageValueError(f"{self} cannot serve {name_of(missing)}: {self.why_not(missing)}")

    def become_raw(self) -> None:
        self.raw_since = self.raw_since or dict(self.logical.submitted())
        super().become_raw()

    def has_a_use(self) -> bool:
        """Whether it has a tracked use, be that submitted or only recorded. Ask once it is raw.

        Another thread may be submitting a use. That submit either finds `raw` set, or has its use
        found here: a command buffer counts as recorded until its uses are in the histories.
        """
        return self.logical.pins.is_recorded(self) or not self.is_unused()

    def adopt(self) -> None:
        """The handle is the program's, which has promised to declare every use."""
        self.raw = self.declared = True

    def last_uses(self) -> list[Moment]:
        """The submits that may use it. Under the resources' lock."""
        return [*self.known_uses(), *self.unseen_work()]

    def drop(self) -> None:
        """The program has let go of it, or a command buffer that was holding it has."""
        if self.destroyed:
            self.release()
        elif not self.can_be_dropped():
            self.logical.add_on(Leaks).add(self, self.allocated)
        elif not self.logical.pins.hold_dropped(self):
            self.destroy()

    def invalidate(self) -> None:
        super().invalidate()
        if self.keepers:
            for keeper in self.keepers.copy():
                keeper.note_destroyed(self)

    @uninterrupted
    def release(self) -> None:
        moments = self.logical.planner.holding_lock(self._start_release)
        if moments is not None:
            self.logical.frees.add_or_run(moments, self.free, None, self.allocated)

    def _start_release(self) -> list[Moment] | None:
        if (moments := self.uses_to_outlive()) is None:
            return None
        self.released = True
        if not self.raw:
            return moments
        self.logical.planner.forget(self)
        return self.logical.claimed()

    def uses_to_outlive(self) -> list[Moment] | None:
        """None while a command buffer pins it, and once released. Under the resources' lock."""
        moments = self.known_uses()  # this also tells the reusable command buffers that use it
        if self.released or self.logical.pins.hold_destroyed(self):
            return None
        self.wants_zeros = False  # another thread may be in the middle of `become_raw`
        return moments


_Inner = TypeVar("_Inner", bound=ResourceState)


class ResourceObject(Object[_Inner]):
    """A buffer or an image."""

    device: Any

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the GPU has finished with it, or return False after `timeout` seconds.

        If raw calls have had its handle and it was never declared, that takes all work since then.
        """
        limit, inner = time_limit(timeout), self._inner
        inner.check()
        logical = inner.logical
        logical.health.check_waits()
        done = logical.wait_all(logical.planner.holding_lock(inner.last_uses), limit)
        logical.uncollected.fill_dropped()  # a direct download is no use to wait for
        return done
