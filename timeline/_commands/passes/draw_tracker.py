"""Collects the uses of a pass's draws. It stands in for a `Tracker`, and records no barrier."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..._basics.errors import UsageError, UsageValueError
from ..._tracking.access import Access, ResourceUse
from ..._tracking.barrier import overlap
from ..._tracking.combine import ShaderUses, combined
from ..._tracking.repeats import FixedReads
from ..._tracking.tracker import Tracker, vertex_buffers
from ..._tracking.use import DEPTH_ATTACHMENT, DEPTH_READ, GRAPHICS_SHADERS, WRITES, name_of
from .attachments import Attachments


class DrawTracker:
    """Plain reads are kept in sets. Any other use is compared with the rest when it is added."""

    in_pass = True
    after_raw_call = False
    escaped = False
    compute = graphics = None

    def __init__(self, attachments: Attachments) -> None:
        self.reads: dict[Access, set[Any]] = defaultdict(set)
        self.rebind = True  # whether a draw has to check for a pipeline and its vertex buffers
        self.unbound = -1  # as in `Tracker`
        self._pipeline: Any = None  # the last of the library's
        self._bound_by: dict[Any, ShaderUses] = {}  # to name the variables of `_others` in errors
        self._unseen = False  # whether the draws may use anything unseen
        self._tables: dict[FixedReads, None] = {}
        self._others: dict[Any, dict[ResourceUse, None]] = {}  # by resource
        self._depth = depth = attachments.depth
        self._depth_may_be_written = False
        self.depth_use = DEPTH_ATTACHMENT if depth and depth.clear else DEPTH_READ
        for use in attachments.fixed_uses():
            if any(overlap(use[2], other[2]) for other in self._others.get(use[0], ())):
                raise UsageValueError(f"a pass cannot draw on one part of {use[0]} twice")
            self._others.setdefault(use[0], {})[use] = None
        if depth:
            self._others.setdefault(depth.image, {})[depth.use(self.depth_use, False)] = None

    def has(self, resource: Any) -> bool:
        sets = (*self.reads.copy().values(), *(table.resources for table in self._tables.copy()))
        return resource in self._others or any(resource in each for each in sets)

    # Adding uses

    def bind(self, buffer: Any, access: Access) -> None:
        if buffer in self._others:
            self._check((buffer, access, None), self._uses_of(buffer))
        self.reads[access].add(buffer)

    def bind_graphics(self, bound: ShaderUses, pipeline: Any) -> None:
        """If it raises, nothing has been added."""
        reads, others = bound.split()
        if (
            pipeline is not self._pipeline
            or others
            or bound.tables
            or not self._others.keys().isdisjoint(bound.resources)
        ):
            self._add_all_but_plain_reads(bound, pipeline)
        for access, resources in reads:
            self.reads[access] |= resources
        self.rebind = pipeline.vertex_buffers & self.unbound

    def _add_all_but_plain_reads(self, bound: ShaderUses, pipeline: Any) -> None:
        """A read is not plain if the pass also uses the resource in some other way."""
        reads, others = bound.split()
        tables = [table for table in bound.tables if table not in self._tables]
        uses = others + [
            (resource, access, None)
            for access, resources in (*reads, *((each.access, each.resources) for each in tables))
            for resource in self._others.keys() & resources
        ]
        writes_depth = pipeline.writes_depth
        if uses or (writes_depth and self.depth_use == DEPTH_READ):
            self._add(uses, bound, bool(writes_depth))
        for table in tables:
            self._tables[table] = None
        self._unseen |= pipeline.uses_addresses
        self._depth_may_be_written |= writes_depth is None
        self._pipeline = pipeline

    def declare(self, uses: Sequence[ResourceUse]) -> None:
        on_depth = [use for use in uses if use[1].use == DEPTH_ATTACHMENT and self._is_depth(use)]
        self._add([use for use in uses if use not in on_depth], None, bool(on_depth))

    def declare_reads(self, resources: set[Any], access: Access) -> list[ResourceUse]:
        return [(resource, access, None) for resource in resources]

    def _is_depth(self, use: ResourceUse) -> bool:
        depth = self._depth
        return depth is not None and use[0] is depth.image and overlap(use[2], depth.range)

    def _add(
        self, uses: Sequence[ResourceUse], bound: ShaderUses | None, writes_depth: bool
    ) -> None:
        depth = self._depth if writes_depth and self.depth_use == DEPTH_READ else None
        for use in uses:
            self._check(use, self._uses_of(use[0]), bound)
        if depth:
            reading, writing = (depth.use(each, False) for each in (DEPTH_READ, DEPTH_ATTACHMENT))
            rest = [use for use in self._uses_of(depth.image) if use != reading]
            self._check(writing, rest + [use for use in uses if use[0] is depth.image], bound)
            self._others[depth.image][writing] = None
            del self._others[depth.image][reading]
            self.depth_use = DEPTH_ATTACHMENT
        for use in uses:
            self._others.setdefault(use[0], {})[use] = None
            if bound:
                self._bound_by[use[0]] = bound

    def _uses_of(self, resource: Any) -> Iterable[ResourceUse]:
        yield from self._others.get(resource, ())
        for access, resources in self.reads.items():
            if resource in resources:
                yield resource, access, None
        for table in self._tables:
            if resource in table.resources:
                yield resource, table.access, None

    def _check(
        self, use: ResourceUse, others: Iterable[ResourceUse], bound: ShaderUses | None = None
    ) -> None:
        """Shaders may share what they write, as they do within one draw. Nothing else may."""
        resource, access, part = use
        for _, other, other_part in others:
            both = access.use | other.use
            clash = access.layout != other.layout or (both & WRITES and both & ~GRAPHICS_SHADERS)
            if clash and other.use != access.use and overlap(part, other_part):
                binds = filter(None, (bound, self._bound_by.get(resource)))
                names = {str(name): None for each in binds for name in each.names(resource)}
                variables = f", which is bound as {' and as '.join(names)}," if names else ""
                raise UsageError(
                    f"one pass cannot use {resource}{variables} for {name_of(access.use)} and for "
                    f"{name_of(other.use)}: that needs a barrier between the two, so use two "
                    "passes, or another buffer or image"
                )

    # Draws

    def bind_again(self) -> None:
        """A draw is about to be recorded, and its pipeline or its vertex buffers were missing."""
        if self._pipeline is None:
            raise UsageError("this pass has no pipeline to draw with: call bind() inside the block")
        for name, binding in self._pipeline.vertex_inputs.items():
            if self.unbound & vertex_buffers(binding, 1):
                raise UsageError(
                    f"{self._pipeline} reads {name!r} from vertex buffer {binding}, and this pass "
                    "has none there: call vkCmdBindVertexBuffers inside the block"
                )
        self.rebind = False

    # Raw calls

    def before_raw_call(self) -> None:
        self._unseen = self._depth_may_be_written = True

    def note_raw_binding(self) -> None:
        self._unseen = True

    def note_raw_pipeline(self, computes: bool) -> None:
        if not computes:
            self.before_raw_call()
            self.rebind = False

    def escape(self) -> None:
        self.lose_sight_of_pass()
        self.escaped = True

    def lose_sight_of_pass(self) -> None:
        """Anything may be bound unseen. Only its block ends this pass."""
        self.note_raw_pipeline(computes=False)
        self.unbound = 0

    def end_pass(self) -> None:
        raise UsageError("the end of the `with` block ends this pass, and no command does")

    # The end of the block

    def apply(self, tracker: Tracker) -> None:
        """Make all the uses ready in the primary command buffer, and decide on `depth_use`."""
        depth = self._depth
        if depth and self._depth_may_be_written:
            is_sampled = sum(map(self._is_depth, self._uses_of(depth.image))) > 1
            self._add((), None, writes_depth=not is_sampled)
        if depth and depth.clear:  # only now, so that there is one key for the use until here
            del self._others[depth.image][depth.use(DEPTH_ATTACHMENT, False)]
            self._others[depth.image][depth.use(DEPTH_ATTACHMENT, True)] = None
        others = [use for resource in self._others for use in self._uses_of(resource)]
        reads = [(access, each.difference(self._others)) for access, each in self.reads.items()]
        if self._unseen:
            tracker.order_performed()
        tracker.perform_all(combined(others), reads, self._tables)
        tracker.note_shaders(self._unseen)
        tracker.end_bindings()
