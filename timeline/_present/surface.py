"""Surfaces, from a glfw window, a native window or a raw handle."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from .._basics.arguments import checked_name
from .._basics.errors import UsageError
from .._basics.interrupts import uninterrupted
from .._driver.binding import NULL
from .._lifetime import Child, Object, refuse_live_children
from .._setup.instance import Instance, InstanceState, instance_of
from . import native

Size = tuple[int, int]


class SurfaceState(Child):
    """The library's half of a `Surface`. The surface's handle outlives its swapchain's handle."""

    freed_when_dropped = False

    def __init__(self, instance: InstanceState, made: native.NativeSurface, owned: bool) -> None:
        self.parent = instance.parent
        self.instance = instance
        self.handle = made.handle
        self._made = made
        self._owned = owned
        self._swapchain: Child | None = None

    def check_unused(self) -> None:
        self.check()
        if self._swapchain is not None:
            raise UsageError(f"{self} is still used by {self._swapchain}")

    def set_swapchain(self, swapchain: Child | None) -> None:
        """A swapchain passes None once its handles are freed, and then the surface can go."""
        self._swapchain = swapchain
        if swapchain is None and self.destroyed:
            self._free()

    def destroy(self) -> None:
        if self._swapchain and not self.destroyed:
            refuse_live_children(self, [self._swapchain])
        self.destroy_with_children()

    @uninterrupted
    def destroy_with_children(self) -> None:
        if self._swapchain and not self.destroyed:
            self._swapchain.destroy()
        super().destroy()

    def release(self) -> None:
        if self._swapchain is None:
            self._free()

    def _free(self) -> None:
        if self._owned:
            self.instance.table.vkDestroySurfaceKHR(self.instance.handle, self.handle, NULL)
        self._made.close()


class Surface(Object[SurfaceState]):
    """A `VkSurfaceKHR` with what a swapchain must know of its window. Destroy it before the window.

    `handle` was made on `instance`, and is an int or a ctypes or cffi value. This object destroys
    it, unless `owned` is false because the toolkit does.
    `size` returns the window's size in pixels. On Wayland nothing else tells of a resize.
    `wayland` says whether the window is on Wayland; by default, whether the desktop is.
    `refresh_rate` is the display's, in Hz; 0 means unknown and counts as 60.

    Raises `UsageTypeError` or `UsageValueError` for a bad argument, and the handle stays yours.
    """

    def __init__(
        self,
        instance: Instance,
        handle: object,
        size: Callable[[], Size],
        *,
        owned: bool = True,
        wayland: bool | None = None,
        refresh_rate: float = 60,
        name: str | None = None,
    ) -> None:
        instance_of(instance)
        handle = native.surface_handle(handle)
        native.check_size(size)
        made = native.NativeSurface(handle, native.checked_wayland(wayland))
        self._wrap(instance, made, size, native.checked_refresh_rate(refresh_rate), name, owned)

    @classmethod
    @uninterrupted
    def from_glfw(cls, instance: Instance, window: object, *, name: str | None = None) -> Surface:
        """The surface of a glfw `window` that was made with the hint `CLIENT_API = NO_API`.

        Its `refresh_rate` is the fastest monitor's. Raises `UsageTypeError` if `window` is not
        glfw's, `SetupError` if glfw cannot make a surface, and `ResultError` if the driver cannot.
        """
        raw_instance = instance_of(instance).handle
        checked_name(name)
        made = native.from_glfw(raw_instance, window)
        size = partial(native.glfw_size, window, made.wayland)
        self = cls.__new__(cls)
        self._wrap(instance, made, size, native.glfw_refresh_rate(), name)
        return self

    @classmethod
    @uninterrupted
    def from_native(
        cls,
        instance: Instance,
        system: str,
        window: object,
        size: Callable[[], Size],
        *,
        display: object = None,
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
        raw_instance = instance_of(instance).handle
        checked_name(name)
        native.check_size(size)
        rate = native.checked_refresh_rate(refresh_rate)
        made = native.from_handles(raw_instance, system, window, display)
        self = cls.__new__(cls)
        self._wrap(instance, made, size, rate, name)
        return self

    def _wrap(
        self,
        instance: Instance,
        made: native.NativeSurface,
        size: Callable[[], Size],
        refresh_rate: float,
        name: str | None,
        owned: bool = True,
    ) -> None:
        self.instance = instance
        self.size = size
        self.wayland = made.wayland
        self.refresh_rate = refresh_rate
        parent = instance_of(instance)
        self._create(parent.parent, name, SurfaceState, parent, made, owned)

    def destroy(self) -> None:
        """Raises `LiveChildrenError`, and does nothing, while it has a swapchain."""
        self._inner.destroy()
