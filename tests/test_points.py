"""Points, timelines, and waiting for them."""

import math
import random
import threading
import time

import pytest
import vulkan as vk
from helpers import count_calls, eventually, fill, in_thread, words

import timeline
from timeline import TimelinePoint, TimelineSemaphore, UsageError, wait_all, wait_any
from timeline._sync import blocking

TOP = 2**64 - 1


def test_the_empty_point_is_always_reached(queue):
    point = TimelinePoint()
    assert point.reached and point.wait() and point.wait(0) and point.semaphore is None
    assert point.future().result(0) == point
    assert queue.submit(wait=point).wait(10)


def test_a_point_is_a_value_without_a_truth_value(device, gate):
    assert gate.at(3) == TimelinePoint(gate, 3) != gate.at(4)
    assert len({gate.at(3), gate.at(3), TimelineSemaphore(device).at(3)}) == 2
    assert "'gate' 3" in repr(gate.at(3))
    with pytest.raises(TypeError, match="reached"):
        bool(gate.at(3))
    with pytest.raises(AttributeError):
        gate.at(3).value = 4


def test_reserving_goes_above_every_earlier_value(device, queue):
    semaphore = TimelineSemaphore(device, 5)
    assert (semaphore.value, semaphore.last_point.value) == (5, 5)
    assert [semaphore.reserve().value for _ in range(2)] == [6, 7]
    assert (semaphore.value, semaphore.last_point.value) == (5, 7)
    semaphore.signal(20)
    assert semaphore.reserve().value == 21
    queue.submit(signal=semaphore.at(30))
    assert semaphore.reserve().value == 31


def test_a_raw_signal_is_noticed(device, queue, gate):
    vk.vkSignalSemaphore(device, vk.VkSemaphoreSignalInfo(semaphore=gate, value=9))
    with pytest.raises(UsageError, match="at 9 already"):
        queue.submit(signal=gate.at(9))
    vk.vkSignalSemaphore(device, vk.VkSemaphoreSignalInfo(semaphore=gate, value=12))
    assert gate.reserve().value == 13


def test_threads_reserve_distinct_values(gate):
    jobs = [in_thread(lambda: [gate.reserve().value for _ in range(500)]) for _ in range(4)]
    assert sorted(value for job in jobs for value in job.result(30)) == list(range(1, 2001))


def test_a_reached_point_never_asks_the_driver_again(device, queue):
    point = queue.submit()
    point.wait()
    calls = count_calls(device)
    assert point.reached and point.wait()
    assert not calls


@pytest.mark.parametrize("timeout", [0, 1e-12, 1e30, math.inf, None])
def test_finished_work_succeeds_at_any_timeout(queue, timeout):
    fence = timeline.Fence(queue.device)
    point = queue.submit(fence=fence)
    assert fence.wait(10)
    assert point.wait(timeout) and fence.wait(timeout) and queue.wait_idle(timeout)
    assert wait_all([point, fence], timeout) and wait_any([point], timeout) == point


@pytest.mark.parametrize("timeout", [0, 1e-12, 0.12])
def test_gated_work_times_out(device, queue, gate, timeout):
    point = queue.submit(wait=gate.at(1))
    start = time.perf_counter()
    assert point.wait(timeout) is False
    assert time.perf_counter() - start >= timeout
    assert point.wait(timeout_ns=1) is device.wait_idle(timeout) is False
    assert wait_all([point], timeout) is False and wait_any([point], timeout) is None


@pytest.mark.parametrize(
    "limit", [{"timeout": 1e30}, {"timeout": math.inf}, {"timeout_ns": timeline.FOREVER}]
)
def test_huge_timeouts_clamp(queue, gate, sleepers, limit):
    point = queue.submit(wait=gate.at(1))
    opener = sleepers.once_waiting(gate.signal, 1)
    assert point.wait(**limit)
    opener.result(10)


@pytest.mark.parametrize("timeout", [math.nan, -1, -math.inf])
def test_nan_and_negative_timeouts_raise(device, gate, timeout):
    fence = timeline.Fence(device, True)
    for wait in (
        gate.at(0).wait,
        gate.at(1).wait,
        TimelinePoint().wait,
        fence.wait,
        device.wait_idle,
    ):
        with pytest.raises(ValueError, match="timeout"):
            wait(timeout)


@pytest.mark.parametrize("by_queue", [False, True])
def test_a_hundred_timelines_at_random_values(device, queue, by_queue):
    chance = random.Random(1)
    points = [TimelineSemaphore(device).at(chance.randrange(1, 2**31)) for _ in range(100)]
    assert wait_any(points, 0) is None
    for point in reversed(points):
        assert not wait_all(points, 0)
        if by_queue:
            queue.submit(signal=point)
            while point.semaphore.value < point.value:  # polling alone must make progress
                time.sleep(0)
        else:
            point.semaphore.signal(point)
        assert wait_any(points, 0) == point
    assert wait_all(points, 0)


def test_a_wait_sleeps_in_the_driver(device, gate):
    calls = count_calls(device)
    assert not gate.at(1).wait(0.2)
    assert 0 < calls["vkWaitSemaphores"] < 20


def test_twelve_submits_wait_for_the_host(queue, gate):
    points = [queue.submit(wait=gate.at(n), signal=gate.at(n + 1)) for n in range(1, 13)]
    assert wait_any(points, 0.1) is None and gate.value == 0
    gate.signal(1)
    assert points[-1].wait(10) and gate.value == 13


def test_gaps_and_a_jump_to_the_top_never_look_like_a_fall(device, queue):
    if device._logical.schedule.max_difference < TOP:
        pytest.skip("this device limits the distance between values")
    semaphore, stop = TimelineSemaphore(device, 7), threading.Event()

    def watch():
        while not stop.is_set():
            seen.append(semaphore.value)

    seen = []
    watcher = in_thread(watch)
    for value in (8, 100, 2**32, 2**62):
        queue.submit(signal=semaphore.at(value)).wait()
        eventually(lambda: seen[-1:] == [value])  # noqa: B023
    semaphore.signal(TOP)
    eventually(lambda: seen[-1] == TOP)
    stop.set()
    watcher.result(10)
    assert seen == sorted(seen) and semaphore.value == TOP and semaphore.at(50).reached
    with pytest.raises(ValueError, match="no value left"):
        semaphore.reserve()


def test_host_and_queue_take_turns(device, queue, gate):
    buffers = [timeline.Buffer(device, 64) for _ in range(12)]
    for turn, buffer in enumerate(buffers):
        fill(queue, buffer, turn, wait=gate.at(2 * turn + 1), signal=gate.at(2 * turn + 2))
    for turn in range(12):
        assert gate.value == 2 * turn
        gate.signal(2 * turn + 1)
        assert gate.at(2 * turn + 2).wait(10)
    assert [words(buffer) for buffer in buffers] == [{turn} for turn in range(12)]


def test_wait_any_wakes_for_the_one_that_is_signalled(device, gate, sleepers):
    other = TimelineSemaphore(device)
    opener = sleepers.once_waiting(other.signal, 1)
    assert wait_any([gate.at(1), other.at(1), timeline.Fence(device)], 10) == other.at(1)
    opener.result(10)


def test_waiting_for_nothing():
    assert wait_all([])
    with pytest.raises(ValueError, match="at least one"):
        wait_any([])


@pytest.mark.long
def test_wait_any_ends_after_the_shortest_timeouts(gate):
    def time_out_often():
        # Bounded by time: without the GIL, a lock on a busy machine yields for 50 ms and more.
        found, end = set(), time.monotonic() + 3
        while time.monotonic() < end:
            found.add(wait_any([gate.at(1)], timeout=1e-9))
        return found

    assert in_thread(time_out_often).result(20) == {None}


def test_wait_any_is_woken_by_the_signal(gate, monkeypatch):
    monkeypatch.setattr(blocking, "SLICE_NS", 30 * 10**9)  # so that no poll finds the signal
    waiter = in_thread(wait_any, [gate.at(1)], 30)
    eventually(lambda: gate._inner.watcher()._entries)
    gate.signal(1)
    assert waiter.result(10) == gate.at(1)
