"""What has to stay flat as threads and submits in flight grow, and how fast an upload copies."""

import ctypes
import random
from concurrent.futures import ThreadPoolExecutor

from harness import Case, move_to_core

import timeline
from timeline._device.buffer import MappedBuffer

UPLOAD_BYTES = 16 << 20


def thread_cases(work, settle, stack):
    def case(threads):
        pool = stack.enter_context(ThreadPoolExecutor(threads))

        def scatter():
            list(pool.map(move_to_core, random.sample(range(1000), threads)))

        return Case(lambda n: list(pool.map(work, [n // threads] * threads)), settle, scatter)

    return {"1 thread": case(1), "2 threads": case(2), "8 threads": case(8)}


def depth_cases(ours, device, stack):
    """A gate keeps the earlier submits in flight while the timed ones are made."""
    gate = stack.enter_context(timeline.TimelineSemaphore(device))
    # NVIDIA's driver blocks long before 10,000 submits are in flight on one queue.
    most = 3500 if "NVIDIA" in device.gpu_name else 10_000

    def case(depth):
        def fill():
            ours.queue.submit(wait=gate.reserve())
            ours.recorded(depth - 1)

        def settle():
            gate.signal(gate.last_point)
            ours.settle()

        return Case(ours.recorded, settle, fill)

    return {"10 in flight": case(10), f"{most} in flight": case(most)}


def upload_cases(device, stack):
    """Both read the same data and cycle through as much mapped memory."""
    data = ctypes.create_string_buffer(b"\1" * UPLOAD_BYTES, UPLOAD_BYTES)
    buffer = stack.enter_context(timeline.Buffer(device, UPLOAD_BYTES))
    staging = stack.enter_context(timeline.Staging(device.transfer))
    mapped = stack.enter_context(MappedBuffer(device, staging.capacity))

    def upload(count):
        for _ in range(count):
            staging.upload(buffer, data)
        device.wait_idle()

    def copy(count):
        for number in range(count):
            ctypes.memmove(mapped.address + number * UPLOAD_BYTES % mapped.size, data, UPLOAD_BYTES)

    return {"plain host copy": Case(copy, bool), "upload": Case(upload, bool)}
