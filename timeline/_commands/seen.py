"""The `vkCmd*` methods whose resources the library sees, and what each does with them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from .._basics.errors import UsageValueError, wrong_type
from .._driver.binding import CData, ffi
from .._lifetime import Object
from .._resources.buffer_state import BufferState
from .._resources.image_state import ImageState
from .._setup.gpu import COMPUTE, GRAPHICS
from .._submit.recording import Recording
from .._tracking.access import Access, access_of
from .._tracking.barrier import Range, overlap
from .._tracking.shader_uses import GENERAL
from .._tracking.tracked import ResourceUse
from .._tracking.use import INDIRECT_READ, VERTEX_READ, layout_of
from .._tracking.use import TRANSFER_READ as READ
from .._tracking.use import TRANSFER_WRITE as WRITE
from . import bounds
from .bounds import Arguments, Box, Span, ours


class Buffer(NamedTuple):
    parameter: str
    use: int
    spans: Callable[[Arguments], Iterable[Span]] = lambda _: ()


class Image(NamedTuple):
    parameter: str  # its layout is in the parameter of that name with "Layout" added
    use: int
    boxes: Callable[[Arguments], Iterable[Box]]


class Command(NamedTuple):
    resources: tuple[Buffer | Image, ...]
    needs: int = 0  # the queue needs one of these `VK_QUEUE_*` bits


def _both(kind: type[Buffer | Image], reach: Callable[..., Any]) -> tuple[Buffer | Image, ...]:
    """A source and a target, whose fields have the same names after "src" and "dst"."""
    ends = ("src", READ), ("dst", WRITE)
    return tuple(kind(end + kind.__name__, use, partial(reach, end)) for end, use in ends)


_CLEARED = (Image("image", WRITE, bounds.cleared),)
_ARGUMENTS = Command((Buffer("buffer", INDIRECT_READ),))
_COUNTED = Command((Buffer("buffer", INDIRECT_READ), Buffer("countBuffer", INDIRECT_READ)))
_VERTICES = Command((Buffer("pBuffers", VERTEX_READ),))
_INDICES = Command((Buffer("buffer", VERTEX_READ),))

# By the name of the command, less `vkCmd` and any vendor's suffix.
COMMANDS = {
    "FillBuffer": Command((Buffer("dstBuffer", WRITE, partial(bounds.written, "size")),)),
    "UpdateBuffer": Command((Buffer("dstBuffer", WRITE, partial(bounds.written, "dataSize")),)),
    "CopyBuffer": Command(_both(Buffer, bounds.copied_bytes)),
    "CopyBufferToImage": Command(
        (
            Image("dstImage", WRITE, bounds.texels_of_bytes),
            Buffer("srcBuffer", READ, partial(bounds.texels_as_bytes, "dstImage")),
        )
    ),
    "CopyImageToBuffer": Command(
        (
            Image("srcImage", READ, bounds.texels_of_bytes),
            Buffer("dstBuffer", WRITE, partial(bounds.texels_as_bytes, "srcImage")),
        )
    ),
    "CopyImage": Command(_both(Image, bounds.copied_texels)),
    "ResolveImage": Command(_both(Image, bounds.copied_texels), GRAPHICS),
    "BlitImage": Command(_both(Image, bounds.blitted), GRAPHICS),
    "ClearColorImage": Command(_CLEARED, GRAPHICS | COMPUTE),
    "ClearDepthStencilImage": Command(_CLEARED, GRAPHICS),
    "CopyQueryPoolResults": Command(
        (Buffer("dstBuffer", WRITE, bounds.query_results),), GRAPHICS | COMPUTE
    ),
    "DispatchIndirect": Command((Buffer("buffer", INDIRECT_READ, bounds.groups),)),
    "BindVertexBuffers": _VERTICES,
    "BindVertexBuffers2": _VERTICES,
    "BindIndexBuffer": _INDICES,
    "BindIndexBuffer2": _INDICES,
    "DrawIndirect": _ARGUMENTS,
    "DrawIndexedIndirect": _ARGUMENTS,
    "DrawMeshTasksIndirect": _ARGUMENTS,
    "DrawIndirectCount": _COUNTED,
    "DrawIndexedIndirectCount": _COUNTED,
    "DrawMeshTasksIndirectCount": _COUNTED,
}


def uses_of(
    recording: Recording, name: str, command: Command, arguments: Arguments
) -> tuple[list[ResourceUse], bool]:
    """The uses that a command outside a pass makes, and whether it also names anything raw."""
    if command.needs and not command.needs & recording.family.flags:
        raise UsageValueError(
            f"the {recording.timeline.label} queue cannot record {name}: use device.graphics"
        )
    uses: list[ResourceUse] = []
    raw = False
    for described in command.resources:
        given, parameter = arguments[described.parameter], described.parameter
        if isinstance(described, Buffer) and (buffer := ours(given, BufferState)):
            recording.check_use(buffer, described.use)
            whole = [span.check(buffer, parameter) for span in described.spans(arguments)]
            overwrites = described.use == WRITE and any(whole)
            uses.append((buffer, access_of(described.use, 0, 0, overwrites), None))
        elif isinstance(described, Image) and (image := ours(given, ImageState)):
            parts = _parts(image, described, arguments)
            if image.is_left_to_program():
                raw = True
            else:
                recording.check_use(image, described.use)
                uses += _image_uses(image, described, arguments[f"{parameter}Layout"], parts)
        else:
            raw = True
    if len(uses) > 1 and uses[0][0] is uses[-1][0]:
        if uses[0][1].layout == uses[-1][1].layout:
            uses = _within_one_resource(uses)
        else:
            _refuse_two_layouts(name, uses)
    return uses, raw


def _parts(image: ImageState, described: Image, arguments: Arguments) -> dict[Range, bool]:
    """The levels and layers that the command names, and whether it overwrites each."""
    shape, parts = image.shape, dict[Range, bool]()
    for box in described.boxes(arguments):
        aspects, level, levels, layer, layers = shape.filled_in(box.subresources, image)
        whole = box.check(image, described.parameter) and aspects == shape.format.aspects
        part = shape.format.aspects, level, levels, layer, layers
        parts[part] = parts.get(part) or (whole and described.use == WRITE)
    return parts


def _image_uses(
    image: ImageState, described: Image, layout: int, parts: dict[Range, bool]
) -> list[ResourceUse]:
    if layout not in (layout_of(described.use), GENERAL):
        raise UsageValueError(
            f"{described.parameter}Layout must be VK_IMAGE_LAYOUT_GENERAL or VK_IMAGE_LAYOUT_"
            f"TRANSFER_{'SRC' if described.use == READ else 'DST'}_OPTIMAL, not {layout}"
        )
    everything = image.shape.whole
    return [
        (image, access_of(described.use, layout, 0, whole), None if part == everything else part)
        for part, whole in parts.items()
    ]


def _within_one_resource(uses: list[ResourceUse]) -> list[ResourceUse]:
    """The source and the target may be the same part, so each part counts as both."""
    use = 0
    for _, access, _ in uses:
        use |= access.use
    if use != READ | WRITE:
        return uses
    resource, first, _ = uses[0]
    both = access_of(use, first.layout)
    return [(resource, both, part) for part in dict.fromkeys(part for _, _, part in uses)]


def _refuse_two_layouts(name: str, uses: list[ResourceUse]) -> None:
    for (image, first, part), (_, second, other) in itertools.combinations(uses, 2):
        if first.layout != second.layout and (not part or not other or overlap(part, other)):
            raise UsageValueError(
                f"{name} has one level and layer of {image} as both source and target, and that "
                "has one layout at a time: give VK_IMAGE_LAYOUT_GENERAL for both"
            )


def bind(
    recording: Recording, given: Iterable[object], access: Access, convert: Callable[..., CData]
) -> list[CData]:
    """Add the buffers of a bind or a draw. Returns their handles; `convert` takes raw handles."""
    handles, rules = [], recording.raw_rules()
    for each in given:
        if not isinstance(each, Object):
            rules.note_raw_binding()
            handles.append(convert(each, ffi.typeof("VkBuffer")))
            continue
        buffer = each._inner  # noqa: SLF001  # `inner_of` would show in the time of a draw
        if not isinstance(buffer, BufferState):
            raise wrong_type("the buffer of a bind or a draw", "a Buffer or a VkBuffer", each)
        recording.check_use(buffer, access.use)
        rules.add_draw_uses(((buffer, access, None),))
        handles.append(buffer.handle)
    return handles
