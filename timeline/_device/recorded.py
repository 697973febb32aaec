"""Command buffers that the library records once and submits again and again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._driver.binding import NULL, ffi, vk
from .._driver.prepared import pointer
from .._driver.table import DeviceTable


class Recorder:
    """Owns a command pool. One thread at a time may use it."""

    def __init__(self, table: DeviceTable, family: int) -> None:
        self._table = table
        info = vk.VkCommandPoolCreateInfo(queueFamilyIndex=family)
        self._pool = table.create("vkCreateCommandPool", "VkCommandPool", info)

    @contextmanager
    def record(self) -> Iterator[Any]:
        """Yields a raw command buffer, which may later be pending in several submits at once."""
        table = self._table
        one = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        handle = table.get(
            "vkAllocateCommandBuffers", "VkCommandBuffer", table.handle, ffi.addressof(one)
        )
        info = vk.VkCommandBufferBeginInfo(flags=vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        table.call("vkBeginCommandBuffer", pointer(handle), pointer(ffi.addressof(info)))
        yield handle
        table.call("vkEndCommandBuffer", pointer(handle))

    def free(self) -> None:
        self._table.vkDestroyCommandPool(self._table.handle, self._pool, NULL)
