"""The library's half of a buffer: its history, and transfers to and from it."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from contextlib import suppress

from .._basics.arguments import integer
from .._basics.errors import DestroyedObjectError, DeviceLostError, ResultError, UsageValueError
from .._basics.interrupts import locked, uninterrupted
from .._driver.binding import NULL, CData, address, ffi, vk
from .._memory import host
from .._memory.handles import DEVICE_ADDRESS, Handles
from .._memory.lending import Loan
from .._memory.memory import Allocation, Allocator
from .._memory.spares import Spare, Spares
from .._memory.transfers import Readback
from .._submit.barriers import WHOLE_SIZE
from .._submit.logical import LogicalDevice
from .._submit.recording import Recording
from .._sync.counter import Counter, Moment
from .._sync.links import Links
from .._sync.logical import LogicalDeviceBase
from .._tracking.access import DECLARED, PROTECTED, Access, access_of
from .._tracking.barrier import Barrier, BufferBarrier, Range
from .._tracking.raw_work import ZEROS
from .._tracking.use import ANY, HOST, TRANSFER_READ, TRANSFER_WRITE
from . import usage_bits
from .resource import ResourceState
from .shape import Place

_UPLOADS = [access_of(TRANSFER_WRITE, 0, PROTECTED, whole) for whole in (False, True)]
_DOWNLOAD = access_of(TRANSFER_READ, 0, PROTECTED)
_ALIGNMENT = 16  # of each transfer in staging memory
_region = struct.Struct("QQQ").pack  # a VkBufferCopy, in a fifth of the time that cffi takes
MOST_HOST_ZEROS = 1 << 20  # the GPU fills more than this sooner than the host does


class BufferState(ResourceState):
    """Thread-safe."""

    kind = "BUFFER"
    loan: Loan[Spare] | None = None  # of the handle and the memory, if those can be recycled

    def __init__(
        self,
        logical: LogicalDevice,
        size: int,
        usage: int,
        handle: CData,
        allocation: Allocation | None = None,  # None if the handle is adopted
        zeroed: bool = False,
    ) -> None:
        super().__init__(logical, zeroed)
        self.set_memory(handle, allocation)
        self.takes_direct_uploads = bool(allocation and allocation[0].in_reach)
        self.size = size
        self.usage = usage
        self.serves = usage_bits.uses_of_buffer(usage) | (0 if allocation else HOST)
        self.address_of_handle = address(handle)

    def declaration(self, use: int, discard: bool, subresources: object) -> tuple[Access, None]:
        if subresources is not None:
            raise UsageValueError(f"{self} has no subresources")
        return access_of(use, 0, DECLARED), None

    def can_be_dropped(self) -> bool:
        return not (self.raw and self.allocation)

    def why_not(self, missing: int) -> str:
        if bit := usage_bits.bit_for(missing, usage_bits.BUFFER_BITS[::-1]):
            return f"that needs {bit.name}"
        return "that needs mapped=True" if missing & HOST else "that is a use of images"

    def whole_barriers(self) -> list[Barrier]:
        return [BufferBarrier(ANY, ANY, self.handle)]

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
        erase that write."""
        logical = self.logical
        if self.needs_zeros() and not self.destroyed:
            with suppress(DestroyedObjectError, DeviceLostError):  # no work can use the zeros
                fill = self.fill_now()
                if fill and len(logical.queues) > 1:  # a raw submit on another queue would not wait
                    logical.wait_unless_gated(*fill)
            self.wants_zeros = False
        super().become_raw()
        # Another thread may be submitting a use. That submit either finds `raw` set, or has its
        # use found here: a command buffer pins the buffer until its use is in the history.
        if not (self.declared or self.destroyed) and (self.is_recorded() or self.state):
            logical.planner.raw.note_raw_buffer(self)

    def needs_zeros(self) -> bool:
        return self.wants_zeros and not self.state

    @uninterrupted
    def fill_now(self, preferred: Counter | None = None) -> Moment | None:
        """Give a new buffer its zeros. Returns the submit, unless the host could write them.

        All raw work will follow that submit. So it goes to a queue that is behind no gate, and with
        no `preferred` queue to an idle queue, where there are such queues.
        """
        logical, queues = self.logical, self.logical.queue_counters
        idle = [queue for queue in queues if queue.poll(queue.last) >= queue.last]
        is_quicker = self.size > MOST_HOST_ZEROS and idle and not logical.gpu.is_cpu
        on_gpu = is_quicker and not logical.planner.raw.has_raw_queue and self.needs_zeros()
        if not on_gpu and logical.guarded(logical.planner.holding_lock, self.zero_on_host):
            return None
        timeline = min(
            reversed(queues),
            key=lambda each: (logical.order.gated(each), each is not preferred, each not in idle),
        )
        queue = logical.submitter_of(timeline)
        links = Links(queue.timeline)
        links.act_for(ZEROS)
        uses = [(self, access_of(TRANSFER_READ), None)]  # the plan adds the zeros to a first read
        return timeline, queue.submit_own(lambda own: own.tracker.perform(uses), links, "zeros")

    def zero_on_host(self) -> bool:
        """False if the GPU has to write the zeros. Under the resources' lock."""
        if self.needs_zeros():
            assert self.allocation is not None
            block, _ = self.allocation
            if not ((block.kind.mapped or block.in_reach) and (start := self.host_address())):
                return False
            host.fill_with_zeros(start, self.size)
            self.logical.add_on(Allocator).flush(self.allocation)
            self.wants_zeros = False
        return True

    def record_zeros(self, recording: Recording, parts: Sequence[Range]) -> None:
        recording.table.vkCmdFillBuffer(recording.handle, self.handle, 0, WHOLE_SIZE, 0)

    def upload(self, recording: Recording, data: object, where: Place, room: int | None) -> None:
        with host.checked_view(data, "data") as view:
            size = view.nbytes
            offset = self.checked_offset(recording.parent, where, size, room)
            recording.check_use(self, TRANSFER_WRITE)
            recording.check_outside_pass("a transfer")
            if not size:
                return
            source, position = recording.staging().write(view, _ALIGNMENT)
        recording.check()  # making memory discards the command buffers of cyclic garbage
        recording.tracker.upload(self, _UPLOADS[size == self.size], offset, offset + size)
        region = _region(position, offset, size)
        recording.table.vkCmdCopyBuffer(recording.handle, source, self.handle, 1, region)

    def download(
        self, recording: Recording, size: int | None, into: object, where: Place, room: int | None
    ) -> Readback:
        size = None if size is None else integer("size", size)
        if into is not None:
            with host.checked_view(into, "into", writable=True) as view:
                if size not in (None, view.nbytes):
                    raise UsageValueError(f"into has {view.nbytes} bytes, but size is {size}")
                size = view.nbytes
        offset = self.checked_offset(recording.parent, where, size or 0, room)
        if size is None:
            size = self.size - offset if room is None else room
        recording.check_use(self, TRANSFER_READ)
        recording.check_outside_pass("a transfer")
        if not size:
            return Readback(None, 0, 0, into)
        readback, target, position = recording.staging().read_back(size, _ALIGNMENT, into)
        recording.check()  # as in `upload`
        recording.tracker.perform(((self, _DOWNLOAD, None),))
        region = _region(offset, position, size)
        recording.table.vkCmdCopyBuffer(recording.handle, self.handle, target, 1, region)
        return readback

    def checked_offset(
        self, logical: LogicalDeviceBase, where: Place, size: int, room: int | None
    ) -> int:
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

    def make_view(self, *key: int) -> CData:
        """For a texel buffer. The key is a format, an offset and a size."""
        return self.logical.table.make("BufferView", NULL, 0, self.handle, *key)

    def device_address(self) -> int:
        if not (self.usage & DEVICE_ADDRESS and "bufferDeviceAddress" in self.logical.features):
            raise UsageValueError(
                f"{self} has no address: that needs the feature bufferDeviceAddress, and for an "
                "adopted buffer VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT in its usage"
            )
        return self.logical.guarded(self._device_address, self.expose())

    @locked
    def _device_address(self, handle: CData) -> int:
        self.check()
        table, kind = self.logical.table, vk.VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO
        info = ffi.new("VkBufferDeviceAddressInfo*", (kind, NULL, handle))
        return int(table.vkGetBufferDeviceAddress(table.handle, info))

    def details(self) -> str:
        return f"{self.size} bytes"

    def free(self) -> None:
        """A buffer is not recycled if its handle could carry anything over to the next buffer."""
        logical, is_clean = self.logical, not (self.raw or self.name or self.views)
        if self.views:
            self.free_views("vkDestroyBufferView")
        if self.allocation is None:
            return
        if self.loan is None:
            return logical.add_on(Handles).give_back("Buffer", self.handle, self.allocation)
        spares = logical.add_on(Spares)
        if not is_clean:
            spares.retire(self.loan.entry)
        self.loan = None
        if spares.size > spares.budget:
            spares.keep_to_budget()
