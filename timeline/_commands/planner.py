"""Turns the uses of a submit into waits, and into small command buffers of barriers in front."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._basics.interrupts import locked
from .._sync.counter import Counter
from .._sync.links import Links
from .._tracking.use import HOST_READ
from . import barriers
from .internal_commands import InternalCommands
from .plan import Plan
from .pool import CommandPool
from .recording import Commands, RawCommands, Recording

_Result = TypeVar("_Result")


class Planner:
    """That of one queue. The planners of a device share the resources' lock.

    It is held from a plan's start until its commit, over the call of the driver. So a history
    names only submits that the driver has taken, and none of our waits comes before its signal.
    """

    def __init__(self, pool: CommandPool, lock: Any, planners: list[Planner]) -> None:
        # Transfers on other queues that all later work has to follow, each with its buffer.
        self.owed: dict[Counter, tuple[int, object]] = {}
        self._pool = pool
        self._timeline = pool.timeline
        self._lock = lock
        self._planners = planners
        self._waited: dict[Counter, int] = {}  # a wait covers all later submits of this queue
        self._internal_commands = InternalCommands(pool)
        self._recorded: dict[tuple[int, int], RawCommands] = {}  # one for each memory barrier

    @locked
    def holding_lock(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return function(*arguments)

    def enter(self, plan: Plan, batch: Sequence[Commands], links: Links | None) -> Links | None:
        """Fill the plan in. Returns the links with its waits added."""
        for commands in batch:
            commands.enter(plan)
            if plan.transitions:
                plan.add_front(self._transitions(plan))
            elif plan.source:
                plan.add_front(self._barrier(plan.source, plan.target))
            plan.batch.append(commands)
        if plan.host_reads:
            plan.batch.append(self._barrier(plan.host_reads, HOST_READ))
        if plan.undeclared is not None:
            self._order_transfer(plan, links)
        if self.owed:
            for queue, (value, cause) in self.owed.items():
                plan.wait_for(queue, value, cause)
        return self._link(plan, links) if plan.waits else links

    def _order_transfer(self, plan: Plan, links: Links | None) -> None:
        """Nothing is known of the buffer's other uses, so the submit stands between all others."""
        if len(self._planners) == 1 or (links is not None and links.waits_given):
            plan.undeclared = None  # its own barriers do, or the program orders it
        else:
            for queue, value in self._pool.logical.submitted():
                plan.wait_for(queue, value, plan.undeclared)

    def _link(self, plan: Plan, links: Links | None) -> Links | None:
        for queue, (value, cause) in plan.waits.items():
            if queue is not self._timeline and value > self._waited.get(queue, 0):
                links = links or Links(self._timeline)
                links.follow((queue, value), cause)
        return links

    def commit(self, plan: Plan) -> None:
        """The driver has the submit. Twice is harmless, as Ctrl-C may cut the first call short."""
        for resource, state in plan.states.items():
            resource.commit(state)
        if plan.waits:
            for queue, (value, _) in plan.waits.items():
                self._waited[queue] = max(value, self._waited.get(queue, 0))
            self.owed = {}
        if plan.undeclared is not None:
            for planner in self._planners:
                if planner is not self:
                    planner.owed[self._timeline] = plan.value, plan.undeclared

    def _transitions(self, plan: Plan) -> Recording:
        front = Recording(self._pool, may_wait=False)
        front.barrier(plan.source, plan.target, plan.transitions)
        return front

    def _barrier(self, source: int, target: int) -> RawCommands:
        recorded = self._recorded.get((source, target))
        if recorded is None:
            barrier = functools.partial(
                barriers.record, self._pool.table, source=source, target=target
            )
            recorded = self._recorded[source, target] = self._internal_commands.record(barrier)
        return recorded

    def free(self) -> None:
        self._internal_commands.free()
