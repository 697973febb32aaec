"""Samplers. Equal ones are shared, and last as long as the device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .._basics.errors import SetupError, UsageTypeError, UsageValueError
from .._basics.interrupts import locked, uninterrupted
from .._driver.binding import NULL, address, ffi, vk
from .._sync.logical import AddOn
from .logical import LogicalDevice

_NEAREST, _LINEAR = 0, 1  # VK_FILTER_* and VK_SAMPLER_MIPMAP_MODE_*
_FILTERS = ("magFilter", "minFilter", "mipmapMode")
_ALL_LEVELS = 1000.0  # VK_LOD_CLAMP_NONE


@dataclass(frozen=True)
class Sampler:
    """From `device.sampler()`. It also goes as it is into raw calls."""

    handle: Any
    is_linear: bool = field(repr=False)
    compares: bool = field(repr=False)

    def __int__(self) -> int:
        return address(self.handle)


class Samplers(AddOn):
    """Thread-safe."""

    def __init__(self, logical: LogicalDevice) -> None:
        self._logical = logical
        self._lock = logical.lock
        self._by_fields: dict[Any, Sampler] = {}
        self._by_bytes: dict[bytes, Sampler] = {}
        self._all: set[Sampler] = set()

    def owns(self, sampler: Sampler) -> bool:
        return sampler in self._all

    def default(self, linear: bool) -> Sampler:
        found = self._by_fields.get(linear)
        if found is None:
            found = self._by_fields[linear] = self.get(**dict.fromkeys(_FILTERS, int(linear)))
        return found

    @uninterrupted
    def get(self, **fields: Any) -> Sampler:
        """Between levels it filters as it does within one, unless `mipmapMode` is given."""
        filters = {name: fields.get(name, _LINEAR) for name in _FILTERS[:2]}
        defaults = {
            **filters,
            "mipmapMode": int(filters["minFilter"] == _LINEAR),
            "maxLod": _ALL_LEVELS,
        }
        if fields.get("unnormalizedCoordinates"):
            edge = vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE
            defaults |= {
                "mipmapMode": _NEAREST,
                "maxLod": 0,
                "addressModeU": edge,
                "addressModeV": edge,
            }
        chain = fields.pop("pNext", None)
        try:
            kind = vk.VK_STRUCTURE_TYPE_SAMPLER_CREATE_INFO
            info = ffi.new("VkSamplerCreateInfo*", {"sType": kind, **defaults, **fields})
            info.pNext = ffi.addressof(chain) if chain else NULL
        except (KeyError, TypeError, OverflowError) as error:
            raise UsageTypeError(
                f"sampler() takes the fields of VkSamplerCreateInfo: {error}"
            ) from None
        self._check(info)
        key = ffi.buffer(info)[ffi.offsetof("VkSamplerCreateInfo", "flags") :]
        key += ffi.buffer(info.pNext, ffi.sizeof(chain))[:] if chain else b""
        return self._by_bytes.get(key) or self._logical.health.keep_open(self._make, key, info)

    def _check(self, info: Any) -> None:
        logical = self._logical
        if info.anisotropyEnable:
            if "samplerAnisotropy" not in logical.features:
                raise SetupError("anisotropyEnable needs the feature samplerAnisotropy")
            if not 1 <= info.maxAnisotropy <= (most := logical.limits.maxSamplerAnisotropy):
                raise UsageValueError(f"maxAnisotropy must be between 1 and {most}")
        if info.minLod > info.maxLod:
            raise UsageValueError(f"minLod, {info.minLod}, is above maxLod, {info.maxLod}")
        if len(self._all) >= (most := logical.limits.maxSamplerAllocationCount):
            raise UsageValueError(f"this GPU has at most {most} different samplers")

    @locked
    def _make(self, key: bytes, info: Any) -> Sampler:
        self._logical.health.check()
        if key not in self._by_bytes:
            table = self._logical.table
            handle = table.get("vkCreateSampler", "VkSampler", table.handle, info, NULL)
            linear = any(getattr(info, name) == _LINEAR for name in _FILTERS)
            self._by_bytes[key] = sampler = Sampler(handle, linear, bool(info.compareEnable))
            self._all.add(sampler)
        return self._by_bytes[key]

    def free(self) -> None:
        table = self._logical.table
        while self._all:
            table.vkDestroySampler(table.handle, self._all.pop().handle, NULL)
