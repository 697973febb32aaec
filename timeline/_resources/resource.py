"""What buffers and images have in common: being declared, waited for, and freed."""

from __future__ import annotations

from typing import Any, TypeVar

from .._basics.errors import UsageValueError
from .._commands.plan import Resource
from .._device.logical import LogicalDevice
from .._lifetime import Object
from .._sync.blocking import time_limit
from .._sync.counter import Moment
from .._tracking.use import DISCARD, name_of


class Tracked(Resource):
    """Thread-safe. Its history changes only under the resources' lock, and is replaced whole."""

    serves: int  # the uses that it was made for
    allocated = 0  # the bytes of memory that its free gives back
    # These hide defaults of the base classes, which Python 3.11 looks up three times as slowly.
    __slots__ = ("born", "declared", "destroyed", "handle", "number", "raw")
    _unseen: list[Moment] | tuple[()] = ()  # may have used it raw, before it was declared

    def __init__(self, logical: LogicalDevice) -> None:
        self.parent = self.logical = logical
        self.born = logical.health.revise()
        self.declared = self.destroyed = self.raw = False
        self.number = 0

    def known_uses(self) -> list[Moment]:
        """The last submit of each queue that is known to use it."""
        raise NotImplementedError

    def free(self) -> None:
        raise NotImplementedError

    def why_not(self, use: int) -> str:
        raise NotImplementedError

    def refuse(self, use: int) -> None:
        missing = use & ~self.serves
        if missing & DISCARD:
            raise UsageValueError("DISCARD is for barrier(): here, give the use and discard=True")
        raise UsageValueError(f"{self} cannot serve {name_of(missing)}: {self.why_not(missing)}")

    def declare(self) -> None:
        if self.raw:
            self._unseen = self.logical.submitted()
        self.declared = True
        self.stop_warning()

    def all_uses_known(self) -> bool:
        return self.declared or not self.raw

    def drop(self) -> None:
        recordings = self.logical.open_recordings()
        if not (recordings and any(each.keeps(self) for each in recordings)):
            super().drop()

    def drop_warning(self) -> str:
        return f"{super().drop_warning()}. Declare its uses with commands.use() to have it freed"

    def last_uses(self) -> list[Moment]:
        if self.all_uses_known():
            return [*self.known_uses(), *self._unseen]
        return self.logical.submitted()

    def release(self) -> None:
        # A command buffer that is still recording may name it, and would be ruined by the free.
        recordings = self.logical.open_recordings()
        pins = [(each, 1) for each in recordings if each.may_name(self)] if recordings else ()
        self.logical.frees.add_or_run(pins, self.free, self._uses_to_outlive, self.allocated)

    def _uses_to_outlive(self) -> list[Moment]:
        return self.last_uses() if self.all_uses_known() else self.logical.claimed()


_Inner = TypeVar("_Inner", bound=Tracked)


class TrackedObject(Object[_Inner]):
    """A buffer or an image."""

    device: Any

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the GPU has finished with it, or return False after `timeout` seconds.

        If raw calls have had its handle and it was never declared, that takes all submitted work.
        """
        limit, inner = time_limit(timeout), self._inner
        inner.check()
        inner.logical.health.check_waits()
        return inner.logical.wait_all(inner.last_uses(), limit)
