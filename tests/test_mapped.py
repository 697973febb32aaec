"""Buffers that the host maps."""

import ctypes
import gc
from functools import partial

import numpy as np
import pytest
import vulkan as vk
from helpers import count_calls, destroy_with_children, intercepted, live_handles, run_program
from raw_vulkan import Raw, scrambled
from recorded import contents, leave_old_data

import timeline
from timeline import Buffer, UsageError, Use


@pytest.fixture
def buffer(device):
    return Buffer(device, 64, mapped=True, zeroed=False, name="settings")


def fill(queue, buffer, word, declared=True, **links):
    commands = queue.begin()
    if declared:
        commands.use(buffer, Use.TRANSFER_WRITE)
    vk.vkCmdFillBuffer(commands, buffer, 0, buffer.size, word)
    return queue.submit(commands, **links)


def words_in(buffer, timeout=10):
    with buffer.map(timeout) as view:
        return set(view.cast("I"))


def test_the_host_and_a_shader_in_alternation(device, buffer, gate):
    raw, model = Raw(device, gate), np.zeros(16, np.uint32)
    for queue in (device.compute, device.graphics) * 3:
        with buffer.map() as view:
            assert len(view) == 64 and not view.readonly
            np.frombuffer(view, np.uint32)[:] = model = model + np.uint32(1)
        commands = queue.begin()
        commands.use(buffer, Use.COMPUTE_WRITE)
        raw.scramble(commands, buffer)
        queue.submit(commands)
        model = scrambled(model)
        assert words_in(buffer) == set(model)


@pytest.mark.parametrize("declared", [True, False])
def test_map_waits_for_a_write(device, buffer, gate, declared):
    fill(device.transfer, buffer, 7, declared, wait=gate.at(1))
    with pytest.raises(TimeoutError, match="still using Buffer 'settings'"):
        words_in(buffer, 0.01)
    if declared:
        fill(device.compute, buffer, 7)  # a map that timed out does not hold it
    gate.signal(1)
    assert words_in(buffer) == {7}


def test_map_waits_for_a_read_and_for_nothing_else(device, buffer, gate):
    fill(device.graphics, buffer, 7)
    timeline.Staging(device.transfer).download(buffer, wait=gate.at(1))
    for queue in device.queues:
        queue.submit(wait=gate.at(2))
    with pytest.raises(TimeoutError):
        words_in(buffer, 0)
    gate.signal(1)
    assert words_in(buffer) == {7}


def test_no_submit_may_use_it_while_it_is_mapped(queue, buffer):
    commands = queue.begin()
    commands.upload(buffer, b"\7\0\0\0" * 16)
    with buffer.map():
        with buffer.map():
            pass
        with pytest.raises(UsageError, match="'settings' is mapped"):
            queue.submit(commands)
    queue.submit(commands)
    assert words_in(buffer) == {7}


def test_the_view_ends_with_its_block(buffer):
    with buffer.map() as view:
        view[0] = 1
    with pytest.raises(ValueError, match="released"):
        view[0]


def test_what_cannot_be_mapped(device, buffer):
    with pytest.raises(UsageError, match="mapped=True"):
        Buffer(device, 4).map()
    buffer.destroy()
    with pytest.raises(timeline.DestroyedObjectError):
        words_in(buffer)


def test_small_buffers_do_not_overlap(device):
    buffers = [Buffer(device, size, mapped=True) for size in (1, 255, 256, 257, 700, 700, 5000)]
    for number, buffer in enumerate(buffers):
        with buffer.map() as view:
            view[:] = bytes([number]) * buffer.size
    staging = timeline.Staging(device.transfer)
    for number, buffer in enumerate(buffers):
        assert staging.download(buffer).result(10) == bytes([number]) * buffer.size


@pytest.mark.parametrize("size", [3, 1000, (16 << 20) + 1])
def test_memory_that_is_not_coherent(device, monkeypatch, size):
    """The layer checks each range against the atom size and the allocation."""
    monkeypatch.setattr(timeline._memory.memory, "HOST_COHERENT", 0)
    buffers, events = [Buffer(device, size, mapped=True, zeroed=False) for _ in range(2)], []

    def noting(verb):
        def note(real, handle, count, span):
            events.append((verb, vk.ffi.cast("size_t", span.memory), span.offset, span.size))
            return real(handle, count, span)

        return intercepted(device, f"vk{verb}MappedMemoryRanges", note)

    with noting("Flush"), noting("Invalidate"):
        for buffer in buffers:
            with buffer.map():
                events.append(("inside",))
    assert [verb for verb, *_ in events] == ["Invalidate", "inside", "Flush"] * 2
    (_, one, start, length), (_, other, next_start, _) = events[0], events[3]
    assert events[0][1:] == events[2][1:] and length >= size
    assert one != other or start + length <= next_start


@pytest.fixture
def cached(device, monkeypatch):
    """The host sees a copy of mapped memory, which only flushes and invalidates bring in step."""

    def map_memory(real, handle, memory, offset, size, flags, out):
        result, cache = real(handle, memory, offset, size, flags, out), vk.ffi.new("char[]", size)
        both[memory], out[0] = (vk.ffi.cast("char*", out[0]), cache), cache
        return result

    def move(to, real, handle, count, span):
        ends = [end + span.offset for end in both[span.memory]]
        vk.ffi.memmove(ends[to], ends[1 - to], span.size)
        return 0

    both = {}
    monkeypatch.setattr(timeline._memory.memory, "HOST_COHERENT", 0)
    with (
        intercepted(device, "vkMapMemory", map_memory),
        intercepted(device, "vkFlushMappedMemoryRanges", partial(move, 0)),
        intercepted(device, "vkInvalidateMappedMemoryRanges", partial(move, 1)),
    ):
        yield


@pytest.mark.parametrize("order", ["nested", "overlapping"])
def test_a_second_map_keeps_the_writes_of_the_first(device, queue, cached, order):
    buffer, commands = Buffer(device, 16, mapped=True), queue.begin()
    commands.upload(buffer, b"gpu.")
    queue.submit(commands)
    first, second = buffer.map(), buffer.map()
    (view := first.__enter__())[4:8] = b"one."
    (other := second.__enter__())[8:12] = b"two."
    assert view == other == b"gpu.one.two.\0\0\0\0"
    closed, still_open = (second, first) if order == "nested" else (first, second)
    closed.__exit__()
    (view if order == "nested" else other)[12:] = b"end."
    with buffer.map():
        still_open.__exit__()
    assert contents(queue, buffer) == b"gpu.one.two.end."


def test_the_zeros_of_a_raw_buffer_are_flushed(device, queue, cached):
    leave_old_data(device, partial(Buffer, device, 8, mapped=True))
    with Buffer(device, 8, mapped=True) as buffer:
        assert buffer.handle and contents(queue, buffer) == bytes(8)


def test_an_array_keeps_the_memory_of_a_destroyed_buffer(device):
    calls = count_calls(device)
    with Buffer(device, 64, mapped=True) as buffer, buffer.map() as view:
        array = np.frombuffer(view, np.uint8)
    device.wait_idle()
    array[:] = 1
    assert live_handles(calls) == {"Memory": 1}
    del array, view
    gc.collect()
    device.wait_idle()
    assert not live_handles(calls)


@pytest.mark.parametrize("inside", [False, True])
def test_an_array_outlives_the_device(device, inside):
    calls, buffer = count_calls(device), Buffer(device, 64, mapped=True)
    with buffer.map() as view:
        array = np.frombuffer(view, np.uint8)
        array[:] = 3
        if inside:
            destroy_with_children(device)
    destroy_with_children(device)
    assert array.sum() == 192 and not calls["vkFreeMemory"]
    del array, view
    gc.collect()
    assert calls["vkFreeMemory"] == calls["vkDestroyDevice"] == 1


def test_an_array_outlives_the_instance_until_the_exit():
    code = """
        import numpy, timeline
        with timeline.Device() as device, timeline.Buffer(device, 64, mapped=True) as buffer:
            with buffer.map() as view:
                array = numpy.frombuffer(view, "u1")
        array[:] = 2
        print(array.sum())
    """
    assert run_program(code).stdout == "128\n"


def place_of(view):
    return np.frombuffer(view, np.uint8).ctypes.data


def overwritten_place(device, size):
    """Where a new buffer lies, once it has been filled with nines."""
    with Buffer(device, size, mapped=True) as buffer, buffer.map() as view:
        view[:64] = b"\x09" * 64
        return place_of(view)


@pytest.mark.parametrize("end", ["destroyed inside", "destroyed", "dropped"])
@pytest.mark.parametrize(
    "keep",
    [
        lambda view: np.frombuffer(view, np.uint8)[8:],
        lambda view: np.ndarray(8, np.uint8, view),
        lambda view: view[8:],
        lambda view: (ctypes.c_uint8 * 8).from_buffer(view),
    ],
)
def test_memory_is_reused_only_once_its_last_view_is_gone(device, keep, end):
    buffer = Buffer(device, 64, mapped=True)
    with buffer.map() as view:
        first = keep(view)
    with buffer.map() as view:
        if end == "destroyed inside":
            buffer.destroy()
        view[:] = b"\1" * 64
        place, second = place_of(view), keep(view)
    if end == "destroyed":
        buffer.destroy()
    del buffer, view, second
    assert overwritten_place(device, 64) != place
    assert set(bytes(first)) == {1}
    del first
    assert overwritten_place(device, 64) == place


@pytest.mark.parametrize("size", [64, (16 << 20) + 1])
@pytest.mark.parametrize("closed", [False, True])
def test_a_finaliser_of_cyclic_garbage_keeps_its_view(device, size, closed):
    calls, rescued = count_calls(device), []

    class Holder:
        def __del__(self):
            if not closed:
                overwritten_place(device, size)
            rescued.append(self.view)

    holder = Holder()
    holder.cycle = holder
    with Buffer(device, size, mapped=True) as buffer, buffer.map() as view:
        view[:64] = b"\1" * 64
        holder.view = view[:64]
    if closed:
        destroy_with_children(device)
    del holder, view
    gc.collect()
    if not closed:
        overwritten_place(device, size)
        device.wait_idle()
    assert live_handles(calls)["Memory"] == 1
    assert set(rescued.pop()) == {1}
    if not closed:
        device.wait_idle()
    assert "Memory" not in live_handles(calls)
