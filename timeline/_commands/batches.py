"""The arguments of `vkQueueSubmit2`, built once and changed in place under the queue's lock."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from .._driver.binding import NULL, ffi, vk
from .._sync.links import Links
from .._sync.stages import ALL_COMMANDS
from .raw_commands import Commands

_pack = struct.Struct("QQQ").pack_into  # semaphore, value and stageMask, faster than cffi sets one
Arguments = tuple[Any, int, Any, Any]


def _array(name: str, size: int, *fields: Any) -> Any:
    return ffi.new(f"{name}[]", [fields] * size)


def _column(array: Any, field: str) -> memoryview:
    """One 64-bit field of every struct. Writing to it here costs half of what cffi asks."""
    kind = ffi.typeof(array).item
    words = memoryview(ffi.buffer(array)).cast("Q")
    return words[ffi.offsetof(kind, field) // 8 :: ffi.sizeof(kind) // 8]


class Batches:
    """Three forms: no links; waits; and waits with signals.

    The signals of one batch are unordered. So in the last form the queue's own trails in a second
    batch, and its point covers them all.
    """

    def __init__(self, queue: Any, timeline: Any) -> None:
        kind = vk.VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO
        self._own = _array("VkSemaphoreSubmitInfo", 1, kind, NULL, timeline, 0, ALL_COMMANDS)
        self._value = _column(self._own, "value")
        self._infos = _array("VkSubmitInfo2", 4, vk.VK_STRUCTURE_TYPE_SUBMIT_INFO_2)
        self._plain, self._waiting, self._signalling, bare = (self._infos + i for i in range(4))
        for info in (self._plain, self._waiting, bare):
            info.signalSemaphoreInfoCount = 1
            info.pSignalSemaphoreInfos = self._own
        self._queue = queue
        self._without_links: Arguments = queue, 1, self._plain, NULL
        self._bare: Arguments = queue, 1, bare, NULL
        self._stride = ffi.sizeof("VkSemaphoreSubmitInfo")
        self._count = self._command_room = self._link_room = -1

    def fill(self, value: int, batch: Sequence[Commands], links: Links | None) -> Arguments:
        """It ends the command buffers that are still recording."""
        if len(batch) != self._count:
            self._resize(len(batch))
        index = 0
        for commands in batch:
            self._addresses[index] = commands.end()
            index += 1  # noqa: SIM113  # `enumerate` costs more than the rest of the loop
        self._value[0] = value
        return self._without_links if links is None else self._link(links)

    def empty(self, value: int) -> Arguments:
        """A submit that only signals the queue's timeline."""
        self._value[0] = value
        return self._bare

    def _resize(self, count: int) -> None:
        self._count = -1  # so that an interrupted resize is made again
        if count > self._command_room:
            self._make_command_room(2 * count + 4)
        for info in (self._plain, self._waiting, self._signalling):
            info.commandBufferInfoCount = count
        self._count = count

    def _make_command_room(self, size: int) -> None:
        self._command_room = -1
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO
        self._commands = _array("VkCommandBufferSubmitInfo", size, kind)
        self._addresses = _column(self._commands, "commandBuffer")
        for info in (self._plain, self._waiting, self._signalling):
            info.pCommandBufferInfos = self._commands
        self._command_room = size

    def _make_link_room(self, size: int) -> None:
        """For `size` waits, followed by as many signals."""
        self._link_room = -1
        kind = vk.VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO
        self._links = _array("VkSemaphoreSubmitInfo", 2 * size, kind)
        first = ffi.offsetof("VkSemaphoreSubmitInfo", "semaphore")
        self._bytes = memoryview(ffi.buffer(self._links))[first:]
        self._waiting.pWaitSemaphoreInfos = self._signalling.pWaitSemaphoreInfos = self._links
        self._signalling.pSignalSemaphoreInfos = self._links + size
        self._link_room = size

    def _link(self, links: Links) -> Arguments:
        waits, signals = links.waits, links.signals
        if len(waits) > self._link_room or len(signals) > self._link_room:
            self._make_link_room(2 * (len(waits) + len(signals)) + 4)
        memory, stride, offset = self._bytes, self._stride, 0
        for handle, value, stages in waits:
            _pack(memory, offset, handle, value, stages)
            offset += stride
        info = self._signalling if signals else self._waiting
        info.waitSemaphoreInfoCount = len(waits)
        if signals:
            offset = self._link_room * stride
            for handle, value in signals:
                _pack(memory, offset, handle, value, ALL_COMMANDS)
                offset += stride
            info.signalSemaphoreInfoCount = len(signals)
        fence = NULL if links.fence is None else links.fence.handle
        return self._queue, 2 if signals else 1, info, fence
