"""`commands.render`, with nothing declared and the pixels checked."""

import gc
import threading

import numpy as np
import pytest
import vulkan as vk
from drawing import (
    CORNERS,
    COUNT,
    COVER,
    D32,
    D32_S8,
    FLOAT,
    FROM_BUFFER,
    INT,
    RGBA,
    SAMPLE,
    UINT,
    attachment,
    cover,
    depth_test,
    filled,
    fragment,
    glsl,
    pipeline,
    push,
    texels,
)
from helpers import in_thread
from raw_vulkan import barriers
from recorded import submit

import timeline
from timeline import Buffer, ComputePipeline, DescriptorSet, Image, Swapchain, Use

DEPTH, STENCIL = vk.VK_IMAGE_ASPECT_DEPTH_BIT, vk.VK_IMAGE_ASPECT_STENCIL_BIT


@pytest.fixture(params=["begin", "record"])
def commands(request, queue):
    return getattr(queue, request.param)()


@pytest.mark.parametrize(("reference", "lit"), [(0.125, 1), (0.5, 0)])
def test_a_shadow_map_with_a_comparing_sampler(device, queue, commands, reference, lit):
    lookup = fragment("texture(map, vec3(0.5, 0.5, value))", "uniform sampler2DShadow map;")
    lookup = lookup.replace("uniform", "layout(binding = 0) uniform")
    sampler = device.sampler(compareEnable=True, compareOp=vk.VK_COMPARE_OP_LESS)
    shadow, target = attachment(device, D32), attachment(device)
    for z in (0.75, 0.25):
        with commands.render(None, shadow, clear=True) as draws:
            cover(draws, pipeline(device, color=(), depth=D32), z=z)
        with commands.render(target, clear=9) as draws:
            cover(draws, pipeline(device, lookup), (shadow, sampler), z=reference)
    queue.submit(commands)
    assert texels(device, target) == {lit}


@pytest.mark.parametrize("format", [D32, D32_S8])
@pytest.mark.parametrize("order", [1, -1])
def test_color_and_depth_are_resolved(device, queue, commands, format, order):
    color, depth = attachment(device, samples=4), attachment(device, format, samples=4)
    resolved = attachment(device), attachment(device, format)
    target = attachment(device)
    with commands.render(color, depth, clear=0, resolve=resolved[::order]) as draws:
        cover(draws, pipeline(device, depth=format, samples=4), z=0.25)
    with commands.render(target) as draws:
        cover(draws, pipeline(device, SAMPLE), resolved[1])
    queue.submit(commands)
    assert texels(device, resolved[0]) == texels(device, target) == {0.25}


def test_some_colors_are_resolved(device, queue, commands):
    colors = [attachment(device, format, samples=4) for format in (FLOAT, UINT, FLOAT)]
    whole, real = attachment(device, UINT), attachment(device, levels=2, extent=(8, 8))
    with commands.render(colors, clear=[[1], [2], [3]], resolve=[None, whole, real[1]]):
        pass
    queue.submit(commands)
    assert texels(device, whole, np.uint32) == {2}
    assert (texels(device, real[0]), texels(device, real[1])) == ({0}, {3})


@pytest.mark.parametrize("format", [D32, D32_S8])
def test_read_only_depth_is_tested_and_sampled_in_one_pass(device, queue, commands, format):
    color, depth = attachment(device), attachment(device, format)
    state = {"depth": format, "pDepthStencilState": depth_test(writes=False)}
    with commands.render([], depth, clear=0.5):
        pass
    with commands.render(color, depth) as draws:
        cover(draws, pipeline(device, SAMPLE, **state), depth, z=0.25)
        cover(draws, pipeline(device, **state), z=0.75)
    queue.submit(commands)
    assert texels(device, color) == texels(device, depth, aspect=DEPTH) == {0.5}


def test_depth_is_kept_and_written_without_clear(device, queue, commands):
    depth, writer = attachment(device, D32), pipeline(device, color=(), depth=D32)
    for z, clear in (0.5, 1), (0.25, None), (0.75, None):
        with commands.render([], depth, clear=clear) as draws:
            cover(draws, writer, z=z)
    queue.submit(commands)
    assert texels(device, depth) == {0.25}


def test_stencil_masks_a_later_pass(device, queue, commands):
    def stencil(**fields):
        side = vk.VkStencilOpState(compareMask=255, writeMask=255, reference=7, **fields)
        state = vk.VkPipelineDepthStencilStateCreateInfo(
            stencilTestEnable=True, front=side, back=side
        )
        return pipeline(device, depth=D32_S8, pDepthStencilState=state)

    color, depth = attachment(device), attachment(device, D32_S8)
    with commands.render([], depth, clear=(1, 3)):
        pass
    with commands.render(color, depth) as draws:
        draws.vkCmdSetScissor(0, 1, [vk.VkRect2D((0, 0), (2, 4))])
        cover(draws, stencil(compareOp=vk.VK_COMPARE_OP_ALWAYS, passOp=vk.VK_STENCIL_OP_REPLACE))
    with commands.render(color, depth, clear={color: 0}) as draws:
        cover(draws, stencil(compareOp=vk.VK_COMPARE_OP_EQUAL), z=0.25)
    queue.submit(commands)
    assert texels(device, color) == {0, 0.25}
    assert texels(device, color, extent=(2, 4)) == {0.25}
    assert texels(device, depth, np.uint8, aspect=STENCIL) == {3, 7}


def test_several_colors_with_integer_formats(device, queue, commands):
    source = """layout(location = 0) out float a; layout(location = 1) out uint b;
    layout(location = 2) out int c; void main() { a = 0.5; b = 4000000000u; c = -3; }"""
    kinds = {FLOAT: np.float32, UINT: np.uint32, INT: np.int32}
    images = [attachment(device, format) for format in kinds]
    with commands.render(images) as draws:
        cover(draws, pipeline(device, source, color=list(kinds)))
    queue.submit(commands)
    found = [texels(device, image, kinds[image.format]) for image in images]
    assert found == [{0.5}, {4000000000}, {-3}]


def raw_clear(**fields):
    return vk.VkClearValue(color=vk.VkClearColorValue(**fields))


CLEARS = [  # of a float, an unsigned integer and a depth, which hold 9, 9 and 0.5 before
    (lambda *_: None, (9, 9, 0.5)),
    (lambda *_: False, (9, 9, 0.5)),
    (lambda *_: True, (0, 0, 1)),
    (lambda *_: 0, (0, 0, 1)),
    (lambda *_: (2.0, 0.0, 0.0, 1.0), (2, 2, 1)),
    (lambda *_: np.float32([2, 0, 0, 1]), (2, 2, 1)),
    (lambda *_: [(0.5,), (2**32 - 1, 0, 0, 0)], (0.5, 2**32 - 1, 1)),
    (lambda *_: [None, 3, 0.25], (9, 3, 0.25)),
    (lambda *_: [True, False, False], (0, 9, 0.5)),
    (lambda _, whole, depth: {whole: 4, depth: 0}, (9, 4, 0)),
    (lambda *_: [raw_clear(float32=[5] * 4), raw_clear(uint32=[6] * 4), None], (5, 6, 0.5)),
    (lambda _, __, depth: {depth: vk.VkClearDepthStencilValue(0.75, 0)}, (9, 9, 0.75)),
]


@pytest.mark.parametrize(("clear", "expected"), CLEARS)
def test_the_forms_of_clear(device, queue, clear, expected):
    real, whole, depth = (attachment(device, format) for format in (FLOAT, UINT, D32))
    commands = queue.begin()
    for value in [(9,), (9,), 0.5], clear(real, whole, depth):
        with commands.render([real, whole], depth, clear=value):
            pass
    queue.submit(commands)
    found = texels(device, real), texels(device, whole, np.uint32), texels(device, depth)
    assert found == tuple({each} for each in expected)


def test_each_level_is_drawn_from_the_one_before(device, queue, commands):
    image = attachment(device, levels=3, layers=2)
    add = pipeline(device, SAMPLE.replace(").r", ").r + 1"))
    with commands.render(image[0, 1], clear=5):
        pass
    for level in (1, 2):
        with commands.render(image[level, 1]) as draws:
            cover(draws, add, image[level - 1, 1])
    with commands.render(image[2], clear=8):  # both layers
        pass
    queue.submit(commands)
    found = [texels(device, image[level, layer]) for level in range(3) for layer in range(2)]
    assert found == [{0}, {5}, {0}, {6}, {8}, {8}]


def test_a_raw_call_writes_one_layer_of_depth_while_another_is_sampled(device, queue, commands):
    color, depth = attachment(device), attachment(device, D32, layers=2)
    value = vk.VkClearValue(depthStencil=vk.VkClearDepthStencilValue(0.25, 0))
    with commands.render([], depth, clear=0.75):
        pass
    with commands.render(color, depth[0, 0]) as draws:
        rect = vk.VkClearRect(vk.VkRect2D((0, 0), (4, 4)), 0, 1)
        vk.vkCmdClearAttachments(draws, 1, [vk.VkClearAttachment(DEPTH, 0, value)], 1, [rect])
        reader = pipeline(device, SAMPLE, depth=D32, pDepthStencilState=depth_test(writes=False))
        cover(draws, reader, depth[0, 1], z=0)
    queue.submit(commands)
    assert (texels(device, color), texels(device, depth[0, 0])) == ({0.75}, {0.25})


@pytest.mark.parametrize("samples", [1, 4])
def test_a_new_attachment_holds_zeros(device, queue, commands, samples):
    for format in (FLOAT, D32):  # leave other values in the memory
        old = attachment(device, format, samples=samples)
        with (first := queue.begin()).render(*([old] if format == FLOAT else [[], old]), clear=1):
            pass
        queue.submit(first).wait(10)
        old.destroy()
    drawn = [attachment(device, format, samples=samples) for format in (FLOAT, D32)]
    resolved = [attachment(device, format) for format in (FLOAT, D32)] if samples > 1 else None
    with commands.render(*drawn, resolve=resolved):
        pass
    queue.submit(commands)
    assert [texels(device, image) for image in resolved or drawn] == [{0}, {0}]


GEOMETRY = """layout(binding = 0) writeonly buffer V { vec2 v[]; };
layout(binding = 1) writeonly buffer I { uint i[]; };
layout(binding = 2) writeonly buffer A { uint a[]; };
void main() {
    v[1] = vec2(-1, -1); v[2] = vec2(3, -1); v[3] = vec2(-1, 3);
    i[0] = 1; i[1] = 2; i[2] = 3; a[0] = 3; a[1] = 1;
}"""


def begin_rendering(image):
    color = vk.VkRenderingAttachmentInfo(
        imageView=image.view, imageLayout=Use.COLOR_ATTACHMENT.layout
    )
    area = vk.VkRect2D((0, 0), image.extent)
    return vk.VkRenderingInfo(renderArea=area, layerCount=1, pColorAttachments=[color])


def set_viewport(commands):
    commands.vkCmdSetViewport(0, 1, [vk.VkViewport(0, 0, 4, 4, 0, 1)])
    commands.vkCmdSetScissor(0, 1, [vk.VkRect2D((0, 0), (4, 4))])


@pytest.mark.parametrize("on_compute", [False, True])
def test_a_dispatch_writes_vertices_indices_and_arguments(device, queue, commands, on_compute):
    vertices, indices, arguments = buffers = [Buffer(device, 32) for _ in range(3)]
    target, writer = attachment(device), device.compute.begin() if on_compute else commands
    writer.dispatch(ComputePipeline(device, glsl(GEOMETRY, "comp")), 1, *buffers)
    with commands.render(target) as draws:
        draws.bind(pipeline(device, vertex=FROM_BUFFER))
        draws.vkCmdBindVertexBuffers(0, 1, [vertices], [0])
        draws.vkCmdBindIndexBuffer(indices, 0, vk.VK_INDEX_TYPE_UINT32)
        draws.vkCmdDrawIndexedIndirect(arguments, 0, 1, 0)
    if on_compute:
        device.compute.submit(writer)
    queue.submit(commands)
    assert texels(device, target) == {0.5}


def test_storage_writes_in_passes(device, queue):
    counter, target, commands = Buffer(device, 4), attachment(device), queue.record()
    for _ in range(2):
        with commands.render(target) as draws:
            for _ in range(2):
                cover(draws, pipeline(device, COUNT), counter)
    for submits in (1, 2, 3):
        queue.submit(commands)
        assert texels(device, counter, np.uint32) == {64 * submits}


def test_a_loader_streams_into_a_table_while_frames_draw(device, queue):
    if "runtimeDescriptorArray" not in device.features:
        pytest.skip(f"{device.gpu_name} has no arrays without a size")
    source = fragment(
        "texelFetch(textures[nonuniformEXT(int(gl_FragCoord.y))], ivec2(0), 0).r",
        "#extension GL_EXT_nonuniform_qualifier : require\n"
        "layout(binding = 0) uniform sampler2D textures[];",
    )

    def texture(value):
        image = Image(device, (1, 1), FLOAT)
        submit(device.transfer, lambda commands: commands.upload(image, np.float32([value])))
        return image

    def load():
        for index in range(count):
            assert turns.acquire(timeout=60)
            table[0, index] = texture(index + 1)

    count, turns, shots = 70, threading.Semaphore(0), []
    shade, target = pipeline(device, source), attachment(device, extent=(1, count))
    table = DescriptorSet(shade, [texture(-1)] * count)
    loader = in_thread(load)
    for frame in range(count + 1):
        turns.release()
        if frame == count:
            loader.result(60)
        with (commands := queue.begin()).render(target) as draws:
            cover(draws, shade, table)
        shots.append(commands.download(target, into=np.empty(count, np.float32)))
        queue.submit(commands)
    rows = [shot.result(30).tolist() for shot in shots]
    loaded = [count - row.count(-1) for row in rows]
    assert rows == [[*range(1, n + 1), *[-1] * (count - n)] for n in loaded]
    assert loaded == sorted(loaded) and loaded[-1] == count


@pytest.mark.window
def test_a_recording_goes_with_any_frame_that_has_its_image(screen, surface):
    swapchain = Swapchain(screen, surface, usage=vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT)
    source = Image(screen, (1, 1), FLOAT)
    shade, recordings = pipeline(screen, SAMPLE, color=swapchain.format), {}
    for step in range(12):
        submit(screen.transfer, lambda c, step=step: c.upload(source, np.float32([step % 2])))
        with swapchain.frame() as frame:
            if frame.image not in recordings:
                recordings[frame.image] = screen.graphics.record()
                with recordings[frame.image].render(frame.image) as draws:
                    cover(draws, shade, source)
            shot = frame.commands.download(frame.image)
            frame.submit(recordings[frame.image])
        assert set(bytes(shot.result(30))) == {255 * (step % 2)}
    assert len(recordings) < 12


@pytest.mark.parametrize("how", ["method", "raw call", "bare handle", "declared"])
def test_raw_vertices_inside_the_block(device, queue, commands, how):
    vertices, target = Buffer(device, 24), attachment(device)
    commands.upload(vertices, CORNERS)
    with barriers(device) as seen, commands.render(target) as draws:
        draws.bind(pipeline(device, vertex=FROM_BUFFER))
        if how == "declared":
            draws.use(vertices, Use.VERTEX_READ)
        if how in ("method", "declared"):
            draws.vkCmdBindVertexBuffers(0, 1, [vertices.handle], [0])
            draws.vkCmdDraw(3, 1, 0, 0)
        else:
            raw = draws.handle if how == "bare handle" else draws
            vk.vkCmdBindVertexBuffers(raw, 0, 1, [vertices.handle], [0])
            vk.vkCmdDraw(raw, 3, 1, 0, 0)
    commands.upload(vertices, bytes(24))
    queue.submit(commands)
    assert seen and texels(device, target) == {0.5}


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("raw", [False, True])
def test_a_raw_pipeline_writes_depth(device, queue, commands, raw, declared):
    color, depth = attachment(device), attachment(device, D32)
    shade, vertices = pipeline(device, vertex=FROM_BUFFER, depth=D32), filled(device, CORNERS)
    with commands.render([], depth, clear=1):
        pass
    with commands.render(color, depth) as draws:
        if declared:
            draws.use([(color, Use.COLOR_ATTACHMENT), (depth, Use.DEPTH_ATTACHMENT)])
        if raw:
            vk.vkCmdBindPipeline(draws, 0, shade.handle)
        else:
            draws.vkCmdBindPipeline(0, shade.handle)
        draws.vkCmdBindVertexBuffers(0, 1, [vertices], [0])
        draws.vkCmdDraw(3, 1, 0, 0)
    queue.submit(commands)
    assert (texels(device, color), texels(device, depth)) == ({0.5}, {0})


@pytest.mark.parametrize("bound", ["before", "inside"])
@pytest.mark.parametrize("how", ["method", "raw call", "bare handle"])
def test_bind_in_a_pass_that_the_program_begins(device, queue, commands, how, bound):
    counter, source, target = Buffer(device, 4), Image(device, (1, 1), FLOAT), attachment(device)
    both = fragment(
        "texelFetch(map, ivec2(0), 0).r + min(atomicAdd(count, 1), 1)",
        "layout(binding = 0) uniform sampler2D map; layout(binding = 1) buffer C { uint count; };",
    )
    shade, raw = pipeline(device, both), commands.handle if how == "bare handle" else commands
    for value in (1, 2):
        commands.upload(source, np.float32([value]))
        commands.upload(counter, np.uint32([value]))
        commands.use(target, Use.COLOR_ATTACHMENT)
        if bound == "inside" or how == "bare handle":
            commands.use(source, Use.GRAPHICS_READ)
        if bound == "before":
            commands.bind(shade, source, counter, push=push(0))
        if how == "method":
            commands.vkCmdBeginRendering(begin_rendering(target))
        else:
            vk.vkCmdBeginRendering(raw, begin_rendering(target))
        set_viewport(commands)
        if bound == "inside":
            commands.bind(shade, source, counter, push=push(0))
        commands.vkCmdDraw(3, 1, 0, 0)
        if how == "method":
            commands.vkCmdEndRendering()
        else:
            vk.vkCmdEndRendering(raw)
    queue.submit(commands)
    assert (texels(device, target), texels(device, counter, np.uint32)) == ({3}, {18})


@pytest.mark.parametrize("end", ["dropped", "destroyed"])
def test_resources_end_inside_the_block(device, queue, end):
    target, commands = attachment(device), queue.begin()
    source, vertices = Image(device, (1, 1), FLOAT), filled(device, CORNERS)
    commands.upload(source, np.float32([7]))
    with commands.render(target, attachment(device, D32), clear=True) as draws:
        shade = pipeline(device, SAMPLE, FROM_BUFFER, depth=D32)
        objects = [shade, DescriptorSet(shade, source), source, vertices]
        draws.bind(*objects[:2])
        draws.vkCmdBindVertexBuffers(0, 1, [vertices], [0])
        del shade, source, vertices
        while objects:
            objects.pop().destroy() if end == "destroyed" else objects.pop()
        gc.collect()
        queue.submit().wait(10)
        queue.submit()
        draws.vkCmdDraw(3, 1, 0, 0)
    queue.submit().wait(10)
    queue.submit()
    queue.submit(commands)
    assert texels(device, target) == {7}


def test_an_attachment_is_destroyed_inside_the_block(device, queue):
    color, depth, commands = attachment(device), attachment(device, D32), queue.begin()
    with commands.render(color, depth, clear=True) as draws:
        depth.destroy()
        queue.submit().wait(10)
        queue.submit()
        cover(draws, pipeline(device, depth=D32))
    queue.submit(commands)
    assert texels(device, color) == {0.5}


@pytest.mark.parametrize("draws_again", [False, True])
def test_the_device_is_closed_inside_the_block(device, commands, draws_again):
    with pytest.raises(timeline.DestroyedObjectError):
        with commands.render(attachment(device)) as draws:
            cover(draws, pipeline(device))
            device.destroy()
            if draws_again:
                draws.vkCmdDraw(3, 1, 0, 0)


def test_the_srgb_twin_is_drawn_on(device, queue, commands):
    image, srgb = attachment(device, RGBA), vk.VK_FORMAT_R8G8B8A8_SRGB
    with commands.render(image.viewed_as(srgb)) as draws:
        cover(draws, pipeline(device, fragment("0.2, 0.2, 0.2, 0"), color=srgb))
    queue.submit(commands)
    assert texels(device, image, np.uint8) == {0, 124}


def test_one_set_serves_a_dispatch_and_the_draws_of_any_stage(device):
    block = "layout(binding = 0) buffer Shared { float number; };"
    reading = block.replace("buffer", "readonly buffer")
    double = ComputePipeline(device, glsl(f"{block} void main() {{ number *= 2; }}", "comp"))
    in_fragments = pipeline(device, fragment("number", reading))
    in_vertices = pipeline(device, vertex=reading + COVER.replace("value = z", "value = number"))
    shared, commands = DescriptorSet(double, None), device.graphics.begin()
    targets = [attachment(device) for _ in range(6)]
    for index, target in enumerate(targets):
        if index % 3 == 0:
            shared[0] = filled(device, np.float32([index + 1]))
        commands.dispatch(double, 1, shared)
        with commands.render(target) as draws:
            cover(draws, (in_fragments, in_vertices)[index % 2], shared)
    device.graphics.submit(commands)
    assert [texels(device, each) for each in targets] == [{2}, {4}, {8}, {8}, {16}, {32}]
