"""Makes tracebacks and `help()` show the names that a program imports, and no private module."""

from inspect import Parameter, Signature, isfunction
from typing import Any

_INTERNAL = Signature(
    [Parameter("self", Parameter.POSITIONAL_ONLY), Parameter("internal", Parameter.VAR_POSITIONAL)]
)


def publish(value: object, module: str) -> None:
    if not callable(value):
        return
    value.__module__ = module
    for cls in getattr(value, "__mro__", ()):
        if cls.__module__.startswith("timeline._"):
            cls.__module__ = "timeline"
        if cls.__module__.startswith("timeline"):
            _publish_members(cls)


def _publish_members(cls: Any) -> None:
    if "__orig_bases__" in vars(cls):
        del cls.__orig_bases__  # it names the library's half, and is only for type checkers
    for member in vars(cls).values():
        function = member.__func__ if isinstance(member, classmethod) else member
        if isfunction(function) and function.__module__.startswith("timeline."):
            function.__module__ = cls.__module__


def hide_constructor(cls: Any) -> None:
    """Hide the parameters of a class whose objects only the library makes."""
    cls.__init__.__signature__ = _INTERNAL
