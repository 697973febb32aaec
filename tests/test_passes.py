"""No barrier is ever recorded inside a render pass. What would need one raises."""

import drawing
import numpy as np
import pytest
import vulkan as vk
from drawing import COUNT, FLOAT, attachment, cover, fragment, pipeline, push, texels
from raw_vulkan import FULL, barriers, between
from recorded import RGBA, clear, contents, copy, empty_pass, submit

import timeline
from timeline import Buffer, Image, Use

BEGINS = {
    "method": lambda commands: commands.vkCmdBeginRendering(empty_pass()),
    "raw": lambda commands: vk.vkCmdBeginRendering(commands, empty_pass()),
    "bare handle": lambda commands: vk.vkCmdBeginRendering(commands.handle, empty_pass()),
}
ENDS = {
    "method": lambda commands: commands.vkCmdEndRendering(),
    "raw": lambda commands: vk.vkCmdEndRendering(commands),
    "bare handle": lambda commands: vk.vkCmdEndRendering(commands.handle),
}
NEED_A_BARRIER = {
    "upload": lambda commands, buffer, image: commands.upload(buffer, bytes(16)),
    "upload of an image": lambda commands, buffer, image: commands.upload(image, bytes(4)),
    "download": lambda commands, buffer, image: commands.download(buffer),
    "fill": lambda commands, buffer, image: commands.vkCmdFillBuffer(buffer, 0, 4, 0),
    "clear": lambda commands, buffer, image: clear(commands, image, 0),
    "dispatch": lambda commands, buffer, image: commands.vkCmdDispatch(1, 1, 1),
    "use": lambda commands, buffer, image: commands.use(image, Use.GRAPHICS_READ),
    "use of a list": lambda commands, buffer, image: commands.use([image], Use.GRAPHICS_READ),
    "barrier": lambda commands, buffer, image: commands.barrier(Use.ANY, Use.ANY),
    "another pass": lambda commands, buffer, image: commands.vkCmdBeginRendering(empty_pass()),
}


def bind(commands, buffer):
    commands.vkCmdBindVertexBuffers(0, 1, [buffer], [0])


def reaches_vertices(barrier):
    everything = vk.VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT
    return any(stages & (everything | Use.VERTEX_READ.stages) for _, _, stages, _ in barrier.memory)


@pytest.mark.parametrize("what", NEED_A_BARRIER)
def test_what_raises_inside_a_pass(device, queue, what):
    buffer, image, commands = Buffer(device, 16), Image(device, (1, 1), RGBA), queue.begin()
    commands.upload(buffer, b"B" * 16)
    commands.upload(image, b"IIII")
    commands.vkCmdBeginRendering(empty_pass())
    vk.vkCmdSetLineWidth(commands, 1.0)  # a raw call that does not end the pass
    with barriers(device) as seen, pytest.raises(timeline.UsageError, match="before the pass"):
        NEED_A_BARRIER[what](commands, buffer, image)
    commands.vkCmdEndRendering()
    queue.submit(commands)
    assert not seen and contents(queue, buffer) + contents(queue, image) == b"B" * 16 + b"IIII"


def test_a_use_that_needs_no_barrier_is_allowed_inside(device, queue):
    image, commands = Image(device, (1, 1), RGBA), queue.begin()
    commands.vkCmdBeginRendering(empty_pass())
    with barriers(device) as seen:
        commands.use(image, Use.GRAPHICS_READ)
        commands.use(image, Use.GRAPHICS_READ)
    commands.vkCmdEndRendering()
    assert queue.submit(commands).wait(30) and not seen


@pytest.mark.parametrize("kind", ["begin", "record"])
def test_an_open_pass_cannot_be_submitted(queue, kind):
    commands, before = getattr(queue, kind)(), queue.last_point
    commands.vkCmdBeginRendering(empty_pass())
    with pytest.raises(timeline.UsageError, match="end the pass"):
        queue.submit(commands)
    assert queue.last_point == before
    commands.vkCmdEndRendering()
    assert queue.submit(commands).wait(30)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("begin", BEGINS)
def test_barriers_stand_around_a_pass_however_it_begins_and_ends(
    device, queue, begin, end, declared
):
    buffer = Buffer(device, 16)
    if declared:
        submit(queue, lambda commands: commands.use(buffer, Use.VERTEX_READ))
    commands = queue.begin()
    for _ in range(2):
        with barriers(device) as before:
            commands.vkCmdFillBuffer(buffer, 0, 16, 1)
            BEGINS[begin](commands)
        with barriers(device) as inside:
            bind(commands, buffer)
            commands.vkCmdBindIndexBuffer(buffer, 0, vk.VK_INDEX_TYPE_UINT16)
            vk.vkCmdSetLineWidth(commands, 1.0)
            ENDS[end](commands)
        assert reaches_vertices(before[-1]) and not inside
    with barriers(device) as after:
        commands.vkCmdFillBuffer(buffer, 0, 16, 2)
    assert after[0].memory == FULL
    assert queue.submit(commands).wait(30)


def test_a_bind_after_a_declared_write_names_the_cure(device, queue):
    buffer, commands = Buffer(device, 16, name="mesh"), queue.begin()
    commands.use(buffer, Use.COMPUTE_WRITE)
    commands.vkCmdBeginRendering(empty_pass())
    with pytest.raises(timeline.UsageError, match=r"'mesh'.*VERTEX_READ.*commands\.use\(\)"):
        bind(commands, buffer)


@pytest.mark.parametrize("bound_first", [False, True])
def test_a_bind_ahead_of_the_pass_gets_its_barrier(device, queue, bound_first):
    """Also when another buffer has been declared for the same use."""
    buffer, other, commands = Buffer(device, 16), Buffer(device, 16), queue.begin()
    commands.use(other, Use.VERTEX_READ)
    if bound_first:
        bind(commands, buffer)
    commands.use(buffer, Use.COMPUTE_WRITE)
    vk.vkCmdSetLineWidth(commands, 1.0)  # any raw call may be the write
    if not bound_first:
        bind(commands, buffer)
    with barriers(device) as seen:
        commands.vkCmdBeginRendering(empty_pass())
    assert [reaches_vertices(each) for each in seen] == [True]


def test_no_barrier_stands_between_the_halves_of_a_suspended_pass(device, queue):
    source, buffer, commands = Buffer(device, 16), Buffer(device, 16), queue.begin()
    copy(commands, source, buffer)
    commands.vkCmdBeginRendering(empty_pass(flags=vk.VK_RENDERING_SUSPENDING_BIT))
    with barriers(device) as seen:
        bind(commands, buffer)
        commands.vkCmdEndRendering()
        commands.vkCmdBeginRendering(empty_pass(flags=vk.VK_RENDERING_RESUMING_BIT))
        bind(commands, buffer)
        commands.vkCmdEndRendering()
    assert queue.submit(commands).wait(30) and not seen


DRAWS = {
    "vkCmdDrawIndirect": lambda first, second: (first, 0, 1, 16),
    "vkCmdDrawIndexedIndirect": lambda first, second: (first, 0, 1, 20),
    "vkCmdDrawIndirectCount": lambda first, second: (second, 0, first, 0, 1, 16),
    "vkCmdDrawIndexedIndirectCount": lambda first, second: (first, 0, second, 0, 1, 20),
    "vkCmdBindVertexBuffers2": lambda first, second: (0, 2, [second, first], [0, 0], None, None),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_write_after_the_pass_follows_the_reads_of_its_draws(new_device, name):
    device = new_device(validated=False)  # the pipeline does not fit, so this is never submitted
    first, second, commands = Buffer(device, 32), Buffer(device, 32), device.graphics.begin()
    commands.bind(drawing.pipeline(device), push=bytes(4))
    commands.vkCmdBindIndexBuffer(Buffer(device, 4), 0, 0)
    commands.vkCmdBeginRendering(empty_pass())
    with barriers(device) as seen:
        getattr(commands, name)(*DRAWS[name](first, second))
        commands.vkCmdEndRendering()
        commands.vkCmdFillBuffer(first, 0, 32, 0)
    read = Use.INDIRECT_READ if "Draw" in name else Use.VERTEX_READ
    assert [each.memory for each in seen] == [FULL, between(read, Use.TRANSFER_WRITE)]
    assert not first._inner.raw and not second._inner.raw


def test_a_bind_after_a_raw_write_does_not_stand_for_a_barrier(device, queue):
    buffer, commands = Buffer(device, 16), queue.begin()
    commands.use(buffer, Use.COMPUTE_WRITE)
    vk.vkCmdSetLineWidth(commands, 1.0)
    bind(commands, buffer)
    with barriers(device) as seen:
        commands.use(buffer, Use.VERTEX_READ)
    assert [reaches_vertices(each) for each in seen] == [True]


def test_the_next_submit_follows_a_bind_that_lasts_past_a_write(device, queue):
    buffer, commands = Buffer(device, 16), queue.begin()
    bind(commands, buffer)
    commands.vkCmdFillBuffer(buffer, 0, 16, 1)
    commands.vkCmdBeginRendering(empty_pass())
    commands.vkCmdEndRendering()
    queue.submit(commands)
    with barriers(device) as seen:
        submit(queue, lambda commands: commands.vkCmdFillBuffer(buffer, 0, 16, 2))
    assert seen[0].memory[0][0] & Use.VERTEX_READ.stages


@pytest.mark.parametrize("begin", ["method", "raw"])
def test_a_read_is_declared_again_inside_each_pass_of_a_loop(device, queue, begin):
    buffer, commands = Buffer(device, 16), queue.begin()
    for _ in range(3):
        commands.upload(buffer, bytes(16))
        commands.use(buffer, Use.VERTEX_READ)
        BEGINS[begin](commands)
        with barriers(device) as inside:
            commands.use(buffer, Use.VERTEX_READ)
        ENDS[begin](commands)
        assert not inside
    assert queue.submit(commands).wait(30)


def test_no_barrier_lands_in_the_next_pass_of_the_bare_handle(device, queue):
    commands, drawn_with = queue.begin(), pipeline(device, color=())
    handle = commands.handle
    commands.vkCmdBeginRendering(empty_pass())
    commands.bind(drawn_with, push=push(0))
    commands.vkCmdEndRendering()
    vk.vkCmdBeginRendering(handle, empty_pass())
    with barriers(device) as inside:
        commands.bind(drawn_with, push=push(0))
    vk.vkCmdEndRendering(handle)
    assert queue.submit(commands).wait(30) and not inside


@pytest.mark.parametrize("bound", ["before the pass", "inside it"])
def test_what_a_shader_writes_cannot_give_the_vertices_of_its_pass(device, queue, bound):
    buffer, commands = Buffer(device, 16), queue.begin()
    steps = [
        lambda: commands.bind(pipeline(device, COUNT, color=()), buffer, push=push(0)),
        lambda: commands.vkCmdBeginRendering(empty_pass()),
    ]
    for step in steps if bound == "before the pass" else steps[::-1]:
        step()
    with pytest.raises(timeline.UsageError, match="needs a barrier"):
        bind(commands, buffer)


def test_a_refused_bind_leaves_a_table_its_transition(device, queue):
    source = fragment("texelFetch(maps[0], ivec2(0), 0).r", "uniform sampler2D maps[32];")
    drawn_with = pipeline(device, "layout(binding = 0) " + source)
    images, target = [Image(device, (1, 1), FLOAT) for _ in range(32)], attachment(device)
    table, commands = timeline.DescriptorSet(drawn_with, images), queue.begin()
    commands.upload(images[0], np.float32([7]))
    commands.vkCmdBeginRendering(empty_pass())
    with pytest.raises(timeline.UsageError, match="needs a barrier"):
        commands.bind(drawn_with, table, push=push(0))
    commands.vkCmdEndRendering()
    with barriers(device) as seen, commands.render(target) as draws:
        cover(draws, drawn_with, table)
    queue.submit(commands)
    assert sum(len(each.layouts) for each in seen) == 1 and texels(device, target) == {7}
