"""The features, extensions and properties that a device must have for a shader."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._driver import registry
from . import spirv
from .accesses import Accesses
from .constants import Constants

Need = tuple[str, Sequence[str]]  # what has the need, and its alternatives as in `registry`
UNLISTED = "unlisted"  # the alternative for what the registry lacks, which no device has

_OF_STAGES = {spirv.TASK: "taskShader", spirv.MESH: "meshShader"}
_ATOMIC_PLACES = {spirv.UNIFORM_CONSTANT: "Image", spirv.WORKGROUP: "Shared"}
_ATOMIC_KINDS = {5614: "AtomicMinMax", 5615: "AtomicMinMax", 6035: "AtomicAdd"}  # by opcode
_SUBGROUP_CAPABILITIES = range(61, 69)
_DEVICE_SCOPE = 1


def needs_of(
    module: spirv.Module, point: spirv.EntryPoint, accesses: Accesses, constants: Constants
) -> Iterator[Need]:
    """The narrow needs come first. Any feature for atomics meets their capability, for example,
    but only the feature for the right kind of memory makes the shader valid."""
    for op, kind, variable in sorted(accesses.atomics):
        scalar, width = module.types[kind][:2]
        place = _ATOMIC_PLACES.get(module.variables[variable][0] if variable else -1, "Buffer")
        numbers = "Float" if scalar == spirv.FLOAT else "Int"
        feature = f"shader{place}{numbers}{width}{_ATOMIC_KINDS.get(op, 'Atomics')}"
        if feature in registry.HOMES:
            yield f"an atomic on {module.names.get(variable) or 'a buffer'}", (feature,)
    for scope in map(constants.value, accesses.clocks):
        yield "its clock", (f"shader{'Device' if scope == _DEVICE_SCOPE else 'Subgroup'}Clock",)
    if point.stage in _OF_STAGES:
        yield "its stage", (_OF_STAGES[point.stage],)
    if any(mode == spirv.LOCAL_SIZE_ID for _, mode in module.modes):
        yield "LocalSizeId", ("maintenance4",)
    for number in module.capabilities:
        unknown = [f"capability {number}", UNLISTED]
        name, *alternatives = registry.CAPABILITIES.get(str(number), unknown)
        yield name, tuple(alternatives)
        if number in _SUBGROUP_CAPABILITIES and len(module.entry_points) == 1:
            yield f"{name} in its stage", (f"subgroupSupportedStages&{point.stage}",)
    for name in module.extensions:
        yield name, tuple(registry.SPIRV_EXTENSIONS.get(name, [UNLISTED]))
