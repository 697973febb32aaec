"""What a pipeline has to know about a shader, read from its SPIR-V."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .._basics.errors import UsageValueError, wrong_type
from . import spirv
from .accesses import Accesses
from .constants import Constants
from .glsl import glsl, stage_of
from .interface import Interface, Vector
from .needs import Need, needs_of
from .sizes import Layout, Scalar, number
from .spirv import EntryPoint

T = TypeVar("T")

# VkDescriptorType
SAMPLER, COMBINED_IMAGE_SAMPLER, SAMPLED_IMAGE, STORAGE_IMAGE = range(4)
UNIFORM_TEXEL_BUFFER, STORAGE_TEXEL_BUFFER, UNIFORM_BUFFER, STORAGE_BUFFER = range(4, 8)
INPUT_ATTACHMENT, ACCELERATION_STRUCTURE = 10, 1000150000

_PUSH_CONSTANT, _STORAGE = 9, 12  # storage classes
_DIM_BUFFER, _DIM_SUBPASS = 5, 6
_WORKGROUP_SIZE = 25  # a built-in
_ADDRESSES = 5347  # the capability PhysicalStorageBufferAddresses
_PASSTHROUGH = 5251  # the capability of a geometry shader whose inputs are outputs too
_SHARED_BLOCKS = 4428  # the capability WorkgroupMemoryExplicitLayoutKHR, whose blocks overlap
_BEFORE_RASTERISATION, _WITH_GROUPS = 0xF, 0xE0  # stages
_MAX_SET, _MAX_COUNT = 255, 2**24
# VkImageViewType, by SPIR-V's Dim and Arrayed.
_VIEW_TYPES = {(0, 0): 0, (1, 0): 1, (2, 0): 2, (3, 0): 3, (0, 1): 4, (1, 1): 5, (3, 1): 6}
_VIEW_TYPES |= {(_DIM_BUFFER, 0): -1, (_DIM_SUBPASS, 0): 1, (_DIM_SUBPASS, 1): 5}
_FORMATS = (  # VkFormat, by SPIR-V's Image Format
    *(0, 109, 97, 100, 37, 38, 103, 83, 122, 76, 91, 64, 77, 16, 70, 9, 92, 78, 17, 71, 10),
    *(108, 96, 42, 99, 102, 82, 21, 75, 14),  # signed integers
    *(107, 95, 41, 98, 68, 101, 81, 20, 74, 13, 110, 111),
)


class Binding(NamedTuple):
    set: int
    binding: int
    name: str
    type: int  # a VkDescriptorType
    count: int  # type: ignore[assignment]  # 0 for an array without a size
    is_array: bool
    written: bool  # unless the SPIR-V says that it cannot be
    size: int = 0  # of a buffer, up to any array without a size
    view_type: int = -1  # a VkImageViewType, unless aliases disagree
    multisampled: bool = False
    accesses: int = 0  # what the code does with an image or a sampler: see `accesses.py`
    number: str = ""  # "float", "int" or "uint", unless aliases disagree
    format: int = 0  # the VkFormat that a storage image or storage texel buffer declares
    positions: tuple[int, ...] = ()  # the indices of the words that hold `binding`
    stages: int = 0  # those whose code uses it


# A texture's set and binding, those of a separate sampler, and what the code does with the two.
Pair = tuple[tuple[int, int], tuple[int, int], int]


class Shader(NamedTuple):
    code: bytes  # in the host's byte order
    point: EntryPoint
    unused: set[int]  # the variables of bindings that the code does not use
    entry: str
    stage: int
    bindings: tuple[Binding, ...]  # sorted by set and binding
    push_size: int
    push_name: str
    push_scalars: Sequence[Scalar]
    constants: dict[int, tuple[str, str]]  # by constant_id: the name and the `struct` code
    values: dict[int, bytes]  # by constant_id: those that were given, packed for Vulkan
    local_size: tuple[int, int, int]  # (1, 1, 1) in a stage without groups
    shared_size: int  # the bytes of shared memory, less any padding
    inputs: tuple[Vector, ...]  # sorted by location
    outputs: tuple[Vector, ...]
    built_in_inputs: set[int]  # those that the code uses
    built_in_outputs: set[int]
    modes: set[int]  # its execution modes
    pairs: tuple[Pair, ...]
    uses_addresses: bool
    needs: tuple[Need, ...]

    def __str__(self) -> str:
        return f"the {spirv.STAGE_NAMES[self.stage]} shader"


def load(
    shader: bytes | bytearray | memoryview | str | os.PathLike[str], stage: str | None = None
) -> bytes:
    """The SPIR-V of a shader that is given as bytes, or as the path of SPIR-V or of GLSL.

    `stage` is that of a `.glsl` file whose name gives none.
    """
    from pathlib import Path  # late, as it is slow to load

    if not isinstance(shader, str | os.PathLike):
        try:
            return memoryview(shader).tobytes()
        except TypeError:
            raise wrong_type("a shader", "SPIR-V as bytes, or a path", shader) from None
    try:
        with open(path := Path(shader), "rb") as file:
            if (start := file.read(4)) in spirv.MAGIC:
                return start + file.read()
    except (OSError, ValueError) as error:
        if isinstance(shader, str) and any(mark in shader for mark in ("\n", "{", "#version")):
            raise UsageValueError(
                "a str is the path of a shader's file: "
                "compile source text with timeline.glsl(source, stage)"
            ) from None
        raise UsageValueError(f"the shader cannot be read: {error}") from error
    is_glsl = stage_of(path.name) or path.suffix == ".glsl"
    return glsl(path, stage_of(path.name) or stage) if is_glsl else start


@functools.lru_cache(maxsize=16)
def _module(code: bytes) -> spirv.Module:
    """A module is read for its entry points, then for each stage, and for each of its pipelines."""
    return spirv.Module(code)


def entry_points(code: bytes) -> list[tuple[str, int]]:
    """The name and stage of each entry point."""
    return [(each.name, each.stage) for each in _module(code).entry_points]


def reflect(
    code: bytes, entry: str | None, stage: int | None, constants: Mapping[int | str, object]
) -> Shader:
    """Reads the one entry point that fits. Constants that the shader lacks are ignored."""
    module = _module(code)
    point = _choose(module.entry_points, entry, stage)
    with spirv.reading():
        values = Constants(module, constants)
        layout = Layout(module, values)
        accesses = Accesses(module, point)
        variables = list(module.variables)
        if len(module.entry_points) > 1:
            # Before SPIR-V 1.4, the interface has only the inputs and the outputs.
            listed = point.interface if module.words[1] >= 0x10400 else accesses.used
            variables = sorted(set(listed).intersection(variables))
        by_variable = _bindings(module, layout, variables, point.stage, accesses)
        bindings = merged(by_variable.values())
        push_size, push_name, block = _push_constants(module, layout, variables)
        interface = Interface(module, layout, point, accesses)
        inputs = interface.vectors(spirv.INPUT)
        passed = tuple(each._replace(used=True) for each in inputs)
        return Shader(
            code=module.words.tobytes(),
            point=point,
            unused=by_variable.keys() - accesses.used,
            entry=point.name,
            stage=point.stage,
            bindings=bindings,
            push_size=push_size,
            push_name=push_name,
            push_scalars=layout.scalars(block) if push_size else (),
            constants=values.declared,
            values=values.packed,
            local_size=_local_size(module, values, point),
            shared_size=_shared_size(module, layout, variables),
            inputs=inputs,
            outputs=interface.vectors(spirv.OUTPUT)
            + (passed if _PASSTHROUGH in module.capabilities else ()),
            built_in_inputs=interface.built_ins(spirv.INPUT),
            built_in_outputs=interface.built_ins(spirv.OUTPUT),
            modes={mode for function, mode in module.modes if function == point.function},
            pairs=tuple(_pairs(accesses, by_variable)),
            uses_addresses=_ADDRESSES in module.capabilities
            or any(each.type == ACCELERATION_STRUCTURE for each in bindings),
            needs=(*needs_of(module, point, accesses, values), *_stores(point.stage, bindings)),
        )


def _choose(points: list[EntryPoint], entry: str | None, stage: int | None) -> EntryPoint:
    fitting = [p for p in points if entry in (None, p.name) and stage in (None, p.stage)]
    if len(fitting) == 1:
        return fitting[0]
    stages = spirv.STAGE_NAMES
    kind = "" if stage is None else f"{stages.get(stage, stage)} "
    named = "" if entry is None else f" named {entry!r}"
    listed = ", ".join(f"{p.name!r} ({stages[p.stage]})" for p in points)
    if fitting:
        raise UsageValueError(
            f"the shader has several {kind}entry points{named}: choose one of {listed}"
        )
    raise UsageValueError(f"the shader has no {kind}entry point{named}: it has {listed}")


def _name(module: spirv.Module, variable: int, block: int) -> str:
    return module.names.get(variable) or module.names.get(block, "")


def _bindings(
    module: spirv.Module, layout: Layout, variables: list[int], stage: int, accesses: Accesses
) -> dict[int, Binding]:
    return {
        each: _binding(module, layout, each)._replace(
            accesses=accesses.of(each), stages=stage * (each in accesses.used)
        )
        for each in variables
        if module.variables[each][0] in (spirv.UNIFORM_CONSTANT, spirv.UNIFORM, _STORAGE)
    }


def _pairs(accesses: Accesses, bindings: dict[int, Binding]) -> Iterator[Pair]:
    for origin, bits in accesses.images.items():
        if len(origin) == 2 and bindings.keys() >= set(origin):
            texture, sampler = (bindings[each][:2] for each in origin)
            if texture != sampler:
                yield texture, sampler, bits


def merged(bindings: Iterable[Binding]) -> tuple[Binding, ...]:
    """Each binding once, in order, with all that any variable of any stage does with it."""
    aliases: dict[tuple[int, int], list[Binding]] = {}
    for binding in bindings:
        aliases.setdefault(binding[:2], []).append(binding)
    return tuple(_merge(aliases[key]) for key in sorted(aliases))


def _binding(module: spirv.Module, layout: Layout, variable: int) -> Binding:
    storage, held = module.variables[variable]
    element, count = layout.elements(held)
    name = _name(module, variable, element)
    if variable not in module.binding_positions:
        raise UsageValueError(
            f"the shader's variable {name or variable!r} has no binding: "
            "give it one, as with layout(binding = 0)"
        )
    set_number = module.decorations.get((variable, spirv.SET), 0)
    binding = module.decorations[variable, spirv.BINDING]
    name = name or f"binding {binding} of set {set_number}"
    if set_number > _MAX_SET or count > _MAX_COUNT:
        raise UsageValueError(
            f"the shader's {name!r} is in set {set_number} and has {count} descriptors: "
            f"the limits are {_MAX_SET} and {_MAX_COUNT}"
        )
    written = (variable, spirv.NON_WRITABLE) not in module.decorations
    fields: dict[str, Any] = {}
    if storage == spirv.UNIFORM_CONSTANT:
        kind, fields = _opaque(module, element)
    else:
        is_storage = storage == _STORAGE or (element, spirv.BUFFER_BLOCK) in module.decorations
        kind = STORAGE_BUFFER if is_storage else UNIFORM_BUFFER
        fields["size"] = layout.size(element)
        written &= module.read_only_members[element] < len(module.types[element]) - 1
    written &= kind in (STORAGE_IMAGE, STORAGE_TEXEL_BUFFER, STORAGE_BUFFER)
    fields["positions"] = (module.binding_positions[variable],)
    return Binding(set_number, binding, name, kind, count, element != held, written, **fields)


def _opaque(module: spirv.Module, element: int) -> tuple[int, dict[str, Any]]:
    """The descriptor type of anything but a block, and what an image's type says."""
    declared = module.types[element]
    if declared[0] == spirv.SAMPLER:
        return SAMPLER, {}
    if declared[0] == spirv.ACCELERATION_STRUCTURE:
        return ACCELERATION_STRUCTURE, {}
    combined = declared[0] == spirv.SAMPLED_IMAGE
    image = module.types[declared[1]] if combined else declared
    if image[0] != spirv.IMAGE:
        raise spirv.invalid(f"type {element} is a uniform outside a block, but is no descriptor")
    scalar, dim, _, arrayed, multisampled, sampled, format = image[1:8]
    if dim == _DIM_SUBPASS:
        kind = INPUT_ATTACHMENT
    elif dim == _DIM_BUFFER:
        kind = STORAGE_TEXEL_BUFFER if sampled == 2 else UNIFORM_TEXEL_BUFFER
    elif combined:
        kind = COMBINED_IMAGE_SAMPLER
    else:
        kind = STORAGE_IMAGE if sampled == 2 else SAMPLED_IMAGE
    return kind, {
        "view_type": _VIEW_TYPES[dim, arrayed],
        "multisampled": bool(multisampled),
        "number": number(module.types[scalar]),
        "format": _FORMATS[format] if sampled == 2 else 0,
    }


def _agreed(values: set[T], otherwise: T) -> T:
    return values.pop() if len(values) == 1 else otherwise


def _any_bits(values: Iterable[int]) -> int:
    return functools.reduce(operator.or_, values)


def _merge(aliases: list[Binding]) -> Binding:
    """The one descriptor binding that serves all the variables which name it."""
    first = aliases[0]
    if len(aliases) == 1:
        return first
    kinds = {each.type for each in aliases}
    # HLSL gives a texture and its sampler one binding, and a combined descriptor serves both.
    if len(kinds) > 1 and not kinds <= {SAMPLER, COMBINED_IMAGE_SAMPLER, SAMPLED_IMAGE}:
        other = next(each for each in aliases if each.type != first.type)
        raise UsageValueError(
            f"the shader's {first.name!r} and {other.name!r} are different kinds of descriptor, "
            f"but share binding {first.binding} of set {first.set}: give each its own binding"
        )
    typed = [each for each in aliases if each.type != SAMPLER] or aliases
    counts = [each.count for each in aliases]
    return typed[0]._replace(
        type=_agreed(kinds, COMBINED_IMAGE_SAMPLER),
        count=max(counts) if all(counts) else 0,
        is_array=any(each.is_array for each in aliases),
        written=any(each.written for each in aliases),
        size=max(each.size for each in aliases),
        view_type=_agreed({each.view_type for each in typed}, -1),
        multisampled=all(each.multisampled for each in typed),
        accesses=_any_bits(each.accesses for each in aliases),
        number=_agreed({each.number for each in typed}, ""),
        format=_agreed({each.format for each in typed}, 0),
        positions=tuple(each.positions[0] for each in aliases),
        stages=_any_bits(each.stages for each in aliases),
    )


def _push_constants(
    module: spirv.Module, layout: Layout, variables: list[int]
) -> tuple[int, str, int]:
    blocks = [(0, "", 0)]
    for variable in variables:
        storage, block = module.variables[variable]
        if storage == _PUSH_CONSTANT:
            size = (layout.size(block) + 3) // 4 * 4
            blocks.append((size, _name(module, variable, block) or "push constants", block))
    return max(blocks)


def _shared_size(module: spirv.Module, layout: Layout, variables: list[int]) -> int:
    declared = (module.variables[variable] for variable in variables)
    sizes = [layout.packed_size(held) for storage, held in declared if storage == spirv.WORKGROUP]
    return max(sizes, default=0) if _SHARED_BLOCKS in module.capabilities else sum(sizes)


def _local_size(module: spirv.Module, values: Constants, point: EntryPoint) -> tuple[int, int, int]:
    if not point.stage & _WITH_GROUPS:
        return (1, 1, 1)
    ids = module.modes.get((point.function, spirv.LOCAL_SIZE_ID))
    for result, constant in module.constants.items():
        if module.decorations.get((result, spirv.BUILT_IN)) == _WORKGROUP_SIZE:
            ids = constant[2:]  # the built-in overrides the execution modes
    x, y, z = map(values.value, ids) if ids else module.modes[point.function, spirv.LOCAL_SIZE]
    if min(x, y, z) < 1:
        raise UsageValueError(f"the shader's local size is {(x, y, z)}: each must be at least 1")
    return (x, y, z)


def _stores(stage: int, bindings: Iterable[Binding]) -> Iterator[Need]:
    stages = "fragment" if stage == spirv.FRAGMENT else "vertexPipeline"
    for each in bindings:
        if each.written and stage & (_BEFORE_RASTERISATION | spirv.FRAGMENT):
            yield f"{each.name!r}, which is not read-only", (f"{stages}StoresAndAtomics",)
