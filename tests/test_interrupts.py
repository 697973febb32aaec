"""Ctrl-C, exits and forks."""

import gc
import os
import random
import signal
import sys
import threading

import pytest
import vulkan as vk
from helpers import count_calls, in_thread, intercepted, live_handles, run_program
from sweeps import At, Operations, draw, new_swapchain, positions

import timeline

pytestmark = pytest.mark.isolated
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork or setitimer")


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A job that a script starts in the background inherits SIGINT as ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def slices_after_ctrl_c(sleepers, wait):
    def ctrl_c():
        signal.raise_signal(signal.SIGINT)
        return sleepers.turns[threading.main_thread()]

    sent = sleepers.once_waiting(ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        wait()
    return sleepers.turns[threading.main_thread()] - sent.result(30)


def interrupt_at(position, operation):
    at, delivered = At(position, lambda: signal.raise_signal(signal.SIGINT)), False
    try:
        at.run(operation)
    except KeyboardInterrupt:
        delivered = True
    assert delivered == (at.place is not None), at.place
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler, at.place
    return at.place


def interrupt_everywhere(operation, afterwards, most=None):
    """Press Ctrl-C at each position of `operation`. `afterwards` checks what it has left."""
    operation()
    for position in positions(operation, most):
        place = interrupt_at(position, operation)
        try:
            afterwards()
        except Exception as error:
            raise AssertionError(f"after Ctrl-C in {operation.__name__}, at {place}") from error


def assert_left_the_library(device):
    assert not device._logical.holds_a_lock() and not device._logical.health.called_from_here()


@pytest.mark.long
def test_ctrl_c_at_every_call_of_every_operation(new_device, messages, scale):
    for name in Operations.NAMES:
        device = new_device()
        calls, operations = count_calls(device), Operations(device)
        operation, children = getattr(operations, name), device._logical.children()

        def afterwards(device=device, operations=operations, operation=operation):
            assert_left_the_library(device)
            operations.tidy()
            operation()
            assert device.wait_idle(10) and not messages

        interrupt_everywhere(operation, afterwards, scale(25, None))
        gc.collect()
        device.wait_idle()
        assert device._logical.children() == children and not device._logical.recordings.all()
        del operations, operation, afterwards
        device.destroy()
        assert live_handles(calls) == {"Device": -1, "Semaphore": -len(device.queues)}, name


@pytest.mark.long
def test_ctrl_c_at_every_call_of_making_and_destroying_a_device(instance, messages, scale):
    made = []

    def make():
        made.append(timeline.Device(instance))

    def make_with_an_instance():
        made.append(timeline.Device(validation=True))

    def tidy():
        while made:
            made.pop().destroy()
        assert timeline._lifetime.live_parents() == [instance._inner.parent] and not messages

    def prepare():
        tidy()
        make()
        device, gate = made[0], timeline.TimelineSemaphore(made[0])
        timeline.Staging(device.transfer).upload(timeline.Buffer(device, 4), b"data")
        device.defer(device.graphics.submit(wait=gate.at(1)), int)

    def destroy():
        made[0].destroy()

    interrupt_everywhere(make, tidy, scale(8, 200))
    interrupt_everywhere(make_with_an_instance, tidy, scale(2, 50))
    prepare()
    for position in positions(destroy, scale(10, 1000)):
        prepare()
        interrupt_at(position, destroy)
    tidy()


@pytest.mark.window
@pytest.mark.long
def test_ctrl_c_at_every_call_of_a_swapchain(screen, surface, messages, scale):
    made, calls = [], count_calls(screen)

    def make_and_destroy():
        made.append(new_swapchain(screen, surface))
        made[0].destroy()
        made.clear()

    def tidy():
        assert_left_the_library(screen)
        while made:
            made.pop().destroy()
        assert screen.wait_idle(10) and not messages
        assert set(live_handles(calls)) <= {"CommandPool"}

    def frame():
        draw(swapchain)

    def draw_on():
        assert_left_the_library(screen)
        before = calls["vkQueuePresentKHR"]
        frame()
        assert calls["vkQueuePresentKHR"] > before and not messages

    interrupt_everywhere(make_and_destroy, tidy, scale(10, None))
    with new_swapchain(screen, surface) as swapchain:
        interrupt_everywhere(frame, draw_on, scale(60, None))
    assert calls["vkCreateSwapchainKHR"] == calls["vkDestroySwapchainKHR"]


def test_a_callback_can_be_interrupted_and_can_set_a_handler(device, queue):
    def handler(*_):
        ran.append("handler")

    ran = []
    device.defer([], lambda: (signal.raise_signal(signal.SIGINT), ran.append("first")))
    device.defer([], lambda: ran.append("second"))
    with pytest.raises(KeyboardInterrupt):
        queue.submit()
    device.defer([], lambda: signal.signal(signal.SIGINT, handler))
    queue.submit()
    signal.raise_signal(signal.SIGINT)
    assert ran == ["second", "handler"]


def test_ctrl_c_ends_every_wait(device, queue, gate, sleepers):
    def in_short_slices(real, handle, info, nanoseconds):
        assert nanoseconds <= 10**8 or threading.current_thread() is not threading.main_thread()
        return real(handle, info, nanoseconds)

    fence, buffer = timeline.Fence(device), timeline.Buffer(device, 1024, mapped=True)
    staging = timeline.Staging(queue, 256)
    point = queue.submit(wait=gate.at(1), fence=fence)
    in_thread(threading.Event().wait)  # it might open the gate, so the waits are not refused
    for wait in (
        *(point.wait, fence.wait, queue.wait_idle, device.wait_idle, lambda: point.wait(100)),
        lambda: timeline.wait_all([point, fence]),
        lambda: timeline.wait_any([point, gate.at(2)]),
        *(staging.download(buffer).result, buffer.wait, buffer.map().__enter__),
    ):
        with intercepted(device, "vkWaitSemaphores", in_short_slices):
            assert slices_after_ctrl_c(sleepers, wait) <= 1


def test_clean_up_after_ctrl_c_does_not_hang_on_the_same_gate(device, gate, sleepers):
    def program():
        in_thread(threading.Event().wait)
        with device:
            device.graphics.submit(wait=gate.at(1)).wait()

    two_seconds = 40  # of slices
    assert slices_after_ctrl_c(sleepers, program) < two_seconds and "destroyed" in repr(device)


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


@posix
@pytest.mark.long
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
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 4e-4), 1)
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
@posix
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


@posix
@pytest.mark.long
def test_a_storm_of_interrupts_in_wait_any(device, gate, sleepers):
    points, chance = [gate.at(1), timeline.TimelineSemaphore(device).at(1)], random.Random(1)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    for _ in range(3000):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 3e-4))
            timeline.wait_any(points, 1)
    sleepers.once_waiting(gate.signal, 1)
    assert timeline.wait_any(points, 10) == points[0]


def test_a_destroy_that_was_interrupted_can_be_finished(device):
    def interrupt(*_):
        raise KeyboardInterrupt

    with intercepted(device, "vkDeviceWaitIdle", interrupt), pytest.raises(KeyboardInterrupt):
        device.destroy()
    device.destroy()
    assert "destroyed" in repr(device)


def test_a_device_keeps_no_struct_of_the_binding(new_device, tmp_path):
    """Each has a finaliser. Run by the collector at any moment, it would swallow Ctrl-C."""
    structs = vk._vulkan._weakkey_dict
    gc.collect()
    before = len(structs)
    device = new_device(validated=False)
    with timeline.trace(device, tmp_path / "trace.json"), timeline.Buffer(device, 4):
        assert len(structs) == before
