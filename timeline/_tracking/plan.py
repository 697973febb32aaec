"""What the library adds to one submit, and what the submit changes once the driver has it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence, Set
from typing import Any, Protocol

from .._sync.counter import Counter, Moment
from .._sync.uncollected import Destination
from .barrier import ImageBarrier, Range

# The barrier in front of one command buffer: its source, its target, and its transitions.
Front = tuple[int, int, list[ImageBarrier]]
_NONE: frozenset[Any] = frozenset()


class Plan:
    """Each resource enters what its first use needs, and the state that it will be left in."""

    __slots__ = (
        "batch", "declared", "destinations", "first", "fronts", "host_reads", "joining", "moment",
        "on_behalf_of", "on_commit", "protected", "queue", "refuses_destroyed", "repeats", "source",
        "stale", "states", "steps", "target", "transitions", "waits", "waits_given",
        "without_zeros", "zeros",
    )  # fmt: skip

    def __init__(
        self, moment: Moment, batch: Sequence[object], waits_given: bool, on_behalf_of: object
    ) -> None:
        self.queue = moment[0]
        self.moment = moment
        self.batch = batch  # the program's command buffers
        self.waits_given = waits_given  # whether the program has passed `wait=`
        self.on_behalf_of = on_behalf_of  # as in `Links`
        self.refuses_destroyed = False  # set while a reusable command buffer is entered
        # The barrier in front of the command buffer that is being entered.
        self.source = self.target = 0
        self.transitions: list[ImageBarrier] = []
        # The buffers' histories before and after that command buffer. Keeping the history from
        # before keeps its `id`, which is part of the key, from being reused.
        self.steps: dict[object, tuple[Any, Any]] = {}
        # What the submit needs.
        self.fronts: list[Front] = []
        self.waits: dict[Counter, tuple[int, object]] = {}  # the value, and what it is for
        self.zeros: dict[Any, list[Range]] = {}  # new resources, and for an image which parts
        self.protected: dict[Any, None] = {}  # buffers with unseen uses: see `access.PROTECTED`
        self.host_reads = 0  # the writes that the host will read from mapped memory
        self.destinations: list[Destination] = []  # of its downloads
        self.first: Callable[[], object] | None = None  # submits that have to be made before
        # What the commit does.
        self.states: dict[Any, Any] = {}
        self.without_zeros: Set[Any] = _NONE  # new images that raw work may have written
        self.declared: dict[Any, list[Moment]] = {}  # and the raw work that may have used each
        self.repeats: dict[Repeat, list[Collection[Any]]] = {}  # and the resources of each use
        self.joining: dict[Any, Repeat] = {}
        self.on_commit: tuple[Callable[[], object], ...] = ()
        self.stale = False  # whether it rests on a repeat that has changed, and must be made again

    def wait_for(self, queue: Counter, value: int, cause: object) -> None:
        if queue not in self.waits or self.waits[queue][0] < value:
            self.waits[queue] = value, cause

    def order(self, source: int, target: int) -> None:
        self.source |= source
        self.target |= target

    def add_transitions(self, transitions: Iterable[ImageBarrier]) -> None:
        self.transitions += transitions

    def fill_with_zeros(self, resource: object, parts: Iterable[Range] = ()) -> None:
        self.zeros.setdefault(resource, []).extend(parts)

    def give_up_zeros(self, images: set[Any]) -> None:
        self.without_zeros = images | self.without_zeros

    def show_to_host(self, write: int) -> None:
        self.host_reads |= write

    def submit_first(self, submit: Callable[[], object], queue: Counter, cause: object) -> None:
        """Ask for a submit of the library's own on `queue`, after which the plan is made again.

        The wait lets the checks for deadlocks refuse the program's submit before that happens.
        """
        self.first = self.first or submit
        self.wait_for(queue, queue.last, cause)

    def call_on_commit(self, callback: Callable[[], object]) -> None:
        self.on_commit += (callback,)

    def end_command_buffer(self) -> None:
        self.fronts.append((self.source, self.target, self.transitions))
        self.source = self.target = 0
        self.transitions = []
        self.steps.clear()

    def enter(self, resource: Any, summary: Any, repeat: Repeat | None = None) -> None:
        """Plan one resource's summary. The resource joins the `repeat` at the commit, if it can."""
        if resource.destroyed and self.refuses_destroyed:
            resource.check()
        if resource.repeats:
            self._end_repeats(resource, summary, repeat)
        resource.enter(summary, self)
        if repeat is not None and resource.can_repeat(summary):
            self.joining[resource] = repeat
        elif self.joining:
            self.joining.pop(resource, None)

    def _end_repeats(self, resource: Any, summary: Any, repeat: Repeat | None) -> None:
        """Only shared repeats of reads outlast another read."""
        exclusive = next(iter(resource.repeats)).exclusive or (repeat and repeat.exclusive)
        if exclusive or resource.is_changed_by(summary):
            if resource in self.states or not self.repeats.keys().isdisjoint(resource.repeats):
                self.stale = True
            resource.leave_repeats()


class Repeat(Protocol):
    """A use that one queue makes of many resources again and again. See `repeats.py`."""

    exclusive: bool  # whether it may write them, so that any other use of one ends the repeat

    def join(self, resource: Any) -> None:
        """The resource's history now holds this use."""

    def leave(self, resource: Any) -> None:
        """Bring the resource's history up to date, and plan its next use afresh."""

    def submitted(self, value: int, resources: Collection[Any]) -> None:
        """The use has been made of these resources. Twice is harmless."""
