"""How the timestamps of one submit's dispatches and passes reach the host.

The host reads the queries itself where it can. It cannot for a reusable command buffer, whose next
submit may already have overwritten them, nor on lavapipe (see `stamps.py`). There the submit gets
further command buffers, which copy the results to memory that only this submit has.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._basics.interrupts import uninterrupted
from .._commands import barriers
from .._commands.pool import allocate
from .._commands.raw_commands import Commands, RawCommands
from .._commands.recording import Recording
from .._device.logical import LogicalDevice
from .._driver.binding import NULL, address, ffi, vk
from .._resources.handles import Handles
from .._resources.memory import ON_THE_HOST, Allocation
from .._tracking.barrier import BufferBarrier
from .._tracking.use import HOST_READ, TRANSFER_WRITE
from .marks import PAIRS, Marks

_BYTES = 16 * PAIRS  # of the results of one pool


class Timed(NamedTuple):
    """A dispatch or a pass, with the ticks at its start and its end."""

    kind: str
    name: str
    start: int
    end: int


class _Copy(NamedTuple):
    commands: Any
    buffer: Any
    allocation: Allocation


@dataclass(eq=False)
class Readout:
    """The results that one submit leaves in one query pool."""

    marks: Marks
    pool: Any
    labels: list[tuple[str, str]]
    copy: _Copy | None = None


class Readouts:
    """Those of one queue. One thread at a time may use it."""

    def __init__(self, logical: LogicalDevice, family: int) -> None:
        self._table = logical.table
        self._handles = logical.add_on(Handles)
        self._family = family
        self._always_copies = logical.gpu.is_cpu
        self._command_pool = NULL
        self._copies: list[_Copy] = []
        self._spare: list[_Copy] = []
        self._unread: set[Readout] = set()  # those of a submit that raised stay until `free`

    def around(
        self, batch: Sequence[Commands], closing: Commands
    ) -> tuple[list[Commands], list[Readout]]:
        """The batch followed by `closing`, with the copies that it needs, and what to `read`.

        Copies come last, outside the submit's own time, unless their command buffer runs again.
        """
        result: list[Commands] = []
        readouts: list[Readout] = []
        copies: dict[Commands, list[RawCommands]] = {}
        for commands in batch:
            result += [*copies.pop(commands, ()), commands]
            if isinstance(commands, Recording) and commands.marks:
                new = self._start(commands.marks, commands.reusable or self._always_copies)
                copies[commands] = [RawCommands(address(r.copy.commands)) for r in new if r.copy]
                readouts += new
        return [*result, closing, *(copy for each in copies.values() for copy in each)], readouts

    def _start(self, marks: Marks, copies: bool) -> list[Readout]:
        readouts = [
            Readout(marks, marks.pools[first // PAIRS], marks.labels[first : first + PAIRS])
            for first in range(0, len(marks.labels), PAIRS)
        ]
        for readout in readouts:
            self._unread.add(readout)
            marks.hold(readout)
            if copies:
                readout.copy = self._spare.pop() if self._spare else self._new_copy()
                self._record(readout.copy, readout.pool, 2 * len(readout.labels))
        return readouts

    @uninterrupted
    def _new_copy(self) -> _Copy:
        table = self._table
        if not self._command_pool:
            flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
            info = vk.VkCommandPoolCreateInfo(flags=flags, queueFamilyIndex=self._family)
            self._command_pool = table.create("vkCreateCommandPool", "VkCommandPool", info)
        commands, usage = allocate(table, self._command_pool), vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        self._copies.append(_Copy(commands, *self._handles.make_buffer(_BYTES, usage, ON_THE_HOST)))
        return self._copies[-1]

    def _record(self, copy: _Copy, pool: Any, count: int) -> None:
        table, (commands, buffer, _) = self._table, copy
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO
        table.call("vkBeginCommandBuffer", commands, ffi.new("VkCommandBufferBeginInfo*", (kind,)))
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        table.vkCmdCopyQueryPoolResults(commands, pool, 0, count, buffer, 0, 8, flags)
        barriers.record(table, commands, buffers=[BufferBarrier(TRANSFER_WRITE, HOST_READ, buffer)])
        table.call("vkEndCommandBuffer", commands)

    def read(self, readout: Readout) -> list[Timed]:
        """Call it once, when the submit is reached."""
        ticks = self._ticks(readout)
        pairs = zip(readout.labels, ticks[::2], ticks[1::2], strict=False)
        self._unread.discard(readout)
        readout.marks.let_go(readout)
        if readout.copy:
            self._spare.append(readout.copy)
        return [Timed(*label, start, end) for label, start, end in pairs]

    def _ticks(self, readout: Readout) -> list[int]:
        """Empty if the driver has no results."""
        table, count = self._table, 2 * len(readout.labels)
        if readout.copy:
            self._handles.allocator.invalidate(readout.copy.allocation)
            block, offset = readout.copy.allocation
            return list(ffi.cast("uint64_t*", block.address + offset)[0:count])
        ticks, flags = ffi.new("uint64_t[]", count), vk.VK_QUERY_RESULT_64_BIT
        queries = readout.pool, 0, count
        failed = table.vkGetQueryPoolResults(table.handle, *queries, 8 * count, ticks, 8, flags)
        return [] if failed else list(ticks)

    def free(self) -> None:
        if self._command_pool:
            self._table.vkDestroyCommandPool(self._table.handle, self._command_pool, NULL)
        for _, buffer, allocation in self._copies:
            self._handles.free_buffer(buffer, allocation)
        for readout in self._unread:
            readout.marks.let_go(readout)
