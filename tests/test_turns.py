"""When a thread stands back for another. Threads and submits are real, but go one at a time and by
a made-up clock, so that a convoy happens on any machine."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from helpers import eventually, in_thread

import timeline
from timeline._device import turns
from timeline._device.turns import FIRST_NAP, LONGEST_NAP, LONGEST_TURN, SUSTAINED
from timeline._sync import draining

PACE = 100e-6
ENOUGH = round(SUSTAINED / PACE)  # rounds of two submits: twice what a convoy needs


class Stage:
    """It stands in for the queue's lock, to slip another submit in ahead of a thread's own."""

    def __init__(self, queue):
        self.queue, self.lock, self.release = queue, queue._lock, queue._lock.release
        self.threads = [ThreadPoolExecutor(1) for _ in range(4)]
        self.now, self.naps, self.collide = 1.0, [], False
        self.during_nap = self.nothing

    def acquire(self):
        if self.collide:
            self.collide = False
            self.queue.submit()
        self.lock.acquire()

    def sleep(self, seconds):
        self.naps.append(seconds)
        self.now += seconds
        self.during_nap(seconds)

    def nothing(self, _):
        """The GPU catches up, without the library learning of it."""
        assert draining._ask(self.queue._timeline, self.queue.last_point.value, 10**10) == 0

    def flood(self, seconds):
        for _ in range(int(seconds / turns.FULL_PACE) + 2):
            self.queue.submit()
        self.nothing(seconds)

    def play(self, thread, work=None, pace=PACE, collide=True):
        """One submit on that thread. Returns the naps that it took."""
        self.now, self.naps, self.collide = self.now + pace, [], collide
        self.threads[thread].submit(work or self.queue.submit).result(30)
        return self.naps

    def alternate(self, rounds, work=None, **options):
        """Thread 0, with `work`, against thread 1. Returns the naps of each."""
        naps = [], []
        for _ in range(rounds):
            naps[0].extend(self.play(0, work, **options))
            naps[1].extend(self.play(1, None, **options))
        return naps

    def form_convoy(self):
        """Go on until the first nap. Returns the napper, its naps, and the other thread."""
        for number in range(2 * ENOUGH):
            if naps := self.play(number % 2):
                return number % 2, naps, 1 - number % 2
        raise AssertionError("nobody stood back")


@pytest.fixture
def stage(queue, monkeypatch):
    stage = Stage(queue)
    monkeypatch.setattr(turns, "perf_counter", lambda: stage.now)
    monkeypatch.setattr(turns, "sleep", stage.sleep)
    monkeypatch.setattr(queue, "_lock", stage)
    yield stage
    for thread in stage.threads:
        thread.shutdown()


def test_two_busy_threads_take_turns_that_grow(stage):
    stage.during_nap, start = stage.flood, stage.now
    napper, naps, other = stage.form_convoy()
    assert stage.now - sum(naps) - start > SUSTAINED
    assert SUSTAINED < sum(naps) < SUSTAINED + 2 * LONGEST_NAP
    for _ in range(4):
        assert stage.play(napper) == stage.play(napper) == []
        naps = stage.play(other)
        assert naps[:4] == [FIRST_NAP, 2 * FIRST_NAP, 4 * FIRST_NAP, LONGEST_NAP]
        assert LONGEST_TURN <= sum(naps) < LONGEST_TURN + LONGEST_NAP
        napper, other = other, napper


def test_a_turn_ends_when_the_queue_has_room(stage):
    stage.during_nap = lambda seconds: (stage.flood if len(stage.naps) < 3 else bool)(seconds)
    assert len(stage.form_convoy()[1]) == 3


def test_threads_that_still_collide_keep_the_queue_saturated(stage, queue):
    def collisions(seconds):
        for _ in range(int(seconds / turns.CROWDED) + 2):
            stage.collide = True
            in_thread(queue.submit).result(30)
        stage.nothing(seconds)

    stage.during_nap = collisions
    _, naps, other = stage.form_convoy()
    assert sum(naps) > SUSTAINED
    assert stage.play(other), "it was blamed for the crowd"


def test_threads_that_waste_their_turns_line_up_ever_more_seldom(stage):
    times = []
    stage.during_nap = lambda seconds: (times.append(stage.now), stage.nothing(seconds))
    first, second = stage.alternate(500)
    assert {*first, *second} == {FIRST_NAP}
    gaps = [(later - earlier) // turns.FIRST_LEAVE for earlier, later in pairwise(times)]
    assert gaps == [1, 1, 4, 4]


def test_a_good_turn_makes_up_for_wasted_ones(stage, queue):
    def leaves():
        mine = queue._turns._mine
        return [stage.threads[n].submit(lambda: mine.submitter.leave).result() for n in (0, 1)]

    stage.alternate(ENOUGH)
    stage.during_nap = stage.flood
    assert max(leaves()) > 0
    while not all(stage.alternate(1)):
        assert stage.now < 2
    assert leaves() == [0, 0]


def test_a_backlog_behind_a_gate_is_no_reason_to_sleep_on(stage, queue, gate):
    queue.submit(wait=gate.at(1))
    for _ in range(turns.DEEP_BACKLOG):
        queue.submit()
    stage.during_nap = bool
    assert stage.form_convoy()[1] == [FIRST_NAP]
    gate.signal(1)


def test_a_backlog_that_keeps_the_gpu_busy_is_a_reason_to_sleep_on(stage, queue, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(queue._timeline, "_glance", lambda: -turns.DEEP_BACKLOG)
        assert sum(stage.form_convoy()[1]) > SUSTAINED


def test_threads_that_never_collide_are_in_no_convoy(stage):
    assert stage.alternate(3 * ENOUGH, collide=False) == ([], [])


def test_a_callback_that_submits_is_no_collision(device, queue):
    device.defer([], queue.submit)
    assert queue.submit().value == 2
    assert queue._turns._collisions == 0


def test_a_thread_that_waits_for_its_work_is_in_no_convoy(stage, queue, monkeypatch):
    def submit_and_wait():
        point = queue.submit()
        monkeypatch.setattr(queue._timeline, "_seen", 0)  # or there may be nothing to wait for
        point.wait()

    assert stage.alternate(ENOUGH, submit_and_wait) == ([], [])


def test_a_thousand_submits_a_second_are_no_convoy(stage):
    assert stage.alternate(ENOUGH, pace=0.0005) == ([], [])


def test_frames_end_a_convoy(stage):
    stage.during_nap = stage.flood
    stage.form_convoy()
    for _ in range(5):
        stage.now += 1 / 240
        assert stage.alternate(ENOUGH // 3) == ([], [])


def test_nobody_naps_for_a_thread_that_has_left(stage):
    stage.during_nap = stage.flood
    stage.form_convoy()
    assert not any(stage.play(2) for _ in range(2 * ENOUGH))


def test_no_nap_with_the_lock_of_an_upload(stage, device, queue):
    staging, buffer = timeline.Staging(queue), timeline.Buffer(device, 4)
    stage.during_nap = stage.flood
    assert stage.alternate(ENOUGH, lambda: staging.upload(buffer, b"1234")) == ([], [])


def line_of_three(stage, queue):
    """Threads 1, 2 and 3 line up behind thread 0. Returns their jobs, and what ends the naps."""
    wake, jobs = threading.Event(), []
    for _ in range(round(SUSTAINED / (4 * PACE)) + 1):  # one round short of a convoy
        assert not any(stage.play(thread) for thread in range(4))
    stage.play(0)
    stage.during_nap = lambda _: wake.wait(30)
    for thread in stage.threads[1:]:
        last, stage.collide, stage.now = queue._turns._last_in_line, True, stage.now + PACE
        jobs.append(thread.submit(queue.submit))
        eventually(lambda last=last: queue._turns._last_in_line is not last)
    return jobs, wake


def test_the_line_keeps_its_order_and_only_its_head_naps(stage, queue, monkeypatch):
    monkeypatch.setattr(turns, "LONGEST_WAIT", 30)
    jobs, wake = line_of_three(stage, queue)
    eventually(lambda: stage.naps)
    assert len(stage.naps) == 1 and not any(job.done() for job in jobs)
    nappers = []
    stage.during_nap = lambda _: nappers.append(threading.get_ident())
    wake.set()
    assert all(job.result(30).wait(10) for job in jobs)
    assert nappers == [thread.submit(threading.get_ident).result() for thread in stage.threads[2:]]


def test_a_thread_that_is_stuck_in_line_holds_nobody_for_good(stage, queue):
    jobs, wake = line_of_three(stage, queue)
    eventually(lambda: len(stage.naps) == 3)
    wake.set()
    assert all(job.result(30).wait(10) for job in jobs)


def test_ctrl_c_during_a_nap_leaves_the_queue_and_the_line_whole(stage, queue):
    def interrupt(_):
        raise KeyboardInterrupt

    stage.during_nap = interrupt
    with pytest.raises(KeyboardInterrupt):
        stage.form_convoy()
    last = queue.last_point
    assert last.wait(10) and queue.submit().value == last.value + 1
    assert not queue._turns._last_in_line.locked()
