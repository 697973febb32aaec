"""The small command buffers that a plan puts around the program's: barriers and zeros."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Protocol, cast

from .._basics.interrupts import uninterrupted
from .._memory.lending import Loan
from .._sync.counter import Counter
from .._tracking.barrier import Range
from .._tracking.plan import Plan
from .._tracking.use import ANY, HOST, TRANSFER_WRITE
from . import barriers
from .pool import CommandPool, Slot, allocate
from .raw_commands import Commands, RawCommands
from .recording import Recording
from .suspended import moved_out_of_passes


class Zeroable(Protocol):
    """A new buffer or image."""

    def record_zeros(self, recording: Recording, parts: Sequence[Range]) -> None:
        """Fill a buffer, or these parts of an image, leaving them as transfer targets."""

    def fill_now(self, preferred: Counter) -> object:
        """For a buffer: give it its zeros ahead of any plan."""


class Prologues:
    """For one queue, under that queue's lock."""

    def __init__(self, begin: Callable[[], Recording], pool: CommandPool) -> None:
        self._begin = begin
        self._pool = pool
        self._slot: Loan[Slot] | None = None  # its `VkCommandPool` has all of the barriers
        # A memory barrier names no resource, so one command buffer serves every submit.
        self.barrier = functools.cache(self._record_barrier)

    def around(self, batch: Sequence[Commands], plan: Plan) -> list[Commands]:
        extended: list[Commands] = [self._zeros(plan)] if plan.zeros else []
        fronts = moved_out_of_passes(plan.fronts, batch) if len(batch) > 1 else plan.fronts
        for commands, (source, target, transitions) in zip(batch, fronts):  # noqa: B905
            if transitions:
                extended.append(front := self._begin())
                front.barrier(source, target, transitions)
            elif source:
                extended.append(self.barrier(source, target))
            extended.append(commands)
        if plan.protected:
            extended.append(self.barrier(ANY, ANY | HOST))
        return extended

    def _zeros(self, plan: Plan) -> Recording:
        """They come first of all, since an earlier command buffer may write a buffer unseen."""
        recording = self._begin()
        for resource, parts in plan.zeros.items():
            cast(Zeroable, resource).record_zeros(recording, parts)
        recording.barrier(TRANSFER_WRITE, ANY)
        return recording

    @uninterrupted
    def _record_barrier(self, source: int, target: int) -> RawCommands:
        table = self._pool.timeline.logical.table
        self._slot = self._slot or self._pool.lend(None, may_wait=False)
        handle = allocate(table, self._slot.item.pool[0])
        table.call("vkBeginCommandBuffer", handle, self._pool.for_many_submits)
        barriers.record(table, handle, source, target)
        table.call("vkEndCommandBuffer", handle)
        return RawCommands(handle, ends_for_host=bool(target & HOST))
