"""Device memory, shared out among resources.

An allocation is slow, takes at least 64 KiB on some drivers, and only 4,096 are guaranteed. So
sizes are rounded up to a class, at most a quarter more, and each class has blocks of equal slots.
Taking and giving back a slot is then a list operation. Buffers and images never share a block,
which is all that `bufferImageGranularity` asks for.

A resource cannot be moved, so a resource that lives on keeps its whole block. Blocks are therefore
small, and grow only as the device uses up its allocations.

A slot that the program has mapped is not reused while any view of the slot lives. A weak reference
to the view cannot tell that: the garbage collector clears weak references before it runs the
finalisers of a cycle, which may still use the view or keep it. So the allocator watches the cffi
pointer inside the view. The collector does not track a pointer, so it goes only when the view has.
"""

from __future__ import annotations

import weakref
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from .._basics.errors import OutOfMemoryError
from .._basics.interrupts import locked
from .._driver.binding import NULL, CData, address, ffi, vk
from .._lifetime import on_drop
from .._sync.counter import Moment
from .._sync.logical import AddOn, LogicalDeviceBase
from .._sync.timelines import QueueTimeline
from .heaps import DEVICE_LOCAL, HOST_CACHED, HOST_COHERENT, HOST_VISIBLE, heap_size
from .leaks import Leaks

# Property flags, the best first. Reading memory that is not cached is many times slower.
ON_THE_GPU = (DEVICE_LOCAL, 0)
_IN_REACH = DEVICE_LOCAL | HOST_VISIBLE | HOST_COHERENT
ON_THE_GPU_IN_REACH = (_IN_REACH, *ON_THE_GPU)  # of the host, if possible
ON_THE_HOST = (HOST_VISIBLE | HOST_CACHED | HOST_COHERENT, HOST_VISIBLE | HOST_CACHED, HOST_VISIBLE)
_ALLOCATE_DEVICE_ADDRESS = 0x2  # VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT, which the binding lacks

SMALLEST_SLOT = 256  # the largest nonCoherentAtomSize that Vulkan allows
LARGEST_SLOT = 16 << 20  # anything larger has a block to itself
SMALLEST_BLOCK = 256 << 10
USUAL_BLOCK = 1 << 20
USUAL_SLOTS = 8  # in a block, if the slots are too large for a usual block
BLOCKS_PER_DOUBLING = 512  # of the usual size, so that 4,096 blocks can hold 95 GiB
LARGEST_BLOCK = 64 << 20
MOST_SPARE = 32 << 20  # bytes in empty blocks, kept so that a loop does not allocate each time
MOST_PENDING = 256 << 20  # bytes in frees that wait for the GPU; a new block waits for any excess


class Kind(NamedTuple):
    """What resources must have in common to share a block."""

    memory_types: tuple[int, ...]  # each is tried when the heaps of those before it are full
    mapped: bool
    for_images: bool
    addressable: bool  # whether buffers in it may have device addresses


class Block:
    """One `VkDeviceMemory`, cut into `count` slots of `slot_size` bytes."""

    def __init__(self, kind: Kind, slot_size: int, count: int, handle: CData, flags: int) -> None:
        self.kind = kind
        self.slot_size = slot_size
        self.size = slot_size * count
        self.handle = handle
        self.coherent = bool(flags & HOST_COHERENT)
        self.in_reach = flags & _IN_REACH == _IN_REACH  # whether the host may copy straight to it
        self.address = 0  # if it is mapped
        self.shared = True  # whether other resources may have its slots
        self.count = count
        # The offsets of the slots that are not taken. The last offset is the next to be taken.
        self.free = array("Q", range(self.size - slot_size, -1, -slot_size))


Allocation = tuple[Block, int]  # a block, and the offset of a slot in the block


def slot_size_for(size: int, alignment: int) -> int:
    """Only the top three bits of a class are set, and it is a multiple of `alignment`."""
    step = max(SMALLEST_SLOT, alignment, 1 << size.bit_length() >> 3)
    return -(-size // step) * step


def usual_block_size(slot_size: int, blocks: int) -> int:
    """The size of a new block, on a device that has so many `blocks` already."""
    usual = USUAL_BLOCK << blocks // BLOCKS_PER_DOUBLING
    return min(max(usual, USUAL_SLOTS * slot_size), LARGEST_BLOCK)


def too_large(size: int, what: str, largest: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"{size} bytes is more than this GPU's largest {what}, {largest}",
        vk.VK_ERROR_OUT_OF_DEVICE_MEMORY,
        "vkAllocateMemory",
    )


class _Viewed(NamedTuple):
    """A slot whose buffer has been freed. The device calls `drop` once the last view has gone."""

    allocator: Allocator
    allocation: Allocation

    def drop(self) -> None:
        self.allocator.give_back_viewed(self.allocation)


class Allocator(AddOn):
    """Thread-safe. Its callers hold Ctrl-C back."""

    def __init__(self, logical: LogicalDeviceBase) -> None:
        self._logical = logical
        self._table = logical.table
        self._lock = logical.lock
        self._blocks: set[Block] = set()
        # The blocks of each class that have a free slot. Empty blocks come last, so that they stay
        # empty and can be freed.
        self._with_room: dict[tuple[Kind, int], OrderedDict[Block, None]] = {}
        self._class_bytes: dict[tuple[Kind, int], int] = {}
        self._empty: dict[Block, None] = {}  # the longest unused first
        self._empty_bytes = 0
        self._pointers: dict[Allocation, weakref.ref[CData]] = {}  # inside each slot's views

    def allocate(self, kind: Kind, size: int, alignment: int, chain: CData = None) -> Allocation:
        """With a `chain` for `VkMemoryAllocateInfo`, the resource gets a block of its own."""
        if chain is not None or size > LARGEST_SLOT:
            return self._grow(kind, size, False, chain)
        slot_size = slot_size_for(size, alignment)
        return self._take(kind, slot_size) or self._grow(kind, slot_size, True, None)

    @locked
    def _take(self, kind: Kind, slot_size: int) -> Allocation | None:
        blocks = self._with_room.get((kind, slot_size))
        if not blocks:
            return None
        block = next(iter(blocks))
        if block in self._empty:
            del self._empty[block]
            self._empty_bytes -= block.size
        offset = block.free.pop()
        if not block.free:
            del blocks[block]
        return block, offset

    def _grow(self, kind: Kind, slot_size: int, shared: bool, chain: CData) -> Allocation:
        """A slot of a new block, unless waiting for the GPU sets a slot free."""
        self._wait_for_frees(MOST_PENDING)
        remedies: list[Callable[[], bool]] = [
            lambda: self._logical.trim(True),
            lambda: self._wait_for_frees(0) | self._logical.trim(True),
        ]
        failure = None
        for memory_type, count in self._blocks_to_try(kind, slot_size, shared):
            while True:
                if shared and (allocation := self._take(kind, slot_size)):
                    return allocation
                try:
                    block = self._new_block(kind, memory_type, slot_size, count, chain)
                except OutOfMemoryError as error:
                    failure = error.result, error.call  # the error would keep the callers' frames
                else:
                    block.shared = shared
                    return self._add(block)
                if not any(remedies.pop(0)() for _ in range(len(remedies))):
                    break
        if failure:
            message, (result, call) = str(self._table.error(*failure)), failure
            leaks = self._logical.add_on(Leaks).describe()
            raise OutOfMemoryError(f"{message}. {leaks}" if leaks else message, result, call)
        largest = max(heap_size(self._logical.gpu, each) for each in kind.memory_types)
        raise too_large(slot_size, "heap for this resource", largest)

    def _blocks_to_try(self, kind: Kind, slot_size: int, shared: bool) -> Iterator[tuple[int, int]]:
        """The memory type and the number of slots of each block that would do, the best first.

        A new block at most doubles its class, so that little is left over.
        """
        doubling = max(self._class_bytes.get((kind, slot_size), 0), SMALLEST_BLOCK)
        size = min(doubling, usual_block_size(slot_size, len(self._blocks)))
        for memory_type in kind.memory_types:
            heap = heap_size(self._logical.gpu, memory_type)
            if shared and (count := min(size, heap) // slot_size) > 1:
                yield memory_type, count
            if slot_size <= heap:
                yield memory_type, 1

    def _wait_for_frees(self, most: int) -> bool:
        """Wait until at most so many bytes wait for the GPU, and say whether more did.

        Frees behind a gate or an unsubmitted command buffer do not count, since the caller may be
        the one who has to open the gate or to submit.
        """
        logical = self._logical
        if not logical.frees.pending or logical.holds_a_lock():
            return False
        pending = logical.frees.sizes(self._will_finish)
        excess = sum(size for size, _ in pending) - most
        if excess <= 0:
            return False
        for size, moments in pending:
            for queue, value in cast(list[Moment], moments):  # `_will_finish` admits only queues
                logical.wait_unless_gated(queue, value)
            if (excess := excess - size) <= 0:
                break
        logical.reclaim()
        return True

    def _will_finish(self, queue: object, value: int) -> bool:
        return (
            isinstance(queue, QueueTimeline)
            and value <= queue.last
            and not self._logical.order.held_back(queue, value)
        )

    def _new_block(
        self, kind: Kind, memory_type: int, slot_size: int, count: int, chain: CData
    ) -> Block:
        table, size = self._table, slot_size * count
        if kind.addressable:
            chain = vk.VkMemoryAllocateFlagsInfo(pNext=chain, flags=_ALLOCATE_DEVICE_ADDRESS)
        info = vk.VkMemoryAllocateInfo(
            pNext=chain, allocationSize=size, memoryTypeIndex=memory_type
        )
        handle = table.create("vkAllocateMemory", "VkDeviceMemory", info)
        flags = self._logical.gpu.memory.memoryTypes[memory_type].propertyFlags
        block = Block(kind, slot_size, count, handle, flags)
        try:
            if kind.mapped:
                self.map(block)
        except BaseException:
            table.vkFreeMemory(table.handle, handle, NULL)
            raise
        return block

    @locked
    def map(self, block: Block) -> None:
        """Map the whole block, for as long as the block lives. Twice is harmless."""
        if not block.address:
            table, whole = self._table, (block.handle, 0, block.size, 0)
            block.address = address(table.get("vkMapMemory", "void*", table.handle, *whole))

    @locked
    def bind(self, what: str, handle: CData, block: Block, offset: int) -> None:
        """The lock keeps `map` out: no other call may have the memory during `vkMapMemory`."""
        self._table.call(f"vkBind{what}Memory", self._table.handle, handle, block.handle, offset)

    @locked
    def _add(self, block: Block) -> Allocation:
        self._blocks.add(block)
        offset = block.free.pop()
        if block.shared:
            key = block.kind, block.slot_size
            self._class_bytes[key] = self._class_bytes.get(key, 0) + block.size
            blocks = self._with_room.setdefault(key, OrderedDict())
            if block.free:
                blocks[block] = None
        return block, offset

    def give_back(self, allocation: Allocation) -> None:
        self._free(self._give_back(allocation))

    def _free(self, blocks: list[Block]) -> bool:
        for block in blocks:
            self._table.vkFreeMemory(self._table.handle, block.handle, NULL)
        return bool(blocks)

    def give_back_viewed(self, allocation: Allocation) -> None:
        """A device that is not alive frees all of its blocks when it closes."""
        health = self._logical.health
        health.keep_open(lambda: self.give_back(allocation) if health.alive else None)

    @locked
    def _give_back(self, allocation: Allocation) -> list[Block]:
        """Returns the blocks to free."""
        if (weak := self._pointers.pop(allocation, None)) and (pointer := weak()) is not None:
            viewed = _Viewed(self, allocation)
            self._pointers[allocation] = on_drop(pointer, self._logical.dropped, viewed)
            return []
        block, offset = allocation
        if not block.shared:
            self._blocks.remove(block)
            return [block]
        block.free.append(offset)
        is_empty = len(block.free) == block.count
        blocks = self._with_room[block.kind, block.slot_size]
        blocks[block] = None
        blocks.move_to_end(block, last=is_empty)
        if is_empty:
            self._empty[block] = None
            self._empty_bytes += block.size
        return self._take_out_empty(MOST_SPARE)

    @locked
    def _take_out_empty(self, keep: int) -> list[Block]:
        taken = []
        while self._empty_bytes > keep:
            taken.append(block := next(iter(self._empty)))
            del self._empty[block], self._with_room[block.kind, block.slot_size][block]
            self._empty_bytes -= block.size
            self._class_bytes[block.kind, block.slot_size] -= block.size
            self._blocks.remove(block)
        return taken

    @locked
    def view(self, allocation: Allocation, size: int) -> memoryview:
        """Mapped memory for the program. The slot stays taken while anything looks at it."""
        weak = self._pointers.get(allocation)
        if weak is None or (pointer := weak()) is None:
            block, offset = allocation
            pointer = ffi.cast("char*", block.address + offset)
            self._pointers[allocation] = weakref.ref(pointer)
        return memoryview(ffi.buffer(pointer, size))

    def flush(self, allocation: Allocation, start: int = 0, size: int | None = None) -> None:
        """Make the bytes that the host wrote available to the GPU. By default, the whole slot."""
        self._synchronise("vkFlushMappedMemoryRanges", allocation, start, size)

    def invalidate(self, allocation: Allocation, start: int = 0, size: int | None = None) -> None:
        """Make the bytes that the GPU wrote visible to the host. By default, the whole slot."""
        self._synchronise("vkInvalidateMappedMemoryRanges", allocation, start, size)

    def _synchronise(self, call: str, allocation: Allocation, start: int, size: int | None) -> None:
        """A range is whole atoms, or ends with the block. Slots begin on an atom."""
        block, offset = allocation
        if block.coherent or size == 0:
            return
        atom = self._logical.gpu.properties.limits.nonCoherentAtomSize
        end = block.slot_size if size is None else start + size
        start, end = start - start % atom, min(end + -end % atom, block.slot_size)
        kind = vk.VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE
        span = kind, NULL, block.handle, offset + start, end - start
        self._table.call(call, self._table.handle, 1, ffi.new("VkMappedMemoryRange*", span))

    def trim(self, everything: bool) -> bool:
        return self._free(self._take_out_empty(0))

    def close(self) -> list[object]:
        self.trim(True)
        return [
            pointer for weak in self._pointers.copy().values() if (pointer := weak()) is not None
        ]

    def free(self) -> None:
        self._free([self._blocks.pop() for _ in range(len(self._blocks))])
