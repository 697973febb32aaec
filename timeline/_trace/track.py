"""One queue's track: its submits, from the call until their GPU times are known."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from .._device.queue import Queue
from .._sync.links import Links
from .._sync.order import Moment
from .clock import Anchor, clock_for
from .events import GPU, Slice
from .stamps import Pair, Stamps, obstacle
from .summary import QueueTotals

if TYPE_CHECKING:
    from .trace import Trace


@dataclass
class _Submit:
    value: int
    label: str | None
    pair: Pair | None
    anchor: Anchor | None
    call: Slice
    work: Slice
    waits: list[Moment] = field(default_factory=list)


class QueueTrack:
    """The queue's `SubmitHook`. Takes the trace's lock after the queue's."""

    def __init__(self, trace: Trace, queue: Queue) -> None:
        self._trace, self._timeline = trace, queue._timeline
        reason = obstacle(queue)
        self._clock = None if reason else clock_for(queue)
        self._stamps = None if reason else Stamps(queue)
        self.totals = QueueTotals(self._timeline._label, self._clock, reason)
        self._track = trace._events.new_track(GPU, self.totals.name)
        self._current: _Submit | None = None  # between `before` and `after`
        self._unfinished: deque[_Submit] = deque()
        self._drawn_until = 0

    def before(self, command_buffers: tuple[Any, ...], label: str | None) -> tuple[Any, ...]:
        with self._trace._lock:
            if self._trace._destroyed:
                return command_buffers
            pair = self._pair_left_over() or (self._stamps.take() if self._stamps else None)
            anchor = self._clock.anchor() if self._clock else None
            call = Slice(self._trace._events.thread_track(), perf_counter_ns())
            value = self._timeline._claimed
            self._current = _Submit(value, label, pair, anchor, call, Slice(self._track))
        return (pair.opening, *command_buffers, pair.closing) if pair else command_buffers

    def _pair_left_over(self) -> Pair | None:
        """That of a submit which failed. One that Ctrl-C cut short may be in use: let it go."""
        left, self._current = self._current, None
        return left.pair if left and left.value > self._timeline._last else None

    def after(self, value: int, links: Links | None) -> None:
        end, trace = perf_counter_ns(), self._trace
        with trace._lock:
            submit, self._current = self._current, None
            if submit is None or trace._destroyed:
                return
            submit.call.end = end
            submit.waits = links.points if links else []
            name = "submit" if submit.label is None else f"submit {submit.label}"
            trace._events.draw(submit.call, "submit", name, **self._details(submit))
            signals = {self._timeline: value, **(links.signalled if links else {})}
            for timeline, signalled in signals.items():
                trace._signals.add(timeline, signalled, submit.work if submit.pair else None)
            self.totals.submits += 1
            if submit.pair:
                self._unfinished.append(submit)
            trace._collect()

    def _details(self, submit: _Submit) -> dict[str, Any]:
        waits = [str(timeline._point(value)) for timeline, value in submit.waits]
        return {"point": str(self._timeline._point(submit.value)), "waits": waits}

    def collect(self) -> None:
        """Draw the submits that have finished. Never waits."""
        unfinished = self._unfinished
        if unfinished:
            counter, now = self._timeline._glance(unfinished[-1].value), perf_counter_ns()
            while unfinished and unfinished[0].value <= counter:
                self._draw(unfinished.popleft(), now)

    def _draw(self, submit: _Submit, now: int) -> None:
        assert self._stamps and self._clock and submit.pair
        ticks = self._stamps.read(submit.pair)
        self._stamps.give_back(submit.pair)
        if ticks is None:
            return
        events, work = self._trace._events, submit.work
        found = (self._trace._signals.source(*wait) for wait in submit.waits)
        sources = [source for source in found if source]
        # A host signal takes effect some time during its call, and GPU work at its end.
        released = [s.end if s.track[0] == GPU else s.start for s in sources]
        start, work.end = self._clock.place(
            ticks, submit.anchor, max([submit.call.start, *released]), now
        )
        work.start = max(start, self._drawn_until)  # slices of one track must not overlap
        details = self._details(submit)
        events.draw(work, "gpu", str(submit.label or details["point"]), **details)
        self._drawn_until = work.end
        self.totals.timed += 1
        self.totals.busy += work.end - work.start
        events.arrow(submit.call, "submit", work)
        for source in sources:
            events.arrow(source, "dependency", work)

    def free(self) -> None:
        if self._stamps:
            self._stamps.free()
