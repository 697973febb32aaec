"""What the `vkCmd*` methods do for the ranges of vertices, indices and indirect records."""

from __future__ import annotations

from typing import Any

from .._basics.arguments import integer
from .._basics.errors import UsageValueError
from .._driver.binding import ffi
from .._resources.buffer import Buffer
from .._shaders.needs import check_needs
from .._submit.barriers import WHOLE_SIZE
from .._submit.bound import Range
from .._submit.recording import Recording
from .bounds import Arguments, Span

_INDEX_BYTES = {0: 2, 1: 4, 1000265000: 1}  # by VkIndexType

# The usual draw only compares. `int` keeps NumPy's small integers from overflowing in a sum.
_DIRECT = """if (int(firstInstance) + int(instanceCount) > (bound := recording.bound).instances
            or int({0}) + int({1}) > bound.{2}):
            bound.check_draw(int({0}), int({1}), int(firstInstance), int(instanceCount), {3})"""
_OF_INDICES = "indices or not -1 < bound.vertices > vertexOffset"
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
    if not isinstance(given, Buffer):
        return None
    if type(offset) is not int or not 0 <= offset < given.size or size != WHOLE_SIZE:
        offset, size = integer("the offset of a bind", offset), integer("the size of a bind", size)
        Span(offset, size, "its offset and size").check(given._inner, "the bound buffer")  # noqa: SLF001
    return given._inner, offset, given.size - offset if size == WHOLE_SIZE else size, stride  # noqa: SLF001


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


def check_other_draw(recording: Recording, name: str, arguments: Arguments) -> None:
    indexed, meshes = recording.bound.check_can_draw(name)
    if "Multi" in name:
        _check_multi(recording, arguments, indexed)
    elif isinstance(buffer := arguments.get("buffer"), Buffer):
        size = 20 if indexed else 16 if not meshes else 8 if name.endswith("NV") else 12
        _check_records(recording, buffer, arguments, size)
    if isinstance(counts := arguments.get("countBuffer"), Buffer):
        _check_words(counts, arguments, "countBufferOffset", 4, "")


def _check_multi(recording: Recording, arguments: Arguments, indexed: bool) -> None:
    """Each record has a first and a count, and with indices a vertex offset too."""
    start = ffi.cast("char*", arguments["_pIndexInfo" if indexed else "_pVertexInfo"])
    instances = int(arguments["firstInstance"]), int(arguments["instanceCount"])
    for index in range(arguments["drawCount"]):
        record = ffi.cast("uint32_t*", start + index * int(arguments["stride"]))
        recording.bound.check_draw(record[0], record[1], *instances, 0 if indexed else None)


def _check_records(recording: Recording, buffer: Buffer, arguments: Arguments, size: int) -> None:
    """`size` is the bytes of one record."""
    field = "maxDrawCount" if "maxDrawCount" in arguments else "drawCount"
    count, stride = integer(field, arguments[field]), integer("stride", arguments["stride"])
    if (count > 1 or field != "drawCount") and (stride % 4 or stride < size):
        raise UsageValueError(f"stride must be a multiple of 4 and at least {size}, not {stride}")
    if count > 1 and field == "drawCount" and "multiDrawIndirect" not in recording.parent.features:
        check_needs(recording.parent, "the draw", [(field, ["multiDrawIndirect"])])
    others = f", stride and {field}, which counts records and not bytes"
    _check_words(buffer, arguments, "offset", count and (count - 1) * stride + size, others)


def _check_words(buffer: Buffer, arguments: Arguments, field: str, size: int, others: str) -> None:
    if (offset := integer(field, arguments[field])) % 4:
        raise UsageValueError(f"{field} must be a multiple of 4, not {offset}")
    if size:
        Span(offset, size, field + others).check(buffer._inner, "the buffer of a draw")  # noqa: SLF001
