"""The barriers between the commands of one command buffer, as long as the library sees them all."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .access import Access
from .barrier import ImageBarrier
from .repeats import Table
from .summary import HELD_SUMMARY, advance
from .tracked import ResourceUse, Tracked
from .use import WRITES

RecordBarrier = Callable[[int, int, Sequence[ImageBarrier]], object]

# A table is cheap only if it is submitted again, and each direct use looks into every table. So
# the tables beyond this number, as from a set that changes before each draw, count as plain uses.
MOST_TABLES = 8


class Tracker:
    """The summary of each resource. One thread at a time may use it."""

    has_raw_calls = False  # whether any command so far may have used a resource unseen
    may_lack_barrier = False  # whether Ctrl-C may have kept a barrier from being recorded

    def __init__(self, barrier: RecordBarrier) -> None:
        self.summaries: dict[Tracked, Any] = {}  # of `Summaries`
        # Each table, and the members that have been written or moved since the table's last use.
        self.tables: dict[Table, set[Tracked]] = {}
        self.barrier = barrier
        self._upload_ends: dict[Tracked, int] | None = None  # if the last command was an upload

    def perform(self, uses: Iterable[ResourceUse], tables: Iterable[Table] = ()) -> None:
        """Record the barrier that a command needs. No two uses may be of the same memory."""
        summaries = self.summaries
        source = target = 0
        transitions: list[ImageBarrier] = []
        try:
            if tables or self.tables:
                uses = self._with_tables(uses, tables)
            for resource, access, part in uses:
                old = summaries.get(resource)
                # An image's `old` is None at its first use, and has no layout if its parts differ.
                if access.layout and (part or (old and getattr(old, "layout", 0) != access.layout)):
                    summaries[resource], must_follow, moves = resource.step(old, access, part)
                    transitions += moves
                else:  # a buffer, or all of an image in the layout that it has
                    summaries[resource], must_follow = access.after.get(old) or advance(old, access)
                if must_follow:
                    source |= must_follow
                    target |= access.use
            self._upload_ends = None
            if source or transitions:
                self.barrier(source, target, transitions)
        except BaseException:
            # Ctrl-C may have kept back a barrier that the summaries count on. A memory barrier can
            # be recorded twice, but a transition cannot, and a table forgets which members changed.
            self.may_lack_barrier |= bool(transitions or self.tables)
            if source:
                self.barrier(source, target, ())
            raise

    def hold(self, pipeline: Tracked) -> None:
        """The pipeline has no use that needs a barrier, but has to outlive the submit."""
        self.summaries[pipeline] = HELD_SUMMARY

    def upload(self, buffer: Tracked, access: Access, start: int, end: int) -> None:
        """Uploads that follow each other upwards through a buffer need no barrier between them."""
        ends = self._upload_ends or {}
        if ends.get(buffer, math.inf) > start:
            self.perform(((buffer, access, None),))
        ends[buffer] = end
        self._upload_ends = ends

    def _with_tables(
        self, uses: Iterable[ResourceUse], tables: Iterable[Table]
    ) -> list[ResourceUse]:
        """The uses, after the reads of those members of `tables` that may need a barrier.

        A member has no summary until its first direct use. That summary starts with the reads of
        the tables that the command buffer has used so far.
        """
        summaries, direct = self.summaries, list(uses)
        reads: dict[ResourceUse, None] = {}
        for table in tables:
            if table not in self.tables and len(self.tables) < MOST_TABLES:
                self.tables[table] = summaries.keys() & table.uses.keys()
            reads.update({table.uses[each]: None for each in self.tables.get(table, table.uses)})
            if table in self.tables:
                self.tables[table] = set()
        for resource, access, _ in (*reads, *direct):
            is_new = resource not in summaries
            for table, changed in self.tables.items():
                if read := table.uses.get(resource):
                    if is_new:
                        summaries[resource], _ = advance(summaries.get(resource), read[1])
                    if access.use & WRITES or access.layout != read[1].layout:
                        changed.add(resource)
        return [*reads, *direct]
