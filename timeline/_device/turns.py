"""Threads that do nothing but submit take turns of many submits, not of one.

Left alone they form a convoy: each submit passes the queue's lock and the GIL on to a sleeping
thread, which costs several times as much as the submit. So when two such threads meet, one takes a
short nap, and if the queue does as well without it, sleeps on until its turn. A thread that
pauses, or waits for its work, never naps and is never napped for.

Following each thread has a price too, so it is only done while the queue is flooded.
"""

from threading import get_ident, local
from time import perf_counter, process_time, sleep

from .._sync.semaphore import QueueTimeline

# Times are in seconds.
FLOOD_PACE = 60e-6  # a queue is flooded if it gets a submit this often,
SHARED_FOR = 0.05  # from more than one thread within this time,
UNAWAITED = 64  # if the host has waited for none of the last so many,
FEW_CORES = 2.5  # and if the process is not using more cores, as threads with real work would

BACK_WITHIN = 0.004  # a thread is in a convoy if it is back this soon whenever it loses the queue,
SUSTAINED = 0.005  # has kept that up for longer than a nap would cost it,
BUSY = 0.0004  # and has itself submitted this often on average

FULL_PACE = 20e-6  # with a submit this often, the GIL is the limit and more threads cannot help
TRIAL = 0.0005  # the short nap
TURN = 0.002  # long against a hand-over, and short against Python's own 5 ms
LONGEST_RETRY = 0.1  # a trial that fails is time lost, so they come ever further apart
DEEP_BACKLOG = 128  # with this many submits unfinished, a nap leaves the GPU busy


class Submitter:
    """What one thread has done on one queue since it last paused."""

    def __init__(self) -> None:
        self.left = (0.0, 0)  # when it last lost the queue, and the queue's value then
        self.rested = False  # whether its turn has come
        self.not_before = self._retry = 0.0  # when it may nap again, and the last such delay
        self.start_over(0.0, 0)

    def start_over(self, now: float, value: int) -> None:
        self._began = now, value
        self.submits = 0
        self.pace = 0.0  # its convoy's time for a submit, or 0 if it is in none

    def come_back(self, now: float, value: int, waited_for: int) -> None:
        """It has submitted `value`. The host's latest wait on the queue was for `waited_for`."""
        left_at, left_on = self.left
        if now - left_at > BACK_WITHIN or waited_for >= left_on:
            self.start_over(now, value)
            return
        age, all_submits = now - self._began[0], value - self._began[1]
        if not self.pace and SUSTAINED <= age <= self.submits * BUSY:
            self.pace = max(FULL_PACE, age / all_submits)

    def wake(self, now: float, value: int, paid_off: bool) -> None:
        self.left, self.rested = (now, value), True
        self._retry = 0.0 if paid_off else min(2 * self._retry + TURN, LONGEST_RETRY)
        self.not_before = now + self._retry


class _Mine(local):
    def __init__(self) -> None:
        self.submitter = Submitter()


class Turns:
    """Takes no lock: a race can only add or leave out a nap."""

    def __init__(self, timeline: QueueTimeline) -> None:
        self.flooded = False
        self.thread = 0  # the one whose turn it is
        self._submitter = Submitter()  # its record
        self._since = 0  # the value of its first submit in this turn
        self._mine = _Mine()
        self._timeline = timeline
        self._last_turn = 0.0  # when the last one that is booked begins
        self._surveyed = (0.0, 0.0, 0, 0)  # the time, CPU time, value and thread of the last survey
        self._shared_until = 0.0

    def survey(self) -> None:
        """Call it every few hundred submits, from the thread that happens to make that one."""
        timeline, (then, cpu_then, value_then, thread_then) = self._timeline, self._surveyed
        now, cpu, value, thread = perf_counter(), process_time(), timeline._last, get_ident()
        self._surveyed = now, cpu, value, thread
        if thread != thread_then:
            self._shared_until = now + SHARED_FOR
        self.flooded = (
            now - then <= (value - value_then) * FLOOD_PACE
            and now < self._shared_until
            and value - timeline._waited_for > UNAWAITED
            and cpu - cpu_then <= (now - then) * FEW_CORES
        )

    def cut_in(self, value: int) -> None:
        """The submit `value` was made in another thread's turn. Take that over, or stand back."""
        timeline, now, thread = self._timeline, perf_counter(), get_ident()
        me, other = self._mine.submitter, self._submitter
        me.come_back(now, value, timeline._waited_for)
        if me.pace and other.pace and not me.rested and self._may_nap(me, now):
            paid_off = self._stand_back(me.pace)
            me.wake(perf_counter(), timeline._last, paid_off)
        else:
            other.submits += value - self._since
            other.left, me.rested = (now, value - 1), False
            self.thread, self._submitter, self._since = thread, me, value

    def _may_nap(self, me: Submitter, now: float) -> bool:
        # In a callback, an upload or a hand-off to CUDA, others may need a lock that it holds.
        inside_library = get_ident() in self._timeline._context.deferred.runners
        return now >= me.not_before and not inside_library

    def _stand_back(self, pace: float) -> bool:
        """Sleep until this thread's turn. False if the others cannot keep up that pace."""
        if not self._keep_up(pace, TRIAL):
            return False
        now = perf_counter()
        self._last_turn = turn = max(self._last_turn, now - TRIAL) + TURN
        return self._keep_up(pace, turn - now)

    def _keep_up(self, pace: float, nap: float) -> bool:
        timeline = self._timeline
        start, before = perf_counter(), timeline._last
        sleep(nap)
        if (timeline._last - before) * pace >= perf_counter() - start:
            return True
        return not timeline._gates and timeline._last - timeline._glance() >= DEEP_BACKLOG
