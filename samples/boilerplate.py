"""Shaders, pipelines, descriptor sets and passes: plain Vulkan, with nothing to synchronise.

The library's objects go into the binding's calls as they are. A struct that points to memory needs
a name here, since the binding frees that memory along with the struct's object.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from program import vk

import timeline

SHADERS = Path(__file__).parent / "shaders"
STAGES = {
    ".comp": vk.VK_SHADER_STAGE_COMPUTE_BIT,
    ".vert": vk.VK_SHADER_STAGE_VERTEX_BIT,
    ".frag": vk.VK_SHADER_STAGE_FRAGMENT_BIT,
}
STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
UNIFORM = vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
TEXTURE = vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER
RGBA = sum(getattr(vk, f"VK_COLOR_COMPONENT_{channel}_BIT") for channel in "RGBA")
PUSH_BYTES = 16


@contextmanager
def shader(device: timeline.Device, name: str) -> Iterator[Any]:
    """The stage of a pipeline that runs this file of `shaders/`."""
    code = (SHADERS / f"{name}.spv").read_bytes()
    info = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
    module = vk.vkCreateShaderModule(device, info, None)
    stage = STAGES[Path(name).suffix]
    try:
        yield vk.VkPipelineShaderStageCreateInfo(stage=stage, module=module, pName="main")
    finally:
        vk.vkDestroyShaderModule(device, module, None)


class DescriptorSet:
    """A set with a pool of its own. Destroy it once the GPU has finished with it."""

    def __init__(self, pipeline: "Pipeline", *resources: timeline.Buffer | timeline.Image) -> None:
        self.device = pipeline.device
        sizes = [vk.VkDescriptorPoolSize(kind, 1) for kind in pipeline.kinds]
        info = vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=sizes)
        self.pool = vk.vkCreateDescriptorPool(self.device, info, None)
        layouts = [pipeline.set_layout]
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=self.pool, pSetLayouts=layouts)
        self.handles = vk.vkAllocateDescriptorSets(self.device, info)
        for binding, (kind, resource) in enumerate(zip(pipeline.kinds, resources, strict=True)):
            if isinstance(resource, timeline.Image):
                layout = timeline.Use.GRAPHICS_READ.layout
                image = vk.VkDescriptorImageInfo(pipeline.sampler, resource.view, layout)
                self.write(binding, kind, pImageInfo=[image])
            else:
                whole = vk.VkDescriptorBufferInfo(resource, 0, resource.size)
                self.write(binding, kind, pBufferInfo=[whole])

    def write(self, binding: int, kind: int, **info: Any) -> None:
        write = vk.VkWriteDescriptorSet(
            dstSet=self.handles[0],
            dstBinding=binding,
            descriptorCount=1,
            descriptorType=kind,
            **info,
        )
        vk.vkUpdateDescriptorSets(self.device, 1, [write], 0, None)

    def destroy(self) -> None:
        vk.vkDestroyDescriptorPool(self.device, self.pool, None)


class Pipeline:
    """A pipeline with one descriptor set, whose bindings have the types in `kinds`."""

    bind_point: int
    handle: Any

    def __init__(self, queue: timeline.Queue, stages: int, kinds: Sequence[int]) -> None:
        self.queue, self.device = queue, queue.device
        self.stages, self.kinds = stages, kinds
        self.sets: list[DescriptorSet] = []
        bindings = [
            vk.VkDescriptorSetLayoutBinding(index, kind, 1, stages)
            for index, kind in enumerate(kinds)
        ]
        info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)
        self.set_layout = vk.vkCreateDescriptorSetLayout(self.device, info, None)
        info = vk.VkPipelineLayoutCreateInfo(
            pSetLayouts=[self.set_layout],
            pPushConstantRanges=[vk.VkPushConstantRange(stages, 0, PUSH_BYTES)],
        )
        self.layout = vk.vkCreatePipelineLayout(self.device, info, None)
        self.sampler = smooth_sampler(self.device) if TEXTURE in kinds else None

    def make_set(self, *resources: timeline.Buffer | timeline.Image) -> DescriptorSet:
        """One that is destroyed with the pipeline."""
        self.sets.append(DescriptorSet(self, *resources))
        return self.sets[-1]

    def bind(
        self, commands: timeline.CommandBuffer, resources: DescriptorSet, push: bytes = b""
    ) -> None:
        handles = resources.handles
        commands.vkCmdBindPipeline(self.bind_point, self.handle)
        commands.vkCmdBindDescriptorSets(self.bind_point, self.layout, 0, 1, handles, 0, None)
        if push:
            commands.vkCmdPushConstants(self.layout, self.stages, 0, len(push), push)

    def destroy(self) -> None:
        def free() -> None:
            for each in self.sets:
                each.destroy()
            vk.vkDestroySampler(self.device, self.sampler, None)
            vk.vkDestroyPipeline(self.device, self.handle, None)
            vk.vkDestroyPipelineLayout(self.device, self.layout, None)
            vk.vkDestroyDescriptorSetLayout(self.device, self.set_layout, None)

        self.device.defer(self.queue.last_point, free)


class ComputePipeline(Pipeline):
    """For the compute queue."""

    bind_point = vk.VK_PIPELINE_BIND_POINT_COMPUTE

    def __init__(self, device: timeline.Device, name: str, kinds: Sequence[int]) -> None:
        super().__init__(device.compute, vk.VK_SHADER_STAGE_COMPUTE_BIT, kinds)
        with shader(device, name) as stage:
            info = vk.VkComputePipelineCreateInfo(stage=stage, layout=self.layout)
            self.handle = vk.vkCreateComputePipelines(device, None, 1, [info], None)[0]


class GraphicsPipeline(Pipeline):
    """It draws triangles without a vertex buffer, which write depth if there is a depth format.

    With a `point_stride`, it draws points of so many bytes that begin with three `vec4`s. They are
    translucent, so they test depth without writing it, and blend with premultiplied alpha.
    """

    bind_point = vk.VK_PIPELINE_BIND_POINT_GRAPHICS

    def __init__(
        self,
        device: timeline.Device,
        names: tuple[str, str],
        kinds: Sequence[int],
        colour_format: int,
        depth_format: int = vk.VK_FORMAT_UNDEFINED,
        point_stride: int = 0,
    ) -> None:
        super().__init__(device.graphics, vk.VK_SHADER_STAGE_ALL_GRAPHICS, kinds)
        formats = vk.VkPipelineRenderingCreateInfo(
            pColorAttachmentFormats=[colour_format], depthAttachmentFormat=depth_format
        )
        states = fixed_states() | (
            point_states(point_stride) if point_stride else triangle_states()
        )
        with shader(device, names[0]) as vertex, shader(device, names[1]) as fragment:
            info = vk.VkGraphicsPipelineCreateInfo(
                pNext=formats, pStages=[vertex, fragment], layout=self.layout, **states
            )
            self.handle = vk.vkCreateGraphicsPipelines(device, None, 1, [info], None)[0]


def fixed_states() -> dict[str, Any]:
    dynamic = [vk.VK_DYNAMIC_STATE_VIEWPORT, vk.VK_DYNAMIC_STATE_SCISSOR]
    return {
        "pViewportState": vk.VkPipelineViewportStateCreateInfo(viewportCount=1, scissorCount=1),
        "pRasterizationState": vk.VkPipelineRasterizationStateCreateInfo(lineWidth=1.0),
        "pMultisampleState": vk.VkPipelineMultisampleStateCreateInfo(rasterizationSamples=1),
        "pDynamicState": vk.VkPipelineDynamicStateCreateInfo(pDynamicStates=dynamic),
    }


def triangle_states() -> dict[str, Any]:
    opaque = vk.VkPipelineColorBlendAttachmentState(colorWriteMask=RGBA)
    return {
        "pVertexInputState": vk.VkPipelineVertexInputStateCreateInfo(),
        "pInputAssemblyState": vk.VkPipelineInputAssemblyStateCreateInfo(
            topology=vk.VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST
        ),
        "pDepthStencilState": vk.VkPipelineDepthStencilStateCreateInfo(
            depthTestEnable=True, depthWriteEnable=True, depthCompareOp=vk.VK_COMPARE_OP_LESS
        ),
        "pColorBlendState": vk.VkPipelineColorBlendStateCreateInfo(pAttachments=[opaque]),
    }


def point_states(stride: int) -> dict[str, Any]:
    vec4 = vk.VK_FORMAT_R32G32B32A32_SFLOAT
    translucent = vk.VkPipelineColorBlendAttachmentState(
        blendEnable=True,
        srcColorBlendFactor=vk.VK_BLEND_FACTOR_ONE,
        dstColorBlendFactor=vk.VK_BLEND_FACTOR_ONE_MINUS_SRC_ALPHA,
        colorWriteMask=RGBA,
    )
    return {
        "pVertexInputState": vk.VkPipelineVertexInputStateCreateInfo(
            pVertexBindingDescriptions=[vk.VkVertexInputBindingDescription(0, stride)],
            pVertexAttributeDescriptions=[
                vk.VkVertexInputAttributeDescription(n, 0, vec4, 16 * n) for n in range(3)
            ],
        ),
        "pInputAssemblyState": vk.VkPipelineInputAssemblyStateCreateInfo(
            topology=vk.VK_PRIMITIVE_TOPOLOGY_POINT_LIST
        ),
        "pDepthStencilState": vk.VkPipelineDepthStencilStateCreateInfo(
            depthTestEnable=True, depthCompareOp=vk.VK_COMPARE_OP_LESS
        ),
        "pColorBlendState": vk.VkPipelineColorBlendStateCreateInfo(pAttachments=[translucent]),
    }


def smooth_sampler(device: timeline.Device) -> Any:
    info = vk.VkSamplerCreateInfo(
        magFilter=vk.VK_FILTER_LINEAR,
        minFilter=vk.VK_FILTER_LINEAR,
        mipmapMode=vk.VK_SAMPLER_MIPMAP_MODE_LINEAR,
        addressModeU=vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
        addressModeV=vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
        maxLod=vk.VK_LOD_CLAMP_NONE,
    )
    return vk.vkCreateSampler(device, info, None)


@contextmanager
def rendering(
    commands: timeline.CommandBuffer, colour: timeline.Image, depth: timeline.Image | None = None
) -> Iterator[None]:
    """A pass that clears the first level of `colour`, and draws on all of it."""
    area = vk.VkRect2D(extent=colour.extent)
    info = vk.VkRenderingInfo(
        renderArea=area,
        layerCount=1,
        pColorAttachments=[cleared(colour, timeline.Use.COLOR_ATTACHMENT, 0.0)],
        pDepthAttachment=depth and cleared(depth, timeline.Use.DEPTH_ATTACHMENT, 1.0),
    )
    commands.vkCmdBeginRendering(info)
    commands.vkCmdSetViewport(0, 1, vk.VkViewport(0, 0, *colour.extent, 0, 1))
    commands.vkCmdSetScissor(0, 1, area)
    yield
    commands.vkCmdEndRendering()


def cleared(image: timeline.Image, use: timeline.Use, value: float) -> Any:
    attachment = vk.VkRenderingAttachmentInfo(
        imageView=image.view_of(image.part(level=0)),
        imageLayout=use.layout,
        loadOp=vk.VK_ATTACHMENT_LOAD_OP_CLEAR,
        storeOp=vk.VK_ATTACHMENT_STORE_OP_STORE,
    )
    attachment.clearValue.color.float32 = [value] * 4  # a union, whose first float is the depth
    return attachment


def blit_from_level_above(
    commands: timeline.CommandBuffer, image: timeline.Image, level: int
) -> None:
    def whole(level: int) -> tuple[Any, ...]:
        width, height = (max(1, side >> level) for side in image.extent)
        return (image.aspects, level, 0, 1), [(0, 0, 0), (width, height, 1)]

    region = vk.ffi.new("VkImageBlit*", (*whole(level - 1), *whole(level)))
    source, target = timeline.Use.TRANSFER_READ.layout, timeline.Use.TRANSFER_WRITE.layout
    commands.vkCmdBlitImage(image, source, image, target, 1, region, vk.VK_FILTER_LINEAR)
