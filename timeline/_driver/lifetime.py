"""What all our objects share: a handle that dies with them, a name, and an owner."""

from __future__ import annotations

import os
import sys
import weakref
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from .binding import address
from .errors import DestroyedObjectError, LiveChildrenError, UsageError, wrong_type

_Self = TypeVar("_Self", bound="Object")
_PRIVATE_MODULES = ("timeline._", "timeline.cuda")
FORKED = (
    "Vulkan objects do not survive fork(): start child processes with "
    "multiprocessing's 'spawn' method, or fork before making any"
)


class Owner:
    """The state that the objects of one instance, or of one device, have in common."""

    def __init__(self) -> None:
        self.children: dict[Object, None] = {}  # those the user has to destroy, oldest first
        self.forked = False
        self.closed = False
        _owners.add(self)

    def set_name(self, kind: str, handle: Any, name: str) -> None:
        """Tell debug tools the name, where that is possible."""

    def mark_forked(self) -> None:
        self.forked = True


_owners: weakref.WeakSet[Owner] = weakref.WeakSet()


def live_owners() -> list[Owner]:
    return [owner for owner in _owners if not (owner.closed or owner.forked)]


def _after_fork() -> None:
    for owner in live_owners():
        owner.mark_forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def refuse_if_forked() -> None:
    """The driver's threads and locks stayed behind in the parent, even for new objects."""
    if any(owner.forked for owner in _owners):
        raise UsageError(FORKED)


def refuse_live_children(parent: Object, children: list[Object]) -> None:
    if children:
        names = ", ".join(str(child) for child in children)
        raise LiveChildrenError(f"cannot destroy {parent}: first destroy {names}")


def checked_name(name: str | None) -> str | None:
    if name is not None and not isinstance(name, str):
        raise wrong_type("name", "a string", name)
    return name


def _call_site() -> str:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PRIVATE_MODULES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Object:
    """A Vulkan object. It goes into raw calls, struct fields and arrays as it is."""

    if not TYPE_CHECKING:
        __slots__ = ()  # so that a subclass can do without a __dict__

    _kind = ""  # the end of its VK_OBJECT_TYPE_ name
    _name: str | None = None
    _made_at = ""
    _destroyed = False
    _handle: Any
    _owner: Owner

    def _register(self, owner: Owner, handle: Any, name: str | None) -> None:
        self._owner = owner
        self._handle = handle
        self._made_at = _call_site()
        owner.children[self] = None
        self.name = name

    def _make_internal(self: _Self) -> _Self:
        """The library destroys this one, so the user is never asked to."""
        del self._owner.children[self]
        return self

    def _check_alive(self) -> None:
        if self._owner.forked:
            raise UsageError(FORKED)
        if self._destroyed or self._owner.closed:
            raise DestroyedObjectError(f"{self} has been destroyed")

    @property
    def handle(self) -> Any:
        """The raw Vulkan handle."""
        self._check_alive()
        return self._handle

    def __int__(self) -> int:
        return address(self.handle)

    @property
    def name(self) -> str | None:
        """Shown in errors, in traces and by debug tools."""
        return self._name

    @name.setter
    def name(self, name: str | None) -> None:
        self._check_alive()
        self._name = checked_name(name)
        if name is not None and self._kind and self._handle:
            self._owner.set_name(self._kind, self._handle, name)

    def destroy(self) -> None:
        """Dead at once; the handle is freed when nothing uses it. Twice is harmless."""
        if self._destroyed or self._owner.forked or self._owner.closed:
            return
        self._destroyed = True
        try:
            self._release()
        finally:
            self._owner.children.pop(self, None)

    def _release(self) -> None:
        raise NotImplementedError

    def __enter__(self: _Self) -> _Self:
        self._check_alive()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.destroy()
        else:  # the error may be why children are left, and must not be masked by saying so
            self._destroy_with_children()

    def _destroy_with_children(self) -> None:
        self.destroy()

    def __str__(self) -> str:
        kind = type(self).__name__
        if self._name is not None:
            return f"{kind} {self._name!r}"
        return f"{kind} made at {self._made_at}" if self._made_at else kind

    def _details(self) -> str:
        """More for `repr`. It must not call the driver."""
        return ""

    def __repr__(self) -> str:
        details = "destroyed" if self._destroyed or self._owner.closed else self._details()
        return f"<{self}, {details}>" if details else f"<{self}>"

    def __reduce__(self) -> str:
        raise UsageError(f"{self} cannot be copied or pickled: a handle has one owner")
