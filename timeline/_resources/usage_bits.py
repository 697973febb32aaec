"""Vulkan's usage bits: which a resource gets, what they need, and which uses they allow."""

from __future__ import annotations

import functools
from typing import NamedTuple

from .._basics.arguments import integer
from .._basics.errors import UsageValueError
from .._driver.binding import vk
from .._memory.handles import DEVICE_ADDRESS
from .._submit.logical import LogicalDevice
from .._tracking.use import Use


class Bit(NamedTuple):
    """A core usage bit. The values are written out, since the binding lacks some of them."""

    name: str
    value: int
    uses: Use  # the uses that the bit allows
    feature: int = 0  # the VK_FORMAT_FEATURE_*_BIT that an image's format needs for the bit


_SHADER_READS = Use.COMPUTE_READ | Use.GRAPHICS_READ
_STORAGE = Use.COMPUTE_READ | Use.COMPUTE_WRITE | Use.GRAPHICS_STORAGE_READ | Use.GRAPHICS_WRITE
_DEPTH = Use.DEPTH_ATTACHMENT | Use.DEPTH_READ
BUFFER_BITS = (
    Bit("VK_BUFFER_USAGE_TRANSFER_SRC_BIT", 0x1, Use.TRANSFER_READ),
    Bit("VK_BUFFER_USAGE_TRANSFER_DST_BIT", 0x2, Use.TRANSFER_WRITE),
    Bit("VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT", 0x4, _SHADER_READS),
    Bit("VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT", 0x8, _SHADER_READS | _STORAGE),
    Bit("VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT", 0x10, _SHADER_READS),
    Bit("VK_BUFFER_USAGE_STORAGE_BUFFER_BIT", 0x20, _SHADER_READS | _STORAGE),
    Bit("VK_BUFFER_USAGE_INDEX_BUFFER_BIT", 0x40, Use.VERTEX_READ),
    Bit("VK_BUFFER_USAGE_VERTEX_BUFFER_BIT", 0x80, Use.VERTEX_READ),
    Bit("VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT", 0x100, Use.INDIRECT_READ),
    Bit("VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT", DEVICE_ADDRESS, _SHADER_READS | _STORAGE),
)
_BUFFER_CORE = sum(bit.value for bit in BUFFER_BITS)
_BUFFER_DEFAULTS = 0x1F3  # all of those but the two texel bits and the address
_BUFFER_NEEDS = {  # the other bits, and the extension of each
    "CONDITIONAL_RENDERING_BIT_EXT": "VK_EXT_conditional_rendering",
    "SHADER_BINDING_TABLE_BIT_KHR": "VK_KHR_ray_tracing_pipeline",
    "TRANSFORM_FEEDBACK_BUFFER_BIT_EXT": "VK_EXT_transform_feedback",
    "TRANSFORM_FEEDBACK_COUNTER_BUFFER_BIT_EXT": "VK_EXT_transform_feedback",
    "ACCELERATION_STRUCTURE_BUILD_INPUT_READ_ONLY_BIT_KHR": "VK_KHR_acceleration_structure",
    "ACCELERATION_STRUCTURE_STORAGE_BIT_KHR": "VK_KHR_acceleration_structure",
    "SAMPLER_DESCRIPTOR_BUFFER_BIT_EXT": "VK_EXT_descriptor_buffer",
    "RESOURCE_DESCRIPTOR_BUFFER_BIT_EXT": "VK_EXT_descriptor_buffer",
    "PUSH_DESCRIPTORS_DESCRIPTOR_BUFFER_BIT_EXT": "VK_EXT_descriptor_buffer",
    "MICROMAP_BUILD_INPUT_READ_ONLY_BIT_EXT": "VK_EXT_opacity_micromap",
    "MICROMAP_STORAGE_BIT_EXT": "VK_EXT_opacity_micromap",
}
_IMAGE_BITS = (
    Bit("VK_IMAGE_USAGE_TRANSFER_SRC_BIT", 0x1, Use.TRANSFER_READ, 0x4000),
    Bit("VK_IMAGE_USAGE_TRANSFER_DST_BIT", 0x2, Use.TRANSFER_WRITE, 0x8000),
    Bit("VK_IMAGE_USAGE_SAMPLED_BIT", 0x4, _SHADER_READS | Use.COMPUTE_SAMPLED_READ, 0x1),
    Bit("VK_IMAGE_USAGE_STORAGE_BIT", 0x8, _STORAGE, 0x2),
    Bit("VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT", 0x10, Use.COLOR_ATTACHMENT, 0x80),
    Bit("VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT", 0x20, _DEPTH, 0x200),
    Bit("VK_IMAGE_USAGE_INPUT_ATTACHMENT_BIT", 0x80, Use.GRAPHICS_READ),
)
_IMAGE_CORE = sum(bit.value for bit in _IMAGE_BITS)
IMAGE_TRANSFERS, _IMAGE_DEFAULTS = 0x3, 0x7  # the defaults are the transfers and sampling
_IMAGE_NEEDS = {
    "FRAGMENT_SHADING_RATE_ATTACHMENT_BIT_KHR": "VK_KHR_fragment_shading_rate",
    "FRAGMENT_DENSITY_MAP_BIT_EXT": "VK_EXT_fragment_density_map",
    "ATTACHMENT_FEEDBACK_LOOP_BIT_EXT": "VK_EXT_attachment_feedback_loop_layout",
    "HOST_TRANSFER_BIT_EXT": "VK_EXT_host_image_copy",
}
_MOST = 2**31 - 1
BY_NAME = {bit.name: bit.value for bit in (*BUFFER_BITS, *_IMAGE_BITS)}


def _check_extra(logical: LogicalDevice, kind: str, usage: int, needs: dict[str, str]) -> None:
    for name, extension in needs.items():
        bit = getattr(vk, f"VK_{kind}_{name}")
        if usage & bit and extension not in logical.extensions:
            raise UsageValueError(f"VK_{kind}_{name} needs Device(extensions=[{extension!r}])")
        usage &= ~bit
    if usage:
        raise UsageValueError(
            f"usage has the bits {usage:#x}, which are no VK_{kind}_* that we know"
        )


def for_buffer(logical: LogicalDevice, usage: int) -> int:
    """All the bits of a new buffer."""
    addressable = DEVICE_ADDRESS if "bufferDeviceAddress" in logical.features else 0
    if usage := integer("usage", usage, 0, _MOST):
        if usage & DEVICE_ADDRESS and not addressable:
            raise UsageValueError(
                "VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT needs "
                "Device(features=['bufferDeviceAddress'])"
            )
        _check_extra(logical, "BUFFER_USAGE", usage & ~_BUFFER_CORE, _BUFFER_NEEDS)
    return usage | addressable | _BUFFER_DEFAULTS


def of_adopted_buffer(usage: int | None) -> int:
    return _MOST if usage is None else integer("usage", usage, 1, _MOST)


def _uses(bits: tuple[Bit, ...], usage: int) -> int:
    uses = Use.ANY
    for bit in bits:
        if usage & bit.value:
            uses |= bit.uses
    return uses.value


uses_of_buffer = functools.cache(functools.partial(_uses, BUFFER_BITS))
uses_of_image = functools.cache(functools.partial(_uses, _IMAGE_BITS))


def for_image(logical: LogicalDevice, format: int, usage: int) -> int:
    """All the bits of a new image: those asked for, and the defaults that its format allows."""
    usage = integer("usage", usage, 0, _MOST)
    if usage & vk.VK_IMAGE_USAGE_TRANSIENT_ATTACHMENT_BIT:
        raise UsageValueError(
            "VK_IMAGE_USAGE_TRANSIENT_ATTACHMENT_BIT is for lazily allocated memory, which an "
            "Image does not have: leave it out, or make the image yourself and Image.adopt it"
        )
    _check_extra(logical, "IMAGE_USAGE", usage & ~_IMAGE_CORE, _IMAGE_NEEDS)
    return usage | allowed(logical.gpu.format_features(format), _IMAGE_DEFAULTS)


def lacking_features(features: int, usage: int) -> list[str]:
    """The bits of an image's `usage` that a format with these features does not allow."""
    return [bit.name for bit in _IMAGE_BITS if usage & bit.value and bit.feature & ~features]


def allowed(features: int, usage: int) -> int:
    """An image's `usage`, less the bits that a format with these features does not allow."""
    return usage & ~sum(bit.value for bit in _IMAGE_BITS if bit.feature & ~features)


def bit_for(use: int, bits: tuple[Bit, ...] = _IMAGE_BITS) -> Bit | None:
    """The first of the bits that allows one of these uses."""
    return next((bit for bit in bits if bit.uses.value & use), None)
