"""The `vulkan` package, and the places where we go around it."""

from typing import Any

from .errors import SetupError, wrong_type

__all__ = ["API_VERSION", "NULL", "ffi", "vk"]


class _NoLoader:
    """Stands in for the binding, so that the import works and `SetupError` can be caught."""

    NULL = None

    def __getattr__(self, name: str) -> Any:
        raise SetupError(
            "no Vulkan loader was found: install libvulkan1 (Debian, Ubuntu), "
            "your GPU's driver (Windows) or the Vulkan SDK (macOS)"
        )


try:
    import vulkan as vk
    from vulkan import ffi
except OSError:
    vk = ffi = _NoLoader()

NULL: Any = ffi.NULL
API_VERSION = 1 << 22 | 3 << 12  # the binding has no VK_API_VERSION_1_3


def raw_handle(value: Any, kind: str) -> bool:
    """Whether `value` is a non-null handle of the C type `kind`."""
    return isinstance(value, ffi.CData) and ffi.typeof(value) is ffi.typeof(kind) and bool(value)


def checked_handle(what: str, value: Any, kind: str) -> Any:
    if not raw_handle(value, kind):
        raise wrong_type(what, f"a {kind}", value)
    return value


def address(handle: Any) -> int:
    return int(ffi.cast("uintptr_t", handle))


def text(characters: Any) -> str:
    return str(ffi.string(characters).decode(errors="replace"))
