"""What all resources have in common: becoming raw, being waited for, and being freed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from .._basics.errors import UsageTypeError, UsageValueError
from .._basics.health import kept_open
from .._basics.interrupts import locked, uninterrupted
from .._driver.binding import NULL, CData
from .._lifetime import Object
from .._memory.leaks import Leaks
from .._memory.memory import Allocation
from .._submit.logical import LogicalDevice
from .._sync.blocking import time_limit
from .._sync.counter import Moment
from .._tracking.tracked import Tracked
from .._tracking.use import DISCARD, name_of


class ResourceState(Tracked):
    """Thread-safe. Whether the program has had the handle decides when it is freed."""

    goes_with_parent = True
    allocated = 0  # the bytes of memory that its free gives back
    released = False  # whether its free is on the way
    views: dict[tuple[object, ...], CData] = {}  # noqa: RUF012  # replaced at the first view

    def __init__(self, logical: LogicalDevice, wants_zeros: bool = False) -> None:
        Tracked.__init__(self, bool(wants_zeros))
        self.parent = self.logical = logical
        self._lock = logical.lock

    def set_memory(self, handle: CData, allocation: Allocation | None) -> None:
        """With no allocation the handle is adopted, and the program has to declare every use."""
        self.handle = handle
        self.allocation = allocation
        self.allocated = allocation[0].slot_size if allocation else 0
        self.raw = self.declared = allocation is None

    def own_view(self, *key: Any) -> CData:
        """A view for the library's own use. It is destroyed with the resource."""
        return self.views.get(key) or self._add_view(key)

    @uninterrupted
    @kept_open
    @locked
    def _add_view(self, key: tuple[object, ...]) -> CData:
        self.check()
        self.health.check()
        if key not in self.views:
            self.views = self.views or {}
            self.views[key] = self.make_view(*key)
        return self.views[key]

    def make_view(self, *key: Any) -> CData:
        raise NotImplementedError

    @locked
    def free_views(self, call: str) -> None:
        while self.views:
            self.logical.table.call(call, self.logical.handle, self.views.popitem()[1], NULL)

    def free(self) -> None:
        raise NotImplementedError

    def why_not(self, missing: int) -> str:
        """Why a buffer or an image cannot serve these uses."""
        raise UsageTypeError(f"a Buffer or an Image is needed here, not {self}")

    def refuse(self, use: int) -> None:
        missing = use & ~self.serves
        reason = self.why_not(missing)
        if missing & DISCARD:
            raise UsageValueError("DISCARD is for barrier(): here, give the use and discard=True")
        raise UsageValueError(f"{self} cannot serve {name_of(missing)}: {reason}")

    def become_raw(self) -> None:
        self.raw_since = self.raw_since or self.logical.submitted()
        super().become_raw()

    def unseen_work(self) -> Sequence[Moment]:
        """The last submit of each queue that may have used the resource with no declaration."""
        return self.unseen_uses if self.declared else self.work_since_raw()

    def last_uses(self) -> list[Moment]:
        """The submits that may use it. Under the resources' lock."""
        return [*self.known_uses(), *self.unseen_work()]

    def drop(self) -> None:
        """The program has let go of it, or a command buffer that was holding it has."""
        if self.destroyed:
            self.release()
        elif not self.can_be_dropped():
            self.logical.add_on(Leaks).add(self, self.allocated)
        elif not self.logical.recordings.put_off_free(self):
            self._destroy()  # the device is collecting, so it holds Ctrl-C and closing back

    def invalidate(self) -> None:
        super().invalidate()
        if self.tables:
            for table in self.tables.copy():
                table.note_destroyed(self)

    def release(self) -> None:
        moments = self.logical.planner.holding_lock(self._start_release)
        if moments is not None:
            self.logical.frees.add_or_run(moments, self.free, self.allocated)

    def _start_release(self) -> list[Moment] | None:
        """The submits to outlive. None while a command buffer pins it, and once it is released."""
        moments = self.known_uses()  # this also tells the reusable command buffers that use it
        if self.released or self.logical.recordings.put_off_free(self):
            return None
        self.released = True
        self.wants_zeros = False  # another thread may be in the middle of `become_raw`
        if not self.raw:
            return moments
        self.logical.planner.raw.forget(self)
        return self.logical.claimed()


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
        logical.uncollected.fill_dropped()  # also if there was no use left to wait for
        return done
