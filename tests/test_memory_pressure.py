"""What an allocation does when memory is short: it waits for frees, or takes another heap."""

from contextlib import contextmanager

import pytest
import vulkan as vk
from helpers import NO_DEVICE_MEMORY, intercepted

import timeline
from timeline import Buffer, Image, Use
from timeline._memory import memory
from timeline._memory.heaps import memory_types
from timeline._submit.logical import LogicalDevice, logical_device_of

MIB = 1 << 20
MAKERS = {
    "a buffer in a shared block": lambda device: Buffer(device, 4 * MIB),
    "a buffer": lambda device: Buffer(device, 20 * MIB),
    "an image": lambda device: Image(device, (2560, 2048), vk.VK_FORMAT_R8G8B8A8_UNORM),
}


@contextmanager
def heaps(device, *sizes):
    """Has the driver refuse what does not fit. Gives each live block's heap and size."""
    blocks, properties = {}, logical_device_of(device).gpu.memory
    real_type = host_type = memory_types(logical_device_of(device).gpu, -1, memory.ON_THE_HOST)[0]
    properties.memoryTypeCount = properties.memoryHeapCount = len(sizes)
    for heap, size in enumerate(sizes):
        properties.memoryTypes[heap] = (0xE if heap else 0x1), heap
        properties.memoryHeaps[heap].size = size

    def needs(real, handle, resource, out):
        nonlocal real_type
        real(handle, resource, out)
        allowed = out.memoryTypeBits  # a GPU may keep its images out of the host's memory
        real_type = host_type if allowed >> host_type & 1 else allowed.bit_length() - 1
        out.memoryTypeBits = 0b11

    def allocate(real, handle, info, callbacks, out):
        heap, size = info.memoryTypeIndex, info.allocationSize
        assert size <= sizes[heap]
        if size + sum(taken for where, taken in blocks.values() if where == heap) > sizes[heap]:
            return NO_DEVICE_MEMORY
        info.memoryTypeIndex = real_type
        result = real(handle, info, callbacks, out)
        blocks[out[0]] = heap, size
        return result

    def free(real, handle, block, callbacks):
        blocks.pop(block, None)
        real(handle, block, callbacks)

    with (
        intercepted(device, "vkGetBufferMemoryRequirements", needs),
        intercepted(device, "vkGetImageMemoryRequirements", needs),
        intercepted(device, "vkAllocateMemory", allocate),
        intercepted(device, "vkFreeMemory", free),
    ):
        yield blocks


@contextmanager
def slow_gpu(device):
    """The counters show no more than the host has waited for."""
    waited = {}

    def wait(real, handle, info, timeout):
        result = real(handle, info, timeout)
        if result == 0:
            waited[info.pSemaphores[0]] = max(waited.get(info.pSemaphores[0], 0), info.pValues[0])
        return result

    def read(real, handle, semaphore, out):
        result = real(handle, semaphore, out)
        out[0] = min(out[0], waited.get(semaphore, 0))
        return result

    with (
        intercepted(device, "vkWaitSemaphores", wait),
        intercepted(device, "vkGetSemaphoreCounterValue", read),
    ):
        yield


def use(queue, resource, **links):
    commands = queue.begin()
    commands.use(resource, Use.TRANSFER_READ)
    return queue.submit(commands, **links)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("end", ["destroyed", "dropped"])
def test_temporaries_do_not_pile_up(device, monkeypatch, make, end):
    monkeypatch.setattr(memory, "MOST_PENDING", 40 * MIB)
    peak = 0
    with heaps(device, 1 << 40) as blocks, slow_gpu(device):
        for _ in range(40):
            resource = make(device)
            for queue in device.queues:
                use(queue, resource)
            if end == "destroyed":
                resource.destroy()
            del resource
            peak = max(peak, sum(size for _, size in blocks.values()))
    assert 40 * MIB < peak <= 80 * MIB


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_full_heap_waits_for_frees_before_it_takes_another(device, make):
    with heaps(device, 30 * MIB, 1 << 40) as blocks, slow_gpu(device):
        for _ in range(12):
            with make(device) as resource:
                for queue in device.queues:
                    use(queue, resource)
                assert {heap for heap, _ in blocks.values()} == {0}


@pytest.mark.parametrize("obstacle", ["a gate", "a command buffer"])
def test_frees_that_need_the_host_are_not_waited_for(device, gate, monkeypatch, obstacle):
    monkeypatch.setattr(memory, "MOST_PENDING", 0)
    monkeypatch.setattr(LogicalDevice, "wait_unless_gated", lambda *_: pytest.fail("it waited"))
    commands = device.compute.begin()
    with heaps(device, 70 * MIB):
        for _ in range(3):
            with Buffer(device, 20 * MIB) as buffer:
                if obstacle == "a gate":
                    use(device.transfer, buffer, wait=gate.at(1))
                else:
                    commands.use(buffer, Use.TRANSFER_READ)
        with pytest.raises(timeline.OutOfMemoryError):
            Buffer(device, 20 * MIB)
        monkeypatch.undo()
        gate.signal(1)
        device.compute.submit(commands)
        Buffer(device, 60 * MIB).destroy()


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_another_heap_takes_what_the_first_has_no_room_for(device, make):
    with heaps(device, 22 * MIB, 1 << 40) as blocks:
        resources = [make(device) for _ in range(6)]
        assert sum(size for heap, size in blocks.values() if heap == 0) == 20 * MIB
        assert next(iter(blocks.values()))[0] == 0
    for resource in resources:
        use(device.compute, resource)


def test_an_allocation_fits_its_heap(device):
    with heaps(device, 100_000, 30 * MIB) as blocks:
        buffers = [Buffer(device, 256), Buffer(device, 20 * MIB)]
        assert [heap for heap, _ in blocks.values()] == [0, 1] and len(buffers) == 2
        with pytest.raises(timeline.OutOfMemoryError, match=f"largest heap.*{30 * MIB}"):
            Buffer(device, 31 * MIB)


def test_a_buffer_is_no_larger_than_the_limit(device):
    gpu = logical_device_of(device).gpu
    assert gpu.max_buffer >= 1 << 30  # the least that Vulkan allows
    gpu.max_buffer = 1000
    Buffer(device, 1000).destroy()
    with pytest.raises(timeline.OutOfMemoryError, match=r"1001 bytes.*maxBufferSize"):
        Buffer(device, 1001)
