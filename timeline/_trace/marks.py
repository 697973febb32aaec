"""Timestamps: around each dispatch and each pass, and around each submit.

A command buffer may be submitted after its trace has ended, or under a later trace. So its query
pools are loans, which the command buffer holds, and so does each `Readout` of their results.

The host reads the queries itself where it can. It cannot for a reusable command buffer, whose next
submit may already have overwritten them. And on lavapipe `vkGetQueryPoolResults` waits for the
whole device to go idle, even without WAIT_BIT. In those cases the queue copies the results to
staging memory, which on a GPU stalls the queue.
"""

from __future__ import annotations

from array import array
from typing import NamedTuple

from .._driver.binding import NULL, CData, ffi, pointer_to, vk
from .._driver.table import DeviceTable
from .._lifetime import Child
from .._memory.lending import Lender, Loan
from .._memory.transfers import Readback
from .._setup.gpu import COMPUTE, GRAPHICS
from .._submit.logical import LogicalDevice
from .._submit.recording import Recording
from .._sync.stages import ALL_COMMANDS
from .._tracking.use import QueueFamily

PAIRS = 128  # of queries in each pool of a program's command buffer
_64_BIT, _WAIT = 1, 2  # VK_QUERY_RESULT_*_BIT


class Timed(NamedTuple):
    """A dispatch, a pass or a submit, with the ticks at its start and its end."""

    kind: str
    name: str
    start: int
    end: int


def obstacle(logical: LogicalDevice, family: QueueFamily) -> str | None:
    """Why this queue's submits cannot be timed, if they cannot."""
    if not logical.gpu.families[family.index].timestampValidBits:
        return "its family writes no timestamps"
    if _only_writes_queries(family) and "hostQueryReset" not in logical.features:
        return "its family cannot reset queries, and hostQueryReset is off"
    return None


def _only_writes_queries(family: QueueFamily) -> bool:
    return not family.flags & (GRAPHICS | COMPUTE)


class QueryPools(Lender[int, CData]):
    """A kind is a number of pairs of queries."""

    budget = 1024
    kept_when_idle = False

    def make(self, kind: int) -> CData:
        return self._logical.table.make("QueryPool", NULL, 0, vk.VK_QUERY_TYPE_TIMESTAMP, 2 * kind)

    def destroy(self, item: CData) -> None:
        self._logical.table.vkDestroyQueryPool(self._logical.handle, item, NULL)


class Marks:
    """The queries of one recording, and the category and the name of each pair of them."""

    def __init__(self, recording: Recording, pairs: int = PAIRS) -> None:
        self._logical, self._table = recording.parent, recording.table
        self._handle, self._family = recording.handle, recording.family
        self._borrowed = recording.borrowed
        self._pairs = pairs
        self._labels: list[tuple[str, str]] = []
        self._pools: list[Loan[CData]] = []
        is_cpu = self._logical.gpu.is_cpu and not _only_writes_queries(self._family)
        self._copies = recording.reusable or is_cpu

    def begin(self) -> None:
        """If the command then raises, the next `begin` uses the same pair again."""
        table, (number, pair) = self._table, divmod(len(self._labels), self._pairs)
        if number == len(self._pools):
            lender = self._logical.add_on(QueryPools)
            loan = lender.lend(self._pairs, may_wait=False)
            self._borrowed[lender][loan] = 1
            self._pools.append(loan)
        pool = self._pools[number].item
        if _only_writes_queries(self._family):
            table.vkResetQueryPool(table.handle, pool, 2 * pair, 2)
        else:
            table.vkCmdResetQueryPool(self._handle, pool, 2 * pair, 2)
        table.vkCmdWriteTimestamp2(self._handle, ALL_COMMANDS, pool, 2 * pair)
        # Once it has drawn, lavapipe 22 takes a timestamp only at its next flush, which would come
        # after the dispatch. An empty barrier flushes, and orders nothing.
        if self._logical.gpu.is_cpu:
            empty = ffi.new("VkDependencyInfo*", (vk.VK_STRUCTURE_TYPE_DEPENDENCY_INFO,))
            table.vkCmdPipelineBarrier2(self._handle, empty)

    def end(self, kind: str, *pipelines: Child | None, handle: CData = None) -> None:
        """A pipeline is None if the program bound its own. `handle` is a later command buffer."""
        number, pair = divmod(len(self._labels), self._pairs)
        query = self._pools[number].item, 2 * pair + 1
        self._table.vkCmdWriteTimestamp2(handle or self._handle, ALL_COMMANDS, *query)
        name = ", ".join(each.name or str(each) for each in pipelines if each is not None)
        self._labels.append((kind, name or kind))

    def readouts(self, later: Recording) -> list[Readout]:
        """The results of one submit. Any copies go into a `later` command buffer of that submit."""
        pairs, copier = self._pairs, later if self._copies else None
        return [
            Readout(self._table, self._pools[at // pairs], self._labels[at : at + pairs], copier)
            for at in range(0, len(self._labels), pairs)
        ]


class Readout:
    """The results that one submit leaves in one query pool."""

    def __init__(
        self,
        table: DeviceTable,
        pool: Loan[CData],
        labels: list[tuple[str, str]],
        copier: Recording | None,
    ) -> None:
        self._table, self._pool, self._labels = table, pool, labels
        self._queries = pool.item, 0, 2 * len(labels)
        self._ticks = array("Q", bytes(16 * len(labels)))
        self._readback: Readback | None = None
        if copier is not None:
            room = copier.staging().read_back(16 * len(labels), 16, self._ticks)
            self._readback, *target = room
            table.vkCmdCopyQueryPoolResults(
                copier.handle, *self._queries, *target, 8, _64_BIT | _WAIT
            )

    def read(self) -> list[Timed]:
        """Once the submit is reached. Empty if the driver has no results."""
        table, ticks, size = self._table, self._ticks, 8 * len(self._ticks)
        if self._readback:
            self._readback.read(0, size, 1)
        elif table.vkGetQueryPoolResults(
            table.handle, *self._queries, size, pointer_to(ticks), 8, _64_BIT
        ):
            return []
        return [Timed(*label, *ticks[2 * i : 2 * i + 2]) for i, label in enumerate(self._labels)]
