"""What two safe defaults cost: robust access, and zeros in new resources. See `wide.py`."""

from functools import partial
from itertools import product

import numpy as np
import vulkan as vk
from harness import Case
from jobs import SHADERS

from timeline import Buffer, ComputePipeline, Device, Image, Use

RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM


def gathered(source):
    places = np.arange(4096)[:, None] + 67 * np.arange(64)
    return source[places % 4096].sum(axis=1, dtype=np.uint32)


def dispatches(device, stack, shader, source, repeats):
    """A case that is all the GPU's time, and the start of the shader's result."""
    queue = device.compute
    pipeline = ComputePipeline(device, SHADERS / f"{shader}.comp.spv")
    buffers = Buffer(device, source.nbytes), Buffer(device, source.nbytes)
    recorded = queue.record()
    stack.callback(recorded.destroy)
    for _ in range(repeats):
        recorded.dispatch(pipeline, len(source) // 4 // 256, *buffers)

    commands = queue.begin()
    commands.upload(buffers[0], source)
    queue.submit(commands)
    queue.submit(recorded)
    commands = queue.begin()
    download = commands.download(buffers[1], into=np.empty_like(source))
    queue.submit(commands)
    return Case(lambda: queue.submit(recorded).wait()), download.result()[:4096]


def robust_access(device, stack):
    mib, repeats = (8, 1) if "llvmpipe" in device.gpu_name else (128, 100)
    source = np.random.default_rng(0).integers(2**32, size=mib << 18, dtype=np.uint32)
    unchecked = stack.enter_context(Device(device.instance, gpu=device.gpu_name, robust=False))
    shaders = [
        (f"copy {mib} MiB", "copy", source[:4096]),
        (f"{mib * 4} Mi loads from the cache", "gather", gathered(source)),
    ]
    for label, shader, expected in shaders:
        for option, each in (("", device), (", `robust=False`", unchecked)):
            case, result = dispatches(each, stack, shader, source, repeats)
            assert np.array_equal(result, expected)
            yield label + option, case, repeats


def zeros(device, stack):
    """A shader's write may leave parts unwritten, so that first use needs the zeros."""
    queue, storage = device.compute, vk.VK_IMAGE_USAGE_STORAGE_BIT

    def work(make, zeroed):
        with make(zeroed=zeroed) as resource:
            commands = queue.begin()
            commands.use(resource, Use.COMPUTE_WRITE)
            queue.submit(commands).wait()

    resources = [
        ("a buffer of 4 KiB", partial(Buffer, device, 4 << 10), 50),
        ("a buffer of 32 MiB", partial(Buffer, device, 32 << 20), 3),
        ("an image of 32 x 32", partial(Image, device, (32, 32), RGBA, usage=storage), 50),
        ("an image of 3840 x 2160", partial(Image, device, (3840, 2160), RGBA, usage=storage), 3),
    ]
    for (label, make, count), zeroed in product(resources, (True, False)):
        option = "" if zeroed else ", `zeroed=False`"
        yield label + option, Case(partial(work, make, zeroed), count), 1
