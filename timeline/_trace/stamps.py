"""Timestamp queries that go before and after each submit of one queue."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from .._commands import barriers
from .._commands.family import QueueFamily
from .._commands.internal_commands import InternalCommands
from .._commands.raw_commands import RawCommands
from .._device.logical import LogicalDevice
from .._driver.binding import NULL, ffi, vk
from .._resources.handles import Handles
from .._resources.memory import ON_THE_HOST, Allocation
from .._sync.stages import ALL_COMMANDS, COMPUTE, GRAPHICS
from .._tracking.barrier import BufferBarrier
from .._tracking.use import HOST_READ, TRANSFER_WRITE

CAPACITY = 1024  # unfinished submits that are timed. Timing more would mean waiting.
_BYTES = 16  # of a pair of results


class Pair(NamedTuple):
    """Two queries, and the command buffers that write them."""

    number: int
    opening: RawCommands
    closing: RawCommands


def obstacle(logical: LogicalDevice, family: QueueFamily, features: frozenset[str]) -> str | None:
    """Why this queue's submits cannot be timed, if they cannot."""
    if not logical.gpu.families[family.index].timestampValidBits:
        return "its family writes no timestamps"
    if not family.flags & (GRAPHICS | COMPUTE) and "hostQueryReset" not in features:
        return "its family cannot reset queries, and hostQueryReset is off"
    return None


class Stamps:
    """One thread at a time may use it."""

    def __init__(self, logical: LogicalDevice, family: QueueFamily) -> None:
        self._table = logical.table
        self._handles = logical.add_on(Handles)
        self._transfer_only = not family.flags & (GRAPHICS | COMPUTE)  # it can only write queries
        self._free: list[Pair] = []
        self._count = 0
        self._ticks = ffi.new("uint64_t[2]")
        self._internal_commands = InternalCommands(logical.table, family.index)
        self._copies: tuple[Any, Allocation] | None = None
        kind = vk.VK_QUERY_TYPE_TIMESTAMP
        info = vk.VkQueryPoolCreateInfo(queryType=kind, queryCount=2 * CAPACITY)
        self._pool = self._table.create("vkCreateQueryPool", "VkQueryPool", info)
        # On lavapipe, vkGetQueryPoolResults waits for the whole device to go idle, even without
        # WAIT_BIT. There the queue copies the results out; on a GPU that would stall the queue.
        try:
            if logical.gpu.is_cpu and not self._transfer_only:
                usage = vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
                self._copies = self._handles.make_buffer(CAPACITY * _BYTES, usage, ON_THE_HOST)
        except BaseException:
            self.free()
            raise

    def take(self) -> Pair | None:
        if self._free:
            pair = self._free.pop()
        elif self._count < CAPACITY:
            number = self._count
            self._count += 1
            opening = self._internal_commands.record(functools.partial(self._open, number))
            pair = Pair(
                number,
                opening,
                self._internal_commands.record(functools.partial(self._close, number)),
            )
        else:
            return None
        if self._transfer_only:
            self._table.vkResetQueryPool(self._table.handle, self._pool, 2 * pair.number, 2)
        return pair

    def _open(self, number: int, commands: Any) -> None:
        if not self._transfer_only:
            self._table.vkCmdResetQueryPool(commands, self._pool, 2 * number, 2)
        self._table.vkCmdWriteTimestamp2(commands, ALL_COMMANDS, self._pool, 2 * number)

    def _close(self, number: int, commands: Any) -> None:
        table, first = self._table, 2 * number
        table.vkCmdWriteTimestamp2(commands, ALL_COMMANDS, self._pool, first + 1)
        if self._copies:
            buffer, _ = self._copies
            flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
            target = buffer, number * _BYTES
            table.vkCmdCopyQueryPoolResults(commands, self._pool, first, 2, *target, 8, flags)
            to_host = BufferBarrier(TRANSFER_WRITE, HOST_READ, buffer)
            barriers.record(table, commands, buffers=[to_host])

    def read(self, pair: Pair) -> tuple[int, int] | None:
        """The ticks at the start and the end. Only once the pair's submit is reached."""
        table, ticks = self._table, self._ticks
        if self._copies:
            _, allocation = self._copies
            self._handles.allocator.invalidate(allocation)
            block, offset = allocation
            ticks = ffi.cast("uint64_t*", block.address + offset + pair.number * _BYTES)
        else:
            queries = self._pool, 2 * pair.number, 2
            flags = vk.VK_QUERY_RESULT_64_BIT
            if table.vkGetQueryPoolResults(table.handle, *queries, _BYTES, ticks, 8, flags):
                return None
        return ticks[0], ticks[1]

    def give_back(self, pair: Pair) -> None:
        self._free.append(pair)

    def free(self) -> None:
        self._internal_commands.free()
        self._table.vkDestroyQueryPool(self._table.handle, self._pool, NULL)
        if self._copies:
            self._handles.free_buffer(*self._copies)
