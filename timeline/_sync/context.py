"""What the objects of one device share."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from .._driver.errors import DestroyedObjectError, DeviceLostError, UsageError, wrong_type
from .._driver.lifetime import FORKED, Object, Owner, checked_name
from .._driver.table import DeviceTable
from .deferred import Deferred

if TYPE_CHECKING:
    from .point import TimelinePoint
    from .semaphore import QueueTimeline, TimelineSemaphore


class Observer(Protocol):
    """Is told what the host does, and the `perf_counter_ns` at which it began."""

    def _waited(self, start: int, point: TimelinePoint | None, done: bool) -> None: ...

    def _signalling(self, start: int, point: TimelinePoint) -> None: ...

    def _presented(self, start: int, call: str, point: TimelinePoint | None) -> None: ...


class AddOn(Protocol):
    def let_go(self) -> None:
        """The process is exiting: release whatever waits for the host."""

    def close(self) -> None:
        """The device is being destroyed, and its queues are done."""


class HasContext(Protocol):
    _context: Context


class Context(Owner):
    def __init__(self, device: Any, handle: Any, max_difference: int) -> None:
        super().__init__()
        self.device = device
        self.table = DeviceTable(handle, self.mark_broken)
        self.handle = handle
        self.max_difference = max_difference
        # Guards who waits for and signals what. Never held over a submit or a wait, since either
        # may block until another thread signals. Reentrant, as a user's finaliser may destroy.
        self.lock = threading.RLock()
        self.broken = False  # lost, forked or closing: the one flag that hot paths read
        self.queues: list[QueueTimeline] = []
        self.timelines: weakref.WeakSet[TimelineSemaphore] = weakref.WeakSet()
        self.deferred = Deferred()
        self.observer: Observer | None = None
        self.identity = b""  # the UUIDs of device and driver, if timelines can be shared
        self.add_ons: dict[type, AddOn] = {}

    def set_name(self, kind: str, handle: Any, name: str) -> None:
        self.device.instance._set_name(self.handle, kind, handle, name)

    def check(self) -> None:
        """Raise unless the device can still do work."""
        if self.forked:
            raise UsageError(FORKED)
        if self.table.loss:
            raise DeviceLostError(*self.table.loss)
        if self.broken:
            raise DestroyedObjectError("the device has been destroyed")

    def mark_forked(self) -> None:
        self.lock = threading.RLock()  # its holder did not come along
        self.forked = True
        self.mark_broken()

    def mark_broken(self) -> None:
        """Send every fast path to its slow path, which raises."""
        with self.lock:
            self.broken = True
            for timeline in self.all_timelines():
                timeline._cut_off()
            for queue in self.queues:
                queue._tend_at = 0

    def all_timelines(self) -> list[TimelineSemaphore]:
        with self.lock:
            return list(self.timelines)

    def claimed_points(self) -> list[TimelinePoint]:
        """Points that cover all submits so far, even one that is just entering the driver."""
        with self.lock:
            return [queue._point(queue._claimed) for queue in self.queues]

    def retire(self, free: Callable[[], None]) -> None:
        """Call `free` once all work submitted so far is done."""
        self.deferred.release(self.claimed_points(), free)


def context_of(device: HasContext) -> Context:
    context = getattr(device, "_context", None)
    if not isinstance(context, Context) or getattr(device, "_kind", None) != "DEVICE":
        raise wrong_type("device", "a Device", device)
    context.check()
    return context


class DeviceObject(Object):
    """An object that is made from a device."""

    _context: Context

    def _attach(self, device: HasContext, name: str | None) -> DeviceTable:
        """Check the arguments that all constructors share, before a handle exists to leak."""
        self._owner = self._context = context_of(device)
        self._name = checked_name(name)
        return self._context.table

    def _check(self) -> None:
        self._check_alive()
        self._context.check()

    def _check_for(self, context: Context) -> None:
        if self._context is not context:
            raise UsageError(f"{self} belongs to another device")
        if self._destroyed:
            self._check_alive()
