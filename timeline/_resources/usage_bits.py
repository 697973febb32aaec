"""Vulkan's usage bits: which a resource gets, what they need, and which uses they allow."""

from __future__ import annotations

import functools

from .._basics.arguments import integer
from .._basics.errors import UsageValueError
from .._device.logical import LogicalDevice
from .._driver.binding import constant
from .._tracking.use import HOST, Use

_SHADER_READS = Use.COMPUTE_READ | Use.GRAPHICS_READ
_STORAGE = Use.COMPUTE_READ | Use.COMPUTE_WRITE | Use.GRAPHICS_STORAGE_READ | Use.GRAPHICS_WRITE
_BUFFER_BITS = {  # VK_BUFFER_USAGE_*_BIT, and the uses that it allows
    "TRANSFER_SRC": Use.TRANSFER_READ,
    "TRANSFER_DST": Use.TRANSFER_WRITE,
    "UNIFORM_TEXEL_BUFFER": _SHADER_READS,
    "STORAGE_TEXEL_BUFFER": _SHADER_READS | _STORAGE,
    "UNIFORM_BUFFER": _SHADER_READS,
    "STORAGE_BUFFER": _SHADER_READS | _STORAGE,
    "INDEX_BUFFER": Use.VERTEX_READ,
    "VERTEX_BUFFER": Use.VERTEX_READ,
    "INDIRECT_BUFFER": Use.INDIRECT_READ,
    "SHADER_DEVICE_ADDRESS": _SHADER_READS | _STORAGE,
}
_BUFFER_DEFAULTS = [name for name in _BUFFER_BITS if "TEXEL" not in name and "ADDRESS" not in name]
_BUFFER_NEEDS = {  # the other bits, and the extension or feature of each
    "SHADER_DEVICE_ADDRESS_BIT": "bufferDeviceAddress",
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
_IMAGE_BITS = {  # VK_IMAGE_USAGE_*_BIT: the VK_FORMAT_FEATURE_*_BIT that it needs, and its uses
    "TRANSFER_SRC": ("TRANSFER_SRC", Use.TRANSFER_READ),
    "TRANSFER_DST": ("TRANSFER_DST", Use.TRANSFER_WRITE),
    "SAMPLED": ("SAMPLED_IMAGE", _SHADER_READS | Use.COMPUTE_SAMPLED_READ),
    "STORAGE": ("STORAGE_IMAGE", _STORAGE),
    "COLOR_ATTACHMENT": ("COLOR_ATTACHMENT", Use.COLOR_ATTACHMENT),
    "DEPTH_STENCIL_ATTACHMENT": ("DEPTH_STENCIL_ATTACHMENT", Use.DEPTH_ATTACHMENT | Use.DEPTH_READ),
    "INPUT_ATTACHMENT": ("", Use.GRAPHICS_READ),
}
_IMAGE_DEFAULTS = ("TRANSFER_SRC", "TRANSFER_DST", "SAMPLED")
_IMAGE_NEEDS = {
    "FRAGMENT_SHADING_RATE_ATTACHMENT_BIT_KHR": "VK_KHR_fragment_shading_rate",
    "FRAGMENT_DENSITY_MAP_BIT_EXT": "VK_EXT_fragment_density_map",
    "ATTACHMENT_FEEDBACK_LOOP_BIT_EXT": "VK_EXT_attachment_feedback_loop_layout",
    "HOST_TRANSFER_BIT_EXT": "VK_EXT_host_image_copy",
}
_MOST = 2**31 - 1

DEVICE_ADDRESS = constant("VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT")


@functools.cache
def _bits(kind: str, *names: str) -> int:
    return sum(constant(f"VK_{kind}_{name}_BIT") for name in names if name)


def _check_extra(logical: LogicalDevice, kind: str, usage: int, needs: dict[str, str]) -> None:
    for name, need in needs.items():
        bit = constant(f"VK_{kind}_{name}")
        if usage & bit and need not in logical.features | logical.extensions:
            argument = "extensions" if need.startswith("VK_") else "features"
            raise UsageValueError(f"VK_{kind}_{name} needs Device({argument}=[{need!r}])")
        usage &= ~bit
    if usage:
        raise UsageValueError(
            f"usage has the bits {usage:#x}, which are no VK_{kind}_* that we know"
        )


def for_buffer(logical: LogicalDevice, usage: int) -> int:
    """All the bits of a new buffer."""
    if usage := integer("usage", usage, 0, _MOST):
        core = _bits("BUFFER_USAGE", *_BUFFER_BITS) & ~_bits(
            "BUFFER_USAGE", "SHADER_DEVICE_ADDRESS"
        )
        _check_extra(logical, "BUFFER_USAGE", usage & ~core, _BUFFER_NEEDS)
    addressable = DEVICE_ADDRESS if "bufferDeviceAddress" in logical.features else 0
    return usage | addressable | _default_for_buffers()


@functools.cache
def _default_for_buffers() -> int:
    return _bits("BUFFER_USAGE", *_BUFFER_DEFAULTS)


def of_adopted_buffer(usage: int | None) -> int:
    return _MOST if usage is None else integer("usage", usage, 1, _MOST)


@functools.cache
def uses_of_buffer(usage: int) -> int:
    uses = Use.ANY
    for name, allowed in _BUFFER_BITS.items():
        if usage & _bits("BUFFER_USAGE", name):
            uses |= allowed
    return uses.value


def why_no_buffer_use(use: int) -> str:
    if names := [name for name, allowed in _BUFFER_BITS.items() if allowed.value & use]:
        return f"that needs VK_BUFFER_USAGE_{names[-1]}_BIT"
    return "that needs mapped=True" if use & HOST else "that is a use of images"


def for_image(logical: LogicalDevice, format: int, usage: int) -> int:
    """All the bits of a new image: those asked for, and the defaults that its format allows."""
    usage = integer("usage", usage, 0, _MOST)
    if usage & _bits("IMAGE_USAGE", "TRANSIENT_ATTACHMENT"):
        raise UsageValueError(
            "VK_IMAGE_USAGE_TRANSIENT_ATTACHMENT_BIT is for lazily allocated memory, which an "
            "Image does not have: leave it out, or make the image yourself and Image.adopt it"
        )
    _check_extra(logical, "IMAGE_USAGE", usage & ~_bits("IMAGE_USAGE", *_IMAGE_BITS), _IMAGE_NEEDS)
    features = logical.gpu.format_features(format)
    for name in _IMAGE_DEFAULTS:
        if not lacking_features(features, _bits("IMAGE_USAGE", name)):
            usage |= _bits("IMAGE_USAGE", name)
    return usage


def lacking_features(features: int, usage: int) -> list[str]:
    """The bits of an image's `usage` that a format with these features does not allow."""
    return [
        f"VK_IMAGE_USAGE_{name}_BIT"
        for name, (feature, _) in _IMAGE_BITS.items()
        if usage & _bits("IMAGE_USAGE", name) and _bits("FORMAT_FEATURE", feature) & ~features
    ]


def allowed(features: int, usage: int) -> int:
    """An image's `usage`, less the bits that a format with these features does not allow."""
    return usage & ~sum(map(constant, lacking_features(features, usage)))


@functools.cache
def uses_of_image(usage: int) -> int:
    uses = Use.ANY
    for name, (_, allowed) in _IMAGE_BITS.items():
        if usage & _bits("IMAGE_USAGE", name):
            uses |= allowed
    return uses.value


def image_bit_for(use: int) -> tuple[str, int] | None:
    """The name and the value of a usage bit that allows one of these uses."""
    for name, (_, allowed) in _IMAGE_BITS.items():
        if allowed.value & use:
            return f"VK_IMAGE_USAGE_{name}_BIT", _bits("IMAGE_USAGE", name)
    return None


def allows_views(usage: int) -> bool:
    return bool(usage & ~_bits("IMAGE_USAGE", "TRANSFER_SRC", "TRANSFER_DST"))
