"""Raw buffers and images, tracked like ours."""

import numpy as np
import pytest
import vulkan as vk
from helpers import NO_HOST_MEMORY, count_calls, failing, in_thread
from raw_vulkan import Raw, barriers, let_run, scrambled, submits

import timeline
from timeline import Buffer, Image, Staging, UsageError, Use

RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM


@pytest.fixture
def raw(device, gate):
    return Raw(device, gate)


@pytest.fixture(params=["buffer", "image"])
def adopt(request, device, raw):
    """Makes an exclusive resource of eight bytes."""
    if request.param == "buffer":
        return lambda **options: Buffer.adopt(device, raw.buffer(8), 8, **options)
    return lambda **options: Image.adopt(device, raw.image((2, 1), RGBA), (2, 1), RGBA, **options)


def halves(recorded):
    return [pair for barrier in recorded for pair in barrier.families]


def test_ownership_goes_from_family_to_family(two_queues, device, adopt, gate):
    (one, other), resource = two_queues, adopt()
    with barriers(device) as recorded, submits(device) as seen:
        Staging(one).upload(resource, b"abcdefgh", wait=gate.at(1))
        assert not halves(recorded)
        download = Staging(other).download(resource)
        Staging(other).download(resource)
    assert halves(recorded) == [(one.family, other.family)] * 2
    assert [submit.queue for submit in seen] == [one, one, other, other, other]
    assert seen[2].waits == [one.last_point] and not let_run(download.point)
    gate.signal(1)
    assert download.result(10) == Staging(one).download(resource).result(10) == b"abcdefgh"


@pytest.mark.parametrize("failing_submit", ["release", "acquire", "the program's"])
@pytest.mark.parametrize("next_user", ["graphics", "compute", "transfer"])
def test_a_failure_in_the_middle(two_queues, device, adopt, failing_submit, next_user):
    (one, other), resource = two_queues, adopt()
    Staging(one).upload(resource, b"abcdefgh")
    passes = [None] * ["release", "acquire", "the program's"].index(failing_submit)
    with failing(device, "vkQueueSubmit2", *passes, NO_HOST_MEMORY):
        with pytest.raises(timeline.OutOfMemoryError):
            Staging(other).download(resource)
    assert Staging(getattr(device, next_user)).download(resource).result(10) == b"abcdefgh"


def test_the_first_owner_can_be_given(two_queues, device, raw):
    one, other = two_queues
    buffer = Buffer.adopt(device, raw.buffer(8), 8, queue=one)
    commands = one.begin()
    commands.vkCmdFillBuffer(buffer, 0, 8, 0x01010101)
    one.submit(commands)
    with barriers(device) as recorded:
        assert Staging(other).download(buffer).result(10) == b"\1" * 8
    assert halves(recorded) == [(one.family, other.family)] * 2


def test_a_concurrent_one_is_not_handed_over(two_queues, device):
    (one, other), ours = two_queues, Buffer(device, 8)
    buffer = Buffer.adopt(device, ours.handle, 8, concurrent=True)
    with barriers(device) as recorded:
        Staging(one).upload(buffer, b"abcdefgh")
        assert Staging(other).download(buffer).result(10) == b"abcdefgh"
    assert not halves(recorded)


def test_threads_on_two_families_compete_for_it(device, raw):
    buffer = Buffer.adopt(device, raw.buffer(64, 0x23), 64)
    Staging(device.transfer).upload(buffer, start := np.arange(16, dtype=np.uint32))
    jobs = []
    for queue in (device.graphics, device.compute):
        (commands := queue.record()).use(buffer, Use.COMPUTE_WRITE)
        raw.scramble(commands, buffer)
        jobs.append(in_thread(lambda q, c: [q.submit(c) for _ in range(30)], queue, commands))
    for job in jobs:
        job.result(60)
    assert Staging(device.transfer).download(buffer).result(10) == scrambled(start, 60).tobytes()


def test_an_image_starts_in_the_layout_that_is_given(device, queue, raw):
    handle, commands = raw.image((2, 1), RGBA), queue.begin()
    commands.barrier(Use.DISCARD, Use.TRANSFER_WRITE, image=handle)
    whole, white = vk.VkImageSubresourceRange(1, 0, 1, 0, 1), vk.VkClearColorValue([1] * 4)
    commands.vkCmdClearColorImage(handle, Use.TRANSFER_WRITE.layout, white, 1, whole)
    queue.submit(commands)
    image = Image.adopt(device, handle, (2, 1), RGBA, layout=Use.TRANSFER_WRITE.layout, queue=queue)
    with barriers(device) as recorded:
        assert Staging(device.transfer).download(image).result(10) == b"\xff" * 8
    assert {old for barrier in recorded for old, *_ in barrier.layouts} == {
        Use.TRANSFER_WRITE.layout
    }


def test_a_depth_stencil_image_gets_both_aspects(device, queue, raw):
    format, usage = vk.VK_FORMAT_D32_SFLOAT_S8_UINT, vk.VK_IMAGE_USAGE_SAMPLED_BIT
    image = Image.adopt(device, raw.image((2, 1), format, usage), (2, 1), format, usage=usage)
    (commands := queue.begin()).use(image, Use.GRAPHICS_READ)
    with barriers(device) as recorded:
        queue.submit(commands)
    assert recorded[0].layouts == [(0, Use.GRAPHICS_READ.layout, (6, 0, 1, 0, 1))]


def test_the_handle_stays_the_callers(device, adopt, gate):
    resource = adopt()
    Staging(device.transfer).upload(resource, bytes(8), wait=gate.at(1))
    assert not resource.wait(0)
    gate.signal(1)
    assert resource.wait(10) and device.wait_idle()
    calls = count_calls(device)
    resource.destroy()
    device.wait_idle()
    assert not calls["vkDestroyBuffer"] and not calls["vkDestroyImage"]


def test_uses_are_checked_against_the_usage_that_is_given(queue, adopt):
    resource, commands = adopt(usage=vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT), queue.begin()
    commands.use(resource, Use.TRANSFER_READ)
    with pytest.raises(ValueError, match=r"TRANSFER_WRITE: .*USAGE_TRANSFER_DST_BIT"):
        commands.upload(resource, bytes(8))
    with pytest.raises(ValueError, match="COMPUTE_READ"):
        commands.use(resource, Use.COMPUTE_READ)


def test_bad_arguments(new_device, device, raw):
    buffer, image = raw.buffer(8), raw.image((1, 1), RGBA)
    for error, attempt in (
        (TypeError, lambda: Buffer.adopt(device, image, 8)),
        (TypeError, lambda: Buffer.adopt(device, None, 8)),
        (TypeError, lambda: Buffer.adopt(device, buffer, 8, queue=0)),
        (TypeError, lambda: Image.adopt(device, buffer, (1, 1), RGBA)),
        (ValueError, lambda: Buffer.adopt(device, buffer, 0)),
        (ValueError, lambda: Image.adopt(device, image, (1, 1), RGBA, layout=-1)),
        (UsageError, lambda: Buffer.adopt(device, buffer, 8, queue=new_device().graphics)),
        (UsageError, lambda: Buffer.adopt(device, buffer, 8).map()),
    ):
        with pytest.raises(error):
            attempt()
