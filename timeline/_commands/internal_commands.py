"""Command buffers that the library records once and submits again and again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._basics.interrupts import uninterrupted
from .._driver.binding import NULL, address, vk
from .pool import CommandPool, allocate
from .recording import RawCommands


class InternalCommands:
    """Owns one `VkCommandPool` for all of them. One thread at a time may use it."""

    def __init__(self, pool: CommandPool) -> None:
        self._table = pool.logical.table
        self._family = pool.family
        self._begin_info = pool.for_many_submits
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

    def free(self) -> None:
        if self._handle:
            self._table.vkDestroyCommandPool(self._table.handle, self._handle, NULL)
            self._handle = NULL
