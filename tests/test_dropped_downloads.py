"""A download that the program drops fills its array before any wait that covers it returns."""

import asyncio
import gc
import threading
from concurrent import futures
from contextlib import suppress
from itertools import permutations

import numpy as np
import pytest
import trio
import vulkan as vk
from helpers import (
    LOST,
    NO_HOST_MEMORY,
    destroy_with_children,
    eventually,
    failing,
    in_thread,
    intercepted,
)

import timeline
from timeline import Buffer, Staging
from timeline._memory import chunks, host

LARGE = 1 << 19
SMALL_AND_LARGE = pytest.mark.parametrize("size", [16, LARGE])


def fill_and_download(queue, into, byte=7, buffer=None, **links):
    """Returns the point and the download."""
    buffer, commands = buffer or Buffer(queue.device, len(into)), queue.begin()
    commands.vkCmdFillBuffer(buffer, 0, len(into), byte * 0x01010101)
    download = commands.download(buffer, into=into)
    return queue.submit(commands, **links), download


class Submitted:
    """A download on the transfer queue, and all that the program can wait for after it."""

    def __init__(self, device, size):
        self.device, self.into = device, bytearray(size)
        self.buffer, self.fence = Buffer(device, size, mapped=True), timeline.Fence(device)
        self.binary = timeline.BinarySemaphore(device)
        self.signal = timeline.TimelineSemaphore(device).at(1)

    def submit(self, **links):
        links |= {"signal": [self.signal, self.binary], "fence": self.fence}
        self.point, _ = fill_and_download(self.device.transfer, self.into, 7, self.buffer, **links)

    def after(self, wait):
        return self.device.compute.submit(wait=wait)

    def map(self):
        with self.buffer.map():
            pass

    def callback(self):
        seen = []
        self.device.defer(self.point, lambda: seen.append(bytes(self.into)))
        eventually(lambda: self.device.graphics.begin() and seen)
        assert seen[0] == b"\7" * len(self.into)

    async def await_point(self):
        await self.point


WAITS = {
    "point": lambda s: s.point.wait(),
    "timeout": lambda s: s.point.wait(30),
    "reached": lambda s: eventually(lambda: s.point.reached),
    "later point": lambda s: s.device.transfer.submit().wait(),
    "other queue": lambda s: s.after(s.point).wait(),
    "signal": lambda s: s.signal.wait(),
    "after the signal": lambda s: s.after(s.signal).wait(),
    "after the binary": lambda s: s.after(s.binary).wait(),
    "value": lambda s: eventually(lambda: s.signal.semaphore.value),
    "fence": lambda s: s.fence.wait(),
    "signaled": lambda s: eventually(lambda: s.fence.signaled),
    "all": lambda s: timeline.wait_all([s.point]),
    "any": lambda s: timeline.wait_any([s.signal.semaphore.at(2), s.point]),
    "future": lambda s: s.point.future().result(30),
    "asyncio": lambda s: asyncio.run(s.await_point()),
    "trio": lambda s: trio.run(s.await_point),
    "buffer": lambda s: s.buffer.wait(),
    "map": Submitted.map,
    "download": lambda s: Staging(s.device.transfer).download(s.buffer).result(),
    "queue": lambda s: s.device.transfer.wait_idle(),
    "device": lambda s: s.device.wait_idle(),
    "callback": Submitted.callback,
    "closing": lambda s: destroy_with_children(s.device),
}


@SMALL_AND_LARGE
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_each_wait_fills_the_array(device, size, wait):
    submitted = Submitted(device, size)
    submitted.submit()
    wait(submitted)
    assert submitted.into == b"\7" * size


@pytest.mark.parametrize("wait", ["point", "signal", "fence", "any", "future", "asyncio", "map"])
def test_a_wait_that_began_before_the_copy(device, gate, wait):
    submitted = Submitted(device, 16)
    submitted.submit(wait=gate.at(1))
    assert not submitted.point.wait(0) and not any(submitted.into)
    threading.Timer(0.02, gate.signal, [1]).start()
    WAITS[wait](submitted)
    assert submitted.into == b"\7" * 16


@pytest.mark.parametrize("wait", ["signal", "after the signal", "after the binary"])
def test_a_signal_that_comes_ahead_of_the_submits_point(device, two_queues, gate, wait):
    """The queue's own signal is in a second batch. Here that batch is late."""

    def hold_second_batch(real, queue, count, infos, fence):
        infos[1].waitSemaphoreInfoCount, infos[1].pWaitSemaphoreInfos = 1, vk.ffi.addressof(late)
        try:
            return real(queue, count, infos, fence)
        finally:
            infos[1].waitSemaphoreInfoCount = 0

    stages = vk.VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT
    late = vk.VkSemaphoreSubmitInfo(semaphore=gate, value=1, stageMask=stages)
    submitted = Submitted(device, 16)
    with intercepted(device, "vkQueueSubmit2", hold_second_batch):
        submitted.submit()
    (opener := threading.Timer(0.1, gate.signal, [1])).start()
    WAITS[wait](submitted)
    found = bytes(submitted.into)
    opener.join()
    assert found == b"\7" * 16


@SMALL_AND_LARGE
@pytest.mark.parametrize("wait", ["point", "buffer", "device"])
def test_a_download_of_a_staging(device, either_path, size, wait):
    staging, buffer, into = Staging(device.transfer), Buffer(device, size), bytearray(size)
    staging.upload(buffer, b"a" * size, wait=())
    staging.download(buffer).result()
    point = staging.download(buffer, into=into).point
    staging.upload(buffer, b"b" * size)
    {"point": point.wait, "buffer": buffer.wait, "device": device.wait_idle}[wait]()
    assert into == b"a" * size


def test_an_image_and_a_view_that_has_been_released(device, queue):
    image, array = timeline.Image(device, (2, 2), vk.VK_FORMAT_R8_UINT), np.zeros((2, 2), "u1")
    commands = queue.begin()
    commands.upload(image, b"\1\2\3\4")
    with memoryview(array) as view:
        commands.download(image, into=view)
    queue.submit(commands).wait()
    assert array.tolist() == [[1, 2], [3, 4]]


@SMALL_AND_LARGE
def test_a_kept_download_fills_its_array_only_when_collected_or_dropped(device, queue, size):
    collected, dropped = bytearray(size), bytearray(size)
    downloads = [fill_and_download(queue, into)[1] for into in (collected, dropped)]
    assert timeline.wait_all(downloads) and device.wait_idle()
    assert not any(collected) and not any(dropped)
    assert downloads[0].result() == b"\7" * size
    collected[:] = bytes(size)
    downloads.clear()
    assert dropped == b"\7" * size and device.wait_idle() and not any(collected)
    dropped.clear()  # nothing has a view of it any more


@SMALL_AND_LARGE
def test_a_download_that_is_dropped_after_its_device(device, queue, size):
    _, download = fill_and_download(queue, into := bytearray(size))
    device.destroy()
    assert not any(into)
    del download
    assert into == b"\7" * size


@pytest.mark.parametrize("collect_last", [True, False])
def test_the_last_submitted_download_wins_in_any_order_of_drops(device, collect_last):
    spans = [slice(0, 16), slice(4, 12), slice(8, 20)]
    for order in permutations(range(3)):
        into, queues = np.zeros(24, np.uint8), [device.transfer, device.compute, device.graphics]
        kept = {i: fill_and_download(queues[i], into[spans[i]], i + 1)[1] for i in range(3)}
        device.wait_idle()
        if collect_last:
            kept[2].result()
        for index in order:
            del kept[index]
        assert into.tolist() == [1] * 4 + [2] * 4 + [3] * 12 + [0] * 4


def test_a_slow_queue_does_not_put_old_data_over_new(device, two_queues, gate):
    slow, quick = two_queues
    into = bytearray(16)
    fill_and_download(slow, into, 1, wait=gate.at(1))
    assert fill_and_download(quick, into, 2)[0].wait() and into == b"\2" * 16
    gate.signal(1)
    assert device.wait_idle() and into == b"\2" * 16


@pytest.mark.parametrize("end", ["timeout", "cancelled", "interrupted"])
def test_only_a_collection_that_is_broken_off_gives_the_array_up(device, queue, gate, end):
    def interrupt(*_):
        raise KeyboardInterrupt

    async def cancel(download):
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(download, 0.01)

    _, download = fill_and_download(queue, into := bytearray(16), wait=gate.at(1))
    if end == "timeout":
        assert not download.wait(0.01)
    elif end == "cancelled":
        asyncio.run(cancel(download))
    else:
        with intercepted(device, "vkWaitSemaphores", interrupt), suppress(KeyboardInterrupt):
            download.result()
    del download
    gc.collect()
    gate.signal(1)
    assert device.wait_idle() and into == bytes([7 * (end == "timeout")]) * 16


@pytest.mark.parametrize("end", ["discarded", "refused", "forced"])
def test_a_download_that_did_not_run_as_asked_fills_nothing(device, queue, gate, end):
    into, commands = bytearray(b"mine"), queue.begin()
    commands.download(Buffer(device, 4), into=into)
    if end == "refused":
        with failing(device, "vkQueueSubmit2", NO_HOST_MEMORY), suppress(timeline.OutOfMemoryError):
            queue.submit(commands)
        assert queue.submit().wait() and into == b"mine"
    if end == "forced":
        queue.submit(commands, wait=gate.at(1))
    commands.destroy()
    destroy_with_children(device)
    assert into == b"mine"
    into.clear()


def test_a_submit_that_is_made_again_fills_the_array(device, queue):
    into, commands = bytearray(b"mine"), queue.begin()
    commands.download(Buffer(device, 4), into=into)
    with failing(device, "vkQueueSubmit2", NO_HOST_MEMORY), suppress(timeline.OutOfMemoryError):
        queue.submit(commands)
    assert queue.submit(commands).wait() and into == bytes(4)


@pytest.mark.isolated
def test_a_lost_device_fills_nothing(device, queue):
    fill_and_download(queue, into := bytearray(16))
    with failing(device, "vkWaitSemaphores", LOST), pytest.raises(timeline.DeviceLostError):
        queue.last_point.wait()
    device.destroy()
    assert not any(into)


def test_a_wait_does_not_return_while_another_thread_fills(device, queue, monkeypatch):
    def copy(*arguments):
        monkeypatch.undo()
        rivals.append(in_thread(lambda: point.wait() and bytes(into)))
        futures.wait(rivals, 0.1)
        real(*arguments)

    rivals, real = [], host.copy
    point = fill_and_download(queue, into := bytearray(16))[0]
    monkeypatch.setattr(host, "copy", copy)
    assert point.wait() and rivals[0].result(30) == b"\7" * 16


def test_a_loop_that_never_waits_stays_within_the_staging_budget(device, queue, monkeypatch):
    monkeypatch.setattr(chunks.Chunks, "budget", 8 * LARGE)
    buffer, arrays = Buffer(device, LARGE), np.zeros((100, LARGE), np.uint8)
    for byte, into in enumerate(arrays):
        fill_and_download(queue, into, byte, buffer)
    assert device._logical.add_on(chunks.Chunks).size <= 10 * LARGE
    assert queue.wait_idle() and (arrays == np.arange(100)[:, None]).all()


@SMALL_AND_LARGE
def test_staging_memory_that_is_lent_again_before_the_wait(device, queue, size):
    others = [queue.begin() for _ in range(3)]
    point = fill_and_download(queue, into := bytearray(size))[0]
    queue._timeline.reaches(point.value, 30 * 10**9)
    buffer = Buffer(device, size)
    for commands in others:
        commands.upload(buffer, b"b" * size)
    assert point.wait() and into == b"\7" * size


def test_the_drop_of_a_collected_download_leaves_a_newer_download_its_bytes(device, queue):
    def download_of(byte):
        commands = queue.begin()
        commands.vkCmdFillBuffer(buffer, 0, 16, byte * 0x01010101)
        download = commands.download(buffer)
        assert queue.submit(commands).wait()
        return download

    buffer = Buffer(device, 16)
    point, collected = fill_and_download(queue, bytearray(16), buffer=buffer)
    assert point.wait()
    # Without the GIL, weak references that another thread has made can outlast their last use.
    alarms = collected._destination.alarms
    assert alarms and collected.result() == b"\7" * 16
    newer = [download_of(1)]  # in the same staging memory
    del collected
    newer += [download_of(byte) for byte in (2, 3)]
    assert [each.result() for each in newer] == [bytes([byte]) * 16 for byte in (1, 2, 3)]


@pytest.mark.isolated
def test_ctrl_c_in_the_copy_of_a_drop_is_not_lost(device, queue, ctrl_c, monkeypatch):
    def copy(*arguments):
        monkeypatch.setattr(host, "copy", real)
        ctrl_c()

    real = host.copy
    point, download = fill_and_download(queue, into := bytearray(16))
    point.wait()
    monkeypatch.setattr(timeline._sync.uncollected, "CTRL_C_AGAIN_AFTER", 0.5)
    monkeypatch.setattr(host, "copy", copy)
    with pytest.raises(KeyboardInterrupt):
        del download
        eventually(bool)
    assert into == b"\7" * 16


def test_a_callback_outlasts_ctrl_c_in_the_copy_before_it(device, queue, monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    seen, into = [], bytearray(16)
    device.defer([], lambda: seen.append(bytes(into)))
    monkeypatch.setattr(device._logical.callbacks, "_before_each", interrupt)
    with pytest.raises(KeyboardInterrupt):
        device.wait_idle()
    assert not seen and device.wait_idle() and len(seen) == 1
