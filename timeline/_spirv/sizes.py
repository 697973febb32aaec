"""How much room a module's types take: bytes in a buffer, entries in an array, vertex inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .._basics.errors import UsageValueError
from . import spirv
from .constants import Constants

_INPUT = 1  # the storage class
_MAX_SIZE = 2**32 - 1  # Vulkan's limits on the range of a buffer have 32 bits
_MAX_LENGTH = 2**31 - 1
_MAX_LOCATIONS = 256
# By width: the VkFormat R*_UINT, and the step to the format that has another component.
_VERTEX_FORMATS = {16: (74, 7), 32: (98, 3), 64: (110, 3)}
NUMBERS = ("uint", "int", "float")  # in the order of the formats


def number(scalar: tuple[int, ...]) -> str:
    """Which of `NUMBERS` a type is, or ""."""
    if scalar[0] == spirv.INT:
        return "int" if scalar[2] else "uint"
    return "float" if scalar[0] == spirv.FLOAT else ""


class Layout:
    def __init__(self, module: spirv.Module, constants: Constants) -> None:
        self._module = module
        self._constants = constants
        self._sizes: dict[int, int] = {}  # cached, since a struct can be in others many times
        self._packed: dict[int, int] = {}
        for kind in module.types.values():
            if kind[0] == spirv.ARRAY and (
                constants.known(kind[2]) or kind[2] not in module.constants
            ):
                self._length(kind[2])

    def elements(self, held: int) -> tuple[int, int]:
        """The type inside any arrays, and how many there are: 0 if an array has no size."""
        count = 1
        while (kind := self._module.types[held])[0] in (spirv.ARRAY, spirv.RUNTIME_ARRAY):
            count *= self._length(kind[2]) if kind[0] == spirv.ARRAY else 0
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
            elif op == spirv.ARRAY and self._constants.known(operands[1]):
                size = self._length(operands[1]) * self.packed_size(operands[0])
            elif op == spirv.STRUCT:
                size = sum(map(self.packed_size, operands))
            self._packed[held] = min(size, _MAX_SIZE)
        return self._packed[held]

    def inputs(self, interface: Iterable[int]) -> tuple[tuple[int, int, int, str], ...]:
        """The location, VkFormat, bytes and name of each vertex attribute."""
        module = self._module
        found: dict[int, tuple[int, int, int, str]] = {}
        for variable in dict.fromkeys(interface):
            storage, held = module.variables[variable]
            location = module.decorations.get((variable, spirv.LOCATION))
            if storage != _INPUT or location is None:  # a built-in has no location
                continue
            name = module.names.get(variable) or f"location {location}"
            first = module.decorations.get((variable, spirv.COMPONENT), 0)
            for scalar, count in self._vectors(held):
                width = scalar[1]
                count += first // 2 if width == 64 else first
                if location >= _MAX_LOCATIONS or count > 4:
                    raise spirv.invalid(f"the input {name!r} is past the last location")
                base, step = _VERTEX_FORMATS[width]
                format = base + step * (count - 1) + NUMBERS.index(number(scalar))
                size = count * width // 8
                if location not in found or found[location][2] < size:  # variables can share it
                    found[location] = (location, format, size, name)
                location += 2 if size > 16 else 1
        return tuple(sorted(found.values()))

    def _vectors(self, held: int) -> Iterator[tuple[tuple[int, ...], int]]:
        """The scalar type and the number of components, for each attribute of an input."""
        kind = self._module.types[held]
        op, operands = kind[0], kind[1:]
        if op in (spirv.INT, spirv.FLOAT):
            yield kind, 1
        elif op == spirv.VECTOR:
            yield self._module.types[operands[0]], operands[1]
        elif op in (spirv.MATRIX, spirv.ARRAY):
            for _ in range(operands[1] if op == spirv.MATRIX else self._length(operands[1])):
                yield from self._vectors(operands[0])
        elif op == spirv.STRUCT and operands:
            for member in operands:
                yield from self._vectors(member)
        else:
            raise spirv.invalid(f"type {held} cannot be a vertex input")

    def _length(self, constant: int) -> int:
        length = self._constants.value(constant)
        if not 1 <= length <= _MAX_LENGTH:
            name = self._module.names.get(constant)
            raise UsageValueError(
                f"an array in the shader has the length {f'{name} = ' if name else ''}{length}, "
                f"which must be between 1 and {_MAX_LENGTH}"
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
            return offset + stride * self._length(operands[1])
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
