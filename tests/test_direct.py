"""Uploads that the host makes by itself, to an idle buffer that it can map."""

import asyncio
import random
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import vulkan as vk
from helpers import NO_HOST_MEMORY, count_calls, failing, in_thread, intercepted
from recorded import submit

import timeline
from timeline import Buffer, Staging
from timeline._memory import heaps, host, memory

LARGE = 1 << 17


@pytest.fixture
def staging(device):
    with Buffer(device, 4) as probe:
        block, _ = probe._inner.allocation
        if not block.in_reach:
            assert "llvmpipe" not in device.gpu_name
            pytest.skip(f"the host cannot write the memory of {device.gpu_name} directly")
    device.transfer.submit().wait()
    return Staging(device.transfer)


def fill(queue, buffer, word, **options):
    commands = queue.begin()
    commands.vkCmdFillBuffer(buffer, 0, buffer.size, word)
    return queue.submit(commands, **options)


def on_the_gpu(buffer):
    queue = buffer.device.graphics
    commands = queue.begin()
    download = commands.download(buffer)
    queue.submit(commands)
    return download.result(30)


@pytest.mark.parametrize("size", [100, LARGE])
def test_an_idle_buffer_needs_no_submit_and_is_mapped_once(device, staging, size):
    buffer, data = Buffer(device, size), random.Random(1).randbytes(size)
    calls = count_calls(device)
    for _ in range(2):
        assert staging.upload(buffer, data).wait(0)
    assert not calls["vkQueueSubmit2"] and not calls["vkCreateBuffer"]
    assert calls["vkMapMemory"] <= 1
    assert on_the_gpu(buffer) == data


@pytest.mark.parametrize("size", [1001, 3 << 20])
def test_the_rest_of_a_new_buffer_is_zeros(device, queue, staging, size):
    with Buffer(device, size) as earlier:
        staging.upload(earlier, b"\xff" * size)
    buffer, commands = Buffer(device, size), queue.begin()
    recorded_before = commands.download(buffer)
    staging.upload(buffer[10:20], b"abc", offset=1)
    queue.submit(commands)
    assert recorded_before.result(30) == bytes(11) + b"abc" + bytes(size - 14)


def test_a_buffer_in_use_is_written_after_that_use(device, queue, staging, gate):
    buffer, target = Buffer(device, 4), Buffer(device, 4)
    copy = queue.record()
    copy.vkCmdCopyBuffer(buffer, target, 1, [vk.VkBufferCopy(size=4)])
    for word in (b"abcd", b"efgh", b"ijkl"):
        staging.upload(buffer, word)
        queue.submit(copy).wait()
        queue.submit(copy).wait()
        assert staging.download(target).result(30) == word
    queue.submit(copy, wait=gate.at(1))
    point = staging.upload(buffer, b"late")
    assert not point.wait(0)
    gate.signal(1)
    assert staging.download(target).result(30) == b"ijkl"
    assert staging.download(buffer).result(30) == b"late"


def test_a_point_covers_the_earlier_transfers(device, staging, gate):
    first, second = Buffer(device, 4), Buffer(device, 4)
    gated = staging.upload(first, b"abcd", wait=gate.at(1))
    assert staging.upload(second, b"efgh") == gated
    gate.signal(1)


def test_raw_and_mapped_buffers_are_staged(device, staging):
    raw, mapped = Buffer(device, 4), Buffer(device, 4, mapped=True)
    assert raw.handle
    for buffer in (raw, mapped):
        before = staging.queue.last_point.value
        assert staging.upload(buffer, b"abcd").value > before
    with mapped.map(), pytest.raises(timeline.UsageError, match="is mapped"):
        staging.upload(mapped, b"abcd")
    raw.destroy()


@pytest.mark.parametrize("role", ["graphics", "compute", "transfer"])
@pytest.mark.parametrize("buffer_is", ["the same", "recycled", "in the same memory", "after raw"])
def test_the_host_writes_where_the_gpu_has_written(device, staging, role, buffer_is):
    buffer = Buffer(device, 8, zeroed=False, name="named" if "memory" in buffer_is else None)
    queue = getattr(device, role)
    if buffer_is == "after raw":
        submit(queue, lambda commands: vk.vkCmdFillBuffer(commands, buffer, 0, 8, 7)).wait()
    else:
        fill(queue, buffer, 7).wait()
    if buffer_is != "the same":
        buffer.destroy()
        buffer = Buffer(device, 8)
    calls = count_calls(device)
    staging.upload(buffer, b"direct")
    assert not calls["vkQueueSubmit2"] and on_the_gpu(buffer) == b"direct\0\0"


def test_an_upload_is_direct_once_a_download_has_arrived(device, queue, staging, gate):
    buffer = Buffer(device, 5000)
    for word in range(1, 4):
        fill(queue, buffer, word, wait=gate.at(word))
        download = staging.download(buffer, 4)
        gate.signal(word)
        assert download.result(30) == word.to_bytes(4, "little")
        last = staging.queue.last_point
        assert staging.upload(buffer, b"abcd") == last


def test_memory_that_fails_to_map_is_staged(device, staging):
    buffer = Buffer(device, 5000)
    staging.upload(Buffer(device, 4), b"warm", wait=()).wait()
    device.wait_idle()
    with failing(device, "vkMapMemory", NO_HOST_MEMORY):
        staging.upload(buffer, b"abcd")
    assert on_the_gpu(buffer)[:5] == b"abcd\0"


def test_a_block_is_not_mapped_while_another_thread_binds_it(device, staging):
    first, mapped, uploads, overlaps = Buffer(device, 5000), threading.Event(), [], []
    block, _ = first._inner.allocation
    assert not block.address

    def map_memory(real, *arguments):
        mapped.set()
        return real(*arguments)

    def bind(real, *arguments):
        uploads.append(in_thread(staging.upload, first, b"abcd"))
        overlaps.append(mapped.wait(0.2))
        return real(*arguments)

    with intercepted(device, "vkMapMemory", map_memory):
        with intercepted(device, "vkBindBufferMemory", bind):
            second = Buffer(device, 5000)
        uploads[0].result(30)
    assert second._inner.allocation[0] is block
    assert overlaps == [False] and mapped.is_set()
    assert on_the_gpu(first)[:4] == b"abcd"


@pytest.mark.parametrize("visible, chosen", [(256 << 20, 0), (8 << 30, 2)])
def test_a_small_window_is_not_used(visible, chosen):
    properties = memory.ffi.new("VkPhysicalDeviceMemoryProperties*")
    properties.memoryTypeCount = properties.memoryHeapCount = 3
    properties.memoryHeaps[0:3] = [(8 << 30, 1), (64 << 30, 0), (visible, 1)]
    properties.memoryTypes[0:3] = [(0x1, 0), (0xE, 1), (0x7, 0 if chosen else 2)]
    gpu = SimpleNamespace(memory=properties)
    assert heaps.memory_types(gpu, -1, memory.ON_THE_GPU_IN_REACH)[0] == chosen


def test_an_await_collects_in_slices(device, staging):
    data = np.arange(5 << 19, dtype=np.uint32)
    buffer = Buffer(device, data.nbytes)
    staging.upload(buffer, data)

    async def main():
        return await staging.download(buffer)

    assert asyncio.run(main()) == data.tobytes()


@pytest.mark.parametrize("other", ["submit", "destroy"])
def test_the_copy_holds_off_other_threads(device, queue, staging, monkeypatch, other):
    buffer, real, jobs = Buffer(device, 4), host.write, []
    lock = staging._logical.planner._lock

    def write(*arguments, **options):
        assert not in_thread(lock.acquire, False).result(30)
        jobs.append(
            in_thread(*((fill, queue, buffer, 0) if other == "submit" else (buffer.destroy,)))
        )
        real(*arguments, **options)

    monkeypatch.setattr(host, "write", write)
    staging.upload(buffer, b"abcd")
    jobs[0].result(30)
    assert other == "destroy" or on_the_gpu(buffer) == bytes(4)
