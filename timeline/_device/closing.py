"""The steps that end a device. Nothing is freed while the GPU or a thread may still use it.

1. Unless an exception is leaving, refuse while the program still holds objects that it must
   destroy itself, such as semaphores and swapchains. Buffers and images go with the device.
2. Refuse other threads' new work, and let those that are in the library leave it.
3. Destroy the objects, finish the work that no gate holds back, and run its callbacks.
4. Wake all waiters. Open the remaining gates, since the work behind them cannot be cancelled.
5. Run the remaining callbacks, and free everything.

Each step can be taken again, so a `destroy()` that Ctrl-C has ended in a long wait can be finished.
"""

from __future__ import annotations

import atexit
import gc
import inspect
import logging
import threading
import weakref
from collections.abc import Callable
from traceback import walk_stack

from .._basics.errors import DeviceLostError, UsageError
from .._basics.health import State
from .._basics.interrupts import postpone, uninterrupted
from .._basics.workers import thread_ids
from .._driver.binding import NULL
from .._lifetime import Child, live_parents, refuse_live_children
from .._submit.logical import LogicalDevice
from .._sync.blocking import Polled, block
from .._sync.counter import Counter
from .._sync.deferred import GivenUp
from .draining import PATIENCE, Drain

log = logging.getLogger("timeline")
_LEFT = "the device is still in use, so it is left allocated: %s"
MAX_GENERATIONS = 1000  # a callback that always defers itself again must not hang a destroy


class Closer(Child):
    """The library's half of a `Device`, which is a child of its instance."""

    kind = "DEVICE"
    freed_when_dropped = False

    def __init__(self, logical: LogicalDevice, owns_handle: bool, owns_instance: bool) -> None:
        self.parent = logical.instance.parent
        self.handle = logical.handle
        self._logical = logical
        self._drain = Drain(logical)
        self.owns_handle = owns_handle
        self._owns_instance = owns_instance
        self._closer: dict[str, int] = {}  # the thread that is closing it; a dict, for `setdefault`

    def rename(self, name: str | None) -> None:
        self.name = name
        if name is not None:
            self._logical.set_name(self.kind, self.handle, name)

    def drop_warning(self) -> str:
        return f"{self} was never destroyed"

    def details(self) -> str:
        return f"{self._logical.gpu.name}{', lost' if self._logical.health.was_lost else ''}"

    def destroy(self) -> None:
        if not self.destroyed and self._inside_the_library():
            raise UsageError(
                f"cannot destroy {self} from one of its deferred callbacks, or from a finaliser or "
                "a signal handler that has cut into a call on it: destroy it once that has returned"
            )
        self._close(force=False)

    def destroy_with_children(self) -> None:
        if not self.destroyed and not self._inside_the_library():
            self._close(force=True)

    def catch_up(self) -> bool:
        """Destroy what is dropped and run the due callbacks. False if there was nothing to do."""
        found = bool(self._logical.dropped) or self._logical.callbacks.pending
        self._logical.catch_up()
        return found

    def close_if_dropped(self) -> None:
        if self.is_abandoned() and self._logical.is_abandoned():
            self._owns_instance = False  # the program may still have the instance
            self.destroy_with_children()
            self.parent.dropped.pop(self, None)

    def _inside_the_library(self) -> bool:
        """Whether closing would wait for, or free things under, a call further up this stack."""
        logical = self._logical
        if logical.health.called_from_here() or logical.holds_a_lock():
            return True
        if threading.get_ident() in logical.recordings.busy_threads():
            return True
        waiting = any(
            frame.f_code is Counter.read.__code__ for frame, _ in walk_stack(inspect.currentframe())
        )
        return waiting and any(counter.callers for counter in logical.schedule.counters())

    @uninterrupted
    def _close(self, force: bool) -> None:
        if self.destroyed or not self._become_closer():
            return
        try:
            self._take_steps(force)
        except DeviceLostError:  # raised once, by the step that found out
            self._take_steps(force)
        finally:
            self._closer.clear()

    def _take_steps(self, force: bool) -> None:
        if not force and self._logical.health.state is not State.CLOSING:
            self._require_no_children()
        self._stop_work()
        self._end(self._free_objects())

    def _become_closer(self) -> bool:
        """Wait for another thread that is closing it, unless that may be waiting for this one."""
        me = threading.get_ident()

        def decided() -> bool:
            closer = self._closer.setdefault("thread", me)
            return closer == me or self.destroyed or self._logical.callbacks.running_on(closer)

        if self._closer.get("thread") == me:  # a finaliser, in the middle of closing
            return False
        block(Polled(decided, f"another thread is destroying {self}"))
        return self._closer.get("thread") == me and not self.destroyed

    def _children(self) -> list[Child]:
        """Newest first. Surfaces count if the instance goes with us."""
        children = self._logical.children()
        if self._owns_instance:
            children += [child for child in self._logical.instance.children() if child is not self]
        return children

    def _held_children(self) -> list[Child]:
        """Those that the program should have destroyed. A worker that is still running cannot have
        known that it was time."""
        workers = thread_ids() - {threading.get_ident(), self.thread}
        held = [child for child in self._children() if child.reachable()]
        return [child for child in held if not (child.goes_with_parent or child.thread in workers)]

    def _require_no_children(self) -> None:
        """Callbacks often destroy the last ones, so they get their chance first."""
        logical = self._logical
        if self._held_children():
            self._settle()
        if self._held_children():
            gc.collect()  # a command buffer that only a cycle holds has callbacks and resources
            self._settle()
        waiting = self._held_children() and logical.callbacks.pending
        # CUDA may be waiting in turn for a timeline that is alive, so its promise is no proof.
        if waiting and self._drain.open_gates(trust_promises=False) is None:
            self._drain.finish_all()
            self._run_deferred(lambda progress: progress.stopped or logical.health.was_lost)
        refuse_live_children(self, self._held_children())

    def _settle(self) -> None:
        self._logical.collect_dropped()
        self._drain.finish_what_can()
        # A timeline that has been freed will not move again, and no work is waiting on it.
        self._run_deferred(lambda progress: progress.stopped)

    def _run_deferred(self, given_up: GivenUp) -> None:
        logical = self._logical
        for _ in range(MAX_GENERATIONS):
            try:
                logical.collect_dropped()
                if not (logical.frees.run(given_up) | logical.callbacks.run(given_up)):
                    return
            except KeyboardInterrupt as interrupt:  # it has ended one callback, and not the closing
                postpone(interrupt)

    def _stop_work(self) -> None:
        self._logical.health.refuse_other_threads()
        # A thread in the middle of one command finishes that command. Its next is refused.
        block(Polled(lambda: not self._logical.recordings.busy_threads(), "a thread is recording"))
        self._wait_for_threads()
        self._settle()
        self._wait_for_threads()  # callbacks may have made objects
        self._logical.health.refuse_all_threads()

    def _wait_for_threads(self) -> None:
        """Objects are destroyed meanwhile, since that is what ends a thread's wait for them."""

        def quiet() -> bool:
            busy = self._logical.health.has_other_callers()
            for child in self._children():
                self._destroy_child(child)
            return not (busy or self._logical.health.has_other_callers())

        block(Polled(quiet, f"other threads are still using {self}"))

    def _destroy_child(self, child: Child) -> None:
        try:
            child.destroy_with_children()
        except Exception:  # such as a trace's full disk, which must not mask an exception
            log.exception("%s could not be destroyed cleanly", child)

    def _free_objects(self) -> list[object] | None:
        """Returns what still needs the device's memory, or None if freeing is not safe."""
        logical = self._logical
        if not all(queue.wait_out_submit(PATIENCE) for queue in logical.queues):
            log.warning(_LEFT, "another thread is blocked inside a submit or a present")
            return None
        for queue in logical.queues:
            queue.timeline.invalidate()
        if reason := self._drain.open_gates(trust_promises=True):
            log.warning(_LEFT, reason)
            return None
        self._drain.finish_all()
        if self.owns_handle:
            logical.table.vkDeviceWaitIdle(logical.handle)  # for presents and raw submits
        logical.uncollected.fill_dropped()
        _wait_for_waiters(logical)
        for add_on in logical.add_ons.values():
            add_on.let_go()
        for recording in logical.recordings.all():
            recording.destroy()
        self._run_deferred(lambda _: True)
        viewers = []
        for add_on in reversed(logical.add_ons.values()):
            viewers += add_on.close()
            self._run_deferred(lambda _: True)
        while logical.queues:
            logical.queues.pop().free()
        return viewers

    def _end(self, viewers: list[object] | None) -> None:
        logical, instance = self._logical, self._logical.instance
        logical.end(State.CLOSED)
        instance.hold(self)  # it must outlive its devices
        self.parent.remove(self)
        self.invalidate()
        if viewers is not None:
            _once_gone(viewers if self.owns_handle else [], self._free_device)
        if self._owns_instance:
            instance.destroy()

    def _free_device(self) -> None:
        for add_on in self._logical.add_ons.values():
            add_on.free()
        self._logical.table.destroy_lasting()
        if self.owns_handle:
            self._logical.table.vkDestroyDevice(self.handle, NULL)
        self._logical.instance.let_go(self)


def _once_gone(viewers: list[object], free: Callable[[], None]) -> None:
    """An array that still looks at mapped memory would crash the process if that were unmapped."""
    if not viewers:
        free()
        return
    others = [weakref.ref(viewer) for viewer in viewers[1:]]

    def next_one() -> None:
        _once_gone([viewer for other in others if (viewer := other()) is not None], free)

    weakref.finalize(viewers[0], next_one).atexit = False


def _wait_for_waiters(logical: LogicalDevice) -> None:
    """Each leaves the driver at the end of its slice."""
    counters = logical.schedule.counters()
    for counter in counters:
        counter.stop()
    block(Polled(lambda: not any(c.callers for c in counters), "a thread is still in a wait"))


@atexit.register
def _open_gates_at_exit() -> None:
    """NVIDIA's driver waits for all work when it is unloaded, so a gate would hang the exit."""
    for logical in live_parents():
        if not isinstance(logical, LogicalDevice):
            continue
        for add_on in logical.add_ons.values():
            add_on.let_go()
        gates = [gate for queue in logical.queue_counters for gate in logical.order.gates(queue)]
        if gates:
            logical.health.move_to(State.CLOSING)
            for counter in (*logical.queue_counters, *(gate.counter for gate in gates)):
                counter.invalidate()
            if reason := Drain(logical).open_gates(trust_promises=False):
                log.warning("exiting while work is held back: %s", reason)
