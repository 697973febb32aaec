"""A compute shader and PyTorch take turns on one buffer, and the host waits once, at the end."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import program
from stream import INCREMENT, MIB, MULTIPLIER, Kernel

import timeline
import timeline.cuda

try:
    import torch
except ImportError:
    sys.exit("error: this sample needs PyTorch, built for CUDA")


class Turns:
    """In each round, the shader multiplies and adds, and then PyTorch adds the round's number."""

    def __init__(self, device: timeline.Device, size: int, stack: ExitStack) -> None:
        self.queue = device.compute
        self.buffer = stack.enter_context(timeline.cuda.SharedBuffer(device, size))
        if not torch.cuda.is_available():
            raise timeline.SetupError("this PyTorch was not built for CUDA")
        self.tensor = torch.as_tensor(self.buffer.view(size // 4, torch.int32))
        self.stream = torch.cuda.current_stream(self.tensor.device)
        self.staging = stack.enter_context(timeline.Staging(self.queue, size))
        self.kernel = Kernel(device)
        self.hand_offs: list[tuple[float, float]] = []  # the host's seconds, there and back

    def shared(self, rounds: int) -> None:
        """The library sees that the shader writes the buffer, and the hand-offs follow."""
        buffer, queue, stream = self.buffer, self.queue, self.stream
        for number in range(rounds):
            self.kernel.run(buffer, 1)
            a = time.perf_counter()
            buffer.to_cuda(queue, stream)
            b = time.perf_counter()
            self.tensor.add_(number)
            c = time.perf_counter()
            buffer.to_vulkan(stream, queue)
            self.hand_offs.append((b - a, time.perf_counter() - c))

    def through_host(self, rounds: int) -> None:
        pinned = torch.empty(self.tensor.shape, dtype=torch.int32, pin_memory=True)
        private, array = torch.empty_like(self.tensor), pinned.numpy()
        for number in range(rounds):
            self.kernel.run(self.buffer, 1)
            self.staging.download(self.buffer, into=array).result()
            private.copy_(pinned, non_blocking=True).add_(number)
            pinned.copy_(private)
            self.staging.upload(self.buffer, array)

    def timed(self, work: Callable[[int], None], rounds: int) -> float:
        """Run from random data, check the result exactly, and return the seconds."""
        first = np.random.default_rng().integers(2**32, size=self.buffer.size // 4, dtype=np.uint32)
        self.staging.upload(self.buffer, first).wait()
        start = time.perf_counter()
        work(rounds)
        self.buffer.wait()
        seconds = time.perf_counter() - start
        last = self.staging.download(self.buffer, into=np.empty_like(first)).result()
        if not np.array_equal(last, expected(first, rounds)):
            sys.exit(f"error: the result of the {work.__name__} run is wrong")
        return seconds


def expected(first: Any, rounds: int) -> Any:
    scale, shift = 1, 0
    for number in range(rounds):
        scale = scale * MULTIPLIER % 2**32
        shift = (shift * MULTIPLIER + INCREMENT + number) % 2**32
    return first * np.uint32(scale) + np.uint32(shift)


def run(options: argparse.Namespace, stack: ExitStack) -> None:
    device = stack.enter_context(timeline.Device(gpu=options.device, validation=options.validate))
    turns = Turns(device, options.mib * MIB, stack)
    for work in (turns.shared, turns.through_host):
        turns.timed(work, 3)  # loads the kernels
    program.start_trace(device, options.trace, stack)
    shared = turns.timed(turns.shared, options.rounds)
    copied = turns.timed(turns.through_host, options.rounds)
    there, back = (statistics.median(times) * 1e6 for times in zip(*turns.hand_offs, strict=True))
    print(
        f"{device.gpu_name}: {options.rounds} rounds on {options.mib} MiB; both results are exact"
    )
    print(f"shared memory     {shared:7.2f} s, {copied / shared:.1f} times as fast")
    print(f"through the host  {copied:7.2f} s")
    print(f"A hand-off costs the host {there:.0f} us to CUDA and {back:.0f} us back (medians).")


def flags() -> program.Flags:
    parser = program.Flags("A compute shader and PyTorch take turns on one buffer.")
    add = parser.add_argument
    add("--rounds", type=program.count, default=1000, metavar="N", help="default: 1000")
    add("--mib", type=int, choices=range(1, 129), default=64, metavar="1..128", help="default: 64")
    return parser


if __name__ == "__main__":
    program.main(run, flags())
