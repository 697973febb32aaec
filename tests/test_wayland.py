"""The default present mode under Weston, where a FIFO present to an unseen window never returns."""

import signal

import pytest
from compositor import wayland as wayland
from helpers import eventually

pytestmark = [pytest.mark.once, pytest.mark.window]

# The library's pacing gets a clock that only its own sleeps advance, so that tests can count.
PROGRAM = """
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from timeline._present import pacing

rounds = frames = clock = 0
modes = []

def sleep(seconds):
    global clock
    clock += round(seconds * 1e9)
    time.sleep(seconds)

def create(device, info, *rest):
    modes.append(info.presentMode)
    return real_create(device, info, *rest)

def submit_from_another_thread():
    with ThreadPoolExecutor() as pool:
        return pool.submit(lambda: device.graphics.submit().wait(10)).result()

pacing.time, pacing.perf_counter_ns = SimpleNamespace(sleep=sleep), lambda: clock
timeout = None
with (
    timeline.Instance(validation=True) as instance,
    timeline.Surface.from_glfw(instance, window) as surface,
    timeline.Device(surface=surface) as device,
):
    table = device._logical.table
    real_create, table.vkCreateSwapchainKHR = table.vkCreateSwapchainKHR, create
    with timeline.Swapchain(device, surface) as swapchain:
        while handle_events():
            with swapchain.frame(timeout=timeout) as frame:
                rounds += 1
                frames += frame is not None
"""
MAILBOX = 1
REFRESH_NS = round(1e9 / 60)


def watch(program, count=12):
    """The rounds of the loop, the frames drawn and the time slept, over at least `count` rounds."""
    start = program.ask("rounds, frames, clock")
    eventually(lambda: program.ask("rounds") >= start[0] + count)
    end = program.ask("rounds, frames, clock")
    return [after - before for before, after in zip(start, end, strict=True)]


def test_a_visible_window_is_paced_and_does_not_tear(wayland):
    with wayland.run(PROGRAM) as program:
        watch(program, 3)
        rounds, frames, slept = watch(program)
        assert frames == rounds and slept == frames * REFRESH_NS
        assert program.ask("swapchain.present_mode, modes") == ("fifo", [MAILBOX])

        program.ask("setattr(swapchain, 'present_mode', 'mailbox')")
        rounds, frames, slept = watch(program)
        assert frames == rounds and slept == 0 and program.ask("modes") == [MAILBOX]

        program.ask("setattr(swapchain, 'present_mode', 'fifo'), globals().update(timeout=0)")
        _, frames, slept = watch(program)
        assert frames <= 1 and slept == 0, "a frame that is not due yet is skipped"
        assert program.close() == 0


@pytest.mark.parametrize("how", ["minimise", "hide"])
def test_a_window_out_of_sight(wayland, how):
    with wayland.run(PROGRAM) as program:
        watch(program, 3)
        getattr(program, how)()
        rounds, frames, slept = watch(program)  # each answer shows that events are handled
        assert slept >= rounds * REFRESH_NS, "the loop spins"
        assert frames == (0 if how == "hide" else rounds)
        assert program.ask("submit_from_another_thread()") is True
        assert program.interrupt() == -signal.SIGINT
