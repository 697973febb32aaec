"""Command buffers, as the program sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .._basics.arguments import check_callable
from .._basics.errors import UsageError, UsageValueError, wrong_type
from .._driver.binding import checked_handle, ffi, raw_handle, vk
from .._lifetime import Object, inner_of
from .._sync.semaphore import TimelineSemaphore
from .._tracking.use import ANY, DEPTH, HOST, Use, bits_of, layout_of, name_of
from .barriers import OTHER_QUEUE, REMAINING, BufferBarrier, ImageBarrier, range_of
from .download import Download
from .methods import add_methods
from .plan import Resource
from .pool import CommandPool
from .recording import Recording

_A_RESOURCE = "a Buffer or an Image"
Offset = int | tuple[int, ...]


class CommandBuffer(Object[Recording]):
    """From `queue.begin()` or `queue.record()`. Submitting ends it; do not end it yourself.

    Each `vkCmd*` of the `vulkan` package is a method, less its first argument.

    One thread at a time may use it, but any thread: each has a command pool to itself. The handle
    is recycled and this object is not, so a stale reference raises and cannot touch newer work.
    """

    __slots__ = ("_semaphore",)

    def __init__(
        self, pool: CommandPool, semaphore: TimelineSemaphore, kind: type[Recording]
    ) -> None:
        self._semaphore = semaphore  # the queue's, for the points of downloads
        self._inner = kind(pool)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., None]: ...

    @property
    def handle(self) -> Any:
        """The raw Vulkan handle. Keep this object for as long as you use it."""
        return self._inner.escape(self)

    def __int__(self) -> int:
        recording = self._inner
        if recording.stamp != recording.health.revision:
            recording.touch(self)
        return recording.address

    def use(
        self,
        resource: Object[Any] | Iterable[Object[Any]] | Mapping[Any, Use],
        use: Use | None = None,
        *,
        discard: bool = False,
        subresources: Any = None,
    ) -> None:
        """Declare what the next commands do with a `Buffer` or an `Image`.

        It records a barrier if one is needed, so call it outside render passes. The submit then
        waits for conflicting work on any queue. A list of resources, or a dict from each resource
        to its use, shares one barrier.

        `discard` says that an image's contents are not needed. `subresources` is a
        `VkImageSubresourceRange`; by default, all levels and layers. Raises `UsageValueError` for
        a use that the queue or the resource cannot serve.
        """
        recording = self._inner
        if recording.stamp != recording.health.revision:
            recording.touch(self)
        if not isinstance(resource, Object):
            self._use_all(resource, use, discard, subresources)
            return
        inner = inner_of(resource, Resource, "resource", _A_RESOURCE)
        recording.use(inner, bits_of(use), discard, subresources)  # type: ignore[arg-type]
        if not inner.declared:
            inner.declare()

    def _use_all(self, resources: Any, use: Any, discard: bool, subresources: Any) -> None:
        if isinstance(resources, ffi.CData) or not hasattr(resources, "__iter__"):
            raise wrong_type("resource", f"{_A_RESOURCE} (adopt a raw handle first)", resources)
        if subresources is not None:
            raise UsageValueError("subresources are those of one image: declare it by itself")
        faces = list(resources)
        if self._inner.stamp != self._inner.health.revision:  # a generator has recorded something
            self._inner.touch(self)
        inners = [inner_of(public, Resource, "each resource", _A_RESOURCE) for public in faces]
        if not hasattr(resources, "values"):
            uses = dict.fromkeys(inners, bits_of(use))
        elif use is None:
            uses = dict(zip(inners, map(bits_of, resources.values()), strict=True))
        else:
            raise UsageValueError("a dict gives each resource's use, so leave `use` out")
        self._inner.use_all(uses, discard)
        for inner in inners:
            if not inner.declared:
                inner.declare()

    def upload(
        self,
        target: Object[Any],
        data: Any,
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
        inner = inner_of(target, Resource, "target", _A_RESOURCE)
        self._inner.open(self)
        inner.upload(self._inner, data, (offset, extent, level, layer, aspect))

    def download(
        self,
        source: Object[Any],
        size: int | None = None,
        *,
        offset: Offset = 0,
        extent: tuple[int, ...] | None = None,
        level: int = 0,
        layer: int | None = None,
        aspect: int | None = None,
        into: Any = None,
    ) -> Download:
        """Record a copy from a `Buffer` or an `Image` to the host. Collect it after the submit.

        `size` defaults to that of `into`, or else to the rest of the buffer. `into` is a writable
        array in C order, which `result()` fills. The rest is as for `upload`.
        """
        recording = self._inner
        if recording.reusable:
            raise UsageError("a Download has one result, so it needs a command buffer from begin()")
        inner = inner_of(source, Resource, "source", _A_RESOURCE)
        recording.open(self)
        readback = inner.download(recording, size, into, (offset, extent, level, layer, aspect))
        return Download(recording, self._semaphore, readback)

    def defer(self, callback: Callable[[], object]) -> None:
        """Run `callback` once the submit has finished, or this command buffer is discarded.

        For one from `record()`, that is once it is destroyed and its last submit has finished.
        """
        check_callable("callback", callback)
        recording = self._inner
        recording.check_not_over()
        recording.health.check_clean_up()
        recording.open(self)
        recording.pool.logical.callbacks.add([(recording, 1)], callback, recording.last_submit)

    def barrier(
        self, before: Use, after: Use, *, image: Any = None, subresources: Any = None
    ) -> None:
        """Order one use of all memory before another. With a raw `image`, change its layout too.

        `subresources` is a `VkImageSubresourceRange`. By default it has all levels and layers, of
        the depth aspect if either use is a depth use, and else of colour. That is wrong for other
        depth and stencil images: give the range, or `Image.adopt` the image and call `use`.
        """
        source, target = self._checked(before), self._checked(after)
        if image is None:
            self._inner.barrier(source, target)
        else:
            self._inner.barrier(0, 0, [_image_barrier(source, target, image, subresources)])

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
        source, target = self._checked(before), to._checked(after)
        whole: BufferBarrier | ImageBarrier = BufferBarrier(source, target, buffer)
        if image is not None:
            whole = _image_barrier(source, target, image, subresources)
        if giver.pool.family == taker.pool.family:
            _record(taker, whole)
        else:
            _transfer_ownership(giver, taker, whole)
        if taker is not giver:  # a barrier alone would not do if `to` came first
            taker.take_over_from(giver)

    def _checked(self, use: Use) -> int:
        recording = self._inner
        if recording.stamp != recording.health.revision:
            recording.touch(self)
        bits = bits_of(use)
        recording.check_queue_serves(bits)
        return bits

    def destroy(self) -> None:
        """Throw the recording away. After the one submit of a `begin()` there is nothing to do."""
        self._inner.destroy()


add_methods(CommandBuffer)


def _image_barrier(source: int, target: int, image: Any, subresources: Any) -> ImageBarrier:
    checked_handle("image", image, "VkImage")
    old, new = layout_of(source), layout_of(target)
    if old is None or not new:
        raise UsageValueError(f"an image cannot go from {name_of(source)} to {name_of(target)}")
    if subresources is not None:
        return ImageBarrier(source, target, image, range_of(subresources), old, new)
    depth = (source | target) & DEPTH
    aspect = vk.VK_IMAGE_ASPECT_DEPTH_BIT if depth else vk.VK_IMAGE_ASPECT_COLOR_BIT
    return ImageBarrier(source, target, image, (aspect, 0, REMAINING, 0, REMAINING), old, new)


def _record(recording: Recording, barrier: BufferBarrier | ImageBarrier) -> None:
    if isinstance(barrier, ImageBarrier):
        recording.barrier(0, 0, [barrier])
    else:
        recording.barrier(0, 0, (), [barrier])


def _transfer_ownership(
    giver: Recording, taker: Recording, whole: BufferBarrier | ImageBarrier
) -> None:
    """Vulkan allows the host stage in neither half, so a host use gets a barrier of its own."""
    source, target = whole.source, whole.target
    families = giver.pool.family, taker.pool.family
    if source & HOST:
        giver.barrier(source, ANY)
    release = ANY if source & HOST else source
    _record(giver, whole._replace(source=release, target=OTHER_QUEUE, families=families))
    acquire = ANY if target & HOST else target
    _record(taker, whole._replace(source=OTHER_QUEUE, target=acquire, families=families))
    if target & HOST:
        taker.barrier(ANY, target)
