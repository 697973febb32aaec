"""The features and extensions of a new device: those asked for, what they need, and defaults."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._basics.errors import UsageValueError, wrong_type
from .._driver import registry
from .._driver.binding import API_VERSION, CData, ffi
from .._driver.old_lavapipe import LAVAPIPE, UNUSED_ATTACHMENTS
from .._driver.registry import HOMES, STRUCTS, FeatureStruct
from .gpu import SWAPCHAIN, Gpu, flags_struct, link

_NEEDED = ("timelineSemaphore", "synchronization2")
_CORE = {name for each in STRUCTS if not each.extensions for name in each.features}
# Vulkan 1.3 guarantees these, so a compiler that targets it may use them without being asked.
_FOR_SHADERS = (
    "computeFullSubgroups", "maintenance4", "multiview", "shaderDemoteToHelperInvocation",
    "shaderIntegerDotProduct", "shaderSubgroupExtendedTypes", "shaderTerminateInvocation",
    "shaderZeroInitializeWorkgroupMemory", "subgroupBroadcastDynamicId", "subgroupSizeControl",
    "uniformBufferStandardLayout",
)  # fmt: skip
# The core features that ordinary programs use, and that cost nothing while they are unused.
_ORDINARY = re.compile(
    "shader(Int|Float)(8|16|64)|storage(Buffer|PushConstant|InputOutput)(8|16).*|uniformAnd.*"
    "|.*Indexing|descriptorBinding(PartiallyBound|VariableDescriptorCount)|runtimeDescriptorArray"
    "|bufferDeviceAddress|.*StoresAndAtomics|.*Int64Atomics|scalarBlockLayout|variablePointers.*"
    "|shaderStorageImage(Extended|Read|Write).*|shader(Clip|Cull)Distance|shaderDrawParameters"
    "|shaderImageGatherExtended|(geometry|tessellation)Shader|shaderOutput.*|sampleRateShading"
    "|samplerAnisotropy|independentBlend|multiDrawIndirect|drawIndirect.*|largePoints"
    "|fillModeNonSolid|wideLines|depthClamp|imageCubeArray|dynamicRendering|hostQueryReset"
)
# With these, a shader that overruns a buffer or an image reads zeros and writes nothing.
_ROBUST = ("robustBufferAccess", "robustImageAccess", "robustBufferAccess2")
PORTABILITY, _SURFACE = "VK_KHR_portability_subset", "VK_KHR_surface"
_EXTENSIONS_WHEN_OFFERED = (
    PORTABILITY,
    "VK_EXT_calibrated_timestamps",
    "VK_KHR_external_memory_fd",
    "VK_KHR_external_semaphore_fd",
)


class Enabled(NamedTuple):
    extensions: frozenset[str]
    features: frozenset[str]


class Request:
    """The `features` of a `Device`: names, feature structs, and any other structs for the chain."""

    def __init__(self, wanted: Iterable[str | CData]) -> None:
        if isinstance(wanted, str) or not isinstance(wanted, Iterable):
            raise wrong_type("features", "a list of names and structs", wanted)
        self.features: list[tuple[str, list[FeatureStruct]]] = [(n, HOMES[n]) for n in _NEEDED]
        self.given: set[FeatureStruct] = set()  # the defaults add nothing to these
        self.others: list[CData] = []
        for item in wanted:
            if isinstance(item, str):
                self.features.append((item, _homes_of(item)))
            else:
                self._add_struct(item)

    def _add_struct(self, item: CData) -> None:
        """A struct of core features becomes names, as Vulkan forbids it beside the core structs."""
        if not (isinstance(item, ffi.CData) and ffi.typeof(item).kind == "struct"):
            raise wrong_type("each feature", "a name or a feature struct", item)
        if getattr(item, "pNext", None):
            raise UsageValueError("list each feature struct by itself, with no pNext chain")
        flags, contents = getattr(item, "features", item), link(ffi.buffer(ffi.addressof(item))[:])
        names = [name for name, _ in ffi.typeof(flags).fields if name not in ("sType", "pNext")]
        if _CORE.issuperset(names):
            self.features += [(name, HOMES[name]) for name in names if getattr(flags, name)]
        elif home := next((each for each in STRUCTS if each.type == contents[0].sType), None):
            values = ffi.cast("VkBool32*", contents + 1)
            self.features += [(n, [home]) for i, n in enumerate(home.features) if values[i]]
            self.given.add(home)
        else:
            self.others.append(contents)


def _homes_of(name: str) -> list[FeatureStruct]:
    if name not in HOMES:
        import difflib  # late, since only this error needs it

        close = "".join(f"; perhaps {each!r}" for each in difflib.get_close_matches(name, HOMES, 1))
        cure = ": an extension goes in extensions=" if name.startswith("VK_") else close
        raise UsageValueError(f"Vulkan has no feature {name!r}{cure}")
    return HOMES[name]


class Selection:
    """What a device on one GPU is to have. `missing` names whatever could not be added."""

    def __init__(self, gpu: Gpu, instance_extensions: Iterable[str]) -> None:
        self.extensions: set[str] = set()
        self.missing: list[str] = []
        self._gpu = gpu
        self._offered = gpu.extensions()
        self._of_instance = set(instance_extensions)
        self._flags: dict[FeatureStruct, set[str]] = {}
        self._others: list[CData] = []

    def enabled(self) -> Enabled:
        return Enabled(frozenset(self.extensions), frozenset().union(*self._flags.values()))

    def add_request(self, extensions: Iterable[str], request: Request) -> list[str]:
        """Returns `missing`. The extensions decide between two structs that have one name."""
        if self._gpu.properties.apiVersion < API_VERSION:
            return ["Vulkan 1.3"]
        self.missing += [name for name in extensions if not self.add_extension(name)]
        self.missing += [name for name, at in request.features if not self.add_feature(name, at)]
        self._others = request.others
        return self.missing

    def add_defaults(self, request: Request, robust: bool) -> None:
        for extension in _EXTENSIONS_WHEN_OFFERED + (SWAPCHAIN,) * (_SURFACE in self._of_instance):
            self.add_extension(extension)
        names = [*_FOR_SHADERS, *filter(_ORDINARY.fullmatch, _CORE), *_ROBUST * robust]
        names += [n for each in STRUCTS if PORTABILITY in each.extensions for n in each.features]
        names += [UNUSED_ATTACHMENTS] * (self._gpu.driver == LAVAPIPE)
        for name in (*names, "nullDescriptor"):
            if request.given.isdisjoint(HOMES[name]):
                self.add_feature(name)
        # These go on together, since the model alone forbids the device scope of a plain atomic.
        if self.add_feature("vulkanMemoryModelDeviceScope"):
            self.add_feature("vulkanMemoryModel")

    def add_feature(self, name: str, homes: Sequence[FeatureStruct] = ()) -> bool:
        """Add it with its extension, if the GPU offers both."""
        added = False
        for home in sorted(homes or HOMES[name], key=self._is_off):
            extension = next(filter(self._offered.__contains__, home.extensions), "")
            if self._is_off(home) and (added or not extension):
                continue
            if name in self._gpu.features(home):
                added = True
                if name not in self._flags.setdefault(home, set()):
                    self._flags[home].add(name)
                    self._add_implied(name)
                    if self._is_off(home):
                        self.add_extension(extension, for_feature=name)
        return added

    def _is_off(self, home: FeatureStruct) -> bool:
        return bool(home.extensions) and self.extensions.isdisjoint(home.extensions)

    def _add_implied(self, name: str) -> None:
        self.missing += [n for n in registry.IMPLIED.get(name, ()) if not self.add_feature(n)]

    def add_extension(self, name: str, for_feature: str = "") -> bool:
        """Add it with those that it depends on. Those that come for a feature bring their own main
        features, since a ray query is of no use without acceleration structures."""
        if name in self.extensions or name not in self._offered:
            return name in self.extensions
        self.extensions.add(name)
        ways, at_hand = registry.DEPENDENCIES.get(name, [[]]), self._offered | self._of_instance
        for other in next(filter(at_hand.issuperset, ways), ways[0]):
            if not self.add_extension(other, for_feature) and for_feature and other not in at_hand:
                of_instance = other in registry.INSTANCE_EXTENSIONS
                what = f"Instance(extensions=[{other!r}])" if of_instance else other
                self.missing.append(f"{what} for {for_feature}")
        self._add_implied(name)
        for feature in registry.MAIN_FEATURES.get(name, ()) if for_feature else ():
            self.add_feature(feature)
        return True

    def chain(self) -> list[CData]:
        """The structs for `VkDeviceCreateInfo.pNext`, not yet linked."""
        structs = [flags_struct(home, names) for home, names in self._flags.items() if home.type]
        return structs + self._others
