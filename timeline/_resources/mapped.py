"""Buffers in the host's memory, which the host and the GPU use in alternation."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any

from .._basics.errors import UsageError
from .._commands.plan import Plan
from .._device.logical import LogicalDevice
from .._sync.counter import Moment
from .._sync.links import Links
from .._tracking.use import ANY, HOST_READ
from .buffer_state import BufferState
from .handles import Handles
from .history import Summary
from .memory import Allocation
from .usage_bits import MAPPED_BUFFER_USES


class MappedState(BufferState):
    """No submit may use it while the host has it. Thread-safe."""

    allocation: Allocation

    def __init__(
        self, logical: LogicalDevice, size: int, handle: Any, allocation: Allocation
    ) -> None:
        super().__init__(logical, size, MAPPED_BUFFER_USES, handle, allocation)
        self._allocator = logical.add_on(Handles).allocator
        # Weak, so that a `with` which Ctrl-C has kept from its exit does not hold it for good.
        self._mappings: list[weakref.ref[Mapping]] = []
        self._seen_by_host = logical.submitted()

    def enter(self, summary: Summary, plan: Plan) -> None:
        if self._mappings and any(mapping() for mapping in self._mappings):
            raise UsageError(f"{self} is mapped: leave its `with buffer.map()` before the submit")
        super().enter(summary, plan)
        plan.show_to_host(summary.write)

    def map(self, mapping: Mapping, limit: int | None) -> memoryview:
        self.check()
        self.logical.health.check()
        moments = [] if self.all_uses_known() else self._show_to_host()
        try:
            moments += self.logical.between_plans(self._add_mapping, mapping)
            if not self.logical.wait_all(moments, limit):
                raise TimeoutError(f"the GPU is still using {self}")
            return self.logical.health.keep_open(self._view)
        except BaseException:
            self.logical.between_plans(self._remove_mapping, mapping)
            raise

    def unmap(self, mapping: Mapping) -> None:
        block, _ = self.allocation
        try:
            if not block.coherent:
                self.logical.health.keep_open(self._flush)
        finally:
            self.logical.between_plans(self._remove_mapping, mapping)

    def _add_mapping(self, mapping: Mapping) -> list[Moment]:
        self._mappings.append(weakref.ref(mapping))
        return self.last_uses()

    def _remove_mapping(self, mapping: Mapping) -> None:
        self._mappings = [each for each in self._mappings if each() not in (None, mapping)]

    def _view(self) -> memoryview:
        view = self._allocator.view(self.allocation, self.size)
        self.check()  # after the view, which keeps the memory from being freed
        self._allocator.invalidate(self.allocation)
        return view

    def _flush(self) -> None:
        if not self.destroyed:
            self._allocator.flush(self.allocation)

    def _show_to_host(self) -> list[Moment]:
        """Raw commands may have written it with no barrier to the host, on any queue."""
        if (submitted := self.logical.submitted()) != self._seen_by_host:
            queue = self.logical.queues[0]
            links = Links(queue.timeline)
            for moment in submitted:
                links.follow(moment, self)
            value = queue.submit_own(
                lambda commands: commands.barrier(ANY, HOST_READ), links, "map"
            )
            self._seen_by_host = [(q, value if q is queue.timeline else v) for q, v in submitted]
        return list(self._seen_by_host)


class Mapping:
    """What `Buffer.map` returns, for `with`."""

    def __init__(self, public: object, buffer: MappedState, limit: int | None) -> None:
        self._public = public  # so that it is not dropped meanwhile
        self._buffer = buffer
        self._limit = limit

    def __enter__(self) -> memoryview:
        self._view = self._buffer.map(self, self._limit)
        return self._view

    def __exit__(self, *_: object) -> None:
        self._buffer.unmap(self)
        with suppress(BufferError):  # an array still looks at it
            self._view.release()
