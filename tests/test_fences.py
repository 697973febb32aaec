"""Fences and binary semaphores."""

import gc
import sys
import threading

import pytest
import vulkan as vk

import timeline
from timeline import BinarySemaphore, DeadlockError, Fence, UsageError, wait_all, wait_any
from timeline._basics.workers import LibraryThread


def test_a_fence_through_its_life(device, queue):
    assert Fence(device, signaled=True).signaled
    fence = Fence(device)
    for _ in range(3):
        assert not fence.signaled and fence.wait(0.01) is False
        queue.submit(fence=fence)
        assert fence.wait() is True and fence.signaled
        fence.reset()
    fence.reset()  # of an idle fence, harmless


def test_any_and_all_over_two_fences(device, queue):
    fences = [Fence(device), Fence(device)]
    assert wait_any(fences, 0) is None
    queue.submit(fence=fences[1])
    assert wait_any(fences, 10) is fences[1] and not wait_all(fences, 0.01)
    queue.submit(fence=fences[0])
    assert wait_all(fences, 10)


def test_a_reached_point_covers_its_submits_other_signals(device, queue, gate):
    fence = Fence(device)
    for _ in range(200):
        signal = gate.reserve()
        queue.submit(signal=signal, fence=fence).wait()
        assert signal.reached and fence.signaled
        fence.reset()


def test_many_threads_wait_and_none_misses_a_reset(device, queue, gate, sleepers):
    fence = Fence(device)
    queue.submit(wait=gate.at(1), fence=fence)
    waiters = sleepers.start(*[fence.wait] * 6)
    gate.signal(1)
    fence.wait()
    fence.reset()
    assert all(waiter.result(20) for waiter in waiters)


def test_a_wait_may_come_before_the_submit(device, queue, sleepers):
    fence = Fence(device)
    submitter = sleepers.once_waiting(lambda: queue.submit(fence=fence))
    assert fence.wait()
    submitter.result(10)


@pytest.mark.isolated
def test_an_endless_wait_that_nobody_could_end(device):
    LibraryThread(target=threading.Event().wait, daemon=True).start()
    with pytest.raises(DeadlockError, match=r"'idle'.*not been given to a submit"):
        Fence(device, name="idle").wait()


def test_fence_calls_build_no_struct_and_keep_no_memory(device, queue, monkeypatch):
    fence = Fence(device)

    def frames(count):
        for _ in range(count):
            queue.submit(fence=fence)
            assert fence.wait() and fence.signaled
            fence.reset()
        gc.collect()
        return sys.getallocatedblocks()

    before = frames(50)
    with monkeypatch.context() as patch:
        for module in (timeline._sync.fence, timeline._sync.counter):
            patch.setattr(module, "vk", None)
            patch.setattr(module, "ffi", None)
        assert frames(1000) - before < 100


def test_a_fence_in_raw_calls(device, queue):
    fence = Fence(device)
    vk.vkQueueSubmit(queue, 0, None, fence)
    assert fence.wait(10)
    vk.vkResetFences(device, 1, [fence])
    assert not fence.signaled
    queue.submit(fence=fence)
    assert fence.wait(10)


def test_fence_guards(device, queue, gate):
    fence = Fence(device, True, name="f")
    with pytest.raises(UsageError, match=r"'f'.*signalled.*04894"):
        queue.submit(fence=fence)
    fence.reset()
    point = queue.submit(wait=gate.at(1), fence=fence)
    with pytest.raises(UsageError, match=r"'f'.*pending.*04895"):
        queue.submit(fence=fence)
    with pytest.raises(UsageError, match=r"'f'.*pending.*01123"):
        fence.reset()
    assert queue.last_point == point
    gate.signal(1)
    assert fence.wait(10)


def test_binary_guards(device, queue):
    binary = BinarySemaphore(device, name="b")
    with pytest.raises(DeadlockError, match=r"'b'.*no signal"):
        queue.submit(wait=binary)
    queue.submit(signal=binary)
    with pytest.raises(UsageError, match=r"'b' again.*03868"):
        queue.submit(signal=binary)
    with pytest.raises(UsageError, match="twice"):
        queue.submit(wait=[binary, binary])
    assert queue.submit(wait=binary).wait(10)
    with pytest.raises(DeadlockError):
        queue.submit(wait=binary)


def test_one_submit_waits_on_a_binary_semaphore_and_signals_it_again(device, queue):
    binary = BinarySemaphore(device)
    queue.submit(signal=binary)
    queue.submit(wait=binary, signal=binary)
    assert queue.submit(wait=binary).wait(10)


def test_a_binary_semaphore_that_a_raw_call_signals(device, queue):
    binary = BinarySemaphore(device)
    vk.vkQueueSubmit(queue, 1, [vk.VkSubmitInfo(pSignalSemaphores=[binary])], None)
    assert queue.submit(wait=binary).wait(10)
