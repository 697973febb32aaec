"""Gives the `VkBuffer` and the memory of a small buffer that has gone to the next of its size.

The new buffer has a new `BufferState`, so it has no history and wants zeros like any other. A
buffer is not recycled if its handle could carry anything over: if it is raw, named or has views.

Recycling calls the driver to make or free nothing, and holding Ctrl-C back would double its cost.
So a handle passes between its buffer and `Spares` with no call in between, which leaves Ctrl-C no
place to land. If Ctrl-C lands elsewhere, the buffer is treated as dropped, and the device finishes
destroying it.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from .._basics.interrupts import uninterrupted
from .._device.logical import LogicalDevice
from .._lifetime import Object
from .._sync.counter import Moment
from .._sync.logical import AddOn
from .buffer_state import BufferState
from .handles import Handles
from .memory import ON_THE_GPU_IN_REACH

LARGEST_SPARE = 256 << 10  # the work on a larger buffer hides the cost of making the buffer
MOST_BYTES = 8 << 20
MOST_SPARES = 2048


class RecyclableState(BufferState):
    """A buffer in the GPU's memory that the library has made. Thread-safe."""

    spares: Spares
    _was_named = False

    def rename(self, name: str | None) -> None:
        self._was_named = True
        super().rename(name)

    def destroy(self) -> None:
        if self.keepers:  # all of them have to be told
            super().destroy()
        elif not self.destroyed:
            try:
                self.logical.health.keep_open(self._destroy)
            except BaseException:
                self.logical.dropped[self] = None
                raise

    def _destroy(self) -> None:
        """Each step can be taken twice."""
        self.logical.remove(self)
        self.invalidate()
        self.logical.release(self)

    def release(self) -> None:
        unfit = self.raw or self._was_named or self._views or self.allocated > LARGEST_SPARE
        if unfit or not self.logical.health.alive:
            super().release()
        elif self.logical.planner.holding_lock(self._become_spare):
            self.spares.trim(True)

    def _become_spare(self) -> bool:
        """Says whether there are too many spares now."""
        moments = self.uses_to_outlive()
        return moments is not None and self.spares.keep(self, moments)


class Spares(AddOn):
    """Thread-safe with no lock: whoever deletes a spare from `_last_uses` has its handle."""

    def __init__(self, logical: LogicalDevice) -> None:
        self._logical = logical
        self._handles = logical.add_on(Handles)
        self._last_uses: dict[RecyclableState, list[Moment]] = {}
        # By size and usage, the oldest first. Only an index, which may be out of date.
        self._alike: dict[tuple[int, int], deque[RecyclableState]] = {}
        self._bytes = 0  # roughly, since threads race for it

    def make(self, size: int, usage: int, zeroed: bool) -> RecyclableState:
        """A buffer with a new handle. The caller holds Ctrl-C back."""
        made = self._handles.make_buffer(size, usage, ON_THE_GPU_IN_REACH)
        state = RecyclableState(self._logical, size, usage, *made, zeroed)
        state.spares = self
        return state

    def reuse(
        self, public: Object[Any], size: int, usage: int, zeroed: bool
    ) -> RecyclableState | None:
        """The other half of `public`, if there is a spare that the GPU has finished with."""
        logical, key = self._logical, (size, usage)
        if not (alike := self._alike.get(key)):
            logical.reclaim()
            alike = self._alike.get(key)
        if not (alike and logical.health.alive):
            return None
        try:
            spare = alike.popleft()
            for queue, value in self._last_uses[spare]:
                if queue.poll(value) < value:
                    alike.append(spare)
                    return None
            state = RecyclableState(logical, size, usage, spare.handle, spare.allocation, zeroed)
            del self._last_uses[spare]
        except LookupError:  # another thread was faster
            return None
        state.spares = self
        self._bytes -= state.allocated
        try:
            state.attach(public, None, 4)
        except BaseException:
            logical.dropped[state] = None
            raise
        return state

    def keep(self, spare: RecyclableState, last_uses: list[Moment]) -> bool:
        """Take the handle of a destroyed buffer. Says whether there are too many spares now."""
        spare.released = True
        self._last_uses[spare] = last_uses
        self._bytes += spare.allocated
        key = spare.size, spare.usage
        if (alike := self._alike.get(key)) is None:
            alike = self._alike[key] = deque()
        alike.append(spare)
        return self._bytes > MOST_BYTES or len(self._last_uses) + len(self._alike) > MOST_SPARES

    @uninterrupted
    def trim(self, everything: bool) -> bool:
        """All go at once, so that sizes which are no longer asked for do not keep others out."""
        self._alike, self._bytes = {}, 0
        spares = self._last_uses.copy()
        for spare in spares:
            if (last_uses := self._last_uses.pop(spare, None)) is not None:
                self._logical.frees.add_or_run(last_uses, spare.free, None, spare.allocated)
        return bool(spares)

    def close(self) -> list[object]:
        self.trim(True)
        return []
