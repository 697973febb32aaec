"""A small buffer that has gone gives its handle to the next, and nothing else."""

import inspect
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import vulkan as vk
from helpers import NO_DEVICE_MEMORY, count_calls, failing, intercepted, live_handles
from sweeps import At, positions

import timeline
from timeline import Buffer
from timeline._memory import spares

ONES = b"\1" * 64


def handle_of(buffer):
    """Without making it raw."""
    return buffer._inner.address_of_handle


def write(queue, buffer, data=ONES, **links):
    commands = queue.begin()
    commands.upload(buffer, data)
    return queue.submit(commands, **links)


def read(queue, buffer):
    commands = queue.begin()
    download = commands.download(buffer)
    queue.submit(commands)
    return download.result(10)


@pytest.mark.parametrize("end", ["destroyed", "dropped"])
def test_a_recycled_buffer_reads_as_zeros_on_any_queue(device, end):
    handles = set()
    for writer in device.queues:
        for reader in device.queues:
            buffer = Buffer(device, 64)
            handles.add(handle_of(buffer))
            assert read(reader, buffer) == bytes(64)
            write(writer, buffer).wait()
            if end == "destroyed":
                buffer.destroy()
            del buffer
    assert len(handles) == 1


def test_the_old_buffer_stays_dead_and_the_new_one_knows_its_line(device, queue):
    (old := Buffer(device, 64)).destroy()
    new, line = Buffer(device, 64), inspect.currentframe().f_lineno
    assert handle_of(new) == handle_of(old) and str(new).endswith(f"test_recycling.py:{line}")
    old.destroy()
    with pytest.raises(timeline.DestroyedObjectError):
        write(queue, old)
    assert handle_of(Buffer(device, 64)) != handle_of(new)


@pytest.mark.parametrize("user", ["a submit", "a command buffer", "a reusable command buffer"])
@pytest.mark.parametrize("end", ["destroyed", "dropped"])
def test_a_buffer_is_not_recycled_while_in_use(device, queue, gate, user, end):
    buffer = Buffer(device, 64)
    handle, commands = handle_of(buffer), queue.record() if "reusable" in user else queue.begin()
    commands.vkCmdFillBuffer(buffer, 0, 64, 1)
    if user != "a command buffer":
        queue.submit(commands, wait=gate.at(1))
    if end == "destroyed":
        buffer.destroy()
    del buffer
    others = [Buffer(device, 64) for _ in range(3)]
    assert handle not in map(handle_of, others)
    gate.signal(1)
    queue.last_point.wait()
    commands.destroy()
    assert handle_of(Buffer(device, 64)) == handle


@pytest.mark.parametrize("mark", ["raw", "named", "viewed", "large", "mapped"])
def test_a_handle_that_could_carry_something_over_is_destroyed(device, mark):
    calls, texels = count_calls(device), vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
    size = spares.LARGEST_SPARE + 1 if mark == "large" else 64
    with Buffer(device, size, usage=texels, mapped=mark == "mapped") as buffer:
        if mark == "raw":
            assert buffer.handle
        if mark == "named":
            buffer.name = "old"
        if mark == "viewed":
            buffer._inner.own_view(vk.VK_FORMAT_R32_UINT, 0, 64)
    assert calls["vkDestroyBuffer"] == 1


@pytest.mark.parametrize(
    "other",
    [{"size": 60}, {"usage": vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT}, {"mapped": True}],
)
def test_only_a_buffer_of_the_same_kind_gets_the_handle(device, other):
    (old := Buffer(device, 64)).destroy()
    assert handle_of(Buffer(device, **{"size": 64, **other})) != handle_of(old)


@pytest.mark.parametrize("size", [4, 100_000])
def test_spares_are_bounded(new_device, size):
    device = new_device(validated=False)
    calls = count_calls(device)
    most = spares.Spares.budget // max(size, 4096)
    for buffer in [Buffer(device, size) for _ in range(2 * most + 9)]:
        buffer.destroy()
    assert 0 < live_handles(calls)["Buffer"] <= most


@pytest.mark.parametrize("occasion", ["idle", "short of memory", "closing"])
def test_spares_go_back(new_device, occasion):
    device = new_device()
    calls = count_calls(device)
    Buffer(device, 64).destroy()
    assert not calls["vkDestroyBuffer"]
    if occasion == "idle":
        device.wait_idle()
    elif occasion == "closing":
        device.destroy()
    else:
        with failing(device, "vkAllocateMemory", NO_DEVICE_MEMORY):
            Buffer(device, 5000)
    assert calls["vkDestroyBuffer"] == calls["vkFreeMemory"] == 1


def test_threads_never_get_the_same_spare(device, queue):
    def work(number):
        data = bytes([number]) * 64
        for turn in range(50):
            with Buffer(device, 64) as buffer:
                assert read(queue, buffer) == bytes(64)
                write(queue, buffer, data)
                assert read(queue, buffer) == data
            if turn % 16 == number:
                device.wait_idle()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, (1, 2, 3)))


@pytest.mark.long
@pytest.mark.isolated
@pytest.mark.parametrize("event", ["Ctrl-C", "a finaliser makes a buffer", "a finaliser trims"])
def test_no_handle_is_lost_or_shared_whatever_cuts_in(device, event):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls, kept = count_calls(device), []
    actions = {
        "Ctrl-C": lambda: signal.raise_signal(signal.SIGINT),
        "a finaliser makes a buffer": lambda: kept.append(Buffer(device, 64)),
        "a finaliser trims": device._logical.trim,
    }

    def recycle():
        Buffer(device, 64).destroy()
        kept.append(Buffer(device, 64))

    Buffer(device, 64).destroy()
    for position in positions(recycle):
        Buffer(device, 64).destroy()
        at = At(position, actions[event])
        try:
            at.run(recycle)
        except KeyboardInterrupt:
            assert event == "Ctrl-C"
        kept += Buffer(device, 64), Buffer(device, 64)
        assert len(set(map(handle_of, kept))) == len(kept), at.place
        kept.clear()
        device.wait_idle()
        assert not live_handles(calls), at.place


def test_a_name_that_is_taken_away_leaves_the_handle(device):
    names = []

    def note(real, handle, info):
        names.append(vk.ffi.string(info.pObjectName))
        return real(handle, info)

    with intercepted(device.instance, "vkSetDebugUtilsObjectNameEXT", note):
        with Buffer(device, 64) as buffer:
            buffer.name = "old"
            buffer.name = None
    assert names == [b"old", b""]
