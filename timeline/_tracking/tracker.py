"""The barriers between the commands of one command buffer.

A use reaches the tracker in one of three ways. A command that is illegal inside a pass *performs*
its uses, and may record a barrier. `commands.use` *declares* a use ahead of its command. A bind or
a draw *binds* a resource, and never records a barrier, since a raw call may have begun a pass.

Raw calls are the reason for most of the rest. A raw call may use any raw resource, and may begin a
pass in which a bind cannot have its barrier any more. So before a raw call, one barrier orders the
performed uses before everything.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._basics.errors import UsageError
from .access import BOUND, PROTECTED, Access, ResourceUse, performed_access
from .barrier import ImageBarrier
from .combine import NO_USES, ShaderUses
from .repeats import FixedReads
from .tracked import Tracked
from .use import ANY, COMPUTE_WRITE, GRAPHICS_SHADERS, INDIRECT_READ, VERTEX_READ, name_of
from .uses import Uses

RecordBarrier = Callable[[int, int, Sequence[ImageBarrier]], object]
_SHADER_WRITE = COMPUTE_WRITE | ANY
_DRAW_READS = VERTEX_READ | INDIRECT_READ
_ENDED = ShaderUses([], (), NO_USES.names)  # in place of a binding that a pass has ended
_SOME_BUFFER = Tracked()  # stands for the reads that were added as sets
INDICES = 1  # the bit of the index buffer in `Tracker.unbound`


@functools.cache
def vertex_buffers(first: int, count: int) -> int:
    """Their bits in `Tracker.unbound`."""
    return (2 << int(count)) - 2 << int(first)


class Tracker(Uses):
    __slots__ = (
        "_announced",
        "_barrier",
        "_bound",
        "_declared",
        "_dispatched",
        "_interrupted",
        "_may_be_in_pass",
        "_ordered",
        "_pass_is_ordered",
        "_raw_calls_unordered",
        "_shader_writes",
        "_unordered",
        "_unready",
        "_unseen",
        "_upload_ends",
        "after_raw_call",
        "compute",
        "compute_pipeline",
        "escaped",
        "graphics",
        "has_raw_calls",
        "in_pass",
        "rebind",
        "unbound",
        "undispatched",
    )  # fmt: skip

    def __init__(self, barrier: RecordBarrier, unseen: set[Tracked]) -> None:
        Uses.__init__(self)
        self.after_raw_call = False  # whether a further raw call needs no step here
        self.escaped = False  # whether the program has the bare handle, for raw calls at any time
        self.has_raw_calls = False  # whether any command so far may have used a resource unseen
        self.in_pass = False  # whether a pass is known to be open
        # What `commands.bind` has given the next dispatches and draws. None for a raw pipeline.
        self.compute: ShaderUses | None = None
        self.compute_pipeline: Any = None
        self.undispatched: set[ShaderUses] = set()  # the binds that no dispatch has followed
        self.graphics: ShaderUses | None = None
        self.rebind = False  # whether a draw has to look at `graphics` again
        self.unbound = 0  # the index and vertex buffers that are known to be missing, as bits
        self._barrier = barrier
        self._unseen = unseen  # see `Planner.unseen`
        self._declared = self._bound = 0  # two kinds of the uses so far
        self._announced: set[Tracked] = set()  # whose summaries have an announced write
        self._unordered: set[Tracked] = set()  # with a performed use since the last raw call
        self._ordered: set[Tracked] = set()  # whose last use is ordered before everything
        self._unready: set[Tracked] = set()  # bound, and in need of a barrier before the next pass
        self._raw_calls_unordered = False  # whether there is no full barrier after the last one
        self._may_be_in_pass = False
        self._pass_is_ordered = False  # whether a full barrier stands in front of the open pass
        self._upload_ends: dict[Tracked, int] = {}
        # For loops of raw dispatches: the declared writes, and those that a command has come after.
        self._shader_writes: dict[Tracked, ResourceUse] = {}
        self._interrupted: set[Tracked] = set()
        self._dispatched = False  # whether there is no barrier after the last raw dispatch

    def has(self, resource: Tracked) -> bool:
        """What is bound for dispatches counts, even before the first of them."""
        for bound in self.undispatched.copy():
            if resource in bound.resources:
                return True
            if any(resource in table.resources for table in bound.tables):
                return True
        return super().has(resource)

    # Commands outside a pass

    def upload(self, buffer: Tracked, access: Access, start: int, end: int) -> None:
        """Uploads that follow each other upwards through a buffer need no barrier between them."""
        ends = self._upload_ends
        if ends.get(buffer, math.inf) > start or self.escaped:
            self.perform(((buffer, access, None),))
        ends[buffer] = end
        self._upload_ends = ends

    def perform(self, uses: Sequence[ResourceUse]) -> None:
        """Record the barrier that a command needs. No two uses may be of the same memory."""
        if self._upload_ends:
            self._upload_ends = {}
        if self.escaped:
            self.note_raw_call()
        self.after_raw_call = False
        self._may_be_in_pass = self.escaped
        self.rebind = True
        source, target, transitions = self.add(uses)
        for use in uses:
            self._unordered.add(use[0])
        if self._raw_calls_unordered and self._unseen:
            for resource, access, _ in uses:
                if access.origin & PROTECTED and resource in self._unseen:
                    source = target = ANY
                    self._raw_calls_unordered = False
        if source or transitions:
            self._record(source, target, transitions)

    def perform_all(
        self,
        uses: Sequence[ResourceUse],
        reads: Iterable[tuple[Access, set[Any]]],
        tables: Iterable[FixedReads],
    ) -> None:
        """With many reads as sets. A resource that is among the `uses` has all its uses there."""
        reads, listed = list(reads), {use[0] for use in uses}
        steps = [(resource, performed_access(access), part) for resource, access, part in uses]
        for access, resources in (*reads, *((each.access, each.resources) for each in tables)):
            found = self.in_need_of_a_step(resources, access)
            if self._raw_calls_unordered:
                found |= self._unseen & resources
            steps += [(resource, performed_access(access), None) for resource in found - listed]
        self.perform(steps)
        for access, resources in reads:
            self.add_reads(resources.difference(self.summaries), access)
        for table in tables:
            self.add_table(table)
        self._unordered.add(_SOME_BUFFER)

    def _record(self, source: int, target: int, transitions: Sequence[ImageBarrier] = ()) -> None:
        if source & _SHADER_WRITE and target & _SHADER_WRITE:
            self._dispatched = False
        self._barrier(source, target, transitions)

    # Declarations

    def declare(self, uses: Sequence[ResourceUse]) -> None:
        """Record the barrier now. Each resource must be among the uses only once."""
        if self.in_pass:
            for resource, access, part in uses:
                _, source, transitions = resource.step(self.summary_of(resource), access, part)
                if source or transitions:
                    raise _needs_a_barrier(resource, access)
        self.after_raw_call = False
        self.rebind = True
        self._upload_ends = {}
        source, target, transitions = self.add(uses)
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
        rest = self.in_need_of_a_step(resources, access)
        self._declared |= access.use
        self.add_reads(resources - rest if rest else resources, access)
        return [(resource, access, None) for resource in rest]

    # Binds and draws

    def bind(self, resource: Tracked, access: Access) -> None:
        """Add a buffer's use by the draws that follow."""
        summary = self.summaries.get(resource)
        if summary is None:
            self.reads[access].add(resource)
            return
        self._bind((resource, access, None))

    def _bind(self, use: ResourceUse) -> None:
        resource, access, part = use
        summary, source, transitions = resource.step(self.summary_of(resource), access, part)
        if access.use & GRAPHICS_SHADERS:  # within a pass, the shaders order their own accesses
            source &= ~GRAPHICS_SHADERS if self._may_be_in_pass else -1
        ordered = resource in self._ordered or (self.in_pass and self._pass_is_ordered)
        if transitions or (source and not ordered):
            if resource.is_image and not self._may_be_in_pass:
                self.perform([(resource, performed_access(access), part)])
                return
            if resource.is_image or self.in_pass:
                raise _needs_a_barrier(resource, access)
            self._unready.add(resource)
        self.put(resource, summary)
        self._bound |= access.use

    def bind_graphics(self, uses: ShaderUses, pipeline: object = None) -> None:
        """For a pass that the program begins itself."""
        reads, others = uses.split()
        for use in others:
            self._bind(use)
        for access, resources in (*reads, *((each.access, each.resources) for each in uses.tables)):
            for resource in self.in_need_of_a_step(resources, access):
                self._bind((resource, access, None))
            self._bound |= access.use
        for access, resources in reads:
            self.add_reads(resources.difference(self.summaries), access)
        for table in uses.tables:
            self.add_table(table)
        self.graphics = uses
        self.after_raw_call = False
        self.rebind = not self._may_be_in_pass

    def bind_again(self) -> None:
        """A draw is about to be recorded, and other commands have come since the bind."""
        if self.graphics is _ENDED:
            raise UsageError("a pass has ended the binding of this draw: call bind() again")
        if self.graphics is not None:
            if not self._may_be_in_pass:
                raise UsageError("a draw needs a pass: record it in `with commands.render(...)`")
            self.bind_graphics(self.graphics)
        self.rebind = False

    def bind_compute(self, uses: ShaderUses, pipeline: object) -> None:
        self.compute = uses
        self.compute_pipeline = pipeline
        self.undispatched.add(uses)
        self.after_raw_call = False

    def use_undispatched(self) -> None:
        """Before a submit. A driver may read all that is bound, so those resources have to last."""
        for bound in self.undispatched:
            self.perform_all(bound.each, (), bound.tables)
        self.undispatched.clear()

    def note_raw_binding(self) -> None:
        """A method has bound a raw handle. Beginning its pass counts as a raw call anyway."""

    def note_raw_transition(self) -> None:
        self.has_raw_calls = True

    def note_raw_pipeline(self, computes: bool) -> None:
        if computes:
            self.compute = self.compute_pipeline = None
        else:
            self.graphics = None

    def end_bindings(self) -> None:
        """A secondary command buffer has left the bound state undefined."""
        self.compute = self.compute and _ENDED
        self.graphics = self.graphics and _ENDED
        self.compute_pipeline = None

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
        self._may_be_in_pass = self.escaped
        if self.graphics is not None:
            self.graphics, self.rebind = _ENDED, True
            self._unordered.add(_SOME_BUFFER)

    # Raw calls

    def escape(self) -> None:
        self.before_raw_call()
        self.escaped = True
        self.lose_sight_of_pass()

    def lose_sight_of_pass(self) -> None:
        """The pass may end unseen."""
        self.in_pass = False

    def order_performed(self, always: bool = False) -> bool:
        """Order the performed uses before everything. Says whether that took a barrier."""
        unordered = self._unordered
        needed = always or any(map(self._may_be_used_undeclared, unordered))
        if needed:
            self._record(self.used | self._bound, ANY)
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
        self.note_shaders(True)
        if self._upload_ends:
            self._upload_ends = {}
        self._may_be_in_pass = True
        watchful = self.in_pass or self._unordered or self.compute or self.graphics
        self.after_raw_call = not watchful

    def note_shaders(self, unseen: bool) -> None:
        """Shaders have run. They may have made the declared uses, as through an address."""
        if self._announced:
            for resource in self._announced:
                self.summaries[resource] = resource.performed(self.summaries[resource])
            self._announced.clear()
        if unseen:
            self._raw_calls_unordered = self.has_raw_calls = True

    def before_raw_call(self) -> None:
        if self._unordered:
            self.order_performed()
        self.note_raw_call()

    def before_dispatch(self, arguments: Sequence[ResourceUse] = ()) -> None:
        """`arguments` are the uses of an indirect dispatch itself."""
        bound = self.compute
        if bound is _ENDED:
            raise UsageError("a pass has ended the binding of this dispatch: call bind() again")
        unseen = bound is None or self.escaped or self.compute_pipeline.uses_addresses
        if unseen:
            self._repeat_declared_writes()
            self.order_performed()
        uses = arguments if bound is None else bound.each
        if bound is not None and arguments:
            uses = ShaderUses([*uses, *arguments], bound.tables, bound.names).each
        if bound is not None and bound.tables:
            self.perform_all(uses, (), bound.tables)
        elif uses:
            self.perform(uses)
        self.undispatched.discard(bound)
        if unseen:
            self._order_unseen_dispatch(bound is not None)
        elif self._announced:
            self.note_shaders(False)

    def _repeat_declared_writes(self) -> None:
        """A declared write of a shader holds for every later dispatch that could make it unseen."""
        if self._shader_writes:
            self._interrupted |= self._shader_writes.keys() & self._unordered
            if self._interrupted:
                self.declare([self._shader_writes[each] for each in self._interrupted])

    def _order_unseen_dispatch(self, always: bool) -> None:
        if self._dispatched and (always or self._declared & _SHADER_WRITE):
            self._record(COMPUTE_WRITE, COMPUTE_WRITE | INDIRECT_READ)
        self._dispatched = True
        self.note_raw_call()
        self._may_be_in_pass = self.escaped


def _needs_a_barrier(resource: Tracked, access: Access) -> UsageError:
    return UsageError(
        f"{resource} needs a barrier before {name_of(access.use)}, and no barrier can be recorded "
        "inside a render pass: give the resource to commands.use() before the pass begins"
    )
