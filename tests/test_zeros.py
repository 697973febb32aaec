"""New buffers and images read as zeros, also in memory that has held something else."""

from functools import partial
from unittest.mock import patch

import computing
import numpy as np
import pytest
import vulkan as vk
from helpers import NO_DEVICE_MEMORY, count_calls, failing
from raw_vulkan import Raw, scrambled
from recorded import (
    DST,
    RGBA,
    SRC,
    as_words,
    buffer_image_copy,
    clear,
    contents,
    copy,
    layers,
    leave_old_data,
    result,
    submit,
)

import timeline
from timeline import Buffer, Image, Use

ROLES = ["graphics", "compute", "transfer"]
ATTACHMENT = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT


def in_used_memory(kind, device, *arguments, **options):
    make = partial(kind, device, *arguments, **options)
    leave_old_data(device, make)
    return make()


def zeroings(calls):
    return calls["vkCmdFillBuffer"] + calls["vkCmdClearColorImage"]


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("size", [1, 7, 4097])
def test_a_buffer(device, role, size):
    assert contents(getattr(device, role), in_used_memory(Buffer, device, size)) == bytes(size)


def test_a_write_of_one_part_leaves_zeros_around_it(device, queue):
    buffer, commands = in_used_memory(Buffer, device, 12), queue.begin()
    commands.vkCmdFillBuffer(buffer, 4, 4, 7)
    assert as_words(result(queue, commands, buffer)) == [0, 7, 0]


def test_a_shader_that_accumulates(device, queue, gate):
    buffer, commands = in_used_memory(Buffer, device, 64), queue.begin()
    commands.use(buffer, Use.COMPUTE_WRITE)
    Raw(device, gate).scramble(commands, buffer)
    assert result(queue, commands, buffer) == scrambled(np.zeros(16, np.uint32)).tobytes()


def test_the_first_submit_gets_the_zeros_and_not_the_first_recording(device, queue):
    buffer, early, late = in_used_memory(Buffer, device, 8), queue.begin(), queue.record()
    download = early.download(buffer)
    late.vkCmdFillBuffer(buffer, 0, 4, 7)
    calls = count_calls(device)
    for commands in (late, late, early):
        queue.submit(commands)
    assert as_words(download.result(30)) == [7, 0] and zeroings(calls) == 1


def test_a_discarded_or_failed_overwrite_leaves_the_zeros_to_come(device, queue):
    buffer = in_used_memory(Buffer, device, 8)
    with queue.begin() as commands:
        commands.upload(buffer, b"12345678")
        with (
            failing(device, "vkQueueSubmit2", NO_DEVICE_MEMORY),
            pytest.raises(timeline.OutOfMemoryError),
        ):
            queue.submit(commands)
    assert contents(queue, buffer) == bytes(8)


def test_zeros_do_not_erase_raw_work_that_overtakes_the_first_use(device, queue):
    buffer, first = in_used_memory(Buffer, device, 8), queue.begin()
    download = first.download(buffer)
    submit(device.compute, lambda commands: vk.vkCmdFillBuffer(commands, buffer, 0, 4, 7))
    queue.submit(first)
    assert as_words(download.result(30)) == [7, 0]


@pytest.mark.parametrize("role", ROLES)
def test_an_image_by_level_and_layer(device, role):
    image = in_used_memory(Image, device, (4, 4), RGBA, levels=3, layers=3)
    queue = getattr(device, role)
    submit(queue, lambda commands: commands.upload(image, b"\1" * 16, level=1, layer=1))
    submit(queue, lambda c: c.upload(image, b"\2" * 4, level=0, layer=2, extent=(1, 1)))
    assert contents(queue, image, level=0) == bytes(128) + b"\2" * 4 + bytes(60)
    assert contents(queue, image, level=1) == bytes(16) + b"\1" * 16 + bytes(16)
    assert contents(queue, image, level=2) == bytes(12)


@pytest.mark.parametrize("role", ROLES)
def test_a_volume(device, role):
    image = in_used_memory(Image, device, (4, 4, 4), RGBA)
    assert contents(getattr(device, role), image) == bytes(256)


@pytest.mark.parametrize("role", ROLES)
def test_a_compressed_image(new_device, role):
    device = new_device(features=["textureCompressionBC"])
    image = in_used_memory(Image, device, (12, 12), vk.VK_FORMAT_BC1_RGB_UNORM_BLOCK, levels=3)
    for level, size in ((2, 8), (0, 72), (1, 32)):
        assert contents(getattr(device, role), image, level=level) == bytes(size)


@pytest.mark.parametrize("role", ROLES)
def test_depth_and_stencil(device, queue, role):
    image = in_used_memory(Image, device, (4, 4), vk.VK_FORMAT_D32_SFLOAT_S8_UINT)
    submit(getattr(device, role), lambda commands: commands.use(image, Use.TRANSFER_READ))
    assert contents(queue, image, aspect=vk.VK_IMAGE_ASPECT_DEPTH_BIT) == bytes(64)
    assert contents(queue, image, aspect=vk.VK_IMAGE_ASPECT_STENCIL_BIT) == bytes(16)


def test_overwriting_depth_leaves_zeros_in_the_stencil(device, queue):
    image = in_used_memory(Image, device, (4, 4), vk.VK_FORMAT_D32_SFLOAT_S8_UINT)
    commands = queue.begin()
    commands.upload(image, np.ones((4, 4), np.float32))
    assert result(queue, commands, image, aspect=vk.VK_IMAGE_ASPECT_STENCIL_BIT) == bytes(16)


@pytest.mark.parametrize("role", ROLES)
def test_several_samples(device, queue, role):
    many = in_used_memory(Image, device, (4, 4), RGBA, usage=ATTACHMENT, samples=4)
    submit(getattr(device, role), lambda commands: commands.use(many, Use.TRANSFER_READ))
    one, commands = Image(device, (4, 4), RGBA, usage=ATTACHMENT), queue.begin()
    region = vk.VkImageResolve(layers(), (0, 0, 0), layers(), (0, 0, 0), (4, 4, 1))
    commands.vkCmdResolveImage(many, SRC, one, DST, 1, [region])
    assert result(queue, commands, one) == bytes(64)


def test_map_zeroes_once_and_on_the_host(device, queue):
    buffer = in_used_memory(Buffer, device, 7, mapped=True)
    calls = count_calls(device)
    with buffer.map() as view:
        assert view == bytes(7)
        view[0] = 1
    assert contents(queue, buffer) == b"\1" + bytes(6) and not zeroings(calls)


def test_map_sees_the_zeros_of_a_submit(device, queue):
    buffer = in_used_memory(Buffer, device, 8, mapped=True)
    submit(queue, lambda commands: commands.vkCmdFillBuffer(buffer, 4, 4, 7))
    with buffer.map() as view:
        assert as_words(bytes(view)) == [0, 7]


def test_no_zeros_are_made_if_they_are_turned_off(device, queue):
    calls, size = count_calls(device), (1, 1)
    for resource in Buffer(device, 4, zeroed=False), Image(device, size, RGBA, zeroed=False):
        contents(queue, resource)
    assert not zeroings(calls)


OVERWRITES = {
    "upload": lambda c, source, buffer, image: (
        c.upload(buffer, bytes(64)),
        c.upload(image, bytes(64)),
    ),
    "fill": lambda c, source, buffer, image: c.vkCmdFillBuffer(buffer, 0, vk.VK_WHOLE_SIZE, 1),
    "update": lambda c, source, buffer, image: c.vkCmdUpdateBuffer(buffer, 0, 64, bytes(64)),
    "copy": lambda c, source, buffer, image: copy(c, source, buffer),
    "clear": lambda c, source, buffer, image: clear(c, image, 1),
    "copy to an image": lambda c, source, buffer, image: c.vkCmdCopyBufferToImage(
        source, image, DST, 1, [buffer_image_copy(4, 4)]
    ),
    "discard": lambda c, source, buffer, image: c.use(image, Use.TRANSFER_WRITE, discard=True),
}


@pytest.mark.parametrize("how", OVERWRITES)
def test_a_first_use_that_overwrites_everything_needs_no_zeros(device, queue, how):
    resources = Buffer(device, 64, zeroed=False), Buffer(device, 64), Image(device, (4, 4), RGBA)
    commands = queue.begin()
    OVERWRITES[how](commands, *resources)
    calls = count_calls(device)
    queue.submit(commands)
    assert not zeroings(calls)


# Resources that become raw before their first use


@pytest.fixture(params=["written by the host", "written by the GPU", "out of reach", "mapped"])
def used_buffer(request, device, monkeypatch):
    """Makes a new buffer in memory that has held other data."""

    def make(size):
        if request.param == "written by the host":
            with Buffer(device, size) as old:
                timeline.Staging(device.transfer).upload(old, b"\xee" * size).wait()
            return Buffer(device, size)
        return in_used_memory(Buffer, device, size, mapped=request.param == "mapped")

    if request.param == "out of reach":
        monkeypatch.setattr(timeline._memory.memory, "_IN_REACH", 1 << 30)
    return make


def raw_submit(device, gate, queue, record):
    """The library sees nothing of it."""
    pool = Raw(device, gate).create(
        "CommandPool", vk.VkCommandPoolCreateInfo(queueFamilyIndex=queue.family)
    )
    info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
    commands = vk.vkAllocateCommandBuffers(device.handle, info)[0]
    vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
    record(commands)
    vk.vkEndCommandBuffer(commands)
    vk.vkQueueSubmit(queue.handle, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], None)
    vk.vkQueueWaitIdle(queue.handle)


EXPOSURES = {
    "address": lambda buffer: buffer.address,
    "struct": lambda buffer: vk.VkDescriptorBufferInfo(buffer, 0, 4),
    "handle": lambda buffer: buffer.handle,
}


@pytest.mark.parametrize("expose", EXPOSURES.values(), ids=EXPOSURES)
@pytest.mark.parametrize("size", [7, 3 << 20])
def test_a_buffer_that_is_raw_before_its_first_use(device, used_buffer, expose, size):
    for queue in device.queues:
        with used_buffer(size) as buffer:
            assert expose(buffer)
            assert contents(queue, buffer) == bytes(size)


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("recorded_first", [False, True])
@pytest.mark.parametrize("submitted", ["by the library", "raw"])
def test_a_raw_write_stays_among_the_zeros(
    device, gate, used_buffer, role, recorded_first, submitted
):
    def write(commands):
        vk.vkCmdFillBuffer(commands, buffer, 4, 4, 7)

    buffer, first, queue = used_buffer(12), device.graphics.begin(), getattr(device, role)
    download = recorded_first and first.download(buffer)
    if submitted == "raw":
        raw_submit(device, gate, queue, write)
    else:
        submit(queue, write)
    download = download or first.download(buffer)
    device.graphics.submit(first)
    assert as_words(download.result(30)) == [0, 7, 0]


def test_a_handle_is_given_out_behind_gates(device, gate, used_buffer):
    buffer = used_buffer(8)
    for queue in device.queues:
        queue.submit(wait=gate.at(1))
    submit(device.graphics, lambda commands: vk.vkCmdFillBuffer(commands, buffer, 0, 4, 7))
    gate.signal(1)
    assert as_words(contents(device.compute, buffer)) == [7, 0]


def test_zeros_do_not_wait_behind_the_gate_that_a_raw_write_opens(two_queues, gate, used_buffer):
    (writer, reader), buffer = two_queues, used_buffer(8)
    download = timeline.Staging(reader).download(buffer, wait=gate.at(1))
    submit(writer, lambda c: vk.vkCmdFillBuffer(c, buffer, 0, 4, 7), signal=gate.at(1))
    assert as_words(download.result(30)) == [7, 0]


def in_reach(buffer):
    block, _ = buffer._inner.allocation
    return block.in_reach or block.kind.mapped


def test_gated_work_keeps_what_it_writes_through_a_late_address(device, gate, used_buffer):
    if not in_reach(buffer := used_buffer(8)):
        pytest.skip("the host cannot write these zeros")
    write = computing.pipeline(
        device,
        """#extension GL_EXT_buffer_reference : require
        layout(buffer_reference) buffer Out { uint word; };
        layout(binding = 0) readonly buffer Where { Out target; };
        void main() { target.word = 7; }""",
    )
    with (where := Buffer(device, 8, mapped=True)).map() as view:
        addresses = np.frombuffer(view, np.uint64)
    for queue in device.queues:
        queue.submit(wait=gate.at(1))
    computing.run(write, 1, where)
    addresses[0] = buffer.address
    gate.signal(1)
    assert as_words(contents(device.transfer, buffer)) == [7, 0]


def test_zeros_do_not_follow_a_gated_transfer(device, two_queues, gate, used_buffer):
    (gated, free), buffer, other = two_queues, used_buffer(8), Buffer(device, 4, zeroed=False)
    assert other.handle
    gated.submit(wait=gate.at(1))
    upload = timeline.Staging(gated).upload(other, b"data")
    raw_submit(device, gate, free, lambda c: vk.vkCmdFillBuffer(c, buffer, 0, 4, 7))
    later = free.submit()
    assert not later.wait(0) and not upload.reached
    gate.signal(1)
    assert as_words(contents(free, buffer)) == [7, 0]


def test_a_callback_of_a_closing_device_keeps_its_raw_write(new_device):
    def last_work():
        buffer = Buffer(device, 8)
        submit(device.graphics, lambda commands: vk.vkCmdFillBuffer(commands, buffer, 0, 4, 7))
        found.extend(as_words(contents(device.graphics, buffer)))

    device, found = new_device(), []
    device.defer([], last_work)
    device.destroy()
    assert found == [7, 0]


def test_refused_raw_work_leaves_an_images_zeros_to_come(device, queue):
    image, commands = in_used_memory(Image, device, (1, 1), RGBA), queue.begin()
    assert image.handle and commands.handle
    with failing(device, "vkQueueSubmit2", NO_DEVICE_MEMORY):
        with pytest.raises(timeline.OutOfMemoryError):
            queue.submit(commands)
    assert contents(queue, image) == bytes(4)


def test_a_buffer_whose_zeros_fail_does_not_become_raw(device, queue):
    buffer = in_used_memory(Buffer, device, 8)
    by_the_gpu = patch.object(buffer._inner, "host_address", lambda: 0)
    with by_the_gpu, failing(device, "vkQueueSubmit2", NO_DEVICE_MEMORY):
        with pytest.raises(timeline.OutOfMemoryError):
            int(buffer)
    assert buffer.handle and contents(queue, buffer) == bytes(8)


@pytest.mark.parametrize("role", ROLES)
def test_an_image_that_is_raw_before_its_first_use(device, role):
    image, queue = in_used_memory(Image, device, (4, 4), RGBA), getattr(device, role)
    assert image.view and contents(queue, Buffer(device, 4)) == bytes(4)
    assert contents(queue, image) == bytes(64)


@pytest.mark.parametrize("submitted", ["before", "together", "raw"])
def test_zeros_do_not_erase_a_raw_write_to_an_image(device, queue, gate, submitted):
    def write(commands):
        barrier = vk.VkImageMemoryBarrier(
            dstAccessMask=vk.VK_ACCESS_TRANSFER_WRITE_BIT,
            newLayout=DST,
            srcQueueFamilyIndex=2**32 - 1,
            dstQueueFamilyIndex=2**32 - 1,
            image=image,
            subresourceRange=image.part(),
        )
        stages = [vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT] * 2
        vk.vkCmdPipelineBarrier(commands, *stages, 0, 0, None, 0, None, 1, [barrier])
        white = vk.VkClearColorValue(float32=[1] * 4)
        vk.vkCmdClearColorImage(commands, image, DST, white, 1, [image.part()])

    image, first, second = Image(device, (1, 1), RGBA), queue.begin(), queue.begin()
    raw_submit(device, gate, queue, write) if submitted == "raw" else write(first)
    second.download(image)
    calls = count_calls(device)
    for batch in [[first], [second]] if submitted == "before" else [[first, second]]:
        queue.submit(*batch)
    assert not zeroings(calls)
