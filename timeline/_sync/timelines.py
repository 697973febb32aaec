"""The library's half of a timeline semaphore: the program's timeline, or a queue's."""

from __future__ import annotations

from time import perf_counter_ns

from .._basics.arguments import integer
from .._basics.errors import UsageError
from .._basics.health import kept_open
from .._basics.interrupts import locked, uninterrupted
from .._driver.binding import NULL, ffi, vk
from .._driver.table import DEVICE_LOST
from .._setup.gpu import OPAQUE_FD
from . import sharing
from .counter import Counter
from .logical import LogicalDeviceBase
from .sharing import ExportedTimeline, require
from .watcher import Watcher


class Timeline(Counter):
    """Thread-safe."""

    private = False  # whether only the library may signal it

    def __init__(
        self, logical: LogicalDeviceBase, value: int = 0, exportable: bool = False
    ) -> None:
        if exportable:
            require(logical)
        kind = vk.VkSemaphoreTypeCreateInfo(
            pNext=vk.VkExportSemaphoreCreateInfo(handleTypes=OPAQUE_FD) if exportable else None,
            semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE,
            initialValue=value,
        )
        handle = logical.table.make("Semaphore", ffi.addressof(kind), 0)
        super().__init__(logical, logical.table, handle, value)
        self.logical = logical
        self.exportable = exportable
        self._lock = logical.lock
        self._watcher: Watcher | None = None
        logical.schedule.add_counter(self)

    def checked_value(self, value: int) -> int:
        return integer("a timeline value", value)

    @uninterrupted
    @kept_open
    def export(self) -> ExportedTimeline:
        self.check()
        sharing.require(self.logical)
        if not self.exportable:
            raise UsageError(f"{self} was not made with exportable=True")
        self.share()
        return sharing.export(self.logical, self.handle)

    def share(self) -> None:
        self.shared = True

    @locked
    def watcher(self) -> Watcher:
        self._watcher = self._watcher or Watcher(self.logical, self)
        return self._watcher

    @uninterrupted
    def host_signal(self, value: int) -> None:
        logical, start = self.logical, perf_counter_ns()

        def announce() -> None:
            if observer := logical.observer:
                observer.signalling(start, (self, value))

        logical.health.keep_open(logical.schedule.host_signal, self, value, announce)

    def doubt(self, reading: int) -> None:
        """A lost device reads as all ones. That value is legal here, but not on a queue."""
        for queue in self.logical.queue_counters:
            queue.read()

    def release(self) -> None:
        self.logical.schedule.note_destroyed(self)
        self.logical.retire(self._free_when_unused)

    def _free_when_unused(self) -> None:
        self.stop()
        self.logical.frees.add_or_run([(self.callers, 1)], self.free)

    def free(self) -> None:
        self.logical.schedule.remove_counter(self)
        self.logical.table.vkDestroySemaphore(self.logical.handle, self.handle, NULL)
        self._watcher = None


class PrivateTimeline(Timeline):
    """A timeline that the library signals. The program can only read it and wait for it."""

    private = True

    @property
    def label(self) -> str:
        return str(self.name)

    def checked_value(self, value: int) -> int:
        highest = max(self.last, self.promised)
        return integer(f"a submitted value of {self.label}", value, high=highest)


class QueueTimeline(PrivateTimeline):
    """The timeline that a queue signals with each submit. Its values change under the queue's lock.

    `claimed` is the value of the submit that is being made. Between submits it equals `last`.
    """

    of_queue = True
    __slots__ = ("claimed", "last")  # faster than fields that hide a default of the class

    def __init__(self, logical: LogicalDeviceBase) -> None:
        super().__init__(logical)
        self.claimed = self.last = 0
        self._forced: list[range] = []
        logical.add_queue(self)

    def claim(self, value: int) -> None:
        self.claimed = value

    def commit(self, value: int) -> None:
        self.last = value

    def note_forced(self, first: int) -> None:
        """The submits from `first` on are about to run, though what they wait for never came."""
        self._forced.append(range(first, self.last + 1))

    def was_forced(self, value: int) -> bool:
        return bool(self._forced) and any(value in span for span in self._forced)

    def doubt(self, reading: int) -> None:
        reason = f"the counter of {self.label} reads {reading}, which was never submitted"
        raise self.logical.health.lose(reason, DEVICE_LOST, "vkGetSemaphoreCounterValue")
