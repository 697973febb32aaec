"""The types of descriptors: what each holds, and which limits count it."""

from __future__ import annotations

from typing import NamedTuple

from .reflection import (
    ACCELERATION_STRUCTURE,
    COMBINED_IMAGE_SAMPLER,
    SAMPLED_IMAGE,
    SAMPLER,
    STORAGE_BUFFER,
    STORAGE_IMAGE,
    STORAGE_TEXEL_BUFFER,
    UNIFORM_BUFFER,
    UNIFORM_TEXEL_BUFFER,
)

# The driver takes these descriptors as a handle alone, with no struct around it.
BARE_HANDLES = UNIFORM_TEXEL_BUFFER, STORAGE_TEXEL_BUFFER, ACCELERATION_STRUCTURE


class Kind(NamedTuple):
    words: str  # for errors
    takes: str
    limits: tuple[str, ...]
    usage: str = ""  # the name of the bit that its resource needs
    bit: int = 0


def _limits(*kinds: str) -> tuple[str, ...]:
    names = [
        f"max{scope}{kind}" for kind in kinds for scope in ("PerStageDescriptor", "DescriptorSet")
    ]
    return (*names, "maxPerStageResources") if kinds != ("Samplers",) else tuple(names)


_TEXELS = "a Buffer, or a pair of a Buffer and a format"
KINDS = {
    SAMPLER: Kind("a sampler", "a sampler from device.sampler()", _limits("Samplers")),
    COMBINED_IMAGE_SAMPLER: Kind(
        "a texture with a sampler",
        "an Image, or a pair of an Image and a sampler",
        _limits("Samplers", "SampledImages"),
        "VK_IMAGE_USAGE_SAMPLED_BIT",
        0x4,
    ),
    SAMPLED_IMAGE: Kind(
        "a texture", "an Image", _limits("SampledImages"), "VK_IMAGE_USAGE_SAMPLED_BIT", 0x4
    ),
    STORAGE_IMAGE: Kind(
        "a storage image", "an Image", _limits("StorageImages"), "VK_IMAGE_USAGE_STORAGE_BIT", 0x8
    ),
    UNIFORM_TEXEL_BUFFER: Kind(
        "a uniform texel buffer",
        _TEXELS,
        _limits("SampledImages"),
        "VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT",
        0x4,
    ),
    STORAGE_TEXEL_BUFFER: Kind(
        "a storage texel buffer",
        _TEXELS,
        _limits("StorageImages"),
        "VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT",
        0x8,
    ),
    UNIFORM_BUFFER: Kind(
        "a uniform buffer",
        "a Buffer",
        _limits("UniformBuffers"),
        "VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT",
        0x10,
    ),
    STORAGE_BUFFER: Kind(
        "a storage buffer",
        "a Buffer",
        _limits("StorageBuffers"),
        "VK_BUFFER_USAGE_STORAGE_BUFFER_BIT",
        0x20,
    ),
    ACCELERATION_STRUCTURE: Kind("an acceleration structure", "a VkAccelerationStructureKHR", ()),
}
