"""Makes the plan of each submit, and commits it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any, Protocol, TypeVar

from .._basics.interrupts import locked
from .._sync.counter import Counter, Moment
from .access import DECLARED, PROTECTED
from .plan import Plan
from .raw_work import RawWork
from .repeats import Repeat, Repeats
from .summary import Summaries, parts_of
from .tracked import Tracked, TrackedImage
from .tracker import Tracker

_Result = TypeVar("_Result")


class Planned(Protocol):
    """A command buffer."""

    def add_to_plan(self, plan: Plan, planner: Planner) -> None: ...


class Planner:
    """One for each device. Thread-safe, by the resources' lock.

    That lock is held from a plan's start until its commit, over the call of the driver. So a
    history names only submits that the driver has taken, and no wait that the library adds comes
    before its signal.
    """

    def __init__(self, lock: RLock, queues: Sequence[Counter]) -> None:
        self.raw = RawWork(queues)
        self._lock = lock
        self._repeats = Repeats()
        # The highest value of each other queue that a queue has waited for, since a wait covers
        # all later submits too.
        self._waited: dict[Counter, dict[Counter, int]] = defaultdict(dict)

    @locked
    def holding_lock(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        """Call the function under the resources' lock."""
        return function(*arguments)

    def plan(
        self, moment: Moment, batch: Sequence[Planned], waits_given: bool, on_behalf_of: object
    ) -> Plan:
        raw = self.raw
        while True:
            plan = Plan(moment, batch, waits_given, on_behalf_of)
            if raw.in_use:
                raw.begin(plan)
            for commands in batch:
                commands.add_to_plan(plan, self)
                plan.end_command_buffer()
            if not plan.stale:
                break
        if raw.in_use:
            raw.finish(plan)
        if plan.waits:
            waited = self._waited[plan.queue]
            plan.waits = {
                other: wait
                for other, wait in plan.waits.items()
                if other is not plan.queue and wait[0] > waited.get(other, 0)
            }
        return plan

    def plan_command_buffer(
        self, plan: Plan, tracker: Tracker, fixed: Repeats | None = None
    ) -> None:
        """A reusable command buffer brings repeats of its own."""
        key, summaries = (plan.queue, plan.waits_given), tracker.summaries
        repeat = (self._repeats if fixed is None else fixed)[key]
        for resource in repeat.skip_members(plan, summaries):
            self._plan_resource(plan, resource, summaries[resource], repeat, fixed is not None)
        for table in tracker.tables:
            repeat = table.repeats[key]
            for resource in repeat.skip_members(plan, table.summaries):
                if resource not in summaries:
                    summary = table.summaries[resource]
                    self._plan_resource(plan, resource, summary, repeat, fixed is not None)
        if tracker.has_raw_calls:
            self.raw.enter_raw_calls(plan)

    def _plan_resource(
        self, plan: Plan, resource: Tracked, summary: Any, repeat: Repeat, reusable: bool
    ) -> None:
        """The resource joins the `repeat` at the commit, if its use would need the same again."""
        if resource.destroyed and reusable:
            resource.check()
        if resource.repeats:
            _leave_repeats(plan, resource, summary, repeat)
        if isinstance(resource, TrackedImage):
            plan.enter_image(resource, summary)
            joins = all(part.layout == part.first_layout for part in parts_of(summary))
        elif resource.declared or not (resource.raw or summary.origin & DECLARED):
            plan.enter_buffer(resource, summary, False)
            joins = True
        else:
            plan.enter_buffer(resource, summary, self.raw.enter_undeclared(plan, resource, summary))
            joins = not summary.origin & PROTECTED
        if resource.holder is not None:
            joins &= resource.holder.admit(plan, resource, summary)
        # A resource joins its queue's repeat at its second submit, since many have no second.
        too_early = resource.never_submitted and repeat.fixed is None
        if joins and not (resource.destroyed or too_early):
            plan.joining[resource] = repeat, summary
        else:
            plan.joining.pop(resource, None)

    def commit(self, plan: Plan) -> None:
        """The driver has the submit. Twice is harmless, as Ctrl-C may cut the first call short."""
        queue, value = plan.moment
        for resource, state in plan.states.items():
            resource.state, resource.never_submitted = state, False
        for repeat, skipped in plan.repeated.items():
            repeat.submitted(value, skipped)
        for resource, (repeat, summary) in plan.joining.items():
            repeat.join(resource, summary)
        for resource, unseen in plan.declared.items():
            resource.unseen_uses, resource.declared = unseen, True
        for callback in plan.on_commit:
            callback()
        for other, (awaited, _) in plan.waits.items():
            self._waited[queue][other] = awaited
        if self.raw.in_use:
            self.raw.commit(plan)


def _leave_repeats(plan: Plan, resource: Tracked, summary: Summaries, repeat: Repeat) -> None:
    """The resource stays only if this use and all its repeats just read it, and this use belongs
    to a further repeat. Leaving changes the history, so a plan that has the resource goes stale."""
    repeats = resource.repeats
    if repeat in repeats or any(repeats.values()) or resource.is_changed_by(summary):
        if resource in plan.states:
            plan.stale = True
        for each in repeats:
            plan.stale |= resource in plan.repeated.get(each, ())
        resource.leave_repeats()
