"""The jobs through bazalt, with its validation turned off. It is on by default if it is installed.

Its STATIC buffers are in the GPU's memory, as every library's are here. DYNAMIC ones are in the
host's, with a copy for each frame in flight, so they serve only as the source of an upload.
"""

from functools import partial

import bazalt as bz
import numpy as np
from jobs import CONSTANTS, DRAWS, GROUPS, LAYER_GROUPS, SHADERS, TINY, kept_layers

STATIC, DYNAMIC = bz.MemoryUsage.STATIC, bz.MemoryUsage.DYNAMIC
STORAGE, VERTEX = bz.BufferUsage.STORAGE, bz.ShaderStage.VERTEX
USAGES = {"storage": STORAGE, "vertex": bz.BufferUsage.VERTEX, "uniform": bz.BufferUsage.UNIFORM}
LARGEST_UPDATE = 1 << 16  # of `update_buffer`


class Bazalt:
    name = "bazalt"

    def __init__(self, gpu_name):
        gpu = next(each for each in bz.list_devices() if each.name == gpu_name)
        self.context = bz.Context(validation="off", device=gpu)
        self.pool = self.context.create_descriptor_pool()
        self.wait = self.settle = self.context.wait

    def buffer(self, size, kind="storage"):
        return self.context.create_buffer(size, USAGES[kind], STATIC)

    def write(self, buffer, data):
        graph = self.context.graph()
        graph.add_pass().copy_buffer(self.context.create_buffer(data, STORAGE, DYNAMIC), buffer)
        self.context.submit(graph)

    def read(self, buffer):
        return buffer.read(np.uint32)

    def target(self):
        return self.context.create_render_target(DRAWS, 1)

    def read_pixels(self, target):
        return target.color[0].read().ravel()

    def shader(self, file, stage):
        return self.context.compile_shader(str(SHADERS / f"{file}.spv"), stage)

    def compute_builder(self, name, buffers):
        shader = self.shader(f"{name}.comp", bz.ShaderStage.COMPUTE)
        builder = self.context.compute_pipeline().shader(shader)
        for binding in range(buffers):
            builder = builder.storage_buffer(binding)
        return builder

    def descriptors(self, pipeline, *buffers):
        descriptors = self.pool.allocate_set(pipeline)
        for binding, buffer in enumerate(buffers):
            descriptors.set_buffer(binding, buffer)
        return descriptors

    def submitter(self, record):
        """A function that fills a kept graph anew and submits it."""
        context, graph = self.context, self.context.graph()

        def work():
            graph.reset()
            record(graph)
            context.submit(graph, wait=False)

        return work

    def frame_recorder(self, target, meshes, uniforms):
        pipeline = (
            self.context.graphics_pipeline()
            .vertex_shader(self.shader("cell.vert", VERTEX))
            .fragment_shader(self.shader("cell.frag", bz.ShaderStage.FRAGMENT))
            .vertex_format([bz.VertexFormat.FLOAT2])
            .cull_mode(bz.CullMode.NONE)
            .uniform_buffer(0, VERTEX)
            .push_constant(4, VERTEX)
            .build(target)
        )
        sets = [self.descriptors(pipeline, uniform) for uniform in uniforms]

        def record(graph):
            with graph.add_pass(target) as draws:
                draws.bind_pipeline(pipeline)
                for mesh, given, constant in zip(meshes, sets, CONSTANTS, strict=True):
                    draws.bind_descriptor_set(given, pipeline)
                    draws.bind_vertex_buffer(mesh)
                    draws.push_constants(pipeline, 0, constant)
                    draws.draw(3)

        return record

    def frame(self, *scene):
        return {"kept sets": self.submitter(self.frame_recorder(*scene))}

    def frame_once(self, *scene):
        graph = self.context.graph()
        self.frame_recorder(*scene)(graph)
        return {"kept graph": partial(self.context.submit, graph, wait=False)}

    def between_transfers(self, data, first, record):
        """The idioms that upload, record and download. `record` returns the buffer to read."""
        context, graph = self.context, self.context.graph()

        def work(wait):
            graph.reset()
            commands = graph.add_pass().update_buffer(first, data)
            last = record(commands)
            context.submit(graph, wait=wait)
            return last.read(np.uint32)

        return {
            "update_buffer": partial(work, True),
            "update_buffer, no wait": partial(work, False),
        }

    def record_layers(self, pipeline, sets, commands):
        commands.bind_pipeline(pipeline)
        for given, constant in zip(sets, CONSTANTS, strict=False):
            commands.bind_descriptor_set(given, pipeline)
            commands.push_constants(pipeline, 0, constant)
            commands.dispatch(LAYER_GROUPS)

    def layer_pipeline(self):
        return self.compute_builder("layer", 3).push_constant(4).build()

    def step_recorder(self, last, layers):
        pipeline = self.layer_pipeline()
        sets = [self.descriptors(pipeline, *buffers) for buffers in layers]

        def record(commands):
            self.record_layers(pipeline, sets, commands)
            return last

        return record

    def step(self, data, weights):
        first, last, layers = kept_layers(self, weights)
        return self.between_transfers(data, first, self.step_recorder(last, layers))

    def step_once(self, data, weights):
        first, last, layers = kept_layers(self, weights)
        context, record = self.context, self.step_recorder(last, layers)
        source = context.create_buffer(TINY, STORAGE, DYNAMIC)
        graph = context.graph()
        record(graph.add_pass().copy_buffer(source, first))

        def work(wait):
            source.update(data)
            context.submit(graph, wait=wait)
            return last.read(np.uint32)

        return {"kept graph": partial(work, True), "kept graph, no wait": partial(work, False)}

    def step_new(self, data, weights):
        first, pipeline, create = (
            self.buffer(TINY),
            self.layer_pipeline(),
            self.context.create_buffer,
        )

        def record(commands):
            source, sets = first, []
            for each in weights:
                result = create(TINY, STORAGE, STATIC)
                sets.append(self.descriptors(pipeline, source, each, result))
                source = result
            self.record_layers(pipeline, sets, commands)
            return source

        return self.between_transfers(data, first, record)

    def dispatcher(self, buffer):
        """A function that records the dispatch."""
        pipeline = self.compute_builder("count", 1).build()
        given = self.descriptors(pipeline, buffer)

        def record(commands):
            commands.bind_pipeline(pipeline).bind_descriptor_set(given, pipeline).dispatch(GROUPS)
            return buffer

        return record

    def dispatch(self, buffer):
        record = self.dispatcher(buffer)
        return {"kept set": self.submitter(lambda graph: record(graph.add_pass()))}

    def round_trip(self, buffer, data):
        return self.between_transfers(data, buffer, self.dispatcher(buffer))

    def upload(self, pairs):
        context, graph, copies = self.context, self.context.graph(), self.context.graph()
        sources = [context.create_buffer(data.nbytes, STORAGE, DYNAMIC) for _, data in pairs]
        with copies.add_pass() as commands:
            for source, (buffer, _) in zip(sources, pairs, strict=True):
                commands.copy_buffer(source, buffer)

        def in_pass():
            graph.reset()
            with graph.add_pass() as commands:
                for buffer, data in pairs:
                    commands.update_buffer(buffer, data)
            context.submit(graph)

        def from_kept():
            for source, (_, data) in zip(sources, pairs, strict=True):
                source.update(data)
            context.submit(copies)

        idioms = {"kept upload buffers and graph": from_kept}
        if pairs[0][1].nbytes <= LARGEST_UPDATE:
            idioms["update_buffer"] = in_pass
        return idioms

    def download(self, buffer):
        context, graph = self.context, self.context.graph()
        self.dispatcher(buffer)(graph.add_pass())

        def work(wait):
            context.submit(graph, wait=wait)
            return buffer.read(np.uint32)

        return {"kept graph": partial(work, True), "kept graph, no wait": partial(work, False)}

    def download_into(self, buffer, array):
        """It only reads into new memory."""

        def work(read):
            np.copyto(array, read())

        return {name: partial(work, read) for name, read in self.download(buffer).items()}

    def make_buffer(self, size):
        return {"drop": partial(self.context.create_buffer, size, STORAGE, STATIC)}
