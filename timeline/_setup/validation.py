"""The Khronos validation layer: turning its checks on, and passing its messages to `logging`."""

from __future__ import annotations

import functools
import logging
import sys

from .._basics.workers import disregard_this_thread
from .._driver.binding import CData, ffi, text, vk

log = logging.getLogger("timeline.validation")

LAYER = "VK_LAYER_KHRONOS_validation"
# Not VK_EXT_layer_settings: older loaders refuse that name, and the layer reads its struct anyway.
EXTENSIONS = frozenset({"VK_EXT_validation_features"})
_TAKES_SETTINGS = 1 << 22 | 3 << 12 | 272
# These are about the installation, and not the program: how the loader or NVIDIA's own layers look
# functions up, and what the layer changes so that shaders can print.
_NOTICES = ("vkGetDeviceProcAddr", "VALIDATION-SETTINGS", "Setting-Limit-Adjusted")
_ADJUSTING = "vkCreateDevice(): Internal Warning"  # how layer 1.4.313 words the last notice


def chain(layer_version: int, printing: bool, reports: CData) -> list[CData]:
    """The structs for `VkInstanceCreateInfo.pNext`, the head first. Keep the list until the call:
    the binding does not keep a nested struct alive."""
    checks = [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
    # Printing can hang a correct program, so it is no default. Layers before 1.3.296 idle the queue
    # inside each submit of a shader, even behind a gate. Layer 1.4.341 deadlocks when one thread
    # submits queries while another thread submits too.
    if printing:
        checks.append(vk.VK_VALIDATION_FEATURE_ENABLE_DEBUG_PRINTF_EXT)
    features = vk.VkValidationFeaturesEXT(pNext=reports, pEnabledValidationFeatures=checks)
    if layer_version < _TAKES_SETTINGS:  # such a layer checks shaders' accesses anyway
        return [features]
    setting = vk.VkLayerSettingEXT(
        pLayerName=LAYER,
        pSettingName="syncval_shader_accesses_heuristic",
        type=vk.VK_LAYER_SETTING_TYPE_BOOL32_EXT,
        pValues=ffi.new("VkBool32[]", [1]),
    )
    return [vk.VkLayerSettingsCreateInfoEXT(pNext=features, pSettings=[setting]), features, setting]


def messenger_info(printing: bool) -> CData:
    printed = vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_INFO_BIT_EXT if printing else 0
    info = vk.VkDebugUtilsMessengerCreateInfoEXT(
        messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT
        | printed,
        messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
    )
    info.pfnUserCallback = _callback()  # the binding's callback is shared with the program
    return info


@functools.cache
def _callback() -> CData:
    return ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", _report)


def _report(severity: int, kind: int, data: CData, _: CData) -> int:
    if sys._getframe().f_back is None:  # noqa: SLF001  # no Python code has called the layer
        disregard_this_thread()
    rule = text(data.pMessageIdName) if data.pMessageIdName else ""
    if severity != vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_INFO_BIT_EXT:
        message = text(data.pMessage)
        log.log(_level(severity, kind, rule, message), "%s: %s", rule, message)
    elif "DEBUG-PRINTF" in rule:  # as a warning, or `logging` would hide it by default
        log.warning("%s: %s", rule, text(data.pMessage))
    return 0


def _level(severity: int, kind: int, rule: str, message: str) -> int:
    from_loader = kind == vk.VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT  # on GPUs that are absent
    if from_loader or _ADJUSTING in message or any(notice in rule for notice in _NOTICES):
        return logging.INFO
    error = severity >= vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT
    return logging.ERROR if error else logging.WARNING
