"""Surfaces, from a glfw window or a raw handle."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from .._device.instance import Instance, check_instance
from .._driver.binding import NULL, address, checked_handle, ffi
from .._driver.errors import SetupError, wrong_type
from .._driver.lifetime import Object, checked_name, refuse_live_children
from .._driver.table import result_error

Size = tuple[int, int]


class Surface(Object):
    """A `VkSurfaceKHR`, which this object owns. Destroy it before its window.

    `size` returns the window's size in pixels. On Wayland nothing else tells of a resize.
    """

    _size_is_slow = False

    def __init__(
        self, instance: Instance, handle: Any, size: Callable[[], Size], *, name: str | None = None
    ) -> None:
        check_instance(instance)
        checked_handle("handle", handle, "VkSurfaceKHR")
        if not callable(size):
            raise wrong_type("size", "a function that returns (width, height)", size)
        self.instance = instance
        self.size = size
        self._swapchain: Object | None = None
        self._register(instance._owner, handle, checked_name(name))

    @classmethod
    def from_glfw(cls, instance: Instance, window: Any, *, name: str | None = None) -> Surface:
        """The surface of a glfw window that was made with the hint `CLIENT_API = NO_API`."""
        import ctypes

        import glfw

        check_instance(instance)
        checked_name(name)
        if not isinstance(window, ctypes._Pointer):
            raise wrong_type("window", "a glfw window", window)
        if not window:
            raise SetupError("glfw made no window: is there a display?")
        handle = ctypes.c_void_p()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", glfw.GLFWError)  # by default, glfw only warns
                raw = ctypes.c_void_p(address(instance.handle))
                result = glfw.create_window_surface(raw, window, None, ctypes.byref(handle))
        except glfw.GLFWError as error:
            raise SetupError(f"glfw cannot make a Vulkan surface: {error}") from None
        if result:
            raise result_error(result, "glfwCreateWindowSurface")
        surface = ffi.cast("VkSurfaceKHR", handle.value)
        self = cls(instance, surface, lambda: glfw.get_framebuffer_size(window), name=name)
        self._size_is_slow = True  # on X11, a round trip to the server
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
        self.instance._table.vkDestroySurfaceKHR(self.instance._handle, self._handle, NULL)

    def _swapchain_freed(self) -> None:
        self._swapchain = None
        if self._destroyed:
            self._free()
