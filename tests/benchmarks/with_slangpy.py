"""The jobs through slangpy, with its validation and hot reload turned off."""

import numpy as np
import slangpy as spy
from jobs import DRAWS, GROUPS
from pipelines import SHADERS

STORAGE = spy.BufferUsage.unordered_access | spy.BufferUsage.shader_resource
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

    def buffer(self, size):
        return self.device.create_buffer(size, usage=STORAGE)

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

    write_pixels = write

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

    dispatch_again = dispatch  # it cannot submit a command buffer twice

    def draws(self, texture):
        device = self.device
        program = device.load_program(str(SHADERS / "cell.slang"), ["corner", "colour"])
        pipeline = device.create_render_pipeline(program, None, targets=[{"format": FORMAT}])
        root = device.create_root_shader_object(program)
        constant = spy.ShaderCursor(root).find_entry_point(0)["cell"]
        self.view = texture.create_view()  # has to outlive the description
        attachment = {"view": self.view, "load_op": spy.LoadOp.clear}
        description = spy.RenderPassDesc({"color_attachments": [attachment]})
        viewport, scissor = spy.Viewport.from_size(DRAWS, 1), spy.ScissorRect.from_size(DRAWS, 1)
        state = spy.RenderState({"viewports": [viewport], "scissor_rects": [scissor]})
        triangle = spy.DrawArguments({"vertex_count": 3})

        def work():
            encoder = device.create_command_encoder()
            render = encoder.begin_render_pass(description)
            render.bind_pipeline(pipeline, root)
            render.set_render_state(state)
            write = constant.write
            for cell in range(DRAWS):
                write(cell)
                render.draw(triangle)
            render.end()
            self.last = device.submit_command_buffer(encoder.finish())

        return {"kept cursor": work}

    def round_trip(self, buffer, data):
        device, record, size = self.device, self.dispatcher(buffer), buffer.size
        source, readback = self.upload_buffer(size), self.readback_buffer(size)

        def finish(encoder):
            record(encoder)
            encoder.copy_buffer(readback, 0, buffer, 0, size)
            self.run(encoder)
            return self.read(readback)

        def encoded():
            encoder = device.create_command_encoder()
            encoder.upload_buffer_data(buffer, 0, data)
            return finish(encoder)

        def from_kept():
            source.copy_from_numpy(data)
            encoder = device.create_command_encoder()
            encoder.copy_buffer(buffer, 0, source, 0, size)
            return finish(encoder)

        return {"kept read-back buffer": encoded, "kept buffers both ways": from_kept}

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
        size = buffer.size
        readback = self.readback_buffer(size)

        def through_kept():
            encoder = self.device.create_command_encoder()
            encoder.copy_buffer(readback, 0, buffer, 0, size)
            self.run(encoder)
            return self.read(readback)

        return {"to_numpy": lambda: self.read(buffer), "kept read-back buffer": through_kept}

    def download_into(self, buffer, array):
        """It only reads into new memory. In pieces, that memory is recycled and stays in cache."""
        whole = self.download(buffer)["kept read-back buffer"]
        rows = array.reshape(-1, PIECE // 4)
        pieces = [self.readback_buffer(PIECE) for _ in rows]

        def in_pieces():
            encoder = self.device.create_command_encoder()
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

    def empty_submit(self):
        device = self.device

        def work():
            self.last = device.submit_command_buffer(device.create_command_encoder().finish())

        return {"encoder": work}
