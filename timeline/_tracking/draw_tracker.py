"""Collects the uses of the draws of a `render`, and refuses two that would need a barrier."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from .._basics.errors import UsageError, UsageValueError
from .access import access_of
from .barrier import overlap
from .repeats import Table
from .shader_uses import NO_USES, ShaderUses, combined
from .tracked import ResourceUse, Tracked
from .use import DEPTH_ATTACHMENT, GRAPHICS_SHADERS, WRITES, layout_of, name_of


class DrawTracker:
    """The use of the depth is kept apart: the depth is read-only until something writes it."""

    escaped = False

    def __init__(self, attachments: list[ResourceUse], depth: ResourceUse | None) -> None:
        """`depth` is a use that overwrites if the pass clears the depth."""
        self.unseen = False  # whether the draws may use anything unseen
        self.depth_may_be_written = False  # by a raw call, or by dynamic state
        self._depth = depth
        self._uses: dict[Tracked, tuple[ResourceUse, ...]] = {depth[0]: ()} if depth else {}
        self._tables: dict[Table, None] = {}
        self._binds: dict[ShaderUses, None] = {}
        for use in attachments:
            if any(overlap(use[2], other[2]) for other in self._uses.get(use[0], ())):
                raise UsageValueError(f"a pass cannot draw on one part of {use[0]} twice")
            self._uses[use[0]] = (*self._uses.get(use[0], ()), use)

    def add_draw_uses(self, uses: Sequence[ResourceUse], bound: ShaderUses = NO_USES) -> None:
        """If it raises, nothing has been added."""
        known = self._uses
        for use in uses:
            if use not in known.get(use[0], ()) and (use[0] in known or self._tables):
                self._check(use, self._uses_of(use[0]), bound)
        for use in uses:
            if use not in (others := known.get(use[0], ())):
                known[use[0]] = (*others, use)

    def bind_graphics(self, bound: ShaderUses, writes_depth: bool) -> None:
        """If it raises, nothing has been added."""
        depth = self._checked_depth_write(bound) if writes_depth else self._depth
        if bound not in self._binds:
            for table in bound.tables:
                for resource in () if table in self._tables else table.uses.keys() & self._uses:
                    self._check(table.uses[resource], self._uses_of(resource), bound)
            self.add_draw_uses(bound.each, bound)
            self._binds[bound] = None
            if bound.tables:
                self._tables.update(dict.fromkeys(bound.tables))
        self._depth = depth

    def declare(self, uses: Sequence[ResourceUse], in_pass: bool) -> None:
        on_depth = [use for use in uses if use[1].use == DEPTH_ATTACHMENT and self._is_depth(use)]
        depth = self._checked_depth_write(NO_USES) if on_depth else self._depth
        self.add_draw_uses([use for use in uses if use not in on_depth])
        self._depth = depth

    def before_raw_call(self) -> None:
        self.unseen = self.depth_may_be_written = True

    note_raw_pipeline = before_raw_call

    def note_raw_binding(self) -> None:
        self.unseen = True

    def finish(self) -> tuple[list[ResourceUse], Iterable[Table], int]:
        """All the uses of the pass, its tables, and the use of its depth."""
        if self._depth and self.depth_may_be_written:
            is_sampled = sum(map(self._is_depth, self._uses_of(self._depth[0]))) > 1
            self._depth = self._depth if is_sampled else self._checked_depth_write(NO_USES)
        uses: list[ResourceUse] = []
        depth_image = self._depth and self._depth[0]
        for resource, each in self._uses.items():
            is_alone = len(each) == 1 and resource is not depth_image
            is_alone &= not (self._tables and resource.tables)
            uses += each if is_alone else combined(self._uses_of(resource))
        return uses, self._tables, self._depth[1].use if self._depth else 0

    def _is_depth(self, use: ResourceUse) -> bool:
        depth = self._depth
        return depth is not None and use[0] is depth[0] and overlap(use[2], depth[2])

    def _checked_depth_write(self, bound: ShaderUses) -> ResourceUse | None:
        """The use of the depth once it is written. Raises if the pass or `bound` samples it."""
        if self._depth is None or self._depth[1].use == DEPTH_ATTACHMENT:
            return self._depth
        image, _, part = self._depth
        writing = image, access_of(DEPTH_ATTACHMENT, layout_of(DEPTH_ATTACHMENT) or 0), part
        others = [use for use in (*self._uses_of(image), *bound.each) if use is not self._depth]
        others += [table.uses[image] for table in bound.tables if image in table.uses]
        self._check(writing, [use for use in others if use[0] is image], bound)
        return writing

    def _uses_of(self, resource: Tracked) -> Iterator[ResourceUse]:
        yield from self._uses.get(resource, ())
        if self._depth and resource is self._depth[0]:
            yield self._depth
        for table in resource.tables.copy():
            if table in self._tables:
                yield table.uses[resource]

    def _check(self, use: ResourceUse, others: Iterable[ResourceUse], bound: ShaderUses) -> None:
        """Shaders may share what they write, as they do within one draw. Nothing else may."""
        resource, access, part = use
        for _, other, other_part in others:
            both = access.use | other.use
            clash = access.layout != other.layout or (both & WRITES and both & ~GRAPHICS_SHADERS)
            if clash and other.use != access.use and overlap(part, other_part):
                binds = bound, *self._binds
                names = {name: None for each in binds for name in each.names(resource)}
                variables = f", which is bound as {' and as '.join(names)}," if names else ""
                raise UsageError(
                    f"one pass cannot use {resource}{variables} for {name_of(access.use)} and for "
                    f"{name_of(other.use)}: that needs a barrier between the two, so use two "
                    "passes, or another buffer or image"
                )
