"""What one submit waits for and signals: sorted by kind, checked, and entered in the books."""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .._driver.arguments import UINT64_MAX
from .._driver.binding import address, ffi, raw_handle
from .._driver.errors import DeadlockError, UsageError, wrong_type
from . import order, rules
from .binary import BinarySemaphore, Submit
from .fence import Fence
from .point import NO_TIMELINE, TimelinePoint
from .semaphore import QueueTimeline, TimelineSemaphore
from .stages import ALL_COMMANDS, check_wait_stages

RAW_SIGNAL_PATIENCE = 1.0  # seconds for a signal that a raw submit may have on its way
Semaphore = TimelinePoint | BinarySemaphore


@dataclass(frozen=True)
class Wait:
    """A wait that holds back only some `VK_PIPELINE_STAGE_2_*` stages of a submit."""

    on: Semaphore
    stages: int


Waits = Semaphore | Wait | Iterable[Semaphore | Wait]
Signals = Semaphore | Iterable[Semaphore]


def as_items(given: Any) -> Iterable[Any]:
    """One item stands for a list of one."""
    kind = type(given)
    if kind is list or kind is tuple:
        return given  # type: ignore[no-any-return]
    single = (
        kind is TimelinePoint or isinstance(given, ffi.CData) or not isinstance(given, Iterable)
    )
    return (given,) if single else given


class Links:
    """Made without locks. `claim` then enters the submit before the driver is called, so that no
    lock of the device is held over that call, and `undo` takes it out again if the call fails."""

    __slots__ = (
        "_before", "binary_signals", "binary_waits", "fence", "points", "queue", "signalled",
        "signals", "waits",
    )  # fmt: skip

    def __init__(
        self, queue: QueueTimeline, family_flags: int, wait: Any, signal: Any, fence: Fence | None
    ) -> None:
        self.queue = queue
        self.fence = fence
        # As the driver takes them: handle, value, and for a wait its stages.
        self.waits: list[tuple[int, int, int]] = []
        self.signals: list[tuple[int, int]] = []
        self.points: list[order.Moment] = []  # the timeline waits
        self.signalled: dict[TimelineSemaphore, int] = {}
        self.binary_waits: tuple[BinarySemaphore, ...] = ()
        self.binary_signals: tuple[BinarySemaphore, ...] = ()
        self._before: tuple[tuple[BinarySemaphore, bool | None, Submit | None], ...] = ()
        self.add_waits(wait if type(wait) is list else as_items(wait), family_flags)
        for item in (signal,) if type(signal) is TimelinePoint else as_items(signal):
            if type(item) is not TimelinePoint:
                self.signals.append((self._binary(item, self.binary_signals, "signal"), 0))
                if isinstance(item, BinarySemaphore):
                    self.binary_signals += (item,)
            elif (timeline := item._semaphore)._private:
                raise UsageError(f"cannot signal {item}: reserve a point on a TimelineSemaphore")
            elif timeline in self.signalled:
                raise UsageError(f"one submit cannot signal {timeline} twice")
            else:
                self.signalled[timeline] = item._value
                self.signals.append((timeline._address, item._value))
        if fence is not None and not isinstance(fence, Fence):
            raise wrong_type("fence", "a Fence", fence)
        if self.binary_waits:
            self._sit_out_foreign_gates()

    def add_waits(self, items: Iterable[Any], family_flags: int = 0) -> None:
        for item in items:
            stages = ALL_COMMANDS
            if type(item) is Wait:
                stages, item = check_wait_stages(item.stages, family_flags), item.on
            if type(item) is not TimelinePoint:
                self.waits.append((self._binary(item, self.binary_waits, "wait on"), 0, stages))
                if isinstance(item, BinarySemaphore):
                    self.binary_waits += (item,)
            elif (timeline := item._semaphore) is not NO_TIMELINE:
                self.points.append((timeline, item._value))  # even if reached: it orders memory
                self.waits.append((timeline._address, item._value, stages))

    def _binary(self, item: Any, seen: tuple[BinarySemaphore, ...], verb: str) -> int:
        if isinstance(item, BinarySemaphore):
            item._check_for(self.queue._context)
            if item in seen:
                raise UsageError(f"one submit cannot {verb} {item} twice")
            return item._address
        if raw_handle(item, "VkSemaphore"):
            return address(item)
        hint = " (take a point from it with .at or .reserve)" * isinstance(item, TimelineSemaphore)
        raise wrong_type(f"what to {verb}", f"a TimelinePoint or a BinarySemaphore{hint}", item)

    def _sit_out_foreign_gates(self) -> None:
        require_backed(self.queue, self.queue._last)
        for binary in self.binary_waits:
            if binary._armed and binary._last_use:
                require_backed(*binary._last_use)

    def _follow(self, queue: QueueTimeline, submit: int) -> None:
        """Add a wait that Vulkan requires and the user need not think of."""
        if queue is not self.queue:
            self.points.append((queue, submit))
            self.waits.append((queue._address, submit, ALL_COMMANDS))

    def claim(self, submit: int) -> None:
        queue, points, signalled = self.queue, self.points, self.signalled
        context = queue._context
        with context.lock:
            if self.binary_waits or self.binary_signals:
                self._claim_binaries(submit)
            for timeline, value in signalled.items():
                if timeline._context is not context or timeline._destroyed:
                    timeline._check_for(context)
                earlier = rules.check_queue_signal(timeline, value, queue)
                if earlier and earlier[1] is not queue:
                    self._follow(earlier[1], earlier[2])  # the counter must rise in order
            for timeline, value in points:
                if timeline._context is not context or timeline._destroyed:
                    timeline._check_for(context)
                if value > timeline._counter and timeline is not queue:
                    self._claim_wait(timeline, value, submit)
            if context.max_difference < UINT64_MAX:
                for timeline, value in (*points, *signalled.items()):
                    rules.check_distance(timeline, value).add(value, queue, submit)
            if self.fence is not None:
                self.fence._check_for(context)
                self.fence._claim(queue._point(submit))
            for timeline, value in signalled.items():
                if value <= timeline._awaited:  # only then can it close a cycle
                    rules.check_no_cycle(timeline, value, [(queue, submit)])
                if value > timeline._highest:
                    timeline._highest = value
                    timeline._pending.append((value, queue, submit))
                else:
                    insort(timeline._pending, (value, queue, submit))
            queue._tend_at -= len(self.waits) + len(self.signals)

    def _claim_wait(self, timeline: TimelineSemaphore, value: int, submit: int) -> None:
        if value > timeline._awaited:
            timeline._awaited = value
        if not order.backed(timeline, value):
            self.queue._gates.append(order.Gate(submit, timeline, value))

    def _claim_binaries(self, submit: int) -> None:
        here = (self.queue, submit)
        for binary in self.binary_waits:
            use = self._note(binary)
            if binary._armed is False:
                raise DeadlockError(
                    f"cannot wait on {binary}: no signal has been submitted since its last wait "
                    "(VUID-vkQueueSubmit2-semaphore-03873). If a raw call signals it through "
                    ".handle, pass .handle here too"
                )
            if binary._armed and use and order.held_back(*use):
                raise behind_gate(*use)
            binary._armed, binary._last_use = False, here
        for binary in self.binary_signals:
            use = self._note(binary)
            if binary._armed:
                raise UsageError(
                    f"cannot signal {binary} again: nothing has waited on its last signal "
                    "(VUID-vkQueueSubmit2-semaphore-03868)"
                )
            if use:
                self._follow(*use)  # that wait must be over first
            binary._armed, binary._last_use = True, here

    def _note(self, binary: BinarySemaphore) -> Submit | None:
        """Remember its state for `undo`, and return its last use."""
        binary._check_for(self.queue._context)
        use = binary._last_use
        if use and use[0] is not self.queue and use[1] > use[0]._last:
            raise UsageError(f"another thread is submitting {binary} at this moment")
        self._before += ((binary, binary._armed, use),)
        return use

    def undo(self, submit: int) -> None:
        """Take back as much of `claim` as has happened."""
        queue = self.queue
        with queue._context.lock:
            while queue._gates and queue._gates[-1].submit == submit:
                queue._gates.pop()
            for timeline, value in self.signalled.items():
                if order.signal_from(timeline, value) == (value, queue, submit):
                    timeline._pending.remove((value, queue, submit))
                    last = timeline._pending[-1][0] if timeline._pending else 0
                    timeline._highest = max(last, timeline._counter)
            for timeline, _ in (*self.points, *self.signalled.items()):
                if timeline._span:
                    timeline._span.forget(queue, submit)
            for binary, armed, use in reversed(self._before):
                binary._armed, binary._last_use = armed, use
            if self.fence is not None and self.fence._point == queue._point(submit):
                self.fence._point = None


def behind_gate(timeline: TimelineSemaphore, value: int) -> DeadlockError:
    return DeadlockError(
        "a present or a binary wait needs every signal before it to be submitted already, or the "
        f"driver blocks (VUID-vkQueueSubmit2-semaphore-03873): {order.explain(timeline, value)}"
    )


def require_backed(timeline: TimelineSemaphore, value: int) -> None:
    """What a present or a binary wait needs of the work before it. Call it with no lock held.

    A signal from outside is no deadlock, but cannot be seen coming, so the host waits for it.
    """
    if timeline._of_queue and not order.gated(timeline):
        return
    while missing := order.root(timeline, value):
        source, point = missing[0], missing[0]._point(missing[1])
        if source._shared:
            point.wait()
        elif source._sole_signaller or source._destroyed or not point.wait(RAW_SIGNAL_PATIENCE):
            raise behind_gate(timeline, value)
