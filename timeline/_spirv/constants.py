"""The values of a module's constants, once the program's specialisation constants are applied."""

from __future__ import annotations

import numbers
import operator
import struct
import sys
from collections.abc import Callable, Mapping, Sequence

from .._basics.arguments import integer
from .._basics.errors import UsageValueError, wrong_type
from . import spirv

_CODES: dict[tuple[int, ...], str] = {  # `struct` codes, by type
    (spirv.BOOL,): "?",
    **{(spirv.FLOAT, 16 << i): code for i, code in enumerate("efd")},
    **{(spirv.INT, 8 << i, 0): code for i, code in enumerate("BHIQ")},
    **{(spirv.INT, 8 << i, 1): code for i, code in enumerate("bhiq")},
}


def _divide(a: int, b: int) -> int:
    """SPIR-V rounds towards zero."""
    return a // b if (a < 0) == (b < 0) else -(-a // b)


# What OpSpecConstantOp can compute, by opcode and by how the operands' bits are read.
_COMPOSITE_EXTRACT = 81
_UNSIGNED: dict[int, Callable[..., int]] = {
    113: operator.pos,
    128: operator.add,
    130: operator.sub,
    132: operator.mul,
    134: operator.floordiv,
    137: operator.mod,
    164: operator.eq,
    165: operator.ne,
    166: operator.or_,
    167: operator.and_,
    168: operator.not_,
    169: lambda condition, a, b: a if condition else b,
    170: operator.eq,
    171: operator.ne,
    172: operator.gt,
    174: operator.ge,
    176: operator.lt,
    178: operator.le,
    194: operator.rshift,
    196: lambda a, b: a << min(b, 64),
    197: operator.or_,
    198: operator.xor,
    199: operator.and_,
    200: operator.invert,
}
_SIGNED: dict[int, Callable[..., int]] = {
    114: operator.pos,
    126: operator.neg,
    135: _divide,
    138: lambda a, b: a - b * _divide(a, b),
    139: operator.mod,
    173: operator.gt,
    175: operator.ge,
    177: operator.lt,
    179: operator.le,
    195: lambda a, b: a >> (b & 63),
}


def _pack(what: str, code: str, value: object) -> bytes:
    if code == "?":
        if not isinstance(value, bool) and getattr(value, "dtype", None) != "bool":
            raise wrong_type(what, "a bool", value)
        return struct.pack("=I", bool(value))
    if code in "efd":
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise wrong_type(what, "a number", value)
        try:
            return struct.pack("=" + code, float(value))
        except OverflowError:
            bits = 8 * struct.calcsize(code)
            raise UsageValueError(f"{what} is too large for a float of {bits} bits") from None
    span = 1 << 8 * struct.calcsize("=" + code)
    low = -span // 2 if code.islower() else 0
    return struct.pack("=" + code, integer(what, value, low, low + span - 1))


class Constants:
    """`declared` has each constant_id's name and `struct` code, `packed` the values given."""

    def __init__(self, module: spirv.Module, given: Mapping[int | str, object]) -> None:
        self._module = module
        self.declared: dict[int, tuple[str, str]] = {}
        self.packed: dict[int, bytes] = {}
        self._bits: dict[int, int] = {}  # by id: integers and bools, unsigned
        # A division by zero counts as 0, so that an array of that length is refused. Its value is
        # really undefined, so whatever is computed from such a division stays unknown.
        self._undefined: set[int] = set()
        self._specialise(given)
        for result, (op, kind, *operands) in module.constants.items():
            if module.types[kind][0] in (spirv.INT, spirv.BOOL):
                bits = self._evaluate(result, op, operands)
                if bits is not None:
                    self._bits[result] = bits & (1 << self._width(result)) - 1

    def known(self, result: int) -> bool:
        return result in self._bits

    def value(self, result: int) -> int:
        """The integer that the id `result` stands for."""
        if result not in self._bits:
            raise UsageValueError(
                f"the shader has a size (id {result}) that cannot be worked out: it must be "
                "integer arithmetic on constants, with no division by zero"
            )
        signed = self._module.types[self._module.constants[result][1]][2:] == (1,)
        return self._signed(result) if signed else self._bits[result]

    def _specialise(self, given: Mapping[int | str, object]) -> None:
        """Several constants can share a constant_id, as `local_size_x_id` and a `const` do."""
        module = self._module
        keys: dict[int, list[int | str]] = {}
        for result, (_, kind, *_) in module.constants.items():
            number = module.decorations.get((result, spirv.SPEC_ID))
            if number is not None:
                name = module.names.get(result, "")
                if not self.declared.get(number, ("",))[0]:
                    self.declared[number] = (name, _CODES[module.types[kind]])
                keys.setdefault(number, [number]).extend([name] if name else [])
        for number, (name, code) in self.declared.items():
            what = f"the constant {name!r} (id {number})" if name else f"the constant {number}"
            values = {_pack(what, code, given[key]) for key in keys[number] if key in given}
            if len(values) > 1:
                raise UsageValueError(f"{what} is given twice, with different values")
            if values:
                self.packed[number] = values.pop()

    def _evaluate(self, result: int, op: int, operands: Sequence[int]) -> int | None:
        number = self._module.decorations.get((result, spirv.SPEC_ID), -1)
        if number in self.packed:
            return int.from_bytes(self.packed[number], sys.byteorder)
        if op in (spirv.CONSTANT, spirv.SPEC_CONSTANT):
            return operands[0] | (operands[1] << 32 if self._width(result) == 64 else 0)
        if op in (spirv.TRUE, spirv.SPEC_TRUE):
            return 1
        if op in (spirv.FALSE, spirv.SPEC_FALSE, spirv.NULL):
            return 0
        return self._compute(result, operands[0], operands[1:]) if op == spirv.SPEC_OP else None

    def _compute(self, result: int, op: int, operands: Sequence[int]) -> int | None:
        """None where the result is unknown, which only matters if a size depends on it."""
        try:
            if op == _COMPOSITE_EXTRACT:
                part = operands[0]
                for index in operands[1:]:
                    composite = self._module.constants[part]
                    if composite[0] not in (spirv.COMPOSITE, spirv.SPEC_COMPOSITE):
                        return None
                    part = composite[2 + index]
                return None if part in self._undefined else self._bits[part]
            if not self._undefined.isdisjoint(operands):
                return None
            if op in _SIGNED:
                return _SIGNED[op](*map(self._signed, operands))
            return _UNSIGNED[op](*(self._bits[each] for each in operands))
        except ZeroDivisionError:
            self._undefined.add(result)
            return 0
        except (LookupError, TypeError):
            return None

    def _width(self, result: int) -> int:
        kind = self._module.types[self._module.constants[result][1]]
        return 1 if kind[0] == spirv.BOOL else kind[1]

    def _signed(self, result: int) -> int:
        bits, width = self._bits[result], self._width(result)
        return bits - (bits >> width - 1 << width)
