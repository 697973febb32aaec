"""Our side's pipelines, which are plain Vulkan. Each is destroyed with the given `ExitStack`."""

from pathlib import Path

import vulkan as vk

SHADERS = Path(__file__).parent / "shaders"


def create(device, stack, kind, info):
    handle = getattr(vk, f"vkCreate{kind}")(device, info, None)
    stack.callback(getattr(vk, f"vkDestroy{kind}"), device, handle, None)
    return handle


def shader_stage(device, stack, file, stage):
    code = (SHADERS / file).read_bytes()
    info = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
    module = create(device, stack, "ShaderModule", info)
    return vk.VkPipelineShaderStageCreateInfo(stage=stage, module=module, pName="main")


class CountPipeline:
    """count.comp, and the descriptor set that gives it one buffer."""

    def __init__(self, device, stack, buffer):
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        binding = vk.VkDescriptorSetLayoutBinding(0, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, stage)
        info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=[binding])
        set_layout = create(device, stack, "DescriptorSetLayout", info)
        info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[set_layout])
        self.layout = create(device, stack, "PipelineLayout", info)
        shader = shader_stage(device, stack, "count.comp.spv", stage)
        info = vk.VkComputePipelineCreateInfo(stage=shader, layout=self.layout)
        self.handle = vk.vkCreateComputePipelines(device, None, 1, [info], None)[0]
        stack.callback(vk.vkDestroyPipeline, device, self.handle, None)
        self.sets = descriptor_sets(device, stack, set_layout, buffer)


def descriptor_sets(device, stack, set_layout, buffer):
    kind = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
    info = vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=[vk.VkDescriptorPoolSize(kind, 1)])
    pool = create(device, stack, "DescriptorPool", info)
    info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[set_layout])
    sets = vk.vkAllocateDescriptorSets(device, info)
    whole = vk.VkDescriptorBufferInfo(buffer, 0, buffer.size)
    write = vk.VkWriteDescriptorSet(
        dstSet=sets[0], descriptorCount=1, descriptorType=kind, pBufferInfo=[whole]
    )
    vk.vkUpdateDescriptorSets(device, 1, [write], 0, None)
    return sets


class CellPipeline:
    """cell.vert and cell.frag, and the `VkRenderingInfo` of a pass that clears one image."""

    def __init__(self, device, stack, image):
        push = vk.VkPushConstantRange(vk.VK_SHADER_STAGE_VERTEX_BIT, 0, 4)
        info = vk.VkPipelineLayoutCreateInfo(pPushConstantRanges=[push])
        self.layout = create(device, stack, "PipelineLayout", info)
        area = vk.VkRect2D(extent=vk.VkExtent2D(*image.extent[:2]))
        self.handle = graphics_pipeline(device, stack, self.layout, image.format, area)
        attachment = vk.VkRenderingAttachmentInfo(
            imageView=image.view,
            imageLayout=vk.VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL,
            loadOp=vk.VK_ATTACHMENT_LOAD_OP_CLEAR,
            storeOp=vk.VK_ATTACHMENT_STORE_OP_STORE,
        )
        self.rendering = vk.VkRenderingInfo(
            renderArea=area, layerCount=1, pColorAttachments=[attachment]
        )


def graphics_pipeline(device, stack, layout, format, area):
    stages = [
        shader_stage(device, stack, "cell.vert.spv", vk.VK_SHADER_STAGE_VERTEX_BIT),
        shader_stage(device, stack, "cell.frag.spv", vk.VK_SHADER_STAGE_FRAGMENT_BIT),
    ]
    viewport = vk.VkViewport(0, 0, area.extent.width, area.extent.height, 0, 1)
    channels = sum(getattr(vk, f"VK_COLOR_COMPONENT_{channel}_BIT") for channel in "RGBA")
    blend = vk.VkPipelineColorBlendAttachmentState(colorWriteMask=channels)
    # Held here, since the binding does not keep a nested struct alive.
    states = {
        "pNext": vk.VkPipelineRenderingCreateInfo(pColorAttachmentFormats=[format]),
        "pVertexInputState": vk.VkPipelineVertexInputStateCreateInfo(),
        "pInputAssemblyState": vk.VkPipelineInputAssemblyStateCreateInfo(
            topology=vk.VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST
        ),
        "pViewportState": vk.VkPipelineViewportStateCreateInfo(
            pViewports=[viewport], pScissors=[area]
        ),
        "pRasterizationState": vk.VkPipelineRasterizationStateCreateInfo(lineWidth=1),
        "pMultisampleState": vk.VkPipelineMultisampleStateCreateInfo(
            rasterizationSamples=vk.VK_SAMPLE_COUNT_1_BIT
        ),
        "pColorBlendState": vk.VkPipelineColorBlendStateCreateInfo(pAttachments=[blend]),
    }
    info = vk.VkGraphicsPipelineCreateInfo(pStages=stages, layout=layout, **states)
    pipeline = vk.vkCreateGraphicsPipelines(device, None, 1, [info], None)[0]
    stack.callback(vk.vkDestroyPipeline, device, pipeline, None)
    return pipeline
