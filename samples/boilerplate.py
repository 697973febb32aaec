"""Shaders, pipelines and descriptor sets: plain Vulkan, with nothing to synchronise.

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


class Pipeline:
    """A pipeline with one descriptor set, whose bindings have the types in `kinds`."""

    bind_point: int
    handle: Any

    def __init__(self, queue: timeline.Queue, stages: int, kinds: Sequence[int]) -> None:
        self.queue, self.device = queue, queue.device
        self.stages, self.kinds = stages, kinds
        self.pools: list[Any] = []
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

    def make_set(self, *resources: timeline.Buffer) -> Any:
        sizes = [vk.VkDescriptorPoolSize(kind, 1) for kind in self.kinds]
        info = vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=sizes)
        self.pools.append(vk.vkCreateDescriptorPool(self.device, info, None))
        info = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=self.pools[-1], pSetLayouts=[self.set_layout]
        )
        sets = vk.vkAllocateDescriptorSets(self.device, info)
        for index, (kind, buffer) in enumerate(zip(self.kinds, resources, strict=True)):
            write = vk.VkWriteDescriptorSet(
                dstSet=sets[0],
                dstBinding=index,
                descriptorCount=1,
                descriptorType=kind,
                pBufferInfo=[vk.VkDescriptorBufferInfo(buffer, 0, buffer.size)],
            )
            vk.vkUpdateDescriptorSets(self.device, 1, [write], 0, None)
        return sets

    def bind(self, commands: timeline.CommandBuffer, sets: Any, push: bytes = b"") -> None:
        commands.vkCmdBindPipeline(self.bind_point, self.handle)
        commands.vkCmdBindDescriptorSets(self.bind_point, self.layout, 0, 1, sets, 0, None)
        if push:
            commands.vkCmdPushConstants(self.layout, self.stages, 0, len(push), push)

    def destroy(self) -> None:
        def free() -> None:
            for pool in self.pools:
                vk.vkDestroyDescriptorPool(self.device, pool, None)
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
