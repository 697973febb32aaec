"""Transfers inside a command buffer, the order of all transfers, and what a `Download` is."""

import asyncio

import numpy as np
import pytest
import vulkan as vk
from helpers import count_calls, destroy_with_children, live_handles
from raw_vulkan import Raw, barriers, between, let_run, scrambled, submits

import timeline
from timeline import Buffer, DestroyedObjectError, Staging, UsageError, Use
from timeline._memory import chunks

pytestmark = pytest.mark.usefixtures("staged")  # `test_direct.py` has the other path

TRANSFERS = Use.TRANSFER_READ | Use.TRANSFER_WRITE
SWAPPED = np.dtype("u2").newbyteorder()


@pytest.fixture
def buffer(device):
    buffer = Buffer(device, 8, name="data")
    assert buffer.handle  # so raw calls may use it
    Staging(device.transfer).upload(buffer, b"original").wait()
    return buffer


def raw_fill(queue, buffer, letter, **links):
    """With no barrier, and no declaration."""
    commands = queue.begin()
    vk.vkCmdFillBuffer(commands, buffer, 0, buffer.size, ord(letter) * 0x01010101)
    return queue.submit(commands, **links)


def declare(buffer):
    (commands := buffer.device.graphics.begin()).use(buffer, Use.ANY)
    buffer.device.graphics.submit(commands)


# The order of transfers


def test_a_download_sees_a_shader_on_another_queue(device, gate):
    model = np.arange(1 << 14, dtype=np.uint32)
    raw, buffer, staging = Raw(device, gate), Buffer(device, model.nbytes), Staging(device.transfer)
    staging.upload(buffer, model)
    for _ in range(20):
        raw.scramble(commands := device.compute.begin(), buffer, steps=200)
        device.compute.submit(commands)
        model = scrambled(model, 200)
        assert staging.download(buffer).result(30) == model.tobytes()


@pytest.mark.parametrize("inside", [False, True], ids=["Staging", "commands"])
@pytest.mark.parametrize("writer", ["graphics", "compute", "transfer"])
def test_an_undeclared_transfer_follows_all_work(device, buffer, gate, writer, inside):
    raw_fill(getattr(device, writer), buffer, "a", wait=gate.at(1))
    if inside:
        download = (commands := device.transfer.begin()).download(buffer)
        device.transfer.submit(commands)
    else:
        download = Staging(device.transfer).download(buffer)
    assert not let_run(download.point)
    gate.signal(1)
    assert download.result(10) == b"a" * 8


@pytest.mark.parametrize("writer", ["graphics", "compute", "transfer"])
def test_all_work_follows_an_undeclared_transfer(device, buffer, gate, writer):
    staging = Staging(device.transfer)
    device.transfer.submit(wait=gate.at(1))
    staging.upload(buffer, b"uploaded")
    assert not let_run(raw_fill(getattr(device, writer), buffer, "a", wait=()))
    gate.signal(1)
    assert staging.download(buffer).result(10) == b"a" * 8


def test_later_work_waits_for_it_once_and_says_why(two_queues, device, buffer, gate):
    one, other = two_queues
    other.submit(wait=gate.at(1))
    uploaded = Staging(other).upload(buffer, b"a")
    with submits(device) as seen:
        points = [one.submit(), one.submit()]
    assert [submit.waits for submit in seen] == [[uploaded], []]
    assert "because of Buffer 'data'" in points[1].explain()


def test_with_wait_a_transfer_overlaps_other_queues(two_queues, device, buffer, gate):
    (one, other), staging = two_queues, Staging(device.transfer)
    device.compute.submit(wait=gate.at(1))
    assert staging.upload(buffer, b"uploaded", wait=()).wait(10)
    assert staging.download(buffer, wait=one.submit()).result(10) == b"uploaded"
    held = staging.upload(buffer, b"too late", wait=gate.at(1))
    assert one.submit().wait(10) and not held.reached and staging.queue is other


def test_with_wait_a_transfer_is_still_ordered_on_its_own_queue(device, queue, buffer, gate):
    staging = Staging(queue)
    raw_fill(queue, buffer, "a", wait=gate.at(1))
    download = staging.download(buffer, wait=())
    raw_fill(queue, buffer, "b")
    gate.signal(1)
    assert download.result(10) == b"a" * 8


@pytest.mark.parametrize("kind", ["buffer", "image"])
def test_a_declared_transfer_is_ordered_with_its_uses_alone(two_queues, device, buffer, gate, kind):
    declare(buffer)
    if kind == "image":
        buffer = timeline.Image(device, (8, 1), vk.VK_FORMAT_R8_UNORM)
    staging = Staging(device.transfer)
    device.compute.submit(wait=gate.at(2))
    Staging(device.graphics).upload(buffer, b"declared", wait=gate.at(1))
    download = staging.download(buffer, wait=())
    assert not let_run(download.point)
    gate.signal(1)
    assert download.result(10) == staging.download(buffer).result(10) == b"declared"
    device.transfer.submit(wait=gate.at(2))
    staging.upload(buffer, b"too late")
    assert device.graphics.submit().wait(10)


def test_a_first_declared_use_follows_an_earlier_transfer(device, buffer, gate):
    Staging(device.transfer).upload(buffer, b"uploaded", wait=gate.at(1))
    declare(buffer)
    assert not let_run(device.graphics.last_point)
    gate.signal(1)
    assert Staging(device.graphics).download(buffer).result(10) == b"uploaded"


# Inside a command buffer


@pytest.mark.parametrize("raw", ["method", "binding", "bare handle"])
def test_a_run_of_undeclared_transfers_stands_between_two_barriers(device, queue, buffer, raw):
    def fill(offset):
        if raw == "method":
            commands.vkCmdFillBuffer(buffer.handle, offset, 4, 0)
        else:
            vk.vkCmdFillBuffer(handle, buffer, offset, 4, 0)

    commands, other = queue.begin(), Buffer(device, 8)
    handle = commands.handle if raw == "bare handle" else commands
    fill(4)
    with barriers(device) as seen:
        commands.upload(buffer, b"uploaded")
        commands.upload(other, b"uploaded")
        fill(0)
    full = [barrier.memory for barrier in seen if barrier.memory == between(Use.ANY, Use.ANY)]
    assert len(full) == (4 if raw == "bare handle" else 2) and seen[0].memory == seen[-1].memory
    download = commands.download(buffer)
    queue.submit(commands)
    assert download.result(10) == b"\0\0\0\0aded"


def test_a_submit_with_an_undeclared_transfer_stands_between_two_barriers(device, queue, buffer):
    commands = queue.begin()
    commands.upload(buffer, b"a")
    with submits(device) as seen:
        queue.submit(commands)
    assert seen[0].command_buffers == 3


def test_uploads_need_a_barrier_only_if_they_may_overlap(device, queue, buffer):
    declare(buffer)
    commands = queue.begin()
    with barriers(device) as seen:
        for offset in (0, 2, 4):
            commands.upload(buffer, b"ab", offset=offset)
        assert not seen
        commands.upload(buffer, b"XY", offset=3)
        assert len(seen) == 1
    download = commands.download(buffer)
    queue.submit(commands)
    assert download.result(10) == b"abaXYbal"


def test_the_data_is_free_at_once_and_each_download_has_its_moment(device, queue):
    data, commands, downloads = np.zeros(3000, np.int32), queue.begin(), []
    buffer, calls = Buffer(device, data.nbytes), count_calls(device)
    for number in range(20):  # through several chunks of staging memory
        data[:] = number
        commands.upload(buffer, data)
        downloads.append(commands.download(buffer))
    queue.submit(commands)
    assert [set(np.frombuffer(d.result(10), np.int32)) for d in downloads] == [
        {number} for number in range(20)
    ]
    assert calls["vkQueueSubmit2"] == 1


def test_bad_input_records_nothing(device, queue, buffer):
    commands, calls = queue.begin(), count_calls(device)
    for error, attempt in (
        (ValueError, lambda: commands.upload(buffer, bytes(9))),
        (ValueError, lambda: commands.upload(buffer, b"a", offset=8)),
        (ValueError, lambda: commands.upload(buffer, b"a", level=1)),
        (ValueError, lambda: commands.download(buffer, extent=(1, 1))),
        (ValueError, lambda: commands.download(buffer, into=np.zeros(2))),
        (ValueError, lambda: commands.download(buffer, -1)),
        (TypeError, lambda: commands.upload(buffer, "text")),
        (TypeError, lambda: commands.upload(buffer, b"a", offset=(0, 0))),
        (TypeError, lambda: commands.upload(queue, b"a")),
    ):
        with pytest.raises(error):
            attempt()
    assert not calls


@pytest.mark.parametrize("dtype", [SWAPPED, [("a", "u2"), ("b", SWAPPED)]])
def test_the_other_byte_order_is_refused(device, buffer, dtype):
    staging, data = Staging(device.transfer), np.ones(2, dtype)
    for attempt in (staging.upload, lambda buffer, data: staging.download(buffer, into=data)):
        with pytest.raises(ValueError, match=r"byte order.*newbyteorder\('='\)"):
            attempt(buffer, data)
    staging.upload(buffer, cured := data.astype(data.dtype.newbyteorder("=")))
    assert staging.download(buffer, into=np.zeros_like(cured)).result(10).tolist() == data.tolist()


@pytest.mark.parametrize("end", ["destroyed", "dropped"])
def test_a_discarded_recording_gives_its_staging_memory_back(device, queue, end):
    buffer, downloads = Buffer(device, 1 << 20), []
    calls = count_calls(device)
    for _ in range(10):
        commands = queue.begin()
        commands.upload(buffer, bytes(buffer.size))
        downloads.append(commands.download(buffer))
        if end == "destroyed":
            commands.destroy()
        del commands
    assert live_handles(calls)["Buffer"] == 2
    for attempt in (downloads[0].result, downloads[-1].wait, lambda: downloads[0].point):
        with pytest.raises(DestroyedObjectError, match="discarded"):
            attempt()


def test_staging_memory_of_a_discarded_recording_comes_back_only_once(device, queue):
    size = 64 << 10
    buffers = Buffer(device, size), Buffer(device, size)
    discarded, first, second = queue.begin(), queue.begin(), queue.begin()
    download = discarded.download(buffers[0])
    discarded.destroy()
    first.upload(buffers[0], b"\1" * size)
    del download
    second.upload(buffers[1], b"\2" * size)
    downloads = [second.download(buffer) for buffer in buffers]
    queue.submit(first, second)
    assert [each.result() for each in downloads] == [b"\1" * size, b"\2" * size]


def test_staging_memory_in_flight_is_bounded(new_device, monkeypatch):
    monkeypatch.setattr(chunks.Chunks, "budget", 4 << 20)
    device = new_device(validated=False)
    queue, buffer, data = device.transfer, Buffer(device, 1 << 20), bytes(1 << 20)
    calls = count_calls(device)
    for _ in range(100):
        (commands := queue.begin()).upload(buffer, data)
        queue.submit(commands)
        assert live_handles(calls)["Buffer"] <= 5


# Downloads


def test_a_download_goes_wherever_a_point_does(device, queue, buffer, gate):
    download, ran = Staging(device.transfer).download(buffer, wait=gate.at(1)), []
    stages = vk.VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT
    after = [queue.submit(wait=w) for w in (download, [download], timeline.Wait(download, stages))]
    device.defer(download, lambda: ran.append(1))
    assert not timeline.wait_all([download], 0) and timeline.wait_any([download], 0) is None
    assert not download.wait(0) and not let_run(after[0])
    gate.signal(1)
    assert timeline.wait_any([gate.at(2), download], 10) is download
    assert timeline.wait_all([download, *after], 10) and device.wait_idle() and ran == [1]


def test_a_download_that_is_not_submitted_yet(queue, buffer, sleepers):
    commands = queue.begin()
    download = commands.download(buffer)
    with pytest.raises(UsageError, match="no point yet"):
        queue.submit(wait=download)
    with pytest.raises(TimeoutError, match="has not been submitted"):
        download.result(0)

    async def main():
        asyncio.get_running_loop().call_later(0.01, queue.submit, commands)
        return await download

    (waiter,) = sleepers.start(download.result)
    assert asyncio.run(main()) == waiter.result(10) == b"original"


@pytest.mark.isolated
def test_waiting_alone_for_a_download_that_is_not_submitted(queue, buffer):
    commands = queue.begin()
    with pytest.raises(timeline.DeadlockError, match="has not been submitted"):
        commands.download(buffer).result()


@pytest.mark.parametrize("older", ["dropped", "kept"])
def test_an_older_download_does_not_overwrite_a_newer_result(device, buffer, older):
    staging, into = Staging(device.transfer, 16), bytearray(8)
    kept = [staging.download(buffer, into=into)][: older == "kept"]
    staging.upload(buffer, b"is newer")
    assert staging.download(buffer, into=into).result(10) is into
    for _ in range(20):
        staging.upload(buffer, bytes(8))
        staging.download(buffer).result(10)
    destroy_with_children(device)
    assert into == b"is newer" and all(each.result() == b"original" for each in kept)


@pytest.mark.parametrize("gated", ["itself", "its queue", "another queue"])
def test_a_download_behind_a_gate_that_closing_opened_raises(device, buffer, gate, gated):
    staging, into = Staging(device.transfer), bytearray(b"not used")
    before = staging.download(buffer)
    if gated == "itself":
        download = staging.download(buffer, into=into, wait=gate.at(1))
    else:
        (device.transfer if gated == "its queue" else device.compute).submit(wait=gate.at(1))
        download = staging.download(buffer, into=into)
    destroy_with_children(device)
    with pytest.raises(DestroyedObjectError, match="behind a gate"):
        download.result()
    assert before.result() == b"original" and into == b"not used"


def test_what_downloads_give_back_is_held_to_the_budget(device, buffer, monkeypatch):
    monkeypatch.setattr(chunks.Chunks, "budget", 2 << 20)
    staging, large = Staging(device.transfer), Buffer(device, 1 << 20)
    downloads = [staging.download(source) for source in (buffer, *[large] * 6)]
    assert device.transfer.wait_idle(10)
    calls = count_calls(device)
    del downloads
    for _ in range(3):
        assert staging.download(buffer).result(10) == b"original"
    assert calls["vkDestroyBuffer"] >= 4


def test_a_loop_of_round_trips_makes_no_staging_memory(device, queue):
    buffer = Buffer(device, 5000)

    def round_trip(number):
        commands = queue.begin()
        commands.upload(buffer, bytes([number]) * 5000)
        download = commands.download(buffer, 4)
        queue.submit(commands)
        return download.result()

    round_trip(0)
    calls = count_calls(device)
    assert [round_trip(n) for n in range(20)] == [bytes([n]) * 4 for n in range(20)]
    assert not calls["vkCreateBuffer"]


@pytest.mark.parametrize("offset, size", [(0, 4), (4, 4096), (0, 4100), (2, 4), (4, 3), (1, 1)])
def test_small_uploads_at_any_offset(device, queue, offset, size):
    buffer, commands = Buffer(device, 5000), queue.begin()
    data = np.arange(2 * size, dtype=np.uint32).astype(np.uint8)[::2]
    commands.upload(buffer, data, offset=offset)
    expected = (bytes(offset) + data.tobytes()).ljust(5000, b"\0")
    data[:] = 0
    download = commands.download(buffer)
    queue.submit(commands)
    assert download.result() == expected
