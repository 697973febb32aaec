"""Making a `VkBuffer` or a `VkImage` together with its memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from .._driver.binding import NULL, CData, ffi, vk
from .._sync.logical import AddOn, LogicalDeviceBase
from .heaps import memory_types
from .memory import ON_THE_GPU, ON_THE_HOST, Allocation, Allocator, Kind, too_large

DEVICE_ADDRESS = 0x20000  # VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT, which the binding lacks


class Handles(AddOn):
    """Thread-safe. Its callers hold Ctrl-C back, and no lock.

    Resources are shared by all of the device's families, so that no queue has to hand them over.
    """

    def __init__(self, logical: LogicalDeviceBase) -> None:
        self.allocator = logical.add_on(Allocator)
        self._logical = logical
        self._table = logical.table
        self._memory_types = functools.cache(functools.partial(memory_types, logical.gpu))
        self._families = ffi.new("uint32_t[]", logical.families)
        self._sharing: tuple[int, int, CData] = vk.VK_SHARING_MODE_EXCLUSIVE, 0, NULL
        if len(logical.families) > 1:
            self._sharing = vk.VK_SHARING_MODE_CONCURRENT, len(logical.families), self._families

    def make_buffer(
        self, size: int, usage: int, choices: Sequence[int], export_as: int = 0
    ) -> tuple[CData, Allocation]:
        """`choices` are memory properties. `export_as` is an external handle type, or 0."""
        gpu = self._logical.gpu
        if size > gpu.max_allocation:
            raise too_large(size, "allocation", gpu.max_allocation)
        if size > gpu.max_buffer:
            raise too_large(size, "buffer (maxBufferSize)", gpu.max_buffer)
        self._logical.reclaim()
        size = min(size + -size % 4, gpu.max_buffer)  # a fill writes whole words, also the last
        external = export_as and vk.VkExternalMemoryBufferCreateInfo(handleTypes=export_as)
        chain = ffi.addressof(external) if export_as else NULL
        handle = self._table.make("Buffer", chain, 0, size, usage, *self._sharing)
        return self._with_memory("Buffer", handle, choices, usage & DEVICE_ADDRESS, export_as)

    def make_image(self, info: CData) -> tuple[CData, Allocation]:
        self._logical.reclaim()
        info.sharingMode, info.queueFamilyIndexCount, info.pQueueFamilyIndices = self._sharing
        handle = self._table.create("vkCreateImage", "VkImage", info)
        return self._with_memory("Image", handle, ON_THE_GPU, 0, 0)

    def _with_memory(
        self, what: str, handle: CData, choices: Sequence[int], addressable: int, export_as: int
    ) -> tuple[CData, Allocation]:
        """If it raises, the handle has been destroyed."""
        table, allocation, chain = self._table, None, None
        try:
            call = f"vkGet{what}MemoryRequirements"
            needs = table.get(call, "VkMemoryRequirements", table.handle, handle)
            if needs.size > (largest := self._logical.gpu.max_allocation):
                raise too_large(needs.size, "allocation", largest)
            types = self._memory_types(needs.memoryTypeBits, choices)
            if export_as:
                types = types[:1]  # the importer expects the GPU's own memory
                dedicated = vk.VkMemoryDedicatedAllocateInfo(buffer=handle)
                chain = vk.VkExportMemoryAllocateInfo(pNext=dedicated, handleTypes=export_as)
            kind = Kind(types, choices is ON_THE_HOST, what == "Image", bool(addressable))
            allocation = self.allocator.allocate(kind, needs.size, needs.alignment, chain)
            self.allocator.bind(what, handle, *allocation)
        except BaseException:
            self.give_back(what, handle, allocation)
            raise
        return handle, allocation

    def give_back(self, what: str, handle: CData, allocation: Allocation | None) -> None:
        """`what` is "Buffer" or "Image"."""
        getattr(self._table, f"vkDestroy{what}")(self._table.handle, handle, NULL)
        if allocation:
            self.allocator.give_back(allocation)
