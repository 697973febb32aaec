"""The frame loop, as the program sees it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress

from .._basics.arguments import check_callable, integer
from .._basics.errors import SetupError, TimelineError, UsageError
from .._basics.interrupts import uninterrupted
from .._device.device import Device
from .._device.queue import Queue
from .._lifetime import Object, constructor, inner_of
from .._submit.logical import LogicalDevice, logical_device_of
from .._sync.awaiting import wait_here, wait_on_workers
from .._sync.blocking import time_limit
from .._tracking.use import Use, bits_of
from .frame import Frame
from .images import SwapchainFrame
from .pacing import Pacer
from .presenter import Acquired, DeviceFrame, Presenter
from .settings import PresentModes, Settings
from .surface import Size, Surface, SurfaceState


class Swapchain(Object[Presenter]):
    """Presents to `surface` from `device.graphics`, and follows the window's size by itself.

    `present_mode` is "fifo", "fifo-relaxed", "mailbox" or "immediate", or a tuple of them in order
    of preference. `usage` adds `VK_IMAGE_USAGE_*` bits to colour attachment. `format` defaults to
    8-bit sRGB, or the nearest that allows the usage, and `color_space` to sRGB. `image_count` asks
    for at least so many images, within the surface's limits. Raises `SetupError` if the surface
    does not offer what is asked for.

    One thread at a time may use it; others may submit to the queue meanwhile.
    """

    @constructor
    def __init__(
        self,
        device: Device,
        surface: Surface,
        frames_in_flight: int = 2,
        *,
        present_mode: PresentModes = "fifo",
        usage: int = 0,
        format: int | None = None,
        color_space: int | None = None,
        image_count: int | None = None,
        name: str | None = None,
    ) -> None:
        logical = logical_device_of(device)
        count = integer("frames_in_flight", frames_in_flight, low=1, high=64)
        target = _checked_surface(device, logical, surface)
        settings = Settings(
            logical, target, surface.wayland, usage, format, color_space, image_count
        )
        settings.choose_mode(present_mode)
        self.surface = surface
        self.format = settings.format
        self.color_space = settings.color_space
        window = _size_of(surface)
        self._create(
            logical, name, Presenter, device, target, settings, Pacer(surface.refresh_rate)
        )
        self._loop = _Loop(self._inner, device.graphics, surface)
        self._inner.run(wait_here, self._inner.start(count, window))

    @property
    def swapchain_frames(self) -> tuple[SwapchainFrame, ...]:
        """One for each image. They are replaced when the window changes."""
        return self._inner.images.frames if self._inner.images else ()

    @property
    def device_frames(self) -> tuple[DeviceFrame, ...]:
        """One for each frame in flight."""
        return self._inner.device_frames

    @property
    def extent(self) -> Size:
        return self._inner.images.extent if self._inner.images else (0, 0)

    @property
    def present_mode(self) -> str:
        """The mode in use. Set it, as in the constructor, to change it from the next frame on."""
        return self._inner.settings.present_mode

    @present_mode.setter
    def present_mode(self, wanted: PresentModes) -> None:
        self._inner.check()
        self._inner.settings.choose_mode(wanted)

    def frame(self, use: Use = Use.COLOR_ATTACHMENT, *, timeout: float | None = None) -> FrameBlock:
        """For `with` or `async with`: acquires an image and readies it for `use`. At the end of
        the block, submits and presents. Give `Use.PRESENT` for a render pass that ends in
        `PRESENT_SRC`.

        The block gets a `Frame`. It gets None if there is nothing to draw on, after a short pause,
        or if no image comes within `timeout` seconds or within 0.1 s: handle events and try
        again. With `timeout=0`, entering never sleeps.

        If the block raises or is cancelled before its submit, the next frame gets the same image.
        """
        bits_of(use, "use")
        return FrameBlock(self._loop, use, time_limit(timeout))

    def defer(self, callback: Callable[[], object]) -> None:
        """Run `callback` once the present images are retired and the GPU has finished with them."""
        check_callable("callback", callback)
        self._inner.check()
        self._inner.defer(callback)

    @uninterrupted
    def destroy(self) -> None:
        """Wait for its presents, free it, and run the callbacks that were deferred on it."""
        self._loop.end_frame()
        self._inner.destroy()
        self._inner.queue.logical.catch_up()


class _Loop:
    """Keeps a swapchain to one frame at a time."""

    def __init__(self, presenter: Presenter, queue: Queue, surface: Surface) -> None:
        self.presenter = presenter
        self._queue = queue
        self._surface = surface
        self._frame: Frame | None = None
        self._block: Callable[[], object] = lambda: None  # a weak reference to the open block

    def open(self, block: FrameBlock) -> Size:
        self.presenter.check()
        if self._block() is not None:
            raise UsageError(f"{self.presenter} is inside a frame already")
        self.end_frame()  # in case Ctrl-C kept the last block from ending its frame
        self._block = weakref.ref(block)
        return _size_of(self._surface)

    def draw(self, acquired: Acquired | None, use: Use, awaited: bool = False) -> Frame | None:
        if acquired is not None:
            self._frame = Frame(self.presenter, self._queue, acquired, use, awaited)
        return self._frame

    def unfinished(self) -> Frame | None:
        return None if self.presenter.destroyed else self._frame

    def end_frame(self) -> None:
        if self._frame is not None:
            self._frame._end()  # noqa: SLF001  # only its block may end a frame
        self._frame = None

    def close(self, block: FrameBlock) -> None:
        if self._block() is block:
            self._block = lambda: None
            self.end_frame()


class FrameBlock:
    """What `Swapchain.frame` returns. The async form leaves its waits to workers."""

    def __init__(self, loop: _Loop, use: Use, limit: int | None) -> None:
        self._loop = loop
        self._presenter = loop.presenter
        self._use = use
        self._limit = limit

    def __enter__(self) -> Frame | None:
        presenter = self._presenter
        try:
            steps = presenter.acquire(self._loop.open(self), self._limit, polling=False)
            return self._loop.draw(presenter.run(wait_here, steps), self._use)
        except BaseException:
            self._loop.close(self)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            frame = self._loop.unfinished()
            if frame and error is None:
                if frame.point is None:
                    frame.submit()
                self._presenter.run(wait_here, self._presenter.present())
            elif frame and frame.point is not None:  # it is shown unless a gate is shut
                with suppress(TimelineError):  # this error must not hide the block's exception
                    if not self._presenter.gated():
                        self._presenter.run(wait_here, self._presenter.present())
        finally:
            self._loop.close(self)

    async def __aenter__(self) -> Frame | None:
        presenter = self._presenter
        try:
            steps = presenter.acquire(self._loop.open(self), self._limit, polling=True)
            acquired = await wait_on_workers(steps, presenter.run)
            return self._loop.draw(acquired, self._use, awaited=True)
        except BaseException:
            self._loop.close(self)
            raise

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        presenter = self._presenter
        try:
            frame = self._loop.unfinished()
            if frame and error is None:
                if frame.point is None:  # behind a gate, the submit would block
                    gates = presenter.gates_open(presenter.queues_to_clear())
                    await wait_on_workers(gates, presenter.run)
                    frame.submit()
                await wait_on_workers(presenter.present(), presenter.run)
            elif frame and isinstance(error, Exception):  # a cancelled task must end at once
                with suppress(TimelineError):
                    if frame.point is not None and not presenter.gated():
                        await wait_on_workers(presenter.present(), presenter.run)
        finally:
            self._loop.close(self)


def _size_of(surface: Surface) -> Size:
    width, height = surface.size()
    return width, height


def _checked_surface(device: Device, logical: LogicalDevice, surface: Surface) -> SurfaceState:
    target = inner_of(surface, SurfaceState, "surface", "a Surface")
    if target.instance.handle != logical.instance.handle:
        raise UsageError(f"{surface} belongs to another instance")
    logical.reclaim()  # a swapchain that was destroyed behind a gate is freed later
    target.check_unused()
    if not logical.table.vkCreateSwapchainKHR:
        raise SetupError("the device lacks VK_KHR_swapchain: make it with Device(surface=...)")
    if not logical.gpu.presents(device.graphics.family, target.handle):
        raise SetupError(f"{device.gpu_name} cannot present to {surface}: use Device(surface=...)")
    return target
