"""The frame that is being drawn."""

from __future__ import annotations

from collections.abc import Callable

from .._basics.arguments import check_callable
from .._basics.errors import UsageError
from .._basics.interrupts import uninterrupted
from .._commands.command_buffer import CommandBuffer
from .._device.queue import Queue, links_for, to_submit
from .._driver.binding import CData
from .._lifetime import inner_of
from .._resources.image import Image
from .._submit.recording import RECORDING, Recording
from .._sync.fence import Fence
from .._sync.gates import wait_until_backed
from .._sync.links import NOT_GIVEN, Signals, Waits
from .._sync.semaphore import TimelinePoint
from .._tracking.use import Use
from .images import SwapchainFrame
from .presenter import Acquired, DeviceFrame, Presenter


class Frame:
    """An acquired image and a command buffer to draw on it, for the length of one `with` block.

    `image` is the swapchain's, as an `Image`, and `extent` its size. `rebuilt` is true in the first
    frame on a new set of images, and again after such a frame that raised before its submit.
    """

    def __init__(
        self, presenter: Presenter, queue: Queue, acquired: Acquired, use: Use, awaited: bool
    ) -> None:
        self.image: Image = acquired.images.images[acquired.index]
        self.extent = acquired.images.extent
        self.rebuilt = not acquired.images.drawn_on
        self.device_frame: DeviceFrame = acquired.device_frame
        self.swapchain_frame: SwapchainFrame = acquired.images.frames[acquired.index]
        self._presenter = presenter
        self._queue = queue
        self._acquired: Acquired | None = acquired  # until the block ends
        self._point: TimelinePoint | None = None  # from then on: a later frame may get the image
        self._first_use = use
        self._awaited = awaited  # on an event loop, a frame leaves its waits to the present
        self.commands = self._begin()
        self._recording = inner_of(self.commands, Recording, "", "")

    def _begin(self) -> CommandBuffer:
        commands = self._queue.begin()
        commands.use(self.image, self._first_use)
        return commands

    @property
    def point(self) -> TimelinePoint | None:
        """The point of the frame's submit, or None before the submit."""
        return self._acquired.point if self._acquired else self._point

    def transition(self, use: Use) -> None:
        """Move the image to another use. The same as `commands.use(image, use)`."""
        self.commands.use(self.image, use)

    def defer(self, callback: Callable[[], object]) -> None:
        """`Device.defer` on this frame's submit, even if that is still to come."""
        check_callable("callback", callback)
        if self._acquired is None:
            raise UsageError("this frame is over: use device.defer(frame.point, callback)")
        # With no submit, earlier frames may still use what the callback frees.
        self._recording.defer(callback, or_after_last_submit=True)

    def submit(
        self,
        *earlier: CommandBuffer | CData,
        wait: Waits = NOT_GIVEN,
        signal: Signals = (),
        fence: Fence | None = None,
        label: str | None = "frame",
    ) -> TimelinePoint:
        """Submit now, with more waits, signals, or command buffers to run before `commands`.

        Those command buffers find the image ready for the use that the frame began with. Without
        this call, the end of the `with` block submits. Behind a gate, the call waits for the thread
        that opens the gate, and raises `DeadlockError` if there is no such thread. Under
        `async with`, the end of the block awaits the points in `wait` instead.
        """
        if self._acquired is None or self._acquired.point is not None:
            raise UsageError("this frame has been submitted already, or its block has ended")
        queue = self._presenter.queue
        queue.catch_up()
        links = links_for(queue, wait, signal, fence)
        for counter, value in links.moments:  # the present could not follow a submit held back
            counter.check()
            if not self._awaited:
                wait_until_backed(queue.logical, counter, value)
        if self._recording.state is RECORDING:
            self.commands.use(self.image, Use.PRESENT)
        # The image gets ready in front of the first command buffer that declares it.
        opening = (self._begin(),) if earlier else ()
        batch = to_submit((*opening, *earlier, self.commands))
        return self._presenter.run(self._presenter.submit, batch, links, label)

    @uninterrupted
    def _end(self) -> None:
        """The block is over, whether or not the frame was submitted. Twice is harmless."""
        self._point, self._acquired = self.point, None
        self.commands.destroy()

    def __repr__(self) -> str:
        return f"<Frame {self.device_frame.index} on image {self.swapchain_frame.index}>"
