"""The jobs through slangpy, with its validation and hot reload turned off."""

from functools import partial

import numpy as np
import slangpy as spy
from jobs import DRAWS, GROUPS, LAYER_GROUPS, SHADERS, TINY, kept_layers

STORAGE = spy.BufferUsage.unordered_access | spy.BufferUsage.shader_resource
# It cannot bind a buffer as a `ConstantBuffer`, so uniforms are a read-only storage buffer.
USAGES = {
    "storage": STORAGE,
    "vertex": spy.BufferUsage.vertex_buffer,
    "uniform": spy.BufferUsage.shader_resource,
}
FORMAT = spy.Format.rgba8_unorm
PIECE = 1 << 20


class Slangpy:
    name = "slangpy"

    def __init__(self, gpu_name):
        kind = spy.DeviceType.vulkan
        self.device = spy.Device(kind, enable_rhi_validation=False, enable_hot_reload=False)
        assert self.device.info.adapter_name == gpu_name, "slangpy took another GPU"

    def wait(self):
        self.device.wait()

    def settle(self):
        """Unlike `wait`, this recycles nothing, so that work stays inside the timed turns."""
        self.device.wait_for_submit(self.last)

    def run(self, encoder):
        self.device.wait_for_submit(self.device.submit_command_buffer(encoder.finish()))

    def buffer(self, size, kind="storage"):
        return self.device.create_buffer(size, usage=USAGES[kind])

    def readback_buffer(self, size):
        memory, usage = spy.MemoryType.read_back, spy.BufferUsage.copy_destination
        return self.device.create_buffer(size, memory_type=memory, usage=usage)

    def upload_buffer(self, size):
        memory, usage = spy.MemoryType.upload, spy.BufferUsage.copy_source
        return self.device.create_buffer(size, memory_type=memory, usage=usage)

    def write(self, resource, data):
        resource.copy_from_numpy(data)
        self.wait()

    def read(self, buffer):
        return buffer.to_numpy().view(np.uint32)

    def target(self):
        usage = spy.TextureUsage.render_target
        return self.device.create_texture(format=FORMAT, width=DRAWS, height=1, usage=usage)

    def read_pixels(self, texture):
        return texture.to_numpy().ravel()

    def dispatcher(self, buffer):
        """A function that records the dispatch. A kept root object saves binding the buffer."""
        program = self.device.load_program(str(SHADERS / "count.slang"), ["count"])
        pipeline = self.device.create_compute_pipeline(program)
        root = self.device.create_root_shader_object(program)
        spy.ShaderCursor(root).words = buffer
        groups = spy.uint3(GROUPS, 1, 1)

        def record(encoder):
            compute = encoder.begin_compute_pass()
            compute.bind_pipeline(pipeline, root)
            compute.dispatch_compute(groups)
            compute.end()
            return buffer

        return record

    def dispatch(self, buffer):
        device, record = self.device, self.dispatcher(buffer)
        program = device.load_program(str(SHADERS / "count.slang"), ["count"])
        kernel = device.create_compute_kernel(program)
        threads, variables = spy.uint3(buffer.size // 4, 1, 1), {"words": buffer}

        def with_kernel():
            encoder = device.create_command_encoder()
            kernel.dispatch(threads, variables, encoder)
            self.last = device.submit_command_buffer(encoder.finish())

        def encoded():
            encoder = device.create_command_encoder()
            record(encoder)
            self.last = device.submit_command_buffer(encoder.finish())

        return {"kept root object": encoded, "kernel": with_kernel}

    def root(self, program, number, **buffers):
        """A root object that holds the buffers and the constant of one draw or dispatch."""
        root = self.device.create_root_shader_object(program)
        cursor = spy.ShaderCursor(root)
        cursor.write(buffers)
        cursor.find_entry_point(0)["number"] = number
        return root

    def frame(self, texture, meshes, uniforms):
        device = self.device
        program = device.load_program(str(SHADERS / "cell.slang"), ["corner", "colour"])
        position = {"semantic_name": "POSITION", "format": spy.Format.rg32_float}
        layout = device.create_input_layout([position], [{"stride": 8}])
        pipeline = device.create_render_pipeline(program, layout, targets=[{"format": FORMAT}])
        self.view = texture.create_view()  # has to outlive the description
        attachment = {"view": self.view, "load_op": spy.LoadOp.clear}
        description = spy.RenderPassDesc({"color_attachments": [attachment]})
        viewport, scissor = spy.Viewport.from_size(DRAWS, 1), spy.ScissorRect.from_size(DRAWS, 1)
        area = {"viewports": [viewport], "scissor_rects": [scissor]}
        states = [spy.RenderState({**area, "vertex_buffers": [mesh]}) for mesh in meshes]
        self.meshes = meshes  # have to outlive the states
        roots = [self.root(program, number, tint=each) for number, each in enumerate(uniforms)]
        triangle = spy.DrawArguments({"vertex_count": 3})

        def with_roots(render):
            for root, state in zip(roots, states, strict=True):
                render.bind_pipeline(pipeline, root)
                render.set_render_state(state)
                render.draw(triangle)

        def with_cursor(render):
            cursor = spy.ShaderCursor(render.bind_pipeline(pipeline))
            tint, constant = cursor["tint"], cursor.find_entry_point(0)["number"]
            for number, uniform, state in zip(range(DRAWS), uniforms, states, strict=True):
                tint.write(uniform)
                constant.write(number)
                render.set_render_state(state)
                render.draw(triangle)

        def work(draw):
            encoder = device.create_command_encoder()
            render = encoder.begin_render_pass(description)
            draw(render)
            render.end()
            self.last = device.submit_command_buffer(encoder.finish())

        return {
            "kept root objects": partial(work, with_roots),
            "cursor": partial(work, with_cursor),
        }

    frame_once = frame  # it cannot submit a command buffer twice

    def between_transfers(self, data, first, name, record):
        """The idioms that upload, record and download. `record` returns the buffer to read."""
        device, size = self.device, data.nbytes
        source, readback = self.upload_buffer(size), self.readback_buffer(size)

        def finish(encoder):
            encoder.copy_buffer(readback, 0, record(encoder), 0, size)
            self.run(encoder)
            return self.read(readback)

        def encoded():
            encoder = device.create_command_encoder()
            encoder.upload_buffer_data(first, 0, data)
            return finish(encoder)

        def from_kept():
            source.copy_from_numpy(data)
            encoder = device.create_command_encoder()
            encoder.copy_buffer(first, 0, source, 0, size)
            return finish(encoder)

        return {name: encoded, f"{name}, kept upload buffer": from_kept}

    def layer_pipeline(self):
        program = self.device.load_program(str(SHADERS / "layer.slang"), ["layer"])
        return program, self.device.create_compute_pipeline(program)

    def encode_layers(self, pipeline, layers, encoder):
        """Records the layers through one cursor, and returns the last result."""
        compute, groups = encoder.begin_compute_pass(), spy.uint3(LAYER_GROUPS, 1, 1)
        cursor = spy.ShaderCursor(compute.bind_pipeline(pipeline))
        set_source, set_weights, set_result = (
            cursor[name].write for name in ("source", "weights", "result")
        )
        set_number = cursor.find_entry_point(0)["number"].write
        for number, (source, weights, result) in enumerate(layers):
            set_source(source)
            set_weights(weights)
            set_result(result)
            set_number(number)
            compute.dispatch_compute(groups)
        compute.end()
        return result

    def step(self, data, weights):
        first, last, layers = kept_layers(self, weights)
        (program, pipeline), groups = self.layer_pipeline(), spy.uint3(LAYER_GROUPS, 1, 1)
        roots = [
            self.root(program, number, source=source, weights=each, result=result)
            for number, (source, each, result) in enumerate(layers)
        ]

        def with_roots(encoder):
            compute = encoder.begin_compute_pass()
            for root in roots:
                compute.bind_pipeline(pipeline, root)
                compute.dispatch_compute(groups)
            compute.end()
            return last

        with_cursor = partial(self.encode_layers, pipeline, layers)
        return {
            **self.between_transfers(data, first, "kept root objects", with_roots),
            **self.between_transfers(data, first, "cursor", with_cursor),
        }

    step_once = step

    def step_new(self, data, weights):
        first, (_, pipeline) = self.buffer(TINY), self.layer_pipeline()
        description = spy.BufferDesc({"size": TINY, "usage": STORAGE})

        def record(encoder):
            results = [self.device.create_buffer(description) for _ in weights]
            layers = zip([first, *results], weights, results, strict=False)
            return self.encode_layers(pipeline, layers, encoder)

        return self.between_transfers(data, first, "cursor", record)

    def round_trip(self, buffer, data):
        return self.between_transfers(data, buffer, "kept root object", self.dispatcher(buffer))

    def upload(self, pairs):
        sources = [self.upload_buffer(buffer.size) for buffer, _ in pairs]

        def direct():
            for buffer, data in pairs:
                buffer.copy_from_numpy(data)
            self.wait()

        def encoded():
            encoder = self.device.create_command_encoder()
            for buffer, data in pairs:
                encoder.upload_buffer_data(buffer, 0, data)
            self.run(encoder)

        def from_kept():
            encoder = self.device.create_command_encoder()
            for source, (buffer, data) in zip(sources, pairs, strict=True):
                source.copy_from_numpy(data)
                encoder.copy_buffer(buffer, 0, source, 0, data.nbytes)
            self.run(encoder)

        return {"copy_from_numpy": direct, "one encoder": encoded, "kept upload buffers": from_kept}

    def download(self, buffer):
        device, size, record = self.device, buffer.size, self.dispatcher(buffer)
        readback = self.readback_buffer(size)

        def in_two_submits():
            encoder = device.create_command_encoder()
            record(encoder)
            device.submit_command_buffer(encoder.finish())
            return self.read(buffer)

        def through_kept():
            encoder = device.create_command_encoder()
            record(encoder)
            encoder.copy_buffer(readback, 0, buffer, 0, size)
            self.run(encoder)
            return self.read(readback)

        return {"to_numpy": in_two_submits, "kept read-back buffer": through_kept}

    def download_into(self, buffer, array):
        """It only reads into new memory. In pieces, that memory is recycled and stays in cache."""
        whole = self.download(buffer)["kept read-back buffer"]
        record, rows = self.dispatcher(buffer), array.reshape(-1, PIECE // 4)
        pieces = [self.readback_buffer(PIECE) for _ in rows]

        def in_pieces():
            encoder = self.device.create_command_encoder()
            record(encoder)
            for number, piece in enumerate(pieces):
                encoder.copy_buffer(piece, 0, buffer, number * PIECE, PIECE)
            self.run(encoder)
            for row, piece in zip(rows, pieces, strict=True):
                row[:] = self.read(piece)

        return {
            "kept read-back buffer": lambda: np.copyto(array, whole()),
            "kept read-back pieces": in_pieces,
        }

    def make_buffer(self, size):
        device, description = self.device, spy.BufferDesc({"size": size, "usage": STORAGE})
        return {
            "keywords": lambda: device.create_buffer(size, usage=STORAGE),
            "kept description": lambda: device.create_buffer(description),
        }
