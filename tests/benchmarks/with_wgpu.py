"""The jobs through wgpu-py, on its Vulkan backend."""

import numpy as np
import wgpu
from jobs import DRAWS, GROUPS
from pipelines import SHADERS
from wgpu.backends.wgpu_native.extras import set_instance_extras

Usage = wgpu.BufferUsage
STORAGE = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST
FORMAT = "rgba8unorm"
ROW = {"bytes_per_row": 4 * DRAWS}, (DRAWS, 1, 1)  # the layout and size of the target's pixels


class Wgpu:
    name = "wgpu-py"

    def __init__(self, gpu_name):
        set_instance_extras(backends=["Vulkan"])
        adapters = wgpu.gpu.enumerate_adapters_sync()
        adapter = next(a for a in adapters if a.info["device"] == gpu_name)
        self.device = adapter.request_device_sync(
            required_features=["immediates"], required_limits={"max-immediate-size": 4}
        )
        self.queue = self.device.queue

    def wait(self):
        self.queue.submit([])  # writes wait for a submit
        self.queue.on_submitted_work_done_sync()

    settle = wait

    def buffer(self, size, usage=STORAGE):
        return self.device.create_buffer(size=size, usage=usage)

    def write(self, buffer, data):
        self.queue.write_buffer(buffer, 0, data)
        self.wait()

    def read(self, buffer):
        return np.frombuffer(self.queue.read_buffer(buffer), np.uint32)

    def target(self):
        usage = "RENDER_ATTACHMENT|COPY_SRC|COPY_DST"
        return self.device.create_texture(size=(DRAWS, 1, 1), format=FORMAT, usage=usage)

    def write_pixels(self, texture, pixels):
        self.queue.write_texture({"texture": texture}, pixels, *ROW)

    def read_pixels(self, texture):
        return np.frombuffer(self.queue.read_texture({"texture": texture}, *ROW), np.uint8)

    def shader(self, file):
        return self.device.create_shader_module(code=(SHADERS / file).read_text())

    def dispatcher(self, buffer):
        """A function that records the dispatch."""
        stage = {"module": self.shader("count.wgsl")}
        pipeline = self.device.create_compute_pipeline(layout="auto", compute=stage)
        group = self.device.create_bind_group(
            layout=pipeline.get_bind_group_layout(0),
            entries=[{"binding": 0, "resource": {"buffer": buffer}}],
        )

        def record(encoder):
            compute = encoder.begin_compute_pass()
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, group)
            compute.dispatch_workgroups(GROUPS)
            compute.end()

        return record

    def dispatch(self, buffer):
        device, queue, record = self.device, self.queue, self.dispatcher(buffer)

        def work():
            encoder = device.create_command_encoder()
            record(encoder)
            queue.submit([encoder.finish()])

        return {"encoder": work}

    dispatch_again = dispatch  # it cannot submit a command buffer twice

    def render_pass(self, texture, entry_point, draw):
        """A function that submits a pass, in which `draw` does the drawing."""
        device, shader = self.device, self.shader("cell.wgsl")
        pipeline = device.create_render_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[], immediate_size=4),
            vertex={"module": shader, "entry_point": entry_point},
            fragment={"module": shader, "targets": [{"format": FORMAT}]},
        )
        attachments = [{"view": texture.create_view(), "load_op": "clear", "store_op": "store"}]

        def work():
            encoder = device.create_command_encoder()
            render = encoder.begin_render_pass(color_attachments=attachments)
            render.set_pipeline(pipeline)
            draw(render)
            render.end()
            self.queue.submit([encoder.finish()])

        return work

    def draws(self, texture):
        """WebGPU's usual way to tell draws apart is the first instance, which saves a call."""
        cells = [np.uint32(cell).tobytes() for cell in range(DRAWS)]

        def pushed(render):
            for cell in cells:
                render.set_immediates(0, cell, 0, 4)
                render.draw(3)

        def numbered(render):
            for cell in range(DRAWS):
                render.draw(3, 1, 0, cell)

        return {
            "push constants": self.render_pass(texture, "from_constant", pushed),
            "first instance, no push constants": self.render_pass(
                texture, "from_instance", numbered
            ),
        }

    def reader(self, buffer):
        """A function that ends an encoder with a copy to a kept buffer, which `take` reads."""
        readback = self.buffer(buffer.size, Usage.MAP_READ | Usage.COPY_DST)

        def read(encoder, take):
            encoder.copy_buffer_to_buffer(buffer, 0, readback, 0, buffer.size)
            self.queue.submit([encoder.finish()])
            readback.map_sync("READ_NOSYNC")  # as read_buffer does; "READ" adds an empty submit
            result = take(np.frombuffer(readback.read_mapped(copy=False), np.uint32))
            readback.unmap()
            return result

        return read

    def round_trip(self, buffer, data):
        record, read = self.dispatcher(buffer), self.reader(buffer)

        def work():
            self.queue.write_buffer(buffer, 0, data)
            encoder = self.device.create_command_encoder()
            record(encoder)
            return read(encoder, np.copy)

        return {"kept read-back buffer": work}

    def upload(self, pairs):
        size = pairs[0][0].size
        source = self.buffer(size * len(pairs), Usage.MAP_WRITE | Usage.COPY_SRC)
        source.map_sync("WRITE")

        def direct():
            for buffer, data in pairs:
                self.queue.write_buffer(buffer, 0, data)
            self.wait()

        def from_kept():
            encoder = self.device.create_command_encoder()
            for number, (buffer, data) in enumerate(pairs):
                source.write_mapped(data, number * size)
                encoder.copy_buffer_to_buffer(source, number * size, buffer, 0, size)
            source.unmap()
            self.queue.submit([encoder.finish()])
            source.map_sync("WRITE")  # waits for the copies

        return {"write_buffer": direct, "kept upload buffer": from_kept}

    def download(self, buffer):
        read, begin = self.reader(buffer), self.device.create_command_encoder
        return {
            "read_buffer": lambda: self.read(buffer),
            "kept read-back buffer": lambda: read(begin(), np.copy),
        }

    def download_into(self, buffer, array):
        read, begin = self.reader(buffer), self.device.create_command_encoder
        return {"kept read-back buffer": lambda: read(begin(), lambda view: np.copyto(array, view))}

    def make_buffer(self, size):
        device = self.device
        return {
            "destroy": lambda: device.create_buffer(size=size, usage=STORAGE).destroy(),
            "drop": lambda: device.create_buffer(size=size, usage=STORAGE),
        }

    def empty_submit(self):
        device, queue = self.device, self.queue
        return {"encoder": lambda: queue.submit([device.create_command_encoder().finish()])}
