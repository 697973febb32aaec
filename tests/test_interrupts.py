"""Ctrl-C, exits and forks."""

import gc
import os
import random
import signal
import sys
import time

import pytest
from helpers import in_thread, intercepted, run_program

import timeline

pytestmark = pytest.mark.isolated


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A job that a script starts in the background inherits SIGINT as ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def interrupted_within(seconds, wait):
    def ctrl_c():
        os.kill(os.getpid(), signal.SIGINT)
        return time.monotonic()

    sent = in_thread(ctrl_c, after=0.12)
    with pytest.raises(KeyboardInterrupt):
        wait()
    return time.monotonic() - sent.result(5) < seconds


def test_ctrl_c_ends_every_wait(device, queue, gate):
    fence, buffer = timeline.Fence(device), timeline.Buffer(device, 1024)
    staging = timeline.Staging(queue, 256)
    point = queue.submit(wait=gate.at(1), fence=fence)
    in_thread(time.sleep, 60)  # it might open the gate, so the waits are not refused
    for wait in (
        *(point.wait, fence.wait, queue.wait_idle, device.wait_idle, lambda: point.wait(100)),
        lambda: timeline.wait_all([point, fence]),
        lambda: timeline.wait_any([point, gate.at(2)]),
        staging.download(buffer).result,
    ):
        assert interrupted_within(0.2, wait)


def test_clean_up_after_ctrl_c_does_not_hang_on_the_same_gate(device, gate):
    def program():
        in_thread(time.sleep, 60)
        with device:
            device.graphics.submit(wait=gate.at(1)).wait()

    assert interrupted_within(2, program) and "destroyed" in repr(device)


@pytest.mark.parametrize("reaches_driver", [False, True])
def test_ctrl_c_at_the_drivers_door(device, queue, reaches_driver):
    script = [KeyboardInterrupt]

    def interrupt(real, *arguments):
        if not script:
            return real(*arguments)
        if reaches_driver:
            real(*arguments)
        raise script.pop()

    with intercepted(device, "vkQueueSubmit2", interrupt), pytest.raises(KeyboardInterrupt):
        queue.submit(queue.begin())
    assert queue.wait_idle(10) and queue.submit(queue.begin()).wait(10)


def test_a_storm_of_interrupts_corrupts_nothing(device, queue, gate):
    def interrupt(*_):
        if armed:
            raise KeyboardInterrupt

    armed, chance = False, random.Random(1)
    signal.signal(signal.SIGALRM, interrupt)
    fence, binary = timeline.Fence(device), timeline.BinarySemaphore(device)
    queue.submit(signal=binary)
    gc.collect()  # Python drops an exception that is raised inside a finaliser
    for _ in range(1500):
        with pytest.raises(KeyboardInterrupt):
            armed = True
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 4e-4), 0.01)
            while True:
                point = queue.submit(queue.begin())
                queue.submit(wait=[point, binary], signal=[gate.reserve(), binary], fence=fence)
                fence.wait()
                fence.reset()
        armed = False
        assert queue.wait_idle(10)
        fence.reset()
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert queue.submit(queue.begin(), wait=binary, signal=gate.reserve()).wait(10)


def test_exit_with_work_and_an_await_pending():
    done = run_program("""
        import asyncio, timeline
        device = timeline.Device()
        gate = timeline.TimelineSemaphore(device)
        point = device.graphics.submit(device.graphics.begin(), wait=gate.at(1))
        loop = asyncio.new_event_loop()
        async def wait():
            await point
        task = loop.create_task(wait())
        loop.run_until_complete(asyncio.sleep(0.1))
        print("leaving")
    """)
    assert done.stdout == "leaving\n"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_clear_error(device, queue, gate):
    point = queue.submit()
    attempts = [queue.submit, queue.begin, point.wait, gate.reserve, timeline.Device]
    attempts += [lambda: gate.signal(1), lambda: device.handle]
    if (child := os.fork()) == 0:
        try:
            for attempt in attempts:
                with pytest.raises(timeline.UsageError, match="fork"):
                    attempt()
            device.destroy()
        finally:
            os._exit(sys.exc_info()[0] is not None)
    assert os.waitpid(child, 0)[1] == 0 and queue.submit().wait(10)


def test_a_storm_of_interrupts_in_wait_any(device, gate):
    points, chance = [gate.at(1), timeline.TimelineSemaphore(device).at(1)], random.Random(1)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    for _ in range(3000):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 3e-4))
            timeline.wait_any(points, 1)
    in_thread(gate.signal, 1, after=0.05)
    assert timeline.wait_any(points, 10) == points[0]


def test_a_destroy_that_was_interrupted_can_be_finished(device):
    def interrupt(*_):
        raise KeyboardInterrupt

    with intercepted(device, "vkDeviceWaitIdle", interrupt), pytest.raises(KeyboardInterrupt):
        device.destroy()
    device.destroy()
    assert "destroyed" in repr(device)
