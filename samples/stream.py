"""Batches of NumPy data go up to the GPU, through a compute shader, and back.

Each stage has its own queue where the GPU has several. The library sees what each stage does
with a buffer. So a stage waits for the one before it on the same buffer and for nothing else, and
one batch goes up while a second is computed and a third comes down.
"""

import argparse
import struct
import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle

import numpy as np
import program
from numpy.typing import NDArray

import timeline

MULTIPLIER, INCREMENT = 1664525, 1013904223  # as in the shader
MIB = 1 << 20
Words = NDArray[np.uint32]


class Kernel:
    """The compute shader. Its SPIR-V says that it writes the buffer."""

    def __init__(self, device: timeline.Device) -> None:
        self.queue = device.compute
        self.pipeline = timeline.ComputePipeline(device, program.spirv("scramble.comp"))

    def run(self, buffer: timeline.Buffer, steps: int) -> timeline.TimelinePoint:
        words = buffer.size // 4
        groups = min(-(-words // self.pipeline.local_size[0]), 65535)
        commands = self.queue.begin()
        commands.dispatch(self.pipeline, groups, buffer, push=struct.pack("2I", words, steps))
        return self.queue.submit(commands, label="compute")


def upload(queue: timeline.Queue, buffer: timeline.Buffer, batch: Words) -> None:
    commands = queue.begin()
    commands.upload(buffer, batch)
    queue.submit(commands, label="upload")


def download(queue: timeline.Queue, buffer: timeline.Buffer, into: Words) -> timeline.Download:
    commands = queue.begin()
    result = commands.download(buffer, into=into)
    queue.submit(commands, label="download")
    return result


def stream(
    device: timeline.Device,
    inputs: Words,
    outputs: Words,
    steps: int,
    buffers: list[timeline.Buffer],
    kernel: Kernel,
) -> None:
    """Fill each row of `outputs` from that of `inputs`, with a batch in flight for each buffer."""
    arriving: deque[Future[Words]] = deque()
    # Copying a result out takes the host as long as copying a batch in, so other threads do it.
    with ThreadPoolExecutor(2) as collectors:
        for batch, result, buffer in zip(inputs, outputs, cycle(buffers)):
            if len(arriving) == len(buffers):
                arriving.popleft().result()  # only to keep the staging memory small
            upload(device.transfer, buffer, batch)
            kernel.run(buffer, steps)
            arriving.append(collectors.submit(download(device.graphics, buffer, result).result))
        for future in arriving:
            future.result()


def expected(batch: Words, steps: int) -> Words:
    """That many steps of the shader are one multiplication and one addition, modulo 2**32."""
    power = pow(MULTIPLIER, steps, (MULTIPLIER - 1) << 32)
    series = (power - 1) // (MULTIPLIER - 1)
    return batch * np.uint32(power % 2**32) + np.uint32(INCREMENT * series % 2**32)


def run(options: argparse.Namespace, stack: ExitStack) -> None:
    device = stack.enter_context(timeline.Device(gpu=options.device, validation=options.validate))
    size, steps = options.mib * MIB, options.steps
    buffers = [timeline.Buffer(device, size, name=f"slot {n}") for n in range(options.in_flight)]
    kernel = Kernel(device)
    inputs = np.random.default_rng().integers(2**32, size=(options.batches, size // 4), dtype="u4")
    outputs = np.ones_like(inputs)
    stream(device, inputs[: len(buffers)], outputs, 0, buffers, kernel)  # makes staging memory

    program.start_trace(device, options.trace, stack)
    start = time.perf_counter()
    stream(device, inputs, outputs, steps, buffers, kernel)
    seconds = (time.perf_counter() - start) / options.batches

    for number, (batch, result) in enumerate(zip(inputs, outputs, strict=True)):
        if not np.array_equal(result, expected(batch, steps)):
            sys.exit(f"error: batch {number} differs from NumPy's result")
    print(
        f"{device.gpu_name}, queues: {len(device.queues)}. {options.batches} batches of "
        f"{options.mib} MiB, {options.in_flight} in flight, shader steps: {steps}\n"
        f"{seconds * 1e3:.2f} ms a batch, {options.mib / 1024 / seconds:.2f} GiB/s each way. "
        "All results match NumPy."
    )


def flags() -> program.Flags:
    parser = program.Flags("Stream batches through the GPU, and check them against NumPy.")
    add, count = parser.add_argument, program.count
    add("--batches", type=count, default=32, metavar="N", help="default: 32")
    add("--mib", type=int, choices=range(1, 129), default=16, metavar="1..128", help="default: 16")
    add("--in-flight", type=count, default=6, metavar="K", help="default: 6")
    add("--steps", type=count, default=16, metavar="N", help="of the shader; default: 16")
    return parser


if __name__ == "__main__":
    program.main(run, flags())
