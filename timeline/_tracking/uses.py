"""The summaries of all the resources that one command buffer uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .access import Access, ResourceUse
from .barrier import ImageBarrier, Range
from .plan import Plan
from .planner import Planner
from .repeats import FixedReads, FixedUses, FixedWrites
from .summary import advance
from .tracked import Tracked


class Uses:
    """A whole resource that has only been read, in one layout, has no summary. It is in a set of
    `reads`, or in one of the `tables`, which belong to large descriptor sets.

    One thread at a time may use it. Other threads only ask `has`.
    """

    __slots__ = ("_fixed", "reads", "summaries", "tables", "used")

    def __init__(self) -> None:
        self.summaries: dict[Tracked, Any] = {}
        self.reads: dict[Access, set[Any]] = defaultdict(set)
        self.tables: tuple[FixedReads, ...] = ()
        self.used = 0  # all the uses that were added one by one, or declared
        self._fixed: tuple[FixedUses, ...] = ()

    def _read_sets(self) -> list[tuple[Access, set[Any]]]:
        sets = list(self.reads.copy().items())
        return (
            sets + [(each.access, each.resources) for each in self.tables] if self.tables else sets
        )

    def has(self, resource: Tracked) -> bool:
        if resource in self.summaries:
            return True
        # The summaries again, since a resource moves there from the sets.
        return any(resource in each for _, each in self._read_sets()) or resource in self.summaries

    def resources(self) -> Iterator[Any]:
        yield from self.summaries
        for _, resources in self._read_sets():
            yield from resources

    def add(self, uses: Iterable[ResourceUse]) -> tuple[int, int, Sequence[ImageBarrier]]:
        """Returns the barrier that the uses need: its source, its target and its transitions."""
        summaries = self.summaries
        source = target = used = 0
        transitions: list[ImageBarrier] = []
        for resource, access, part in uses:
            used |= access.use
            if resource in summaries:
                summary = summaries[resource]
            elif access.only_reads and (not access.layout or self._stays(resource, access, part)):
                self.reads[access].add(resource)
                continue
            else:
                summary = self._take_from_reads(resource)
            if access.layout:
                summaries[resource], earlier, moves = resource.step(summary, access, part)
                transitions += moves
            else:
                summaries[resource], earlier = advance(summary, access)
            if earlier:
                source |= earlier
                target |= access.use
        self.used |= used
        return source, target, transitions

    def _stays(self, image: Tracked, access: Access, part: Range | None) -> bool:
        """Whether a read is of the whole image, in the layout of all its reads so far."""
        return part is None and not any(
            image in images for other, images in self._read_sets() if other.layout != access.layout
        )

    def summary_of(self, resource: Tracked) -> Any:
        """None if the resource has no use yet."""
        summary = self.summaries.get(resource)
        if summary is None:
            for access, resources in self._read_sets():
                if resource in resources:
                    summary, _, _ = resource.step(summary, access, None)
        return summary

    def _take_from_reads(self, resource: Tracked) -> Any:
        """The summary of a resource that has had none. The resource leaves the sets."""
        if not self.tables:
            for resources in self.reads.values():
                if resource in resources:
                    break
            else:
                return None
        if (summary := self.summary_of(resource)) is not None:
            self.put(resource, summary)
        return summary

    def put(self, resource: Tracked, summary: Any) -> None:
        self.summaries[resource] = summary
        for resources in self.reads.values():
            resources.discard(resource)

    def in_need_of_a_step(self, resources: set[Any], access: Access) -> set[Any]:
        """Those of the resources whose read may need a barrier."""
        found: set[Any] = self.summaries.keys() & resources
        if access.layout:
            for other, images in self._read_sets():
                if other.layout and other.layout != access.layout:
                    found |= images & resources
        return found

    def add_reads(self, resources: set[Any], access: Access) -> None:
        """None of them may be in need of a step."""
        self.used |= access.use
        self.reads[access] |= resources

    def add_table(self, table: FixedReads) -> None:
        """Its resources that are in need of a step must have had that step."""
        self.used |= table.access.use
        if table not in self.tables:
            self.tables += (table,)

    # Submits

    def enter(self, plan: Plan, planner: Planner) -> None:
        if self._fixed:
            for uses in self._fixed:
                uses.enter(plan)
        else:
            for resource, summary in self.summaries.items():
                plan.enter(resource, summary)
            for access, resources in self.reads.items():
                planner.recent_reads(plan.queue, access, plan.waits_given).enter(plan, resources)
        for table in self.tables:
            table.enter(plan, skip=self.summaries)

    def fix(self) -> None:
        """The command buffer has ended, and will be submitted again."""
        if not self._fixed:
            reads = [FixedReads(*each) for each in self.reads.items()]
            self._fixed = FixedWrites(self.summaries), *reads

    def close(self) -> None:
        """The command buffer will not be submitted again. Under the resources' lock."""
        for uses in self._fixed:
            uses.close()
