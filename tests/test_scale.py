"""Long runs stay flat. They run without the layer, whose own books grow."""

import gc
import sys

import pytest
import vulkan as vk
from helpers import OUT_OF_DATE, count_calls, failing, lines_run, live_handles, resident_mib

import timeline
from timeline._memory.spares import Spares
from timeline._submit.pool import CommandPool

ALL_COMMANDS = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT


def footprint():
    gc.collect()
    return sys.getallocatedblocks(), resident_mib()


def fill_the_pools(queues):
    """How far a pool grows depends on how far the GPU falls behind. So begin at the limit."""
    for queue in queues:
        for commands in [queue.begin() for _ in range(CommandPool.budget)]:
            queue.submit(commands)


def assert_flat(queues, work, rounds):
    def footprint_after(rounds):
        work(rounds)
        # The backlog is left out. Not by `wait_idle`, which might free what a submit never would.
        assert timeline.wait_all([queue.last_point for queue in queues], 120)
        queues[0].submit()
        # There are as many spare buffers as the GPU was once behind. Their limit has its own test.
        queues[0]._inner.logical.add_on(Spares).trim(True)
        return footprint()

    fill_the_pools(queues)
    blocks, mib = footprint_after(rounds // 10)
    later_blocks, later_mib = footprint_after(rounds)
    assert later_blocks - blocks < 3000 and later_mib - mib < 48


@pytest.mark.long
def test_a_caller_who_never_waits(new_device, scale):
    device = new_device(validated=False)
    queue, done, calls = device.graphics, timeline.TimelineSemaphore(device), count_calls(device)

    def work(rounds):
        for _ in range(rounds // 2):
            point = queue.submit(queue.begin())
            device.defer(queue.submit(wait=point, signal=done.reserve()), int)

    assert_flat([queue], work, scale(100_000, 1_000_000))
    assert live_handles(calls)["CommandPool"] <= 257


def test_a_slow_gpu_holds_such_a_caller_back(new_device, sleepers):
    device = new_device(validated=False)
    queue, stall = device.graphics, timeline.TimelineSemaphore(device)
    # The library does not see a raw submit's wait, so this is a slow GPU to it, and not a gate.
    waits = [vk.VkSemaphoreSubmitInfo(semaphore=stall, value=1, stageMask=ALL_COMMANDS)]
    vk.vkQueueSubmit2(queue, 1, [vk.VkSubmitInfo2(pWaitSemaphoreInfos=waits)], None)
    try:
        (caller,) = sleepers.start(lambda: [queue.submit() for _ in range(5000)])
        ahead = queue.last_point.value
    finally:
        stall.signal(1)
    assert 1000 < ahead < 5000 and caller.result(120)[-1].wait(120)


@pytest.mark.parametrize("link", ["timeline", "binary", "gated"])
@pytest.mark.long
def test_chains_cost_the_same_at_any_length(new_device, scale, link):
    device = new_device(validated=False)
    queue, chain = device.graphics, timeline.TimelineSemaphore(device)
    if link == "gated" and "NVIDIA" in device.gpu_name:
        pytest.skip("NVIDIA's driver blocks after some thousand submits behind a gate")
    last = chain.reserve() if link == "gated" else timeline.TimelinePoint()

    def work(count):
        nonlocal last
        for _ in range(count):
            following = timeline.BinarySemaphore(device) if link == "binary" else chain.reserve()
            queue.submit(wait=last, signal=following)
            if isinstance(last, timeline.BinarySemaphore):
                last.destroy()
            last = following

    costs = []
    for length in (1000, 32_768, scale(0, 327_680 - 32_768)):
        work(length // 10 if link == "gated" else length)  # Mesa 22 drains these in quadratic time
        costs.append(lines_run(lambda: work(2048)))
    if link == "gated":
        chain.signal(1)
    assert queue.wait_idle(120) and max(costs) < 1.5 * costs[0]


@pytest.mark.window
def test_rebuilding_the_swapchain(window, scale):
    with timeline.Instance() as instance, timeline.Surface.from_glfw(instance, window) as surface:
        with timeline.Device(surface=surface) as device:
            calls = count_calls(device)

            def work(rounds):
                for _ in range(rounds):
                    with failing(device, "vkAcquireNextImageKHR", OUT_OF_DATE), swapchain.frame():
                        assert live_handles(calls)["SwapchainKHR"] <= 7

            with timeline.Swapchain(device, surface) as swapchain:
                assert_flat([device.graphics], work, scale(400, 10_000))
            device.wait_idle()
            assert set(live_handles(calls)) == {"CommandPool"}


def declaring(queue, resources, use):
    commands = queue.begin()
    commands.use(resources, use)
    return queue.submit(commands)


def test_declared_submits(new_device, scale):
    device = new_device(validated=False)
    buffer, calls = timeline.Buffer(device, 64), count_calls(device)
    image = timeline.Image(device, (4, 4), vk.VK_FORMAT_R8_UNORM, layers=2)
    uses = [timeline.Use.TRANSFER_WRITE, timeline.Use.TRANSFER_READ]

    def work(rounds):
        for number in range(rounds // 10):
            queue, use = device.queues[number % len(device.queues)], uses[number % 2]
            for _ in range(8):
                declaring(queue, buffer, use)
            declaring(queue, [image, timeline.Buffer(device, 64)], use)
            commands = queue.begin()
            commands.upload(buffer, b"a")
            commands.download(buffer)
            queue.submit(commands)

    assert_flat(device.queues, work, scale(10_000, 1_000_000))
    assert live_handles(calls)["CommandPool"] <= 300 * len(device.queues)


def test_a_submit_costs_by_the_resources_that_it_names(new_device, scale):
    device = new_device(validated=False)
    queue, write = device.graphics, timeline.Use.TRANSFER_WRITE
    named = [timeline.Buffer(device, 4) for _ in range(40)]

    def cost(resources):
        costs = []
        for _ in range(5):  # the least, since now and then a submit recycles for the others
            device.wait_idle()
            costs.append(lines_run(lambda: declaring(queue, resources, write)))
        return min(costs)

    one, twenty, forty = cost(named[:1]), cost(named[:20]), cost(named)
    others = [timeline.Buffer(device, 4) for _ in range(scale(2000, 100_000))]
    for each in device.queues:
        declaring(each, others, write)
    assert cost(named[:1]) < 1.2 * one and forty < 2.2 * twenty
