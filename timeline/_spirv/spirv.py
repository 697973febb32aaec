"""Splits a SPIR-V module into its declarations, and checks its structure on the way.

A driver trusts the module, so whatever is cheap to check is checked here. This is no validator:
the instructions inside a function are only stepped over. `accesses.py` reads some of those.
"""

from __future__ import annotations

import contextlib
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._basics.errors import UsageValueError

MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")

# Opcodes.
NAME, MEMBER_NAME, EXTENSION, MEMORY_MODEL, ENTRY_POINT, CAPABILITY = 5, 6, 10, 14, 15, 17
BOOL, INT, FLOAT, VECTOR, MATRIX, IMAGE, SAMPLER, SAMPLED_IMAGE = range(20, 28)
ARRAY, RUNTIME_ARRAY, STRUCT, POINTER, FORWARD_POINTER = 28, 29, 30, 32, 39
TRUE, FALSE, CONSTANT, COMPOSITE, NULL = 41, 42, 43, 44, 46
SPEC_TRUE, SPEC_FALSE, SPEC_CONSTANT, SPEC_COMPOSITE, SPEC_OP = range(48, 53)
FUNCTION, FUNCTION_END, FUNCTION_CALL, VARIABLE = 54, 56, 57, 59
DECORATE, MEMBER_DECORATE, ACCELERATION_STRUCTURE = 71, 72, 5341
_EXECUTION_MODES = (16, 331)
_DECORATION_GROUPS = (73, 74, 75)
_UNTYPED_VARIABLE = 4418
_DECORATE_STRING = (5632, 5633)
_TYPES = {*range(19, 39), ACCELERATION_STRUCTURE}
_CONSTANTS = {*range(TRUE, NULL + 1), *range(SPEC_TRUE, SPEC_OP + 1)}
_OTHER_RESULTS = {1: 1, 7: 0, 11: 0, 12: 1}  # undefined values, strings, extended instructions
_BETWEEN_FUNCTIONS = (8, 12, 317, 4433)  # debug information

# Decorations.
SPEC_ID, BUFFER_BLOCK, ROW_MAJOR, ARRAY_STRIDE, MATRIX_STRIDE = 1, 3, 4, 6, 7
BUILT_IN, NON_WRITABLE, LOCATION, COMPONENT, BINDING, SET, OFFSET = 11, 24, 30, 31, 33, 34, 35
INDEX = 32
_WITH_VALUE = SPEC_ID, ARRAY_STRIDE, MATRIX_STRIDE, BUILT_IN, *range(LOCATION, OFFSET + 1)

UNIFORM_CONSTANT, INPUT, UNIFORM, OUTPUT, WORKGROUP = range(5)  # storage classes
LOCAL_SIZE, LOCAL_SIZE_ID = 17, 38  # execution modes
VERTEX, TESSELLATION_CONTROL, TESSELLATION_EVALUATION, GEOMETRY = 0x1, 0x2, 0x4, 0x8
FRAGMENT, COMPUTE, TASK, MESH = 0x10, 0x20, 0x40, 0x80  # these and the above: VK_SHADER_STAGE_*_BIT
TESSELLATION = TESSELLATION_CONTROL | TESSELLATION_EVALUATION

_MAX_BOUND = 0x3FFFFF  # SPIR-V's universal limit
_MAX_NESTING = 100  # of types, which are measured by recursion

STAGES = {  # by execution model: the VkShaderStageFlagBits, and the stage's name
    0: (VERTEX, "vertex"),
    1: (TESSELLATION_CONTROL, "tessellation control"),
    2: (TESSELLATION_EVALUATION, "tessellation evaluation"),
    3: (GEOMETRY, "geometry"),
    4: (FRAGMENT, "fragment"),
    5: (COMPUTE, "compute"),
    **dict.fromkeys((5267, 5364), (TASK, "task")),
    **dict.fromkeys((5268, 5365), (MESH, "mesh")),
    5313: (0x100, "ray generation"),
    5314: (0x1000, "intersection"),
    5315: (0x200, "any hit"),
    5316: (0x400, "closest hit"),
    5317: (0x800, "miss"),
    5318: (0x2000, "callable"),
}
STAGE_NAMES = dict(STAGES.values())


class EntryPoint(NamedTuple):
    name: str
    stage: int
    function: int
    interface: Sequence[int]
    at: int  # the index of its instruction's first word


def invalid(reason: str) -> UsageValueError:
    return UsageValueError(f"the shader is not valid SPIR-V: {reason}")


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Any operand can be missing and any id can be wrong, so the look-ups share one check."""
    try:
        yield
    except UsageValueError:
        raise
    except (LookupError, ValueError) as error:
        raise invalid("an instruction lacks an operand, or has a wrong id or number") from error


def _words(code: bytes) -> array[int]:
    if code[:4] not in MAGIC:
        raise UsageValueError(
            "the shader is not SPIR-V, since it does not start with the magic number: "
            "compile it first, for example with timeline.glsl(source, stage)"
        )
    if len(code) % 4 or len(code) < 20:
        raise invalid(f"it is cut short, at {len(code)} bytes")
    words = array("I", code)
    if words[0] != 0x07230203:
        words.byteswap()
    if words[1] not in range(0x10000, 0x10700, 0x100):
        raise invalid(f"its version is {words[1]:#x}, and Vulkan takes 1.0 to 1.6")
    if words[3] > _MAX_BOUND or words[4]:
        raise invalid(f"its header states {words[3]} ids and the schema {words[4]}")
    return words


def _string(words: Sequence[int]) -> tuple[str, int]:
    """The string that `words` start with, and the number of words that it takes."""
    text = bytearray()
    for count, word in enumerate(words, 1):
        text += word.to_bytes(4, "little")
        if word < 1 << 24:
            return text.partition(b"\0")[0].decode(errors="replace"), count
    raise invalid("a string has no end")


class Module:
    """What a module declares. Types, constants and variables are in its order. Immutable."""

    def __init__(self, code: bytes) -> None:
        self.words = _words(code)
        self.capabilities: list[int] = []
        self.extensions: list[str] = []
        self.entry_points: list[EntryPoint] = []
        self.modes: dict[tuple[int, int], Sequence[int]] = {}  # by function and mode
        self.names: dict[int, str] = {}
        self.member_names: dict[tuple[int, int], str] = {}  # by struct and index
        self.decorations: dict[tuple[int, int], int] = {}  # by id and decoration
        self.member_decorations: dict[tuple[int, int, int], int] = {}  # by id, member, decoration
        self.read_only_members: Counter[int] = Counter()  # by struct
        self.binding_positions: dict[int, int] = {}
        self.types: dict[int, tuple[int, ...]] = {}  # the opcode, then the operands
        self.constants: dict[int, tuple[int, ...]] = {}  # the opcode, the type, then the operands
        self.variables: dict[int, tuple[int, int]] = {}  # the storage class, and the type held
        self.initialized: set[int] = set()  # the variables that start with a value
        self.functions: dict[int, int] = {}  # the index of the first word
        self._ids: set[int] = set()
        self._nesting: dict[int, int] = {}
        self._memory_models = 0
        with reading():
            start = self._read_declarations()
            self._check_complete(start, self._read_functions(start))

    def _read_declarations(self) -> int:
        """Reads up to the first function, and returns the index of its first word."""
        words, at = self.words, 5
        while at < len(words) and (op := words[at] & 0xFFFF) != FUNCTION:
            stop = at + (words[at] >> 16)
            if not at < stop <= len(words):
                raise invalid(f"the instruction at word {at} is cut short")
            self._declare(op, words[at + 1 : stop], at)
            at = stop
        return at

    def _declare(self, op: int, operands: Sequence[int], at: int) -> None:
        if op == DECORATE:
            target, decoration = operands[:2]
            self.decorations[target, decoration] = operands[2] if decoration in _WITH_VALUE else 0
            if decoration == BINDING and self.binding_positions.setdefault(target, at + 3) < at:
                raise invalid(f"id {target} has two bindings")
        elif op == MEMBER_DECORATE:
            target, member, decoration = operands[:3]
            value = operands[3] if decoration in _WITH_VALUE else 0
            key = (target, member, decoration)
            if decoration == NON_WRITABLE and key not in self.member_decorations:
                self.read_only_members[target] += 1
            self.member_decorations[key] = value
        elif op == NAME:
            self.names.setdefault(operands[0], _string(operands[1:])[0])  # aliases come later
        elif op == MEMBER_NAME:
            self.member_names[operands[0], operands[1]] = _string(operands[2:])[0]
        elif op in _TYPES:
            self._declare_type(op, operands[0], operands[1:])
        elif op in _CONSTANTS:
            if operands[0] in self.types:  # a later extension may have brought the type
                self.constants[operands[1]] = (op, operands[0], *operands[2:])
            self._define(operands[1])
        elif op == VARIABLE:
            kind, storage, held = self.types[operands[0]]
            if kind != POINTER or storage != operands[2]:
                raise invalid(f"the type of variable {operands[1]} is no pointer to its storage")
            self._define(operands[1])
            self.variables[operands[1]] = (storage, held)
            self.initialized.update(operands[1:2] if len(operands) > 3 else ())
        elif op in _OTHER_RESULTS:
            self._define(operands[_OTHER_RESULTS[op]])
        elif op == FORWARD_POINTER:
            self._nesting.setdefault(operands[0], 0)
        elif op == CAPABILITY:
            self.capabilities.append(operands[0])
        elif op == EXTENSION:
            self.extensions.append(_string(operands)[0])
        elif op == MEMORY_MODEL:
            self._memory_models += 1
        elif op == ENTRY_POINT:
            if operands[0] not in STAGES:
                raise invalid(f"Vulkan has no stage for the execution model {operands[0]}")
            name, count = _string(operands[2:])
            stage, interface = STAGES[operands[0]][0], operands[2 + count :]
            self.entry_points.append(EntryPoint(name, stage, operands[1], interface, at))
        elif op in _EXECUTION_MODES:
            self.modes[operands[0], operands[1]] = operands[2:]
        elif op in _DECORATION_GROUPS:
            raise UsageValueError(
                "the shader has decoration groups, which are deprecated: "
                "remove them with spirv-opt --flatten-decorations"
            )
        elif op == _UNTYPED_VARIABLE:
            raise UsageValueError(
                "the shader has untyped variables, as descriptor heaps do, so it does not "
                "state its bindings: make its pipeline with raw Vulkan"
            )
        elif op > 4096 and operands and op not in _DECORATE_STRING:
            self._nesting.setdefault(operands[0], 0)  # it may be an extension's type

    def _define(self, result: int) -> None:
        if not 0 < result < self.words[3] or result in self._ids:
            raise invalid(f"id {result} is out of range, or is defined twice")
        self._ids.add(result)

    def _declare_type(self, op: int, result: int, operands: Sequence[int]) -> None:
        """A type's parts come before the type, so only a pointer can close a cycle."""
        self._define(result)
        parts: Sequence[int] = ()
        if op == STRUCT:
            parts = operands
        elif op in (VECTOR, MATRIX, IMAGE, SAMPLED_IMAGE, ARRAY, RUNTIME_ARRAY):
            parts = (operands[0],)
        if op != POINTER and result in self._nesting:
            raise invalid(f"type {result} is used before it is defined")
        for part in (operands[1],) if op == POINTER else parts:
            if part not in self._nesting:
                raise invalid(f"type {result} is made of {part}, which is no earlier type")
        if op in (INT, FLOAT) and operands[0] not in (8, 16, 32, 64):
            raise invalid(f"type {result} is a number of {operands[0]} bits")
        if op in (VECTOR, MATRIX) and not 2 <= operands[1] <= 4:
            raise invalid(f"type {result} has {operands[1]} components or columns")
        nesting = 1 + max((self._nesting[part] for part in parts), default=0)
        if nesting > _MAX_NESTING:
            raise invalid(f"type {result} is nested too deeply")
        self._nesting[result] = nesting
        self.types[result] = (op, *operands)

    def _read_functions(self, at: int) -> set[int]:
        """Finds the functions, and returns the ids that they call."""
        words, end = self.words, len(self.words)
        called = set()
        inside = False
        while at < end:
            word = words[at]
            op, stop = word & 0xFFFF, at + (word >> 16)
            if not at < stop <= end:
                raise invalid(f"the instruction at word {at} is cut short")
            if not inside:
                if op == FUNCTION and stop == at + 5:
                    self._define(words[at + 2])
                    self.functions[words[at + 2]] = at
                    inside = True
                elif op not in _BETWEEN_FUNCTIONS:
                    raise invalid(f"the instruction at word {at} is outside any function")
            elif op == FUNCTION_END:
                inside = False
            elif op == FUNCTION_CALL:
                called.add(words[at:stop][3])
            elif op == FUNCTION:
                break
            at = stop
        if inside:
            raise invalid("a function is cut short")
        return called

    def _check_complete(self, start: int, called: set[int]) -> None:
        """A module has no length or end mark: only an id that is never defined shows a cut."""
        if not self.entry_points or not self.functions:
            raise invalid("it has no entry point or no function, so it may be cut short")
        if self._memory_models != 1 or not self.capabilities:
            raise invalid("it must state its capabilities and one memory model")
        called.update(entry.function for entry in self.entry_points)
        missing = called - self.functions.keys()
        missing |= self.binding_positions.keys() - self.variables.keys()
        for entry in self.entry_points:
            missing.update(each for each in entry.interface if each not in self.variables)
        # Any other id with a name is local to a function, and appears there unless it was cut off.
        missing |= (self.names.keys() - self._ids - self._nesting.keys()).difference(
            self.words[start:]
        )
        if missing:
            raise invalid(f"id {min(missing)} is never defined, so the module may be cut short")
