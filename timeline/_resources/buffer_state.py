"""The library's half of a buffer: its history, and transfers to and from it."""

from __future__ import annotations

import struct
from typing import Any

from .._device.barriers import BufferBarrier
from .._device.logical import LogicalDevice
from .._device.plan import Place, Plan, Step
from .._device.recording import Recording
from .._device.submitter import Submitter
from .._device.uses import TRANSFER_READ, TRANSFER_WRITE
from .._driver.arguments import integer
from .._driver.errors import UsageValueError
from .._sync.counter import Moment
from . import host, usages
from .handles import Handles
from .history import NO_HISTORY, History, Summary, advance, extended, last_uses, order_after
from .memory import Allocation
from .ownership import Ownership
from .resource import Tracked
from .transfers import Readback, transfers_of

_ALIGNMENT = 16  # of each transfer in staging memory
_pack_region = struct.Struct("QQQ").pack
_NOT_AN_IMAGE = (None, 0, None, None)


class BufferState(Tracked):
    """Thread-safe."""

    kind = "BUFFER"
    _history = NO_HISTORY
    _ownership: Ownership | None = None

    def __init__(
        self,
        context: LogicalDevice,
        size: int,
        serves: int,
        handle: Any,
        allocation: Allocation | None = None,  # None if the handle is adopted
    ) -> None:
        super().__init__(context)
        self.handle = handle
        self.allocation = allocation
        self.size = size
        self.serves = serves

    def step(self, summary: Summary | None, use: int, discard: bool, subresources: Any) -> Step:
        if use & ~self.serves:
            self.refuse(use)
        if subresources is not None:
            raise UsageValueError(f"{self} has no subresources")
        summary, source = advance(summary, use, 0, False)
        return summary, source, ()

    def why_not(self, use: int) -> str:
        return usages.why_no_buffer_use(use)

    def enter(self, summary: Summary, plan: Plan) -> None:
        if self._ownership:
            self._ownership.require(plan)
        history = plan.states.get(self, self._history)
        if self.declared:
            order_after(history, summary, False, plan, self)
        else:
            plan.undeclared = self
        plan.states[self] = extended(history, summary, False, plan)

    def commit(self, state: History) -> None:
        self._history = state

    def known_uses(self) -> list[Moment]:
        return last_uses(self._history) + (self._ownership.last_half if self._ownership else [])

    def make_exclusive(self, owner: Submitter | None) -> None:
        def record_half(recording: Recording, source: int, target: int, families: Any) -> None:
            recording.barrier(0, 0, (), [BufferBarrier(source, target, self.handle, families)])

        self._ownership = Ownership(self, owner, record_half)

    def upload(self, recording: Recording, data: Any, where: Place) -> None:
        view = host.checked_view(data, "data")
        size = view.nbytes
        offset = self.checked_offset(recording.owner, where, size)
        transfers = transfers_of(recording)
        if size:
            source, position = transfers.write(recording, view, _ALIGNMENT)
            transfers.before_copy(recording, self, TRANSFER_WRITE, offset, offset + size)
            _copy(recording, source, self.handle, position, offset, size)
            transfers.after_copy(recording)

    def download(self, recording: Recording, size: int | None, into: Any, where: Place) -> Readback:
        view = None if into is None else host.writable_view(into)
        size = None if size is None else integer("size", size)
        if view is not None:
            if size not in (None, view.nbytes):
                raise UsageValueError(f"into has {view.nbytes} bytes, but size is {size}")
            size = view.nbytes
        offset = self.checked_offset(recording.owner, where, size or 0)
        size = self.size - offset if size is None else size
        transfers = transfers_of(recording)
        if not size:
            return Readback(None, 0, 0, into, view)
        lease, position = transfers.room_for_download(recording, size, _ALIGNMENT)
        transfers.before_copy(recording, self, TRANSFER_READ)
        _copy(recording, self.handle, lease.chunk.handle, offset, position, size)
        transfers.after_copy(recording)
        return Readback(lease, position, size, into, view)

    def checked_offset(self, context: Any, where: Place, size: int) -> int:
        if self.owner is not context or self.destroyed:
            self.check_for(context)
        if where[1:] != _NOT_AN_IMAGE:
            raise UsageValueError(f"extent, level, layer and aspect are for images, not for {self}")
        offset = integer("offset", where[0])
        if offset + size > self.size:
            raise UsageValueError(
                f"bytes {offset} to {offset + size} are outside {self}, which has {self.size}"
            )
        return offset

    def details(self) -> str:
        return f"{self.size} bytes"

    def free(self) -> None:
        if self.allocation:
            self.context.add_on(Handles).free_buffer(self.handle, self.allocation)


def _copy(recording: Recording, source: Any, target: Any, *region: int) -> None:
    """`region` has the fields of a `VkBufferCopy`. Packing them is faster than making one."""
    copy = recording.pool.table.vkCmdCopyBuffer
    copy(recording.handle, source, target, 1, _pack_region(*region))
