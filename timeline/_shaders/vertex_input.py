"""A pipeline's vertex layout: its default, and holding a layout against the shader's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from .._basics.arguments import integer
from .._basics.errors import SetupError, UsageValueError
from .._driver.binding import CData
from .._resources.formats import COLOR, Format, format_of
from .._spirv.interface import Vector
from .._submit.bound import VertexBinding
from .._submit.logical import LogicalDevice

# By bits: VK_FORMAT_R*_UINT, and the step to the format with one more component.
_FORMATS = {16: (74, 7), 32: (98, 3), 64: (110, 3)}
_VERTEX_FEATURE = 0x40  # VK_FORMAT_FEATURE_VERTEX_BUFFER_BIT
_CURE = "give a pVertexInputState that"


def default_fields(inputs: Sequence[Vector]) -> dict[str, object]:
    """The inputs, packed in the order of their locations."""
    attributes, stride, expected = [], 0, 0
    for location, group in groupby(inputs, lambda each: each.location):
        *_, last = group  # several inputs may share a location, each with its own components
        if location != expected:
            raise UsageValueError(
                f"the vertex shader has {last}, but no input at location {expected}, which an "
                f"optimiser may have removed: {_CURE} has each input's offset, or close the gap"
            )
        if last.width not in _FORMATS:
            raise UsageValueError(f"{last} cannot be a vertex input: declare it with 32 bits")
        first, step = _FORMATS[last.width]
        count = last.length + last.component // max(1, last.width // 32)
        format = first + step * (count - 1) + ("uint", "int", "float").index(last.number)
        attributes.append((location, 0, format, stride))
        stride, expected = stride + count * last.width // 8, last.places[-1][0] + 1
    return {
        "pVertexBindingDescriptions": [(0, stride, 0)] if inputs else None,
        "pVertexAttributeDescriptions": attributes or None,
    }


def checked_bindings(
    logical: LogicalDevice, state: CData, inputs: Sequence[Vector], has_strides: bool
) -> list[VertexBinding]:
    """What the inputs read from each vertex buffer. Without `has_strides`, the binds give those."""
    bindings, attributes = _by(state, "Binding", "binding"), _by(state, "Attribute", "location")
    for description in bindings.values():
        integer("inputRate", description.inputRate, 0, 1)
    names = {each.location: str(each) for each in inputs}
    for location, attribute in attributes.items():
        what = names.get(location, f"location {location}")
        if attribute.binding not in bindings:
            raise UsageValueError(f"{what} is in binding {attribute.binding}: {_CURE} describes it")
        _check_attribute(logical, what, attribute, bindings[attribute.binding].stride * has_strides)
    read: dict[int, VertexBinding] = {}
    for each in inputs:
        if each.location not in attributes:
            raise UsageValueError(f"pVertexInputState has no attribute for {each}")
        attribute = attributes[each.location]
        format, binding = format_of(attribute.format), bindings[attribute.binding]
        _check_numbers(each, format)
        # The chain may give a divisor, and then only the first instance is certain to be read.
        stride = 0 if binding.inputRate and state.pNext else binding.stride
        end, alignment = attribute.offset + format.texels[COLOR].size, _alignment(format)
        head = binding.binding, each.name, binding.inputRate, stride if has_strides else None
        old = read.get(binding.binding) or VertexBinding(*head, 0, 1)
        end, alignment = max(old.end, end), max(old.alignment, alignment)
        read[binding.binding] = old._replace(end=end, alignment=alignment)
    return list(read.values())


def _by(state: CData, kind: str, field: str) -> dict[int, CData]:
    array = getattr(state, f"pVertex{kind}Descriptions")
    count = getattr(state, f"vertex{kind}DescriptionCount")
    found = {getattr(array[index], field): array[index] for index in range(count if array else 0)}
    if len(found) < count:
        raise UsageValueError(f"pVertexInputState must describe {count} different {field}s")
    return found


def _check_attribute(logical: LogicalDevice, what: str, attribute: CData, stride: int) -> None:
    format, limits = format_of(attribute.format), logical.limits
    if not logical.gpu.buffer_features(format.value) & _VERTEX_FEATURE:
        raise SetupError(
            f"{logical.gpu.name} takes no vertices of {format.name}, which {what} has: "
            f"{_CURE} has another format, such as one with four components or with 32 bits"
        )
    integer(f"the location of {what}", attribute.location, 0, limits.maxVertexInputAttributes - 1)
    integer(f"the binding of {what}", attribute.binding, 0, limits.maxVertexInputBindings - 1)
    integer(f"the offset of {what}", attribute.offset, 0, limits.maxVertexInputAttributeOffset)
    integer(f"the stride of {what}", stride, 0, limits.maxVertexInputBindingStride)
    if (attribute.offset | stride) % _alignment(format):
        raise UsageValueError(
            f"{what} has offset {attribute.offset} and stride {stride}, and {format.name} needs "
            f"multiples of {_alignment(format)}: pad the vertices, and {_CURE} says so"
        )


def _check_numbers(wanted: Vector, format: Format) -> None:
    """A missing component reads as 0 or 1, except with 64 bits."""
    is_wide = "R64" in format.name
    is_short = is_wide and format.components.bit_count() < wanted.length
    if format.number != wanted.number or is_wide != (wanted.width == 64) or is_short:
        raise UsageValueError(
            f"the vertex shader's {wanted} cannot be read from {format.name}: a float takes an "
            "SFLOAT, NORM or SCALED format, an int SINT and a uint UINT, and 64 bits must match"
        )


def _alignment(format: Format) -> int:
    size = format.texels[COLOR].size
    return size if "PACK" in format.name else size // format.components.bit_count()
