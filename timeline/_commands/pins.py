"""Which command buffers keep a destroyed resource from being freed.

A command buffer *pins* a resource that it may still use in a later submit. Its tracker knows the
resources that the library has seen. A raw resource may be in any command, so the test there is one
of time: the resource's `born` and the recording's `named_until` are readings of one clock, and a
command cannot name a resource that was made after that command.

A program may keep thousands of reusable command buffers. So those are kept apart, and are not
looked at for a resource that is newer than the last command of any of them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .resource import Resource


class Pins:
    """The command buffers of one device that may yet be submitted. Thread-safe, with no lock."""

    def __init__(self) -> None:
        self.open: dict[Any, None] = {}  # from `begin()`, or with their bare handle given out
        self._reusable: dict[Any, None] = {}  # from `record()`, until their first submit
        self._ended: dict[Any, None] = {}
        self._reusable_named_until = 0

    def add_reusable(self, recording: Any) -> None:
        self._reusable[recording] = None

    def note_reusable_command(self, time: int) -> None:
        while self._reusable_named_until < time:  # again, if a slower thread has overwritten it
            self._reusable_named_until = time

    def note_ended(self, recording: Any) -> None:
        self._ended[recording] = None
        self.open.pop(recording, None)
        self._reusable.pop(recording, None)

    def remove_reusable(self, recording: Any) -> None:
        self._reusable.pop(recording, None)
        self._ended.pop(recording, None)

    def recordings(self) -> list[Any]:
        return [*self.open.copy(), *self._reusable.copy(), *self._ended.copy()]

    def unsubmitted(self, resource: Resource) -> Iterable[Any]:
        """The command buffers with no submit yet that could name the resource."""
        # The newest first, since the draws of a pass hand their uses on to an older recording.
        if resource.born > self._reusable_named_until:
            return reversed(self.open.copy()) if self.open else ()
        return (*reversed(self.open.copy()), *self._reusable.copy())

    def is_recorded(self, resource: Any) -> bool:
        """Whether a command buffer with no submit yet has a tracked use of the resource."""
        return any(each.tracker.has(resource) for each in self.unsubmitted(resource))

    def hold_destroyed(self, resource: Resource) -> bool:
        """Have a command buffer that pins the resource hold it. False if there is none."""
        for recording in self.unsubmitted(resource):
            # A command in progress may have checked the resource, and not have entered its use yet.
            named = resource.raw and resource.born < recording.named_until
            if (named or recording.busy or recording.needs(resource)) and recording.hold(resource):
                return True
        if resource.raw and not resource.declared and resource.born < self._reusable_named_until:
            ended = self._ended.copy()
            return any(each.hold(resource) for each in ended if resource.born < each.named_until)
        return False

    def hold_dropped(self, resource: Resource) -> bool:
        """Have a command buffer that uses the resource hold it. False if there is none."""
        for recording in self.unsubmitted(resource):
            if (recording.busy or recording.tracker.has(resource)) and recording.hold(resource):
                return True
        return bool(resource.keepers) and any(k.hold(resource) for k in resource.keepers.copy())
