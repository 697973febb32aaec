"""Work across queues. What needs no second queue runs the same on one."""

from contextlib import contextmanager

import pytest
import vulkan as vk
from helpers import NO_HOST_MEMORY, fill, in_thread, intercepted, words

import timeline
from timeline import Buffer, UsageError, Use

COLOR = vk.VK_IMAGE_ASPECT_COLOR_BIT
NO_FAMILY = 2**32 - 1  # VK_QUEUE_FAMILY_IGNORED


def bound(device, kind, handle, done):
    """Give a raw buffer or image memory, and free both once `done` is reached."""
    needs = getattr(vk, f"vkGet{kind}MemoryRequirements")(device, handle)
    index = next(i for i in range(32) if needs.memoryTypeBits >> i & 1)
    info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=index)
    memory = vk.vkAllocateMemory(device, info, None)
    getattr(vk, f"vkBind{kind}Memory")(device, handle, memory, 0)
    device.defer(done, lambda: getattr(vk, f"vkDestroy{kind}")(device, handle, None))
    device.defer(done, lambda: vk.vkFreeMemory(device, memory, None))
    return handle


@pytest.fixture
def raw_buffer(device, gate):
    info = vk.VkBufferCreateInfo(size=64, usage=3)
    return bound(device, "Buffer", vk.vkCreateBuffer(device, info, None), gate.at(99))


@pytest.fixture
def raw_image(device, gate):
    info = vk.VkImageCreateInfo(
        imageType=vk.VK_IMAGE_TYPE_2D,
        format=vk.VK_FORMAT_R32_UINT,
        extent=vk.VkExtent3D(4, 4, 1),
        mipLevels=1,
        arrayLayers=1,
        samples=1,
        usage=3,
    )
    return bound(device, "Image", vk.vkCreateImage(device, info, None), gate.at(99))


def test_a_gate_holds_back_only_its_own_queue(two_queues, gate):
    first, second = two_queues
    held = first.submit(wait=gate.at(1))
    assert second.submit(second.begin()).wait(10) and not held.reached
    gate.signal(1)
    assert held.wait(10)


@pytest.mark.parametrize("link", ["point", "binary semaphore", "fence"])
def test_write_on_one_queue_and_read_on_another(two_queues, device, link):
    writer, reader = two_queues
    buffer = Buffer(device, 1 << 24)
    wait = binary = timeline.BinarySemaphore(device)
    fence = timeline.Fence(device)
    point = fill(writer, buffer, 5, signal=binary, fence=fence)
    if link != "binary semaphore":
        wait = point if link == "point" else ()
    if link == "fence":
        fence.wait()
    assert words(buffer, wait, reader) == {5}


def test_a_chain_submitted_in_reverse_order(two_queues, device, gate):
    first, second = two_queues
    buffer = Buffer(device, 64)
    last = fill(second, buffer, 2, wait=gate.at(1), signal=gate.at(2))
    fill(first, buffer, 1, signal=gate.at(1))
    assert words(buffer, last) == {2} and gate.value == 2


def test_signals_from_two_queues_rise_in_order(two_queues, device, gate):
    first, second = two_queues
    shared = timeline.TimelineSemaphore(device)
    first.submit(wait=gate.at(1), signal=shared.at(1))
    point = second.submit(signal=shared.at(2))
    assert not point.wait(0.05)
    gate.signal(1)
    assert point.wait(10) and shared.value == 2


def test_a_binary_semaphore_is_signalled_again_only_after_its_wait(two_queues, device, gate):
    first, second = two_queues
    binary = timeline.BinarySemaphore(device)
    first.submit(signal=binary)
    first.submit(wait=[gate.at(1), binary])
    point = second.submit(signal=binary)
    assert not point.wait(0.05)
    gate.signal(1)
    assert point.wait(10)


def test_a_signal_that_is_ordered_after_a_failed_submit_still_happens(two_queues, device):
    first, second = two_queues
    shared, calls = timeline.TimelineSemaphore(device), []

    def fail_once_followed(real, *arguments):
        calls.append(arguments)
        if len(calls) > 1:
            return real(*arguments)
        in_thread(lambda: second.submit(signal=shared.at(2))).result(10)
        return NO_HOST_MEMORY

    with (
        intercepted(device, "vkQueueSubmit2", fail_once_followed),
        pytest.raises(timeline.OutOfMemoryError),
    ):
        first.submit(signal=shared.at(1))
    reached = shared.at(2).wait(30)
    first.submit()  # or a failure of this test would leave the second queue waiting
    assert reached


def test_the_wrong_family(two_queues):
    first, second = two_queues
    commands = first.begin()
    with pytest.raises(UsageError, match="family"):
        second.submit(commands)
    with pytest.raises(ValueError, match="no pipeline stage"):
        second.begin().barrier(Use.COLOR_ATTACHMENT, Use.TRANSFER_READ)
    assert first.submit(commands).wait(10)


@contextmanager
def expecting_hand_over(source, releasing, target, acquiring, kind):
    """Checks the barriers themselves, since lavapipe gives the right data without them."""
    recorded = []

    def spy(real, commands, info):
        barrier = getattr(info, f"p{kind}MemoryBarriers")[0]
        recorded.append((commands, barrier.srcQueueFamilyIndex, barrier.dstQueueFamilyIndex))
        real(commands, info)

    with intercepted(source.device, "vkCmdPipelineBarrier2", spy):
        yield
    families = (source.family, target.family)
    if source.family == target.family:
        assert recorded == [(acquiring.handle, NO_FAMILY, NO_FAMILY)]
    else:
        assert recorded == [(releasing.handle, *families), (acquiring.handle, *families)]


def test_handing_a_raw_buffer_over(device, raw_buffer):
    result = Buffer(device, 64)
    writing, reading = device.transfer.begin(), device.graphics.begin()
    vk.vkCmdFillBuffer(writing, raw_buffer, 0, 64, 8)
    with expecting_hand_over(device.transfer, writing, device.graphics, reading, "Buffer"):
        writing.hand_over(reading, Use.TRANSFER_WRITE, Use.TRANSFER_READ, buffer=raw_buffer)
    vk.vkCmdCopyBuffer(reading, raw_buffer, result, 1, [vk.VkBufferCopy(0, 0, 64)])
    with pytest.raises(UsageError, match="must be submitted first"):
        device.graphics.submit(reading)
    device.transfer.submit(writing)
    assert words(result, device.graphics.submit(reading)) == {8}


def test_handing_an_image_over(device, raw_image):
    result = Buffer(device, 64)
    writing, reading = device.graphics.begin(), device.transfer.begin()
    writing.barrier(Use.DISCARD, Use.TRANSFER_WRITE, image=raw_image)
    colour, whole = (
        vk.VkClearColorValue(uint32=[4] * 4),
        vk.VkImageSubresourceRange(COLOR, 0, 1, 0, 1),
    )
    vk.vkCmdClearColorImage(writing, raw_image, Use.TRANSFER_WRITE.layout, colour, 1, [whole])
    uses = (Use.TRANSFER_WRITE, Use.TRANSFER_READ)
    with expecting_hand_over(device.graphics, writing, device.transfer, reading, "Image"):
        writing.hand_over(reading, *uses, image=raw_image, subresources=whole)
    region = vk.VkBufferImageCopy(
        imageSubresource=vk.VkImageSubresourceLayers(COLOR, 0, 0, 1),
        imageExtent=vk.VkExtent3D(4, 4, 1),
    )
    vk.vkCmdCopyImageToBuffer(reading, raw_image, Use.TRANSFER_READ.layout, result, 1, [region])
    device.graphics.submit(writing)
    assert words(result, device.transfer.submit(reading)) == {4}


@pytest.mark.parametrize("kind", ["buffer", "image"])
@pytest.mark.parametrize("before", [Use.HOST_WRITE, Use.TRANSFER_WRITE])
@pytest.mark.parametrize("after", [Use.HOST_READ, Use.TRANSFER_READ])
def test_handing_over_with_a_host_use(device, raw_buffer, raw_image, kind, before, after):
    """Vulkan forbids the host stage in an ownership transfer, which old layers do not check."""
    giving, taking = device.transfer.begin(), device.graphics.begin()
    if kind == "image":
        giving.barrier(Use.DISCARD, before, image=raw_image)
    plain = transfers = 0

    def spy(real, commands, info):
        nonlocal plain, transfers
        named = [info.pBufferMemoryBarriers, info.pImageMemoryBarriers]
        for barrier in filter(None, [info.pMemoryBarriers, *named]):
            stages = barrier.srcStageMask | barrier.dstStageMask
            if getattr(barrier, "srcQueueFamilyIndex", NO_FAMILY) == NO_FAMILY:
                plain |= stages
            else:
                transfers |= stages
        real(commands, info)

    with intercepted(device, "vkCmdPipelineBarrier2", spy):
        resource = raw_image if kind == "image" else raw_buffer
        giving.hand_over(taking, before, after, **{kind: resource})
    host = Use.HOST_READ.stages
    assert bool(transfers) == (device.transfer.family != device.graphics.family)
    assert not transfers & host and plain & host == (before | after).stages & host
    device.transfer.submit(giving)
    assert device.graphics.submit(taking).wait(10)


def test_every_pair_of_uses_is_a_valid_barrier(queue, raw_image):
    commands = queue.begin()
    for before in Use:
        for after in Use:
            commands.barrier(before, after)
    with pytest.raises(ValueError, match="image cannot"):
        commands.barrier(Use.ANY, Use.DISCARD, image=raw_image)
    assert queue.submit(commands).wait(10)
