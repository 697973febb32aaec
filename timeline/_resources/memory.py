"""Device memory, shared out among resources.

An allocation is slow, takes at least 64 KiB on some drivers, and only 4,096 are guaranteed. So
sizes are rounded up to a class, at most a quarter more, and each class has blocks of equal slots.
Taking and giving back a slot is then a list operation, and nothing fragments. Buffers and images
never share a block, which is all that `bufferImageGranularity` asks for.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._device.logical import LogicalDevice
from .._driver.binding import NULL, address, constant, ffi, vk
from .._driver.errors import OutOfMemoryError, SetupError
from .._driver.interrupts import locked
from .._sync.context import AddOn

DEVICE_LOCAL, HOST_VISIBLE, HOST_COHERENT, HOST_CACHED = 1, 2, 4, 8  # VK_MEMORY_PROPERTY_*_BIT
# Property flags, the best first. Reading memory that is not cached is many times slower.
ON_THE_GPU = (DEVICE_LOCAL, 0)
ON_THE_HOST = (HOST_VISIBLE | HOST_CACHED | HOST_COHERENT, HOST_VISIBLE | HOST_CACHED, HOST_VISIBLE)

SMALLEST_SLOT = 256  # the largest nonCoherentAtomSize that Vulkan allows
LARGEST_SLOT = 16 << 20  # anything larger has a block to itself
SMALLEST_BLOCK = 256 << 10
LARGEST_BLOCK = 64 << 20
MOST_SPARE = 32 << 20  # in empty blocks, which are kept so that a loop does not allocate each time


class Kind(NamedTuple):
    """What resources must have in common to share a block."""

    memory_type: int
    mapped: bool
    for_images: bool
    addressable: bool  # whether buffers in it may have device addresses


class Block:
    """One `VkDeviceMemory`, cut into `count` slots of `slot_size` bytes."""

    def __init__(self, kind: Kind, slot_size: int, count: int, handle: Any, coherent: bool) -> None:
        self.kind = kind
        self.slot_size = slot_size
        self.size = slot_size * count
        self.handle = handle
        self.coherent = coherent
        self.address = 0  # if it is mapped
        self.shared = True  # whether other resources may have its slots
        self.taken = 0
        self._untouched = 0  # slots from this offset on have never been taken
        self._returned: list[int] = []
        self._viewers: list[weakref.ref[Any]] = []

    @property
    def full(self) -> bool:
        return self.taken * self.slot_size == self.size

    def take(self) -> int:
        self.taken += 1
        if self._returned:
            return self._returned.pop()
        self._untouched += self.slot_size
        return self._untouched - self.slot_size

    def give_back(self, offset: int) -> None:
        self.taken -= 1
        self._returned.append(offset)

    def add_viewer(self, viewer: object) -> None:
        self._viewers = [
            *(each for each in self._viewers if each() is not None),
            weakref.ref(viewer),
        ]

    def viewers(self) -> list[object]:
        return [viewer for each in self._viewers if (viewer := each()) is not None]


Allocation = tuple[Block, int]  # and the offset of the slot


def slot_size_for(size: int, alignment: int) -> int:
    """Only the top three bits of a class are set, and it is a multiple of `alignment`."""
    step = max(SMALLEST_SLOT, alignment, 1 << size.bit_length() >> 3)
    return -(-size // step) * step


class Allocator(AddOn):
    """Thread-safe. Its callers hold Ctrl-C back."""

    def __init__(self, context: LogicalDevice) -> None:
        self._context = context
        self._table = context.table
        self._lock = context.lock
        self._blocks: set[Block] = set()
        self._with_room: dict[tuple[Kind, int], dict[Block, None]] = {}  # by class
        self._class_bytes: dict[tuple[Kind, int], int] = {}
        self._empty: dict[Block, None] = {}  # the longest unused first
        self._empty_bytes = 0
        self._kinds: dict[tuple[Any, ...], Kind] = {}

    def kind_for(
        self, allowed: int, choices: Sequence[int], for_images: bool, addressable: bool
    ) -> Kind:
        key = allowed, choices, for_images, addressable
        if key not in self._kinds:
            mapped = choices is ON_THE_HOST
            self._kinds[key] = Kind(self._memory_type(allowed, choices), mapped, *key[2:])
        return self._kinds[key]

    def _memory_type(self, allowed: int, choices: Sequence[int]) -> int:
        gpu = self._context.gpu
        for wanted in choices:
            for index in range(gpu.memory.memoryTypeCount):
                flags = gpu.memory.memoryTypes[index].propertyFlags
                if allowed >> index & 1 and flags & wanted == wanted:
                    return index
        raise SetupError(f"{gpu.name} has no memory type for this resource")

    def allocate(self, kind: Kind, size: int, alignment: int, chain: Any = None) -> Allocation:
        """With a `chain` for `VkMemoryAllocateInfo`, the resource gets a block of its own."""
        if chain is not None or size > LARGEST_SLOT:
            block = self._new_block(kind, size, 1, chain)
            block.shared = False
            return self._add(block)
        slot_size = slot_size_for(size, alignment)
        return self._take(kind, slot_size) or self._add(self._grow(kind, slot_size))

    @locked
    def _take(self, kind: Kind, slot_size: int) -> Allocation | None:
        blocks = self._with_room.get((kind, slot_size))
        if not blocks:
            return None
        block = next(iter(blocks))
        if not block.taken:
            del self._empty[block]
            self._empty_bytes -= block.size
        offset = block.take()
        if block.full:
            del blocks[block]
        return block, offset

    def _grow(self, kind: Kind, slot_size: int) -> Block:
        """Each new block doubles its class, so that few are needed and little is left over."""
        size = min(max(self._class_bytes.get((kind, slot_size), 0), SMALLEST_BLOCK), LARGEST_BLOCK)
        try:
            return self._new_block(kind, slot_size, max(1, size // slot_size), None)
        except OutOfMemoryError:
            if size < 2 * slot_size:
                raise
            return self._new_block(kind, slot_size, 1, None)

    def _new_block(self, kind: Kind, slot_size: int, count: int, chain: Any) -> Block:
        table, size = self._table, slot_size * count
        if kind.addressable:
            flags = constant("VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT")
            chain = vk.VkMemoryAllocateFlagsInfo(pNext=chain, flags=flags)
        info = vk.VkMemoryAllocateInfo(
            pNext=chain, allocationSize=size, memoryTypeIndex=kind.memory_type
        )
        try:
            handle = table.create("vkAllocateMemory", "VkDeviceMemory", info)
        except OutOfMemoryError:
            if not self._context.trim(everything=True):
                raise
            handle = table.create("vkAllocateMemory", "VkDeviceMemory", info)
        flags = self._context.gpu.memory.memoryTypes[kind.memory_type].propertyFlags
        block = Block(kind, slot_size, count, handle, bool(flags & HOST_COHERENT))
        try:
            if kind.mapped:
                mapped = table.get("vkMapMemory", "void*", table.handle, handle, 0, size, 0)
                block.address = address(mapped)
        except BaseException:
            table.vkFreeMemory(table.handle, handle, NULL)
            raise
        return block

    @locked
    def _add(self, block: Block) -> Allocation:
        self._blocks.add(block)
        offset = block.take()
        if block.shared:
            key = block.kind, block.slot_size
            self._class_bytes[key] = self._class_bytes.get(key, 0) + block.size
            blocks = self._with_room.setdefault(key, {})
            if not block.full:
                blocks[block] = None
        return block, offset

    def give_back(self, allocation: Allocation) -> None:
        if self._give_back(*allocation):
            self._free_empty(MOST_SPARE)

    @locked
    def _give_back(self, block: Block, offset: int) -> bool:
        """Says whether there is a block to free."""
        block.give_back(offset)
        if block.shared:
            self._with_room[block.kind, block.slot_size][block] = None
        if block.taken:
            return False
        self._empty[block] = None
        self._empty_bytes += block.size
        return self._empty_bytes > MOST_SPARE or not block.shared

    def _free_empty(self, keep: int) -> bool:
        blocks = self._take_out_empty(keep)
        for block in blocks:
            self._table.vkFreeMemory(self._table.handle, block.handle, NULL)
        return bool(blocks)

    @locked
    def _take_out_empty(self, keep: int) -> list[Block]:
        """A block that an array still looks at stays, or that array would crash the process."""
        taken = []
        for block in sorted(self._empty, key=lambda block: block.shared):
            if (self._empty_bytes > keep or not block.shared) and not block.viewers():
                taken.append(block)
                del self._empty[block]
                self._empty_bytes -= block.size
                self._blocks.remove(block)
                if block.shared:
                    del self._with_room[block.kind, block.slot_size][block]
                    self._class_bytes[block.kind, block.slot_size] -= block.size
        return taken

    @locked
    def view(self, allocation: Allocation, size: int) -> memoryview:
        """Mapped memory for the program. The block is not freed while anything looks at it."""
        block, offset = allocation
        viewer = ffi.buffer(ffi.cast("char*", block.address + offset), size)
        block.add_viewer(viewer)
        return memoryview(viewer)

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
        atom = self._context.gpu.properties.limits.nonCoherentAtomSize
        end = block.slot_size if size is None else start + size
        start, end = start - start % atom, min(end + -end % atom, block.slot_size)
        kind = vk.VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE
        span = kind, NULL, block.handle, offset + start, end - start
        self._table.call(call, self._table.handle, 1, ffi.new("VkMappedMemoryRange*", span))

    def trim(self, everything: bool) -> bool:
        return self._free_empty(0)

    def close(self) -> list[object]:
        self._free_empty(0)
        return [viewer for block in self._blocks for viewer in block.viewers()]

    def free(self) -> None:
        while self._blocks:
            self._table.vkFreeMemory(self._table.handle, self._blocks.pop().handle, NULL)
