"""Buffers in the host's memory, which the host and the GPU use in alternation."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter_ns
from typing import Any

from .._basics.errors import UsageError
from .._basics.health import kept_open
from .._memory.handles import Handles
from .._memory.memory import ON_THE_HOST, Allocation
from .._submit.logical import LogicalDevice
from .._sync.awaiting import Steps, wait_here, wait_on_workers
from .._sync.blocking import time_left
from .._sync.counter import Moment
from .._tracking.plan import Plan
from .._tracking.tracked import Tracked
from .._tracking.use import HOST
from .buffer_state import BufferState


class MappedState(BufferState):
    """No submit may use it while the host has it. Thread-safe."""

    allocation: Allocation

    def __init__(self, logical: LogicalDevice, size: int, usage: int, zeroed: bool) -> None:
        handles = logical.add_on(Handles)
        made = handles.make_buffer(size, usage, ON_THE_HOST)
        super().__init__(logical, size, usage, *made, zeroed)
        self.serves |= HOST
        self.holder, self.takes_direct_uploads = self, False
        self._allocator = handles.allocator
        # Weak, so that a `with` which Ctrl-C has kept from its exit does not hold it for good.
        self._mappings: list[weakref.ref[Mapping]] = []

    def admit(self, plan: Plan, resource: Tracked, summary: Any) -> bool:
        """The buffer is its own `Holder`, on behalf of the host."""
        if self._mappings and self._is_mapped():
            raise UsageError(f"{self} is mapped: leave its `with buffer.map()` before the submit")
        return True

    def _is_mapped(self) -> bool:
        return any(mapping() for mapping in self._mappings)

    def try_to_map(self, mapping: Mapping, unseen: Sequence[Moment]) -> Moment | None:
        """Under the resources' lock. If the GPU is using it, returns a submit to wait for first."""
        self.check()
        self.logical.health.check()
        # Asking for the known uses ends its repeats, so the next submit sees the mapping.
        for queue, value in (*self.known_uses(), *unseen):
            if not queue.reaches(value):
                return queue, value
        if not self._is_mapped():  # an invalidate would discard the other mapping's writes
            self._allocator.invalidate(self.allocation)
        self._mappings.append(weakref.ref(mapping))
        self.zero_on_host()
        return None

    @kept_open
    def view(self) -> memoryview:
        view = self._allocator.view(self.allocation, self.size)
        self.check()  # after the view, which keeps the memory from being freed
        return view

    @kept_open
    def unmap(self, mapping: Mapping) -> None:
        try:
            if not self.destroyed:
                self._allocator.flush(self.allocation)
        finally:
            self.logical.planner.holding_lock(self._remove_mapping, mapping)

    def _remove_mapping(self, mapping: Mapping) -> None:
        self._mappings = [each for each in self._mappings if each() not in (None, mapping)]


class Mapping:
    """What `Buffer.map` returns, for `with` and `async with`."""

    def __init__(self, public: object, buffer: MappedState, limit: int | None) -> None:
        self._public = public  # so that it is not dropped meanwhile
        self._buffer = buffer
        self._limit = limit

    def _map(self) -> Steps[memoryview]:
        buffer, logical, start = self._buffer, self._buffer.logical, perf_counter_ns()
        unseen = buffer.unseen_work()  # once, or a thread that keeps submitting starves this
        attempt = partial(logical.planner.holding_lock, buffer.try_to_map, self, unseen)
        while obstacle := logical.health.keep_open(attempt):
            if not (yield partial(logical.wait, *obstacle, time_left(self._limit, start))):
                raise TimeoutError(f"the GPU is still using {buffer}")
        try:
            logical.uncollected.fill_dropped()
            self._view = buffer.view()
        except BaseException:
            buffer.unmap(self)
            raise
        return self._view

    def __enter__(self) -> memoryview:
        return wait_here(self._map())

    async def __aenter__(self) -> memoryview:
        return await wait_on_workers(self._map(), self._buffer.health.keep_open)

    def __exit__(self, *_: object) -> None:
        self._buffer.unmap(self)
        with suppress(BufferError):  # an array still looks at it
            self._view.release()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()
