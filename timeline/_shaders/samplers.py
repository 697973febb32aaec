"""Samplers. Equal samplers are shared, and last as long as the device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .._basics.errors import SetupError, UsageTypeError, UsageValueError
from .._basics.interrupts import locked, uninterrupted
from .._driver.binding import NULL, CData, address, ffi, vk
from .._submit.logical import LogicalDevice
from .._sync.logical import AddOn

_NEAREST, _LINEAR = 0, 1  # VK_FILTER_* and VK_SAMPLER_MIPMAP_MODE_*
_FILTERS = ("magFilter", "minFilter", "mipmapMode")
_MODES = ("addressModeU", "addressModeV", "addressModeW")
_MIRROR_CLAMP = 4  # VK_SAMPLER_ADDRESS_MODE_MIRROR_CLAMP_TO_EDGE
# The fields that are enumerations, with the number of their values in core Vulkan.
_ENUMS = dict.fromkeys(_FILTERS, 2) | dict.fromkeys(_MODES, 5) | {"compareOp": 8, "borderColor": 6}
_FIRST_OF_EXTENSIONS = 1_000_000_000
_ALL_LEVELS = 1000.0  # VK_LOD_CLAMP_NONE


@dataclass(frozen=True, eq=False)
class Sampler:
    """From `device.sampler()`. It also goes as it is into raw calls."""

    handle: CData
    logical: LogicalDevice = field(repr=False)
    is_linear: bool = field(repr=False)
    compares: bool = field(repr=False)

    def __int__(self) -> int:
        return address(self.handle)


class Samplers(AddOn):
    """Thread-safe."""

    def __init__(self, logical: LogicalDevice) -> None:
        self._logical = logical
        self._lock = logical.lock
        self._defaults: dict[bool, Sampler] = {}
        self._by_bytes: dict[bytes, Sampler] = {}

    def default(self, linear: bool) -> Sampler:
        if linear not in self._defaults:
            self._defaults[linear] = self.get(**dict.fromkeys(_FILTERS, int(linear)))
        return self._defaults[linear]

    @uninterrupted
    def get(self, **fields: Any) -> Sampler:
        chain = fields.pop("pNext", None)
        try:
            info = ffi.new("VkSamplerCreateInfo*", _with_defaults(fields))
            info.pNext = ffi.addressof(chain) if chain else NULL
        except (KeyError, TypeError, OverflowError) as error:
            raise UsageTypeError(
                f"sampler() takes the fields of VkSamplerCreateInfo: {error}"
            ) from None
        key = ffi.buffer(info)[ffi.offsetof("VkSamplerCreateInfo", "flags") :]
        key += ffi.buffer(info.pNext, ffi.sizeof(chain))[:] if chain else b""
        sampler: Sampler = self._logical.health.keep_open(self._find_or_make, key, info)
        return sampler

    def _check(self, info: CData) -> None:
        logical, limits = self._logical, self._logical.limits
        for name, count in _ENUMS.items():
            if count <= (value := getattr(info, name)) < _FIRST_OF_EXTENSIONS:
                raise UsageValueError(f"{name} cannot be {value}: give one of its VK_* constants")
        needs = {"samplerAnisotropy": info.anisotropyEnable}
        needs["samplerMirrorClampToEdge"] = any(getattr(info, n) == _MIRROR_CLAMP for n in _MODES)
        for feature, needed in needs.items():
            if needed and feature not in logical.features:
                raise SetupError(f"this sampler needs Device(features=[{feature!r}])")
        if info.anisotropyEnable and not 1 <= info.maxAnisotropy <= limits.maxSamplerAnisotropy:
            raise UsageValueError(
                f"maxAnisotropy must be between 1 and {limits.maxSamplerAnisotropy}"
            )
        if abs(info.mipLodBias) > limits.maxSamplerLodBias:
            raise UsageValueError(f"mipLodBias must be within {limits.maxSamplerLodBias} of 0")
        if info.minLod > info.maxLod:
            raise UsageValueError(f"minLod, {info.minLod}, is above maxLod, {info.maxLod}")
        if len(self._by_bytes) >= (most := limits.maxSamplerAllocationCount):
            raise UsageValueError(f"this GPU has at most {most} different samplers")

    @locked
    def _find_or_make(self, key: bytes, info: CData) -> Sampler:
        self._logical.health.check()
        if key not in self._by_bytes:
            self._check(info)
            fields = [getattr(info, name) for name, _ in ffi.typeof(info).item.fields[1:]]
            handle = self._logical.table.make_lasting("Sampler", *fields)
            linear = any(getattr(info, name) == _LINEAR for name in _FILTERS)
            self._by_bytes[key] = Sampler(handle, self._logical, linear, bool(info.compareEnable))
        return self._by_bytes[key]


def _with_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    """A sampler filters between levels as it does within a level, unless `mipmapMode` is given."""
    defaults = {
        "magFilter": _LINEAR,
        "minFilter": _LINEAR,
        "mipmapMode": int(fields.get("minFilter", _LINEAR) == _LINEAR),
        "maxLod": _ALL_LEVELS,
    }
    if fields.get("compareEnable"):  # Vulkan's zero is NEVER, which puts everything in shadow
        defaults["compareOp"] = vk.VK_COMPARE_OP_LESS_OR_EQUAL
    defaults["anisotropyEnable"] = int(fields.get("maxAnisotropy", 0) > 1)
    if fields.get("unnormalizedCoordinates"):
        defaults |= dict.fromkeys(_MODES, vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE)
        defaults |= {"mipmapMode": _NEAREST, "maxLod": 0}
    return defaults | fields
