"""The library's half of a command buffer: its state, its tracker, and its end."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any, Protocol, TypeVar

from .._basics.errors import DestroyedObjectError, UsageError, UsageValueError
from .._driver.binding import address, ffi
from .._lifetime import Child, on_drop
from .._sync.counter import Moment
from .._sync.deferred import Once
from .._sync.logical import LogicalDeviceBase
from .._sync.timelines import QueueTimeline
from .._sync.uncollected import Destination
from .._tracking.plan import Plan
from .._tracking.planner import Planner
from .._tracking.tracker import Tracker
from .._tracking.use import COLOR_ATTACHMENT, name_of, scope
from .family import QueueFamily
from .pins import Pins
from .pool import CommandPool, Slot, allocate
from .resource import Resource
from .suspended import Halves

_Result = TypeVar("_Result")
_SECONDARY = 1  # VK_COMMAND_BUFFER_LEVEL_SECONDARY
_NO_TRACKER = Tracker(lambda *_: None, set())  # for a recording that will not be submitted again


class State(enum.Enum):
    """RECORDING, then ENDED, then SUBMITTED. The first two can also go to DISCARDED.

    It is PAUSED inside the block of a `render`. It stays ENDED if its submit fails, and for good
    if it is reusable.
    """

    RECORDING = enum.auto()
    PAUSED = enum.auto()
    ENDED = enum.auto()
    SUBMITTED = enum.auto()
    DISCARDED = enum.auto()


RECORDING, PAUSED, ENDED, SUBMITTED, DISCARDED = State


class Transfers(Protocol):
    """The uploads and downloads of one recording. Its staging memory goes when this does."""

    waiters: dict[object, Callable[[], None]]  # `close` calls each
    destinations: list[Destination]

    def enter(self, recording: Recording, plan: Plan) -> None:
        """The recording's uses are in the plan."""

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
        "_draws", "_held", "_passes", "_pins", "_pool", "_reference", "_slot", "_spare_sets",
        "address", "aspect_layouts", "barrier", "busy", "family", "halves", "handle", "health",
        "marks", "name", "named_until", "parent", "pipeline", "raw_caller", "stamp", "state",
        "table", "timeline", "tracker", "transfers", "value",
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
        slot = pool.take(public is not None)
        self._start(timeline, family, pins, slot, Tracker(slot.barrier, planner.unseen))
        self._pool = pool
        self._passes = 0
        self.handle = slot.handle
        self.address = slot.address
        self.barrier = slot.barrier
        if public is not None:
            self._reference = on_drop(public, self.parent.dropped, self)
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

    def _start(
        self, timeline: QueueTimeline, family: QueueFamily, pins: Pins, slot: Any, tracker: Any
    ) -> None:
        self.timeline = timeline
        self.family = family
        self.parent = logical = timeline.logical
        self.health = logical.health
        self.table = logical.table
        self.tracker: Tracker = tracker
        self.name = None
        self.state = RECORDING
        self.value = 0  # of its last submit
        self.transfers: Transfers | None = None
        self.aspect_layouts: dict[Resource, Any] | None = None  # see `declarations.py`
        self.pipeline: object = None  # the library's last bound pipeline, if nothing came since
        self.marks: Any = None  # the timestamps that a trace has put in it
        self.halves: Halves | None = None
        self.stamp = -1
        self.named_until: float = 0  # see `pins.py`
        self.busy = 0  # the thread that is inside a command
        self.raw_caller = 0  # the last thread that gave it to a raw call
        self._pins = pins
        self._slot: Slot | None = slot
        self._spare_sets: dict[Any, Iterator[Any]] = {}  # those of the slot that no bind has yet
        self._held: dict[Any, None] = {}
        self._reference = None

    def begin_inside(self, primary: Recording, tracker: Any) -> None:
        """In place of `__init__`: become the next secondary command buffer of `primary`."""
        assert primary._slot is not None
        self._start(primary.timeline, primary.family, primary._pins, primary._slot, tracker)
        self._spare_sets = primary._spare_sets
        handles = primary._slot.handles
        if primary._passes == len(handles.secondaries):
            handles.secondaries.append(allocate(self.table, handles.pool, _SECONDARY))
        self.handle = handles.secondaries[primary._passes]
        self.address = address(self.handle)
        primary._passes += 1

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
        self.pipeline = None
        return self.stamp != self.health.revision or not self.tracker.after_raw_call

    def escape(self) -> Any:
        """The bare handle. From now on, raw calls may come at any time and with no warning."""
        self.named_until = math.inf
        self._pins.open[self] = None
        self.tracker.escape()
        self.pipeline = None
        return self.handle

    def note_pipeline(self, pipeline: object) -> None:
        self.pipeline = None if self.tracker.escaped else pipeline

    def note_raw_pipeline(self, bind_point: int) -> None:
        self.pipeline = None
        if bind_point in (0, 1):  # VK_PIPELINE_BIND_POINT_GRAPHICS and _COMPUTE
            self.tracker.note_raw_pipeline(computes=bind_point == 1)

    def check_pass(self, pipeline: Any) -> None:
        """Raise unless a graphics pipeline can be bound here."""
        self.check_queue_serves(COLOR_ATTACHMENT)

    def take_descriptor_set(self, layout: Any) -> Any:
        """An array of one set of that layout, which no other bind of this recording has."""
        assert self._slot is not None
        spare = self._spare_sets.get(layout)
        if spare is None:
            sets = self._slot.handles.descriptor_sets.setdefault(layout, [])
            spare = self._spare_sets[layout] = iter(sets)
        handles = next(spare, None)
        if handles is None:
            handles = ffi.new("VkDescriptorSet[1]", [layout.allocate()[0]])
            self._slot.handles.descriptor_sets[layout].append(handles)
        return handles

    def pause_for(self, draws: Recording) -> None:
        self._draws = draws
        self.stamp = -1
        self.state = PAUSED
        self._pins.open[draws] = None

    def resume(self) -> None:
        if self.state is PAUSED:
            self.state = RECORDING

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

    def start_transfer(self, kind: Callable[[Recording, object], _Transfers]) -> _Transfers:
        """The first call makes the one `kind`, with the staging memory that the slot has kept."""
        if self.tracker.in_pass:
            self.check_outside_pass("a transfer")
        if self.halves:
            self.halves.before_transfer()
        transfers: Any = self.transfers
        if transfers is None:
            assert self._slot is not None
            transfers = self.transfers = kind(self, self._slot.handles)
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
                f"not on Queue {timeline.name!r} of family {family.index}: submit it there "
                "(VUID-vkQueueSubmit2-commandBuffer-03878)"
            )
        tracker = self.tracker
        if tracker.in_pass:
            raise UsageError(
                f"{self} is inside a render pass: end the pass before the submit "
                "(VUID-vkEndCommandBuffer-commandBuffer-00060)"
            )
        if tracker.undispatched:
            tracker.use_undispatched()
        return tracker.summaries or tracker.reads

    def enter(self, plan: Plan, planner: Planner) -> None:
        plan.refuses_destroyed = self.reusable
        self.tracker.enter(plan, planner)
        if self.tracker.has_raw_calls:
            planner.note_raw_work(plan)
        if self.transfers is not None:
            self.transfers.enter(self, plan)

    def end(self) -> int:
        """Returns its address."""
        if self.state is RECORDING:
            if self.transfers is not None and not (self.halves and self.halves.suspended):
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

    def outermost(self) -> Recording:
        """The recording that is submitted with these commands. Raises if it is over."""
        if self.state is not PAUSED:
            self.check_not_over()
        return self

    def check_not_over(self) -> None:
        if self.state is PAUSED:
            raise UsageError(
                f"{self} is inside `with render() as draws`: give draws and binds to `draws`, and "
                "record or submit anything else outside the block"
            )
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
        return self.tracker.has(destroyed)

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
            if self.state is PAUSED:
                self._draws.destroy()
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
