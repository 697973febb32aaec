"""The types of descriptors: what each holds, and which limits count it."""

from __future__ import annotations

from typing import NamedTuple

from .._resources.usage_bits import BY_NAME
from .._spirv.reflection import (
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
    counted_as: tuple[str, ...]  # the ends of the names of its limits
    usage: str  # the name of the bit that the descriptor's resource needs
    bit: int


def _kind(words: str, takes: str, usage: str, *counted_as: str) -> Kind:
    """`usage` is a bit's name without VK_ and _BIT."""
    name = usage and f"VK_{usage}_BIT"
    return Kind(words, takes, counted_as, name, BY_NAME[name] if name else 0)


_TEXELS = "a Buffer, or a pair of a Buffer and a format"
_TEXTURE = "an Image, or a pair of an Image and a sampler"
KINDS = {
    SAMPLER: _kind("a sampler", "a sampler from device.sampler()", "", "Samplers"),
    COMBINED_IMAGE_SAMPLER: _kind(
        "a texture with a sampler", _TEXTURE, "IMAGE_USAGE_SAMPLED", "Samplers", "SampledImages"
    ),
    SAMPLED_IMAGE: _kind("a texture", "an Image", "IMAGE_USAGE_SAMPLED", "SampledImages"),
    STORAGE_IMAGE: _kind("a storage image", "an Image", "IMAGE_USAGE_STORAGE", "StorageImages"),
    UNIFORM_TEXEL_BUFFER: _kind(
        "a uniform texel buffer", _TEXELS, "BUFFER_USAGE_UNIFORM_TEXEL_BUFFER", "SampledImages"
    ),
    STORAGE_TEXEL_BUFFER: _kind(
        "a storage texel buffer", _TEXELS, "BUFFER_USAGE_STORAGE_TEXEL_BUFFER", "StorageImages"
    ),
    UNIFORM_BUFFER: _kind(
        "a uniform buffer", "a Buffer", "BUFFER_USAGE_UNIFORM_BUFFER", "UniformBuffers"
    ),
    STORAGE_BUFFER: _kind(
        "a storage buffer", "a Buffer", "BUFFER_USAGE_STORAGE_BUFFER", "StorageBuffers"
    ),
    ACCELERATION_STRUCTURE: _kind("an acceleration structure", "a VkAccelerationStructureKHR", ""),
}
