"""Timestamps around each dispatch and each pass, inside the program's own command buffers.

A command buffer may be submitted after its trace has ended, or under a later trace. So its queries
belong to the command buffer, and last until it is over and each trace has read its results.
"""

from __future__ import annotations

import functools
from typing import Any

from .._basics.interrupts import locked, uninterrupted
from .._commands.recording import Recording
from .._device.logical import LogicalDevice
from .._driver.binding import NULL, ffi, vk
from .._sync.stages import ALL_COMMANDS

PAIRS = 128  # of queries in each pool


class QueryPools:
    """Keeps a trace's unused pools for its next command buffers. Thread-safe."""

    def __init__(self, logical: LogicalDevice) -> None:
        self._table = logical.table
        self._lock = logical.lock
        self._spare: list[Any] = []
        self._closed = False

    @locked
    def take(self) -> Any:
        if self._spare:
            return self._spare.pop()
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2 * PAIRS)
        return self._table.create("vkCreateQueryPool", "VkQueryPool", info)

    @locked
    def give_back(self, pool: Any) -> None:
        self._spare.append(pool)
        if self._closed:
            self.close()

    @locked
    def close(self) -> None:
        """A pool that comes back after this is destroyed at once."""
        self._closed = True
        while self._spare:
            self._table.vkDestroyQueryPool(self._table.handle, self._spare.pop(), NULL)


class Marks:
    """The queries of one recording, and the category and the name of each pair of them."""

    def __init__(self, recording: Recording, source: QueryPools, is_cpu: bool) -> None:
        self.labels: list[tuple[str, str]] = []
        self.pools: list[Any] = []
        self._table, self._handle = recording.table, recording.handle
        self._lock = recording.parent.lock
        self._source = source
        self._flushes = is_cpu
        self._holders: set[object] = {None}  # None stands for the recording
        let_go = functools.partial(self.let_go, None)
        recording.parent.frees.add([(recording, 1)], let_go, recording.last_submit)

    def begin(self) -> None:
        """If the command then raises, the next `begin` uses the same pair again."""
        number, pair = divmod(len(self.labels), PAIRS)
        if number == len(self.pools):
            self._add_pool()
        self._table.vkCmdResetQueryPool(self._handle, self.pools[number], 2 * pair, 2)
        self._table.vkCmdWriteTimestamp2(self._handle, ALL_COMMANDS, self.pools[number], 2 * pair)
        # Once it has drawn, lavapipe 22 takes a timestamp only at its next flush, which would come
        # after the dispatch. An empty barrier flushes, and orders nothing.
        if self._flushes:
            empty = ffi.new("VkDependencyInfo*", (vk.VK_STRUCTURE_TYPE_DEPENDENCY_INFO,))
            self._table.vkCmdPipelineBarrier2(self._handle, empty)

    @uninterrupted
    def _add_pool(self) -> None:
        self.pools.append(self._source.take())

    def end(self, kind: str, *pipelines: Any) -> None:
        """A pipeline is None if the program bound its own."""
        number, pair = divmod(len(self.labels), PAIRS)
        query = self.pools[number], 2 * pair + 1
        self._table.vkCmdWriteTimestamp2(self._handle, ALL_COMMANDS, *query)
        name = ", ".join(each.name or str(each) for each in pipelines if each is not None)
        self.labels.append((kind, name or kind))

    @locked
    def hold(self, holder: object) -> None:
        self._holders.add(holder)

    @locked
    def let_go(self, holder: object) -> None:
        """Twice is harmless."""
        self._holders.discard(holder)
        while self.pools and not self._holders:
            self._source.give_back(self.pools.pop())
