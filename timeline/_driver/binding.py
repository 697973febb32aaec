"""The `vulkan` package, and the places where we go around it."""

from typing import Any, NoReturn, TypeAlias

from .._basics.errors import SetupError, wrong_type

__all__ = ["API_VERSION", "NULL", "CData", "ffi", "vk"]


class _NoLoader:
    """Stands in for the binding, so that the import works and `SetupError` can be caught."""

    NULL = None

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> NoReturn:
        raise SetupError(
            "no Vulkan loader was found: install libvulkan1 (Debian, Ubuntu), "
            "your GPU's driver (Windows) or the Vulkan SDK (macOS, where DYLD_LIBRARY_PATH "
            "must name the folder with libvulkan.dylib, such as /usr/local/lib)"
        )


try:
    import vulkan as vk
    from vulkan import ffi
except OSError:
    vk = ffi = _NoLoader()

CData: TypeAlias = Any  # a handle, a struct, an array or a pointer of cffi, which has no types

NULL: CData = ffi.NULL
BYTES: CData = ffi and ffi.typeof("char*")
API_VERSION = 1 << 22 | 3 << 12  # the binding has no VK_API_VERSION_1_3


def raw_handle(value: object, kind: str) -> bool:
    """Whether `value` is a non-null handle of the C type `kind`."""
    return isinstance(value, ffi.CData) and ffi.typeof(value) is ffi.typeof(kind) and bool(value)


def checked_handle(what: str, value: object, kind: str) -> CData:
    if not raw_handle(value, kind):
        raise wrong_type(what, f"a {kind}", value)
    return value


def address(handle: CData) -> int:
    return int(ffi.cast("uintptr_t", handle))


def pointer_to(data: object) -> CData:
    """A `char*` to contiguous data. It is valid for as long as the caller keeps a view of the data.

    What `ffi.from_buffer` returns is an export of its argument, and must never be given a name or
    be passed to a Python function. A traceback would keep the export, and Python 3.11 and 3.12
    crash when the collector finds a cycle with a `memoryview` that is still exported.
    """
    return ffi.cast(BYTES, ffi.from_buffer(data))


def text(characters: CData) -> str:
    return str(ffi.string(characters).decode(errors="replace"))
