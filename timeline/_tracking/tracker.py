"""The uses of one command buffer, and the barriers between them.

A use reaches the tracker in one of three ways. A command that is illegal inside a pass *performs*
its uses, and may record a barrier. `commands.use` *declares* a use ahead of its command. A bind or
a draw *binds* a resource, and never records a barrier, since a raw call may have begun a pass.

Raw calls are the reason for most of the rest. A raw call may use any raw resource, and may begin a
pass in which a bind cannot have its barrier any more. So before a raw call, one barrier orders the
performed uses before everything.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .._basics.errors import UsageError
from .access import BOUND, PROTECTED, Access
from .barrier import ImageBarrier, Range
from .plan import Plan
from .planner import Planner
from .repeats import FixedReads, FixedUses, FixedWrites
from .summary import advance
from .tracked import Tracked
from .use import ANY, COMPUTE_WRITE, INDIRECT_READ, VERTEX_READ, name_of

# A resource, its use, and the part of an image, which is None for all of the image.
ResourceUse = tuple[Any, Access, Range | None]
RecordBarrier = Callable[[int, int, Sequence[ImageBarrier]], object]
_SHADER_WRITE = COMPUTE_WRITE | ANY
_DRAW_READS = VERTEX_READ | INDIRECT_READ


class Tracker:
    """One thread at a time may use it. Other threads only ask `uses`."""

    __slots__ = (
        "_announced", "_barrier", "_bound", "_declared", "_dispatched", "_fixed", "_interrupted",
        "_ordered", "_pass_is_ordered", "_raw_calls_unordered", "_shader_writes", "_unordered",
        "_unready", "_unseen", "_upload_ends", "_used", "after_raw_call", "escaped", "in_pass",
        "reads", "summaries",
    )  # fmt: skip

    def __init__(self, barrier: RecordBarrier, unseen: set[Tracked]) -> None:
        # A whole resource that has only been read, in one layout, is in `reads` and has no summary.
        self.reads: dict[Access, set[Tracked]] = defaultdict(set)
        self.summaries: dict[Tracked, Any] = {}
        self.after_raw_call = False  # whether a further raw call needs no step here
        self.escaped = False  # whether the program has the bare handle, for raw calls at any time
        self.in_pass = False  # whether a pass is known to be open
        self._barrier = barrier
        self._unseen = unseen  # see `Planner.unseen`
        self._fixed: tuple[FixedUses, ...] = ()
        self._used = self._declared = self._bound = 0  # all the uses so far, and two kinds of them
        self._announced: set[Tracked] = set()  # whose summaries have an announced write
        self._unordered: set[Tracked] = set()  # with a performed use since the last raw call
        self._ordered: set[Tracked] = set()  # whose last use is ordered before everything
        self._unready: set[Tracked] = set()  # bound, and in need of a barrier before the next pass
        self._raw_calls_unordered = False  # whether there is no full barrier after the last one
        self._pass_is_ordered = False  # whether a full barrier stands in front of the open pass
        self._upload_ends: dict[Tracked, int] = {}
        # For loops of raw dispatches: the declared writes, and those that a command has come after.
        self._shader_writes: dict[Tracked, ResourceUse] = {}
        self._interrupted: set[Tracked] = set()
        self._dispatched = False  # whether there is no barrier after the last raw dispatch

    def uses(self, resource: Tracked) -> bool:
        return resource in self.summaries or any(
            resource in resources for resources in self.reads.copy().values()
        )

    def resources(self) -> Iterator[Tracked]:
        yield from self.summaries
        for resources in self.reads.values():
            yield from resources

    # Commands outside a pass

    def perform(self, uses: Sequence[ResourceUse]) -> None:
        """Record the barrier that a command needs. No two uses may be of the same memory."""
        if self._upload_ends:
            self._upload_ends = {}
        self._perform(uses)

    def upload(self, buffer: Tracked, access: Access, start: int, end: int) -> None:
        """Uploads that follow each other upwards through a buffer need no barrier between them."""
        if self._upload_ends.get(buffer, math.inf) > start or self.escaped:
            self._perform(((buffer, access, None),))
        self._upload_ends[buffer] = end

    def _perform(self, uses: Sequence[ResourceUse]) -> None:
        if self.escaped:
            self.note_raw_call()
        self.after_raw_call = False
        source, target, transitions = self._add(uses)
        for resource, _, _ in uses:
            self._unordered.add(resource)
        if self._raw_calls_unordered and self._unseen:
            for resource, access, _ in uses:
                if access.origin & PROTECTED and resource in self._unseen:
                    source = target = ANY
                    self._raw_calls_unordered = False
        if source or transitions:
            self._record(source, target, transitions)

    def _add(self, uses: Iterable[ResourceUse]) -> tuple[int, int, list[ImageBarrier]]:
        """Enter the uses, and return the barrier that they need."""
        summaries = self.summaries
        source = target = 0
        transitions: list[ImageBarrier] = []
        for resource, access, part in uses:
            self._used |= access.use
            summary = summaries.get(resource)
            if summary is None:
                if access.only_reads and (not access.layout or self._stays(resource, access, part)):
                    self.reads[access].add(resource)
                    continue
                summary = self._take_from_reads(resource)
            if access.layout:
                summaries[resource], earlier, moves = resource.step(summary, access, part)
                transitions += moves
            else:
                summaries[resource], earlier = advance(summary, access)
            if earlier:
                source |= earlier
                target |= access.use
        return source, target, transitions

    def _stays(self, image: Tracked, access: Access, part: Range | None) -> bool:
        """Whether a read is of the whole image, in the layout of all its reads so far."""
        return part is None and not any(
            image in images for other, images in self.reads.items() if other.layout != access.layout
        )

    def _summary_of_reads(self, resource: Tracked) -> Any:
        summary = None
        for access, resources in self.reads.items():
            if resource in resources:
                summary, _, _ = resource.step(summary, access, None)
        return summary

    def _take_from_reads(self, resource: Tracked) -> Any:
        summary = self._summary_of_reads(resource)
        if summary is not None:
            self.summaries[resource] = summary  # first, so that `uses` never misses the resource
            for resources in self.reads.values():
                resources.discard(resource)
        return summary

    def _record(self, source: int, target: int, transitions: Sequence[ImageBarrier] = ()) -> None:
        if source & _SHADER_WRITE and target & _SHADER_WRITE:
            self._dispatched = False
        self._barrier(source, target, transitions)

    # Declarations

    def declare(self, uses: Sequence[ResourceUse]) -> None:
        """Record the barrier now. Each resource must be among the uses only once."""
        if self.in_pass:
            for resource, access, part in uses:
                summary = self.summaries.get(resource) or self._summary_of_reads(resource)
                _, source, transitions = resource.step(summary, access, part)
                if source or transitions:
                    raise _needs_a_barrier(resource, access)
        self.after_raw_call = False
        self._upload_ends = {}
        source, target, transitions = self._add(uses)
        for use in uses:
            resource, access, _ = use
            self._declared |= access.use
            if resource in self.summaries:
                self._announced.add(resource)
                self._unordered.discard(resource)
                self._ordered.discard(resource)
                self._interrupted.discard(resource)
                if not access.layout:
                    self._note_readiness(resource)
                if access.use & _SHADER_WRITE:
                    self._shader_writes[resource] = use
                elif not self._is_announced(resource):
                    self._shader_writes.pop(resource, None)
        if source or transitions:
            self._record(source, target, transitions)

    def _note_readiness(self, buffer: Tracked) -> None:
        summary = self.summaries[buffer]
        if summary.write and summary.bound & _DRAW_READS & ~summary.reads:
            self._unready.add(buffer)
        else:
            self._unready.discard(buffer)

    def _is_announced(self, resource: Tracked) -> bool:
        return any(part.announced for part in resource.parts(self.summaries[resource]))

    def declare_reads(self, resources: set[Any], access: Access) -> list[ResourceUse]:
        """Enter at once the reads that need no barrier. Returns the rest, for `declare`."""
        rest = self.summaries.keys() & resources
        if access.layout:
            for other, images in self.reads.items():
                if other.layout != access.layout:
                    rest |= images & resources
        self._used |= access.use
        self._declared |= access.use
        self.reads[access] |= resources - rest if rest else resources
        return [(resource, access, None) for resource in rest]

    # Binds and draws

    def bind(self, resource: Tracked, access: Access) -> None:
        """Add a buffer's use by the draws that follow."""
        summary = self.summaries.get(resource)
        if summary is None:
            self.reads[access].add(resource)
            return
        summary, source = advance(summary, access)
        if source and resource not in self._ordered:
            if not self.in_pass:
                self._unready.add(resource)
            elif not self._pass_is_ordered:
                raise _needs_a_barrier(resource, access)
        self.summaries[resource] = summary
        self._bound |= access.use

    def before_pass(self, resumes: bool) -> None:
        """The draws of earlier passes are ordered too, unless their uses were declared."""
        if not resumes:  # Vulkan forbids a barrier between the halves of a suspended pass
            for access in self.reads:
                if access.origin & BOUND:
                    self._bound |= access.use
            always = bool(self._unready or self._bound & ~self._declared)
            self._pass_is_ordered = self.order_performed(always)
        self.note_raw_call()

    def enter_pass(self) -> None:
        self.in_pass = not self.escaped
        self.after_raw_call = False  # any raw call may be the end of the pass

    def end_pass(self) -> None:
        self.in_pass = False
        self.note_raw_call()

    # Raw calls

    def escape(self) -> None:
        self.before_raw_call()
        self.escaped = True
        self.in_pass = False  # the pass may end unseen

    def order_performed(self, always: bool = False) -> bool:
        """Order the performed uses before everything. Says whether that took a barrier."""
        unordered = self._unordered
        needed = always or any(map(self._may_be_used_undeclared, unordered))
        if needed:
            self._record(self._used | self._bound, ANY)
            self._ordered |= unordered
            self._unready.clear()
        elif unordered:
            self._ordered -= unordered
        if unordered:
            self._interrupted |= self._shader_writes.keys() & unordered
            unordered.clear()
        return needed

    def _may_be_used_undeclared(self, resource: Tracked) -> bool:
        if resource.is_image:  # a raw use of an image needs a layout, so it is always declared
            return False
        summary = self.summaries.get(resource)
        return not resource.declared or (summary is not None and summary.seen_write)

    def note_raw_call(self) -> None:
        """A command that may make any declared use is about to be recorded."""
        if self._announced:
            for resource in self._announced:
                self.summaries[resource] = resource.performed(self.summaries[resource])
            self._announced.clear()
        if self._upload_ends:
            self._upload_ends = {}
        self._raw_calls_unordered = True
        self.after_raw_call = not (self.in_pass or self._unordered)

    def before_raw_call(self) -> None:
        if self._unordered:
            self.order_performed()
        self.note_raw_call()

    def before_raw_dispatch(self, arguments: Sequence[ResourceUse] = ()) -> None:
        """A declared write of a shader holds for every later dispatch with a raw pipeline."""
        if self._shader_writes:
            self._interrupted |= self._shader_writes.keys() & self._unordered
            if self._interrupted:
                self.declare([self._shader_writes[each] for each in self._interrupted])
        if self._unordered:
            self.order_performed()
        if arguments:
            self.perform(arguments)
        if self._dispatched and self._declared & _SHADER_WRITE:
            self._record(COMPUTE_WRITE, COMPUTE_WRITE | INDIRECT_READ)
        self._dispatched = True
        self.note_raw_call()

    # Submits

    def enter(self, plan: Plan, planner: Planner) -> None:
        if self._fixed:
            for uses in self._fixed:
                uses.enter(plan)
            return
        for resource, summary in self.summaries.items():
            plan.enter(resource, summary)
        for access, resources in self.reads.items():
            planner.recent_reads(plan.queue, access, plan.waits_given).enter(plan, resources)

    def fix(self) -> None:
        """The command buffer has ended, and will be submitted again."""
        if not self._fixed:
            reads = [FixedReads(*each) for each in self.reads.items()]
            self._fixed = FixedWrites(self.summaries), *reads

    def close(self) -> None:
        """The command buffer will not be submitted again. Under the resources' lock."""
        for uses in self._fixed:
            uses.close()


def _needs_a_barrier(resource: Tracked, access: Access) -> UsageError:
    return UsageError(
        f"{resource} needs a barrier before {name_of(access.use)}, and no barrier can be recorded "
        "inside a render pass: give the resource to commands.use() before the pass begins"
    )
