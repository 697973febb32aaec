"""The jobs through wgpu-py, on its Vulkan backend."""

from functools import partial

import numpy as np
import wgpu
from jobs import CONSTANTS, DRAWS, GROUPS, LAYER_GROUPS, SHADERS, TINY, kept_layers
from wgpu.backends.wgpu_native.extras import set_instance_extras

Usage = wgpu.BufferUsage
STORAGE = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST
USAGES = {
    "storage": STORAGE,
    "vertex": Usage.VERTEX | Usage.COPY_DST,
    "uniform": Usage.UNIFORM | Usage.COPY_DST,
    "read-back": Usage.MAP_READ | Usage.COPY_DST,
    "upload": Usage.MAP_WRITE | Usage.COPY_SRC,
}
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

    def buffer(self, size, kind="storage"):
        return self.device.create_buffer(size=size, usage=USAGES[kind])

    def write(self, buffer, data):
        self.queue.write_buffer(buffer, 0, data)
        self.wait()

    def read(self, buffer):
        return np.frombuffer(self.queue.read_buffer(buffer), np.uint32)

    def target(self):
        usage = "RENDER_ATTACHMENT|COPY_SRC"
        return self.device.create_texture(size=(DRAWS, 1, 1), format=FORMAT, usage=usage)

    def read_pixels(self, texture):
        return np.frombuffer(self.queue.read_texture({"texture": texture}, *ROW), np.uint8)

    def shader(self, file):
        return self.device.create_shader_module(code=(SHADERS / file).read_text())

    def layouts(self, stage, *kinds):
        """Those of a bind group of buffers, and of a pipeline that also takes a constant."""
        entries = [
            {"binding": binding, "visibility": stage, "buffer": {"type": kind}}
            for binding, kind in enumerate(kinds)
        ]
        group = self.device.create_bind_group_layout(entries=entries)
        return group, self.device.create_pipeline_layout(
            bind_group_layouts=[group], immediate_size=4
        )

    def group(self, layout, *buffers):
        entries = [{"binding": n, "resource": {"buffer": each}} for n, each in enumerate(buffers)]
        return self.device.create_bind_group(layout=layout, entries=entries)

    def dispatcher(self, buffer):
        """A function that records the dispatch."""
        stage = {"module": self.shader("count.wgsl")}
        pipeline = self.device.create_compute_pipeline(layout="auto", compute=stage)
        group = self.group(pipeline.get_bind_group_layout(0), buffer)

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

    def frame_recorders(self, meshes, uniforms):
        """WebGPU's usual way to give a draw a number is the first instance, which saves a call."""
        shader, (group_layout, layout) = self.shader("cell.wgsl"), self.layouts("VERTEX", "uniform")
        groups = [self.group(group_layout, uniform) for uniform in uniforms]
        position = {"format": "float32x2", "offset": 0, "shader_location": 0}
        buffers = [{"array_stride": 8, "attributes": [position]}]
        from_constant, from_instance = (
            self.device.create_render_pipeline(
                layout=layout,
                vertex={"module": shader, "entry_point": entry_point, "buffers": buffers},
                fragment={"module": shader, "targets": [{"format": FORMAT}]},
            )
            for entry_point in ("from_constant", "from_instance")
        )

        def pushed(render):
            render.set_pipeline(from_constant)
            for mesh, group, constant in zip(meshes, groups, CONSTANTS, strict=True):
                render.set_bind_group(0, group)
                render.set_vertex_buffer(0, mesh)
                render.set_immediates(0, constant, 0, 4)
                render.draw(3)

        def numbered(render):
            render.set_pipeline(from_instance)
            for mesh, group, number in zip(meshes, groups, range(DRAWS), strict=True):
                render.set_bind_group(0, group)
                render.set_vertex_buffer(0, mesh)
                render.draw(3, 1, 0, number)

        return {"push constants": pushed, "first instance": numbered}

    def render_pass(self, texture, draw):
        """A function that submits a pass, in which `draw` does the drawing."""
        attachments = [{"view": texture.create_view(), "load_op": "clear", "store_op": "store"}]

        def work():
            encoder = self.device.create_command_encoder()
            render = encoder.begin_render_pass(color_attachments=attachments)
            draw(render)
            render.end()
            self.queue.submit([encoder.finish()])

        return work

    def frame(self, texture, meshes, uniforms):
        recorders = self.frame_recorders(meshes, uniforms)
        return {name: self.render_pass(texture, draw) for name, draw in recorders.items()}

    def frame_once(self, texture, meshes, uniforms):
        def bundled(draw):
            encoder = self.device.create_render_bundle_encoder(color_formats=[FORMAT])
            draw(encoder)
            bundles = [encoder.finish()]
            return self.render_pass(texture, lambda render: render.execute_bundles(bundles))

        recorders = self.frame_recorders(meshes, uniforms)
        return {f"bundle, {name}": bundled(draw) for name, draw in recorders.items()}

    def layer_pipeline(self):
        """The pipeline, and a function that makes a bind group for it."""
        group, layout = self.layouts("COMPUTE", "read-only-storage", "read-only-storage", "storage")
        stage = {"module": self.shader("layer.wgsl")}
        pipeline = self.device.create_compute_pipeline(layout=layout, compute=stage)
        return pipeline, partial(self.group, group)

    def encode_step(self, pipeline, groups):
        encoder = self.device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        for group, constant in zip(groups, CONSTANTS, strict=False):
            compute.set_bind_group(0, group)
            compute.set_immediates(0, constant, 0, 4)
            compute.dispatch_workgroups(LAYER_GROUPS)
        compute.end()
        return encoder

    def step(self, data, weights):
        first, last, layers = kept_layers(self, weights)
        (pipeline, group), read = self.layer_pipeline(), self.reader(TINY)
        groups = [group(*buffers) for buffers in layers]

        def work():
            self.queue.write_buffer(first, 0, data)
            return read(self.encode_step(pipeline, groups), last, np.copy)

        return {"kept bind groups": work}

    step_once = step  # it cannot submit a command buffer twice, and bundles only hold draws

    def step_new(self, data, weights):
        first, (pipeline, group), read = self.buffer(TINY), self.layer_pipeline(), self.reader(TINY)

        def work():
            self.queue.write_buffer(first, 0, data)
            source, groups = first, []
            for each in weights:
                result = self.device.create_buffer(size=TINY, usage=STORAGE)
                groups.append(group(source, each, result))
                source = result
            return read(self.encode_step(pipeline, groups), source, np.copy)

        return {"new bind groups": work}

    def reader(self, size):
        """A function that ends an encoder with a copy to a kept buffer, which `take` reads."""
        readback = self.buffer(size, "read-back")

        def read(encoder, buffer, take):
            encoder.copy_buffer_to_buffer(buffer, 0, readback, 0, size)
            self.queue.submit([encoder.finish()])
            readback.map_sync("READ_NOSYNC")  # as read_buffer does; "READ" adds an empty submit
            result = take(np.frombuffer(readback.read_mapped(copy=False), np.uint32))
            readback.unmap()
            return result

        return read

    def round_trip(self, buffer, data):
        record, read = self.dispatcher(buffer), self.reader(buffer.size)

        def work():
            self.queue.write_buffer(buffer, 0, data)
            encoder = self.device.create_command_encoder()
            record(encoder)
            return read(encoder, buffer, np.copy)

        return {"kept read-back buffer": work}

    def upload(self, pairs):
        size = pairs[0][0].size
        source = self.buffer(size * len(pairs), "upload")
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

    def downloader(self, buffer):
        """A function that dispatches, and has `take` read the buffer's kept copy."""
        record, read = self.dispatcher(buffer), self.reader(buffer.size)

        def work(take):
            encoder = self.device.create_command_encoder()
            record(encoder)
            return read(encoder, buffer, take)

        return work

    def download(self, buffer):
        write = self.dispatch(buffer)["encoder"]

        def in_two_submits():
            write()
            return self.read(buffer)

        return {
            "read_buffer": in_two_submits,
            "kept read-back buffer": partial(self.downloader(buffer), np.copy),
        }

    def download_into(self, buffer, array):
        take = partial(np.copyto, array)
        return {"kept read-back buffer": partial(self.downloader(buffer), take)}

    def make_buffer(self, size):
        device = self.device
        return {
            "destroy": lambda: device.create_buffer(size=size, usage=STORAGE).destroy(),
            "drop": lambda: device.create_buffer(size=size, usage=STORAGE),
        }
