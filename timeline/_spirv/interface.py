"""The inputs and outputs of a stage, by their locations, and the built-ins that it uses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from . import spirv
from .accesses import Accesses
from .constants import Constants
from .sizes import Layout, number
from .spirv import COMPONENT, INPUT, LOCATION, OUTPUT

_PATCH, _PER_VERTEX = 15, 5285  # decorations
_MOST_LOCATIONS = 256
# The stages in which each variable is an array, with an element for each vertex.
_ARRAYED = {
    INPUT: spirv.TESSELLATION_CONTROL | spirv.TESSELLATION_EVALUATION | spirv.GEOMETRY,
    OUTPUT: spirv.TESSELLATION_CONTROL | spirv.MESH,
}


class Vector(NamedTuple):
    """A scalar or a vector. A matrix, an array or a struct is several of these."""

    location: int
    component: int  # the first, in steps of 32 bits
    length: int
    number: str  # "float", "int" or "uint"
    width: int  # in bits
    name: str
    used: bool

    @property
    def places(self) -> list[tuple[int, int]]:
        """Each location and component that it takes."""
        stop = self.component + self.length * (2 if self.width == 64 else 1)
        return [(self.location + each // 4, each % 4) for each in range(self.component, stop)]

    def __str__(self) -> str:
        kind = f"{self.length} x " * (self.length > 1) + f"{self.number}{self.width}"
        return f"{self.name!r} ({kind} at location {self.location})"


class Interface:
    def __init__(
        self, module: spirv.Module, layout: Layout, point: spirv.EntryPoint, accesses: Accesses
    ) -> None:
        self._module, self._layout, self._point, self._accesses = module, layout, point, accesses

    def vectors(self, storage: int) -> tuple[Vector, ...]:
        decorations, found = self._module.decorations, list[Vector]()
        for variable, held, _ in self._variables(storage):
            has_members = (held, 0, LOCATION) in self._module.member_decorations
            is_second_source = decorations.get((variable, spirv.INDEX))  # of a blend
            if ((variable, LOCATION) in decorations or has_members) and not is_second_source:
                at, component = (decorations.get((variable, n), 0) for n in (LOCATION, COMPONENT))
                name = self._module.names.get(variable) or self._module.names.get(held, "unnamed")
                used = variable in self._accesses.used
                self._add(held, Vector(at, component, 0, "", 0, name, used), found)
        return tuple(sorted(found))

    def built_ins(self, storage: int, constants: Constants) -> set[int]:
        module, found = self._module, set[int | None]()
        for variable, held, depth in self._variables(storage):
            if variable in self._accesses.used:
                found.add(module.decorations.get((variable, spirv.BUILT_IN)))
            if (held, 0, spirv.BUILT_IN) in module.member_decorations:
                for chain in (each for each in self._accesses.chains if each[0] == variable):
                    members = [constants.value(index) for index in chain[1 + depth :][:1]]
                    for member in members or range(len(module.types[held]) - 1):
                        found.add(module.member_decorations.get((held, member, spirv.BUILT_IN)))
        return {each for each in found if each is not None}

    def _variables(self, storage: int) -> Iterator[tuple[int, int, int]]:
        """Each variable, its type for one vertex, and how many arrays were around that type."""
        module = self._module
        for variable in dict.fromkeys(self._point.interface):
            found, held = module.variables[variable]
            if found != storage:
                continue
            is_patch = (variable, _PATCH) in module.decorations
            is_patch |= (self._layout.elements(held)[0], 0, _PATCH) in module.member_decorations
            arrayed = self._point.stage & _ARRAYED[storage] and not is_patch
            arrayed = arrayed or (variable, _PER_VERTEX) in module.decorations
            strips = arrayed and module.types[held][0] == spirv.ARRAY
            yield (variable, module.types[held][1], 1) if strips else (variable, held, 0)

    def _add(self, held: int, at: Vector, found: list[Vector]) -> int:
        """Add the vectors of a type that starts `at` a place. Returns the next location."""
        module, location = self._module, at.location
        op, *operands = kind = module.types[held]
        if op in (spirv.MATRIX, spirv.ARRAY):
            for _ in range(operands[1] if op == spirv.MATRIX else self._layout.length(operands[1])):
                location = self._add(operands[0], at._replace(location=location), found)
        elif op == spirv.STRUCT and operands:
            for index, member in enumerate(operands):
                inner = at._replace(
                    location=module.member_decorations.get((held, index, LOCATION), location),
                    component=module.member_decorations.get((held, index, COMPONENT), 0),
                    name=f"{at.name}.{module.member_names.get((held, index), index)}",
                )
                location = self._add(member, inner, found)
        else:
            scalar, n = (
                (module.types[operands[0]], operands[1]) if op == spirv.VECTOR else (kind, 1)
            )
            too_far = location >= _MOST_LOCATIONS or len(found) > 4 * _MOST_LOCATIONS
            if too_far or at.component + n > 4 or not number(scalar):
                raise spirv.invalid(f"{at.name!r} is past the last location, or is no number")
            found.append(at._replace(length=n, number=number(scalar), width=scalar[1]))
            location = found[-1].places[-1][0] + 1
        return location
