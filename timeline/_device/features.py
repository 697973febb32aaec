"""Vulkan's core features: which a device needs, and which it gets without asking."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from .._basics.errors import UsageValueError, wrong_type
from .._driver.binding import ffi, vk

_NEEDED = ("timelineSemaphore", "synchronization2")
# Vulkan 1.3 guarantees these, so a compiler that targets it may use them without being asked.
_FEATURES_FOR_SHADERS = (
    "computeFullSubgroups", "maintenance4", "multiview", "shaderDemoteToHelperInvocation",
    "shaderIntegerDotProduct", "shaderSubgroupExtendedTypes", "shaderTerminateInvocation",
    "shaderZeroInitializeWorkgroupMemory", "subgroupBroadcastDynamicId", "subgroupSizeControl",
    "uniformBufferStandardLayout",
)  # fmt: skip
# Both or neither: the first without the second forbids the scope of an ordinary atomic.
_MEMORY_MODEL = ("vulkanMemoryModel", "vulkanMemoryModelDeviceScope")
# What ordinary shaders and samplers use, and costs nothing while it is not used.
_ORDINARY = re.compile(
    "shader(Int|Float)(8|16|64)|storage(Buffer|PushConstant|InputOutput)(8|16).*|uniformAnd.*"
    "|.*Indexing|descriptorBinding(PartiallyBound|VariableDescriptorCount)|runtimeDescriptorArray"
    "|bufferDeviceAddress|.*StoresAndAtomics|.*Int64Atomics|scalarBlockLayout|variablePointers.*"
    "|shaderStorageImage(Extended|Read|Write).*|shader(Clip|Cull)Distance|shaderDrawParameters"
    "|shaderImageGatherExtended|(geometry|tessellation)Shader|shaderOutput.*|sampleRateShading"
    "|samplerAnisotropy|independentBlend|multiDrawIndirect|drawIndirect.*|largePoints"
)
_FEATURES_WHEN_OFFERED = ("dynamicRendering", "hostQueryReset", *_FEATURES_FOR_SHADERS)
# With these, a shader that overruns a buffer or an image reads zeros and writes nothing.
_ROBUST = ("robustBufferAccess", "robustImageAccess")
# Where the struct of Vulkan 1.1 or 1.2 features is chained, these need their feature set in it.
_PROMOTED = {
    "VK_KHR_shader_draw_parameters": ("shaderDrawParameters",),
    "VK_KHR_draw_indirect_count": ("drawIndirectCount",),
    "VK_KHR_sampler_mirror_clamp_to_edge": ("samplerMirrorClampToEdge",),
    "VK_EXT_descriptor_indexing": ("descriptorIndexing",),
    "VK_EXT_sampler_filter_minmax": ("samplerFilterMinmax",),
    "VK_EXT_shader_viewport_index_layer": ("shaderOutputViewportIndex", "shaderOutputLayer"),
}


class FeatureChain:
    """The chain of core feature structs, addressed by field name."""

    def __init__(self) -> None:
        v13 = vk.VkPhysicalDeviceVulkan13Features()
        v12 = vk.VkPhysicalDeviceVulkan12Features(pNext=v13)
        v11 = vk.VkPhysicalDeviceVulkan11Features(pNext=v12)
        self.head = vk.VkPhysicalDeviceFeatures2(pNext=v11)
        self.tail = v13
        self.homes = {name: s for s in (self.head.features, v11, v12, v13) for name in _flags(s)}


def _flags(struct: Any) -> list[str]:
    return [name for name, _ in ffi.typeof(struct).fields if name not in ("sType", "pNext")]


def required(extensions: Iterable[str], features: Iterable[str]) -> set[str]:
    """The features without which a GPU cannot serve a program that asks for these."""
    implied = (feature for extension in extensions for feature in _PROMOTED.get(extension, ()))
    return {*_NEEDED, *features, *implied}


def by_default(offered: set[str], robust: bool) -> set[str]:
    wanted = {*_FEATURES_WHEN_OFFERED, *filter(_ORDINARY.fullmatch, offered)}
    wanted.update(_ROBUST * robust, _MEMORY_MODEL * offered.issuperset(_MEMORY_MODEL))
    return wanted & offered


def split_features(wanted: Iterable[Any]) -> tuple[list[str], list[Any]]:
    """Core features by name, and the feature structs of extensions.

    A struct of core features becomes names, as Vulkan forbids chaining it beside ours.
    """
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        raise wrong_type("features", "a list of names and structs", wanted)
    core = FeatureChain().homes
    names, structs = [], []
    for item in wanted:
        if isinstance(item, str):
            if item not in core:
                raise UsageValueError(f"{item!r} is no Vulkan 1.3 feature: pass its feature struct")
            names.append(item)
            continue
        if not (isinstance(item, ffi.CData) and ffi.typeof(item).kind == "struct"):
            raise wrong_type("each feature", "a name or a feature struct", item)
        if getattr(item, "pNext", None):
            raise UsageValueError("list each feature struct by itself, with no pNext chain")
        flags = getattr(item, "features", item)
        if all(name in core for name in _flags(flags)):
            names += [name for name in _flags(flags) if getattr(flags, name)]
        else:
            structs.append(item)
    return names, structs
