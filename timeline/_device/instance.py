"""The Vulkan instance, its validation messages, and debug names."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable
from typing import Any

from .._driver.arguments import strings
from .._driver.binding import API_VERSION, NULL, address, ffi, text, vk
from .._driver.errors import ResultError, SetupError, wrong_type
from .._driver.lifetime import Object, Owner, checked_name, refuse_if_forked, refuse_live_children
from .._driver.table import INSTANCE_CALLS, Table

log = logging.getLogger("timeline.validation")

VALIDATION_LAYER = "VK_LAYER_KHRONOS_validation"
NO_DRIVER = (
    "no Vulkan driver was found: install your GPU's driver, "
    "or mesa-vulkan-drivers (Debian, Ubuntu) to run on the CPU"
)
_PORTABILITY = "VK_KHR_portability_enumeration"
_WHEN_OFFERED = (
    _PORTABILITY, "VK_EXT_debug_utils", "VK_KHR_surface", "VK_KHR_xcb_surface",
    "VK_KHR_xlib_surface", "VK_KHR_wayland_surface", "VK_KHR_win32_surface",
    "VK_EXT_metal_surface", "VK_EXT_headless_surface",
)  # fmt: skip
_GLOBAL_CALLS = (
    "vkCreateInstance vkEnumerateInstanceExtensionProperties vkEnumerateInstanceLayerProperties"
)


@functools.cache
def global_table() -> Table:
    return Table(NULL, vk.lib.vkGetInstanceProcAddr, _GLOBAL_CALLS)


class Instance(Object):
    """A Vulkan 1.3 instance, with the surface, debug and portability extensions that are offered.

    With `validation`, the Khronos layer and its synchronisation checks report to the logger
    `timeline.validation`. Thread-safe, except for `destroy`.
    """

    def __init__(
        self, *, extensions: Iterable[str] = (), validation: bool = False, name: str | None = None
    ) -> None:
        refuse_if_forked()
        checked_name(name)
        self.validation = validation
        self._layer_version = _layer_version() if validation else 0
        layers = [VALIDATION_LAYER] if validation else []
        self.extensions = _choose_extensions(strings("extensions", extensions), validation)
        # Each struct has a name, since the binding does not keep a nested one alive.
        reports = _messenger_info() if "VK_EXT_debug_utils" in self.extensions else None
        checks = vk.VkValidationFeaturesEXT(
            pNext=reports,
            pEnabledValidationFeatures=[
                vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
            ],
        )
        application = vk.VkApplicationInfo(pApplicationName=name, apiVersion=API_VERSION)
        portable = _PORTABILITY in self.extensions
        info = vk.VkInstanceCreateInfo(
            pNext=checks if validation else reports,
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
            pApplicationInfo=application,
            ppEnabledLayerNames=layers,
            ppEnabledExtensionNames=sorted(self.extensions),
        )
        self._wrap(_create(info), name, owned=True)
        if reports:
            self._messenger = self._table.create(
                "vkCreateDebugUtilsMessengerEXT", "VkDebugUtilsMessengerEXT", reports
            )

    @classmethod
    def _borrow(cls, handle: Any) -> Instance:
        instance = cls.__new__(cls)
        instance.extensions, instance.validation, instance._layer_version = frozenset(), False, 0
        instance._wrap(handle, None, owned=False)
        return instance

    def _wrap(self, handle: Any, name: str | None, owned: bool) -> None:
        self._table = Table(handle, vk.lib.vkGetInstanceProcAddr, INSTANCE_CALLS)
        self._owned = owned
        self._messenger = None
        self._register(Owner(), handle, name)
        self._make_internal()

    def _set_name(self, device: Any, kind: str, handle: Any, name: str) -> None:
        if self._table.vkSetDebugUtilsObjectNameEXT:
            info = vk.VkDebugUtilsObjectNameInfoEXT(
                objectType=getattr(vk, f"VK_OBJECT_TYPE_{kind}"),
                objectHandle=address(handle),
                pObjectName=name,
            )
            self._table.vkSetDebugUtilsObjectNameEXT(device, ffi.addressof(info))

    def destroy(self) -> None:
        """Raises `LiveChildrenError`, and does nothing, while it has devices or surfaces."""
        if not self._owner.forked:
            refuse_live_children(self, list(self._owner.children))
        super().destroy()

    def _destroy_with_children(self) -> None:
        # Devices first, as their swapchains are on the surfaces.
        for child in sorted(self._owner.children, key=lambda child: child._kind != "DEVICE"):
            child._destroy_with_children()
        self.destroy()

    def _release(self) -> None:
        if self._messenger:
            self._table.vkDestroyDebugUtilsMessengerEXT(self._handle, self._messenger, NULL)
        if self._owned:
            self._table.vkDestroyInstance(self._handle, NULL)
        self._owner.closed = True


def check_instance(instance: object) -> None:
    if not isinstance(instance, Instance):
        raise wrong_type("instance", "an Instance", instance)
    instance._check_alive()


def _offered(layer: str | None) -> set[str]:
    found = global_table().array(
        "vkEnumerateInstanceExtensionProperties",
        "VkExtensionProperties",
        layer.encode() if layer else NULL,
    )
    return {text(extension.extensionName) for extension in found}


def _layer_version() -> int:
    layers = global_table().array("vkEnumerateInstanceLayerProperties", "VkLayerProperties")
    for layer in layers:
        if text(layer.layerName) == VALIDATION_LAYER:
            return int(layer.specVersion)
    raise SetupError(
        "the Vulkan validation layer was not found: install vulkan-validationlayers "
        "(Debian, Ubuntu) or the Vulkan SDK, or turn validation off"
    )


def _choose_extensions(wanted: list[str], validation: bool) -> frozenset[str]:
    offered = _offered(None)
    if validation:
        offered |= _offered(VALIDATION_LAYER)
        wanted = [*wanted, *offered & {"VK_EXT_validation_features"}]
    if missing := set(wanted) - offered:
        raise SetupError(f"no Vulkan driver here offers {', '.join(sorted(missing))}")
    return frozenset(wanted) | offered.intersection(_WHEN_OFFERED)


def _create(info: Any) -> Any:
    try:
        return global_table().get("vkCreateInstance", "VkInstance", ffi.addressof(info), NULL)
    except ResultError as error:
        if error.result == vk.VK_ERROR_INCOMPATIBLE_DRIVER:
            raise SetupError(NO_DRIVER) from None
        if error.result == vk.VK_ERROR_LAYER_NOT_PRESENT:
            raise SetupError("a Vulkan layer is listed but does not load: reinstall it") from None
        raise


def _messenger_info() -> Any:
    info = vk.VkDebugUtilsMessengerCreateInfoEXT(
        messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
    )
    info.pfnUserCallback = _callback()  # the binding's own is one global, shared with the user
    return info


@functools.cache
def _callback() -> Any:
    return ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", _report)


def _report(severity: int, kind: int, data: Any, _: Any) -> int:
    rule = text(data.pMessageIdName) if data.pMessageIdName else ""
    level = logging.WARNING
    # These are about the installation: the loader on drivers for GPUs that are not there, and the
    # layer on how the loader or NVIDIA's own layers look functions up.
    if kind == vk.VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT or "vkGetDeviceProcAddr" in rule:
        level = logging.INFO
    elif severity >= vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT:
        level = logging.ERROR
    log.log(level, "%s: %s", rule, text(data.pMessage))
    return 0
