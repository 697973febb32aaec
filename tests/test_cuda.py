"""Points and memory shared with CUDA. Without it, the refusals."""

import gc
import sys
import threading
import time

import pytest
from helpers import (
    ROOT,
    count_calls,
    descriptors,
    destroy_with_children,
    eventually,
    fill,
    in_thread,
    python,
    words,
)

import timeline
from timeline import SetupError, UsageError
from timeline.cuda import SharedBuffer, stream_point, stream_wait

SIZE = 1 << 20


@pytest.fixture
def stream(torch):
    # CUDA loads a kernel at its first use, and waits for all streams to do so.
    torch.zeros(SIZE // 4, dtype=torch.int32, device="cuda").add_(1).clone()
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.empty(SIZE, dtype=torch.int32, device="cuda")  # fills the allocator's cache
        yield stream


@pytest.fixture
def buffer(torch, device):
    return SharedBuffer(device, SIZE)


@pytest.fixture
def tensor(torch, buffer):
    return torch.as_tensor(buffer.view(SIZE // 4, torch.int32))


def test_a_driver_that_cannot_export(device, queue):
    device._logical.identity = b""
    for attempt in (
        lambda: SharedBuffer(device, 4),
        lambda: stream_point(device, 0),
        lambda: stream_wait(0, queue.submit()),
    ):
        with pytest.raises(SetupError, match="cannot share timelines"):
            attempt()


def test_without_cuda_bindings(device, monkeypatch):
    device._logical.identity = b"as if it could export"
    device._logical.gpu.uuid = b"not met before"
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(SetupError, match=r"vulkan-timeline\[cuda\]"):
        SharedBuffer(device, 4)


def test_what_is_no_stream(queue):
    with pytest.raises(TypeError, match="stream"):
        stream_wait("default", queue.submit())


def test_a_gpu_that_cuda_does_not_have(torch, device):
    device._logical.gpu.uuid = bytes(16)
    with pytest.raises(SetupError, match="no CUDA device is"):
        SharedBuffer(device, 4)


@pytest.mark.parametrize("with_the_wait", [True, False])
def test_cuda_waits_for_vulkan(queue, gate, buffer, tensor, stream, monkeypatch, with_the_wait):
    """Without the wait, the same check has to fail."""
    fill(queue, buffer, 1).wait()
    if not with_the_wait:
        monkeypatch.setattr(timeline.cuda._bridge._Imported, "wait", lambda *_: None)
    fill(queue, buffer, 2, wait=gate.at(1))
    buffer.to_cuda(queue, stream)
    seen = tensor.clone()
    if with_the_wait:
        time.sleep(0.1)  # a chance to run too early
    else:
        eventually(stream.query)
    gate.signal(1)
    assert (set(seen.tolist()) == {2}) == with_the_wait


@pytest.mark.parametrize("with_the_wait", [True, False])
def test_vulkan_waits_for_cuda(torch, queue, buffer, tensor, stream, monkeypatch, with_the_wait):
    staging = timeline.Staging(queue, SIZE)
    fill(queue, buffer, 1)
    buffer.to_cuda(queue, stream)
    if not with_the_wait:
        monkeypatch.setattr(timeline.cuda._bridge.Bridge, "signal", lambda *_: ())
    torch.cuda._sleep(600_000_000)  # cycles
    tensor.add_(1)
    buffer.to_vulkan(stream, queue)
    seen = set(memoryview(staging.download(buffer).result(10)).cast("I"))
    assert (seen == {2}) == with_the_wait
    stream.synchronize()


def test_taking_turns_on_every_queue_with_no_host_wait(device, buffer, tensor, stream):
    point, calls = fill(device.graphics, buffer, 0), count_calls(device)
    for queue in [device.graphics, device.compute, device.transfer] * 20:
        buffer.to_cuda(queue, stream, wait=point)
        tensor.add_(1)
        point = buffer.to_vulkan(stream, queue)
    assert not calls["vkWaitSemaphores"] and words(buffer, point) == {60}


def declared_fill(queue, buffer, word, **links):
    commands = queue.begin()
    commands.use(buffer, timeline.Use.TRANSFER_WRITE)
    commands.vkCmdFillBuffer(buffer, 0, buffer.size, word)
    return queue.submit(commands, **links)


@pytest.mark.parametrize("writer", ["compute", "transfer"])
def test_a_hand_off_follows_a_declared_write(device, gate, buffer, tensor, stream, writer):
    declared_fill(device.graphics, buffer, 1).wait()
    declared_fill(getattr(device, writer), buffer, 2, wait=gate.at(1))
    buffer.to_cuda(device.graphics, stream)
    seen = tensor.clone()
    time.sleep(0.1)
    held = not stream.query()
    gate.signal(1)
    assert held and set(seen.tolist()) == {2}


def test_a_hand_off_follows_a_declared_read(device, gate, buffer, tensor, stream):
    declared_fill(device.graphics, buffer, 1).wait()
    download = timeline.Staging(device.transfer).download(buffer, wait=gate.at(1))
    buffer.to_cuda(device.graphics, stream)
    tensor.add_(1)
    time.sleep(0.1)
    gate.signal(1)
    assert set(memoryview(download.result(10)).cast("I")) == {1}
    assert set(tensor.tolist()) == {2}


@pytest.mark.parametrize("reader", ["compute", "transfer"])
def test_a_declared_use_follows_a_hand_off(device, gate, buffer, tensor, stream, reader):
    staging = timeline.Staging(getattr(device, reader))
    declared_fill(device.graphics, buffer, 1)
    staging.download(buffer).result(10)  # so that nothing is allocated behind the gate
    buffer.to_cuda(device.graphics, stream)
    stream_wait(stream, gate.at(1))
    tensor.add_(1)
    buffer.to_vulkan(stream, device.graphics)
    download = staging.download(buffer, wait=())
    early = download.wait(0.1)
    gate.signal(1)
    assert not early and set(memoryview(download.result(10)).cast("I")) == {2}


@pytest.mark.isolated
def test_clean_up_does_not_disturb_another_threads_capture(torch, new_device):
    device = new_device(validated=False)
    buffer, counter = SharedBuffer(device, SIZE), torch.zeros(4, device="cuda").add_(1)
    buffer.to_cuda(device.graphics, 0)
    buffer.to_vulkan(0, device.graphics).wait()
    torch.cuda.synchronize()
    graph, capturing, cleaned = torch.cuda.CUDAGraph(), threading.Event(), threading.Event()

    def capture():
        with torch.cuda.graph(graph):  # in the global mode, which other threads' calls can ruin
            counter.add_(1)
            capturing.set()
            assert cleaned.wait(30)
            counter.add_(1)

    job, frees = in_thread(capture), buffer._bridge.cuda._frees
    try:
        assert capturing.wait(30) and frees
        buffer.destroy()
        device.destroy()
        del buffer
        gc.collect()
        eventually(lambda: not frees)
        time.sleep(0.2)  # the last free has begun, and has to end
    finally:
        cleaned.set()
    job.result(30)
    graph.replay()
    assert counter.tolist() == [3] * 4


@pytest.mark.parametrize("kind", ["host", "queue", "user's", "before a gate"])
def test_a_stream_waits_for_any_point(device, queue, gate, stream, kind):
    point, other = gate.at(1), timeline.TimelineSemaphore(device)
    if kind != "host":
        point = queue.submit(wait=point, signal=other.at(1))
    if kind == "user's":
        point = other.at(1)
    if kind == "before a gate":
        queue.submit(wait=gate.at(2))
    stream_wait(stream, point)
    after = stream_point(device, stream)
    assert not after.wait(0.05)
    gate.signal(1)
    assert after.future().result(10) == after


def test_streams_of_every_kind_and_thread(torch, device, queue):
    cupy = pytest.importorskip("cupy")
    driver = pytest.importorskip("cuda.bindings.driver")
    ours, theirs = torch.cuda.Stream(), cupy.cuda.Stream()
    for stream in (ours, theirs, ours.cuda_stream, driver.CUstream(theirs.ptr), 0):
        in_thread(stream_wait, stream, queue.submit()).result(10)
        point = in_thread(stream_point, device, stream).result(10)
        assert point.wait(10)
    with pytest.raises(UsageError):
        queue.submit(signal=point)


def test_streams_that_finish_out_of_order(torch, device, gate):
    slow, fast = torch.cuda.Stream(), torch.cuda.Stream()
    stream_wait(slow, gate.at(1))
    late, early = stream_point(device, slow), stream_point(device, fast)
    assert early.wait(10) and not late.reached
    gate.signal(1)
    assert late.wait(10)


def test_cupy_sees_the_same_memory(queue, buffer, tensor):
    cupy = pytest.importorskip("cupy")
    fill(queue, buffer, 0x3F800000)
    buffer.to_cuda(queue, cupy.cuda.get_current_stream())
    array = cupy.asarray(buffer.view((4, 8), cupy.float32, offset=64))
    assert array.data.ptr == tensor.data_ptr() + 64 and array.get().tolist() == [[1.0] * 8] * 4


def test_a_live_tensor_keeps_the_memory_and_a_dead_one_does_not(torch, new_device):
    def use():
        device = new_device(validated=False)
        with SharedBuffer(device, 1 << 28) as buffer:
            tensor = torch.as_tensor(buffer.view(1 << 26, "int32"))
            fill(device.graphics, buffer, 7)
            buffer.to_cuda(device.graphics, 0)
        device.destroy()
        del buffer
        gc.collect()
        assert tensor[-4:].tolist() == [7] * 4

    use()
    time.sleep(0.2)
    files, free = descriptors(), torch.cuda.mem_get_info()[0]
    for _ in range(3):
        use()
    eventually(lambda: descriptors() <= files and torch.cuda.mem_get_info()[0] > free - (1 << 27))


def test_turns_and_views_are_checked(queue, buffer, stream):
    with pytest.raises(UsageError, match="Vulkan's already"):
        buffer.to_vulkan(stream, queue)
    buffer.to_cuda(queue, stream)
    for attempt in (lambda: buffer.to_cuda(queue, stream), lambda: words(buffer)):
        with pytest.raises(UsageError, match="CUDA's at the moment"):
            attempt()
    for shape, dtype, offset in ((SIZE, "int16", 0), (4, "int32", 2), (-1, "int8", 0), (1, str, 0)):
        with pytest.raises(ValueError):
            buffer.view(shape, dtype, offset=offset)


def test_destroying_the_device_releases_the_streams(device, queue, gate, buffer, stream):
    stream_wait(stream, gate.at(1))
    buffer.to_cuda(queue, stream, wait=gate.at(2))
    buffer.to_vulkan(stream, queue)
    destroy_with_children(device)
    eventually(stream.query)


@pytest.mark.isolated
def test_the_clean_up_thread_does_not_hide_a_deadlock(device, buffer):
    with pytest.raises(timeline.DeadlockError, match="not been given to a submit"):
        timeline.Fence(device).wait()


def test_the_sample(torch):
    done = python(ROOT / "samples/torch_interop.py", "--rounds", 20, "--mib", 4, "--validate")
    assert "both results are exact" in done.stdout and "timeline.validation" not in done.stderr
