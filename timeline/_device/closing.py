"""The steps that end a device. Nothing is freed while the GPU or a thread may still use it."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._sync import draining
from .._sync.context import Context

if TYPE_CHECKING:
    from .queue import Queue

log = logging.getLogger("timeline")


def settle(context: Context) -> None:
    """Finish what can be finished and run its callbacks, which often destroy the last children.

    The device stays usable.
    """
    draining.finish_what_can(context)
    # A timeline that has been freed will not move again, and no work is waiting on it.
    context.deferred.run_to_end(lambda timeline: timeline._freed)
    if not (context.children and context.deferred.pending):
        return
    # CUDA may be waiting in turn for a timeline that is still alive, so its promise is no proof.
    if draining.open_gates(context, trust_promises=False) is None:
        _wait_for_queues(context)
        context.deferred.run_to_end(lambda t: t._freed or (t._of_queue and context.broken))


def shut_down(context: Context, queues: Iterable[Queue], owned: bool) -> bool:
    """Refuse new work, wake all waiters and free all that we made. False if that is not safe."""
    context.mark_broken()
    if not all(queue._wait_out_submit() for queue in queues):
        return _give_up("another thread is blocked inside a submit or a present")
    if reason := draining.open_gates(context, trust_promises=True):
        return _give_up(reason)
    _wait_for_queues(context)
    if owned:
        context.table.vkDeviceWaitIdle(context.handle)  # for presents and raw submits
    for timeline in context.all_timelines():
        while timeline._inside:  # a waiter leaves at the end of its slice
            time.sleep(0.001)
    while context.add_ons:
        context.add_ons.popitem()[1].close()
    for queue in queues:
        queue._free()
    context.deferred.run_to_end(lambda _: True)
    return True


def _wait_for_queues(context: Context) -> None:
    for queue in context.queues:
        while not draining.waited(queue, queue._last):
            pass


def _give_up(reason: str) -> bool:
    log.warning("the device is still in use, so it is left allocated: %s", reason)
    return False
