"""The `vkCmd*` methods that see their resources, and how they get on with declarations."""

import numpy as np
import pytest
import vulkan as vk
from raw_vulkan import COMPUTE, FULL, Raw, barriers, between, scrambled, submits
from recorded import (
    DST,
    GENERAL,
    RGBA,
    SRC,
    as_words,
    buffer_image_copy,
    clear,
    contents,
    copy,
    layers,
    result,
    submit,
)

import timeline
from timeline import Buffer, Image, Use

START = np.arange(64, dtype=np.uint32)


@pytest.fixture
def raw(device, gate):
    return Raw(device, gate)


def forget_advice(messages):
    """Old layers advise against the GENERAL layout."""
    messages[:] = [each for each in messages if "For optimal performance" not in each]


def bind_scramble(raw, commands, buffer):
    layout = raw.bind_scramble(commands, buffer)
    commands.vkCmdPushConstants(layout, COMPUTE, 0, 8, np.array([buffer.size // 4, 1], np.uint32))


def test_fills_updates_and_copies(device, queue):
    first, second, commands = Buffer(device, 16), Buffer(device, 16), queue.begin()
    commands.vkCmdFillBuffer(first, 0, vk.VK_WHOLE_SIZE, 7)
    commands.vkCmdUpdateBuffer(first, 4, 4, np.uint32(8))
    copy(commands, first, second)
    commands.vkCmdFillBuffer(first, 0, 16, 9)
    commands.vkCmdCopyBuffer(second, second, 1, [vk.VkBufferCopy(4, 12, 4)])
    assert as_words(result(queue, commands, second)) == [7, 8, 7, 8]
    assert not first._inner.raw and not second._inner.raw


@pytest.mark.parametrize("source, target", [(SRC, DST), (GENERAL, GENERAL)])
def test_copies_through_images(device, queue, messages, source, target):
    before, after, commands = Buffer(device, 256), Buffer(device, 256), queue.begin()
    first, second = Image(device, (8, 8), RGBA), Image(device, (8, 8), RGBA, layers=3)
    commands.upload(before, START)
    commands.vkCmdCopyBufferToImage(before, first, target, 1, [buffer_image_copy(8, 8)])
    region = vk.VkImageCopy(layers(), (0, 0, 0), layers(layer=1), (0, 0, 0), (8, 8, 1))
    commands.vkCmdCopyImage(first, source, second, target, 1, [region])
    commands.vkCmdCopyImageToBuffer(second, source, after, 1, [buffer_image_copy(8, 8, layer=1)])
    assert result(queue, commands, after) == START.tobytes()
    forget_advice(messages)


def blit(commands, image, level, source=SRC, target=DST):
    corners = [[(0, 0, 0), (8 >> each, 8 >> each, 1)] for each in (level - 1, level)]
    region = vk.VkImageBlit(layers(level - 1), corners[0], layers(level), corners[1])
    commands.vkCmdBlitImage(image, source, image, target, 1, [region], vk.VK_FILTER_LINEAR)


@pytest.mark.parametrize("layouts", [(SRC, DST), (GENERAL, GENERAL)])
def test_mipmaps_are_their_blits_alone(device, queue, messages, layouts):
    image, commands = Image(device, (8, 8), RGBA, levels=4), queue.begin()
    commands.upload(image, bytes([10, 20, 30, 40]) * 64)
    for level in (1, 2, 3):
        blit(commands, image, level, *layouts)
    assert result(queue, commands, image, level=3) == bytes([10, 20, 30, 40])
    forget_advice(messages)


def test_a_clear_and_a_resolve(device, queue):
    usage = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT
    many, one = (Image(device, (4, 4), RGBA, usage=usage, samples=n) for n in (4, 1))
    commands = queue.begin()
    clear(commands, many, 51)
    region = vk.VkImageResolve(layers(), (0, 0, 0), layers(), (0, 0, 0), (4, 4, 1))
    commands.vkCmdResolveImage(many, SRC, one, DST, 1, [region])
    assert as_words(result(queue, commands, one)) == [51] * 16


def test_a_clear_of_depth(device, queue):
    image, commands = Image(device, (2, 2), vk.VK_FORMAT_D32_SFLOAT), queue.begin()
    value = vk.VkClearDepthStencilValue(0.25, 0)
    commands.vkCmdClearDepthStencilImage(image, DST, value, 1, [image.part()])
    assert result(queue, commands, image) == np.full(4, 0.25, np.float32).tobytes()


def test_query_results(device, queue, raw):
    info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_OCCLUSION, queryCount=1)
    pool, buffer, commands = raw.create("QueryPool", info), Buffer(device, 8), queue.begin()
    commands.vkCmdFillBuffer(buffer, 0, 8, 7)
    commands.vkCmdResetQueryPool(pool, 0, 1)
    commands.vkCmdBeginQuery(pool, 0, 0)
    commands.vkCmdEndQuery(pool, 0)
    commands.vkCmdCopyQueryPoolResults(pool, 0, 1, buffer, 0, 4, vk.VK_QUERY_RESULT_WAIT_BIT)
    assert as_words(result(queue, commands, buffer)) == [0, 7]


def test_the_arguments_of_a_dispatch(device, queue, raw):
    arguments, data, commands = Buffer(device, 12), Buffer(device, 256), queue.begin()
    commands.upload(data, START)
    commands.use(data, Use.COMPUTE_WRITE)
    bind_scramble(raw, commands, data)
    commands.vkCmdFillBuffer(arguments, 0, 12, 1)
    commands.vkCmdDispatchIndirect(arguments, 0)
    commands.vkCmdFillBuffer(arguments, 0, 12, 0)
    assert result(queue, commands, data) == scrambled(START).tobytes()


@pytest.mark.parametrize(
    "bind",
    [
        lambda commands, buffer: commands.vkCmdBindVertexBuffers(0, 1, [buffer], [0]),
        lambda commands, buffer: commands.vkCmdBindIndexBuffer(buffer, 0, vk.VK_INDEX_TYPE_UINT32),
    ],
)
def test_a_bind_is_ordered_with_writes_on_another_queue(device, two_queues, bind):
    (graphics, other), buffer = two_queues, Buffer(device, 16)
    with submits(device) as seen:
        written = submit(other, lambda commands: commands.vkCmdFillBuffer(buffer, 0, 16, 1))
        read = submit(graphics, lambda commands: bind(commands, buffer))
        submit(other, lambda commands: commands.vkCmdFillBuffer(buffer, 0, 16, 2))
    assert [each.waits for each in seen] == [[], [written], [read]]


def test_a_download_follows_a_fill_on_another_queue(device, two_queues, gate):
    (first, second), buffer = two_queues, Buffer(device, 4)
    submit(second, lambda commands: commands.vkCmdFillBuffer(buffer, 0, 4, 7), wait=gate.at(1))
    commands = first.begin()
    download = commands.download(buffer)
    commands.use(buffer, Use.VERTEX_READ)
    assert not first.submit(commands).wait(0.05)
    gate.signal(1)
    assert as_words(download.result(30)) == [7]


@pytest.mark.parametrize("read", [Use.COMPUTE_READ, Use.INDIRECT_READ])
@pytest.mark.parametrize("form", ["write first", "read first", "pairs"])
def test_consecutive_declarations_combine(device, queue, raw, form, read):
    buffer, commands = Buffer(device, 256), queue.begin()
    uses = [(buffer, Use.COMPUTE_WRITE), (buffer, read)]
    commands.upload(buffer, START)
    if form == "pairs":
        commands.use(uses)
    else:
        for use in uses if form == "write first" else reversed(uses):
            commands.use(*use)
    raw.scramble(commands, buffer)
    with barriers(device) as seen:
        commands.use(buffer, read)
    assert [each.memory for each in seen] == [between(Use.COMPUTE_WRITE | read, read)]
    assert result(queue, commands, buffer) == scrambled(START).tobytes()


def test_a_declaration_in_another_layout_replaces_the_earlier(device, queue):
    image, commands = Image(device, (8, 8), RGBA), queue.begin()
    commands.use(image, Use.TRANSFER_READ)
    commands.use(image, Use.TRANSFER_WRITE)
    with barriers(device) as seen:
        clear(commands, image, 3)
    assert not any(each.layouts for each in seen)
    assert as_words(result(queue, commands, image)) == [3] * 64


def test_depth_and_stencil_cannot_be_declared_in_two_layouts(device, queue):
    usage = vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT
    image = Image(device, (4, 4), vk.VK_FORMAT_D32_SFLOAT_S8_UINT, usage=usage)
    depth, stencil, commands = image.part(aspect=2), image.part(aspect=4), queue.begin()
    commands.use(image, Use.DEPTH_READ, subresources=depth)
    with pytest.raises(timeline.UsageValueError, match="share one layout"):
        commands.use(image, Use.DEPTH_ATTACHMENT, subresources=stencil)
    commands.use(image, Use.DEPTH_READ, subresources=stencil)
    queue.submit(commands).wait()


def test_one_declaration_orders_a_loop(device, queue, raw):
    buffer, commands = Buffer(device, 256), queue.begin()
    commands.upload(buffer, START)
    commands.use(buffer, Use.COMPUTE_WRITE)
    bind_scramble(raw, commands, buffer)
    with barriers(device) as seen:
        for _ in range(5):
            commands.vkCmdDispatch(1, 1, 1)
    assert len(seen) == 5  # the first follows the upload
    assert result(queue, commands, buffer) == scrambled(START, 5).tobytes()


def test_a_loop_with_a_download_in_each_round(device, queue, raw):
    buffer = Buffer(device, 256)
    for _ in range(2):  # the second time, the buffer counts as declared
        commands, downloads = queue.begin(), []
        commands.upload(buffer, START)
        commands.use(buffer, Use.COMPUTE_WRITE)
        bind_scramble(raw, commands, buffer)
        for _ in range(3):
            commands.vkCmdDispatch(1, 1, 1)
            downloads.append(commands.download(buffer))
        queue.submit(commands)
        for steps, download in enumerate(downloads, 1):
            assert download.result(30) == scrambled(START, steps).tobytes()


def test_an_upload_in_a_loop_follows_the_read_that_was_declared_before_the_loop(device, queue, raw):
    parameters, data = Buffer(device, 16), Buffer(device, 256)
    submit(queue, lambda commands: commands.use(parameters, Use.COMPUTE_READ))
    commands = queue.begin()
    commands.use([(parameters, Use.COMPUTE_READ), (data, Use.COMPUTE_WRITE)])
    bind_scramble(raw, commands, data)
    for _ in range(3):
        with barriers(device) as seen:
            commands.vkCmdDispatch(1, 1, 1)
            del seen[:]
            commands.upload(parameters, bytes(16))
        assert seen[0].memory == FULL


def test_dispatches_with_no_declared_write_get_no_barrier(device, queue, raw):
    buffer, commands = Buffer(device, 256), queue.begin()
    commands.use(buffer, Use.COMPUTE_READ)
    bind_scramble(raw, commands, buffer)
    with barriers(device) as seen:
        commands.vkCmdDispatch(0, 1, 1)
        commands.vkCmdDispatch(0, 1, 1)
    assert not seen


ONTO_ITSELF = vk.VkImageCopy(layers(), (0, 0, 0), layers(), (4, 4, 0), (4, 4, 1))
BAD_CALLS = {
    "a negative size": lambda c, b, i: c.vkCmdFillBuffer(b, 0, -4, 0),
    "text for a number": lambda c, b, i: c.vkCmdFillBuffer(b, 0, 4, "0"),
    "text for data": lambda c, b, i: c.vkCmdUpdateBuffer(b, 0, 4, "text"),
    "an image for a buffer": lambda c, b, i: c.vkCmdCopyBuffer(b, i, 1, [vk.VkBufferCopy(0, 0, 4)]),
    "an image for vertices": lambda c, b, i: c.vkCmdBindVertexBuffers(0, 1, [i], [0]),
    "too few regions": lambda c, b, i: c.vkCmdCopyBuffer(b, b, 2, [vk.VkBufferCopy(0, 4, 4)]),
    "no regions": lambda c, b, i: c.vkCmdCopyBufferToImage(b, i, DST, 1, None),
    "the wrong layout": lambda c, b, i: c.vkCmdCopyBufferToImage(
        b, i, SRC, 1, [buffer_image_copy(8, 8)]
    ),
    "a missing level": lambda c, b, i: blit(c, i, 1),
    "one part in two layouts": lambda c, b, i: c.vkCmdCopyImage(i, SRC, i, DST, 1, [ONTO_ITSELF]),
}


@pytest.mark.parametrize("call", BAD_CALLS)
def test_bad_arguments_record_nothing(device, queue, call):
    buffer, image, commands = Buffer(device, 256), Image(device, (8, 8), RGBA), queue.begin()
    with barriers(device) as seen, pytest.raises((TypeError, ValueError, OverflowError)):
        BAD_CALLS[call](commands, buffer, image)
    assert not seen and not commands._inner.tracker.summaries
    queue.submit(commands)
    assert contents(queue, buffer) == contents(queue, image) == bytes(256)


def test_resources_that_are_destroyed_or_of_another_device(device, queue, new_device):
    dead, foreign, commands = Buffer(device, 4), Buffer(new_device(), 4), queue.begin()
    dead.destroy()
    with pytest.raises(timeline.DestroyedObjectError):
        commands.vkCmdFillBuffer(dead, 0, 4, 0)
    with pytest.raises(timeline.UsageError, match="another device"):
        commands.vkCmdFillBuffer(foreign, 0, 4, 0)


def test_a_blit_needs_a_graphics_queue(device, two_queues):
    with pytest.raises(timeline.UsageValueError, match=r"use device\.graphics"):
        blit(device.transfer.begin(), Image(device, (8, 8), RGBA, levels=2), 1)
