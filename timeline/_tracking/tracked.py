"""Buffers and images as tracking sees them: a state, and how a summary acts on that state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from .._sync.counter import Counter, Moment
from . import runs
from .access import DECLARED, PROTECTED, Access
from .barrier import ImageBarrier, Range
from .history import NO_HISTORY, History, extended, last_uses, latest, order_after, rounded
from .plan import Plan, Repeat
from .runs import Runs
from .summary import Summary, advance, performed
from .use import ANY, DISCARD

UNDEFINED, TRANSFER_DST_OPTIMAL = 0, 7  # VK_IMAGE_LAYOUT_*
_FEW_RUNS = 4
Step = tuple[Any, int, Sequence[ImageBarrier]]


class Tracked:
    """A resource that is tracked as a whole. Its state is one `History`.

    The state and the repeats change only under the resources' lock.
    """

    is_image = False
    destroyed: bool
    raw: bool  # whether the program has had the handle

    def __init__(self, wants_zeros: bool = False) -> None:
        self.state: Any = NO_HISTORY
        self.repeats: dict[Repeat, None] = {}
        self.declared = False  # whether the program has promised to declare all raw uses
        self.wants_zeros = wants_zeros  # whether it is filled with zeros ahead of its first use
        self.raw_since: dict[Counter, int] = {}  # each queue's last submit before it became raw
        self.before_declared: Sequence[Moment] = ()  # raw work that may have used it unseen

    # In a command buffer

    def step(self, summary: Any, access: Access, part: Range | None) -> Step:
        """Add a use to a summary, which starts as None. Changes nothing.

        Returns the new summary, the earlier uses that a memory barrier has to order before this
        use, and the layout transitions.
        """
        return *advance(summary, access), ()

    def performed(self, summary: Any) -> Any:
        return performed(summary)

    def parts(self, summary: Any) -> Iterable[Summary]:
        return (summary,)

    # At a submit

    def enter(self, summary: Any, plan: Plan) -> None:
        history = plan.states.get(self, self.state)
        zeros = self.wants_zeros and not history and not summary.overwrites
        if zeros:
            plan.fill_with_zeros(self)
        rewritten = zeros
        if not self.declared:
            if summary.origin & DECLARED:
                self._declare(plan)
                # This submit stands for the raw writes that it follows, even if it only reads.
                rewritten |= bool(plan.declared[self]) and not plan.waits_given
            elif self.raw and summary.origin & PROTECTED:
                plan.protected[self] = None
        protected = zeros or (summary.origin & PROTECTED and not plan.waits_given)
        # Buffers that are used alike share their histories, so most steps have been taken before.
        key = id(history), summary, rewritten, protected
        step = plan.steps.get(key)
        if step is None:
            order_after(history, summary, False, plan, self)
            new = extended(history, summary, plan.moment, rewritten, protected)
            step = plan.steps[key] = history, new
        plan.states[self] = step[1]

    def _declare(self, plan: Plan) -> None:
        """Raw work may have used the buffer so far, and nothing is known of that work."""
        plan.declared[self] = unseen = self.work_since_raw()
        if self.raw:
            for queue, value in unseen:
                if queue is plan.queue:
                    plan.order(ANY, ANY)
                elif not plan.waits_given:
                    plan.wait_for(queue, value, self)
            if plan.fronts:  # an earlier command buffer of this submit
                plan.order(ANY, ANY)

    def is_unused(self) -> bool:
        """Whether no submit has had a tracked use of it."""
        return not (self.declared or (self.state and not self.is_image))

    def declare(self, unseen: Sequence[Moment]) -> None:
        self.before_declared = unseen
        self.declared = True

    def work_since_raw(self) -> list[Moment]:
        return [(queue, queue.last) for queue, last in self.raw_since.items() if queue.last > last]

    def unseen_work(self) -> Sequence[Moment]:
        """The last submit of each queue that may have used it with no declaration."""
        return self.before_declared if self.declared else self.work_since_raw()

    # Repeats

    def is_changed_by(self, summary: Any) -> bool:
        return bool(summary.write or (summary.origin & DECLARED and not self.declared))

    def can_repeat(self, summary: Any) -> bool:
        """Whether `enter` would need the same again, if nothing else used the resource between."""
        protected = self.raw and not self.declared and summary.origin & PROTECTED
        return not (protected or self.destroyed)

    def catch_up(self, summary: Any, moment: Moment, waits_given: bool) -> None:
        """Enter in the history a submit that a repeat has kept out of it."""
        protected = summary.origin & PROTECTED and not waits_given
        self.state = extended(self.state, summary, moment, False, protected)

    def leave_repeats(self) -> None:
        for repeat in list(self.repeats):
            repeat.leave(self)

    def known_uses(self) -> list[Moment]:
        """The last submit of each queue that is known to use it. Under the resources' lock."""
        if self.repeats:
            self.leave_repeats()
        return last_uses(self.state)


class TrackedImage(Tracked):
    """A summary is runs of `Summary` or None, and the state is runs of (layout, history)."""

    is_image = True
    handle: Any

    def lay_out(self, aspects: int, levels: int, layers: int, layout: int) -> None:
        """For the constructor."""
        self._aspects, self._layers, self._count = aspects, layers, levels * layers
        self._round_at = _FEW_RUNS
        self.state = ((self._count, (layout, NO_HISTORY)),)

    def step(self, summary: Runs | None, access: Access, part: Range | None) -> Step:
        sources = 0
        transitions: list[ImageBarrier] = []

        def add(start: int, end: int, old: Summary | None) -> Summary:
            nonlocal sources
            new, source = advance(old, access)
            if old is None or old.layout == access.layout:
                sources |= source
            else:
                layouts = UNDEFINED if access.overwrites else old.layout, access.layout
                transitions.extend(self.barriers(start, end, source, access.use, *layouts))
            return new

        summary = summary or ((self._count, None),)
        for start, end in [(0, self._count)] if part is None else runs.spans(part, self._layers):
            summary = runs.update(summary, start, end, add)
        return summary, sources, transitions

    def performed(self, summary: Runs) -> Runs:
        return runs.update(summary, 0, self._count, lambda _, __, old: old and performed(old))

    def parts(self, summary: Runs) -> Iterable[Summary]:
        return (each for _, each in summary if each)

    def _used(self, summary: Runs) -> list[tuple[int, int, Summary]]:
        return [run for run in runs.within(summary, 0, self._count) if run[2]]

    def barriers(
        self, start: int, end: int, source: int, target: int, *rest: Any
    ) -> Iterator[ImageBarrier]:
        for part in runs.ranges(self._aspects, start, end, self._layers):
            yield ImageBarrier(source, target, self.handle, part, *rest)

    def enter(self, summary: Runs, plan: Plan) -> None:
        state, covered = plan.states.get(self, self.state), 0
        for start, end, use in self._used(summary):
            state = runs.update(state, start, end, partial(self._enter_part, use, plan))
            covered += end - start
        if len(state) > (_FEW_RUNS if 2 * covered > self._count else self._round_at):
            state = self._rounded(state)
        plan.states[self] = state
        if not self.declared:
            plan.declared[self] = self.work_since_raw()

    def _enter_part(
        self, use: Summary, plan: Plan, start: int, end: int, old: tuple[int, History]
    ) -> tuple[int, History]:
        layout, history = old
        transition = layout != use.first_layout
        if use.overwrites:
            layout = UNDEFINED
        elif self.wants_zeros and not history and self not in plan.without_zeros:
            plan.fill_with_zeros(self, runs.ranges(self._aspects, start, end, self._layers))
            layout = TRANSFER_DST_OPTIMAL
        if transition:
            # A command buffer that only reads an image has it planned once for each kind of read.
            # Only the first of those finds the transition, and the barriers of one call do not
            # chain. So that transition is ordered before all stages.
            target = use.first if use.write else ANY
            layouts = layout, use.first_layout
            plan.add_transitions(self.barriers(start, end, DISCARD, target, *layouts))
        order_after(history, use, transition, plan, self)
        if transition or use.write:  # a write follows all earlier uses, so it stands for them
            history = NO_HISTORY
        return use.layout, extended(history, use, plan.moment, transition, False)

    def _rounded(self, state: Runs) -> Runs:
        """Join the runs that differ only in finished submits. It visits every run, so a small use
        comes here only when the runs have doubled."""
        reached: dict[Counter, int] = {}
        state = runs.update(
            state, 0, self._count, lambda _, __, old: (old[0], rounded(old[1], reached))
        )
        self._round_at = max(_FEW_RUNS, 2 * len(state))
        return state

    def is_changed_by(self, summary: Runs) -> bool:
        return any(
            use.write or layout != use.first_layout
            for start, end, use in self._used(summary)
            for _, _, (layout, _) in runs.within(self.state, start, end)
        )

    def can_repeat(self, summary: Runs) -> bool:
        return not self.destroyed and all(u.layout == u.first_layout for u in self.parts(summary))

    def catch_up(self, summary: Runs, moment: Moment, waits_given: bool) -> None:
        def add(use: Summary, start: int, end: int, old: tuple[int, History]) -> Any:
            return old[0], extended(old[1], use, moment, False, False)

        for start, end, use in self._used(summary):
            self.state = runs.update(self.state, start, end, partial(add, use))

    def forget_contents(self) -> None:
        self.state = tuple((end, (UNDEFINED, history)) for end, (_, history) in self.state)

    def known_uses(self) -> list[Moment]:
        self.leave_repeats()
        return latest([moment for _, (_, history) in self.state for moment in last_uses(history)])
