"""Holding a graphics pipeline's fixed-function state against its shaders and the device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set

from .._basics.arguments import integer
from .._basics.errors import UsageValueError
from .._driver.binding import CData, ffi
from .._resources.formats import Format
from .._setup.features import PORTABILITY
from .._spirv import spirv
from .._spirv.needs import Need
from .._spirv.reflection import Shader
from .._spirv.spirv import FRAGMENT
from .._submit.logical import LogicalDevice
from .needs import check_enums

_POINTS, _LINES, _FAN, _PATCHES = 0, 1, 5, 10  # VK_PRIMITIVE_TOPOLOGY_*
_LISTS, _ADJACENCY = (0, 1, 3, 6, 8), range(6, 10)
# By topology: the execution mode of a geometry shader that takes it.
_GEOMETRY_INPUTS = (19, 20, 20, 22, 22, 22, 21, 21, 23, 23)
_POINT_MODE, _ISOLINES, _OUTPUT_POINTS = 10, 25, 27  # execution modes
_POINT_SIZE = 1  # a built-in
_LINE_WIDTH, _DEPTH_BIAS, _PATCH_SIZE = 2, 3, 1000377000  # VK_DYNAMIC_STATE_*
_BLENDS = 0x100  # VK_FORMAT_FEATURE_COLOR_ATTACHMENT_BLEND_BIT
_SOURCE_ALPHA, _FIRST_OF_SOURCE_1 = {6, 7, 14}, 15  # VK_BLEND_FACTOR_*
Fields = Mapping[str, CData]  # of a `VkGraphicsPipelineCreateInfo`


def needs_of(logical: LogicalDevice, fields: Fields, dynamic: Set[int]) -> Iterator[Need]:
    raster, samples = fields["pRasterizationState"], fields["pMultisampleState"]
    assembly, blend = fields["pInputAssemblyState"], fields["pColorBlendState"]
    attachments = [blend.pAttachments + index for index in range(blend.attachmentCount)]
    depth, topology = fields["pDepthStencilState"], assembly.topology
    restarts, is_subset = assembly.primitiveRestartEnable, PORTABILITY in logical.extensions
    clamps_bias = raster.depthBiasEnable and raster.depthBiasClamp and _DEPTH_BIAS not in dynamic
    needs = {  # by the field and the feature
        "polygonMode fillModeNonSolid": raster.polygonMode in (1, 2),
        "polygonMode pointPolygons": is_subset and raster.polygonMode == 2,
        "lineWidth wideLines": raster.lineWidth != 1 and _LINE_WIDTH not in dynamic,
        "depthClampEnable depthClamp": raster.depthClampEnable,
        "depthBiasClamp depthBiasClamp": clamps_bias,
        "depthBoundsTestEnable depthBounds": depth.depthBoundsTestEnable,
        "sampleShadingEnable sampleRateShading": samples.sampleShadingEnable,
        "alphaToOneEnable alphaToOne": samples.alphaToOneEnable,
        "logicOpEnable logicOp": blend.logicOpEnable,
        "pAttachments dualSrcBlend": any(map(_has_second_source, attachments)),
        "pAttachments independentBlend": len({ffi.buffer(each)[:] for each in attachments}) > 1,
        "viewportCount multiViewport": fields["pViewportState"].viewportCount > 1,
        "topology primitiveTopologyListRestart": restarts and topology in _LISTS,
        "topology primitiveTopologyPatchListRestart": restarts and topology == _PATCHES,
        "topology geometryShader": topology in _ADJACENCY,
        "topology triangleFans": is_subset and topology == _FAN,
    }
    for field, *feature in (key.split() for key, is_needed in needs.items() if is_needed):
        yield field, feature


def _has_second_source(blend: CData) -> bool:
    colors = blend.srcColorBlendFactor, blend.dstColorBlendFactor
    alphas = blend.srcAlphaBlendFactor, blend.dstAlphaBlendFactor
    return bool(blend.blendEnable and max(*colors, *alphas) >= _FIRST_OF_SOURCE_1)


def check_primitives(
    logical: LogicalDevice, shaders: Sequence[Shader], fields: Fields, dynamic: Set[int]
) -> None:
    """Follow the topology through the `shaders`, in their order. A fan stands for any triangles."""
    topology, stages = fields["pInputAssemblyState"].topology, {s.stage: s for s in shaders}
    tessellates = spirv.TESSELLATION_CONTROL in stages
    if spirv.VERTEX in stages and tessellates != (topology == _PATCHES):
        raise UsageValueError("topology must be PATCH_LIST with tessellation, and only then")
    if tessellates and _PATCH_SIZE not in dynamic:
        size = fields["pTessellationState"].patchControlPoints
        integer("patchControlPoints", size, 1, logical.limits.maxTessellationPatchSize)
    modes = {mode for each in shaders if each.stage & spirv.TESSELLATION for mode in each.modes}
    if tessellates:
        topology = _POINTS if _POINT_MODE in modes else _LINES if _ISOLINES in modes else _FAN
    if (last := stages.get(spirv.GEOMETRY)) and _GEOMETRY_INPUTS[topology] not in last.modes:
        raise UsageValueError(
            f"{last} takes other primitives than the topology or tessellation gives: change either"
        )
    _check_point_size(logical, shaders, fields["pRasterizationState"], topology)


def _check_point_size(
    logical: LogicalDevice, shaders: Sequence[Shader], raster: CData, topology: int
) -> None:
    """The size is 1 with maintenance5, and in stages that lack the feature for giving a size."""
    last = [each for each in shaders if each.stage != FRAGMENT][-1]
    if last.stage in (spirv.GEOMETRY, spirv.MESH):
        topology = _POINTS if _OUTPUT_POINTS in last.modes else _FAN
    has_points = topology == _POINTS or raster.polygonMode == 2
    has_size = _POINT_SIZE in last.built_in_outputs or "maintenance5" in logical.features
    if last.stage not in (spirv.VERTEX, spirv.MESH):
        has_size |= "shaderTessellationAndGeometryPointSize" not in logical.features
    if has_points and not has_size and not raster.rasterizerDiscardEnable:
        raise UsageValueError(f"{last} makes points of no size: add gl_PointSize = 1.0")


def fit_attachment(
    logical: LogicalDevice, blend: CData, format: Format, location: int, last: Shader, covers: bool
) -> None:
    """Vulkan writes undefined values where the shader has no output, so those are masked out.

    `covers` says that the alpha decides on the coverage.
    """
    check_enums(logical, blend)
    outputs = [each for each in last.outputs if each.location == location and each.used]
    outputs *= last.stage == FRAGMENT
    written = sum({1 << component for each in outputs for _, component in each.places})
    what = f"color {location}, {format.name},"
    if blend.blendEnable and not logical.gpu.format_features(format.value) & _BLENDS:
        raise UsageValueError(f"{what} cannot be blended on this GPU: turn its blendEnable off")
    # The bits of components that the format lacks stay set, so that equal attachments stay equal.
    blend.colorWriteMask &= written and written | ~format.components
    for each in outputs if blend.colorWriteMask else ():
        if each.number != format.number:
            raise UsageValueError(
                f"the fragment shader's {each} goes to {what} which has {format.number}s: "
                "change the output's type or the format"
            )
        colors = {blend.srcColorBlendFactor, blend.dstColorBlendFactor}
        if (covers or (blend.blendEnable and colors & _SOURCE_ALPHA)) and not written & 8:
            raise UsageValueError(f"the state of {what} takes the alpha of {each}: make it a vec4")
