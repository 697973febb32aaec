"""Destroying things: in any order, at any time, and with nothing freed while in use."""

import copy
import gc
import inspect
import os
import pydoc
import re
import traceback

import pytest
import vulkan as vk
from helpers import (
    NO_DEVICE_MEMORY,
    NO_HOST_MEMORY,
    count_calls,
    failing,
    fill,
    intercepted,
    live_handles,
)
from sweeps import RGBA

import timeline
import timeline.cuda
from timeline import (
    BinarySemaphore,
    Buffer,
    DestroyedObjectError,
    Fence,
    LiveChildrenError,
    TimelineSemaphore,
    Use,
)

MAKERS = {
    "timeline": TimelineSemaphore,
    "binary": BinarySemaphore,
    "fence": Fence,
    "buffer": lambda device, **name: Buffer(device, 64, **name),
    "staging": lambda device, **name: timeline.Staging(device.transfer, 64, **name),
}
each_kind = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@each_kind
def test_a_destroyed_object_raises(device, make):
    with make(device, name="it") as thing:
        assert int(thing) == int(vk.ffi.cast("uintptr_t", thing.handle)) and "'it'" in repr(thing)
        with pytest.raises(timeline.UsageError, match="copied"):
            copy.copy(thing)
    thing.destroy()
    assert "destroyed" in repr(thing)
    for attempt in (lambda: thing.handle, lambda: vk.vkGetFenceStatus(device, thing)):
        with pytest.raises(DestroyedObjectError, match="'it'"):
            attempt()


def test_every_use_of_a_destroyed_semaphore_or_fence_raises(device, queue, gate):
    reached, fence, binary = gate.signal(1), Fence(device), BinarySemaphore(device)
    later = gate.at(2)
    for thing in (gate, fence, binary):
        thing.destroy()
    for attempt in (
        *(gate.reserve, lambda: gate.value, lambda: gate.signal(5), lambda: reached.reached),
        *(later.wait, later.future, fence.wait, fence.reset, lambda: fence.signaled),
        lambda: queue.submit(wait=reached),
        lambda: queue.submit(signal=later),
        lambda: queue.submit(signal=binary),
        lambda: queue.submit(fence=fence),
        lambda: vk.VkSemaphoreSignalInfo(semaphore=gate),
        lambda: vk.vkResetFences(device, 1, [fence]),
    ):
        with pytest.raises(DestroyedObjectError):
            attempt()


def test_every_use_of_a_destroyed_device_raises(device, queue):
    point, commands = queue.submit(), queue.begin()
    device.destroy()
    device.destroy()
    for attempt in (
        *(queue.begin, queue.submit, queue.wait_idle, device.wait_idle, point.wait),
        *(lambda: Fence(device), lambda: vk.vkDeviceWaitIdle(device), lambda: commands.handle),
    ):
        with pytest.raises(DestroyedObjectError):
            attempt()


@each_kind
def test_many_made_and_destroyed_leave_no_handle(device, queue, make):
    calls = count_calls(device)
    for _ in range(100):
        queue.submit()
        make(device).destroy()
    device.wait_idle()
    assert live_handles(calls) == {} and not device._logical.children()


@pytest.mark.parametrize("call", ["vkAllocateMemory", "vkBindBufferMemory", "vkMapMemory"])
def test_a_failed_constructor_leaves_nothing(device, call):
    refusals = [NO_HOST_MEMORY] * 1000  # each type of memory is tried, and more than once
    with failing(device, call, *refusals), pytest.raises(timeline.OutOfMemoryError):
        Buffer(device, 64, mapped=True)
    device.destroy()  # the layer reports what is left


def test_live_children_are_named_and_the_device_stays_usable(device, gate):
    fence = Fence(device)
    with pytest.raises(LiveChildrenError) as caught:
        device.destroy()
    assert "TimelineSemaphore 'gate'" in str(caught.value)
    assert f"Fence made at {__file__}:" in str(caught.value)
    device.graphics.submit(fence=fence)
    assert fence.wait(10)
    with pytest.raises(LiveChildrenError, match="Device made at"):
        device.instance.destroy()


def test_live_children_never_mask_an_exception(device):
    with pytest.raises(KeyError), device:
        fence = Fence(device)
        raise KeyError
    assert "destroyed" in repr(fence) and "destroyed" in repr(device)


def test_what_the_gpu_still_uses_is_freed_later(device, queue, gate):
    calls = count_calls(device)
    fence, binary, buffer = Fence(device), BinarySemaphore(device), Buffer(device, 64)
    semaphore = TimelineSemaphore(device)
    fill(queue, buffer, 1, wait=gate.at(1), signal=[binary, semaphore.at(1)], fence=fence)
    for thing in (fence, binary, buffer, semaphore):
        thing.destroy()
    queue.submit()
    assert not any(name.startswith("vkDestroy") for name in calls)
    gate.signal(1)
    device.wait_idle()
    assert live_handles(calls) == {"CommandPool": 1}


def test_a_buffer_outlives_a_recording_that_names_it(device, queue):
    queue.submit(queue.begin()).wait()
    buffer, commands = Buffer(device, 64), queue.begin()
    calls = count_calls(device)
    vk.vkCmdFillBuffer(commands, buffer, 0, 64, 1)
    buffer.destroy()
    with failing(device, "vkQueueSubmit2", NO_HOST_MEMORY), pytest.raises(timeline.ResultError):
        queue.submit(commands)
    device.wait_idle()
    assert not calls["vkDestroyBuffer"]
    queue.submit(commands)
    device.wait_idle()
    assert calls["vkDestroyBuffer"] == 1


@pytest.mark.isolated
def test_destroying_what_another_thread_waits_on(device, gate, sleepers):
    fence = Fence(device)
    waiters = sleepers.start(gate.at(1).wait, fence.wait)
    gate.destroy()
    fence.destroy()
    assert all(isinstance(waiter.exception(10), DestroyedObjectError) for waiter in waiters)


@pytest.mark.isolated
def test_destroying_a_device_that_is_stuck_behind_a_gate(device, queue, gate, sleepers):
    buffer = Buffer(device, 64)
    point = fill(queue, buffer, 1, wait=gate.at(5))
    ran = []
    device.defer(point, lambda: ran.append(1))
    (waiter,) = sleepers.start(lambda: point.wait(1000))  # past the deadline of the test
    with pytest.raises(LiveChildrenError):
        device.destroy()
    gate.destroy()
    buffer.destroy()
    device.destroy()
    assert ran == [1]
    waiter.exception(10)


@pytest.mark.isolated
def test_dropping_a_device_warns():
    with pytest.warns(ResourceWarning, match="never destroyed"):
        timeline.Device()
        gc.collect()


def test_dropped_resources_are_freed_once_the_gpu_has_finished(device, queue, gate):
    calls, commands = count_calls(device), queue.begin()
    declared, image = Buffer(device, 64), timeline.Image(device, (4, 4), RGBA)
    commands.use([declared, image], Use.TRANSFER_WRITE)
    commands.vkCmdFillBuffer(declared, 0, 64, 1)
    Buffer(device, 64)
    del declared, image
    queue.submit(commands, wait=gate.at(1))
    assert not device.wait_idle(0)  # it gives up the spare buffers
    assert (calls["vkDestroyBuffer"], calls["vkDestroyImage"]) == (1, 0)
    gate.signal(1)
    device.wait_idle()
    assert live_handles(calls) == {"CommandPool": calls["vkCreateCommandPool"]}


def test_rebinding_a_buffer_in_a_loop_holds_only_a_few(device):
    calls, staging = count_calls(device), timeline.Staging(device.transfer)
    for _ in range(100):
        buffer = Buffer(device, 64)
        staging.upload(buffer, b"data").wait()
    assert live_handles(calls)["Buffer"] <= 3  # the last two, and staging memory


def test_a_dropped_buffer_that_raw_calls_have_had_warns_and_stays(device, queue):
    buffer, line = Buffer(device, 64, name="raw"), inspect.currentframe().f_lineno
    handle, calls = buffer.handle, count_calls(device)
    with pytest.warns(ResourceWarning, match=f"'raw' made at .*test_lifetime.py:{line} was"):
        del buffer
    device.wait_idle()
    commands = queue.begin()
    commands.vkCmdFillBuffer(handle, 0, 64, 1)
    queue.submit(commands)
    assert not calls["vkDestroyBuffer"]
    device.destroy()
    assert calls["vkDestroyBuffer"] == 1


def test_nothing_unreachable_keeps_a_device_from_closing(device, queue):
    def litter():
        cycle = [make(device) for make in MAKERS.values()]
        assert all(thing.handle is not None for thing in cycle)
        reusable, unsubmitted = queue.record(), queue.begin()
        reusable.use(Buffer(device, 64), Use.TRANSFER_WRITE)
        unsubmitted.defer(Buffer(device, 64).destroy)
        gate = TimelineSemaphore(device)
        device.defer(queue.submit(wait=gate.at(1)), Buffer(device, 64).destroy)
        cycle += [cycle, reusable, unsubmitted, gate, timeline.trace(device, os.devnull)]

    gc.disable()
    try:
        litter()
        device.destroy()
    finally:
        gc.enable()
    assert "destroyed" in repr(device)


def test_many_live_children_make_a_short_error(device):
    fences = [Fence(device, name=f"fence {number}") for number in range(1000)]
    with pytest.raises(LiveChildrenError, match=r"'fence 999'.* and 995 more$") as caught:
        device.destroy()
    assert len(str(caught.value)) < 400 and "destroyed" not in repr(fences[0])


def test_an_open_recording_pins_only_what_it_may_have_named(device, queue):
    earlier, declared, unseen = (Buffer(device, 64) for _ in range(3))
    commands = queue.begin()
    commands.use(declared, Use.TRANSFER_WRITE)
    vk.vkCmdFillBuffer(commands, earlier, 0, 64, 1)
    later = Buffer(device, 64)
    fill(queue, later, 1).wait()
    freed, handles = [], [later.handle]
    with intercepted(device, "vkDestroyBuffer", lambda real, *a: (freed.append(a[1]), real(*a))):
        for buffer in (later, unseen, earlier, declared):
            buffer.destroy()
        device.wait_idle()
        assert len(freed) == 2 and freed[:1] == handles
        queue.submit(commands)
        device.wait_idle()
        assert len(freed) == 4


@pytest.mark.parametrize("kind", ["Buffer", "Image"])
def test_an_allocation_first_reclaims_finished_frees(device, queue, gate, kind):
    with Buffer(device, 32 << 20) as old:
        point = fill(queue, old, 1, wait=gate.at(1))
    gate.signal(1)
    point.wait()
    calls = count_calls(device)

    def full_until_a_free(real, *arguments):
        return real(*arguments) if calls["vkFreeMemory"] else NO_DEVICE_MEMORY

    with intercepted(device, "vkAllocateMemory", full_until_a_free):
        Buffer(device, 32 << 20) if kind == "Buffer" else timeline.Image(device, (4, 4), RGBA)
    assert calls["vkFreeMemory"] == calls["vkAllocateMemory"] == 1


def test_tracebacks_and_help_show_public_names(device, gate):
    with pytest.raises(timeline.UsageError) as caught:
        gate.signal(0)
    assert traceback.format_exception(caught.value)[-1].startswith("timeline.UsageValueError: ")
    for module in (timeline, timeline.cuda):
        for name in module.__all__:
            text = pydoc.render_doc(getattr(module, name), renderer=pydoc.plaintext)
            assert not re.search(r"timeline(\.cuda)?\._|LogicalDevice|'Recording'", text), name
