"""The Khronos validation layer: turning its checks on, and passing its messages to `logging`."""

from __future__ import annotations

import functools
import logging
from typing import Any

from .._driver.binding import ffi, text, vk

log = logging.getLogger("timeline.validation")

LAYER = "VK_LAYER_KHRONOS_validation"
EXTENSIONS = frozenset({"VK_EXT_validation_features", "VK_EXT_layer_settings"})
# Earlier layers let the queue go idle after each submit with a shader, to collect what it printed.
# Behind a gate that never ends, so under them a shader's text is not asked for.
_PRINTS_WITHOUT_WAITING = 1 << 22 | 3 << 12 | 296


def chain(extensions: frozenset[str], layer_version: int, reports: Any) -> list[Any]:
    """The structs for `VkInstanceCreateInfo.pNext`, the head first. Keep the list until the call:
    the binding does not keep a nested struct alive."""
    checks = [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
    if layer_version >= _PRINTS_WITHOUT_WAITING:
        checks.append(vk.VK_VALIDATION_FEATURE_ENABLE_DEBUG_PRINTF_EXT)
    features = vk.VkValidationFeaturesEXT(pNext=reports, pEnabledValidationFeatures=checks)
    if "VK_EXT_layer_settings" not in extensions:  # such a layer checks shaders' accesses anyway
        return [features]
    setting = vk.VkLayerSettingEXT(
        pLayerName=LAYER,
        pSettingName="syncval_shader_accesses_heuristic",
        type=vk.VK_LAYER_SETTING_TYPE_BOOL32_EXT,
        pValues=ffi.new("VkBool32[]", [1]),
    )
    return [vk.VkLayerSettingsCreateInfoEXT(pNext=features, pSettings=[setting]), features, setting]


def messenger_info(validation: bool) -> Any:
    printed = vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_INFO_BIT_EXT if validation else 0
    info = vk.VkDebugUtilsMessengerCreateInfoEXT(
        messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT
        | printed,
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
    if severity == vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_INFO_BIT_EXT:
        if "DEBUG-PRINTF" in rule:  # as a warning, or `logging` would hide it by default
            log.log(level, "%s: %s", rule, text(data.pMessage))
        return 0
    # These are about the installation: the loader on drivers for GPUs that are not there, and the
    # layer on how the loader or NVIDIA's own layers look functions up.
    if kind == vk.VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT or "vkGetDeviceProcAddr" in rule:
        level = logging.INFO
    elif severity >= vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT:
        level = logging.ERROR
    log.log(level, "%s: %s", rule, text(data.pMessage))
    return 0
