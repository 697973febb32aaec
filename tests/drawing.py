"""Small shaders and images for the tests of passes. Each draw covers its whole image."""

import functools
import struct

import numpy as np
import vulkan as vk
from recorded import contents, submit

import timeline
from timeline import Buffer, GraphicsPipeline, Image

FLOAT, UINT, INT = vk.VK_FORMAT_R32_SFLOAT, vk.VK_FORMAT_R32_UINT, vk.VK_FORMAT_R32_SINT
RGBA, D32 = vk.VK_FORMAT_R8G8B8A8_UNORM, vk.VK_FORMAT_D32_SFLOAT
D32_S8 = vk.VK_FORMAT_D32_SFLOAT_S8_UINT
CORNERS = np.float32([-1, -1, 3, -1, -1, 3])
glsl = functools.cache(timeline.glsl)

COVER = """layout(push_constant) uniform Push { float z; };
layout(location = 0) out float value;
void main() {
    int i = gl_VertexIndex; value = z;
    gl_Position = vec4(i == 1 ? 3 : -1, i == 2 ? 3 : -1, z, 1);
}"""
FROM_BUFFER = """layout(location = 0) in vec2 corner; layout(location = 0) out float value;
void main() { value = 0.5; gl_Position = vec4(corner, 0, 1); }"""
_ENDS = "layout(location = 0) flat in float value; layout(location = 0) out vec4 color;"


def fragment(expression="value", declarations=""):
    return f"{declarations}\n{_ENDS} void main() {{ color = vec4({expression}); }}"


SAMPLE = fragment("texelFetch(map, ivec2(0), 0).r", "layout(binding = 0) uniform sampler2D map;")
COUNT = fragment("atomicAdd(count, 1)", "layout(binding = 0) buffer Counter { uint count; } ;")


def pipeline(device, shading=None, vertex=COVER, color=FLOAT, **state):
    """With no colour and no `shading`, it has no fragment shader."""
    shading = shading or (color and fragment())
    shaders = [glsl(vertex, "vert"), *([glsl(shading, "frag")] if shading else [])]
    return GraphicsPipeline(device, shaders, color=color, **state)


def depth_test(writes):
    return vk.VkPipelineDepthStencilStateCreateInfo(
        depthTestEnable=True, depthWriteEnable=writes, depthCompareOp=vk.VK_COMPARE_OP_LESS_OR_EQUAL
    )


def attachment(device, format=FLOAT, extent=(4, 4), **options):
    usage = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT
    if format in (D32, D32_S8):
        usage = vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT
    return Image(device, extent, format, usage=usage, **options)


def filled(device, data):
    buffer = Buffer(device, data.nbytes)
    submit(device.transfer, lambda commands: commands.upload(buffer, data))
    return buffer


def push(z):
    return struct.pack("f", z)


def cover(draws, drawn_with, *given, z=0.5):
    draws.bind(drawn_with, *given, push=push(z))
    draws.vkCmdDraw(3, 1, 0, 0)


def texels(device, resource, kind=np.float32, **where):
    """The different values in it. Depth and stencil can be copied only on a graphics queue."""
    image = getattr(resource, "image", resource)
    queue = device.transfer if getattr(image, "aspects", 1) == 1 else device.graphics
    return set(np.frombuffer(contents(queue, resource, **where), kind).tolist())


def drawn(made, *given, push=b"", vertices=None):
    """The values that three vertices leave in a cleared image of floats."""
    target, commands = attachment(made.device), made.device.graphics.begin()
    with commands.render(target, clear=True) as draws:
        draws.bind(made, *given, push=push)
        if vertices is not None:
            draws.vkCmdBindVertexBuffers(0, 1, [filled(made.device, vertices)], [0])
        draws.vkCmdDraw(3, 1, 0, 0)
    made.device.graphics.submit(commands)
    return texels(made.device, target)


def vertex_input(stride, *attributes, rate=0):
    """Each attribute is a location, a format and an offset, in binding 0."""
    return vk.VkPipelineVertexInputStateCreateInfo(
        pVertexBindingDescriptions=[(0, stride, rate)],
        pVertexAttributeDescriptions=[(at, 0, format, offset) for at, format, offset in attributes],
    )
