"""`commands.dispatch` and `commands.bind`, from top to bottom. A mistake records nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter

from .._basics.errors import UsageError, UsageValueError
from .._driver.binding import NULL
from .._shaders.binds import Bind, key_for
from .._shaders.compute import ComputeState
from .._shaders.descriptor_set import DescriptorSet
from .._shaders.graphics import GraphicsState
from .._shaders.pipeline import PipelineState
from .._shaders.variables import Variables
from .._submit.recording import COMPUTE_POINT, Recording
from .._tracking.shader_uses import ENDED_BY_PASS, NO_USES, JoinedUses, ShaderUses
from .._tracking.tracked import ResourceUse
from .render import Draws

Given = Sequence[object]  # the resources and descriptor sets of a call

_state_of = attrgetter("_inner")


def dispatch(
    recording: Recording, pipeline: ComputeState, groups: object, given: Given, push: object
) -> None:
    if type(groups) is int and 0 <= groups <= pipeline.most_groups[0]:
        x, y, z = groups, 1, 1
    else:
        x, y, z = pipeline.check_groups(groups)
    if recording.in_pass:
        recording.check_outside_pass("a dispatch")
    uses = bind(recording, pipeline, given, push)
    if pipeline.uses_addresses:
        recording.raw_tracker().perform_partly_seen(uses.each, uses.tables)
    else:
        recording.tracker.perform(uses.each, uses.tables)
    marks = (observer := recording.parent.observer) and observer.begin_slice(recording)
    recording.table.vkCmdDispatch(recording.handle, x, y, z)
    if marks:
        marks.end("dispatch", pipeline)


def bind(recording: Recording, pipeline: PipelineState, given: Given, push: object) -> ShaderUses:
    """Check the arguments, and record the pipeline, its descriptor sets and its push constants."""
    is_other = recording.pipeline is not pipeline
    if is_other or pipeline.destroyed:
        _check_pipeline(recording, pipeline)
    if type(push) is not bytes or len(push) != pipeline.push.size:
        push = pipeline.push.checked(push, pipeline)
    if len(pipeline.sets) == 1:
        uses: ShaderUses
        binds = [uses := _take_bind(recording, pipeline, pipeline.sets[0], given)]
    else:
        binds = [_take_bind(recording, pipeline, *each) for each in _by_set(pipeline, given)]
        uses = JoinedUses(binds)
    if pipeline.pairs:
        pipeline.pairs.check(binds)
    bind_point = pipeline.bind_point
    if not isinstance(pipeline, GraphicsState):
        recording.compute = pipeline, uses
    elif isinstance(recording, Draws):
        recording.bind_graphics(pipeline, uses)
    else:  # for a pass that the program begins itself
        recording.raw_tracker().bind_graphics(uses)
        recording.checks_draws = True
    driver, commands, layout = recording.table, recording.handle, pipeline.layout
    if is_other:
        recording.tracker.hold(pipeline)
        driver.vkCmdBindPipeline(commands, bind_point, pipeline.handle)
        if isinstance(pipeline, GraphicsState):
            recording.bound.set_pipeline(pipeline, pipeline.vertex_bindings)
        recording.pipeline = None if recording.escaped else pipeline
    for each in binds:
        driver.vkCmdBindDescriptorSets(
            commands, bind_point, layout, each.number, 1, each.handles, 0, NULL
        )
    if push:
        driver.vkCmdPushConstants(commands, layout, pipeline.push.stages, 0, len(push), push)
    return uses


def _check_pipeline(recording: Recording, pipeline: PipelineState) -> None:
    """Pin the pipeline, and raise unless the command buffer can take it. The use that the pipeline
    `serves` only tests whether the queue can run the pipeline."""
    recording.check_use(pipeline, pipeline.serves)
    if isinstance(recording, Draws) and isinstance(pipeline, GraphicsState):
        recording.check_formats(pipeline)
    elif recording.in_pass and pipeline.bind_point == COMPUTE_POINT:
        recording.check_outside_pass("a compute pipeline")


def _by_set(pipeline: PipelineState, given: Given) -> Iterator[tuple[Variables, Given]]:
    """For each of its sets in turn, `given` has a `DescriptorSet` or else the resources."""
    if given and not pipeline.sets:
        raise UsageValueError(f"{pipeline} has no bindings, but {len(given)} resources are given")
    for variables in pipeline.sets:
        count = 1 if given and isinstance(given[0], DescriptorSet) else len(variables.each)
        yield variables, given if variables is pipeline.sets[-1] else given[:count]
        given = given[count:]


def _take_bind(
    recording: Recording, pipeline: PipelineState, variables: Variables, given: Given
) -> Bind:
    """The bind for one set, which the command buffer then holds, with its resources pinned."""
    cache = pipeline.binds
    if given and isinstance(given[0], DescriptorSet):
        state = given[0]._inner  # noqa: SLF001
        if len(given) > 1:
            raise UsageValueError(f"{state} has all that {pipeline} still takes: give no more")
        if (bind := state.binds.get(variables)) is None:
            state.check_for(pipeline.logical)
            bind = state.make_bind(variables)
        # Until the set's resources are pinned, another thread could replace and free them.
        if not recording.pins.pin(bind.pinned) or state.binds.get(variables) is not bind:
            state.check_alive(variables)
            return _take_bind(recording, pipeline, variables, given)
    else:
        try:
            key: object = variables, *map(_state_of, given)
            bind = cache.kept.get(key)
        except (AttributeError, TypeError):  # there is more than whole buffers and images
            bind = cache.kept.get(key := key_for(variables, given))
        bind = bind or recording.new_binds.get(key)
        # If a kept bind has a destroyed resource, making the bind afresh raises with its variable.
        if bind is None or not recording.pins.pin(bind.pinned):
            bind = cache.make(variables, given, key, recording)
    # Until the submit has finished, this keeps the bind's one descriptor set from being lent again.
    recording.borrowed[cache.raw_sets][bind] = 1
    return bind


def bind_for_methods(
    recording: Recording, pipeline: PipelineState, given: Given, push: object
) -> None:
    uses = bind(recording, pipeline, given, push)
    if pipeline.bind_point == COMPUTE_POINT:
        recording.undispatched = recording.undispatched or set()
        recording.undispatched |= {uses}


def before_dispatch(
    recording: Recording, arguments: Sequence[ResourceUse] = (), raw: bool = False
) -> None:
    """For a `vkCmdDispatch*`. `arguments` are the uses of an indirect dispatch itself."""
    recording.check_outside_pass("a dispatch")
    pipeline, uses = recording.compute or (None, NO_USES)
    if not (pipeline or recording.bound.may_compute):
        raise UsageError(f"{recording} has no pipeline to dispatch: call bind() first")
    if uses is ENDED_BY_PASS:
        raise UsageError("a pass has ended the binding of this dispatch: call bind() again")
    recording.undispatched -= {uses}
    if arguments:
        uses = JoinedUses([uses], arguments)
    if not (pipeline or arguments):
        recording.raw_tracker().before_raw_dispatch()
    elif raw or not isinstance(pipeline, ComputeState) or pipeline.uses_addresses:
        recording.raw_tracker().perform_partly_seen(uses.each, uses.tables)
    else:
        recording.tracker.perform(uses.each, uses.tables)
