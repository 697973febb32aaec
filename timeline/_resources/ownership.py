"""Queue family ownership transfers, for adopted resources with exclusive sharing.

A transfer needs a release on the old queue and then an acquire on the new. When a command buffer is
recorded, neither queue is known. So a submit that finds its resource with another family steps
aside, has both halves submitted by themselves, and tries again. It does so only after all its
checks, so a submit that is refused moves nothing.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from .._basics.interrupts import locked, uninterrupted
from .._commands.barriers import OTHER_QUEUE
from .._commands.recording import Recording
from .._commands.submitter import Submitter
from .._device.logical import LogicalDevice
from .._device.queue import Queue
from .._lifetime import inner_of
from .._sync.counter import Moment
from .._sync.links import Links
from .._tracking.history import latest
from .._tracking.plan import Plan
from .._tracking.use import ANY
from .resource import ResourceState

# Records one half: the command buffer, the source and target uses, and the two families.
RecordHalf = Callable[[Recording, int, int, tuple[int, int]], None]


class Ownership:
    """Which queue has a resource. Thread-safe."""

    def __init__(
        self, resource: ResourceState, owner: Submitter | None, record_half: RecordHalf
    ) -> None:
        self.last_half: list[Moment] = []  # the resource has to outlive it
        self._resource = resource
        self._logical = resource.logical
        self._record_half = record_half
        self._lock = threading.RLock()
        self._owner = owner  # None until its first use
        self._moving = False  # while set, no submit may use it
        self._released_to: Submitter | None = None

    def require(self, plan: Plan) -> None:
        """Under the resources' lock."""
        queue = self._logical.submitter_of(plan.queue)
        if self._owner is None:
            plan.call_on_commit(functools.partial(setattr, self, "_owner", queue))
        elif self._moving or self._owner.family.index != queue.family.index:
            move = functools.partial(self._move_to, queue)
            plan.submit_first(move, self._owner.timeline, self._resource)
            for other, value in self._resource.known_uses():  # the release will wait for these
                plan.wait_for(other, value, self._resource)
        for other, value in self.last_half:  # in case this is a second queue of the family
            plan.wait_for(other, value, self._resource)

    @uninterrupted
    @locked
    def _move_to(self, queue: Submitter) -> None:
        """If either submit fails, the next call goes on from there."""
        assert self._owner is not None
        if self._released_to is None and self._owner.family.index != queue.family.index:
            self._logical.planner.holding_lock(self._start_moving)
            families = self._owner.family.index, queue.family.index
            self._submit(self._owner, "release", ANY, OTHER_QUEUE, families)
            self._released_to = queue
        if taker := self._released_to:
            families = self._owner.family.index, taker.family.index
            self._submit(taker, "acquire", OTHER_QUEUE, ANY, families)
            self._owner, self._released_to = taker, None
        self._moving = False

    def _start_moving(self) -> None:
        self._moving = True
        self._resource.leave_repeats()

    def _submit(self, queue: Submitter, label: str, *half: Any) -> None:
        links = Links(queue.timeline)
        for moment in latest(self._logical.planner.holding_lock(self._resource.known_uses)):
            links.follow(moment, self._resource)
        value = queue.submit_own(lambda commands: self._record_half(commands, *half), links, label)
        self.last_half = [(queue.timeline, value)]


def first_owner(logical: LogicalDevice, queue: Queue | None) -> Submitter | None:
    if queue is None:
        return None
    owner = inner_of(queue, Submitter, "queue", "a Queue")
    owner.check_for(logical)
    return owner
