"""The other public features, ours only, at sizes far enough apart to show how their cost grows.

A feature yields a label, a case, and the number of units in one piece of its work. The time for a
unit should stay flat, or fall, from one size to the next.
"""

import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pipelines
import safety
import vulkan as vk
from harness import Case, medians
from report import duration, table_head, table_row
from streaming import load_sample

import timeline
from timeline import Buffer, Image, Staging, TimelineSemaphore, Use

RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM
IMAGE_SIZES = [(64, 64), (1920, 1080), (6000, 3456)]


def buffers(device, stack, number, size=256):
    return [stack.enter_context(Buffer(device, size)) for _ in range(number)]


def image_transfers(device, stack, direction):
    staging = stack.enter_context(Staging(device.transfer))

    def upload(image, pixels):
        staging.upload(image, pixels).wait()

    def download(image, pixels):
        return staging.download(image, into=pixels).result()

    for width, height in IMAGE_SIZES:
        image = stack.enter_context(Image(device, (width, height), RGBA))
        pixels = np.random.default_rng(0).integers(256, size=(height, width, 4), dtype=np.uint8)
        upload(image, pixels)
        assert np.array_equal(download(image, np.zeros_like(pixels)), pixels)
        work = partial({"up": upload, "down": download}[direction], image, pixels)
        count = max(1, min(20, (16 << 20) // pixels.nbytes))
        yield f"{width} x {height}", Case(work, count), pixels.nbytes / 2**20


def uploads_to_one_buffer(device, stack):
    queue = device.graphics

    def work(buffer, rows):
        commands = queue.begin()
        for number, row in enumerate(rows):
            commands.upload(buffer, row, offset=number * 4096)
        queue.submit(commands).wait()

    for number in (20, 200, 2000):
        rows = list(np.ones((number, 4096), np.uint8))
        buffer = stack.enter_context(Buffer(device, number * 4096))
        yield f"{number:,}", Case(partial(work, buffer, rows), 2000 // number), number


def uses(device, stack, together):
    """Each submit writes what the one before it wrote, so every use is a conflict."""
    queue = device.compute

    def work(resources):
        commands = queue.begin()
        if together:
            commands.use(resources, Use.COMPUTE_WRITE)
        else:
            for resource in resources:
                commands.use(resource, Use.COMPUTE_WRITE)
        queue.submit(commands)

    for number, count in ((1, 200), (100, 20), (10_000, 1)):
        declare = partial(work, buffers(device, stack, number))
        yield f"{number:,}", Case(declare, count, queue.wait_idle, clock="cpu"), number


def maps(device, stack):
    def work(buffer):
        with buffer.map() as view:
            view[0] = 1

    for label, size in (("4 KiB", 4 << 10), ("4 MiB", 4 << 20), ("40 MiB", 40 << 20)):
        buffer = stack.enter_context(Buffer(device, size, mapped=True))
        yield label, Case(partial(work, buffer), 200), 1


def awaits(device, stack):
    """The signals come once every task is waiting, so none finds its point already reached."""
    loop = asyncio.new_event_loop()
    stack.callback(loop.close)
    semaphore = stack.enter_context(TimelineSemaphore(device))

    async def wait(point):
        await point

    async def wake(number):
        points = [semaphore.reserve() for _ in range(number)]
        tasks = [asyncio.create_task(wait(point)) for point in points]
        await asyncio.sleep(0)
        for point in points:
            semaphore.signal(point)
        await asyncio.gather(*tasks)

    def work(number):
        loop.run_until_complete(wake(number))

    for number, count in ((1, 50), (100, 3), (1000, 1)):
        yield f"{number:,}", Case(partial(work, number), count), number


def wait_any(device, stack):
    """Only the last point is ever reached, by a submit made just before the wait."""
    queue = device.graphics

    def work(pending):
        point = queue.submit()
        assert timeline.wait_any([*pending, point]) == point

    for number in (2, 20, 200):
        gates = [stack.enter_context(TimelineSemaphore(device)) for _ in range(number - 1)]
        yield f"{number}", Case(partial(work, [gate.at(1) for gate in gates]), 20), number


def traced_submits(device, stack):
    queue = device.graphics
    file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "trace.json"

    def plain(number):
        for _ in range(number):
            queue.submit(queue.begin())
        queue.wait_idle()

    def traced(number):
        with timeline.trace(device, file):
            plain(number)

    yield "200, not traced", Case(partial(plain, 200)), 200
    for number in (200, 2000):
        yield f"{number:,}", Case(partial(traced, number)), number


def imports(device, stack):
    """With compiled modules, as after an install."""
    cache = stack.enter_context(tempfile.TemporaryDirectory())
    environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}

    def python(code):
        command = [sys.executable, "-c", code]
        return Case(partial(subprocess.run, command, check=True, env=environment))

    yield "Python alone", python("pass"), 1
    yield "`vulkan`", python("import vulkan"), 1
    yield "`timeline`", python("import timeline"), 1


def devices(device, stack):
    yield "with its own instance", Case(lambda: timeline.Device().destroy()), 1
    yield "on a given instance", Case(lambda: timeline.Device(device.instance).destroy()), 1


def binding_calls(device, stack):
    buffer = stack.enter_context(Buffer(device, 256))
    call = vk.vkGetBufferMemoryRequirements
    yield "raw handles", Case(partial(call, device.handle, buffer.handle), 2000), 1
    yield "our objects", Case(partial(call, device, buffer), 2000), 1


def raw_images(device, stack, number):
    """Tiny images in one allocation, made with the binding alone."""
    info = vk.VkImageCreateInfo(
        imageType=vk.VK_IMAGE_TYPE_2D,
        format=RGBA,
        extent=vk.VkExtent3D(4, 4, 1),
        mipLevels=1,
        arrayLayers=1,
        samples=vk.VK_SAMPLE_COUNT_1_BIT,
        usage=vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT,
    )
    images = [vk.vkCreateImage(device, info, None) for _ in range(number)]
    for image in images:
        stack.callback(vk.vkDestroyImage, device, image, None)
    needs = vk.vkGetImageMemoryRequirements(device, images[0])
    step = -(-needs.size // needs.alignment) * needs.alignment
    first_type = (needs.memoryTypeBits & -needs.memoryTypeBits).bit_length() - 1
    info = vk.VkMemoryAllocateInfo(allocationSize=step * number, memoryTypeIndex=first_type)
    memory = vk.vkAllocateMemory(device, info, None)
    stack.callback(vk.vkFreeMemory, device, memory, None)
    for index, image in enumerate(images):
        vk.vkBindImageMemory(device, image, memory, index * step)
    return images


def image_barriers(device, stack):
    barriers = 2000

    def work(images):
        commands = device.graphics.begin()
        for image in itertools.islice(itertools.cycle(images), barriers):
            commands.barrier(Use.DISCARD, Use.TRANSFER_WRITE, image=image)
        commands.destroy()

    for number in (10, 2000):
        yield f"{number:,}", Case(partial(work, raw_images(device, stack, number))), barriers


def particle_frames(device, stack):
    """The sample's frame, drawn on an image, so that it needs no window."""
    particles = load_sample("particles")
    device = stack.enter_context(timeline.Device(gpu=device.gpu_name, features=particles.FEATURES))
    queue, usage = device.graphics, vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT
    scene = particles.Scene(device, 100_000, RGBA)
    count = 1 if "llvmpipe" in device.gpu_name else 20

    def work(targets, output):
        scene.move(scene.seconds + 1 / 60)
        commands = queue.begin()
        scene.draw(commands, *targets, output)
        queue.submit(commands)

    for size in ((800, 600), (1920, 1080)):
        targets = particles.make_targets(device, size)
        frame = partial(work, targets, stack.enter_context(Image(device, size, RGBA, usage=usage)))
        label = f"{size[0]} x {size[1]}"
        yield f"{label}, CPU time", Case(frame, count, device.wait_idle, clock="cpu"), 1
        yield f"{label}, until drawn", Case(frame, count, finish=device.wait_idle), 1


def many_buffers(device, stack):
    def work(number):
        for buffer in [Buffer(device, 256) for _ in range(number)]:
            buffer.destroy()
        device.wait_idle()

    for number in (1000, 10_000, 100_000):
        yield f"{number:,}", Case(partial(work, number)), number


class Feature(NamedTuple):
    title: str
    cases: Callable
    unit: str = ""
    most_rounds: int = 3


FEATURES = {
    "image-up": Feature("upload an image", partial(image_transfers, direction="up"), "MiB"),
    "image-down": Feature("download an image", partial(image_transfers, direction="down"), "MiB"),
    "one-buffer": Feature(
        "uploads of 4 KiB to one buffer, and one wait", uploads_to_one_buffer, "upload"
    ),
    "use": Feature(
        "`use` for each buffer, and a submit (CPU time)", partial(uses, together=False), "buffer"
    ),
    "use-list": Feature(
        "`use` for a list of buffers, and a submit (CPU time)",
        partial(uses, together=True),
        "buffer",
    ),
    "map": Feature("`map` an idle buffer", maps),
    "await": Feature("`await` points that the host signals", awaits, "point"),
    "wait-any": Feature("a submit, and `wait_any` over timelines", wait_any, "timeline"),
    "trace": Feature("traced submits, and writing the file", traced_submits, "submit"),
    "import": Feature("start Python and import", imports),
    "device": Feature("make and destroy a `Device`", devices),
    "vk-call": Feature("an ordinary `vk.*` call", binding_calls),
    "barriers": Feature(
        "2,000 of `barrier(image=)`, over distinct raw images", image_barriers, "barrier"
    ),
    "frame": Feature("a frame of the particle sample, on an image", particle_frames),
    "many-buffers": Feature(
        "make small buffers, then destroy them", many_buffers, "buffer", most_rounds=1
    ),
    "pipelines": Feature("make and destroy a pipeline", pipelines.pipelines),
    "sets": Feature("make, bind and destroy sets of three buffers", pipelines.sets, "set"),
    "table": Feature("change one texture of a table, and draw (CPU time)", pipelines.tables),
    "robust": Feature("robust access", safety.robust_access, "dispatch", most_rounds=9),
    "zeros": Feature("make a resource, use it and wait", safety.zeros, most_rounds=9),
}


def measure_feature(feature, device, rounds):
    """Each label's microseconds, in all and for one unit."""
    with ExitStack() as stack:
        rows = list(feature.cases(device, stack))
        if not rows:
            return {}
        us = medians({label: case for label, case, _ in rows}, min(rounds, feature.most_rounds))
    return {label: {"us": us[label], "us_each": us[label] / units} for label, _, units in rows}


def measure(device, names, rounds):
    print(table_head("feature", "case", "time", "for each"))
    results = {}
    for name in names:
        feature = FEATURES[name]
        results[name] = measure_feature(feature, device, rounds)
        for number, (label, row) in enumerate(results[name].items()):
            each = f"{feature.unit}: {duration(row['us_each'])}" if feature.unit else ""
            print(table_row("" if number else feature.title, label, duration(row["us"]), each))
    return results
