"""What changes once the program has had a resource's handle: its order, and its lifetime."""

import gc
import inspect
import threading
import warnings
from concurrent import futures

import pytest
import vulkan as vk
from helpers import NO_DEVICE_MEMORY, count_calls, failing, in_thread, intercepted
from raw_vulkan import Raw, barriers, submits
from recorded import DST, RGBA, SRC, as_words, buffer_image_copy, clear, contents, result, submit

import timeline
from timeline import Buffer, Image, Use
from timeline._tracking.pins import Pins


def raw_fill(queue, buffer, word, **links):
    return submit(queue, lambda c: vk.vkCmdFillBuffer(c, buffer, 0, buffer.size, word), **links)


def upload(queue, buffer, **links):
    return submit(queue, lambda commands: commands.upload(buffer, bytes(buffer.size)), **links)


def declare(queue, resource, use=Use.TRANSFER_READ, **links):
    return submit(queue, lambda commands: commands.use(resource, use), **links)


def settle(device):
    """Let the work finish, and have what is due freed."""
    device.wait_idle()
    device.graphics.submit().wait()


# Lifetimes


@pytest.mark.parametrize("declared", [False, True])
def test_a_dropped_buffer_that_was_never_raw_is_freed(device, queue, declared):
    calls, buffer = count_calls(device), Buffer(device, 4)
    commands = queue.begin()
    commands.vkCmdFillBuffer(buffer, 0, 4, 1)
    if declared:
        commands.use(buffer, Use.TRANSFER_READ)
    del buffer
    settle(device)
    assert not calls["vkDestroyBuffer"]
    queue.submit(commands)
    settle(device)
    assert calls["vkDestroyBuffer"] == 1


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    "expose",
    [
        lambda image: image.view,
        lambda image: image.handle,
        lambda image: vk.VkImageMemoryBarrier(image=image),
    ],
)
def test_a_dropped_raw_image_stays(device, queue, expose, declared):
    calls, image = count_calls(device), Image(device, (1, 1), RGBA, name="texture")
    if declared:
        submit(queue, lambda commands: commands.upload(image, b"AAAA"))  # noqa: F821
        declare(queue, image, Use.GRAPHICS_READ)
    expose(image)
    with pytest.warns(ResourceWarning, match="'texture'.*without destroy"):
        del image
        gc.collect()
    settle(device)
    assert not calls["vkDestroyImage"] and not calls["vkDestroyImageView"]
    device.destroy()
    assert calls["vkDestroyImage"] == 1


@pytest.mark.parametrize("raw", [False, True])
def test_only_a_raw_buffer_outlives_unrelated_work(device, queue, gate, raw):
    calls, buffer = count_calls(device), Buffer(device, 4)
    declare(queue, buffer).wait()
    if raw:
        assert buffer.handle
    queue.submit(wait=gate.at(1))
    buffer.destroy()
    assert not device.wait_idle(0)  # it gives up the spare buffers
    assert calls["vkDestroyBuffer"] == (not raw)
    gate.signal(1)
    settle(device)
    assert calls["vkDestroyBuffer"] == 1


@pytest.mark.parametrize("raw", [False, True])
def test_a_texture_outlives_the_open_command_buffer_that_reads_it(device, queue, raw):
    def load(data):
        image, commands = Image(device, (1, 1), RGBA), queue.begin()
        commands.upload(image, data)
        commands.use(image, Use.TRANSFER_READ)
        queue.submit(commands).wait()
        return image

    texture, out, commands = load(b"AAAA"), Buffer(device, 4), queue.begin()
    commands.use(out, Use.TRANSFER_WRITE)
    source = texture.handle if raw else texture
    commands.vkCmdCopyImageToBuffer(source, SRC, out, 1, [buffer_image_copy(1, 1)])
    texture.destroy()
    with load(b"BBBB"):
        assert result(queue, commands, out) == b"AAAA"


@pytest.mark.parametrize("declared", [False, True])
def test_an_ended_recording_pins_only_what_was_never_declared(device, queue, declared):
    calls, buffer, commands = count_calls(device), Buffer(device, 4), queue.record()
    if declared:
        commands.use(buffer, Use.TRANSFER_WRITE)
    vk.vkCmdFillBuffer(commands, buffer, 0, 4, 1)
    queue.submit(commands)
    buffer.destroy()
    settle(device)
    assert calls["vkDestroyBuffer"] == declared
    commands.destroy()
    settle(device)
    assert calls["vkDestroyBuffer"] == 1


def test_live_recordings_add_no_work_to_a_submit_or_a_destroy(device, queue, monkeypatch):
    kept, looks = [queue.record() for _ in range(50)], []
    for commands in kept:
        commands.defer(lambda: None)
        queue.submit(commands)
    settle(device)
    monkeypatch.setattr(Pins, "hold", lambda *_: looks.append(1))
    queue.submit(queue.begin())
    with Buffer(device, 4), Buffer(device, 4) as raw:
        assert raw.handle
    assert not looks


def leak(device, size, name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        assert Buffer(device, size, name=name).handle
    settle(device)


def test_the_log_says_once_that_much_has_leaked(device, caplog):
    leak(device, 24 << 20, "small")
    assert not caplog.messages
    leak(device, 40 << 20, "large")
    leak(device, 1 << 20, "later")
    [message] = caplog.messages
    assert "64 MiB" in message and "'large'" in message and "destroy()" in message


def test_running_out_of_memory_names_the_leaks(device):
    leak(device, 20 << 20, "forgotten")
    refusing = intercepted(device, "vkAllocateMemory", lambda *_: NO_DEVICE_MEMORY)
    with refusing, pytest.raises(timeline.OutOfMemoryError, match=r"20 MiB.*'forgotten'"):
        Buffer(device, 20 << 20)


def test_closing_takes_resources_along(instance):
    with timeline.Device(instance) as device:
        held = Buffer(device, 4), Image(device, (1, 1), RGBA), Buffer(device, 4, mapped=True)
        staging = timeline.Staging(device.graphics)
        staging.upload(held[0], bytes(4))
        assert held[1].view
    for resource in held:
        with pytest.raises(timeline.DestroyedObjectError):
            resource.wait()
    staging.destroy()


def test_closing_is_still_refused_for_a_semaphore(device, gate):
    buffer = Buffer(device, 4)
    with pytest.raises(timeline.LiveChildrenError, match="'gate'"):
        device.destroy()
    assert contents(device.graphics, buffer) == bytes(4)


def test_closing_does_not_wait_for_a_thread_that_records_on_another_device(device, new_device):
    idle, buffer, inside, leave = (
        new_device(),
        Buffer(device, 4),
        threading.Event(),
        threading.Event(),
    )

    def stay(real, *arguments):
        inside.set()
        assert leave.wait(60)
        real(*arguments)

    with intercepted(device, "vkCmdCopyBuffer", stay):
        worker = in_thread(upload, device.graphics, buffer)
        assert inside.wait(60)
        idle.destroy()
        assert not worker.done()
        leave.set()
        worker.result(60)


# Order


@pytest.mark.parametrize("raw", [False, True])
def test_only_an_upload_to_a_raw_buffer_follows_unrelated_work(device, two_queues, raw):
    (first, second), buffer = two_queues, Buffer(device, 4)
    if raw:
        assert buffer.handle
    frame = first.submit()
    with submits(device) as seen:
        uploaded = upload(second, buffer)
        first.submit()
    assert [each.waits for each in seen] == ([[frame], [uploaded]] if raw else [[], []])


@pytest.mark.parametrize("waits_given", [False, True])
def test_raw_work_follows_an_upload_from_before_the_buffer_was_raw(
    device, two_queues, gate, waits_given
):
    (first, second), buffer = two_queues, Buffer(device, 4)
    uploaded = upload(second, buffer, **({"wait": gate.at(0)} if waits_given else {}))
    assert buffer.handle
    with submits(device) as seen:
        first.submit(first.begin())
    assert seen[0].waits == ([] if waits_given else [uploaded])


@pytest.mark.parametrize("zeroed", [False, True])
def test_a_buffer_that_becomes_raw_while_its_upload_is_in_the_driver(device, two_queues, zeroed):
    (first, second), buffer = two_queues, Buffer(device, 4, zeroed=zeroed)

    def expose(real, *arguments):
        """A buffer that may still need its zeros waits for the outcome of the submit."""
        handles.append(in_thread(lambda: buffer.handle))
        assert futures.wait(handles, 0.05 if zeroed else 60).done or zeroed
        return real(*arguments)

    handles = []
    with intercepted(device, "vkQueueSubmit2", expose):
        uploaded = upload(second, buffer)
    assert handles[0].result(60)
    with submits(device) as seen:
        raw_fill(first, buffer, 7)
    assert seen[0].waits == [uploaded]


def test_the_first_declaration_follows_raw_work_and_so_does_a_later_read(device, two_queues, gate):
    buffer = Buffer(device, 4)
    written = raw_fill(device.compute, buffer, 7, wait=gate.at(1))
    with submits(device) as seen:
        declare(device.graphics, buffer)
    assert seen[0].waits == [written]
    commands = device.transfer.begin()
    download = commands.download(buffer)
    assert not device.transfer.submit(commands).wait(0.05)
    gate.signal(1)
    assert as_words(download.result(30)) == [7]


@pytest.mark.parametrize("fate", ["submitted", "open", "discarded", "refused", "failed"])
def test_a_buffer_counts_as_declared_from_the_submit(device, two_queues, gate, fate):
    (first, second), buffer = two_queues, Buffer(device, 4)
    assert buffer.handle
    commands = second.begin()
    commands.use(buffer, Use.TRANSFER_READ)
    if fate == "submitted":
        second.submit(commands)
    elif fate == "discarded":
        commands.destroy()
    elif fate == "refused":
        with pytest.raises(timeline.UsageError):
            second.submit(commands, wait=gate.at(1), signal=gate.at(1))
    elif fate == "failed":
        with (
            failing(device, "vkQueueSubmit2", NO_DEVICE_MEMORY),
            pytest.raises(timeline.OutOfMemoryError),
        ):
            second.submit(commands)
    unrelated = first.submit()
    with submits(device) as seen:
        upload(second, buffer)
    assert seen[0].waits == ([] if fate == "submitted" else [unrelated])


def test_an_image_that_was_raw_before_its_first_use_is_left_to_the_program(device, queue):
    image, out, commands = Image(device, (1, 1), RGBA), Buffer(device, 4), queue.begin()
    commands.barrier(Use.DISCARD, Use.TRANSFER_WRITE, image=image.handle)
    with barriers(device) as seen:
        clear(commands, image, 5)
        commands.barrier(Use.TRANSFER_WRITE, Use.TRANSFER_READ, image=image.handle)
        commands.vkCmdCopyImageToBuffer(image, SRC, out, 1, [buffer_image_copy(1, 1)])
    assert [layout[:2] for each in seen for layout in each.layouts] == [(DST, SRC)]
    assert as_words(result(queue, commands, out)) == [5]


def test_a_gate_that_asks_for_the_opposite_order_names_the_resource(device, two_queues, gate):
    (first, second), buffer = two_queues, Buffer(device, 4, name="shared")
    submit(first, lambda commands: commands.vkCmdFillBuffer(buffer, 0, 4, 1), wait=gate.at(1))
    with pytest.raises(timeline.DeadlockError, match="'shared'"):
        submit(
            second, lambda commands: commands.vkCmdFillBuffer(buffer, 0, 4, 2), signal=gate.at(1)
        )
    gate.signal(1)
    assert as_words(contents(second, buffer)) == [1]


def test_a_refused_submit_moves_no_ownership(device, two_queues, gate):
    first, second = two_queues
    buffer = Buffer.adopt(device, Raw(device, gate).buffer(16), 16, queue=second)
    second.submit(wait=gate.at(1))
    with submits(device) as seen, pytest.raises(timeline.DeadlockError):
        declare(first, buffer, signal=gate.at(1))
    gate.signal(1)
    assert not seen


def test_a_debugger_that_lists_attributes_makes_nothing_raw(device, queue):
    image, commands = timeline.Image(device, (1, 1), vk.VK_FORMAT_R8_UINT), queue.begin()
    listed = [device, queue, image, Buffer(device, 4), timeline.Fence(device)]
    for each in (*listed, commands):
        assert "name" in dict(inspect.getmembers(each))
    assert not any(each._inner.raw for each in listed) and not commands._inner.escaped
