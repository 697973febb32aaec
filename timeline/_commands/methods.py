"""Every `vkCmd*` of the binding as a method of `CommandBuffer`.

The binding's wrappers look at the type of every argument on every call, which takes several times
as long as the driver does. Each method here is instead compiled from the binding's function type
at its first use, so it converts only the arguments that are pointers.

A pointer does not keep its struct alive, and a struct that is written in the call has no owner but
the method's parameter. So each pointer gets a name of its own, and no parameter is ever rebound.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from .._driver.binding import NULL, ffi, vk
from .._lifetime import Object

_SOURCE = """
def {name}(self, {parameters}):
    '''Record `{name}`. The arguments are those of `vulkan.{name}`, less the command buffer.'''
    recording = self._inner
    if recording.stamp != recording.health.revision:
        recording.touch(self)
{conversions}
    if result := recording.pool.table.commands["{name}"](recording.handle, {arguments}):
        raise recording.pool.table.error(result, "{name}")
"""
_HANDLE = "    _{0} = {0} if isinstance({0}, CData) else convert({0}, types[{1}])"
_BYTES = "    _{0} = {0} if type({0}) is bytes else convert({0}, types[{1}])"
_POINTER = "    _{0} = NULL if {0} is None else convert({0}, types[{1}])"


def add_methods(cls: type) -> None:
    if vk:  # without a loader there is no binding, and no command buffer either
        for name in [*vars(vk), *_extensions()]:
            if name.startswith("vkCmd"):
                setattr(cls, name, _Uncompiled(name))


def _internals() -> Any:
    """The binding's own module. Its package leaves the extensions' wrappers out."""
    return inspect.getmodule(vk.vkCmdDraw)


def _extensions() -> dict[str, Any]:
    """What makes the wrapper of each extension's command, promoted ones under their old names."""
    module = _internals()
    return {**module._instance_ext_funcs, **module._device_ext_funcs}  # noqa: SLF001


class _Uncompiled:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, cls: type) -> Any:
        try:
            method = _compile(self._name)
        except ffi.error:  # a provisional extension, which the binding has no types for
            raise AttributeError(self._name) from None
        setattr(cls, self._name, method)
        return method.__get__(instance, cls)


def _compile(name: str) -> Callable[..., None]:
    wrapper = getattr(vk, name, None) or _extensions()[name](None)
    parameters = list(inspect.signature(wrapper).parameters)[1:]
    types = ffi.typeof(f"PFN_{name}").args[1:]
    conversions = [
        _conversion(kind).format(parameter, index)
        for index, (parameter, kind) in enumerate(zip(parameters, types, strict=True))
        if kind.kind == "pointer"
    ]
    arguments = [
        f"_{parameter}" if kind.kind == "pointer" else parameter
        for parameter, kind in zip(parameters, types, strict=True)
    ]
    source = _SOURCE.format(
        name=name,
        parameters=", ".join(parameters),
        conversions="\n".join(conversions),
        arguments=", ".join(arguments),
    )
    names = {"__name__": "timeline", "CData": ffi.CData, "NULL": NULL, "types": types}
    names["convert"] = _convert
    exec(compile(source, f"<timeline.CommandBuffer.{name}>", "exec"), names)
    method: Callable[..., None] = names[name]
    method.__qualname__ = f"CommandBuffer.{name}"
    return method


def _conversion(pointer: Any) -> str:
    if pointer.item.cname.endswith("_T"):
        return _HANDLE
    return _BYTES if pointer.item.kind == "void" else _POINTER


def _convert(given: Any, pointer: Any) -> Any:
    if isinstance(given, ffi.CData):
        return ffi.addressof(given) if ffi.typeof(given).kind in ("struct", "union") else given
    if isinstance(given, Object):
        return given.handle
    if pointer.item.kind == "void" and given is not None and not isinstance(given, int):
        return ffi.from_buffer(given)  # also a NumPy scalar, which the binding takes for an address
    return _internals()._auto_handle(given, pointer)  # noqa: SLF001
