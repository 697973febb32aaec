"""From one queue's timestamp ticks to the host's `perf_counter_ns`."""

from __future__ import annotations

from time import perf_counter_ns
from typing import NamedTuple

from .._driver.binding import ffi, vk
from .._submit.logical import LogicalDevice

RECALIBRATE_NS = 100_000_000  # the two clocks drift apart by some microseconds a second
_INFO_TYPE = 1000184000  # the binding fills in a wrong sType


class Anchor(NamedTuple):
    """One moment on both clocks."""

    tick: int
    host: int


class Clock:
    """Without calibration, an estimate from two bounds: no work starts before it is submitted or
    released, and none ends after it is seen to be done. It puts the promptest start at its bound.
    """

    method = "estimated"

    def __init__(self, logical: LogicalDevice, family: int) -> None:
        gpu = logical.gpu
        self._period: float = gpu.properties.limits.timestampPeriod
        self._mask: int = (1 << gpu.families[family].timestampValidBits) - 1
        self._anchor: Anchor | None = None
        self.error: int | None = None  # in nanoseconds, once it is known

    def anchor(self) -> Anchor | None:
        """What to pass to `place` for a submit that is made now."""
        return None

    def place(
        self, ticks: tuple[int, int], anchor: Anchor | None, earliest: int, latest: int
    ) -> tuple[int, int]:
        """The host's times for a submit's start and end, which lie between the two given."""
        length = self._elapsed(*ticks)
        start = earliest
        if self._anchor:
            guess = self._anchor.host + self._elapsed(self._anchor.tick, ticks[0])
            start = max(earliest, min(guess, latest - length))
        self._anchor = Anchor(ticks[0], start)
        slack = max(0, latest - start - length)
        self.error = slack if self.error is None else min(self.error, slack)
        return start, start + length

    def near(self, anchor: Anchor, tick: int) -> int:
        """The host's time for a tick after the anchor, or shortly before it."""
        margin = self._mask >> 4  # a tick just before the anchor has not gone all the way round
        return anchor.host + self._elapsed(anchor.tick - margin, tick) - self._elapsed(0, margin)

    def _elapsed(self, earlier: int, later: int) -> int:
        return round(((later - earlier) & self._mask) * self._period)


class CalibratedClock(Clock):
    """Reads the GPU's clock between two readings of the host's, which works with any host clock."""

    method = "calibrated"

    def __init__(self, logical: LogicalDevice, family: int) -> None:
        super().__init__(logical, family)
        self._table = logical.table
        fields = _INFO_TYPE, ffi.NULL, vk.VK_TIME_DOMAIN_DEVICE_KHR
        self._domain = ffi.new("VkCalibratedTimestampInfoKHR*", fields)
        self._out = ffi.new("uint64_t[2]")
        self.anchor()

    def anchor(self) -> Anchor:
        if self._anchor is None or perf_counter_ns() - self._anchor.host > RECALIBRATE_NS:
            error, self._anchor = min(self._sample() for _ in range(4))
            self.error = max(self.error or 0, error)
        return self._anchor

    def _sample(self) -> tuple[int, Anchor]:
        table, out = self._table, self._out
        arguments = (table.handle, 1, self._domain, out, out + 1)
        before = perf_counter_ns()
        table.call("vkGetCalibratedTimestampsEXT", *arguments)
        half = (perf_counter_ns() - before) // 2
        return half, Anchor(out[0], before + half)

    def place(
        self, ticks: tuple[int, int], anchor: Anchor | None, earliest: int, latest: int
    ) -> tuple[int, int]:
        assert anchor is not None
        start = self.near(anchor, ticks[0])
        return start, start + self._elapsed(*ticks)
