"""Turns the uses of a submit into waits, and into small command buffers of barriers in front."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._driver.errors import UsageError
from .._driver.interrupts import locked
from .._sync.counter import Counter
from .._sync.links import Links
from . import barriers
from .plan import Plan
from .pool import CommandPool
from .recorded import Recorder
from .recording import Commands, Recording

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
        self._recorder = Recorder(pool)
        self._recorded: dict[tuple[int, int], int] = {}  # a command buffer for each memory barrier
        self._fronts: list[Recording] = []  # those of the submit that is being made

    @locked
    def holding_lock(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return function(*arguments)

    def enter(self, plan: Plan, together: Sequence[Commands], links: Links | None) -> list[int]:
        """Fill the plan in. Returns the command buffers to submit."""
        if links is not None:
            plan.on_behalf_of = links.on_behalf_of
        addresses = []
        for commands in together:
            if commands.releases:
                self._follow_releases(plan, commands, together)
            for resource, summary in commands.uses.items():
                if resource.destroyed and commands.reusable:
                    resource.check()
                resource.enter(summary, plan)
            if plan.source or plan.transitions:
                addresses.append(self._front(*plan.take_barrier()))
            addresses.append(commands.address)
        if plan.undeclared is not None:
            if links is not None and links.waits_given:
                plan.undeclared = None  # the program orders this transfer itself
            else:
                for queue, value in self._pool.context.submitted():
                    plan.wait_for(queue, value, plan.undeclared)
        if self.owed:
            for queue, (value, cause) in self.owed.items():
                plan.wait_for(queue, value, cause)
        return addresses

    def link(self, plan: Plan, links: Links | None) -> Links | None:
        """Add the plan's waits, but for those that this queue has made already."""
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
        while self._fronts:
            self._fronts[-1].submitted(plan.value)
            self._fronts.pop()

    def cancel(self) -> None:
        while self._fronts:
            self._fronts.pop().destroy()

    def _follow_releases(
        self, plan: Plan, commands: Commands, together: Sequence[Commands]
    ) -> None:
        earlier = together[: together.index(commands)]
        for release in commands.releases:
            if release in earlier:
                continue
            if not release.value:
                raise UsageError(
                    f"{commands} takes over a resource from {release}, which must be submitted "
                    "first (VUID-vkQueueSubmit2-commandBuffer-03879)"
                )
            plan.wait_for(release.pool.timeline, release.value, None)

    def _front(self, source: int, target: int, transitions: Sequence[barriers.ImageBarrier]) -> int:
        if transitions:
            front = Recording(self._pool, may_wait=False)
            self._fronts.append(front)
            front.barrier(source, target, transitions)
            front.end()
            return front.address
        address = self._recorded.get((source, target))
        if address is None:
            table = self._pool.context.table
            barrier = functools.partial(barriers.record, table, source=source, target=target)
            address = self._recorded[source, target] = self._recorder.record(barrier)
        return address

    def free(self) -> None:
        self._recorder.free()
