"""Whether a device or an instance can do work, and which threads are using it at this moment."""

import enum
import functools
from collections.abc import Callable
from threading import get_ident
from typing import Any, TypeVar, cast

from .errors import DestroyedObjectError, DeviceLostError, UsageError

_Function = TypeVar("_Function", bound=Callable[..., object])
_Result = TypeVar("_Result")
FORKED = (
    "Vulkan objects do not survive fork(): start child processes with "
    "multiprocessing's 'spawn' method, or fork before making any"
)


class State(enum.IntEnum):
    """A device moves down this list, and never back."""

    ALIVE = enum.auto()
    CLOSING = enum.auto()  # new work is refused, but for the closing thread's; waits go on
    LOST = enum.auto()  # all that is left to do is to destroy things
    CLOSED = enum.auto()
    FORKED = enum.auto()  # this is a child process, and the driver stayed in the parent


class Health:
    """Thread-safe.

    A thread announces itself and then looks at the state. Closing changes the state and then looks
    for threads. So either the thread is refused, or closing waits for it.
    """

    def __init__(self) -> None:
        self.state = State.ALIVE
        self.alive = True  # the same as `state is ALIVE`, for hot paths
        self._closer: int | None = None
        self._closer_may_work = True
        self._loss: tuple[str, int, str] | None = None
        self._callers: dict[object, int] = {}

    def check(self) -> None:
        """Raise unless this thread may start new work."""
        if not self.alive:
            self.check_waits()
            if self._closer != get_ident() or not self._closer_may_work:
                raise DestroyedObjectError("the device has been destroyed")

    def may_clean_up(self) -> bool:
        """Whether this thread may still leave something for closing to do."""
        return self.alive or (self.state <= State.LOST and self._closer in (None, get_ident()))

    def check_clean_up(self) -> None:
        if not self.may_clean_up():
            self.check()

    def check_waits(self) -> None:
        """Raise unless submitted work can still be waited for."""
        if self.state is State.FORKED:
            raise UsageError(FORKED)
        if self.state is State.CLOSED:
            raise DestroyedObjectError("the device has been destroyed")
        if self._loss:
            raise DeviceLostError(*self._loss)

    @property
    def was_lost(self) -> bool:
        return self._loss is not None

    def move_to(self, state: State) -> None:
        self.alive = False
        self.state = max(self.state, state)

    def lose(self, reason: str, result: int, call: str) -> DeviceLostError:
        self._loss = self._loss or (f"the device is lost: {reason}", result, call)
        self.move_to(State.LOST)
        return DeviceLostError(*self._loss)

    def refuse_other_threads(self) -> None:
        self._closer = get_ident()
        self.move_to(State.CLOSING)

    def refuse_all_threads(self) -> None:
        self._closer_may_work = False

    def keep_open(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call `function`, and keep closing from freeing anything until it has returned."""
        token = object()
        try:
            self._callers[token] = get_ident()
            return function(*arguments)
        finally:
            self._callers.pop(token, None)

    def has_other_callers(self) -> bool:
        me = get_ident()
        return any(thread != me for thread in self._callers.copy().values())

    def called_from_here(self) -> bool:
        return get_ident() in self._callers.copy().values()


def kept_open(method: _Function) -> _Function:
    """Run a method inside `keep_open` of its object's `health`. Positional arguments only."""

    @functools.wraps(method)
    def keeping(self: Any, *arguments: object) -> object:
        return self.health.keep_open(method, self, *arguments)

    return cast(_Function, keeping)
