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
        self._accepted = {"B", "c"}  # the formats of views: flat bytes, and those already checked

    def checked(self, push: object, pipeline: object) -> bytes:
        if type(push) in (int, float, tuple, list):
            raise UsageTypeError(
                f"push must be bytes or an array, not {type(push).__name__}: "
                'give the shader\'s types, as in np.float32(2) or struct.pack("If", 1, 2)'
            )
        with host.checked_view(push, "push") as view:
            if view.nbytes != self.size:
                wanted = f"{self.size} bytes of push constants, {self._name!r}"
                raise UsageValueError(
                    f"push has {view.nbytes} bytes, but {pipeline} takes "
                    f"{wanted if self.size else 'no push constants'}"
                )
            if view.format not in self._accepted:
                self._check_types(_dtype_of(view), pipeline)
                self._accepted.add(view.format)
            return view.tobytes()

    def _check_types(self, dtype: Any, pipeline: object) -> None:
        if dtype is None or (dtype.kind in "SV" and not dtype.names):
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


def _dtype_of(view: memoryview) -> Any:
    """None for what NumPy cannot describe. The format of a ctypes struct may lack its padding."""
    import numpy as np  # late, as it is slow to load

    try:
        if isinstance(view.obj, ctypes.Structure | ctypes.Array):
            return np.dtype(type(view.obj)).base
        return np.asarray(view).dtype
    except (TypeError, ValueError, NotImplementedError):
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
