"""The jobs through this library's public names, with default settings."""

import numpy as np
import vulkan as vk
from jobs import DRAWS, GROUPS
from pipelines import CellPipeline, CountPipeline

from timeline import Buffer, Image, Staging, Use


class Timeline:
    """Its command buffers go to the graphics queue, which is the only one that the peers use."""

    name = "timeline"

    def __init__(self, device, stack):
        self.device = device
        self.stack = stack
        self.queue = device.graphics
        self.wait = device.wait_idle
        self.staging = stack.enter_context(Staging(device.transfer))

    def settle(self):
        """A plain wait, so that recycling stays inside the timed turns."""
        self.queue.last_point.wait()

    def buffer(self, size):
        return self.stack.enter_context(Buffer(self.device, size))

    def write(self, resource, data):
        commands = self.queue.begin()
        commands.upload(resource, data)
        self.queue.submit(commands).wait()

    def read(self, resource, dtype=np.uint32, into=None):
        commands = self.queue.begin()
        download = commands.download(resource, into=into)
        self.queue.submit(commands)
        return np.frombuffer(download.result(), dtype)

    def target(self):
        usage = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT
        image = Image(self.device, (DRAWS, 1), vk.VK_FORMAT_R8G8B8A8_UNORM, usage=usage)
        return self.stack.enter_context(image)

    write_pixels = write

    def read_pixels(self, image):
        return self.read(image, np.uint8)

    def dispatcher(self, buffer):
        """A function that records the dispatch."""
        pipeline = CountPipeline(self.device, self.stack, buffer)
        compute = vk.VK_PIPELINE_BIND_POINT_COMPUTE

        def record(commands):
            commands.use(buffer, Use.COMPUTE_WRITE)
            commands.vkCmdBindPipeline(compute, pipeline.handle)
            commands.vkCmdBindDescriptorSets(compute, pipeline.layout, 0, 1, pipeline.sets, 0, None)
            commands.vkCmdDispatch(GROUPS, 1, 1)

        return record

    def dispatch(self, buffer):
        queue, record = self.queue, self.dispatcher(buffer)

        def work():
            commands = queue.begin()
            record(commands)
            queue.submit(commands)

        return {"begin": work}

    def dispatch_again(self, buffer):
        queue, record = self.queue, self.dispatcher(buffer)
        commands = queue.record()
        self.stack.callback(commands.destroy)
        record(commands)
        return {"record": lambda: queue.submit(commands)}

    def draws(self, image):
        queue, pipeline = self.queue, CellPipeline(self.device, self.stack, image)
        layout, stage = pipeline.layout, vk.VK_SHADER_STAGE_VERTEX_BIT
        cells = [vk.ffi.new("uint32_t*", cell) for cell in range(DRAWS)]

        def work():
            commands = queue.begin()
            commands.use(image, Use.COLOR_ATTACHMENT)
            commands.vkCmdBeginRendering(pipeline.rendering)
            commands.vkCmdBindPipeline(vk.VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline.handle)
            for cell in cells:
                commands.vkCmdPushConstants(layout, stage, 0, 4, cell)
                commands.vkCmdDraw(3, 1, 0, 0)
            commands.vkCmdEndRendering()
            queue.submit(commands)

        return {"push constants": work}

    def round_trip(self, buffer, data):
        queue, record = self.queue, self.dispatcher(buffer)

        def work():
            commands = queue.begin()
            commands.upload(buffer, data)
            record(commands)
            download = commands.download(buffer)
            queue.submit(commands)
            return np.frombuffer(download.result(), np.uint32)

        return {"commands": work}

    def upload(self, pairs):
        def in_commands():
            commands = self.queue.begin()
            for buffer, data in pairs:
                commands.upload(buffer, data)
            self.queue.submit(commands).wait()

        def staged():
            for buffer, data in pairs:
                point = self.staging.upload(buffer, data)
            point.wait()

        return {"commands": in_commands, "Staging": staged}

    def download(self, buffer):
        def staged():
            return np.frombuffer(self.staging.download(buffer).result(), np.uint32)

        def into_empty():
            return self.read(buffer, into=np.empty(buffer.size // 4, np.uint32))

        return {
            "commands": lambda: self.read(buffer),
            "commands, into np.empty": into_empty,
            "Staging": staged,
        }

    def download_into(self, buffer, array):
        return {
            "commands": lambda: self.read(buffer, into=array),
            "Staging": lambda: self.staging.download(buffer, into=array).result(),
        }

    def make_buffer(self, size):
        device = self.device
        return {"destroy": lambda: Buffer(device, size).destroy()}

    def empty_submit(self):
        queue = self.queue
        return {"begin": lambda: queue.submit(queue.begin())}
