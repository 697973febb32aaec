"""The shaders of `operations.py`, and the raw pipelines and passes that run them.

An operation names a `Shader` and its resources, and calls `dispatch` or `render`. Only this file
knows that the pipelines are raw, and only this file calls `commands.use`.
"""

import functools
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import vulkan as vk
from raw_vulkan import create

from timeline import Use

SIDE = 16
STAGES = {
    "vert": vk.VK_SHADER_STAGE_VERTEX_BIT,
    "tesc": vk.VK_SHADER_STAGE_TESSELLATION_CONTROL_BIT,
    "tese": vk.VK_SHADER_STAGE_TESSELLATION_EVALUATION_BIT,
    "geom": vk.VK_SHADER_STAGE_GEOMETRY_BIT,
    "frag": vk.VK_SHADER_STAGE_FRAGMENT_BIT,
    "comp": vk.VK_SHADER_STAGE_COMPUTE_BIT,
}
FEATURES = [
    "drawIndirectCount",
    "drawIndirectFirstInstance",
    "fragmentStoresAndAtomics",
    "geometryShader",
    "tessellationShader",
    "vertexPipelineStoresAndAtomics",
]
ALL_STAGES = vk.VK_SHADER_STAGE_ALL
# What each stage declares and does so that one triangle reaches the next stage.
_FRAMES = {
    "vert": ("", "int n = gl_VertexIndex; gl_Position = vec4(ivec2(n, n / 2) % 2 * 4 - 1, 0, 1);"),
    "tesc": (
        "layout(vertices = 3) out;",
        "gl_TessLevelInner[0] = 1; for (int i = 0; i < 3; i++) gl_TessLevelOuter[i] = 1;",
    ),
    "tese": ("layout(triangles) in;", "gl_Position = vec4(gl_TessCoord, 1);"),
    "geom": (
        "layout(triangles) in; layout(triangle_strip, max_vertices = 3) out;",
        "for (int i = 0; i < 3; i++) { gl_Position = gl_in[i].gl_Position; EmitVertex(); }",
    ),
    "frag": ("", ""),
    "comp": ("layout(local_size_x = 1) in;", ""),
}


class Binding(NamedTuple):
    declaration: str
    descriptor: int
    in_compute: Use
    in_graphics: Use


_BUFFER, _IMAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE
_WRITES, _READS = (Use.COMPUTE_WRITE, Use.GRAPHICS_WRITE), (Use.COMPUTE_READ, Use.GRAPHICS_READ)
TARGET_BUFFER = Binding(") buffer Target { uint target[]; }", _BUFFER, *_WRITES)
TARGET_IMAGE = Binding(", r32ui) writeonly uniform uimage2D target", _IMAGE, *_WRITES)
STORAGE_BUFFER = Binding(") readonly buffer Source { uint source[]; }", _BUFFER, *_READS)
UNIFORM_BUFFER = Binding(
    ") uniform Source { uvec4 source[64]; }", vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, *_READS
)
STORAGE_IMAGE = Binding(
    ", r32ui) readonly uniform uimage2D source", _IMAGE, Use.COMPUTE_READ, Use.GRAPHICS_STORAGE_READ
)
SAMPLED_IMAGE = Binding(
    ") uniform utexture2D source",
    vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE,
    Use.COMPUTE_SAMPLED_READ,
    Use.GRAPHICS_READ,
)


class Shader(NamedTuple):
    """One stage does `body`, with the push constant `word`. The other stages only pass on."""

    stage: str
    body: str = ""
    bindings: tuple = ()
    variables: str = ""  # `in uint` is a vertex attribute, and `out uint` a colour attachment

    def source(self):
        layouts, ending = _FRAMES[self.stage]
        return "\n".join(
            [
                "#version 450",
                "#extension GL_EXT_samplerless_texture_functions : require",
                "layout(push_constant) uniform Push { uint word; };",
                layouts,
                f"layout(location = 0) {self.variables};" if self.variables else "",
                *(f"layout(binding = {i}{b.declaration};" for i, b in enumerate(self.bindings)),
                f"void main() {{ {self.body} {ending} }}",
            ]
        )

    def with_other_stages(self):
        others = {"comp": [], "tesc": ["vert", "tese"], "tese": ["vert", "tesc"], "vert": []}
        return [self, *map(Shader, others.get(self.stage, ["vert"]))]


@functools.cache
def glsl(source, stage):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "shader.spv")
        command = ["glslangValidator", "-V", "--stdin", "-S", stage, "-o", output]
        done = subprocess.run(command, input=source, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, f"{done.stdout}\n{source}"
        return output.read_bytes()


class Pipelines:
    """Makes each shader's pipeline once. `close()` it before the device, when all work is done."""

    def __init__(self, device):
        self._device = device.handle
        self._stack = ExitStack()
        self._create = functools.partial(create, self._stack, self._device)
        self._made = {}
        self._declared = set()  # command buffers, each with a resource
        self.close = self._stack.close
        bindings = TARGET_BUFFER, TARGET_IMAGE, UNIFORM_BUFFER, SAMPLED_IMAGE
        sizes = [vk.VkDescriptorPoolSize(binding.descriptor, 4) for binding in bindings]
        self._pool = self._create("DescriptorPool", maxSets=2, pPoolSizes=sizes)

    def end_pair(self):
        """The work of one writer and one reader has finished."""
        vk.vkResetDescriptorPool(self._device, self._pool, 0)
        self._declared.clear()

    def before_bind(self, commands, buffer, use):
        """A pass takes no barrier, so a buffer that was declared before it is declared again."""
        if (commands, buffer) in self._declared:
            commands.use(buffer, use)

    def dispatch(self, commands, shader, *resources, word=0, indirect=None):
        self._declare(commands, shader, resources)
        self._bind(commands, shader, resources, word)
        if indirect is None:
            commands.vkCmdDispatch(1, 1, 1)
        else:
            commands.vkCmdDispatchIndirect(indirect, 0)

    @contextmanager
    def render(self, commands, shader=None, *resources, word=0, target=None):
        """A pass on `target`, or on one pixel of no attachment. Gives what records the draws."""
        attachments = {}
        if shader:
            self._declare(commands, shader, resources)
        if target is not None:
            color = target.aspects == vk.VK_IMAGE_ASPECT_COLOR_BIT
            use = Use.COLOR_ATTACHMENT if color else Use.DEPTH_ATTACHMENT
            commands.use(target, use)
            info = vk.VkRenderingAttachmentInfo(imageView=target.view, imageLayout=use.layout)
            depth = target.aspects == vk.VK_IMAGE_ASPECT_DEPTH_BIT
            field = "pDepthAttachment" if depth else "pStencilAttachment"
            attachments = {"pColorAttachments": [info]} if color else {field: info}
        side = 1 if target is None else SIDE
        area = vk.VkRect2D((0, 0), (side, side))
        rendering = vk.VkRenderingInfo(renderArea=area, layerCount=1, **attachments)
        commands.vkCmdBeginRendering(rendering)
        if shader:
            self._bind(commands, shader, resources, word)
            commands.vkCmdSetViewport(0, 1, [vk.VkViewport(0, 0, side, side, 0, 1)])
            commands.vkCmdSetScissor(0, 1, [area])
        yield commands
        commands.vkCmdEndRendering()

    def _declare(self, commands, shader, resources):
        uses = [_use(shader, binding) for binding in shader.bindings]
        commands.use(list(zip(resources, uses, strict=True)))
        self._declared |= {(commands, resource) for resource in resources}

    def _bind(self, commands, shader, resources, word):
        if shader not in self._made:
            self._made[shader] = self._make(shader)
        pipeline, layout, set_layout = self._made[shader]
        point = vk.VK_PIPELINE_BIND_POINT_GRAPHICS
        if shader.stage == "comp":
            point = vk.VK_PIPELINE_BIND_POINT_COMPUTE
        commands.vkCmdBindPipeline(point, pipeline)
        commands.vkCmdPushConstants(layout, ALL_STAGES, 0, 4, np.array([word], np.uint32))
        if resources:
            sets = self._sets(shader, set_layout, resources)
            commands.vkCmdBindDescriptorSets(point, layout, 0, 1, sets, 0, None)

    def _sets(self, shader, set_layout, resources):
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=self._pool, pSetLayouts=[set_layout])
        sets = vk.vkAllocateDescriptorSets(self._device, info)
        for index, (binding, resource) in enumerate(zip(shader.bindings, resources, strict=True)):
            if binding.descriptor in (_BUFFER, UNIFORM_BUFFER.descriptor):
                what = {"pBufferInfo": [vk.VkDescriptorBufferInfo(resource, 0, resource.size)]}
            else:
                layout = _use(shader, binding).layout
                what = {"pImageInfo": [vk.VkDescriptorImageInfo(None, resource.view, layout)]}
            write = vk.VkWriteDescriptorSet(
                dstSet=sets[0],
                dstBinding=index,
                descriptorCount=1,
                descriptorType=binding.descriptor,
                **what,
            )
            vk.vkUpdateDescriptorSets(self._device, 1, [write], 0, None)
        return sets

    def _make(self, shader):
        bindings = [
            vk.VkDescriptorSetLayoutBinding(index, binding.descriptor, 1, STAGES[shader.stage])
            for index, binding in enumerate(shader.bindings)
        ]
        set_layout = self._create("DescriptorSetLayout", pBindings=bindings or None)
        push = vk.VkPushConstantRange(ALL_STAGES, 0, 4)
        layout = self._create(
            "PipelineLayout", pSetLayouts=[set_layout], pPushConstantRanges=[push]
        )
        stages = [self._stage(each) for each in shader.with_other_stages()]
        if shader.stage == "comp":
            info = vk.VkComputePipelineCreateInfo(stage=stages[0], layout=layout)
            pipeline = vk.vkCreateComputePipelines(self._device, None, 1, [info], None)[0]
        else:
            state = _graphics_state(shader)
            info = vk.VkGraphicsPipelineCreateInfo(pStages=stages, layout=layout, **state)
            pipeline = vk.vkCreateGraphicsPipelines(self._device, None, 1, [info], None)[0]
        self._stack.callback(vk.vkDestroyPipeline, self._device, pipeline, None)
        return pipeline, layout, set_layout

    def _stage(self, shader):
        code = glsl(shader.source(), shader.stage)
        module = self._create("ShaderModule", codeSize=len(code), pCode=code)
        stage = STAGES[shader.stage]
        return vk.VkPipelineShaderStageCreateInfo(stage=stage, module=module, pName="main")


def _use(shader, binding):
    return binding.in_compute if shader.stage == "comp" else binding.in_graphics


def _graphics_state(shader):
    vertex_input, formats, blending = {}, {}, {}
    if shader.variables.startswith("in"):
        attribute = vk.VkVertexInputAttributeDescription(0, 0, vk.VK_FORMAT_R32_UINT, 0)
        vertex_input = {
            "pVertexBindingDescriptions": [vk.VkVertexInputBindingDescription(0, 4, 0)],
            "pVertexAttributeDescriptions": [attribute],
        }
    if shader.variables.startswith("out"):
        formats = {"colorAttachmentCount": 1, "pColorAttachmentFormats": [vk.VK_FORMAT_R32_UINT]}
        blending = {"pAttachments": [vk.VkPipelineColorBlendAttachmentState(colorWriteMask=1)]}
    topology = vk.VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST
    if shader.stage in ("tesc", "tese"):
        topology = vk.VK_PRIMITIVE_TOPOLOGY_PATCH_LIST
    dynamic = [vk.VK_DYNAMIC_STATE_VIEWPORT, vk.VK_DYNAMIC_STATE_SCISSOR]
    return {
        "pNext": vk.VkPipelineRenderingCreateInfo(**formats),
        "pVertexInputState": vk.VkPipelineVertexInputStateCreateInfo(**vertex_input),
        "pInputAssemblyState": vk.VkPipelineInputAssemblyStateCreateInfo(topology=topology),
        "pTessellationState": vk.VkPipelineTessellationStateCreateInfo(patchControlPoints=3),
        "pViewportState": vk.VkPipelineViewportStateCreateInfo(viewportCount=1, scissorCount=1),
        "pRasterizationState": vk.VkPipelineRasterizationStateCreateInfo(
            rasterizerDiscardEnable=shader.stage != "frag", lineWidth=1
        ),
        "pMultisampleState": vk.VkPipelineMultisampleStateCreateInfo(rasterizationSamples=1),
        "pColorBlendState": vk.VkPipelineColorBlendStateCreateInfo(**blending),
        "pDynamicState": vk.VkPipelineDynamicStateCreateInfo(pDynamicStates=dynamic),
    }
