"""When a frame loop sleeps.

A loop around a window with nothing to draw on must not spin, so it pauses. But the same loop may
be drawing other windows, which must not pay for that. So a swapchain pauses only if no frame has
been drawn anywhere since it last tried.
"""

from __future__ import annotations

import time
from time import perf_counter_ns

ACQUIRE_TIMEOUT_NS = 100_000_000
PAUSE_NS = 20_000_000
_FRAMES_TO_RECOVER = 3  # a covered window still gets an image now and then
_last_frame = object()  # replaced whenever any swapchain gets an image


class Pacer:
    """Paces one swapchain's frames. Each `limit` is the most nanoseconds that the caller allows."""

    def __init__(self, refresh_rate: float) -> None:
        self._period = round(1e9 / refresh_rate)
        self._due = 0
        self._seen = _last_frame
        self._starved = 0  # frames until acquire is trusted again to be quick

    def wait_for_refresh(self, limit: int | None) -> bool:
        """For a present mode that does not wait for the display by itself."""
        early = self._due - perf_counter_ns()
        _sleep(early, limit)
        return limit is None or early <= limit

    def acquire_timeout(self, limit: int | None) -> int:
        if self._starved and self._seen is not _last_frame:
            return 0
        return ACQUIRE_TIMEOUT_NS if limit is None else min(limit, ACQUIRE_TIMEOUT_NS)

    def timed_out(self) -> None:
        self._starved = _FRAMES_TO_RECOVER

    def got_image(self) -> None:
        global _last_frame
        self._seen = _last_frame = object()
        self._starved = max(0, self._starved - 1)
        self._due = max(self._due + self._period, perf_counter_ns())

    def got_nothing(self, limit: int | None) -> None:
        if self._seen is _last_frame:
            _sleep(PAUSE_NS, limit)
        self._seen = _last_frame


def _sleep(nanoseconds: int, limit: int | None) -> None:
    if (nanoseconds := nanoseconds if limit is None else min(nanoseconds, limit)) > 0:
        time.sleep(nanoseconds / 1e9)
