"""From a toolkit's window to a raw `VkSurfaceKHR`.

Toolkits give the same native handle as an int, a capsule, or a ctypes or cffi value. A driver that
gets a wrong handle crashes, often much later, so the window system is asked about the handle first.
"""

from __future__ import annotations

import ctypes
import math
import numbers
import os
import struct
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from .._basics.arguments import integer
from .._basics.errors import SetupError, UsageValueError, wrong_type
from .._driver.binding import NULL, CData, address, checked_handle, ffi, vk
from .._driver.table import result_error

USUAL_REFRESH_RATE = 60.0
_LOWEST_ADDRESS = 4096  # no system maps the first page
_CTYPES_POINTER = ctypes._Pointer  # noqa: SLF001  # the name is private, but ctypes documents it
_GWLP_HINSTANCE = -6
_CTYPES_NUMBERS = (ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_int64)


@dataclass(frozen=True)
class NativeSurface:
    """A new surface. Call `close` once `handle` has been destroyed."""

    handle: CData
    wayland: bool = False
    close: Callable[[], object] = lambda: None


# Arguments


def surface_handle(value: object) -> CData:
    """A `VkSurfaceKHR` from any binding, as a handle of the `vulkan` package."""
    if isinstance(value, ffi.CData):
        return checked_handle("handle", value, "VkSurfaceKHR")
    if isinstance(value, _CTYPES_POINTER) and value._type_ in _CTYPES_NUMBERS:
        raise wrong_type("handle", "the VkSurfaceKHR itself and no pointer to it", value)
    return ffi.cast("VkSurfaceKHR", _number("handle", value))


def check_size(size: object) -> None:
    if not callable(size):
        raise wrong_type("size", "a function that returns (width, height)", size)
    pair = size()
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise wrong_type("the result of size()", "(width, height)", pair)
    integer("the width from size()", pair[0])
    integer("the height from size()", pair[1])


def checked_refresh_rate(hertz: object) -> float:
    """Toolkits report 0 for a rate that they do not know, so 0 stands for the usual rate."""
    if isinstance(hertz, bool) or not isinstance(hertz, numbers.Real):
        raise wrong_type("refresh_rate", "a number of Hz", hertz)
    if not 0 <= float(hertz) < math.inf:
        raise UsageValueError(f"refresh_rate must be finite and not negative, not {hertz}")
    return float(hertz) or USUAL_REFRESH_RATE


def checked_wayland(wayland: object) -> bool:
    """A bare surface does not tell its window system, so None asks whether it may be Wayland."""
    if wayland is None:
        desktop = os.environ.get("XDG_SESSION_TYPE")
        return desktop == "wayland" or bool(os.environ.get("WAYLAND_DISPLAY"))
    if not isinstance(wayland, bool):
        raise wrong_type("wayland", "True, False or None", wayland)
    return wayland


def _number(what: str, value: Any) -> int:
    """A native handle's value, which is not null."""
    kind = type(value).__name__
    if kind == "PyCapsule":
        value = _capsule_address(value)
    elif kind in ("voidptr", "VoidPtr"):  # PyQt's and PySide's
        value = int(value)
    elif isinstance(value, _CTYPES_NUMBERS):
        value = value.value or 0
    elif isinstance(value, _CTYPES_POINTER):
        value = ctypes.cast(value, ctypes.c_void_p).value or 0
    elif isinstance(value, ffi.CData) and ffi.typeof(value).kind == "pointer":
        value = address(value)
    elif not hasattr(value, "__index__"):
        raise wrong_type(what, "a handle: an integer, a capsule, or a ctypes or cffi value", value)
    if number := integer(what, value):
        return number
    raise UsageValueError(f"{what} is null: has the toolkit made the window yet?")


def _pointer(what: str, value: object) -> int:
    number = _number(what, value)
    if number < _LOWEST_ADDRESS:
        raise UsageValueError(f"{what} must be a pointer, and {number} cannot be one")
    return number


def _capsule_address(capsule: object) -> int:
    # Our own prototypes, since the attributes of `pythonapi` are shared with the whole process.
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


# Native handles


def from_handles(instance: CData, system: object, window: object, display: object) -> NativeSurface:
    """The surface of `window` on the raw `instance`. See `Surface.from_native`."""
    if not isinstance(system, str):
        raise wrong_type("system", "a name such as 'x11'", system)
    if system in ("cocoa", "aqua"):
        raise UsageValueError("on macOS, give 'metal' and the view's CAMetalLayer")
    if system not in _SYSTEMS:
        raise UsageValueError(f"system must be one of {', '.join(_SYSTEMS)}, not {system!r}")
    if display is not None and _SYSTEMS[system] in (_win32, _metal):
        raise UsageValueError("display is only for X11 and Wayland")
    return _SYSTEMS[system](instance, window, display)


def _x11(instance: CData, window: object, display: object) -> NativeSurface:
    """Always through XCB: some drivers have no Xlib surfaces, and Xlib exits on a wrong window."""
    window = integer("an X11 window", _number("window", window), high=2**32 - 1)
    display = None if display is None else _pointer("display", display)
    create = _creator(instance, "vkCreateXcbSurfaceKHR", "VK_KHR_xcb_surface")
    with ExitStack() as cleanup:
        if display is None:
            connection = _connect_to_x(cleanup)
        else:
            connection = _call("libX11-xcb.so.1", "void* XGetXCBConnection(void*)", display)
        _check_x_window(connection, window)
        info = vk.VkXcbSurfaceCreateInfoKHR(connection=ffi.cast("void*", connection), window=window)
        return NativeSurface(create(ffi.addressof(info)), close=cleanup.pop_all().close)


def _connect_to_x(cleanup: ExitStack) -> int:
    """Any client of an X server may draw on a window, so a connection of our own will do."""
    connection = _call("libxcb.so.1", "void* xcb_connect(void*, void*)", 0, 0)
    cleanup.callback(_call, "libxcb.so.1", "void xcb_disconnect(void*)", connection)
    if _call("libxcb.so.1", "int xcb_connection_has_error(void*)", connection):
        raise SetupError(f"cannot reach the X server: DISPLAY is {os.environ.get('DISPLAY')!r}")
    return connection


def _check_x_window(connection: int, window: int) -> None:
    error = ffi.new("void**")  # without this, an X error would go to the toolkit's event loop
    ask = "uint32_t xcb_get_window_attributes(void*, uint32_t)"
    answer = "void* xcb_get_window_attributes_reply(void*, uint32_t, void*)"
    request = _call("libxcb.so.1", ask, connection, window)
    reply = _call("libxcb.so.1", answer, connection, request, address(error))
    _call(None, "void free(void*)", reply or address(error[0]))
    if not reply:
        raise UsageValueError(
            f"the X server has no window {window:#x}: let the toolkit show it first"
        )


def _wayland(instance: CData, window: object, display: object) -> NativeSurface:
    if display is None:
        raise UsageValueError("on Wayland, display must be the toolkit's wl_display")
    window, display = _pointer("window", window), _pointer("display", display)
    create = _creator(instance, "vkCreateWaylandSurfaceKHR", "VK_KHR_wayland_surface")
    _check_wayland_object("window", window, "wl_surface")
    _check_wayland_object("display", display, "wl_display")
    info = vk.VkWaylandSurfaceCreateInfoKHR(
        display=ffi.cast("void*", display), surface=ffi.cast("void*", window)
    )
    return NativeSurface(create(ffi.addressof(info)), wayland=True)


def _check_wayland_object(what: str, proxy: int, expected: str) -> None:
    name = _call("libwayland-client.so.0", "void* wl_proxy_get_class(void*)", proxy)
    found = ctypes.string_at(name).decode(errors="replace")
    if found != expected:
        raise UsageValueError(f"{what} must be a {expected}, not a {found}")


def _win32(instance: CData, window: object, display: object) -> NativeSurface:
    window = _number("window", window)
    create = _creator(instance, "vkCreateWin32SurfaceKHR", "VK_KHR_win32_surface")
    if not _call("user32.dll", "int IsWindow(void*)", window):
        raise UsageValueError(f"there is no window with the HWND {window:#x}")
    module = _call("user32.dll", "void* GetWindowLongPtrW(void*, int)", window, _GWLP_HINSTANCE)
    module = module or _call("kernel32.dll", "void* GetModuleHandleW(void*)", 0)
    info = vk.VkWin32SurfaceCreateInfoKHR(
        hinstance=ffi.cast("void*", module), hwnd=ffi.cast("void*", window)
    )
    return NativeSurface(create(ffi.addressof(info)))


def _metal(instance: CData, window: object, display: object) -> NativeSurface:
    layer = _pointer("window", window)
    create = _creator(instance, "vkCreateMetalSurfaceEXT", "VK_EXT_metal_surface")
    # The binding lacks VkMetalSurfaceCreateInfoEXT, which has sType, pNext, flags and pLayer.
    info = struct.pack("iPIP", vk.VK_STRUCTURE_TYPE_METAL_SURFACE_CREATE_INFO_EXT, 0, 0, layer)
    return NativeSurface(create(ffi.new("char[]", info)))


# The window systems, under the names that Tk, SDL and Qt give them.
_SYSTEMS = {
    "x11": _x11,
    "xcb": _x11,
    "wayland": _wayland,
    "wayland-egl": _wayland,
    "win32": _win32,
    "windows": _win32,
    "metal": _metal,
}


def _creator(instance: CData, call: str, extension: str) -> Callable[[CData], CData]:
    """A function from a create info's address to a surface."""
    found = vk.lib.vkGetInstanceProcAddr(instance, call.encode())
    if not found:
        raise SetupError(f"the instance lacks {extension}: no driver offers it, or it is not on")
    function = ffi.cast("VkResult(*)(VkInstance, void*, void*, VkSurfaceKHR*)", found)

    def create(info: CData) -> CData:
        surface = ffi.new("VkSurfaceKHR*")
        if result := function(instance, info, NULL, surface):
            raise result_error(result, call)
        return surface[0]

    return create


def _call(library: str | None, declaration: str, *arguments: int) -> int:
    """Call a function of a system library, or of the process. Pointers go in and out as ints."""
    head, _, parameters = declaration.partition("(")
    result, name = head.split()
    try:
        found = ctypes.CDLL(library)[name]  # unlike ffi.dlopen, ctypes never unloads a library
    except OSError:
        raise SetupError(f"this window system needs {library}, which was not found") from None
    kind = ffi.typeof(f"{result}(*)({parameters}")
    function = ffi.cast(kind, ctypes.cast(found, ctypes.c_void_p).value)
    value = function(*map(ffi.cast, kind.args, arguments))
    return address(value or 0)


# glfw


def from_glfw(instance: CData, window: object) -> NativeSurface:
    """The surface of a glfw window on the raw `instance`."""
    import glfw

    if not isinstance(window, _CTYPES_POINTER):
        raise wrong_type("window", "a glfw window", window)
    if not window:
        raise SetupError("glfw made no window: is there a display?")
    handle = ctypes.c_void_p()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", glfw.GLFWError)  # by default, glfw only warns
            raw = ctypes.c_void_p(address(instance))
            result = glfw.create_window_surface(raw, window, None, ctypes.byref(handle))
    except glfw.GLFWError as error:
        raise SetupError(f"glfw cannot make a Vulkan surface: {error}") from None
    if result:
        raise result_error(result, "glfwCreateWindowSurface")
    if hasattr(glfw, "get_platform"):
        wayland = glfw.get_platform() == glfw.PLATFORM_WAYLAND
    else:  # before glfw 3.4, a build has one platform
        wayland = "Wayland" in str(glfw.get_version_string())
    return NativeSurface(surface_handle(handle), wayland)


def glfw_size(window: Any, wayland: bool) -> tuple[int, int]:
    """A hidden Wayland window has no area, so that nothing is presented to it.

    Showing it again with an image attached is a protocol error, which ends the connection.
    """
    import glfw

    if wayland and not glfw.get_window_attrib(window, glfw.VISIBLE):
        return 0, 0
    width, height = glfw.get_framebuffer_size(window)
    return width, height


def glfw_refresh_rate() -> float:
    """The rate of the fastest monitor, since glfw does not say which monitor shows a window."""
    import glfw

    modes = [glfw.get_video_mode(monitor) for monitor in glfw.get_monitors()]
    return checked_refresh_rate(max([0, *(mode.refresh_rate for mode in modes if mode)]))
