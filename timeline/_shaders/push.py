"""Holding what is given as `push` against the shaders' push constants."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import Any

from .._basics.errors import UsageTypeError, UsageValueError
from .._memory import host
from .._spirv.reflection import Shader

_KINDS = {"f": "float", "c": "float", "i": "int", "u": "int"}  # by NumPy's; the sign may differ


class PushConstants:
    """Those of all the stages of one pipeline. Thread-safe."""

    def __init__(self, shaders: Sequence[Shader]) -> None:
        ordered = sorted(shaders, key=lambda each: each.push_size)
        self.size, self._name = ordered[-1].push_size, ordered[-1].push_name
        self.stages = sum(each.stage for each in shaders if each.push_size)
        self._scalars = {each.offset: each for shader in ordered for each in shader.push_scalars}
        self._accepted = set[object]()  # the kinds of array that have passed

    def checked(self, push: object, pipeline: object) -> bytes:
        if type(push) in (int, float, tuple, list):
            raise UsageTypeError(
                f"push must be bytes or an array, not {type(push).__name__}: "
                'give the shader\'s types, as in np.float32(2) or struct.pack("If", 1, 2)'
            )
        with host.checked_view(push, "push") as view:
            kind = getattr(push, "dtype", None), type(push), view.format
            if view.nbytes != self.size:
                given = f"{view.nbytes} bytes" + f" of {kind[0]}" * (kind[0] is not None)
                raise UsageValueError(f"push has {given}, but {pipeline} takes {self}")
            if view.format != "B" and kind not in self._accepted:
                self._check_types(_dtype_of(push), pipeline)
                if len(self._accepted) < 64:  # a program may make a ctypes class for each call
                    self._accepted.add(kind)
            return view.tobytes()

    def _check_types(self, dtype: Any, pipeline: object) -> None:
        if dtype is None or dtype == "uint8" or (dtype.kind in "SV" and not dtype.names):
            return
        given = dict(_numbers(dtype, 0))
        for offset, number, width, name in self._scalars.values():
            found = given.get(offset % dtype.itemsize, "no number")
            if found != f"{number.removeprefix('u')}{width}":
                raise UsageTypeError(
                    f"{name!r} of {pipeline} has a {number}{width} at byte {offset}, where push "
                    f"has {found if dtype.names else dtype}: give the block's types, as a "
                    "structured array or with struct.pack if it has several"
                )

    def __str__(self) -> str:
        firsts = sorted({s.name: s for s in sorted(self._scalars.values(), reverse=True)}.values())
        members = ", ".join(f"{s.name!r} ({s.number}{s.width}) at byte {s.offset}" for s in firsts)
        whole = f"{self.size} bytes of push constants, {self._name!r}: {members}"
        return whole if self.size else "no push constants"


def _dtype_of(push: Any) -> Any:
    """None for what NumPy cannot describe. A view's format may lack the padding of a struct."""
    import numpy as np  # late, as it is slow to load

    try:
        is_ctypes = isinstance(push, ctypes.Structure | ctypes.Array)
        return np.dtype(type(push)).base if is_ctypes else np.asarray(push).dtype
    except (TypeError, ValueError, RuntimeError):
        return None


def _numbers(dtype: Any, start: int) -> Iterator[tuple[int, str]]:
    """The offset and the type of each number. A complex number is two floats."""
    if dtype.names:
        for inner, offset, *_ in dtype.fields.values():
            yield from _numbers(inner, start + offset)
    elif dtype.shape:
        for index in range(math.prod(dtype.shape)):
            yield from _numbers(dtype.base, start + index * dtype.base.itemsize)
    elif dtype.kind in _KINDS:
        size = dtype.itemsize // (2 if dtype.kind == "c" else 1)
        for offset in range(start, start + dtype.itemsize, size):
            yield offset, f"{_KINDS[dtype.kind]}{8 * size}"
