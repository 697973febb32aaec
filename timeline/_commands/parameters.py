"""The arguments of the `vkCmd*` methods: turning them into what cffi takes, and refusing others.

The binding takes any number for an address, and a driver reads as many items as a count says. So a
number in place of a list, or a list that is too short, would crash.
"""

from __future__ import annotations

import functools
import inspect
from itertools import pairwise
from typing import Any

from .._basics.errors import UsageTypeError, UsageValueError, wrong_type
from .._driver.binding import CData, ffi, vk
from .._lifetime import Object
from .._resources.parts import BufferPart, ImagePart
from .._resources.resource import ResourceState
from .._submit.recording import Recording


def binding_module() -> Any:
    """The binding's own module. Its package leaves the extensions' wrappers out."""
    return inspect.getmodule(vk.vkCmdDraw)


_auto_handle = vk and binding_module()._auto_handle  # noqa: SLF001
_kept = vk and binding_module()._weakkey_dict  # noqa: SLF001  # what each struct points to


def convert(given: CData, pointer: CData) -> CData:
    if isinstance(given, ffi.CData):
        return ffi.addressof(given) if ffi.typeof(given).kind in ("struct", "union") else given
    if isinstance(given, Object):
        return given.handle
    if pointer.item.kind == "void" and given is not None and not isinstance(given, int):
        # Also a NumPy scalar, which the binding takes for an address. A copy exports nothing.
        return memoryview(given).tobytes()
    return _auto_handle(given, pointer)


def handle_of(given: CData, pointer: CData) -> CData:
    """The handle of a resource that is seen. The program does not get it, so it is not raw."""
    if isinstance(given, Object) and isinstance(resource := given._inner, ResourceState):  # noqa: SLF001
        resource.check()
        return resource.handle
    return convert(given, pointer)


def bind_raw(recording: Recording, given: CData, pointer: CData) -> CData:
    """An array of handles, or a pointer to some."""
    if isinstance(given, Object):
        raise wrong_type("pBuffers", "a list of buffers", given)
    recording.raw_rules().note_raw_binding()
    return convert(given, pointer)


def check_length(
    given: Any, converted: CData, needed: int, what: str, is_optional: bool, of_bytes: bool
) -> None:
    """Raise if the driver would read more than is there. A pointer's length is unknown."""
    kind = ffi.typeof(given).kind if isinstance(given, ffi.CData) else ""
    if given is None or kind == "pointer":
        length = needed if given or is_optional else 0
    elif kind:
        length = ffi.sizeof(given) if of_bytes else len(given) if kind == "array" else 1
    elif isinstance(converted, ffi.CData) and ffi.typeof(converted).kind == "pointer":
        if converted or not (is_optional or needed == 0):  # 0 is the binding's VK_NULL_HANDLE
            raise wrong_type(what, "bytes or an array" if of_bytes else "a list or a struct", given)
        length = needed
    else:
        length = len(converted)
    if length < needed:
        unit = "bytes" if of_bytes else "items"
        raise UsageValueError(f"{what} has {length} {unit}, but {needed} are read: check the count")
    if kind == "struct" and not of_bytes:
        _check_struct(given, what)


def _check_struct(struct: CData, what: str) -> None:
    """The binding keeps the arrays that it has made for a struct, so their lengths are known."""
    for count, field in _lists_of(ffi.typeof(struct)):
        if needed := getattr(struct, count):
            pointer, is_optional = getattr(struct, field), field == "pGeometries"
            kept = (each for each in _kept.get(struct, ()) if isinstance(each, ffi.CData))
            given = next((each for each in kept if convert(each, pointer) == pointer), pointer)
            check_length(given, pointer, needed, f"{field} of {what}", is_optional, False)


@functools.cache
def _lists_of(kind: CData) -> list[tuple[str, str]]:
    """The name of each count, and of the list of structs that follows the count."""
    pairs = [(a, b, f.type) for (a, _), (b, f) in pairwise(kind.fields) if a.endswith("Count")]
    return [(a, b) for a, b, held in pairs if held.kind == "pointer" and held.item.kind == "struct"]


def refusal(name: str, kinds: dict[str, CData], values: list[Any], error: Exception) -> Exception:
    """cffi does not say which argument it has refused, so each is tried by itself."""
    for (parameter, kind), given in zip(kinds.items(), values, strict=True):
        items = given if isinstance(given, list | tuple) else [given]
        what = f"{parameter} of {name}"
        if any(isinstance(each, BufferPart | ImagePart) for each in items):
            return UsageTypeError(f"{what} takes no part: give the whole resource, with offsets")
        try:
            if kind.kind != "pointer" and not (parameter == "size" and str(given) == "-1"):
                ffi.new(ffi.getctype(kind, "[]"), [given])
            elif kind.kind == "pointer" and not any(isinstance(each, Object) for each in items):
                converted = convert(given, kind)
                ffi.new(ffi.getctype(kind, "*"), None if type(converted) is bytes else converted)
        except OverflowError:
            return UsageValueError(f"{what} is out of range for {kind.cname}: {given!r}")
        except (TypeError, ValueError, IndexError, KeyError) as reason:
            return UsageTypeError(f"{what} is no {kind.cname}: {reason}")
    return UsageTypeError(f"{name}: {error}") if isinstance(error, TypeError) else error
