"""What compute and graphics pipelines have in common: their layout, and binding them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from typing import Any

from .._basics.errors import UsageTypeError, UsageValueError
from .._commands.pipeline import Pipeline
from .._commands.recording import Recording
from .._device.logical import LogicalDevice
from .._driver.binding import NULL, ffi
from .._resources import host
from .._resources.resource import ResourceState
from .._tracking.access import HELD
from .._tracking.combine import NO_USES, ShaderUses
from . import stages
from .descriptor_set import DescriptorSet, SetState, for_one_bind
from .layouts import Layouts
from .reflection import Shader
from .variables import Variables, variable_for


class PipelineState(ResourceState, Pipeline):
    """The library's half of a pipeline. Immutable, but for its lifetime."""

    kind = "PIPELINE"
    serves = 0
    point: int  # the VkPipelineBindPoint

    def __init__(self, logical: LogicalDevice, shaders: Sequence[Shader]) -> None:
        super().__init__(logical)
        self._shaders = shaders
        self._table = logical.table
        self.uses_addresses = any(each.uses_addresses for each in shaders)
        pushing = max(shaders, key=lambda each: each.push_size)
        self._push_size, self._push_name = pushing.push_size, pushing.push_name
        self._push_stages = sum(each.stage for each in shaders if each.push_size)
        layouts = logical.add_on(Layouts)
        self._sets: list[Variables] = []  # those that have bindings
        for number, group in groupby(stages.merged_bindings(shaders), lambda each: each.set):
            bindings = list(group)
            users = sum(s.stage for s in shaders if any(each.set == number for each in s.bindings))
            variables = [variable_for(logical, each, bool(self.point)) for each in bindings]
            self._sets.append(Variables(layouts.of_set(bindings, users), variables))
        self._only_set = self._sets[0] if len(self._sets) == 1 else None
        self._layout = layouts.of_pipeline(
            {s.number: s.layout for s in self._sets}, self._push_size, self._push_stages
        )

    def create(self, call: str, kind: str, fields: Any) -> None:
        """Make the handle. `fields(stages, layout)` gives the fields of the `kind` of struct."""
        numbers = {
            variable.binding[:2]: binding.number
            for each in self._sets
            for variable, binding in zip(each.each, each.layout.bindings, strict=True)
        }
        with ExitStack() as stack:
            infos = [stages.stage_fields(self.logical, s, numbers, stack) for s in self._shaders]
            array = ffi.new("VkPipelineShaderStageCreateInfo[]", infos)
            info, table = ffi.new(f"{kind}*", fields(array, self._layout)), self._table
            self.handle = table.get(call, "VkPipeline", table.handle, NULL, 1, info, NULL)
        self._shaders = ()

    def variables_of(self, number: int) -> Variables:
        for variables in self._sets:
            if variables.number == number:
                return variables
        numbers = [each.number for each in self._sets]
        raise UsageValueError(f"{self} has no bindings in set {number}, but in the sets {numbers}")

    # Binding

    def bind(self, recording: Recording, given: Sequence[Any], push: Any) -> None:
        is_new = recording.pipeline is not self
        if is_new or self.destroyed:
            self.check_for(recording.parent)
            self.check_recording(recording)
            recording.tracker.reads[HELD].add(self)
        if type(push) is not bytes or len(push) != self._push_size:
            push = self._checked_push(push)
        if (variables := self._only_set) and given:
            handles, uses = self._set_for(recording, variables, given)
            sets: Sequence[tuple[int, Any]] = ((variables.number, handles),)
        else:
            sets, uses = self._sets_for(recording, given)
        table, commands, point, layout = self._table, recording.handle, self.point, self._layout
        if point:
            recording.tracker.bind_compute(uses, self)
        else:
            recording.tracker.bind_graphics(uses, self)
        if is_new:
            table.vkCmdBindPipeline(commands, point, self.handle)
            recording.note_pipeline(self)
        for number, handles in sets:
            table.vkCmdBindDescriptorSets(commands, point, layout, number, 1, handles, 0, NULL)
        if push:
            table.vkCmdPushConstants(commands, layout, self._push_stages, 0, self._push_size, push)

    def check_recording(self, recording: Recording) -> None:
        """Raise unless this command buffer can take the pipeline."""
        raise NotImplementedError

    def _checked_push(self, push: Any) -> bytes:
        if type(push) in (int, float, tuple, list):
            raise UsageTypeError(
                f"push must be bytes or an array, not {type(push).__name__}: "
                'give the shader\'s types, as in np.float32(2) or struct.pack("If", 1, 2)'
            )
        with host.checked_view(push, "push") as view:
            data = view.tobytes()
        if len(data) != self._push_size:
            wanted = f"{self._push_size} bytes of push constants, {self._push_name!r}"
            raise UsageValueError(
                f"push has {len(data)} bytes, but {self} takes "
                f"{wanted if self._push_size else 'no push constants'}"
            )
        return data

    def _sets_for(
        self, recording: Recording, given: Sequence[Any]
    ) -> tuple[list[tuple[int, Any]], ShaderUses]:
        """For each of its sets in turn, `given` has a `DescriptorSet` or else the resources."""
        sets, all_uses, rest = [], [], given
        for variables in self._sets:
            count = 1 if rest and isinstance(rest[0], DescriptorSet) else len(variables.each)
            taken = rest if variables is self._sets[-1] else rest[:count]
            if not taken:
                variables.check_count(taken)
            handles, uses = self._set_for(recording, variables, taken)
            sets.append((variables.number, handles))
            all_uses.append(uses)
            rest = rest[count:]
        if rest:
            raise UsageValueError(f"{self} has no bindings, but {len(rest)} resources are given")
        return sets, ShaderUses.joined(all_uses) if all_uses else NO_USES

    def _set_for(
        self, recording: Recording, variables: Variables, given: Sequence[Any]
    ) -> tuple[Any, ShaderUses]:
        first = given[0]
        if not isinstance(first, DescriptorSet):
            if not variables.layout.has_arrays:
                return self._from_resources(recording, variables, given)
            first = for_one_bind(self.logical, variables, given)
        elif len(given) > 1:
            raise UsageValueError(f"{first} has all that {self} still takes: give no more")
        state, layout = first._inner, variables.layout  # noqa: SLF001  # a hot path
        held, copy = recording.tracker.reads[HELD], state.current.get(layout)
        if copy is not None:
            held.add(copy)
        # Looked at again once it is held: until then another thread could be changing the copy.
        if not copy or copy is not state.current.get(layout) or state.obstacles or state.destroyed:
            self._check_fits(state, variables)
            copy = state.take_copy(held, variables)
        uses = copy.uses.get(variables.key)
        if uses is None:
            state.check_serves(variables)
            uses = copy.uses_by(variables)
        held.add(state)
        return copy.handles, uses

    def _check_fits(self, state: SetState, variables: Variables) -> None:
        state.check_for(self.logical)
        if state.layout.key != variables.layout.key:
            raise UsageValueError(
                f"{state} does not fit set {variables.number} of {self}. It was made for "
                f"{state.variables}, and their kinds or numbers are not those of {variables}"
            )

    def _from_resources(
        self, recording: Recording, variables: Variables, given: Sequence[Any]
    ) -> tuple[Any, ShaderUses]:
        """They are written to a set that belongs to the command buffer."""
        each = variables.each
        if len(given) != len(each):
            variables.check_count(given)
        data, uses = b"", []
        for variable, item in zip(each, given):  # noqa: B905  # checked above
            descriptor, resource, part = variable.describe(item)
            data += descriptor
            if resource is not None:
                access = variable.access_to(resource) if resource.is_image else variable.access
                uses.append((resource, access, part))

        shader_uses = ShaderUses(uses, (), partial(variables.holding, given))
        layout, table = variables.layout, self._table
        handles = recording.take_descriptor_set(layout)
        table.vkUpdateDescriptorSetWithTemplate(table.handle, handles[0], layout.template, data)
        return handles, shader_uses

    def dispatch(self, recording: Recording, groups: Any, given: Sequence[Any], push: Any) -> None:
        raise UsageTypeError(f"a dispatch takes a ComputePipeline, not {self}")

    def free(self) -> None:
        self._table.vkDestroyPipeline(self._table.handle, self.handle, NULL)
