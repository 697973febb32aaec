"""Which command buffers keep a destroyed or dropped resource from being freed.

A command buffer that has not been submitted has no point that a free could wait for. So the command
buffer *pins* each resource that it uses, and hands the resource back to the device at its end.

There is no lock. A command pins a resource and then checks that the resource is not destroyed.
Destroying marks the resource and then looks for pins. So either the command raises, or the free is
put off.

A raw resource may be in any command, so the test there is one of time. The resource's `born` and
the command buffer's `named_until` are readings of `tick`, and a command cannot name a resource that
was made after that command.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Iterator
from math import inf
from typing import Any

from .._lifetime import Child

tick = itertools.count(1).__next__  # a clock that never gives one time twice
ByTime = list[tuple[float, int, "Pins"]]  # ascending in the time of the last command


class Pinnable:
    """A resource, or a table. The pin of a table stands for a pin of each of its members."""

    destroyed: bool
    raw = declared = False
    died = 0  # when the device first saw that it was destroyed, if it is raw
    suspects: ByTime | None = None  # the command buffers that were open after that
    awaits_unpinning = False  # whether the device has to look at it again when a pin goes

    def __init__(self) -> None:
        self.born = tick()
        self.pins: dict[Pins, None] = {}
        # Reusable command buffers after their first submit. They keep the resource from being
        # dropped, but not from being destroyed: their next submit is refused then.
        self.keepers: dict[Pins, None] = {}
        self.tables: dict[Pinnable, None] = {}

    def note_destroyed(self, member: Pinnable) -> None:
        """A table is told of each member that is destroyed."""

    def is_recorded(self) -> bool:
        """Whether a command buffer with no submit yet has a tracked use of the resource."""
        return bool(self.pins) or any(table.pins for table in self.tables.copy())


class Pins:
    """The pins of one command buffer, and of the draws of its passes."""

    __slots__ = ("_dropped", "busy", "escaped", "named_until", "over", "resources")

    def __init__(self, dropped: dict[Any, object]) -> None:
        self.resources: set[Pinnable] = set()
        self.named_until = 0
        self.escaped = False  # whether the program has the bare handle, for commands at any time
        self.busy = 0  # the thread that is inside a command, which closing waits for
        self.over = False
        self._dropped = dropped  # the device's

    def pin(self, resources: set[Pinnable]) -> bool:
        """For a command. False if any of the resources has been destroyed."""
        self.resources |= resources
        for resource in resources:
            resource.pins[self] = None
            if resource.destroyed:
                return False
        return True

    def hold(self, resource: Pinnable) -> bool:
        """Pin the resource from any thread. False if it is too late."""
        self.resources.add(resource)
        resource.pins[self] = None
        if over := self.over:  # looked at last: a later `let_go` finds the resource
            self.let_go(True)
        return not over

    def keep(self) -> None:
        """A reusable command buffer has had its first submit."""
        for resource in self.resources.copy():
            resource.keepers[self] = None
        self.let_go()

    def let_go(self, for_good: bool = False) -> None:
        """Hand the resources back to the device. Twice is harmless."""
        self.over |= for_good
        for resource in self.resources.copy():
            resource.pins.pop(self, None)
            if for_good and resource.keepers:
                resource.keepers.pop(self, None)
            if resource.awaits_unpinning:
                self._dropped[resource] = None


class Recordings:
    """The command buffers of one device that may yet be submitted, by their pins. Thread-safe.

    A program may keep thousands of reusable command buffers. So those that have ended are kept
    apart, and are not looked at for a resource that is newer than all of them.
    """

    def __init__(self) -> None:
        self.open: dict[Pins, Child] = {}
        self.ended: dict[Pins, Child] = {}
        self._last_ended = self._sorted_at = 0
        self._by_time: ByTime = []

    def all(self) -> list[Child]:
        return [*self.open.copy().values(), *self.ended.copy().values()]

    def busy_threads(self) -> set[int]:
        return {pins.busy for pins in self.open.copy()} - {0}

    def note_ended(self, pins: Pins, recording: Child) -> None:
        """The first submit has ended a reusable command buffer, so it takes no more commands."""
        now = tick()
        while self._last_ended < now:  # again, if a slower thread has overwritten it
            self._last_ended = now
        if pins.escaped:
            pins.named_until, pins.escaped = now, False
        self.ended[pins] = recording
        pins.keep()
        self.open.pop(pins, None)

    def put_off_free(self, resource: Pinnable) -> bool:
        """Whether a command buffer holds a destroyed or dropped resource, and will hand it back."""
        resource.awaits_unpinning = True
        if resource.pins or (resource.keepers and not resource.destroyed):
            return True
        if not (resource.tables or resource.raw):
            return False
        return any(pins.hold(resource) for pins in self._indirect_users(resource))

    def _indirect_users(self, resource: Pinnable) -> Iterator[Pins]:
        for table in resource.tables.copy():
            yield from table.pins.copy()
            yield from () if resource.destroyed else table.keepers.copy()
        if resource.raw and resource.destroyed:
            born = resource.born
            yield from self._open_users(resource)
            if not resource.declared and born < self._last_ended:
                yield from (pins for pins in self.ended.copy() if born < pins.named_until)

    def _open_users(self, resource: Pinnable) -> Iterator[Pins]:
        """Open command buffers that may name a destroyed resource. Under the resources' lock.

        The resource is looked at again when its holder ends. So that thousands of resources and
        command buffers stay cheap, they share one sorted list, and each holder is from the middle
        of the suspects: in either order of submits, half of those are over by the next look.
        """
        if not resource.died:
            resource.died = tick()
            newest = itertools.islice(reversed(self.open.copy()), 1)
            yield from (pins for pins in newest if resource.born < pins.named_until)
        if resource.suspects is None and self._sorted_at < resource.died:
            self._sorted_at, open = tick(), self.open.copy()
            self._by_time = sorted((inf if p.escaped else p.named_until, id(p), p) for p in open)
        suspects = self._by_time if resource.suspects is None else resource.suspects
        resource.suspects = suspects
        while (first := bisect_left(suspects, (resource.born,))) < len(suspects):
            if (pins := suspects[middle := (first + len(suspects)) // 2][2]) in self.open:
                yield pins
            del suspects[middle]
