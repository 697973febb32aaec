"""Whole frame loops: render passes, rebuilds, the controls, several windows, gates, event loops."""

import asyncio
import itertools
import threading
from contextlib import ExitStack, asynccontextmanager, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import trio
import vulkan as vk
from helpers import (
    NO_HOST_MEMORY,
    OUT_OF_DATE,
    TIMEOUT,
    count_calls,
    destroy_with_children,
    eventually,
    failing,
    in_thread,
    intercepted,
    live_handles,
)
from test_swapchain import ACQUIRE, PRESENT, draw, images_in_order, reporting

import timeline
from timeline import DeadlockError, SetupError, Swapchain, UsageError, Use
from timeline._present import pacing, presenter
from timeline._sync import gates

pytestmark = [pytest.mark.queues, pytest.mark.window]
CREATE = "vkCreateSwapchainKHR"
TRANSFERS = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
GREEN, MAGENTA = (0, 255, 0, 255), (255, 0, 255, 255)  # the same in RGBA and in BGRA


@pytest.fixture
def swapchain(screen, surface):
    return Swapchain(screen, surface, usage=TRANSFERS, image_count=4)


@pytest.fixture
def gate(screen):
    return timeline.TimelineSemaphore(screen, name="gate")


@pytest.fixture
def sleeps(monkeypatch):
    """The pauses of all frame loops. They are noted, and not made."""
    seen = []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(sleep=seen.append))
    return seen


@pytest.fixture
def at_gate(monkeypatch):
    """Set once the library waits for a gate to be opened."""
    event, block = threading.Event(), gates.block
    monkeypatch.setattr(gates, "block", lambda *arguments: event.set() or block(*arguments))
    return event


@contextmanager
def noting(device, call, pick):
    """A list of `pick(*arguments)`, one for each call."""
    seen = []
    with intercepted(device, call, lambda real, *a: seen.append(pick(*a)) or real(*a)):
        yield seen


def resize(glfw, window, size):
    glfw.set_window_size(window, *size)
    eventually(lambda: glfw.get_framebuffer_size(window) == size)


def colors(download):
    return set(map(tuple, np.frombuffer(download.result(10), np.uint8).reshape(-1, 4).tolist()))


def clear_color(color):
    return vk.VkClearColorValue(float32=[part / 255 for part in color])


# Render passes


def make_render_pass(device, format):
    color = vk.VkAttachmentDescription(
        format=format,
        samples=1,
        loadOp=vk.VK_ATTACHMENT_LOAD_OP_CLEAR,
        finalLayout=vk.VK_IMAGE_LAYOUT_PRESENT_SRC_KHR,
    )
    target = vk.VkAttachmentReference(0, Use.COLOR_ATTACHMENT.layout)
    subpass = vk.VkSubpassDescription(pColorAttachments=[target])
    output, write = Use.COLOR_ATTACHMENT.stages, vk.VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT
    first = vk.VkSubpassDependency(2**32 - 1, 0, output, output, 0, write)
    info = vk.VkRenderPassCreateInfo(
        pAttachments=[color], pSubpasses=[subpass], pDependencies=[first]
    )
    return vk.vkCreateRenderPass(device, info, None)


class Target:
    """What a program with a render pass keeps for one swapchain image."""

    def __init__(self, device, swapchain, render_pass, image, live):
        width, height = swapchain.extent
        info = vk.VkFramebufferCreateInfo(
            renderPass=render_pass, pAttachments=[image.view], width=width, height=height, layers=1
        )
        framebuffer = vk.vkCreateFramebuffer(device, info, None)
        self.color = (GREEN, MAGENTA)[image.index % 2]
        self._clear = vk.VkClearValue(color=clear_color(self.color))
        self._begin = vk.VkRenderPassBeginInfo(
            renderPass=render_pass,
            framebuffer=framebuffer,
            renderArea=vk.VkRect2D(extent=vk.VkExtent2D(width, height)),
            pClearValues=[self._clear],
        )
        self.recorded = self.record(device.graphics.record())
        live.append(self)
        swapchain.defer(self.recorded.destroy)
        swapchain.defer(lambda: vk.vkDestroyFramebuffer(device, framebuffer, None))
        swapchain.defer(lambda: live.remove(self))

    def record(self, commands):
        vk.vkCmdBeginRenderPass(commands, self._begin, vk.VK_SUBPASS_CONTENTS_INLINE)
        vk.vkCmdEndRenderPass(commands)
        return commands


@pytest.fixture
def rotating(screen):
    """Left to itself, a CPU driver gives the same image again and again."""
    with images_in_order(screen, itertools.cycle([0, 1, 2]).__next__):
        yield


@pytest.mark.usefixtures("rotating")
@pytest.mark.parametrize("recorded_once", [False, True])
def test_a_render_pass_through_rebuilds(screen, swapchain, glfw, window, recorded_once):
    render_pass, live, rebuilds = make_render_pass(screen, swapchain.format), [], []
    sizes = {8: (90, 70), **{n: (30 + n, 50) for n in range(20, 30)}}  # enough to pile up
    for number in range(48):
        if number in sizes:
            resize(glfw, window, sizes[number])
        if number == 34:
            swapchain._inner._stale = True  # as when the driver asks, at the same size
        with swapchain.frame(Use.PRESENT) as frame:
            if frame.rebuilt:
                rebuilds.append(number)
                images = swapchain.swapchain_frames
                targets = [Target(screen, swapchain, render_pass, each, live) for each in images]
            target = targets[frame.swapchain_frame.index]
            earlier = [target.recorded] if recorded_once else []
            if not recorded_once:
                target.record(frame.commands)
            shot = frame.commands.download(frame.image) if number % 2 else None
            frame.submit(*earlier)
        assert shot is None or colors(shot) == {target.color}
    assert rebuilds == [0, *sizes, 34] and live == targets
    swapchain.destroy()
    assert not live
    vk.vkDestroyRenderPass(screen, render_pass, None)


@pytest.mark.parametrize("declared", [False, True])
def test_earlier_command_buffers_find_the_image_ready(screen, swapchain, declared):
    for color in (GREEN, MAGENTA) * 3:
        with swapchain.frame(Use.TRANSFER_WRITE) as frame:
            earlier, layout = screen.graphics.begin(), Use.TRANSFER_WRITE.layout
            if declared:
                earlier.use(frame.image, Use.TRANSFER_WRITE)
            whole = [frame.image.part()]
            vk.vkCmdClearColorImage(earlier, frame.image, layout, clear_color(color), 1, whole)
            shot = frame.commands.download(frame.image)
            frame.submit(earlier)
        assert colors(shot) == {color}


# Rebuilds


def test_the_first_frame_after_a_resize_has_the_new_size(swapchain, glfw, window):
    for step in range(1, 6):
        draw(swapchain, step)
        size = 64 + 10 * step, 48 + step
        resize(glfw, window, size)
        first, second = draw(swapchain, 2)
        assert first.extent == first.image.extent == swapchain.extent == size
        assert first.rebuilt and not second.rebuilt


def test_a_toolkit_that_tells_of_a_resize_before_it_happens(swapchain, surface, glfw, window):
    surface.size = lambda: (90, 70)
    assert [frame.extent for frame in draw(swapchain, 2)] == [(64, 48)] * 2
    resize(glfw, window, (90, 70))
    assert draw(swapchain, 1)[0].extent == (90, 70)


def test_a_frame_that_raises_leaves_its_image_to_the_next(screen, swapchain):
    calls, images = count_calls(screen), swapchain.swapchain_frames
    for first in (True, False):
        with pytest.raises(KeyError), swapchain.frame(Use.TRANSFER_WRITE) as failed:
            raise KeyError
        (frame,) = draw(swapchain, 1)
        assert frame.image is failed.image and frame.device_frame is failed.device_frame
        assert frame.rebuilt == failed.rebuilt == first and failed.point is None
    assert swapchain.swapchain_frames is images
    assert (calls[CREATE], calls[ACQUIRE], calls[PRESENT]) == (0, 2, 2)


def test_a_resize_after_a_frame_that_raised(swapchain, glfw, window):
    for size in ((90, 70), (40, 30)):
        with pytest.raises(KeyError), swapchain.frame():
            raise KeyError
        resize(glfw, window, size)
        assert {frame.extent for frame in draw(swapchain, 3)} == {size}


def test_defer_waits_for_the_images_to_be_retired_and_unused(screen, swapchain):
    ran = []
    swapchain.defer(lambda: ran.append(last.point.reached))
    draw(swapchain, 8)
    with reporting(screen, PRESENT, OUT_OF_DATE):
        (last,) = draw(swapchain, 1)
    draw(swapchain, 1)
    screen.wait_idle()
    assert not ran, "nothing shows yet that the last present is over"
    swapchain.defer(lambda: ran.append("second"))
    draw(swapchain, 12)
    assert ran == [True]
    swapchain.destroy()
    assert ran == [True, "second"]


def test_defer_before_there_are_images(screen, surface):
    size, surface.size, ran = surface.size, lambda: (0, 0), []
    with Swapchain(screen, surface) as swapchain:
        swapchain.defer(lambda: ran.append(1))
        surface.size = size
        assert all(draw(swapchain, 8)) and not ran
    assert ran == [1]


# The frame's image and semaphores


def test_the_image_in_transfers(screen, swapchain):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 64, 4), np.uint8)
    with swapchain.frame() as frame:
        frame.commands.upload(frame.image, pixels)
        shot = frame.commands.download(frame.image, into=np.zeros_like(pixels))
        corner = frame.commands.download(frame.image, offset=(63, 47), extent=(1, 1))
    assert (shot.result(10) == pixels).all() and corner.result(10) == pixels[47, 63].tobytes()


def test_a_frame_follows_an_upload_on_another_queue(screen, swapchain, gate, at_gate):
    source = timeline.Image(screen, (64, 48), swapchain.format)
    layers = vk.VkImageSubresourceLayers(vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1)
    region = vk.VkImageCopy(layers, (0, 0, 0), layers, (0, 0, 0), (64, 48, 1))
    pixels = np.full((48, 64, 4), GREEN, np.uint8)
    timeline.Staging(screen.transfer).upload(source, pixels, wait=gate.at(1))
    in_thread(lambda: at_gate.wait(10) and gate.signal(1))
    with swapchain.frame(Use.TRANSFER_WRITE) as frame:
        frame.commands.use(source, Use.TRANSFER_READ)
        ends = source, Use.TRANSFER_READ.layout, frame.image, Use.TRANSFER_WRITE.layout
        vk.vkCmdCopyImage(frame.commands, *ends, 1, [region])
        shot = frame.commands.download(frame.image)
    assert colors(shot) == {GREEN}


def test_the_image_is_refused_outside_its_frame(screen, swapchain):
    def refused():
        for queue in screen.queues:
            with pytest.raises(UsageError, match="its own frame"):
                timeline.Staging(queue, 2**16).download(frame.image)

    with swapchain.frame() as frame:
        refused()
        frame.submit()
        refused()
    refused()
    with pytest.raises(UsageError, match="library's own"):
        frame.image.destroy()
    with images_in_order(screen, lambda: int(not frame.swapchain_frame.index)):
        with pytest.raises(UsageError, match="its own frame"), swapchain.frame() as later:
            later.commands.use(frame.image, Use.TRANSFER_READ)
    assert later.image is not frame.image and all(draw(swapchain, 3))
    swapchain.destroy()
    with pytest.raises(timeline.DestroyedObjectError):
        screen.graphics.begin().download(frame.image)


def test_the_frames_semaphores_are_refused(screen, swapchain):
    with swapchain.frame() as frame:
        own = frame.swapchain_frame.render_finished, frame.device_frame.image_available
        for submit in (frame.submit, screen.compute.submit):
            for links in ({verb: each} for verb in ("wait", "signal") for each in own):
                with pytest.raises(UsageError, match="Use the frame's point"):
                    submit(**links)
        frame.submit()
        with pytest.raises(UsageError, match="Use the frame's point"):
            screen.compute.submit(wait=own[0])
    assert all(draw(swapchain, 6))


# The controls


def test_the_usage_that_the_error_advises_can_be_stored_to(screen, surface):
    def storable(format):
        found = vk.vkGetPhysicalDeviceFormatProperties(screen.physical_device, format)
        return found.optimalTilingFeatures & vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT

    with Swapchain(screen, surface) as swapchain:
        with pytest.raises(ValueError, match="usage=0x8"), swapchain.frame(Use.COMPUTE_WRITE):
            pass
        srgb = swapchain.format
    if not storable(srgb):
        with pytest.raises(SetupError, match="STORAGE"):
            Swapchain(screen, surface, usage=0x8, format=srgb)
    swapchain = Swapchain(screen, surface, usage=0x8)
    assert storable(swapchain.format)
    with swapchain.frame(Use.COMPUTE_WRITE) as frame:
        pass
    assert frame.point.wait(10)


def test_the_present_mode_changes_while_running(screen, swapchain):
    draw(swapchain, 2)
    with noting(screen, CREATE, lambda _, info, *rest: info.presentMode) as made:
        with swapchain.frame():
            swapchain.present_mode = "mailbox"
        assert [frame.rebuilt for frame in draw(swapchain, 2)] == [True, False]
        for mode in ("fifo", "mailbox"):
            swapchain.present_mode = mode
        assert not draw(swapchain, 1)[0].rebuilt
        swapchain.present_mode = "fifo"
        assert draw(swapchain, 1)[0].rebuilt
    assert made == [vk.VK_PRESENT_MODE_MAILBOX_KHR, vk.VK_PRESENT_MODE_FIFO_KHR]


def test_present_modes_in_order_of_preference(screen, surface):
    def without_immediate(real, gpu, handle, count, modes):
        result = real(gpu, handle, count, modes)
        for index in range(count[0] if modes else 0):
            modes[index] = modes[index] or vk.VK_PRESENT_MODE_FIFO_KHR
        return result

    call = "vkGetPhysicalDeviceSurfacePresentModesKHR"
    with intercepted(screen.instance, call, without_immediate):
        swapchain = Swapchain(screen, surface, present_mode=("immediate", "mailbox", "fifo"))
        assert swapchain.present_mode == "mailbox" and all(draw(swapchain, 1))
        swapchain.present_mode = "immediate", "fifo", "mailbox"
        with pytest.raises(SetupError, match="no immediate present mode: use mailbox or fifo"):
            swapchain.present_mode = "immediate"
    for wrong in ((), ("mailbox", "fast"), None, 1):
        with pytest.raises(ValueError, match="one of"):
            swapchain.present_mode = wrong
    assert swapchain.present_mode == "fifo" and all(draw(swapchain, 1))


def test_the_image_count(screen, surface, glfw, window):
    def three_to_six(real, gpu, handle, out):
        real(gpu, handle, out)
        out.minImageCount, out.maxImageCount = 3, 6
        return 0

    with intercepted(screen.instance, "vkGetPhysicalDeviceSurfaceCapabilitiesKHR", three_to_six):
        for wanted, count in ((None, 4), (1, 3), (5, 5), (9, 6)):
            with (
                noting(screen, CREATE, lambda _, info, *rest: info.minImageCount) as asked,
                Swapchain(screen, surface, image_count=wanted) as swapchain,
            ):
                resize(glfw, window, (50 + count, 50))
                draw(swapchain, 1)
                assert asked == [count] * 2 and len(swapchain.swapchain_frames) >= count
    with pytest.raises(ValueError, match="image_count"):
        Swapchain(screen, surface, image_count=0)


def test_the_color_space(screen, surface):
    """No driver here has a second one, so the surface is made to offer it for one format."""
    wide, unorm = vk.VK_COLOR_SPACE_DISPLAY_P3_NONLINEAR_EXT, vk.VK_FORMAT_B8G8R8A8_UNORM
    asked = []

    def offer(real, gpu, handle, count, formats):
        result = real(gpu, handle, count, formats)
        for index in range(count[0] if formats else 0):
            formats[index].colorSpace = wide if formats[index].format == unorm else 0
        return result

    def create(real, device, info, *rest):
        asked.append((info.imageFormat, info.imageColorSpace))
        info.imageColorSpace = 0
        return real(device, info, *rest)

    with pytest.raises(SetupError, match="lacks the colour space"):
        Swapchain(screen, surface, color_space=wide)
    with (
        intercepted(screen.instance, "vkGetPhysicalDeviceSurfaceFormatsKHR", offer),
        intercepted(screen, CREATE, create),
    ):
        for space, expected in ((None, (vk.VK_FORMAT_B8G8R8A8_SRGB, 0)), (wide, (unorm, wide))):
            with Swapchain(screen, surface, color_space=space) as swapchain:
                assert asked.pop() == (swapchain.format, swapchain.color_space) == expected


def draw_now(swapchain):
    with swapchain.frame(timeout=0) as frame:
        return frame


def test_a_timeout_of_zero_never_sleeps(screen, swapchain, surface, sleeps):
    with noting(screen, ACQUIRE, lambda *call: call[2]) as timeouts:
        eventually(lambda: draw_now(swapchain))
        assert set(timeouts) == {0}
    with failing(screen, ACQUIRE, TIMEOUT):
        assert draw_now(swapchain) is None
    surface.size = lambda: (0, 0)
    assert draw_now(swapchain) is None and not sleeps
    with swapchain.frame(timeout=0.001) as frame:
        assert frame is None and sum(sleeps) <= 0.001


@pytest.mark.parametrize("left", ["a present", "an image to give up", "six old swapchains"])
def test_a_timeout_of_zero_does_not_wait_for_a_gate(screen, swapchain, gate, glfw, window, left):
    if left == "a present":
        with failing(screen, PRESENT, NO_HOST_MEMORY), pytest.raises(timeline.OutOfMemoryError):
            draw(swapchain, 1)
    elif left == "an image to give up":
        with pytest.raises(KeyError), swapchain.frame():
            raise KeyError
    else:
        for step in range(presenter.MAX_RETIRED):
            resize(glfw, window, (30 + step, 30))
            draw(swapchain, 1)
    resize(glfw, window, (90, 70))
    screen.graphics.submit(wait=gate.at(1))
    assert draw_now(swapchain) is None
    gate.signal(1)
    eventually(lambda: draw_now(swapchain))
    assert swapchain.extent == (90, 70)


# Several windows


@pytest.fixture
def other(screen, instance, glfw):
    """The swapchain of a second window."""
    window = glfw.create_window(40, 30, "other", None, None)
    surface = timeline.Surface.from_glfw(instance, window)
    yield Swapchain(screen, surface, usage=TRANSFERS)
    destroy_with_children(surface)
    glfw.destroy_window(window)


def test_two_frames_are_open_at_once(swapchain, other):
    for _ in range(6):
        with swapchain.frame() as first, other.frame() as second:
            first.commands.upload(first.image, np.full((48, 64, 4), GREEN, np.uint8))
            second.commands.upload(second.image, np.full((30, 40, 4), MAGENTA, np.uint8))
            shots = [frame.commands.download(frame.image) for frame in (first, second)]
        assert list(map(colors, shots)) == [{GREEN}, {MAGENTA}]


def test_a_minimised_window_pauses_only_when_no_other_is_drawn(swapchain, other, sleeps):
    other.surface.size = lambda: (0, 0)
    for _ in range(10):
        assert all(draw(swapchain, 1)) and not any(draw(other, 1))
    assert not sleeps
    swapchain.surface.size = other.surface.size
    for count in range(1, 4):
        assert not any(draw(swapchain, 1) + draw(other, 1)) and len(sleeps) >= count


def test_a_covered_window_is_waited_for_once(screen, swapchain, other, sleeps):
    timeouts = []

    def acquire(real, device, handle, timeout, *rest):
        if handle != other.handle:
            return real(device, handle, timeout, *rest)
        timeouts.append(timeout)
        return TIMEOUT if len(timeouts) % 5 else real(device, handle, 10**9, *rest)

    with intercepted(screen, ACQUIRE, acquire):
        drawn = [all(draw(swapchain, 1)) and all(draw(other, 1)) for _ in range(15)]
        assert sum(drawn) == 3 and timeouts[0] > 0 and not any(timeouts[1:]) and not sleeps
        draw(other, 1)
        assert timeouts[-1] > 0, "by itself, it would spin"
    eventually(lambda: all(draw(swapchain, 1) + draw(other, 1)))


# Gates


@pytest.mark.parametrize("where", ["before the frame", "in its wait", "after its submit"])
def test_a_frame_waits_for_a_workers_gate(screen, swapchain, gate, at_gate, where):
    def work():
        assert at_gate.wait(10)
        screen.graphics.submit()  # the frame does not hold the queue meanwhile
        gate.signal(1)

    worker = in_thread(work)
    if where == "before the frame":
        screen.graphics.submit(wait=gate.at(1))
    with noting(screen, PRESENT, lambda *_: gate.value) as seen, swapchain.frame() as frame:
        frame.submit(wait=gate.at(1) if where == "in its wait" else ())
        if where == "after its submit":
            screen.graphics.submit(wait=gate.at(1))
    worker.result(10)
    assert seen == [1] and frame.point.wait(10)


@pytest.mark.isolated
def test_ctrl_c_ends_the_wait_for_a_gate_and_so_does_the_last_worker(
    screen, swapchain, gate, at_gate, ctrl_c
):
    leave = threading.Event()
    in_thread(lambda: at_gate.wait(10) and (ctrl_c(), leave.wait(10)))
    screen.graphics.submit(wait=gate.at(1))
    with pytest.raises(KeyboardInterrupt):
        draw(swapchain, 1)
    at_gate.clear()
    in_thread(lambda: at_gate.wait(10) and leave.set())
    with pytest.raises(DeadlockError, match="'gate' 1"):
        draw(swapchain, 1)
    gate.signal(1)
    assert all(draw(swapchain, 3))


@pytest.mark.parametrize("on_windows", [False, True])
def test_a_gate_on_another_queue(screen, swapchain, gate, at_gate, monkeypatch, on_windows):
    if len(screen.queues) < 2:
        pytest.skip(f"{screen.gpu_name} has one queue")
    monkeypatch.setattr(presenter, "ANY_GATE_BLOCKS_PRESENTS", on_windows)
    screen.queues[-1].submit(wait=gate.at(1))
    worker = in_thread(lambda: at_gate.wait(10) and gate.signal(1))
    with noting(screen, PRESENT, lambda *_: gate.value) as seen:
        draw(swapchain, 1)
    at_gate.set()
    worker.result(10)
    assert seen == [1 if on_windows else 0]


def test_a_swapchain_that_was_destroyed_behind_a_gate_makes_way(screen, swapchain, surface, gate):
    draw(swapchain, 2)
    point = screen.graphics.submit(wait=gate.at(1))
    swapchain.destroy()
    gate.signal(1)
    assert point.wait(10) and all(draw(Swapchain(screen, surface), 2))


# A creation that fails


@contextmanager
def creations_fail(device, times, result, meanwhile=int):
    """Like a real failure, each of these retires the old swapchain."""
    left = list(range(times))

    def create(real, handle, info, allocator, out):
        assert real(handle, info, allocator, out) == 0
        if not left:
            return 0
        device._logical.table.vkDestroySwapchainKHR(handle, out[0], allocator)
        meanwhile(left.pop())
        return result

    with intercepted(device, CREATE, create):
        yield


@pytest.mark.parametrize("result", [vk.VK_ERROR_INITIALIZATION_FAILED, OUT_OF_DATE])
@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize("in_constructor", [False, True])
def test_the_window_is_resized_during_a_creation(
    screen, surface, glfw, window, in_constructor, times, result
):
    calls = count_calls(screen)
    swapchain = None if in_constructor else Swapchain(screen, surface)
    resize(glfw, window, (70, 40))
    with creations_fail(screen, times, result, lambda n: resize(glfw, window, (80 + n, 40))):
        swapchain = swapchain or Swapchain(screen, surface)
        assert draw(swapchain, 5)[-1].extent == (80, 40)
    swapchain.destroy()
    screen.wait_idle()
    assert set(live_handles(calls)) == {"CommandPool"}


def test_a_creation_that_keeps_failing_at_one_size_raises(screen, surface, glfw, window):
    result = vk.VK_ERROR_INITIALIZATION_FAILED
    with creations_fail(screen, 99, result), pytest.raises(timeline.ResultError, match=CREATE):
        Swapchain(screen, surface)
    swapchain = Swapchain(screen, surface)
    resize(glfw, window, (70, 40))
    with creations_fail(screen, 99, result), pytest.raises(timeline.ResultError, match=CREATE):
        draw(swapchain, 1)
    assert all(draw(swapchain, 3))


# Event loops


class Asyncio:
    sleep = staticmethod(asyncio.sleep)

    def run(self, main):
        asyncio.run(asyncio.wait_for(main(), 30))

    @asynccontextmanager
    async def beside(self, function):
        """Runs it as another task, and gives what cancels it."""
        task = asyncio.ensure_future(function())
        yield task.cancel
        await asyncio.wait([task])
        assert task.cancelled() or task.result() is None


class Trio:
    sleep = staticmethod(trio.sleep)

    def run(self, main):
        async def limited():
            with trio.fail_after(30):
                await main()

        trio.run(limited)

    @asynccontextmanager
    async def beside(self, function):
        async def task():
            with scope:
                await function()

        scope = trio.CancelScope()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(task)
            yield scope.cancel


@pytest.fixture(params=[Asyncio, Trio], ids=["asyncio", "trio"])
def loop(request):
    return request.param()


async def until(loop, event):
    while not event.is_set():
        await loop.sleep(0.001)


@contextmanager
def stalled(device, call):
    """What precedes that call does not end until `go` is set. `reached` says that it has begun."""
    reached, go = threading.Event(), threading.Event()

    def no_image(real, device, swapchain, timeout, *rest):
        assert timeout == 0, "the event loop is blocked"
        reached.set()
        return real(device, swapchain, timeout, *rest) if go.is_set() else TIMEOUT

    def slow_drawing(wait):
        reached.set()
        assert go.wait(10), "the event loop is blocked"
        return block(wait)

    block = presenter.block
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pacing, "ACQUIRE_TIMEOUT_NS", 10**10)
        if call == ACQUIRE:
            with intercepted(device, ACQUIRE, no_image):
                yield reached, go
        else:
            patch.setattr(device._logical.gpu, "is_cpu", True)
            patch.setattr(presenter, "block", slow_drawing)
            yield reached, go


def test_calls_that_may_message_the_window_stay_on_its_thread(screen, surface, loop, glfw, window):
    async def main():
        for number in range(presenter.MAX_RETIRED + 8):
            resize(glfw, window, (50 + number, 40))
            async with swapchain.frame() as frame:
                assert frame.extent == (50 + number, 40)

    swapchain = Swapchain(screen, surface)
    with ExitStack() as stack:
        seen = [
            stack.enter_context(noting(screen, call, lambda *_: threading.current_thread()))
            for call in (CREATE, ACQUIRE, PRESENT, "vkDestroySwapchainKHR")
        ]
        loop.run(main)
    assert [set(threads) for threads in seen] == [{threading.current_thread()}] * 4


def test_an_image_is_given_up_behind_a_gate(screen, swapchain, loop, gate, at_gate, glfw, window):
    async def one_frame():
        async with swapchain.frame() as frame:
            assert frame.extent == (90, 40)

    async def main():
        async with loop.beside(one_frame):
            await until(loop, at_gate)
            gate.signal(1)

    with pytest.raises(KeyError), swapchain.frame():
        raise KeyError
    resize(glfw, window, (90, 40))
    screen.graphics.submit(wait=gate.at(1))
    loop.run(main)


def test_an_async_frame_gives_up_on_a_hidden_window(screen, swapchain, loop):
    async def main():
        async with swapchain.frame() as frame:
            assert frame is None

    with intercepted(screen, ACQUIRE, lambda *_: TIMEOUT):
        loop.run(main)
    assert all(draw(swapchain, 3))


def test_async_frames_are_drawn_and_read_back(screen, swapchain, loop, glfw, window):
    threads = set()

    async def main():
        for number, color in enumerate((GREEN, MAGENTA) * 4):
            resize(glfw, window, (50 + number // 3, 40))
            async with swapchain.frame() as frame:
                swapchain.defer(lambda: threads.add(threading.current_thread()))
                width, height = frame.extent
                frame.commands.upload(frame.image, np.full((height, width, 4), color, np.uint8))
                shot = frame.commands.download(frame.image)
            await frame.point
            assert await shot == bytes(color) * (50 + number // 3) * 40
        while not threads:
            async with swapchain.frame():
                pass

    loop.run(main)
    assert threads == {threading.current_thread()}, "callbacks stay on the program's thread"


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("call", [ACQUIRE, PRESENT])
def test_the_event_loop_runs_while_a_frame_waits(screen, surface, loop, call, cancelled):
    calls, ended = count_calls(screen), []
    swapchain = Swapchain(screen, surface)

    async def one_frame():
        async with swapchain.frame() as frame:
            pass
        ended.append(frame)

    async def main():
        with stalled(screen, call) as (reached, go):
            async with loop.beside(one_frame) as cancel:
                await until(loop, reached)
                swapchain.present_mode = "fifo"  # as a key's handler might
                cancel() if cancelled else go.set()
            go.set()
            assert len(ended) == (not cancelled)
            for _ in range(6):
                await one_frame()

    loop.run(main)
    assert all(ended) and calls[ACQUIRE] == calls[PRESENT] and calls[CREATE] == 1
    swapchain.destroy()
    screen.wait_idle()
    assert set(live_handles(calls)) == {"CommandPool"}


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("where", ["before the frame", "in its wait", "after its submit"])
def test_another_task_opens_the_gate(screen, swapchain, loop, gate, at_gate, where, cancelled):
    async def gated_frame():
        if where == "before the frame":
            screen.graphics.submit(wait=gate.at(1))
        async with swapchain.frame() as frame:
            if where != "before the frame":
                frame.submit(wait=gate.at(1) if where == "in its wait" else ())
                screen.graphics.submit(wait=gate.at(1))

    async def main():
        async with loop.beside(gated_frame) as cancel:
            await until(loop, at_gate)
            cancel() if cancelled else gate.signal(1)
        assert calls[PRESENT] == (not cancelled)
        if cancelled:
            gate.signal(1)

    calls = count_calls(screen)
    loop.run(main)
    assert all(draw(swapchain, 6)) and calls[ACQUIRE] == calls[PRESENT]


@pytest.mark.parametrize("submitted", [False, True])
@pytest.mark.parametrize("cancelled", [False, True])
def test_an_async_block_ends_early(screen, swapchain, loop, submitted, cancelled):
    inside = threading.Event()

    async def one_frame():
        with pytest.raises(KeyError):
            async with swapchain.frame() as frame:
                if submitted:
                    frame.submit()
                inside.set()
                await loop.sleep(30 if cancelled else 0)
                raise KeyError

    async def main():
        async with loop.beside(one_frame) as cancel:
            await until(loop, inside)
            if cancelled:
                cancel()

    calls = count_calls(screen)
    with noting(screen, PRESENT, lambda *_: threading.current_thread()) as threads:
        loop.run(main)
    assert threads == [threading.current_thread()] * (submitted and not cancelled)
    assert all(draw(swapchain, 3)) and calls[ACQUIRE] == calls[PRESENT] == 3 + submitted


def test_a_swapchain_is_destroyed_just_after_a_cancelled_acquire(screen, surface, loop):
    calls = count_calls(screen)
    swapchain = Swapchain(screen, surface)

    async def one_frame():
        async with swapchain.frame():
            pytest.fail("it was cancelled")

    async def main():
        with stalled(screen, ACQUIRE) as (reached, go):
            async with loop.beside(one_frame) as cancel:
                await until(loop, reached)
                cancel()
            go.set()
            swapchain.destroy()

    loop.run(main)
    screen.wait_idle()
    assert not live_handles(calls)
