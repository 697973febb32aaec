"""Images of every kind: their layouts, their views, and their data."""

import numpy as np
import pytest
import vulkan as vk
from helpers import count_calls, live_handles
from raw_vulkan import barriers, submits

import timeline
from timeline import Image, SetupError, Staging, UsageValueError, Use
from timeline._resources.formats import format_of

READ, WRITE = Use.TRANSFER_READ, Use.TRANSFER_WRITE
RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM
COLOR, DEPTH, STENCIL = 1, 2, 4  # VK_IMAGE_ASPECT_*_BIT
DEPTH_USAGE = vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT
KINDS = {  # the arguments, the shape of level 1, and the type of the view
    "2D": ({"extent": (10, 6)}, (3, 5), "2D"),
    "one row": ({"extent": (8, 1)}, (4,), "2D"),
    "3D": ({"extent": (10, 6, 4)}, (2, 3, 5), "3D"),
    "array": ({"extent": (10, 6), "layers": 4}, (4, 3, 5), "2D_ARRAY"),
    "cube": ({"extent": (4, 4), "layers": 6, "cube": True}, (6, 2, 2), "CUBE"),
}


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.fixture
def staging(device):
    return Staging(device.transfer)


@pytest.fixture
def depth_stencil(device):
    return Image(device, (4, 2), vk.VK_FORMAT_D32_SFLOAT_S8_UINT, usage=DEPTH_USAGE)


def transitions(seen):
    return [layout for barrier in seen for layout in barrier.layouts]


@pytest.mark.parametrize(("arguments", "shape", "view_type"), KINDS.values(), ids=KINDS)
def test_each_kind(device, staging, arguments, shape, view_type):
    image, data = Image(device, format=RGBA, levels=2, **arguments), noise(*shape, 4)
    staging.upload(image, data, level=1)
    back = Staging(device.graphics).download(image, level=1, into=np.zeros_like(data)).result(10)
    assert (back == data).all() and (image.extent, image.format) == (arguments["extent"], RGBA)
    assert image.view == image.view != image.view_of(image.part(level=1, layer=0))
    kind = image._inner.shape.view_type(image.layers)
    assert kind == getattr(vk, f"VK_IMAGE_VIEW_TYPE_{view_type}")


def test_several_cubes_need_their_feature(device):
    assert Image(device, (2, 2), RGBA, layers=12, cube=True).view
    device._logical.features -= {"imageCubeArray"}
    with pytest.raises(UsageValueError, match="imageCubeArray"):
        Image(device, (2, 2), RGBA, layers=12, cube=True)


def test_parts_of_layers_and_of_a_volume(device, staging):
    array, volume = Image(device, (5, 4), RGBA, layers=3), Image(device, (5, 4, 3), RGBA)
    model, patch = noise(3, 4, 5, 4), noise(2, 3, 4)
    for image in (array, volume):
        staging.upload(image, model)
    staging.upload(array, patch, layer=1, offset=(2, 1), extent=(3, 2))
    staging.upload(volume, patch, offset=(2, 1, 1), extent=(3, 2, 1))
    model[1, 1:3, 2:] = patch
    assert staging.download(array).result(10) == staging.download(volume).result(10)
    assert staging.download(array, layer=1).result(10) == model[1].tobytes()
    assert staging.download(volume, offset=(1, 1, 1)).result(10) == model[1:, 1:, 1:].tobytes()


def test_mipmaps_by_blits(device, queue):
    image, commands = Image(device, (8, 8), RGBA, levels=4), queue.begin()
    halves = np.zeros((8, 8, 4), np.uint8)
    halves[:, 4:] = 200
    commands.upload(image, halves)
    for level in range(1, 4):
        commands.use(image, READ, subresources=image.part(level - 1))
        commands.use(image, WRITE, subresources=image.part(level), discard=True)
        source, target = ([[0, 0, 0], [side >> level, side >> level, 1]] for side in (16, 8))
        blit = vk.VkImageBlit([COLOR, level - 1, 0, 1], source, [COLOR, level, 0, 1], target)
        commands.vkCmdBlitImage(
            image, READ.layout, image, WRITE.layout, 1, [blit], vk.VK_FILTER_LINEAR
        )
    with barriers(device) as seen:
        commands.use(image, Use.GRAPHICS_READ)
    sampled = Use.GRAPHICS_READ.layout
    assert transitions(seen) == [
        (READ.layout, sampled, (COLOR, 0, 3, 0, 1)),
        (WRITE.layout, sampled, (COLOR, 3, 1, 0, 1)),
    ]
    two, one = commands.download(image, level=2), commands.download(image, level=3)
    queue.submit(commands)
    assert list(two.result(10)[::4]) == [0, 200, 0, 200] and list(one.result(10)) == [100] * 4


def test_the_first_transition_is_made_in_front_from_the_layout_at_the_submit(device, queue):
    image, late, early = (
        Image(device, (2, 2), RGBA, layers=3, zeroed=False),
        queue.begin(),
        queue.begin(),
    )
    with barriers(device) as seen:
        late.use(image, READ)
        early.use(image, WRITE, subresources=image.part(layer=1))
        assert not seen
        queue.submit(early)
        queue.submit(late)
    assert transitions(seen) == [
        (0, WRITE.layout, (COLOR, 0, 1, 1, 1)),
        (0, READ.layout, (COLOR, 0, 1, 0, 1)),
        (WRITE.layout, READ.layout, (COLOR, 0, 1, 1, 1)),
        (0, READ.layout, (COLOR, 0, 1, 2, 1)),
    ]


@pytest.mark.parametrize("in_front", [False, True])
@pytest.mark.parametrize(
    ("declare", "keeps_contents"),
    [
        (lambda commands, image: commands.use(image, WRITE), True),
        (lambda commands, image: commands.use(image, WRITE, discard=True), False),
        (lambda commands, image: commands.use([image], WRITE, discard=True), False),
        (lambda commands, image: commands.upload(image, bytes(16)), False),
        (lambda commands, image: commands.upload(image, bytes(8), extent=(2, 1)), True),
    ],
)
def test_contents_are_discarded_only_if_unwanted(device, queue, declare, keeps_contents, in_front):
    image, commands = Image(device, (2, 2), RGBA), queue.begin()
    commands.use(image, READ)
    if in_front:
        queue.submit(commands)
        commands = queue.begin()
    with barriers(device) as seen:
        declare(commands, image)
        queue.submit(commands)
    assert transitions(seen)[0][:2] == (READ.layout if keeps_contents else 0, WRITE.layout)


def test_different_levels_are_independent(two_queues, device, gate):
    (one, other), image = two_queues, Image(device, (2, 2), RGBA, levels=2)
    Staging(one).upload(image, bytes(16), wait=gate.at(1))
    with submits(device) as seen:
        assert Staging(other).upload(image, bytes(4), level=1).wait(10)
    assert seen[0].waits == []


def test_depth_and_stencil(device, queue, staging, depth_stencil):
    image, commands = depth_stencil, queue.begin()
    commands.use(image, WRITE)
    value = vk.VkClearDepthStencilValue(0.25, 7)
    commands.vkCmdClearDepthStencilImage(image, WRITE.layout, value, 1, [image.part()])
    commands.use(image, Use.DEPTH_ATTACHMENT)
    commands.use(image, Use.DEPTH_READ | Use.GRAPHICS_READ)
    queue.submit(commands)
    assert image.aspects == DEPTH | STENCIL and image.view_of(image.part(aspect=DEPTH))
    assert list(staging.download(image, aspect=STENCIL).result(10)) == [7] * 8
    staging.upload(image, bytes(range(8)), aspect=STENCIL)
    assert staging.download(image).result(10) == np.full(8, 0.25, np.float32).tobytes()
    assert staging.download(image, aspect=STENCIL).result(10) == bytes(range(8))


@pytest.mark.parametrize("how", ["use", "upload"])
def test_discarding_one_aspect_keeps_the_other(device, queue, depth_stencil, how):
    image, commands = depth_stencil, queue.begin()
    commands.use(image, READ)
    with barriers(device) as seen:
        if how == "use":
            commands.use(image, WRITE, discard=True, subresources=image.part(aspect=STENCIL))
        else:
            commands.upload(image, bytes(8), aspect=STENCIL)
    assert transitions(seen) == [(READ.layout, WRITE.layout, (DEPTH | STENCIL, 0, 1, 0, 1))]


def test_only_a_graphics_queue_copies_depth(two_queues, device, depth_stencil):
    with pytest.raises(UsageValueError, match=r"transfer queue cannot copy.*device\.graphics"):
        device.transfer.begin().download(depth_stencil)


def test_render_resolve_and_read_back(device, queue):
    usage = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT
    samples, image = (Image(device, (4, 4), RGBA, usage=usage, samples=n) for n in (4, 1))
    depth = Image(device, (4, 4), vk.VK_FORMAT_D16_UNORM, usage=DEPTH_USAGE, samples=4)
    colour = vk.VkRenderingAttachmentInfo(
        imageView=samples.view,
        imageLayout=Use.COLOR_ATTACHMENT.layout,
        resolveMode=vk.VK_RESOLVE_MODE_AVERAGE_BIT,
        resolveImageView=image.view,
        resolveImageLayout=Use.COLOR_ATTACHMENT.layout,
        loadOp=vk.VK_ATTACHMENT_LOAD_OP_CLEAR,
        clearValue=vk.VkClearValue(color=vk.VkClearColorValue(float32=[1, 0, 1, 0])),
    )
    tests = vk.VkRenderingAttachmentInfo(
        imageView=depth.view,
        imageLayout=Use.DEPTH_ATTACHMENT.layout,
        loadOp=vk.VK_ATTACHMENT_LOAD_OP_CLEAR,
    )
    area = vk.VkRect2D(extent=vk.VkExtent2D(4, 4))
    rendering = vk.VkRenderingInfo(
        renderArea=area, layerCount=1, pColorAttachments=[colour], pDepthAttachment=tests
    )
    for _ in range(2):
        commands = queue.begin()
        commands.use([samples, image], Use.COLOR_ATTACHMENT, discard=True)
        commands.use(depth, Use.DEPTH_ATTACHMENT, discard=True)
        commands.vkCmdBeginRendering(rendering)
        commands.vkCmdEndRendering()
        download = commands.download(image)
        queue.submit(commands)
    assert download.result(10) == b"\xff\0\xff\0" * 16
    with pytest.raises(UsageValueError, match="resolve it first"):
        queue.begin().download(samples)


@pytest.mark.parametrize(("name", "size"), [("BC1_RGBA_UNORM", 8), ("BC7_UNORM", 16)])
def test_compressed_formats(new_device, name, size):
    device = new_device(features=["textureCompressionBC"])
    image = Image(device, (10, 6), getattr(vk, f"VK_FORMAT_{name}_BLOCK"), levels=4)
    staging, blocks, last = Staging(device.transfer), noise(2, 3, size), noise(size)
    staging.upload(image, blocks)
    staging.upload(image, last, level=3)
    # Layer 1.4.341 takes these writes to reach into other memory, and would see a hazard there.
    staging.upload(image, last, offset=(8, 4)).wait()
    blocks[1, 2] = last
    assert staging.download(image).result(10) == blocks.tobytes()
    assert staging.download(image, level=3).result(10) == last.tobytes()
    for where in ({"offset": (2, 0), "extent": (4, 4)}, {"extent": (3, 4)}):
        with pytest.raises(UsageValueError, match="blocks of 4x4"):
            staging.upload(image, last, **where)


@pytest.mark.parametrize(
    ("name", "sizes", "block"),
    [
        ("R4G4_UNORM_PACK8", {COLOR: 1}, (1, 1)),
        ("R8G8B8_SRGB", {COLOR: 3}, (1, 1)),
        ("A2B10G10R10_UNORM_PACK32", {COLOR: 4}, (1, 1)),
        ("E5B9G9R9_UFLOAT_PACK32", {COLOR: 4}, (1, 1)),
        ("R10X6G10X6_UNORM_2PACK16", {COLOR: 4}, (1, 1)),
        ("R64G64B64A64_SFLOAT", {COLOR: 32}, (1, 1)),
        ("X8_D24_UNORM_PACK32", {DEPTH: 4}, (1, 1)),
        ("D16_UNORM_S8_UINT", {DEPTH: 2, STENCIL: 1}, (1, 1)),
        ("S8_UINT", {STENCIL: 1}, (1, 1)),
        ("BC4_SNORM_BLOCK", {COLOR: 8}, (4, 4)),
        ("ETC2_R8G8B8A1_SRGB_BLOCK", {COLOR: 8}, (4, 4)),
        ("ETC2_R8G8B8A8_SRGB_BLOCK", {COLOR: 16}, (4, 4)),
        ("EAC_R11G11_UNORM_BLOCK", {COLOR: 16}, (4, 4)),
        ("ASTC_10x6_SFLOAT_BLOCK", {COLOR: 16}, (10, 6)),
        ("PVRTC1_2BPP_UNORM_BLOCK_IMG", {COLOR: 8}, (8, 4)),
    ],
)
def test_the_sizes_of_formats(name, sizes, block):
    described = format_of(getattr(vk, f"VK_FORMAT_{name}"))
    assert {aspect: texel.size for aspect, texel in described.texels.items()} == sizes
    assert described.block == block


def test_every_core_colour_format_of_this_gpu(device, queue):
    """In one command buffer, so that each has to be aligned after the one before."""
    commands, expected = queue.begin(), []
    for format in range(1, vk.VK_FORMAT_D16_UNORM):
        try:
            image, data = (
                Image(device, (3, 1), format),
                noise(3 * format_of(format).texels[COLOR].size),
            )
            commands.upload(image, data)
        except (SetupError, UsageValueError) as error:
            assert "no image of" in str(error) or "VK_IMAGE_USAGE_TRANSFER" in str(error)
        else:
            expected.append((commands.download(image), data.tobytes()))
    queue.submit(commands)
    assert len(expected) > 40 and all(each.result(10) == data for each, data in expected)


@pytest.mark.parametrize(
    "shaped",
    [
        lambda data: data,
        lambda data: data.ravel(),
        lambda data: data.tobytes(),
        lambda data: data.reshape(3, 20),
        lambda data: data[None],
        lambda data: data.view(np.uint32)[..., 0],
        np.asfortranarray,
    ],
)
def test_numpy_shapes(device, staging, shaped):
    image, data = Image(device, (5, 3), RGBA), noise(3, 5, 4)
    staging.upload(image, shaped(data))
    assert staging.download(image).result(10) == data.tobytes()


def test_pillows_bytes(device, staging):
    pillow = pytest.importorskip("PIL.Image")
    picture = pillow.fromarray(noise(3, 5, 4))
    image = Image(device, picture.size, RGBA)
    for data in (picture.tobytes(), np.asarray(picture)):
        staging.upload(image, data)
        assert pillow.frombytes("RGBA", image.extent, staging.download(image).result(10)) == picture


@pytest.mark.parametrize(
    ("data", "where", "message"),
    [
        (noise(3, 5, 3), {}, "45 bytes, but this part of Image .* has 60: 3 x 5 times 4"),
        (noise(3, 5, 4).astype(float), {}, "holds float64"),
        (noise(5, 3, 4), {}, r"shape \(5, 3, 4\), but must begin with \(3, 5\)"),
        (noise(4, 3, 5), {}, "must begin with"),
        (np.zeros((5, 3), np.uint32), {}, "must begin with"),
        (noise(60), {"level": 1}, "has 8"),
        (noise(4), {"level": 2}, "level"),
        (noise(60), {"layer": 1}, "layer"),
        (noise(60), {"aspect": DEPTH}, "aspect"),
        (noise(8), {"offset": (4, 0), "extent": (2, 1)}, "outside level 0"),
        (noise(4), {"offset": (5, 0)}, "outside level 0"),
        (noise(4), {"offset": (-1, 0)}, "offset"),
        (noise(4), {"offset": 4}, "2 integers"),
        (noise(4), {"extent": (1, 1, 1)}, "2 integers"),
        (noise(0), {"extent": (0, 1)}, "extent"),
    ],
)
def test_a_wrong_size_or_shape_records_nothing(device, queue, data, where, message):
    image, commands = Image(device, (5, 3), RGBA, levels=2), queue.begin()
    calls = count_calls(device)
    with pytest.raises(timeline.UsageError, match=message):
        commands.upload(image, data, **where)
    with pytest.raises(timeline.UsageError, match=message):
        commands.download(image, into=data, **where)
    with pytest.raises(UsageValueError, match="size is 4"):
        commands.download(image, 4)
    assert not calls
    with submits(device) as seen:
        queue.submit(commands)
    assert seen[0].command_buffers == 1


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"extent": 4}, TypeError, "extent"),
        ({"extent": (4,)}, TypeError, "extent"),
        ({"extent": (4, 0)}, ValueError, "extent"),
        ({"extent": (4.0, 4)}, TypeError, "extent"),
        ({"extent": (1 << 20, 1)}, SetupError, "the largest is"),
        ({"format": 0}, ValueError, "VK_FORMAT"),
        ({"format": 999}, ValueError, "VK_FORMAT"),
        ({"format": "rgba"}, TypeError, "format"),
        ({"format": vk.VK_FORMAT_G8_B8R8_2PLANE_420_UNORM}, ValueError, "conversion"),
        ({"levels": 4}, ValueError, "levels"),
        ({"layers": 1 << 20}, SetupError, "layers"),
        ({"extent": (4, 4, 4), "layers": 2}, ValueError, "one layer"),
        ({"samples": 3}, ValueError, "power of two"),
        ({"samples": 64}, SetupError, "64 samples"),
        ({"samples": 4, "levels": 2}, ValueError, "one level"),
        ({"cube": True}, ValueError, "six layers"),
        ({"usage": DEPTH_USAGE}, SetupError, "DEPTH_STENCIL_ATTACHMENT_BIT"),
        ({"usage": 1 << 30}, ValueError, "0x40000000"),
        ({"usage": vk.VK_IMAGE_USAGE_TRANSIENT_ATTACHMENT_BIT}, ValueError, "TRANSIENT"),
        ({"usage": vk.VK_IMAGE_USAGE_FRAGMENT_DENSITY_MAP_BIT_EXT}, ValueError, "extensions="),
    ],
)
def test_an_image_that_cannot_be(device, arguments, error, message):
    calls = count_calls(device)
    with pytest.raises(error, match=message):
        Image(device, **{"extent": (4, 4), "format": RGBA, **arguments})
    assert not live_handles(calls)


def test_ranges_are_checked_and_completed(device, queue):
    image, commands = Image(device, (4, 4), RGBA, levels=3, layers=2, zeroed=False), queue.begin()
    for fields in ((COLOR, 3, 1, 0, 1), (COLOR, 0, 1, 1, 2), (COLOR, 0, 0, 0, 1), (2, 0, 1, 0, 1)):
        with pytest.raises(UsageValueError):
            commands.use(image, READ, subresources=vk.VkImageSubresourceRange(*fields))
    rest = vk.VkImageSubresourceRange(
        COLOR, 1, vk.VK_REMAINING_MIP_LEVELS, 0, vk.VK_REMAINING_ARRAY_LAYERS
    )
    commands.use(image, READ, subresources=rest)
    with barriers(device) as seen:
        queue.submit(commands)
    assert transitions(seen) == [(0, READ.layout, (COLOR, 1, 2, 0, 2))]


def test_views_go_with_their_image(device):
    calls, image = count_calls(device), Image(device, (4, 4), RGBA, levels=2)
    assert image.view and image.view_of(image.part(1))
    assert live_handles(calls)["ImageView"] == 2
    image.destroy()
    device.wait_idle()
    assert not live_handles(calls)
    with pytest.raises(timeline.DestroyedObjectError):
        _ = image.view
