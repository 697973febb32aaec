"""A way round a deadlock in old validation layers, such as Debian 12's 1.3.239.

With synchronisation checks on, a wait that succeeds holds the layer's lock until the layer has
seen the signal, while the signalling thread needs that lock to tell it. Both then stall for ten
seconds. So under such a layer, waits poll, and never overlap a call that signals.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from .table import TIMEOUT, Table

FIXED_BY = 1 << 22 | 3 << 12 | 261
_POLL = 0.0002


def keep_waits_and_signals_apart(table: Table) -> None:
    lock = threading.RLock()

    def locked(call: Callable[..., int]) -> Callable[..., int]:
        def wrapper(*arguments: Any) -> int:
            with lock:
                return call(*arguments)

        return wrapper

    def polling(call: Callable[..., int]) -> Callable[..., int]:
        def wrapper(*arguments: Any) -> int:
            *rest, timeout = arguments  # an int, or a prepared Timeout
            deadline = time.monotonic_ns() + getattr(timeout, "value", timeout)
            zero = type(timeout)(0)
            while (result := call(*rest, zero)) == TIMEOUT and time.monotonic_ns() < deadline:
                time.sleep(_POLL)
            return result

        return wrapper

    for name in ("vkSignalSemaphore", "vkGetSemaphoreCounterValue"):
        setattr(table, name, locked(getattr(table, name)))
    for name in ("vkWaitSemaphores", "vkWaitForFences"):
        setattr(table, name, polling(locked(getattr(table, name))))
