"""Timestamp queries that go before and after each submit of one queue."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._device import barriers
from .._device.barriers import Use
from .._device.buffer import MappedBuffer
from .._device.queue import Queue
from .._device.recorded import Recorder
from .._driver.binding import NULL, ffi, vk
from .._sync.stages import ALL_COMMANDS, COMPUTE, GRAPHICS

CAPACITY = 1024  # unfinished submits that are timed. Further ones are not, since we never wait.
_BYTES = 16  # of a pair of results


class Pair(NamedTuple):
    """Two queries, and the command buffers that write them."""

    number: int
    opening: Any
    closing: Any


def obstacle(queue: Queue) -> str | None:
    """Why this queue's submits cannot be timed, if they cannot."""
    if not queue.device._gpu.families[queue.family].timestampValidBits:
        return "its family writes no timestamps"
    if not queue._flags & (GRAPHICS | COMPUTE) and "hostQueryReset" not in queue.device.features:
        return "its family cannot reset queries, and hostQueryReset is off"
    return None


class Stamps:
    """One thread at a time may use it."""

    def __init__(self, queue: Queue) -> None:
        self._table = table = queue._table
        self._host_resets = not queue._flags & (GRAPHICS | COMPUTE)
        self._free: list[Pair] = []
        self._count = 0
        self._ticks = ffi.new("uint64_t[2]")
        # On lavapipe, vkGetQueryPoolResults waits for the whole device to go idle, even without
        # WAIT_BIT. There the queue copies the results out; on a GPU that would stall the queue.
        self._copies: MappedBuffer | None = None
        if queue.device._gpu.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU:
            self._copies = MappedBuffer(queue.device, CAPACITY * _BYTES)._make_internal()
        kind = vk.VK_QUERY_TYPE_TIMESTAMP
        info = vk.VkQueryPoolCreateInfo(queryType=kind, queryCount=2 * CAPACITY)
        self._pool = table.create("vkCreateQueryPool", "VkQueryPool", info)
        self._recorder = Recorder(table, queue.family)

    def take(self) -> Pair | None:
        if self._free:
            pair = self._free.pop()
        elif self._count < CAPACITY:
            self._count += 1
            pair = self._record(self._count - 1)
        else:
            return None
        if self._host_resets:
            self._table.vkResetQueryPool(self._table.handle, self._pool, 2 * pair.number, 2)
        return pair

    def _record(self, number: int) -> Pair:
        table, first = self._table, 2 * number
        with self._recorder.record() as opening:
            if not self._host_resets:
                table.vkCmdResetQueryPool(opening, self._pool, first, 2)
            table.vkCmdWriteTimestamp2(opening, ALL_COMMANDS, self._pool, first)
        with self._recorder.record() as closing:
            table.vkCmdWriteTimestamp2(closing, ALL_COMMANDS, self._pool, first + 1)
            if self._copies:
                flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
                target = (self._copies.handle, number * _BYTES)
                table.vkCmdCopyQueryPoolResults(closing, self._pool, first, 2, *target, 8, flags)
                to_host = barriers.build(Use.TRANSFER_WRITE, Use.HOST_READ, target[0])
                table.vkCmdPipelineBarrier2(closing, to_host.pointer)
        return Pair(number, opening, closing)

    def read(self, pair: Pair) -> tuple[int, int] | None:
        """The ticks at the start and the end. Only once the pair's submit is reached."""
        table, ticks = self._table, self._ticks
        if self._copies:
            self._copies.invalidate(0, self._copies.size)
            ticks = ffi.cast("uint64_t*", self._copies.address + pair.number * _BYTES)
        elif table.vkGetQueryPoolResults(
            table.handle,
            self._pool,
            2 * pair.number,
            2,
            _BYTES,
            ticks,
            8,
            vk.VK_QUERY_RESULT_64_BIT,
        ):
            return None
        return ticks[0], ticks[1]

    def give_back(self, pair: Pair) -> None:
        self._free.append(pair)

    def free(self) -> None:
        self._recorder.free()
        self._table.vkDestroyQueryPool(self._table.handle, self._pool, NULL)
        if self._copies:
            self._copies.destroy()
