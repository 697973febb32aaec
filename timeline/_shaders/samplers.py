"""Samplers. Equal samplers are shared, and last as long as the device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .._basics.errors import UsageTypeError, UsageValueError
from .._basics.interrupts import locked, uninterrupted
from .._driver.binding import NULL, CData, address, ffi, vk
from .._resources.formats import Format
from .._spirv.accesses import COMPARES, NORMALIZED, SAMPLES
from .._submit.logical import LogicalDevice
from .._sync.logical import AddOn
from .needs import check_enums, check_needs

_NEAREST, _LINEAR = 0, 1  # VK_FILTER_* and VK_SAMPLER_MIPMAP_MODE_*
_FILTERS = ("magFilter", "minFilter", "mipmapMode")
_MODES = ("addressModeU", "addressModeV", "addressModeW")
_EDGE, _BORDER, _MIRROR_CLAMP = 2, 3, 4  # VK_SAMPLER_ADDRESS_MODE_*CLAMP*
_OFF_IF_UNNORMALIZED = ("mipmapMode", "minLod", "maxLod", "anisotropyEnable", "compareEnable")
FILTERS_LINEARLY, _COMPARES_DEPTHS = 1 << 12, 1 << 33  # VK_FORMAT_FEATURE_2_SAMPLED_IMAGE_*_BIT
_ALL_LEVELS = 1000.0  # VK_LOD_CLAMP_NONE


@dataclass(frozen=True, eq=False)
class Sampler:
    """From `device.sampler()`. It also goes as it is into raw calls."""

    handle: CData
    logical: LogicalDevice = field(repr=False)
    info: CData = field(repr=False)  # its `VkSamplerCreateInfo`, without the chain

    def __int__(self) -> int:
        return address(self.handle)

    def misfit(self, accesses: int, format: Format, is_plain: bool) -> str:
        """Why a shader cannot make those accesses to an image with this sampler, or else "".

        `is_plain` says that the view is 2D, with one level and one layer.
        """
        info, features = self.info, self.logical.gpu.format_features(format.value)
        if accesses & (SAMPLES | COMPARES) == (SAMPLES if info.compareEnable else COMPARES):
            if info.compareEnable:
                return "the sampler compares depths and the shader does not: give one that does not"
            return "the shader compares depths, so give it device.sampler(compareEnable=True)"
        if info.compareEnable and accesses & COMPARES and not features & _COMPARES_DEPTHS:
            return f"this GPU compares no depths in {format.name}: use a depth format"
        is_linear = _LINEAR in (info.magFilter, info.minFilter, info.mipmapMode)
        if is_linear and not (features & FILTERS_LINEARLY or info.compareEnable):
            return f"this GPU cannot filter {format.name}: use VK_FILTER_NEAREST"
        if info.unnormalizedCoordinates and (accesses & NORMALIZED or not is_plain):
            return "unnormalizedCoordinates need textureLod(..., 0) on a 2D image with one level"
        # Transparent black is zeros in any kind of number. Of the others, integers are odd.
        is_wrong = 2 <= info.borderColor < 6 and info.borderColor % 2 != (format.number != "float")
        if is_wrong and _BORDER in (info.addressModeU, info.addressModeV, info.addressModeW):
            kind = "FLOAT" if format.number == "float" else "INT"
            return f"the borderColor of {format.name} must be a VK_BORDER_COLOR_{kind}_*"
        return ""


class Samplers(AddOn):
    """Thread-safe."""

    def __init__(self, logical: LogicalDevice) -> None:
        self._logical = logical
        self._lock = logical.lock
        self._defaults: dict[bool, Sampler] = {}
        self._by_bytes: dict[bytes, Sampler] = {}
        self.by_handle: dict[int, Sampler] = {}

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
        check_enums(logical, info)
        needs = {"samplerAnisotropy": info.anisotropyEnable}
        needs["samplerMirrorClampToEdge"] = any(getattr(info, n) == _MIRROR_CLAMP for n in _MODES)
        check_needs(logical, "this sampler", [("its fields", [n]) for n in needs if needs[n]])
        if info.unnormalizedCoordinates and (
            info.magFilter != info.minFilter
            or not {info.addressModeU, info.addressModeV} <= {_EDGE, _BORDER}
            or any(getattr(info, name) for name in _OFF_IF_UNNORMALIZED)
        ):
            raise UsageValueError(
                "with unnormalizedCoordinates the two filters must be equal, U and V must clamp to "
                f"the edge or the border, and each of {', '.join(_OFF_IF_UNNORMALIZED)} must be 0"
            )
        if info.anisotropyEnable and not 1 <= info.maxAnisotropy <= limits.maxSamplerAnisotropy:
            raise UsageValueError(
                f"maxAnisotropy must be between 1 and {limits.maxSamplerAnisotropy}"
            )
        if abs(info.mipLodBias) > limits.maxSamplerLodBias:
            raise UsageValueError(f"mipLodBias must be within {limits.maxSamplerLodBias} of 0")
        if info.borderColor > 5 and not info.pNext:
            raise UsageValueError("a custom borderColor needs its colour in pNext")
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
            self._by_bytes[key] = sampler = Sampler(handle, self._logical, info)
            self.by_handle[int(sampler)] = sampler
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
        defaults |= dict.fromkeys(_MODES, _EDGE)
        given = fields.get("minFilter", fields.get("magFilter", _LINEAR))
        defaults |= {"magFilter": given, "minFilter": given}
        defaults |= {"mipmapMode": _NEAREST, "maxLod": 0}
    return defaults | fields
