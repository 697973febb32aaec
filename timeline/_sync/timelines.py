"""The library's half of a timeline semaphore: the program's, or the one that each queue signals."""

from __future__ import annotations

from time import perf_counter_ns

from .._driver.arguments import integer
from .._driver.binding import NULL, vk
from .._driver.interrupts import locked, uninterrupted
from .._driver.table import DEVICE_LOST
from .context import Context
from .counter import Counter
from .sharing import export_info
from .watcher import Watcher


class Timeline(Counter):
    """Thread-safe."""

    private = False  # whether only the library may signal it

    def __init__(self, context: Context, value: int = 0, exportable: bool = False) -> None:
        kind = vk.VkSemaphoreTypeCreateInfo(
            pNext=export_info(context) if exportable else None,
            semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE,
            initialValue=value,
        )
        info = vk.VkSemaphoreCreateInfo(pNext=kind)
        handle = context.table.create("vkCreateSemaphore", "VkSemaphore", info)
        super().__init__(context, context.table, handle, value)
        self.context = context
        self.exportable = exportable
        self._lock = context.lock
        self._watcher: Watcher | None = None
        context.schedule.add_counter(self)

    def checked_value(self, value: int) -> int:
        return integer("a timeline value", value)

    def share(self) -> None:
        self.shared = True

    @locked
    def watcher(self) -> Watcher:
        self._watcher = self._watcher or Watcher(self.context, self)
        return self._watcher

    @uninterrupted
    def host_signal(self, value: int) -> None:
        context, start = self.context, perf_counter_ns()

        def announce() -> None:
            if observer := context.observer:
                observer.signalling(start, (self, value))

        context.health.keep_open(context.schedule.host_signal, self, value, announce)

    def doubt(self, reading: int) -> None:
        """All ones is legal here, but is also what a lost device reads. Its queues can tell."""
        for queue in self.context.queue_counters:
            queue.read()

    def release(self) -> None:
        self.context.schedule.note_destroyed(self)
        self.context.retire(self._free_when_unused)

    def _free_when_unused(self) -> None:
        self.stop()
        self.context.frees.add_or_run([(self.callers, 1)], self.free)

    def free(self) -> None:
        self.context.schedule.remove_counter(self)
        self.context.table.vkDestroySemaphore(self.context.handle, self.handle, NULL)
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

    `claimed` is that of the submit that is being made, and otherwise the same as `last`.
    """

    of_queue = True
    __slots__ = ("claimed", "last")  # faster than fields that hide a default of the class

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.claimed = self.last = 0
        self._forced: list[range] = []
        context.add_queue(self)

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
        raise self.context.health.lose(reason, DEVICE_LOST, "vkGetSemaphoreCounterValue")
