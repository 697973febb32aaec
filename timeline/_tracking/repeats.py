"""Keeps resources that have not changed out of the plan.

Planning one resource takes a microsecond or more, and a frame may read thousands. But a queue that
has made a use once can make the same use again with no new wait or transition, for as long as
nothing else changes the resource. Such a resource *joins* a repeat, which stands for that use.

A submit then only tells the repeat its value, and the histories of the members fall behind. Before
anything writes a member, changes its layout, or asks for its last use, the member *leaves* all its
repeats. That brings its history up to date, and the next submit plans it afresh.

All of this happens under the resources' lock. Leaving adds nothing that has not been submitted, so
it need not be undone when a submit fails.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container
from typing import Any

from .._sync.counter import Counter
from .access import Access
from .plan import Plan
from .tracked import Tracked


def _summary_of(access: Access, resource: Tracked) -> Any:
    return resource.step(None, access, None)[0]


class RecentReads:
    """The resources that a queue's command buffers have read in one way.

    Each command buffer brings a set of its own, so a submit costs two set operations.
    """

    exclusive = False

    def __init__(self, queue: Counter, access: Access, waits_given: bool) -> None:
        self._queue = queue
        self._access = access
        self._waits_given = waits_given
        self._last: dict[Tracked, int] = {}  # the members, and the last submit that read each

    def enter(self, plan: Plan, resources: set[Tracked]) -> None:
        fresh = resources.difference(self._last)
        for resource in fresh:
            plan.enter(resource, _summary_of(self._access, resource), self)
        if len(fresh) < len(resources):
            plan.repeats.setdefault(self, []).append(resources - fresh if fresh else resources)

    def submitted(self, value: int, resources: Collection[Tracked]) -> None:
        self._last.update(dict.fromkeys(resources, value))

    def join(self, resource: Tracked) -> None:
        resource.repeats[self] = None
        self._last[resource] = 0

    def leave(self, resource: Tracked) -> None:
        if value := self._last.get(resource):
            summary = _summary_of(self._access, resource)
            resource.catch_up(summary, (self._queue, value), self._waits_given)
        self._last.pop(resource, None)
        del resource.repeats[self]


class _FixedRepeat:
    """The same resources at each submit. A submit costs only as much as has changed."""

    def __init__(self, uses: FixedUses, queue: Counter, waits_given: bool) -> None:
        self.exclusive = uses.exclusive
        self.changed = set(uses.resources)  # the resources that are not members
        self._summary_of = uses.summary_of
        self._queue = queue
        self._waits_given = waits_given
        self._value = 0

    def submitted(self, value: int, resources: Collection[Tracked]) -> None:
        self._value = value

    def join(self, resource: Tracked) -> None:
        resource.repeats[self] = None
        self.changed.discard(resource)

    def leave(self, resource: Tracked) -> None:
        moment = self._queue, self._value
        resource.catch_up(self._summary_of(resource), moment, self._waits_given)
        self.changed.add(resource)
        del resource.repeats[self]


class FixedUses:
    """Uses that are submitted many times as they are, by a reusable command buffer or through a
    large descriptor set."""

    exclusive = False

    def __init__(self, resources: Collection[Tracked], summary_of: Callable[[Any], Any]) -> None:
        self.resources = resources
        self.summary_of = summary_of
        self._repeats: dict[tuple[Counter, bool], _FixedRepeat] = {}

    def enter(self, plan: Plan, skip: Container[Tracked] = ()) -> None:
        key = plan.queue, plan.waits_given
        repeat = self._repeats.get(key) or self._repeats.setdefault(key, _FixedRepeat(self, *key))
        if repeat.changed:
            repeat.changed = set(repeat.changed)  # a set that has shrunk is slow to walk
            for resource in list(repeat.changed):
                if resource not in skip:
                    plan.enter(resource, self.summary_of(resource), repeat)
        plan.repeats[repeat] = [()]

    def close(self) -> None:
        """No submit will make these uses again."""
        for resource in self.resources:
            self._leave(resource)
        self._repeats.clear()

    def _leave(self, resource: Tracked) -> None:
        for repeat in self._repeats.values():
            if repeat in resource.repeats:
                repeat.leave(resource)


class FixedReads(FixedUses):
    """A set of whole resources that are all read in one way."""

    resources: set[Tracked]

    def __init__(self, access: Access, resources: set[Tracked]) -> None:
        super().__init__(resources, lambda resource: _summary_of(access, resource))
        self.access = access

    def note_added(self, resource: Tracked) -> None:
        """The owner of the set may change it while no command buffer has it."""
        for repeat in self._repeats.values():
            repeat.changed.add(resource)

    def note_removed(self, resource: Tracked) -> None:
        self._leave(resource)
        for repeat in self._repeats.values():
            repeat.changed.discard(resource)


class FixedWrites(FixedUses):
    """The summaries of a reusable command buffer. Each submit has to follow the submit before."""

    exclusive = True

    def __init__(self, summaries: dict[Tracked, Any]) -> None:
        super().__init__(summaries, summaries.__getitem__)
        self._source = self._target = 0
        for resource, summary in summaries.items():
            for part in resource.parts(summary):
                if part.write:
                    self._source |= part.write | part.reads | part.bound
                    self._target |= part.first

    def enter(self, plan: Plan, skip: Container[Tracked] = ()) -> None:
        super().enter(plan, skip)
        plan.order(self._source, self._target)
