"""Small resources share allocations, and memory goes back when they go."""

import itertools
import random
from contextlib import contextmanager
from unittest import mock

import pytest
import vulkan as vk
from helpers import NO_DEVICE_MEMORY, count_calls, failing, intercepted, live_handles

import timeline
from timeline import Buffer, Image
from timeline._driver.binding import address
from timeline._memory import memory
from timeline._memory.handles import DEVICE_ADDRESS
from timeline._resources import buffer as buffers
from timeline._submit.logical import logical_device_of

RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM


@contextmanager
def placements(device):
    """Gives a list of each new resource's memory, start, end and kind. Nothing is recycled."""
    seen = []

    def noting(kind):
        def note(real, _, handle, block, offset):
            needs = getattr(vk, f"vkGet{kind}MemoryRequirements")(device, handle)
            assert offset % needs.alignment == 0
            seen.append((address(block), offset, offset + needs.size, kind))
            return real(_, handle, block, offset)

        return intercepted(device, f"vkBind{kind}Memory", note)

    with noting("Buffer"), noting("Image"), mock.patch.object(buffers, "LARGEST_SPARE", 0):
        yield seen


@contextmanager
def block_sizes(device):
    """Gives the size of each live block."""
    sizes = {}

    def allocate(real, handle, info, callbacks, out):
        result = real(handle, info, callbacks, out)
        sizes[out[0]] = info.allocationSize
        return result

    def free(real, handle, block, callbacks):
        del sizes[block]
        real(handle, block, callbacks)

    with (
        intercepted(device, "vkAllocateMemory", allocate),
        intercepted(device, "vkFreeMemory", free),
    ):
        yield sizes


@pytest.mark.parametrize("end", ["destroyed", "dropped"])
def test_very_many_small_buffers(new_device, scale, end):
    device = new_device(validated=False)
    calls, queue = count_calls(device), device.transfer
    buffers = [Buffer(device, 16) for _ in range(scale(10_000, 100_000))]
    assert calls["vkAllocateMemory"] <= 3 + len(buffers) // 4000
    commands, chosen = queue.begin(), buffers[::97]
    for number, buffer in enumerate(chosen):
        commands.upload(buffer, number.to_bytes(16, "little"))
    downloads = [commands.download(buffer) for buffer in chosen]
    queue.submit(commands)
    assert [int.from_bytes(d.result(10), "little") for d in downloads] == list(range(len(chosen)))
    for buffer in buffers if end == "destroyed" else ():
        buffer.destroy()
    del buffers, chosen, buffer
    timeline.Staging(queue).destroy()  # takes the free staging memory along
    device.wait_idle()
    assert set(live_handles(calls)) == {"CommandPool"}


@pytest.mark.parametrize(("size", "count"), [(64 << 10, 4000), (1 << 20, 400)])
def test_scattered_survivors_keep_little_memory(new_device, size, count):
    device = new_device(validated=False)
    with block_sizes(device) as sizes:
        survivors = [Buffer(device, size) for _ in range(count)][::100]
        device.wait_idle()
        assert sum(sizes.values()) <= 16 * size * len(survivors)


@pytest.mark.parametrize("slot_size", [256, 64 << 10, 320 << 10, memory.LARGEST_SLOT])
def test_the_guaranteed_allocations_hold_a_large_heap(slot_size):
    sizes = [memory.usual_block_size(slot_size, blocks) for blocks in range(4096)]
    assert sum(sizes[:2048]) >= 7 << 30 and sum(sizes) >= 95 << 30


def test_a_block_in_use_is_filled_before_an_empty_block(device):
    with placements(device) as seen:
        buffers = [Buffer(device, memory.SMALLEST_BLOCK // 2) for _ in range(4)]
        for buffer in buffers[:3]:
            buffer.destroy()
        Buffer(device, memory.SMALLEST_BLOCK // 2)
    assert seen[4] == seen[2] and seen[2][0] == seen[3][0] != seen[0][0]


def test_resources_never_overlap_or_share_a_page_or_an_atom(device):
    properties = vk.vkGetPhysicalDeviceProperties(device.physical_device)
    limits = properties.limits
    chance, alive = random.Random(1), {}
    with placements(device) as seen:
        for _ in range(600):
            size = chance.choice([1, 100, 256, 257, 5000, 70_000]) + chance.randrange(3)
            if chance.random() < 0.3:
                resource = Image(device, (size % 90 + 1, 7), RGBA, levels=chance.choice([1, 3]))
            else:
                resource = Buffer(device, size, mapped=chance.random() < 0.5)
            alive[resource] = seen[-1]
            if chance.random() < 0.4:
                (victim := chance.choice(list(alive))).destroy()
                del alive[victim]
    assert len({block for block, *_ in alive.values()}) < len(alive) / 5
    for before, after in itertools.pairwise(sorted(alive.values())):
        (block, _, end, kind), (next_block, start, _, next_kind) = before, after
        step = limits.nonCoherentAtomSize if kind == next_kind else limits.bufferImageGranularity
        assert block != next_block or (end - 1) // step < start // step


def test_a_size_is_rounded_up_by_a_quarter_at_most():
    for size, alignment in itertools.product(range(1024, 1 << 24, 99_991), (1, 256)):
        assert size <= memory.slot_size_for(size, alignment) <= 1.25 * size
    assert memory.slot_size_for(70_000, 1 << 16) == 1 << 17


def test_a_loop_that_makes_and_destroys_allocates_once(device):
    calls = count_calls(device)
    for _ in range(100):
        Buffer(device, 1 << 20).destroy()
    assert calls["vkAllocateMemory"] == 1


def test_only_a_little_is_kept_spare_without_an_idle_wait(device):
    with block_sizes(device) as sizes:
        buffers = [Buffer(device, 4 << 20) for _ in range(24)] + [Buffer(device, 20 << 20)]
        assert sum(sizes.values()) > 3 * memory.MOST_SPARE
        for buffer in buffers:
            buffer.destroy()
        assert sum(sizes.values()) <= memory.MOST_SPARE


def test_memory_in_use_is_not_given_to_another(device, queue, gate):
    with placements(device) as seen:
        with Buffer(device, 64) as first:
            commands = queue.begin()
            commands.use(first, timeline.Use.ANY)
            point = queue.submit(commands, wait=gate.at(1))
        second = Buffer(device, 64)
        gate.signal(1)
        point.wait()
        third = Buffer(device, 64)
    assert second is not third and seen[0] == seen[2] != seen[1]


def test_spare_memory_goes_when_an_allocation_fails(device):
    calls = count_calls(device)
    Buffer(device, 1 << 20).destroy()
    with failing(device, "vkAllocateMemory", NO_DEVICE_MEMORY):
        buffer = Buffer(device, 64)
    assert calls["vkFreeMemory"] == 1 and buffer.handle


def test_a_smaller_block_is_tried_before_giving_up(device):
    with failing(device, "vkAllocateMemory", NO_DEVICE_MEMORY), placements(device) as seen:
        buffers = [Buffer(device, 64), Buffer(device, 64)]
    assert len({block for block, *_ in seen}) == len(buffers)


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (lambda device: Buffer(device, 64), "vkBindBufferMemory"),
        (lambda device: Buffer(device, 64, mapped=True), "vkMapMemory"),
        (lambda device: Image(device, (4, 4), RGBA), "vkCreateImage"),
        (lambda device: Image(device, (4, 4), RGBA), "vkAllocateMemory"),
        (lambda device: Image(device, (4, 4), RGBA), "vkBindImageMemory"),
    ],
)
def test_a_failure_leaves_nothing(device, make, call):
    calls = count_calls(device)
    with failing(device, call, *[NO_DEVICE_MEMORY] * 99), pytest.raises(timeline.OutOfMemoryError):
        make(device)
    device.wait_idle()
    assert not live_handles(calls)


def test_buffers_with_device_addresses(new_device):
    device = new_device(features=["bufferDeviceAddress"])
    usage = DEVICE_ADDRESS
    _, *buffers = (Buffer(device, 64, usage=bits) for bits in (0, usage, usage))
    infos = [vk.VkBufferDeviceAddressInfo(buffer=buffer) for buffer in buffers]
    first, second = (
        vk.lib.vkGetBufferDeviceAddress(device.handle, vk.ffi.addressof(i)) for i in infos
    )
    assert abs(second - first) == memory.SMALLEST_SLOT


@pytest.mark.parametrize("verb", ["Flush", "Invalidate"])
@pytest.mark.parametrize("size", [1000, memory.LARGEST_SLOT + 4])
def test_a_range_of_bytes_is_widened_to_atoms(device, monkeypatch, verb, size):
    monkeypatch.setattr(memory, "HOST_COHERENT", 0)
    buffers, spans = [Buffer(device, size, mapped=True) for _ in range(2)], []
    logical = logical_device_of(device)
    atom = logical.gpu.properties.limits.nonCoherentAtomSize
    block, offset = allocation = buffers[1]._inner.allocation
    synchronise = getattr(logical.add_on(memory.Allocator), verb.lower())

    def note(real, handle, count, span):
        spans.append((span.offset - offset, span.offset - offset + span.size))
        return real(handle, count, span)

    with intercepted(device, f"vk{verb}MappedMemoryRanges", note):
        for arguments in (atom + 1, atom), (5, 0), (block.slot_size - 1, 1), ():
            synchronise(allocation, *arguments)
    end = block.slot_size
    assert spans == [(atom, 3 * atom), ((end - 1) // atom * atom, end), (0, end)]
