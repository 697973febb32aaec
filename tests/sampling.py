"""Each way to sample an image: a stage, and a way to bind. All copy a texel to a buffer's word."""

import functools
import struct
from itertools import product

import vulkan as vk
from drawing import UINT, attachment, glsl
from transitions import COMPUTE, GRAPHICS

from timeline import ComputePipeline, DescriptorSet, GraphicsPipeline, Image
from timeline._shaders.copies import LEAST_IN_A_TABLE

STAGES = ["comp", "vert", "frag"]
BINDS = ["plain", "set", "list", "table"]
WAYS = list(product(STAGES, BINDS))
SOURCE = """layout(push_constant) uniform Push {{ int word; }};
layout(set = 0, binding = 0) uniform usampler2DArray images{size};
layout(set = 1, binding = 0) buffer Out {{ uint words[]; }};
void main() {{ words[word] = texelFetch(images{index}, ivec3(0), 0).r; {rest} }}"""
POSITION = "gl_Position = vec4(gl_VertexIndex == 1 ? 3 : -1, gl_VertexIndex == 2 ? 3 : -1, 0, 1);"


class Sampling:
    def __init__(self, device, transitions):
        self._device = device
        self._transitions = transitions
        self._pipeline = functools.cache(self._make_pipeline)
        self._others = [
            Image(device, (1, 1), vk.VK_FORMAT_R32_UINT) for _ in range(LEAST_IN_A_TABLE - 1)
        ]
        self._target = attachment(device, UINT, (1, 1))

    def _make_pipeline(self, stage, is_array):
        size, index = (f"[{LEAST_IN_A_TABLE}]", "[0]") if is_array else ("", "")
        rest = POSITION if stage == "vert" else ""
        shaders = [glsl(SOURCE.format(size=size, index=index, rest=rest), stage)]
        if stage == "comp":
            return ComputePipeline(self._device, *shaders)
        if stage == "frag":
            shaders.append(glsl(f"void main() {{ {POSITION} }}", "vert"))
        return GraphicsPipeline(self._device, shaders, color=UINT)

    def record(self, commands, way, image, sets, buffer, word=0):
        """`sets` keeps the image's descriptor sets for later calls, in any stage."""
        stage, bind = way
        is_array = bind in ("list", "table")
        pipeline = self._pipeline(stage, is_array)
        given = [image, *self._others] if is_array else image
        if bind in ("set", "table"):
            given = sets[bind] = sets.get(bind) or DescriptorSet(pipeline, given)
        push = struct.pack("i", word)
        if stage == "comp":
            commands.dispatch(pipeline, 1, given, buffer, push=push)
        else:
            with commands.render(self._target, clear=True) as draws:
                draws.bind(pipeline, given, buffer, push=push)
                draws.vkCmdDraw(3, 1, 0, 0)
        self._transitions.note_read(commands, image, COMPUTE if stage == "comp" else GRAPHICS)

    def destroy(self):
        for image in (*self._others, self._target):
            image.destroy()
        self._pipeline.cache_clear()
