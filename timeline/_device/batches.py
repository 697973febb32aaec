"""The arguments of `vkQueueSubmit2`, built once and changed in place under the queue's lock."""

from __future__ import annotations

from typing import Any

from .._driver.binding import NULL, ffi, vk
from .._sync.links import Links, Operation
from .._sync.stages import ALL_COMMANDS


class _Array:
    """Structs of one type, each ready as an object: indexing a C array makes a new one."""

    def __init__(self, template: Any, size: int) -> None:
        self._template = template
        self.pointer = ffi.new(f"{ffi.typeof(template).cname}[]", [template] * size)
        self.items = list(self.pointer)

    def grown(self, size: int) -> _Array:
        return _Array(self._template, 2 * size)


class Batches:
    def __init__(self, timeline: Any) -> None:
        own = vk.VkSemaphoreSubmitInfo(semaphore=timeline, stageMask=ALL_COMMANDS)
        self._own = ffi.new("VkSemaphoreSubmitInfo*", own)
        # A view of the value field: writing to it costs half of what the field does.
        self.value = memoryview(ffi.buffer(ffi.addressof(self._own, "value"))).cast("Q")
        self._commands = _Array(vk.VkCommandBufferSubmitInfo(), 4)
        self._waits, self._signals = _Array(own, 4), _Array(own, 4)
        # Three forms: no links; waits; and waits with signals. Signals of one batch are unordered,
        # so in the last the queue's own trails in a second batch, and its point covers them all.
        self._infos = _Array(vk.VkSubmitInfo2(), 4)
        self.plain, self._waiting, self._signalling, self.bare = (
            self._infos.pointer + index for index in range(4)
        )
        for info in (self.plain, self._waiting, self.bare):
            info.signalSemaphoreInfoCount, info.pSignalSemaphoreInfos = 1, self._own
        self.resize(0)

    def resize(self, count: int) -> None:
        """Make room for `count` command buffers."""
        self.count = -1  # so that an interrupted resize is made again
        if count > len(self._commands.items):
            self._commands = self._commands.grown(count)
        for info in (self.plain, self._waiting, self._signalling):
            info.commandBufferInfoCount, info.pCommandBufferInfos = count, self._commands.pointer
        self.commands = self._commands.items
        self.count = count

    def link(self, links: Links) -> tuple[int, Any, Any]:
        """Write the waits and signals. Returns the last three arguments of the call."""
        waits, signals = links.waits, links.signals
        if len(waits) > len(self._waits.items) or len(signals) > len(self._signals.items):
            size = max(len(waits), len(signals))
            self._waits, self._signals = self._waits.grown(size), self._signals.grown(size)
        fence = NULL if links.fence is None else links.fence._handle
        info = self._signalling if signals else self._waiting
        info.waitSemaphoreInfoCount = _write(self._waits, waits)
        info.pWaitSemaphoreInfos = self._waits.pointer
        if not signals:
            return 1, info, fence
        info.signalSemaphoreInfoCount = _write(self._signals, signals)
        info.pSignalSemaphoreInfos = self._signals.pointer
        return 2, info, fence


def _write(array: _Array, operations: list[Operation]) -> int:
    for info, operation in zip(array.items, operations):  # noqa: B905 - the array is longer
        info.semaphore, info.value, info.stageMask = operation
    return len(operations)
