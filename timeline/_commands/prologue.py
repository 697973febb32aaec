"""The small command buffers that a plan puts around the program's: barriers and zeros."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from .._tracking.plan import Plan
from .._tracking.use import ANY, HOST_READ, TRANSFER_WRITE
from .internal_commands import InternalCommands
from .raw_commands import Commands
from .recording import Recording
from .suspended import moved_out_of_passes


class Prologues:
    """For one queue, under that queue's lock."""

    def __init__(self, begin: Callable[[], Recording], internal: InternalCommands) -> None:
        self._begin = begin
        self._internal = internal
        # A memory barrier names no resource, so one command buffer serves every submit.
        self._barrier = functools.cache(internal.record_barrier)

    def around(self, batch: Sequence[Commands], plan: Plan) -> list[Commands]:
        extended: list[Commands] = [self._zeros(plan)] if plan.zeros else []
        fronts = moved_out_of_passes(plan.fronts, batch) if len(batch) > 1 else plan.fronts
        for commands, (source, target, transitions) in zip(batch, fronts):  # noqa: B905
            if transitions:
                extended.append(front := self._begin())
                front.barrier(source, target, transitions)
            elif source:
                extended.append(self._barrier(source, target))
            extended.append(commands)
        if plan.protected:
            extended.append(self._barrier(ANY, ANY | HOST_READ))
        elif plan.host_reads:
            extended.append(self._barrier(plan.host_reads, HOST_READ))
        return extended

    def _zeros(self, plan: Plan) -> Recording:
        """They come first of all, since an earlier command buffer may write a buffer unseen."""
        recording = self._begin()
        for resource, parts in plan.zeros.items():
            resource.record_zeros(recording, parts)
        recording.barrier(TRANSFER_WRITE, ANY | HOST_READ)
        return recording

    def free(self) -> None:
        self._internal.free()
