"""Making a `VkBuffer` or a `VkImage` together with its memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._device.logical import LogicalDevice
from .._driver.binding import NULL, constant, ffi, vk
from .._driver.errors import OutOfMemoryError
from .._sync.context import AddOn
from .memory import ON_THE_GPU, Allocation, Allocator

_DEVICE_ADDRESS = constant("VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT")


class Handles(AddOn):
    """Thread-safe. Its callers hold Ctrl-C back, and no lock.

    Resources are shared by all of the device's families, so that no queue has to hand them over.
    """

    def __init__(self, context: LogicalDevice) -> None:
        self.allocator = context.add_on(Allocator)
        self._context = context
        self._table = context.table
        self._families = ffi.new("uint32_t[]", context.families)
        self.sharing: tuple[Any, ...] = vk.VK_SHARING_MODE_EXCLUSIVE, 0, NULL
        if len(context.families) > 1:
            self.sharing = vk.VK_SHARING_MODE_CONCURRENT, len(context.families), self._families

    def make_buffer(
        self, size: int, usage: int, choices: Sequence[int], export_as: int = 0
    ) -> tuple[Any, Allocation]:
        """`choices` are memory properties. `export_as` is an external handle type, or 0."""
        self._check_size(size)
        if self._context.dropped or self._context.frees.pending:
            self._context.reclaim()
        table = self._table
        external = vk.VkExternalMemoryBufferCreateInfo(handleTypes=export_as) if export_as else None
        head = (
            vk.VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
            ffi.addressof(external) if external else NULL,
        )
        info = ffi.new("VkBufferCreateInfo*", (*head, 0, size, usage, *self.sharing))
        out, needs = ffi.new("VkBuffer*"), ffi.new("VkMemoryRequirements*")
        if result := table.vkCreateBuffer(table.handle, info, NULL, out):
            raise table.error(result, "vkCreateBuffer")
        handle, chain = out[0], None
        table.vkGetBufferMemoryRequirements(table.handle, handle, needs)
        if export_as:
            dedicated = vk.VkMemoryDedicatedAllocateInfo(buffer=handle)
            chain = vk.VkExportMemoryAllocateInfo(pNext=dedicated, handleTypes=export_as)
        addressable = bool(usage & _DEVICE_ADDRESS)
        try:
            kind = self.allocator.kind_for(needs.memoryTypeBits, choices, False, addressable)
            allocation = self.allocator.allocate(kind, needs.size, needs.alignment, chain)
            self._bind("vkBindBufferMemory", handle, allocation)
        except BaseException:
            table.vkDestroyBuffer(table.handle, handle, NULL)
            raise
        return handle, allocation

    def make_image(self, info: Any) -> tuple[Any, Allocation]:
        self._context.reclaim()
        table = self._table
        info.sharingMode, info.queueFamilyIndexCount, info.pQueueFamilyIndices = self.sharing
        handle = table.create("vkCreateImage", "VkImage", info)
        try:
            call = "vkGetImageMemoryRequirements"
            needs = table.get(call, "VkMemoryRequirements", table.handle, handle)
            self._check_size(needs.size)
            kind = self.allocator.kind_for(needs.memoryTypeBits, ON_THE_GPU, True, False)
            allocation = self.allocator.allocate(kind, needs.size, needs.alignment)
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
        if size > (largest := self._context.gpu.max_allocation):
            raise OutOfMemoryError(
                f"{size} bytes is more than this GPU's largest allocation, {largest}",
                vk.VK_ERROR_OUT_OF_DEVICE_MEMORY,
                "vkAllocateMemory",
            )
