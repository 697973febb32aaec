"""The inputs and outputs of a stage, by their locations, and the built-ins that it uses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from . import spirv
from .accesses import Accesses
from .sizes import Layout, number
from .spirv import COMPONENT, INPUT, LOCATION, OUTPUT

_RATES, _PER_VERTEX = {15: "patch ", 5271: "per-primitive "}, 5285  # decorations
_MOST_LOCATIONS = 256
# The stages in which each variable is an array, with an element for each vertex.
_ARRAYED = {
    INPUT: spirv.TESSELLATION | spirv.GEOMETRY,
    OUTPUT: spirv.TESSELLATION_CONTROL | spirv.MESH,
}
# The indices by which the code reaches into a type. None is an index that is no constant.
Paths = list[list[int | None]]


class Vector(NamedTuple):
    """A scalar or a vector. A matrix, an array or a struct is several of these."""

    location: int
    component: int  # the first, in steps of 32 bits
    length: int
    number: str  # "float", "int" or "uint"
    width: int  # in bits
    name: str
    rate: str  # one of `_RATES`, or "" for each vertex
    used: bool

    @property
    def places(self) -> list[tuple[int, int]]:
        """Each location and component that it takes."""
        stop = self.component + self.length * (2 if self.width == 64 else 1)
        return [(self.location + each // 4, each % 4) for each in range(self.component, stop)]

    def __str__(self) -> str:
        kind = f"{self.length} x " * (self.length > 1) + f"{self.number}{self.width}"
        return f"{self.name!r} ({self.rate}{kind} at location {self.location})"


def _into(paths: Paths, index: int) -> Paths:
    return [each[1:] for each in paths if not each or each[0] in (index, None)]


class Interface:
    def __init__(
        self, module: spirv.Module, layout: Layout, point: spirv.EntryPoint, accesses: Accesses
    ) -> None:
        self._module, self._layout, self._point, self._accesses = module, layout, point, accesses

    def vectors(self, storage: int) -> tuple[Vector, ...]:
        decorations, found = self._module.decorations, list[Vector]()
        for variable, held, rate, paths in self._variables(storage):
            has_members = (held, 0, LOCATION) in self._module.member_decorations
            is_second_source = decorations.get((variable, spirv.INDEX))  # of a blend
            if ((variable, LOCATION) in decorations or has_members) and not is_second_source:
                at, component = (decorations.get((variable, n), 0) for n in (LOCATION, COMPONENT))
                name = self._module.names.get(variable) or self._module.names.get(held, "unnamed")
                self._add(held, Vector(at, component, 0, "", 0, name, rate, False), paths, found)
        return tuple(sorted(found))

    def built_ins(self, storage: int) -> set[int]:
        module, found = self._module, set[int | None]()
        for variable, held, _, paths in self._variables(storage):
            found.add(module.decorations.get((variable, spirv.BUILT_IN)) if paths else None)
            for member in range(len(module.types[held]) - 1):
                if _into(paths, member):
                    found.add(module.member_decorations.get((held, member, spirv.BUILT_IN)))
        return {each for each in found if each is not None}

    def _variables(self, storage: int) -> Iterator[tuple[int, int, str, Paths]]:
        """Each variable, with its type for one vertex, its rate, and the paths into that type."""
        module, constants = self._module, self._layout.constants
        for variable in dict.fromkeys(self._point.interface):
            found, held = module.variables[variable]
            if found != storage:
                continue
            element, rate = self._layout.elements(held)[0], ""
            for key, word in _RATES.items():
                is_on_member = (element, 0, key) in module.member_decorations
                if is_on_member or (variable, key) in module.decorations:
                    rate = word
            arrayed = self._point.stage & _ARRAYED[storage] and rate != "patch "
            arrayed = arrayed or (variable, _PER_VERTEX) in module.decorations
            strips = bool(arrayed) and module.types[held][0] == spirv.ARRAY
            chains = (each[1 + strips :] for each in self._accesses.chains if each[0] == variable)
            paths = [
                [constants.value(i) if constants.known(i) else None for i in c] for c in chains
            ]
            yield variable, module.types[held][1] if strips else held, rate, paths

    def _add(self, held: int, at: Vector, paths: Paths, found: list[Vector]) -> int:
        """Add the vectors of a type that starts `at` a place. Returns the next location."""
        module, location = self._module, at.location
        op, *operands = kind = module.types[held]
        if op in (spirv.MATRIX, spirv.ARRAY):
            for i in range(operands[1] if op == spirv.MATRIX else self._layout.length(operands[1])):
                inner = at._replace(location=location)
                location = self._add(operands[0], inner, _into(paths, i), found)
        elif op == spirv.STRUCT and operands:
            for index, member in enumerate(operands):
                inner = at._replace(
                    location=module.member_decorations.get((held, index, LOCATION), location),
                    component=module.member_decorations.get((held, index, COMPONENT), 0),
                    name=f"{at.name}.{module.member_names.get((held, index), index)}",
                )
                location = self._add(member, inner, _into(paths, index), found)
        else:
            scalar = module.types[operands[0]] if op == spirv.VECTOR else kind
            n = operands[1] if op == spirv.VECTOR else 1
            too_far = location >= _MOST_LOCATIONS or len(found) > 4 * _MOST_LOCATIONS
            if too_far or at.component + n > 4 or not number(scalar):
                raise spirv.invalid(f"{at.name!r} is past the last location, or is no number")
            found.append(
                at._replace(length=n, number=number(scalar), width=scalar[1], used=bool(paths))
            )
            location = found[-1].places[-1][0] + 1
        return location
