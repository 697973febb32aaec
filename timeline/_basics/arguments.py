"""Checks of plain arguments, made before they are squeezed into C types."""

import operator
from collections.abc import Iterable
from typing import Any

from .errors import UsageValueError, wrong_type

UINT64_MAX = 2**64 - 1


def integer(what: str, value: Any, low: int = 0, high: int = UINT64_MAX) -> int:
    """`value` as an int in low..high. NumPy's integers pass; floats and bools do not."""
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, bool):
        raise wrong_type(what, "an integer", value)
    try:
        number = operator.index(value)
    except TypeError:  # an array has `__index__` too, which raises
        raise wrong_type(what, "an integer", value) from None
    if not low <= number <= high:
        raise UsageValueError(f"{what} must be between {low} and {high}, not {number}")
    return number


def strings(what: str, values: object) -> list[str]:
    """`values` as a list of names. One bare string is refused, not taken letter by letter."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise wrong_type(what, "a list of names", values)
    names = list(values)
    for name in names:
        if not isinstance(name, str):
            raise wrong_type(f"each of the {what}", "a string", name)
    return names


def checked_name(name: object) -> str | None:
    if name is None:
        return None
    if not isinstance(name, str):
        raise wrong_type("name", "a string", name)
    try:
        name.encode()
    except UnicodeEncodeError:
        raise UsageValueError(f"the name {name!r} cannot be encoded as UTF-8") from None
    return name


def check_callable(what: str, value: object) -> None:
    if not callable(value):
        raise wrong_type(what, "callable", value)
