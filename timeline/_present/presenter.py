"""The library's half of a swapchain: acquire, present, and new images when the window changes.

An acquired image goes back only by a present, or with its swapchain. So it is held until it has
been presented, whatever happens in between: a frame that raises leaves the image to the next frame.

On Win32, creating or destroying a swapchain, acquiring and presenting may send the window a
message, and block until the window's thread has handled it. A thread that awaits a worker handles
no messages, so those calls stay on the program's thread, and only the waits of `Steps` leave it.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter_ns
from typing import TypeVar

from .._basics.errors import ResultError, TimelineError
from .._basics.health import kept_open
from .._basics.interrupts import locked, uninterrupted
from .._device.device import Device
from .._driver.binding import NULL, CData, address, ffi, vk
from .._driver.table import NOT_READY, OUT_OF_DATE, OUT_OF_MEMORY, SUBOPTIMAL, TIMEOUT
from .._lifetime import Child, inner_of
from .._submit.logical import logical_device_of
from .._submit.raw_commands import Commands
from .._submit.submitter import Submitter
from .._sync.awaiting import Steps
from .._sync.binary import Binary, BinarySemaphore, BinaryState
from .._sync.blocking import POLL_NS, block, time_left
from .._sync.counter import Counter
from .._sync.gates import wait_until_backed
from .._sync.links import Links
from .._sync.logical import MomentWait
from .._sync.semaphore import TimelinePoint, moment_of
from .images import Images, binary_of, own_semaphore, state_of
from .pacing import Pacer
from .settings import Settings, choose_extent
from .surface import Size, SurfaceState

MAX_RETIRED = 6  # NVIDIA's drivers refuse a new swapchain beside about ten retired swapchains
_CREATE_ATTEMPTS = 3
# On Windows, a present has hung the kernel while any queue at all was behind a gate.
ANY_GATE_BLOCKS_PRESENTS = sys.platform == "win32"
_Result = TypeVar("_Result")


@dataclass(eq=False)
class DeviceFrame:
    """One for each frame in flight, taken in order. The program says how many.

    `image_available`, and whatever the program keeps under `index`, may be used again once
    `completion_point` is reached. `Swapchain.frame` waits for that.
    """

    index: int
    image_available: BinarySemaphore
    completion_point: TimelinePoint = field(default_factory=TimelinePoint)


@dataclass(eq=False)
class Acquired:
    """An image that the driver has handed out, until the image is presented."""

    images: Images
    index: int
    device_frame: DeviceFrame
    suboptimal: bool
    point: TimelinePoint | None = None  # of its frame's submit

    @property
    def finished(self) -> Binary:
        """The frame's submit signals this semaphore, and the present waits on it."""
        return binary_of(self.images.frames[self.index].render_finished)


class Presenter(Child):
    """One thread at a time may use it. What has to wait is written as `Steps`."""

    kind = "SWAPCHAIN_KHR"
    freed_when_dropped = False

    def __init__(
        self, device: Device, surface: SurfaceState, settings: Settings, pacer: Pacer
    ) -> None:
        self.queue = inner_of(device.graphics, Submitter, "", "")
        self.parent = self._logical = logical_device_of(device)
        self.settings = settings
        self.device_frames: tuple[DeviceFrame, ...] = ()
        self.images: Images | None = None
        self._device = device
        self._surface = surface
        self._pacer = pacer
        self._table = self._logical.table
        self._lock = threading.RLock()
        self._retired: list[Images] = []
        self._held: Acquired | None = None
        self._acquires = 0
        self._window: Size = (0, 0)  # the window's size at the last acquire
        self._stale = True
        self._tolerant = False  # a rebuild did not cure "suboptimal", so no rebuild will
        self._callbacks: list[Callable[[], object]] = []  # they run once `images` are retired
        self._index = ffi.new("uint32_t*")
        # This is not the binding's struct, whose finaliser would swallow a Ctrl-C that lands in it.
        self._handles = semaphore, swapchain = ffi.new("VkSemaphore*"), ffi.new("VkSwapchainKHR*")
        fields = vk.VK_STRUCTURE_TYPE_PRESENT_INFO_KHR, NULL, 1, semaphore, 1, swapchain
        self._present_info = ffi.new("VkPresentInfoKHR*", (*fields, self._index))
        surface.set_swapchain(self)

    def start(self, frames_in_flight: int, window: Size) -> Steps[None]:
        for index in range(frames_in_flight):
            available = own_semaphore(self._device, f"image available {index}")
            self.device_frames += (DeviceFrame(index, available),)
        self._window = window
        yield from self._rebuild(None)

    @uninterrupted
    @kept_open
    @locked
    def run(self, step: Callable[..., _Result], *arguments: object) -> _Result:
        """The way in to `start`, `acquire`, `submit` and `present`."""
        self.check()
        self._logical.health.check()
        return step(*arguments)

    def defer(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)

    # A frame's steps

    def acquire(self, window: Size, limit: int | None, polling: bool) -> Steps[Acquired | None]:
        """With `polling`, it never waits inside the driver's acquire."""
        self._window, start = window, perf_counter_ns()
        if min(window) > 0 and (yield from self._take_up(limit)):
            if not self._held:
                if not (yield from self._wait_for_next(time_left(limit, start))):
                    return None
                self._held = yield from self._acquire(time_left(limit, start), polling)
            if self._held:
                return self._held
        yield partial(self._pacer.got_nothing, time_left(limit, start))
        return None

    def _take_up(self, limit: int | None) -> Steps[bool]:
        """Deal with what the last frame has left. False if that cannot be done in time."""
        self._follow_window()
        if self._held and (self._held.point is not None or self._stale):
            if not (yield from self._settles_within(limit)):
                return False
            yield from self.present()  # the last present failed or was cancelled
            if self._held:  # behind a gate, the submit that gives it up would block
                yield from self.gates_open([self.queue.timeline])
                self._abandon()
        return True

    def _follow_window(self) -> None:
        """Ask the driver in each frame while the sizes differ, as a toolkit may be ahead."""
        window = self._window
        if self.images is None or self.images.mode != self.settings.driver_mode:
            self._stale = True
        elif not self._stale and window != self.images.extent:
            self._stale = choose_extent(self.settings.capabilities(), window) != self.images.extent

    def _settles_within(self, limit: int | None) -> Steps[bool]:
        """Whether the frames finish in time, with no gate shut. It guards an unlimited wait."""
        if limit is None:
            return True
        moments = [moment_of(each.completion_point, "a point") for each in self.device_frames]
        done = yield partial(self._logical.wait_all, filter(None, moments), limit)
        return done and not self.gated()

    def _wait_for_next(self, limit: int | None) -> Steps[bool]:
        """Always yields, so that a frame loop cannot starve the other tasks."""
        start = perf_counter_ns()
        moment = moment_of(self._next_device_frame().completion_point, "completion_point")
        if not (yield partial(self._logical.wait_all, [moment] if moment else [], limit)):
            return False
        self._free_retired()
        if not self.settings.paced_by_library:
            return True
        return bool((yield partial(self._pacer.wait_for_refresh, time_left(limit, start))))

    def _next_device_frame(self) -> DeviceFrame:
        return self.device_frames[self._acquires % len(self.device_frames)]

    def _acquire(self, limit: int | None, polling: bool) -> Steps[Acquired | None]:
        table, device_frame = self._table, self._next_device_frame()
        available = binary_of(device_frame.image_available)
        for _ in range(2):  # the window may change again while the swapchain is being rebuilt
            if self._stale:
                yield from self._rebuild(limit)
            if self._stale or self.images is None:
                return None
            start, timeout = perf_counter_ns(), self._pacer.acquire_timeout(limit)
            result = yield from self._call_acquire(available.handle, timeout, polling)
            if observer := self._logical.observer:
                observer.presented(start, "acquire", None)
            if result in (0, SUBOPTIMAL):
                available.set_state(BinaryState(True, None))
                images, index = self.images, self._index[0]
                state_of(images.images[index]).forget_contents()
                self._acquires += 1
                self._pacer.got_image()
                return Acquired(images, index, device_frame, result == SUBOPTIMAL)
            if result in (TIMEOUT, NOT_READY):
                self._pacer.timed_out()
                return None
            if result != OUT_OF_DATE:
                raise table.error(result, "vkAcquireNextImageKHR")
            self._stale = True
        return None

    def _call_acquire(self, semaphore: CData, timeout: int, polling: bool) -> Steps[int]:
        table, start = self._table, perf_counter_ns()
        while True:
            result: int = table.vkAcquireNextImageKHR(
                table.handle, self.handle, 0 if polling else timeout, semaphore, NULL, self._index
            )
            if not (polling and result in (TIMEOUT, NOT_READY) and time_left(timeout, start)):
                return result
            yield partial(time.sleep, POLL_NS / 1e9)

    def submit(self, batch: Sequence[Commands], links: Links, label: str | None) -> TimelinePoint:
        held = self._held
        assert held is not None
        links.act_for(state_of(held.images.images[held.index]))
        links.signal_binary(held.finished)
        held.point = self._submit_for(held.device_frame, batch, links, label)
        held.images.note_submit()
        return held.point

    def _submit_for(
        self, frame: DeviceFrame, batch: Sequence[Commands], links: Links, label: str | None
    ) -> TimelinePoint:
        """Submit behind the frame's acquire. Only such a wait clears the acquire's signal."""
        links.wait_on(binary_of(frame.image_available))
        value = self.queue.submit(batch, links, label)
        frame.completion_point = TimelinePoint(self._device.graphics.last_point.semaphore, value)
        return frame.completion_point

    def gated(self) -> bool:
        return any(map(self._logical.order.gated, self.queues_to_clear()))

    def queues_to_clear(self) -> Sequence[Counter]:
        """The queues that must not be behind a gate at a present."""
        return self._logical.queue_counters if ANY_GATE_BLOCKS_PRESENTS else [self.queue.timeline]

    def gates_open(self, queues: Sequence[Counter]) -> Steps[None]:
        while gated := next(filter(self._logical.order.gated, queues), None):
            yield partial(wait_until_backed, self._logical, gated, gated.last)

    def _queue_finished(self, queues: Sequence[Counter]) -> Steps[None]:
        """Wait for the work submitted so far, and until none of `queues` is behind a gate."""
        yield from self.gates_open(queues)
        timeline = self.queue.timeline
        yield partial(block, MomentWait(self._logical, timeline, timeline.last))
        yield from self.gates_open(queues)

    def present(self) -> Steps[None]:
        """Present the image that is held, if its frame has been submitted."""
        held, start = self._held, perf_counter_ns()
        if held is None or held.point is None:
            return
        moment = self.queue.timeline, held.point.value
        # A driver on the CPU waits for the drawing inside the present, which holds the queue.
        ready = self._queue_finished if self._logical.gpu.is_cpu else self.gates_open
        yield from ready(self.queues_to_clear())
        info = self._present_info
        info.pWaitSemaphores[0], info.pSwapchains[0] = held.finished.handle, held.images.handle
        info.pImageIndices[0] = held.index
        result = self.queue.present(info, self.queues_to_clear())
        if observer := self._logical.observer:
            observer.presented(start, "present", moment)
        if result not in OUT_OF_MEMORY:  # any other result consumes the signal and the image
            self._held = None
            held.finished.set_state(BinaryState(False, moment))
            if held.images.note_present(held.index):
                # This image has come back, so its last present and all earlier presents are over.
                for old in self._retired:
                    old.allow_free_after(moment)
        if result not in (0, SUBOPTIMAL, OUT_OF_DATE):
            raise self._table.error(result, "vkQueuePresentKHR")
        self._judge(result, held)

    def _judge(self, result: int, held: Acquired) -> None:
        """Decide from the results of acquire and present whether to rebuild."""
        if result == OUT_OF_DATE:
            self._stale = True
        elif result != SUBOPTIMAL and not held.suboptimal:
            self._tolerant = False
        else:
            extent = choose_extent(self.settings.capabilities(), self._window)
            self._stale |= not self._tolerant or extent != held.images.extent
            self._tolerant = True

    def _abandon(self) -> None:
        """Give up the image that is held."""
        if self._held and self._held.point is None:
            links = Links(self.queue.timeline)
            self._submit_for(self._held.device_frame, (), links, "abandoned frame")
        self._held = None

    # New images, and the end of old images

    def _rebuild(self, limit: int | None) -> Steps[None]:
        """The swapchain stays stale if there is no area, no time, or no end to the resizing.

        Some drivers fail a creation if the window's size changes meanwhile. So a failure counts
        only if it repeats while the size stays the same.
        """
        extents = set()
        for attempt in range(1, _CREATE_ATTEMPTS + 1):
            # After a failed creation there are no images, and a retired swapchain holds the window.
            must_drain = len(self._retired) >= (MAX_RETIRED if self.images else 1)
            if must_drain and not (yield from self._drain(limit)):
                return
            capabilities = self.settings.capabilities()
            if (extent := choose_extent(capabilities, self._window)) is None:
                return
            extents.add(extent)
            try:
                self._replace_images(capabilities, extent)
                return
            except ResultError as error:
                lasting = attempt == _CREATE_ATTEMPTS and len(extents) == 1
                resized = error.result in (vk.VK_ERROR_INITIALIZATION_FAILED, OUT_OF_DATE)
                if lasting or not (resized and error.call == "vkCreateSwapchainKHR"):
                    raise

    def _drain(self, limit: int | None) -> Steps[bool]:
        """Free all the retired images. False if that cannot be done in time."""
        if not (yield from self._settles_within(limit)):
            return False
        yield from self._queue_finished([self.queue.timeline])
        self.queue.drain()
        while self._retired:
            self._retired.pop(0).free()
        return True

    def _replace_images(self, capabilities: CData, extent: Size) -> None:
        old, old_handle = self.images, self.handle
        self.images, self.handle = None, NULL
        if old:
            self._retired.append(old)  # first, since even a creation that fails retires it
            old.retire(self._callbacks)
            self._callbacks = []
        self.images = Images(self._device, self.settings, capabilities, extent, old_handle)
        self.handle = self.images.handle
        self.rename(self.name)
        self._stale = False

    def _free_retired(self) -> None:
        while self._retired and (moment := self._retired[0].free_after):
            queue, value = moment
            if not queue.reaches(value):
                return
            self._retired.pop(0).free()

    def expose_number(self) -> int:
        """The number is not kept, since each rebuild changes the handle."""
        return address(self.expose())

    @locked
    def release(self) -> None:
        logical = self._logical
        try:
            if not logical.order.gated(self.queue.timeline):
                self._abandon()
                self.queue.drain()
                self._free()
                return
        except KeyboardInterrupt:
            logical.frees.add(logical.claimed(), self.release)
            raise
        except TimelineError:  # the device is lost, closing, or out of memory
            logical.retire(self._free_unguarded)
            return
        logical.frees.add(logical.claimed(), self.release)  # try again once the work is done

    def _free_unguarded(self) -> None:
        self.queue.unless_gated(
            [self.queue.timeline], self._table.vkQueueWaitIdle, self.queue.handle
        )
        self._free()

    def _free(self) -> None:
        for images in (*self._retired, *filter(None, [self.images])):
            images.free()
        self.images, self._retired, self._held = None, [], None
        while self._callbacks:
            self._logical.callbacks.add((), self._callbacks.pop(0))
        for frame in self.device_frames:
            binary_of(frame.image_available).destroy()
        self._surface.set_swapchain(None)

    def details(self) -> str:
        width, height = self.images.extent if self.images else (0, 0)
        images, in_flight = len(self.images.frames) if self.images else 0, len(self.device_frames)
        return f"{width}x{height}, {images} images, {in_flight} frames in flight"
