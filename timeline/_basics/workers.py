"""The library's own threads, for long copies and for what must not block an event loop.

A `ThreadPoolExecutor` would refuse work once the main thread has ended, and its idle threads would
look like threads of the program that could still open a gate.
"""

import atexit
import gc
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress

from .interrupts import uninterrupted

_IDLE_SECONDS = 1.0  # until a worker with nothing to do ends
_disregarded: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class LibraryThread(threading.Thread):
    def could_signal(self) -> bool:
        """Whether the thread may yet run the program's code, which could submit or signal."""
        return False


def disregard_this_thread() -> None:
    """For a thread of a driver or a layer, which Python goes on listing once it has logged."""
    _disregarded.add(threading.current_thread())


def thread_ids() -> set[int]:
    """The ids of the threads that are inside Python code, whether or not `threading` lists them.

    Before 3.12, Python may start a collection while it holds the lock of its list of threads, and
    that collection can deadlock on the lock. So the collector is off meanwhile.
    """
    if not gc.isenabled():
        return set(sys._current_frames())  # noqa: SLF001
    try:
        gc.disable()
        return set(sys._current_frames())  # noqa: SLF001
    finally:
        gc.enable()


def alone() -> bool:
    """Whether there is no other thread that could end this thread's wait."""
    if sys.is_finalizing():  # the other threads are still listed, but will never run again
        return True
    me, main = threading.current_thread(), threading.main_thread()
    listed = threading.enumerate()
    for thread in listed:
        if thread is me or thread in _disregarded or (thread is main and not main.is_alive()):
            continue
        if not isinstance(thread, LibraryThread) or thread.could_signal():
            return False
    return not (thread_ids() - {thread.ident for thread in listed} or _qthread_runs())


def _qthread_runs() -> bool:
    """Between its slots a QThread has no state in Python, so only its object shows that it runs."""
    modules = [each for name, each in sys.modules.copy().items() if name.endswith(".QtCore")]
    if not (bases := tuple(each.QThread for each in modules if hasattr(each, "QThread"))):
        return False
    everything = gc.get_objects()
    kinds = {kind for kind in set(map(type, everything)) if issubclass(kind, bases)}
    for thread in [each for each in everything if type(each) in kinds]:
        with suppress(RuntimeError):  # Qt has deleted the thread
            if thread.isRunning() and thread is not thread.currentThread():
                return True
    return False


class Job(Future[object]):
    """A call on a worker. `cancel` ends the call at the call's next wait."""

    def __init__(self, call: Callable[[], object]) -> None:
        super().__init__()
        self._call = call
        self.stopping = False
        self.set_running_or_notify_cancel()

    def cancel(self) -> bool:
        self.stopping = True
        return False

    def run(self) -> None:
        try:
            self.set_result(self._call())
        except BaseException as error:
            self.set_exception(error)
        finally:
            del self._call


class _Worker(LibraryThread):
    def __init__(self) -> None:
        super().__init__(name="timeline worker", daemon=True)
        self.inbox: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.job: Job | None = None

    def run(self) -> None:
        while True:
            try:
                self.job = self.inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                if _idle.pop(self, False):  # otherwise a job is on its way
                    return
                continue
            self.job.run()
            self.job = None
            _idle[self] = True


_idle: dict[_Worker, bool] = {}  # whoever takes a worker out decides what it does next
_exiting = threading.Event()
atexit.register(_exiting.set)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def exiting() -> bool:
    """Whether it is too late to rely on another thread: Python stops them all as it exits."""
    return _exiting.is_set() or sys.is_finalizing()


@uninterrupted  # Thread.start turns Ctrl-C at the wrong moment into a RuntimeError
def start(function: Callable[..., object], *arguments: object) -> Job:
    """Call the function on a worker. If no worker can be had, call it on this thread at once."""
    job = Job(lambda: function(*arguments))
    if worker := _take_worker():
        worker.inbox.put(job)
    else:
        job.run()
    return job


def _take_worker() -> _Worker | None:
    # A finaliser may run on an idle worker, which must not hand a job to itself and wait for it.
    if exiting() or isinstance(threading.current_thread(), _Worker):
        return None
    try:
        worker, _ = _idle.popitem()
    except KeyError:
        worker = _Worker()
        try:
            worker.start()
        except RuntimeError:  # the system has no more threads, or Python has begun to exit
            return None
    return worker


def stop_if_cancelled() -> None:
    """On a worker, raise if the job has been cancelled. Waits call this beside `checkpoint`."""
    thread = threading.current_thread()
    if isinstance(thread, _Worker) and thread.job and thread.job.stopping:
        raise CancelledError
