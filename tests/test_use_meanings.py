"""Each `Use` covers all that its description promises. The validation layer is the judge."""

import pytest
import vulkan as vk
from raw_vulkan import Raw, barriers

from timeline import Image, Use

RGBA, DEPTH = vk.VK_FORMAT_R8G8B8A8_UNORM, vk.VK_FORMAT_D32_SFLOAT


def test_a_depth_resolve_is_covered_by_the_attachment_use(device, queue):
    usage, use = vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT, Use.DEPTH_ATTACHMENT
    many, one = (Image(device, (2, 2), DEPTH, usage=usage, samples=count) for count in (4, 1))
    commands = queue.begin()
    commands.use([many, one], use, discard=True)
    attachment = vk.VkRenderingAttachmentInfo(
        imageView=many.view,
        imageLayout=use.layout,
        resolveMode=1,  # VK_RESOLVE_MODE_SAMPLE_ZERO_BIT
        resolveImageView=one.view,
        resolveImageLayout=use.layout,
        loadOp=vk.VK_ATTACHMENT_LOAD_OP_CLEAR,
        clearValue=vk.VkClearValue(depthStencil=(0.25, 0)),
    )
    area = vk.VkRect2D(extent=(2, 2))
    commands.vkCmdBeginRendering(
        vk.VkRenderingInfo(renderArea=area, layerCount=1, pDepthAttachment=attachment)
    )
    commands.vkCmdEndRendering()
    download = commands.download(one)
    queue.submit(commands)
    assert memoryview(download.result(10)).cast("f").tolist() == [0.25] * 4


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (Use.COMPUTE_WRITE, Use.COMPUTE_READ),
        (Use.GRAPHICS_WRITE, Use.GRAPHICS_STORAGE_READ),
        (Use.DEPTH_ATTACHMENT, Use.DEPTH_READ),
    ],
)
def test_a_write_may_read_too(write, read):
    assert not read.access & ~write.access and not read.stages & ~write.stages
    assert Use.GRAPHICS_WRITE.access & vk.VK_ACCESS_2_UNIFORM_READ_BIT


def test_a_storage_image_that_a_draw_reads_is_in_a_layout_for_its_descriptor(device, gate):
    image = Image(device, (1, 1), RGBA, usage=vk.VK_IMAGE_USAGE_STORAGE_BIT)
    raw, kind = Raw(device, gate), vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE
    binding = vk.VkDescriptorSetLayoutBinding(0, kind, 1, vk.VK_SHADER_STAGE_FRAGMENT_BIT)
    layout = raw.create(
        "DescriptorSetLayout", vk.VkDescriptorSetLayoutCreateInfo(pBindings=[binding])
    )
    sizes = [vk.VkDescriptorPoolSize(kind, 1)]
    pool = raw.create("DescriptorPool", vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=sizes))
    sets = vk.vkAllocateDescriptorSets(
        device, vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[layout])
    )
    use = Use.GRAPHICS_STORAGE_READ
    info = vk.VkDescriptorImageInfo(imageView=image.view, imageLayout=use.layout)
    write = vk.VkWriteDescriptorSet(
        dstSet=sets[0], descriptorCount=1, descriptorType=kind, pImageInfo=[info]
    )
    vk.vkUpdateDescriptorSets(device, 1, [write], 0, None)
    device.graphics.begin().use(image, use)
    assert use.layout == vk.VK_IMAGE_LAYOUT_GENERAL


def test_two_queues_sample_one_texture_at_once(two_queues, device, gate):
    def sample(queue, use, **links):
        (commands := queue.begin()).use(texture, use)
        return queue.submit(commands, **links)

    texture = Image(device, (1, 1), RGBA)
    sample(device.graphics, Use.GRAPHICS_READ)
    with barriers(device) as seen:
        held = sample(device.graphics, Use.GRAPHICS_READ, wait=gate.at(1))
        assert sample(device.compute, Use.COMPUTE_SAMPLED_READ).wait(30) and not held.reached
    assert not seen
