"""Buffers in the host's memory, which the host and the GPU use in alternation."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter_ns
from typing import Any, cast

from .._basics.errors import UsageError
from .._basics.health import kept_open
from .._driver.binding import CData
from .._memory.handles import Handles
from .._memory.memory import Allocation
from .._submit.logical import LogicalDevice
from .._sync.awaiting import ends_within
from .._sync.blocking import time_left
from .._sync.counter import Counter, Moment
from .._sync.links import Links
from .._sync.timelines import Timeline
from .._tracking.plan import Plan
from .._tracking.tracked import Tracked
from .._tracking.use import ANY, HOST, HOST_READ
from .buffer_state import BufferState

_OWN_BARRIER_NS = 5_000_000_000  # for a submit that has nothing left to wait for


class MappedState(BufferState):
    """No submit may use it while the host has it. Thread-safe."""

    allocation: Allocation

    def __init__(
        self,
        logical: LogicalDevice,
        size: int,
        usage: int,
        handle: CData,
        allocation: Allocation,
        zeroed: bool,
    ) -> None:
        super().__init__(logical, size, usage, handle, allocation, zeroed)
        self.serves |= HOST
        self.holder = self
        self._allocator = logical.add_on(Handles).allocator
        # Weak, so that a `with` which Ctrl-C has kept from its exit does not hold it for good.
        self._mappings: list[weakref.ref[Mapping]] = []
        self._shown_to_host: dict[Counter, int] = {}  # raw work up to these submits
        self._own_barrier: list[Moment] = []

    def admit(self, plan: Plan, resource: Tracked, summary: Any) -> bool:
        """The buffer is its own `Holder`, on behalf of the host."""
        if self._mappings and self._is_mapped():
            raise UsageError(f"{self} is mapped: leave its `with buffer.map()` before the submit")
        plan.host_reads |= summary.write
        # Raw writes are shown to the host now. At the next `map` the queue may be behind a gate.
        unseen = plan.declared.get(self, ())
        if followed := [each for each in unseen if each[0] is plan.queue or not plan.waits_given]:
            plan.host_reads |= ANY
            plan.on_commit += (partial(self._shown_to_host.update, followed),)
        return not summary.write

    def _is_mapped(self) -> bool:
        return any(mapping() for mapping in self._mappings)

    def zero_on_host(self, even_if_unshown: bool) -> bool:
        flushes = self.needs_zeros() and not self._is_mapped()  # or else the mapping's end does
        if (done := super().zero_on_host(even_if_unshown)) and flushes:
            self._allocator.flush(self.allocation)
        return done

    def leaves_unshown_writes(self) -> bool:
        """Each submit shows its seen and declared writes."""
        block, offset = self.allocation
        return bool(self._not_shown(self.unseen_work())) or offset in block.unshown

    def _not_shown(self, unseen: Sequence[Moment]) -> list[Moment]:
        return [(q, value) for q, value in unseen if value > self._shown_to_host.get(q, 0)]

    def try_to_map(self, mapping: Mapping, unseen: Sequence[Moment]) -> tuple[Moment, bool] | None:
        """Map it if the GPU has finished with it. Otherwise returns a submit to wait for first, and
        whether that is the library's own. A caller who gives up has changed nothing."""
        health, holding_lock = self.logical.health, self.logical.planner.holding_lock
        busy, raw_work = health.keep_open(holding_lock, self._map_if_idle, mapping, unseen)
        if busy:
            return busy, False
        return (self._show_to_host(raw_work), True) if raw_work else None

    def _map_if_idle(
        self, mapping: Mapping, unseen: Sequence[Moment]
    ) -> tuple[Moment | None, list[Moment]]:
        self.check()
        self.logical.health.check()
        # Asking for the known uses ends its repeats, so the next submit sees the mapping.
        moments = [*self.known_uses(), *unseen, *self._own_barrier]
        if busy := next((each for each in moments if not each[0].reaches(each[1])), None):
            return busy, []
        raw_work = self._not_shown(unseen)
        block, offset = self.allocation
        if not (
            raw_work or offset not in block.unshown
        ):  # an earlier buffer's raw work has finished
            order, queues = self.logical.order, self.logical.queue_counters
            raw_work = [(queue, queue.value) for queue in queues if not order.gated(queue)][:1]
        if not raw_work:
            if not self._is_mapped():  # an invalidate would discard the other mapping's writes
                self._allocator.invalidate(self.allocation)
            self._mappings.append(weakref.ref(mapping))
            self.zero_on_host(even_if_unshown=True)
        return None, raw_work

    def _show_to_host(self, raw_work: list[Moment]) -> Moment:
        """Raw commands may have written it with no barrier to the host, on any queue."""
        queues = *(queue for queue, _ in raw_work), *self.logical.queue_counters
        timeline = min(queues, key=lambda queue: not queue.reaches(queue.last))
        queue = self.logical.submitter_of(timeline)
        links = Links(queue.timeline)
        for moment in raw_work:
            links.follow(moment, self)
        value = queue.submit_own(lambda commands: commands.barrier(ANY, HOST_READ), links, "map")
        self._own_barrier = [(timeline, value)]  # first, for another thread that is mapping it
        self._shown_to_host.update([*raw_work, (timeline, value)])
        self.allocation[0].unshown.discard(self.allocation[1])
        return timeline, value

    @kept_open
    def view(self) -> memoryview:
        view = self._allocator.view(self.allocation, self.size)
        self.check()  # after the view, which keeps the memory from being freed
        return view

    def unmap(self, mapping: Mapping) -> None:
        block, _ = self.allocation
        try:
            if not block.coherent:
                self._flush()
        finally:
            self.logical.planner.holding_lock(self._remove_mapping, mapping)

    def _remove_mapping(self, mapping: Mapping) -> None:
        self._mappings = [each for each in self._mappings if each() not in (None, mapping)]

    @kept_open
    def _flush(self) -> None:
        if not self.destroyed:
            self._allocator.flush(self.allocation)


class Mapping:
    """What `Buffer.map` returns, for `with` and `async with`."""

    def __init__(self, public: object, buffer: MappedState, limit: int | None) -> None:
        self._public = public  # so that it is not dropped meanwhile
        self._buffer = buffer
        self._limit = limit

    def _waits(self) -> Iterator[tuple[Counter, int, int | None]]:
        """Each wait that has to succeed, with its limit. At the end the buffer is mapped."""
        start = perf_counter_ns()
        unseen = self._buffer.unseen_work()  # once, or a thread that keeps submitting starves this
        while obstacle := self._buffer.try_to_map(self, unseen):
            (queue, value), own = obstacle
            left = time_left(self._limit, start)
            yield queue, value, max(left, _OWN_BARRIER_NS) if own and left is not None else left

    def __enter__(self) -> memoryview:
        for wait in self._waits():
            if not self._buffer.logical.wait(*wait):
                raise self._timed_out()
        return self._open()

    async def __aenter__(self) -> memoryview:
        for queue, value, limit in self._waits():
            if not await ends_within(cast(Timeline, queue).watcher().future(value, None), limit):
                raise self._timed_out()
        return self._open()

    def _timed_out(self) -> TimeoutError:
        return TimeoutError(f"the GPU is still using {self._buffer}")

    def _open(self) -> memoryview:
        try:
            self._buffer.logical.uncollected.fill_dropped()
            self._view = self._buffer.view()
        except BaseException:
            self._buffer.unmap(self)
            raise
        return self._view

    def __exit__(self, *_: object) -> None:
        self._buffer.unmap(self)
        with suppress(BufferError):  # an array still looks at it
            self._view.release()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()
