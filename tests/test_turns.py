"""When a thread that finds the queue's lock taken stands back. The clock is made up, so that a
convoy happens on any machine; the submits are real."""

import pytest
from helpers import in_thread

from timeline import DestroyedObjectError
from timeline._device import turns
from timeline._device.turns import NAPS, PAUSE, STREAK

PACE = 100e-6


class Crowd:
    """Stands for the other threads: they get to the lock first if asked to, and work in naps."""

    def __init__(self, queue, monkeypatch):
        self.queue, self.lock = queue, queue._lock
        self.release = self.lock.release
        self.now, self.naps, self.first = 0.0, [], False
        self.during_nap = lambda seconds: None
        monkeypatch.setattr(queue, "_lock", self)
        monkeypatch.setattr(turns, "perf_counter", lambda: self.now)
        monkeypatch.setattr(turns, "sleep", self.sleep)

    def acquire(self, **options):
        if self.first:
            self.first = False
            self.queue.submit()
        return self.lock.acquire(**options)

    def sleep(self, seconds):
        self.naps.append(seconds)
        self.now += seconds
        in_thread(self.during_nap, seconds).result(30)

    def submit(self, count):
        for _ in range(int(count)):
            self.queue.submit()
        assert self.queue.wait_idle(10)

    def collide(self, *commands, times=1, pace=PACE):
        """Submit behind another thread. Returns the naps that it took."""
        self.naps = []
        for _ in range(times):
            self.now += 2 * pace  # for their submit and ours
            self.first = True
            before = self.queue.last_point.value
            assert self.queue.submit(*commands).value >= before + 2
        return tuple(self.naps)

    def form_convoy(self):
        assert self.collide(times=STREAK) == ()


@pytest.fixture
def crowd(queue, monkeypatch):
    return Crowd(queue, monkeypatch)


def test_a_convoy_naps_while_the_others_keep_up_but_not_for_ever(crowd):
    crowd.during_nap = lambda seconds: crowd.submit(2 * seconds / PACE)
    crowd.form_convoy()
    assert crowd.collide() == NAPS
    assert crowd.collide() == NAPS


def test_napping_ends_when_the_others_stop(crowd):
    crowd.during_nap = lambda seconds: crowd.submit(2 * seconds / PACE * (seconds < NAPS[2]))
    crowd.form_convoy()
    assert crowd.collide() == NAPS[:3]


def test_a_nap_that_slows_the_queue_down_is_not_soon_tried_again(crowd):
    crowd.during_nap = lambda seconds: crowd.submit(seconds / PACE / 2)
    crowd.form_convoy()
    assert crowd.collide() == NAPS[:1]
    assert crowd.collide(times=PAUSE + STREAK) == ()
    assert crowd.collide() == NAPS[:1]


def test_a_thread_that_submits_seldom_never_naps(crowd):
    assert crowd.collide(times=3 * STREAK, pace=1 / 60) == ()


def test_a_thread_beside_a_convoy_never_naps(crowd):
    crowd.during_nap = lambda seconds: crowd.submit(2 * seconds / PACE)
    assert in_thread(lambda: crowd.collide(times=STREAK + 1)).result(30) == NAPS
    for _ in range(2 * STREAK):
        assert crowd.collide() == ()
        crowd.submit(turns.CLOSE)


def test_the_opener_of_a_gate_gets_through_a_deep_backlog(crowd, queue, gate):
    queue.submit(wait=gate.at(1))
    for _ in range(turns.DEEP_BACKLOG):
        queue.submit()
    crowd.form_convoy()
    assert crowd.collide() == NAPS
    gate.signal(1)
    assert queue.wait_idle(10)


def test_ctrl_c_during_a_nap_uses_nothing_up(crowd, queue):
    def interrupt(_):
        raise KeyboardInterrupt

    crowd.form_convoy()
    crowd.during_nap = interrupt
    commands, last = queue.begin(), queue.last_point
    with pytest.raises(KeyboardInterrupt):
        crowd.collide(commands)
    assert queue.last_point.value == last.value + 1  # the other thread's
    assert in_thread(queue.submit, commands).result(10).wait(10)


def test_a_device_that_is_destroyed_during_a_nap(crowd, device):
    crowd.form_convoy()
    crowd.during_nap = lambda _: device.destroy()
    with pytest.raises(DestroyedObjectError):
        crowd.collide()
