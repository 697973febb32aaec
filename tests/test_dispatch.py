"""Compute pipelines, with nothing declared."""

import struct

import numpy as np
import pytest
import vulkan as vk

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


def test_a_table_of_textures(device):
    if "runtimeDescriptorArray" not in device.features:
        pytest.skip(f"{device.gpu_name} has no arrays without a size")
    source = """#extension GL_EXT_nonuniform_qualifier : require
    layout(binding = 0) uniform sampler2D textures[]; layout(binding = 1) buffer O { float o[]; };
    void main() {
        uint i = gl_WorkGroupID.x; o[i] = texelFetch(textures[nonuniformEXT(i)], ivec2(0), 0).r;
    }"""

    def texture(value):
        image = Image(device, (1, 1), vk.VK_FORMAT_R32_SFLOAT)
        (commands := device.transfer.begin()).upload(image, np.float32([value]))
        device.transfer.submit(commands)
        return image

    pipeline, out = ComputePipeline(device, glsl(source, "comp")), Buffer(device, 400)
    model, results = list(range(100)), []
    table = DescriptorSet(pipeline, [texture(value) for value in model], out)
    for step in range(20):
        table[0, 5 * step] = texture(-step)
        model[5 * step] = -step
        (commands := device.compute.begin()).dispatch(pipeline, 100, table)
        results.append((commands.download(out, into=np.empty(100, np.float32)), model.copy()))
        device.compute.submit(commands).wait(step % 2)
    assert all(download.result(10).tolist() == expected for download, expected in results)
