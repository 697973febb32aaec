"""Single barriers and waits that a random program seldom needs, or whose lack lavapipe hides."""

from collections import defaultdict

import numpy as np
import pytest
import vulkan as vk
from helpers import count_calls, in_thread, intercepted
from raw_vulkan import FULL, Raw, barriers, between, scrambled, submits

import timeline
from timeline import Buffer, Image, Use
from timeline._driver.binding import address
from timeline._tracking.tracker import Tracker

SIZE = 64
DATA = bytes(range(SIZE))
EVERYTHING = between(Use.ANY, Use.ANY)


@pytest.fixture
def raw(device, gate):
    return Raw(device, gate)


@pytest.fixture
def buffer(device):
    return Buffer(device, SIZE, zeroed=False)


@pytest.fixture
def submitted(device):
    """The memory barriers of the latest submit, in their order, whenever they were recorded."""
    recorded, latest = defaultdict(list), []

    def begin(real, commands, info):
        recorded.pop(address(commands), None)
        return real(commands, info)

    def barrier(real, commands, info):
        seen.clear()
        real(commands, info)
        recorded[address(commands)] += [scopes for each in seen for scopes in each.memory]

    def submit(real, queue, count, infos, fence):
        latest.clear()
        for batch in (infos[i] for i in range(count)):
            for i in range(batch.commandBufferInfoCount):
                latest.extend(recorded[address(batch.pCommandBufferInfos[i].commandBuffer)])
        return real(queue, count, infos, fence)

    with barriers(device) as seen, intercepted(device, "vkCmdPipelineBarrier2", barrier):
        with intercepted(device, "vkBeginCommandBuffer", begin):
            with intercepted(device, "vkQueueSubmit2", submit):
                yield latest


def run(queue, *steps):
    commands = queue.begin()
    for step in steps:
        step(commands)
    return queue.submit(commands)


def seen_fill(buffer):
    return lambda commands: commands.vkCmdFillBuffer(buffer, 0, SIZE, 1)


def raw_fill(buffer):
    return lambda commands: vk.vkCmdFillBuffer(commands, buffer, 0, SIZE, 2)


def upload(buffer):
    return lambda commands: commands.upload(buffer, DATA)


def declare(resource, use=Use.TRANSFER_WRITE):
    return lambda commands: commands.use(resource, use)


def copy_from(buffer):
    target = Buffer(buffer.device, SIZE)
    region = vk.VkBufferCopy(0, 0, SIZE)
    return lambda commands: commands.vkCmdCopyBuffer(buffer, target, 1, [region])


def begin_pass(commands):
    commands.vkCmdBeginRendering(vk.VkRenderingInfo(renderArea=[[0, 0], [1, 1]], layerCount=1))


def make_raw(buffer):
    assert buffer.handle


def waits_of(queue, *steps):
    with submits(queue.device) as seen:
        run(queue, *steps)
    return seen[-1].waits


# Within a command buffer


def test_a_bare_handle_may_have_raw_calls_between_any_two_transfers(queue, buffer):
    commands = queue.begin()
    handle, target = commands.handle, buffer.handle
    commands.upload(buffer, DATA[:32])
    vk.vkCmdFillBuffer(handle, target, 0, SIZE, 0)
    commands.upload(buffer, DATA[32:], offset=32)
    vk.vkCmdFillBuffer(handle, target, 32, 4, 0)
    download = commands.download(buffer)
    queue.submit(commands)
    assert bytes(download.result(30)) == bytes(36) + DATA[36:]


def test_a_bare_handle_may_write_between_two_downloads(queue, buffer):
    commands = queue.begin()
    handle, target, downloads = commands.handle, buffer.handle, []
    for word in range(3):
        vk.vkCmdFillBuffer(handle, target, 0, SIZE, word)
        downloads.append(commands.download(buffer))
    queue.submit(commands)
    assert [each.result(30)[0] for each in downloads] == [0, 1, 2]


def test_a_command_in_progress_pins_a_buffer_that_it_has_checked(queue, buffer, monkeypatch):
    calls, perform = count_calls(queue.device), Tracker.perform

    def destroy_first(tracker, uses):
        in_thread(buffer.destroy).result(30)
        in_thread(queue.device.wait_idle).result(30)
        assert not calls["vkDestroyBuffer"]
        perform(tracker, uses)

    monkeypatch.setattr(Tracker, "perform", destroy_first)
    run(queue, seen_fill(buffer))
    queue.device.wait_idle()
    assert calls["vkDestroyBuffer"] == 1


def test_an_upload_after_a_declared_read_is_a_new_write(queue, buffer):
    commands = queue.begin()
    commands.upload(buffer, DATA[:32])
    commands.use(buffer, Use.TRANSFER_READ)
    commands.upload(buffer, DATA[32:], offset=32)
    with barriers(queue.device) as seen:
        copy_from(buffer)(commands)
    assert [each.memory for each in seen] == [between(Use.TRANSFER_WRITE, Use.TRANSFER_READ)]


def test_a_list_of_reads_follows_a_write_and_changes_a_layout(device, queue, buffer):
    image, commands = Image(device, (4, 4), vk.VK_FORMAT_R32_UINT), queue.begin()
    seen_fill(buffer)(commands)
    commands.use([image], Use.TRANSFER_READ)
    with barriers(device) as seen:
        commands.use([buffer, image], Use.COMPUTE_READ)
    [barrier] = seen
    assert barrier.memory == between(Use.TRANSFER_WRITE, Use.COMPUTE_READ)
    assert barrier.layouts[0][:2] == (Use.TRANSFER_READ.layout, Use.COMPUTE_READ.layout)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("raw_call", [int, lambda commands: commands.handle])
def test_a_seen_write_is_ordered_before_a_raw_call(queue, buffer, raw_call, declared):
    if declared:
        run(queue, declare(buffer))
    commands = queue.begin()
    seen_fill(buffer)(commands)
    with barriers(queue.device) as seen:
        raw_call(commands)
    assert [each.memory for each in seen] == [FULL]


@pytest.mark.parametrize("through", ["use", "bind"])
def test_what_needs_a_barrier_inside_a_pass_is_refused(queue, buffer, through):
    commands = queue.begin()
    seen_fill(buffer)(commands)
    int(commands)  # this orders the fill before everything, but not the write that follows
    commands.use(buffer, Use.COMPUTE_WRITE)
    begin_pass(commands)
    with pytest.raises(timeline.UsageError, match="before the pass begins"):
        if through == "use":
            commands.use(buffer, Use.VERTEX_READ)
        else:
            commands.vkCmdBindVertexBuffers(0, 1, [buffer], [0])


@pytest.mark.parametrize("written", [False, True])
def test_a_pass_follows_the_undeclared_binds_of_the_pass_before(queue, buffer, written):
    commands = queue.begin()
    if written:
        seen_fill(buffer)(commands)
    begin_pass(commands)
    commands.vkCmdBindVertexBuffers(0, 1, [buffer], [0])
    commands.vkCmdEndRendering()
    with barriers(queue.device) as seen:
        begin_pass(commands)
    assert [each.memory for each in seen] == [FULL]


def test_a_raw_dispatch_follows_a_seen_write(queue, buffer, raw):
    commands = queue.begin()
    seen_fill(buffer)(commands)
    with barriers(queue.device) as seen:
        raw.scramble(commands, buffer)
    assert [each.memory for each in seen] == [FULL]


def test_one_declaration_orders_a_loop_of_dispatches_and_downloads(queue, buffer, raw):
    commands = queue.begin()
    commands.upload(buffer, DATA)
    commands.use(buffer, Use.COMPUTE_WRITE)
    raw.scramble(commands, buffer)
    with barriers(queue.device) as seen:
        raw.scramble(commands, buffer)
    assert [each.memory for each in seen] == [FULL]
    commands.download(buffer)
    raw.scramble(commands, buffer)
    with barriers(queue.device) as seen:
        download = commands.download(buffer)
    assert seen
    queue.submit(commands)
    assert bytes(download.result(30)) == scrambled(np.frombuffer(DATA, np.uint32), 3).tobytes()


def test_the_arguments_of_a_dispatch_are_seen(device, queue, buffer, raw):
    arguments = Buffer(device, SIZE)
    run(queue, lambda commands: commands.upload(arguments, np.ones(3, np.uint32)))
    commands = queue.begin()
    layout = raw.bind_scramble(commands, buffer)
    commands.vkCmdPushConstants(layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, 8, bytes(8))
    commands.vkCmdDispatchIndirect(arguments, 0)
    with barriers(device) as seen:
        seen_fill(arguments)(commands)
    assert [each.memory for each in seen] == [FULL, between(Use.INDIRECT_READ, Use.TRANSFER_WRITE)]


# Between submits


def test_a_first_declaration_follows_raw_work_on_its_queue(submitted, queue, buffer):
    run(queue, raw_fill(buffer))
    run(queue, declare(buffer))
    assert submitted == EVERYTHING


def test_a_first_declaration_follows_raw_work_in_its_submit(submitted, queue, buffer):
    first, second = queue.begin(), queue.begin()
    raw_fill(buffer)(first)
    declare(buffer)(second)
    queue.submit(first, second)
    assert submitted == EVERYTHING


def test_a_first_declaration_waits_for_raw_work_on_another_queue(two_queues, buffer):
    point = run(two_queues[0], raw_fill(buffer))
    assert waits_of(two_queues[1], declare(buffer)) == [point]


@pytest.mark.parametrize("kind", ["buffer", "image"])
def test_raw_work_before_a_declaration_is_still_waited_for(device, two_queues, gate, buffer, kind):
    resource = buffer if kind == "buffer" else Image(device, (4, 4), vk.VK_FORMAT_R32_UINT)
    make_raw(resource)
    two_queues[0].submit(two_queues[0].begin(), wait=gate.at(1))
    commands = two_queues[1].begin()
    declare(resource)(commands)
    assert two_queues[1].submit(commands, wait=gate.at(0)).wait(30)
    assert not resource.wait(0)
    gate.signal(1)
    assert resource.wait(30)


def test_raw_work_follows_a_seen_use_on_its_queue_from_before_it_was_raw(submitted, queue, buffer):
    run(queue, seen_fill(buffer))
    make_raw(buffer)
    queue.submit()  # with no command buffer it can have no barrier
    run(queue, raw_fill(buffer))
    assert submitted == EVERYTHING


@pytest.mark.parametrize("submits_so_far", [1, 3])
def test_raw_work_waits_for_a_transfer_from_before_it_was_raw(two_queues, buffer, submits_so_far):
    commands = two_queues[0].record()
    upload(buffer)(commands)
    points = [two_queues[0].submit(commands) for _ in range(submits_so_far)]
    assert waits_of(two_queues[1], raw_fill(buffer)) == points[-1:]


@pytest.mark.parametrize("links", [{}, {"wait": ()}])
def test_raw_work_waits_for_the_zeros(device, two_queues, links):
    buffer, commands = Buffer(device, SIZE), two_queues[0].begin()
    copy_from(buffer)(commands)
    point = two_queues[0].submit(commands, **links)
    assert waits_of(two_queues[1], raw_fill(buffer)) == [point]


def test_each_submit_of_a_recorded_transfer_stands_between_all_work(two_queues, buffer):
    (first, second), commands = two_queues, two_queues[0].record()
    make_raw(buffer)
    upload(buffer)(commands)
    for _ in range(3):
        point = run(second, raw_fill(buffer))
        with submits(first.device) as seen:
            first.submit(commands)
        assert seen[-1].waits == [point]


def test_a_read_in_another_layout_ends_a_repeated_read(device, queue):
    image, commands = Image(device, (4, 4), vk.VK_FORMAT_R32_UINT), queue.record()
    commands.use(image, Use.TRANSFER_READ)
    queue.submit(commands)
    run(queue, declare(image, Use.COMPUTE_READ))
    with barriers(device) as seen:
        queue.submit(commands)
    moves = [move[:2] for each in seen for move in each.layouts]
    assert moves == [(Use.COMPUTE_READ.layout, Use.TRANSFER_READ.layout)]


def test_a_write_follows_a_repeated_read_in_its_submit(submitted, queue, buffer):
    reader, writer = queue.record(), queue.begin()
    reader.use(buffer, Use.COMPUTE_READ)
    queue.submit(reader)
    seen_fill(buffer)(writer)
    queue.submit(writer, reader)
    assert submitted[-1:] == between(Use.TRANSFER_WRITE, Use.COMPUTE_READ)
    queue.submit(reader)
    writer = queue.begin()
    seen_fill(buffer)(writer)
    queue.submit(reader, writer, reader)
    assert submitted[-1:] == between(Use.TRANSFER_WRITE, Use.COMPUTE_READ)


def test_a_repeated_read_that_ends_its_submit_is_waited_for(two_queues, buffer):
    (first, second), reader = two_queues, two_queues[0].record()
    reader.use(buffer, Use.COMPUTE_READ)
    first.submit(reader)
    run(second, seen_fill(buffer))
    points = [first.submit(reader) for _ in range(3)]
    reader.destroy()
    first.device.wait_idle()
    assert not buffer._inner.repeats
    assert waits_of(second, seen_fill(buffer)) == points[-1:]


def test_the_last_of_many_reads_is_waited_for(two_queues, buffer):
    points = [run(two_queues[0], declare(buffer, Use.COMPUTE_READ)) for _ in range(3)]
    assert waits_of(two_queues[1], seen_fill(buffer)) == points[-1:]


def test_a_resubmit_follows_the_writes_and_the_reads_of_the_submit_before(submitted, queue, buffer):
    commands = queue.record()
    seen_fill(buffer)(commands)
    commands.use(buffer, Use.COMPUTE_READ)
    queue.submit(commands)
    for _ in range(2):
        queue.submit(commands)
        assert submitted[:1] == between(Use.TRANSFER_WRITE | Use.COMPUTE_READ, Use.TRANSFER_WRITE)


def test_a_transition_does_not_displace_the_barrier_of_a_buffer(submitted, device, queue, buffer):
    image = Image(device, (4, 4), vk.VK_FORMAT_R32_UINT, zeroed=False)
    run(queue, seen_fill(buffer))
    run(queue, declare([buffer, image], Use.COMPUTE_READ))
    assert submitted == between(Use.TRANSFER_WRITE, Use.COMPUTE_READ)


def test_a_transfer_stands_between_raw_work_on_its_queue(submitted, queue, buffer):
    make_raw(buffer)
    commands = queue.begin()
    upload(buffer)(commands)
    queue.submit(queue.begin(), commands)
    assert submitted[0] == EVERYTHING[0]
    assert submitted[-1] == between(Use.ANY, Use.ANY | Use.HOST_READ | Use.HOST_WRITE)[0]


def test_a_new_image_keeps_its_zeros_through_its_first_transition(device, queue):
    image = Image(device, (4, 4), vk.VK_FORMAT_R32_UINT)
    with barriers(device) as seen:
        run(queue, declare(image, Use.COMPUTE_READ))
    cleared = Use.TRANSFER_WRITE.layout
    moves = {move[:2] for each in seen for move in each.layouts}
    assert moves == {(vk.VK_IMAGE_LAYOUT_UNDEFINED, cleared), (cleared, Use.COMPUTE_READ.layout)}


# For the host
