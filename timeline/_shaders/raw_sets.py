"""The `VkDescriptorSet`s of a device: lending them, and writing descriptors to them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from .._basics.interrupts import locked
from .._driver.binding import NULL, CData, ffi, vk
from .._driver.table import DeviceTable
from .._memory.lending import Lender
from .._spirv import reflection
from .._sync.logical import LogicalDeviceBase
from . import kinds
from .counts import LEAST_TABLE
from .layouts import SetLayout
from .variables import Contents, Descriptor, Variables

_DESCRIPTORS_IN_A_POOL = 8 * LEAST_TABLE  # so that the copies of a table share pools


class _Pool:
    """It is destroyed with the last of its sets."""

    def __init__(self, handle: CData, room: int) -> None:
        self.handle = handle
        self.room = room
        self.sets = 0


class RawSet:
    """One `VkDescriptorSet`. It may be written only while no command buffer has its loan."""

    __slots__ = ("_layout", "_table", "handles", "pool")

    def __init__(self, table: DeviceTable, layout: SetLayout, handles: CData, pool: _Pool) -> None:
        self.handles = handles  # an array of one
        self.pool = pool
        self._table = table
        self._layout = layout

    def write_joined(self, data: bytes) -> None:
        """For a plain layout: one call to the driver for all the bindings."""
        table, template = self._table, self._layout.template
        table.vkUpdateDescriptorSetWithTemplate(table.handle, self.handles[0], template, data)

    def write_all(self, variables: Variables, contents: Contents, capacity: int) -> None:
        layout = self._layout
        if layout.template:
            return self.write_joined(b"".join([each[0] for (each,) in contents if each]))
        for index, count in enumerate(layout.counts(capacity)):
            self.write(variables, index, 0, given := contents[index])
            if variables.has_nulls and (rest := count - len(given)):
                self._update(index, len(given), [variables.each[index].empty()] * rest)

    def write(
        self, variables: Variables, index: int, element: int, given: Sequence[Descriptor | None]
    ) -> None:
        """Empty elements are left as they are, unless the device has null descriptors."""
        empty = variables.each[index].empty() if None in given and variables.has_nulls else b""
        for written, run in groupby((each[0] if each else empty for each in given), bool):
            data = list(run)
            if written:
                self._update(index, element, data)
            element += len(data)

    def _update(self, index: int, element: int, data: list[bytes]) -> None:
        binding, table, chain = self._layout.bindings[index], self._table, NULL
        if binding.type in kinds.BARE_HANDLES:
            data = [each[:8] for each in data]
        infos = ffi.from_buffer(b"".join(data))
        if binding.type == reflection.ACCELERATION_STRUCTURE:
            kind = vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET_ACCELERATION_STRUCTURE_KHR
            fields = kind, NULL, len(data), ffi.cast("void*", infos)
            chain = ffi.new("VkWriteDescriptorSetAccelerationStructureKHR*", fields)
        head = vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, chain, self.handles[0], binding.number
        pointers = [ffi.cast("void*", infos)] * 3  # the driver reads the one that fits the type
        write = *head, element, len(data), binding.type, *pointers
        table.vkUpdateDescriptorSets(table.handle, 1, [write], 0, NULL)


class RawSets(Lender[tuple[SetLayout, int], RawSet]):
    """A kind is a layout, and the capacity of the array that a set sizes."""

    budget = 16384  # lavapipe 26 maps memory for each set, and a process may have 65,530 mappings

    def __init__(self, logical: LogicalDeviceBase) -> None:
        super().__init__(logical)
        self._table = logical.table
        self._lock = logical.lock
        self._newest: dict[tuple[SetLayout, int], _Pool] = {}

    def size_of(self, kind: tuple[SetLayout, int]) -> int:
        """The spare entries of a table cost memory too."""
        return 1 + min(kind[1], LEAST_TABLE) // 256

    @locked
    def make(self, kind: tuple[SetLayout, int]) -> RawSet:
        (layout, capacity), table, chain = kind, self._table, NULL
        pool = self._newest.get(kind)
        if pool is None or not pool.room:
            pool = self._newest[kind] = self._new_pool(layout, capacity, pool)
        if layout.variable is not None:
            count = ffi.new("uint32_t*", capacity)
            head = vk.VK_STRUCTURE_TYPE_DESCRIPTOR_SET_VARIABLE_DESCRIPTOR_COUNT_ALLOCATE_INFO, NULL
            chain = ffi.new(
                "VkDescriptorSetVariableDescriptorCountAllocateInfo*", (*head, 1, count)
            )
        layouts = ffi.new("VkDescriptorSetLayout*", layout.handle)
        fields = vk.VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, chain, pool.handle, 1, layouts
        info = ffi.new("VkDescriptorSetAllocateInfo*", fields)
        made = RawSet(table, layout, ffi.new("VkDescriptorSet[1]"), pool)
        pool.sets, pool.room = pool.sets + 1, pool.room - 1
        try:
            table.call("vkAllocateDescriptorSets", table.handle, info, made.handles)
        except BaseException:
            self.destroy(made)
            raise
        return made

    def _new_pool(self, layout: SetLayout, capacity: int, last: _Pool | None) -> _Pool:
        """The pools of a kind double in size, so that a layout with few sets takes little."""
        counts = [max(1, count) for count in layout.counts(capacity)]
        room = max(1, min(2 * last.sets if last else 4, _DESCRIPTORS_IN_A_POOL // sum(counts)))
        pairs = zip(layout.bindings, counts, strict=True)
        sizes = ffi.new("VkDescriptorPoolSize[]", [(b.type, count * room) for b, count in pairs])
        fields = NULL, layout.flags, room, len(sizes), sizes
        return _Pool(self._table.make("DescriptorPool", *fields), room)

    @locked
    def destroy(self, item: RawSet) -> None:
        item.pool.sets -= 1
        if not item.pool.sets:
            item.pool.room = 0
            self._table.vkDestroyDescriptorPool(self._table.handle, item.pool.handle, NULL)
