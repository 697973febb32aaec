"""What one submit waits for and signals: sorted by kind, checked, and entered in the schedule."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .._basics.errors import UsageError
from .._basics.interrupts import locked
from .._driver.binding import CData, ffi, raw_handle
from .._lifetime import inner_of
from .binary import Binary, BinarySemaphore, BinaryState
from .counter import Counter, Moment
from .fence import Fence, FenceState
from .gates import wait_until_backed
from .semaphore import HasPoint, Point, TimelinePoint, TimelineSemaphore, moment_of
from .stages import ALL_COMMANDS, check_wait_stages
from .timelines import QueueTimeline

Semaphore = Point | BinarySemaphore


@dataclass(frozen=True)
class Wait:
    """A wait for `on` that holds back only some `VK_PIPELINE_STAGE_2_*` `stages` of a submit."""

    on: Semaphore
    stages: int


Waits = Semaphore | Wait | Iterable[Semaphore | Wait]
Signals = Semaphore | Iterable[Semaphore]


class _NotGiven(tuple[()]):
    """No waits. Unlike an empty `wait=`, it leaves the order of transfers to the library."""

    def __repr__(self) -> str:
        return "..."


NOT_GIVEN = _NotGiven()


def as_items(given: object) -> Iterable[object]:
    """One item stands for a list of one."""
    if isinstance(given, (list, tuple)):
        return given
    if type(given) is TimelinePoint or isinstance(given, ffi.CData):
        return (given,)
    return given if isinstance(given, Iterable) else (given,)


class Links:
    """Filled in without locks. `claim` then enters the submit before the driver is called, so that
    the device's lock is not held over that call, and `cancel` takes it out if the call fails."""

    fence: FenceState | None = None
    on_behalf_of: object = None  # a resource that only this submit may use, such as a frame's image
    binary_waits: tuple[Binary, ...] = ()
    binary_signals: tuple[Binary, ...] = ()
    _before: tuple[tuple[Binary, BinaryState], ...] = ()

    def __init__(self, queue: QueueTimeline, waits_given: bool = False) -> None:
        self.waits_given = waits_given
        # Each entry is what the driver takes: a handle, a value, and the stages.
        self.waits: list[tuple[CData, int, int]] = []
        self.signals: list[tuple[CData, int, int]] = []
        self.moments: list[Moment] = []  # the timeline waits
        self.causes: dict[Moment, object] = {}  # why the library added each wait of its own
        self.signalled: dict[Counter, int] = {}
        self._queue = queue
        self._logical = queue.logical
        self._lock = queue.logical.lock

    def add_arguments(
        self, wait: object, signal: object, fence: Fence | None, family_flags: int
    ) -> None:
        for item in as_items(wait):
            stages = ALL_COMMANDS
            if type(item) is Wait:
                stages, item = check_wait_stages(item.stages, family_flags), item.on
            if isinstance(item, (TimelinePoint, HasPoint)):
                if moment := moment_of(item, "what to wait on"):
                    self.wait_for(moment, stages)  # even if it is reached: the wait orders memory
            elif raw_handle(item, "VkSemaphore"):
                self.waits.append((item, 0, stages))
            else:
                self.wait_on(self._binary(item, self.binary_waits, "wait on"), stages)
        for item in as_items(signal):
            if isinstance(item, TimelinePoint):
                self._add_signal(item)
            elif raw_handle(item, "VkSemaphore"):
                self.signals.append((item, 0, ALL_COMMANDS))
            else:
                self.signal_binary(self._binary(item, self.binary_signals, "signal"))
        if fence is not None:
            self.fence = inner_of(fence, FenceState, "fence", "a Fence")
            self.fence.check_for(self._logical)

    def wait_for(self, moment: Moment, stages: int = ALL_COMMANDS) -> None:
        counter, value = moment
        if counter.parent is not self._logical:
            counter.check_for(self._logical)
        self.moments.append(moment)
        self.waits.append((counter.handle, value, stages))

    def follow(self, moment: Moment, cause: object = None) -> None:
        """Add a wait that the program need not think of."""
        if moment[0] is not self._queue:
            self.wait_for(moment)
            if cause is not None:
                self.causes[moment] = cause

    def wait_on(self, binary: Binary, stages: int = ALL_COMMANDS) -> None:
        self.binary_waits += (binary,)
        self.waits.append((binary.handle, 0, stages))

    def signal(self, counter: Counter, value: int) -> None:
        counter.check_for(self._logical)
        if counter in self.signalled:
            raise UsageError(f"one submit cannot signal {counter} twice")
        self.signalled[counter] = value
        self.signals.append((counter.handle, value, ALL_COMMANDS))

    def signal_binary(self, binary: Binary) -> None:
        self.binary_signals += (binary,)
        self.signals.append((binary.handle, 0, ALL_COMMANDS))

    def act_for(self, resource: object) -> None:
        self.on_behalf_of = resource

    def _add_signal(self, point: TimelinePoint) -> None:
        moment = moment_of(point, "what to signal")
        if moment is None or moment[0].private:
            raise UsageError(f"cannot signal {point}: reserve a point on a TimelineSemaphore")
        self.signal(*moment)

    def _binary(self, item: object, seen: tuple[Binary, ...], verb: str) -> Binary:
        expected = "a TimelinePoint or a BinarySemaphore"
        if isinstance(item, TimelineSemaphore):
            expected += " (take a point from it with .at or .reserve)"
        binary = inner_of(item, Binary, f"what to {verb}", expected)
        binary.check_for(self._logical)
        if binary.internal:
            raise UsageError(
                f"cannot {verb} {item}: acquire and present need it for themselves. "
                "Use the frame's point, or give frame.submit() a semaphore of your own"
            )
        if binary in seen:
            raise UsageError(f"one submit cannot {verb} {item} twice")
        return binary

    def _before_binary_waits(self) -> list[Moment]:
        moments: list[Moment] = [(self._queue, self._queue.last)]
        for binary in self.binary_waits:
            signalled, last_use = binary.state
            if signalled and last_use:
                moments.append(last_use)
        return moments

    def blocked_by_gate(self) -> bool:
        """Whether the driver would block in this submit, which waits on a binary semaphore."""
        return any(self._logical.order.held_back(*each) for each in self._before_binary_waits())

    def wait_for_gates(self) -> None:
        """Wait until `blocked_by_gate` is false. The caller must hold no lock."""
        for moment in self._before_binary_waits():
            wait_until_backed(self._logical, *moment)

    @locked
    def claim(self, submit: int) -> None:
        schedule, source = self._logical.schedule, (self._queue, submit)
        if self.causes:  # first, so that a refusal can name the resource behind a wait
            self._logical.explainer.note(self._queue, submit, self.causes)
        if self.binary_waits or self.binary_signals:
            self._claim_binaries(source)
        for counter, value in self.signalled.items():
            counter.check()
            if earlier := schedule.check_signal(source, counter, value):
                self.follow(earlier.source)  # the counter must rise in order
        for counter, value in self.moments:
            if counter.destroyed:
                counter.check()
            schedule.add_wait(source, counter, value)
        if self.fence is not None:
            self.fence.claim(source)
        for counter, value in self.signalled.items():
            schedule.add_signal(source, counter, value)

    def _claim_binaries(self, source: Moment) -> None:
        self._before = tuple((b, b.state) for b in (*self.binary_waits, *self.binary_signals))
        for binary in self.binary_waits:
            signal = binary.state.last_use
            binary.claim_wait(source)
            if signal and signal[0] in self._logical.uncollected.by_queue:
                self.follow(signal)  # only the signaller's point shows that its downloads are done
        for binary in self.binary_signals:
            if earlier_wait := binary.claim_signal(source):
                self.follow(earlier_wait)

    @locked
    def cancel(self, submit: int) -> None:
        """Take back as much of `claim` as has happened."""
        source = self._queue, submit
        self._logical.schedule.cancel(source, self.moments, self.signalled)
        self._logical.explainer.forget(self._queue, submit)
        for binary, state in self._before:
            if binary.state.last_use == source:
                binary.set_state(state)
        self._before = ()
        if self.fence is not None:
            self.fence.cancel(source)
