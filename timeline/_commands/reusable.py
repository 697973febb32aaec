"""The library's half of a command buffer from `queue.record()`."""

from __future__ import annotations

import math
from typing import Any

from .._basics.interrupts import uninterrupted
from .._sync.timelines import QueueTimeline
from .._tracking.planner import Planner
from .._tracking.tracker import Tracker
from .family import QueueFamily
from .pins import Pins
from .pool import CommandPool
from .recording import DISCARDED, ENDED, Recording
from .resource import Resource


class ReusableRecording(Recording):
    """For any number of submits. It keeps the resources that it uses from being dropped, but not
    from being destroyed: its submit is refused then."""

    reusable = True
    __slots__ = ("_fixed", "_planner")

    def __init__(
        self,
        timeline: QueueTimeline,
        family: QueueFamily,
        pool: CommandPool,
        pins: Pins,
        planner: Planner,
        public: object,
    ) -> None:
        self._planner = planner
        self._fixed = False  # whether all of its first submit has been noted
        super().__init__(timeline, family, pool, pins, planner, public)

    def _enlist(self) -> None:
        self._pins.add_reusable(self)

    def touch(self) -> None:
        super().touch()
        self._pins.note_reusable_command(self.health.tick())

    def needs(self, destroyed: Resource) -> bool:
        return self.state is not ENDED and super().needs(destroyed)  # its submit is refused anyway

    def note_destroyed(self, resource: Resource) -> None:
        """Its next submit finds that out."""

    def submitted(self, value: int) -> None:
        self.value = value
        if not self._fixed:
            self._fix()

    def _fix(self) -> None:
        """The first submit has ended it, so not even its bare handle takes more commands."""
        if self.named_until == math.inf:
            self.named_until = self.health.tick()
            self._pins.note_reusable_command(self.named_until)
        self.tracker.fix()
        resource: Any
        for resource in self.tracker.resources():
            resource.keepers[self] = None
        self._pins.note_ended(self)
        self._let_go_of_held()
        self._fixed = True

    @uninterrupted  # or its slot could be let go of while a submit is pending
    def destroy(self) -> None:
        if self.state is DISCARDED:
            return
        slot, tracker = self._slot, self.tracker
        super().destroy()
        self._pins.remove_reusable(self)
        if self.value:
            # A job holds the slot for as long as the GPU may be using it.
            self.parent.frees.add(self.last_submit(), [slot].clear)
            self.parent.frees.add((), lambda: self._planner.holding_lock(self._forget, tracker))

    def _forget(self, tracker: Tracker) -> None:
        tracker.close()
        resource: Any
        for resource in tracker.resources():
            resource.keepers.pop(self, None)
