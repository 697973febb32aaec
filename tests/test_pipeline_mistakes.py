"""Stages, formats and state that do not fit together raise, and their near misses draw."""

import numpy as np
import pytest
import vulkan as vk
from computing import need
from drawing import (
    CORNERS,
    COVER,
    D32,
    FLOAT,
    FROM_BUFFER,
    INT,
    RGBA,
    UINT,
    attachment,
    cover,
    drawn,
    fragment,
    glsl,
    pipeline,
    push,
    texels,
    vertex_input,
)

from timeline import GraphicsPipeline, SetupError, UsageValueError

pytestmark = pytest.mark.once
VEC2 = vk.VK_FORMAT_R32G32_SFLOAT
PLACE = "gl_Position = vec4(gl_VertexIndex == 1 ? 3 : -1, gl_VertexIndex == 2 ? 3 : -1, 0, 1);"
AT_0, AT_1, AT_2 = (f"layout(location = {location}) " for location in range(3))


def vertex(declarations, code=""):
    return f"{declarations} void main() {{ {PLACE} {code} }}"


def reading(declarations, value):
    return f"{declarations} {AT_0} out vec4 color; void main() {{ color = vec4({value}); }}"


def writing(kind, value="1"):
    return f"{AT_0} out {kind} id; void main() {{ id = {kind}({value}); }}"


def state(kind, **fields):
    return {f"p{kind}State": getattr(vk, f"VkPipeline{kind}StateCreateInfo")(**fields)}


def blending(**fields):
    return state("ColorBlend", pAttachments=[{"colorWriteMask": 15, "blendEnable": True, **fields}])


def topology(value, **fields):
    return state("InputAssembly", topology=value, **fields)


@pytest.mark.parametrize(
    ("output", "code", "taken", "value", "message"),
    [
        ("", "", AT_0 + "in vec2 uv;", "uv.x", "'uv'.*no output"),
        (AT_1 + "out vec2 uv;", "uv.x = 1;", AT_0 + "in vec2 uv;", "uv.x", "'uv'.*no output"),
        (AT_0 + "out vec2 a;", "a.x = 1;", AT_0 + "in vec3 b;", "b.z", "'b'.*'a'"),
        (AT_0 + "out int a;", "a = 1;", AT_0 + "in float b;", "b", "'b'.*'a'"),
        (AT_0 + "out int a;", "a = 1;", AT_0 + "flat in uint b;", "b", "'b'.*'a'"),
        (AT_0 + "out float a[2];", "a[0] = 1;", AT_0 + "in float b[3];", "b[2]", "location 2"),
        (AT_0 + "out mat2 a;", "a = mat2(1);", AT_0 + "in mat3x2 b;", "b[2].x", "location 2"),
        (AT_0 + "out A { int i; } a;", "a.i = 1;", AT_0 + "in B { float f; } b;", "b.f", "'b.f'"),
        (AT_0 + "out float a;", "", AT_0 + "in float b;", "b", "never writes 'a'"),
        (AT_0 + "out A { float x, y; };", "x = 1;", AT_0 + "in A { float x, y; };", "y", "'A.y'"),
        ("layout(location = 99) out float a;", "a = 1;", "", "1", "location of 'a'"),
    ],
)
def test_stages_that_do_not_match(device, output, code, taken, value, message):
    with pytest.raises(UsageValueError, match=message):
        pipeline(device, reading(taken, value), vertex(output, code))


@pytest.mark.parametrize(
    ("output", "code", "taken", "value"),
    [
        (AT_0 + "out vec4 a;", "a = vec4(7);", AT_0 + "flat in vec2 b;", "b.y"),
        (AT_0 + "out int a;" + AT_2 + "out int c;", "c = 7;", AT_2 + "flat in int b;", "b"),
        (AT_0 + "out A { mat2 m; int i; };", "i = 7;", AT_0 + "in A { mat2 m; flat int i; };", "i"),
        (AT_0 + "out float a;", "", AT_0 + "in float unread;", "7"),
    ],
)
def test_stages_that_match(device, output, code, taken, value):
    assert drawn(pipeline(device, reading(taken, value), vertex(output, code))) == {7}


CONTROL = f"""layout(vertices = 3) out; {AT_0} in float a[]; {AT_0} out float b[];
{AT_1} patch out float c;
void main() {{
    gl_out[gl_InvocationID].gl_Position = gl_in[gl_InvocationID].gl_Position;
    b[gl_InvocationID] = a[0]; c = 2;
    gl_TessLevelOuter = float[](1, 1, 1, 1); gl_TessLevelInner = float[](1, 1);
}}"""
EVALUATION = f"""layout(triangles) in; {AT_0} in float b[]; {AT_1} patch in float c;
{AT_0} out float d;
void main() {{
    d = b[0] + c;
    gl_Position = mat3x4(gl_in[0].gl_Position, gl_in[1].gl_Position, gl_in[2].gl_Position)
        * gl_TessCoord;
}}"""
GEOMETRY = f"""layout(triangles) in; layout(triangle_strip, max_vertices = 3) out;
{AT_0} in float d[]; {AT_0} out float e;
void main() {{
    for (int i = 0; i < 3; i++) {{
        gl_Position = gl_in[i].gl_Position; e = 2 * d[0]; EmitVertex();
    }}
}}"""


def all_stages(device, fixed=None, **changes):
    need(device, "geometryShader", "tessellationShader")
    sources = {"frag": fragment(), "geom": GEOMETRY, "tese": EVALUATION, "tesc": CONTROL}
    sources |= {"vert": COVER, **changes}
    shaders = [glsl(source, stage) for stage, source in sources.items() if source]
    return GraphicsPipeline(device, shaders, color=FLOAT, **fixed or {})


def test_each_stage_is_held_against_the_stage_before(device):
    assert drawn(all_stages(device), push=push(0.5)) == {5}
    with pytest.raises(UsageValueError, match=r"evaluation shader takes 'c'.*control shader"):
        all_stages(device, tese=EVALUATION.replace("in float c", "in int c"))
    with pytest.raises(UsageValueError, match=r"geometry shader takes 'd'.*evaluation shader"):
        all_stages(device, geom=GEOMETRY.replace("in float d", "in int d"))


def test_stages_must_suit_the_topology(device):
    with pytest.raises(UsageValueError, match="two tessellation shaders"):
        all_stages(device, tese=None)
    with pytest.raises(UsageValueError, match="PATCH_LIST"):
        all_stages(device, topology(vk.VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST))
    with pytest.raises(UsageValueError, match="geometry shader takes other primitives"):
        all_stages(device, topology(vk.VK_PRIMITIVE_TOPOLOGY_LINE_LIST), tesc=None, tese=None)


def test_tessellation_must_suit_its_neighbours(device):
    with pytest.raises(UsageValueError, match="geometry shader takes other primitives"):
        all_stages(device, tese=EVALUATION.replace("(triangles)", "(isolines)"))
    with pytest.raises(UsageValueError, match=r"takes 'b' \(patch float32"):
        all_stages(device, tese=EVALUATION.replace("in float b[]", "patch in float b[1]"))


def layout(stride, *attributes):
    return {"vertex": FROM_BUFFER, "pVertexInputState": vertex_input(stride, *attributes)}


VIEW = "#extension GL_EXT_multiview : require\n" + fragment("gl_ViewIndex")
GAP = vertex(f"{AT_0} in vec3 position; {AT_2} in vec2 uv;")
WRONG = {
    "float to uint": ({"color": UINT}, "'color'.*R32_UINT"),
    "uint to float": ({"shading": writing("uint")}, "'id'.*R32_SFLOAT"),
    "uint to int": ({"shading": writing("uint"), "color": INT}, "'id'.*R32_SINT"),
    "integer blend": ({"shading": writing("uint"), "color": UINT, **blending()}, "blendEnable"),
    "no alpha": (
        {"shading": writing("vec3"), "color": RGBA, **blending(srcColorBlendFactor=6)},
        "alpha of 'id'",
    ),
    "no blend factor": (blending(srcColorBlendFactor=99), "srcColorBlendFactor"),
    "no topology": (topology(99), "topology cannot be 99"),
    "patches": (topology(vk.VK_PRIMITIVE_TOPOLOGY_PATCH_LIST), "tessellation"),
    "points": (topology(vk.VK_PRIMITIVE_TOPOLOGY_POINT_LIST), "gl_PointSize"),
    "corners": (state("Rasterization", polygonMode=vk.VK_POLYGON_MODE_POINT), "gl_PointSize"),
    "no mask": (blending(colorWriteMask=0), "colorWriteMask"),
    "no comparison": ({"depth": D32, **state("DepthStencil", depthTestEnable=True)}, "NEVER"),
    "no such state": (state("Dynamic", pDynamicStates=[99]), "cannot be 99"),
    "no coverage": (
        {
            "shading": writing("vec3"),
            **state("Multisample", rasterizationSamples=1, alphaToCoverageEnable=True),
        },
        "alpha of 'id'",
    ),
    "multiview": ({"shading": VIEW}, "gl_ViewIndex"),
    "uint attribute": (layout(8, (0, vk.VK_FORMAT_R32G32_UINT, 0)), "'corner'.*R32G32_UINT"),
    "no attribute": (layout(8, (1, VEC2, 0)), "no attribute for 'corner'"),
    "one location twice": (layout(8, (0, VEC2, 0), (0, VEC2, 0)), "different locations"),
    "misaligned": (layout(10, (0, VEC2, 0)), "'corner'.*multiples of 4"),
    "long stride": (layout(1 << 24, (0, VEC2, 0)), "stride of 'corner'"),
    "gap": ({"vertex": GAP, "shading": writing("float")}, "'uv'.*no input at location 1"),
}


@pytest.mark.parametrize("what", WRONG)
def test_a_pipeline_that_cannot_be_right(device, what):
    arguments, message = WRONG[what]
    with pytest.raises(UsageValueError, match=message):
        pipeline(device, **arguments)


def test_what_the_device_lacks(device):
    with pytest.raises(SetupError, match=r"no vertices of VK_FORMAT_D32_SFLOAT.*'corner'"):
        pipeline(device, **layout(8, (0, vk.VK_FORMAT_D32_SFLOAT, 0)))
    with pytest.raises(SetupError, match="primitiveTopologyListRestart"):
        pipeline(device, **topology(3, primitiveRestartEnable=True))
    with pytest.raises(SetupError, match="vertexInputDynamicState"):
        pipeline(device, **state("Dynamic", pDynamicStates=[1000352000]))
    with pytest.raises(SetupError, match="VK_EXT_blend_operation_advanced"):
        pipeline(device, **blending(colorBlendOp=vk.VK_BLEND_OP_MULTIPLY_EXT))
    with pytest.raises(SetupError, match="customBorderColors"):
        device.sampler(borderColor=vk.VK_BORDER_COLOR_FLOAT_CUSTOM_EXT)


def test_points_with_a_size_are_drawn(device):
    source = vertex("", "gl_Position = vec4(0, 0, 0, 1); gl_PointSize = 8;")
    assert drawn(pipeline(device, writing("float"), source, **topology(0))) == {1}


def test_the_default_layout_packs_matrices_and_components(device):
    source = f"""{AT_0} in mat2 m; {AT_2} in vec2 corner; {AT_0} out float value;
    layout(location = 2, component = 2) in float z;
    void main() {{ gl_Position = vec4(corner, 0, 1); value = m[1].y + z; }}"""
    rows = np.float32([[0, 0, 0, 3, *corner, 4] for corner in CORNERS.reshape(3, 2)])
    assert drawn(pipeline(device, vertex=source), vertices=rows) == {7}


def test_a_gap_is_fine_in_a_layout_that_is_given(device):
    source = FROM_BUFFER.replace("location = 0) in", "location = 3) in")
    made = pipeline(device, vertex=source, pVertexInputState=vertex_input(8, (3, VEC2, 0)))
    assert drawn(made, vertices=CORNERS) == {0.5}


@pytest.mark.parametrize("own_state", [False, True])
def test_what_has_no_output_keeps_its_contents(device, own_state):
    own = vk.VkPipelineColorBlendStateCreateInfo(pAttachments=[{"colorWriteMask": 15}] * 3)
    shading = f"{AT_0} out vec4 no; {AT_1} out vec2 two[2]; void main() {{ two[0] = vec2(0); }}"
    made = pipeline(device, shading, color=[RGBA] * 3, pColorBlendState=own if own_state else None)
    images, commands = [attachment(device, RGBA) for _ in range(3)], device.graphics.begin()
    with commands.render(None, attachment(device, D32), clear=True) as draws:  # see old_lavapipe.py
        cover(draws, pipeline(device, color=(), depth=D32))
    with commands.render(images, clear=(1, 1, 1, 1)) as draws:
        draws.bind(made, push=push(0))
        draws.vkCmdDraw(3, 1, 0, 0)
    device.graphics.submit(commands)
    assert [texels(device, each, np.uint32) for each in images] == [
        {0xFFFFFFFF},
        {0xFFFF0000},
        {0xFFFFFFFF},
    ]
    assert own.pAttachments[2].colorWriteMask == 15
