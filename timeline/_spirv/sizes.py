"""How much room a module's types take: bytes in a buffer, and entries in an array."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from .._basics.errors import UsageValueError
from . import spirv
from .constants import Constants

_MAX_SIZE = 2**32 - 1  # Vulkan's limits on the range of a buffer have 32 bits
_MAX_LENGTH = 2**31 - 1
_MOST_SCALARS = 1024  # more than push constants hold


class Scalar(NamedTuple):
    """One number of a block."""

    offset: int
    number: str
    width: int  # in bits
    name: str  # of the block's member that holds it


def number(scalar: tuple[int, ...]) -> str:
    """Whether a type is a "float", an "int" or a "uint". Any other type gives ""."""
    if scalar[0] == spirv.INT:
        return "int" if scalar[2] else "uint"
    return "float" if scalar[0] == spirv.FLOAT else ""


class Layout:
    def __init__(self, module: spirv.Module, constants: Constants) -> None:
        self._module = module
        self.constants = constants
        self._sizes: dict[int, int] = {}  # cached, since a struct can be in others many times
        self._packed: dict[int, int] = {}
        self._scalars: dict[object, list[Scalar]] = {}
        for kind in module.types.values():
            if kind[0] == spirv.ARRAY and (
                constants.known(kind[2]) or kind[2] not in module.constants
            ):
                self.length(kind[2])

    def elements(self, held: int) -> tuple[int, int]:
        """The type inside any arrays, and how many there are: 0 if an array has no size."""
        count = 1
        while (kind := self._module.types[held])[0] in (spirv.ARRAY, spirv.RUNTIME_ARRAY):
            count *= self.length(kind[2]) if kind[0] == spirv.ARRAY else 0
            held = kind[1]
        return held, count

    def size(self, block: int) -> int:
        """Where the last member of a struct ends."""
        if block not in self._sizes:
            op, *members = self._module.types[block]
            if op != spirv.STRUCT:
                raise spirv.invalid(f"type {block} is used as a block, but is no struct")
            size = max((self._end(block, *each) for each in enumerate(members)), default=0)
            if size > _MAX_SIZE:
                name = self._module.names.get(block) or block
                raise UsageValueError(f"the shader's struct {name!r} takes 4 GiB or more")
            self._sizes[block] = size
        return self._sizes[block]

    def packed_size(self, held: int) -> int:
        """The least that a type with no layout takes, as in shared memory."""
        if held not in self._packed:
            op, *operands = self._module.types[held]
            size = 0
            if op in (spirv.INT, spirv.FLOAT):
                size = operands[0] // 8
            elif op in (spirv.VECTOR, spirv.MATRIX):
                size = operands[1] * self.packed_size(operands[0])
            elif op == spirv.ARRAY and self.constants.known(operands[1]):
                size = self.length(operands[1]) * self.packed_size(operands[0])
            elif op == spirv.STRUCT:
                size = sum(map(self.packed_size, operands))
            self._packed[held] = min(size, _MAX_SIZE)
        return self._packed[held]

    def scalars(self, held: int, matrix: tuple[int, int] = (0, 0)) -> list[Scalar]:
        """The first numbers of a type in a block. `matrix` is its struct, and its index there."""
        key = held, matrix
        if key not in self._scalars:
            self._scalars[key] = list(islice(self._find_scalars(held, matrix), _MOST_SCALARS))
        return self._scalars[key]

    def _find_scalars(self, held: int, matrix: tuple[int, int]) -> Iterator[Scalar]:
        module, decorations = self._module, self._module.member_decorations
        op, *operands = kind = module.types[held]
        if op == spirv.STRUCT:
            for index, member in enumerate(operands):
                name = module.member_names.get((held, index), f"member {index}")
                start = decorations[held, index, spirv.OFFSET]
                for each in self.scalars(member, (held, index)):
                    yield each._replace(offset=start + each.offset, name=name)
        elif op == spirv.MATRIX:
            _, scalar, rows = module.types[operands[0]]
            [first], stride = self.scalars(scalar), decorations[(*matrix, spirv.MATRIX_STRIDE)]
            by_rows, size = (*matrix, spirv.ROW_MAJOR) in decorations, first.width // 8
            for column, row in product(range(operands[1]), range(rows)):
                major, minor = (row, column) if by_rows else (column, row)
                yield first._replace(offset=major * stride + minor * size)
        elif op in (spirv.VECTOR, spirv.ARRAY):
            inner, count = self.scalars(operands[0], matrix), operands[1]
            stride = self.packed_size(operands[0])
            if op == spirv.ARRAY:
                stride, count = module.decorations[held, spirv.ARRAY_STRIDE], self.length(count)
            for index, each in product(range(min(count, _MOST_SCALARS)), inner):
                yield each._replace(offset=index * stride + each.offset)
        elif op == spirv.POINTER:
            yield Scalar(0, "uint", 64, "")
        elif op != spirv.RUNTIME_ARRAY:
            yield Scalar(0, number(kind), operands[0], "")

    def length(self, constant: int) -> int:
        length = self.constants.value(constant)
        if not 1 <= length <= _MAX_LENGTH:
            name = self._module.names.get(constant)
            raise UsageValueError(
                f"an array in the shader has the length {f'{name} = ' if name else ''}{length}, "
                f"which must be between 1 and {_MAX_LENGTH}: give other constants="
            )
        return length

    def _end(self, block: int, index: int, member: int) -> int:
        types, decorations = self._module.types, self._module.member_decorations
        offset = decorations[block, index, spirv.OFFSET]
        op, *operands = types[member][:3]
        if op == spirv.STRUCT:
            return offset + self.size(member)
        if op == spirv.RUNTIME_ARRAY:
            return offset
        if op == spirv.ARRAY:
            stride = self._module.decorations[member, spirv.ARRAY_STRIDE]
            return offset + stride * self.length(operands[1])
        if op == spirv.MATRIX:
            by_rows = (block, index, spirv.ROW_MAJOR) in decorations
            count = types[operands[0]][2] if by_rows else operands[1]
            return offset + count * decorations[block, index, spirv.MATRIX_STRIDE]
        if op == spirv.VECTOR:
            return offset + operands[1] * types[operands[0]][1] // 8
        if op in (spirv.INT, spirv.FLOAT):
            return offset + operands[0] // 8
        if op == spirv.POINTER:
            return offset + 8
        raise spirv.invalid(f"type {member} cannot be in a buffer")
