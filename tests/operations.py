"""Each way to write a resource, and each way to read one.

The choice follows the synchronization group of Khronos's conformance suite. A writer puts one small
number in every element of a resource, and a reader returns a resource that shows what it found. The
number is also a valid index, draw and dispatch, so any writer of buffers can feed those readers.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import operation_shaders as shaders
import vulkan as vk
from operation_shaders import SIDE, TARGET_BUFFER, TARGET_IMAGE, Shader

import timeline
from timeline import Use

COUNT = SIDE * SIDE
NUMBERS = 3, 4, 5, 6  # a draw of fewer than three vertices may run no shader
TRANSFER, COMPUTE, GRAPHICS = range(3)  # each queue can do all that those before it can
SRC, DST = vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL, vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL


class Kind(NamedTuple):
    """Of resource. Each has `COUNT` elements."""

    name: str
    format: int = 0
    dtype: type = np.uint32
    usage: int = 0
    extent: tuple = (SIDE, SIDE)
    samples: int = 1
    queue: int = TRANSFER  # the least that can copy it


_DRAWN, _TESTED = (
    vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT,
    vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT,
)
BUFFER = Kind("buffer")
COLOR = Kind("color", vk.VK_FORMAT_R32_UINT, usage=_DRAWN | vk.VK_IMAGE_USAGE_STORAGE_BIT)
VOLUME = Kind("volume", vk.VK_FORMAT_R32_UINT, extent=(8, 8, 4))
SAMPLES = Kind("multisampled", vk.VK_FORMAT_R32_UINT, usage=_DRAWN, samples=4, queue=GRAPHICS)
DEPTH = Kind("depth", vk.VK_FORMAT_D32_SFLOAT, np.float32, _TESTED, queue=GRAPHICS)
STENCIL = Kind("stencil", vk.VK_FORMAT_S8_UINT, np.uint8, _TESTED, queue=GRAPHICS)
_COPIED = COLOR, VOLUME, DEPTH, STENCIL


class Pair:
    """The resources of one writer and one reader, which share only `resource`.

    All are new, so each is raw only if one of the two operations makes it so. The operations'
    inputs are filled by `setup`, so that no barrier of theirs falls between the write and the read.
    """

    def __init__(self, device, pipelines, kind, number):
        self.device, self.pipelines, self.kind, self.number = device, pipelines, kind, number
        self.data = np.full(COUNT, number / 8 if kind is DEPTH else number, kind.dtype)
        self.setup = device.graphics.begin()
        self._made = []
        self.resource = self.new(kind)

    def new(self, kind):
        if kind is BUFFER:
            made = timeline.Buffer(self.device, self.data.nbytes)
        else:
            options = {"usage": kind.usage, "samples": kind.samples}
            made = timeline.Image(self.device, kind.extent, kind.format, **options)
        self._made.append(made)
        return made

    def filled(self, kind, data=None):
        made = self.new(kind)
        if kind is SAMPLES:
            _clear(self.setup, made, self.number)
        else:
            self.setup.upload(made, self.data if data is None else np.full(COUNT, data, np.uint32))
        return made

    def destroy(self):
        self.pipelines.end_pair()
        for made in self._made:
            made.destroy()


class Operation(NamedTuple):
    name: str
    kinds: tuple
    queue: int  # the least that can record it
    record: Callable  # takes the `Pair` and a command buffer


# Transfers. None of these has a `use`.


def _layers(image):
    return vk.VkImageSubresourceLayers(image.aspects, 0, 0, 1)


def _sides(image):
    return (*image.extent, 1)[:3]


def _copy_buffer(commands, source, target):
    commands.vkCmdCopyBuffer(source, target, 1, [vk.VkBufferCopy(0, 0, source.size)])


def _buffer_region(image):
    return vk.VkBufferImageCopy(imageSubresource=_layers(image), imageExtent=_sides(image))


def _copy_to_image(commands, source, target):
    commands.vkCmdCopyBufferToImage(source, target, DST, 1, [_buffer_region(target)])


def _copy_to_buffer(commands, source, target):
    commands.vkCmdCopyImageToBuffer(source, SRC, target, 1, [_buffer_region(source)])


def _image_region(struct, image):
    return struct(_layers(image), (0, 0, 0), _layers(image), (0, 0, 0), _sides(image))


def _copy_image(commands, source, target):
    commands.vkCmdCopyImage(source, SRC, target, DST, 1, [_image_region(vk.VkImageCopy, source)])


def _resolve(commands, source, target):
    region = _image_region(vk.VkImageResolve, source)
    commands.vkCmdResolveImage(source, SRC, target, DST, 1, [region])


def _blit(commands, source, target):
    corners = [(0, 0, 0), _sides(source)]
    region = vk.VkImageBlit(_layers(source), corners, _layers(target), corners)
    commands.vkCmdBlitImage(source, SRC, target, DST, 1, [region], vk.VK_FILTER_NEAREST)


def _clear_value(image, number):
    if image.aspects == vk.VK_IMAGE_ASPECT_COLOR_BIT:
        return vk.VkClearValue(color=vk.VkClearColorValue(uint32=[number] * 4))
    return vk.VkClearValue(depthStencil=vk.VkClearDepthStencilValue(number / 8, number))


def _clear(commands, image, number):
    value = _clear_value(image, number)
    if image.aspects == vk.VK_IMAGE_ASPECT_COLOR_BIT:
        commands.vkCmdClearColorImage(image, DST, value.color, 1, [image.part()])
    else:
        commands.vkCmdClearDepthStencilImage(image, DST, value.depthStencil, 1, [image.part()])


def _write_from(transfer, kind=None):
    return lambda pair, commands: transfer(commands, pair.filled(kind or pair.kind), pair.resource)


def _read_into(transfer, kind=None):
    def record(pair, commands):
        found = pair.new(kind or pair.kind)
        transfer(commands, pair.resource, found)
        return found

    return record


def _fill(pair, commands):
    commands.vkCmdFillBuffer(pair.resource, 0, pair.resource.size, pair.number)


def _update(pair, commands):
    commands.vkCmdUpdateBuffer(pair.resource, 0, pair.resource.size, pair.data)


def _upload(pair, commands):
    commands.upload(pair.resource, pair.data)


def _download(pair, commands):
    return commands.download(pair.resource)


def _clear_image(pair, commands):
    _clear(commands, pair.resource, pair.number)


# Shaders. Vertices, indices and indirect arguments have no `use`, but see `before_bind`.

_EACH = f"for (int i = 0; i < {COUNT}; i++)"
_TEXEL = f"ivec2(i % {SIDE}, i / {SIDE})"


def _run(pair, commands, shader, indirect, *resources):
    if shader.stage == "comp":
        groups = pair.filled(BUFFER, 1) if indirect else None
        pair.pipelines.dispatch(commands, shader, *resources, word=pair.number, indirect=groups)
    else:
        with pair.pipelines.render(commands, shader, *resources, word=pair.number) as draws:
            draws.vkCmdDraw(3, 1, 0, 0)


def _shader_write(shader, indirect, pair, commands):
    _run(pair, commands, shader, indirect, pair.resource)


def _shader_read(shader, indirect, pair, commands):
    found = pair.new(BUFFER)
    _run(pair, commands, shader, indirect, found, pair.resource)
    return found


def _in_each_stage(name, kind, record, statement, *bindings):
    for stage, indirect in [*((stage, False) for stage in shaders.STAGES), ("comp", True)]:
        shader = Shader(stage, f"{_EACH} {statement};", bindings)
        queue = COMPUTE if stage == "comp" else GRAPHICS
        label = f"{name} in {stage}{' indirect' * indirect}"
        yield Operation(label, (kind,), queue, partial(record, shader, indirect))


def _shader_reads(name, kind, binding, element):
    statement = f"target[i] = {element}"
    return _in_each_stage(name, kind, _shader_read, statement, TARGET_BUFFER, binding)


def _draw(indexed, indirect, pair, commands):
    shader = Shader("frag", "color = word;", variables="out uint color")
    with pair.pipelines.render(commands, shader, word=pair.number, target=pair.resource) as draws:
        if indexed:
            _bind_indices(draws, pair.filled(BUFFER, np.arange(COUNT)))
        if indirect:
            record = draws.vkCmdDrawIndexedIndirect if indexed else draws.vkCmdDrawIndirect
            record(pair.filled(BUFFER, [3, 1] + [0] * (COUNT - 2)), 0, 1, 0)
        elif indexed:
            draws.vkCmdDrawIndexed(3, 1, 0, 0, 0)
        else:
            draws.vkCmdDraw(3, 1, 0, 0)


def _bind_indices(draws, buffer):
    draws.vkCmdBindIndexBuffer(buffer, 0, vk.VK_INDEX_TYPE_UINT32)


def _clear_attachment(pair, commands):
    image = pair.resource
    clear = vk.VkClearAttachment(image.aspects, 0, _clear_value(image, pair.number))
    with pair.pipelines.render(commands, target=image) as draws:
        draws.vkCmdClearAttachments(1, [clear], 1, [vk.VkClearRect(((0, 0), image.extent), 0, 1)])


def _largest(stage, value, variables=""):
    """A shader that puts the largest `value` of any invocation in each element."""
    return Shader(stage, f"{_EACH} atomicMax(target[i], {value});", (TARGET_BUFFER,), variables)


def _read_by_draw(shader, draw):
    use = Use.INDIRECT_READ if shader is _INSTANCE else Use.VERTEX_READ

    def record(pair, commands):
        found = pair.filled(BUFFER, 0)
        pair.pipelines.before_bind(commands, pair.resource, use)
        with pair.pipelines.render(commands, shader, found) as draws:
            draw(pair, draws)
        return found

    return record


def _as_vertices(pair, draws):
    draws.vkCmdBindVertexBuffers(0, 1, [pair.resource], [0])
    draws.vkCmdDraw(3, 1, 0, 0)


def _as_indices(pair, draws):
    _bind_indices(draws, pair.resource)
    draws.vkCmdDrawIndexed(3, 1, 0, 0, 0)


def _as_draw(pair, draws):
    draws.vkCmdDrawIndirect(pair.resource, 0, 1, 0)


def _as_indexed_draw(pair, draws):
    _bind_indices(draws, pair.filled(BUFFER, np.arange(COUNT)))
    draws.vkCmdDrawIndexedIndirect(pair.resource, 0, 1, 0)


def _as_draw_count(pair, draws):
    """The last of n draws has the instance 2n - 1, as has a draw whose arguments are all n."""
    arguments = np.ravel([(3, 1, 0, 2 * index + 1) for index in range(COUNT // 4)])
    draws.vkCmdDrawIndirectCount(pair.filled(BUFFER, arguments), 0, pair.resource, 0, 8, 16)


def _as_dispatch(pair, commands):
    found, shader = pair.filled(BUFFER, 0), _largest("comp", "gl_WorkGroupID.z + 1")
    pair.pipelines.dispatch(commands, shader, found, indirect=pair.resource)
    return found


_VERTEX = _largest("vert", "number", "in uint number")
_INDEX = _largest("vert", "gl_VertexIndex")
_INSTANCE = _largest("vert", "(gl_InstanceIndex + 1) / 2")

WRITERS = [
    Operation("fill", (BUFFER,), TRANSFER, _fill),
    Operation("update", (BUFFER,), TRANSFER, _update),
    Operation("upload", (BUFFER, *_COPIED), TRANSFER, _upload),
    Operation("copy buffer", (BUFFER,), TRANSFER, _write_from(_copy_buffer)),
    Operation("copy buffer to image", _COPIED, TRANSFER, _write_from(_copy_to_image, BUFFER)),
    Operation("copy image to buffer", (BUFFER,), TRANSFER, _write_from(_copy_to_buffer, COLOR)),
    Operation("copy image", (*_COPIED, SAMPLES), TRANSFER, _write_from(_copy_image)),
    Operation("blit", (COLOR, VOLUME), GRAPHICS, _write_from(_blit)),
    Operation("resolve", (COLOR,), GRAPHICS, _write_from(_resolve, SAMPLES)),
    Operation("clear color", (COLOR, VOLUME, SAMPLES), COMPUTE, _clear_image),
    Operation("clear depth or stencil", (DEPTH, STENCIL), GRAPHICS, _clear_image),
    Operation("clear attachment", (COLOR, SAMPLES, DEPTH, STENCIL), GRAPHICS, _clear_attachment),
    Operation("draw", (COLOR,), GRAPHICS, partial(_draw, False, False)),
    Operation("draw indexed", (COLOR,), GRAPHICS, partial(_draw, True, False)),
    Operation("draw indirect", (COLOR,), GRAPHICS, partial(_draw, False, True)),
    Operation("draw indexed indirect", (COLOR,), GRAPHICS, partial(_draw, True, True)),
    *_in_each_stage("storage buffer", BUFFER, _shader_write, "target[i] = word", TARGET_BUFFER),
    *_in_each_stage(
        "storage image",
        COLOR,
        _shader_write,
        f"imageStore(target, {_TEXEL}, uvec4(word))",
        TARGET_IMAGE,
    ),
]
READERS = [
    Operation("download", (BUFFER, *_COPIED), TRANSFER, _download),
    Operation("copy buffer", (BUFFER,), TRANSFER, _read_into(_copy_buffer)),
    Operation("copy buffer to image", (BUFFER,), TRANSFER, _read_into(_copy_to_image, COLOR)),
    Operation("copy image to buffer", _COPIED, TRANSFER, _read_into(_copy_to_buffer, BUFFER)),
    Operation("copy image", _COPIED, TRANSFER, _read_into(_copy_image)),
    Operation("blit", (COLOR, VOLUME), GRAPHICS, _read_into(_blit)),
    Operation("resolve", (SAMPLES,), GRAPHICS, _read_into(_resolve, COLOR)),
    Operation("vertices", (BUFFER,), GRAPHICS, _read_by_draw(_VERTEX, _as_vertices)),
    Operation("indices", (BUFFER,), GRAPHICS, _read_by_draw(_INDEX, _as_indices)),
    Operation("draw arguments", (BUFFER,), GRAPHICS, _read_by_draw(_INSTANCE, _as_draw)),
    Operation("indexed arguments", (BUFFER,), GRAPHICS, _read_by_draw(_INSTANCE, _as_indexed_draw)),
    Operation("draw count", (BUFFER,), GRAPHICS, _read_by_draw(_INSTANCE, _as_draw_count)),
    Operation("dispatch arguments", (BUFFER,), COMPUTE, _as_dispatch),
    *_shader_reads("uniform buffer", BUFFER, shaders.UNIFORM_BUFFER, "source[i / 4][i % 4]"),
    *_shader_reads("storage buffer", BUFFER, shaders.STORAGE_BUFFER, "source[i]"),
    *_shader_reads("storage image", COLOR, shaders.STORAGE_IMAGE, f"imageLoad(source, {_TEXEL}).r"),
    *(
        reader
        for reader in _shader_reads(
            "sampled image", COLOR, shaders.SAMPLED_IMAGE, f"texelFetch(source, {_TEXEL}, 0).r"
        )
        if reader.name.endswith(("frag", "comp"))
    ),
]
