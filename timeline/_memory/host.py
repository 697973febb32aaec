"""The program's data: checking it, and copying it to and from mapped memory."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from typing import Any

from .._basics import workers
from .._basics.errors import UsageTypeError, UsageValueError
from .._basics.interrupts import checkpoint, uninterrupted
from .._driver.binding import CData, address, ffi, pointer_to

SMALL = 256 << 10  # below this, a copy is over before another thread could use the GIL
_LEAST_FOR_A_THREAD = 2 << 20
_LEAST_FOR_NUMPY = 1 << 10
_ROUND = 256 << 20  # the bytes that are copied between two looks for Ctrl-C
THREADS = min(4, os.cpu_count() or 1)  # more threads do not add to the memory's bandwidth
_KNOWN_MODULES = r"^(builtins|timeline)\b.*\."
_FOREIGN_ORDER = (">", "!") if sys.byteorder == "little" else ("<",)
# A new bytearray that is not filled with zeros first, which would take as long as the copy.
_unfilled_bytearray = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


def checked_view(data: Any, what: str, writable: bool = False) -> memoryview:
    """For `with`. A view that stayed in a traceback would keep an `mmap` from being closed."""
    try:
        view = memoryview(data)
    except (TypeError, ValueError):
        kind = f"{type(data).__module__}.{type(data).__name__}"  # Pillow has an `Image` too
        raise UsageTypeError(
            f"{what} must be bytes, an array or another buffer of plain data, "
            f"not {re.sub(_KNOWN_MODULES, '', kind)}"
        ) from None
    try:
        codes = view.format
        if len(codes) > 1 or codes == "O" or (codes == "B" and view.itemsize > 1):
            _check_plain(view, what)
        if writable and (view.readonly or not view.c_contiguous):
            raise UsageValueError(f"{what} must be writable and C-contiguous")
    except BaseException:
        view.release()
        raise
    return view


def _check_plain(view: memoryview, what: str) -> None:
    codes = "".join(view.format.split(":")[::2])  # field names stand between colons
    if "O" in codes or _hides_objects(view.obj):
        raise UsageTypeError(f"{what} holds Python objects, which mean nothing to a GPU")
    if view.itemsize > 1 and any(mark in codes for mark in _FOREIGN_ORDER):
        raise UsageValueError(
            f"{what} is not in this machine's byte order, which is the GPU's: "
            "convert it with array.astype(array.dtype.newbyteorder('='))"
        )


def _hides_objects(data: object) -> bool:
    """A format leaves out the fields of a ctypes union, packed struct or base class, and shows as
    padding the fields that a NumPy view has not selected."""
    while hasattr(data, "dtype"):
        if getattr(data.dtype, "hasobject", False):
            return True
        data = getattr(data, "base", None)
    return _has_object_field(type(data))


def _has_object_field(kind: Any) -> bool:
    if issubclass(kind, ctypes.Array):
        return _has_object_field(kind._type_)
    if issubclass(kind, (ctypes.Structure, ctypes.Union)):
        fields = [field for base in kind.__mro__ for field in vars(base).get("_fields_", ())]
        return any(_has_object_field(field[1]) for field in fields)
    return issubclass(kind, ctypes.py_object)


def new_bytearray(size: int) -> bytearray:
    return bytearray(size) if size < SMALL else _unfilled_bytearray(None, size)


def fill_with_zeros(start: int, size: int) -> None:
    ctypes.memset(start, 0, size)


def write(target: CData, view: memoryview, threads: int = THREADS) -> None:
    """Copy the elements to a cffi pointer, in C order."""
    size = view.nbytes
    if view.c_contiguous:
        copy(target, view, size, threads)
    elif not _gather(ffi.buffer(target, size), view):
        copy(target, view.tobytes(), size, threads)


def _gather(target: CData, view: memoryview) -> bool:
    """Python copies strided elements one by one. NumPy is faster, if the program has loaded it."""
    numpy = sys.modules.get("numpy")
    if numpy is None or view.nbytes < _LEAST_FOR_NUMPY:
        return False
    try:
        opaque = f"V{view.itemsize}"  # so that every byte is copied as it is, padding included
        numpy.ndarray(view.shape, opaque, target)[...] = numpy.asarray(view).view(opaque)
    except (AttributeError, NotImplementedError, RuntimeError, TypeError, ValueError):
        return False  # NumPy does not know the format, or is still being imported
    return True


def copy(target: object, source: object, size: int, threads: int = THREADS) -> None:
    """Each end is a cffi pointer or a contiguous buffer. A long copy releases the GIL."""
    if size < SMALL:
        ffi.memmove(target, source, size)
    else:
        ends = [end if isinstance(end, ffi.CData) else pointer_to(end) for end in (target, source)]
        _copy_long(address(ends[0]), address(ends[1]), size, threads)


@uninterrupted  # the workers must be out of the memory before anything can free it
def _copy_long(target: int, source: int, size: int, most_threads: int) -> None:
    for start in range(0, size, _ROUND):
        if start:
            checkpoint()
        end = min(start + _ROUND, size)
        threads = max(1, min(most_threads, (end - start) // _LEAST_FOR_A_THREAD))
        share = -(-(end - start) // threads)
        parts = [
            (target + at, source + at, min(share, end - at)) for at in range(start, end, share)
        ]
        jobs = [workers.start(ctypes.memmove, *part) for part in parts[1:]]
        try:
            ctypes.memmove(*parts[0])
        finally:  # the handler of another signal than SIGINT may raise
            for job in jobs:
                job.result()


def flat(view: memoryview) -> memoryview:
    """For `with`: the view's bytes in C order. Only a view in another order is copied."""
    if view.c_contiguous:
        return view.cast("B")
    gathered = new_bytearray(view.nbytes)
    write(pointer_to(gathered), view)
    return memoryview(gathered)
