"""Holding needs against a device, and finding the arguments of `Device` that would meet them."""

from __future__ import annotations

from collections.abc import Iterable

from .._basics.errors import SetupError, UsageValueError
from .._driver.binding import CData, ffi
from .._driver.registry import ENUMS, HOMES
from .._setup.features import Selection
from .._spirv.needs import UNLISTED, Need
from .._sync.logical import LogicalDeviceBase


def check_needs(logical: LogicalDeviceBase, subject: str, needs: Iterable[Need]) -> None:
    """The error has one cure for all the needs. Features come first, as they bring extensions."""
    unmet = [need for need in needs if need[1] and not any(_has(logical, n) for n in need[1])]
    if not unmet:
        return
    trial, cure = Selection(logical.gpu, ()), dict[str, list[str]]()
    for what, names in sorted(unmet, key=lambda need: need[1][0] not in HOMES):
        if UNLISTED in names:
            raise SetupError(f"{subject} has {what}, which Vulkan's registry does not list")
        if all(enabled.isdisjoint(names) for enabled in trial.enabled()):
            adding = {n: trial.add_feature if n in HOMES else trial.add_extension for n in names}
            if (name := next((n for n, add in adding.items() if add(n)), None)) is None:
                lacks = f"{logical.gpu.name} lacks {' and '.join(names).replace('&', ' with bit ')}"
                raise SetupError(f"{lacks}, which {subject} needs for {what}")
            cure.setdefault("features" if name in HOMES else "extensions", []).append(name)
    arguments = ", ".join(f"{argument}={names}" for argument, names in cure.items())
    raise SetupError(
        f"{subject} needs more of the device for {', '.join(dict(unmet))}: make the device with "
        f"Device({arguments}), or enable the same and list it in Device.adopt"
    )


def check_enums(logical: LogicalDeviceBase, pointer: CData) -> None:
    """Drivers index their tables by the enumerations of a struct."""
    for name, field in ffi.typeof(pointer).item.fields:
        if field.type.kind == "enum" and name != "sType":
            check_enum(logical, name, field.type, getattr(pointer, name))


def check_enum(logical: LogicalDeviceBase, name: str, kind: CData, value: int) -> None:
    if need := ENUMS.get(kind.cname.split()[-1], {}).get(str(value)):
        check_needs(logical, name, [(kind.elements.get(value, str(value)), need)])
    elif value not in kind.elements or "MAX_ENUM" in kind.elements[value]:
        raise UsageValueError(f"{name} cannot be {value}: give a constant of {kind.cname}")


def _has(logical: LogicalDeviceBase, name: str) -> bool:
    name, _, bits = name.partition("&")
    if bits:
        return bool(getattr(logical.limits, name) & int(bits))
    return name in logical.features or name in logical.extensions
