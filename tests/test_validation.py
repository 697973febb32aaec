"""What `validation=True` reports about shaders: their hazards, and the text that they print."""

import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import raw_vulkan
import vulkan as vk
from helpers import eventually, fill, layer_version, words

from timeline import Buffer, DeadlockError, Device, TimelineSemaphore, UsageError, Use
from timeline._setup.instance import global_table

SHADERS = Path(__file__).parent / "shaders"
COMPUTE = vk.VK_PIPELINE_BIND_POINT_COMPUTE
STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
PRINTS_BEHIND_GATES = (1, 3, 296)


class Counter:
    """A buffer with one word, and a shader that adds one to it."""

    def __init__(self, device, shader):
        self.device, self.buffer, self.stack = device, Buffer(device, 4, name="count"), ExitStack()
        self.create = partial(raw_vulkan.create, self.stack, device)
        stage, code = vk.VK_SHADER_STAGE_COMPUTE_BIT, (SHADERS / f"{shader}.comp.spv").read_bytes()
        binding = vk.VkDescriptorSetLayoutBinding(0, STORAGE, 1, stage)
        set_layout = self.create("DescriptorSetLayout", pBindings=[binding])
        self.layout = self.create("PipelineLayout", pSetLayouts=[set_layout])
        module = self.create("ShaderModule", codeSize=len(code), pCode=code)
        entry = vk.VkPipelineShaderStageCreateInfo(stage=stage, module=module, pName="main")
        info = vk.VkComputePipelineCreateInfo(stage=entry, layout=self.layout)
        self.pipeline = vk.vkCreateComputePipelines(device, None, 1, [info], None)[0]
        self.stack.callback(vk.vkDestroyPipeline, device, self.pipeline, None)
        self.sets = self.descriptor_sets(set_layout)
        fill(device.compute, self.buffer, 0).wait()

    def descriptor_sets(self, set_layout):
        sizes = [vk.VkDescriptorPoolSize(STORAGE, 1)]
        pool = self.create("DescriptorPool", maxSets=1, pPoolSizes=sizes)
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[set_layout])
        sets = vk.vkAllocateDescriptorSets(self.device, info)
        whole = vk.VkDescriptorBufferInfo(self.buffer, 0, 4)
        write = vk.VkWriteDescriptorSet(
            dstSet=sets[0], descriptorCount=1, descriptorType=STORAGE, pBufferInfo=[whole]
        )
        vk.vkUpdateDescriptorSets(self.device, 1, [write], 0, None)
        return sets

    def increment(self):
        commands = self.device.compute.begin()
        commands.use(self.buffer, Use.COMPUTE_WRITE)
        commands.vkCmdBindPipeline(COMPUTE, self.pipeline)
        commands.vkCmdBindDescriptorSets(COMPUTE, self.layout, 0, 1, self.sets, 0, None)
        commands.vkCmdDispatch(1, 1, 1)
        return commands

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.device.wait_idle(10)
        self.stack.close()


@pytest.mark.parametrize("declared", [False, True])
def test_reading_what_a_shader_wrote_needs_a_barrier(device, messages, declared):
    with Counter(device, "increment") as counter, Buffer(device, 4) as copy:
        with counter.increment() as commands:
            if declared:
                commands.use(counter.buffer, Use.TRANSFER_READ)
            vk.vkCmdCopyBuffer(commands, counter.buffer, copy, 1, [vk.VkBufferCopy(0, 0, 4)])
    assert len(messages) == (not declared)
    assert all("READ-AFTER-WRITE" in message and "count" in message for message in messages)
    messages.clear()


@pytest.mark.isolated
def test_shaders_wait_behind_a_gate_and_their_submits_do_not(device, gate):
    with Counter(device, "increment") as counter:
        points = [device.compute.submit(counter.increment(), wait=gate.at(1)) for _ in range(20)]
        assert not points[0].reached
        gate.signal(1)
        assert words(counter.buffer) == {20}


COUNT = "layout(binding = 0) buffer Counter { uint count; };"
SHADERS_FOR_1_3 = {
    "local_size.comp": f"layout(local_size_x = 8) in; {COUNT} void main() {{ count = 1; }}",
    "atomic.comp": f"{COUNT} void main() {{ atomicAdd(count, 1); }}",
    "discard.frag": "void main() { discard; }",
    "demote.frag": "#extension GL_EXT_demote_to_helper_invocation : require\n"
    "void main() { demote; }",
    "zeroed.comp": "#extension GL_EXT_null_initializer : require\n"
    f"shared uint zero = {{}}; {COUNT} void main() {{ count = zero; }}",
    "memory_model.comp": "#pragma use_vulkan_memory_model\n"
    f"{COUNT} void main() {{ atomicAdd(count, 1); }}",
}


@pytest.mark.skipif(not shutil.which("glslangValidator"), reason="needs glslangValidator")
@pytest.mark.parametrize("name", SHADERS_FOR_1_3)
def test_a_shader_built_for_vulkan_1_3_is_valid(device, messages, tmp_path, name):
    (tmp_path / name).write_text(f"#version 460\n{SHADERS_FOR_1_3[name]}\n")
    command = ["glslangValidator", "--target-env", "vulkan1.3", name, "-o", "built.comp.spv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    if name.endswith(".comp"):  # some rules are checked only in a pipeline
        with Counter(device, tmp_path / "built") as counter:
            device.compute.submit(counter.increment())
            assert words(counter.buffer) == {0 if name == "zeroed.comp" else 1}
    else:
        code = (tmp_path / "built.comp.spv").read_bytes()
        info = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        vk.vkDestroyShaderModule(device, vk.vkCreateShaderModule(device, info, None), None)
    assert messages == []


def take_counts(messages, number):
    eventually(lambda: len(messages) >= number)  # the layer may have a thread of its own
    counts = [int(message.rsplit("the count is ", 1)[1].split()[0]) for message in messages]
    messages.clear()
    return counts


@pytest.mark.isolated
def test_what_a_shader_prints_reaches_the_logger(new_device, messages):
    device = new_device(validated=False, shader_printing=True)
    assert device.instance.validation and device.instance.shader_printing
    with Counter(device, "report") as counter:
        for _ in range(3):
            device.compute.submit(counter.increment())
    assert take_counts(messages, 3) == [1, 2, 3]


@pytest.mark.isolated
def test_a_shader_prints_once_its_gate_is_open(new_device, messages):
    if layer_version() < PRINTS_BEHIND_GATES:
        pytest.skip("this layer waits for the text inside the submit")
    device = new_device(validated=False, shader_printing=True)
    gate = TimelineSemaphore(device)
    with Counter(device, "report") as counter:
        for _ in range(3):
            device.compute.submit(counter.increment(), wait=gate.at(1))
        assert messages == []
        gate.signal(1)
    assert take_counts(messages, 3) == [1, 2, 3]
    with pytest.raises(DeadlockError):  # the layer's thread is none that could signal
        gate.at(2).wait()


@pytest.mark.isolated
def test_validation_alone_leaves_the_layers_printing_off(new_device, monkeypatch):
    def create(info, *rest):
        link = vk.ffi.cast("VkBaseInStructure*", info.pNext)
        while link.sType != vk.VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT:
            link = link.pNext
        asked = vk.ffi.cast("VkValidationFeaturesEXT*", link)
        checks.extend(asked.pEnabledValidationFeatures[0 : asked.enabledValidationFeatureCount])
        return real(info, *rest)

    checks, real = [], global_table().vkCreateInstance
    monkeypatch.setattr(global_table(), "vkCreateInstance", create)
    assert not new_device(validated=False, validation=True).instance.shader_printing
    assert checks == [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]


def test_a_device_cannot_add_printing_to_its_instance(instance):
    with pytest.raises(UsageError, match=r"Instance\(shader_printing=True\)"):
        Device(instance, shader_printing=True)
