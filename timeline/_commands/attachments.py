"""The images that a pass draws on, read from the arguments of `commands.render`."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

from .._basics.errors import UsageTypeError, UsageValueError
from .._driver.binding import NULL, ffi, vk
from .._resources.formats import COLOR, DEPTH, STENCIL, Formats
from .._resources.parts import image_part
from .._submit.recording import Recording
from .._tracking.access import access_of
from .._tracking.barrier import Range
from .._tracking.tracked import ResourceUse
from .._tracking.use import COLOR_ATTACHMENT, DEPTH_ATTACHMENT, DEPTH_READ, layout_of

_SAMPLE_ZERO, _AVERAGE = 1, 2  # VK_RESOLVE_MODE_*_BIT


class Target:
    """One level of an image, as an attachment or as the target of a resolve."""

    def __init__(self, recording: Recording, given: object, what: str, use: int) -> None:
        self.image, part, self.format = image_part(given, what)
        shape = self.image.shape
        if self.image.parent is recording.parent and len(shape.extent) == 3:
            raise UsageValueError(f"{what} must be a 2D image, and {self.image} is 3D")
        aspects, level, levels, layer, self.layers = part
        if (aspects == COLOR) != (use == COLOR_ATTACHMENT):
            cure = ": a pass with only depth is render(None, depth)" if what == "color" else ""
            raise UsageValueError(
                f"{self.image} has {self.format.name}, which cannot be {what}{cure}"
            )
        recording.check_use(self.image, use)
        if levels > 1 and part != shape.whole:
            raise UsageValueError(f"{what} must be one level of {self.image}, not {levels}")
        self.range: Range = aspects, level, 1, layer, self.layers
        self.size = (*shape.sides(level)[:2], self.layers)
        kind = vk.VK_IMAGE_VIEW_TYPE_2D_ARRAY if self.layers > 1 else vk.VK_IMAGE_VIEW_TYPE_2D
        self.view = self.image.own_view(self.range, kind, self.format.value)
        self.clear: Any = None  # the fields of a VkClearValue
        self.resolve: Target | None = None

    def use(self, use: int, overwrites: bool) -> ResourceUse:
        part = None if self.range == self.image.shape.whole else self.range
        return self.image, access_of(use, layout_of(use) or 0, 0, overwrites), part

    def fields(self, use: int) -> tuple[Any, ...]:
        """Those of its `VkRenderingAttachmentInfo`."""
        resolve: tuple[Any, ...] = 0, NULL, 0
        if self.resolve:
            averages = use == COLOR_ATTACHMENT and self.format.number == "float"
            target_use = COLOR_ATTACHMENT if use == COLOR_ATTACHMENT else DEPTH_ATTACHMENT
            mode = _AVERAGE if averages else _SAMPLE_ZERO
            resolve = mode, self.resolve.view, layout_of(target_use)
        load = vk.VK_ATTACHMENT_LOAD_OP_CLEAR if self.clear else vk.VK_ATTACHMENT_LOAD_OP_LOAD
        store = vk.VK_ATTACHMENT_STORE_OP_NONE if use == DEPTH_READ else 0
        head = vk.VK_STRUCTURE_TYPE_RENDERING_ATTACHMENT_INFO, NULL, self.view, layout_of(use)
        return *head, *resolve, load, store, self.clear or {}


class Attachments:
    """Raises for anything that Vulkan would not allow."""

    def __init__(
        self, recording: Recording, color: Any, depth: Any, clear: Any, resolve: Any
    ) -> None:
        colors = _listed(color)
        self.colors = [Target(recording, each, "color", COLOR_ATTACHMENT) for each in colors]
        self.depth = None if depth is None else Target(recording, depth, "depth", DEPTH_ATTACHMENT)
        self.all = [*self.colors, *filter(None, [self.depth])]
        self._check_alike(recording.parent.limits.maxColorAttachments)
        self.size = self.all[0].size
        formats = tuple(each.format.value for each in self.colors)
        depth_format = self.depth.format.value if self.depth else 0
        self.formats = Formats(formats, depth_format, self.all[0].image.shape.samples)
        if clear is not None and clear is not False:
            values = self._clear_values(clear, [*colors, *_listed(depth)])
            for target, value in zip(self.all, values, strict=True):
                if value is not None and value is not False:
                    target.clear = _clear_fields(target, value)
        if resolve is not None:
            self._add_resolves(recording, resolve)

    def _check_alike(self, most_colors: int) -> None:
        if not self.all:
            raise UsageValueError("a pass needs an image to draw on: give color, depth or both")
        if len(self.colors) > most_colors:
            raise UsageValueError(f"this GPU draws on at most {most_colors} color images at once")
        first = self.all[0]
        for each in self.all[1:]:
            if each.size != first.size or each.image.shape.samples != first.image.shape.samples:
                raise UsageValueError(
                    "the images of a pass must agree in extent, layers and samples: "
                    f"{_described(first)}, but {_described(each)}"
                )

    def _clear_values(self, clear: Any, given: list[Any]) -> list[Any]:
        """One for each attachment. True stands for zeros, or for the farthest depth."""
        if isinstance(clear, Mapping):
            if any(key not in given for key in clear):
                raise UsageValueError("each key of clear must be one of the pass's images")
            return [clear.get(each) for each in given]
        values = clear if isinstance(clear, (list, tuple)) else ()
        if any(isinstance(each, bool) or not isinstance(each, Real) for each in values):
            if len(clear) not in (len(self.colors), len(self.all)):
                raise UsageValueError(
                    f"clear has {len(clear)} values, but the pass has {len(self.all)} images"
                )
            return [*clear, True][: len(self.all)]
        if self.colors or (hasattr(clear, "__len__") and len(clear) > 2):  # a colour
            return [*[clear] * len(self.colors), True][: len(self.all)]
        return [clear]

    def _add_resolves(self, recording: Recording, resolve: Any) -> None:
        """A depth image resolves the depth. The other items go with the colors, in order."""
        colors = iter(self.colors)
        for given in _listed(resolve):
            if given is None:
                next(colors, None)
                continue
            is_color = image_part(given, "resolve")[2].aspects == COLOR
            use = COLOR_ATTACHMENT if is_color else DEPTH_ATTACHMENT
            target = Target(recording, given, "resolve", use)
            source = next(colors, None) if is_color else self.depth
            if source is None or source.resolve:
                raise UsageValueError(f"the pass has no image left to resolve to {target.image}")
            samples = source.image.shape.samples > 1 and target.image.shape.samples == 1
            if not samples or (target.size, target.format) != (source.size, source.format):
                raise UsageValueError(
                    "a resolve goes from several samples to one, in the same format and extent: "
                    f"{_described(source)}, but {_described(target)}"
                )
            source.resolve = target

    def fixed_uses(self) -> list[ResourceUse]:
        """All the uses but the depth's own, which depends on the draws."""
        uses = [each.use(COLOR_ATTACHMENT, bool(each.clear)) for each in self.colors]
        for each in self.all:
            if each.resolve:
                use = DEPTH_ATTACHMENT if each is self.depth else COLOR_ATTACHMENT
                uses.append(each.resolve.use(use, True))
        return uses

    def depth_use(self) -> ResourceUse | None:
        """Before any draw. A depth that is not cleared is read-only until a draw writes it."""
        cleared = bool(self.depth and self.depth.clear)
        use = DEPTH_ATTACHMENT if cleared else DEPTH_READ
        return self.depth.use(use, cleared) if self.depth else None

    def depth_and_stencil_formats(self) -> tuple[int, int]:
        aspects, format = self.depth.format.aspects if self.depth else 0, self.formats.depth
        return format if aspects & DEPTH else 0, format if aspects & STENCIL else 0

    def begin(self, recording: Recording, depth_use: int) -> None:
        fields = [each.fields(COLOR_ATTACHMENT) for each in self.colors]
        fields += [self.depth.fields(depth_use)] if self.depth else []
        infos = ffi.new("VkRenderingAttachmentInfo[]", fields)
        count, (width, height, layers) = len(self.colors), self.size
        depth, stencil = (infos + count if f else NULL for f in self.depth_and_stencil_formats())
        flags = vk.VK_RENDERING_CONTENTS_SECONDARY_COMMAND_BUFFERS_BIT
        head = vk.VK_STRUCTURE_TYPE_RENDERING_INFO, NULL, flags, ((0, 0), (width, height))
        info = ffi.new("VkRenderingInfo*", (*head, layers, 0, count, infos, depth, stencil))
        recording.table.vkCmdBeginRendering(recording.handle, info)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, (list, tuple)) else [] if given is None else [given]


def _described(target: Target) -> str:
    (width, height, layers), samples = target.size, target.image.shape.samples
    return (
        f"{target.image} has {width}x{height} texels of {target.format.name}, "
        f"layers={layers} and samples={samples}"
    )


def _clear_fields(target: Target, value: Any) -> Any:
    """Those of a `VkClearValue`."""
    aspects, number, given = target.format.aspects, target.format.number, value
    is_color = aspects == COLOR
    kind = ffi.typeof(value).cname.split()[-1] if isinstance(value, ffi.CData) else ""
    if kind in ("VkClearValue", "VkClearColorValue" if is_color else "VkClearDepthStencilValue"):
        raw = getattr(value, "color" if is_color else "depthStencil", value)
        value = list(getattr(raw, f"{number}32")) if is_color else [raw.depth, raw.stencil]
    elif value is True:
        value = 1 if aspects & DEPTH else 0
    try:
        if isinstance(value, Real):
            value = [value] * 4 if is_color else [value] if aspects & DEPTH else [1, value]
        values = list(value)
        if is_color:
            if number != "float":  # so that one colour can clear images of any format
                values = [int(each) if each == int(each) else None for each in values]
            opaque = [0, 0, 0, 1][len(values) :] if values else [None]
            fields: Any = {"color": {f"{number}32": values + opaque}}
        else:
            fields = {"depthStencil": values}
        ffi.new("VkClearValue*", fields)
    except (TypeError, ValueError, IndexError, OverflowError):
        expected = f"up to four {number}s" if is_color else "a depth, or a depth and a stencil"
        raise UsageTypeError(
            f"the clear value of {target.image} must be {expected}, not {given!r}"
        ) from None
    if not is_color and not (values and 0 <= values[0] <= 1):
        raise UsageValueError(f"{target.image} must be cleared to a depth from 0 to 1, not {value}")
    return fields
