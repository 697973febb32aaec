"""What a program makes with plain Vulkan, and a view of what the library gives the driver."""

from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import vulkan as vk
from helpers import ROOT, intercepted

from timeline import Use
from timeline._driver.binding import address

TRANSFERS = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT


def create_from(stack, device, kind, info):
    """A `Vk{kind}`, which is destroyed when the `ExitStack` closes."""
    handle = getattr(vk, f"vkCreate{kind}")(device, info, None)
    stack.callback(getattr(vk, f"vkDestroy{kind}"), device, handle, None)
    return handle


def create(stack, device, kind, **fields):
    return create_from(stack, device, kind, getattr(vk, f"Vk{kind}CreateInfo")(**fields))


class Raw:
    """Makes raw objects. They are destroyed when the device is, after its last work."""

    def __init__(self, device, gate):
        self.device = device
        self._handle = device.handle
        self._stack = ExitStack()
        self._pipeline = None
        device.defer(gate.at(1 << 30), self._stack.close)

    def create(self, kind, info):
        return create_from(self._stack, self._handle, kind, info)

    def buffer(self, size, usage=TRANSFERS):
        """It is exclusive, as is an image."""
        return self._bound("Buffer", vk.VkBufferCreateInfo(size=size, usage=usage))

    def image(self, extent, format, usage=TRANSFERS, levels=1, layers=1):
        info = vk.VkImageCreateInfo(
            imageType=vk.VK_IMAGE_TYPE_2D,
            format=format,
            extent=vk.VkExtent3D(*extent, 1),
            mipLevels=levels,
            arrayLayers=layers,
            samples=1,
            usage=usage,
        )
        return self._bound("Image", info)

    def _bound(self, kind, info):
        handle = self.create(kind, info)
        needs = getattr(vk, f"vkGet{kind}MemoryRequirements")(self._handle, handle)
        index = next(i for i in range(32) if needs.memoryTypeBits >> i & 1)
        info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=index)
        memory = vk.vkAllocateMemory(self._handle, info, None)
        self._stack.callback(vk.vkFreeMemory, self._handle, memory, None)
        getattr(vk, f"vkBind{kind}Memory")(self._handle, handle, memory, 0)
        return handle

    def scramble(self, commands, buffer, steps=1):
        """Record the stream sample's shader, which does to a buffer what `scrambled` does."""
        layout = self.bind_scramble(commands, buffer)
        push = np.array([buffer.size // 4, steps], np.uint32)
        commands.vkCmdPushConstants(layout, COMPUTE, 0, 8, push)
        commands.vkCmdDispatch(min(1024, buffer.size // 1024 + 1), 1, 1)

    def bind_scramble(self, commands, buffer):
        """Returns the pipeline's layout."""
        self._pipeline = self._pipeline or self._make_pipeline()
        pipeline, layout, set_layout = self._pipeline
        sets = self._sets(set_layout, buffer)
        point = vk.VK_PIPELINE_BIND_POINT_COMPUTE
        commands.vkCmdBindPipeline(point, pipeline)
        commands.vkCmdBindDescriptorSets(point, layout, 0, 1, sets, 0, None)
        return layout

    def _make_pipeline(self):
        binding = vk.VkDescriptorSetLayoutBinding(0, STORAGE, 1, COMPUTE)
        info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=[binding])
        set_layout = self.create("DescriptorSetLayout", info)
        push = vk.VkPushConstantRange(COMPUTE, 0, 8)
        info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[set_layout], pPushConstantRanges=[push])
        layout = self.create("PipelineLayout", info)
        code = (ROOT / "samples/shaders/scramble.comp.spv").read_bytes()
        info = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        module = self.create("ShaderModule", info)
        stage = vk.VkPipelineShaderStageCreateInfo(stage=COMPUTE, module=module, pName="main")
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
        pipeline = vk.vkCreateComputePipelines(self._handle, None, 1, [info], None)[0]
        self._stack.callback(vk.vkDestroyPipeline, self._handle, pipeline, None)
        return pipeline, layout, set_layout

    def _sets(self, set_layout, buffer):
        size = vk.VkDescriptorPoolSize(STORAGE, 1)
        info = vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=[size])
        pool = self.create("DescriptorPool", info)
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[set_layout])
        sets = vk.vkAllocateDescriptorSets(self._handle, info)
        whole = vk.VkDescriptorBufferInfo(buffer, 0, buffer.size)
        write = vk.VkWriteDescriptorSet(
            dstSet=sets[0], descriptorCount=1, descriptorType=STORAGE, pBufferInfo=[whole]
        )
        vk.vkUpdateDescriptorSets(self._handle, 1, [write], 0, None)
        return sets


def scrambled(words, steps=1):
    for _ in range(steps):
        words = words * np.uint32(1664525) + np.uint32(1013904223)
    return words


def let_run(point):
    """Wait for a queue's point, unless it is behind a gate. Says whether it was reached."""
    timeline = point.semaphore._inner
    return not timeline.logical.order.held_back(timeline, point.value) and point.wait(30)


class Barrier(NamedTuple):
    """One `vkCmdPipelineBarrier2`."""

    memory: list  # the source's stages and accesses, then the target's
    layouts: list  # for each image barrier: old, new, and its range
    families: list  # for each buffer or image barrier that transfers ownership: from, and to


@contextmanager
def barriers(device, with_last=False):
    """Gives a list of those that are recorded, by default less the barrier that ends a submit."""
    seen = []

    def spy(real, commands, info):
        memory = [info.pMemoryBarriers[i] for i in range(info.memoryBarrierCount)]
        images = [info.pImageMemoryBarriers[i] for i in range(info.imageMemoryBarrierCount)]
        buffers = [info.pBufferMemoryBarriers[i] for i in range(info.bufferMemoryBarrierCount)]
        pairs = [(b.srcQueueFamilyIndex, b.dstQueueFamilyIndex) for b in images + buffers]
        seen.append(
            Barrier(
                [
                    (b.srcStageMask, b.srcAccessMask, b.dstStageMask, b.dstAccessMask)
                    for b in memory
                ],
                [(b.oldLayout, b.newLayout, fields_of(b.subresourceRange)) for b in images],
                [(source, target) for source, target in pairs if source != target],
            )
        )
        if not with_last and seen[-1].memory == between(Use.ANY, Use.HOST_READ | Use.HOST_WRITE):
            seen.pop()
        real(commands, info)

    with intercepted(device, "vkCmdPipelineBarrier2", spy):
        yield seen


def between(source, target):
    """The `memory` of a barrier between two uses."""
    return [(source.stages, source.access, target.stages, target.access)]


def fields_of(part):
    return part.aspectMask, part.baseMipLevel, part.levelCount, part.baseArrayLayer, part.layerCount


class Submit(NamedTuple):
    """One `vkQueueSubmit2`."""

    queue: object
    command_buffers: int
    waits: list  # points of queues


@contextmanager
def submits(device):
    """Gives a list of those that reach the driver."""
    seen = []
    queues = {address(queue.handle): queue for queue in device.queues}
    timelines = {address(queue._timeline.handle): queue._semaphore for queue in device.queues}

    def spy(real, queue, count, infos, fence):
        batches = [infos[i] for i in range(count)]
        waits = [b.pWaitSemaphoreInfos[i] for b in batches for i in range(b.waitSemaphoreInfoCount)]
        waits = [(timelines.get(address(wait.semaphore)), wait.value) for wait in waits]
        points = [semaphore.at(value) for semaphore, value in waits if semaphore]
        command_buffers = sum(batch.commandBufferInfoCount for batch in batches)
        seen.append(Submit(queues[address(queue)], command_buffers, points))
        return real(queue, count, infos, fence)

    with intercepted(device, "vkQueueSubmit2", spy):
        yield seen


FULL = between(Use.ANY, Use.ANY)
