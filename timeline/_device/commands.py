"""A command buffer for one recording and one submit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._driver.binding import checked_handle, ffi, raw_handle
from .._driver.errors import DestroyedObjectError, UsageError, UsageValueError, wrong_type
from .._driver.lifetime import Object
from .._sync.stages import check_stages
from . import barriers
from .barriers import Use

if TYPE_CHECKING:
    from .._sync.point import TimelinePoint
    from .queue import Queue

_COLOR, _DEPTH, _REMAINING = 1, 2, 2**32 - 1

# The state of a command buffer is its queue while that may take it with no further check, and the
# value of its submit once it has one. Or else it is one of these:
RECEIVING = "receiving"  # recording, with resources that others hand over to it
ITS_FRAME = "its frame's"  # recording, and only the frame that it draws may submit it
ENDED = "ended"  # by a submit that is being made, or has failed
ENDED_FOR_FRAME = "ended, and its frame's"
DESTROYED = "destroyed"
_ENDED = (ENDED, ENDED_FOR_FRAME)


class CommandBuffer(Object):
    """From `queue.begin()`. Submitting ends it and uses it up; do not end it yourself.

    One thread at a time may use it, but any thread: each has a command pool to itself. The handle
    is recycled and this object is not, so a stale reference raises and cannot touch newer work.
    """

    __slots__ = ("_name", "_queue", "_releases", "_slot", "_state")
    _kind = "COMMAND_BUFFER"
    _queue: Queue
    _state: Queue | int | str
    _slot: Any  # a Slot, or None once it is submitted or destroyed
    _releases: tuple[CommandBuffer, ...]  # those that hand resources over to this one

    @property
    def _owner(self) -> Any:  # type: ignore[override]
        return self._queue._context

    @property
    def _destroyed(self) -> bool:  # type: ignore[override]
        return self._state is DESTROYED

    @property
    def _value(self) -> int:
        """That of its submit, or 0."""
        return self._state if isinstance(self._state, int) else 0

    def _check_alive(self) -> None:
        context = self._queue._context
        if self._slot is None or self._state in _ENDED or context.broken:
            self._check_submittable(self._queue)
            context.check()
            raise UsageError(f"{self} was ended by a submit that failed: submit it again")

    def _check_submittable(self, queue: Queue) -> None:
        if self._destroyed:
            raise DestroyedObjectError(f"{self} has been destroyed")
        if self._slot is None:
            raise DestroyedObjectError(
                f"{self} was used up by the submit {self._point()}: call begin() for another "
                "(VUID-vkQueueSubmit2-commandBuffer-03875)"
            )
        home = self._queue
        if home._context is not queue._context:
            raise UsageError(f"{self} belongs to another device")
        if home is not queue:
            raise UsageError(
                f"{self} was begun on {home} of family {home.family}, not on {queue} of family "
                f"{queue.family} (VUID-vkQueueSubmit2-commandBuffer-03878)"
            )

    def _check_submit(self, queue: Queue, earlier: set[CommandBuffer]) -> list[TimelinePoint]:
        """Returns what it has to wait for, when submitted together with the `earlier` ones."""
        self._check_submittable(queue)
        if self._state in (ITS_FRAME, ENDED_FOR_FRAME):
            raise UsageError("a frame's commands have to wait for its image: use frame.submit()")
        if self in earlier:
            raise UsageError(f"{self} is in this submit twice")
        releases = [release for release in self._releases if release not in earlier]
        for release in releases:
            if not release._value:
                raise UsageError(
                    f"{self} takes over a resource from {release}, which must be submitted "
                    "first (VUID-vkQueueSubmit2-commandBuffer-03879)"
                )
        return [release._point() for release in releases]

    def _keep_for_frame(self) -> None:
        if self._slot is not None:
            self._state = ENDED_FOR_FRAME if self._state in _ENDED else ITS_FRAME

    def _let_frame_submit(self) -> None:
        if self._state is ITS_FRAME:
            self._state = RECEIVING if self._releases else self._queue
        elif self._state is ENDED_FOR_FRAME:
            self._state = ENDED

    def _point(self) -> TimelinePoint:
        return self._queue._timeline._point(self._value)

    @property
    def handle(self) -> Any:
        """The raw Vulkan handle. Keep this object for as long as you use it."""
        self._check_alive()
        return self._slot.handle

    _handle = handle

    def barrier(
        self, before: Use, after: Use, *, image: Any = None, subresources: Any = None
    ) -> None:
        """Order one use of memory before another. With an `image`, change its layout to suit.

        `subresources` is a `VkImageSubresourceRange`; by default, all levels and layers.
        """
        self._check_uses(before, after)
        self._record(
            barriers.build(before, after, None, *_image(before, after, image, subresources))
        )

    def hand_over(
        self,
        to: CommandBuffer,
        before: Use,
        after: Use,
        *,
        buffer: Any = None,
        image: Any = None,
        subresources: Any = None,
    ) -> None:
        """Pass a raw exclusive buffer or image on to the queue of `to`, recording both halves.

        Submit this command buffer first; the submit of `to` then waits for it. Within one family
        there is no ownership to pass, and `to` gets one plain barrier.
        """
        if not isinstance(to, CommandBuffer):
            raise wrong_type("to", "a CommandBuffer", to)
        if to._queue._context is not self._queue._context:
            raise UsageError(f"{to} belongs to another device")
        if (buffer is None) == (image is None):
            raise UsageValueError("give either a buffer or an image")
        if image is None and not raw_handle(buffer, "VkBuffer"):
            raise wrong_type("buffer", "a raw VkBuffer (a Buffer needs no handing over)", buffer)
        self._check_uses(before)
        to._check_uses(after)
        what = (before, after, buffer, *_image(before, after, image, subresources))
        families = (self._queue.family, to._queue.family)
        if families[0] == families[1]:
            to._record(barriers.build(*what))
        else:
            self._record(barriers.build(*what, families, "release"))
            to._record(barriers.build(*what, families, "acquire"))
        if to is not self:  # a barrier alone would not do if `to` came first, or on another queue
            if to._state is not ITS_FRAME:
                to._state = RECEIVING
            to._releases += (self,)

    def _check_uses(self, *uses: Use) -> None:
        self._check_alive()
        for use in uses:
            if type(use) is not Use:
                raise wrong_type("a use", "a member of timeline.Use", use)
            check_stages(use.stages, self._queue._flags)

    def _record(self, barrier: barriers.Barrier) -> None:
        self._queue._table.vkCmdPipelineBarrier2(self.handle, barrier.pointer)

    def destroy(self) -> None:
        """Throw the recording away. After a submit there is nothing to do."""
        if self._slot is not None:
            self._state, self._slot = DESTROYED, None  # the slot finds its own way back

    def __str__(self) -> str:
        if self._name is None:
            return f"a CommandBuffer of the {self._queue._timeline._label} queue"
        return super().__str__()

    def _details(self) -> str:
        return "recording" if self._slot else f"submitted as {self._point()}"


def _image(before: Use, after: Use, image: Any, subresources: Any) -> tuple[Any, tuple[int, ...]]:
    """The image and its range, in a form that can key the cache of barriers."""
    if image is None:
        return None, ()
    checked_handle("image", image, "VkImage")
    if before.layout is None or not after.layout:
        raise UsageValueError(f"an image cannot go from {before.name} to {after.name}")
    if subresources is None:
        aspect = _DEPTH if Use.DEPTH_ATTACHMENT in (before, after) else _COLOR
        return image, (aspect, 0, _REMAINING, 0, _REMAINING)
    kind = ffi.typeof("VkImageSubresourceRange")
    if not isinstance(subresources, ffi.CData) or ffi.typeof(subresources) is not kind:
        raise wrong_type("subresources", "a VkImageSubresourceRange", subresources)
    return image, tuple(getattr(subresources, name) for name, _ in kind.fields)
