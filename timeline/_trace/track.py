"""One queue's track: its submits, from the call until their GPU times are known."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter_ns

from .._submit.raw_commands import Commands
from .._submit.recording import Recording
from .._submit.submitter import Submitter
from .._sync.counter import Moment, name_of
from .._sync.explain import with_cause
from .._sync.links import Links
from .clock import Anchor, Clock
from .events import GPU, Events, Slice
from .marks import Marks, Readout, Timed
from .signals import Signals
from .summary import QueueTotals

# Nanoseconds. The ends of a submit's arrows lie in its margins, so that they point at the submit.
_MARGIN, _LEAST_NESTED = 3, 5
MOST_TIMED = 1024  # unfinished submits


@dataclass
class _Submit:
    value: int
    label: str | None
    anchor: Anchor | None
    call: Slice
    work: Slice
    readouts: list[Readout] = field(default_factory=list)
    waits: list[Moment] = field(default_factory=list)
    details: dict[str, object] = field(default_factory=dict)


class QueueTrack:
    """Used under the device's lock, like the rest of the trace."""

    def __init__(
        self,
        queue: Submitter,
        totals: QueueTotals,
        events: Events,
        signals: Signals,
    ) -> None:
        self._timeline = queue.timeline
        self._totals = totals
        self._clock: Clock | None = totals.clock
        self._begin = partial(queue.begin, None)
        self._events = events
        self._signals = signals
        self._track = events.new_track(GPU, totals.name)
        self._current: _Submit | None = None  # between `before` and `after`
        self._unfinished: deque[_Submit] = deque()
        self._drawn_until = 0

    def before(
        self, value: int, batch: Sequence[Commands], label: str | None
    ) -> Sequence[Commands]:
        anchor = self._clock.anchor() if self._clock else None
        call = Slice(self._events.thread_track(), perf_counter_ns())
        self._current = submit = _Submit(value, label, anchor, call, Slice(self._track))
        if self._clock and len(self._unfinished) < MOST_TIMED:
            return self._with_timestamps(batch, submit.readouts)
        return batch

    def _with_timestamps(
        self, batch: Sequence[Commands], readouts: list[Readout]
    ) -> list[Commands]:
        """The submit's own readout comes first. Copies of results are recorded last, outside the
        submit's own time, unless their command buffer runs again in this submit."""
        opening, closing = self._begin(), self._begin()
        own = Marks(opening, 1)
        own.begin()
        own.end("submit", handle=closing.handle)
        readouts += own.readouts(closing)
        extended: list[Commands] = [opening]
        for index, commands in enumerate(batch):
            extended.append(commands)
            if isinstance(commands, Recording) and isinstance(commands.marks, Marks):
                if again := commands in batch[index + 1 :]:
                    extended.append(copier := self._begin())
                readouts += commands.marks.readouts(copier if again else closing)
        return [*extended, closing]

    def after(self, links: Links | None) -> None:
        submit, self._current = self._current, None
        if submit is None:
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
            self._signals.add(timeline, value, submit.work if submit.readouts else None)
        self._totals.submits += 1
        if submit.readouts:
            self._unfinished.append(submit)
            submit.work.unfinished = True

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
        assert self._clock
        if not (own := submit.readouts[0].read()):
            return
        ticks = own[0].start, own[0].end
        nested = [timed for each in submit.readouts[1:] for timed in each.read()]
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
