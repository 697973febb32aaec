"""Buffers and images as tracking sees them: what the queues have done with each so far."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from .._lifetime import Child
from .._sync.counter import Counter, Moment
from . import runs
from .access import DECLARED, PROTECTED, Access
from .barrier import ImageBarrier, Range
from .history import NO_HISTORY, History, extended, last_uses, latest, rounded
from .pins import Pinnable
from .runs import Runs
from .summary import Summaries, Summary, advance

UNDEFINED, TRANSFER_DST_OPTIMAL = 0, 7  # VK_IMAGE_LAYOUT_*
_FEW_RUNS = 4


class Holder(Protocol):
    """Whoever has a resource that not just any submit may use: the host, a frame, CUDA, or one
    queue family."""

    def admit(self, plan: Any, resource: Tracked, summary: Summaries) -> bool:
        """Raise unless the `Plan` may use the resource, or add what the use needs to the plan.

        Says whether the holder need not be asked again when the queue repeats that use.
        """


class Membership(Protocol):
    """A `Repeat`, as its members see it."""

    def leave(self, resource: Tracked) -> None:
        """Bring the resource's history up to date, and plan its next use afresh."""


class Tracked(Pinnable, Child):
    """A resource that is tracked as a whole. Its state is one `History`.

    The state and the repeats change only under the resources' lock.
    """

    # These hide defaults of the base classes, which Python 3.11 looks up three times as slowly.
    __slots__ = ("awaits_unpinning", "destroyed", "handle", "holder", "number", "raw")

    serves = 0  # the uses that it was made for
    raw_since: Sequence[Moment] = ()  # each queue's last submit before the resource became raw
    unseen_uses: Sequence[Moment] = ()  # of a declared resource: the last that are in no history

    def __init__(self, wants_zeros: bool = False) -> None:
        Pinnable.__init__(self)
        self.destroyed = self.raw = self.awaits_unpinning = False
        self.number = 0
        self.state: Any = NO_HISTORY
        self.never_submitted = True
        self.repeats: dict[Membership, bool] = {}  # and whether each writes the resource
        self.holder: Holder | None = None
        self.declared = False  # whether the program has promised to declare all raw uses
        self.wants_zeros = wants_zeros  # whether it is filled with zeros ahead of its first use

    def refuse(self, use: int) -> None:
        """Raise, since it cannot serve this use."""

    def step(self, summary: Any, access: Access, part: Range | None) -> Step:
        """Add a use to a summary, which starts as None. Changes nothing."""
        return *advance(summary, access), ()

    def work_since_raw(self) -> list[Moment]:
        return [(queue, queue.last) for queue, last in self.raw_since if queue.last > last]

    def is_changed_by(self, summary: Any) -> bool:
        return bool(summary.write or (summary.origin & DECLARED and not self.declared))

    def note_repeated_use(self, summary: Any, moment: Moment, waits_given: bool) -> None:
        """Enter in the history a submit that a repeat has kept out of that history."""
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


# A resource, its use, and the part of an image, which is None for all of the image.
ResourceUse = tuple[Tracked, Access, Range | None]
# The new summary, the earlier uses that a memory barrier must order first, and the transitions.
Step = tuple[Summaries, int, Sequence[ImageBarrier]]


class TrackedImage(Tracked):
    """The state is runs of (layout, history)."""

    def lay_out(self, aspects: int, levels: int, layers: int, layout: int) -> None:
        """For the constructor."""
        self._aspects, self._layers, self.count = aspects, layers, levels * layers
        self._round_at = _FEW_RUNS
        self.state = ((self.count, (layout, NO_HISTORY)),)

    def step(self, summary: Summaries | None, access: Access, part: Range | None) -> Step:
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

        parts: Runs = summary if isinstance(summary, tuple) else ((self.count, summary),)
        for start, end in [(0, self.count)] if part is None else runs.spans(part, self._layers):
            parts = runs.update(parts, start, end, add)
        return parts[0][1] if len(parts) == 1 else parts, sources, transitions

    def used(self, summary: Summaries) -> list[tuple[int, int, Summary]]:
        """The start, the end and the summary of each run that has a use."""
        if isinstance(summary, Summary):
            return [(0, self.count, summary)]
        return [run for run in runs.within(summary, 0, self.count) if run[2]]

    def ranges(self, start: int, end: int) -> Iterator[Range]:
        return runs.ranges(self._aspects, start, end, self._layers)

    def barriers(
        self, start: int, end: int, source: int, target: int, old: int, new: int
    ) -> list[ImageBarrier]:
        ranges = self.ranges(start, end)
        return [ImageBarrier(source, target, self.handle, part, old, new) for part in ranges]

    def joined(self, state: Runs, covered: int) -> Runs:
        """Join the runs that differ only in finished submits, after a use of `covered` parts.

        That visits every run, so a small use does so only when the runs have doubled.
        """
        if len(state) <= (_FEW_RUNS if 2 * covered > self.count else self._round_at):
            return state
        reached: dict[Counter, int] = {}
        state = runs.update(
            state, 0, self.count, lambda _, __, old: (old[0], rounded(old[1], reached))
        )
        self._round_at = max(_FEW_RUNS, 2 * len(state))
        return state

    def note_zeros(self, plan: Any, parts: Sequence[Range]) -> None:
        """The `Plan` fills these parts with zeros, which not every queue can do."""

    def is_changed_by(self, summary: Summaries) -> bool:
        return any(
            use.write or layout != use.first_layout
            for start, end, use in self.used(summary)
            for _, _, (layout, _) in runs.within(self.state, start, end)
        )

    def note_repeated_use(self, summary: Summaries, moment: Moment, waits_given: bool) -> None:
        def add(use: Summary, start: int, end: int, old: tuple[int, History]) -> object:
            return old[0], extended(old[1], use, moment, False, False)

        for start, end, use in self.used(summary):
            self.state = runs.update(self.state, start, end, partial(add, use))

    def forget_contents(self) -> None:
        self.state = tuple((end, (UNDEFINED, history)) for end, (_, history) in self.state)

    def known_uses(self) -> list[Moment]:
        self.leave_repeats()
        moments = [moment for _, (_, history) in self.state for moment in last_uses(history)]
        return latest(moments)
