"""Keeps resources that are used as before out of the plan.

Planning one resource takes a microsecond or more, and a frame may use thousands. But a queue that
has made a use once can make the same use again with no new wait or transition, for as long as no
conflicting use comes between. So a resource that has been planned *joins* a `Repeat`.

A submit then only tells the repeat its value, and the histories of the members fall behind. Before
anything else conflicts with a member, or asks for its last use, the member *leaves* all its
repeats. Leaving brings the history up to date, and the next submit plans the resource afresh.

Each queue has a repeat for its command buffers from `begin()`, whose uses are compared with the
members one by one. A `record()` and a table make the same uses each time. So each of those has
repeats of its own, which list the resources that have left, and costs only what has changed.

All of this happens under the resources' lock. Leaving adds nothing that has not been submitted, so
it need not be undone when a submit fails.
"""

from __future__ import annotations

import functools
from collections.abc import Collection

from .._sync.counter import Counter
from .pins import Pinnable
from .plan import Plan
from .summary import Summaries, advance, parts_of
from .tracked import ResourceUse, Tracked

Uses = dict[Tracked, Summaries]


@functools.lru_cache(1024)
def _barrier_after_itself(summary: Summaries) -> tuple[int, int]:
    """The source and the target that order a use after the same use. Reads need no barrier."""
    source = target = 0
    for part in parts_of(summary):
        if part.write:
            source |= part.write | part.reads
            target |= part.first
    return source, target


class Repeat:
    """The resources that one queue uses again and again, each in the same way as before."""

    def __init__(self, queue: Counter, waits_given: bool, fixed: Uses | None) -> None:
        """`fixed` are the uses of every submit, if those are always the same."""
        self._queue = queue
        self._waits_given = waits_given
        self._members: Uses = {}
        self._last: dict[Tracked, int] = {}  # the last submit that skipped each member
        self.fixed = fixed
        self._last_fixed = 0  # the same, for all of the fixed uses at once
        self._summaries = set(fixed.values()) if fixed else set()
        self.outside = set(fixed or ())  # the resources of the fixed uses that are not members

    def skip_members(self, plan: Plan, uses: Uses) -> list[Tracked]:
        """Enter the uses of the members, as one. Returns the resources that are left to plan."""
        if uses is self.fixed:
            self.outside = set(self.outside)  # a set that has shrunk is slow to walk
            rest, summaries = list(self.outside), self._summaries
            plan.repeated[self] = uses
        else:
            last_use = self._members.get
            rest = [resource for resource, summary in uses.items() if last_use(resource) != summary]
            skipped = uses.keys() - rest
            summaries = set(map(uses.__getitem__, skipped))
            if (earlier := plan.repeated.setdefault(self, skipped)) is not skipped:
                earlier |= skipped
        for source, target in map(_barrier_after_itself, summaries):
            plan.source |= source
            plan.target |= target
        return rest

    def submitted(self, value: int, skipped: Collection[Tracked]) -> None:
        """Twice is harmless."""
        if skipped is self.fixed:
            self._last_fixed = value
        elif skipped:
            self._last.update(dict.fromkeys(skipped, value))

    def join(self, resource: Tracked, summary: Summaries) -> None:
        """The resource's history now holds this use."""
        resource.repeats[self] = _barrier_after_itself(summary) != (0, 0)
        self._members[resource] = summary
        self.outside.discard(resource)

    def leave(self, resource: Tracked) -> None:
        """Ctrl-C may cut this short, so the resource lists the repeat until the end."""
        summary, value = self._members.get(resource), self._last.get(resource, self._last_fixed)
        if summary and value:
            resource.note_repeated_use(summary, (self._queue, value), self._waits_given)
        if self.fixed is not None:
            self.outside.add(resource)
        self._members.pop(resource, None)
        self._last.pop(resource, None)
        del resource.repeats[self]

    def close(self) -> None:
        for resource in list(self._members):
            self.leave(resource)


class Repeats(dict[tuple[Counter, bool], Repeat]):
    """A `Repeat` for each queue, with `wait=` and without. Each is made at its first use."""

    def __init__(self, fixed: Uses | None = None) -> None:
        self.fixed = fixed

    def __missing__(self, key: tuple[Counter, bool]) -> Repeat:
        repeat = self[key] = Repeat(*key, self.fixed)
        return repeat

    def close(self) -> None:
        """No submit will make these uses again."""
        while self:
            self.popitem()[1].close()


class Table(Pinnable):
    """The whole resources that a descriptor set only reads, to be tracked as one.

    Its owner may change it while no command buffer has it, under the resources' lock.
    """

    def __init__(self) -> None:
        super().__init__()
        self.uses: dict[Tracked, ResourceUse] = {}
        self.summaries: Uses = {}
        self.repeats = Repeats(self.summaries)
        self._destroyed: set[Pinnable] = set()

    @property
    def destroyed(self) -> bool:  # type: ignore[override]
        return bool(self._destroyed)

    def note_destroyed(self, member: Pinnable) -> None:
        self._destroyed.add(member)
        if member not in self.uses:  # it was removed just as it was destroyed
            self._destroyed.discard(member)

    def add(self, use: ResourceUse) -> None:
        resource, access, _ = use
        self.uses[resource] = use
        self.summaries[resource], _ = advance(None, access)
        for repeat in self.repeats.values():
            repeat.outside.add(resource)
        resource.tables[self] = None
        if resource.destroyed:  # looked at last: a later destroy calls `note_destroyed`
            self._destroyed.add(resource)

    def remove(self, resource: Tracked) -> None:
        for repeat in self.repeats.values():
            if repeat in resource.repeats:
                repeat.leave(resource)
            repeat.outside.discard(resource)
        del self.uses[resource], self.summaries[resource], resource.tables[self]
        self._destroyed.discard(resource)
