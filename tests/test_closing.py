"""Closing a device under other threads, and destroying things in the middle of other calls."""

import gc
import os
import sys
import threading
from contextlib import suppress

import pytest
from helpers import (
    LOST,
    destroy_with_children,
    eventually,
    failing,
    in_thread,
    intercepted,
    run_program,
)
from sweeps import RGBA, At, Operations, draw, new_swapchain, positions

import timeline
from timeline import DestroyedObjectError

# Nothing can stop a raw call that has taken its handles, so a device must not close beside one.
REFUSABLE = [name for name in Operations.NAMES if name not in ("raw_calls", "becoming_raw")]


def until_it_raises(operation):
    while True:
        operation()


def leave(device, error):
    """End a `with device`, by that exception if there is one."""
    if error is None:
        device.destroy()
    else:
        with pytest.raises(error), device:
            raise error


def assert_all_refused(workers):
    for worker in workers:
        with pytest.raises(DestroyedObjectError):
            worker.result(20)


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_busy_workers_are_refused(new_device, messages, scale, error):
    def work(device, name):
        operation = getattr(Operations(device), name)  # a worker's objects do not hold the device
        operation()
        started.append(name)
        try:
            until_it_raises(operation)
        finally:
            closed.wait(20)

    for _ in range(scale(1, 30)):
        for group in range(4):
            device, started, closed = new_device(), [], threading.Event()
            names = REFUSABLE[group::4]
            workers = [in_thread(work, device, name) for name in names]
            eventually(lambda: len(started) == len(names))  # noqa: B023
            leave(device, error)
            closed.set()
            assert_all_refused(workers)
            assert "destroyed" in repr(device) and not messages


def test_no_collection_starts_while_closing_lists_the_threads(new_device, monkeypatch):
    """Python 3.11 can deadlock if it collects inside `sys._current_frames`."""
    real, enabled = sys._current_frames, []
    monkeypatch.setattr(sys, "_current_frames", lambda: enabled.append(gc.isenabled()) or real())
    new_device().destroy()
    assert enabled and not any(enabled) and gc.isenabled()


def close_while_stopped_at(sleepers, position, device, operation):
    """A worker stands still at the position, until the device is closed or closing waits for it."""
    arrived, closed = threading.Event(), threading.Event()
    closing_waits = sleepers.has_slept()

    def stand_still():
        arrived.set()
        # A closing thread that is stopped by a lock of the worker's gives no sign, hence the limit.
        for _ in range(4 if device._logical.holds_a_lock() else 200):
            if closed.wait(0.005) or closing_waits():
                break

    at = At(position, stand_still)

    def work():
        try:
            at.run(operation)
        finally:
            arrived.set()
        until_it_raises(operation)

    worker = in_thread(work)
    assert arrived.wait(20)
    leave(device, KeyError)
    closed.set()
    error = worker.exception(20)
    if not isinstance(error, DestroyedObjectError):
        raise AssertionError(f"with the worker at {at.place}") from error
    return at.place


def each_position(new_device, name, most):
    """Gives a new device for each, with the operation ready to run on it."""

    def prepared():
        operation = getattr(Operations(device := new_device()), name)
        operation()
        return device, operation

    device, operation = prepared()
    chosen = positions(operation, most)
    leave(device, KeyError)
    for position in chosen:
        yield position, *prepared()


@pytest.mark.isolated
@pytest.mark.long
@pytest.mark.parametrize("share", range(4))  # for the workers, since the full sweep takes minutes
def test_closing_with_a_worker_at_every_call(new_device, messages, sleepers, scale, share):
    for name in REFUSABLE[share::4]:
        for position, device, operation in each_position(new_device, name, scale(1, 100)):
            place = close_while_stopped_at(sleepers, position, device, operation)
            assert not messages, place


@pytest.mark.isolated
@pytest.mark.long
def test_closing_with_a_worker_that_frees_a_pinned_buffer(new_device, messages, sleepers, scale):
    def prepared():
        device = new_device()
        buffer, commands = timeline.Buffer(device, 64, mapped=True), device.graphics.begin()
        commands.use(buffer, timeline.Use.TRANSFER_WRITE)
        buffer.destroy()
        commands.destroy()  # the next call frees the buffer
        return device, device.graphics.begin

    for position in positions(prepared()[1], scale(16, None)):
        place = close_while_stopped_at(sleepers, position, *prepared())
        assert not messages, place


@pytest.mark.window
@pytest.mark.isolated
@pytest.mark.long
def test_closing_with_a_worker_at_every_call_of_a_frame(
    new_device, surface, messages, sleepers, scale
):
    def prepared():
        device = new_device(surface=surface)
        swapchain = new_swapchain(device, surface)
        draw(swapchain)
        return device, lambda: draw(swapchain)

    device, frame = prepared()
    chosen = positions(frame, scale(4, None))
    leave(device, KeyError)
    for position in chosen:
        place = close_while_stopped_at(sleepers, position, *prepared())
        assert not messages, place


@pytest.mark.window
def test_closing_in_the_middle_of_a_frame_runs_its_callbacks(screen, surface):
    ran = []
    with new_swapchain(screen, surface).frame() as frame:
        frame.defer(lambda: ran.append(1))
        in_thread(destroy_with_children, screen).result(20)
        assert ran == [1]
        with pytest.raises(DestroyedObjectError):
            frame.defer(lambda: ran.append(2))
    assert ran == [1]


def test_workers_that_wait_behind_a_gate_are_refused(device, queue, gate, sleepers):
    fence, buffer = timeline.Fence(device), timeline.Buffer(device, 64, mapped=True)
    binary = timeline.BinarySemaphore(device)
    point = queue.submit(wait=gate.at(1), signal=binary, fence=fence)
    download = timeline.Staging(queue).download(buffer)
    waits = (
        *(point.wait, gate.at(2).wait, fence.wait, queue.wait_idle, device.wait_idle),
        *(download.result, buffer.wait, buffer.map().__enter__, lambda: queue.submit(wait=binary)),
        lambda: timeline.wait_any([point, gate.at(1)]),
        lambda: timeline.wait_all([point, fence]),
    )
    future, workers, woken = point.future(), sleepers.start(*waits), []

    def while_the_gate_alone_is_destroyed():
        sleepers.let_wake(workers)
        woken.append("destroyed" in repr(gate))

    device.defer([], while_the_gate_alone_is_destroyed)
    leave(device, KeyError)
    assert woken == [True]
    assert_all_refused([*workers, future])


def test_two_threads_destroy_at_once(new_device, scale):
    def destroy():
        together.wait(20)
        device.destroy()
        return "destroyed" in repr(device), len(ran)

    for _ in range(scale(3, 300)):
        device, ran, together = new_device(), [], threading.Barrier(2)
        device.defer(device.graphics.submit(), lambda: ran.append(1))  # noqa: B023
        other = in_thread(destroy)
        assert destroy() == other.result(20) == (True, 1)


def test_a_loss_that_closing_finds_masks_nothing(new_device):
    for earlier_reads in range(8):
        device = new_device()
        gate, ran = timeline.TimelineSemaphore(device), []
        device.defer(device.graphics.submit(wait=gate.at(1)), lambda: ran.append(1))  # noqa: B023
        with failing(device, "vkGetSemaphoreCounterValue", *[None] * earlier_reads, LOST):
            leave(device, KeyError)
        assert "destroyed" in repr(device) and ran == [1]


def test_a_real_ctrl_c_with_a_worker_ends_the_program():
    done = run_program("""
        import signal, threading, time, timeline
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def work():
            try:
                for turn in range(10**9):
                    with timeline.Buffer(device, 4096) as buffer:
                        commands = device.graphics.begin()
                        commands.vkCmdFillBuffer(buffer, 0, 4096, 1)
                        device.graphics.submit(commands).wait()
                    if turn == 20:
                        signal.raise_signal(signal.SIGINT)
            except timeline.DestroyedObjectError:
                print("refused")
        try:
            with timeline.Device() as device:
                threading.Thread(target=work).start()
                while True:
                    time.sleep(0.01)
        except KeyboardInterrupt:
            pass
    """)
    assert done.stdout == "refused\n" and "Traceback" not in done.stderr


def things_in_use(device):
    buffer, image = timeline.Buffer(device, 64), timeline.Image(device, (4, 4), RGBA)
    semaphore, fence = timeline.TimelineSemaphore(device), timeline.Fence(device)
    binary, commands = timeline.BinarySemaphore(device), device.compute.record()
    commands.use([buffer, image], timeline.Use.TRANSFER_WRITE)
    device.compute.submit(commands, signal=[semaphore.at(1), binary], fence=fence)
    return [buffer, image, semaphore, fence, binary, commands, timeline.Staging(device.transfer)]


@pytest.mark.isolated
@pytest.mark.long
def test_destroy_from_a_finaliser_at_every_call(device, messages, scale):
    def finalise():
        for thing in things:
            thing.destroy()

    def contend(others):
        """A lock that is taken out of order needs a second thread to deadlock with."""
        while not done.is_set():
            others.staging()
            others.make_semaphores()

    operations, done = Operations(device), threading.Event()
    worker = in_thread(contend, Operations(device))
    for name in Operations.NAMES:
        operation = getattr(operations, name)
        for position in positions(operation, scale(2, None)):
            things = things_in_use(device)
            if name != "trace":
                things.append(timeline.trace(device, os.devnull))
            at = At(position, finalise)
            at.run(operation)
            finalise()
            assert device.wait_idle(20) and not messages, at.place
            eventually(lambda: device.wait_idle() and device._logical.observer is None)
    done.set()
    worker.result(20)


@pytest.mark.isolated
@pytest.mark.long
def test_destroying_the_device_from_a_finaliser_at_every_call(new_device, messages, scale):
    for name in REFUSABLE:
        for position, device, operation in each_position(new_device, name, scale(1, 100)):
            at = At(position, lambda: destroy_with_children(device))  # noqa: B023
            with suppress(DestroyedObjectError):
                at.run(operation)
            destroy_with_children(device)
            assert "destroyed" in repr(device) and not messages, at.place


@pytest.mark.isolated
def test_a_handler_that_cuts_into_a_wait_cannot_destroy_the_device(device, queue):
    def cut_in(real, *arguments):
        with pytest.raises(timeline.UsageError, match="signal handler") as refusal:
            device.destroy()
        refusals.append(refusal)
        return real(*arguments)

    point, refusals = queue.submit(), []
    with intercepted(device, "vkWaitSemaphores", cut_in):
        assert point.wait()
    assert len(refusals) == 1
    device.destroy()


def test_closing_just_as_a_download_is_made(device, queue, monkeypatch):
    make = timeline._commands.download.Destination

    def close_and_make(*arguments):
        in_thread(leave, device, KeyError).result(20)
        return make(*arguments)

    monkeypatch.setattr(timeline._commands.download, "Destination", close_and_make)
    commands = queue.begin()
    with pytest.raises(DestroyedObjectError):
        commands.download(timeline.Buffer(device, 4), into=bytearray(4))
        queue.submit(commands)
