"""The jobs through this library's public names, with default settings."""

from functools import partial

import numpy as np
import vulkan as vk
from jobs import CONSTANTS, DRAWS, GROUPS, LAYER_GROUPS, PLAIN, SHADERS, TINY, kept_layers

FORMAT = vk.VK_FORMAT_R8G8B8A8_UNORM


class Timeline:
    """Its command buffers go to the graphics queue, which is the only one that the peers use."""

    def __init__(self, name, package, device, stack):
        self.name = name
        self.package = package  # `timeline`, or the baseline's copy of it
        self.device = device
        self.stack = stack
        self.queue = device.graphics
        self.wait = device.wait_idle
        self.staging = stack.enter_context(self.package.Staging(device.transfer))

    def settle(self):
        """A plain wait, so that recycling stays inside the timed turns."""
        self.queue.last_point.wait()

    def buffer(self, size, kind="storage"):
        return self.stack.enter_context(self.package.Buffer(self.device, size))

    def write(self, resource, data):
        commands = self.queue.begin()
        commands.upload(resource, data)
        self.queue.submit(commands).wait()

    def read(self, resource, dtype=np.uint32):
        commands = self.queue.begin()
        download = commands.download(resource)
        self.queue.submit(commands)
        return np.frombuffer(download.result(), dtype)

    def target(self):
        usage = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT
        image = self.package.Image(self.device, (DRAWS, 1), FORMAT, usage=usage)
        return self.stack.enter_context(image)

    def read_pixels(self, image):
        return self.read(image, np.uint8)

    def compute_pipeline(self, name):
        pipeline = self.package.ComputePipeline(self.device, SHADERS / f"{name}.comp.spv")
        return self.stack.enter_context(pipeline)

    def descriptors(self, pipeline, *buffers):
        return self.stack.enter_context(self.package.DescriptorSet(pipeline, *buffers))

    def submitter(self, record):
        """A function that records a new command buffer and submits it."""
        queue = self.queue

        def work():
            commands = queue.begin()
            record(commands)
            queue.submit(commands)

        return work

    def recorded(self, record):
        commands = self.queue.record()
        self.stack.callback(commands.destroy)
        record(commands)
        return commands

    def between_transfers(self, data, first, last, record):
        """A function that submits an upload, the commands and a download, and reads the result."""
        queue = self.queue

        def work():
            commands = queue.begin()
            commands.upload(first, data)
            record(commands)
            download = commands.download(last)
            queue.submit(commands)
            return np.frombuffer(download.result(), np.uint32)

        return work

    def frame_recorders(self, target, meshes, uniforms):
        shaders = [SHADERS / "cell.vert.spv", SHADERS / "cell.frag.spv"]
        pipeline = self.package.GraphicsPipeline(self.device, shaders, color=FORMAT)
        self.stack.enter_context(pipeline)

        def record(bound, commands):
            with commands.render(target, clear=(0, 0, 0, 0)) as draws:
                for mesh, given, constant in zip(meshes, bound, CONSTANTS, strict=True):
                    draws.bind(pipeline, given, push=constant)
                    draws.vkCmdBindVertexBuffers(0, 1, [mesh], [0])
                    draws.vkCmdDraw(3, 1, 0, 0)

        sets = [self.descriptors(pipeline, uniform) for uniform in uniforms]
        return {PLAIN: partial(record, uniforms), "kept sets": partial(record, sets)}

    def frame(self, *scene):
        return {name: self.submitter(each) for name, each in self.frame_recorders(*scene).items()}

    def frame_once(self, *scene):
        return {
            name: partial(self.queue.submit, self.recorded(record))
            for name, record in self.frame_recorders(*scene).items()
        }

    def step_recorders(self, layers):
        pipeline = self.compute_pipeline("layer")
        sets = [self.descriptors(pipeline, *buffers) for buffers in layers]

        def with_sets(commands):
            for given, constant in zip(sets, CONSTANTS, strict=False):
                commands.dispatch(pipeline, LAYER_GROUPS, given, push=constant)

        def with_resources(commands):
            for (source, weights, result), constant in zip(layers, CONSTANTS, strict=False):
                commands.dispatch(pipeline, LAYER_GROUPS, source, weights, result, push=constant)

        return {PLAIN: with_resources, "kept sets": with_sets}

    def step(self, data, weights):
        first, last, layers = kept_layers(self, weights)
        return {
            name: self.between_transfers(data, first, last, record)
            for name, record in self.step_recorders(layers).items()
        }

    def step_once(self, data, weights):
        first, last, layers = kept_layers(self, weights)
        queue, recorders = self.queue, self.step_recorders(layers)
        recording = self.recorded(recorders["kept sets"])
        same_queue = self.stack.enter_context(self.package.Staging(queue))

        def in_one_submit(middle):
            before, after = queue.begin(), queue.begin()
            before.upload(first, data)
            download = after.download(last)
            queue.submit(before, middle, after)
            return np.frombuffer(download.result(), np.uint32)

        def staged_upload():
            same_queue.upload(first, data)
            after = queue.begin()
            download = after.download(last)
            queue.submit(recording, after)
            return np.frombuffer(download.result(), np.uint32)

        def staged(staging):
            staging.upload(first, data)
            queue.submit(recording)
            return np.frombuffer(staging.download(last).result(), np.uint32)

        return {
            PLAIN: partial(in_one_submit, self.recorded(recorders[PLAIN])),
            "kept sets, one submit": partial(in_one_submit, recording),
            "Staging up, one submit": staged_upload,
            "Staging": partial(staged, self.staging),
            "Staging, same queue": partial(staged, same_queue),
        }

    def step_new(self, data, weights):
        device, queue, pipeline = self.device, self.queue, self.compute_pipeline("layer")
        first, Buffer = self.buffer(TINY), self.package.Buffer

        def work():
            commands, source = queue.begin(), first
            commands.upload(first, data)
            for each, constant in zip(weights, CONSTANTS, strict=False):
                result = Buffer(device, TINY)
                commands.dispatch(pipeline, LAYER_GROUPS, source, each, result, push=constant)
                source = result
            download = commands.download(source)
            queue.submit(commands)
            return np.frombuffer(download.result(), np.uint32)

        return {PLAIN: work}

    def dispatch_recorders(self, buffer):
        pipeline = self.compute_pipeline("count")
        kept = self.descriptors(pipeline, buffer)
        return {
            PLAIN: lambda commands: commands.dispatch(pipeline, GROUPS, buffer),
            "kept set": lambda commands: commands.dispatch(pipeline, GROUPS, kept),
        }

    def dispatch(self, buffer):
        return {
            name: self.submitter(each) for name, each in self.dispatch_recorders(buffer).items()
        }

    def round_trip(self, buffer, data):
        return {
            name: self.between_transfers(data, buffer, buffer, record)
            for name, record in self.dispatch_recorders(buffer).items()
        }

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

        return {PLAIN: in_commands, "Staging": staged}

    def downloaders(self, buffer):
        """Functions that dispatch, and download into what they are given."""
        queue, recorders = self.queue, self.dispatch_recorders(buffer)
        write = self.submitter(recorders["kept set"])

        def in_commands(record, into=None):
            commands = queue.begin()
            record(commands)
            download = commands.download(buffer, into=into)
            queue.submit(commands)
            return np.frombuffer(download.result(), np.uint32)

        def staged(into=None):
            write()
            return np.frombuffer(self.staging.download(buffer, into=into).result(), np.uint32)

        idioms = {name: partial(in_commands, record) for name, record in recorders.items()}
        return {**idioms, "Staging": staged}

    def download(self, buffer):
        def into_empty(work):
            return work(np.empty(buffer.size // 4, np.uint32))

        idioms = self.downloaders(buffer)
        return {
            **idioms,
            "kept set, into np.empty": partial(into_empty, idioms["kept set"]),
            "Staging, into np.empty": partial(into_empty, idioms["Staging"]),
        }

    def download_into(self, buffer, array):
        return {name: partial(work, array) for name, work in self.downloaders(buffer).items()}

    def make_buffer(self, size):
        device, Buffer = self.device, self.package.Buffer
        return {
            PLAIN: lambda: Buffer(device, size).destroy(),
            "drop": lambda: Buffer(device, size),
        }
