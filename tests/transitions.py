"""Which stages Vulkan orders after each layout transition, from the barriers that the driver gets.

Old validation layers miss a reader that is not ordered, and new ones miss it in a large array.
"""

from collections import defaultdict
from contextlib import contextmanager
from itertools import product

import vulkan as vk
from helpers import intercepted
from raw_vulkan import fields_of

from timeline._sync.stages import ALL_COMMANDS

COMPUTE = vk.VK_PIPELINE_STAGE_2_COMPUTE_SHADER_BIT
GRAPHICS = vk.VK_PIPELINE_STAGE_2_ALL_GRAPHICS_BIT


def _spelt_out(stages):
    return -1 if stages & ALL_COMMANDS else stages


class Transitions:
    """Waits order the other queues, so only the queue that made a transition is checked."""

    def __init__(self):
        self.faults = []
        self._commands = defaultdict(list)  # by command buffer; each takes the queue
        self._ordered = {}  # by image, level and layer: the queue, and the stages that follow

    @contextmanager
    def watching(self, device):
        with intercepted(device, "vkBeginCommandBuffer", self._begin):
            with intercepted(device, "vkCmdPipelineBarrier2", self._barrier):
                with intercepted(device, "vkQueueSubmit2", self._submit):
                    yield
        assert not self.faults

    def note_read(self, commands, image, stage):
        """The last command has read the first level and layer of the image."""
        key, name = (image._inner.handle, 0, 0), str(image)

        def check(queue):
            maker, stages = self._ordered.get(key, (None, 0))
            if maker == queue and not stages & stage:
                self.faults.append(f"stage {stage:#x} may read {name} before its transition")

        self._commands[commands._inner.handle].append(check)

    def _begin(self, real, commands, info):
        self._commands[commands] = []
        return real(commands, info)

    def _barrier(self, real, commands, info):
        images = [info.pImageMemoryBarriers[i] for i in range(info.imageMemoryBarrierCount)]
        every = images + [info.pMemoryBarriers[i] for i in range(info.memoryBarrierCount)]
        links = [(_spelt_out(b.srcStageMask), _spelt_out(b.dstStageMask)) for b in every]
        moved = {
            (b.image, *part): _spelt_out(b.dstStageMask)
            for b in images
            if b.oldLayout != b.newLayout
            for _, level, levels, layer, layers in [fields_of(b.subresourceRange)]
            for part in product(range(level, level + levels), range(layer, layer + layers))
        }

        def run(queue):
            """The barriers of one call do not chain, so each extends only what came before."""
            for key, (maker, stages) in self._ordered.items():
                for source, target in links:
                    if maker == queue and source & stages:
                        self._ordered[key] = maker, self._ordered[key][1] | target
            self._ordered |= {key: (queue, stages) for key, stages in moved.items()}

        self._commands[commands].append(run)
        real(commands, info)

    def _submit(self, real, queue, count, infos, fence):
        if result := real(queue, count, infos, fence):
            return result
        for index in range(infos[0].commandBufferInfoCount):
            for command in self._commands[infos[0].pCommandBufferInfos[index].commandBuffer]:
                command(queue)
        return result
