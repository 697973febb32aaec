"""The staging memory of one command buffer's uploads and downloads.

Transfers fill a chunk from front to back, and each further chunk is twice as large, up to a limit.
A download holds the loan of its chunk until the download is collected. So downloads have chunks of
their own, shared only with downloads of a like size, and a kept download holds little besides.
"""

from __future__ import annotations

from typing import Any

from .._driver.binding import CData, pointer_to
from .._lifetime import on_drop
from .._sync.counter import Moment
from .._sync.logical import LogicalDeviceBase
from .._sync.uncollected import Destination
from . import host
from .chunks import Chunk, Chunks
from .lending import Borrowed, Loan

LARGE = 4 << 20  # the limit for uploads
_LEAST_FOR_UPLOADS = 16 << 10
_LEAST_LIMIT, _LIMIT_FOR_DOWNLOADS = 4 << 10, 64 << 10


class Transfers:
    """One thread at a time may use it."""

    def __init__(self, logical: LogicalDeviceBase, borrowed: Borrowed) -> None:
        self.readbacks: list[Readback] = []
        self.destinations: list[Destination] = []
        self.is_large = False
        self._logical = logical
        self._chunks = logical.add_on(Chunks)
        self._loans = borrowed[self._chunks]
        # By their limit: the chunks that are being filled, and how full each is.
        self._filling: dict[int, tuple[Loan[Chunk], int]] = {}

    def write(self, view: memoryview, alignment: int) -> tuple[CData, int]:
        """Copy an upload in. Returns the buffer and the offset at which the GPU finds it."""
        loan, offset = self._room(view.nbytes, alignment, _LEAST_FOR_UPLOADS, LARGE)
        loan.item.write(offset, view)
        return loan.item.handle, offset

    def read_back(self, size: int, alignment: int, into: Any) -> tuple[Readback, CData, int]:
        """Room for a download, with the buffer and the offset at which the GPU has to put it."""
        limit = min(16 << size.bit_length(), _LIMIT_FOR_DOWNLOADS)
        loan, offset = self._room(size, alignment, 0, max(limit, _LEAST_LIMIT))
        self.readbacks.append(readback := Readback(loan, offset, size, into))
        return readback, loan.item.handle, offset

    def _room(self, size: int, alignment: int, least: int, limit: int) -> tuple[Loan[Chunk], int]:
        loan, offset = self._filling.get(limit, (None, 0))
        offset += -offset % alignment
        if loan is None or offset + size > loan.item.size:
            doubled = min(2 * loan.item.size, limit) if loan else least
            loan, offset = self._chunks.borrow(max(size, doubled)), 0
            self._loans[loan] = loan.item.size
            if size >= LARGE:
                self.is_large = True
                loan.item.alarm = on_drop(loan.token, self._logical.dropped, self._chunks)
        if size <= limit:
            self._filling[limit] = loan, offset + size
        return loan, offset

    def submitted(self, moment: Moment) -> None:
        """There may be no later transfer to take a large chunk back."""
        self._logical.frees.add([moment], self._chunks.in_flight.take_back)


class Readback:
    """The staging memory that a download lands in. There is no loan if there is nothing to copy."""

    __slots__ = ("_loan", "_offset", "_view", "into", "size")

    def __init__(self, loan: Loan[Chunk] | None, offset: int, size: int, into: Any) -> None:
        self.size = size
        self.into = into
        self._view: object = None if into is None else memoryview(into)  # so it cannot be resized
        self._loan = loan
        self._offset = offset

    def read(self, start: int, stop: int, threads: int = host.THREADS) -> object:
        """Copy these bytes out, to the program's array or to a new `bytearray`, and return that."""
        if self.into is None:
            self._view = self.into = host.new_bytearray(self.size)
        if loan := self._loan:
            target = pointer_to(self._view) + start
            loan.item.read(target, self._offset + start, stop - start, threads)
        return self.into

    def release(self) -> None:
        """Nothing more will be read."""
        self._loan = self._view = None
