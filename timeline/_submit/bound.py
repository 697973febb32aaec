"""What is bound or begun in a command buffer, as far as the library can know.

A draw compares its ranges with three numbers here. A bind sets `vertices` to -1, and the next
draw then counts the vertices and instances anew, so a repeated draw pays only for the comparison.
Whatever is raw is unknown, and is taken to be right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._basics.errors import UsageError, UsageValueError

_ANY = 1 << 34  # more than the sum of two counts

Range = tuple[object, int, int, int]  # a buffer, an offset, the bytes from there, and any stride


class VertexBinding(NamedTuple):
    """What a pipeline reads from one vertex buffer."""

    number: int
    name: str  # of its first input
    per_instance: int
    stride: int | None  # None if it is dynamic
    end: int  # of the last attribute, within one element
    alignment: int


class Bound:
    """One thread at a time may use it. The defaults are those of a new command buffer."""

    may_compute = False  # whether a raw compute pipeline may be bound
    begun: tuple[str, ...] = ()  # the queries and conditions that are active
    _pipeline: object = None  # the graphics pipeline, or True for a raw one
    _bindings: Sequence[VertexBinding] | None = ()  # None for a pipeline with a mesh shader
    _index_buffer: Range | None = None  # its stride is the bytes of an index
    _is_complete = True  # whether a vertex buffer that is not in `_buffers` is known to be missing
    _is_blind = False  # whether raw calls may come at any time

    def __init__(self) -> None:
        self.vertices = self.instances = self.indices = -1  # how many a draw may reach
        self._buffers: dict[int, Range | None] = {}  # None for a raw buffer

    def set_pipeline(self, pipeline: object, bindings: Sequence[VertexBinding] | None) -> None:
        self.vertices, self._pipeline, self._bindings = -1, pipeline, bindings

    def set_vertex_buffers(self, number: int, ranges: list[Range | None]) -> None:
        self.vertices = -1
        for each in ranges:
            self._buffers[number], number = each, number + 1

    def set_index_buffer(self, bound: Range | None) -> None:
        self._index_buffer = bound
        self.indices = bound[2] // bound[3] if bound and not self._is_blind else _ANY

    def forget_pipeline(self) -> None:
        self.set_pipeline(True, ())

    def forget_vertex_buffers(self) -> None:
        self.vertices, self._is_complete, self._buffers = -1, False, {}

    def forget_all(self, for_good: bool = False) -> None:
        self._is_blind |= for_good
        self.may_compute, self.begun = True, ()
        self.forget_pipeline()
        self.forget_vertex_buffers()
        self.set_index_buffer(None)

    def begin(self, what: str) -> None:
        self.begun += (what,) * (not self._is_blind)

    def end(self, what: str) -> None:
        if what in self.begun:
            at = self.begun.index(what)
            self.begun = self.begun[:at] + self.begun[at + 1 :]

    def check_can_draw(self, command: str) -> None:
        """Raise for anything missing, and work out how many vertices and instances there are."""
        meshes = "Mesh" in command or "Cluster" in command
        if self._pipeline is None:
            raise UsageError("this pass has no pipeline to draw with: call bind() inside the pass")
        if self.indices < 0 and "Indexed" in command:
            raise UsageError("this pass has no index buffer: call vkCmdBindIndexBuffer inside it")
        if self.vertices >= 0 and not meshes:
            return
        most = [_ANY, _ANY]
        if self._pipeline is not True and not self._is_blind:
            if meshes != (self._bindings is None):
                cure = "vkCmdDraw" if meshes else "vkCmdDrawMeshTasksEXT"
                raise UsageError(f"the shaders of {self._pipeline} take {cure}, not {command}")
            for each in self._bindings or ():
                if (count := self._count(each)) < most[each.per_instance]:
                    most[each.per_instance] = count
        self.vertices, self.instances = (-1, -1) if meshes else most

    def _count(self, binding: VertexBinding) -> int:
        number, name, _, stride, end, alignment = binding
        if not (bound := self._buffers.get(number)):
            if self._is_complete and number not in self._buffers:
                raise UsageError(
                    f"{self._pipeline} reads {name!r} from vertex buffer {number}, and this pass "
                    "has none there: call vkCmdBindVertexBuffers inside the pass"
                )
            return _ANY
        buffer, offset, size, given_stride = bound
        if offset % alignment:
            raise UsageValueError(f"bind {buffer} at a multiple of {alignment} bytes, for {name!r}")
        stride = given_stride if stride is None else stride
        return 0 if size < end else (size - end) // stride + 1 if stride else _ANY

    def check_draw(
        self, first: int, count: int, instance: int, instances: int, vertex_offset: int | None
    ) -> None:
        """A draw with a `vertex_offset` has indices, whose values only the GPU knows."""
        self.check_can_draw("vkCmdDraw" if vertex_offset is None else "vkCmdDrawIndexed")
        if count <= 0 or instances <= 0:
            return
        if vertex_offset is not None:
            if first + count > self.indices and (bound := self._index_buffer):
                raise UsageValueError(
                    f"the draw takes indices {first} to {first + count}, but {bound[0]} has "
                    f"{self.indices} of {8 * bound[3]} bits from byte {bound[1]}: check "
                    "indexCount, firstIndex and indexType"
                )
            first, count = max(0, int(vertex_offset)), 1
        if first + count > self.vertices or instance + instances > self.instances:
            self._refuse(("vertices", first, count), ("instances", instance, instances))

    def _refuse(self, *taken: tuple[str, int, int]) -> None:
        for each in self._bindings or ():
            (what, first, count), most = taken[each.per_instance], self._count(each)
            if first + count > most and (bound := self._buffers.get(each.number)):
                raise UsageValueError(
                    f"the draw takes {what} {first} to {first + count}, but {self._pipeline} reads "
                    f"{each.name!r} from {bound[0]}, which has {most} of {each.stride or bound[3]} "
                    f"bytes from byte {bound[1]}: count {what} and not bytes, and check the stride"
                )
