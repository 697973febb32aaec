"""Callbacks that wait for points."""

from functools import partial

import pytest
import vulkan as vk
from helpers import in_thread

import timeline


@pytest.mark.parametrize("trigger", ["submit", "begin", "wait_idle", "destroy"])
def test_a_callback_runs_once_and_never_early(device, queue, gate, trigger):
    ran = []
    device.defer(gate.at(2), lambda: ran.append(1))
    gate.signal(1)
    queue.submit(queue.begin())
    device.wait_idle()
    gate.signal(2)
    gate.destroy()
    assert not ran
    for _ in range(2):
        getattr(device if trigger == "destroy" else queue, trigger)()
        assert ran == [1]


def test_several_points_and_any_order(device, queue, gate):
    other, ran = timeline.TimelineSemaphore(device), []
    device.defer([gate.at(3), other.at(1)], lambda: ran.append("both"))
    device.defer(gate.at(1), lambda: ran.append("early"))
    device.defer(timeline.TimelinePoint(), lambda: ran.append("now"))
    for semaphore, value, expected in ((gate, 3, {"now", "early"}), (other, 1, {"both"})):
        ran.clear()
        semaphore.signal(value)
        queue.submit()
        assert set(ran) == expected


def test_one_that_raises_loses_neither_the_others_nor_the_submit(device, queue, caplog):
    ran = []
    for callback in (lambda: ran.append(1), lambda: 1 / 0, lambda: ran.append(2)):
        device.defer(queue.last_point, callback)
    assert queue.submit().wait(10)
    assert ran == [1, 2] and "ZeroDivisionError" in caplog.text


@pytest.mark.isolated
def test_callbacks_hold_no_lock_of_ours(device, queue, gate):
    ran = []

    def callback():
        in_thread(lambda: queue.submit(queue.begin(), signal=gate.reserve())).result(10)
        device.defer(queue.submit(), lambda: ran.append(1))

    device.defer(queue.last_point, callback)
    queue.submit()
    gate.destroy()
    device.destroy()
    assert ran == [1]


def test_threads_run_each_callback_exactly_once(new_device, scale):
    device, ran, each = new_device(validated=False), [], scale(5000, 500_000)

    def work(thread):
        queue = device.queues[thread % len(device.queues)]
        for base in range(thread * each, (thread + 1) * each, 20):
            commands = queue.begin()
            commands.defer(partial(ran.append, base))
            point = queue.submit(commands)
            for number in range(base + 1, base + 20):
                device.defer(point, partial(ran.append, number))

    for job in [in_thread(work, thread) for thread in range(4)]:
        job.result(300)
    device.wait_idle()
    assert sorted(ran) == list(range(4 * each))


@pytest.mark.isolated
def test_a_callback_that_always_defers_itself_again(device, queue):
    def tick():
        device.defer(queue.last_point, tick)

    tick()
    device.destroy()
    assert "destroyed" in repr(device)


def test_all_that_are_due_run_though_the_last_reading_is_older(device, queue, gate):
    ran = []
    for value in (1, 3, 2):
        device.defer(gate.at(value), partial(ran.append, value))
    queue.submit()
    gate.signal(2)
    vk.vkSignalSemaphore(device, vk.VkSemaphoreSignalInfo(semaphore=gate, value=3))
    queue.begin()
    assert ran == [1, 2, 3]
