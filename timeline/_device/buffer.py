"""Buffers, each with an allocation of its own."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from .._driver.arguments import integer
from .._driver.binding import NULL, address, ffi, vk
from .._driver.errors import OutOfMemoryError, SetupError
from .._sync.context import DeviceObject

if TYPE_CHECKING:
    from .device import Device

DEVICE_LOCAL, HOST_VISIBLE, HOST_COHERENT, HOST_CACHED = 1, 2, 4, 8  # VkMemoryPropertyFlagBits
# Transfer source and destination; uniform, storage, index, vertex and indirect buffer.
DEFAULT_USAGE = 0x1F3
_DEVICE_ADDRESS, _ALLOCATE_ADDRESS = 0x20000, 2  # the usage, and the allocation flag that it needs


class Buffer(DeviceObject):
    """`size` bytes of GPU memory, which all of the device's queues may use without handing over.

    `usage` adds `VK_BUFFER_USAGE_*` bits to the common ones. Thread-safe.
    """

    _kind = "BUFFER"
    _memory_choices: Sequence[int] = (DEVICE_LOCAL, 0)  # property flags, best first
    _export_as = 0  # a handle type

    def __init__(
        self, device: Device, size: int, *, usage: int = 0, name: str | None = None
    ) -> None:
        table = self._attach(device, name)
        self.device = device
        self._families = sorted({queue.family for queue in device.queues})
        self.size = integer("size", size, low=1)
        usage = DEFAULT_USAGE | integer("usage", usage, high=2**31 - 1)
        if self.size > device._gpu.max_allocation:
            raise OutOfMemoryError(
                f"{size} bytes is more than this GPU's largest allocation, "
                f"{device._gpu.max_allocation}",
                vk.VK_ERROR_OUT_OF_DEVICE_MEMORY,
                "vkAllocateMemory",
            )
        self._handle = table.create("vkCreateBuffer", "VkBuffer", self._create_info(usage))
        self._memory = NULL
        with ExitStack() as on_failure:
            on_failure.callback(self._free)
            self._allocate(usage)
            table.call("vkBindBufferMemory", table.handle, self._handle, self._memory, 0)
            self._prepare()
            on_failure.pop_all()
        self._register(self._context, self._handle, name)

    def _create_info(self, usage: int) -> Any:
        shared = len(self._families) > 1
        external = vk.VkExternalMemoryBufferCreateInfo(handleTypes=self._export_as)
        return vk.VkBufferCreateInfo(
            pNext=external if self._export_as else None,
            size=self.size,
            usage=usage,
            sharingMode=vk.VK_SHARING_MODE_CONCURRENT if shared else vk.VK_SHARING_MODE_EXCLUSIVE,
            pQueueFamilyIndices=self._families if shared else None,
        )

    def _allocate(self, usage: int) -> None:
        table = self._context.table
        needs = table.get(
            "vkGetBufferMemoryRequirements", "VkMemoryRequirements", table.handle, self._handle
        )
        chain = None
        if self._export_as:
            dedicated = vk.VkMemoryDedicatedAllocateInfo(buffer=self._handle)
            chain = vk.VkExportMemoryAllocateInfo(pNext=dedicated, handleTypes=self._export_as)
        if usage & _DEVICE_ADDRESS:
            chain = vk.VkMemoryAllocateFlagsInfo(pNext=chain, flags=_ALLOCATE_ADDRESS)
        index, self._memory_flags = self._memory_type(needs.memoryTypeBits)
        info = vk.VkMemoryAllocateInfo(
            pNext=chain, allocationSize=needs.size, memoryTypeIndex=index
        )
        self._memory = table.create("vkAllocateMemory", "VkDeviceMemory", info)
        self._allocated: int = needs.size

    def _memory_type(self, allowed: int) -> tuple[int, int]:
        memory = self.device._gpu.memory
        for wanted in self._memory_choices:
            for index in range(memory.memoryTypeCount):
                flags = memory.memoryTypes[index].propertyFlags
                if allowed >> index & 1 and flags & wanted == wanted:
                    return index, flags
        raise SetupError(f"{self.device.gpu_name} has no memory type for {type(self).__name__}")

    def _prepare(self) -> None:
        """What a subclass does with the memory once it is bound."""

    def _check_usable(self) -> None:
        """Raise unless a queue may touch it now."""
        self._check_alive()

    def _details(self) -> str:
        return f"{self.size} bytes"

    def _release(self) -> None:
        # A command buffer that is still recording may name it, and would be ruined by the free.
        tests = [queue._pool.recordings() for queue in self.device.queues]
        context = self._context
        context.deferred.unless(
            lambda: any(recording() for recording in tests), lambda: context.retire(self._free)
        )

    def _free(self) -> None:
        table = self._context.table
        table.vkDestroyBuffer(table.handle, self._handle, NULL)
        table.vkFreeMemory(table.handle, self._memory, NULL)


class MappedBuffer(Buffer):
    """Host memory that the GPU copies to and from, mapped for its whole life."""

    # Cached, since reading any other kind from the host is many times slower.
    _memory_choices = (
        HOST_VISIBLE | HOST_CACHED | HOST_COHERENT,
        HOST_VISIBLE | HOST_CACHED,
        HOST_VISIBLE,
    )
    ALIGNMENT = 256  # the largest nonCoherentAtomSize that Vulkan allows

    def _prepare(self) -> None:
        table = self._context.table
        mapped = table.get(
            "vkMapMemory", "void*", table.handle, self._memory, 0, self._allocated, 0
        )
        self.address = address(mapped)

    def flush(self, start: int, end: int) -> None:
        """Make what the host wrote available to the GPU. The bounds are multiples of ALIGNMENT."""
        self._sync("vkFlushMappedMemoryRanges", start, end)

    def invalidate(self, start: int, end: int) -> None:
        """Make what the GPU wrote visible to the host."""
        self._sync("vkInvalidateMappedMemoryRanges", start, end)

    def _sync(self, call: str, start: int, end: int) -> None:
        if not self._memory_flags & HOST_COHERENT:
            span = vk.VkMappedMemoryRange(memory=self._memory, offset=start, size=end - start)
            self._context.table.call(call, self._context.handle, 1, ffi.addressof(span))

    def _release(self) -> None:
        self._context.retire(self._free)  # no user's command buffer can name it
