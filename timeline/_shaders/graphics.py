"""Graphics pipelines, for dynamic rendering."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from .._basics.arguments import integer
from .._basics.errors import SetupError, UsageValueError, wrong_type
from .._lifetime import Object
from .._resources.formats import COLOR, Formats, format_of
from .._spirv import reflection, spirv
from .._spirv.reflection import Shader
from .._submit.logical import LogicalDevice, logical_device_of
from .._submit.recording import GRAPHICS_POINT
from .._sync.logical import Device
from . import fixed_function, stages
from .compute import Code
from .pipeline import PipelineState

_COLOR_FEATURE, _DEPTH_FEATURE = 0x80, 0x200  # VK_FORMAT_FEATURE_*_ATTACHMENT_BIT
# The sets of stages that may come before the fragment shader.
_STAGE_SETS = {spirv.VERTEX | t | g for t in (0, spirv.TESSELLATION) for g in (0, spirv.GEOMETRY)}
_STAGE_SETS |= {spirv.MESH, spirv.TASK | spirv.MESH}


class GraphicsState(PipelineState):
    def __init__(
        self, logical: LogicalDevice, shaders: Sequence[Shader], formats: Formats, state: Any
    ) -> None:
        for before, after in pairwise(shaders):
            stages.check_interface(logical, before, after)
        fields = fixed_function.Fields(logical, shaders, formats, state)
        super().__init__(logical, shaders, GRAPHICS_POINT, len(formats.color))
        self.formats = formats
        self.writes_depth = fields.writes_depth
        self.vertex_bindings = fields.vertex_bindings
        self.create("vkCreateGraphicsPipelines", "VkGraphicsPipelineCreateInfo", fields.with_stages)


class GraphicsPipeline(Object[GraphicsState]):
    """Shaders and fixed-function state, for `commands.render`. Thread-safe.

    `shaders` is a list of SPIR-V, as bytes or paths, or of the paths of GLSL files.
    `(shader, entry)` picks one entry point.
    `color` and `depth` are the `VK_FORMAT_*` of the pass's images, and `samples` their samples.
    `constants` are as for `ComputePipeline`.

    `state` are fields of `VkGraphicsPipelineCreateInfo`. By default it fills triangles, with no
    culling or blending, tests and writes any depth, and reads the vertex shader's inputs packed in
    order from vertex buffer 0. The viewport and the scissor are dynamic. Raises `UsageValueError`
    if the stages, the state and the formats do not fit together.
    """

    def __init__(
        self,
        device: Device,
        shaders: Iterable[Code | tuple[Code, str]],
        *,
        color: int | Iterable[int] = (),
        depth: int | None = None,
        samples: int = 1,
        constants: Mapping[Any, Any] | None = None,
        name: str | None = None,
        **state: Any,
    ) -> None:
        logical, constants = logical_device_of(device), stages.checked_constants(constants)
        given: list[Any] = list(shaders) if isinstance(shaders, (list, tuple)) else [shaders]
        reflected = _reflect(given, constants)
        stages.check_shaders(logical, reflected, constants)
        formats = _checked_formats(logical, color, depth, samples)
        self.device = device
        name = name or stages.default_name(given[-1])
        self._create(logical, name, GraphicsState, logical, reflected, formats, state)


def _reflect(given: list[Any], constants: Mapping[Any, Any]) -> list[Shader]:
    shaders: dict[int, Shader] = {}
    for item in given:
        source, entry = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
        code = reflection.load(source)
        found = [(n, stage) for n, stage in reflection.entry_points(code) if stage != spirv.COMPUTE]
        chosen = [(name, stage) for name, stage in found if entry in (None, name)]
        if not chosen:
            names = ", ".join(repr(name) for name, _ in found) or "none"
            wanted = "" if entry is None else f" {entry!r}"
            raise UsageValueError(f"a shader has no entry point{wanted} that draws; it has {names}")
        for name, stage in chosen:
            if stage in shaders:
                raise UsageValueError(
                    f"{shaders[stage].entry!r} and {name!r} are shaders of one stage: "
                    "give one, as (shader, entry) if its SPIR-V has several"
                )
            shaders[stage] = reflection.reflect(code, name, stage, constants)
    if sum(shaders) & ~spirv.FRAGMENT not in _STAGE_SETS:
        raise UsageValueError(
            "a GraphicsPipeline needs either a vertex shader or a mesh shader, and two "
            f"tessellation shaders or none, but it has {', '.join(map(str, shaders.values()))}"
        )
    return sorted(shaders.values(), key=lambda each: (each.stage == spirv.FRAGMENT, each.stage))


def _checked_formats(logical: LogicalDevice, color: Any, depth: Any, samples: int) -> Formats:
    if "dynamicRendering" not in logical.features:
        raise SetupError("a GraphicsPipeline needs the feature dynamicRendering")
    if isinstance(color, (str, Object)):
        raise wrong_type("color", "a VK_FORMAT_* or a list of them", color)
    colors = [format_of(each) for each in (color if isinstance(color, Iterable) else [color])]
    depths = [format_of(depth)] if depth else []
    limits, counts = logical.limits, 0x7F
    for what, formats, feature in (
        ("color", colors, _COLOR_FEATURE),
        ("depth", depths, _DEPTH_FEATURE),
    ):
        for format in formats:
            if (format.aspects == COLOR) != (what == "color"):
                raise UsageValueError(f"{format.name} is no format for {what}")
            if not logical.gpu.format_features(format.value) & feature:
                raise SetupError(f"{logical.gpu.name} cannot draw on {format.name}")
            counts &= getattr(limits, f"framebuffer{what.title()}SampleCounts")
    if len(colors) > limits.maxColorAttachments:
        raise UsageValueError(f"this GPU draws on at most {limits.maxColorAttachments} colors")
    if integer("samples", samples, 1, 64).bit_count() > 1 or not samples & counts:
        allowed = [1 << bit for bit in range(7) if counts >> bit & 1]
        raise UsageValueError(f"samples must be one of {allowed} on this GPU, not {samples}")
    return Formats(tuple(each.value for each in colors), depths[0].value if depths else 0, samples)
