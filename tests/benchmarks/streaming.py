"""How well the stream sample overlaps: each stage alone, a wait after each step, and overlapped."""

import importlib
import statistics
import sys
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from report import duration, table_head, table_row

from timeline import Buffer

MIB = 16  # in a batch
IN_FLIGHT = 6
ROUNDS = 3


def load_sample(name):
    """That of this checkout, whether or not the package is installed."""
    sys.path.append(str(Path(__file__).parents[2] / "samples"))
    return importlib.import_module(name)


class Stream:
    def __init__(self, device, stack, batches):
        size = MIB << 20
        self.device = device
        self.inputs = np.random.default_rng(0).integers(
            2**32, size=(batches, size // 4), dtype="u4"
        )
        self.outputs = np.ones_like(self.inputs)
        self.buffers = [stack.enter_context(Buffer(device, size)) for _ in range(IN_FLIGHT)]
        self.sample = load_sample("stream")
        self.kernel = self.sample.Kernel(device)
        self.steps = 1

    def batches(self):
        for number, (source, result) in enumerate(zip(self.inputs, self.outputs, strict=True)):
            yield source, self.buffers[number % IN_FLIGHT], result

    def upload_alone(self):
        for source, buffer, _ in self.batches():
            self.sample.upload(self.device.transfer, buffer, source)

    def compute_alone(self):
        for _, buffer, _ in self.batches():
            self.kernel.run(buffer, self.steps)

    def download_alone(self):
        in_flight = deque()
        for _, buffer, result in self.batches():
            if len(in_flight) == IN_FLIGHT:
                in_flight.popleft().result()
            in_flight.append(self.sample.download(self.device.graphics, buffer, result))
        for download in in_flight:
            download.result()

    def step_by_step(self):
        for source, buffer, result in self.batches():
            self.sample.upload(self.device.transfer, buffer, source)
            buffer.wait()
            self.kernel.run(buffer, self.steps).wait()
            self.sample.download(self.device.graphics, buffer, result).result()

    def overlapped(self):
        self.sample.stream(
            self.device, self.inputs, self.outputs, self.steps, self.buffers, self.kernel
        )

    def timed(self, work):
        """The microseconds that each batch takes."""
        start = time.perf_counter()
        work()
        self.device.wait_idle()
        return (time.perf_counter() - start) / len(self.inputs) * 1e6

    def checked(self, work):
        self.outputs.fill(0)
        us = self.timed(work)
        for source, _, result in self.batches():
            if not np.array_equal(result, self.sample.expected(source, self.steps)):
                sys.exit(f"error: the stream's {work.__name__} run differs from NumPy's result")
        return us

    def balance(self):
        """Give the shader about as much to do as an upload takes, if one step is not more."""
        target = self.timed(self.upload_alone)
        for _ in range(6):
            steps = max(1, round(self.steps * target / self.timed(self.compute_alone)))
            if steps == self.steps:
                break
            self.steps = steps

    def one_round(self):
        return {
            "upload alone": self.timed(self.upload_alone),
            "compute alone": self.timed(self.compute_alone),
            "download alone": self.timed(self.download_alone),
            "a wait after each step": self.checked(self.step_by_step),
            "overlapped": self.checked(self.overlapped),
        }


def measure(device, rounds):
    # Filling and draining the pipeline only vanish in a long run. One queue has no pipeline.
    batches = 64 if len(device.queues) > 1 else 12
    with ExitStack() as stack:
        stream = Stream(device, stack, batches)
        stream.timed(stream.step_by_step)  # touches every page
        stream.timed(stream.overlapped)  # makes the staging memory
        stream.balance()
        times = [stream.one_round() for _ in range(min(rounds, ROUNDS))]
    us = {name: statistics.median(row[name] for row in times) for name in times[0]}
    slowest = max(us[name] for name in us if name.endswith("alone"))
    title = f"{batches} batches of {MIB} MiB, {IN_FLIGHT} in flight, shader steps: {stream.steps}"
    print(table_head(title, "a batch", "over the slowest stage"))
    for name, value in us.items():
        print(table_row(name, duration(value), f"{value / slowest:.2f}"))
    return {"batches": batches, "steps": stream.steps, "us": us}
