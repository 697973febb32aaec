"""Misuse raises before the driver is called, and leaves everything usable."""

from contextlib import suppress

import numpy as np
import pytest
import vulkan as vk
from helpers import count_calls

import timeline
from timeline import BinarySemaphore, Buffer, Fence, TimelineSemaphore, UsageError, Wait


@pytest.mark.parametrize("value", [0, 4, 5])
def test_a_signal_must_raise_the_counter(device, queue, value):
    semaphore = TimelineSemaphore(device, 5, name="s")
    with pytest.raises(ValueError, match=r"'s'.*at 5 already.*03258"):
        semaphore.signal(value)
    with pytest.raises(ValueError, match=r"'s'.*at 5 already.*03882"):
        queue.submit(signal=semaphore.at(value))
    assert semaphore.signal(6).reached


def test_signals_must_stay_in_order_with_pending_ones(device, queue, gate):
    semaphore = TimelineSemaphore(device, name="s")
    queue.submit(wait=gate.at(1), signal=semaphore.at(5))
    for value in (5, 6):
        with pytest.raises(UsageError, match=r"pending signal of 5 by graphics 1.*03259"):
            semaphore.signal(value)
    for value in (4, 5):
        with pytest.raises(UsageError, match="signals 5"):
            queue.submit(signal=semaphore.at(value))
    semaphore.signal(4)  # the gate makes sure that 5 comes later
    gate.signal(1)
    assert semaphore.at(5).wait(10)


def test_one_submit_signals_a_timeline_once(queue, gate):
    with pytest.raises(UsageError, match="twice"):
        queue.submit(signal=[gate.at(1), gate.at(2)])


def test_a_queues_timeline_is_its_own(queue):
    point = queue.submit()
    own = point.semaphore
    attempts = [own.reserve, own.destroy, lambda: own.signal(9), lambda: own.at(2)]
    attempts += [lambda: queue.submit(signal=point), lambda: timeline.TimelinePoint(own, 2)]
    for attempt in attempts:
        with pytest.raises(UsageError):
            attempt()
    assert queue.submit().wait(10)


@pytest.mark.parametrize(
    ("value", "error"),
    [(-1, ValueError), (2**64, ValueError), (1.0, TypeError), ("1", TypeError), (True, TypeError)],
)
def test_values_out_of_range(device, gate, value, error):
    for attempt in (gate.at, gate.signal, lambda v: TimelineSemaphore(device, v)):
        with pytest.raises(error) as caught:
            attempt(value)
        assert isinstance(caught.value, UsageError)
    assert gate.signal(np.uint64(3)).value == 3


def test_the_largest_difference(device, queue, gate):
    device._logical.schedule.max_difference = 1000
    for attempt in (
        lambda: gate.signal(1001),
        lambda: queue.submit(signal=gate.at(1001)),
        lambda: queue.submit(wait=gate.at(1001)),
    ):
        with pytest.raises(ValueError, match="maxTimelineSemaphoreValueDifference"):
            attempt()
    for value in (1000, 2000):
        queue.submit(signal=gate.at(value)).wait()
    with pytest.raises(ValueError, match="1995 away"):
        queue.submit(wait=gate.at(5))


def test_objects_of_another_device(device, queue, new_device):
    other = new_device()
    point, binary = TimelineSemaphore(other).at(1), BinarySemaphore(other)
    for attempt in (
        lambda: queue.submit(wait=point),
        lambda: queue.submit(wait=other.graphics.last_point),
        lambda: queue.submit(signal=point),
        lambda: queue.submit(wait=binary),
        lambda: queue.submit(signal=binary),
        lambda: queue.submit(fence=Fence(other)),
        lambda: queue.submit(other.graphics.begin()),
        lambda: device.defer(point, print),
        lambda: timeline.Staging(queue, 256).upload(Buffer(other, 4), b"1234"),
    ):
        with pytest.raises(UsageError, match="another device"):
            attempt()
    assert queue.submit().value == 1


def test_submits_of_the_wrong_type(device, queue, gate):
    fence, buffer, commands = Fence(device), Buffer(device, 4), queue.begin()
    calls = count_calls(device)
    junk = [
        None,
        0,
        7,
        "text",
        b"bytes",
        1.5,
        gate,
        buffer,
        buffer.handle,
        np.zeros(3),
        vk.ffi.NULL,
    ]
    attempts = [((item,), {}) for item in [*junk, [commands], gate.at(1), fence]]
    attempts += [((commands, item), {}) for item in junk]
    attempts += [((commands,), {k: item}) for k in ("wait", "signal") for item in [*junk, fence]]
    attempts += [((commands,), {"fence": item}) for item in [*junk[1:], gate.at(1)]]
    attempts += [((), {"wait": Wait(None, 1 << 16)}), ((), {"signal": Wait(gate.at(1), 1 << 16)})]
    for arguments, keywords in attempts:
        with pytest.raises(timeline.UsageTypeError):
            queue.submit(*arguments, **keywords)
    assert not calls["vkQueueSubmit2"] and queue.submit(commands).wait(10)


def test_other_arguments_of_the_wrong_type(device, queue, gate):
    for attempt in (
        lambda: TimelineSemaphore(queue),
        lambda: Fence(device.handle),
        lambda: BinarySemaphore(device, name=3),
        lambda: Buffer(device, 1.5),
        lambda: timeline.TimelinePoint(Fence(device), 1),
        lambda: timeline.Staging(device),
        lambda: timeline.wait_all(gate.at(1)),
        lambda: timeline.wait_any([gate]),
        lambda: gate.at(1).wait("1"),
        lambda: device.defer(gate.at(1), None),
        lambda: device.defer(gate, print),
        lambda: timeline.Device(extensions="VK_KHR_swapchain"),
        lambda: timeline.Device(instance=device),
        lambda: queue.begin().barrier("read", "write"),
    ):
        with pytest.raises(timeline.UsageTypeError):
            attempt()


@pytest.mark.parametrize("stages", [0, 1 << 13, 1 << 14, 1 << 60])
def test_stages_that_hold_nothing_back(queue, gate, stages):
    with pytest.raises(ValueError, match="stage"):
        queue.submit(wait=Wait(gate.at(0), stages))


@pytest.mark.parametrize(
    ("usage", "message"),
    [
        (0x200, r"needs Device\(extensions=\['VK_EXT_conditional_rendering'\]\)"),
        (1 << 30 | 4, "the bits 0x40000000,"),
        (-1, "usage must be between"),
    ],
)
def test_buffer_usage_that_is_unknown_or_not_enabled(device, usage, message):
    calls = count_calls(device)
    with pytest.raises(timeline.UsageValueError, match=message):
        Buffer(device, 16, usage=usage)
    assert not calls


def test_each_buffer_usage_bit_is_refused_or_valid(device):
    accepted = 0
    for bit in range(32):
        with suppress(timeline.UsageValueError):
            Buffer(device, 16, usage=1 << bit).destroy()
            accepted |= 1 << bit
    assert accepted == 0x201FF  # those of Vulkan 1.0, and device addresses


def test_buffer_usage_of_an_extension_that_is_enabled(new_device):
    try:
        device = new_device(extensions=["VK_EXT_conditional_rendering"])
    except timeline.SetupError as lack:
        pytest.skip(str(lack))
    assert Buffer(device, 16, usage=0x200).size == 16


BAD_NAME = "\udc80"  # as os.listdir gives for a byte that is not UTF-8
RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM


def refuses_the_name(make, *arguments, **keywords):
    with pytest.raises(timeline.UsageValueError, match="cannot be encoded as UTF-8"):
        make(*arguments, **keywords, name=BAD_NAME)


def test_a_constructor_that_refuses_its_name_leaves_nothing(instance, device, queue):
    with Buffer(device, 16) as buffer, timeline.Image(device, (4, 4), RGBA) as image:
        handle, calls = buffer.handle, count_calls(device)
        for kind in (TimelineSemaphore, BinarySemaphore, Fence):
            refuses_the_name(kind, device)
        refuses_the_name(Buffer, device, 16)
        refuses_the_name(Buffer, device, 16, mapped=True)
        refuses_the_name(Buffer.adopt, device, handle, 16)
        refuses_the_name(timeline.Image, device, (4, 4), RGBA)
        refuses_the_name(timeline.Image.adopt, device, image.handle, (4, 4), RGBA)
        refuses_the_name(timeline.Staging, queue)
        assert not calls
    device.destroy()  # it would raise over a live child


def test_a_device_that_refuses_its_name_leaves_nothing():
    refuses_the_name(timeline.Instance)
    refuses_the_name(timeline.Device)
    with timeline.Instance(validation=True) as instance:
        refuses_the_name(timeline.Device, instance)
        with timeline.Device(instance) as device:
            handles = instance, device.physical_device, device.handle
            queue = device.graphics.handle, device.graphics.family
            refuses_the_name(timeline.Device.adopt, *handles, graphics=queue)


def test_an_import_that_refuses_its_name_leaves_nothing(exporting_device):
    with TimelineSemaphore(exporting_device, exportable=True) as ours, ours.export() as exported:
        calls = count_calls(exporting_device)
        refuses_the_name(TimelineSemaphore.from_export, exporting_device, exported)
        assert not calls


@pytest.mark.window
def test_presenting_objects_that_refuse_their_names_leave_nothing(glfw, window):
    if not hasattr(glfw, "get_x11_window"):
        pytest.skip("needs X11")

    def size():
        return 64, 48

    with timeline.Instance(validation=True) as instance:
        refuses_the_name(timeline.Surface.from_glfw, instance, window)
        native = glfw.get_x11_window(window)
        refuses_the_name(timeline.Surface.from_native, instance, "x11", native, size)
        with timeline.Surface.from_glfw(instance, window) as surface:
            refuses_the_name(timeline.Surface, instance, surface.handle, size)
            with timeline.Device(surface=surface) as device:
                refuses_the_name(timeline.Swapchain, device, surface)
                timeline.Swapchain(device, surface).destroy()


def test_a_name_that_is_refused_leaves_the_old_one(device, queue, gate):
    objects = [device, queue, gate, queue.begin(), Buffer(device, 4), Fence(device)]
    objects += [timeline.Image(device, (4, 4), RGBA), timeline.Staging(queue)]
    for each in objects:
        each.name = "né"
        with pytest.raises(timeline.UsageValueError, match="cannot be encoded as UTF-8"):
            each.name = BAD_NAME
        assert each.name == "né"
