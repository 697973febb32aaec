"""Batches of NumPy data go up to the GPU, through a compute shader, and back.

Each stage has its own queue where the GPU has several, and only points join them.
"""

import argparse
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import timeline

try:
    import vulkan as vk
except OSError:
    sys.exit("error: no Vulkan loader was found: install libvulkan1 or your GPU's driver")

SHADER = Path(__file__).parent / "shaders" / "scramble.comp.spv"
MULTIPLIER, INCREMENT = 1664525, 1013904223  # as in the shader
MIB = 1 << 20
Words = NDArray[np.uint32]


class Stream:
    """The three stages, over one buffer for each batch in flight."""

    def __init__(
        self, device: timeline.Device, inputs: Words, slots: int, stack: ExitStack
    ) -> None:
        size = inputs[0].nbytes
        self.device, self.inputs, self.outputs = device, inputs, np.ones_like(inputs)
        self.buffers = [stack.enter_context(timeline.Buffer(device, size)) for _ in range(slots)]
        self.up = stack.enter_context(timeline.Staging(device.transfer, slots * size))
        self.down = stack.enter_context(timeline.Staging(device.graphics, slots * size))
        self.kernel = Kernel(device, self.buffers)
        stack.callback(self.kernel.destroy)
        self.steps = 1

    def buffer(self, batch: int) -> timeline.Buffer:
        return self.buffers[batch % len(self.buffers)]

    def upload(self, batch: int, *wait: timeline.TimelinePoint) -> timeline.TimelinePoint:
        return self.up.upload(self.buffer(batch), self.inputs[batch], wait=wait)

    def compute(self, batch: int, *wait: timeline.TimelinePoint) -> timeline.TimelinePoint:
        return self.kernel.run(self.buffer(batch), self.steps, *wait)

    def download(self, batch: int, *wait: timeline.TimelinePoint) -> timeline.Download:
        return self.down.download(self.buffer(batch), into=self.outputs[batch], wait=wait)

    def overlapped(self, batches: Iterable[int]) -> None:
        # Copying out of mapped memory takes the host as long as copying in, so threads do it.
        in_flight: deque[Future[timeline.TimelinePoint]] = deque()
        with ThreadPoolExecutor(3, "finisher") as finishers:
            for batch in batches:
                full = len(in_flight) == len(self.buffers)
                buffer_free = in_flight.popleft().result() if full else timeline.TimelinePoint()
                uploaded = self.upload(batch, buffer_free)
                in_flight.append(finishers.submit(self.finish, batch, uploaded))
            for finished in in_flight:
                finished.result()

    def finish(self, batch: int, uploaded: timeline.TimelinePoint) -> timeline.TimelinePoint:
        download = self.download(batch, self.compute(batch, uploaded))
        download.result()
        return download.point

    def step_by_step(self, batches: Iterable[int]) -> None:
        for batch in batches:
            uploaded = self.upload(batch, self.down.queue.last_point)
            uploaded.wait()
            computed = self.compute(batch, uploaded)
            computed.wait()
            self.download(batch, computed).result()

    def uploads_alone(self, batches: Iterable[int]) -> None:
        for batch in batches:
            self.upload(batch)

    def compute_alone(self, batches: Iterable[int]) -> None:
        for batch in batches:
            self.compute(batch, self.device.compute.last_point)

    def downloads_alone(self, batches: Iterable[int]) -> None:
        in_flight: deque[timeline.Download] = deque()
        for batch in batches:
            if len(in_flight) == len(self.buffers):
                in_flight.popleft().result()
            in_flight.append(self.download(batch))
        for download in in_flight:
            download.result()

    def seconds(self, work: Callable[[Iterable[int]], None], name: str) -> float:
        """The time that each batch takes."""
        with tqdm(range(len(self.inputs)), name, unit="batch", leave=False) as batches:
            start = time.perf_counter()
            work(batches)
            self.device.wait_idle()
            return (time.perf_counter() - start) / len(self.inputs)

    def balance(self) -> None:
        """Give the shader about as much to do as an upload takes."""
        target = self.seconds(self.uploads_alone, "balancing")
        for _ in range(5):
            ratio = target / self.seconds(self.compute_alone, "balancing")
            self.steps = max(1, round(self.steps * ratio))

    def checked(self, work: Callable[[Iterable[int]], None], name: str) -> float:
        self.outputs.fill(0)
        seconds = self.seconds(work, name)
        multiplier, increment = closed_form(self.steps)
        for batch in tqdm(range(len(self.inputs)), "checking", unit="batch", leave=False):
            if not np.array_equal(self.outputs[batch], self.inputs[batch] * multiplier + increment):
                sys.exit(f"error: batch {batch} of the {name} run differs from NumPy's result")
        return seconds


def closed_form(steps: int) -> tuple[np.uint32, np.uint32]:
    """What multiplying and adding once must use to equal that many steps, modulo 2**32."""
    power = pow(MULTIPLIER, steps, (MULTIPLIER - 1) << 32)
    series = (power - 1) // (MULTIPLIER - 1)
    return np.uint32(power % 2**32), np.uint32(INCREMENT * series % 2**32)


class Kernel:
    """The compute shader, in plain Vulkan, with a descriptor set for each buffer."""

    def __init__(self, device: timeline.Device, buffers: list[timeline.Buffer]) -> None:
        self.device = device
        stage, kind = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
        binding = vk.VkDescriptorSetLayoutBinding(0, kind, 1, stage)
        info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=[binding])
        self.set_layout = vk.vkCreateDescriptorSetLayout(device, info, None)
        info = vk.VkPipelineLayoutCreateInfo(
            pSetLayouts=[self.set_layout], pPushConstantRanges=[vk.VkPushConstantRange(stage, 0, 8)]
        )
        self.layout = vk.vkCreatePipelineLayout(device, info, None)
        code = SHADER.read_bytes()
        info = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        module = vk.vkCreateShaderModule(device, info, None)
        shader = vk.VkPipelineShaderStageCreateInfo(stage=stage, module=module, pName="main")
        info = vk.VkComputePipelineCreateInfo(stage=shader, layout=self.layout)
        self.pipeline = vk.vkCreateComputePipelines(device, None, 1, [info], None)[0]
        vk.vkDestroyShaderModule(device, module, None)
        sizes = [vk.VkDescriptorPoolSize(kind, len(buffers))]
        info = vk.VkDescriptorPoolCreateInfo(maxSets=len(buffers), pPoolSizes=sizes)
        self.pool = vk.vkCreateDescriptorPool(device, info, None)
        self.sets = {buffer: self.make_set(buffer) for buffer in buffers}

    def make_set(self, buffer: timeline.Buffer) -> Any:
        info = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=self.pool, pSetLayouts=[self.set_layout]
        )
        sets = vk.vkAllocateDescriptorSets(self.device, info)
        write = vk.VkWriteDescriptorSet(
            dstSet=sets[0],
            descriptorCount=1,
            descriptorType=vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
            pBufferInfo=[vk.VkDescriptorBufferInfo(buffer, 0, buffer.size)],
        )
        vk.vkUpdateDescriptorSets(self.device, 1, [write], 0, None)
        return sets

    def run(
        self, buffer: timeline.Buffer, steps: int, *wait: timeline.TimelinePoint
    ) -> timeline.TimelinePoint:
        count, compute = buffer.size // 4, vk.VK_PIPELINE_BIND_POINT_COMPUTE
        push = vk.ffi.new("uint32_t[2]", [count, steps])
        commands = self.device.compute.begin()
        vk.vkCmdBindPipeline(commands, compute, self.pipeline)
        vk.vkCmdBindDescriptorSets(commands, compute, self.layout, 0, 1, self.sets[buffer], 0, None)
        vk.vkCmdPushConstants(commands, self.layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, 8, push)
        vk.vkCmdDispatch(commands, min(-(-count // 256), 65535), 1, 1)
        return self.device.compute.submit(commands, wait=wait, label="compute")

    def destroy(self) -> None:
        def free() -> None:
            vk.vkDestroyDescriptorPool(self.device, self.pool, None)
            vk.vkDestroyPipeline(self.device, self.pipeline, None)
            vk.vkDestroyPipelineLayout(self.device, self.layout, None)
            vk.vkDestroyDescriptorSetLayout(self.device, self.set_layout, None)

        self.device.defer(self.device.compute.last_point, free)


def run(options: argparse.Namespace, stack: ExitStack) -> None:
    device = stack.enter_context(timeline.Device(gpu=options.device, validation=options.validate))
    shape = (options.batches, options.mib * MIB // 4)
    inputs = np.random.default_rng().integers(2**32, size=shape, dtype=np.uint32)
    stream = Stream(device, inputs, options.in_flight, stack)
    stream.seconds(stream.overlapped, "warming up")
    if options.steps:
        stream.steps = options.steps
    else:
        stream.balance()
    print(
        f"{device.gpu_name}, queues: {len(device.queues)}. {options.batches} batches of "
        f"{options.mib} MiB, {options.in_flight} in flight, shader steps: {stream.steps}"
    )
    alone = {
        "upload alone": stream.seconds(stream.uploads_alone, "upload"),
        "compute alone": stream.seconds(stream.compute_alone, "compute"),
        "download alone": stream.seconds(stream.downloads_alone, "download"),
    }
    waiting = stream.checked(stream.step_by_step, "waiting")
    overlapped = stream.checked(stream.overlapped, "overlapped")
    for name, seconds in {
        **alone,
        "wait after each step": waiting,
        "overlapped": overlapped,
    }.items():
        print(f"{name:22}{seconds * 1e3:8.2f} ms a batch{options.mib / 1024 / seconds:8.2f} GiB/s")
    print(
        f"Overlapped is {waiting / overlapped:.2f} times as fast as waiting, and takes "
        f"{overlapped / max(alone.values()):.2f} times its slowest stage. All results match NumPy."
    )
    if options.trace:  # a run of its own, since tracing costs time
        with timeline.trace(device, options.trace) as trace:
            stream.seconds(stream.overlapped, "tracing")
        print(trace.summary())


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def gpu(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.error = lambda message: parser.exit(2, f"error: {message}\n")  # type: ignore[method-assign]
    add = parser.add_argument
    add("--batches", type=count, default=32, metavar="N", help="default: 32")
    add("--mib", type=int, choices=range(1, 129), default=16, metavar="1..128", help="default: 16")
    add("--in-flight", type=count, default=6, metavar="K", help="default: 6")
    add("--steps", type=count, metavar="N", help="of the shader; default: as long as an upload")
    add("--device", type=gpu, metavar="GPU", help="part of its name, or its index")
    add("--validate", action="store_true", help="turn the validation layer on")
    add("--trace", metavar="FILE", help="write a trace for Perfetto, and print its summary")
    options = parser.parse_args()
    logging.basicConfig(format="%(name)s: %(message)s")
    try:
        with ExitStack() as stack:
            run(options, stack)
    except (timeline.TimelineError, MemoryError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
