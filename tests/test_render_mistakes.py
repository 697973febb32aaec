"""A mistake in a pass raises, records nothing, and leaves the command buffer usable."""

from types import SimpleNamespace

import numpy as np
import pytest
import vulkan as vk
from drawing import (
    CORNERS,
    COUNT,
    D32,
    FLOAT,
    FROM_BUFFER,
    RGBA,
    SAMPLE,
    UINT,
    attachment,
    cover,
    depth_test,
    filled,
    glsl,
    pipeline,
    push,
    texels,
)
from recorded import empty_pass

from timeline import ComputePipeline, DestroyedObjectError, Image, UsageError, Use


@pytest.fixture
def s(device, queue):
    """The scene."""
    return SimpleNamespace(
        device=device,
        queue=queue,
        commands=queue.begin(),
        color=attachment(device),
        buffer=filled(device, CORNERS),
        compute=ComputePipeline(device, glsl("void main() {}", "comp")),
    )


def destroyed(resource):
    resource.destroy()
    return resource


def copy2(s):
    region = vk.VkBufferCopy2(dstOffset=4, size=4)
    return vk.VkCopyBufferInfo2(
        srcBuffer=s.buffer.handle, dstBuffer=s.buffer.handle, pRegions=[region]
    )


def draw_without_vertices(s, draws):
    draws.bind(pipeline(s.device, vertex=FROM_BUFFER))
    draws.vkCmdBindVertexBuffers(1, 1, [s.buffer], [0])
    draws.vkCmdDraw(3, 1, 0, 0)


def draw_without_indices(s, draws):
    draws.bind(pipeline(s.device), push=push(0))
    draws.vkCmdDrawIndexed(3, 1, 0, 0, 0)


def draw_after_a_raw_call(s, draws):
    vk.vkCmdSetLineWidth(draws, 1.0)
    vk.vkCmdDraw(draws, 3, 1, 0, 0)


def vertices_then_written(s, draws):
    draws.vkCmdBindVertexBuffers(0, 1, [s.buffer], [0])
    cover(draws, pipeline(s.device, COUNT), s.buffer)


def written_then_arguments(s, draws):
    draws.bind(pipeline(s.device, COUNT), s.buffer, push=push(0))
    draws.vkCmdDrawIndirect(s.buffer, 0, 1, 0)


def sampling(given):
    return lambda s, draws: cover(draws, pipeline(s.device, SAMPLE), *given(s))


INSIDE = {
    "too few": (sampling(lambda s: ()), "map"),
    "wrong kind": (sampling(lambda s: [s.buffer]), "map"),
    "destroyed": (sampling(lambda s: [destroyed(attachment(s.device))]), "map"),
    "drawn on and sampled": (sampling(lambda s: [s.color]), "map"),
    "misaligned": (lambda s, d: cover(d, pipeline(s.device, COUNT), s.buffer[1:9]), "Counter"),
    "push": (lambda s, d: d.bind(pipeline(s.device), push=b"12"), "Push"),
    "format": (lambda s, d: cover(d, pipeline(s.device, color=RGBA)), "R8G8B8A8.*R32_SFLOAT"),
    "depth": (lambda s, d: cover(d, pipeline(s.device, depth=D32)), "D32.*depth=None"),
    "samples": (lambda s, d: cover(d, pipeline(s.device, samples=4)), "samples=4.*samples=1"),
    "no pipeline": (lambda s, d: d.vkCmdDraw(3, 1, 0, 0), "no pipeline"),
    "no pipeline after a raw call": (draw_after_a_raw_call, "no pipeline"),
    "no vertices": (draw_without_vertices, "'corner' from vertex buffer 0"),
    "no indices": (draw_without_indices, "no index buffer"),
    "vertices then written": (vertices_then_written, "Counter.*VERTEX_READ"),
    "written then arguments": (written_then_arguments, "Counter.*INDIRECT_READ"),
    "upload": (lambda s, d: d.upload(s.buffer, b"1234"), "inside a render pass"),
    "download": (lambda s, d: d.download(s.buffer), "inside a render pass"),
    "fill": (lambda s, d: d.vkCmdFillBuffer(s.buffer, 0, 4, 0), "inside a render pass"),
    "raw fill": (lambda s, d: vk.vkCmdFillBuffer(d, s.buffer.handle, 0, 4, 0), "inside a render"),
    "unseen copy": (lambda s, d: d.vkCmdCopyBuffer2(copy2(s)), "inside a render pass"),
    "dispatch": (lambda s, d: d.dispatch(s.compute, 1), "inside a render pass"),
    "dispatch method": (lambda s, d: d.vkCmdDispatch(1, 1, 1), "inside a render pass"),
    "raw dispatch": (lambda s, d: vk.vkCmdDispatch(d, 1, 1, 1), "inside a render pass"),
    "compute pipeline": (lambda s, d: d.bind(s.compute), "pass"),
    "barrier": (lambda s, d: d.barrier(Use.ANY, Use.ANY), "inside a render pass"),
    "another pass": (lambda s, d: d.render(s.color).__enter__(), "inside a render pass"),
    "a raw pass": (lambda s, d: vk.vkCmdBeginRendering(d, empty_pass()), "inside a render pass"),
    "end": (lambda s, d: d.vkCmdEndRendering(), "ends this pass"),
    "raw end": (lambda s, d: vk.vkCmdEndRendering(d), "ends this pass"),
    "submit of draws": (lambda s, d: s.queue.submit(d), "cannot be submitted"),
    "submit": (lambda s, d: s.queue.submit(s.commands), "outside the block"),
    "commands draws": (lambda s, d: s.commands.vkCmdDraw(3, 1, 0, 0), "outside the block"),
    "commands uploads": (lambda s, d: s.commands.upload(s.buffer, b"1234"), "outside the block"),
    "commands, raw": (lambda s, d: vk.vkCmdSetLineWidth(s.commands, 1), "outside the block"),
    "commands renders": (lambda s, d: s.commands.render(s.color).__enter__(), "outside the block"),
}


@pytest.mark.parametrize("what", INSIDE)
def test_a_mistake_inside_the_block(s, what):
    mistake, words = INSIDE[what]
    with s.commands.render(s.color) as draws:
        with pytest.raises(UsageError, match=words):
            mistake(s, draws)
        cover(draws, pipeline(s.device))
    s.queue.submit(s.commands)
    assert texels(s.device, s.color) == {0.5}


ARGUMENTS = {
    "nothing": (lambda s: {"color": []}, "needs an image"),
    "a buffer": (lambda s: {"color": s.buffer}, "an Image"),
    "no usage": (lambda s: {"color": Image(s.device, (4, 4), FLOAT)}, "COLOR_ATTACHMENT"),
    "destroyed": (lambda s: {"color": destroyed(attachment(s.device))}, "destroyed"),
    "twice": (lambda s: {"color": [s.color, s.color]}, "twice"),
    "depth as color": (lambda s: {"color": attachment(s.device, D32)}, "cannot be color"),
    "extents": (lambda s: {"depth": attachment(s.device, D32, (2, 2))}, "must agree"),
    "levels": (lambda s: {"color": attachment(s.device, levels=3)[1:]}, "one level"),
    "one sample": (lambda s: {"resolve": attachment(s.device)}, "several samples"),
    "no depth": (lambda s: {"resolve": attachment(s.device, D32)}, "no image left"),
    "five channels": (lambda s: {"clear": [0] * 5}, "four floats"),
    "a word": (lambda s: {"clear": "red"}, "four floats"),
    "a fraction": (lambda s: {"color": attachment(s.device, UINT), "clear": 0.5}, "four uints"),
    "too many": (lambda s: {"clear": [(0,), (0,)]}, "2 values"),
    "a stranger": (lambda s: {"clear": {s.buffer: 0}}, "each key"),
    "too deep": (lambda s: {"depth": attachment(s.device, D32), "clear": [None, 2]}, "0 to 1"),
}


@pytest.mark.parametrize("what", ARGUMENTS)
def test_a_mistake_in_the_arguments(s, what):
    arguments, words = ARGUMENTS[what]
    with pytest.raises(UsageError, match=words):
        s.commands.render(**{"color": s.color, **arguments(s)}).__enter__()
    with s.commands.render(s.color, clear=3):
        pass
    s.queue.submit(s.commands)
    assert texels(s.device, s.color) == {3}


@pytest.mark.parametrize("order", ["at once", "sampled first", "written first"])
def test_depth_cannot_be_written_and_sampled(s, order):
    depth, state = attachment(s.device, D32), depth_test(writes=False)
    reader = pipeline(s.device, SAMPLE, depth=D32, pDepthStencilState=state), depth
    writer = (pipeline(s.device, depth=D32),)
    refused, allowed = {
        "at once": ((pipeline(s.device, SAMPLE, depth=D32), depth), reader),
        "sampled first": (writer, reader),
        "written first": (reader, writer),
    }[order]
    with s.commands.render([], depth, clear=0.75):
        pass
    with s.commands.render(s.color, depth) as draws:
        if order != "at once":
            cover(draws, *allowed)
        with pytest.raises(UsageError, match="DEPTH_ATTACHMENT") as caught:
            cover(draws, *refused, z=0)
        cover(draws, *allowed)
    s.queue.submit(s.commands)
    assert "map" in str(caught.value)
    assert (
        texels(s.device, s.color) == texels(s.device, depth) == {0.5 if allowed is writer else 0.75}
    )


def test_an_exception_leaves_the_pass_out(s):
    for _ in range(3):  # later command buffers reuse the secondary that was left open
        commands = s.queue.begin()
        with commands.render(s.color, clear=3):
            pass
        with pytest.raises(KeyError), commands.render(s.color, clear=4) as draws:
            cover(draws, pipeline(s.device, COUNT), s.buffer)
            raise KeyError
        with pytest.raises(DestroyedObjectError, match="after its block"):
            draws.vkCmdDraw(3, 1, 0, 0)
        shot = commands.download(s.color, into=np.empty(16, np.float32))
        s.queue.submit(commands)
        assert set(shot.result(10)) == {3} and texels(s.device, s.buffer) == {-1, 3}


def test_bindings_end_at_both_ends_of_a_pass(s):
    shade = pipeline(s.device)
    s.commands.bind(s.compute)
    s.commands.bind(shade, push=push(0))
    with pytest.raises(UsageError, match="needs a pass"):
        s.commands.vkCmdDraw(3, 1, 0, 0)
    for _ in range(2):
        with s.commands.render(s.color) as draws:
            with pytest.raises(UsageError, match="no pipeline"):
                draws.vkCmdDraw(3, 1, 0, 0)
            cover(draws, shade)
    with pytest.raises(UsageError, match="bind"):
        s.commands.vkCmdDispatch(1, 1, 1)
    with pytest.raises(UsageError, match="bind"):
        s.commands.vkCmdDraw(3, 1, 0, 0)
    s.commands.dispatch(s.compute, 1)
    s.queue.submit(s.commands)
    assert texels(s.device, s.color) == {0.5}


def test_no_barrier_goes_into_a_pass_that_the_bare_handle_began(s):
    handle, source = s.commands.handle, Image(s.device, (1, 1), FLOAT)
    s.commands.upload(source, bytes(4))
    vk.vkCmdBeginRendering(handle, empty_pass())
    with pytest.raises(UsageError, match="before the pass"):
        s.commands.bind(pipeline(s.device, SAMPLE), source, push=push(0))
    vk.vkCmdEndRendering(handle)
    assert s.queue.submit(s.commands).wait(10)


def test_only_a_graphics_queue_renders(device, two_queues):
    with pytest.raises(UsageError, match=r"device\.graphics"):
        device.transfer.begin().render(attachment(device)).__enter__()


def test_two_stages_must_agree_on_the_samples_of_an_image(device):
    def vertex(kind):
        return f"""layout(binding = 0) uniform {kind} height; layout(location = 0) out float value;
        void main() {{ value = texelFetch(height, ivec2(0), 0).r; gl_Position = vec4(0); }}"""

    pipeline(device, SAMPLE, vertex("sampler2D"))
    with pytest.raises(UsageError, match=r"'height' of the vertex.* and 'map'.*samples"):
        pipeline(device, SAMPLE, vertex("sampler2DMS"))
