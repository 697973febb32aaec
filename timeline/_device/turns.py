"""Threads that do nothing but submit take turns of many submits, not of one.

Left alone they form a convoy: each submit passes the queue's lock and the GIL on to a sleeping
thread, which costs several times as much as the submit. How much depends on the host and its load,
so a thread is judged by the time that it spends *outside* `begin` and `submit`.
"""

from threading import Lock, get_ident, local
from time import perf_counter, sleep

from .._sync.semaphore import QueueTimeline

# Times are in seconds.
STREAK = 16  # A thread is flooding once it has made this many submits in a row,
BRIEF = 50e-6  # and was never away for longer than this, or to wait, or while another came in.
RECENT = 0.01  # For this long after its turn, two in a row are enough.

DEEP_BACKLOG = 128  # with this many submits in flight, the GPU does not miss those in line
FIRST_NAP, LONGEST_NAP = 150e-6, 600e-6  # each waking stalls the others, but a nap may leave a gap
LONGEST_TURN = 0.01  # each begins with cold caches
LONGEST_WAIT = 0.1  # in line, however many are ahead


class Submitter:
    """One thread on one queue."""

    def __init__(self) -> None:
        self.streak = 0
        self.since = 0.0  # when that began
        self.floods_until = 0.0


class _Mine(local):
    def __init__(self) -> None:
        self.submitter = Submitter()


class Turns:
    """Only decides who sleeps, so a race can do no more than add or leave out a bounded nap."""

    def __init__(self, timeline: QueueTimeline) -> None:
        self.timing = False  # from when a thread on a streak leaves until any thread enters
        self._away, self._left_at = (0, 0), 0.0
        self._timeline = timeline
        self._mine = _Mine()
        self._holder = Submitter()  # the one whose turn it is
        self._last_in_line = Lock()  # held until that thread has left the line
        self._crowded = False  # whether others are on their way into the line

    def leave(self) -> None:
        self._away = get_ident(), self._timeline._waited_for
        self._left_at, self.timing = perf_counter(), True

    def enter(self) -> bool:
        """Says whether this thread's streak goes on."""
        self.timing = False
        undisturbed = self._away == (get_ident(), self._timeline._waited_for)
        return undisturbed and perf_counter() - self._left_at <= BRIEF

    def submitted(self, on_streak: bool) -> None:
        """After a submit that was on a streak or had to wait for another, with no lock held."""
        me, now = self._mine.submitter, perf_counter()
        if me is self._holder:
            me.floods_until = now + RECENT
            return
        if on_streak:
            me.streak += 1
            self._crowded = True
        elif now < me.floods_until:
            me.streak = STREAK - 1
        else:
            me.streak, me.since = 1, now
        if me.streak < STREAK:
            self.leave()
        # In a callback, an upload or a hand-off to CUDA, others may need a lock that it holds.
        elif get_ident() not in self._timeline._context.deferred.runners:
            self._line_up(me, min(now - me.since, LONGEST_TURN))  # short floods get short turns

    def _line_up(self, me: Submitter, turn: float) -> None:
        with (mine := Lock()):
            ahead, self._last_in_line = self._last_in_line, mine
            ahead.acquire(timeout=LONGEST_WAIT)
            if perf_counter() < self._holder.floods_until:
                self._sit_out(self._holder, turn)
            me.floods_until, self._holder = perf_counter() + RECENT, me

    def _sit_out(self, holder: Submitter, turn: float) -> None:
        """Sleep until the holder's turn is over, or until the queue has room."""
        start, first, nap = perf_counter(), self._timeline._last, FIRST_NAP
        while (saturated := self._saturated_during(nap)) and perf_counter() < start + turn:
            nap = min(2 * nap, LONGEST_NAP)
        still_flooding = saturated and self._flooded_since(start, first)
        holder.floods_until = perf_counter() + RECENT if still_flooding else 0.0

    def _saturated_during(self, nap: float) -> bool:
        timeline = self._timeline
        start, first, self._crowded = perf_counter(), timeline._last, False
        sleep(nap)
        if self._crowded or self._flooded_since(start, first):
            return True
        return not timeline._gates and timeline._last - timeline._glance() >= DEEP_BACKLOG

    def _flooded_since(self, time: float, value: int) -> bool:
        return (self._timeline._last - value) * BRIEF >= perf_counter() - time
