"""The frame loop on a real window, with the results of acquire and present scripted."""

import signal
import time
from contextlib import contextmanager

import pytest
import vulkan as vk
from helpers import (
    LOST,
    NO_HOST_MEMORY,
    OUT_OF_DATE,
    SUBOPTIMAL,
    SURFACE_LOST,
    TIMEOUT,
    count_calls,
    failing,
    intercepted,
    layer_version,
    live_handles,
)

import timeline
from timeline import DeadlockError, Swapchain, UsageError

pytestmark = [pytest.mark.once, pytest.mark.window]
ACQUIRE, PRESENT = "vkAcquireNextImageKHR", "vkQueuePresentKHR"
in_flight = pytest.mark.parametrize("frames_in_flight", [1, 2, 3])


def draw(swapchain, count):
    """The frames, None for a skipped one. All are finished."""
    frames = []
    for _ in range(count):
        with swapchain.frame() as frame:
            frames.append(frame)
    assert timeline.wait_all([frame.point for frame in frames if frame], 10)
    return frames


def reporting(device, call, *results):
    """The real call is made, and then these results are reported."""
    script = list(results)
    return intercepted(device, call, lambda real, *a: real(*a) or (script.pop(0) if script else 0))


@contextmanager
def images_in_order(device, choose):
    """Acquire real images ahead, and hand out the one that `choose()` names."""
    held, fence = set(), timeline.Fence(device)

    def acquire(real, handle, swapchain, timeout, semaphore, _, out):
        wanted = (swapchain, choose())
        while wanted not in held:
            assert real(handle, swapchain, 10**9, vk.ffi.NULL, fence.handle, out) == 0
            vk.vkWaitForFences(device, 1, [fence], True, 10**9)
            fence.reset()
            held.add((swapchain, out[0]))
        held.remove(wanted)
        vk.vkQueueSubmit(device.graphics, 1, [vk.VkSubmitInfo(pSignalSemaphores=[semaphore])], None)
        out[0] = wanted[1]
        return 0

    with intercepted(device, ACQUIRE, acquire):
        yield


@in_flight
def test_the_loop_needs_no_fence_and_no_idle_wait(screen, surface, glfw, window, frames_in_flight):
    swapchain = Swapchain(screen, surface, frames_in_flight)
    calls = count_calls(screen)
    for size in [(64, 48), (90, 70), (33, 120), (200, 100)] * 3:
        glfw.set_window_size(window, *size)
        frames = draw(swapchain, 24)
        assert frames[-1].extent == size and not swapchain._inner._retired
    assert [frame.device_frame.index for frame in frames] == [
        n % frames_in_flight for n in range(24)
    ]
    assert frames[-1].device_frame.completion_point == frames[-1].point
    assert not any("Idle" in name or "Fence" in name for name in calls)


@pytest.mark.parametrize("times", [1, 30])
def test_a_suboptimal_image_is_drawn_and_presented(screen, surface, times):
    swapchain = Swapchain(screen, surface)
    calls = count_calls(screen)
    with reporting(screen, ACQUIRE, *[SUBOPTIMAL] * times):
        assert all(draw(swapchain, 30))
    assert calls[ACQUIRE] == calls["vkQueueSubmit2"] == calls[PRESENT] == 30
    assert calls["vkCreateSwapchainKHR"] == 1


def test_out_of_date_five_times_and_then_a_timeout(screen, surface):
    swapchain = Swapchain(screen, surface)
    with failing(screen, ACQUIRE, *[OUT_OF_DATE] * 5, TIMEOUT):
        assert not any(draw(swapchain, 3)) and screen.graphics.last_point.value == 0
        assert all(draw(swapchain, 8))


@in_flight
def test_out_of_date_in_every_slot(screen, surface, frames_in_flight):
    swapchain = Swapchain(screen, surface, frames_in_flight)
    for _ in range(frames_in_flight):
        with failing(screen, ACQUIRE, OUT_OF_DATE):
            assert all(draw(swapchain, 1))
    with reporting(screen, PRESENT, *[OUT_OF_DATE] * frames_in_flight):
        assert all(draw(swapchain, 12))


@in_flight
def test_the_present_semaphore_follows_the_image(screen, surface, frames_in_flight):
    swapchain, presented = Swapchain(screen, surface, frames_in_flight, image_count=4), []

    def spy(real, queue, info):
        presented.append((info.pImageIndices[0], info.pWaitSemaphores[0]))
        return real(queue, info)

    order = [0, 0, 2, 1, 1]
    with images_in_order(screen, iter(order).__next__), intercepted(screen, PRESENT, spy):
        draw(swapchain, 5)
    assert presented == [(i, swapchain.swapchain_frames[i].render_finished.handle) for i in order]


def test_the_driver_changes_the_number_of_images(screen, surface):
    swapchain = Swapchain(screen, surface)
    device_frames = swapchain.device_frames

    def create(real, device, info, *rest):
        info.minImageCount = 5
        return real(device, info, *rest)

    def first_few(real, device, handle, number, images):
        real(device, handle, number, images)
        number[0] = count
        return 0

    for count in (2, 5, 3):
        with (
            intercepted(screen, "vkCreateSwapchainKHR", create),
            intercepted(screen, "vkGetSwapchainImagesKHR", first_few),
            images_in_order(screen, iter([*range(count)] * 2).__next__),
            failing(screen, ACQUIRE, OUT_OF_DATE),
        ):
            assert all(draw(swapchain, 2 * count))
        assert len(swapchain.swapchain_frames) == count
        assert swapchain.device_frames == device_frames


@pytest.mark.parametrize("submitted", [False, True])
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_the_frames_body_raises(screen, surface, submitted, error):
    calls, ran = count_calls(screen), []
    with Swapchain(screen, surface) as swapchain:
        for _ in range(20):
            with pytest.raises(error), swapchain.frame() as frame:
                frame.defer(lambda: ran.append(1))
                if submitted:
                    frame.submit()
                raise error
        assert all(draw(swapchain, 3))
    screen.wait_idle()
    assert len(ran) == 20 and set(live_handles(calls)) == {"CommandPool"}


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (ACQUIRE, NO_HOST_MEMORY),
        (ACQUIRE, SURFACE_LOST),
        ("vkBeginCommandBuffer", NO_HOST_MEMORY),
        ("vkQueueSubmit2", NO_HOST_MEMORY),
        (PRESENT, NO_HOST_MEMORY),
        ("vkCreateSwapchainKHR", NO_HOST_MEMORY),
        ("vkCreateImageView", NO_HOST_MEMORY),
    ],
)
def test_a_call_fails_in_the_middle_of_a_frame(screen, surface, call, result):
    swapchain = Swapchain(screen, surface)
    with reporting(screen, PRESENT, OUT_OF_DATE):
        draw(swapchain, 1)
    with failing(screen, call, result), pytest.raises(timeline.ResultError, match=call):
        draw(swapchain, 1)
    assert all(draw(swapchain, 8))


@pytest.mark.parametrize("call", [ACQUIRE, PRESENT])
def test_ctrl_c_as_the_driver_returns(screen, surface, call, ctrl_c):
    def interrupt(real, *arguments):
        result = real(*arguments)
        ctrl_c()
        return result

    swapchain = Swapchain(screen, surface)
    with intercepted(screen, call, interrupt), pytest.raises(KeyboardInterrupt):
        draw(swapchain, 1)
    assert all(draw(swapchain, 8))


@pytest.mark.isolated
@pytest.mark.parametrize("call", [ACQUIRE, PRESENT])
def test_a_loss_in_the_middle_of_a_frame(screen, surface, call):
    swapchain = Swapchain(screen, surface)
    draw(swapchain, 2)
    with failing(screen, call, LOST), pytest.raises(timeline.DeviceLostError):
        draw(swapchain, 1)
    swapchain.destroy()
    screen.destroy()


@pytest.mark.parametrize("size", [(0, 0), (120, 0)])
@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_surface_without_area(screen, surface, size, from_the_start):
    real_size = surface.size
    swapchain = None if from_the_start else Swapchain(screen, surface)
    calls = count_calls(screen)
    surface.size = lambda: size
    swapchain = swapchain or Swapchain(screen, surface)
    swapchain.name = "named while it has no handle"
    start = time.monotonic()
    assert not any(draw(swapchain, 5)) and not calls["vkCreateSwapchainKHR"]
    assert time.monotonic() - start > 0.05, "a loop around this would spin"
    surface.size = real_size
    assert all(draw(swapchain, 3))
    surface.size = lambda: size
    assert not any(draw(swapchain, 1))
    swapchain.destroy()


def test_the_program_chooses_the_extent(screen, surface, glfw, window):
    def you_choose(real, gpu, handle, out):
        real(gpu, handle, out)
        out.currentExtent, out.minImageExtent = [2**32 - 1] * 2, [20, 20]
        out.maxImageExtent = [300, 300]
        return 0

    with intercepted(screen.instance, "vkGetPhysicalDeviceSurfaceCapabilitiesKHR", you_choose):
        swapchain = Swapchain(screen, surface)
        for size, clamped in (((100, 80), (100, 80)), ((500, 5), (300, 20))):
            glfw.set_window_size(window, *clamped)
            glfw.get_framebuffer_size(window)  # a round trip, so that the server has done it
            surface.size = lambda size=size: size
            assert draw(swapchain, 1)[0].extent == clamped


def test_a_hidden_window_skips_frames(screen, surface):
    swapchain, timeouts = Swapchain(screen, surface), []
    with intercepted(screen, ACQUIRE, lambda _, *a: timeouts.append(a[2]) or TIMEOUT):
        assert not any(draw(swapchain, 4))
    assert len(timeouts) == 4 and max(timeouts) <= 10**8 and all(draw(swapchain, 4))


@pytest.mark.isolated
def test_presenting_behind_a_gate(screen, surface):
    swapchain, gate = Swapchain(screen, surface), timeline.TimelineSemaphore(screen, name="gate")
    with pytest.raises(DeadlockError, match="'gate' 1"), swapchain.frame() as frame:
        frame.submit(wait=gate.at(1))
    assert all(draw(swapchain, 2))
    with pytest.raises(DeadlockError, match="'gate' 1"), swapchain.frame() as frame:
        frame.submit()
        screen.graphics.submit(wait=gate.at(1))
    gate.signal(1)
    assert all(draw(swapchain, 2))
    screen.graphics.submit(wait=gate.at(2))
    with pytest.raises(DeadlockError, match="'gate' 2"):
        draw(swapchain, 1)
    swapchain.destroy()  # with the gate still shut


def test_deferring_on_the_coming_submit(screen, surface):
    swapchain, seen = Swapchain(screen, surface), []
    with swapchain.frame() as frame:
        frame.defer(lambda: seen.append(frame.point.reached))
        screen.wait_idle()
        assert not seen
    screen.wait_idle()
    assert seen == [True]


def test_a_frame_that_is_handed_a_resource_keeps_both_guards(screen, surface):
    queue, uses = screen.graphics, (timeline.Use.TRANSFER_WRITE, timeline.Use.TRANSFER_READ)
    raw, writing = timeline.Buffer(screen, 4).handle, queue.begin()
    with Swapchain(screen, surface).frame() as frame:
        writing.hand_over(frame.commands, *uses, buffer=raw)
        with pytest.raises(UsageError, match=r"frame\.submit"):
            queue.submit(frame.commands)
        with pytest.raises(UsageError, match="must be submitted first"):
            frame.submit()
        frame.submit(writing)
    assert frame.point.wait(10)


def test_a_frame_keeps_its_commands_when_its_submit_fails(screen, surface):
    with Swapchain(screen, surface).frame() as frame:
        for wait in ("no semaphore", (), ()):
            with (
                failing(screen, "vkQueueSubmit2", NO_HOST_MEMORY),
                pytest.raises(UsageError if wait else timeline.OutOfMemoryError),
            ):
                frame.submit(wait=wait)
            with pytest.raises(UsageError, match=r"frame\.submit"):
                screen.graphics.submit(frame.commands)
        with pytest.raises(UsageError, match="submit it again"):
            frame.transition(timeline.Use.ANY)
    assert frame.point.wait(10)


def test_misuse(screen, surface):
    swapchain = Swapchain(screen, surface)
    with swapchain.frame() as frame:
        with pytest.raises(UsageError, match="inside a frame"):
            draw(swapchain, 1)
        with pytest.raises(UsageError, match=r"frame\.submit"):
            screen.graphics.submit(frame.commands)
        with pytest.raises(ValueError, match="usage=0x2"):
            frame.transition(timeline.Use.TRANSFER_WRITE)
    for attempt in (frame.submit, surface.destroy, lambda: Swapchain(screen, surface)):
        with pytest.raises(UsageError):
            attempt()
    swapchain.destroy()
    for options in ({"frames_in_flight": 0}, {"present_mode": "fast"}):
        with pytest.raises(ValueError):
            Swapchain(screen, surface, **options)
    assert all(draw(Swapchain(screen, surface, present_mode=("immediate", "mailbox")), 2))


def test_the_layer_catches_one_render_finished_semaphore_for_each_frame(screen, surface, messages):
    if layer_version() < (1, 4, 313):
        pytest.skip("this layer is too old to see present semaphores reused: make test-new")
    swapchain = Swapchain(screen, surface, 2, image_count=4)
    images = swapchain.swapchain_frames
    per_image = [image.render_finished for image in images]
    per_frame = [timeline.BinarySemaphore(screen) for _ in range(2)]
    with images_in_order(screen, iter([0, 1, 2] * 3).__next__):
        draw(swapchain, 6)
        assert not messages
        for _ in range(3):
            with swapchain.frame() as frame:
                frame.swapchain_frame.render_finished = per_frame[frame.device_frame.index]
    assert any("03868" in message or "00067" in message for message in messages)
    for image, semaphore in zip(images, per_image, strict=True):
        image.render_finished = semaphore
    swapchain.destroy()
    messages.clear()


@pytest.mark.isolated
def test_a_gate_that_was_opened_long_ago(screen, surface):
    swapchain, gate = Swapchain(screen, surface), timeline.TimelineSemaphore(screen)
    for last_step in (lambda: draw(swapchain, 1), swapchain.destroy):
        point = screen.graphics.submit(wait=gate.reserve())
        gate.signal(gate.last_point)
        assert point.wait(10)
        last_step()


def test_ctrl_c_while_destroying_leaks_nothing(screen, surface):
    def interrupt(*_):
        raise KeyboardInterrupt

    calls = count_calls(screen)
    swapchain = Swapchain(screen, surface)
    draw(swapchain, 2)
    with intercepted(screen, "vkQueueWaitIdle", interrupt), pytest.raises(KeyboardInterrupt):
        swapchain.destroy()
    screen.wait_idle()
    assert set(live_handles(calls)) == {"CommandPool"}


def test_a_block_that_never_got_to_its_end(screen, surface):
    swapchain = Swapchain(screen, surface)
    swapchain.frame().__enter__()
    assert all(draw(swapchain, 3))


def test_an_old_swapchain_stays_until_an_image_of_the_new_one_comes_back(screen, surface):
    swapchain = Swapchain(screen, surface, image_count=4)
    with reporting(screen, PRESENT, OUT_OF_DATE):
        draw(swapchain, 1)
    calls = count_calls(screen)
    with images_in_order(screen, iter([0, 1, 2, 0, 1]).__next__):
        draw(swapchain, 4)
        assert not calls["vkDestroySwapchainKHR"]
        draw(swapchain, 1)
    assert calls["vkDestroySwapchainKHR"] == 1


@pytest.mark.parametrize(
    "call", ["vkCreateSwapchainKHR", "vkCreateSemaphore", "vkDestroyImageView"]
)
def test_ctrl_c_in_a_rebuild_leaks_nothing(screen, surface, call):
    def interrupt(real, *arguments):
        result = real(*arguments)
        signal.raise_signal(signal.SIGINT)
        return result

    calls, previous = count_calls(screen), signal.signal(signal.SIGINT, signal.default_int_handler)
    with Swapchain(screen, surface) as swapchain, failing(screen, ACQUIRE, OUT_OF_DATE):
        with intercepted(screen, call, interrupt), pytest.raises(KeyboardInterrupt):
            draw(swapchain, 20)
        assert all(draw(swapchain, 3))
    signal.signal(signal.SIGINT, previous)
    screen.wait_idle()
    assert set(live_handles(calls)) == {"CommandPool"}
