"""Vulkan's core features: which a device needs, and which it gets without asking."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .._basics.errors import UsageValueError, wrong_type
from .._driver.binding import CData, ffi, vk

_NEEDED = ("timelineSemaphore", "synchronization2")
# Vulkan 1.3 guarantees these, so a compiler that targets it may use them without being asked.
_FEATURES_FOR_SHADERS = (
    "computeFullSubgroups", "maintenance4", "multiview", "shaderDemoteToHelperInvocation",
    "shaderIntegerDotProduct", "shaderSubgroupExtendedTypes", "shaderTerminateInvocation",
    "shaderZeroInitializeWorkgroupMemory", "subgroupBroadcastDynamicId", "subgroupSizeControl",
    "uniformBufferStandardLayout",
)  # fmt: skip
# These go on together, since the model alone forbids the device scope of an ordinary atomic.
_MEMORY_MODEL = ("vulkanMemoryModel", "vulkanMemoryModelDeviceScope")
# The features that ordinary shaders and samplers use, and that cost nothing while they are unused.
_ORDINARY = re.compile(
    "shader(Int|Float)(8|16|64)|storage(Buffer|PushConstant|InputOutput)(8|16).*|uniformAnd.*"
    "|.*Indexing|descriptorBinding(PartiallyBound|VariableDescriptorCount)|runtimeDescriptorArray"
    "|bufferDeviceAddress|.*StoresAndAtomics|.*Int64Atomics|scalarBlockLayout|variablePointers.*"
    "|shaderStorageImage(Extended|Read|Write).*|shader(Clip|Cull)Distance|shaderDrawParameters"
    "|shaderImageGatherExtended|(geometry|tessellation)Shader|shaderOutput.*|sampleRateShading"
    "|samplerAnisotropy|independentBlend|multiDrawIndirect|drawIndirect.*|largePoints"
)
_FEATURES_WHEN_OFFERED = (
    "dynamicRendering",
    "hostQueryReset",
    "nullDescriptor",
    *_FEATURES_FOR_SHADERS,
)
# With these, a shader that overruns a buffer or an image reads zeros and writes nothing.
_ROBUST = ("robustBufferAccess", "robustImageAccess", "robustBufferAccess2")
ROBUSTNESS_2 = "VK_EXT_robustness2"  # for exact bounds, and for descriptors that are empty
ROBUSTNESS_2_FEATURES = frozenset({"robustBufferAccess2", "nullDescriptor"})
# These extensions need their features set too, since the Vulkan 1.1 and 1.2 structs are chained.
_PROMOTED = {
    "VK_KHR_shader_draw_parameters": ("shaderDrawParameters",),
    "VK_KHR_draw_indirect_count": ("drawIndirectCount",),
    "VK_KHR_sampler_mirror_clamp_to_edge": ("samplerMirrorClampToEdge",),
    "VK_EXT_descriptor_indexing": ("descriptorIndexing",),
    "VK_EXT_sampler_filter_minmax": ("samplerFilterMinmax",),
    "VK_EXT_shader_viewport_index_layer": ("shaderOutputViewportIndex", "shaderOutputLayer"),
}


class FeatureChain:
    """The chain of core feature structs. `homes` has the struct that holds each feature."""

    def __init__(self, with_robustness_2: bool = False) -> None:
        more = [vk.VkPhysicalDeviceRobustness2FeaturesEXT()] if with_robustness_2 else []
        v13 = vk.VkPhysicalDeviceVulkan13Features(pNext=more[0] if more else None)
        v12 = vk.VkPhysicalDeviceVulkan12Features(pNext=v13)
        v11 = vk.VkPhysicalDeviceVulkan11Features(pNext=v12)
        self.head = vk.VkPhysicalDeviceFeatures2(pNext=v11)
        structs = self.head.features, v11, v12, v13, *more
        self.tail = structs[-1]
        self.homes = {name: struct for struct in structs for name in _flags(struct)}


def _flags(struct: CData) -> list[str]:
    return [name for name, _ in ffi.typeof(struct).fields if name not in ("sType", "pNext")]


def required(extensions: Iterable[str], features: Iterable[str]) -> set[str]:
    """The features without which a GPU cannot serve a program that asks for these."""
    implied = (feature for extension in extensions for feature in _PROMOTED.get(extension, ()))
    return {*_NEEDED, *features, *implied}


def by_default(offered: set[str], robust: bool) -> set[str]:
    wanted = {*_FEATURES_WHEN_OFFERED, *filter(_ORDINARY.fullmatch, offered)}
    wanted.update(_ROBUST * robust, _MEMORY_MODEL * offered.issuperset(_MEMORY_MODEL))
    return wanted & offered


def split_features(wanted: Iterable[str | CData]) -> tuple[list[str], list[CData]]:
    """Core features by name, and the feature structs of extensions.

    A struct of core features becomes names, as Vulkan forbids chaining it beside `FeatureChain`.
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
