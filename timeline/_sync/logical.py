"""What the objects of one device share.

Locks are always taken in this order, and none is held over a user's callback. Only a swapchain's
lock is ever held over a wait for a point, while the swapchain is destroyed.

1. the lock of one object: a swapchain, CUDA's bridge, a `Download`, an exclusive resource
2. a queue's lock, over a submit or a present
3. the resources' lock, over a submit that uses resources
4. the lock of the uncollected downloads, over filling their arrays
5. the device's lock, `LogicalDeviceBase.lock`, over short bookkeeping that never blocks
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from time import perf_counter_ns
from typing import Any, Protocol, TypeVar

from .._basics.errors import wrong_type
from .._basics.health import kept_open
from .._basics.interrupts import locked, uninterrupted
from .._basics.workers import alone
from .._driver.binding import CData
from .._driver.table import DeviceTable
from .._lifetime import Child, Parent
from .._setup.features import Enabled
from .._setup.gpu import Gpu
from .._setup.instance import InstanceState
from .blocking import SLICE_NS, Observer, block, time_left
from .counter import Counter, Moment
from .deferred import Callbacks, Deferred
from .explain import Explainer
from .order import Order
from .schedule import Schedule
from .uncollected import Uncollected


class Device(Protocol):
    """`timeline.Device`, which the layers below it cannot name."""

    @property
    def gpu_name(self) -> str: ...


class AddOn:
    """State that a higher layer keeps for each device, made at its first use."""

    def trim(self, everything: bool) -> bool:
        """Give back what is only kept for reuse, and say whether there was any."""
        return False

    def let_go(self) -> None:
        """The device is closing or the process exiting: release whatever waits for the host."""

    def close(self) -> list[object]:
        """The queues are done. Returns the objects that still look at the device's memory."""
        return []

    def free(self) -> None:
        """The last step before the device is destroyed."""


_Result = TypeVar("_Result")
_AddOn = TypeVar("_AddOn", bound=AddOn)


class LogicalDeviceBase(Parent):
    """Thread-safe."""

    def __init__(self, instance: InstanceState, gpu: Gpu, handle: CData, enabled: Enabled) -> None:
        super().__init__()
        self.instance = instance
        self.gpu = gpu
        self.limits = gpu.limits
        self.extensions, self.features = enabled
        self.families: list[int] = []  # of its queues: each once, ascending
        self.handle = handle
        self.table = DeviceTable(handle, self.health)
        self.lock = self._lock = threading.RLock()
        self._ownership_tests = [self.lock._is_owned]  # type: ignore[attr-defined]  # noqa: SLF001
        self.uncollected = Uncollected(self.new_lock(), self.health, self.holds_a_lock)
        self.order = Order(self.lock)
        self.explainer = Explainer(self.lock, self.order)
        self.schedule = Schedule(self.lock, self.order, self.explainer, gpu.max_difference)
        self.frees = Deferred(self.lock, self.health)
        self.callbacks = Callbacks(self.lock, self.health, self.uncollected.fill_dropped)
        self.queue_counters: list[Counter] = []
        self.submitting: set[int] = set()  # the threads that are inside a submit, to any queue
        self.observer: Observer | None = None
        self.identity = b""  # the UUIDs of device and driver, if timelines can be shared
        if "VK_KHR_external_semaphore_fd" in self.extensions:
            self.identity = gpu.timeline_identity()
        self.add_ons: dict[type, Any] = {}

    def set_name(self, kind: str, handle: Any, name: str) -> None:
        self.instance.set_name(self.handle, kind, handle, name)

    @uninterrupted
    @kept_open
    def guarded(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        """Call a function that makes or frees something, unless the device cannot work any more.

        Ctrl-C is held back until the function has returned, and closing waits as long.
        """
        self.health.check()
        return function(*arguments)

    def new_lock(self) -> threading.RLock:
        """A lock that lives as long as the device, and that `holds_a_lock` knows of."""
        lock = threading.RLock()
        self._ownership_tests.append(lock._is_owned)  # type: ignore[attr-defined]  # noqa: SLF001
        return lock

    def holds_a_lock(self) -> bool:
        """True in a finaliser or a signal handler that has cut into the library's own work."""
        for is_owned in self._ownership_tests:  # noqa: SIM110  # a generator costs three times this
            if is_owned():
                return True
        return False

    def add_queue(self, counter: Counter) -> None:
        self.queue_counters.append(counter)
        self.order.add_queue(counter)

    @locked
    def observe(self, observer: Observer | None) -> Observer | None:
        """Set or clear the observer. An observer that is already set stays, and is returned."""
        if observer is not None and self.observer is not None:
            return self.observer
        self.observer = observer
        return None

    def add_on(self, kind: type[_AddOn]) -> _AddOn:
        """The device's one `kind(self)`. Its constructor must make nothing that needs freeing."""
        found: _AddOn | None = self.add_ons.get(kind)
        make: Callable[[LogicalDeviceBase], _AddOn] = kind
        return found or self.add_ons.setdefault(kind, make(self))

    def release(self, child: Child) -> None:
        """Closing destroys objects under the hands of other threads, so their handles stay."""
        if self.holds_a_lock() or (not self.health.alive and self.health.has_other_callers()):
            self.frees.add((), child.release)
        else:
            child.release()

    def claimed(self) -> list[Moment]:
        """Points that cover all submits so far, even a submit that is just entering the driver."""
        return [(counter, counter.claimed) for counter in self.queue_counters]

    def submitted(self) -> list[Moment]:
        return [(counter, counter.last) for counter in self.queue_counters]

    def retire(self, free: Callable[[], object]) -> None:
        """Call `free` once all work submitted so far is done."""
        self.frees.add_or_run(self.claimed(), free)

    def reclaim(self) -> None:
        """Free what was dropped or destroyed, as far as the GPU has finished with it."""
        if (self.dropped or self.frees.pending) and not self.holds_a_lock():
            # A free may let go of further objects, and a drop may add a free.
            while self.health.may_clean_up():
                if self.dropped:
                    self._collect_dropped()
                if not ((self.frees.pending and self.frees.run()) or self.dropped):
                    return

    @uninterrupted
    @kept_open
    def _collect_dropped(self) -> None:
        """Closing cannot find an object once that is out of `dropped`, so closing has to wait."""
        if self.health.may_clean_up():
            self.collect_dropped()

    def catch_up(self) -> None:
        """Reclaim, and run the program's callbacks that are due."""
        if self.uncollected.by_queue:
            self.uncollected.fill_dropped()
        if self.dropped or self.frees.pending:
            self.reclaim()
        if self.callbacks.pending and not self.holds_a_lock() and self.callbacks.run():
            self.reclaim()

    @uninterrupted
    @kept_open
    def trim(self, everything: bool = False) -> bool:
        """The newest add-on first, since it gives memory back to the add-ons below it."""
        add_ons = reversed(self.add_ons.copy().values()) if self.health.alive else ()
        return any([add_on.trim(everything) for add_on in add_ons])  # noqa: C419  # all of them

    def reaches(self, counter: Counter, value: int, nanoseconds: int = 0) -> bool:
        """`Counter.reaches`, for an answer that goes to the program."""
        if reached := counter.reaches(value, nanoseconds):
            self.uncollected.fill_dropped()
        return reached

    def wait(self, counter: Counter, value: int, limit: int | None = None) -> bool:
        if limit is None and self.observer is None and self.reaches(counter, value, SLICE_NS):
            return True  # as most waits do, in their first slice
        return block(MomentWait(self, counter, value), limit, self.observer)

    def wait_unless_gated(self, queue: Counter, value: int) -> bool:
        """Hold back a caller who is ahead of the GPU. Says whether that submit has finished.

        Behind a gate the caller goes on and takes more memory, since it may have to open the gate.
        """
        if self.order.held_back(queue, value) or self.holds_a_lock():
            return False
        return self.wait(queue, value)

    def wait_all(self, moments: Iterable[Moment], limit: int | None = None) -> bool:
        start = perf_counter_ns()
        return all(self.wait(*moment, time_left(limit, start)) for moment in moments)


class MomentWait:
    """One wait for a point."""

    __slots__ = ("_counter", "_logical", "_value")

    def __init__(self, logical: LogicalDeviceBase, counter: Counter, value: int) -> None:
        self._logical = logical
        self._counter = counter
        self._value = value

    def sleep(self, nanoseconds: int) -> bool:
        return self._logical.reaches(self._counter, self._value, nanoseconds)

    def hopeless(self) -> bool:
        if not self._logical.order.held_back(self._counter, self._value):
            return False
        # Look at the threads first: a thread that has just ended may have signalled before.
        stuck = self._logical.order.hopeless(self._counter, self._value, not alone())
        if stuck:
            self._logical.health.check()  # closing destroys the gates, which is no deadlock
        return stuck and not self._counter.destroyed  # then the next read raises just that

    def gated(self) -> bool:
        missing = self._logical.order.missing(self._counter, self._value)
        return missing is not None and missing[1] > missing[0].promised

    def moment(self) -> Moment:
        return self._counter, self._value

    def explain(self) -> str:
        return self._logical.explainer.explain(self._counter, self._value)


def logical_base_of(device: Device) -> Any:
    """The `LogicalDeviceBase` of a public `Device` that can still do work."""
    logical = getattr(device, "_logical", None)
    if not isinstance(logical, LogicalDeviceBase):
        raise wrong_type("device", "a Device", device)
    if not logical.health.alive:
        logical.health.check()
    return logical
