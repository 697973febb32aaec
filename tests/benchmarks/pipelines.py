"""Making pipelines and descriptor sets, and changing a table of textures. See `wide.py`."""

import itertools
from functools import partial

import numpy as np
import vulkan as vk
from harness import Case
from jobs import SHADERS

from timeline import Buffer, ComputePipeline, DescriptorSet, GraphicsPipeline, Image

RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM


def pipelines(device, stack):
    """From shaders that the library has read before, and that the driver may have cached."""
    layer, *cell = (SHADERS / f"{name}.spv" for name in ("layer.comp", "cell.vert", "cell.frag"))
    yield "compute", Case(lambda: ComputePipeline(device, layer).destroy(), 10), 1
    yield "graphics", Case(lambda: GraphicsPipeline(device, cell, color=RGBA).destroy(), 10), 1


def sets(device, stack):
    """A set's first bind writes its descriptors, so the bind is a part of making the set."""
    queue, pipeline = device.compute, ComputePipeline(device, SHADERS / "layer.comp.spv")
    buffers = [Buffer(device, 256) for _ in range(3)]

    def work(number):
        made = [DescriptorSet(pipeline, *buffers) for _ in range(number)]
        commands = queue.begin()
        for each in made:
            commands.bind(pipeline, each, push=bytes(4))
        commands.destroy()
        for each in made:
            each.destroy()

    for number in (100, 1000):
        yield f"{number:,}", Case(partial(work, number), 1000 // number), number


def tables(device, stack):
    if "runtimeDescriptorArray" not in device.features:
        return
    queue, shaders = device.graphics, [SHADERS / "table.vert.spv", SHADERS / "table.frag.spv"]
    pipeline = GraphicsPipeline(device, shaders, color=RGBA)
    target = Image(device, (1, 1), RGBA, usage=vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT)
    textures = [stack.enter_context(Image(device, (1, 1), RGBA)) for _ in range(100_050)]
    newcomers = itertools.cycle(textures[100_000:])

    def frame(table):
        table[0, 7] = next(newcomers)
        commands = queue.begin()
        with commands.render(target) as draws:
            draws.bind(pipeline, table, push=np.uint32(7))
            draws.vkCmdDraw(3, 1, 0, 0)
        queue.submit(commands).wait()

    for size in (1000, 100_000):
        table = stack.enter_context(DescriptorSet(pipeline, textures[:size]))
        yield f"{size:,}", Case(partial(frame, table), 20, clock="cpu"), 1
