"""Samplers and push constants are held against the shader, and sets serve other pipelines."""

import ctypes
import struct
from array import array

import numpy as np
import pytest
import vulkan as vk
from computing import (
    NONUNIFORM,
    OUT,
    R32,
    floats,
    giving,
    need,
    pipeline,
    read,
    run,
    texture,
    value_of,
)
from drawing import COVER, D32, UINT, attachment, cover, drawn, fragment, push
from drawing import pipeline as graphics
from helpers import lines_run

from timeline import Buffer, DescriptorSet, Image, UsageTypeError, UsageValueError

pytestmark = pytest.mark.once
NEAREST = {"magFilter": 0, "minFilter": 0}
COMPARING = {"compareEnable": True, "compareOp": vk.VK_COMPARE_OP_ALWAYS}
BORDER = {**NEAREST, "addressModeU": vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_BORDER}
TEXELS = {"unnormalizedCoordinates": True, "magFilter": 0}
PLAIN, SHADOW = (
    ("sampler2D", "textureLod(S, vec2(0), 0).r"),
    ("sampler2DShadow", "textureLod(S, vec3(0), 0)"),
)
INTEGER, PROJECTED = ("usampler2D", PLAIN[1]), ("sampler2D", "textureProjLod(S, vec3(1), 0).r")
# The shader, the image, a wrong sampler, a right sampler, and the error.
CASES = {
    "no comparison": (SHADOW, D32, {}, COMPARING, "compareEnable=True"),
    "a comparison": (PLAIN, D32, COMPARING, NEAREST, "the shader does not"),
    "linear integers": (INTEGER, UINT, {}, NEAREST, "VK_FILTER_NEAREST"),
    "border": (INTEGER, UINT, {**BORDER, "borderColor": 4}, {**BORDER, "borderColor": 5}, "_INT_"),
    "texels": (PROJECTED, R32, TEXELS, NEAREST, "unnormalizedCoordinates"),
}


def sampling(device, kind, value, how):
    if how == "combined":
        return giving(device, f"layout(binding = 1) uniform {kind} map;", value.replace("S", "map"))
    image = kind.replace("sampler", "texture").removesuffix("Shadow")
    sampler = "samplerShadow" if "Shadow" in kind else "sampler"
    declarations = f"""layout(binding = 1) uniform {image} map;
    layout(set = {int(how == "two sets")}, binding = 2) uniform {sampler} way;
    float look({image} t, {sampler} s) {{ return {value.replace("S", f"{kind}(t, s)")}; }}"""
    return giving(device, declarations, "look(map, way)")


@pytest.mark.parametrize("how", ["combined", "separate", "two sets", "in a set"])
@pytest.mark.parametrize("case", CASES)
def test_a_sampler_must_suit_the_shader_and_the_image(device, case, how):
    shader, format, wrong, right, message = CASES[case]
    made, image, result = (
        sampling(device, *shader, how),
        Image(device, (1, 1), format),
        floats(device, 9),
    )

    def dispatch(fields):
        pair = image, device.sampler(**fields)
        given = (result, pair) if how == "combined" else (result, *pair)
        commands = device.graphics.begin()
        commands.dispatch(made, 1, *([DescriptorSet(made, *given)] if how == "in a set" else given))
        device.graphics.submit(commands)

    dispatch(right)
    assert read(result) == [shader is SHADOW]
    for _ in range(2):
        with pytest.raises(UsageValueError, match=f"'map'.*{message}"):
            dispatch(wrong)


def test_each_texture_is_held_only_against_the_samplers_that_it_meets(device):
    declarations = """layout(binding = 1) uniform texture2D a;
    layout(binding = 2) uniform utexture2D b;
    layout(binding = 3) uniform sampler smooth_; layout(binding = 4) uniform sampler sharp;"""
    both = """textureLod(sampler2D(a, smooth_), vec2(0), 0).r
        + textureLod(usampler2D(b, sharp), vec2(0), 0).r"""
    made = giving(device, declarations, both)
    images, samplers = (
        (texture(device, 3), Image(device, (1, 1), UINT)),
        [device.sampler(), device.sampler(**NEAREST)],
    )
    assert value_of(made, *images, *samplers) == 3
    with pytest.raises(UsageValueError, match=r"'b'.* with 'sharp'"):
        value_of(made, *images, *reversed(samplers))


def test_coordinates_in_texels(device):
    made, sampler = sampling(device, *PLAIN, "combined"), device.sampler(**TEXELS)
    assert value_of(made, (texture(device, 3), sampler)) == 3
    with pytest.raises(UsageValueError, match="one level"):
        value_of(made, (Image(device, (2, 2), R32, levels=2), sampler))
    with pytest.raises(UsageValueError, match="filters must be equal"):
        device.sampler(**TEXELS, minFilter=1)


def test_a_format_must_have_the_feature_for_what_the_code_does(device, monkeypatch):
    made = giving(
        device,
        "layout(binding = 1, r32ui) uniform uimage2D map;",
        "imageAtomicAdd(map, ivec2(0), 1)",
    )
    image, gpu = (
        Image(device, (1, 1), UINT, usage=vk.VK_IMAGE_USAGE_STORAGE_BIT),
        device._logical.gpu,
    )
    real = gpu.format_features
    monkeypatch.setattr(gpu, "format_features", lambda format: real(format) & ~(4 | 1 << 33))
    with pytest.raises(UsageValueError, match=r"'map'.*no atomics"):
        value_of(made, image)
    with pytest.raises(UsageValueError, match=r"'map'.*compares no depths"):
        value_of(
            sampling(device, *SHADOW, "combined"), (texture(device, 0), device.sampler(**COMPARING))
        )


class Pair(ctypes.Structure):
    _fields_ = (("scale", ctypes.c_float), ("count", ctypes.c_int), ("far", ctypes.c_double))


PADDED = [("p", {"names": ["x"], "formats": ["f4"], "itemsize": 8}, (1,)), ("s", "f4"), ("c", "f4")]
MIXED = "float scale; uint count; double far;"


@pytest.mark.parametrize(
    ("members", "right", "wrong", "name"),
    [
        ("float scale, count;", np.float32([2, 3]), np.int32([2, 3]), "scale"),
        ("float scale, count;", np.complex64(2 + 3j), np.float64(2), "scale"),
        ("uint scale, count;", np.int32([[2], [3]]), np.int64([2]), "scale"),
        ("int scale, count;", array("I", [2, 3]), array("f", [2, 3]), "scale"),
        (
            "float scale; int count;",
            np.frombuffer(struct.pack("fi", 2, 3), np.uint8),
            np.float32([2, 3]),
            "count",
        ),
        (MIXED, np.array((2, 3, 0), "f4,u4,f8"), np.array((3, 2, 0), "u4,f4,f8"), "scale"),
        (
            "float scale, count;",
            (ctypes.c_ubyte * 8)(*struct.pack("2f", 2, 3)),
            (ctypes.c_int * 2)(),
            "scale",
        ),
        (
            "float p; layout(offset = 8) float scale; float count;",
            np.array(([0], 2, 3), PADDED),
            np.int32([0] * 4),
            "p",
        ),
        (MIXED, Pair(2, 3, 0), np.array((2, 3, 0, 0), "f4,u4,f4,f4"), "far"),
        (
            "vec3 v; float scale; mat2 m; float count;",
            np.float32([0, 0, 0, 2, 0, 0, 0, 0, 3]),
            np.zeros(18, "f2"),
            "v",
        ),
    ],
)
def test_an_array_of_push_constants_has_the_types_of_the_block(device, members, right, wrong, name):
    need(device, "shaderFloat64")
    made = giving(device, f"layout(push_constant) uniform P {{ {members} }};", "scale * count")
    for _ in range(2):
        assert value_of(made, push=right) == 6
        with pytest.raises(UsageTypeError, match=f"'{name}'.*struct.pack"):
            value_of(made, push=wrong)


A, B = (
    f"layout(binding = {i}) readonly buffer B{i} {{ float {n}; }};" for i, n in ((1, "a"), (2, "b"))
)


def test_a_set_serves_pipelines_with_some_of_its_bindings(device):
    both, only_a, only_b = (
        giving(device, A + B, "a + b"),
        giving(device, A, "a"),
        giving(device, B, "b"),
    )
    result, first = Buffer(device, 4), floats(device, 1)
    descriptors = DescriptorSet(both, result, first, floats(device, 2))

    def values(*pipelines):
        return [run(each, 1, descriptors).wait(30) and read(result)[0] for each in pipelines]

    assert values(both, only_a, only_b) == [3, 1, 2]
    descriptors[2] = floats(device, 5)
    assert values(both, only_a, only_b) == [6, 1, 5]
    first.destroy()
    assert values(only_b) == [5]
    descriptors[1] = None
    assert values(only_b) == [5]
    with pytest.raises(UsageValueError, match=r"'B1'.* is empty"):
        values(only_a)
    with pytest.raises(UsageValueError, match=r"does not fit.*'B2'"):
        run(both, 1, DescriptorSet(only_a, result, result))


def test_a_set_serves_a_pass_and_a_dispatch(device):
    descriptors = DescriptorSet(giving(device, A + B, "a + b"), None, None, floats(device, 4))
    assert drawn(graphics(device, fragment("b", B)), descriptors, push=push(0)) == {4}


def test_a_binding_that_the_code_does_not_use_is_no_use_of_a_set(device):
    """The shadow pass includes the header that declares the shadow map."""
    header = "layout(binding = 0) uniform sampler2D map;" + B
    shading = graphics(device, fragment("b + texelFetch(map, ivec2(0), 0).r", header))
    casting = graphics(
        device, vertex=header + COVER.replace("z, 1", "z * b, 1"), color=(), depth=D32
    )
    shadows, factor = attachment(device, D32), floats(device, 0.5)
    frame = DescriptorSet(shading, shadows, factor)
    for z, given in (0.5, [frame]), (1, [None, factor]):
        commands = device.graphics.begin()
        with commands.render(None, shadows, clear=True) as draws:
            cover(draws, casting, *given, z=z)
        device.graphics.submit(commands)
        assert drawn(shading, frame, push=push(0)) == {0.5 + 0.5 * z}


def test_an_array_may_have_entries_for_other_shaders(device):
    made = giving(device, "layout(binding = 1) uniform sampler2D t[2];", "texture(t[1], vec2(0)).r")
    shadows = attachment(device, D32), device.sampler(**COMPARING)
    commands = device.graphics.begin()
    commands.dispatch(made, 1, result := Buffer(device, 4), [shadows, texture(device, 2)])
    with pytest.raises(UsageValueError, match=r"'t'.*the shader does not"):
        commands.dispatch(made, 1, result, [shadows, shadows])
    device.graphics.submit(commands)
    assert read(result) == [2]


HEADER = f"{NONUNIFORM}layout(binding = 1) uniform sampler2D textures[];"
PICK = f"""{HEADER} {OUT} layout(push_constant) uniform P {{ uint i; }};
void main() {{ result.o[0] = textureLod(textures[i], vec2(0), 0).r; }}"""


def test_a_header_with_a_table_serves_stages_and_pipelines_that_do_not_index_it(device):
    need(device, "runtimeDescriptorArray")
    indexing = fragment("texture(textures[int(4 * value)], vec2(0)).r", HEADER)
    made = graphics(device, indexing, HEADER + COVER)
    table = DescriptorSet(made, [texture(device, value) for value in (5, 6, 7)])
    assert drawn(made, table, push=push(0.5)) == {7}
    assert drawn(graphics(device, vertex=HEADER + COVER), table, push=push(0.5)) == {0.5}
    second = graphics(device, fragment("texture(textures[1], vec2(0)).r", HEADER))
    assert drawn(second, table, push=push(0)) == {6}
    table[1, 1] = table[1, 2] = texture(device, 8)
    assert drawn(second, table, push=push(0)) == {8}


def test_a_table_that_is_still_loading_reads_as_zeros(device):
    need(device, "runtimeDescriptorArray", "nullDescriptor")
    made, result = pipeline(device, PICK), Buffer(device, 4)
    table = DescriptorSet(made, result, [texture(device, 3)])
    for index, value in (0, 3), (1, 0), (0, 3), (1023, 0):
        run(made, 1, table, push=np.uint32(index))
        assert read(result) == [value]


def test_another_pipeline_checks_only_what_changes_in_a_table(device):
    need(device, "runtimeDescriptorArray")
    image, other = texture(device, 1), pipeline(device, PICK)
    aliased = PICK.replace(OUT, OUT + "layout(binding = 1) uniform usampler2D ids[];")

    def cost(count):
        table = DescriptorSet(pipeline(device, aliased), Buffer(device, 4), [image] * count)

        def change_and_run():
            table[1, 0] = image
            run(other, 1, table, push=bytes(4)).wait(30)

        return [lines_run(change_and_run) for _ in range(6)][-1]

    assert cost(900) < 2 * cost(9)
