"""Reading SPIR-V: what real shaders declare, and what broken bytes raise."""

import random
import shutil
import struct
import subprocess
from array import array

import numpy as np
import pytest
import vulkan as vk

from timeline import UsageError, UsageTypeError, UsageValueError
from timeline._spirv.glsl import glsl
from timeline._spirv.reflection import entry_points, load, reflect

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(
        not (shutil.which("glslangValidator") and shutil.which("spirv-as")),
        reason="needs glslangValidator and spirv-as",
    ),
]

KINDS = """#version 460
layout(binding = 0) uniform sampler plain;
layout(binding = 1) uniform sampler2DArrayShadow shadows[2][3];
layout(binding = 2) uniform utextureCube sky;
layout(binding = 3, rgba16i) uniform iimage3D volume;
layout(binding = 4) uniform samplerBuffer table;
layout(binding = 5, r32f) readonly uniform imageBuffer texels;
layout(binding = 6) uniform Camera { mat4 view; vec3 eye; };
layout(set = 2, binding = 0) buffer Out { uint count; vec4 items[]; } results;
layout(set = 1, binding = 9) readonly buffer In { float x[]; };
layout(set = 1, binding = 3, input_attachment_index = 0) uniform subpassInputMS before;
layout(push_constant) uniform Push { layout(offset = 16) vec3 tint; } push;
float helper() { return push.tint.x; }
void main() { results.items[0].x = helper(); }
"""
CONSTANTS = """#version 460
layout(local_size_x_id = 0, local_size_y = 2) in;
layout(constant_id = 0) const uint WIDTH = 1;
layout(constant_id = 1) const int N = 4;
layout(constant_id = 2) const bool WIDE = false;
layout(constant_id = 3) const float GAIN = 1;
layout(constant_id = 4) const double FINE = 1;
layout(binding = 0) uniform sampler2D a[N * 2 + 1];
layout(binding = 1) uniform sampler2D b[WIDE ? 8 : 3];
layout(binding = 2) uniform sampler2D c[(N - 11) / 2 + 9];
layout(binding = 3) uniform sampler2D d[gl_WorkGroupSize.x << 1];
layout(binding = 4) buffer Out { float x[N]; };
void main() { x[0] = GAIN + float(FINE) + WIDTH; }
"""
INPUTS = """#version 460
layout(location = 0) in vec3 position;
layout(location = 1) in mat2x4 skin;
layout(location = 3) in uvec2 ids[2];
layout(location = 5) in dvec3 far;
layout(location = 7) in int kind;
layout(location = 8) in vec2 uv;
layout(location = 8, component = 2) in float w;
void main() { gl_Position = vec4(position, gl_VertexIndex); }
"""
# The alignment 32 is also the id of %32, which `first` does not use.
TWO_ENTRY_POINTS = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %first "first" {first}
OpEntryPoint GLCompute %second "second" {second}
OpExecutionMode %first LocalSize 8 1 1
OpExecutionMode %second LocalSize 4 4 1
OpDecorate %block Block
OpMemberDecorate %block 0 Offset 0
OpDecorate %a Binding 0
OpDecorate %32 Binding 1
%void = OpTypeVoid
%function = OpTypeFunction %void
%uint = OpTypeInt 32 0
%block = OpTypeStruct %uint
%pointer = OpTypePointer Uniform %block
%pushed = OpTypePointer PushConstant %block
%a = OpVariable %pointer Uniform
%32 = OpVariable %pointer Uniform
%push = OpVariable %pushed PushConstant
%first = OpFunction %void None %function
%l1 = OpLabel
%r1 = OpFunctionCall %void %helper
OpReturn
OpFunctionEnd
%second = OpFunction %void None %function
%l2 = OpLabel
%r2 = OpLoad %block %32
%r3 = OpLoad %block %push
OpReturn
OpFunctionEnd
%helper = OpFunction %void None %function
%l3 = OpLabel
%r4 = OpLoad %block %a Aligned 32
OpReturn
OpFunctionEnd
"""
WITH_TYPES = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main"
OpExecutionMode %main LocalSize 1 1 1
OpDecorate %variable Binding 0
{decorations}
%void = OpTypeVoid
%function = OpTypeFunction %void
%t0 = OpTypeInt 32 0
{types}
%pointer = OpTypePointer StorageBuffer %block
%variable = OpVariable %pointer StorageBuffer
%main = OpFunction %void None %function
%label = OpLabel
OpReturn
OpFunctionEnd
"""


def assemble(text, version="1.3"):
    command = ["spirv-as", "--preserve-numeric-ids", "--target-env", f"spv{version}", "-o", "-"]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout


def two_entry_points(version):
    listed = version >= "1.4"
    text = TWO_ENTRY_POINTS.format(first="%a" * listed, second="%32 %push" * listed)
    return assemble(text, version)


def read(source, stage="comp", constants=None):
    return reflect(glsl(source, stage), None, None, constants or {})


def declare(declarations, stage="comp"):
    return read(declarations + "\nvoid main() {}", stage)


def compile_for(version, source, stage, folder):
    command = ["glslangValidator", "-V", "--target-env", f"spirv{version}", "--stdin", "-S", stage]
    subprocess.run([*command, "-o", folder / "out.spv"], input=source.encode(), check=True)
    return load(folder / "out.spv")


@pytest.fixture(scope="module")
def modules():
    sources = [(KINDS, "frag"), (CONSTANTS, "comp"), (INPUTS, "vert")]
    return [glsl(*each) for each in sources] + [two_entry_points("1.0"), two_entry_points("1.6")]


@pytest.mark.parametrize("version", [f"1.{minor}" for minor in range(7)])
def test_every_kind_of_descriptor(version, tmp_path):
    shader = reflect(compile_for(version, KINDS, "frag", tmp_path), None, None, {})
    assert [each[:8] for each in shader.bindings] == [
        (0, 0, "plain", vk.VK_DESCRIPTOR_TYPE_SAMPLER, 1, False, False, 0),
        (0, 1, "shadows", vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, 6, True, False, 0),
        (0, 2, "sky", vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, 1, False, False, 0),
        (0, 3, "volume", vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, 1, False, True, 0),
        (0, 4, "table", vk.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER, 1, False, False, 0),
        (0, 5, "texels", vk.VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER, 1, False, False, 0),
        (0, 6, "Camera", vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 1, False, False, 76),
        (1, 3, "before", vk.VK_DESCRIPTOR_TYPE_INPUT_ATTACHMENT, 1, False, False, 0),
        (1, 9, "In", vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, False, False, 0),
        (2, 0, "results", vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, False, True, 16),
    ]
    images = {each.name: each[8:13] for each in shader.bindings if each.number}
    assert images == {
        "shadows": (vk.VK_IMAGE_VIEW_TYPE_2D_ARRAY, False, 0, "float", 0),
        "sky": (vk.VK_IMAGE_VIEW_TYPE_CUBE, False, False, "uint", 0),
        "volume": (vk.VK_IMAGE_VIEW_TYPE_3D, False, False, "int", vk.VK_FORMAT_R16G16B16A16_SINT),
        "table": (-1, False, False, "float", 0),
        "texels": (-1, False, False, "float", vk.VK_FORMAT_R32_SFLOAT),
        "before": (vk.VK_IMAGE_VIEW_TYPE_2D, True, False, "float", 0),
    }
    assert (shader.entry, shader.stage) == ("main", vk.VK_SHADER_STAGE_FRAGMENT_BIT)
    assert (shader.push_size, shader.push_name, shader.uses_addresses) == (28, "push", False)
    assert ("fragmentStoresAndAtomics",) in dict(shader.needs).values()


def test_every_format_of_a_storage_image():
    expected = {
        "rgb10_a2": "A2B10G10R10_UNORM_PACK32",
        "rgb10_a2ui": "A2B10G10R10_UINT_PACK32",
        "r11f_g11f_b10f": "B10G11R11_UFLOAT_PACK32",
    }
    suffixes = {"": "UNORM", "_snorm": "SNORM", "f": "SFLOAT", "i": "SINT", "ui": "UINT"}
    for channels in ("r", "rg", "rgba"):
        for bits in (8, 16, 32):
            for suffix, kind in suffixes.items():
                name = "".join(f"{each}{bits}" for each in channels.upper()) + f"_{kind}"
                if hasattr(vk, f"VK_FORMAT_{name}"):
                    expected[f"{channels}{bits}{suffix}"] = name
    lines = []
    for i, (format, name) in enumerate(expected.items()):
        prefix = "u" if "UINT" in name else "i" if "SINT" in name else ""
        lines.append(f"layout(binding = {i}, {format}) uniform {prefix}image2D image{i};")
    formats = [each.format for each in declare("\n".join(lines)).bindings]
    assert formats == [getattr(vk, f"VK_FORMAT_{name}") for name in expected.values()]


@pytest.mark.parametrize(
    ("members", "size"),
    [
        ("float a; vec3 b;", 28),
        ("mat3 a;", 48),
        ("layout(row_major) mat2x4 a;", 32),
        ("float a[3][2];", 24),
        ("float a; Pair b;", 20),
        ("Pair a[2];", 32),
        ("double a; Pair b[];", 8),
    ],
)
def test_the_size_of_a_block(members, size):
    shader = declare(f"struct Pair {{ vec2 a; int b; }}; layout(binding=0) buffer B {{{members}}};")
    assert shader.bindings[0].size == size


def test_a_block_is_written_if_any_member_can_be():
    shader = declare("layout(binding = 0) buffer B { readonly int a; int b; };", "vert")
    assert shader.bindings[0].written
    assert [needed for _, needed in shader.needs if needed] == [("vertexPipelineStoresAndAtomics",)]


def test_aliases_share_a_binding():
    shader = read("""#extension GL_EXT_nonuniform_qualifier : require
        layout(binding = 5) uniform sampler2D flats[];
        layout(binding = 5) uniform usamplerCube cubes[4];
        layout(binding = 6) readonly buffer A { vec4 a; };
        layout(binding = 6) buffer B { int b; };
        layout(binding = 7) uniform sampler its_sampler;
        layout(binding = 7) uniform texture3D fog;
        void main() { b = textureSize(flats[b], 0).x; }""")
    table, buffer, pair = shader.bindings
    assert (table.count, table.is_array, table.view_type, table.number) == (0, True, -1, "")
    assert (buffer.written, buffer.size) == (True, 16)
    assert (pair.name, pair.type) == ("fog", vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER)
    assert pair.view_type == vk.VK_IMAGE_VIEW_TYPE_3D
    words = array("I", shader.code)
    for position in table.positions:
        words[position] = 9
    assert [each.binding for each in reflect(words.tobytes(), None, None, {}).bindings] == [6, 7, 9]
    with pytest.raises(UsageValueError, match="'a' and 'b' are different kinds"):
        declare("layout(binding=0) uniform sampler a; layout(binding=0) buffer B { int x; } b;")


def test_addresses_and_acceleration_structures():
    shader = declare("""#extension GL_EXT_buffer_reference : require
        layout(buffer_reference) buffer Node;
        layout(buffer_reference) buffer Node { Node next; int value; };
        layout(push_constant) uniform Push { int n; Node head; };""")
    assert (shader.uses_addresses, shader.push_size, shader.push_name) == (True, 16, "Push")
    assert "bufferDeviceAddress" in dict(shader.needs)["PhysicalStorageBufferAddresses"]
    shader = read("""#extension GL_EXT_ray_query : require
        layout(binding = 0) uniform accelerationStructureEXT scene;
        void main() { rayQueryEXT query; rayQueryProceedEXT(query); }""")
    assert shader.bindings[0].type == vk.VK_DESCRIPTOR_TYPE_ACCELERATION_STRUCTURE_KHR
    assert shader.uses_addresses
    assert dict(shader.needs)["SPV_KHR_ray_query"] == ("VK_KHR_ray_query",)


@pytest.mark.parametrize("version", ["1.0", "1.6"])  # the built-in, and LocalSizeId
def test_specialisation_constants(version, tmp_path):
    code = compile_for(version, CONSTANTS, "comp", tmp_path)
    shader = reflect(code, None, None, {})
    assert [each.count for each in shader.bindings] == [9, 3, 6, 2, 1]
    assert (shader.local_size, shader.values) == ((1, 2, 1), {})
    names = [("WIDTH", "I"), ("N", "i"), ("WIDE", "?"), ("GAIN", "f"), ("FINE", "d")]
    assert shader.constants == dict(enumerate(names))
    assert dict(shader.needs)["Float64"] == ("shaderFloat64",)
    assert ("LocalSizeId" in dict(shader.needs)) == (version == "1.6")

    given = {"WIDTH": 64, 1: np.int64(6), "WIDE": np.True_, 3: 2, 4: np.float32(0.5), "other": []}
    shader = reflect(code, None, None, given)
    assert [each.count for each in shader.bindings] == [13, 8, 7, 128, 1]
    assert (shader.local_size, shader.bindings[4].size) == ((64, 2, 1), 24)
    values = b"".join(shader.values[i] for i in range(5))
    assert values == struct.pack("=IiIfd", 64, 6, 1, 2, 0.5)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"N": 1.5}, UsageTypeError, "'N'"),
        ({"N": True}, UsageTypeError, "'N'"),
        ({"WIDE": "no"}, UsageTypeError, "'WIDE'"),
        ({"GAIN": "1"}, UsageTypeError, "'GAIN'"),
        ({"N": 2**31}, UsageValueError, "'N'"),
        ({0: -1}, UsageValueError, "'WIDTH'"),
        ({"GAIN": 1e39}, UsageValueError, "'GAIN'"),
        ({"FINE": 10**400}, UsageValueError, "'FINE'"),
        ({"N": 2, 1: 3}, UsageValueError, "'N'.* twice"),
        ({"N": 0}, UsageValueError, "N = 0"),
        ({"N": 2**28}, UsageValueError, "'a'.* descriptors"),
    ],
)
def test_a_wrong_constant_is_named(given, error, message):
    with pytest.raises(error, match=message):
        read(CONSTANTS, constants=given)


def test_a_length_that_divides_by_zero_raises_unless_the_division_is_guarded():
    source = """layout(constant_id = 0) const uint N = 0;
    layout(binding = 0) buffer B { float b[]; };
    shared float a[LENGTH]; void main() { b[0] = a[0]; }"""
    with pytest.raises(UsageValueError, match=r"the length 0.*constants="):
        read(source.replace("LENGTH", "64 / N"))
    assert read(source.replace("LENGTH", "N > 0 ? 64 / N : 1")).local_size == (1, 1, 1)


def test_a_count_that_is_computed_from_a_division_by_zero_raises():
    source = """layout(constant_id = 0) const uint N = 0;
    layout(binding = 0) buffer B { float b; } each[64 / N + 1]; void main() { each[0].b = 1; }"""
    with pytest.raises(UsageValueError, match="no division by zero"):
        read(source)


def test_a_local_size_of_zero_raises():
    with pytest.raises(UsageValueError, match=r"local size is \(0, 1, 1\)"):
        read("layout(local_size_x_id = 7) in; void main() {}", constants={7: 0})


def test_vertex_inputs():
    assert [each[:6] for each in read(INPUTS, "vert").inputs] == [
        (0, 0, 3, "float", 32, "position"),
        (1, 0, 4, "float", 32, "skin"),
        (2, 0, 4, "float", 32, "skin"),
        (3, 0, 2, "uint", 32, "ids"),
        (4, 0, 2, "uint", 32, "ids"),
        (5, 0, 3, "float", 64, "far"),
        (7, 0, 1, "int", 32, "kind"),
        (8, 0, 2, "float", 32, "uv"),
        (8, 2, 1, "float", 32, "w"),
    ]


@pytest.mark.parametrize("version", ["1.0", "1.3", "1.4", "1.6"])
def test_each_entry_point_has_what_it_uses(version):
    code = two_entry_points(version)
    assert entry_points(code) == [("first", 32), ("second", 32)]
    first, second = (reflect(code, name, 32, {}) for name in ("first", "second"))
    assert [each.name for each in first.bindings] == ["binding 0 of set 0"]
    assert [each.name for each in second.bindings] == ["binding 1 of set 0"]
    assert (first.push_size, first.local_size) == (0, (8, 1, 1))
    assert (second.push_size, second.local_size) == (4, (4, 4, 1))
    for entry, stage in [(None, None), ("main", None), ("first", 1)]:
        with pytest.raises(UsageValueError, match=r"'first' \(compute\), 'second' \(compute\)"):
            reflect(code, entry, stage, {})


def test_the_other_byte_order(modules):
    words = array("I", modules[0])
    words.byteswap()
    assert reflect(words.tobytes(), None, None, {}) == reflect(modules[0], None, None, {})


def test_loading(modules, tmp_path):
    code, path = modules[0], tmp_path / "shader.spv"
    path.write_bytes(code)
    for shader in (code, bytearray(code), memoryview(code), array("I", code), path, str(path)):
        assert load(shader) == code
    path.write_text(KINDS)
    for source in (KINDS, "void main() {}", KINDS.encode(), path):
        with pytest.raises(UsageValueError, match=r"timeline\.glsl"):
            entry_points(load(source))
    with pytest.raises(UsageValueError, match=r"missing\.spv"):
        load(tmp_path / "missing.spv")
    with pytest.raises(UsageTypeError):
        load(3)


def test_a_module_that_is_cut_anywhere_raises(modules):
    for code in modules:
        for length in [*range(0, len(code), 4), len(code) - 1]:
            with pytest.raises(UsageValueError):
                entry_points(code[:length])


def nested(depth, members):
    """Structs that each hold the struct before, `members` times."""
    names = [f"%t{i}" for i in range(depth)] + ["%block"]
    types = (f"{names[i + 1]} = OpTypeStruct {f'{names[i]} ' * members}" for i in range(depth))
    offsets = (f"OpMemberDecorate {n} {m} Offset 0" for n in names[1:] for m in range(members))
    return assemble(WITH_TYPES.format(decorations="\n".join(offsets), types="\n".join(types)))


def test_types_take_bounded_time_and_stack():
    assert reflect(nested(90, 4), None, None, {}).bindings[0].size == 4
    with pytest.raises(UsageValueError, match="nested too deeply"):
        reflect(nested(3000, 1), None, None, {})


@pytest.mark.parametrize(
    "types",
    [
        "%block = OpTypeStruct %block",
        "%a = OpTypeStruct %block\n%block = OpTypeStruct %a",
        "OpTypeForwardPointer %block StorageBuffer\n%block = OpTypeRuntimeArray %block",
        "%n = OpConstant %t0 4294967295\n%a = OpTypeArray %t0 %n\n%block = OpTypeStruct %a",
        "%n = OpConstant %t0 2000000000\n%a = OpTypeArray %t0 %n\n%block = OpTypeStruct %a",
        "%n = OpSpecConstantOp %t0 IAdd %n %n\n%a = OpTypeArray %t0 %n\n%block = OpTypeStruct %a",
        "%a = OpTypeVector %t0 1000\n%block = OpTypeStruct %a",
    ],
)
def test_absurd_types_raise(types):
    decorations = "OpMemberDecorate %block 0 Offset 0\nOpDecorate %a ArrayStride 4"
    code = assemble(WITH_TYPES.format(decorations=decorations, types=types))
    with pytest.raises(UsageValueError):
        reflect(code, None, None, {})


def damage(code, rng):
    words = array("I", code)
    for _ in range(rng.choice((1, 1, 2, 6))):
        at, other = rng.randrange(len(words)), rng.randrange(len(words))
        how = rng.randrange(6)
        if how == 0:
            words[at] ^= 1 << rng.randrange(32)
        elif how == 1:
            words[at] = rng.choice((0, 1, 2**16, 2**31 - 1, 2**31, 2**32 - 1))
        elif how == 2:
            words[at] = rng.randrange(64)
        elif how == 3:
            words[at] = words[other]
        elif how == 4:
            words[at:at] = words[other : other + (words[other] >> 16 & 15)]
        else:
            del words[at : at + (words[at] >> 16 & 15)]
    return words.tobytes()


def check_damaged(code):
    """Whether the module was read. The only other outcome is a `UsageError`."""
    try:
        name, stage = entry_points(code)[0]
        shader = reflect(code, name, stage, {"N": 3})
    except UsageError:
        return False
    words = array("I", shader.code)
    assert all(words[at] == each.binding for each in shader.bindings for at in each.positions)
    assert all(0 <= each.size < 2**32 and 0 <= each.count <= 2**24 for each in shader.bindings)
    assert min(shader.local_size) >= 1
    return True


def test_a_damaged_module_is_read_or_refused(modules):
    rng = random.Random(0)
    assert {check_damaged(damage(rng.choice(modules), rng)) for _ in range(4000)} == {True, False}
