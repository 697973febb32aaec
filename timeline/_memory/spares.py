"""Gives the `VkBuffer` and the memory of a small buffer that has gone to the next of its size.

The new buffer has a new state, so it has no history and wants zeros like any other.
"""

from __future__ import annotations

from .._driver.binding import CData
from .._sync.logical import LogicalDeviceBase
from .handles import Handles
from .lending import Lender
from .memory import ON_THE_GPU_IN_REACH, Allocation

LARGEST_SPARE = 256 << 10  # the work on a larger buffer hides the cost of making the buffer

Spare = tuple[CData, Allocation]


class Spares(Lender[tuple[int, int], Spare]):
    """A kind is a size and a usage. A buffer drops its loan when the GPU has finished with it."""

    budget = 8 << 20
    kept_when_idle = False

    def __init__(self, logical: LogicalDeviceBase) -> None:
        super().__init__(logical)
        self._handles = logical.add_on(Handles)

    def make(self, kind: tuple[int, int]) -> Spare:
        return self._handles.make_buffer(*kind, ON_THE_GPU_IN_REACH)

    def destroy(self, item: Spare) -> None:
        self._handles.give_back("Buffer", *item)

    def size_of(self, kind: tuple[int, int]) -> int:
        return max(kind[0], 4096)  # the driver spends memory on each handle, too

    def call_in(self) -> None:
        self._logical.reclaim()
