"""What threads must not do at once, and what they must be able to.

Threads that merely race seldom meet in the few instructions that matter. So each test stops one
thread at such a place, and lets a rival try.
"""

import sys
import threading
from concurrent.futures import wait

import pytest
from helpers import in_thread, intercepted

import timeline

# Seconds that a rival gets to show that no lock stops it. A slow machine can only hide a fault.
CHANCE = 0.2


def draw(swapchain):
    with swapchain.frame() as frame:
        assert frame is not None


def gets_through(device, call, action, rival, seconds):
    """Whether `rival` ends on another thread while `action` is inside the entry point `call`."""
    rivals, ended, started = [], [], threading.Event()
    first = iter([True])

    def pause(real, *arguments):
        if next(first, False):
            rivals.append(in_thread(lambda: started.set() or rival()))
            assert started.wait(30)
            ended.extend(wait(rivals, seconds).done)
        return real(*arguments)

    with intercepted(device, call, pause):
        action()
        assert rivals, f"{call} was not called"
        rivals[0].result(10)
    return bool(ended)


def test_a_submit_keeps_other_submits_off_its_queue(device, queue):
    assert not gets_through(device, "vkQueueSubmit2", queue.submit, queue.submit, CHANCE)
    assert queue.last_point.value == 2 and queue.wait_idle(10)


def test_a_submit_does_not_hold_up_the_host(device, queue, gate):
    """A driver may block in a submit until another thread opens a gate."""

    def signal_and_wait():
        assert gate.signal(gate.reserve()).wait(10)

    assert gets_through(device, "vkQueueSubmit2", queue.submit, signal_and_wait, 10)


def test_a_submit_does_not_hold_up_another_queue(device, two_queues, gate):
    first, second = two_queues

    def submit_and_wait():
        assert second.submit(second.begin(), signal=gate.reserve()).wait(10)

    assert gets_through(device, "vkQueueSubmit2", first.submit, submit_and_wait, 10)


@pytest.mark.window
def test_a_present_keeps_submits_off_its_queue(screen, surface):
    swapchain, rival = timeline.Swapchain(screen, surface), screen.graphics.submit
    assert not gets_through(screen, "vkQueuePresentKHR", lambda: draw(swapchain), rival, CHANCE)


@pytest.mark.window
def test_a_present_does_not_hold_up_another_queue(screen, surface, two_queues):
    swapchain, rival = timeline.Swapchain(screen, surface), screen.transfer.submit
    assert gets_through(screen, "vkQueuePresentKHR", lambda: draw(swapchain), rival, 10)


@pytest.mark.window
def test_the_idle_wait_of_a_swapchain_keeps_submits_off_its_queue(screen, surface):
    swapchain, rival = timeline.Swapchain(screen, surface), screen.graphics.submit
    draw(swapchain)
    assert not gets_through(screen, "vkQueueWaitIdle", swapchain.destroy, rival, CHANCE)


def at_every_instruction(function, interruption):
    """Call `function`, and `interruption` before each bytecode instruction that it leads to."""

    def trace(frame, event, argument):
        frame.f_trace_opcodes = True
        if event == "opcode":
            interruption()
        return trace

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 has to see this before settrace
    sys.settrace(trace)
    try:
        return function()
    finally:
        sys.settrace(previous)


def test_no_value_is_reserved_twice_wherever_threads_switch(gate):
    rivals = []

    def let_a_rival_reserve():
        if not rivals or rivals[-1].done():
            rivals.append(in_thread(gate.reserve))
        wait(rivals[-1:], CHANCE / 20)  # short, since it gets one at each instruction

    points = [at_every_instruction(gate.reserve, let_a_rival_reserve)]
    points += [rival.result(10) for rival in rivals]
    assert rivals and sorted(point.value for point in points) == list(range(1, len(points) + 1))
