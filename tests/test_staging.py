"""Data up and down, each transfer in a submit of its own."""

import array
import asyncio
import random

import numpy as np
import pytest
import vulkan as vk
from helpers import NO_HOST_MEMORY, count_calls, failing, in_thread, intercepted, live_handles

import timeline
from timeline import Buffer, Staging

pytestmark = pytest.mark.queues
GRID = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
DATA = {
    "bytes": b"abc",
    "empty": b"",
    "array": array.array("d", [1.5, 2.5]),
    "strided memoryview": memoryview(b"abcdef")[::2],
    "contiguous": GRID,
    "transposed": GRID.T,
    "strided": GRID[::-1, 1::2, ::3],
    "reversed": np.arange(3000, dtype=np.float32)[::-1],
    "many transposed": np.arange(600, dtype=np.int16).reshape(20, 30).T,
    "columns": np.arange(1200, dtype=np.float64).reshape(-1, 4)[:, :3],
    "many broadcast": np.broadcast_to(np.arange(30, dtype=np.uint8), (50, 30)),
    "strided with padding": np.arange(8000).astype("u1").view(np.dtype("u1,f8", align=True))[::-2],
    "many of a memoryview": memoryview(array.array("H", range(3000)))[::-2],
    "a format that NumPy lacks": memoryview(bytes(range(256)) * 32).cast("P")[::2],
    "broadcast": np.broadcast_to(np.int16(3), (4, 4)),
    "scalar": np.float64(2),
    "no rows": np.zeros((0, 3)),
    "structured": np.ones(3, dtype=[("Offset", "u1"), ("b", "f8")]),
    "larger than the capacity": np.arange(5001, dtype=np.uint16),
}


@pytest.fixture
def buffer(device):
    return Buffer(device, 1 << 14)


@pytest.fixture
def staging(device):
    return Staging(device.transfer, 1024)


@pytest.mark.parametrize("data", DATA.values(), ids=DATA)
@pytest.mark.usefixtures("either_path")
def test_a_round_trip(buffer, staging, data):
    expected = memoryview(data).tobytes()
    point = staging.upload(buffer, data, offset=3)
    assert staging.download(buffer, len(expected), offset=3, wait=point).result(10) == expected


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("data", DATA.values(), ids=DATA)
def test_in_one_piece(device, buffer, data):
    staging, expected = Staging(device.transfer), memoryview(data).tobytes()
    staging.upload(buffer, data, offset=3)
    assert staging.download(buffer).result(10) == (bytes(3) + expected).ljust(buffer.size, b"\0")


@pytest.mark.usefixtures("either_path")
def test_await_and_the_callers_array(device):
    data = np.arange(1 << 19, dtype=np.int32)
    buffer, staging, out = (
        Buffer(device, data.nbytes),
        Staging(device.transfer),
        np.zeros_like(data),
    )

    async def main():
        await staging.upload(buffer, data)
        return await staging.download(buffer, into=out), await staging.download(buffer)

    into, fresh = asyncio.run(main())
    assert into is out and (out == data).all() and fresh == data.tobytes()


@pytest.mark.usefixtures("either_path")
def test_uncollected_results_are_never_overwritten(device, buffer, staging):
    chance, model, pending = random.Random(2), bytearray(buffer.size), []
    staging.upload(buffer, model)
    for _ in range(300):
        size = chance.choice([1, 255, 256, 300, 1023, 1024, 1025, 3000])
        offset = chance.randrange(buffer.size - size)
        if chance.random() < 0.5:
            model[offset : offset + size] = data = chance.randbytes(size)
            staging.upload(buffer, data, offset=offset)
        else:
            pending.append((staging.download(buffer, size, offset=offset), model[offset:][:size]))
    staging.destroy()
    buffer.destroy()
    device.destroy()
    assert all(download.result() == expected for download, expected in pending)


@pytest.mark.isolated
@pytest.mark.usefixtures("staged")
def test_a_download_never_blocks_on_a_gate(device, buffer, staging, gate):
    data = bytes(range(256)) * 64
    staging.upload(buffer, data).wait()
    calls = count_calls(device)
    downloads = [staging.download(buffer, wait=gate.at(1)) for _ in range(3)]
    with pytest.raises(TimeoutError, match="'gate' 1"):
        downloads[0].result(0.01)
    gate.signal(1)
    assert all(download.result() == data for download in downloads)
    staging.destroy()
    device.wait_idle()
    assert live_handles(calls).get("Buffer", 0) <= 0


@pytest.mark.isolated
@pytest.mark.usefixtures("staged")
def test_an_upload_behind_a_gate_goes_beyond_the_capacity(buffer, staging, gate):
    staging.upload(buffer, b"a" * 1024, wait=gate.at(1))
    staging.upload(buffer, b"b" * 1024, offset=1024)
    gate.signal(1)
    assert staging.download(buffer, 2048).result(10) == b"a" * 1024 + b"b" * 1024


@pytest.mark.isolated
def test_a_large_upload_does_not_wait_for_its_own_gate(buffer, staging, gate):
    data = bytes(range(250)) * 20
    staging.upload(buffer, data, wait=gate.at(1))
    gate.signal(1)
    assert staging.download(buffer, len(data)).result(10) == data


@pytest.mark.usefixtures("either_path")
def test_threads_share_one(device, staging):
    def work(byte):
        with Buffer(device, 700) as buffer:
            for number in range(30):
                data = bytes([byte, number]) * 350
                staging.upload(buffer, data)
                assert staging.download(buffer).result(10) == data

    for job in [in_thread(work, byte) for byte in range(4)]:
        job.result(60)


@pytest.mark.usefixtures("either_path")
def test_bad_input_raises_before_anything_is_submitted(buffer, staging):
    for error, attempt in (
        (ValueError, lambda: staging.upload(buffer, bytes(buffer.size + 1))),
        (ValueError, lambda: staging.upload(buffer, b"ab", offset=buffer.size - 1)),
        (ValueError, lambda: staging.upload(buffer, b"ab", offset=-1)),
        (ValueError, lambda: staging.download(buffer, buffer.size, offset=1)),
        (ValueError, lambda: staging.download(buffer, offset=buffer.size + 1)),
        (ValueError, lambda: staging.download(buffer, into=b"read only")),
        (ValueError, lambda: staging.download(buffer, into=GRID.T)),
        (ValueError, lambda: staging.download(buffer, 8, into=bytearray(4))),
        (TypeError, lambda: staging.upload(buffer, [1, 2])),
        (TypeError, lambda: staging.upload(buffer, np.array([object()]))),
        (TypeError, lambda: staging.upload(buffer, b"ab", wait="soon")),
    ):
        with pytest.raises(error):
            attempt()
    assert staging.queue.last_point.value == 0


@pytest.mark.usefixtures("staged")
def test_a_failed_submit_leaves_it_usable(device, buffer, staging):
    with (
        failing(device, "vkQueueSubmit2", NO_HOST_MEMORY),
        pytest.raises(timeline.OutOfMemoryError),
    ):
        staging.upload(buffer, bytes(1024))
    staging.upload(buffer, b"x" * 1024)
    assert staging.download(buffer, 1024).result(10) == b"x" * 1024


@pytest.mark.usefixtures("staged")
def test_memory_that_is_not_coherent(device, buffer, staging, monkeypatch):
    monkeypatch.setattr(timeline._memory.memory, "HOST_COHERENT", 0)
    calls = count_calls(device)
    staging.upload(buffer, b"odd")
    assert staging.download(buffer, 3).result(10) == b"odd"
    assert calls["vkFlushMappedMemoryRanges"] == calls["vkInvalidateMappedMemoryRanges"] == 1


@pytest.mark.usefixtures("staged")
def test_a_download_ends_with_a_barrier_to_the_host(device, buffer, staging):
    targets = []

    def spy(real, commands, info):
        targets.append((info.pMemoryBarriers.dstStageMask, info.pMemoryBarriers.dstAccessMask))
        real(commands, info)

    with intercepted(device, "vkCmdPipelineBarrier2", spy):
        staging.download(buffer, 4)
    stages, access = targets[-1]
    assert stages & vk.VK_PIPELINE_STAGE_2_HOST_BIT and access & vk.VK_ACCESS_2_HOST_READ_BIT


@pytest.mark.usefixtures("staged")
def test_a_large_upload_waits_only_for_what_came_before_it(device, monkeypatch):
    """Small uploads go on arriving, and the GPU never catches up with them."""
    staging, buffer, queue = Staging(device.transfer, 1024), Buffer(device, 1024), device.transfer
    waits, logical, gate = [], device._logical, timeline.TimelineSemaphore(device)
    real = logical.wait_unless_gated

    def wait_while_more_arrive(counter, value):
        waits.append(value)
        with monkeypatch.context() as patch:
            patch.setattr(logical, "wait_unless_gated", real)
            staging.upload(buffer, b"s", wait=gate.at(2))
        return real(counter, value)

    last = [staging.upload(buffer, b"s", wait=gate.at(1)) for _ in range(3)][-1]
    gate.signal(1)
    monkeypatch.setattr(logical, "wait_unless_gated", wait_while_more_arrive)
    staging.upload(buffer, b"L" * 1024)
    gate.signal(2)
    assert waits == [last.value]
    assert Staging(queue).download(buffer).result(10) == b"L" * 1024


@pytest.mark.usefixtures("staged")
def test_uploads_in_flight_are_held_to_the_capacity(device, buffer, staging):
    points = [staging.upload(buffer, bytes(512)) for _ in range(3)]
    for _ in range(50):
        assert points[-3].semaphore._inner.value >= points[-3].value  # as seen, with no new poll
        points.append(staging.upload(buffer, bytes(512)))
