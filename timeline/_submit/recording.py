"""The library's half of a command buffer: its state, its tracker, and its end."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from functools import partial
from threading import get_ident
from typing import Any, TypeVar

from .._basics.errors import DestroyedObjectError, UsageError, UsageValueError
from .._basics.health import Health
from .._basics.interrupts import uninterrupted
from .._driver.binding import CData
from .._lifetime import Child, on_drop
from .._memory.lending import Borrowed
from .._memory.transfers import Transfers
from .._sync.logical import LogicalDeviceBase
from .._sync.timelines import QueueTimeline
from .._tracking.barrier import Range
from .._tracking.draw_tracker import DrawTracker
from .._tracking.pins import Pins, Recordings, tick
from .._tracking.plan import Plan
from .._tracking.planner import Planner
from .._tracking.raw_tracker import RawTracker
from .._tracking.repeats import Repeats
from .._tracking.shader_uses import ENDED_BY_PASS, ShaderUses
from .._tracking.tracked import Tracked
from .._tracking.tracker import Tracker
from .._tracking.use import ANY, HOST, QueueFamily, name_of, scope
from .bound import Bound
from .pool import CommandPool, allocate

_Result = TypeVar("_Result")


class State(enum.Enum):
    """RECORDING, then ENDED, then SUBMITTED. The first two can also go to DISCARDED.

    It is PAUSED inside the block of a `render`. It stays ENDED if its submit fails, and for good
    if it is reusable. It is DISCARDED if the driver fails to end it.
    """

    RECORDING = enum.auto()
    PAUSED = enum.auto()
    ENDED = enum.auto()
    SUBMITTED = enum.auto()
    DISCARDED = enum.auto()


RECORDING, PAUSED, ENDED, SUBMITTED, DISCARDED = State

_SECONDARY = 1  # VK_COMMAND_BUFFER_LEVEL_SECONDARY
GRAPHICS_POINT, COMPUTE_POINT = 0, 1  # VK_PIPELINE_BIND_POINT_*
_NO_TRACKER = Tracker(lambda *_: None)  # for a recording that will not be submitted again


class Recording(Child):
    """For one submit. One thread at a time may use it.

    Each command sets `pins.busy`, and then checks the device's health. Closing changes the health,
    and then waits for `busy` to clear. So either the command is refused, or closing waits for it.
    """

    kind = "COMMAND_BUFFER"
    reusable = False
    parent: LogicalDeviceBase
    health: Health

    # These hide defaults of `Child`, which Python 3.11 looks up three times as slowly.
    __slots__ = ("__dict__", "handle", "health")

    # Most recordings never set these.
    compute: tuple[Child, ShaderUses] | None = None  # what `commands.bind` gives the dispatches
    undispatched: Set[ShaderUses] = frozenset()  # such binds that no dispatch has followed
    givers: Sequence[Recording] = ()  # the recordings that hand a raw resource over to this one
    repeats: Repeats | None = None
    passes = 0  # how many of the slot's secondary command buffers it has used
    aspect_layouts: dict[Tracked, dict[Range, int]] | None = None  # see `declarations.py`
    marks: object = None  # the timestamps that a trace has put in it
    _at_end: dict[Callable[[], object], None] | None = None

    def __init__(
        self, pool: CommandPool, family: QueueFamily, recordings: Recordings, public: object
    ) -> None:
        """It is discarded when `public` is dropped. None stands for a recording of the library's,
        which may be made under a lock, and so never waits for a free command buffer."""
        loan = pool.lend(None, public is not None)
        if loan.item.unended:
            loan = pool.replace(loan)
        self.slot = slot = loan.item
        self.timeline = pool.timeline
        self.family = family
        self.parent = logical = pool.timeline.logical
        self.health = logical.health
        self.table = logical.table
        self.handle = slot.handle
        self.barrier = slot.barrier
        self.tracker = Tracker(slot.barrier)
        self.pins = pins = Pins(logical.dropped)
        self.borrowed: Borrowed = defaultdict(dict)
        self.borrowed[pool][loan] = 1
        self.new_binds: dict[object, Any] = {}  # binds that the device's cache does not take yet
        self.state = RECORDING
        self.value = 0  # of its last submit
        self.transfers: Transfers | None = None
        self.ends_for_host = True  # whether it has the barrier to the host, or `end` can add that
        self.escaped = False  # whether the program has the bare handle, for raw calls at any time
        self.in_pass = False  # whether a pass is known to be open
        self.pipeline: object = None  # the library's last bound pipeline, if nothing came since
        self.checks_draws = False  # whether a draw has to call `before_draw`
        self.bound = Bound()
        self._pool = pool
        self._recordings = recordings
        try:
            pins.busy = get_ident()
            if public is not None:
                self._reference = on_drop(public, logical.dropped, self)
                recordings.open[pins] = self
            if not self.health.alive:
                self.health.check()
            slot.unended = True
            info = pool.for_many_submits if self.reusable else pool.for_one_submit
            if result := self.table.vkBeginCommandBuffer(self.handle, info):  # it resets it, too
                raise self.table.error(result, "vkBeginCommandBuffer")
        finally:
            pins.busy = 0

    @property
    def destroyed(self) -> bool:  # type: ignore[override]
        return self.state is DISCARDED

    # Recording

    def run(self, command: Callable[..., _Result], *arguments: object) -> _Result:
        """Call `command(*arguments)` to record something, or raise if that is not possible."""
        pins = self.pins
        try:
            pins.busy = get_ident()
            if self.state is not RECORDING or not self.health.alive:
                self.check()
            pins.named_until = tick()
            result = command(*arguments)
            if self.escaped:
                self.raw_rules().before_raw_call()
            return result
        finally:
            pins.busy = 0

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

    def check_use(self, resource: Tracked, use: int) -> None:
        """Pin the resource, and raise unless this command buffer can make that use of it."""
        if resource.parent is not self.parent:
            resource.check_for(self.parent)
        self.pins.resources.add(resource)
        resource.pins[self.pins] = None
        if resource.destroyed:
            resource.check()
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
        if self.in_pass:
            raise UsageError(
                f"{what} cannot be recorded inside a render pass: record it before the pass "
                "begins, or end the pass first"
            )

    def raw_rules(self) -> RawTracker | DrawTracker:
        """The tracker for a raw call, a declaration, or a bind for a draw. `Draws` has its own."""
        return self.raw_tracker()

    def raw_tracker(self) -> RawTracker:
        """At the first call, a `RawTracker` takes over from the plain tracker."""
        if not isinstance(self.tracker, RawTracker):
            self.tracker = RawTracker(self.tracker)
        return self.tracker

    def escape(self) -> CData:
        """The bare handle. From now on, raw calls may come at any time and with no warning."""
        self.escaped = self.pins.escaped = self.raw_rules().escaped = True
        self.pipeline = None
        self.bound.forget_all(for_good=True)
        self.lose_sight_of_pass()
        return self.handle

    def lose_sight_of_pass(self) -> None:
        """The pass may end unseen."""
        self.in_pass = False

    def end_pass(self) -> None:
        self.in_pass = False
        self.raw_tracker().end_pass()

    def before_draw(self) -> None:
        self.raw_tracker().before_draw()

    def note_raw_pipeline(self, bind_point: int) -> None:
        self.pipeline = None
        if bind_point == COMPUTE_POINT:
            self.compute, self.bound.may_compute = None, True
        elif bind_point == GRAPHICS_POINT:
            self.raw_rules().note_raw_pipeline()
            self.bound.forget_pipeline()
            self.checks_draws = False

    def note_raw_shaders(self) -> None:
        self.note_raw_pipeline(GRAPHICS_POINT)
        self.bound.may_compute = True

    def use_undispatched(self) -> None:
        """A driver may read all that is bound, even with no dispatch."""
        for uses in self.undispatched:
            self.tracker.perform(uses.each, uses.tables)
        self.undispatched = frozenset()

    def next_secondary(self) -> CData:
        secondaries = self.slot.secondaries
        if self.passes == len(secondaries):
            secondaries.append(allocate(self.table, self.slot.pool[0], _SECONDARY))
        self.passes += 1
        return secondaries[self.passes - 1]

    def end_bindings(self) -> None:
        """A secondary command buffer has left the bound state undefined."""
        self.pipeline = None
        if not (self.escaped or self.checks_draws):  # `before_draw` has the better error
            self.bound = Bound()
        self.compute = self.compute and (self.compute[0], ENDED_BY_PASS)
        if self.checks_draws:
            self.raw_tracker().graphics = ENDED_BY_PASS

    def staging(self) -> Transfers:
        if self.transfers is None:
            self.transfers = Transfers(self.parent, self.borrowed)
        return self.transfers

    def defer(self, callback: Callable[[], object], or_after_last_submit: bool = False) -> None:
        """For a callback of the program's. The flag is for a recording that gets no submit."""

        def add() -> None:
            value = self.value or (self.timeline.last if or_after_last_submit else 0)
            self.parent.callbacks.add([(self.timeline, value)], callback)

        self.health.check_clean_up()
        self.call_at_end(add)

    def call_at_end(self, callback: Callable[[], object]) -> None:
        """Call back once it has had its one submit, or has been discarded."""
        callbacks = self._at_end = self._at_end or {}
        callbacks[callback] = None
        if self.pins.over:  # looked at last: a later `_close` finds the callback
            self._call_back()

    def cancel_call(self, callback: Callable[[], object]) -> None:
        (self._at_end or {}).pop(callback, None)

    @uninterrupted
    def _call_back(self) -> None:
        for callback in list(callbacks := self._at_end or {}):
            if callbacks.pop(callback, True) is None:  # only one thread can pop a key
                callback()

    # Submitting. The queue calls these in this order, under its lock.

    def prepare_submit(self, timeline: QueueTimeline, family: QueueFamily) -> bool:
        """Raise unless it can go to that queue, and add its last uses. Says if it needs a plan."""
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
        if self.in_pass:
            raise UsageError(
                f"{self} is inside a render pass: end the pass before the submit "
                "(VUID-vkEndCommandBuffer-commandBuffer-00060)"
            )
        if self.bound.begun:
            raise UsageError(f"{self} has {self.bound.begun[0]} active: end it before the submit")
        if self.tracker.may_lack_barrier:
            raise UsageError(f"Ctrl-C may have kept a barrier out of {self}: record it again")
        if self.undispatched:
            self.use_undispatched()
        return bool(self.tracker.summaries or self.givers)

    def add_to_plan(self, plan: Plan, planner: Planner) -> None:
        planner.plan_command_buffer(plan, self.tracker, self.repeats)
        for giver in self.givers:
            self._follow(giver, plan)
        if self.transfers is not None:
            plan.destinations += self.transfers.destinations

    def _follow(self, giver: Recording, plan: Plan) -> None:
        if giver in plan.batch[: len(plan.fronts)]:
            return
        if not giver.value:
            raise UsageError(
                f"{self} takes over a resource from {giver}, which must be submitted first "
                "(VUID-vkQueueSubmit2-commandBuffer-03879)"
            )
        plan.wait_for(giver.timeline, giver.value, None)

    def end(self, is_last: bool) -> CData:
        """Returns its handle. The last command buffer of a submit gets the barrier to the host."""
        if self.state is RECORDING:
            self.ends_for_host = is_last
            if is_last:
                self.barrier(ANY, HOST)
            end = self.table.vkEndCommandBuffer
            self.state = ENDED
            if result := end(self.handle):
                self.destroy()
                raise self.table.error(result, "vkEndCommandBuffer")
            self.slot.unended = False
        return self.handle

    def submitted(self, value: int) -> None:
        """Twice is harmless, as Ctrl-C may cut the first call short."""
        self._pool.submits.append((value, self.borrowed))
        self.value = value
        self.state = SUBMITTED
        if self.transfers is not None and self.transfers.is_large:
            self.transfers.submitted((self.timeline, value))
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

    def _close(self) -> None:
        """If Ctrl-C cuts this short, the drop of the command buffer comes here again."""
        self.pins.let_go(True)
        self._recordings.open.pop(self.pins, None)  # only now, so that closing finds all pins
        if self._at_end:
            self._call_back()
        self.tracker = _NO_TRACKER
        self.new_binds.clear()
        self.transfers = self.compute = self.marks = self._reference = None

    def destroy(self) -> None:
        """Takes no lock. Twice is harmless, and after its one submit there is nothing to do."""
        if self.state is not SUBMITTED:
            self.state = DISCARDED
            for readback in self.transfers.readbacks if self.transfers else ():
                readback.release()
            self._close()
            self.parent.frees.add_or_run([(self.timeline, self.value)], self.borrowed.clear)

    def describe(self, with_site: bool = False) -> str:
        if self.name is None:
            return f"a CommandBuffer of the {self.timeline.label} queue"
        return f"CommandBuffer {self.name!r}"

    def details(self) -> str:
        return f"submitted as {self.timeline.label} {self.value}" if self.value else "recording"


class ReusableRecording(Recording):
    """From `queue.record()`, for any number of submits."""

    reusable = True

    def add_to_plan(self, plan: Plan, planner: Planner) -> None:
        if self.repeats is None or not self.value:  # until the driver has it, commands may come
            self.repeats, self._planner = Repeats(self.tracker.summaries), planner
        super().add_to_plan(plan, planner)

    def submitted(self, value: int) -> None:
        self.value = value
        if self.pins in self._recordings.open:
            self._recordings.note_ended(self.pins, self)

    @uninterrupted  # or its loans could be dropped while a submit is pending
    def destroy(self) -> None:
        super().destroy()
        self._recordings.ended.pop(self.pins, None)
        if repeats := self.repeats:
            self.parent.frees.add((), partial(self._planner.holding_lock, repeats.close))
