"""Threads that do nothing but submit take turns of many submits, not of one.

Left alone they form a convoy: each submit passes the queue's lock and the GIL on to a sleeping
thread, which costs several times as much as the submit. So threads that keep colliding line up,
and sleep for as long as the queue is saturated without them.
"""

from threading import Lock, get_ident, local
from time import perf_counter, sleep

from .._sync.semaphore import QueueTimeline

# Times are in seconds. A thread is in a convoy once it has collided
SUSTAINED = 0.005  # for this long,
OFTEN = 0.0008  # this often on average,
PAUSE = 0.003  # and with no such gap, and no wait for its work.

# A queue is saturated
FULL_PACE = 25e-6  # if it gets a submit this often, so that the GIL is the limit,
CROWDED = 200e-6  # if it still sees a collision this often,
DEEP_BACKLOG = 128  # or if the GPU is this many submits behind.

FIRST_NAP, LONGEST_NAP = 0.0003, 0.0015  # each waking stalls the others, but a nap may leave a gap
LONGEST_TURN = 0.01  # each begins with cold caches
LONGEST_WAIT = 0.1  # in line, however many are ahead
FIRST_LEAVE, LONGEST_LEAVE = 0.008, 1.0  # from the line, for a thread that has other work


class Submitter:
    """One thread's collisions on one queue."""

    def __init__(self) -> None:
        self.seen = (0.0, 0)  # when it was last known to be submitting, and the queue's value then
        self.since = 0.0  # when its present run of collisions began
        self.leave = self._leave_ends = 0.0
        self._collisions, self._in_convoy = 0, False

    def collide(self, now: float, value: int, waited_for: int) -> bool:
        """Says whether it should line up. The host's latest wait was for `waited_for`."""
        (then, value_then), self.seen = self.seen, (now, value)
        if now - then > PAUSE or waited_for >= value_then:
            self.since, self._collisions, self._in_convoy = now, 0, False
            return False
        self._collisions += 1
        self._in_convoy |= SUSTAINED <= now - self.since <= self._collisions * OFTEN
        return self._in_convoy and now >= self._leave_ends

    def give_leave(self, now: float) -> None:
        self.leave = min(4 * self.leave or FIRST_LEAVE, LONGEST_LEAVE)
        self._leave_ends = now + self.leave


class _Mine(local):
    def __init__(self) -> None:
        self.submitter = Submitter()


class Turns:
    """Only decides who sleeps, so a race can do no more than add or leave out a bounded nap."""

    def __init__(self, timeline: QueueTimeline) -> None:
        self._timeline = timeline
        self._mine = _Mine()
        self._holder = Submitter()  # the one whose turn it is
        self._last_in_line = Lock()  # held until that thread has left the line
        self._collisions = 0

    def collided(self, value: int) -> None:
        """The submit `value` had to wait for another. Call it afterwards, with no lock held."""
        timeline, me = self._timeline, self._mine.submitter
        self._collisions += 1
        if not me.collide(perf_counter(), value, timeline._waited_for) or me is self._holder:
            return
        # In a callback, an upload or a hand-off to CUDA, others may need a lock that it holds.
        if get_ident() not in timeline._context.deferred.runners:
            self._line_up(me)

    def _line_up(self, me: Submitter) -> None:
        mine, age = Lock(), me.seen[0] - me.since  # short floods get short turns
        with mine:
            ahead, self._last_in_line = self._last_in_line, mine
            ahead.acquire(timeout=LONGEST_WAIT)
            if perf_counter() - self._holder.seen[0] <= PAUSE:
                self._sit_out(self._holder, min(age, LONGEST_TURN))
            me.seen, self._holder = (perf_counter(), self._timeline._last), me

    def _sit_out(self, holder: Submitter, turn: float) -> None:
        """Sleep until the holder's turn is over, or until the queue has room."""
        start, first, nap = perf_counter(), self._timeline._last, FIRST_NAP
        while (saturated := self._saturated_during(nap)) and perf_counter() < start + turn:
            nap = min(2 * nap, LONGEST_NAP)
        holder.seen = now, last = perf_counter(), self._timeline._last
        if now - start <= (last - first) * FULL_PACE:
            holder.leave = 0.0
        elif not saturated:
            holder.give_leave(now)

    def _saturated_during(self, nap: float) -> bool:
        timeline = self._timeline
        start, last, collisions = perf_counter(), timeline._last, self._collisions
        sleep(nap)
        busy = (timeline._last - last) * FULL_PACE, (self._collisions - collisions) * CROWDED
        if max(busy) >= perf_counter() - start:
            return True
        return not timeline._gates and timeline._last - timeline._glance() >= DEEP_BACKLOG
