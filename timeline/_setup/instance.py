"""The Vulkan instance, and debug names."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from .._basics.arguments import checked_name, strings
from .._basics.errors import ResultError, SetupError
from .._basics.health import State
from .._basics.interrupts import uninterrupted
from .._driver.binding import API_VERSION, NULL, CData, address, checked_handle, ffi, text, vk
from .._driver.table import Table, entry_points
from .._lifetime import (
    Child,
    Object,
    Parent,
    constructor,
    inner_of,
    refuse_if_forked,
    refuse_live_children,
)
from . import validation as validation_layer

NO_DRIVER = (
    "no Vulkan driver was found: install your GPU's driver, "
    "or mesa-vulkan-drivers (Debian, Ubuntu) to run on the CPU"
)
_PORTABILITY = "VK_KHR_portability_enumeration"
_WHEN_OFFERED = (
    _PORTABILITY, "VK_EXT_debug_utils", "VK_KHR_surface", "VK_KHR_xcb_surface",
    "VK_KHR_xlib_surface", "VK_KHR_wayland_surface", "VK_KHR_win32_surface",
    "VK_EXT_metal_surface", "VK_EXT_headless_surface", "VK_EXT_swapchain_colorspace",
)  # fmt: skip
_SET_NAME = "vkSetDebugUtilsObjectNameEXT"  # it takes a device, but the instance has its extension
_GLOBAL_CALLS = (
    "vkCreateInstance vkEnumerateInstanceExtensionProperties vkEnumerateInstanceLayerProperties"
)


@functools.cache
def global_table() -> Table:
    return Table(NULL, vk.lib.vkGetInstanceProcAddr, _GLOBAL_CALLS.split())


class InstanceState(Child):
    """The library's half of an `Instance`. Devices and surfaces are children of its `parent`."""

    freed_when_dropped = False

    def __init__(
        self, parent: Parent, handle: CData, owned: bool, layer_version: int, shader_printing: bool
    ) -> None:
        self.parent = parent
        self.handle = handle
        names = entry_points("VkInstance", "VkPhysicalDevice")
        self.table = Table(handle, vk.lib.vkGetInstanceProcAddr, [*names, _SET_NAME])
        self.layer_version = layer_version
        self.shader_printing = shader_printing
        self._owned = owned
        self._messenger = None
        self._holders: set[object] = {self}  # the handle is freed when no holder is left
        self._not_freed = {self: True}  # a dict, since only one thread can pop a key

    def report_to_logging(self, info: CData) -> None:
        call = "vkCreateDebugUtilsMessengerEXT"
        self._messenger = self.table.create(call, "VkDebugUtilsMessengerEXT", info)

    def set_name(self, device: CData, kind: str, handle: CData, name: str) -> None:
        if self.table.vkSetDebugUtilsObjectNameEXT:
            fields = getattr(vk, f"VK_OBJECT_TYPE_{kind}"), address(handle)
            characters = ffi.new("char[]", name.encode())
            header = vk.VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT, NULL
            info = ffi.new("VkDebugUtilsObjectNameInfoEXT*", (*header, *fields, characters))
            self.table.vkSetDebugUtilsObjectNameEXT(device, info)

    def children(self) -> list[Child]:
        """The devices come first, since their swapchains must go before the surfaces."""
        children = [child for child in self.parent.children() if child is not self]
        return sorted(children, key=lambda child: child.kind != "DEVICE")

    @uninterrupted
    def destroy(self) -> None:
        refuse_live_children(self, self.children())
        self.destroy_with_children()

    @uninterrupted
    def destroy_with_children(self) -> None:
        for child in self.children():
            child.destroy_with_children()
        if not self.children():  # a device cannot be closed from inside one of its callbacks
            super().destroy()

    def release(self) -> None:
        self.parent.end(State.CLOSED)
        self.let_go(self)

    def hold(self, holder: object) -> None:
        self._holders.add(holder)

    def let_go(self, holder: object) -> None:
        self._holders.discard(holder)
        if not self._holders and self._not_freed.pop(self, False):
            if self._messenger:
                self.table.vkDestroyDebugUtilsMessengerEXT(self.handle, self._messenger, NULL)
            if self._owned:
                self.table.vkDestroyInstance(self.handle, NULL)


class Instance(Object[InstanceState]):
    """A Vulkan 1.3 instance, with the surface, debug and portability extensions that are offered.

    `extensions` names more. With `validation`, the Khronos layer and its synchronisation checks
    report to the logger `timeline.validation`. `shader_printing` turns validation on, and sends
    the text of `debugPrintfEXT` there too; some layers can then hang, so use it only to debug.

    Raises `SetupError` if the machine lacks any of this. Thread-safe, except for `destroy`.
    """

    @constructor
    def __init__(
        self,
        *,
        extensions: Iterable[str] = (),
        validation: bool = False,
        shader_printing: bool = False,
        name: str | None = None,
    ) -> None:
        refuse_if_forked()
        checked_name(name)
        validation = validation or shader_printing
        layer_version = _layer_version() if validation else 0
        enabled = _choose_extensions(strings("extensions", extensions), validation)
        reports = None
        if "VK_EXT_debug_utils" in enabled:
            reports = validation_layer.messenger_info(shader_printing)
        chain = [reports]
        if validation:
            chain = validation_layer.chain(layer_version, shader_printing, reports)
        application = vk.VkApplicationInfo(pApplicationName=name, apiVersion=API_VERSION)
        portable = _PORTABILITY in enabled
        info = vk.VkInstanceCreateInfo(
            pNext=chain[0],
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
            pApplicationInfo=application,
            ppEnabledLayerNames=[validation_layer.LAYER] if validation else [],
            ppEnabledExtensionNames=sorted(enabled),
        )
        self.extensions = enabled
        self.validation, self.shader_printing = bool(validation), bool(shader_printing)
        handle, parent = _create(info), Parent()
        self._create(
            parent, name, InstanceState, parent, handle, True, layer_version, self.shader_printing
        )
        if reports:
            self._inner.report_to_logging(reports)

    def destroy(self) -> None:
        """Raises `LiveChildrenError`, and does nothing, while it has devices or surfaces."""
        self._inner.destroy()


def borrowed(handle: CData) -> Instance:
    """An `Instance` on a raw handle, which stays the caller's."""
    checked_handle("instance", handle, "VkInstance")
    instance, parent = Instance.__new__(Instance), Parent()
    instance.extensions, instance.validation, instance.shader_printing = frozenset(), False, False
    instance._create(parent, None, InstanceState, parent, handle, False, 0, False)  # noqa: SLF001
    return instance


def instance_of(instance: Instance) -> InstanceState:
    inner = inner_of(instance, InstanceState, "instance", "an Instance")
    inner.check()
    return inner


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
        if text(layer.layerName) == validation_layer.LAYER:
            return int(layer.specVersion)
    raise SetupError(
        "the Vulkan validation layer was not found: install vulkan-validationlayers "
        "(Debian, Ubuntu) or the Vulkan SDK, or turn validation off"
    )


def _choose_extensions(wanted: list[str], validation: bool) -> frozenset[str]:
    offered = _offered(None)
    if validation:
        offered |= _offered(validation_layer.LAYER)
        wanted = [*wanted, *offered & validation_layer.EXTENSIONS]
    if missing := set(wanted) - offered:
        raise SetupError(f"no Vulkan driver here offers {', '.join(sorted(missing))}")
    return frozenset(wanted) | offered.intersection(_WHEN_OFFERED)


def _create(info: CData) -> CData:
    try:
        return global_table().get("vkCreateInstance", "VkInstance", ffi.addressof(info), NULL)
    except ResultError as error:
        if error.result == vk.VK_ERROR_INCOMPATIBLE_DRIVER:
            raise SetupError(NO_DRIVER) from None
        if error.result == vk.VK_ERROR_LAYER_NOT_PRESENT:
            raise SetupError(
                "a Vulkan layer is listed but does not load: reinstall it, "
                "or run with VK_LOADER_DEBUG=error to see why"
            ) from None
        raise
