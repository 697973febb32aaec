"""Compute pipelines, with nothing declared."""

import struct

import numpy as np
import pytest
import vulkan as vk
from computing import (
    COPY,
    OUT,
    R32,
    STORAGE,
    floats,
    giving,
    need,
    pipeline,
    read,
    run,
    spirv,
    texture,
    upload,
    value_of,
)
from helpers import count_calls, live_handles
from raw_vulkan import submits

import timeline
from timeline import Buffer, ComputePipeline, DescriptorSet, GraphicsPipeline, Image, glsl

AXPY = """layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform Push { float a; };
void main() { uint i = gl_GlobalInvocationID.x; y[i] += a * x[i]; }"""


@pytest.mark.parametrize("form", ["resources", "set"])
def test_a_chain_of_dispatches_over_the_queues(device, form):
    axpy, data = ComputePipeline(device, glsl(AXPY, "comp")), np.arange(128, dtype=np.float32)
    x, y = Buffer(device, data.nbytes), Buffer(device, data.nbytes)
    given = (x, y) if form == "resources" else (DescriptorSet(axpy, x, y),)
    (commands := device.transfer.begin()).upload(x, data)
    device.transfer.submit(commands)
    for queue in (device.compute, device.graphics):
        commands = queue.begin()
        for _ in range(3):
            commands.dispatch(axpy, 2, *given, push=struct.pack("f", 2))
        queue.submit(commands)
    result = (commands := device.transfer.begin()).download(y, into=np.empty_like(data))
    device.transfer.submit(commands)
    assert (result.result(10) == 12 * data).all()


def test_a_shadow_map_is_drawn_and_then_sampled(device, queue):
    vertex = glsl(
        "void main() { int i = gl_VertexIndex;"
        "gl_Position = vec4(i == 1 ? 3 : -1, i == 2 ? 3 : -1, 0.25, 1); }",
        "vert",
    )
    fragment = glsl(
        "layout(binding = 0) uniform sampler2D map; layout(location = 0) out vec4 color;"
        "void main() { color = texelFetch(map, ivec2(0), 0); }",
        "frag",
    )
    depth, color = vk.VK_FORMAT_D32_SFLOAT, vk.VK_FORMAT_R32_SFLOAT
    shadow = Image(device, (4, 4), depth, usage=vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT)
    target = Image(device, (4, 4), color, usage=vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT)
    commands = queue.begin()
    with commands.render([], shadow, clear=1.0) as draws:
        draws.bind(GraphicsPipeline(device, [vertex], depth=depth))
        draws.vkCmdDraw(3, 1, 0, 0)
    with commands.render(target, clear=(0, 0, 0, 1)) as draws:
        draws.bind(GraphicsPipeline(device, [vertex, fragment], color=color), shadow)
        draws.vkCmdDraw(3, 1, 0, 0)
    result = commands.download(target, into=np.empty(16, np.float32))
    queue.submit(commands)
    assert result.result(10).tolist() == [0.25] * 16


ADD = """layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; }; layout(binding = 2) buffer C { float c[]; };
void main() { uint i = gl_WorkGroupID.x; c[i] = a[i] + b[i]; }"""
COUNT = OUT + "void main() { result.o[gl_WorkGroupID.x] += 1; }"


def test_one_buffer_in_several_bindings(device):
    add, x = pipeline(device, ADD), floats(device, 1, 2)
    for queue in (device.compute, device.graphics):
        commands = queue.begin()
        commands.dispatch(add, 2, x, x, x)
        commands.dispatch(add, 2, DescriptorSet(add, x, x, x))
        queue.submit(commands)
    assert read(x) == [16, 32]


def test_parts_of_one_arena(device):
    add, arena = pipeline(device, ADD), Buffer(device, 256 * 8)
    parts = [arena[start : start + 4] for start in range(0, arena.size, 256)]
    commands = device.compute.begin()
    for part in parts[:2]:
        commands.upload(part, np.float32([1]))
    for index in range(6):
        commands.dispatch(add, 1, *parts[index : index + 3])
    device.compute.submit(commands)
    assert read(arena)[::64] == [1, 1, 2, 3, 5, 8, 13, 21]


@pytest.mark.parametrize("apart", [False, True])
def test_indirect_arguments_that_a_shader_wrote(device, apart):
    source = "layout(binding = 0) buffer G { uvec3 g; }; void main() { g = uvec3(3, 1, 1); }"
    groups, counts = Buffer(device, 12), Buffer(device, 16)
    (commands := device.graphics.begin()).dispatch(pipeline(device, source), 1, groups)
    if apart:
        device.graphics.submit(commands)
        commands = device.compute.begin()
    commands.bind(pipeline(device, COUNT), counts)
    commands.vkCmdDispatchIndirect(groups, 0)
    commands.vkCmdDispatch(1, 1, 1)
    (device.compute if apart else device.graphics).submit(commands)
    assert read(counts) == [2, 1, 1, 0]


def test_a_uniform_buffer_and_push_constants(device):
    blocks = """layout(binding = 1) uniform U { float u; };
    layout(push_constant) uniform P { float p; layout(offset = 8) int q; };"""
    product = giving(device, blocks, "u * p * q")
    assert value_of(product, floats(device, 2), push=struct.pack("f4xi", 3, 5)) == 30
    assert value_of(product, floats(device, 1), push=np.array([(2, 0, 4)], "f4,f4,u4")) == 8


def test_texel_buffers(device):
    usage = (
        vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT | vk.VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT
    )
    buffer = floats(device, *range(128), usage=usage)
    store = """layout(binding = 0, r32f) uniform imageBuffer t;
    void main() { imageStore(t, 1, vec4(-7)); }"""
    run(pipeline(device, store), 1, buffer[256:])
    fetch = giving(device, "layout(binding = 1) uniform samplerBuffer t;", "texelFetch(t, 1).r")
    assert value_of(fetch, (buffer, R32)) == 1
    assert value_of(fetch, (buffer, vk.VK_FORMAT_R32G32_SFLOAT)) == 2
    assert value_of(fetch, (buffer[256:], R32)) == -7


@pytest.mark.parametrize("separate", [False, True])
def test_samplers_filter_and_wrap(device, separate):
    image = upload(Image(device, (2, 1), vk.VK_FORMAT_R8_UNORM), [0, 255], dtype=np.uint8)
    declared, sampled = "layout(binding = 1) uniform sampler2D t;", "t"
    if separate:
        declared = "layout(binding = 1) uniform texture2D t; layout(binding = 2) uniform sampler s;"
        sampled = "sampler2D(t, s)"
    sample = giving(device, declared, f"textureLod({sampled}, vec2(1.125, 0.5), 0).r")

    def with_sampler(**fields):
        pair = image, device.sampler(**fields)
        return value_of(sample, *(pair if separate else [pair]))

    assert with_sampler() == pytest.approx(0.25, abs=0.01)
    assert with_sampler(magFilter=vk.VK_FILTER_NEAREST, minFilter=vk.VK_FILTER_NEAREST) == 0
    assert with_sampler(addressModeU=vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE) == 1
    assert separate or value_of(sample, image) == with_sampler()


def test_equal_samplers_are_shared_even_at_the_limit(device):
    device._logical.limits.maxSamplerAllocationCount = 1
    assert device.sampler() is device.sampler(magFilter=vk.VK_FILTER_LINEAR)
    with pytest.raises(timeline.UsageValueError, match="at most 1"):
        device.sampler(maxLod=1)


@pytest.mark.parametrize(
    "fields",
    [{"magFilter": 9}, {"addressModeV": 5}, {"minLod": 2, "maxLod": 1}, {"mipLodBias": 1e6},
     {"filter": 0}, {"minFilter": None}, {"pNext": 3}],
)  # fmt: skip
def test_a_wrong_sampler_is_refused(device, fields):
    with pytest.raises(timeline.UsageError):
        device.sampler(**fields)


@pytest.mark.parametrize(
    ("kind", "lookup", "shape", "expected"),
    [
        ("samplerCube", "textureLod(t, vec3(0, -1, 0), 0)", {"layers": 6, "cube": True}, 3),
        ("sampler2DArray", "texelFetch(t, ivec3(0, 0, 4), 0)", {"layers": 6, "cube": True}, 4),
        ("sampler2DArray", "texelFetch(t, ivec3(0, 0, 5), 0)", {"layers": 6}, 5),
        ("sampler3D", "texelFetch(t, ivec3(0, 0, 2), 0)", {"extent": (1, 1, 6)}, 2),
    ],
)
def test_the_shader_decides_the_type_of_the_view(device, kind, lookup, shape, expected):
    image = upload(Image(device, **{"extent": (1, 1), **shape}, format=R32), range(6))
    sample = giving(device, f"layout(binding = 1) uniform {kind} t;", f"{lookup}.r")
    assert value_of(sample, image) == expected


def test_a_layer_is_a_2d_image_and_a_2d_image_is_an_array(device):
    layers = upload(Image(device, (1, 1), R32, layers=3), [4, 5, 6])
    flat = giving(
        device, "layout(binding = 1) uniform sampler2D t;", "texelFetch(t, ivec2(0), 0).r"
    )
    array = giving(
        device, "layout(binding = 1) uniform sampler2DArray t;", "texelFetch(t, ivec3(0), 0).r"
    )
    assert [value_of(flat, layers[0, n]) for n in range(3)] == [4, 5, 6]
    assert value_of(array, layers[0, 1:]) == 5 and value_of(array, texture(device, 9)) == 9


def test_a_multisampled_image(device, queue):
    usage = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT
    image = Image(device, (2, 2), vk.VK_FORMAT_R8G8B8A8_UNORM, samples=4, usage=usage)
    with (commands := queue.begin()).render(image, clear=(1, 0, 0, 0)):
        pass
    queue.submit(commands)
    fetch = giving(
        device, "layout(binding = 1) uniform sampler2DMS t;", "texelFetch(t, ivec2(1), 3).r"
    )
    assert value_of(fetch, image) == 1


@pytest.mark.parametrize("usage", [0, vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT])
def test_depth_is_read_and_compared(device, queue, usage):
    depth = upload(Image(device, (1, 1), vk.VK_FORMAT_D32_SFLOAT, usage=usage), [0.5], queue)
    fetch = giving(
        device, "layout(binding = 1) uniform sampler2D t;", "texelFetch(t, ivec2(0), 0).r"
    )
    compare = giving(
        device, "layout(binding = 1) uniform sampler2DShadow t;", "textureLod(t, vec3(0.25), 0)"
    )
    assert value_of(fetch, depth) == 0.5
    for operation, expected in ((vk.VK_COMPARE_OP_LESS, 1), (vk.VK_COMPARE_OP_GREATER, 0)):
        assert (
            value_of(compare, (depth, device.sampler(compareEnable=True, compareOp=operation)))
            == expected
        )


@pytest.mark.parametrize(
    ("declared", "load"),
    [
        ("layout(binding = 0, r32f) readonly uniform image2D a;", "imageLoad(a, p)"),
        ("layout(binding = 0) uniform sampler2D a;", "texelFetch(a, p, 0)"),
    ],
)
def test_each_level_is_made_from_the_one_before(device, declared, load):
    source = f"""{declared} layout(binding = 1, r32f) writeonly uniform image2D b;
    void main() {{ ivec2 p = ivec2(gl_WorkGroupID); imageStore(b, p, 2 * {load}); }}"""
    double, image = pipeline(device, source), Image(device, (8, 8), R32, levels=4, usage=STORAGE)
    upload(image, np.ones(64))
    commands = device.compute.begin()
    for level in range(3):
        commands.dispatch(double, (4 >> level, 4 >> level), image[level], image[level + 1])
    device.compute.submit(commands)
    found = [read(image[level], device.transfer) for level in range(4)]
    assert found == [[1] * 64, [2] * 16, [4] * 4, [8]]


def test_an_image_is_sampled_in_its_srgb_twin(device):
    plain, srgb = vk.VK_FORMAT_R8G8B8A8_UNORM, vk.VK_FORMAT_R8G8B8A8_SRGB
    fetch = giving(
        device, "layout(binding = 1) uniform sampler2D t;", "texelFetch(t, ivec2(0), 0).r"
    )
    for image in (Image(device, (1, 1), plain, usage=STORAGE), Image(device, (1, 1), srgb)):
        upload(image, [128] * 4, dtype=np.uint8)
        assert value_of(fetch, image.viewed_as(plain)) == pytest.approx(0.502, abs=0.002)
        assert value_of(fetch, image.viewed_as(srgb)[0]) == pytest.approx(0.216, abs=0.002)
        with pytest.raises(timeline.UsageValueError, match="twin"):
            image.viewed_as(R32)


def test_specialisation_constants(device):
    source = f"""{OUT} layout(local_size_x_id = 0) in;
    layout(constant_id = 3) const float SCALE = 1;
    layout(constant_id = 4) const bool FLIP = false;
    void main() {{ result.o[gl_LocalInvocationIndex] = FLIP ? -SCALE : SCALE; }}"""
    for constants, expected in (
        (None, [1, 0, 0]),
        ({0: 2, "SCALE": 2.5, "FLIP": True}, [-2.5, -2.5, 0]),
    ):
        run(made := pipeline(device, source, constants=constants), 1, out := Buffer(device, 12))
        assert read(out) == expected and made.local_size == (3 - expected.count(0), 1, 1)


def test_a_file_and_an_entry_point(device, tmp_path):
    (path := tmp_path / "count.spv").write_bytes(spirv(COUNT).replace(b"main", b"step"))
    run(count := ComputePipeline(device, path, entry="step"), 1, out := Buffer(device, 4))
    assert read(out) == [1] and count.name == "count"
    with pytest.raises(timeline.UsageValueError, match="'step'"):
        ComputePipeline(device, path, entry="main")


def test_no_groups_and_no_bindings(device):
    run(pipeline(device, "void main() {}"), (1, np.int64(2), 3))
    run(pipeline(device, COUNT), 0, out := Buffer(device, 4))
    assert read(out) == [0]


def test_a_recording_keeps_what_was_dropped(device):
    out, commands = floats(device, 0), device.compute.record()
    commands.dispatch(pipeline(device, ADD), 1, floats(device, 2), out, out)
    for _ in range(3):
        device.wait_idle()
        device.compute.submit(commands)
    assert read(out) == [6]


def test_what_is_bound_and_never_dispatched_may_go(device):
    count, out, commands = pipeline(device, COUNT), Buffer(device, 4), device.compute.begin()
    commands.bind(pipeline(device, COPY), Buffer(device, 4), unused := Buffer(device, 4))
    commands.dispatch(count, 1, out)
    unused.destroy()
    device.wait_idle()
    device.compute.submit(commands)
    assert read(out) == [1]


def test_what_is_bound_and_never_dispatched_lasts_while_the_submit_does(device, gate):
    fetch = giving(device, "layout(binding = 1) uniform sampler2D t;", "textureSize(t, 0).x")
    given = Buffer(device, 4), Image(device, (1, 1), R32)
    (commands := device.compute.begin()).bind(fetch, *given)
    device.compute.submit(commands, wait=gate.at(1))
    calls = count_calls(device)
    for each in given:
        each.destroy()
    assert not calls["vkDestroyImage"] + calls["vkDestroyBuffer"]
    gate.signal(1)
    device.wait_idle()
    assert calls["vkDestroyImage"] == 1


def test_raw_calls_between_binds(device, queue):
    count, raw, commands = pipeline(device, COUNT), Buffer(device, 8), queue.begin()
    commands.use(raw, timeline.Use.TRANSFER_WRITE)
    vk.vkCmdFillBuffer(commands, raw, 0, 8, 0x40000000)
    commands.bind(count, raw)
    vk.vkCmdDispatch(commands, 2, 1, 1)
    vk.vkCmdDispatch(commands, 1, 1, 1)
    other = pipeline(device, "void main() {}")
    vk.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, other)
    commands.vkCmdDispatch(1, 1, 1)
    commands.dispatch(count, 1, raw)
    queue.submit(commands)
    assert read(raw) == [5, 3]


def test_a_shader_writes_through_an_address(device):
    need(device, "bufferDeviceAddress")
    source = """#extension GL_EXT_buffer_reference : require
    layout(buffer_reference) buffer R { float v; }; layout(push_constant) uniform P { R r; };
    void main() { r.v += 1; }"""
    add, buffer = pipeline(device, source), floats(device, 10)
    commands = device.compute.begin()
    for _ in range(3):
        commands.dispatch(add, 1, push=struct.pack("Q", buffer.address))
    commands.dispatch(pipeline(device, COPY), 1, buffer, copy := Buffer(device, 4))
    device.compute.submit(commands)
    assert read(buffer) == read(copy) == [13]


def test_readers_on_two_queues_overlap(device, two_queues, gate):
    fetch = """layout(binding = 1) uniform sampler2D t;
    layout(binding = 2) readonly buffer B { float b; };"""
    add = giving(device, fetch, "texelFetch(t, ivec2(0), 0).r + b")
    shared, outs = (texture(device, 1), floats(device, 2)), [floats(device, 0) for _ in range(2)]
    assert value_of(add, *shared) == 3
    (held := device.graphics.begin()).dispatch(add, 1, outs[0], *shared)
    device.graphics.submit(held, wait=gate.at(1))
    with submits(device) as seen:
        assert run(add, 1, outs[1], *shared).wait(30)
    assert device.graphics.last_point not in seen[-1].waits
    gate.signal(1)
    assert read(outs[0]) == read(outs[1]) == [3]


def test_a_shader_that_overruns_leaves_its_neighbours_alone(device):
    need(device, "robustBufferAccess")
    buffers = [floats(device, *[7] * 64) for _ in range(3)]
    run(pipeline(device, COUNT), 1000, buffers[1])
    assert read(buffers[0]) == read(buffers[2]) == [7] * 64


def test_robust_access_can_be_turned_off(new_device):
    device = new_device(robust=False)
    assert not [name for name in device.features if name.startswith("robust")]
    run(pipeline(device, COUNT), 1, out := Buffer(device, 4))
    assert read(out) == [1]


def test_limits_are_plain_values(device):
    limits = device.limits
    device.destroy()
    assert {type(value) for value in vars(limits).values()} == {int, float, tuple}
    assert len(limits.maxComputeWorkGroupCount) == 3 and limits.maxPushConstantsSize >= 128


def test_an_adopted_device_that_lists_no_features(device):
    family = device.graphics.family
    queue = vk.vkGetDeviceQueue(device.handle, family, 0), family
    with timeline.Device.adopt(
        device.instance, device.physical_device, device.handle, graphics=queue
    ) as adopted:
        fetch = giving(
            adopted,
            "layout(binding = 1) uniform sampler2D t[2];",
            "texelFetch(t[1], ivec2(0), 0).r",
        )
        assert value_of(fetch, [texture(adopted, 1), texture(adopted, 2)]) == 2
        with pytest.raises(timeline.UsageValueError, match="element 0 of 't'"):
            value_of(fetch, [None, texture(adopted, 2)])
        with pytest.raises(timeline.UsageValueError, match="bufferDeviceAddress"):
            assert Buffer(adopted, 4).address


def test_closing_frees_every_handle(device):
    calls = count_calls(device)
    fetch = giving(
        device, "layout(binding = 1) uniform sampler2D t;", "texelFetch(t, ivec2(0), 0).r"
    )
    kept = DescriptorSet(fetch, out := Buffer(device, 4), texture(device, 4))
    run(fetch, 1, kept)
    assert read(out) == [value_of(fetch, texture(device, 4))]
    device.destroy()
    assert live_handles(calls) == {"Device": -1, "Semaphore": -len(device.queues)}
