"""What the library adds to one submit, and what the submit changes once the driver has it."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import Any

from .._basics.errors import UsageError
from .._sync.counter import Counter, Moment
from .._sync.uncollected import Destination
from . import runs
from .access import PROTECTED
from .barrier import ImageBarrier, Range
from .history import NO_HISTORY, History, extended
from .summary import Summaries, Summary
from .tracked import TRANSFER_DST_OPTIMAL, UNDEFINED, Tracked, TrackedImage
from .use import ANY, DISCARD

# The barrier in front of one command buffer: its source, its target, and its transitions.
Front = tuple[int, int, list[ImageBarrier]]


class Plan:
    """Each resource enters what its first use needs, and the state that it will be left in."""

    # Few submits have any of these.
    prerequisite: Callable[[], object] | None = None  # makes the submits that have to come first
    protected: Tracked | None = None  # a buffer with unseen uses: see `access.PROTECTED`
    without_zeros: Set[Tracked] = frozenset()  # new images that raw work may have written
    stale = False  # whether the plan rests on a repeat that has changed, and must be made again

    def __init__(
        self, moment: Moment, batch: Sequence[object], waits_given: bool, on_behalf_of: object
    ) -> None:
        self.queue = moment[0]
        self.moment = moment
        self.batch = batch  # the program's command buffers
        self.waits_given = waits_given  # whether the program has passed `wait=`
        self.on_behalf_of = on_behalf_of  # as in `Links`
        # The barrier in front of the command buffer that is being entered.
        self.source = self.target = 0
        self.transitions: list[ImageBarrier] = []
        # What the submit needs.
        self.fronts: list[Front] = []
        self.waits: dict[Counter, tuple[int, object]] = {}  # the value, and what it is for
        self.zeros: dict[Tracked, list[Range]] = {}  # new resources, and for an image which parts
        self.destinations: list[Destination] = []  # of its downloads
        # What the commit does.
        self.states: dict[Tracked, Any] = {}  # as `Tracked.state`
        self.declared: dict[Tracked, list[Moment]] = {}  # and the raw work that may have used each
        self.undeclared: list[Tracked] = []  # raw buffers that have a protected use
        self.on_commit: list[Callable[[], object]] = []
        self.repeated: dict[Any, Any] = {}  # by `Repeat`, the members it has used
        self.joining: dict[Tracked, tuple[Any, Summaries]] = {}  # with the `Repeat` that each joins

    def wait_for(self, queue: Counter, value: int, cause: object) -> None:
        if queue not in self.waits or self.waits[queue][0] < value:
            self.waits[queue] = value, cause

    def order(self, source: int, target: int) -> None:
        self.source |= source
        self.target |= target

    def submit_first(self, submit: Callable[[], object], queue: Counter, cause: object) -> None:
        """Ask for a submit of the library's own on `queue`, after which the plan is made again.

        The wait lets the checks for deadlocks refuse the program's submit before that happens.
        """
        self.prerequisite = self.prerequisite or submit
        self.wait_for(queue, queue.last, cause)

    def end_command_buffer(self) -> None:
        self.fronts.append((self.source, self.target, self.transitions))
        self.source = self.target = 0
        self.transitions = []

    def enter_buffer(self, buffer: Tracked, summary: Summary, rewritten: bool) -> None:
        """`rewritten` says that the submit stands for raw writes that came before it."""
        history = self.states.get(buffer, buffer.state)
        if zeros := buffer.wants_zeros and not history and not summary.overwrites:
            self.zeros[buffer] = []
        if history:
            self._order_after(history, summary, False, buffer)
        protected = zeros or bool(summary.origin & PROTECTED and not self.waits_given)
        self.states[buffer] = extended(history, summary, self.moment, zeros or rewritten, protected)

    def enter_image(self, image: TrackedImage, summary: Summaries) -> None:
        state, covered = self.states.get(image, image.state), 0
        for start, end, use in image.used(summary):
            state = runs.update(state, start, end, partial(self._enter_part, image, use))
            covered += end - start
        self.states[image] = image.joined(state, covered)
        if not image.declared:  # from its first tracked use on, the library knows its layout
            self.declared[image] = image.work_since_raw()
        if image in self.zeros:
            image.note_zeros(self, self.zeros[image])

    def _enter_part(
        self, image: TrackedImage, use: Summary, start: int, end: int, old: tuple[int, History]
    ) -> tuple[int, History]:
        layout, history = old
        transition = layout != use.first_layout
        if use.overwrites:
            layout = UNDEFINED
        elif image.wants_zeros and not history and image not in self.without_zeros:
            self.zeros.setdefault(image, []).extend(image.ranges(start, end))
            layout = TRANSFER_DST_OPTIMAL
        if transition:
            # An image that is only read is planned once for each table that has the image. Only
            # the first of those plans finds the transition, and the barriers of one call do not
            # chain. So that transition is ordered before all stages.
            target = use.first if use.write else ANY
            layouts = layout, use.first_layout
            self.transitions += image.barriers(start, end, DISCARD, target, *layouts)
        self._order_after(history, use, transition, image)
        if transition or use.write:  # a write follows all earlier uses, so it stands for them
            history = NO_HISTORY
        return use.layout, extended(history, use, self.moment, transition, False)

    def _order_after(
        self, history: History, summary: Summary, transition: bool, cause: object
    ) -> None:
        """Enter the waits, and the memory barrier, that a first use needs after this history."""
        writes = summary.write or transition
        for queue, (written, write, used, reads, _) in history.items():
            if queue is not self.queue:
                if value := used if writes else written:
                    self.wait_for(queue, value, cause)
            elif transition:
                pass  # the transition's own barrier follows all earlier work of the queue
            elif writes:
                self.order(write | reads, summary.first)
            elif write and summary.first & ~reads:
                self.order(write, summary.first)


class Reserved:
    """A `Holder` that lets in only the submits that are made on behalf of its resource."""

    def __init__(self, refusal: str) -> None:
        self._refusal = refusal  # with {} for the resource

    def admit(self, plan: Plan, resource: Tracked, summary: Summaries) -> bool:
        if plan.on_behalf_of is not resource:
            raise UsageError(self._refusal.format(resource))
        return False
