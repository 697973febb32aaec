"""Physical devices: what they offer, which one to take, and making a device on it."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable
from types import SimpleNamespace
from typing import NamedTuple

from .._basics.errors import ResultError, SetupError, wrong_type
from .._driver.binding import API_VERSION, NULL, CData, ffi, text, vk
from .._driver.table import Table
from .features import ROBUSTNESS_2, ROBUSTNESS_2_FEATURES, FeatureChain, by_default, required
from .instance import NO_DRIVER

log = logging.getLogger("timeline")

_PORTABILITY = "VK_KHR_portability_subset"
# The binding lacks VkPhysicalDevicePortabilitySubsetFeaturesKHR: a header and 15 VkBool32s.
_PORTABILITY_TYPE, _PORTABILITY_FEATURES = 1000163000, 15
_EXTENSIONS_WHEN_OFFERED = (
    _PORTABILITY,
    "VK_EXT_calibrated_timestamps",
    "VK_KHR_external_memory_fd",
    "VK_KHR_external_semaphore_fd",
)
SWAPCHAIN = "VK_KHR_swapchain"
GRAPHICS, COMPUTE, TRANSFER = 1, 2, 4  # VK_QUEUE_*_BIT
OPAQUE_FD = 1  # the bit of the external handle type, for semaphores and memory alike
_TYPES = ("DISCRETE_GPU", "INTEGRATED_GPU", "VIRTUAL_GPU", "OTHER", "CPU")  # the best first
_COPY_ENGINE_FLAGS = 0x1F  # graphics, compute, transfer, sparse binding and protected


class Enabled(NamedTuple):
    extensions: frozenset[str]
    features: frozenset[str]


def _link(contents: bytes) -> CData:
    """A struct for a `pNext` chain, of a type that the binding need not know."""
    header = ffi.sizeof("VkBaseOutStructure")
    links = ffi.new("VkBaseOutStructure[]", -(-len(contents) // header))
    ffi.memmove(links, contents, len(contents))
    return links


def _plain(struct: CData) -> SimpleNamespace:
    """The fields as Python's own numbers and tuples, which cannot dangle."""
    values = {name: getattr(struct, name) for name, _ in ffi.typeof(struct).fields}
    return SimpleNamespace(
        **{n: tuple(v) if isinstance(v, ffi.CData) else v for n, v in values.items()}
    )


class Gpu:
    def __init__(self, table: Table, handle: CData) -> None:
        self.table, self.handle = table, handle
        call = "vkGetPhysicalDeviceFormatProperties"
        ask = functools.partial(table.get, call, "VkFormatProperties", handle)
        # A format's VK_FORMAT_FEATURE_* bits, for images with optimal tiling and for buffers.
        self.format_features = functools.cache(lambda value: int(ask(value).optimalTilingFeatures))
        self.buffer_features = functools.cache(lambda value: int(ask(value).bufferFeatures))
        ids = vk.VkPhysicalDeviceIDProperties()
        driver = vk.VkPhysicalDeviceDriverProperties(pNext=ids)
        buffers = vk.VkPhysicalDeviceMaintenance4Properties(pNext=driver)
        sizes = vk.VkPhysicalDeviceMaintenance3Properties(pNext=buffers)
        timelines = vk.VkPhysicalDeviceTimelineSemaphoreProperties(pNext=sizes)
        head = vk.VkPhysicalDeviceProperties2(pNext=timelines)
        table.vkGetPhysicalDeviceProperties2(handle, ffi.addressof(head))
        # This is a copy, since the binding's structs have a finaliser that would swallow a Ctrl-C.
        self.properties = ffi.new("VkPhysicalDeviceProperties*", head.properties)
        self.limits = _plain(self.properties.limits)
        self.name = text(self.properties.deviceName)
        self.driver: int = driver.driverID
        self.is_cpu: bool = self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self.uuid = bytes(list(ids.deviceUUID))
        self._driver_uuid = bytes(list(ids.driverUUID))
        self.max_difference: int = timelines.maxTimelineSemaphoreValueDifference
        self.max_allocation: int = sizes.maxMemoryAllocationSize
        self.max_buffer: int = buffers.maxBufferSize
        self.families = table.array(
            "vkGetPhysicalDeviceQueueFamilyProperties", "VkQueueFamilyProperties", handle
        )
        self.memory = table.get(
            "vkGetPhysicalDeviceMemoryProperties", "VkPhysicalDeviceMemoryProperties", handle
        )

    def extensions(self) -> set[str]:
        found = self.table.array(
            "vkEnumerateDeviceExtensionProperties", "VkExtensionProperties", self.handle, NULL
        )
        return {text(extension.extensionName) for extension in found}

    def features(self) -> set[str]:
        features = FeatureChain(ROBUSTNESS_2 in self.extensions())
        self.table.vkGetPhysicalDeviceFeatures2(self.handle, ffi.addressof(features.head))
        return {name for name, struct in features.homes.items() if getattr(struct, name)}

    def portability_features(self) -> CData:
        """The features that a portability driver offers. They are off unless this is chained."""
        struct = _link(bytes(ffi.sizeof("VkBaseOutStructure") + 4 * _PORTABILITY_FEATURES))
        struct[0].sType = _PORTABILITY_TYPE
        head = vk.VkPhysicalDeviceFeatures2()
        head.pNext = struct
        self.table.vkGetPhysicalDeviceFeatures2(self.handle, ffi.addressof(head))
        return struct

    def rank(self) -> int:
        kinds = [getattr(vk, f"VK_PHYSICAL_DEVICE_TYPE_{name}") for name in _TYPES]
        return kinds.index(self.properties.deviceType)

    def presents(self, family: int, surface: CData) -> bool:
        call = "vkGetPhysicalDeviceSurfaceSupportKHR"
        return bool(self.table.get(call, "VkBool32", self.handle, family, surface))

    def timeline_identity(self) -> bytes:
        """What an importer has to match, or nothing if timelines cannot be shared."""
        kind = vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        info = vk.VkPhysicalDeviceExternalSemaphoreInfo(pNext=kind, handleType=OPAQUE_FD)
        answer = vk.VkExternalSemaphoreProperties()
        self.table.vkGetPhysicalDeviceExternalSemaphoreProperties(
            self.handle, ffi.addressof(info), ffi.addressof(answer)
        )
        both = (
            vk.VK_EXTERNAL_SEMAPHORE_FEATURE_EXPORTABLE_BIT
            | vk.VK_EXTERNAL_SEMAPHORE_FEATURE_IMPORTABLE_BIT
        )
        if answer.externalSemaphoreFeatures & both != both:
            return b""
        return b"timeline" + self.uuid + self._driver_uuid

    def choose_families(self, surface: CData) -> tuple[int, int, int] | None:
        """The families for graphics, compute and transfer. Each is dedicated where possible."""

        def having(flags: int, without: int = 0) -> list[int]:
            found = enumerate(self.families)
            return [i for i, family in found if family.queueFlags & (flags | without) == flags]

        main = having(GRAPHICS | COMPUTE)
        main = (
            [i for i in main if self.presents(i, surface)] if surface else main or having(COMPUTE)
        )
        if not main:
            return None
        compute = having(COMPUTE, without=GRAPHICS) or main
        # Video and optical flow families can transfer too, but are not the copy engine.
        transfer = having(TRANSFER, without=GRAPHICS | COMPUTE | ~_COPY_ENGINE_FLAGS) or main
        return main[0], compute[0], transfer[0]

    def lacks(
        self, extensions: Iterable[str], features: Iterable[str], surface: CData
    ) -> list[str]:
        if self.properties.apiVersion < API_VERSION:
            return ["Vulkan 1.3"]
        missing = sorted(required(extensions, features) - self.features())
        missing += sorted(set(extensions) - self.extensions())
        if self.choose_families(surface) is None:
            missing.append(
                "a graphics queue that presents to the surface" if surface else "a queue"
            )
        return missing


def choose_gpu(
    table: Table,
    wanted: str | int | None,
    extensions: list[str],
    features: list[str],
    surface: CData,
) -> Gpu:
    try:
        handles = table.array("vkEnumeratePhysicalDevices", "VkPhysicalDevice", table.handle)
    except ResultError as error:
        if error.result != vk.VK_ERROR_INITIALIZATION_FAILED:
            raise
        handles = []  # drivers are installed, but none for this machine
    gpus = [Gpu(table, handle) for handle in handles]
    if not gpus:
        raise SetupError(NO_DRIVER)
    reasons: list[str] = []
    ranked = sorted(_matching(gpus, wanted), key=Gpu.rank)
    for gpu in ranked:
        missing = gpu.lacks(extensions, features, surface)
        if not missing:
            if gpu.is_cpu and not ranked[0].is_cpu:
                log.warning("running on the CPU, with %s: %s", gpu.name, "; ".join(reasons))
            return gpu
        reasons.append(f"{gpu.name} lacks {', '.join(missing)}")
    raise SetupError(f"{'; '.join(reasons)}: update the driver or use another GPU")


def _matching(gpus: list[Gpu], wanted: str | int | None) -> list[Gpu]:
    if wanted is None:
        return gpus
    if isinstance(wanted, str):
        found = [gpu for gpu in gpus if wanted.lower() in gpu.name.lower()]
    elif type(wanted) is int:
        found = [gpu for index, gpu in enumerate(gpus) if index == wanted]
    else:
        raise wrong_type("gpu", "part of a name, or an index", wanted)
    if not found:
        choices = ", ".join(f"{index}: {gpu.name}" for index, gpu in enumerate(gpus))
        raise SetupError(f"no GPU matches {wanted!r}; choose from {choices}")
    return found


def with_defaults(
    gpu: Gpu, extensions: list[str], features: list[str], structs: list[CData], robust: bool
) -> Enabled:
    chosen = required(extensions, features) | by_default(gpu.features(), robust)
    wanted = {*extensions, *gpu.extensions().intersection(_EXTENSIONS_WHEN_OFFERED)}
    if any("Robustness2" in ffi.typeof(struct).cname for struct in structs):
        chosen -= ROBUSTNESS_2_FEATURES  # the program's own struct decides
    if chosen & ROBUSTNESS_2_FEATURES:
        wanted.add(ROBUSTNESS_2)
    return Enabled(frozenset(wanted), frozenset(chosen))


def create_device(
    gpu: Gpu, families: Iterable[int], enabled: Enabled, structs: list[CData]
) -> CData:
    features = FeatureChain(bool(enabled.features & ROBUSTNESS_2_FEATURES))
    for name in enabled.features:
        setattr(features.homes[name], name, 1)
    links = [_link(bytes(ffi.buffer(ffi.addressof(struct)))) for struct in structs]
    given = {link[0].sType for link in links}
    if _PORTABILITY in enabled.extensions and _PORTABILITY_TYPE not in given:
        links.append(gpu.portability_features())
    last = features.tail
    for link in links:
        last.pNext, last = link, link[0]
    queues = [
        vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, queueCount=1, pQueuePriorities=[1.0])
        for family in sorted(set(families))
    ]
    info = vk.VkDeviceCreateInfo(
        pNext=features.head,
        pQueueCreateInfos=queues,
        ppEnabledExtensionNames=sorted(enabled.extensions),
    )
    try:
        return gpu.table.get("vkCreateDevice", "VkDevice", gpu.handle, ffi.addressof(info), NULL)
    except ResultError as error:
        if error.result == vk.VK_ERROR_FEATURE_NOT_PRESENT:
            raise SetupError(f"{gpu.name} lacks a feature of the structs given") from None
        raise
