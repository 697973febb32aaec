"""Ctrl-C, which Python may raise at any call: it must leak no handle and leave no lock held.

Guarding each step with `try` does not work, since the interrupt can also land in the `except`.
So an operation that makes or frees something is `@uninterrupted`: SIGINT is held back while it
runs, and delivered on the way out. What can take long lets it through: the one wait loop and long
copies call `checkpoint`, and users' callbacks run `interruptibly`.

Holding means standing in for Python's handler. Blocking the signal would not do, since any other
thread could take it and Python would still raise here. A handler that stayed installed would
disable asyncio's. So each hold costs system calls, and recording and submitting do without. They
are written so that stopping at any call loses nothing.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps these in slow enums
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from signal import SIGINT
from threading import get_ident
from types import FrameType
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., object])
_Handler = Callable[[int, FrameType | None], object]
_SIGINT = int(SIGINT)


class _MainThread:
    """Signal handlers run on this thread alone, so no other thread changes these fields."""

    def __init__(self) -> None:
        self.ident = threading.main_thread().ident
        self.handler: Any = None  # the program's handler, while `_on_signal` stands in for it
        self.holding = False
        self.arrived: Callable[[], object] | None = None  # delivers what was held back


_main = _MainThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_main, "ident", get_ident()))


# `signal.signal` also installs Python's own C handler, with its own flags. That would remove a
# handler that C code has installed, and undo `siginterrupt`. So `_set_python_handler` puts back
# what it finds. The `finally` calls C directly, which leaves no place for Ctrl-C to land before it.
if sys.platform == "win32":
    _get_action = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
        ("PyOS_getsig", ctypes.pythonapi)
    )
    _set_action = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
        ("PyOS_setsig", ctypes.pythonapi)
    )

    def _set_python_handler(handler: _Handler) -> None:
        action = _get_action(_SIGINT)
        try:
            _signal.signal(_SIGINT, handler)
        finally:
            _set_action(_SIGINT, action)

else:
    _sigaction = ctypes.PyDLL(None).sigaction  # a PyDLL keeps the GIL
    _action = (ctypes.c_uint64 * 64)()  # room for any system's `struct sigaction`

    def _set_python_handler(handler: _Handler) -> None:
        _sigaction(_SIGINT, None, _action)
        try:
            _signal.signal(_SIGINT, handler)
        finally:
            _sigaction(_SIGINT, _action, None)


def _on_signal(number: int, frame: FrameType | None) -> None:
    if _main.holding:
        _main.arrived = functools.partial(_main.handler, number, frame)
    else:
        _main.handler(number, frame)


def uninterrupted(function: _Function) -> _Function:
    """Hold Ctrl-C back until the function ends or comes to a `checkpoint`."""

    @functools.wraps(function)
    def held(*arguments: object, **options: object) -> object:
        if _main.holding or get_ident() != _main.ident:
            return function(*arguments, **options)
        outer = _main.handler  # set if a program's callback has called the library again
        found = _signal.getsignal(_SIGINT)
        handler = outer if found is _on_signal else found
        if not callable(handler):
            return function(*arguments, **options)
        try:
            _main.handler = handler
            _main.holding = True
            _set_python_handler(_on_signal)
            return function(*arguments, **options)
        finally:
            try:
                if found is not _on_signal and _signal.getsignal(_SIGINT) is _on_signal:
                    _set_python_handler(handler)  # unless a callback has set a new handler
            finally:
                deliver = _main.arrived
                _main.arrived = None
                _main.holding = False
                _main.handler = outer
            if deliver is not None:
                deliver()

    return cast(_Function, held)


def checkpoint() -> None:
    """Deliver a Ctrl-C that is being held back. Call it where an exception leaves all in order."""
    deliver = _main.arrived
    if deliver is not None and get_ident() == _main.ident:
        _main.arrived = None
        deliver()


def interruptibly(callback: Callable[[], object]) -> None:
    """Run a user's code, which may take any time, with Ctrl-C let through."""
    if not _main.holding or get_ident() != _main.ident:
        callback()
        return
    # An earlier Ctrl-C stays held, or the callback's first call to the library would raise it.
    earlier = _main.arrived
    try:
        _main.arrived = None
        _main.holding = False
        callback()
    finally:
        _main.holding = True
        _main.arrived = earlier


def postpone(interrupt: KeyboardInterrupt) -> None:
    """Raise the interrupt again at the end of any operation that is holding Ctrl-C back."""

    def deliver() -> None:
        raise interrupt

    if not _main.holding or get_ident() != _main.ident:
        deliver()
    _main.arrived = deliver


def locked(method: _Function) -> _Function:
    """Run a method under its object's `_lock`, an `RLock`. It takes positional arguments only.

    Use this and never `with lock`: Python 3.14 can raise KeyboardInterrupt after `__enter__` has
    taken the lock and before the block that would release it has begun.
    """

    @functools.wraps(method)
    def holding(self: Any, *arguments: object) -> object:
        lock = self._lock
        try:
            lock.acquire()
            return method(self, *arguments)
        finally:
            try:  # noqa: SIM105  # `suppress` is a call, and so a place for Ctrl-C to land
                lock.release()
            except RuntimeError:  # Ctrl-C came during the wait for the lock
                pass

    return cast(_Function, holding)
