"""The life of a Vulkan object: made by a constructor, and ended by `destroy()` or by being dropped.

Each has two halves. The program holds an `Object`, which has the public methods. The library holds
a `Child`, which has the handle and the state, and never refers to its `Object`. So the library
notices when the program lets go, and still has all that it needs to free the handle.
"""

from __future__ import annotations

import functools
import gc
import os
import sys
import warnings
import weakref
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, cast

from ._basics.arguments import checked_name
from ._basics.errors import DestroyedObjectError, LiveChildrenError, UsageError, wrong_type
from ._basics.health import FORKED, Health, State
from ._basics.interrupts import uninterrupted
from ._driver.binding import NULL, CData, address, ffi

_PRIVATE_MODULES = ("timeline._", "timeline.cuda")
_RAW_ATTRIBUTES = ("address", "handle", "physical_device", "view")
_MOST_NAMED = 5  # in a LiveChildrenError
_Key = TypeVar("_Key")


class Droppable(Protocol):
    def drop(self) -> None:
        """Called after the program has let go of the object that `on_drop` was watching."""


def on_drop(held: object, dropped: dict[_Key, object], key: _Key) -> weakref.ref[object]:
    """A weak reference that puts `key` into `dropped` when `held` goes.

    The callback is not a Python function, since Python swallows a Ctrl-C that lands in a callback.
    """
    return weakref.ref(held, functools.partial(dropped.__setitem__, key))


# The collector clears weak references to cyclic garbage before it runs the finalisers, which may
# still use that garbage or revive it. The collector does not track a token, so a weak reference to
# a token lasts until the token's holders have really been freed.
new_token: Callable[[], object] = ffi and functools.partial(ffi.new, ffi.typeof("char*"))


class Parent:
    """An instance or a device, as its children see it. Thread-safe."""

    def __init__(self) -> None:
        self.health = Health()
        self.dropped: dict[Droppable, object] = {}  # filled by `on_drop`
        self._children: dict[Child, bool] = {}  # oldest first
        _parents[self] = None

    def add(self, child: Child) -> None:
        self._children[child] = True

    def remove(self, child: Child) -> bool:
        """Returns True to exactly one caller, which then has to free the child."""
        return self._children.pop(child, False)

    def children(self) -> list[Child]:
        """The children that the program made, newest first."""
        return [child for child in reversed(self._children.copy()) if not child.internal]

    def is_abandoned(self) -> bool:
        """Whether the program has no way left to use any child."""
        return all(child.is_abandoned() for child in self._children.copy())

    def release(self, child: Child) -> None:
        child.release()

    def collect_dropped(self) -> None:
        while self.dropped:
            try:
                child, _ = self.dropped.popitem()
            except KeyError:  # another thread was faster
                return
            child.drop()

    def set_name(self, kind: str, handle: CData, name: str) -> None:
        """Tell debug tools the name, where that is possible."""

    def end(self, state: State) -> None:
        """The parent is closed or forked, so no child may give out its handle any more."""
        self.health.move_to(state)
        for child in self._children.copy():
            child.invalidate()
        self._children.clear()
        if state is State.CLOSED:
            _parents.pop(self, None)


# A parent stays here until it is closed, even if it is dropped, since the exit must open its gates.
_parents: dict[Parent, None] = {}


def live_parents() -> list[Parent]:
    return [parent for parent in _parents.copy() if parent.health.state is not State.FORKED]


def _after_fork() -> None:
    for parent in live_parents():
        parent.end(State.FORKED)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def refuse_if_forked() -> None:
    """The driver's threads and locks stayed in the parent process, so no new object can work."""
    if any(parent.health.state is State.FORKED for parent in _parents.copy()):
        raise UsageError(FORKED)


class Child:
    """The library's half of an object. Subclasses free their handles in `release`."""

    if not TYPE_CHECKING:
        __slots__ = ()  # so that a subclass can do without a __dict__

    kind = ""  # the end of its VK_OBJECT_TYPE_ name
    title = ""  # the name of its public class
    parent: Parent
    handle: CData = NULL
    name: str | None = None
    destroyed = False
    freed_when_dropped = True  # otherwise, a dropped object lasts until its parent is destroyed
    goes_with_parent = False  # whether the parent may be destroyed while the program holds it
    internal = False  # the library destroys it, so the program is never asked to
    raw = False  # the program has had its handle, so raw calls may use it unseen
    number = 0  # the handle as an integer, while `int()` may return it with no further step
    thread = 0  # the id of the thread that made the object
    _site: tuple[str, int] | None = None
    _reference: weakref.ref[object] | None = None  # to its Object
    _dropper: weakref.ref[object] | None = None  # to that Object's token
    _alarm: weakref.ref[object] | None = None  # also to the token; it warns of the drop

    @property
    def health(self) -> Health:
        return self.parent.health

    def attach(self, public: Object[_Inner], name: str | None, depth: int = 6) -> None:
        """Join the parent's children, as the other half of `public`.

        The search for the program's frame skips `depth` frames, which are known to be ours.
        """
        frame: FrameType = sys._getframe(depth)  # noqa: SLF001
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PRIVATE_MODULES):
            frame = frame.f_back
        self._site = frame.f_code.co_filename, frame.f_lineno
        self.title = type(public).__name__
        self.thread = get_ident()
        if name is not None:
            self.rename(name)
        self.watch(public)
        self.parent.add(self)  # last, since a thread that closes the parent may now destroy it

    def watch(self, public: Object[_Inner]) -> None:
        """Have the parent call `drop` once `public` is gone."""
        self._reference = weakref.ref(public)
        self._dropper = on_drop(public._token, self.parent.dropped, self)  # noqa: SLF001

    def unwatch(self) -> None:
        self._reference = self._dropper = self._alarm = None

    def warn_if_dropped(self) -> None:
        if self._dropper and (token := self._dropper()) is not None:
            self._alarm = weakref.ref(token, self._warn)

    def call_when_dropped(self, callback: Callable[[object], object]) -> object:
        """The callback is due only while the result is kept. None means that the object is gone."""
        public = self._reference() if self._reference else None
        return None if public is None else weakref.ref(public, callback)

    def make_internal(self) -> None:
        self.internal = True
        self.unwatch()

    def rename(self, name: str | None) -> None:
        self.name = name
        if self.kind and self.handle:
            self.parent.set_name(self.kind, self.handle, name or "")  # "" removes the name

    def check(self) -> None:
        if self.destroyed:
            if self.parent.health.state is State.FORKED:
                raise UsageError(FORKED)
            raise DestroyedObjectError(f"{self} has been destroyed")

    def check_for(self, parent: Parent) -> None:
        if self.parent is not parent:
            raise UsageError(f"{self} belongs to another device")
        if self.destroyed:
            self.check()

    def expose(self) -> CData:
        """The handle, for the program's raw calls."""
        if not self.raw:
            self.become_raw()
        self.check()
        return self.handle

    def become_raw(self) -> None:
        self.raw = True
        if self.freed_when_dropped and not self.can_be_dropped():
            self.warn_if_dropped()

    def expose_number(self) -> int:
        self.number = number = address(self.expose())
        if self.destroyed:  # just now, by another thread
            self.number = 0
        return number

    def can_be_dropped(self) -> bool:
        """Whether a drop may free the handles, because no raw call can still be using them."""
        return not self.raw

    def reachable(self) -> bool:
        return self._reference is not None and self._reference() is not None

    def is_abandoned(self) -> bool:
        """Whether neither its object nor its handle is with the program, even in a finaliser."""
        dropper = self._dropper
        return not self.raw and (dropper is None or dropper() is None)

    def drop(self) -> None:
        if self.freed_when_dropped and self.can_be_dropped():
            self.destroy()

    def _warn(self, _: object) -> None:
        if not self.destroyed:
            warnings.warn(self.drop_warning(), ResourceWarning, stacklevel=2)

    def drop_warning(self) -> str:
        return (
            f"{self.describe(with_site=True)} was dropped without destroy(). Raw calls have had "
            "its handle, so it stays allocated until its device is destroyed"
        )

    @uninterrupted
    def destroy(self) -> None:
        if not self.destroyed:
            self.parent.health.keep_open(self._destroy)

    def _destroy(self) -> None:
        if self.parent.remove(self):
            self.invalidate()
            self.parent.release(self)

    def destroy_with_children(self) -> None:
        self.destroy()

    def invalidate(self) -> None:
        """Make every later use of the object raise. This method takes no lock."""
        self.destroyed = True
        self.number = 0
        self.unwatch()

    def release(self) -> None:
        """Free the handles, now or once nothing uses them. Called once, with no lock held."""

    @property
    def made_at(self) -> str:
        return "{}:{}".format(*self._site) if self._site else ""

    def describe(self, with_site: bool = False) -> str:
        words = self.title if self.name is None else f"{self.title} {self.name!r}"
        if self._site and (with_site or self.name is None):
            words += f" made at {self.made_at}"
        return words

    def details(self) -> str:
        """More words for `repr`. An override must not call the driver."""
        return ""

    def __str__(self) -> str:
        return self.describe()


def refuse_live_children(parent: Child, children: list[Child]) -> None:
    """Raise if the program can still reach any of the children."""
    if any(child.reachable() for child in children):
        gc.collect()  # some children may be held by cycles alone
    if children := [child for child in children if child.reachable()]:
        names = ", ".join(str(child) for child in children[:_MOST_NAMED])
        if len(children) > _MOST_NAMED:
            names += f" and {len(children) - _MOST_NAMED} more"
        raise LiveChildrenError(f"cannot destroy {parent}: first destroy {names}")


_Inner = TypeVar("_Inner", bound=Child)
Self = TypeVar("Self", bound="Object[Any]")
_Constructor = TypeVar("_Constructor", bound=Callable[..., None])


def constructor(method: _Constructor) -> _Constructor:
    """Like `uninterrupted`. A Ctrl-C that is delivered at the end destroys what has been made,
    since the caller never gets the object."""
    held = uninterrupted(method)

    @functools.wraps(method)
    def construct(self: Object[Child], *arguments: object, **options: object) -> None:
        try:
            held(self, *arguments, **options)
        except BaseException:
            if hasattr(self, "_inner"):
                self._inner.destroy_with_children()
            raise

    return cast(_Constructor, construct)


class Object(Generic[_Inner]):
    """A Vulkan object. It goes into raw calls, struct fields and arrays as it is."""

    __slots__ = ("__weakref__", "_inner", "_token")
    _inner: _Inner

    @constructor
    def _create(
        self, parent: Parent, name: str | None, make: Callable[..., _Inner], *arguments: object
    ) -> None:
        """For constructors: `make(*arguments)` gives the other half, or raises and leaves none."""
        parent.health.keep_open(self._attach, parent, checked_name(name), make, *arguments)

    def _attach(
        self, parent: Parent, name: str | None, make: Callable[..., _Inner], *arguments: object
    ) -> None:
        parent.health.check()
        self._token = new_token()
        self._inner = make(*arguments)
        self._inner.attach(self, name)

    @property
    def handle(self) -> CData:
        """The raw Vulkan handle. Raises `DestroyedObjectError` after `destroy()`."""
        return self._inner.expose()

    def __int__(self) -> int:
        return self._inner.number or self._inner.expose_number()

    @property
    def name(self) -> str | None:
        """Shown in errors, in traces and by debug tools."""
        return self._inner.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._inner.parent.health.keep_open(self._rename, checked_name(name))

    def _rename(self, name: str | None) -> None:
        self._inner.check()
        self._inner.rename(name)

    def destroy(self) -> None:
        """Dead at once; the handle is freed when nothing uses it. Twice is harmless."""
        if self._inner.internal:
            raise UsageError(f"{self} is the library's own, and is destroyed with its parent")
        self._inner.destroy()

    def __enter__(self: Self) -> Self:
        self._inner.check()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.destroy()
        elif not self._inner.internal:
            # The error may be why children are left, and a LiveChildrenError would hide the error.
            self._inner.destroy_with_children()

    def __str__(self) -> str:
        return str(self._inner)

    def __repr__(self) -> str:
        details = "destroyed" if self._inner.destroyed else self._inner.details()
        return f"<{self}, {details}>" if details else f"<{self}>"

    def __dir__(self) -> list[str]:
        """A debugger reads every attribute that is listed, and must not make the object raw."""
        return [name for name in super().__dir__() if name not in _RAW_ATTRIBUTES]

    def __reduce__(self) -> str:
        raise UsageError(f"{self} cannot be copied or pickled: a handle has one owner")


def inner_of(given: object, kind: type[_Inner], what: str, expected: str) -> _Inner:
    """The library's half of an argument. Only hot paths read `_inner` without this check."""
    inner = getattr(given, "_inner", None)
    if isinstance(inner, kind):
        return inner
    raise wrong_type(what, expected, given)
