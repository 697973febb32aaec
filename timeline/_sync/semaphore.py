"""Timeline semaphores: the user's, and the private one that each queue signals."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from time import perf_counter, perf_counter_ns
from typing import Any, NoReturn

from .._driver.arguments import UINT64_MAX, integer
from .._driver.binding import NULL, address, ffi, vk
from .._driver.errors import ResultError, UsageError, UsageValueError
from .._driver.prepared import Timeout, pointer
from .._driver.table import DEVICE_LOST
from . import rules, sharing
from .context import DeviceObject, HasContext
from .order import Gate, Signal
from .point import TimelinePoint
from .watcher import Watcher

# A wait may succeed because the device was lost, which only the counter shows. It is read before
# each wait, and again after one that took longer than this: losing a device takes far longer.
_QUICK = 200e-6


class Probe:
    """Prebuilt arguments for reading and waiting. Each serves one thread at a time."""

    __slots__ = ("_info", "timeout", "to_read", "to_wait", "value")

    def __init__(self, device: Any, handle: Any) -> None:
        self.value, self.timeout = ffi.new("uint64_t*"), Timeout()
        self._info = vk.VkSemaphoreWaitInfo(pSemaphores=[handle], pValues=self.value)
        self.to_read = pointer(device), pointer(handle), pointer(self.value)
        self.to_wait = pointer(device), pointer(ffi.addressof(self._info)), self.timeout


class TimelineSemaphore(DeviceObject):
    """A counter that only rises, signalled and waited on by the host and by queues.

    Thread-safe. With `exportable`, `export()` can share it with another device or process.
    """

    _kind = "SEMAPHORE"
    _private = False  # whether only the library may signal it
    _of_queue = False
    _gates: deque[Gate]  # only on a queue's timeline

    def __init__(
        self,
        device: HasContext,
        initial_value: int = 0,
        *,
        name: str | None = None,
        exportable: bool = False,
    ) -> None:
        table = self._attach(device, name)
        value = integer("initial_value", initial_value)
        kind = vk.VkSemaphoreTypeCreateInfo(
            pNext=sharing.export_info(self._context) if exportable else None,
            semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE,
            initialValue=value,
        )
        handle = table.create(
            "vkCreateSemaphore", "VkSemaphore", vk.VkSemaphoreCreateInfo(pNext=kind)
        )
        self._counter = value  # the highest value known to be reached
        self._seen = value  # the same, but -1 once any use has to raise: all that `reached` reads
        self._final = -1  # the counter when `_seen` became -1
        self._claimed = UINT64_MAX - 1  # a counter above this is suspect
        self._reserved = value  # the highest value handed out
        self._highest = value  # the highest value given a signal through this object
        self._sole_signaller = not exportable  # if so, the counter cannot be above `_highest`
        self._address = address(handle)
        self._awaited = 0  # the highest value that a submit has waited for
        self._waited_for = 0  # the value of the host's latest wait
        self._pending: list[Signal] = []  # submitted signals not known to have happened, ascending
        self._span: rules.Span | None = None
        self._exportable = exportable
        self._shared = False  # whether signals may come from outside this device
        self._promised = 0  # the highest value whose signal from outside is known to be on its way
        self._freed = False
        self._probes: list[Probe] = []
        self._inside: set[Probe] = set()  # calls now in the driver: the handle must outlive them
        self._watcher: Watcher | None = None
        with self._context.lock:
            self._context.timelines.add(self)
        self._register(self._context, handle, name)

    @property
    def handle(self) -> Any:
        self._sole_signaller = False
        return super().handle

    @property
    def value(self) -> int:
        """The live counter."""
        return self._read()

    @property
    def last_point(self) -> TimelinePoint:
        """The highest point that was reserved or given a signal."""
        self._check()
        return self._point(max(self._reserved, self._highest, self._counter))

    def reserve(self) -> TimelinePoint:
        """The next point, above all earlier ones. Someone still has to signal it."""
        with self._context.lock:
            value = self._reserved if self._reserved > self._highest else self._highest
            if not self._sole_signaller or self._seen < 0:
                value = max(value, self._read())
            if value == UINT64_MAX:
                raise UsageValueError(f"{self} has no value left above {value}")
            self._reserved = value = value + 1
        return self._point(value)

    def at(self, value: int) -> TimelinePoint:
        """The point at which the counter is at least `value`."""
        return self._point(self._checked_value(value))

    def signal(self, value: int | TimelinePoint) -> TimelinePoint:
        """Raise the counter from the host, to a value or to one of this timeline's points."""
        if isinstance(value, TimelinePoint):
            if value._semaphore is not self:
                raise UsageError(f"{value} is not a point of {self}")
            value = value._value
        point = self.at(value)
        start = perf_counter_ns()
        with self._context.lock:
            self._check()
            rules.check_host_signal(self, point._value)
            if observer := self._context.observer:  # first, so that no waiter is ahead of it
                observer._signalling(start, point)
            self._signal(point._value)
        return point

    def export(self) -> sharing.ExportedTimeline:
        """A new file descriptor for this timeline, for `from_export` here or in another process."""
        with self._context.lock:
            self._check()
            return sharing.export(self)

    @classmethod
    def from_export(
        cls, device: HasContext, exported: sharing.ExportedTimeline, *, name: str | None = None
    ) -> TimelineSemaphore:
        """A timeline with the same counter as the exported one. `exported` stays the caller's."""
        sharing.check_importable(device, exported)
        timeline = cls(device, name=name)
        try:
            sharing.import_into(timeline, exported)
        except BaseException:
            timeline.destroy()
            raise
        return timeline

    @property
    def _label(self) -> str:
        return f"the timeline made at {self._made_at}" if self._name is None else repr(self._name)

    def _details(self) -> str:
        return f"last seen at {self._counter}"

    def _checked_value(self, value: int) -> int:
        if self._seen < 0:
            self._check_alive()
        if type(value) is int and 0 <= value <= UINT64_MAX:
            return value
        return integer("a timeline value", value)

    def _point(self, value: int) -> TimelinePoint:
        point = object.__new__(TimelinePoint)
        point._semaphore = self
        point._value = value
        return point

    def _watched(self) -> Watcher:
        self._check()
        with self._context.lock:
            self._watcher = self._watcher or Watcher()
            return self._watcher

    def _signal(self, value: int) -> None:
        info = ffi.new("VkSemaphoreSignalInfo*")
        info.sType = vk.VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO
        info.semaphore, info.value = self._handle, value
        self._highest = max(self._highest, value)
        self._context.table.call("vkSignalSemaphore", self._context.handle, info)
        self._counter = max(self._counter, value)

    def _read(self, wanted: int = 0, nanoseconds: int = 0, guarded: bool = True) -> int:
        """The live counter, after waiting at most `nanoseconds` for it to be `wanted`."""
        if self._seen < 0 and guarded:
            self._check()
        context = self._context
        table = context.table
        try:
            probe = self._probes.pop()
        except IndexError:
            probe = Probe(context.handle, self._handle)
        counter = self._counter
        try:
            self._inside.add(probe)
            while not (self._freed or context.broken):
                if result := table.vkGetSemaphoreCounterValue(*probe.to_read):
                    raise table.error(result, "vkGetSemaphoreCounterValue")
                counter = probe.value[0]
                if not nanoseconds or counter > self._claimed:
                    break
                probe.value[0] = self._waited_for = wanted
                probe.timeout.value = nanoseconds
                quick = perf_counter() + _QUICK
                result = table.vkWaitSemaphores(*probe.to_wait)
                if not result and perf_counter() < quick:
                    counter = counter if counter > wanted else wanted
                    break
                if result < 0:
                    raise table.error(result, "vkWaitSemaphores")
                nanoseconds = 0
        finally:
            self._inside.discard(probe)
        self._probes.append(probe)
        if counter > self._claimed:
            self._check_plausible(counter)
        # No call between test and store, so no other thread comes between them.
        if counter > self._counter and not context.broken:
            self._counter = counter
        if self._seen >= 0:
            self._seen = self._counter
        elif guarded and not 0 < wanted <= self._final:
            self._check()
        return self._counter

    def _refresh(self) -> int:
        """`_read` for the library's own books: it works until the handle is freed."""
        return self._read(guarded=False)

    def _check_plausible(self, counter: int) -> None:
        """All ones is legal here, but is also what a lost device reads. Its queues can tell."""
        for queue in self._context.queues:
            queue._refresh()

    def _glance(self, wanted: int = UINT64_MAX) -> int:
        """`_refresh` for clean-up, to which a failing driver just means "not yet"."""
        if wanted > self._counter:
            with suppress(ResultError):
                self._refresh()
        return self._counter

    def _cut_off(self) -> None:
        """Make every use raise. A wait in progress still succeeds if its value had been reached."""
        if self._seen >= 0:
            self._final = -1 if self._context.table.loss else self._counter
            self._seen = -1

    def _release(self) -> None:
        self._glance()
        self._cut_off()
        self._context.retire(self._free_when_unused)

    def _free_when_unused(self) -> None:
        self._glance()  # the last value, for callbacks that were deferred on it
        self._freed = True
        self._context.deferred.unless(self._inside.__len__, self._free)

    def _free(self) -> None:
        self._context.table.vkDestroySemaphore(self._context.handle, self._handle, NULL)


class PrivateTimeline(TimelineSemaphore):
    """A timeline that the library signals. Users can only read it and wait for its points."""

    _private = True

    def __init__(self, device: HasContext, name: str, exportable: bool = False) -> None:
        super().__init__(device, name=name, exportable=exportable)
        self._make_internal()

    def _refuse(self, *_: object) -> NoReturn:
        raise UsageError(
            f"the timeline of {self._label} is the library's own: "
            "make a TimelineSemaphore to reserve, signal, export or destroy"
        )

    reserve = signal = export = destroy = _refuse  # type: ignore[assignment]

    @property
    def _label(self) -> str:
        return str(self._name)

    def _at_most(self, value: int, submitted: int) -> int:
        return integer(f"a submitted value of {self._label}", value, high=submitted)


class QueueTimeline(PrivateTimeline):
    """The timeline that a queue signals with each submit."""

    _of_queue = True

    def __init__(self, device: HasContext, name: str) -> None:
        super().__init__(device, name)
        self._claimed = 0  # of the submit that is being made; otherwise the same as _last
        self._last = 0  # of the last submit that succeeded
        self._tend_at = 0  # the queue's next submit from this value on takes the slow path
        self._gates = deque()
        self._context.queues.append(self)

    @property
    def last_point(self) -> TimelinePoint:
        self._check_alive()
        return self._point(self._last)

    def _checked_value(self, value: int) -> int:
        return self._at_most(value, self._last)

    def _check_plausible(self, counter: int) -> None:
        reason = f"the counter of {self._label} reads {counter}, which was never submitted"
        raise self._context.table.lose(reason, DEVICE_LOST, "vkGetSemaphoreCounterValue")
