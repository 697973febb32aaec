"""The library's half of a command buffer from `queue.record()`."""

from __future__ import annotations

from .._basics.interrupts import uninterrupted
from .plan import Plan, Resource
from .pool import CommandPool
from .recording import DISCARDED, RECORDING, Recording


class ReusableRecording(Recording):
    """For any number of submits. It keeps the resources that it declares from being dropped, but
    not from being destroyed: its submit is refused then."""

    reusable = True
    __slots__ = ("_kept", "_submitting")

    def __init__(self, pool: CommandPool) -> None:
        self._kept: list[Resource] = []
        self._submitting = False
        super().__init__(pool, info=pool.for_many_submits)

    def keeps(self, dropped: Resource) -> bool:
        if dropped not in self.uses:
            return False
        self._kept.append(dropped)
        return self.state is not DISCARDED  # looked at last: a later `destroy` sees the resource

    def enter(self, plan: Plan) -> None:
        self._submitting = True  # first: a thread that destroys a resource later sees this
        for resource, summary in self.uses.items():
            if resource.destroyed:
                resource.check()
            resource.enter(summary, plan)

    def submitted(self, value: int) -> None:
        self.value = value
        self._submitting = False
        self.stop_naming()

    def not_submitted(self) -> None:
        self._submitting = False

    def may_name(self, resource: Resource) -> bool:
        if resource in self.uses:  # until it has ended, a free would spoil its further commands
            return self._submitting or self.state is RECORDING
        return super().may_name(resource)

    @uninterrupted  # or its slot could be let go of while a submit is pending
    def destroy(self) -> None:
        super().destroy()
        kept, self._kept = self._kept, []
        self.pool.logical.dropped.update(dict.fromkeys(kept))
