"""When a thread stands back for another. Threads and submits are real, but go one at a time and by
a made-up clock, so that a convoy happens on any machine."""

from concurrent.futures import ThreadPoolExecutor
from threading import get_ident

import pytest

import timeline
from timeline._device import turns
from timeline._device.backlog import STRETCH
from timeline._device.turns import SUSTAINED, TRIAL, TURN
from timeline._sync import draining

PACE = 100e-6
ENOUGH = round(SUSTAINED / PACE)  # rounds of two submits: twice what a convoy needs


class Stage:
    def __init__(self, queue):
        self.queue = queue
        self.threads = [ThreadPoolExecutor(1) for _ in range(3)]
        self.now, self.cores, self.naps = 1.0, 1, []
        self.during_nap = lambda seconds: None

    def sleep(self, seconds):
        self.naps.append(seconds)
        self.now += seconds
        self.during_nap(seconds)

    def play(self, thread, work=None, pace=PACE):
        """One submit on that thread. Returns the naps that it took."""
        self.now, self.naps = self.now + pace, []
        self.threads[thread].submit(work or self.queue.submit).result(30)
        return self.naps

    def alternate(self, rounds, work=None, pace=PACE):
        """Thread 0, with `work`, against thread 1. Returns the naps of each."""
        naps = [], []
        for _ in range(rounds):
            naps[0].extend(self.play(0, work, pace))
            naps[1].extend(self.play(1, None, pace))
        return naps

    def form_convoy(self):
        """Go on until the first nap. Returns the napper, its naps, and the other thread."""
        for number in range(2 * ENOUGH):
            if naps := self.play(number % 2):
                return number % 2, naps, 1 - number % 2
        raise AssertionError("nobody stood back")

    def let_owner_work(self, pace):
        """During a nap, the thread whose turn it is submits at this pace."""
        idents = [thread.submit(get_ident).result() for thread in self.threads]

        def work(seconds):
            owner = self.threads[idents.index(self.queue._turns.thread)]
            for _ in range(int(seconds / pace)):
                owner.submit(self.queue.submit).result(30)

        self.during_nap = work


@pytest.fixture
def calm_stage(queue, monkeypatch):
    stage = Stage(queue)
    monkeypatch.setattr(turns, "process_time", lambda: stage.now * stage.cores)
    monkeypatch.setattr(turns, "perf_counter", lambda: stage.now)
    monkeypatch.setattr(turns, "sleep", stage.sleep)
    yield stage
    for thread in stage.threads:
        thread.shutdown()


@pytest.fixture
def stage(calm_stage, queue, monkeypatch):
    """Flooded from the start, and for good."""
    queue._turns.flooded = True
    monkeypatch.setattr(queue._turns, "survey", lambda: None)
    return calm_stage


def finish_unnoticed(queue):
    """Let the GPU catch up, without the library learning of it."""
    assert draining._ask(queue._timeline, queue.last_point.value, 10**10) == 0


@pytest.mark.parametrize(
    ("threads", "pace", "cores", "waits", "flooded"),
    [
        (3, 20e-6, 1, False, True),
        (1, 20e-6, 1, False, False),
        (3, 80e-6, 1, False, False),
        (3, 20e-6, 4, False, False),
        (3, 20e-6, 1, True, False),
    ],
)
def test_what_is_a_flood(calm_stage, queue, threads, pace, cores, waits, flooded):
    calm_stage.now, calm_stage.cores = 0.0, cores
    queue._turns._surveyed = (0.0, 0.0, 0, calm_stage.threads[0].submit(get_ident).result())
    work = (lambda: queue.submit().wait()) if waits else queue.submit
    for number in range(STRETCH + 2):
        calm_stage.play(number % threads, work, pace)
    assert queue._turns.flooded is flooded


def test_two_busy_threads_take_turns(stage):
    stage.let_owner_work(PACE / 2)
    start = stage.now
    napper, naps, other = stage.form_convoy()
    assert stage.now - start > SUSTAINED
    for _ in range(4):
        assert naps == pytest.approx([TRIAL, TURN - TRIAL])
        assert stage.play(napper) == stage.play(napper) == []
        naps = stage.play(other)
        napper, other = other, napper


def test_a_thread_sleeps_through_the_turns_booked_before_its_own(stage, queue):
    stage.let_owner_work(PACE / 2)
    napper, _, other = stage.form_convoy()
    stage.play(napper)
    queue._turns._last_turn = last = stage.now + 2 * TURN
    stage.play(other)
    assert stage.now == pytest.approx(last + TURN)


def test_a_queue_at_full_pace_keeps_up_with_any_convoy(stage):
    stage.let_owner_work(turns.FULL_PACE * 0.9)
    naps = stage.alternate(round(SUSTAINED / turns.FULL_PACE) + 3, pace=turns.FULL_PACE / 2)
    assert max(naps[0] + naps[1]) > TRIAL


def test_trials_that_slow_the_queue_down_become_rare(stage, queue):
    stage.during_nap = lambda _: finish_unnoticed(queue)
    early, late = stage.alternate(250), stage.alternate(250)
    assert {*early[0], *early[1]} == {TRIAL}
    assert len(late[0]) <= 1 < len(early[0])


def test_a_backlog_behind_a_gate_is_no_reason_to_sleep_on(stage, queue, gate):
    queue.submit(wait=gate.at(1))
    naps = stage.alternate(turns.DEEP_BACKLOG)
    assert {*naps[0], *naps[1]} == {TRIAL}
    gate.signal(1)


def test_a_backlog_that_keeps_the_gpu_busy_is_a_reason_to_sleep_on(stage, queue, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(queue._timeline, "_glance", lambda: -turns.DEEP_BACKLOG)
        assert len(stage.form_convoy()[1]) == 2


def test_a_thread_that_waits_for_its_work_is_in_no_convoy(stage, queue):
    assert stage.alternate(ENOUGH, lambda: queue.submit().wait()) == ([], [])


def test_threads_that_submit_seldom_are_in_no_convoy(stage):
    assert stage.alternate(ENOUGH, pace=0.001) == ([], [])


def test_frames_end_a_convoy(stage):
    stage.let_owner_work(PACE / 2)
    stage.form_convoy()
    for _ in range(5):
        stage.now += 1 / 60
        assert stage.alternate(ENOUGH // 3) == ([], [])


def test_a_convoy_does_not_nap_for_a_thread_outside_it(stage):
    stage.let_owner_work(PACE / 2)
    napper, _, other = stage.form_convoy()
    assert stage.play(napper) == stage.play(2) == stage.play(other) == []


def test_no_nap_with_the_lock_of_an_upload(stage, device, queue):
    staging, buffer = timeline.Staging(queue), timeline.Buffer(device, 4)
    uploader, other = stage.alternate(ENOUGH, lambda: staging.upload(buffer, b"1234"))
    assert other and not uploader


def test_ctrl_c_during_a_nap_leaves_the_queue_whole(stage, queue):
    def interrupt(_):
        raise KeyboardInterrupt

    stage.during_nap = interrupt
    with pytest.raises(KeyboardInterrupt):
        stage.form_convoy()
    last = queue.last_point
    assert last.wait(10) and queue.submit().value == last.value + 1
