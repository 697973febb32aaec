"""`commands.render`: a pass whose barriers are recorded once all its draws are known.

No barrier can stand inside a pass, and the draws say only later what the pass needs. So the draws
go into a secondary command buffer. At the end of the block the primary command buffer records one
barrier for all their uses, begins the pass, executes the secondary, and ends the pass.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from .._basics.errors import DestroyedObjectError, SetupError, UsageError, UsageValueError
from .._driver.binding import NULL, ffi, vk
from .._setup.gpu import GRAPHICS
from .._shaders.graphics import GraphicsState
from .._submit.bound import Bound
from .._submit.recording import DISCARDED, GRAPHICS_POINT, PAUSED, RECORDING, Recording
from .._tracking.draw_tracker import DrawTracker
from .._tracking.shader_uses import ShaderUses
from .attachments import Attachments

_Public = TypeVar("_Public")


class Draws(Recording):
    """It shares all but its handle with its primary, which records nothing meanwhile."""

    def __init__(self, primary: Recording, attachments: Attachments) -> None:
        self._rules = DrawTracker(attachments.fixed_uses(), attachments.depth_use())
        self._primary = primary
        self._attachments = attachments
        self._pipelines: dict[GraphicsState, None] = {}  # they name the pass in a trace
        self._graphics: GraphicsState | None = None  # the last of them to be bound
        self.timeline, self.family, self.parent = primary.timeline, primary.family, primary.parent
        self.health, self.table, self.reusable = primary.health, primary.table, primary.reusable
        self.tracker, self.pins, self.borrowed = primary.tracker, primary.pins, primary.borrowed
        self.new_binds = primary.new_binds
        self.state, self.value, self.pipeline = RECORDING, 0, None
        self.in_pass, self.checks_draws, self.escaped, self.bound = True, False, False, Bound()
        self.handle = primary.next_secondary()
        self._begin()
        width, height, _ = attachments.size
        self.table.vkCmdSetViewport(self.handle, 0, 1, [(0, 0, width, height, 0, 1)])
        self.table.vkCmdSetScissor(self.handle, 0, 1, [((0, 0), (width, height))])

    def _begin(self) -> None:
        colors = ffi.new("VkFormat[]", self._attachments.formats.color)
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_RENDERING_INFO
        depth = self._attachments.depth_and_stencil_formats()
        fields = kind, NULL, 0, 0, len(colors), colors, *depth, self._attachments.formats.samples
        rendering = ffi.new("VkCommandBufferInheritanceRenderingInfo*", fields)
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO
        inherited = ffi.new("VkCommandBufferInheritanceInfo*", (kind, rendering))
        flags = vk.VK_COMMAND_BUFFER_USAGE_RENDER_PASS_CONTINUE_BIT | (
            vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
            if self.reusable
            else vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO
        info = ffi.new("VkCommandBufferBeginInfo*", (kind, NULL, flags, inherited))
        self.table.call("vkResetCommandBuffer", self.handle, 0)  # its last pass may have raised
        self.table.call("vkBeginCommandBuffer", self.handle, info)

    def check_formats(self, pipeline: GraphicsState) -> None:
        if pipeline.formats != (formats := self._attachments.formats):
            raise UsageValueError(
                f"{pipeline} was made for {pipeline.formats}, but the pass has {formats}"
            )

    def bind_graphics(self, pipeline: GraphicsState, uses: ShaderUses) -> None:
        rules = self._rules
        rules.bind_graphics(uses, pipeline.writes_depth is True)
        if pipeline is not self._graphics:
            rules.unseen |= pipeline.uses_addresses
            rules.depth_may_be_written |= pipeline.writes_depth is None
            self._graphics, self._pipelines[pipeline] = pipeline, None

    def raw_rules(self) -> DrawTracker:
        return self._rules

    def lose_sight_of_pass(self) -> None:
        """Anything may be bound unseen. Only its block ends this pass."""
        self.note_raw_pipeline(GRAPHICS_POINT)

    def end_pass(self) -> NoReturn:
        raise UsageError("the end of the `with` block ends this pass, and no command does")

    def execute(self) -> None:
        """Record the pass in the primary command buffer, after one barrier for all of its uses."""
        primary, table = self._primary, self.table
        if self.bound.begun:
            raise UsageError(f"the pass still has {self.bound.begun[0]}: end it inside the block")
        table.call("vkEndCommandBuffer", self.handle)
        uses, tables, depth_use = self._rules.finish()
        if self._rules.unseen:
            primary.raw_tracker().perform_partly_seen(uses, tables)
        else:
            primary.tracker.perform(uses, tables)
        marks = (observer := self.parent.observer) and observer.begin_slice(primary)
        self._attachments.begin(primary, depth_use)
        table.vkCmdExecuteCommands(primary.handle, 1, [self.handle])
        table.vkCmdEndRendering(primary.handle)
        if marks:
            marks.end("pass", *self._pipelines)
        primary.end_bindings()

    def destroy(self) -> None:
        self.state = DISCARDED
        self._primary.cancel_call(self.destroy)

    def check_not_over(self) -> None:
        if self.state is not RECORDING:
            raise DestroyedObjectError("the draws of a pass take no command after its block")

    def prepare_submit(self, *_: object) -> NoReturn:
        raise UsageError("the draws of a pass cannot be submitted: submit its command buffer")

    def outermost(self) -> Recording:
        self.check_not_over()
        return self._primary.outermost()

    def describe(self, with_site: bool = False) -> str:
        return f"the draws of a pass in {self._primary}"


@contextmanager
def render(
    recording: Recording, wrap: Callable[..., _Public], *arguments: object
) -> Iterator[_Public]:
    """The `arguments` keep the images from being dropped. A block that raises is left out."""
    draws = recording.run(_begin, recording, arguments)
    try:
        try:
            yield wrap(lambda _: draws)
        finally:
            if recording.state is PAUSED:
                recording.state = RECORDING
        recording.check()
        if not draws.destroyed:
            recording.run(draws.execute)
    finally:
        draws.destroy()


def _begin(recording: Recording, arguments: Sequence[object]) -> Draws:
    recording.check_outside_pass("another pass")
    if recording.bound.begun:
        raise UsageError(
            f"{recording} has {recording.bound.begun[0]} active, which would not reach the draws "
            "of render(): begin and end it inside the block, on the draws"
        )
    if not recording.family.flags & GRAPHICS:
        label = recording.timeline.label
        raise UsageValueError(f"the {label} queue cannot render: use device.graphics")
    if "dynamicRendering" not in recording.parent.features:
        raise SetupError("render() needs the feature dynamicRendering")
    draws = Draws(recording, Attachments(recording, *arguments))
    recording.call_at_end(draws.destroy)
    recording.state = PAUSED
    return draws
