"""The library's half of a command buffer: its state, its tracker, and its end."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from threading import get_ident
from typing import Any, Protocol, TypeVar

from .._basics.errors import DestroyedObjectError, UsageError, UsageValueError
from .._lifetime import Child, on_drop
from .._sync.counter import Moment
from .._sync.deferred import Once
from .._sync.logical import LogicalDeviceBase
from .._sync.timelines import QueueTimeline
from .._tracking.plan import Plan
from .._tracking.planner import Planner
from .._tracking.tracker import Tracker
from .._tracking.use import name_of, scope
from .family import QueueFamily
from .pins import Pins
from .pool import CommandPool, Slot
from .resource import Resource

_Result = TypeVar("_Result")
_NO_TRACKER = Tracker(lambda *_: None, set())  # for a recording that will not be submitted again


class State(enum.Enum):
    """RECORDING, then ENDED, then SUBMITTED. The first two can also go to DISCARDED.

    It stays ENDED if its submit fails, and for good if it is reusable.
    """

    RECORDING = enum.auto()
    ENDED = enum.auto()
    SUBMITTED = enum.auto()
    DISCARDED = enum.auto()


RECORDING, ENDED, SUBMITTED, DISCARDED = State


class Transfers(Protocol):
    """The uploads and downloads of one recording. Its staging memory goes when this does."""

    waiters: dict[Any, Any]  # each key is kept until `close`, which calls the value, if any

    def finish(self, recording: Recording) -> None:
        """The recording is about to be ended."""

    def discard(self) -> None:
        """The recording will not be submitted again."""

    def close(self) -> None:
        """The recording has had its one submit, or has been discarded. Twice is harmless."""


_Transfers = TypeVar("_Transfers", bound=Transfers)


class Recording(Child, Once):
    """For one submit. One thread at a time may use it; other threads only ask what it pins.

    Each command sets `busy`, and then compares `stamp` with the device's revision. The revision
    changes with the device's health and with each new resource, so while the two are equal the
    command needs no other check. Closing changes the health and then waits for `busy` to clear.
    """

    kind = "COMMAND_BUFFER"
    reusable = False
    stopped = False
    __slots__ = (
        "_held", "_pins", "_pool", "_reference", "_slot", "address", "aspect_layouts", "barrier",
        "busy", "family", "handle", "health", "name", "named_until", "parent", "raw_caller",
        "stamp", "state", "table", "timeline", "tracker", "transfers", "value",
    )  # fmt: skip
    parent: LogicalDeviceBase

    def __init__(
        self,
        timeline: QueueTimeline,
        family: QueueFamily,
        pool: CommandPool,
        pins: Pins,
        planner: Planner,
        public: object,
    ) -> None:
        """It is discarded when `public` is dropped. None stands for the library's own, which is
        made and submitted under the queue's lock."""
        self.timeline = timeline
        self.family = family
        self.parent = logical = timeline.logical
        self.health = logical.health
        self.table = logical.table
        self.name = None
        self.state = RECORDING
        self.value = 0  # of its last submit
        self.transfers: Transfers | None = None
        self.aspect_layouts: dict[Resource, Any] | None = None  # see `declarations.py`
        self.stamp = -1
        self.named_until: float = 0  # see `pins.py`
        self.busy = 0  # the thread that is inside a command
        self.raw_caller = 0  # the last thread that gave it to a raw call
        self._pool = pool
        self._pins = pins
        self._held: dict[Any, None] = {}
        self._slot: Slot | None
        self._slot = slot = pool.take(public is not None)
        self.handle = slot.handle
        self.address = slot.address
        self.barrier = slot.barrier
        self.tracker = Tracker(slot.barrier, planner.unseen)
        self._reference = None if public is None else on_drop(public, logical.dropped, self)
        try:
            self.busy = get_ident()
            if public is not None:
                self._enlist()
            if not self.health.alive:
                self.health.check()
            info = pool.for_many_submits if self.reusable else pool.for_one_submit
            if result := self.table.vkBeginCommandBuffer(self.handle, info):  # it resets it, too
                raise self.table.error(result, "vkBeginCommandBuffer")
        finally:
            self.busy = 0

    def _enlist(self) -> None:
        self._pins.open[self] = None

    @property
    def destroyed(self) -> bool:  # type: ignore[override]
        return self.state is DISCARDED

    # Recording

    def check(self) -> None:
        """Raise unless commands can be recorded."""
        if self.state is not RECORDING:
            self.check_not_over()
            self.health.check()
            if self.value:
                raise UsageError(f"{self} was ended by its first submit: call record() for another")
            raise UsageError(f"{self} was ended by a submit that failed: submit it again")
        if not self.health.alive:
            self.health.check()

    def touch(self) -> None:
        """A command is about to be recorded, and `stamp` is out of date."""
        health = self.health
        revision = health.revision
        if self.state is not RECORDING or not health.alive:
            self.check()
        if self.named_until != math.inf:
            self.named_until = health.tick()
        self.stamp = revision

    def run(self, command: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call `command(*arguments)` to record something, or raise if that is not possible."""
        try:
            self.busy = get_ident()
            if self.stamp != self.health.revision:
                self.touch()
            return command(*arguments)
        finally:
            self.busy = 0

    def raw_call_needs_a_step(self) -> bool:
        """This thread is beginning a raw call."""
        self.raw_caller = get_ident()
        return self.stamp != self.health.revision or not self.tracker.after_raw_call

    def escape(self) -> Any:
        """The bare handle. From now on, raw calls may come at any time and with no warning."""
        self.named_until = math.inf
        self._pins.open[self] = None
        self.tracker.escape()
        return self.handle

    def check_use(self, resource: Resource, use: int) -> None:
        if resource.parent is not self.parent or resource.destroyed:
            resource.check_for(self.parent)
        if use & ~(self.family.uses & resource.serves):
            self.check_queue_serves(use)
            resource.refuse(use)

    def check_queue_serves(self, use: int) -> None:
        if missing := use & ~self.family.uses:
            stages, _ = scope(missing)
            raise UsageValueError(
                f"the {self.timeline.label} queue cannot serve {name_of(missing)}: "
                f"this queue's family has no pipeline stage {stages:#x}"
            )

    def check_outside_pass(self, what: str) -> None:
        if self.tracker.in_pass:
            raise UsageError(
                f"{what} cannot be recorded inside a render pass: record it before the pass "
                "begins, or end the pass first"
            )

    def is_left_to_program(self, image: Resource) -> bool:
        """Whether raw calls had the image before any tracked use, so its layout is unknown."""
        return image.raw and not (image.declared or self._pins.is_recorded(image))

    def start_transfer(self, kind: Callable[[Any], _Transfers]) -> _Transfers:
        """The first call makes the one `kind`."""
        if self.tracker.in_pass:
            self.check_outside_pass("a transfer")
        transfers: Any = self.transfers
        if transfers is None:
            transfers = self.transfers = kind(self.parent)
        return transfers  # type: ignore[no-any-return]

    # Submitting. The queue calls these in this order, under its lock.

    def check_submit(self, timeline: QueueTimeline, family: QueueFamily) -> object:
        """Raise unless it can go to that queue. Says whether it uses any resource."""
        if self.state is not RECORDING:
            self.check_not_over()
        if timeline is not self.timeline:
            if timeline.logical is not self.parent:
                raise UsageError(f"{self} belongs to another device")
            raise UsageError(
                f"{self} was begun on Queue {self.timeline.name!r} of family {self.family.index}, "
                f"not on Queue {timeline.name!r} of family {family.index} "
                "(VUID-vkQueueSubmit2-commandBuffer-03878)"
            )
        tracker = self.tracker
        if tracker.in_pass:
            raise UsageError(
                f"{self} is inside a render pass: end the pass before the submit "
                "(VUID-vkEndCommandBuffer-commandBuffer-00060)"
            )
        return tracker.summaries or tracker.reads

    def enter(self, plan: Plan, planner: Planner) -> None:
        plan.refuses_destroyed = self.reusable
        self.tracker.enter(plan, planner)

    def end(self) -> int:
        """Returns its address."""
        if self.state is RECORDING:
            if self.transfers is not None:
                self.transfers.finish(self)
            end = self.table.vkEndCommandBuffer
            self.stamp = -1
            self.state = ENDED
            if result := end(self.handle):
                self.destroy()
                raise self.table.error(result, "vkEndCommandBuffer")
        return self.address

    def submitted(self, value: int) -> None:
        """Twice is harmless, as Ctrl-C may cut the first call short."""
        self.value = value
        self.state = SUBMITTED
        if self._slot is not None:
            self._pool.submitted(self._slot, value)
            self._slot = None
        self._close()

    def check_not_over(self) -> None:
        if self.state is DISCARDED:
            raise DestroyedObjectError(f"{self} has been destroyed")
        if self.state is SUBMITTED:
            raise DestroyedObjectError(
                f"{self} was used up by the submit {self.timeline.label} {self.value}: "
                "call begin() for another (VUID-vkQueueSubmit2-commandBuffer-03875)"
            )

    # Its end

    def needs(self, destroyed: Resource) -> bool:
        """Whether freeing a resource that it uses would spoil a further command or its submit."""
        return self.tracker.uses(destroyed)

    def hold(self, resource: Resource) -> bool:
        """Put a destroyed or dropped resource off until this recording's next submit or its end.

        False if that is too late.
        """
        self._held[resource] = None
        return not self.poll(1)  # looked at last: a later `_close` finds the resource

    def _let_go_of_held(self) -> None:
        """The device looks at each of them again."""
        if held := self._held.copy():
            self.parent.dropped.update(held)
            for resource in held:
                self._held.pop(resource, None)

    def _close(self) -> None:
        logical = self.parent
        logical.frees.announce(self)  # first: if Ctrl-C cuts this short, its drop comes here again
        logical.callbacks.announce(self)
        if (transfers := self.transfers) is not None:
            transfers.close()
        self._pins.open.pop(self, None)
        if self._held:
            self._let_go_of_held()
        self.tracker = _NO_TRACKER
        self.transfers = self._reference = None

    def destroy(self) -> None:
        """Takes no lock. Twice is harmless, and after its one submit there is nothing to do."""
        if self.state is not SUBMITTED:
            self.stamp = -1
            self.state = DISCARDED
            if (transfers := self.transfers) is not None:
                transfers.discard()
            self._close()
            self._slot = None

    def drop(self) -> None:
        self.destroy()

    def poll(self, wanted: int) -> int:
        """For `Deferred`: 1 once it will not be submitted again."""
        return self.state is SUBMITTED or self.state is DISCARDED

    def last_submit(self) -> list[Moment]:
        return [(self.timeline, self.value)] if self.value else []

    def describe(self, with_site: bool = False) -> str:
        if self.name is None:
            return f"a CommandBuffer of the {self.timeline.label} queue"
        return f"CommandBuffer {self.name!r}"

    def details(self) -> str:
        return f"submitted as {self.timeline.label} {self.value}" if self.value else "recording"


class RawCommands:
    """A `VkCommandBuffer` in a submit, of which nothing is known but its address."""

    __slots__ = ("_address",)
    reusable = True

    def __init__(self, address: int) -> None:
        self._address = address

    def check_submit(self, timeline: QueueTimeline, family: QueueFamily) -> object:
        return False

    def enter(self, plan: Plan, planner: Planner) -> None:
        pass

    def end(self) -> int:
        return self._address

    def submitted(self, value: int) -> None:
        pass


Commands = Recording | RawCommands
