"""When a thread stands back for another. Threads and submits are real, but go one at a time and by
a made-up clock, so that a convoy happens on any machine."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import eventually, intercepted

import timeline
from timeline._device import turns
from timeline._device.turns import BRIEF, FIRST_NAP, LONGEST_NAP, LONGEST_TURN, RECENT, STREAK
from timeline._sync import draining

PACE = BRIEF * 0.9


class Stage:
    """It stands in for the queue's lock, to slip another submit in ahead of a thread's own."""

    def __init__(self, queue):
        self.queue, self.lock, self.release = queue, queue._lock, queue._lock.release
        self.threads = [ThreadPoolExecutor(1) for _ in range(4)]
        self.now, self.naps, self.collide = 1.0, [], False
        self.during_nap = self.flood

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
        for _ in range(int(seconds / BRIEF) + 2):
            self.queue.submit()
        self.nothing(seconds)

    def start(self, thread, count=STREAK, work=None, pace=PACE, collide=True):
        """Submits in a row on that thread, of which the first collides."""

        def run():
            self.collide = collide
            for _ in range(count):
                self.now += pace
                result = (work or self.queue.submit)()
            return result

        return self.threads[thread].submit(run)

    def play(self, *arguments, **options):
        """The same, to the end. Returns the naps that it took."""
        self.naps = []
        self.start(*arguments, **options).result(30)
        return self.naps


@pytest.fixture
def stage(queue, monkeypatch):
    """It is the turn of thread 0, which did not have to nap for it."""
    stage = Stage(queue)
    monkeypatch.setattr(turns, "perf_counter", lambda: stage.now)
    monkeypatch.setattr(turns, "sleep", stage.sleep)
    monkeypatch.setattr(queue, "_lock", stage)
    assert stage.play(0) == []
    yield stage
    for thread in stage.threads:
        thread.shutdown()


@pytest.mark.parametrize("buffers", [0, 1, 2])
def test_a_streak_puts_a_thread_in_line(stage, queue, buffers):
    def work():
        queue.submit(*[queue.begin() for _ in range(buffers)])

    assert stage.play(1, STREAK - 1, work) == []
    assert stage.play(1, 1, work, collide=False)


def test_two_busy_threads_take_turns_that_grow(stage):
    assert (STREAK - 1) * PACE <= sum(stage.play(1)) < STREAK * PACE + LONGEST_NAP
    lengths = []
    for number in range(8):
        naps = stage.play(number % 2, 2)
        assert naps[:4] == [FIRST_NAP, 2 * FIRST_NAP, LONGEST_NAP, LONGEST_NAP]
        assert stage.play(number % 2, 2 * STREAK, pace=0) == [], "it is its own turn"
        lengths.append(sum(naps))
    assert lengths[0] < lengths[1] < LONGEST_TURN
    assert LONGEST_TURN <= lengths[-1] < LONGEST_TURN + LONGEST_NAP


def test_a_turn_ends_when_the_queue_has_room(stage):
    stage.during_nap = lambda seconds: stage.flood(4 * seconds if len(stage.naps) < 2 else 0)
    assert len(stage.play(1)) == 2
    assert stage.play(0, STREAK - 1) == [], "it had stopped flooding"


def test_a_slow_driver_hides_no_flood(stage, device):
    def slowly(real, *arguments):
        stage.now += 4 * BRIEF
        return real(*arguments)

    queue, stage.during_nap = stage.queue, stage.nothing
    with (
        intercepted(device, "vkQueueSubmit2", slowly),
        intercepted(device, "vkBeginCommandBuffer", slowly),
    ):
        assert stage.play(1, work=lambda: queue.submit(queue.begin()))


def test_threads_on_their_way_into_the_line_keep_the_queue_saturated(stage):
    def crawl(seconds):
        stage.now += 4 * BRIEF
        stage.start(2, 2).result(30)
        stage.nothing(seconds)

    stage.during_nap = lambda seconds: (crawl if len(stage.naps) < 2 else stage.nothing)(seconds)
    assert len(stage.play(1)) == 2


def test_a_backlog_behind_a_gate_is_no_reason_to_sleep_on(stage, queue, gate):
    queue.submit(wait=gate.at(1))
    for _ in range(turns.DEEP_BACKLOG):
        queue.submit()
    stage.during_nap = bool
    assert stage.play(1) == [FIRST_NAP]
    gate.signal(1)


def test_a_backlog_that_keeps_the_gpu_busy_is_a_reason_to_sleep_on(stage, queue, monkeypatch):
    stage.during_nap = stage.nothing
    with monkeypatch.context() as patch:
        patch.setattr(queue._timeline, "_glance", lambda: -turns.DEEP_BACKLOG)
        assert len(stage.play(1)) > 1
        assert stage.play(0, 2) == [], "it was blamed for the backlog"


def test_a_thread_that_never_collides_is_not_timed(stage, queue):
    assert stage.play(1, 3 * STREAK, collide=False) == []
    assert not queue._turns.timing


def test_a_callback_that_submits_is_no_collision(device, queue):
    device.defer([], queue.submit)
    assert queue.submit().value == 2
    assert not queue._turns.timing


@pytest.mark.parametrize("recording", [False, True])
def test_a_thread_with_other_work_is_not_flooding(stage, queue, recording):
    def work():
        stage.now += 0 if recording else 1.1 * BRIEF
        commands = queue.begin()
        stage.now += 1.1 * BRIEF if recording else 0
        stage.collide = True
        queue.submit(commands)

    assert stage.play(1, 3 * STREAK, work, pace=0) == []


@pytest.mark.parametrize("collide", [False, True])
def test_a_thread_that_lets_another_in_is_not_flooding(stage, queue, collide):
    for _ in range(3 * STREAK):
        assert stage.play(1, 1, pace=0) == stage.play(2, 1, pace=0, collide=collide) == []


def test_a_thread_that_waits_for_its_work_is_not_flooding(stage, queue, monkeypatch):
    def submit_and_wait():
        point = queue.submit()
        monkeypatch.setattr(queue._timeline, "_seen", 0)  # or there may be nothing to wait for
        point.wait()

    assert stage.play(1, 3 * STREAK, submit_and_wait) == []


@pytest.mark.parametrize("in_begin", [False, True])
def test_a_thread_that_runs_callbacks_is_not_flooding(stage, device, queue, in_begin):
    def work():
        device.defer([], bool)
        queue.submit(*[queue.begin() for _ in range(in_begin)])

    assert stage.play(1, 3 * STREAK, work) == []


def test_a_thread_that_has_slowed_down_since_its_turn_is_not_flooding(stage):
    stage.play(1)
    assert stage.play(0, 1) == stage.play(0, 1, pace=2 * BRIEF) == []


def test_a_pause_ends_a_flood(stage):
    stage.play(1)
    stage.now += RECENT
    stage.play(1, 1)
    assert stage.play(0, STREAK - 1) == []
    assert stage.play(0, 1, collide=False)


def test_nobody_naps_for_a_thread_that_has_left(stage):
    stage.now += RECENT
    assert stage.play(1) == []


def test_no_nap_with_the_lock_of_an_upload(stage, device, queue):
    staging, buffer = timeline.Staging(queue), timeline.Buffer(device, 4)
    assert stage.play(1, 2 * STREAK, lambda: staging.upload(buffer, b"1234")) == []


def line_of_three(stage, queue):
    """Threads 1, 2 and 3 line up behind thread 0. Returns their jobs, and what ends the naps."""
    wake, jobs = threading.Event(), []
    stage.during_nap = lambda _: wake.wait(30)
    for thread in (1, 2, 3):
        last = queue._turns._last_in_line
        jobs.append(stage.start(thread, pace=0))
        eventually(lambda last=last: stage.naps and queue._turns._last_in_line is not last)
    return jobs, wake


def test_the_line_keeps_its_order_and_only_its_head_naps(stage, queue, monkeypatch):
    monkeypatch.setattr(turns, "LONGEST_WAIT", 30)
    jobs, wake = line_of_three(stage, queue)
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
        stage.play(1)
    last = queue.last_point
    assert last.wait(10) and queue.submit().value == last.value + 1
    assert not queue._turns._last_in_line.locked()
