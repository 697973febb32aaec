"""The steps that end a device. Nothing is freed while the GPU or a thread may still use it."""

from __future__ import annotations

import atexit
import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._driver.lifetime import live_owners
from .._sync import draining
from .._sync.context import Context

if TYPE_CHECKING:
    from .queue import Queue

log = logging.getLogger("timeline")
abandoned: list[Context] = []  # of devices that were dropped without being destroyed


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


@atexit.register
def _open_gates_at_exit() -> None:
    """NVIDIA's driver waits for all work when it is unloaded, so a gate would hang the exit."""
    for context in {*abandoned, *live_owners()}:
        if isinstance(context, Context) and not context.forked:
            for add_on in context.add_ons.values():
                add_on.let_go()
            if any(queue._gates for queue in context.queues):
                _open_all_gates(context)


def _open_all_gates(context: Context) -> None:
    context.mark_broken()
    for queue in context.queues:
        for gate in list(queue._gates):
            gate.timeline._destroyed = True
    if reason := draining.open_gates(context, trust_promises=False):
        log.warning("exiting while work is held back: %s", reason)


def _wait_for_queues(context: Context) -> None:
    for queue in context.queues:
        while not draining.waited(queue, queue._last):
            pass


def _give_up(reason: str) -> bool:
    log.warning("the device is still in use, so it is left allocated: %s", reason)
    return False
