"""Writes timeline/_driver/registry.json, for `make registry`.

The facts are those of Khronos's vk.xml, through LunarG's `vulkan-object`, which takes seconds to
load. The numbers of SPIR-V's capabilities come from Khronos's assembler `spirv-as`, whose path is
the one argument. `timeline/_driver/registry.py` says what each table means.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from vulkan_object import get_vulkan_object

OUTPUT = Path(__file__).parent.parent / "timeline/_driver/registry.json"
CORE = [f"VK_VERSION_1_{minor}" for minor in range(4)]  # the library asks for Vulkan 1.3
CORE_STRUCTS = [f"VkPhysicalDeviceVulkan1{minor}Features" for minor in (1, 2, 3)]
# The specification states these only in the valid usage of the feature structs.
IN_PROSE = {
    "robustBufferAccess2": ["robustBufferAccess"],
    "deviceGeneratedCommands": ["maintenance5"],  # which layer 1.4.341 asks for
    "variablePointers": ["variablePointersStorageBuffer"],
    "multiviewGeometryShader": ["multiview"],
    "multiviewTessellationShader": ["multiview"],
    "multiviewMeshShader": ["multiview"],
    "primitiveFragmentShadingRateMeshShader": ["primitiveFragmentShadingRate"],
    "rayTracingPipelineShaderGroupHandleCaptureReplayMixed": [
        "rayTracingPipelineShaderGroupHandleCaptureReplay"
    ],
    "sparseImageInt64Atomics": ["shaderImageInt64Atomics"],
    "sparseImageFloat32Atomics": ["shaderImageFloat32Atomics"],
    "sparseImageFloat32AtomicAdd": ["shaderImageFloat32AtomicAdd"],
    "sparseImageFloat32AtomicMinMax": ["shaderImageFloat32AtomicMinMax"],
}
# `vulkan-object` leaves out that these two lists have a stride. The numbers are sizes of structs.
STRIDED = {"vkCmdDrawMultiEXT": 8, "vkCmdDrawMultiIndexedEXT": 12}
# The enumerations of samplers and of a pipeline's state to which extensions add values.
ENUMS = "VkDynamicState", "VkFilter", "VkBorderColor", "VkBlendOp", "VkPolygonMode"
NOT_IN_SPIRV = "ClusterCullingShadingHUAWEI"  # a capability that only vk.xml has

vk = get_vulkan_object()


def preference(name):
    """Of two extensions for one thing, more layers and bindings know the EXT, which came first."""
    return ("EXT" not in name, "KHR" not in name, name)


def flags_of(struct):
    return [each.name for each in vk.structs[struct].members if each.type == "VkBool32"]


def feature_structs():
    types = {each.name: each.value for each in vk.enums["VkStructureType"].fields}
    first = vk.structs["VkPhysicalDeviceFeatures2"]
    found = [[types[first.sType], [], flags_of("VkPhysicalDeviceFeatures")]]
    found += [[types[vk.structs[name].sType], [], flags_of(name)] for name in CORE_STRUCTS]
    core = {name for _, _, names in found for name in names}
    for name in sorted(first.extendedBy, key=preference):
        struct = vk.structs[name]
        if struct.name == name and struct.extensions and not core.issuperset(flags_of(name)):
            found.append(
                [types[struct.sType], sorted(struct.extensions, key=preference), flags_of(name)]
            )
    for member in vk.structs["VkPhysicalDeviceVulkan14Features"].members:
        if extension := getattr(member.capabilityAlias, "name", None):
            found.append([0, [extension], [member.name]])
    return found


def in_core(name):
    return name in CORE or (name in vk.extensions and vk.extensions[name].promotedTo in CORE)


def ways(tokens):
    """Reads an expression in which `+` is "and" and `,` is "or". Returns the sets that meet it."""
    found = term(tokens)
    while tokens and (operator := tokens.pop(0)) != ")":
        other = term(tokens)
        found = found + other if operator == "," else [a | b for a in found for b in other]
    return found


def term(tokens):
    token = tokens.pop(0)
    if token == "(":
        return ways(tokens)
    if in_core(token) or "::" in token:
        return [set()]
    return [{token}] if token in vk.extensions else []


def dependencies():
    found = {}
    for name, extension in vk.extensions.items():
        if extension.device and extension.depends:
            options = ways(re.findall(r"[\w:]+|[(),+]", extension.depends))
            if options and all(options):
                found[name] = sorted({tuple(sorted(each)) for each in options})
    return found


def implied():
    found = dict(IN_PROSE)
    for member in (each for name in CORE_STRUCTS for each in vk.structs[name].members):
        if extension := getattr(member.capabilityAlias, "name", None):
            found.setdefault(extension, []).append(member.name)
    return found | {"VK_KHR_shader_draw_parameters": ["shaderDrawParameters"]}


def main_features():
    found = {}
    for name, extension in vk.extensions.items():
        needs = [each.field for each in extension.featureRequirement if not each.depends]
        if not in_core(name) and (certain := [each for each in needs if "," not in each]):
            found[name] = certain
    return found


def alternatives(enables):
    """None of them, if Vulkan 1.3 is enough."""
    flags = vk.bitmasks["VkSubgroupFeatureFlagBits"].flags
    bits = {name: each.value for each in flags for name in (each.name, *each.aliases)}
    if any(each.version in CORE for each in enables):
        return []
    found = [
        each.feature or each.extension or f"{each.member}&{bits.get(each.value, 1)}"
        for each in enables
        if not each.version
    ]
    return list(dict.fromkeys(found)) or [enables[0].version]


def number_of(capability):
    """Raises if `spirv-as` lacks the name: a capability left out would refuse valid shaders."""
    text = f"OpCapability {capability}".encode()
    module = subprocess.check_output([sys.argv[1], "-", "-o", "-"], input=text)
    return int.from_bytes(module[-4:], sys.byteorder)


def capabilities():
    found = {}
    for each in vk.spirv:
        if each.capability and each.name != NOT_IN_SPIRV:  # two names may have one number
            found.setdefault(number_of(each.name), (each.name, []))[1].extend(each.enable)
    return {number: [name, *alternatives(enables)] for number, (name, enables) in found.items()}


def enums(features):
    """A value needs the dynamic-state feature of its name, or its extension's main feature."""
    by_words, main, found = {name.lower(): name for name in features}, main_features(), {}
    for enum in ENUMS:
        for value in vk.enums[enum].fields:
            words = "".join(value.name.split("_")[3:-1]).lower()
            named = (f"extendeddynamicstate{n}{words}" for n in (2, 3))
            needs = [by_words[each] for each in named if words and each in by_words]
            needs = needs or [main.get(e, [e])[0] for e in sorted(value.extensions, key=preference)]
            is_core = value.name.split("_")[-1] not in vk.vendorTags
            if needs and not (is_core and any(map(in_core, value.extensions))):
                found.setdefault(enum, {})[value.value] = needs
    return found


def pointers():
    found = {}
    for name, command in vk.commands.items():
        parameters = command.params[1:] if name.startswith("vkCmd") else []
        places = {each.name: f"{{{index}}}" for index, each in enumerate(parameters)}
        for index, each in enumerate(parameters):
            if each.length or (each.pointer and each.type != "void"):
                length = (each.length or "1").replace("/", "//")
                if each.length and name in STRIDED:
                    length = f"drawCount and 1 - (1 - drawCount) * stride // {STRIDED[name]}"
                length = re.sub(r"\w+", lambda word: places.get(word[0], word[0]), length)  # noqa: B023
                optional = each.optional or each.name == "pCounterBuffers"
                found.setdefault(name, {})[index] = [length, optional]
    return found


def main():
    structs, depends = feature_structs(), dependencies()
    needed = {name for options in depends.values() for option in options for name in option}
    tables = {
        "source": f"Written by `make registry` from Vulkan {vk.headerVersionComplete}'s vk.xml "
        "(Apache-2.0 OR MIT) and SPIRV-Tools (Apache-2.0), which are The Khronos Group's",
        "structs": structs,
        "dependencies": depends,
        "instance_extensions": sorted(name for name in needed if vk.extensions[name].instance),
        "implied": implied(),
        "main_features": main_features(),
        "capabilities": capabilities(),
        "spirv_extensions": {s.name: alternatives(s.enable) for s in vk.spirv if s.extension},
        "enums": enums(name for _, _, names in structs for name in names),
        "pointers": pointers(),
    }
    lines = (f'"{name}":{json.dumps(each, separators=",:")}' for name, each in tables.items())
    OUTPUT.write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    main()
