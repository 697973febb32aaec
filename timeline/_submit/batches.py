"""The arguments of `vkQueueSubmit2`, built once and changed in place under the queue's lock."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import partial

from .._driver.binding import NULL, CData, ffi, vk
from .._sync.links import Links
from .._sync.stages import ALL_COMMANDS
from .raw_commands import Commands

Arguments = tuple[CData, int, CData, CData]


class _Form:
    """The structs for one number of command buffers, of waits and of signals.

    The signals of one batch are unordered. So if the program has signals, the queue's own signal
    trails in a second batch, and its point covers them all.
    """

    def __init__(self, own: CData, count: int, waits: int, signals: int) -> None:
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO
        commands = ffi.new("VkCommandBufferSubmitInfo[]", [(kind,)] * count)
        kind = vk.VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO
        links = ffi.new("VkSemaphoreSubmitInfo[]", [(kind,)] * (waits + signals))
        head = vk.VK_STRUCTURE_TYPE_SUBMIT_INFO_2, NULL, 0
        work = *head, waits, links, count, commands
        batches = [(*work, signals, links + waits), (*head, 0, NULL, 0, NULL, 1, own)]
        infos = ffi.new("VkSubmitInfo2[]", batches if signals else [(*work, 1, own)])
        self._arrays = commands, links, infos  # the views below do not keep these arrays alive
        self.commands, self.links = list(commands), list(links)
        self.count, self.infos = len(infos), infos + 0


class Batches:
    """Those of one queue."""

    def __init__(self, queue: CData, timeline: CData) -> None:
        fields = vk.VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO, NULL, timeline, 0, ALL_COMMANDS
        self._own = ffi.new("VkSemaphoreSubmitInfo*", fields)
        self._form = functools.lru_cache(64)(partial(_Form, self._own))
        self._queue = queue

    def fill(self, value: int, batch: Sequence[Commands], links: Links | None) -> Arguments:
        """It ends the command buffers that are still recording."""
        waits, signals = (links.waits, links.signals) if links else ((), ())
        form = self._form(len(batch), len(waits), len(signals))
        for index, commands in enumerate(batch):
            form.commands[index].commandBuffer = commands.end(commands is batch[-1])
        self._own.value = value
        if links is None:
            return self._queue, 1, form.infos, NULL
        for info, link in zip(form.links, (*waits, *signals), strict=True):
            info.semaphore, info.value, info.stageMask = link
        return self._queue, form.count, form.infos, links.fence.handle if links.fence else NULL
