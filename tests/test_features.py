"""Features by name, and the errors that say which to ask for."""

import ast
import re
from array import array

import pytest
import vulkan as vk
from computing import OUT, giving, need, pipeline, spirv, value_of
from drawing import FLOAT, drawn, glsl, push
from drawing import pipeline as graphics

from timeline import ComputePipeline, GraphicsPipeline, SetupError, UsageValueError
from timeline._driver.registry import HOMES

pytestmark = pytest.mark.once


def following_the_advice(new_device, make):
    """One cure has to be enough."""
    try:
        return make(new_device())
    except SetupError as error:
        if not (found := re.search(r"Device\((.*?)\)", str(error))):
            assert "lacks" in str(error)
            pytest.skip(str(error))
    call = ast.parse(f"f({found[1]})", mode="eval").body
    return make(new_device(**{each.arg: ast.literal_eval(each.value) for each in call.keywords}))


def test_the_advice_for_float_atomics(new_device):
    source = f"""#extension GL_EXT_shader_atomic_float : require
    layout(local_size_x = 4) in; {OUT} shared float sum;
    void main() {{ atomicExchange(sum, 0.0); atomicAdd(result.o[0], 0.5); }}"""
    assert value_of(following_the_advice(new_device, lambda d: pipeline(d, source))) == 2


def test_the_advice_for_ray_queries(new_device):
    source = """#extension GL_EXT_ray_query : require
    layout(binding = 0) uniform accelerationStructureEXT scene;
    void main() { rayQueryEXT q; rayQueryInitializeEXT(q, scene, 0, 1, vec3(0), 0, vec3(1), 1); }"""
    device = following_the_advice(new_device, lambda d: pipeline(d, source)).device
    assert {"rayQuery", "accelerationStructure"} <= device.features
    assert "VK_KHR_deferred_host_operations" in device.extensions


MESH = """#extension GL_EXT_mesh_shader : require
layout(triangles, max_vertices = 3, max_primitives = 1) out;
void main() {
    SetMeshOutputsEXT(3, 1); gl_PrimitiveTriangleIndicesEXT[0] = uvec3(0, 1, 2);
    for (int i = 0; i < 3; i++)
        gl_MeshVerticesEXT[i].gl_Position = vec4(i == 1 ? 3 : -1, i == 2 ? 3 : -1, 0, 1);
}"""


def test_the_advice_for_mesh_shaders(new_device):
    code = glsl(MESH, "mesh")
    made = following_the_advice(new_device, lambda d: GraphicsPipeline(d, [code], color=FLOAT))
    with pytest.raises(Exception, match="take vkCmdDrawMeshTasksEXT, not vkCmdDraw"):
        drawn(made)


def test_the_advice_for_state(new_device):
    state = vk.VkPipelineColorBlendStateCreateInfo(
        logicOpEnable=True, logicOp=vk.VK_LOGIC_OP_COPY, pAttachments=[{"colorWriteMask": 15}]
    )
    made = following_the_advice(new_device, lambda d: graphics(d, pColorBlendState=state))
    assert "logicOp" in made.device.features


def with_capability(number):
    words = array("I", spirv("void main() {}"))
    words[5:5] = array("I", [2 << 16 | 17, number])
    return words


@pytest.mark.parametrize("capability", [4, 6999])  # that of OpenCL's addresses, and none at all
def test_a_capability_that_vulkan_does_not_list_never_reaches_the_driver(device, capability):
    with pytest.raises(SetupError, match="registry does not list"):
        ComputePipeline(device, with_capability(capability))


@pytest.mark.parametrize(
    ("capability", "feature"), [(5381, "micromap"), (5430, "cooperativeMatrixReductions")]
)
def test_a_capability_that_khronos_has_renamed_names_its_feature(device, capability, feature):
    with pytest.raises(SetupError, match=feature):
        ComputePipeline(device, with_capability(capability))


@pytest.mark.long
def test_each_feature_gives_a_valid_device_or_a_clear_error(device, new_device, messages):
    made = 0
    for name in sorted(HOMES.keys() - device.features):
        try:
            with new_device(features=[name]) as other:
                assert name in other.features
                made += 1
        except SetupError as error:
            assert name in str(error)
        # A layer may be older than the driver, and then calls an extension's struct unknown.
        messages[:] = [each for each in messages if not re.search("known|not supported by", each)]
        assert not messages, name
    assert made > 20


def test_an_unknown_feature_gets_a_hint(new_device):
    with pytest.raises(UsageValueError, match="perhaps 'rayQuery'"):
        new_device(features=["rayquery"])
    with pytest.raises(UsageValueError, match="extensions="):
        new_device(features=["VK_KHR_ray_query"])


def test_wireframe_wide_lines_and_depth_clamp_are_on(device):
    need(device, "fillModeNonSolid", "wideLines", "depthClamp")
    wires = vk.VkPipelineRasterizationStateCreateInfo(polygonMode=1, lineWidth=2)
    assert 0 in drawn(graphics(device, pRasterizationState=wires), push=push(0.5))
    clamped = vk.VkPipelineRasterizationStateCreateInfo(depthClampEnable=True)
    assert drawn(graphics(device, pRasterizationState=clamped), push=push(2)) == {2}


def test_the_subgroup_size_is_that_of_shaders(device):
    sized = giving(device, "#extension GL_KHR_shader_subgroup_basic : require", "gl_SubgroupSize")
    assert value_of(sized) == device.limits.subgroupSize
