"""Descriptor layouts under the limits of other GPUs, and on AMD's own driver."""

import glob

import numpy as np
import pytest
from computing import NONUNIFORM, OUT, floats, need, pipeline, read, run, texture
from drawing import COVER, FLOAT, drawn, fragment, push
from drawing import pipeline as graphics
from helpers import run_program

from timeline import Buffer, DescriptorSet, UsageValueError

pytestmark = pytest.mark.once
KINDS = "Samplers", "UniformBuffers", "StorageBuffers", "SampledImages", "StorageImages"
# Each kind in a stage, all resources in a stage, and how many stages the limits of a pipeline have.
MOLTENVK, RASPBERRY_PI = ((16, 31, 31, 256, 256), 287, 5), ((16, 16, 8, 16, 4), 128, 6)


def limit(device, gpu, mark=""):
    (counts, resources, stages), limits = gpu, vars(device._logical.limits)
    for kind, most in zip(KINDS, counts, strict=True):
        limits[f"maxPerStageDescriptor{mark}{kind}"] = most
        limits[f"maxDescriptorSet{mark}{kind}"] = stages * most
    limits[f"maxPerStage{mark}Resources"] = resources


def picking(*declarations, value="textureLod(textures[i], vec2(0), 0).r"):
    return f"""{NONUNIFORM} {OUT} layout(binding = 1) uniform sampler2D textures[];
    layout(push_constant) uniform P {{ uint i; }}; {" ".join(declarations)}
    void main() {{ result.o[0] = {value}; }}"""


def check_last_entry(device, index):
    made, result = pipeline(device, picking()), Buffer(device, 4)
    table = DescriptorSet(made, result, [])
    table[1, index] = texture(device, 3)
    run(made, 1, table, push=np.uint32(index))
    assert read(result) == [3]
    return table


def test_a_table_takes_the_large_limits_of_moltenvk(device):
    need(device, "runtimeDescriptorArray")
    limit(device, MOLTENVK)
    check_last_entry(device, 5000)


@pytest.mark.parametrize("gpu", [MOLTENVK, RASPBERRY_PI])
def test_a_table_has_all_that_small_limits_allow(device, gpu):
    need(device, "runtimeDescriptorArray")
    limit(device, gpu)
    limit(device, gpu, "UpdateAfterBind")
    table = check_last_entry(device, 15)
    with pytest.raises(UsageValueError, match=r"'textures'.*between 0 and 15"):
        table[1, 16] = texture(device, 3)


@pytest.mark.parametrize("gpu", [None, MOLTENVK])
def test_four_sets_each_with_a_table(device, gpu):
    need(device, "runtimeDescriptorArray")
    if gpu:
        limit(device, gpu)
    sets = [f"layout(set = {n}, binding = 0) uniform sampler2D t{n}[];" for n in (1, 2, 3)]
    reads = [f"textureLod({name}[i], vec2(0), 0).r" for name in ("textures", "t1", "t2", "t3")]
    made, result = pipeline(device, picking(*sets, value=" + ".join(reads))), Buffer(device, 4)
    lists = [[None] * 1023 + [texture(device, 1 << n)] for n in range(4)]
    run(made, 1, result, *lists, push=np.uint32(1023))
    assert read(result) == [15]


@pytest.mark.parametrize("gpu", [MOLTENVK, RASPBERRY_PI])
@pytest.mark.parametrize("number", [0, 1])
def test_each_stage_counts_apart(device, gpu, number):
    limit(device, gpu)

    def made(count):
        heights = "layout(binding = 0) uniform sampler2D heights[16];"
        vertex = heights + COVER.replace("value = z", "value = texture(heights[15], vec2(0)).r")
        maps = f"layout(set = {number}, binding = 1) uniform sampler2D maps[{count}];"
        return graphics(device, fragment("value + texture(maps[15], vec2(0)).r", maps), vertex)

    given = [texture(device, 1)] * 16, [texture(device, 2)] * 16
    assert drawn(made(16), *given, push=push(0)) == {3}
    with pytest.raises(
        UsageValueError, match=r"fragment shader needs 17 of .*Samplers, for 'maps'"
    ):
        made(17)


def test_attachments_count_as_resources(device):
    limit(device, (MOLTENVK[0], 2, 5))
    shading = fragment("x", "layout(binding = 0) readonly buffer B { float x; };")
    assert drawn(graphics(device, shading), floats(device, 2), push=push(0)) == {2}
    with pytest.raises(UsageValueError, match="3 of maxPerStageResources"):
        graphics(device, shading, color=[FLOAT, FLOAT])


# RADV with no GPU has no semaphores, so stubs stand in. Layouts, pools and sets are the driver's.
ON_RADV = """
import itertools, timeline, vulkan as vk
from timeline._driver.table import DeviceTable

def create_semaphore(device, info, allocator, out):
    out[0] = vk.ffi.cast("VkSemaphore", 8)

def with_stubs(self, *arguments, real=DeviceTable.__init__):
    real(self, *arguments)
    self.vkCreateSemaphore = create_semaphore
    for name in "DestroySemaphore", "WaitSemaphores", "DeviceWaitIdle", "GetSemaphoreCounterValue":
        setattr(self, f"vk{name}", lambda *_: 0)

DeviceTable.__init__ = with_stubs
timeline._setup.instance.InstanceState.set_name = lambda *_: None
with timeline.Device() as device:
    for first, second, third in itertools.permutations((0, 2, 5)):
        made = timeline.ComputePipeline(device, timeline.glsl(f'''
            #extension GL_EXT_nonuniform_qualifier : require
            layout(binding = {first}) uniform sampler2D textures[];
            layout(binding = {second}) buffer A {{ vec4 color; }} results[];
            layout(binding = {third}) buffer B {{ uint i; }} indices[1];
            void main() {{
                uint i = indices[0].i; results[i].color = textureLod(textures[i], vec2(0), 0);
            }}''', "comp"))
        table = timeline.DescriptorSet(made, None, None, None)._inner
        assert table.make_bind(table.variables).handles[0]
    print(device.gpu_name)
"""


def test_radv_allocates_tables_at_any_binding():
    if not (found := glob.glob("/usr/share/vulkan/icd.d/radeon_icd*.json")):
        pytest.skip("needs Mesa's RADV")
    environment = {"RADV_FORCE_FAMILY": "navi21", "MESA_SHADER_CACHE_DISABLE": "true"}
    done = run_program(ON_RADV, VK_DRIVER_FILES=found[0], LD_LIBRARY_PATH="", **environment)
    assert "NAVI21" in done.stdout.upper()
