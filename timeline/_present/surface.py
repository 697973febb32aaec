"""Surfaces, from a glfw window, a native window or a raw handle."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .._device.instance import Instance, check_instance
from .._driver.binding import NULL
from .._driver.lifetime import Object, checked_name, refuse_live_children
from . import native

Size = tuple[int, int]


class Surface(Object):
    """A `VkSurfaceKHR` with what a swapchain must know of its window. Destroy it before the window.

    `handle` was made on `instance`, and is an int or a ctypes or cffi value. This object destroys
    it, unless `owned` is false because the toolkit does.
    `size` returns the window's size in pixels. On Wayland nothing else tells of a resize.
    `wayland` says whether the window is on Wayland; by default, whether the desktop is.
    `refresh_rate` is the display's, in Hz; 0 means unknown and counts as 60.

    Raises `UsageTypeError` or `UsageValueError` for a bad argument, and the handle stays yours.
    """

    _size_is_slow = False
    _native: native.NativeSurface | None = None

    def __init__(
        self,
        instance: Instance,
        handle: Any,
        size: Callable[[], Size],
        *,
        owned: bool = True,
        wayland: bool | None = None,
        refresh_rate: float = 60,
        name: str | None = None,
    ) -> None:
        check_instance(instance)
        handle = native.surface_handle(handle)
        native.check_size(size)
        self.instance = instance
        self.size = size
        self.wayland = native.checked_wayland(wayland)
        self.refresh_rate = native.checked_refresh_rate(refresh_rate)
        self._owned = owned
        self._swapchain: Object | None = None
        self._register(instance._owner, handle, checked_name(name))

    @classmethod
    def from_glfw(cls, instance: Instance, window: Any, *, name: str | None = None) -> Surface:
        """The surface of a glfw `window` that was made with the hint `CLIENT_API = NO_API`.

        Its `refresh_rate` is the fastest monitor's. Raises `UsageTypeError` if `window` is not
        glfw's, `SetupError` if glfw cannot make a surface, and `ResultError` if the driver cannot.
        """
        check_instance(instance)
        checked_name(name)
        made = native.from_glfw(instance.handle, window)
        size = partial(native.glfw_size, window, made.wayland)
        self = cls._adopt(instance, made, size, native.glfw_refresh_rate(), name)
        self._size_is_slow = True  # on X11, a round trip to the server
        return self

    @classmethod
    def from_native(
        cls,
        instance: Instance,
        system: str,
        window: Any,
        size: Callable[[], Size],
        *,
        display: Any = None,
        refresh_rate: float = 60,
        name: str | None = None,
    ) -> Surface:
        """The surface of any toolkit's window. `system` says what `window` and `display` are:

        - "x11" or "xcb": the window's ID, and Xlib's `Display*` or None to connect to `DISPLAY`.
        - "wayland": the `wl_surface*` and the `wl_display*`.
        - "win32" or "windows": the `HWND`, and no display.
        - "metal": the `CAMetalLayer*`, and no display.

        Each is an int, a capsule, or a ctypes or cffi value. `size` and `refresh_rate` are as for
        `Surface`. Raises `UsageTypeError` or `UsageValueError` for a bad argument, `SetupError` if
        this window system is out of reach, and `ResultError` if the driver fails.
        """
        check_instance(instance)
        checked_name(name)
        native.check_size(size)
        rate = native.checked_refresh_rate(refresh_rate)
        made = native.from_handles(instance.handle, system, window, display)
        return cls._adopt(instance, made, size, rate, name)

    @classmethod
    def _adopt(
        cls,
        instance: Instance,
        made: native.NativeSurface,
        size: Callable[[], Size],
        rate: float,
        name: str | None,
    ) -> Surface:
        self = cls(instance, made.handle, size, wayland=made.wayland, refresh_rate=rate, name=name)
        self._native = made
        return self

    def destroy(self) -> None:
        """Raises `LiveChildrenError`, and does nothing, while it has a swapchain."""
        if self._swapchain and not self._swapchain._destroyed and not self._owner.forked:
            refuse_live_children(self, [self._swapchain])
        super().destroy()

    def _destroy_with_children(self) -> None:
        if self._swapchain:
            self._swapchain.destroy()
        self.destroy()

    def _release(self) -> None:
        if self._swapchain is None:  # otherwise the swapchain is still in use, and calls this
            self._free()

    def _free(self) -> None:
        if self._owned:
            self.instance._table.vkDestroySurfaceKHR(self.instance._handle, self._handle, NULL)
        if self._native:
            self._native.close()

    def _swapchain_freed(self) -> None:
        self._swapchain = None
        if self._destroyed:
            self._free()
