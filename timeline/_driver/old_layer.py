"""A way round a deadlock in old validation layers, such as Debian 12's 1.3.239.

With synchronisation checks on, a wait that succeeds holds the layer's lock until the layer has
seen the signal, while the signalling thread needs that lock to tell it. Both then stall for ten
seconds. So under such a layer, waits poll, and never overlap a call that signals.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from threading import RLock
from typing import Any

from .._basics.interrupts import locked
from .table import TIMEOUT, Table

FIXED_BY = 1 << 22 | 3 << 12 | 261
_POLL = 0.0002


class _OneAtATime:
    def __init__(self, lock: RLock, call: Callable[..., int]) -> None:
        self._lock = lock
        self._call = call

    @locked
    def __call__(self, *arguments: object) -> int:
        return self._call(*arguments)


def _polling(call: Callable[..., int]) -> Callable[..., int]:
    def wait(*arguments: Any) -> int:
        *rest, timeout = arguments
        deadline = time.monotonic_ns() + timeout
        while (result := call(*rest, 0)) == TIMEOUT and time.monotonic_ns() < deadline:
            time.sleep(_POLL)
        return result

    return wait


def keep_waits_and_signals_apart(table: Table, lock: RLock) -> None:
    """`lock` is the device's, which is the last in the order of locks."""
    for name in ("vkSignalSemaphore", "vkGetSemaphoreCounterValue"):
        setattr(table, name, _OneAtATime(lock, getattr(table, name)))
    for name in ("vkWaitSemaphores", "vkWaitForFences"):
        setattr(table, name, _polling(_OneAtATime(lock, getattr(table, name))))
