"""Running totals, and what they say about the program's bottleneck."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass

from .clock import Clock

MAX_REASONS = 32


@dataclass
class QueueTotals:
    name: str
    clock: Clock | None
    obstacle: str | None
    submits: int = 0
    timed: int = 0
    busy: int = 0

    def describe(self, wall: int) -> str:
        if self.clock is None:
            return f"{self.name} queue: {self.submits} submits, not timed: {self.obstacle}"
        words = f"{self.name} queue: busy {_share(self.busy, wall)} with {self.submits} submits"
        if self.timed < self.submits:
            words += f", {self.submits - self.timed} of them not timed"
        if self.timed:
            words += f" (clock {self.clock.method} to {(self.clock.error or 0) / 1000:.0f} us)"
        return words


class Totals:
    def __init__(self) -> None:
        self.queues: list[QueueTotals] = []
        self.presented = False
        self._by_reason: Counter[str] = Counter()
        self._by_thread: Counter[int] = Counter()

    def blocked(self, reason: str, nanoseconds: int) -> None:
        if reason not in self._by_reason and len(self._by_reason) >= MAX_REASONS:
            reason = "others"
        self._by_reason[reason] += nanoseconds
        self._by_thread[threading.get_ident()] += nanoseconds

    def bound_by(self, wall: int) -> str:
        blocked = max(self._by_thread.values(), default=0)
        busy = max(queue.busy for queue in self.queues)
        if wall - blocked >= max(blocked, busy):
            return "the CPU"
        if busy >= blocked * 2 / 3:
            return "the GPU"
        # The host waits, but not for the GPU's work: for the display, or else for another thread.
        return "presenting" if self.presented else "the CPU"

    def describe(self, wall: int) -> str:
        lines = [queue.describe(wall) for queue in self.queues]
        lines += [
            f"host: threads waited {time / 1e6:.1f} ms for {reason}"
            for reason, time in self._by_reason.most_common(6)
        ] or ["host: never waited"]
        return "\n  ".join([f"{wall / 1e6:.1f} ms, bound by {self.bound_by(wall)}", *lines])


def _share(nanoseconds: int, wall: int) -> str:
    return f"{nanoseconds / 1e6:.1f} ms ({nanoseconds / max(wall, 1):.0%})"
