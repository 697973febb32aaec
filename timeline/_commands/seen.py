"""The `vkCmd*` methods whose resources the library sees, and what each does with them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._basics.errors import UsageValueError, wrong_type
from .._lifetime import Object
from .._sync.stages import COMPUTE, GRAPHICS
from .._tracking.access import BOUND, Access, ResourceUse, access_of
from .._tracking.barrier import Range, overlap
from .._tracking.use import INDIRECT_READ, VERTEX_READ, layout_of
from .._tracking.use import TRANSFER_READ as READ
from .._tracking.use import TRANSFER_WRITE as WRITE
from .barriers import range_of
from .bounds import CHECKS, Arguments, items, ours, regions
from .recording import Recording
from .resource import Resource

_GENERAL = 1  # VK_IMAGE_LAYOUT_GENERAL
# A range of an image, and the extent that the command writes from that range's corner, if any.
_Region = tuple[Range, tuple[int, int, int] | None]


class Buffer(NamedTuple):
    parameter: str
    use: int
    fills: Callable[[Arguments], int] = lambda _: 0  # how many bytes it writes from the start


class Image(NamedTuple):
    parameter: str
    use: int
    layout: str  # the parameter
    regions: Callable[[Arguments], Iterable[_Region]]


class Command(NamedTuple):
    resources: tuple[Buffer | Image, ...]
    needs: int = 0  # the queue needs one of these `VK_QUEUE_*` bits


def _layers(given: Any) -> Range:
    return given.aspectMask, given.mipLevel, 1, given.baseArrayLayer, given.layerCount


def _from_corner(offset: Any, *extent: int) -> Any:
    return None if offset.x or offset.y or offset.z else extent


def _sources(field: str) -> Callable[[Arguments], Iterable[_Region]]:
    return lambda arguments: [(_layers(getattr(r, field)), None) for r in regions(arguments)]


def _copied_from_image(arguments: Arguments) -> Iterable[_Region]:
    """The extent is in the source's texels, so it says nothing unless the blocks are alike."""
    source, target = (ours(arguments[end]) for end in ("srcImage", "dstImage"))
    alike = source and target and source.shape.format.block == target.shape.format.block
    for region in regions(arguments):
        size = region.extent
        extent = _from_corner(region.dstOffset, size.width, size.height, size.depth)
        yield _layers(region.dstSubresource), extent if alike else None


def _copied_from_buffer(arguments: Arguments) -> Iterable[_Region]:
    for region in regions(arguments):
        size = region.imageExtent
        extent = _from_corner(region.imageOffset, size.width, size.height, size.depth)
        yield _layers(region.imageSubresource), extent


def _blitted(arguments: Arguments) -> Iterable[_Region]:
    for region in regions(arguments):
        start, end = region.dstOffsets
        yield _layers(region.dstSubresource), _from_corner(start, end.x, end.y, end.z)


def _cleared(arguments: Arguments) -> Iterable[_Region]:
    everything = (2**32, 2**32, 2**32)
    return [(range_of(each), everything) for each in items(arguments, "rangeCount", "pRanges")]


def _filled(size: str) -> Callable[[Arguments], int]:
    return lambda arguments: 0 if arguments["dstOffset"] else arguments[size]


def _copied(arguments: Arguments) -> int:
    return max((region.size for region in regions(arguments) if not region.dstOffset), default=0)


_SOURCE_IMAGE = Image("srcImage", READ, "srcImageLayout", _sources("srcSubresource"))
_CLEARED_IMAGE = Image("image", WRITE, "imageLayout", _cleared)
_COPIED_IMAGE = Image("dstImage", WRITE, "dstImageLayout", _copied_from_image)
_ARGUMENTS = Command((Buffer("buffer", INDIRECT_READ),))
_COUNTED = Command((Buffer("buffer", INDIRECT_READ), Buffer("countBuffer", INDIRECT_READ)))
_VERTICES = Command((Buffer("pBuffers", VERTEX_READ),))
_INDICES = Command((Buffer("buffer", VERTEX_READ),))

# By the name of the command, less `vkCmd` and any vendor's suffix.
COMMANDS = {
    "FillBuffer": Command((Buffer("dstBuffer", WRITE, _filled("size")),)),
    "UpdateBuffer": Command((Buffer("dstBuffer", WRITE, _filled("dataSize")),)),
    "CopyBuffer": Command((Buffer("srcBuffer", READ), Buffer("dstBuffer", WRITE, _copied))),
    "CopyBufferToImage": Command(
        (Buffer("srcBuffer", READ), Image("dstImage", WRITE, "dstImageLayout", _copied_from_buffer))
    ),
    "CopyImageToBuffer": Command(
        (_SOURCE_IMAGE._replace(regions=_sources("imageSubresource")), Buffer("dstBuffer", WRITE))
    ),
    "CopyImage": Command((_SOURCE_IMAGE, _COPIED_IMAGE)),
    "ResolveImage": Command((_SOURCE_IMAGE, _COPIED_IMAGE), GRAPHICS),
    "BlitImage": Command((_SOURCE_IMAGE, _COPIED_IMAGE._replace(regions=_blitted)), GRAPHICS),
    "ClearColorImage": Command((_CLEARED_IMAGE,), GRAPHICS | COMPUTE),
    "ClearDepthStencilImage": Command((_CLEARED_IMAGE,), GRAPHICS),
    "CopyQueryPoolResults": Command((Buffer("dstBuffer", WRITE),), GRAPHICS | COMPUTE),
    "DispatchIndirect": _ARGUMENTS,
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


def short_name(name: str) -> str:
    return re.sub(r"^vkCmd|(KHR|EXT|AMD|NV)$", "", name)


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
        resource = ours(arguments[described.parameter])
        if resource is None or (resource.is_image and recording.is_left_to_program(resource)):
            raw = True
            continue
        recording.check_use(resource, described.use)
        if isinstance(described, Buffer):
            whole = described.fills(arguments) >= resource.size
            uses.append((resource, access_of(described.use, 0, 0, whole), None))
        else:
            uses += _image_uses(resource, described, arguments)
    if check := CHECKS.get(name):
        check(arguments)
    if len(uses) > 1 and uses[0][0] is uses[-1][0]:
        if uses[0][1].layout == uses[-1][1].layout:
            uses = _within_one_resource(uses)
        else:
            _refuse_two_layouts(name, uses)
    return uses, raw


def _image_uses(image: Resource, described: Image, arguments: Arguments) -> list[ResourceUse]:
    layout, shape = arguments[described.layout], image.shape
    if layout not in (layout_of(described.use), _GENERAL):
        raise UsageValueError(
            f"{described.layout} must be VK_IMAGE_LAYOUT_GENERAL or VK_IMAGE_LAYOUT_TRANSFER_"
            f"{'SRC' if described.use == READ else 'DST'}_OPTIMAL, not {layout}"
        )
    parts: dict[Range, bool] = {}  # and whether each is overwritten
    for given, extent in described.regions(arguments):
        aspects, level, *rest = shape.filled_in(given, image)
        part: Any = shape.format.aspects, level, *rest
        covered = extent and all(map(int.__ge__, extent, shape.sides(level)))
        parts[part] = parts.get(part) or bool(covered and aspects == shape.format.aspects)
    return [
        (image, access_of(described.use, layout, 0, whole), None if part == shape.whole else part)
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


def bound_access(use: int) -> Access:
    return access_of(use, 0, BOUND)


def bind(recording: Recording, given: Iterable[Any], access: Access, raw: Any) -> list[Any]:
    """Enter the buffers of a bind or a draw. Returns their handles; `raw` converts a raw handle."""
    handles = []
    for each in given:
        if not isinstance(each, Object):
            recording.tracker.note_raw_binding()
            handles.append(raw(each))
            continue
        buffer = each._inner  # noqa: SLF001  # `inner_of` would show in the time of a draw
        if buffer.kind != "BUFFER":
            raise wrong_type("the buffer of a bind or a draw", "a Buffer or a VkBuffer", each)
        recording.check_use(buffer, access.use)
        recording.tracker.bind(buffer, access)
        handles.append(buffer.handle)
    return handles
