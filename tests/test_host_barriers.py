"""Every submit ends with a barrier to the host, whatever its last command buffer is."""

import pytest
import vulkan as vk
from helpers import intercepted
from raw_vulkan import Raw, barriers, between

import timeline
from timeline import Buffer, Use

HOST = Use.HOST_READ | Use.HOST_WRITE


@pytest.fixture
def ends_for_host(device):
    """For each submit, whether the last barrier of its last command buffer is such a barrier."""
    last, answers = {}, []

    def begin(real, commands, info):
        last.pop(commands, None)
        return real(commands, info)

    def barrier(real, commands, info):
        real(commands, info)
        last[commands] = seen[-1].memory

    def submit(real, queue, count, infos, fence):
        length = infos[0].commandBufferInfoCount
        handle = length and infos[0].pCommandBufferInfos[length - 1].commandBuffer
        wanted = between(Use.ANY, HOST), between(Use.ANY, Use.ANY | HOST)
        answers.append(last.get(handle) in wanted)
        return real(queue, count, infos, fence)

    with barriers(device, with_last=True) as seen:
        with intercepted(device, "vkCmdPipelineBarrier2", barrier):
            with intercepted(device, "vkBeginCommandBuffer", begin):
                with intercepted(device, "vkQueueSubmit2", submit):
                    yield answers


@pytest.mark.parametrize("role", ["graphics", "compute", "transfer"])
@pytest.mark.parametrize("traced", [False, True])
def test_seen_and_raw_writes(device, ends_for_host, role, traced, tmp_path):
    queue, buffer = getattr(device, role), Buffer(device, 4, mapped=True)
    trace = timeline.trace(device, tmp_path / "trace.json") if traced else None
    steps = [
        lambda commands: commands.vkCmdFillBuffer(buffer, 0, 4, 1),
        lambda commands: vk.vkCmdFillBuffer(commands, buffer, 0, 4, 2),
        lambda commands: commands.upload(buffer, bytes([3, 0, 0, 0])),
    ]
    for word, step in enumerate(steps, 1):
        step(commands := queue.begin())
        queue.submit(commands)
        with buffer.map(30) as view:
            assert view[0] == word
    assert ends_for_host == [True] * 3
    for each in (trace or buffer, buffer):
        each.destroy()


def test_a_recording_whose_place_in_the_submit_changes(queue, ends_for_host):
    first, second, twice = queue.record(), queue.record(), queue.record()
    for batch in ((first, second), (second, first), (first,), (second,), (twice, twice)):
        assert queue.submit(*batch).wait(30)
    assert ends_for_host == [True] * 5


def test_a_raw_command_buffer(device, queue, gate, ends_for_host):
    raw = Raw(device, gate)
    pool = raw.create("CommandPool", vk.VkCommandPoolCreateInfo(queueFamilyIndex=queue.family))
    info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
    commands = vk.vkAllocateCommandBuffers(device, info)[0]
    vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
    vk.vkEndCommandBuffer(commands)
    assert queue.submit(commands).wait(30) and ends_for_host == [True]


def test_an_empty_submit_covers_raw_submits_once_there_can_be_any(new_device):
    queue = new_device().graphics
    for expected in ([], [between(Use.ANY, HOST)]):
        with barriers(queue.device, with_last=True) as seen:
            assert queue.submit().wait(30)
        assert [each.memory for each in seen] == expected and queue.handle
