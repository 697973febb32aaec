"""The peers that work on raw handles: C, bare cffi, and the `vulkan` package."""

import subprocess
import tempfile
import threading
from pathlib import Path

import cffi
import vulkan as vk
from vulkan import ffi

import timeline

ALL = vk.VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT
ONCE = vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
FOREVER = 2**64 - 1
RING = 200  # command buffers, and the submits of one turn


class Raw:
    """Handles on our own device and queue, so that every peer meets the same driver."""

    def __init__(self, device, stack):
        self.device, self.queue = device.handle, device.graphics.handle
        timelines = [stack.enter_context(timeline.TimelineSemaphore(device, 1)) for _ in range(4)]
        self.own, self.extra, *self.awaited = (t.handle for t in timelines)
        self.value = self.extra_value = 1
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        info = vk.VkCommandPoolCreateInfo(flags=flags, queueFamilyIndex=device.graphics.family)
        pool = vk.vkCreateCommandPool(device, info, None)
        stack.callback(vk.vkDestroyCommandPool, device, pool, None)
        info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=RING + 1)
        self.recorded, *self.ring = vk.vkAllocateCommandBuffers(device, info)
        reusable = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
        vk.vkBeginCommandBuffer(self.recorded, vk.VkCommandBufferBeginInfo(flags=reusable))
        vk.vkEndCommandBuffer(self.recorded)

    def settle(self):
        info = vk.VkSemaphoreWaitInfo(pSemaphores=[self.own], pValues=[self.value])
        vk.vkWaitSemaphores(self.device, info, FOREVER)

    def entry(self, name):
        return ffi.cast(f"PFN_{name}", vk.lib.vkGetDeviceProcAddr(self.device, name.encode()))


class Package:
    """As the `vulkan` package's users write it: new structs for every call."""

    def __init__(self, raw):
        self.raw, self.settle = raw, raw.settle

    def submit(self, commands, waits=None, signals=()):
        raw = self.raw
        raw.value += 1
        own = vk.VkSemaphoreSubmitInfo(semaphore=raw.own, value=raw.value, stageMask=ALL)
        info = vk.VkSubmitInfo2(
            pWaitSemaphoreInfos=waits,
            pCommandBufferInfos=[vk.VkCommandBufferSubmitInfo(commandBuffer=commands)],
            pSignalSemaphoreInfos=[own, *signals],
        )
        vk.vkQueueSubmit2(raw.queue, 1, [info], None)

    def begin(self, count):
        for commands in self.raw.ring[:count]:
            vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo(flags=ONCE))
            vk.vkEndCommandBuffer(commands)
            self.submit(commands)

    def recorded(self, count):
        for _ in range(count):
            self.submit(self.raw.recorded)

    def linked(self, count):
        raw = self.raw
        for _ in range(count):
            raw.extra_value += 1
            waits = [
                vk.VkSemaphoreSubmitInfo(semaphore=s, value=1, stageMask=ALL) for s in raw.awaited
            ]
            signal = vk.VkSemaphoreSubmitInfo(
                semaphore=raw.extra, value=raw.extra_value, stageMask=ALL
            )
            self.submit(raw.recorded, waits, [signal])

    def round_trip(self, count):
        for _ in range(count):
            self.submit(self.raw.recorded)
            self.raw.settle()

    def poll(self, count):
        raw = self.raw
        for _ in range(count):
            done = vk.vkGetSemaphoreCounterValue(raw.device, raw.own) >= raw.value
        return done


class Prebuilt:
    """Structs that are built once and changed in place."""

    def __init__(self, raw):
        self.raw, self.settle = raw, raw.settle
        infos = [
            vk.VkSemaphoreSubmitInfo(semaphore=semaphore, value=1, stageMask=ALL)
            for semaphore in (raw.own, raw.extra, *raw.awaited)
        ]
        self.semaphores = ffi.new("VkSemaphoreSubmitInfo[]", infos)
        self.own, self.extra = self.semaphores[0], self.semaphores[1]
        self.commands = ffi.new("VkCommandBufferSubmitInfo*", vk.VkCommandBufferSubmitInfo())
        self.plain, self.with_links = self.submit_info(0, 1), self.submit_info(2, 2)
        self.own_value = ffi.addressof(self.own, "value")
        self.waiting = vk.VkSemaphoreWaitInfo(pSemaphores=[raw.own], pValues=[0])
        self.waiting.pValues = self.own_value
        self.beginning = vk.VkCommandBufferBeginInfo(flags=ONCE)
        self.wait_info, self.begin_info = ffi.addressof(self.waiting), ffi.addressof(self.beginning)
        self.vk_submit, self.vk_wait = raw.entry("vkQueueSubmit2"), raw.entry("vkWaitSemaphores")
        self.vk_begin, self.vk_end = (
            raw.entry("vkBeginCommandBuffer"),
            raw.entry("vkEndCommandBuffer"),
        )

    def submit_info(self, waits, signals):
        info = ffi.new("VkSubmitInfo2*", vk.VkSubmitInfo2())
        info.waitSemaphoreInfoCount, info.pWaitSemaphoreInfos = waits, self.semaphores + 2
        info.commandBufferInfoCount, info.pCommandBufferInfos = 1, self.commands
        info.signalSemaphoreInfoCount, info.pSignalSemaphoreInfos = signals, self.semaphores
        return info

    def claim(self, count, extra=0):
        """Take the next values of the timelines, which the peers share."""
        raw = self.raw
        self.commands.commandBuffer = raw.recorded
        self.own.value, self.extra.value = raw.value, raw.extra_value
        raw.value += count
        raw.extra_value += extra
        return range(self.own.value + 1, raw.value + 1)


class Bare(Prebuilt):
    """cffi calls with no lock, no guard and no check of results."""

    def __init__(self, raw):
        super().__init__(raw)
        # Unpacked before each loop, so that no attribute lookup is timed.
        self.plain_locals = self.vk_submit, raw.queue, self.plain, self.own, ffi.NULL

    def begin(self, count):
        submit, queue, info, own, null = self.plain_locals
        begin, end, begin_info, slot = self.vk_begin, self.vk_end, self.begin_info, self.commands
        for value, commands in zip(self.claim(count), self.raw.ring, strict=False):
            begin(commands, begin_info)
            end(commands)
            own.value, slot.commandBuffer = value, commands
            submit(queue, 1, info, null)

    def recorded(self, count):
        submit, queue, info, own, null = self.plain_locals
        for value in self.claim(count):
            own.value = value
            submit(queue, 1, info, null)

    def locked(self, count, lock=threading.Lock()):  # noqa: B008 - one for all threads
        """The least that any thread-safe submit of a recorded buffer has to do."""
        raw, submit, info, own = self.raw, self.vk_submit, self.plain, self.own
        self.commands.commandBuffer = raw.recorded
        for _ in range(count):
            with lock:
                own.value = raw.value = raw.value + 1
                submit(raw.queue, 1, info, ffi.NULL)

    def linked(self, count):
        submit, queue, info, null = self.vk_submit, self.raw.queue, self.with_links, ffi.NULL
        own, extra, gap = self.own, self.extra, self.raw.extra_value - self.raw.value
        for value in self.claim(count, count):
            own.value, extra.value = value, value + gap
            submit(queue, 1, info, null)

    def round_trip(self, count):
        submit, queue, info, own, null = self.plain_locals
        wait, device, wait_info = self.vk_wait, self.raw.device, self.wait_info
        for value in self.claim(count):
            own.value = value
            submit(queue, 1, info, null)
            wait(device, wait_info, FOREVER)

    def poll(self, count):
        raw, read = self.raw, self.raw.entry("vkGetSemaphoreCounterValue")
        device, semaphore, value, out = raw.device, raw.own, raw.value, ffi.new("uint64_t*")
        for _ in range(count):
            read(device, semaphore, out)
            done = out[0] >= value
        return done


class C(Prebuilt):
    """The loops of limit.c."""

    def __init__(self, raw):
        super().__init__(raw)
        loader = cffi.FFI()
        loader.cdef(
            "int submit(int, void*, void*, void*, void*, int, void*, void*, void*);"
            f"int record_and_submit(int{', void*' * 9});"
        )
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(__file__).with_name("limit.c"), f"{folder}/limit.so"
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
            self.library = loader.dlopen(library)
        self.values = ffi.new("uint64_t*[]", [self.own_value, ffi.addressof(self.extra, "value")])
        self.ring = ffi.new("VkCommandBuffer[]", raw.ring)

    def loop(self, count, info, values, wait):
        self.claim(count, count * (values - 1))
        submit = (self.vk_submit, self.raw.queue, info, self.values, values)
        assert not self.library.submit(count, *submit, wait, self.raw.device, self.wait_info)

    def begin(self, count):
        self.claim(count)
        submit = (self.vk_submit, self.raw.queue, self.plain, self.own_value)
        record = (self.vk_begin, self.begin_info, self.vk_end, self.ring)
        slot = ffi.addressof(self.commands, "commandBuffer")
        assert not self.library.record_and_submit(count, *submit, *record, slot)

    def recorded(self, count):
        self.loop(count, self.plain, 1, ffi.NULL)

    def linked(self, count):
        self.loop(count, self.with_links, 2, ffi.NULL)

    def round_trip(self, count):
        self.loop(count, self.plain, 1, self.vk_wait)
