"""Textures and samplers that a shader puts together itself.

The two are bound apart, perhaps in different sets, so they are checked once for each combination of
binds. Which elements of two arrays meet is known only when the shader runs. So arrays are refused
only if no two elements suit each other, and likewise an array of textures with their samplers.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from .._basics.errors import UsageValueError
from .._resources.image_state import ImageState
from .._spirv.reflection import COMBINED_IMAGE_SAMPLER, Shader
from .binds import MOST_KEPT, Bind
from .samplers import Samplers
from .variables import Variable

_serial = attrgetter("serial")


class Pairs:
    """Those of one pipeline. Thread-safe."""

    def __init__(self, shaders: Sequence[Shader], at: Mapping[tuple[int, int], Variable]) -> None:
        """`at` has the variable at each set and binding."""
        self.each = [(at[t], at[s], bits) for each in shaders for t, s, bits in each.pairs]
        for table in at.values():
            binding = table.binding
            if binding.type == COMBINED_IMAGE_SAMPLER and binding.accesses and binding.is_array:
                self.each.append((table, table, binding.accesses))
        self._passed: set[tuple[int, ...]] = set()

    def check(self, binds: Sequence[Bind]) -> None:
        if (key := tuple(map(_serial, binds))) in self._passed:
            return
        for texture, sampler, accesses in self.each:
            reason = ""
            for reason in self._misfits(binds, texture, sampler, accesses):
                if not reason:
                    break
            if reason:
                both = texture if texture is sampler else f"{texture} with {sampler}"
                raise UsageValueError(f"cannot bind {both}: {reason}")
        if len(self._passed) >= MOST_KEPT:
            self._passed.clear()
        self._passed.add(key)

    def _misfits(
        self, binds: Sequence[Bind], texture: Variable, sampler: Variable, accesses: int
    ) -> Iterator[str]:
        by_set = {each.number: each for each in binds}
        textures, samplers = (by_set[v.binding.set].descriptors(v) for v in (texture, sampler))
        for descriptor in filter(None, textures):
            image, _, part = descriptor[1] or (None, None, None)
            assert isinstance(image, ImageState)
            levels, shape = (part or image.shape.whole)[2], image.shape
            known = image.logical.add_on(Samplers).by_handle
            is_plain = levels == 1 and texture.binding.view_type in (1, -1)  # 2D, or unknown
            for data, _ in (descriptor,) if texture is sampler else filter(None, samplers):
                found = known.get(struct.unpack_from("Q", data)[0])
                yield found.misfit(accesses, shape.format, is_plain) if found else ""  # else raw
