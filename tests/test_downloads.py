"""What a `Download` holds and for how long: in finalisers, under `await`, and at exit."""

import asyncio
import ctypes
import gc
import threading

import numpy as np
import pytest
import trio
import vulkan as vk
from helpers import count_calls, destroy_with_children, intercepted, live_handles, run_program

import timeline
from timeline import Buffer, DestroyedObjectError, Staging
from timeline._memory import chunks, host, memory

pytestmark = pytest.mark.usefixtures("staged")  # `test_direct.py` has the other path

MIB = 1 << 20
SMALL_AND_LARGE = pytest.mark.parametrize("size", [8, MIB])


def filled(device, size, letter=b"A"):
    buffer = Buffer(device, size)
    Staging(device.transfer).upload(buffer, letter * size).wait()
    return buffer


def reuse_staging_memory(device, size):
    device.transfer.wait_idle()
    commands = device.transfer.begin()
    with Buffer(device, size) as other:
        for _ in range(4):
            commands.upload(other, b"B" * size)
        device.transfer.submit(commands).wait()


def staging_bytes(device):
    return device._logical.add_on(chunks.Chunks).size


def finalise(action, held):
    """Call `action` from the finaliser of a cycle, which takes over what the list `held` holds."""
    outcome = []

    class Cycle:
        def __del__(self):
            try:
                outcome.append(action(*self.held))
            except timeline.TimelineError as error:
                outcome.append(error)

    cycle = Cycle()
    cycle.itself, cycle.held = cycle, [*held]
    held.clear()
    del cycle
    gc.collect()
    return outcome[0]


# Finalisers


@SMALL_AND_LARGE
@pytest.mark.parametrize("revived", [False, True])
@pytest.mark.parametrize("meanwhile", ["reused", "freed", "closed"])
def test_a_download_in_cyclic_garbage_keeps_its_bytes(device, size, meanwhile, revived):
    staging, buffer = Staging(device.transfer), filled(device, size)

    def collect(download):
        device.transfer.wait_idle()
        if meanwhile == "closed":
            destroy_with_children(device)
        else:
            if meanwhile == "freed":
                staging.destroy()
            reuse_staging_memory(device, size)
        return download.result()

    held = [staging.download(buffer, into=bytearray(size))]
    result = collect(finalise(lambda each: each, held)) if revived else finalise(collect, held)
    assert result == b"A" * size


@SMALL_AND_LARGE
@pytest.mark.parametrize("first", ["nothing", "other transfers", "one more transfer"])
def test_an_unsubmitted_command_buffer_in_garbage_gives_no_wrong_bytes(device, size, first):
    buffer, queue = filled(device, size), device.transfer
    larger = filled(device, 2 * MIB)

    def submit(commands, download):
        if first == "other transfers":
            reuse_staging_memory(device, size)
        elif first == "one more transfer":
            commands.upload(buffer, b"A" * size)
            commands.download(larger)
        queue.submit(commands)
        reuse_staging_memory(device, size)
        return download.result()

    held = [queue.begin()]
    held.append(held[0].download(buffer))
    result = finalise(submit, held)
    assert isinstance(result, DestroyedObjectError) or result == b"A" * size
    assert Staging(queue).download(buffer).result(10) == b"A" * size


def test_a_chunk_is_not_reused_while_a_download_is_read_from_it(device, monkeypatch):
    download, real = Staging(device.transfer).download(filled(device, 8)), host.copy

    def copy_after_a_finaliser(*arguments):
        monkeypatch.setattr(host, "copy", real)
        reuse_staging_memory(device, 8 << 10)
        real(*arguments)

    monkeypatch.setattr(host, "copy", copy_after_a_finaliser)
    assert download.result(10) == b"A" * 8


@pytest.mark.parametrize("when", ["app = App()", "late.append(App().save)"])
def test_transfers_and_waits_at_exit(when):
    done = run_program(f"""
        import atexit
        atexit.register(lambda: late and late[0]())
        late = []
        import timeline

        class App:
            def __init__(self):
                self.device = timeline.Device()
                self.timeline = timeline
                self.last = self.round_trip()  # leaves an idle worker

            def round_trip(self):
                with self.timeline.Buffer(self.device, 8 << 20) as buffer:
                    staging = self.timeline.Staging(self.device.transfer)
                    staging.upload(buffer, b"x" * buffer.size).future().result()
                    return staging.download(buffer)

            def save(self):
                print(self.last.result().count(b"x"), self.round_trip().result().count(b"x"))
                gate = self.timeline.TimelineSemaphore(self.device)
                print(self.timeline.wait_any([gate.at(1)], 0.01))

            if {when!r}.startswith("app"):
                __del__ = save

        {when}
    """)
    assert done.stdout.split() == [str(8 * MIB), str(8 * MIB), "None"], done.stderr


# Awaiting


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_a_cancelled_await_writes_no_more(device, library):
    size = 24 * MIB + 3
    into = bytearray(size)
    download = Staging(device.transfer).download(filled(device, size), into=into)

    async def under_asyncio():
        task = asyncio.ensure_future(download)
        while not into[0]:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    async def under_trio():
        async def collect():
            await download

        async with trio.open_nursery() as nursery:
            nursery.start_soon(collect)
            while not into[0]:
                await trio.sleep(0)
            nursery.cancel_scope.cancel()

    asyncio.run(under_asyncio()) if library == "asyncio" else trio.run(under_trio)
    jobs = [getattr(thread, "job", None) for thread in threading.enumerate()]
    assert all(job.done() for job in jobs if job)
    assert into[-1] == 0
    into[0] = 7
    assert download.result() is into and into == b"A" * size


@pytest.mark.parametrize("saved", [False, True])
def test_two_tasks_await_one_large_download(device, saved):
    data = np.arange(3 * MIB + 1, dtype=np.uint32)
    buffer, staging = Buffer(device, data.nbytes), Staging(device.transfer)
    staging.upload(buffer, data)
    download = staging.download(buffer)
    if saved:
        destroy_with_children(device)

    async def collect():
        return await download

    async def main():
        return await asyncio.gather(collect(), collect())

    first, second = asyncio.run(main())
    assert first is second and first == data.tobytes()


@pytest.mark.parametrize("end", ["submitted", "destroyed", "dropped", "closed"])
def test_awaits_before_the_submit_take_no_threads(device, queue, end):
    buffer = filled(device, 4)

    async def main():
        commands, before = queue.begin(), set(threading.enumerate())
        tasks = [asyncio.ensure_future(commands.download(buffer)) for _ in range(50)]
        for _ in range(3):
            await asyncio.sleep(0)
        assert set(threading.enumerate()) <= before
        tasks.pop().cancel()
        if end == "submitted":
            queue.submit(commands)
        elif end == "destroyed":
            commands.destroy()
        elif end == "closed":
            destroy_with_children(device)
        else:
            del commands
        return await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 30)

    for result in asyncio.run(main()):
        assert result == b"AAAA" if end == "submitted" else type(result) is DestroyedObjectError


# Python objects


class Plain(ctypes.Structure):
    _fields_ = (("item", ctypes.py_object),)


class Packed(ctypes.Structure):
    _layout_, _pack_ = "ms", 1
    _fields_ = (("tag", ctypes.c_char), ("item", ctypes.py_object))


class Either(ctypes.Union):
    _fields_ = (("number", ctypes.c_uint64), ("item", ctypes.py_object))


class Derived(Plain):
    _fields_ = (("number", ctypes.c_uint64),)


MIXED = np.zeros(2, [("number", "u8"), ("item", "O")])
OBJECTS = {
    "array": np.array([None, None]),
    "structured": MIXED,
    "nested": np.zeros(1, [("outer", [("items", "O", 2)])]),
    "other fields": MIXED[["number"]],
    "memoryview": memoryview(np.array([None])),
    "py_object": ctypes.py_object(1),
    "py_objects": (ctypes.py_object * 2)(),
    "struct": Plain(),
    "packed": (Packed * 2)(),
    "union": Either(),
    "derived": Derived(),
}


@pytest.mark.parametrize("data", OBJECTS.values(), ids=OBJECTS)
def test_python_objects_are_refused(device, queue, data):
    image = timeline.Image(device, (memoryview(data).nbytes, 1), vk.VK_FORMAT_R8_UINT)
    for resource in (Buffer(device, 64), image):
        for transfers in (queue.begin(), Staging(queue)):
            with pytest.raises(TypeError, match="data holds Python objects"):
                transfers.upload(resource, data)
            with pytest.raises(TypeError, match="into holds Python objects"):
                transfers.download(resource, into=data)


def test_a_plain_field_beside_objects_is_taken(device):
    buffer, staging = Buffer(device, 16), Staging(device.transfer)
    staging.upload(buffer, MIXED["number"])
    assert staging.download(buffer).result(10) == bytes(16)


# Memory


@pytest.mark.parametrize("size", [4, 64 << 10])
@pytest.mark.parametrize("upload", [8, 5 * MIB + 1])
def test_kept_downloads_hold_memory_in_proportion(device, queue, size, upload):
    inputs, result, kept = Buffer(device, upload), Buffer(device, size), []
    for step in range(20):
        commands = queue.begin()
        commands.upload(inputs, bytes(upload))
        commands.upload(result, bytes([step]) * size)
        kept.append(commands.download(result))
        queue.submit(commands).wait()
        if step == 1:
            start = staging_bytes(device)
    assert staging_bytes(device) - start <= 18 * max(size, 256)
    assert [each.result() for each in kept] == [bytes([step]) * size for step in range(20)]


@pytest.mark.parametrize("end", ["collected", "awaited", "dropped", "uploaded", "discarded"])
def test_a_transfer_beyond_the_budget_gives_its_memory_back(device, queue, monkeypatch, end):
    monkeypatch.setattr(chunks.Chunks, "budget", 8 * MIB)
    buffer, commands = Buffer(device, 20 * MIB), queue.begin()
    calls = count_calls(device)
    if end == "uploaded":
        download = commands.upload(buffer, bytes(buffer.size))
    else:
        download = commands.download(buffer)
    commands.destroy() if end == "discarded" else queue.submit(commands).wait()

    async def collect():
        await download

    if end == "collected":
        download.result()
    elif end == "awaited":
        asyncio.run(collect())
    else:
        download = None
        queue.submit()
    assert calls["vkAllocateMemory"] == 1 and "Memory" not in live_handles(calls)


def test_flushes_and_invalidates_cover_what_was_moved(device, queue, monkeypatch):
    monkeypatch.setattr(memory, "HOST_COHERENT", 0)
    buffer, commands, sizes = Buffer(device, 4 * MIB), queue.begin(), []

    def spy(real, handle, count, span):
        sizes.append(span.size)
        return real(handle, count, span)

    commands.upload(buffer, bytes(3 * MIB + 1))
    with (
        intercepted(device, "vkFlushMappedMemoryRanges", spy),
        intercepted(device, "vkInvalidateMappedMemoryRanges", spy),
    ):
        downloads = []
        for number in range(10):
            commands.upload(buffer, bytes([number]) * 5)
            downloads.append(commands.download(buffer, 5))
        queue.submit(commands)
        assert downloads[0].result(10) == bytes(5)
        assert [each.result() for each in downloads] == [bytes([n]) * 5 for n in range(10)]
    assert len(sizes) == 20 and max(sizes) <= 2 * memory.SMALLEST_SLOT


@pytest.mark.parametrize("limit", ["max_allocation", "max_buffer"])
def test_transfers_near_the_largest_allocation(device, queue, monkeypatch, limit):
    monkeypatch.setattr(device._logical.gpu, limit, 20 * MIB - 4)
    data = b"near" * (19 * MIB // 4)
    buffer, commands = Buffer(device, len(data)), queue.begin()
    commands.upload(buffer, data)
    download = commands.download(buffer)
    queue.submit(commands)
    assert download.result(30) == data


def test_a_small_download_shares_no_memory_with_large_downloads(device, queue):
    buffer, kept = Buffer(device, 32 << 10), []
    for _ in range(200):
        commands = queue.begin()
        for _ in range(2):
            commands.download(buffer)
        kept.append(commands.download(buffer, 4))
        queue.submit(commands).wait()
    assert staging_bytes(device) < MIB and {bytes(each.result()) for each in kept} == {bytes(4)}
