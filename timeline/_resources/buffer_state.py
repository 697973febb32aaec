"""The library's half of a buffer: its history, and transfers to and from it."""

from __future__ import annotations

import struct
from typing import Any

from .._basics.arguments import integer
from .._basics.errors import UsageValueError
from .._commands.barriers import BufferBarrier
from .._commands.plan import Place, Plan, Step
from .._commands.recording import Recording
from .._commands.submitter import Submitter
from .._device.logical import LogicalDevice
from .._sync.counter import Moment
from .._tracking.use import TRANSFER_READ, TRANSFER_WRITE
from . import host, usage_bits
from .handles import Handles
from .history import NO_HISTORY, History, Summary, advance, extended, last_uses, order_after
from .memory import Allocation
from .ownership import Ownership
from .resource import Tracked
from .transfers import Readback, Transfers

_ALIGNMENT = 16  # of each transfer in staging memory
_region = struct.Struct("QQQ").pack  # a VkBufferCopy, in a fifth of the time that cffi takes


class BufferState(Tracked):
    """Thread-safe."""

    kind = "BUFFER"

    def __init__(
        self,
        logical: LogicalDevice,
        size: int,
        serves: int,
        handle: Any,
        allocation: Allocation | None = None,  # None if the handle is adopted
    ) -> None:
        super().__init__(logical)
        self.handle = handle
        self.allocation = allocation
        self.allocated = allocation[0].slot_size if allocation else 0
        self.size = size
        self.serves = serves
        self._history = NO_HISTORY
        self._ownership: Ownership | None = None

    def step(self, summary: Summary | None, use: int, discard: bool, subresources: Any) -> Step:
        if use & ~self.serves:
            self.refuse(use)
        if subresources is not None:
            raise UsageValueError(f"{self} has no subresources")
        summary, source = advance(summary, use, 0, False)
        return summary, source, ()

    def why_not(self, use: int) -> str:
        return usage_bits.why_no_buffer_use(use)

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
        moments = last_uses(self._history) if self._history else []
        return moments + self._ownership.last_half if self._ownership else moments

    def make_exclusive(self, owner: Submitter | None) -> None:
        def record_half(recording: Recording, source: int, target: int, families: Any) -> None:
            recording.barrier(0, 0, (), [BufferBarrier(source, target, self.handle, families)])

        self._ownership = Ownership(self, owner, record_half)

    def upload(self, recording: Recording, data: Any, where: Place) -> None:
        view = host.checked_view(data, "data")
        size = view.nbytes
        offset = self.checked_offset(recording.pool.logical, where, size)
        transfers = recording.start_transfer(Transfers)
        if size:
            source, position = transfers.write(recording, view, _ALIGNMENT)
            transfers.before_copy(recording, self, TRANSFER_WRITE, offset, offset + size)
            _copy(recording, source, self.handle, _region(position, offset, size))
            recording.end_transfer()

    def download(self, recording: Recording, size: int | None, into: Any, where: Place) -> Readback:
        view = None if into is None else host.writable_view(into)
        size = None if size is None else integer("size", size)
        if view is not None:
            if size not in (None, view.nbytes):
                raise UsageValueError(f"into has {view.nbytes} bytes, but size is {size}")
            size = view.nbytes
        offset = self.checked_offset(recording.pool.logical, where, size or 0)
        size = self.size - offset if size is None else size
        transfers = recording.start_transfer(Transfers)
        if not size:
            return Readback(None, 0, 0, into, view)
        lease, position = transfers.room_for_download(recording, size, _ALIGNMENT)
        transfers.before_copy(recording, self, TRANSFER_READ)
        _copy(recording, self.handle, lease.chunk.handle, _region(offset, position, size))
        recording.end_transfer()
        return Readback(lease, position, size, into, view)

    def checked_offset(self, logical: Any, where: Place, size: int) -> int:
        if self.parent is not logical or self.destroyed:
            self.check_for(logical)
        offset, extent, level, layer, aspect = where
        if level or extent is not None or layer is not None or aspect is not None:
            raise UsageValueError(f"extent, level, layer and aspect are for images, not for {self}")
        if type(offset) is not int or offset < 0:
            offset = integer("offset", offset)
        if offset + size > self.size:
            raise UsageValueError(
                f"bytes {offset} to {offset + size} are outside {self}, which has {self.size}"
            )
        return offset

    def details(self) -> str:
        return f"{self.size} bytes"

    def free(self) -> None:
        if self.allocation:
            self.logical.add_on(Handles).free_buffer(self.handle, self.allocation)


def _copy(recording: Recording, source: Any, target: Any, region: bytes) -> None:
    copy = recording.pool.table.vkCmdCopyBuffer
    copy(recording.handle, source, target, 1, region)
