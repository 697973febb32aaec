"""What the code of one entry point does with the module's variables.

A declaration does not say whether a stage uses a variable, whether a sampler has to compare, or
which sampler goes with which texture. The instructions do. So each function that the entry point
reaches is read, and each pointer, image and sampler is followed back to its variable. A function is
read once for each set of variables that it is called with, since a helper that samples may serve
several pairs of a texture and a sampler.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from . import spirv

# The bits of what is done with an image or a sampler.
SAMPLES, COMPARES, NORMALIZED, READS, WRITES, ATOMIC = (1 << bit for bit in range(6))

Origin = tuple[int, ...]  # a variable, or the variables of a texture and of its sampler

_PARAMETER, _TEXEL_POINTER, _LOAD, _COPY, _SAMPLED_IMAGE, _IMAGE_WRITE = 55, 60, 61, 83, 86, 99
_IMAGE, _READ_CLOCK = 100, 5056
_CHAINS = (65, 66)
_ATOMICS = {227, *range(229, 243), 5614, 5615, 6035}
_ON_IMAGES = {
    **dict.fromkeys((87, 91, 92), SAMPLES | NORMALIZED),  # an implicit level, or a projection
    **dict.fromkeys((88, 96), SAMPLES),
    **dict.fromkeys((89, 90, 93, 94, 97), COMPARES | NORMALIZED),
}
_ON_IMAGES |= {op + 218: bits for op, bits in _ON_IMAGES.items()}  # their sparse twins
_ON_IMAGES |= {98: READS, 320: READS, _TEXEL_POINTER: ATOMIC}
# By opcode: the words of an instruction that can be the id of a variable. In an instruction of an
# extension, any word can be.
_POINTERS = {
    **dict.fromkeys((60, 61, 65, 66, 67, 68, 70, 83, 124, *_ATOMICS), slice(3, 4)),
    **dict.fromkeys((62, 63, 64), slice(1, 3)),  # stores
    **dict.fromkeys((spirv.FUNCTION_CALL, spirv.VARIABLE, 169, 245), slice(3, None)),  # select, phi
    12: slice(5, None),  # as `modf` and `interpolateAtSample` take pointers
    254: slice(1, 2),  # a returned value
}
_NOTED = {*_POINTERS, *_ON_IMAGES, _PARAMETER, _SAMPLED_IMAGE, _IMAGE, _IMAGE_WRITE}


class Accesses:
    """Immutable."""

    def __init__(self, module: spirv.Module, entry: spirv.EntryPoint) -> None:
        self.images: defaultdict[Origin, int] = defaultdict(int)  # the bits above
        # Each variable in use, with the ids of any indices into it.
        self.chains: set[tuple[int, ...]] = {(each,) for each in module.initialized}
        self.atomics: set[tuple[int, int, int]] = set()  # the opcode, the type, any variable
        self.clocks: set[int] = set()  # the ids of their scopes
        self._module = module
        self._calls: list[tuple[int, tuple[Origin, ...]]] = [(entry.function, ())]
        done = set()
        while self._calls:
            if (call := self._calls.pop()) not in done:
                done.add(call)
                self._read_function(*call)
        self.used = {chain[0] for chain in self.chains}

    def _read_function(self, function: int, arguments: Sequence[Origin]) -> None:
        words, at = self._module.words, self._module.functions[function]
        origins: dict[int, Origin] = {variable: (variable,) for variable in self._module.variables}
        remaining = iter(arguments)
        while (op := words[at] & 0xFFFF) != spirv.FUNCTION_END:
            stop = at + (words[at] >> 16)
            if op == _PARAMETER:
                origins[words[at + 2]] = next(remaining, ())
            elif op in _NOTED or op > 4096:
                self._note(op, words[at:stop], origins)
            at = stop

    def _note(self, op: int, words: Sequence[int], origins: dict[int, Origin]) -> None:
        for each in words[_POINTERS.get(op, slice(1, None if op > 4096 else 0))]:
            if each in self._module.variables:
                self.chains.add(tuple(words[3:]) if op in _CHAINS else (each,))
        source = origins.get(words[3], ()) if len(words) > 3 else ()
        if op in _ON_IMAGES:
            self.images[source] |= _ON_IMAGES[op]
        if op in (*_CHAINS, _COPY, _TEXEL_POINTER):
            origins[words[2]] = source
        elif op in (_LOAD, _IMAGE):  # only an image or a sampler is still its variable once loaded
            if source and self._module.variables[source[0]][0] == spirv.UNIFORM_CONSTANT:
                origins[words[2]] = source[:1]
        elif op == _SAMPLED_IMAGE:
            origins[words[2]] = source and source[:1] + origins.get(words[4], ())[:1]
        elif op == _IMAGE_WRITE:
            self.images[origins.get(words[1], ())] |= WRITES
        elif op == spirv.FUNCTION_CALL:
            self._calls.append((words[3], tuple(origins.get(each, ()) for each in words[4:])))
        elif op in _ATOMICS:
            self.atomics.add((op, words[1], source[0] if source else 0))
        elif op == _READ_CLOCK:
            self.clocks.add(words[3])

    def of(self, variable: int) -> int:
        bits = 0
        for origin, each in self.images.items():
            bits |= each * (variable in origin)
        return bits
