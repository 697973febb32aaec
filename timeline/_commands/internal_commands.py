"""Command buffers that the library records once and submits again and again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._basics.interrupts import uninterrupted
from .._driver.binding import NULL, address, ffi, vk
from .._driver.table import DeviceTable
from . import barriers
from .pool import allocate
from .raw_commands import RawCommands


class InternalCommands:
    """Owns one `VkCommandPool` for all of them. One thread at a time may use it."""

    def __init__(self, table: DeviceTable, family: int) -> None:
        self._table = table
        self._family = family
        flags = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
        fields = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, NULL, flags
        self._begin_info = ffi.new("VkCommandBufferBeginInfo*", fields)
        self._handle = NULL

    @uninterrupted
    def record(self, commands: Callable[[Any], object]) -> RawCommands:
        """Call `commands` with a raw command buffer. The result serves many submits."""
        table = self._table
        if not self._handle:
            info = vk.VkCommandPoolCreateInfo(queueFamilyIndex=self._family)
            self._handle = table.create("vkCreateCommandPool", "VkCommandPool", info)
        handle = allocate(table, self._handle)
        table.call("vkBeginCommandBuffer", handle, self._begin_info)
        commands(handle)
        table.call("vkEndCommandBuffer", handle)
        return RawCommands(address(handle))

    def record_barrier(self, source: int, target: int) -> RawCommands:
        return self.record(lambda handle: barriers.record(self._table, handle, source, target))

    def free(self) -> None:
        if self._handle:
            self._table.vkDestroyCommandPool(self._table.handle, self._handle, NULL)
            self._handle = NULL
