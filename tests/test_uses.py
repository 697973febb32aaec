"""Declared uses: what is ordered and what is not, command buffers, and lifetimes."""

import ctypes
import gc
import itertools
import warnings

import numpy as np
import pytest
import vulkan as vk
from helpers import NO_HOST_MEMORY, count_calls, failing, in_thread, live_handles, words
from raw_vulkan import COMPUTE, Raw, barriers, between, scrambled, submits

import timeline
from timeline import Buffer, DestroyedObjectError, Image, UsageError, UsageValueError, Use

READ, WRITE = Use.TRANSFER_READ, Use.TRANSFER_WRITE
RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM
CONFLICTS = {
    "read after write": (WRITE, READ),
    "write after read": (READ, WRITE),
    "write after write": (WRITE, WRITE),
}
conflicts = pytest.mark.parametrize(("first", "second"), CONFLICTS.values(), ids=CONFLICTS)


@pytest.fixture
def buffer(device):
    return Buffer(device, 64, zeroed=False, name="particles")


@pytest.fixture
def image(device):
    return Image(device, (4, 4), RGBA, zeroed=False, name="texture")


@pytest.fixture(params=["buffer", "image"])
def resource(request):
    return request.getfixturevalue(request.param)


def declaring(queue, resource, use):
    commands = queue.begin()
    commands.use(resource, use)
    return commands


def submit_use(queue, resource, use, **links):
    return queue.submit(declaring(queue, resource, use), **links)


def fill(commands, buffer, word):
    commands.use(buffer, WRITE)
    commands.vkCmdFillBuffer(buffer, 0, buffer.size, word)
    return commands


# Across queues


@conflicts
def test_a_conflict_across_queues_is_a_wait(two_queues, device, resource, first, second):
    one, other = two_queues
    earlier = submit_use(one, resource, first)
    one.submit()
    with submits(device) as seen:
        submit_use(other, resource, second)
    assert [submit.waits for submit in seen] == [[earlier]]


def test_two_readers_overlap(two_queues, resource, gate):
    one, other = two_queues
    submit_use(one, resource, READ)  # an image is in its layout from here on
    held = submit_use(one, resource, READ, wait=gate.at(1))
    assert submit_use(other, resource, READ).wait(10) and not held.reached


def test_a_writer_waits_for_the_readers_of_every_queue(two_queues, device, buffer):
    reads = {submit_use(queue, buffer, READ) for queue in device.queues[1:]}
    with submits(device) as seen:
        submit_use(device.graphics, buffer, WRITE)
    assert set(seen[0].waits) == reads


def test_a_read_that_changes_the_layout_waits_for_other_readers(two_queues, device, image):
    one, other = two_queues
    submit_use(one, image, Use.GRAPHICS_READ)  # this one changes the layout, too
    sampled = submit_use(one, image, Use.GRAPHICS_READ)
    with submits(device) as seen:
        copied = submit_use(other, image, READ)
        submit_use(one, image, READ)
    assert [submit.waits for submit in seen] == [[sampled], [copied]]


def test_unrelated_resources_add_no_wait(two_queues, device, buffer, image, gate):
    one, other = two_queues
    submit_use(one, buffer, WRITE, wait=gate.at(1))
    with submits(device) as seen:
        assert submit_use(other, [image, Buffer(device, 64)], WRITE).wait(10)
    assert seen[0].waits == []


def test_a_queue_waits_for_one_write_once(two_queues, device, buffer):
    one, other = two_queues
    written = submit_use(one, buffer, WRITE)
    with submits(device) as seen:
        for _ in range(3):
            submit_use(other, buffer, READ)
    assert [submit.waits for submit in seen] == [[written], [], []]


def test_the_order_is_that_of_submitting_and_not_of_recording(device, buffer, gate):
    reader = device.transfer.begin()
    download = reader.download(buffer)
    second = in_thread(fill, device.compute.begin(), buffer, 2).result(10)
    first = fill(device.graphics.begin(), buffer, 1)
    device.graphics.submit(first, wait=gate.at(1))
    in_thread(device.compute.submit, second).result(10)
    device.transfer.submit(reader)
    gate.signal(1)
    assert np.frombuffer(download.result(10), np.uint32).tolist() == [2] * 16


def test_threads_on_every_queue_share_a_buffer(device, buffer, gate):
    raw, start = Raw(device, gate), np.arange(16, dtype=np.uint32)
    timeline.Staging(device.transfer).upload(buffer, start)
    jobs = []
    for queue in (device.graphics, device.compute) * 2:
        raw.scramble(commands := declaring_often(queue, buffer), buffer)
        jobs.append(in_thread(lambda q, c: [q.submit(c) for _ in range(25)], queue, commands))
    for job in jobs:
        job.result(60)
    result = timeline.Staging(device.transfer).download(buffer).result(10)
    assert result == scrambled(start, 100).tobytes()


def declaring_often(queue, buffer):
    commands = queue.record()
    commands.use(buffer, Use.COMPUTE_WRITE)
    return commands


def test_explain_names_the_resource(two_queues, resource, gate):
    one, other = two_queues
    submit_use(one, resource, WRITE, wait=gate.at(1))
    explanation = submit_use(other, resource, READ).explain()
    assert f"waits for graphics 1 (because of {resource})" in explanation
    assert "'gate' 1" in explanation and resource.name in explanation


def test_explain_forgets_the_waits_of_a_failed_submit(two_queues, device, buffer, gate):
    one, other = two_queues
    written = submit_use(one, buffer, WRITE, wait=gate.at(1))
    with failing(device, "vkQueueSubmit2", NO_HOST_MEMORY):
        with pytest.raises(timeline.OutOfMemoryError):
            submit_use(other, buffer, READ)
    assert "because" not in other.submit(wait=written).explain()


def test_a_failed_submit_changes_no_resource(device, image):
    one, other = device.graphics, device.transfer
    refused = declaring(other, image, WRITE)
    with failing(device, "vkQueueSubmit2", NO_HOST_MEMORY):
        with pytest.raises(timeline.OutOfMemoryError):
            other.submit(refused)
    with submits(device) as seen, barriers(device) as recorded:
        submit_use(one, image, READ)
        other.submit(refused)
    assert seen[0].waits == []
    layouts = [layout[:2] for barrier in recorded for layout in barrier.layouts]
    assert layouts == [(0, READ.layout), (READ.layout, WRITE.layout)]


# Barriers


@conflicts
def test_a_conflict_inside_a_command_buffer_is_a_barrier(device, queue, buffer, first, second):
    with barriers(device) as seen:
        commands = declaring(queue, buffer, first)
        assert not seen
        commands.use(buffer, second)
    assert [barrier.memory for barrier in seen] == [between(first, second)]


@conflicts
@pytest.mark.parametrize("together", [False, True])
def test_a_conflict_on_one_queue_is_a_barrier_in_front(device, buffer, first, second, together):
    queue = device.graphics
    both = [declaring(queue, buffer, first), declaring(queue, buffer, second)]
    with barriers(device) as recorded, submits(device) as seen:
        for batch in [both] if together else [both[:1], both[1:]]:
            queue.submit(*batch)
    assert [barrier.memory for barrier in recorded] == [between(first, second)]
    assert sum(submit.command_buffers for submit in seen) == 3


def test_a_repeated_read_records_no_barrier(device, queue, resource, gate):
    commands = declaring(queue, resource, WRITE)
    commands.vkCmdSetEvent(Raw(device, gate).create("Event", vk.VkEventCreateInfo()), 1)
    commands.use(resource, READ)
    with barriers(device) as recorded, submits(device) as seen:
        commands.use(resource, READ)
        queue.submit(commands)
        del recorded[:], seen[:]  # an image's first transition
        commands = declaring(queue, resource, READ)
        commands.use(resource, READ)
        queue.submit(commands)
    assert not recorded and seen[0].command_buffers == 1


def test_a_read_of_another_kind_has_to_see_the_write_too(device, queue, buffer):
    with barriers(device) as seen:
        commands = declaring(queue, buffer, Use.COMPUTE_WRITE)
        vk.vkCmdSetLineWidth(commands, 1.0)  # any raw call may be the one that writes
        for use in (READ, READ, Use.VERTEX_READ, READ | Use.VERTEX_READ):
            commands.use(buffer, use)
        queue.submit(commands)
        submit_use(queue, buffer, Use.INDIRECT_READ)
        submit_use(queue, buffer, WRITE)
    reads = [READ, Use.VERTEX_READ, Use.INDIRECT_READ]
    everything = Use.COMPUTE_WRITE | READ | Use.VERTEX_READ | Use.INDIRECT_READ
    expected = [between(Use.COMPUTE_WRITE, read) for read in reads] + [between(everything, WRITE)]
    assert [barrier.memory for barrier in seen] == expected


def test_the_barrier_in_front_covers_every_first_read(device, queue, buffer):
    submit_use(queue, buffer, WRITE)
    with barriers(device) as seen:
        commands = declaring(queue, buffer, Use.VERTEX_READ)
        commands.use(buffer, Use.INDIRECT_READ)
        queue.submit(commands)
    assert [b.memory for b in seen] == [between(WRITE, Use.VERTEX_READ | Use.INDIRECT_READ)]


def test_several_resources_share_one_barrier(device, queue, buffer, image):
    other = Buffer(device, 64)
    commands = declaring(queue, [buffer, other, image, buffer], WRITE)
    with barriers(device) as seen:
        commands.use(
            [(buffer, Use.VERTEX_READ), (other, Use.COMPUTE_READ), (image, Use.GRAPHICS_READ)]
        )
    (barrier,) = seen
    assert barrier.memory == between(WRITE, Use.VERTEX_READ | Use.COMPUTE_READ)
    assert barrier.layouts == [(WRITE.layout, Use.GRAPHICS_READ.layout, (1, 0, 1, 0, 1))]


def test_many_resources_share_one_command_buffer_in_front(device, queue):
    many = [Buffer(device, 4) for _ in range(5)] + [Image(device, (1, 1), RGBA) for _ in range(5)]
    submit_use(queue, many, WRITE)
    with barriers(device) as recorded, submits(device) as seen:
        submit_use(queue, many, READ)
    assert len(recorded) == 1 and len(recorded[0].layouts) == 5 and seen[0].command_buffers == 2


def test_every_pair_of_uses_is_valid_on_every_queue(device, buffer):
    usage = vk.VK_IMAGE_USAGE_STORAGE_BIT | vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT
    depth = vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT
    resources = [
        Buffer(device, 4, mapped=True),
        Image(device, (1, 1), RGBA, usage=usage),
        Image(device, (1, 1), vk.VK_FORMAT_D16_UNORM, usage=depth),
    ]
    served = set()
    for queue, resource in itertools.product(device.queues, resources):
        commands = queue.begin()
        for use in itertools.chain(*itertools.product(Use, Use)):
            try:
                commands.use(resource, use)
                served.add(use)
            except UsageValueError as error:
                assert use.name in str(error)
        queue.submit(commands)
    assert set(Use) - served == {Use.DISCARD, Use.PRESENT}


# Errors


def test_a_use_that_the_queue_cannot_serve(two_queues, device, buffer):
    with pytest.raises(UsageValueError, match="transfer queue cannot serve COMPUTE_READ:"):
        device.transfer.begin().use(buffer, READ | Use.COMPUTE_READ)
    with pytest.raises(UsageValueError, match="compute queue cannot serve VERTEX_READ"):
        device.compute.begin().use([buffer], Use.VERTEX_READ)


@pytest.mark.parametrize(
    ("kind", "use", "message"),
    [
        ("buffer", Use.COLOR_ATTACHMENT, "'particles' cannot serve COLOR_ATTACHMENT: .* images"),
        ("buffer", Use.HOST_READ | READ, "cannot serve HOST_READ: .*mapped=True"),
        ("buffer", Use.DISCARD, "discard=True"),
        ("buffer", Use(0), "empty"),
        ("image", Use.VERTEX_READ, "'texture' cannot serve VERTEX_READ"),
        ("image", Use.COMPUTE_WRITE, "COMPUTE_WRITE: .*VK_IMAGE_USAGE_STORAGE_BIT"),
        ("image", Use.COLOR_ATTACHMENT, "VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT"),
        ("image", Use.PRESENT, "cannot serve PRESENT"),
        ("image", READ | Use.GRAPHICS_READ, r"TRANSFER_READ \| GRAPHICS_READ need different"),
    ],
)
def test_a_use_that_the_resource_cannot_serve(request, queue, kind, use, message):
    with pytest.raises(UsageValueError, match=message):
        queue.begin().use(request.getfixturevalue(kind), use)


def test_if_one_of_several_is_refused_none_is_declared(device, queue, buffer, image):
    commands = queue.begin()
    with pytest.raises(UsageValueError, match="VERTEX_READ"):
        commands.use([buffer, image], Use.VERTEX_READ)
    with barriers(device) as seen:
        commands.use(buffer, WRITE)
    assert not seen


def test_other_bad_arguments(new_device, device, queue, buffer, image):
    commands, dead = queue.begin(), Buffer(device, 4)
    dead.destroy()
    for error, attempt in (
        (TypeError, lambda: commands.use(buffer)),
        (TypeError, lambda: commands.use(buffer, 4)),
        (TypeError, lambda: commands.use(buffer.handle, READ)),
        (TypeError, lambda: commands.use([buffer, None], READ)),
        (TypeError, lambda: commands.use(queue, READ)),
        (TypeError, lambda: commands.use(image, READ, subresources=0)),
        (TypeError, lambda: commands.use({buffer: READ})),
        (ValueError, lambda: commands.use(buffer, READ, subresources=image.part())),
        (ValueError, lambda: commands.use([image], READ, subresources=image.part())),
        (UsageError, lambda: commands.use(Buffer(new_device(), 4), READ)),
        (DestroyedObjectError, lambda: commands.use(dead, READ)),
        (DestroyedObjectError, dead.wait),
    ):
        with pytest.raises(error) as caught:
            attempt()
        assert isinstance(caught.value, timeline.TimelineError)


def test_resources_may_come_from_a_generator_that_uploads(device, queue, buffer):
    def loaded():
        commands.upload(buffer, bytes(32))
        yield buffer

    commands, copy = declaring(queue, buffer, READ), Buffer(device, 64)
    commands.use(loaded(), READ)
    commands.upload(buffer, b"\7\0\0\0" * 8, offset=32)
    commands.use([(buffer, READ), (copy, WRITE)])
    commands.vkCmdCopyBuffer(buffer, copy, 1, [vk.VkBufferCopy(0, 0, 64)])
    queue.submit(commands)
    assert words(copy) == {0, 7}


# record()


def test_a_recording_is_submitted_many_times_also_while_pending(device, buffer, gate):
    staging, start = timeline.Staging(device.transfer), np.arange(16, dtype=np.uint32)
    Raw(device, gate).scramble(commands := declaring_often(device.compute, buffer), buffer)
    staging.upload(buffer, start, wait=gate.at(1))
    downloads = []
    for _ in range(3):
        device.compute.submit(commands, commands)
        downloads.append(staging.download(buffer))
    gate.signal(1)
    assert [d.result(10) for d in downloads] == [scrambled(start, n).tobytes() for n in (2, 4, 6)]


def test_its_first_submit_ends_a_recording(queue, buffer):
    commands = queue.record()
    with pytest.raises(UsageError, match=r"begin\(\)"):
        commands.download(buffer)
    queue.submit(commands)
    for attempt in (lambda: fill(commands, buffer, 1), lambda: commands.upload(buffer, b"a")):
        with pytest.raises(UsageError, match="ended by its first submit"):
            attempt()


@pytest.mark.parametrize("submitted", [False, True])
def test_a_recording_whose_resource_is_destroyed_raises(device, queue, resource, submitted):
    commands, other = queue.record(), Buffer(device, 4)
    commands.upload(resource, bytes(64))
    if submitted:
        queue.submit(commands).wait()
    resource.destroy()
    if not submitted:
        fill(commands, other, 1)  # still valid
    with pytest.raises(DestroyedObjectError, match=resource.name):
        queue.submit(commands)
    assert queue.last_point.value == submitted


def test_a_recording_keeps_what_the_program_has_dropped(device, queue, buffer):
    commands, source = queue.record(), Buffer(device, 64)
    commands.upload(source, b"\7\0\0\0" * 16)
    commands.use([(source, READ), (buffer, WRITE)])
    commands.vkCmdCopyBuffer(source, buffer, 1, [vk.VkBufferCopy(0, 0, 64)])
    del source
    device.wait_idle()
    for _ in range(2):
        queue.submit(fill(queue.begin(), buffer, 1))
        queue.submit(commands)
        assert words(buffer) == {7}


def test_an_empty_recording_that_is_dropped_outlives_its_submit(device, queue, gate):
    calls = count_calls(device)
    queue.submit(queue.record(), wait=gate.at(1))
    queue.submit(queue.begin())
    freed = calls["vkDestroyCommandPool"]
    gate.signal(1)
    assert device.wait_idle(10) and not freed


def test_what_recordings_keep_goes_with_the_last_of_them(device, queue):
    calls, first, second = count_calls(device), queue.record(), queue.record()
    dropped = Buffer(device, 4)
    first.use(dropped, READ)
    second.use(dropped, READ)
    del dropped
    for commands in (first, second):
        assert device.wait_idle() and not calls["vkDestroyBuffer"]
        queue.submit(commands)
        commands.destroy()
    assert device.wait_idle() and calls["vkDestroyBuffer"] == 1


def test_what_only_a_recording_keeps_lets_the_device_close(device, queue):
    (commands := queue.record()).upload(Buffer(device, 4), b"abcd")
    queue.submit(commands)
    device.destroy()
    with pytest.raises(DestroyedObjectError):
        queue.submit(commands)


def test_an_ended_recording_does_not_pin_newer_buffers(device, queue):
    calls, commands = count_calls(device), queue.record()
    assert commands.handle
    queue.submit(commands)
    with Buffer(device, 4) as newer:
        assert newer.handle
    assert device.wait_idle() and calls["vkDestroyBuffer"] == 1


def test_a_recording_whose_submit_failed_is_refused_after_a_destroy(device, queue, buffer):
    calls, commands = count_calls(device), queue.record()
    commands.use(buffer, WRITE)
    with failing(device, "vkQueueSubmit2", NO_HOST_MEMORY):
        with pytest.raises(timeline.OutOfMemoryError):
            queue.submit(commands)
    buffer.destroy()
    with pytest.raises(timeline.DestroyedObjectError):
        queue.submit(commands)
    commands.destroy()
    assert device.wait_idle() and calls["vkDestroyBuffer"] == 1


# commands.defer


def test_a_callback_follows_the_submit(device, queue, gate):
    ran, commands = [], queue.begin()
    commands.defer(lambda: ran.append(1))
    assert device.wait_idle() and not ran
    queue.submit(commands, wait=gate.at(1))
    assert not device.wait_idle(0) and not ran
    gate.signal(1)
    assert device.wait_idle() and device.wait_idle() and ran == [1]
    with pytest.raises(DestroyedObjectError):
        commands.defer(int)


@pytest.mark.parametrize("end", ["destroyed", "dropped", "closed"])
def test_a_callback_runs_when_its_command_buffer_is_discarded(device, queue, end):
    ran, commands = [], queue.begin()
    commands.defer(lambda: ran.append(1))
    if end == "destroyed":
        commands.destroy()
    if end == "dropped":
        del commands
    device.destroy() if end == "closed" else device.wait_idle()
    assert ran == [1]


def test_a_callback_survives_a_failed_submit(device, queue):
    ran, commands = [], queue.begin()
    commands.defer(lambda: ran.append(1))
    with failing(device, "vkQueueSubmit2", NO_HOST_MEMORY):
        with pytest.raises(timeline.OutOfMemoryError):
            queue.submit(commands)
    assert device.wait_idle() and not ran
    queue.submit(commands)
    assert device.wait_idle() and ran == [1]


def test_the_callback_of_a_recording_follows_its_end_and_its_last_submit(device, queue, gate):
    ran, commands = [], queue.record()
    commands.defer(lambda: ran.append(1))
    queue.submit(commands)
    assert device.wait_idle() and not ran
    queue.submit(commands, wait=gate.at(1))
    commands.destroy()
    assert not device.wait_idle(0) and not ran
    gate.signal(1)
    assert device.wait_idle() and ran == [1]


# Lifetimes


@pytest.mark.parametrize("end", ["destroyed", "dropped"])
@pytest.mark.parametrize("kind", ["Buffer", "Image"])
def test_a_resource_is_freed_after_its_own_last_use(device, gate, kind, end):
    calls, queue = count_calls(device), device.transfer
    resource = Buffer(device, 64) if kind == "Buffer" else Image(device, (4, 4), RGBA, zeroed=False)
    last_use = submit_use(queue, resource, WRITE, wait=gate.at(1))
    assert not resource.wait(0)
    unrelated = [each.submit(wait=gate.at(2)) for each in device.queues]
    unrelated_recording = queue.begin()
    assert unrelated_recording.handle
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if end == "destroyed":
            resource.destroy()
        del resource
        gc.collect()
    device.wait_idle(0)
    assert live_handles(calls)[kind] == 1 and not warned
    gate.signal(1)
    last_use.wait()
    device.wait_idle(0)
    assert kind not in live_handles(calls) and not any(point.reached for point in unrelated)


def test_a_resource_outlives_the_one_submit_of_a_command_buffer_that_has_it(device, queue):
    commands = queue.begin()
    with Buffer(device, 8) as short_lived:
        download = fill(commands, short_lived, 0x01010101).download(short_lived)
    device.wait_idle()
    queue.submit(commands)
    assert download.result(10) == b"\1" * 8


def test_wait_covers_its_uses_on_every_queue_and_nothing_else(device, resource, gate):
    assert resource.wait(0)
    submit_use(device.graphics, resource, READ)
    submit_use(device.transfer, resource, READ, wait=gate.at(1))
    device.graphics.submit(wait=gate.at(2))
    assert not resource.wait(0.01)
    gate.signal(1)
    assert resource.wait(10)


def test_wait_covers_raw_work_from_before_the_first_use(device, buffer, gate):
    commands = device.compute.begin()
    vk.vkCmdFillBuffer(commands, buffer, 0, 4, 1)
    device.compute.submit(commands, wait=gate.at(1))
    with device.graphics.begin() as discarded:
        discarded.use(buffer, READ)
    assert not buffer.wait(0.01)
    gate.signal(1)
    assert buffer.wait(10)


def test_wait_covers_all_work_if_raw_calls_may_use_it(device, buffer, gate):
    assert buffer.handle and buffer.wait(0)
    device.transfer.submit(wait=gate.at(1))
    assert not buffer.wait(0)


# commands.vkCmd*


@pytest.mark.parametrize("scalar", [np.uint32(7), np.float32(1.5), ctypes.c_float(1.5)], ids=repr)
def test_a_scalar_is_data_and_no_address(queue, buffer, scalar):
    (commands := queue.begin()).use(buffer, WRITE)
    commands.vkCmdUpdateBuffer(buffer, 0, 4, scalar)
    download = commands.download(buffer, 4)
    queue.submit(commands)
    assert download.result(10) == memoryview(scalar).tobytes()


def test_every_command_of_the_binding_is_a_method():
    typedefs, *_ = vk.ffi.list_types()
    names = {name.removeprefix("PFN_") for name in typedefs if name.startswith("PFN_vkCmd")}
    assert {"vkCmdDraw", "vkCmdDrawMeshTasksEXT", "vkCmdBeginRenderingKHR"} < names
    assert [name for name in names if not callable(getattr(timeline.CommandBuffer, name, 0))] == []


REGION = vk.VkBufferCopy(0, 0, 8)


@pytest.mark.parametrize(
    "regions",
    [REGION, [REGION], (REGION,), vk.ffi.addressof(REGION), vk.ffi.new("VkBufferCopy[]", [REGION])],
    ids=["struct", "list", "tuple", "pointer", "array"],
)
def test_structs_in_every_form(device, queue, buffer, regions):
    commands, source = queue.begin(), Buffer(device, 8)
    commands.upload(source, b"abcdefgh")
    commands.use([(source, READ), (buffer, WRITE)])
    commands.vkCmdCopyBuffer(source.handle, dstBuffer=buffer, regionCount=1, pRegions=regions)
    download = commands.download(buffer, 8)
    queue.submit(commands)
    assert download.result(10) == b"abcdefgh"


@pytest.mark.parametrize(
    "form", [bytes, bytearray, memoryview, vk.ffi.from_buffer, lambda b: np.frombuffer(b, "u4")]
)
def test_data_in_every_form(queue, buffer, form):
    commands = declaring(queue, buffer, WRITE)
    commands.vkCmdUpdateBuffer(buffer, np.int64(0), 8, form(b"abcdefgh"))
    download = commands.download(buffer, 8)
    queue.submit(commands)
    assert download.result(10) == b"abcdefgh"


def test_lists_of_handles_and_numbers_and_none(device, queue, buffer, gate):
    commands = declaring(queue, buffer, Use.VERTEX_READ)
    commands.vkCmdBindVertexBuffers(0, 2, [buffer, buffer.handle], [0, 16])
    commands.vkCmdBindVertexBuffers2(0, 1, [buffer], [0], None, None)
    commands.vkCmdSetBlendConstants([0.0, 0.25, 0.5, 1.0])
    commands.vkCmdSetLineWidth(1.0)
    commands.vkCmdSetDepthTestEnable(True)
    commands.upload(buffer, start := np.arange(16, dtype=np.uint32))
    commands.use(buffer, Use.COMPUTE_WRITE)
    layout = Raw(device, gate).bind_scramble(commands, buffer)
    commands.vkCmdPushConstants(layout, COMPUTE, 0, 8, vk.ffi.new("uint32_t[]", [16, 3]))
    commands.vkCmdDispatch(1, 1, 1)
    download = commands.download(buffer)
    queue.submit(commands)
    assert download.result(10) == scrambled(start, 3).tobytes()


def test_arguments_of_the_wrong_type_record_nothing(queue, buffer, image):
    commands = queue.begin()
    for attempt in (
        lambda: commands.vkCmdFillBuffer(buffer, 0, 4),
        lambda: commands.vkCmdFillBuffer(buffer, 0, 4, "one"),
        lambda: commands.vkCmdFillBuffer(image, 0, 4, 1),
        lambda: commands.vkCmdCopyBuffer(buffer, buffer, 1, vk.VkExtent2D()),
    ):
        with pytest.raises(TypeError):
            attempt()
    with pytest.raises(AttributeError):
        commands.vkCmdNoSuchThing()


def test_the_command_of_an_extension(new_device):
    device = new_device(extensions=["VK_KHR_copy_commands2"])
    commands, source, target = device.graphics.begin(), Buffer(device, 8), Buffer(device, 8)
    commands.upload(source, b"abcdefgh")
    commands.use([(source, READ), (target, WRITE)])
    regions = [vk.VkBufferCopy2(size=8)]
    info = vk.VkCopyBufferInfo2(srcBuffer=source, dstBuffer=target, pRegions=regions)
    commands.vkCmdCopyBuffer2KHR(info)
    download = commands.download(target)
    device.graphics.submit(commands)
    assert download.result(10) == b"abcdefgh"


def test_the_command_of_an_extension_that_is_not_enabled(queue):
    with pytest.raises(timeline.SetupError, match="vkCmdDrawMeshTasksEXT: enable its extension"):
        queue.begin().vkCmdDrawMeshTasksEXT(1, 1, 1)


@pytest.mark.parametrize("end", ["submitted", "destroyed", "closed"])
def test_a_stale_command_buffer_records_nothing(device, queue, end):
    commands = queue.begin()
    method = commands.vkCmdSetLineWidth
    method(1.0)
    ends = {"destroyed": commands.destroy, "closed": device.destroy}
    ends.get(end, lambda: queue.submit(commands))()
    with pytest.raises(DestroyedObjectError):
        method(1.0)


def test_a_destroyed_argument_raises(queue, buffer):
    commands = fill(queue.begin(), buffer, 1)
    buffer.destroy()
    with pytest.raises(DestroyedObjectError, match="particles"):
        commands.vkCmdFillBuffer(buffer, 0, 4, 1)
    with pytest.raises(DestroyedObjectError, match="particles"):
        commands.vkCmdBindVertexBuffers(0, 1, [buffer], [0])
