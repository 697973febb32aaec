"""The shaders of one pipeline: checking them, and making their modules."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import combinations
from operator import attrgetter

from .._basics.arguments import integer
from .._basics.errors import UsageValueError, wrong_type
from .._driver.binding import NULL, ffi, vk
from .._spirv.reflection import SAMPLER, Shader
from .._spirv.spirv import VERTEX
from .._submit.logical import LogicalDevice
from .needs import check_needs

_VIEW_INDEX = 4440  # a built-in
_type_of = attrgetter("number", "width", "rate")


def checked_constants(constants: object) -> Mapping[int | str, object]:
    if constants is not None and not isinstance(constants, Mapping):
        raise wrong_type("constants", "a dict from names or ids to values", constants)
    return constants or {}


def check_shaders(
    logical: LogicalDevice, shaders: Sequence[Shader], constants: Iterable[int | str]
) -> None:
    known = {number: name for each in shaders for number, (name, _) in each.constants.items()}
    for key in constants:
        if key not in known and key not in known.values():
            found = ", ".join(f"{number} {name!r}" for number, name in sorted(known.items()))
            raise UsageValueError(f"the shader has no constant {key!r}; it has {found or 'none'}")
    check_needs(logical, "the shader", (need for each in shaders for need in each.needs))
    if readers := [each for each in shaders if _VIEW_INDEX in each.built_in_inputs]:
        raise UsageValueError(
            f"{readers[0]} reads gl_ViewIndex, but a pipeline has one view, and would draw one "
            "layer: draw an instance for each layer, and write gl_Layer"
        )
    for first, second in combinations(shaders, 2):
        _check_images_agree(first, second)


def _check_images_agree(first: Shader, second: Shader) -> None:
    """Two stages that take one binding for different kinds of image have no image in common. An
    array may hold several kinds, but not both images with one sample and images with several."""
    known = {each[:2]: each for each in first.bindings if each.type != SAMPLER}
    for new in (each for each in second.bindings if each.type != SAMPLER):
        old = known.get(new[:2], new)
        differs = old.multisampled != new.multisampled
        if old.stages and new.stages and not (old.is_array or new.is_array):
            differs |= old.view_type != new.view_type and min(old.view_type, new.view_type) >= 0
            differs |= len({old.number, new.number} - {""}) > 1
            differs |= len({old.format, new.format} - {0}) > 1
        if differs:
            raise UsageValueError(
                f"{old.name!r} of {first} and {new.name!r} of {second} are both binding "
                f"{new.binding} of set {new.set}, but differ in their dimensions, numbers or "
                "samples: give each its own binding"
            )


def check_interface(logical: LogicalDevice, before: Shader, after: Shader) -> None:
    """Stages match by location and component, and not by name."""
    outputs = {place: each for each in before.outputs for place in each.places}
    limit = "maxVertexOutputComponents" if before.stage == VERTEX else "maxFragmentInputComponents"
    for (at, _), each in outputs.items():
        integer(f"the location of {each.name!r}", at, 0, getattr(logical.limits, limit) // 4 - 1)
    for wanted in after.inputs:
        for found in map(outputs.get, wanted.places):
            if found is None or _type_of(found) != _type_of(wanted):
                there = outputs.get(wanted.places[0], "no output")
                raise UsageValueError(
                    f"{after} takes {wanted}, but {before} has {there} there: "
                    "give the input and its output one location and one type"
                )
            if wanted.used and not (found.used or after.constants):  # those may turn the read off
                raise UsageValueError(
                    f"{after} reads {wanted}, but {before} never writes {found.name!r}: assign it"
                )


def stage_fields(
    logical: LogicalDevice, shader: Shader, numbers: dict[tuple[int, int], int], stack: ExitStack
) -> tuple[object, ...]:
    """A `VkPipelineShaderStageCreateInfo` that holds until `stack` is closed.

    `numbers` has the binding number that the set layouts have given to each binding.
    """
    words, table = array("I", shader.code), logical.table
    for binding in shader.bindings:
        for position in binding.positions:
            words[position] = numbers[binding[:2]]
    # Vulkan counts whatever the entry point lists as used, and glslang lists all that is declared.
    at, listed = shader.point.at, shader.point.interface
    stop, used = at + (words[at] >> 16), array("I", (v for v in listed if v not in shader.unused))
    words[stop - len(listed) : stop] = used
    words[at] -= (len(listed) - len(used)) << 16  # the instruction's length
    code = ffi.from_buffer("uint32_t[]", words)
    module = table.make("ShaderModule", NULL, 0, 4 * len(words), code)
    stack.callback(table.vkDestroyShaderModule, table.handle, module, NULL)
    entries, data = [], b""
    for number, value in shader.values.items():
        entries.append((number, len(data), len(value)))
        data += value
    kept = ffi.new("VkSpecializationMapEntry[]", entries), ffi.new("char[]", data)
    values = ffi.new("VkSpecializationInfo*", (len(entries), kept[0], len(data), kept[1]))
    name = ffi.new("char[]", shader.entry.encode())
    stack.callback([kept, values, name].clear)
    kind = vk.VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO
    return kind, NULL, 0, shader.stage, module, name, values if entries else NULL


def default_name(given: object) -> str | None:
    """A shader from a file gives its name to the pipeline."""
    if isinstance(given, (str, os.PathLike)):
        return os.path.basename(given).removesuffix(".spv")
    return None
