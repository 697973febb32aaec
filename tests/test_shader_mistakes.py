"""A mistake raises before anything is recorded, and names the shader's variable."""

import pytest
import vulkan as vk
from computing import COPY, R32, STORAGE, floats, giving, pipeline, read, run, texture
from helpers import count_calls

import timeline
from timeline import Buffer, DescriptorSet, Image, UsageError

SAMPLED = "layout(binding = 1) uniform sampler2D wrong;", "texelFetch(wrong, ivec2(0), 0).r"
STORED = "layout(binding = 1, r32f) uniform image2D wrong;", "imageLoad(wrong, ivec2(0)).r"
BLOCK = "layout(binding = 1) buffer B { vec4 v; } wrong;", "wrong.v.w"
UNIFORM = "layout(binding = 1) uniform B { float v; } wrong;", "wrong.v"
TEXELS = "layout(binding = 1) uniform samplerBuffer wrong;", "texelFetch(wrong, 0).r"
ARRAY = "layout(binding = 1) buffer B { float v; } wrong[2];", "wrong[1].v"
SHADOW = "layout(binding = 1) uniform sampler2DShadow wrong;", "textureLod(wrong, vec3(0), 0)"


def destroyed(resource):
    resource.destroy()
    return resource


MISTAKES = {
    "no resource is given": (BLOCK, lambda d: []),
    "too many": (BLOCK, lambda d: [Buffer(d, 16)] * 2),
    "must be a Buffer": (BLOCK, lambda d: [texture(d, 0)]),
    "must be an Image": (SAMPLED, lambda d: [Buffer(d, 16)]),
    "must be a list": (ARRAY, lambda d: [Buffer(d, 16)]),
    "2 elements, not 3": (ARRAY, lambda d: [[Buffer(d, 16)] * 3]),
    "Buffer.*destroyed": (BLOCK, lambda d: [destroyed(Buffer(d, 16))]),
    "Image.*destroyed": (SAMPLED, lambda d: [destroyed(texture(d, 0))[0]]),
    "VK_IMAGE_USAGE_STORAGE_BIT": (STORED, lambda d: [texture(d, 0)]),
    "UNIFORM_TEXEL_BUFFER_BIT": (TEXELS, lambda d: [(Buffer(d, 16), R32)]),
    "names no format": (TEXELS, lambda d: [Buffer(d, 16, usage=4)]),
    "minStorageBufferOffsetAlignment": (BLOCK, lambda d: [Buffer(d, 64)[1:]]),
    "fewer than the 16": (BLOCK, lambda d: [Buffer(d, 12)]),
    "maxUniformBufferRange": (UNIFORM, lambda d: [Buffer(d, d.limits.maxUniformBufferRange + 1)]),
    "declares VK_FORMAT_R32_SFLOAT": (
        STORED,
        lambda d: [Image(d, (1, 1), vk.VK_FORMAT_R8G8B8A8_UNORM, usage=STORAGE)],
    ),
    "reads floats": (SAMPLED, lambda d: [Image(d, (1, 1), vk.VK_FORMAT_R32_UINT)]),
    "wants a 2D image": (SAMPLED, lambda d: [Image(d, (1, 1), R32, layers=2)]),
    "wants one sample": (SAMPLED, lambda d: [Image(d, (1, 1), R32, samples=4)]),
    "compares depths": (SHADOW, lambda d: [Image(d, (1, 1), vk.VK_FORMAT_D32_SFLOAT)]),
}


def assert_refused(device, words, *arguments, **options):
    """The command buffer can still be used."""
    commands, calls = device.compute.begin(), count_calls(device)
    with pytest.raises(UsageError, match=words) as caught:
        commands.dispatch(*arguments, **options)
    assert not [name for name in calls if name.startswith("vkCmd")]
    commands.dispatch(pipeline(device, COPY), 1, floats(device, 5), out := Buffer(device, 4))
    device.compute.submit(commands)
    assert read(out) == [5]
    return str(caught.value)


@pytest.mark.parametrize("words", MISTAKES)
def test_a_wrong_resource(device, words):
    shader, make = MISTAKES[words]
    if "Range" in words and device.limits.maxUniformBufferRange > 1 << 28:
        pytest.skip("the limit is too large to exceed")
    made, given = giving(device, *shader), [Buffer(device, 4), *make(device)]
    assert "'wrong'" in assert_refused(device, words, made, 1, *given)
    with pytest.raises(UsageError, match=words):
        DescriptorSet(made, *given)


def test_objects_of_another_device(device, new_device):
    other, sample, out = new_device(), giving(device, *SAMPLED), Buffer(device, 4)
    for given in (texture(other, 0), (texture(device, 0), other.sampler())):
        assert_refused(device, "'wrong'.*another device", sample, 1, out, given)
    foreign = giving(other, *SAMPLED)
    assert_refused(device, "another device", foreign, 1, out, texture(device, 0))
    assert_refused(device, "another device", sample, 1, DescriptorSet(foreign, None, None))


@pytest.mark.parametrize("push", [b"", bytes(3), bytes(8)])
def test_push_constants_of_the_wrong_size(device, push):
    made = giving(device, "layout(push_constant) uniform P { float v; } scale;", "scale.v")
    assert_refused(device, "4 bytes.*'scale'", made, 1, Buffer(device, 4), push=push)


@pytest.mark.parametrize("groups", [2**32, (1, 2**31), -1, 1.5, (), (1, 1, 1, 1), None])
def test_wrong_groups(device, groups):
    assert_refused(device, "groups", giving(device, "", "1"), groups, Buffer(device, 4))


def test_an_image_that_needs_two_layouts(device):
    stored = "layout(binding = 2, r32f) uniform image2D other;"
    both = giving(device, SAMPLED[0] + stored, SAMPLED[1] + " + imageLoad(other, ivec2(0)).r")
    image = texture(device, 0, usage=STORAGE)
    given = Buffer(device, 4), image, image
    for each in (given, [DescriptorSet(both, *given)]):
        assert_refused(device, "'wrong'.*'other'.*layouts", both, 1, *each)


def test_a_set_that_is_empty_destroyed_or_of_other_bindings(device):
    block = giving(device, *BLOCK)
    descriptors = DescriptorSet(block, Buffer(device, 4), None)
    assert_refused(device, "'wrong'.*is empty", block, 1, descriptors)
    descriptors[1] = Buffer(device, 16)
    assert_refused(device, "does not fit.*'wrong'", giving(device, *SAMPLED), 1, descriptors)
    assert_refused(device, "destroyed", block, 1, destroyed(descriptors))
    assert_refused(device, "destroyed", destroyed(block), 1, Buffer(device, 4), Buffer(device, 16))


def test_a_set_is_checked_against_each_pipeline_that_it_serves(device):
    copy = pipeline(device, COPY.replace("readonly", ""))
    run(copy, 1, small := DescriptorSet(copy, Buffer(device, 4), Buffer(device, 4)))
    assert_refused(device, "'wrong'.*fewer than the 16", giving(device, *BLOCK), 1, small)
    textured = DescriptorSet(giving(device, *SAMPLED), Buffer(device, 4), texture(device, 0))
    integers = giving(device, SAMPLED[0].replace("sampler", "usampler"), SAMPLED[1])
    assert_refused(device, "'wrong'.*reads uints", integers, 1, textured)


@pytest.mark.parametrize("key", [2, -1, (1, 2), (1, -1), (0, 1), "wrong", (1, 0, 0)])
def test_a_wrong_place_in_a_set(device, key):
    descriptors = DescriptorSet(giving(device, *ARRAY), None, None)
    with pytest.raises(UsageError):
        descriptors[key] = Buffer(device, 4)


def test_a_group_that_is_too_large_and_an_unknown_constant(device):
    source = "layout(local_size_x_id = 0) in; void main() {}"
    with pytest.raises(timeline.UsageValueError, match="local size"):
        pipeline(device, source, constants={0: 1 << 20})
    with pytest.raises(timeline.UsageValueError, match="no constant 'N'"):
        pipeline(device, source, constants={"N": 1})


def test_too_much_shared_memory(device):
    source = """layout(constant_id = 0) const int N = 1; shared vec2 a[N], b[N];
    void main() { a[0] = b[0]; }"""
    most = device.limits.maxComputeSharedMemorySize // 16
    assert run(pipeline(device, source, constants={"N": most}), 1).wait(30)
    with pytest.raises(timeline.UsageValueError, match=f"{16 * most + 16} bytes of shared memory"):
        pipeline(device, source, constants={"N": most + 1})


def test_a_transfer_queue_takes_no_dispatch(device, two_queues):
    with pytest.raises(timeline.UsageValueError, match="cannot serve"):
        device.transfer.begin().dispatch(giving(device, "", "1"), 1, Buffer(device, 4))
