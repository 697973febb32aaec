"""Deadlocks that can be proved are refused, and the other stuck waits explain themselves."""

import _thread
import ctypes
import sys
import threading
import time

import pytest
import vulkan as vk
from helpers import TIMEOUT, count_calls, destroy_with_children, eventually, intercepted, table_of

import timeline
from timeline import BinarySemaphore, DeadlockError, TimelineSemaphore
from timeline._submit.backlog import limits_of


def test_a_signal_behind_the_wait_that_needs_it(device, queue, gate):
    point = queue.submit(wait=gate.at(3))
    queue.submit()
    calls = count_calls(device)
    with pytest.raises(
        DeadlockError, match="graphics 3 is behind graphics 1, which waits for 'gate' 3"
    ):
        queue.submit(signal=gate.at(3))
    assert not calls["vkQueueSubmit2"]
    gate.signal(3)
    assert point.wait(10) and queue.submit(signal=gate.at(4)).wait(10)


def test_a_submit_that_waits_for_its_own_signal(queue, gate):
    with pytest.raises(DeadlockError):
        queue.submit(wait=gate.at(2), signal=gate.at(2))
    assert queue.submit().wait(10)


def test_a_cycle_through_two_timelines(device, queue, gate):
    other = TimelineSemaphore(device, name="other")
    queue.submit(wait=gate.at(1), signal=other.at(1))
    with pytest.raises(DeadlockError, match="'gate' 1"):
        device.transfer.submit(wait=other.at(1), signal=gate.at(1))


def test_a_cycle_across_queues(two_queues, gate):
    first, second = two_queues
    point = second.submit(wait=first.submit(wait=gate.at(1)))
    with pytest.raises(DeadlockError, match=r"transfer 1.*graphics 1.*'gate' 1"):
        second.submit(signal=gate.at(1))
    gate.signal(1)
    assert point.wait(10)


@pytest.mark.isolated
def test_a_binary_wait_behind_an_unsubmitted_signal(device, queue, gate):
    binary = BinarySemaphore(device)
    queue.submit(wait=gate.at(1), signal=binary)
    for waiter in device.queues:
        with pytest.raises(DeadlockError, match="graphics 1 waits for 'gate' 1"):
            waiter.submit(wait=binary)
    gate.signal(1)
    assert queue.submit(wait=binary).wait(10)


def test_a_wait_that_another_thread_releases_is_legal(queue, gate, sleepers):
    point = queue.submit(wait=gate.at(1))
    opener = sleepers.once_waiting(gate.signal, 1)
    assert point.wait()
    opener.result(10)


@pytest.mark.isolated
def test_a_wait_behind_a_destroyed_gate(device, queue, gate):
    point = queue.submit(wait=gate.at(1))
    gate.destroy()
    for wait in (point.wait, device.wait_idle, point.future().result):
        with pytest.raises(DeadlockError, match=r"'gate' 1.*destroyed"):
            wait()


def test_explain_follows_the_chain(device):
    upload = TimelineSemaphore(device, 2, name="upload")
    first = device.transfer.submit(wait=upload.at(3))
    second = device.graphics.submit(wait=first)
    link = "waits for transfer 1" if len(device.queues) > 1 else "is behind graphics 1"
    assert second.explain() == (
        f"{second} {link}, which waits for 'upload' 3, which is at 2 and has no signal submitted"
    )
    upload.signal(3)
    second.wait()
    assert second.explain() == f"{second} is reached"


def test_an_endless_wait_logs_its_explanation_once(queue, gate, caplog, monkeypatch, sleepers):
    monkeypatch.setattr(timeline._sync.blocking, "COMPLAIN_AFTER_NS", 100_000_000)
    (waiter,) = sleepers.start(queue.submit(wait=gate.at(1)).wait)
    eventually(lambda: caplog.records)
    sleepers.let_wake([waiter])
    gate.signal(1)
    assert waiter.result(10)
    assert len(caplog.records) == 1 and "waits for 'gate' 1" in caplog.text


@pytest.mark.isolated
@pytest.mark.parametrize(
    ("vendor", "driver", "words", "most"),
    [(0x10DE, 0, "few thousand", 4500), (0, vk.VK_DRIVER_ID_MOLTENVK, "few dozen", 60)],
)
def test_more_submits_behind_a_gate_than_the_driver_takes(new_device, vendor, driver, words, most):
    device = new_device(validated=False)
    queue, gate = device.graphics, TimelineSemaphore(device, name="gate")
    queue._inner.backlog.limits = limits_of(vendor, driver)
    queue._inner._room = 0
    queue.submit(wait=gate.at(1))
    with pytest.raises(DeadlockError, match=f"{words}.*'gate' 1"):
        for _ in range(most):
            queue.submit()
    gate.signal(1)
    assert queue.submit().wait(30)


@pytest.mark.isolated
def test_every_endless_wait_of_a_lone_thread(device, gate):
    queue, fence = device.transfer, timeline.Fence(device)
    buffer = timeline.Buffer(device, 4, mapped=True)
    staging = timeline.Staging(queue, 4)
    point = staging.upload(buffer, b"data", wait=gate.at(1))
    staging.upload(buffer, b"more")  # its capacity is used up, behind the gate
    download = timeline.Staging(device.graphics).download(buffer)
    queue.submit(fence=fence)
    forgotten = gate.at(5).future()  # its thread is no help, since it cannot finish either
    for wait in (
        *(gate.at(1).wait, point.wait, fence.wait, queue.wait_idle, device.wait_idle),
        *(download.result, download.wait, buffer.wait, buffer.map().__enter__),
        lambda: timeline.wait_all([timeline.TimelinePoint(), point]),
        lambda: timeline.wait_any([point, download, fence, gate.at(2)]),
    ):
        with pytest.raises(DeadlockError, match=r"could never end.*'gate' 1"):
            wait()
    assert not point.wait(0.06) and forgotten.cancel()
    gate.signal(1)
    assert download.result() == b"more"

    commands = queue.begin()
    with pytest.raises(DeadlockError, match="has not been submitted"):
        commands.download(buffer).result()


@pytest.mark.isolated
def test_a_lone_wait_goes_on_while_a_signal_could_still_come(device, queue, gate, sleepers):
    def open_gate(_):
        eventually(waiting)
        gate.signal(1)

    first, waiting = TimelineSemaphore(device), sleepers.has_slept()
    first.at(1).future().add_done_callback(open_gate)
    point = queue.submit(wait=gate.at(1))
    first.signal(1)
    assert point.wait()

    # A thread that Python does not know of, as in a C library, makes a raw call.
    raw = TimelineSemaphore(device)
    info = vk.VkSemaphoreSignalInfo(semaphore=raw, value=1)
    signal, waiting = table_of(device).vkSignalSemaphore, sleepers.has_slept()
    _thread.start_new_thread(
        lambda: (eventually(waiting), signal(device.handle, vk.ffi.addressof(info))), ()
    )
    assert queue.submit(wait=raw.at(1)).wait()


@pytest.mark.isolated
def test_a_wait_raises_once_the_last_other_thread_has_ended(queue, gate, sleepers):
    other = threading.Thread(target=eventually, args=(sleepers.has_slept(),))
    other.start()
    with pytest.raises(DeadlockError):
        queue.submit(wait=gate.at(1)).wait()
    assert not other.is_alive()


@pytest.mark.parametrize("end", ["destroyed", "dropped"])
def test_submits_behind_a_dead_gate(device, end):
    gate = TimelineSemaphore(device, name="gate")
    held = device.transfer.submit(wait=gate.at(1))
    if end == "destroyed":
        gate.destroy()
    del gate
    commands, calls = device.transfer.begin(), count_calls(device)
    for submit in (
        lambda: device.transfer.submit(commands),
        lambda: device.graphics.submit(wait=held),
    ):
        with pytest.raises(DeadlockError, match=r"could never run.*'gate' 1.*destroyed"):
            submit()
    assert not calls["vkQueueSubmit2"] and device.transfer.last_point == held
    if len(device.queues) > 1:
        assert device.graphics.submit().wait(10)


def test_a_destroyed_gate_whose_signal_is_submitted_is_not_dead(device, two_queues, gate):
    first, second = two_queues
    middle = TimelineSemaphore(device)
    second.submit(wait=middle.at(1))
    first.submit(wait=gate.at(1), signal=middle.at(1))
    middle.destroy()
    point = second.submit()
    gate.signal(1)
    assert point.wait(10)


@pytest.mark.isolated
@pytest.mark.parametrize("wait", ["point", "fence", "download", "binary"])
def test_a_thread_that_threading_does_not_list_may_end_the_wait(
    device, queue, gate, sleepers, wait
):
    fence, binary, commands = timeline.Fence(device), BinarySemaphore(device), queue.begin()
    download = commands.download(timeline.Buffer(device, 4))
    point = queue.submit(wait=gate.at(1), signal=binary)
    waiting, started = sleepers.has_slept(), threading.Event()

    def unlisted():
        started.set()
        eventually(waiting)
        gate.signal(1)
        queue.submit(commands, fence=fence)

    _thread.start_new_thread(unlisted, ())
    assert started.wait(30) and threading.active_count() == 1
    waits = {"point": point.wait, "fence": fence.wait, "download": download.wait}
    assert waits.get(wait, lambda: queue.submit(wait=binary).wait())()
    assert fence.wait(30)
    with pytest.raises(DeadlockError):  # once that thread has ended
        gate.at(2).wait()


@pytest.mark.isolated
def test_a_qthread_that_is_idle_in_its_event_loop_may_open_the_gate(queue, gate, sleepers):
    qt = pytest.importorskip("PySide6.QtCore")

    class Worker(qt.QObject):
        def tick(self):
            if waiting():
                timer.stop()
                gate.signal(1)

    application, thread, worker = qt.QCoreApplication(), qt.QThread(), Worker()
    timer, waiting = qt.QTimer(worker, interval=20), sleepers.has_slept()
    worker.moveToThread(thread)
    timer.timeout.connect(worker.tick)
    thread.started.connect(timer.start)
    thread.start()
    try:
        assert queue.submit(wait=gate.at(1)).wait()
    finally:
        thread.quit()
        thread.wait()
    assert application.thread().isRunning()
    with pytest.raises(DeadlockError):
        gate.at(2).wait()


@pytest.mark.isolated
@pytest.mark.skipif(sys.platform != "linux", reason="needs pthreads")
def test_a_native_thread_counts_only_while_its_callback_runs(queue, gate, sleepers):
    @vk.ffi.callback("void*(void*)")
    def callback(_):
        started.set()
        eventually(waiting)
        gate.signal(1)
        return vk.ffi.NULL

    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    waiting, started = sleepers.has_slept(), threading.Event()
    function = ctypes.c_void_p(int(vk.ffi.cast("uintptr_t", callback)))
    assert libc.pthread_create(ctypes.byref(thread), None, function, None) == 0
    assert started.wait(30) and queue.submit(wait=gate.at(1)).wait()
    libc.pthread_join(thread, None)
    with pytest.raises(DeadlockError):
        gate.at(2).wait()


def test_closing_takes_the_objects_of_an_unlisted_thread_along(device):
    made, closed = [], threading.Event()
    _thread.start_new_thread(lambda: (made.append(timeline.Fence(device)), closed.wait(60)), ())
    eventually(lambda: made)
    device.destroy()
    closed.set()
    assert "destroyed" in repr(made[0])


@pytest.mark.parametrize("wait", ["point", "signal", "fence", "any", "download", "closing"])
def test_a_long_wait_for_the_gpu_logs_nothing(
    device, queue, gate, caplog, monkeypatch, sleepers, wait
):
    def not_yet(real, *arguments):
        return real(*arguments) if finished.is_set() else time.sleep(0.001) or TIMEOUT

    def at_zero(real, handle, semaphore, value):
        result = real(handle, semaphore, value)
        value[0] *= finished.is_set()
        return result

    monkeypatch.setattr(timeline._sync.blocking, "COMPLAIN_AFTER_NS", 0)
    finished, fence, commands = threading.Event(), timeline.Fence(device), queue.begin()
    download = commands.download(timeline.Buffer(device, 4))
    with (
        intercepted(device, "vkWaitSemaphores", not_yet),
        intercepted(device, "vkGetSemaphoreCounterValue", at_zero),
    ):
        point = queue.submit(commands, signal=gate.at(1), fence=fence)
        waits = {
            "point": point.wait,
            "signal": gate.at(1).wait,
            "fence": fence.wait,
            "any": lambda: timeline.wait_any([gate.at(2), point]),
            "download": download.result,
            "closing": lambda: destroy_with_children(device),
        }
        (waiter,) = sleepers.start(waits[wait])
        finished.set()
        waiter.result(30)
    assert "still waiting" not in caplog.text
