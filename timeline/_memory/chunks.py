"""Staging memory: the mapped buffers that transfers pass through."""

from __future__ import annotations

from .._driver.binding import CData, ffi, vk
from .._sync.blocking import Polled, block
from .._sync.logical import LogicalDeviceBase
from . import host
from .handles import Handles
from .lending import Lender, Loan
from .memory import ON_THE_HOST, slot_size_for


class Chunk:
    """One mapped buffer."""

    def __init__(self, handles: Handles, size: int) -> None:
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        self.size = size
        self.alarm: object = None  # tells the device when a large chunk comes back
        self.handle, self.allocation = handles.make_buffer(size, usage, ON_THE_HOST)
        block, offset = self.allocation
        self._allocator = handles.allocator
        self._coherent = block.coherent
        self._pointer = ffi.cast("char*", block.address + offset)

    def write(self, offset: int, view: memoryview) -> None:
        host.write(self._pointer + offset, view)
        if not self._coherent:
            self._allocator.flush(self.allocation, offset, view.nbytes)

    def read(self, target: CData, offset: int, size: int, threads: int) -> None:
        if not self._coherent:
            self._allocator.invalidate(self.allocation, offset, size)
        host.copy(target, self._pointer + offset, size, threads)

    def move_to_host(self) -> None:
        """Copy the contents aside, so that they can be read after the buffer has been freed."""
        copy = ffi.new("char[]", self.size)
        self.read(copy, 0, self.size, 1)
        self._coherent, self._pointer = True, copy


class Chunks(Lender[int, Chunk]):
    """A kind is a size. Free chunks stay over an idle wait, since making a large chunk costs more
    than a copy through the chunk."""

    budget = 256 << 20

    def __init__(self, logical: LogicalDeviceBase) -> None:
        super().__init__(logical)
        self._handles = logical.add_on(Handles)

    def make(self, kind: int) -> Chunk:
        return Chunk(self._handles, kind)

    def destroy(self, item: Chunk) -> None:
        self._handles.give_back("Buffer", item.handle, item.allocation)

    def size_of(self, kind: int) -> int:
        return kind

    def borrow(self, size: int) -> Loan[Chunk]:
        """The size is rounded up to a class, so that the chunk serves again."""
        if self.size > self.budget:  # downloads were held outside it, and may have come back
            self.keep_to_budget()
        rounded, gpu = slot_size_for(size, 1), self._logical.gpu
        return self.lend(rounded if rounded <= min(gpu.max_allocation, gpu.max_buffer) else size)

    def drop(self) -> None:
        """A large chunk has come back. There may be no later transfer to see to the budget."""
        self.trim(False)

    def close(self) -> list[object]:
        """A chunk that is still lent has downloads, whose results outlive the device."""
        health = self._logical.health
        self.in_flight.take_back()
        lent = self.lent()
        for chunk in () if health.was_lost else lent:
            chunk.move_to_host()
        if lent:
            block(Polled(lambda: not health.has_other_callers(), "a download is being collected"))
        return super().close()
