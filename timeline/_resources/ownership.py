"""Queue family ownership transfers, for adopted resources with exclusive sharing.

A transfer needs a release on the old queue and then an acquire on the new. When a command buffer is
recorded, neither queue is known. So a submit that finds its resource with another family steps
aside, has both halves submitted by themselves, and tries again. It does so only after all its
checks, so a submit that is refused moves nothing.
"""

from __future__ import annotations

import threading
from functools import partial
from typing import cast

from .._basics.interrupts import locked, uninterrupted
from .._lifetime import inner_of
from .._submit.barriers import halves
from .._submit.logical import LogicalDevice
from .._submit.submitter import Submitter
from .._sync.links import Links
from .._tracking.history import latest
from .._tracking.plan import Plan
from .._tracking.summary import Summaries
from .._tracking.tracked import Tracked
from .buffer_state import BufferState
from .image_state import ImageState


class Ownership:
    """The `Holder` of one resource: the queue that has the resource. Thread-safe."""

    def __init__(self, logical: LogicalDevice, owner: Submitter | None) -> None:
        self._logical = logical
        self._lock = threading.RLock()
        self._owner = owner  # None until its first use
        self._moving = False  # while set, no submit may use it
        self._released_to: Submitter | None = None

    def admit(self, plan: Plan, resource: Tracked, summary: Summaries) -> bool:
        queue = self._logical.submitter_of(plan.queue)
        awaited = resource.unseen_uses  # the last half, in case this is another queue of its family
        if self._owner is None:
            plan.on_commit.append(partial(setattr, self, "_owner", queue))
        elif self._moving or self._owner.family.index != queue.family.index:
            move = partial(self._move, cast("BufferState | ImageState", resource), queue)
            plan.submit_first(move, self._owner.timeline, resource)
            awaited = [*resource.known_uses(), *awaited]  # the release will wait for these
        for other, value in awaited:
            plan.wait_for(other, value, resource)
        return False

    @uninterrupted
    @locked
    def _move(self, resource: BufferState | ImageState, queue: Submitter) -> None:
        """If either submit fails, the next call goes on from there."""
        assert self._owner is not None
        if self._released_to is None and self._owner.family.index != queue.family.index:
            self._moving = True
            self._submit_half(resource, self._owner, queue, "release")
            self._released_to = queue
        if taker := self._released_to:
            self._submit_half(resource, self._owner, taker, "acquire")
            self._owner, self._released_to = taker, None
        self._moving = False

    def _submit_half(
        self, resource: BufferState | ImageState, giver: Submitter, taker: Submitter, label: str
    ) -> None:
        acquires = label == "acquire"
        queue, families = taker if acquires else giver, (giver.family.index, taker.family.index)
        links = Links(queue.timeline)
        for moment in latest(self._logical.planner.holding_lock(resource.last_uses)):
            links.follow(moment, resource)
        half = [halves(whole, families)[acquires] for whole in resource.whole_barriers()]
        value = queue.submit_own(lambda own: half and own.barrier(0, 0, half), links, label)
        resource.unseen_uses = [(queue.timeline, value)]


def ownership_of(logical: LogicalDevice, concurrent: bool, queue: object) -> Ownership | None:
    """For a resource that is being adopted. None if no queue will have to hand it over."""
    owner = None if queue is None else inner_of(queue, Submitter, "queue", "a Queue")
    if owner is not None:
        owner.check_for(logical)
    return None if concurrent or len(logical.families) == 1 else Ownership(logical, owner)
