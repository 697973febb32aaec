"""A seen command may reach the end of a resource, and no further. Nothing here is submitted."""

import numpy as np
import pytest
import vulkan as vk
from raw_vulkan import Raw
from recorded import DST, RGBA, SRC

from timeline import Buffer, Image, UsageTypeError, UsageValueError

LEVEL_0, LEVEL_1, ORIGIN = (1, 0, 0, 1), (1, 1, 0, 1), (0, 0, 0)


class Cases:
    """Each command just fits if `over` is 0."""

    def __init__(self, device, gate):
        self.device, self.raw, self.commands = device, Raw(device, gate), device.graphics.begin()
        self.buffer, self.large = Buffer(device, 256, name="tight"), Buffer(device, 1 << 16)
        self.image = Image(device, (16, 16), RGBA, levels=2, layers=2, name="tight")
        self.wide = Image(device, (64, 64), RGBA, layers=2)

    def fill_dstBuffer(self, over):
        self.commands.vkCmdFillBuffer(self.buffer, 128, 128 + 4 * over, 7)

    def rest_dstBuffer(self, over):
        self.commands.vkCmdFillBuffer(self.buffer, 252 + 4 * over, vk.VK_WHOLE_SIZE, 7)

    def update_dstBuffer(self, over):
        self.commands.vkCmdUpdateBuffer(self.buffer, 248 + 4 * over, 8, bytes(8))

    def copy_srcBuffer(self, over):
        regions = [vk.VkBufferCopy(0, 512, 4), vk.VkBufferCopy(over, 0, 256)]
        self.commands.vkCmdCopyBuffer(self.buffer, self.large, 2, regions)

    def copy_dstBuffer(self, over):
        self.commands.vkCmdCopyBuffer(self.large, self.buffer, 1, [vk.VkBufferCopy(0, over, 256)])

    def rows_srcBuffer(self, over):
        region = vk.VkBufferImageCopy(4 * over, 20, 0, LEVEL_0, ORIGIN, (4, 4, 1))
        self.commands.vkCmdCopyBufferToImage(self.buffer, self.wide, DST, 1, [region])

    def layers_dstBuffer(self, over):
        region = vk.VkBufferImageCopy(0, 0, 12 + over, (1, 0, 0, 2), ORIGIN, (4, 4, 1))
        self.commands.vkCmdCopyImageToBuffer(self.wide, SRC, self.buffer, 1, [region])

    def from_buffer_dstImage(self, over):
        region = vk.VkBufferImageCopy(0, 0, 0, LEVEL_1, (0, over, 0), (8, 8, 1))
        self.commands.vkCmdCopyBufferToImage(self.large, self.image, DST, 1, [region])

    def to_buffer_srcImage(self, over):
        region = vk.VkBufferImageCopy(0, 0, 0, LEVEL_1, (-over, 0, 0), (8, 8, 1))
        self.commands.vkCmdCopyImageToBuffer(self.image, SRC, self.large, 1, [region])

    def copy_srcImage(self, over):
        region = vk.VkImageCopy(LEVEL_1, ORIGIN, LEVEL_0, ORIGIN, (8 + over, 8, 1))
        self.commands.vkCmdCopyImage(self.image, SRC, self.wide, DST, 1, [region])

    def slices_dstImage(self, over):
        volume = Image(self.device, (4, 4, 3), RGBA, name="tight")
        region = vk.VkImageCopy((1, 0, 0, 2), ORIGIN, LEVEL_0, (0, 0, 1 + over), (4, 4, 2))
        self.commands.vkCmdCopyImage(self.wide, SRC, volume, DST, 1, [region])

    def blocks_dstImage(self, over):
        source = Image(self.device, (8, 8), vk.VK_FORMAT_R32G32_UINT)
        target = Image(self.device, (16, 16), vk.VK_FORMAT_BC1_RGB_UNORM_BLOCK, name="tight")
        region = vk.VkImageCopy(LEVEL_0, ORIGIN, LEVEL_0, ORIGIN, (4 + over, 4, 1))
        self.commands.vkCmdCopyImage(source, SRC, target, DST, 1, [region])

    def resolve_dstImage(self, over):
        source = Image(self.device, (32, 32), RGBA, samples=4)
        region = vk.VkImageResolve(LEVEL_0, ORIGIN, LEVEL_0, (over, 0, 0), (16, 16, 1))
        self.commands.vkCmdResolveImage(source, SRC, self.image, DST, 1, [region])

    def mirrored_blit_dstImage(self, over):
        region = vk.VkImageBlit(
            LEVEL_0, [ORIGIN, (4, 4, 1)], LEVEL_1, [(8 + over, 8, 0), (0, 0, 1)]
        )
        self.commands.vkCmdBlitImage(self.wide, SRC, self.image, DST, 1, [region], 0)

    def queries_dstBuffer(self, over):
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=16)
        pool = self.raw.create("QueryPool", info)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WITH_AVAILABILITY_BIT
        self.commands.vkCmdCopyQueryPoolResults(pool, 0, 16, self.buffer, 8 * over, 16, flags)

    def dispatch_buffer(self, over):
        self.raw.bind_scramble(self.commands, self.large)
        self.commands.vkCmdPushConstants(self.raw._pipeline[1], 32, 0, 8, bytes(8))
        self.commands.vkCmdDispatchIndirect(self.buffer, 244 + 4 * over)


@pytest.mark.parametrize("case", [name for name in vars(Cases) if not name.startswith("_")])
def test_a_range_ends_at_the_end_of_its_resource(device, gate, case):
    cases = Cases(device, gate)
    with cases.commands:
        with pytest.raises(UsageValueError, match=rf"outside .*{case.split('_')[-1]}, \w+ 'tight'"):
            getattr(cases, case)(1)
        assert not cases.commands._inner.tracker.summaries
        getattr(cases, case)(0)


@pytest.mark.parametrize(
    "where", [{"level": 1}, {"level": -1}, {"layer": 1}, {"extent": (5, 4)}, {"extent": (2, 2)}]
)
def test_errors_name_the_image(device, queue, where):
    with queue.begin() as commands, pytest.raises(UsageValueError, match="Image 'photo'"):
        commands.upload(Image(device, (4, 4), RGBA, name="photo"), bytes(64), **where)


def test_errors_name_the_type_of_the_data(device, queue):
    image, picture = Image(device, (4, 4), RGBA), type("Image", (), {"__module__": "PIL.Image"})()
    with queue.begin() as commands:
        with pytest.raises(UsageValueError, match="holds float64"):
            commands.upload(image, np.zeros((4, 4, 4)))
        with pytest.raises(UsageTypeError, match=r"not PIL\.Image\.Image$"):
            commands.upload(image, picture)
