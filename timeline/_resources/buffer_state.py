"""The library's half of a buffer: its history, and transfers to and from it."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .._basics.arguments import integer
from .._basics.errors import DestroyedObjectError, DeviceLostError, ResultError, UsageValueError
from .._basics.interrupts import uninterrupted
from .._commands.barriers import WHOLE_SIZE
from .._commands.recording import Recording
from .._commands.resource import Place
from .._commands.submitter import Submitter
from .._device.logical import LogicalDevice
from .._driver.binding import NULL, address, ffi, vk
from .._sync.counter import Moment
from .._tracking.access import DECLARED, PROTECTED, Access, access_of
from .._tracking.barrier import BufferBarrier, Range
from .._tracking.history import last_writes
from .._tracking.plan import Plan
from .._tracking.summary import Summary
from .._tracking.use import HOST, HOST_READ, TRANSFER_READ, TRANSFER_WRITE
from . import host, usage_bits
from .handles import Handles
from .memory import Allocation, Allocator
from .ownership import Ownership
from .resource import ResourceState
from .transfers import Readback, Transfers

_UPLOADS = [access_of(TRANSFER_WRITE, 0, PROTECTED, whole) for whole in (False, True)]
_DOWNLOAD = access_of(TRANSFER_READ, 0, PROTECTED)
_ALIGNMENT = 16  # of each transfer in staging memory
_region = struct.Struct("QQQ").pack  # a VkBufferCopy, in a fifth of the time that cffi takes


class BufferState(ResourceState):
    """Thread-safe."""

    kind = "BUFFER"
    copied_by_host = False  # whether `direct.py` may have read or written the buffer's memory
    shown_writes: Sequence[Moment] = ()  # the writes that a barrier to the host has followed

    def __init__(
        self,
        logical: LogicalDevice,
        size: int,
        usage: int,
        handle: Any,
        allocation: Allocation | None = None,  # None if the handle is adopted
        zeroed: bool = False,
    ) -> None:
        super().__init__(logical, zeroed)
        self.handle = handle
        self.allocation = allocation
        self.allocated = allocation[0].slot_size if allocation else 0
        self.size = size
        self.usage = usage
        self.serves = usage_bits.uses_of_buffer(usage) | (0 if allocation else HOST)
        self.address_of_handle = address(handle)
        self._views: dict[tuple[int, int, int], Any] | None = None

    def declaration(self, use: int, discard: bool, subresources: Any) -> tuple[Access, None]:
        if subresources is not None:
            raise UsageValueError(f"{self} has no subresources")
        return access_of(use, 0, DECLARED), None

    def can_be_dropped(self) -> bool:
        return not (self.raw and self.allocation)

    def why_not(self, use: int) -> str:
        return usage_bits.why_no_buffer_use(use)

    def known_writes(self) -> tuple[Moment, ...]:
        """The last submit of each queue that wrote it. Under the resources' lock."""
        if self.repeats:
            self.leave_repeats()
        return last_writes(self.state)

    def note_shown(self) -> None:
        if self.allocation:
            self.shown_writes = last_writes(self.state)
            self.allocation[0].note_shown(self.allocation[1])

    def is_shown(self) -> bool:
        """Whether a barrier to the host follows each write of the GPU to the buffer's memory, even
        a write to an earlier buffer there. Under the resources' lock."""
        assert self.allocation is not None
        block, offset = self.allocation
        if not block.is_shown(offset):
            return False
        return not self.state or self.known_writes() == self.shown_writes

    def host_address(self) -> int:
        """Of memory that is host visible. It is 0 if the driver fails to map that memory."""
        assert self.allocation is not None
        block, offset = self.allocation
        if not block.address:
            try:
                uninterrupted(self.logical.add_on(Allocator).map)(block)
            except ResultError:
                return 0
        return block.address + offset

    @uninterrupted
    def become_raw(self) -> None:
        """No plan may see the next write. So a new buffer gets its zeros now, when they cannot
        erase that write, and an uncollected direct download saves its bytes."""
        logical = self.logical
        if self.needs_zeros() and not self.destroyed:
            with suppress(DestroyedObjectError, DeviceLostError):  # no work can use the zeros
                fill = logical.fill_with_zeros([self])
                if fill and len(logical.queues) > 1:  # a raw submit on another queue would not wait
                    logical.wait_unless_gated(*fill)
            self.wants_zeros = False
        super().become_raw()
        if not (self.declared or self.destroyed):
            logical.planner.add_unseen(self, self.has_a_use())
        if self.copied_by_host and logical.health.alive and not logical.holds_a_lock():
            logical.planner.holding_lock(self.leave_repeats)

    def needs_zeros(self) -> bool:
        return self.wants_zeros and not self.state

    def zero_on_host(self, even_if_unshown: bool) -> bool:
        if self.needs_zeros():
            assert self.allocation is not None
            block, _ = self.allocation
            allowed = (block.kind.mapped or block.in_reach) and (even_if_unshown or self.is_shown())
            if not (allowed and (start := self.host_address())):
                return False
            host.fill_with_zeros(start, self.size)
            self.wants_zeros = False
        return True

    def leaves_unshown_writes(self) -> bool:
        return self.raw or not self.is_shown()

    def uses_to_outlive(self) -> list[Moment] | None:
        if self.allocation and self.leaves_unshown_writes():
            self.allocation[0].note_unshown(self.allocation[1])
        return super().uses_to_outlive()

    def is_unused(self) -> bool:
        return not self.copied_by_host and super().is_unused()

    def record_zeros(self, recording: Recording, parts: Sequence[Range]) -> None:
        recording.table.vkCmdFillBuffer(recording.handle, self.handle, 0, WHOLE_SIZE, 0)

    def upload(self, recording: Recording, data: Any, where: Place, room: int | None) -> None:
        with host.checked_view(data, "data") as view:
            size = view.nbytes
            offset = self.checked_offset(recording.parent, where, size, room)
            if not self.serves & TRANSFER_WRITE:
                self.refuse(TRANSFER_WRITE)
            transfers = recording.start_transfer(Transfers)
            if not size:
                return
            source, position = transfers.write(recording, view, _ALIGNMENT)
        recording.tracker.upload(self, _UPLOADS[size == self.size], offset, offset + size)
        _copy(recording, source, self.handle, _region(position, offset, size))

    def checked_download(
        self, logical: Any, size: int | None, into: Any, where: Place, room: int | None
    ) -> tuple[int, int]:
        """The offset and the size."""
        size = None if size is None else integer("size", size)
        if into is not None:
            with host.checked_view(into, "into", writable=True) as view:
                if size not in (None, view.nbytes):
                    raise UsageValueError(f"into has {view.nbytes} bytes, but size is {size}")
                size = view.nbytes
        offset = self.checked_offset(logical, where, size or 0, room)
        if not self.serves & TRANSFER_READ:
            self.refuse(TRANSFER_READ)
        if size is None:
            size = self.size - offset if room is None else room
        return offset, size

    def download(
        self, recording: Recording, size: int | None, into: Any, where: Place, room: int | None
    ) -> Readback:
        offset, size = self.checked_download(recording.parent, size, into, where, room)
        transfers = recording.start_transfer(Transfers)
        if not size:
            return Readback(None, 0, 0, into)
        lease, position = transfers.room_for_download(recording, size, _ALIGNMENT)
        recording.tracker.perform(((self, _DOWNLOAD, None),))
        transfers.show_to_host(self, HOST_READ)
        _copy(recording, self.handle, lease.chunk.handle, _region(offset, position, size))
        return Readback(lease, position, size, into)

    def checked_offset(self, logical: Any, where: Place, size: int, room: int | None) -> int:
        if self.parent is not logical or self.destroyed:
            self.check_for(logical)
        offset, extent, level, layer, aspect = where
        if level or extent is not None or layer is not None or aspect is not None:
            raise UsageValueError(f"extent, level, layer and aspect are for images, not for {self}")
        if type(offset) is not int or offset < 0:
            offset = integer("offset", offset)
        if room is not None and size > room:
            raise UsageValueError(f"{size} bytes do not fit the {room} of this part of {self}")
        if offset + size > self.size:
            raise UsageValueError(
                f"bytes {offset} to {offset + size} are outside {self}, which has {self.size}"
            )
        return offset

    def own_view(self, format: int, offset: int, size: int) -> Any:
        """A `VkBufferView`, for a texel buffer. It is destroyed with the buffer."""
        key = format, offset, size
        return (self._views or {}).get(key) or self.logical.make_for(self, self._make_view, key)

    def _make_view(self, key: tuple[int, int, int]) -> Any:
        views = self._views = self._views or {}
        if key not in views:
            views[key] = self.logical.table.make("BufferView", NULL, 0, self.handle, *key)
        return views[key]

    def device_address(self) -> int:
        if not (
            self.usage & usage_bits.DEVICE_ADDRESS
            and "bufferDeviceAddress" in self.logical.features
        ):
            raise UsageValueError(
                f"{self} has no address: that needs the feature bufferDeviceAddress, and for an "
                "adopted buffer VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT in its usage"
            )
        return self.logical.make_for(self, self._device_address, self.expose())

    def _device_address(self, handle: Any) -> int:
        table, kind = self.logical.table, vk.VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO
        info = ffi.new("VkBufferDeviceAddressInfo*", (kind, NULL, handle))
        return int(table.vkGetBufferDeviceAddress(table.handle, info))

    def details(self) -> str:
        return f"{self.size} bytes"

    def free(self) -> None:
        while self._views:
            table = self.logical.table
            table.vkDestroyBufferView(table.handle, self._views.popitem()[1], NULL)
        if self.allocation:
            self.logical.add_on(Handles).free_buffer(self.handle, self.allocation)


class ExclusiveState(BufferState):
    """An adopted buffer that one queue family owns at a time."""

    def __init__(
        self, logical: LogicalDevice, size: int, usage: int, handle: Any, owner: Submitter | None
    ) -> None:
        super().__init__(logical, size, usage, handle)
        self._ownership = Ownership(self, owner, self._record_half)

    def _record_half(self, recording: Recording, source: int, target: int, families: Any) -> None:
        recording.barrier(0, 0, (), [BufferBarrier(source, target, self.handle, families)])

    def enter(self, summary: Summary, plan: Plan) -> None:
        self._ownership.require(plan)
        super().enter(summary, plan)

    def known_uses(self) -> list[Moment]:
        return super().known_uses() + self._ownership.last_half


def _copy(recording: Recording, source: Any, target: Any, region: bytes) -> None:
    recording.table.vkCmdCopyBuffer(recording.handle, source, target, 1, region)
    if recording.tracker.escaped:
        recording.tracker.order_performed()
