"""What compute and graphics pipelines have in common: their layout and their variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from .._basics.errors import UsageValueError
from .._driver.binding import NULL, CData, ffi
from .._resources.resource import ResourceState
from .._spirv.reflection import Shader, merged
from .._submit.logical import LogicalDevice
from .._submit.recording import COMPUTE_POINT
from .._tracking.use import COLOR_ATTACHMENT, COMPUTE_WRITE
from . import stages
from .binds import Binds
from .layouts import Layouts
from .pairs import Pairs
from .push import PushConstants
from .variables import Variables, variable_for


class PipelineState(ResourceState):
    """The library's half of a pipeline. Immutable, but for its lifetime."""

    kind = "PIPELINE"

    def __init__(
        self, logical: LogicalDevice, shaders: Sequence[Shader], bind_point: int, colors: int = 0
    ) -> None:
        super().__init__(logical)
        self.bind_point = bind_point
        self.serves = COMPUTE_WRITE if bind_point == COMPUTE_POINT else COLOR_ATTACHMENT
        self._shaders = shaders
        self._table = logical.table
        self.uses_addresses = any(each.uses_addresses for each in shaders)
        self.push = PushConstants(shaders)
        layouts, has_nulls = logical.add_on(Layouts), "nullDescriptor" in logical.features
        bindings = merged(binding for shader in shaders for binding in shader.bindings)
        variables = {each[:2]: variable_for(logical, each, bool(bind_point)) for each in bindings}
        by_number = layouts.of_sets(bindings, colors)
        self.layout = layouts.of_pipeline(by_number, self.push.size, self.push.stages)
        self.sets = [  # those that have bindings
            Variables(layout, [v for at, v in variables.items() if at[0] == number], has_nulls)
            for number, layout in by_number.items()
        ]
        pairs = Pairs(shaders, variables)
        self.pairs = pairs if pairs.each else None
        self.binds = logical.add_on(Binds)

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

    def free(self) -> None:
        self._table.vkDestroyPipeline(self._table.handle, self.handle, NULL)
