"""A pass that is suspended in one command buffer and resumed in the next of the same submit."""

import computing
import numpy as np
import pytest
import vulkan as vk
from drawing import CORNERS, FLOAT, FROM_BUFFER, SAMPLE, attachment, pipeline, texels
from helpers import intercepted, layer_version
from recorded import submit

import timeline
from timeline import Buffer, Image, Use

SUSPENDING, RESUMING = vk.VK_RENDERING_SUSPENDING_BIT, vk.VK_RENDERING_RESUMING_BIT


def begin(commands, image, flags):
    layout, area = Use.COLOR_ATTACHMENT.layout, vk.VkRect2D((0, 0), image.extent)
    color = vk.VkRenderingAttachmentInfo(imageView=image.view, imageLayout=layout)
    commands.vkCmdBeginRendering(
        vk.VkRenderingInfo(flags=flags, renderArea=area, layerCount=1, pColorAttachments=[color])
    )


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("middles", [0, 1])
def test_nothing_stands_between_the_halves(device, queue, middles, traced, tmp_path):
    if middles and layer_version() <= (1, 3, 239):
        pytest.skip("this layer loses a pass that one command buffer both resumes and suspends")
    target, source, vertices = attachment(device), Image(device, (1, 1), FLOAT), Buffer(device, 24)
    submit(device.transfer, lambda commands: commands.upload(source, np.float32([7])))
    trace = timeline.trace(device, tmp_path / "trace.json") if traced else None
    first, *_, last = batch = [queue.begin() for _ in range(2 + middles)]
    first.upload(vertices, CORNERS)
    first.dispatch(timeline.ComputePipeline(device, timeline.glsl("void main() {}", "comp")), 1)
    early = first.download(vertices)
    for commands in batch:
        commands.use(target, Use.COLOR_ATTACHMENT)
        begin(
            commands,
            target,
            SUSPENDING * (commands is not last) | RESUMING * (commands is not first),
        )
        if commands is last:
            last.vkCmdSetViewport(0, 1, [vk.VkViewport(0, 0, 4, 4, 0, 1)])
            last.vkCmdSetScissor(0, 1, [vk.VkRect2D((0, 0), (4, 4))])
            last.bind(pipeline(device, SAMPLE, FROM_BUFFER), source)
            last.vkCmdBindVertexBuffers(0, 1, [vertices], [0])
            last.vkCmdDraw(3, 1, 0, 0)
        commands.vkCmdEndRendering()
    shot, ours, sent = last.download(target), [each._inner.handle for each in batch], []

    def note(real, handle, count, infos, fence):
        for info in (infos[index] for index in range(count)):
            sent.extend(
                info.pCommandBufferInfos[i].commandBuffer
                for i in range(info.commandBufferInfoCount)
            )
        return real(handle, count, infos, fence)

    with intercepted(device, "vkQueueSubmit2", note):
        queue.submit(*batch)
    assert sent[sent.index(ours[0]) :][: len(ours)] == ours
    assert bytes(shot.result(10)) == np.full(16, 7, np.float32).tobytes()
    assert bytes(early.result(10)) == CORNERS.tobytes()
    if trace:
        trace.destroy()


def test_a_layout_cannot_change_between_the_halves(device, queue):
    target, first, last = attachment(device, name="target"), queue.begin(), queue.begin()
    first.use(target, Use.COLOR_ATTACHMENT)
    for commands, flags in (first, SUSPENDING), (last, RESUMING):
        begin(commands, target, flags)
        commands.vkCmdEndRendering()
    last.use(target, Use.GRAPHICS_READ)
    with pytest.raises(timeline.UsageError, match=r"'target'.*between the halves"):
        queue.submit(first, last)
    assert texels(device, target) == {0}


def test_binds_and_state_put_no_barrier_between_the_halves(device, queue):
    target, first, last = attachment(device), queue.begin(), queue.begin()
    first.bind(computing.giving(device, "", "1"), Buffer(device, 4))  # and no dispatch follows
    for commands, flags in ((first, SUSPENDING), (last, RESUMING)):
        commands.use(target, Use.COLOR_ATTACHMENT)
        begin(commands, target, flags)
        commands.bind(pipeline(device), push=bytes(4))
        commands.vkCmdEndRendering()
    recorded = []

    def note(real, commands, info):
        recorded.append(commands)
        real(commands, info)

    with intercepted(device, "vkCmdPipelineBarrier2", note):
        vk.vkCmdSetLineWidth(first, 1.0)
        assert queue.submit(first, last).wait(30)
    assert recorded and first._inner.handle not in recorded
    target.destroy()
