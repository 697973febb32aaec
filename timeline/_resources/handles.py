"""Making a `VkBuffer` or a `VkImage` together with its memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._device.logical import LogicalDevice
from .._driver.binding import NULL, ffi, vk
from .._sync.logical import AddOn
from .memory import ON_THE_GPU, Allocation, Allocator, Kind, too_large
from .usage_bits import DEVICE_ADDRESS

_Needs = tuple[Kind, int, int]  # and the size and the alignment


@dataclass(slots=True)
class _Recipe:
    """For buffers of one size and usage. Vulkan promises that they all need the same memory."""

    info: Any
    chained: Any  # kept alive for `info`
    needs: _Needs | None = None  # known once the first has been made


class Handles(AddOn):
    """Thread-safe. Its callers hold Ctrl-C back, and no lock.

    Resources are shared by all of the device's families, so that no queue has to hand them over.
    """

    def __init__(self, logical: LogicalDevice) -> None:
        self.allocator = logical.add_on(Allocator)
        self._logical = logical
        self._table = logical.table
        self._handle_pointer = ffi.typeof("VkBuffer*")
        self._recipe = functools.lru_cache(256)(self._new_recipe)
        self._families = ffi.new("uint32_t[]", logical.families)
        self._sharing: tuple[Any, ...] = vk.VK_SHARING_MODE_EXCLUSIVE, 0, NULL
        if len(logical.families) > 1:
            self._sharing = vk.VK_SHARING_MODE_CONCURRENT, len(logical.families), self._families

    def make_buffer(
        self, size: int, usage: int, choices: Sequence[int], export_as: int = 0
    ) -> tuple[Any, Allocation]:
        """`choices` are memory properties. `export_as` is an external handle type, or 0."""
        self._logical.reclaim()
        table, out = self._table, ffi.new(self._handle_pointer)
        recipe = self._recipe(size, usage, choices, export_as)
        if result := table.vkCreateBuffer(table.handle, recipe.info, NULL, out):
            raise table.error(result, "vkCreateBuffer")
        handle, chain = out[0], None
        try:
            if export_as:
                dedicated = vk.VkMemoryDedicatedAllocateInfo(buffer=handle)
                chain = vk.VkExportMemoryAllocateInfo(pNext=dedicated, handleTypes=export_as)
            if recipe.needs is None:
                addressable = bool(usage & DEVICE_ADDRESS)
                call = "vkGetBufferMemoryRequirements"
                kind, padded, alignment = self._needs(call, handle, choices, addressable)
                if export_as:  # the importer expects the GPU's own memory
                    kind = kind._replace(memory_types=kind.memory_types[:1])
                recipe.needs = kind, padded, alignment
            allocation = self.allocator.allocate(*recipe.needs, chain)
            self._bind("vkBindBufferMemory", handle, allocation)
        except BaseException:
            table.vkDestroyBuffer(table.handle, handle, NULL)
            raise
        return handle, allocation

    def _new_recipe(self, size: int, usage: int, choices: Sequence[int], export_as: int) -> _Recipe:
        self._check_size(size)
        if size > (largest := self._logical.gpu.max_buffer):
            raise too_large(size, "buffer (maxBufferSize)", largest)
        size = min(size + -size % 4, largest)  # a fill writes whole words, also the last byte's
        external = vk.VkExternalMemoryBufferCreateInfo(handleTypes=export_as) if export_as else None
        chain = ffi.addressof(external) if external else NULL
        fields = vk.VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, chain, 0, size, usage, *self._sharing
        return _Recipe(ffi.new("VkBufferCreateInfo*", fields), external)

    def _needs(self, call: str, handle: Any, choices: Sequence[int], addressable: bool) -> _Needs:
        needs = self._table.get(call, "VkMemoryRequirements", self._table.handle, handle)
        self._check_size(needs.size)
        kind = self.allocator.kind_for(needs.memoryTypeBits, choices, "Image" in call, addressable)
        return kind, needs.size, needs.alignment

    def make_image(self, info: Any) -> tuple[Any, Allocation]:
        self._logical.reclaim()
        table = self._table
        info.sharingMode, info.queueFamilyIndexCount, info.pQueueFamilyIndices = self._sharing
        handle = table.create("vkCreateImage", "VkImage", info)
        try:
            needs = self._needs("vkGetImageMemoryRequirements", handle, ON_THE_GPU, False)
            allocation = self.allocator.allocate(*needs)
            self._bind("vkBindImageMemory", handle, allocation)
        except BaseException:
            table.vkDestroyImage(table.handle, handle, NULL)
            raise
        return handle, allocation

    def free_buffer(self, handle: Any, allocation: Allocation) -> None:
        self._table.vkDestroyBuffer(self._table.handle, handle, NULL)
        self.allocator.give_back(allocation)

    def free_image(self, handle: Any, allocation: Allocation) -> None:
        self._table.vkDestroyImage(self._table.handle, handle, NULL)
        self.allocator.give_back(allocation)

    def _bind(self, call: str, handle: Any, allocation: Allocation) -> None:
        block, offset = allocation
        if result := getattr(self._table, call)(self._table.handle, handle, block.handle, offset):
            self.allocator.give_back(allocation)
            raise self._table.error(result, call)

    def _check_size(self, size: int) -> None:
        if size > (largest := self._logical.gpu.max_allocation):
            raise too_large(size, "allocation", largest)
