"""What the `vkCmd*` methods do for the ranges of vertices, indices and indirect records."""

from __future__ import annotations

from typing import Any

from .._basics.arguments import integer
from .._basics.errors import UsageValueError
from .._driver.binding import CData, ffi
from .._resources.buffer import Buffer
from .._shaders.needs import check_needs
from .._submit.barriers import WHOLE_SIZE
from .._submit.bound import Range
from .._submit.recording import Recording
from .bounds import Span

_INDEX_BYTES = {0: 2, 1: 4, 1000265000: 1}  # by VkIndexType

# A repeated draw only compares. A sum is a float, since NumPy's small integers would overflow.
_DIRECT = """if (bound := recording.bound).vertices < 0: bound.check_can_draw("vkCmdDraw")
        if 0.0 + {0} + {1} > bound.{2} or 0.0 + firstInstance + instanceCount > bound.instances:
            bound.check_draw(int({0}), int({1}), int(firstInstance), int(instanceCount), {3})"""
_OF_INDICES = "indices or vertexOffset >= bound.vertices"
_VERTICES = "bound = ranges.of_vertices(recording, firstBinding, bindingCount, pBuffers, {})"
_INDICES = "bound = ranges.of_indices(recording, buffer, offset, indexType, {})"
_SET_VERTICES = "recording.bound.set_vertex_buffers(firstBinding, bound)"
_SET_INDICES = "recording.bound.set_index_buffer(bound)"
# By the short name of a method: its lines before and after the driver's call.
STEPS = {
    "BindVertexBuffers": (_VERTICES.format("_pOffsets"), _SET_VERTICES),
    "BindVertexBuffers2": (_VERTICES.format("_pOffsets, _pSizes, _pStrides"), _SET_VERTICES),
    "BindIndexBuffer": (_INDICES.format(WHOLE_SIZE), _SET_INDICES),
    "BindIndexBuffer2": (_INDICES.format("size"), _SET_INDICES),
    "Draw": (_DIRECT.format("firstVertex", "vertexCount", "vertices", None), ""),
    "DrawIndexed": (_DIRECT.format("firstIndex", "indexCount", _OF_INDICES, "vertexOffset"), ""),
}


def _range(given: object, offset: Any, size: Any, stride: Any) -> Range | None:
    if type(offset) is not int or offset < 0:
        offset = integer("the offset of a bind", offset)
    if not isinstance(given, Buffer):
        return None
    buffer = given._inner  # noqa: SLF001
    if offset < given.size and size == WHOLE_SIZE:
        return buffer, offset, given.size - offset, stride
    Span(offset, integer("size", size), "its offset and size").check(buffer, "the bound buffer")
    return buffer, offset, size, stride


def of_vertices(
    recording: Recording, first: int, count: int, buffers: Any, offsets: Any, *more: Any
) -> list[Range | None]:
    """`more` are the sizes and the strides of `vkCmdBindVertexBuffers2`, and each may be null."""
    if first + count > (most := recording.parent.limits.maxVertexInputBindings):
        raise UsageValueError(f"firstBinding and bindingCount pass this GPU's {most} bindings")
    if count == 1 and not more and type(buffers) is list:  # as a frame has for each draw
        return [_range(buffers[0], offsets[0], WHOLE_SIZE, 0)]
    buffers = buffers if isinstance(buffers, list | tuple) else [None] * count
    sizes, strides = (more and more[0]) or [WHOLE_SIZE] * count, (more and more[1]) or [0] * count
    return [_range(buffers[i], offsets[i], sizes[i], int(strides[i])) for i in range(count)]


def of_indices(
    recording: Recording, given: object, offset: Any, kind: Any, size: Any
) -> Range | None:
    bound = _range(given, offset, size, width := _INDEX_BYTES.get(kind))
    if bound and (not width or bound[1] % width):
        raise UsageValueError(
            "indexType must be VK_INDEX_TYPE_UINT16 or _UINT32, and offset a multiple of an "
            f"index's bytes, but they are {kind} and {offset}"
        )
    if bound and width == 1:
        check_needs(recording.parent, "the bind", [("indices of 8 bits", ["indexTypeUint8"])])
    return bound


def step_of_draw(name: str, short: str) -> str:
    """The line before a draw whose ranges are in a buffer or a list, or that has none."""
    line = f"recording.bound.check_can_draw({name!r})"
    size = 20 if "Indexed" in name else 16 if "Mesh" not in name else 8 if "NV" in name else 12
    if short.endswith("Indirect") and "Cluster" not in name:
        line += f"; ranges.check_records(recording, buffer, offset, drawCount, stride, {size})"
    elif short.endswith("IndirectCount"):
        line += f"; ranges.check_records(None, buffer, offset, maxDrawCount, stride, {size})"
        line += "; ranges.check_words(countBuffer, countBufferOffset, 4, 'countBufferOffset')"
    elif "Multi" in name:
        infos, offset = ("_pIndexInfo", 0) if "Indexed" in name else ("_pVertexInfo", None)
        line += f"; ranges.check_multi(recording, {infos}, drawCount, stride, "
        line += f"firstInstance, instanceCount, {offset})"
    return f"if recording.table.{name}: {line}"


def check_multi(recording: Recording, infos: CData, count: int, stride: int, *rest: Any) -> None:
    for index in range(count):
        first_and_count = ffi.cast("uint32_t*", ffi.cast("char*", infos) + index * int(stride))[0:2]
        recording.bound.check_draw(*first_and_count, *rest)


def check_records(
    recording: Recording | None, buffer: object, offset: int, count: int, stride: int, size: int
) -> None:
    """`size` is the bytes of one record. Only a count that the host gives has a `recording`, whose
    device then needs a feature."""
    if (count > 1 or not recording) and isinstance(buffer, Buffer):
        if stride % 4 or stride < size:
            raise UsageValueError(f"stride must be a multiple of 4, at least {size}, not {stride}")
        if recording and "multiDrawIndirect" not in recording.parent.features:
            check_needs(recording.parent, "the draw", [("drawCount", ["multiDrawIndirect"])])
    fields = "offset, stride, and drawCount or maxDrawCount, which counts records and not bytes"
    check_words(buffer, offset, count and (int(count) - 1) * int(stride) + size, fields)


def check_words(buffer: object, offset: int, size: int, fields: str) -> None:
    if isinstance(buffer, Buffer) and (offset % 4 or int(offset) + size > buffer.size):
        if offset % 4:
            raise UsageValueError(f"an indirect offset must be a multiple of 4, not {offset}")
        if size:
            Span(int(offset), size, fields).check(buffer._inner, "the buffer of a draw")  # noqa: SLF001
