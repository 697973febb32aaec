"""Every public operation, and a way to make something happen at each call inside one.

Python runs signal handlers and finalisers, and changes threads, when a function begins or a C
function returns. A profile hook sees just those positions, so a test can visit all of them.
"""

import gc
import inspect
import os
import sys

import computing
import helpers
import vulkan as vk

import timeline
from timeline import Use

RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM
COPY = """layout(binding = 0) readonly buffer A { uint a[16]; };
layout(binding = 1) buffer B { uint b[16]; }; void main() { b = a; }"""
SAMPLING = "layout(binding = 0) uniform sampler2D images[2]; void main() {}"
ENDS = 4  # of the first and the last positions in a sample, where Ctrl-C is not held back yet


class At:
    """Calls `action` at one position of what this thread runs inside `run`."""

    def __init__(self, position, action=None, collecting=False):
        self.left, self.action, self.collecting = position, action, collecting
        self.place = None  # until it has happened

    def run(self, function):
        if not self.collecting:
            gc.disable()  # the hook would count the finalisers of other tests' garbage
        sys.setprofile(self._hook)
        try:
            function()
        finally:
            sys.setprofile(None)
            gc.enable()

    def _hook(self, frame, event, method):
        del method  # or the traceback of an interrupt would keep that method's object
        code = frame.f_code
        # The hook is also told of a generator that is being closed, which runs no handler.
        begins = event == "call" and not code.co_flags & inspect.CO_GENERATOR
        counts_calls = frame.f_globals is vars(helpers)  # it stands for the driver, which is C
        if (begins or event == "c_return") and not counts_calls:
            self.left -= 1
            if self.left == -1:
                sys.setprofile(None)
                self.place = f"{code.co_filename}:{frame.f_lineno}"
                self.action()


def positions(function, most=None):
    """All of those in `function`, or an even sample of about `most`."""
    counter = At(-1)
    counter.run(function)
    everything = range(-1 - counter.left)
    if most is None or len(everything) <= most:
        return everything
    step, ends = len(everything) // most, min(most // 2, ENDS)
    return sorted({*everything[:ends], *everything[step // 2 :: step], *everything[::-1][:ends]})


class Operations:
    """Each method checks its own result, and can be called again after it has raised."""

    NAMES = (
        *("make_buffers", "make_images", "make_semaphores", "barriers", "raw_calls", "methods"),
        *("uses", "transfers", "image_transfers", "staging", "map", "record", "defer", "signals"),
        *("waits", "future", "trace", "zeros", "repeats", "becoming_raw"),
        *("make_pipelines", "dispatch", "descriptor_sets", "recycling", "dropped_downloads"),
    )

    def __init__(self, device):
        self.device, self.first, self.second = device, device.graphics, device.transfer
        self.buffer, self.raw = timeline.Buffer(device, 64), timeline.Buffer(device, 64)
        self.mapped = timeline.Buffer(device, 64, mapped=True)
        self.image = timeline.Image(device, (4, 4), RGBA)
        self.stager = timeline.Staging(self.second, 1024)
        self.counter, self.never = (timeline.TimelineSemaphore(device) for _ in range(2))
        self.copy = computing.pipeline(device, COPY)
        self.descriptors = timeline.DescriptorSet(self.copy, self.mapped, self.buffer)
        self.made = []
        computing.spirv(SAMPLING)  # now, so that no sweep interrupts the compiler
        self.turn = 0

    def new_data(self):
        self.turn += 1
        return self.turn.to_bytes(4, sys.byteorder) * 16

    def tidy(self):
        """In place of `with`, which Ctrl-C defeats at the start of any `__exit__` in Python."""
        while self.made:
            self.made[-1].destroy()
            self.made.pop()

    def make_buffers(self):
        timeline.Buffer(self.device, 20 << 20, name="with memory of its own").destroy()
        timeline.Buffer(self.device, 64, mapped=True).name = "dropped"

    def recycling(self):
        timeline.Buffer(self.device, 64).destroy()
        first, second = timeline.Buffer(self.device, 64), timeline.Buffer(self.device, 64)
        data, commands = self.new_data(), self.first.begin()
        commands.upload(first, data)
        downloads = commands.download(first), commands.download(second)
        self.first.submit(commands)
        first.destroy()
        assert [download.result() for download in downloads] == [data, bytes(64)]
        timeline.Buffer(self.device, 64).destroy()

    def make_images(self):
        self.made.append(timeline.Image(self.device, (4, 4), RGBA, name="image"))
        assert self.made[-1].view
        self.tidy()

    def make_semaphores(self):
        for kind in (timeline.TimelineSemaphore, timeline.BinarySemaphore, timeline.Fence):
            kind(self.device, name="made").destroy()
        timeline.Staging(self.second).destroy()

    def make_pipelines(self):
        self.made.append(pipeline := computing.pipeline(self.device, SAMPLING))
        timeline.DescriptorSet(pipeline, [self.image, (self.image, self.device.sampler())])
        self.tidy()

    def dispatch(self, *given):
        data, commands = self.new_data(), self.first.begin()
        commands.upload(self.mapped, data)
        commands.dispatch(self.copy, 1, *(given or (self.mapped, self.buffer)))
        download = commands.download(self.buffer)
        self.first.submit(commands)
        assert download.result() == data

    def descriptor_sets(self):
        self.descriptors[0] = self.buffer
        with self.first.begin() as discarded:
            discarded.bind(self.copy, self.descriptors)
            self.descriptors[0] = self.mapped
            self.dispatch(self.descriptors)

    def barriers(self):
        with self.first.begin() as commands:
            commands.barrier(Use.ANY, Use.ANY)
            self.first.submit(commands)

    def raw_calls(self):
        commands = self.first.begin()
        commands.barrier(Use.ANY, Use.TRANSFER_WRITE)
        vk.vkCmdFillBuffer(commands, self.raw, 0, 64, 1)
        self.first.submit(commands)

    def methods(self):
        commands = self.first.begin()
        commands.barrier(Use.ANY, Use.TRANSFER_WRITE)
        commands.vkCmdFillBuffer(self.raw, 0, 64, 1)
        self.first.submit(commands)

    def uses(self):
        for queue, use in ((self.first, Use.TRANSFER_WRITE), (self.second, Use.TRANSFER_READ)):
            commands = queue.begin()
            commands.use([self.buffer, self.image], use)
            queue.submit(commands)
        assert self.image.wait()

    def transfers(self, resource=None):
        data, commands = self.new_data(), self.first.begin()
        commands.upload(resource or self.buffer, data)
        download = commands.download(resource or self.buffer)
        self.first.submit(commands)
        assert download.result() == data

    def image_transfers(self):
        self.transfers(self.image)

    def staging(self):
        for options in ({"wait": ()}, {}):  # staged, and then by the host if it can
            data = self.new_data()
            self.stager.upload(self.buffer, data, **options)
            download = self.stager.download(self.buffer, into=bytearray(64), **options)
            assert download.result() == data

    def dropped_downloads(self):
        data, commands, into = self.new_data(), self.first.begin(), memoryview(bytearray(64))
        commands.download(self.buffer, into=into)
        commands.upload(self.buffer, data)
        commands.download(self.buffer, into=into[:32])
        commands.download(self.buffer, offset=32, into=into[32:])
        assert self.first.submit(commands).wait() and into == data

    def map(self):
        data = self.new_data()
        self.stager.upload(self.mapped, data)
        with self.mapped.map() as view:
            assert view == data

    def record(self):
        with self.first.record() as commands:
            commands.use(self.buffer, Use.TRANSFER_WRITE)
            commands.vkCmdFillBuffer(self.buffer, 0, 64, 1)
            self.first.submit(commands)
            self.first.submit(commands)

    def zeros(self):
        commands = self.second.begin()
        new = timeline.Buffer(self.device, 64), timeline.Image(self.device, (4, 4), RGBA)
        downloads = [commands.download(resource) for resource in new]
        self.second.submit(commands)
        assert [download.result() for download in downloads] == [bytes(64)] * 2

    def repeats(self):
        data = self.new_data()
        self.stager.upload(self.buffer, data)
        for _ in range(2):
            commands = self.first.begin()
            download = commands.download(self.buffer)
            self.first.submit(commands)
        self.stager.upload(self.buffer, bytes(64))
        assert download.result() == data

    def becoming_raw(self):
        self.made.append(buffer := timeline.Buffer(self.device, 8, mapped=True))
        unsubmitted, commands = self.first.begin(), self.first.begin()
        unsubmitted.use(buffer, Use.TRANSFER_READ)
        vk.vkCmdFillBuffer(commands, buffer, 0, 4, 0x01010101)
        self.first.submit(commands)
        with buffer.map() as view:
            assert view == b"\1\1\1\1\0\0\0\0"
        self.tidy()

    def defer(self):
        ran, commands = [], self.first.begin()
        commands.defer(lambda: ran.append(1))
        self.device.defer(self.first.submit(commands), lambda: ran.append(2))
        self.device.wait_idle()
        helpers.eventually(lambda: len(ran) >= 2)  # another thread may be running them
        assert sorted(ran) == [1, 2]

    def signals(self):
        binary, fence = timeline.BinarySemaphore(self.device), timeline.Fence(self.device)
        self.first.wait_idle()
        opened = self.counter.signal(self.counter.reserve())
        self.first.submit(wait=opened, signal=[binary, self.counter.reserve()])
        self.second.submit(wait=binary, fence=fence)
        assert fence.wait()
        fence.reset()

    def waits(self):
        point = self.second.submit()
        assert timeline.wait_all([point]) and point.reached
        assert timeline.wait_any([self.never.at(1), point]) == point
        assert timeline.wait_any([self.never.at(1)], 0.0002) is None
        assert not self.never.at(1).wait(0.0002)

    def future(self):
        self.made.append(timeline.TimelineSemaphore(self.device))
        self.made[-1].at(1).future()
        self.tidy()

    def trace(self):
        self.made.append(timeline.trace(self.device, os.devnull))
        self.first.submit(self.first.begin()).wait()
        self.tidy()


def draw(swapchain):
    with swapchain.frame(Use.TRANSFER_WRITE) as frame:
        if frame:
            frame.commands.upload(frame.image, bytes(4), extent=(1, 1))
            frame.defer(int)


def new_swapchain(device, surface):
    usage = vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
    return timeline.Swapchain(device, surface, usage=usage, present_mode=("immediate", "fifo"))
