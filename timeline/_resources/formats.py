"""The aspects, texels and needs of formats, read from their names as Vulkan defines them."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from .._basics.arguments import integer
from .._basics.errors import UsageValueError
from .._driver.binding import ffi

COLOR, DEPTH, STENCIL = 1, 2, 4  # VK_IMAGE_ASPECT_*_BIT
_HALF_SIZE_BLOCKS = ("BC1_", "BC4_", "ETC2_R8G8B8_", "ETC2_R8G8B8A1_", "EAC_R11_", "PVRTC")
_NEEDS = {  # a pattern in the name, and the extension or feature that such a format belongs to
    "PVRTC": "VK_IMG_format_pvrtc",
    "ASTC_.*_SFLOAT": "textureCompressionASTC_HDR",
    "_A8_UNORM|_A1B5G5R5_": "VK_KHR_maintenance5",
    "_S10_5_|_SFIXED5_": "VK_NV_optical_flow",
    "_R10X6G10X6B10X6A10X6_": "VK_EXT_rgba10x6_formats",
}


class Texel(NamedTuple):
    """One aspect of a format, as a transfer lays it out."""

    name: str
    size: int  # in bytes; of a block, where the format is compressed
    elements: tuple[str, ...]  # NumPy's names for the types of the arrays that can hold it


class Format(NamedTuple):
    value: int
    name: str
    texels: dict[int, Texel]  # by aspect
    block: tuple[int, int] = (1, 1)  # texels; more than one where it is compressed

    @property
    def aspects(self) -> int:
        return sum(self.texels)

    @property
    def number(self) -> str:
        """What a shader reads from it: "float", "int" or "uint". Depth goes before stencil."""
        if DEPTH not in self.texels and (found := re.search("_([SU])INT", self.name)):
            return "int" if found[1] == "S" else "uint"
        return "float"

    @property
    def components(self) -> int:
        """Those of a colour format, as `VK_COLOR_COMPONENT_*_BIT`s."""
        return sum(1 << bit for bit, each in enumerate("RGBA") if each in self.name.split("_")[2])

    @property
    def twin(self) -> int:
        """The format that differs only in being sRGB or not, or 0."""
        swapped = re.sub("_UNORM|_SRGB", lambda m: "_SRGB" if "N" in m[0] else "_UNORM", self.name)
        values = ffi.typeof("VkFormat").relements
        return values.get(swapped, 0) if swapped != self.name else 0

    @property
    def needs(self) -> str | None:
        """The extension or the feature that a device must have been made with."""
        return next((need for part, need in _NEEDS.items() if re.search(part, self.name)), None)


class Formats(NamedTuple):
    """What a pipeline and a pass must agree on."""

    color: tuple[int, ...]
    depth: int  # 0 for none
    samples: int

    def __str__(self) -> str:
        names = ffi.typeof("VkFormat").elements
        color = ", ".join(names[format] for format in self.color)
        depth = names[self.depth] if self.depth else None
        return f"color=[{color}], depth={depth}, samples={self.samples}"


def format_of(value: int) -> Format:
    return _described(integer("format", value, 0, 2**31 - 1))


@functools.cache
def _described(value: int) -> Format:
    name = ffi.typeof("VkFormat").elements.get(value, "")
    short = name.removeprefix("VK_FORMAT_")
    if not value or not name or short.startswith("_") or "MAX_ENUM" in name:
        raise UsageValueError(f"format must be a VK_FORMAT_*, not {value}")
    if "PLANE" in name or "_422" in name or "A12X4" in name:
        raise UsageValueError(f"{name} needs a sampler conversion, which an Image does not have")
    if "_BLOCK" in name:
        sides = re.search(r"(\d+)[xX](\d+)", name)
        block = (int(sides[1]), int(sides[2])) if sides else (8 if "2BPP" in name else 4, 4)
        size = 8 if short.startswith(_HALF_SIZE_BLOCKS) else 16
        texel = Texel(name, size, ("uint8", "uint16", "uint32", "uint64"))
        return Format(value, name, {COLOR: texel}, block)
    texels = {}
    if depth := re.search(r"_D(\d+)_", name):
        element = {"16": "uint16", "24": "uint32", "32": "float32"}[depth[1]]
        texels[DEPTH] = Texel(f"the depth of {name}", 2 if depth[1] == "16" else 4, (element,))
    if "_S8_" in name:
        texels[STENCIL] = Texel(f"the stencil of {name}", 1, ("uint8", "bool"))
    return Format(value, name, texels or {COLOR: _color_texel(name)})


def _color_texel(name: str) -> Texel:
    """Its elements are its components, or the words that they are packed into."""
    _, _, components, numeric, *_ = name.split("_")
    widths = [int(bits) for bits in re.findall(r"\d+", components)]
    kind = "float" if numeric == "SFLOAT" else "uint" if numeric[0] == "U" else "int"
    kind = "uint" if numeric == "SRGB" else kind
    bits, elements = sum(widths), []
    if packed := re.search(r"PACK(\d+)", name):
        elements += [f"uint{packed[1]}", f"{kind}{packed[1]}"]
    if not packed or set(widths) == {8}:
        elements.append(f"{kind}{widths[0]}")
    if kind == "uint" and bits in (16, 32, 64):  # a whole texel in a word, as in 0xAABBGGRR
        elements.append(f"uint{bits}")
    if numeric == "UINT" and "uint8" in elements:
        elements.append("bool")
    return Texel(name, bits // 8, tuple(dict.fromkeys(elements)))
