"""One queue's track: its submits, from the call until their GPU times are known."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any

from .._basics.interrupts import locked
from .._commands.raw_commands import Commands
from .._commands.submitter import Submitter
from .._sync.counter import Moment, name_of
from .._sync.explain import with_cause
from .._sync.links import Links
from .clock import Anchor, Clock
from .events import GPU, Events, Slice
from .readouts import Readout, Readouts, Timed
from .signals import Signals
from .stamps import Pair, Stamps
from .summary import QueueTotals

# Nanoseconds. The ends of a submit's arrows lie in its margins, so that they point at the submit.
_MARGIN, _LEAST_NESTED = 3, 5


@dataclass
class _Submit:
    value: int
    label: str | None
    pair: Pair | None
    anchor: Anchor | None
    call: Slice
    work: Slice
    readouts: list[Readout] = field(default_factory=list)
    waits: list[Moment] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


class QueueTrack:
    """The queue's `SubmitHook`. It is guarded by the device's lock, like the rest of the trace."""

    def __init__(
        self,
        queue: Submitter,
        totals: QueueTotals,
        stamps: Stamps | None,
        readouts: Readouts,
        events: Events,
        signals: Signals,
        collect_all: Callable[[], None],
    ) -> None:
        self._timeline = queue.timeline
        self._lock = queue.logical.lock
        self._totals = totals
        self._clock: Clock | None = totals.clock
        self._stamps = stamps
        self._readouts = readouts
        self._events = events
        self._signals = signals
        self._collect_all = collect_all
        self._track = events.new_track(GPU, totals.name)
        self._current: _Submit | None = None  # between `before` and `after`
        self._unfinished: deque[_Submit] = deque()
        self._drawn_until = 0
        self._stopped = False

    @locked
    def before(
        self, value: int, batch: Sequence[Commands], label: str | None
    ) -> Sequence[Commands]:
        if self._stopped:
            return batch
        pair = self._pair_left_over() or (self._stamps.take() if self._stamps else None)
        anchor = self._clock.anchor() if self._clock else None
        call = Slice(self._events.thread_track(), perf_counter_ns())
        self._current = _Submit(value, label, pair, anchor, call, Slice(self._track))
        if pair:
            batch, self._current.readouts = self._readouts.around(
                [pair.opening, *batch], pair.closing
            )
        return batch

    def _pair_left_over(self) -> Pair | None:
        """The pair of a submit that failed. After Ctrl-C the pair may be in use, so drop it."""
        left, self._current = self._current, None
        return left.pair if left and left.value > self._timeline.last else None

    @locked
    def after(self, links: Links | None) -> None:
        submit, self._current = self._current, None
        if submit is None or self._stopped:
            return
        submit.call.end = perf_counter_ns()
        submit.waits = links.moments if links else []
        causes = links.causes if links else {}
        submit.details = {
            "point": name_of((self._timeline, submit.value)),
            "waits": [with_cause(moment, causes.get(moment)) for moment in submit.waits],
        }
        name = "submit" if submit.label is None else f"submit {submit.label}"
        self._events.draw(submit.call, "submit", name, **submit.details)
        signals = {self._timeline: submit.value, **(links.signalled if links else {})}
        for timeline, value in signals.items():
            self._signals.add(timeline, value, submit.work if submit.pair else None)
        self._totals.submits += 1
        if submit.pair:
            self._unfinished.append(submit)
            submit.work.unfinished = True
        self._collect_all()

    def collect(self) -> bool:
        """Draw the submits that have finished, and say whether there were any. Never waits.

        An estimated clock places a submit after the submits that it waited for, so those go first.
        """
        unfinished, drew = self._unfinished, False
        if unfinished:
            reading, now = self._timeline.poll(unfinished[-1].value), perf_counter_ns()
            while unfinished and unfinished[0].value <= reading:
                found = (self._signals.source(*wait) for wait in unfinished[0].waits)
                sources = [source for source in found if source]
                if any(source.unfinished for source in sources):
                    break
                unfinished[0].work.unfinished = False
                self._draw(unfinished.popleft(), sources, now)
                drew = True
        return drew

    def _draw(self, submit: _Submit, sources: list[Slice], now: int) -> None:
        assert self._stamps and self._clock and submit.pair
        ticks = self._stamps.read(submit.pair)
        self._stamps.give_back(submit.pair)
        nested = [timed for each in submit.readouts for timed in self._readouts.read(each)]
        if ticks is None:
            return
        events, work = self._events, submit.work
        # A host signal takes effect some time during its call, and GPU work at its end.
        released = [s.end if s.track[0] == GPU else s.start for s in sources]
        start, work.end = self._clock.place(
            ticks, submit.anchor, max([submit.call.start, *released]), now
        )
        work.start = max(start, self._drawn_until)  # slices of one track must not overlap
        work.end = max(work.end, work.start + 2 * _MARGIN + len(nested) * _LEAST_NESTED)
        events.draw(work, "gpu", str(submit.label or submit.details["point"]), **submit.details)
        self._draw_nested(work, nested, Anchor(ticks[0], start))
        self._drawn_until = work.end
        self._totals.timed += 1
        self._totals.busy += work.end - work.start
        events.arrow(submit.call, "submit", work)
        for source in sources:
            events.arrow(source, "dependency", work)

    def _draw_nested(self, work: Slice, nested: list[Timed], origin: Anchor) -> None:
        """A viewer nests a slice only if it lies inside the submit and overlaps no neighbour."""
        assert self._clock
        earliest = work.start + _MARGIN
        latest = work.end - _MARGIN - len(nested) * _LEAST_NESTED
        for kind, name, *ticks in nested:
            start, end = (self._clock.near(origin, tick) for tick in ticks)
            start = max(earliest, min(start, latest))
            latest += _LEAST_NESTED
            piece = Slice(self._track, start, min(end, latest - 1))
            self._events.draw(piece, kind, name)
            earliest = piece.end + 1

    def stop(self) -> None:
        self._stopped = True

    def free(self) -> None:
        self._readouts.free()
        if self._stamps:
            self._stamps.free()
