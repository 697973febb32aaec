"""Command buffers, as the program sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING

from .._basics.arguments import check_callable
from .._basics.errors import UsageError, UsageValueError, wrong_type
from .._driver.binding import CData, address, raw_handle
from .._lifetime import Object, inner_of
from .._resources.buffer import Buffer
from .._resources.image import Image
from .._resources.parts import BufferPart, ImagePart, transferred
from .._shaders.compute import ComputePipeline
from .._shaders.graphics import GraphicsPipeline
from .._shaders.pipeline import PipelineState
from .._submit.barriers import subresources_of
from .._submit.recording import Recording
from .._sync.semaphore import TimelineSemaphore
from .._tracking.barrier import Barrier, BufferBarrier
from .._tracking.use import Use, bits_of
from . import binding
from .declarations import by_resource, declare
from .download import Download
from .hand_over import hand_over, image_barrier
from .methods import add_methods
from .raw_calls import before_raw_call
from .render import render

Offset = int | tuple[int, ...]
WholeOrPart = Buffer | Image | BufferPart | ImagePart
_A_PIPELINE = "a ComputePipeline or a GraphicsPipeline"


class CommandBuffer(Object[Recording]):
    """From `queue.begin()` or `queue.record()`. Submitting ends it; do not end it yourself.

    Each `vkCmd*` of the `vulkan` package is a method, less its first argument. The methods that
    fill, update, copy, blit, resolve or clear, and those that take vertices, indices or indirect
    arguments, see the `Buffer` or `Image` that they are given, and need no `use`.

    One thread at a time may use it, but any thread: each has a command pool to itself. The handle
    is recycled and this object is not, so a stale reference raises and cannot touch newer work.
    """

    __slots__ = ("_semaphore",)

    def __init__(self, begin: Callable[[object], Recording], semaphore: TimelineSemaphore) -> None:
        self._semaphore = semaphore  # the queue's, for the points of downloads
        self._inner = begin(self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., None]: ...

    @property
    def handle(self) -> CData:
        """The raw Vulkan handle. Keep this object for as long as you use it."""
        return self._inner.run(self._inner.escape)

    def __int__(self) -> int:
        """The binding asks for this in each raw call."""
        self._inner.run(before_raw_call, self._inner)
        return address(self._inner.handle)

    def bind(
        self, pipeline: ComputePipeline | GraphicsPipeline, *given: object, push: object = b""
    ) -> None:
        """Bind a pipeline, for the `vkCmdDispatch*` or `vkCmdDraw*` methods that follow.

        `given` are its `DescriptorSet`s, or just the resources in the order of the bindings.
        `push` are all of its push constants. A mistake raises, names the shader's variable, and
        records nothing.
        """
        state = inner_of(pipeline, PipelineState, "pipeline", _A_PIPELINE)
        self._inner.run(binding.bind_for_methods, self._inner, state, given, push)

    def dispatch(
        self,
        pipeline: ComputePipeline,
        groups: int | Sequence[int],
        *given: object,
        push: object = b"",
    ) -> None:
        """`bind` a `ComputePipeline`, and dispatch it with one to three counts of groups."""
        if not isinstance(pipeline, ComputePipeline):
            raise wrong_type("the pipeline of a dispatch", "a ComputePipeline", pipeline)
        self._inner.run(binding.dispatch, self._inner, pipeline._inner, groups, given, push)  # noqa: SLF001

    def render(
        self,
        color: WholeOrPart | Sequence[WholeOrPart] | None,
        depth: WholeOrPart | None = None,
        *,
        clear: object = None,
        resolve: WholeOrPart | Sequence[WholeOrPart | None] | None = None,
    ) -> AbstractContextManager[CommandBuffer]:
        """For `with`: a pass on an image or a list of them. It gives the `draws`, a command buffer
        for binds and draws, with the viewport set. All that they use is made ready before the pass.

        Without `clear` the pass keeps the contents. A colour clears every colour image, and the
        depth to 1. A list has a value or None for each image, the depth last. `resolve` has an
        image with one sample for each colour image, and may have another for the depth.

        Inside the block this command buffer takes no command. If the block raises, the pass is
        left out.
        """
        wrap = partial(CommandBuffer, semaphore=self._semaphore)
        return render(self._inner, wrap, color, depth, clear, resolve)

    def use(
        self,
        resource: WholeOrPart | Iterable[object],
        use: Use | None = None,
        *,
        discard: bool = False,
        subresources: CData = None,
    ) -> None:
        """Declare what the next raw commands do with a `Buffer` or an `Image`.

        It records a barrier if one is needed, so call it outside render passes. The submit then
        waits for conflicting work on any queue. A list of resources, or a list of pairs of a
        resource and its use, shares one barrier.

        `discard` says that an image's contents are not needed. `subresources` is a
        `VkImageSubresourceRange`; by default, all levels and layers. Raises `UsageValueError` for
        a use that the queue or the resource cannot serve.
        """
        recording = self._inner
        given: object = resource
        if type(resource) is ImagePart and subresources is None:
            given, subresources = resource.image, subresources_of(resource.subresources)
        elif type(resource) is BufferPart:
            given = resource.buffer
        if subresources is not None and not isinstance(given, Object):
            raise UsageValueError("subresources are those of one image: declare it by itself")
        recording.run(declare, recording, by_resource(given, use), discard, subresources)

    def upload(
        self,
        target: WholeOrPart,
        data: object,
        *,
        offset: Offset = 0,
        extent: tuple[int, ...] | None = None,
        level: int = 0,
        layer: int | None = None,
        aspect: int | None = None,
    ) -> None:
        """Record a copy of `data`, in C order, to a `Buffer` or an `Image`. `data` is free at once.

        `data` is anything with the buffer protocol. `offset` is in bytes for a buffer. For an
        image, `offset` and `extent` are in texels, within one `level`; by default the copy covers
        all of it, and every layer. `aspect` picks depth or stencil where the format has both.

        Raises `UsageValueError`, and records nothing, if the size or the shape is wrong.
        """
        recording = self._inner
        inner, where, room = transferred(target, "target", (offset, extent, level, layer, aspect))
        recording.run(inner.upload, recording, data, where, room)

    def download(
        self,
        source: WholeOrPart,
        size: int | None = None,
        *,
        offset: Offset = 0,
        extent: tuple[int, ...] | None = None,
        level: int = 0,
        layer: int | None = None,
        aspect: int | None = None,
        into: object = None,
    ) -> Download:
        """Record a copy from a `Buffer` or an `Image` to the host. Collect it after the submit.

        `size` defaults to that of `into`, or else to the rest of the buffer. `into` is a writable
        array in C order. `result()` fills it, and if you drop the `Download`, so does any wait
        for the submit. The rest is as for `upload`.
        """
        recording = self._inner
        if recording.reusable:
            raise UsageError("a Download has one result, so it needs a command buffer from begin()")
        inner, where, room = transferred(source, "source", (offset, extent, level, layer, aspect))
        readback = recording.run(inner.download, recording, size, into, where, room)
        return Download(recording, self._semaphore, readback)

    def defer(self, callback: Callable[[], object]) -> None:
        """Run `callback` once the submit has finished, or this command buffer is discarded.

        For one from `record()`, that is once it is destroyed and its last submit has finished.
        """
        check_callable("callback", callback)
        self._inner.outermost().defer(callback)

    def barrier(
        self, before: Use, after: Use, *, image: CData = None, subresources: CData = None
    ) -> None:
        """Order one use of all memory before another. With a raw `image`, change its layout too.

        `subresources` is a `VkImageSubresourceRange`. By default it has all levels and layers, of
        the depth aspect if either use is a depth use, and else of colour. That is wrong for other
        depth and stencil images: give the range, or `Image.adopt` the image and call `use`.
        """
        recording = self._inner
        source, target = _checked_use(recording, before), _checked_use(recording, after)
        if image is None:
            recording.run(recording.barrier, source, target)
        else:
            barrier = image_barrier(source, target, image, subresources)
            recording.run(recording.barrier, 0, 0, [barrier])
            recording.raw_tracker().has_raw_calls = True

    def hand_over(
        self,
        to: CommandBuffer,
        before: Use,
        after: Use,
        *,
        buffer: CData = None,
        image: CData = None,
        subresources: CData = None,
    ) -> None:
        """Pass a raw exclusive `buffer` or `image` on to the queue of `to`, recording both halves.

        Submit this command buffer first; the submit of `to` then waits for it. Within one family
        there is no ownership to pass, and `to` gets one plain barrier.
        """
        giver, taker = self._inner, inner_of(to, Recording, "to", "a CommandBuffer")
        if taker.parent is not giver.parent:
            raise UsageError(f"{to} belongs to another device")
        if (buffer is None) == (image is None):
            raise UsageValueError("give either a buffer or an image")
        if image is None and not raw_handle(buffer, "VkBuffer"):
            raise wrong_type("buffer", "a raw VkBuffer (a Buffer needs no handing over)", buffer)
        source, target = _checked_use(giver, before), _checked_use(taker, after)
        whole: Barrier = BufferBarrier(source, target, buffer)
        if image is not None:
            whole = image_barrier(source, target, image, subresources)
        giver.run(taker.run, hand_over, giver, taker, whole)

    def destroy(self) -> None:
        """Throw the recording away. After the one submit of a `begin()` there is nothing to do."""
        self._inner.destroy()


add_methods(CommandBuffer)


def _checked_use(recording: Recording, use: Use) -> int:
    recording.check()
    recording.check_outside_pass("a barrier")
    bits = bits_of(use)
    recording.check_queue_serves(bits)
    return bits
