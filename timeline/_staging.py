"""Data in and out of buffers, through a ring of mapped memory that is reused by point."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from ._device.barriers import Use
from ._device.buffer import Buffer, MappedBuffer
from ._device.queue import Queue
from ._driver.arguments import integer
from ._driver.binding import address, ffi
from ._driver.errors import UsageTypeError, UsageValueError, wrong_type
from ._sync import order
from ._sync.context import DeviceObject
from ._sync.links import Waits
from ._sync.point import TimelinePoint

DEFAULT_CAPACITY = 64 << 20


@dataclass(eq=False)
class _Region:
    """Part of a mapped buffer, in use until `point` is reached."""

    memory: MappedBuffer
    start: int
    size: int
    point: TimelinePoint
    download: Download | None = None  # until it has been copied out

    @property
    def end(self) -> int:
        return _aligned(self.start + self.size)


def _aligned(size: int) -> int:
    return -(-size // MappedBuffer.ALIGNMENT) * MappedBuffer.ALIGNMENT


class Download:
    """Data on its way to the host. Collect it with `result()` or `await`. Thread-safe.

    It stays available for as long as you keep this object, even after the device is gone.
    """

    def __init__(self, size: int, into: Any) -> None:
        self.point = TimelinePoint()  # reached once the GPU has copied it all
        self._size = self._missing = size
        self._target = into
        # Holding the view keeps the array from being resized or freed meanwhile.
        self._view = None if into is None else ffi.from_buffer(into, require_writable=True)
        self._pieces: dict[_Region, int] = {}  # those not copied out yet, with their offsets
        self._lock = threading.Lock()
        self._complete = False  # whether all pieces have been copied out

    def result(self, timeout: float | None = None) -> Any:
        """The array given as `into`, now filled, or else a `bytearray`. Raises `TimeoutError`."""
        if not self._complete:
            if not self.point.wait(timeout):
                raise TimeoutError(self.point.explain())
            self._collect_all()
        return self._target

    def wait(self, timeout: float | None = None) -> bool:
        """Like `result()`, but says whether the data has arrived."""
        try:
            self.result(timeout)
        except TimeoutError:
            return False
        return True

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        if not self._complete:
            yield from self.point.__await__()
            if self._size > 1 << 20:  # too long a copy for the event loop
                yield from asyncio.to_thread(self._collect_all).__await__()
        return self.result()

    def _collect_all(self) -> None:
        self._collect(*self._pieces.copy())
        if not self._complete:  # dropped, with the device
            self.point._semaphore._check()

    def _collect(self, *regions: _Region) -> None:
        """Copy pieces whose points are reached out of the mapped memory."""
        with self._lock:
            if self._target is None:
                self._target = bytearray(self._size)
                self._view = ffi.from_buffer(self._target)
            for region in regions:
                if region in self._pieces:
                    region.memory.invalidate(region.start, region.end)
                    source = region.memory.address + region.start
                    ctypes.memmove(address(self._view) + self._pieces[region], source, region.size)
                    del self._pieces[region]
                    self._missing -= region.size
                    region.download = None
            if not self._missing:
                self._complete, self._view = True, None

    def _drop(self) -> None:
        """The device is lost, so its memory holds garbage, and is about to be freed."""
        with self._lock:
            self._pieces.clear()

    def __repr__(self) -> str:
        return f"<Download of {self._size} bytes, at {self.point}>"


class Staging(DeviceObject):
    """Uploads and downloads on one queue, each ordered after that queue's earlier work.

    Thread-safe. Copies release the GIL, so one thread can upload while another collects.
    """

    def __init__(
        self, queue: Queue, capacity: int = DEFAULT_CAPACITY, *, name: str | None = None
    ) -> None:
        if not isinstance(queue, Queue):
            raise wrong_type("queue", "a Queue", queue)
        self._table = self._attach(queue.device, name)
        self.queue = queue
        self.capacity = _aligned(integer("capacity", capacity, low=1))
        self._ring = MappedBuffer(queue.device, self.capacity, name=name)._make_internal()
        self._regions: deque[_Region] = deque()  # oldest first
        self._lock = threading.RLock()  # held while a piece is written and submitted; never waiting
        self._copy = ffi.new("VkBufferCopy*")
        self._register(self._context, self._ring._handle, name)

    def upload(
        self, buffer: Buffer, data: Any, *, offset: int = 0, wait: Waits = ()
    ) -> TimelinePoint:
        """Copy `data`, in C order, into `buffer` once `wait` is reached. `data` is free at once.

        Blocks only while the ring is full.
        """
        view = _view(data, "data")
        source = ffi.from_buffer(view if view.c_contiguous else view.tobytes())
        offset = self._check_range(buffer, offset, view.nbytes)
        return self._transfer(buffer, offset, view.nbytes, wait, address(source), None)

    def download(
        self,
        buffer: Buffer,
        size: int | None = None,
        *,
        offset: int = 0,
        wait: Waits = (),
        into: Any = None,
    ) -> Download:
        """Start copying from `buffer` once `wait` is reached.

        `size` defaults to that of `into`, or else to the rest of the buffer.
        """
        if into is not None:
            view = _view(into, "into")
            if view.readonly or not view.c_contiguous:
                raise UsageValueError("into must be writable and C-contiguous")
            if size not in (None, view.nbytes):
                raise UsageValueError(f"into has {view.nbytes} bytes, but size is {size}")
            size = view.nbytes
        offset = self._check_range(buffer, offset, 0 if size is None else integer("size", size))
        size = buffer.size - offset if size is None else int(size)
        download = Download(size, into)
        download.point = self._transfer(buffer, offset, size, wait, 0, download)
        return download

    def _check_range(self, buffer: Buffer, offset: int, size: int) -> int:
        self._check()
        if not isinstance(buffer, Buffer):
            raise wrong_type("buffer", "a Buffer", buffer)
        buffer._check_for(self._context)
        buffer._check_usable()
        offset = integer("offset", offset)
        if offset + size > buffer.size:
            raise UsageValueError(
                f"bytes {offset} to {offset + size} are outside {buffer}, which has {buffer.size}"
            )
        return offset

    def _transfer(
        self, buffer: Buffer, offset: int, size: int, wait: Waits, source: int, to: Download | None
    ) -> TimelinePoint:
        if size == 0:
            return self.queue.submit(wait=wait)
        # Halves, so that the host fills one while the GPU empties the other.
        step = size if size <= self.capacity else _aligned(self.capacity // 2)
        done = 0
        while True:
            # Users' callbacks, which `begin` and `submit` would run, must not run under the lock.
            with self._context.deferred.held_back(), self._lock:
                self._check()
                region = self._find_room(min(step, size - done))
                if region is None and (to is not None or done) and self._held_back():
                    region = self._spill(size - done)
                if region is None:
                    oldest = self._regions[0].point
                else:
                    self._send(region, buffer, offset + done, wait, source + done, to, done)
                    done += region.size
                    wait = ()  # each piece is ordered after the one before
            if region is None:
                oldest.wait()
            elif done == size:
                if self._context.deferred.pending:
                    self._context.deferred.run()
                return region.point

    def _held_back(self) -> bool:
        point = self._regions[-1].point
        return order.held_back(point._semaphore, point._value)

    def _find_room(self, size: int) -> _Region | None:
        """Room after the newest region, freeing the oldest ones as far as needed and possible."""
        regions, needed = self._regions, _aligned(size)
        while True:
            head, tail = (regions[-1].end, regions[0].start) if regions else (0, self.capacity)
            if head > tail and head + needed > self.capacity:
                head = 0  # wrap round
            if head + needed <= (self.capacity if head > tail else tail):
                return _Region(self._ring, head, size, TimelinePoint())
            if not regions[0].point.reached:
                return None
            _evict(regions[0])
            regions.popleft()

    def _spill(self, size: int) -> _Region:
        """Neither a download nor the rest of an upload may wait for a gate: the caller may be
        the one to open it."""
        memory = MappedBuffer(self.queue.device, _aligned(size))._make_internal()
        return _Region(memory, 0, size, TimelinePoint())

    def _send(
        self,
        region: _Region,
        buffer: Buffer,
        offset: int,
        wait: Waits,
        source: int,
        to: Download | None,
        position: int,
    ) -> None:
        memory, copy, point = region.memory, self._copy, None
        try:
            with self.queue.begin() as commands:
                copy.size = region.size
                if to is None:
                    ctypes.memmove(memory.address + region.start, source, region.size)  # no GIL
                    memory.flush(region.start, region.end)
                    copy.srcOffset, copy.dstOffset = region.start, offset
                    ends = memory.handle, buffer.handle
                else:
                    copy.srcOffset, copy.dstOffset = offset, region.start
                    ends = buffer.handle, memory.handle
                commands.barrier(Use.ANY, Use.ANY)
                self._table.vkCmdCopyBuffer(commands.handle, *ends, 1, copy)
                if to is not None:
                    commands.barrier(Use.TRANSFER_WRITE, Use.HOST_READ)
                point = self.queue.submit(commands, wait=wait, label="download" if to else "upload")
            if to is not None:
                to._pieces[region], region.download = position, to
        finally:
            # Even after Ctrl-C, which may have come just after the submit.
            timeline = self.queue._timeline
            region.point = timeline._point(timeline._last) if point is None else point
            if memory is self._ring:
                self._regions.append(region)
            else:
                self._retire([region], memory)

    def _retire(self, regions: list[_Region], memory: MappedBuffer) -> None:
        def free() -> None:
            try:
                for region in regions:
                    if region.download and self._table.loss:
                        region.download._drop()
                    else:
                        _evict(region)
            finally:
                memory.destroy()

        self._context.deferred.release([region.point for region in regions[-1:]], free)

    def _details(self) -> str:
        return f"{self.capacity} bytes on {self.queue}"

    def _release(self) -> None:
        with self._lock:
            self._retire(list(self._regions), self._ring)
            self._regions.clear()


def _evict(region: _Region) -> None:
    """A result that nobody has collected moves out before its memory is reused."""
    if download := region.download:
        download._collect(region)


def _view(data: Any, what: str) -> memoryview:
    try:
        view = memoryview(data)
    except (TypeError, ValueError):
        raise wrong_type(what, "bytes, an array or another buffer of plain data", data) from None
    if "O" in "".join(view.format.split(":")[::2]):  # field names stand between colons
        raise UsageTypeError(f"{what} holds Python objects, which mean nothing to a GPU")
    return view
