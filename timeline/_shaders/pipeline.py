"""What compute and graphics pipelines have in common: their layout and their variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import groupby

from .._basics.errors import UsageTypeError, UsageValueError
from .._driver.binding import NULL, CData, ffi
from .._memory import host
from .._resources.resource import ResourceState
from .._spirv.reflection import Shader, merged
from .._submit.logical import LogicalDevice
from .._submit.recording import COMPUTE_POINT
from .._tracking.use import COLOR_ATTACHMENT, COMPUTE_WRITE
from . import stages
from .binds import Binds
from .layouts import Layouts
from .variables import Variables, variable_for


class PipelineState(ResourceState):
    """The library's half of a pipeline. Immutable, but for its lifetime."""

    kind = "PIPELINE"

    def __init__(self, logical: LogicalDevice, shaders: Sequence[Shader], bind_point: int) -> None:
        super().__init__(logical)
        self.bind_point = bind_point
        self.serves = COMPUTE_WRITE if bind_point == COMPUTE_POINT else COLOR_ATTACHMENT
        self._shaders = shaders
        self._table = logical.table
        self.uses_addresses = any(each.uses_addresses for each in shaders)
        pushing = max(shaders, key=lambda each: each.push_size)
        self.push_size, self._push_name = pushing.push_size, pushing.push_name
        self.push_stages = sum(each.stage for each in shaders if each.push_size)
        layouts, has_nulls = logical.add_on(Layouts), "nullDescriptor" in logical.features
        self.sets: list[Variables] = []  # those that have bindings
        bindings_of_all = merged(binding for shader in shaders for binding in shader.bindings)
        for number, group in groupby(bindings_of_all, lambda each: each.set):
            bindings = list(group)
            users = sum(s.stage for s in shaders if any(each.set == number for each in s.bindings))
            variables = [variable_for(logical, each, bool(bind_point)) for each in bindings]
            self.sets.append(Variables(layouts.of_set(bindings, users), variables, has_nulls))
        self.binds = logical.add_on(Binds)
        self.layout = layouts.of_pipeline(
            {s.number: s.layout for s in self.sets}, self.push_size, self.push_stages
        )

    def create(self, call: str, kind: str, fields: Callable[[CData, CData], object]) -> None:
        """Make the handle. `fields(stages, layout)` gives the fields of the `kind` of struct."""
        numbers = {
            variable.binding[:2]: binding.number
            for each in self.sets
            for variable, binding in zip(each.each, each.layout.bindings, strict=True)
        }
        with ExitStack() as stack:
            infos = [stages.stage_fields(self.logical, s, numbers, stack) for s in self._shaders]
            array = ffi.new("VkPipelineShaderStageCreateInfo[]", infos)
            info, table = ffi.new(f"{kind}*", fields(array, self.layout)), self._table
            self.handle = table.get(call, "VkPipeline", table.handle, NULL, 1, info, NULL)
        self._shaders = ()

    def variables_of(self, number: int) -> Variables:
        for variables in self.sets:
            if variables.number == number:
                return variables
        numbers = [each.number for each in self.sets]
        raise UsageValueError(f"{self} has no bindings in set {number}, but in the sets {numbers}")

    def checked_push(self, push: object) -> bytes:
        if type(push) in (int, float, tuple, list):
            raise UsageTypeError(
                f"push must be bytes or an array, not {type(push).__name__}: "
                'give the shader\'s types, as in np.float32(2) or struct.pack("If", 1, 2)'
            )
        with host.checked_view(push, "push") as view:
            data = view.tobytes()
        if len(data) != self.push_size:
            wanted = f"{self.push_size} bytes of push constants, {self._push_name!r}"
            raise UsageValueError(
                f"push has {len(data)} bytes, but {self} takes "
                f"{wanted if self.push_size else 'no push constants'}"
            )
        return data

    def free(self) -> None:
        self._table.vkDestroyPipeline(self._table.handle, self.handle, NULL)
