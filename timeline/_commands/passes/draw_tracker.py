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
from ..._tracking.tracker import Tracker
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
        self.rebind = True  # until there is a pipeline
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
            self._check((buffer, access, None))
        self.reads[access].add(buffer)

    def bind_graphics(self, bound: ShaderUses) -> None:
        """If it raises, nothing has been added."""
        reads, others = bound.split()
        tables = [table for table in bound.tables if table not in self._tables]
        for access, resources in (*reads, *((each.access, each.resources) for each in tables)):
            for resource in self._others.keys() & resources:
                self._check((resource, access, None), bound)
        if others:
            self._add(others, bound)
        for table in tables:
            self._tables[table] = None
        for access, resources in reads:
            self.reads[access] |= resources
        self.rebind = False

    def declare(self, uses: Sequence[ResourceUse]) -> None:
        self._add(uses, None)

    def declare_reads(self, resources: set[Any], access: Access) -> list[ResourceUse]:
        return [(resource, access, None) for resource in resources]

    def _add(self, uses: Sequence[ResourceUse], bound: ShaderUses | None) -> None:
        for use in uses:
            self._check(use, bound)
        for use in uses:
            self._others.setdefault(use[0], {})[use] = None

    def _uses_of(self, resource: Any) -> Iterable[ResourceUse]:
        yield from self._others.get(resource, ())
        for access, resources in self.reads.items():
            if resource in resources:
                yield resource, access, None
        for table in self._tables:
            if resource in table.resources:
                yield resource, table.access, None

    def _check(self, use: ResourceUse, bound: ShaderUses | None = None, but: Any = None) -> None:
        resource, access, part = use
        for other in self._uses_of(resource):
            both = access.use | other[1].use
            clash = access.layout != other[1].layout or (both & WRITES and both & ~GRAPHICS_SHADERS)
            if clash and other != but and other[1].use != access.use and overlap(part, other[2]):
                variable = "".join(f" as {name}" for name in bound.names(resource)) if bound else ""
                raise UsageError(
                    f"one pass cannot use {resource} for {name_of(access.use)}{variable} and for "
                    f"{name_of(other[1].use)}: that needs a barrier between the two, so use two "
                    "passes, or another buffer or image"
                )

    def note_pipeline(self, writes_depth: bool | None, uses_addresses: bool = False) -> None:
        """None if the pipeline does not say. If it raises, nothing has changed."""
        self._unseen |= uses_addresses
        if writes_depth is None:
            self._depth_may_be_written = True
        elif writes_depth and self._depth and self.depth_use == DEPTH_READ:
            reading, writing = (self._depth.use(u, False) for u in (DEPTH_READ, DEPTH_ATTACHMENT))
            self._check(writing, but=reading)
            self._others[self._depth.image][writing] = None
            del self._others[self._depth.image][reading]
            self.depth_use = DEPTH_ATTACHMENT

    def before_raw_call(self) -> None:
        self._unseen = self._depth_may_be_written = True
        self.rebind = False

    def note_raw_pipeline(self, computes: bool) -> None:
        self.before_raw_call()

    def escape(self) -> None:
        self.before_raw_call()
        self.escaped = True

    def lose_sight_of_pass(self) -> None:
        """Only its block ends this pass."""

    def end_pass(self) -> None:
        raise UsageError("the end of the `with` block ends this pass, and no command does")

    def bind_again(self) -> None:
        raise UsageError("this pass has no pipeline to draw with: call bind() inside the block")

    # The end of the block

    def apply(self, tracker: Tracker) -> None:
        """Make all the uses ready in the primary command buffer, and decide on `depth_use`."""
        depth = self._depth
        if depth and self._depth_may_be_written and len(list(self._uses_of(depth.image))) == 1:
            self.note_pipeline(True)  # it is not sampled, so it loses nothing by being writable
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
