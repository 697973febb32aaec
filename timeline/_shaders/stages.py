"""The shaders of one pipeline: checking them, and making their modules."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack

from .._basics.errors import SetupError, UsageValueError, wrong_type
from .._driver.binding import NULL, ffi, vk
from .._spirv.reflection import SAMPLER, Binding, Shader
from .._submit.logical import LogicalDevice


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
    for what, alternatives in (need for each in shaders for need in each.needs):
        if (logical.features | logical.extensions).isdisjoint(alternatives):
            raise SetupError(f"the shader needs {what}, {_how_to_get(logical, alternatives)}")
    _check_samples_agree(shaders)


def _check_samples_agree(shaders: Sequence[Shader]) -> None:
    """No image could serve two stages that disagree on whether it has several samples."""
    first: dict[tuple[int, int], Binding] = {}
    for new in (each for shader in shaders for each in shader.bindings if each.type != SAMPLER):
        old = first.setdefault(new[:2], new)
        if old.multisampled != new.multisampled:
            raise UsageValueError(
                f"{old.name!r} and {new.name!r} are both binding {new.binding} of set {new.set}, "
                "but only one of them has several samples: give each its own binding"
            )


def _how_to_get(logical: LogicalDevice, alternatives: Sequence[str]) -> str:
    offered = logical.gpu.features() | logical.gpu.extensions()
    for name in alternatives:
        if name in offered:
            argument = "extensions" if name.startswith("VK_") else "features"
            return (
                f"which is off: make the device with Device({argument}=[{name!r}]), "
                "or enable it and list it in Device.adopt"
            )
    return f"and {logical.gpu.name} lacks {' and '.join(alternatives)}"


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
    code = ffi.from_buffer("uint32_t[]", words)
    module = table.make("ShaderModule", NULL, 0, len(shader.code), code)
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
