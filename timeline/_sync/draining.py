"""Getting the queues to finish before the device is destroyed: work cannot be cancelled."""

from __future__ import annotations

import time
from contextlib import suppress

from .._driver.arguments import UINT64_MAX
from .._driver.errors import DeviceLostError, ResultError
from .._driver.table import TIMEOUT
from . import order
from .context import Context
from .semaphore import Probe, TimelineSemaphore

_STEP_NS = 10_000_000
PATIENCE = 1.5  # seconds for a signal from outside that nobody has promised


def finish_what_can(context: Context) -> None:
    """Wait for all the work that no gate holds back."""
    with suppress(DeviceLostError):
        for queue in () if context.broken else context.queues:
            queue._point(order.last_backed(queue)).wait()


def open_gates(context: Context, trust_promises: bool) -> str | None:
    """Signal what the queues still wait for and nobody else can, which runs the work behind it.

    Returns None, or the explanation of a gate that is not ours to open. Works on a lost device.
    """
    deadline = time.monotonic() + PATIENCE
    while True:
        with context.lock:
            order.prune(context)
            stuck = [queue for queue in context.queues if queue._gates]
            if not stuck:
                return None
            roots = [order.chain_to_root(queue, queue._last)[-1] for queue in stuck]
            reason = order.explain(stuck[0], stuck[0]._last)
        if any(_advance(*root, trust_promises) for root in roots):
            deadline = time.monotonic() + PATIENCE
        elif time.monotonic() > deadline or not any(timeline._shared for timeline, _ in roots):
            return reason


def _advance(timeline: TimelineSemaphore, value: int, trust_promises: bool) -> bool:
    """Take one step towards the value. False if there is no telling that it will ever come."""
    if timeline._shared:
        if not waited(timeline, value):
            return trust_promises and value <= timeline._promised
    elif not timeline._destroyed:
        return False
    else:
        if not timeline._pending and timeline._context.max_difference == UINT64_MAX:
            value = timeline._awaited  # all of its gates in one step
        earlier = order.signal_up_to(timeline, value)
        if earlier and not waited(timeline, earlier[0]):
            return True
        if not reached(timeline, value):  # a raw call may have signalled it
            with suppress(ResultError):
                timeline._signal(value)
    timeline._counter = max(timeline._counter, value)
    return True


def reached(timeline: TimelineSemaphore, value: int) -> bool:
    """Ask the driver, past the guards."""
    return _ask(timeline, value, 0) == 0


def waited(timeline: TimelineSemaphore, value: int) -> bool:
    """Wait a moment, past the guards. For lifetimes, a lost device counts as done."""
    return _ask(timeline, value, _STEP_NS) != TIMEOUT


def _ask(timeline: TimelineSemaphore, value: int, nanoseconds: int) -> int:
    context = timeline._context
    probe = Probe(context.handle, timeline._handle)
    probe.value[0], probe.timeout.value = value, nanoseconds
    return int(context.table.vkWaitSemaphores(*probe.to_wait))
