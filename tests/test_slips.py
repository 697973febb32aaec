"""Ordinary slips get an error that names the cure, or a default that does what was meant."""

import computing
import numpy as np
import pytest
import vulkan as vk
from drawing import D32, attachment

from timeline import (
    Buffer,
    ComputePipeline,
    DescriptorSet,
    UsageTypeError,
    UsageValueError,
    Use,
    glsl,
)


def test_an_array_in_place_of_a_size(device, queue):
    array = np.zeros(4, np.float32)
    with pytest.raises(UsageTypeError, match=r"size must be an integer, not .*ndarray"):
        Buffer(device, array)
    with pytest.raises(UsageTypeError, match=r"size must be an integer, not .*ndarray"):
        queue.begin().download(Buffer(device, 16), array)


@pytest.mark.parametrize("push", [2, 2.0, (2,), [2]])
def test_python_numbers_as_push_constants(device, queue, push):
    source = "layout(push_constant) uniform Push { float x; }; void main() { x; }"
    with pytest.raises(UsageTypeError, match=r"struct\.pack"):
        queue.begin().dispatch(ComputePipeline(device, glsl(source, "comp")), 1, push=push)


def test_a_depth_image_in_place_of_the_color(device, queue):
    with pytest.raises(UsageValueError, match=r"render\(None, depth\)"):
        queue.begin().render(attachment(device, D32)).__enter__()


def test_a_vertex_buffer_with_no_list(device, queue):
    with pytest.raises(UsageTypeError, match="pBuffers must be a list"):
        queue.begin().vkCmdBindVertexBuffers(0, 1, Buffer(device, 16), [0])


def test_a_sampler_that_compares_does_so_as_the_depth_test_does(device):
    usual = device.sampler(compareEnable=True, compareOp=vk.VK_COMPARE_OP_LESS_OR_EQUAL)
    assert device.sampler(compareEnable=True) is usual
    assert device.sampler(compareEnable=True, compareOp=vk.VK_COMPARE_OP_NEVER) is not usual


def test_max_anisotropy_turns_anisotropy_on(device):
    if "samplerAnisotropy" not in device.features:
        pytest.skip("needs samplerAnisotropy")
    enabled = device.sampler(maxAnisotropy=4, anisotropyEnable=True)
    assert device.sampler(maxAnisotropy=4) is enabled
    assert device.sampler(maxAnisotropy=4, anisotropyEnable=False) is not enabled


@pytest.mark.parametrize(
    "copies",
    [[(0, 3, 4)], [(3, 0, 4)], [(0, 0, 1)], [(0, 4, 4), (7, 12, 1)], [(0, 8, 8), (1, 7, 1)]],
)
def test_a_copy_that_overlaps_itself(device, queue, copies):
    buffer, regions = Buffer(device, 16), [vk.VkBufferCopy(*each) for each in copies]
    with pytest.raises(UsageValueError, match="both reads and writes"):
        queue.begin().vkCmdCopyBuffer(buffer, buffer, len(regions), regions)


def test_a_copy_beside_itself(device, queue):
    buffer, commands = Buffer(device, 6), queue.begin()
    commands.upload(buffer, b"--ab--")
    regions = [vk.VkBufferCopy(2, 0, 2), vk.VkBufferCopy(2, 4, 2)]
    commands.vkCmdCopyBuffer(buffer, buffer, 2, regions)
    download = commands.download(buffer)
    queue.submit(commands)
    assert download.result() == b"ababab"


@pytest.mark.parametrize("kind", ["pipeline", "set"])
def test_a_pipeline_or_a_set_in_place_of_a_resource(device, queue, kind):
    buffer, pipeline = Buffer(device, 4), computing.giving(device, "", "1")
    given = pipeline if kind == "pipeline" else DescriptorSet(pipeline, buffer)
    commands, use = queue.begin(), Use.COMPUTE_READ
    for arguments in ((given, use), ([given], use), ([buffer, given], use), ([(given, use)],)):
        with pytest.raises(UsageTypeError, match="a Buffer or an Image"):
            commands.use(*arguments)
    with pytest.raises(TypeError):
        commands.vkCmdFillBuffer(given, 0, 4, 0)
    assert queue.submit(commands).wait(30)
