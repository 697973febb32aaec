"""The frame that is being drawn, and the ring of frames in flight."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._device import barriers
from .._device.barriers import Use
from .._device.commands import CommandBuffer
from .._device.queue import Queue
from .._driver.errors import UsageError, UsageValueError, wrong_type
from .._sync.binary import BinarySemaphore
from .._sync.fence import Fence
from .._sync.links import Signals, Wait, Waits, as_items, require_backed
from .._sync.point import NO_TIMELINE, TimelinePoint
from .images import Images, SwapchainFrame

_WHOLE_IMAGE = (1, 0, 1, 0, 1)  # the colour aspect, one level, one layer
_USAGE = {  # the VK_IMAGE_USAGE_* bit that each use needs
    Use.TRANSFER_READ: 0x1, Use.TRANSFER_WRITE: 0x2, Use.GRAPHICS_READ: 0x4, Use.COMPUTE_READ: 0x8,
    Use.COMPUTE_WRITE: 0x8, Use.COLOR_ATTACHMENT: 0x10, Use.ANY: 0, Use.PRESENT: 0,
}  # fmt: skip


@dataclass(eq=False)
class DeviceFrame:
    """One for each frame in flight, taken in turn. The program says how many.

    `image_available`, and whatever the program keeps under `index`, may be used again once
    `completion_point` is reached. `Swapchain.frame` waits for that.
    """

    index: int
    image_available: BinarySemaphore
    completion_point: TimelinePoint = field(default_factory=TimelinePoint)


class Frame:
    """An acquired image and a command buffer to draw on it, for the length of one `with` block."""

    def __init__(
        self,
        queue: Queue,
        device_frame: DeviceFrame,
        swapchain_frame: SwapchainFrame,
        images: Images,
    ) -> None:
        self.device_frame = device_frame
        self.swapchain_frame = swapchain_frame
        self.extent = images.extent
        self.commands: CommandBuffer = queue.begin()
        self.commands._keep_for_frame()
        self._usage = images.usage
        self.point: TimelinePoint | None = None  # of its submit
        self._queue = queue
        self._use = Use.DISCARD
        self._callbacks: list[Callable[[], object]] = []
        self._over = False

    def transition(self, use: Use) -> None:
        """Record the barrier that takes the image from its present use to this one."""
        if type(use) is not Use:
            raise wrong_type("use", "a member of timeline.Use", use)
        if use not in _USAGE:
            raise UsageValueError(f"a swapchain image cannot be used for {use.name}")
        if missing := _USAGE[use] & ~self._usage:
            raise UsageValueError(f"{use.name} needs Swapchain(usage={missing:#x})")
        self._move_to(use)

    def _move_to(self, use: Use) -> None:
        image = self.swapchain_frame.image
        self.commands._record(barriers.build(self._use, use, None, image, _WHOLE_IMAGE))
        self._use = use

    def defer(self, callback: Callable[[], object]) -> None:
        """`Device.defer` on this frame's submit, even if that is still to come."""
        if not callable(callback):
            raise wrong_type("callback", "callable", callback)
        if self._over:
            raise UsageError("this frame is over: use device.defer(frame.point, callback)")
        self._callbacks.append(callback)

    def submit(
        self,
        *earlier: CommandBuffer | Any,
        wait: Waits = (),
        signal: Signals = (),
        fence: Fence | None = None,
        label: str | None = "frame",
    ) -> TimelinePoint:
        """Submit now, with more waits, signals, or command buffers to run before `commands`.

        Without this call, the end of the `with` block submits.
        """
        if self.point is not None or self._over:
            raise UsageError("this frame has been submitted already, or its block has ended")
        waits = [self.device_frame.image_available, *as_items(wait)]
        for item in waits[1:]:  # the present could not follow a submit that is held back
            point = item.on if type(item) is Wait else item
            if type(point) is TimelinePoint and point._semaphore is not NO_TIMELINE:
                point._semaphore._check_for(self._queue._context)
                require_backed(point._semaphore, point._value)
        if self._use is not Use.PRESENT:
            self._move_to(Use.PRESENT)
        signals = [self.swapchain_frame.render_finished, *as_items(signal)]
        try:
            self.commands._let_frame_submit()
            self.point = self.device_frame.completion_point = self._queue.submit(
                *earlier, self.commands, wait=waits, signal=signals, fence=fence, label=label
            )
        except BaseException:
            self.commands._keep_for_frame()
            raise
        return self.point

    def _end(self) -> None:
        """The block is over, whether or not the frame was submitted."""
        self._over = True
        self.commands.destroy()
        point = self.point
        if point is None:  # earlier frames may still use what the callbacks free
            point = self._queue.last_point
        for callback in self._callbacks:
            self._queue._deferred.add([point], callback)

    def __repr__(self) -> str:
        return f"<Frame {self.device_frame.index} on image {self.swapchain_frame.index}>"
