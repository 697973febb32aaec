"""Physical devices: what they offer, which one to take, and making a device on it."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Collection, Iterable
from itertools import pairwise
from types import SimpleNamespace

from .._basics.errors import ResultError, SetupError, wrong_type
from .._driver.binding import NULL, CData, ffi, text, vk
from .._driver.registry import STRUCTS, FeatureStruct
from .._driver.table import Table
from .instance import NO_DRIVER

log = logging.getLogger("timeline")

SWAPCHAIN = "VK_KHR_swapchain"
GRAPHICS, COMPUTE, TRANSFER = 1, 2, 4  # VK_QUEUE_*_BIT
OPAQUE_FD = 1  # the bit of the external handle type, for semaphores and memory alike
_TYPES = ("DISCRETE_GPU", "INTEGRATED_GPU", "VIRTUAL_GPU", "OTHER", "CPU")  # the best first
_COPY_ENGINE_FLAGS = 0x1F  # graphics, compute, transfer, sparse binding and protected


def link(contents: bytes) -> CData:
    """A struct for a `pNext` chain, of a type that the binding need not know."""
    header = ffi.sizeof("VkBaseOutStructure")
    links = ffi.new("VkBaseOutStructure[]", -(-len(contents) // header))
    ffi.memmove(links, contents, len(contents))
    return links


def flags_struct(kind: FeatureStruct, on: Collection[str] = ()) -> CData:
    """Each feature struct is a header and then one `VkBool32` for each feature."""
    flags = ffi.new("VkBool32[]", [name in on for name in kind.features])
    return link(ffi.buffer(ffi.new("VkBaseOutStructure*", [kind.type]))[:] + ffi.buffer(flags)[:])


def _plain(*structs: CData) -> SimpleNamespace:
    """The fields as Python's own numbers and tuples, which cannot dangle."""
    values = {name: getattr(each, name) for each in structs for name, _ in ffi.typeof(each).fields}
    return SimpleNamespace(
        **{
            name: tuple(value) if isinstance(value, ffi.CData) else value
            for name, value in values.items()
            if name not in ("sType", "pNext", "driverName", "driverInfo", "conformanceVersion")
        }
    )


class Gpu:
    def __init__(self, table: Table, handle: CData) -> None:
        self.table, self.handle = table, handle
        self.features = functools.cache(self._features)
        # A format's VK_FORMAT_FEATURE_2_* bits, for images with optimal tiling and for buffers.
        self.format_features = functools.cache(lambda value: self._format_features(value)[0])
        self.buffer_features = functools.cache(lambda value: self._format_features(value)[1])
        v13 = vk.VkPhysicalDeviceVulkan13Properties()
        v12 = vk.VkPhysicalDeviceVulkan12Properties(pNext=v13)
        v11 = vk.VkPhysicalDeviceVulkan11Properties(pNext=v12)
        head = vk.VkPhysicalDeviceProperties2(pNext=v11)
        table.vkGetPhysicalDeviceProperties2(handle, ffi.addressof(head))
        # This is a copy, since the binding's structs have a finaliser that would swallow a Ctrl-C.
        self.properties = ffi.new("VkPhysicalDeviceProperties*", head.properties)
        self.limits = _plain(self.properties.limits, v11, v12, v13)
        self.name = text(self.properties.deviceName)
        self.driver: int = v12.driverID
        self.is_cpu: bool = self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self.uuid = bytes(self.limits.deviceUUID)
        self.max_difference: int = v12.maxTimelineSemaphoreValueDifference
        self.max_allocation: int = v11.maxMemoryAllocationSize
        self.max_buffer: int = v13.maxBufferSize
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

    def _features(self, kind: FeatureStruct) -> set[str]:
        """Each struct is asked for only when needed, since a layer may not know the newest."""
        if not kind.type:
            return set(kind.features)
        head = struct = flags_struct(kind)
        if kind is not STRUCTS[0]:
            head = flags_struct(STRUCTS[0])
            head[0].pNext = struct
        pointer = ffi.cast("VkPhysicalDeviceFeatures2*", head)
        self.table.vkGetPhysicalDeviceFeatures2(self.handle, pointer)
        flags = ffi.cast("VkBool32*", struct + 1)
        return {name for index, name in enumerate(kind.features) if flags[index]}

    def _format_features(self, value: int) -> tuple[int, int]:
        bits = ffi.new("VkFormatProperties3*", [vk.VK_STRUCTURE_TYPE_FORMAT_PROPERTIES_3])
        head = ffi.new("VkFormatProperties2*", [vk.VK_STRUCTURE_TYPE_FORMAT_PROPERTIES_2, bits])
        self.table.vkGetPhysicalDeviceFormatProperties2(self.handle, value, head)
        return bits.optimalTilingFeatures, bits.bufferFeatures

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
        return b"timeline" + self.uuid + bytes(self.limits.driverUUID)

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

    def create_device(
        self, families: Iterable[int], extensions: Iterable[str], chain: list[CData]
    ) -> CData:
        for first, second in pairwise(chain):
            first[0].pNext = second
        queues = [
            vk.VkDeviceQueueCreateInfo(queueFamilyIndex=each, queueCount=1, pQueuePriorities=[1.0])
            for each in sorted(set(families))
        ]
        info = vk.VkDeviceCreateInfo(
            pNext=chain[0], pQueueCreateInfos=queues, ppEnabledExtensionNames=sorted(extensions)
        )
        return self.table.get("vkCreateDevice", "VkDevice", self.handle, ffi.addressof(info), NULL)


def choose_gpu(
    table: Table, wanted: str | int | None, surface: CData, lacks: Callable[[Gpu], list[str]]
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
        missing = lacks(gpu)
        if not missing and gpu.choose_families(surface) is None:
            missing = ["a graphics queue that presents to the surface" if surface else "a queue"]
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
