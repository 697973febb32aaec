"""The arguments of `vkQueueSubmit2`, built once and changed in place under the queue's lock."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from functools import partial

from .._driver.binding import NULL, CData, ffi, vk
from .._sync.links import Links
from .._sync.stages import ALL_COMMANDS
from .raw_commands import Commands

_pack = struct.Struct("QQQ").pack_into  # semaphore, value and stageMask, faster than cffi sets one
Arguments = tuple[CData, int, CData, CData]


def _array(name: str, size: int, *fields: CData) -> CData:
    return ffi.new(f"{name}[]", [fields] * size)


def _column(array: CData, field: str) -> memoryview:
    """One 64-bit field of every struct. Writing to it here costs half of what cffi asks."""
    kind = ffi.typeof(array).item
    words = memoryview(ffi.buffer(array)).cast("Q")
    return words[ffi.offsetof(kind, field) // 8 :: ffi.sizeof(kind) // 8]


class _Form:
    """The structs for one number of command buffers, of waits and of signals.

    The signals of one batch are unordered. So if the program has signals, the queue's own signal
    trails in a second batch, and its point covers them all.
    """

    def __init__(self, own: CData, commands: int, waits: int, signals: int) -> None:
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO
        self._commands = _array("VkCommandBufferSubmitInfo", commands + 1, kind)
        self.addresses = _column(self._commands, "commandBuffer")
        kind = vk.VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO
        self._links = _array("VkSemaphoreSubmitInfo", waits + signals + 1, kind)
        first = ffi.offsetof("VkSemaphoreSubmitInfo", "semaphore")
        self.links = memoryview(ffi.buffer(self._links))[first:]
        head = vk.VK_STRUCTURE_TYPE_SUBMIT_INFO_2, NULL, 0
        work = *head, waits, self._links, commands, self._commands
        batches = [(*work, signals, self._links + waits), (*head, 0, NULL, 0, NULL, 1, own)]
        self._batches = ffi.new("VkSubmitInfo2[]", batches if signals else [(*work, 1, own)])
        self.count, self.infos = len(self._batches), self._batches + 0


class Batches:
    """Those of one queue."""

    def __init__(self, queue: CData, timeline: CData) -> None:
        kind = vk.VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO
        own = _array("VkSemaphoreSubmitInfo", 1, kind, NULL, timeline, 0, ALL_COMMANDS)
        self._value = _column(own, "value")
        self._form = functools.lru_cache(64)(partial(_Form, own))
        self._queue = queue
        self._stride = ffi.sizeof("VkSemaphoreSubmitInfo")

    def fill(self, value: int, batch: Sequence[Commands], links: Links | None) -> Arguments:
        """It ends the command buffers that are still recording."""
        waits, signals = (links.waits, links.signals) if links else ((), ())
        form = self._form(len(batch), len(waits), len(signals))
        for index, commands in enumerate(batch):
            form.addresses[index] = commands.end()
        self._value[0] = value
        if links is None:
            return self._queue, 1, form.infos, NULL
        offset = 0
        for fields in (*waits, *signals):
            _pack(form.links, offset, *fields)
            offset += self._stride
        return self._queue, form.count, form.infos, links.fence.handle if links.fence else NULL
