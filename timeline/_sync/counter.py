"""The counter of one timeline semaphore: reading it, waiting for it, and raising it."""

from __future__ import annotations

from .._basics.arguments import UINT64_MAX
from .._basics.errors import ResultError
from .._basics.health import State
from .._driver.binding import NULL, CData, ffi, vk
from .._driver.table import TIMEOUT, DeviceTable
from .._lifetime import Child, Parent


class _Probe:
    """Prebuilt arguments for reading and waiting. A probe serves one thread at a time."""

    __slots__ = ("_semaphore", "info", "value")

    def __init__(self, handle: CData) -> None:
        self._semaphore = ffi.new("VkSemaphore*", handle)
        self.value = ffi.new("uint64_t*")
        fields = (vk.VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, NULL, 0, 1, self._semaphore, self.value)
        self.info = ffi.new("VkSemaphoreWaitInfo*", fields)


class Callers(set[_Probe]):
    """The calls that are in the driver now. The handle has to outlive them."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__
    stopped = False

    def poll(self, wanted: int) -> int:
        return 0 if self else 1


class Counter(Child):
    """Thread-safe, with no lock: `value` may lag behind the driver's, and is never ahead.

    Without a GIL it can even step back, when a slow thread stores an older reading.
    """

    kind = "SEMAPHORE"
    of_queue = False
    shared = False  # whether signals may come from another process, another device or CUDA
    promised = 0  # the highest value whose signal from outside is known to be on its way
    last = 0  # on a queue's timeline, the value of the last submit that succeeded
    claimed = UINT64_MAX - 1  # a reading above this value may mean that the device is lost

    def __init__(self, parent: Parent, table: DeviceTable, handle: CData, value: int) -> None:
        self.parent = parent
        self.handle = handle
        self.value = value
        self.stopped = False  # set once the handle is about to be freed, and is read no more
        self.callers = Callers()
        self._table = table
        self._health = parent.health
        self._final = -1  # the counter when it was destroyed
        self._when_stopped = 0
        self._probes: list[_Probe] = []

    @property
    def label(self) -> str:
        return f"the timeline made at {self.made_at}" if self.name is None else repr(self.name)

    @property
    def signalled_unseen(self) -> bool:
        """Whether a signal may come that the library is not told of."""
        return self.shared or self.raw

    def is_abandoned(self) -> bool:
        return not self.shared and super().is_abandoned()

    def check(self) -> None:
        if self.destroyed:
            super().check()
        if not self._health.alive:
            self._health.check_waits()

    def reaches(self, value: int, nanoseconds: int = 0) -> bool:
        """Whether the counter is at `value`, after waiting at most so long.

        Raises if the device is lost, or if the timeline was destroyed before it got there.
        """
        reached = value <= self.value or value <= self.read(value, nanoseconds)
        if self.destroyed or not self._health.alive:
            if value <= self._final and not self._health.was_lost:
                return True
            self.check()
        return reached

    def read(self, wanted: int = 0, nanoseconds: int = 0) -> int:
        """The live counter, after waiting at most so long for `wanted`. It works until `stop`.

        A wait may succeed because the device was lost, which only the counter shows. So the
        counter is read even then.
        """
        table = self._table
        try:
            probe = self._probes.pop()
        except IndexError:
            probe = _Probe(self.handle)
        try:
            self.callers.add(probe)
            if self.stopped or not (self._health.alive or self._health.state is State.CLOSING):
                return max(self.value, self._when_stopped)
            if nanoseconds:
                probe.value[0] = wanted
                if (result := table.vkWaitSemaphores(table.handle, probe.info, nanoseconds)) < 0:
                    raise table.error(result, "vkWaitSemaphores")
            if result := table.vkGetSemaphoreCounterValue(table.handle, self.handle, probe.value):
                raise table.error(result, "vkGetSemaphoreCounterValue")
        finally:
            self.callers.discard(probe)
        reading: int = probe.value[0]
        self._probes.append(probe)
        if reading > self.claimed:
            self.doubt(reading)
            if self._health.was_lost:
                return self.value
        if reading > self.value:
            self.value = reading
        return reading

    def was_forced(self, value: int) -> bool:
        """Whether that submit of a queue has run only because closing has opened its gate."""
        return False

    def doubt(self, reading: int) -> None:
        """Raise if this reading shows that the device is lost."""

    def poll(self, wanted: int = UINT64_MAX) -> int:
        """Like `read`, but for clean-up: if the driver fails, the last reading is returned."""
        if wanted <= self.value:
            return self.value
        try:
            return self.read()
        except ResultError:
            return self.value

    def is_over(self, value: int, nanoseconds: int = 0) -> bool:
        """For closing: ask the driver whatever the device's health. A loss counts as reached."""
        probe = _Probe(self.handle)
        probe.value[0] = value
        result = self._table.vkWaitSemaphores(self._table.handle, probe.info, nanoseconds)
        if result != TIMEOUT:
            self.value = max(self.value, value)
        return bool(result != TIMEOUT)

    def signal(self, value: int) -> None:
        """Signal from the host. The caller has checked the rules, and holds the device's lock."""
        fields = (vk.VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, NULL, self.handle, value)
        info = ffi.new("VkSemaphoreSignalInfo*", fields)
        self._table.call("vkSignalSemaphore", self._table.handle, info)
        self.value = max(self.value, value)

    def invalidate(self) -> None:
        """A wait in progress still succeeds if its value has been reached by now."""
        if not self.destroyed and self._health.state is not State.FORKED:
            self._final = self.poll()
        super().invalidate()

    def stop(self) -> None:
        self._when_stopped = self.poll()  # the last value, for callbacks that were deferred on it
        self.stopped = True

    def details(self) -> str:
        return f"last seen at {self.value}"


Moment = tuple[Counter, int]  # a point, as the library keeps it


def name_of(moment: Moment) -> str:
    counter, value = moment
    return f"{counter.label} {value}"
