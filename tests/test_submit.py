"""Queues, command buffers, and submits that fail."""

import gc

import pytest
import vulkan as vk
from helpers import (
    NO_DEVICE_MEMORY,
    NO_HOST_MEMORY,
    count_calls,
    failing,
    fill,
    in_thread,
    intercepted,
    words,
)

import timeline
from timeline import BinarySemaphore, Buffer, Fence, TimelineSemaphore, UsageError, Wait


def test_a_submit_does_its_work_and_returns_the_last_point(device, queue):
    buffer = Buffer(device, 256)
    assert queue.last_point.reached
    point = fill(queue, buffer, 7)
    assert point == queue.last_point and point.wait(10)
    assert words(buffer) == {7}


def test_raw_and_our_command_buffers_in_one_submit(device, queue):
    buffer = Buffer(device, 256)
    info = vk.VkCommandPoolCreateInfo(queueFamilyIndex=queue.family)
    pool = vk.vkCreateCommandPool(device, info, None)
    info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
    (raw,) = vk.vkAllocateCommandBuffers(device, info)
    vk.vkBeginCommandBuffer(raw, vk.VkCommandBufferBeginInfo())
    vk.vkCmdFillBuffer(raw, buffer, 0, 256, 3)
    vk.vkEndCommandBuffer(raw)
    point = queue.submit(*[queue.begin() for _ in range(9)], raw, queue.begin())
    device.defer(point, lambda: vk.vkDestroyCommandPool(device, pool, None))
    assert words(buffer) == {3}


def test_64_waits_and_64_signals(device, queue):
    waits = [TimelineSemaphore(device).at(1) for _ in range(64)]
    signals = [TimelineSemaphore(device).at(n + 1) for n in range(64)]
    point = queue.submit(wait=iter(waits), signal=signals)
    for wait in waits:
        assert not point.reached
        wait.semaphore.signal(wait)
    assert point.wait(10) and [s.semaphore.value for s in signals] == list(range(1, 65))


def test_a_wait_can_be_narrowed(device, queue, gate):
    masks = []

    def spy(real, handle, count, infos, fence):
        waits = infos.pWaitSemaphoreInfos
        masks.extend(waits[i].stageMask for i in range(2))
        return real(handle, count, infos, fence)

    compute = vk.VK_PIPELINE_STAGE_2_COMPUTE_SHADER_BIT
    with intercepted(device, "vkQueueSubmit2", spy):
        queue.submit(wait=[Wait(gate.at(0), compute), queue.last_point])
    assert masks == [compute, vk.VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT]


def test_command_buffers_are_recycled_but_never_early(device, queue, gate):
    calls = count_calls(device)
    for _ in range(200):
        queue.submit(queue.begin()).wait()
    assert calls["vkCreateCommandPool"] == 1
    queue.submit(wait=gate.at(1))
    handles = set()
    for _ in range(300):  # past the cap, where waiting for the gate would hang
        commands = queue.begin()
        handles.add(int(commands))
        queue.submit(commands)
    assert len(handles) == 300


def test_abandoned_recordings_are_recycled(device, queue):
    calls = count_calls(device)
    for _ in range(50):
        queue.begin()
        with queue.begin():
            pass
    assert calls["vkCreateCommandPool"] - calls["vkDestroyCommandPool"] == 1
    assert queue.submit(queue.begin()).wait(10)


def test_a_command_buffer_serves_one_submit(device, queue):
    commands = queue.begin()
    with pytest.raises(UsageError, match="twice"):
        queue.submit(commands, commands)
    commands.barrier(timeline.Use.ANY, timeline.Use.ANY)  # the refusal left it recording
    queue.submit(commands).wait()
    newer = queue.begin()  # the same handle
    with pytest.raises(UsageError, match="used up by the submit graphics 1"):
        queue.submit(commands)
    with pytest.raises(UsageError, match="used up"):
        vk.vkCmdSetLineWidth(commands, 1.0)
    assert queue.submit(newer).wait(10)
    with queue.begin() as discarded:
        pass
    with pytest.raises(timeline.DestroyedObjectError, match="destroyed"):
        queue.submit(discarded)


@pytest.mark.parametrize("result", [NO_HOST_MEMORY, NO_DEVICE_MEMORY])
def test_a_submit_without_memory_changes_nothing(device, queue, gate, result):
    buffer, fence, done = Buffer(device, 64), Fence(device), TimelineSemaphore(device)
    before, after = BinarySemaphore(device), BinarySemaphore(device)
    last = queue.submit(signal=before)
    commands = queue.begin()
    vk.vkCmdFillBuffer(commands, buffer, 0, 64, 5)
    links = {"wait": [before, gate.at(1)], "signal": [after, done.at(1)], "fence": fence}
    with (
        failing(device, "vkQueueSubmit2", result),
        pytest.raises(timeline.OutOfMemoryError) as caught,
    ):
        queue.submit(commands, queue.begin(), **links)
    assert (caught.value.result, caught.value.call) == (result, "vkQueueSubmit2")
    assert queue.last_point == last and device.wait_idle(10)
    assert "no signal submitted" in done.at(1).explain() and done.last_point.reached
    with pytest.raises(UsageError, match="submit it again"):
        vk.vkCmdFillBuffer(commands, buffer, 0, 64, 6)
    queue.submit(commands, **links)
    gate.signal(1)
    assert fence.wait(10) and words(buffer, wait=after) == {5}


@pytest.mark.parametrize(
    "call", ["vkCreateCommandPool", "vkBeginCommandBuffer", "vkEndCommandBuffer"]
)
def test_recording_without_memory(device, queue, call):
    with (
        failing(device, call, NO_HOST_MEMORY),
        pytest.raises(timeline.OutOfMemoryError, match=call),
    ):
        queue.submit(queue.begin())
    assert queue.submit(queue.begin()).wait(10)


@pytest.mark.isolated
def test_eight_threads_submit_while_another_waits(device, queue, gate, sleepers):
    values = []

    def spy(real, handle, count, infos, fence):
        values.append(infos[count - 1].pSignalSemaphoreInfos.value)
        return real(handle, count, infos, fence)

    with intercepted(device, "vkQueueSubmit2", spy):
        (waiter,) = sleepers.start(queue.submit(wait=gate.at(1)).wait)
        jobs = [
            in_thread(lambda: [queue.submit(queue.begin()) for _ in range(60)]) for _ in range(8)
        ]
        points = {point for job in jobs for point in job.result(30)}
    assert values == list(range(1, 482)) and len(points) == 480 and not waiter.done()
    gate.signal(1)
    assert waiter.result(10) and device.wait_idle(10)


def test_structs_survive_garbage_collection(new_device):
    def churn(real, *arguments):
        gc.collect()
        junk = [vk.ffi.new("char[]", b"\xff" * size) for size in range(1, 600)]
        return real(*arguments) if junk else None

    instance = new_device().instance
    with intercepted(instance, "vkCreateDevice", churn):
        device = new_device(features=["imageCubeArray"])
    gate, queue = TimelineSemaphore(device), device.graphics
    with intercepted(device, "vkQueueSubmit2", churn), intercepted(device, "vkCreateBuffer", churn):
        with intercepted(device, "vkCmdPipelineBarrier2", churn):
            buffer = Buffer(device, 64)
            fill(queue, buffer, 9, wait=[gate.at(0)] * 9, signal=gate.at(4))
            assert words(buffer) == {9} and gate.value == 4


def test_a_submit_from_inside_a_submit_is_refused(device, queue):
    def as_a_signal_handler_would(real, *arguments):
        with pytest.raises(UsageError, match="inside a submit"):
            queue.submit()
        return real(*arguments)

    with intercepted(device, "vkQueueSubmit2", as_a_signal_handler_would):
        point = queue.submit(queue.begin())
    assert point.value == 1 and point.wait(10)
