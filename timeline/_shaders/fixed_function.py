"""The fields of a `VkGraphicsPipelineCreateInfo`: the program's own, over plain defaults."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._basics.errors import UsageTypeError, UsageValueError, wrong_type
from .._driver import old_lavapipe
from .._driver.binding import NULL, CData, ffi, vk
from .._resources.formats import DEPTH, STENCIL, Formats, format_of
from .._spirv.reflection import Shader
from .._spirv.spirv import TESSELLATION_CONTROL, VERTEX
from .._submit.bound import VertexBinding
from .._submit.logical import LogicalDevice
from . import state_checks, vertex_input
from .needs import check_enum, check_enums, check_needs

_OURS = ("sType", "stageCount", "pStages", "layout", "renderPass", "subpass")
# VK_DYNAMIC_STATE_*
_VIEWPORT, _SCISSOR, _VIEWPORT_WITH_COUNT, _SCISSOR_WITH_COUNT = 0, 1, 1000267003, 1000267004
_LAST_PLAIN_STATE, _STRIDE, _VERTEX_INPUT = 8, 1000267005, 1000352000
# The stencil's write mask, and whether depth is tested or written and stencil is tested, and how.
_DECIDE_ON_WRITES = {7, 1000267006, 1000267007, 1000267010, 1000267011}


class Fields:
    """The fields of one pipeline. This object keeps alive all the structs that they point to."""

    def __init__(
        self, logical: LogicalDevice, shaders: Sequence[Shader], formats: Formats, state: Any
    ) -> None:
        """`shaders` are in the order in which they run."""
        self._logical, self._given = logical, state
        self._fields = {name: _checked(logical, name, value) for name, value in state.items()}
        self._fields = fields = {name: value for name, value in self._fields.items() if value}
        self._kept: list[CData] = []
        self._aspects = format_of(formats.depth).aspects if formats.depth else 0
        self._dynamic = self._make_viewport_dynamic()
        self.vertex_bindings = self._add_vertex_input(shaders[0])
        self._add_defaults(shaders, formats)
        colors = formats.color or old_lavapipe.unused_colors(logical.gpu.driver, logical.features)
        self._add_blend(shaders[-1], colors)
        self._add_formats(colors, formats.depth)
        self._check_draws_something()
        state_checks.check_primitives(logical, shaders, fields, self._dynamic)
        check_needs(logical, "the pipeline", state_checks.needs_of(logical, fields, self._dynamic))

    def _new(self, kind: str, **fields: object) -> CData:
        self._kept.append(struct := getattr(vk, f"VkPipeline{kind}CreateInfo")(**fields))
        return ffi.addressof(struct)

    def _default(self, kind: str, **fields: object) -> CData:
        if f"p{kind}" not in self._fields:
            self._fields[f"p{kind}"] = self._new(kind, **fields)
        return self._fields[f"p{kind}"]

    def _make_viewport_dynamic(self) -> set[int]:
        given: CData = self._fields.get("pDynamicState")
        states = {given.pDynamicStates[i] for i in range(given.dynamicStateCount if given else 0)}
        for state in states:
            check_enum(self._logical, "pDynamicStates", ffi.typeof("VkDynamicState"), state)
        viewports, scissors = _VIEWPORT_WITH_COUNT not in states, _SCISSOR_WITH_COUNT not in states
        states.update([_VIEWPORT] * viewports, [_SCISSOR] * scissors)
        self._fields["pDynamicState"] = self._new("DynamicState", pDynamicStates=sorted(states))
        counts = self._default("ViewportState")
        counts.viewportCount = max(counts.viewportCount, 1) * viewports
        counts.scissorCount = max(counts.scissorCount, counts.viewportCount, 1) * scissors
        return states

    def _add_vertex_input(self, first: Shader) -> list[VertexBinding] | None:
        """None with a mesh shader. Nothing is known of a layout that is dynamic."""
        inputs = () if first.stage != VERTEX or _VERTEX_INPUT in self._dynamic else first.inputs
        if "pVertexInputState" not in self._fields:
            self._default("VertexInputState", **vertex_input.default_fields(inputs))
        state, has_strides = self._fields["pVertexInputState"], _STRIDE not in self._dynamic
        bindings = vertex_input.checked_bindings(self._logical, state, inputs, has_strides)
        return bindings if first.stage == VERTEX else None

    def _add_defaults(self, shaders: Sequence[Shader], formats: Formats) -> None:
        topology = vk.VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST
        if any(each.stage == TESSELLATION_CONTROL for each in shaders):
            topology = vk.VK_PRIMITIVE_TOPOLOGY_PATCH_LIST
            self._default("TessellationState", patchControlPoints=3)
        self._default("InputAssemblyState", topology=topology)
        raster = self._default("RasterizationState")
        raster.lineWidth = raster.lineWidth or 1  # Vulkan refuses the 0 of a field that is left out
        tests = bool(self._aspects & DEPTH)
        self._default(
            "DepthStencilState",
            depthTestEnable=tests,
            depthWriteEnable=tests,
            depthCompareOp=vk.VK_COMPARE_OP_LESS_OR_EQUAL,
        )
        samples = self._default("MultisampleState", rasterizationSamples=formats.samples)
        if samples.rasterizationSamples != formats.samples:
            raise UsageValueError(
                f"pMultisampleState has {samples.rasterizationSamples} samples, "
                f"but samples is {formats.samples}"
            )

    def _add_blend(self, last: Shader, colors: Sequence[int]) -> None:
        blend = self._default("ColorBlendState")
        fields = [{"colorWriteMask": 0xF}] * len(colors)
        if blend.pAttachments and any(colors):
            fields = [blend.pAttachments[index] for index in range(blend.attachmentCount)]
        if (count := len(fields)) != len(colors):
            raise UsageValueError(f"pColorBlendState has {count} attachments, not {len(colors)}")
        self._kept.append(attachments := ffi.new("VkPipelineColorBlendAttachmentState[]", fields))
        blend.attachmentCount, blend.pAttachments = len(attachments), attachments
        for at, format in enumerate(map(format_of, filter(None, colors))):
            covers = not at and self._fields["pMultisampleState"].alphaToCoverageEnable
            state_checks.fit_attachment(self._logical, attachments + at, format, at, last, covers)

    def _add_formats(self, colors: Sequence[int], depth: int) -> None:
        rendering = self._new(
            "Rendering",
            pColorAttachmentFormats=list(colors) or None,
            depthAttachmentFormat=depth if self._aspects & DEPTH else 0,
            stencilAttachmentFormat=depth if self._aspects & STENCIL else 0,
        )
        rendering.pNext = self._fields.get("pNext", NULL)
        self._fields["pNext"] = rendering

    def _check_draws_something(self) -> None:
        """A field that is left out of a struct is 0, which here would discard every fragment."""
        depth, blend = self._fields["pDepthStencilState"], self._fields["pColorBlendState"]
        attachments = [blend.pAttachments[index] for index in range(blend.attachmentCount)]
        if max(self._dynamic) > _LAST_PLAIN_STATE or depth.stencilTestEnable:
            return  # the fields may be ignored, or the stencil may be all that is wanted
        if self._aspects & DEPTH and depth.depthTestEnable and not depth.depthCompareOp:
            raise UsageValueError("depthCompareOp is NEVER, so nothing is drawn: give another")
        is_masked = not (self.writes_depth or any(each.colorWriteMask for each in attachments))
        if is_masked and any(each.blendEnable for each in attachments):
            raise UsageValueError("the pipeline blends, but writes nothing: give a colorWriteMask")

    @property
    def writes_depth(self) -> bool | None:
        """Whether the pipeline writes depth or stencil, or None if dynamic state decides."""
        if self._dynamic & _DECIDE_ON_WRITES:
            return None
        state = self._fields["pDepthStencilState"]
        stencil = any(
            side.writeMask and (side.failOp or side.passOp or side.depthFailOp)
            for side in (state.front, state.back)
        )
        return bool(
            (self._aspects & DEPTH and state.depthTestEnable and state.depthWriteEnable)
            or (self._aspects & STENCIL and state.stencilTestEnable and stencil)
        )

    def with_stages(self, stages: CData, layout: CData) -> dict[str, object]:
        kind = vk.VK_STRUCTURE_TYPE_GRAPHICS_PIPELINE_CREATE_INFO
        ours = {"sType": kind, "stageCount": len(stages), "pStages": stages, "layout": layout}
        return {**self._fields, **ours}


def _checked(logical: LogicalDevice, name: str, value: CData) -> CData:
    """The value as cffi takes it for that field. A struct of state is a copy, which may change."""
    fields = dict(ffi.typeof("VkGraphicsPipelineCreateInfo").fields)
    if name not in fields or name in _OURS:
        allowed = ", ".join(each for each in fields if each not in _OURS)
        raise UsageTypeError(f"GraphicsPipeline takes no {name!r}. Its state is: {allowed}")
    if isinstance(value, ffi.CData) and ffi.typeof(value).kind == "struct":
        value = ffi.addressof(value)
    try:
        ffi.new("VkGraphicsPipelineCreateInfo*", {name: value} if value is not None else {})
    except (TypeError, OverflowError):
        expected = fields[name].type.cname.removeprefix("struct ").removesuffix(" *")
        raise wrong_type(name, f"a {expected}", value) from None
    if value and name.endswith("State"):
        check_enums(logical, value := ffi.new(fields[name].type, value[0]))
    return value
