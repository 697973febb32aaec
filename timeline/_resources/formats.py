"""The aspects and the texel sizes of formats, read from their names as Vulkan defines them."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from .._driver.arguments import integer
from .._driver.binding import ffi
from .._driver.errors import UsageValueError

COLOR, DEPTH, STENCIL = 1, 2, 4  # VK_IMAGE_ASPECT_*_BIT
_HALF_SIZE_BLOCKS = ("BC1_", "BC4_", "ETC2_R8G8B8_", "ETC2_R8G8B8A1_", "EAC_R11_", "PVRTC")


class Format(NamedTuple):
    value: int
    name: str
    sizes: dict[int, int]  # for each aspect, the bytes of one block in a transfer
    block: tuple[int, int] = (1, 1)  # texels; more than one where it is compressed

    @property
    def aspects(self) -> int:
        return sum(self.sizes)


def format_of(value: int) -> Format:
    return _described(integer("format", value, 0, 2**31 - 1))


@functools.cache
def _described(value: int) -> Format:
    name = ffi.typeof("VkFormat").elements.get(value, "")
    short = name.removeprefix("VK_FORMAT_")
    if not value or not name or short.startswith("_") or "MAX_ENUM" in name:
        raise UsageValueError(f"format must be a VK_FORMAT_*, not {value}")
    if "PLANE" in name or "_422" in name:
        raise UsageValueError(f"{name} needs a sampler conversion, which an Image does not have")
    if "_BLOCK" in name:
        sides = re.search(r"(\d+)[xX](\d+)", name)
        block = (int(sides[1]), int(sides[2])) if sides else (8 if "2BPP" in name else 4, 4)
        return Format(value, name, {COLOR: 8 if short.startswith(_HALF_SIZE_BLOCKS) else 16}, block)
    sizes = {}
    if depth := re.search(r"_D(\d+)_", name):
        sizes[DEPTH] = 2 if depth[1] == "16" else 4
    if "_S8_" in name:
        sizes[STENCIL] = 1
    bits = sum(map(int, re.findall(r"\d+", short.split("_")[0])))
    return Format(value, name, sizes or {COLOR: bits // 8})
