"""The frame loop: acquire, submit, present, and a new swapchain when the window changes."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import perf_counter_ns
from typing import Any

from .._device.barriers import Use
from .._device.device import Device
from .._driver.arguments import integer
from .._driver.binding import NULL, ffi, vk
from .._driver.errors import DeadlockError, SetupError, TimelineError, UsageError, wrong_type
from .._driver.interrupts import uninterrupted
from .._driver.table import NOT_READY, OUT_OF_DATE, SUBOPTIMAL, TIMEOUT
from .._sync import order
from .._sync.binary import BinarySemaphore
from .._sync.context import DeviceObject
from .._sync.links import require_backed
from .frame import DeviceFrame, Frame
from .images import Images, Settings, SwapchainFrame, choose_extent
from .surface import Size, Surface

ACQUIRE_TIMEOUT_NS = 100_000_000
PAUSE = 0.02  # seconds of sleep when there is no frame, so that no loop spins
ASK_SIZE_EVERY = 16  # frames
MAX_RETIRED = 6  # NVIDIA's drivers refuse to create more at about ten
_NO_IMAGE = 2**32 - 1


class Swapchain(DeviceObject):
    """Presents to a surface from `device.graphics`, and follows the window's size by itself.

    `usage` adds `VK_IMAGE_USAGE_*` bits to colour attachment. `format` defaults to 8-bit sRGB.
    One thread at a time may use it; others may submit to the queue meanwhile.
    """

    _kind = "SWAPCHAIN_KHR"

    def __init__(
        self,
        device: Device,
        surface: Surface,
        frames_in_flight: int = 2,
        *,
        present_mode: str = "fifo",
        usage: int = 0,
        format: int | None = None,
        name: str | None = None,
    ) -> None:
        self._table = self._attach(device, name)
        count = integer("frames_in_flight", frames_in_flight, low=1, high=64)
        _check_surface(device, surface)
        self.surface = surface
        self._queue = device.graphics
        self._settings = Settings(device, surface, present_mode, usage, format)
        self.format = self._settings.format
        self.device_frames: tuple[DeviceFrame, ...] = ()
        self._images: Images | None = None
        self._retired: list[Images] = []
        self._turn = 0
        self._frame: Frame | None = None
        self._block: Callable[[], object] = lambda: None  # a weak reference to that of `_frame`
        self._window: Size = (0, 0)  # the size that the images were made for
        self._stale = True
        self._holding = False  # set from an acquire until its present has gone through
        self._tolerant = False  # a rebuild did not cure "suboptimal", so another will not
        self._suboptimal = False  # what the last acquire said
        self._index = ffi.new("uint32_t*")
        self._present = vk.VkPresentInfoKHR(
            pWaitSemaphores=[NULL], pSwapchains=[NULL], pImageIndices=self._index
        )
        self._register(self._context, NULL, name)
        surface._swapchain = self
        with ExitStack() as on_failure:
            on_failure.callback(self.destroy)
            for index in range(count):
                semaphore = BinarySemaphore(device, name=f"image available {index}")
                self.device_frames += (DeviceFrame(index, semaphore._make_internal()),)
            self._rebuild(surface.size())
            on_failure.pop_all()

    @property
    def swapchain_frames(self) -> tuple[SwapchainFrame, ...]:
        """One for each image. They are replaced when the window changes."""
        return self._images.frames if self._images else ()

    @property
    def extent(self) -> Size:
        return self._images.extent if self._images else (0, 0)

    def frame(self, use: Use = Use.COLOR_ATTACHMENT) -> _FrameBlock:
        """For `with`: acquires an image and readies it for `use`; at the end, submits and presents.

        Gives None, after a short pause, if there is nothing to draw on: handle events and retry.
        """
        return _FrameBlock(self, use)

    def _begin(self, use: Use) -> Frame | None:
        self._check()
        if self._frame is not None and not self._frame._over:
            if self._block() is not None:
                raise UsageError(f"{self} is inside a frame already")
            self._frame._end()  # Ctrl-C kept its block from doing so
        if self._holding:
            self._abandon_image()
        device_frame = self.device_frames[self._turn % len(self.device_frames)]
        device_frame.completion_point.wait()
        if self._retired:
            self._free_retired()
        images = self._acquire(device_frame.image_available)
        if images is None:
            time.sleep(PAUSE)
            return None
        self._turn += 1
        frame = Frame(self._queue, device_frame, images.frames[self._index[0]], images)
        frame.transition(use)
        return frame

    def _acquire(self, semaphore: BinarySemaphore) -> Images | None:
        for _ in range(2):  # the window may change again while the swapchain is being rebuilt
            window = self.surface.size() if self._size_is_due() else self._window
            if self._stale or window != self._window:
                self._rebuild(window)
            if self._stale or self._images is None:
                return None
            result = self._call_acquire(self._images, semaphore)
            if result in (0, SUBOPTIMAL):
                return self._images
            if result in (TIMEOUT, NOT_READY):
                return None
            if result != OUT_OF_DATE:
                raise self._table.error(result, "vkAcquireNextImageKHR")
            self._stale = True
        return None

    def _size_is_due(self) -> bool:
        """A driver that takes its extent from the window reports resizes, so we ask less often."""
        images = self._images
        if (
            self._stale
            or images is None
            or not (images.follow_window and self.surface._size_is_slow)
        ):
            return True
        return self._turn % ASK_SIZE_EVERY == 0

    def _call_acquire(self, images: Images, semaphore: BinarySemaphore) -> int:
        table, start = self._table, perf_counter_ns()
        handle = semaphore.handle
        self._index[0] = _NO_IMAGE
        result = None
        try:
            result = table.vkAcquireNextImageKHR(
                table.handle, images.handle, ACQUIRE_TIMEOUT_NS, handle, NULL, self._index
            )
        finally:
            # If Ctrl-C took the result with it, the index still tells.
            if result in (0, SUBOPTIMAL) or (result is None and self._index[0] != _NO_IMAGE):
                self._holding = semaphore._armed = True
                semaphore._last_use = None
        self._suboptimal = result == SUBOPTIMAL
        if observer := self._context.observer:
            observer._presented(start, "acquire", None)
        return int(result)

    def _finish(self, frame: Frame) -> None:
        point = frame.submit() if frame.point is None else frame.point
        image, queue, info = frame.swapchain_frame, self._queue, self._present
        if image._presented:
            # This image has come back, so its last present is over, and all the earlier ones.
            for old in self._retired:
                old.free_after = point if old.free_after is None else old.free_after
        info.pWaitSemaphores[0] = image.render_finished.handle
        start = perf_counter_ns()
        while True:
            require_backed(queue._timeline, queue._timeline._last)
            with queue._lock:
                if not queue._timeline._gates:  # another thread may just have added one
                    result = self._table.vkQueuePresentKHR(queue._handle, ffi.addressof(info))
                    break
        if observer := self._context.observer:
            observer._presented(start, "present", point)
        if result not in (0, SUBOPTIMAL, OUT_OF_DATE):
            raise self._table.error(result, "vkQueuePresentKHR")
        image.render_finished._armed = False  # even "out of date" consumes the signal
        image._presented = True
        self._holding = False
        self._judge(result)

    def _judge(self, result: int) -> None:
        """Decide from the results of acquire and present whether to rebuild."""
        if result == OUT_OF_DATE:
            self._stale = True
        elif result != SUBOPTIMAL and not self._suboptimal:
            self._tolerant = False
        else:
            extent = choose_extent(self._settings.capabilities(), self._window)
            self._stale = not self._tolerant or extent != self.extent
            self._tolerant = True

    def _abandon_image(self) -> None:
        """The last frame was never presented. Its image only goes back with its swapchain, and
        only a wait clears the signal of its acquire."""
        self._stale = True
        for frame in self.device_frames:
            semaphore = frame.image_available
            if semaphore._armed is not False:
                self._queue.submit(wait=semaphore, label="abandoned frame")
            if semaphore._last_use:  # from the books, as Ctrl-C may have taken a submit's result
                frame.completion_point = self._queue._timeline._point(semaphore._last_use[1])
        self._holding = False

    def _rebuild(self, window: Size) -> None:
        self._stale = True
        capabilities = self._settings.capabilities()
        extent = choose_extent(capabilities, window)
        if extent is None:
            return
        # After a failed creation, the retired swapchain still holds the window.
        if len(self._retired) >= MAX_RETIRED or (self._retired and self._images is None):
            self._drain()
            self._free_all(self._retired)
        self._replace_images(capabilities, extent)
        self._window, self._stale = window, False

    @uninterrupted()
    def _replace_images(self, capabilities: Any, extent: Size) -> None:
        old, self._images, self._handle = self._images, None, NULL
        if old:
            self._retired.append(old)  # first, since even a creation that fails retires it
        images = Images(self._settings, capabilities, extent, old.handle if old else NULL)
        self._present.pSwapchains[0] = self._handle = images.handle
        self._images = images
        self.name = self._name

    def _free_retired(self) -> None:
        while self._retired:
            point = self._retired[0].free_after
            if point is None or not point.reached:
                return
            with uninterrupted():
                self._retired.pop(0).free()

    @uninterrupted()
    def _free_all(self, images: list[Images]) -> None:
        while images:
            images.pop(0).free()

    def _drain(self) -> None:
        """The one real idle wait, which alone covers presents. It never runs behind a gate."""
        queue = self._queue
        while True:
            require_backed(queue._timeline, queue._timeline._last)
            queue.last_point.wait()
            with queue._lock:
                if not queue._timeline._gates:
                    self._table.call("vkQueueWaitIdle", queue._handle)
                    return

    def _release(self) -> None:
        if self._frame is not None and not self._frame._over:
            self._frame._end()
        self._free_when_idle()

    def _free_when_idle(self) -> None:
        try:
            self._abandon_image()
            self._drain()
        except (DeadlockError, KeyboardInterrupt) as error:  # try again once the work is done
            self._context.deferred.add(self._context.claimed_points(), self._free_when_idle)
            if isinstance(error, KeyboardInterrupt):
                raise
        except TimelineError:  # the device is lost, closing, or out of memory
            self._context.retire(self._free_unguarded)
        else:
            self._free()

    def _free_unguarded(self) -> None:
        with self._queue._lock:
            if not order.gated(self._queue._timeline):
                self._table.vkQueueWaitIdle(self._queue._handle)
        self._free()

    @uninterrupted()
    def _free(self) -> None:
        self._free_all([*self._retired, *filter(None, [self._images])])
        self._images = None
        for frame in self.device_frames:
            frame.image_available.destroy()
        self.surface._swapchain_freed()

    def _details(self) -> str:
        width, height = self.extent
        images, in_flight = len(self.swapchain_frames), len(self.device_frames)
        return f"{width}x{height}, {images} images, {in_flight} frames in flight"


class _FrameBlock:
    def __init__(self, swapchain: Swapchain, use: Use) -> None:
        self._swapchain, self._use = swapchain, use

    def __enter__(self) -> Frame | None:
        swapchain = self._swapchain
        self._frame = swapchain._begin(self._use)
        swapchain._block, swapchain._frame = weakref.ref(self), self._frame
        return self._frame

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        frame = self._frame
        if frame is None or frame._over:
            return
        try:
            if error is None:
                self._swapchain._finish(frame)
            elif frame.point is not None:  # it is complete, so it is shown
                with suppress(TimelineError):
                    self._swapchain._finish(frame)
        finally:
            frame._end()


def _check_surface(device: Device, surface: Surface) -> None:
    if not isinstance(surface, Surface):
        raise wrong_type("surface", "a Surface", surface)
    if surface.instance._handle != device.instance._handle:
        raise UsageError(f"{surface} belongs to another instance")
    if surface._swapchain is not None:
        raise UsageError(f"{surface} is still used by {surface._swapchain}")
    if not device._context.table.vkCreateSwapchainKHR:
        raise SetupError("the device lacks VK_KHR_swapchain: make it with Device(surface=...)")
    if not device._gpu.presents(device.graphics.family, surface.handle):
        raise SetupError(f"{device.gpu_name} cannot present to {surface}: use Device(surface=...)")
