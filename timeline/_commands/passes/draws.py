"""The library's half of `draws`: the secondary command buffer of one pass."""

from __future__ import annotations

from typing import Any, NoReturn

from ..._basics.errors import DestroyedObjectError, UsageError, UsageValueError
from ..._driver.binding import NULL, ffi, vk
from ..recording import RECORDING, Recording
from .attachments import Attachments
from .draw_tracker import DrawTracker


class Draws(Recording):
    """It shares the command pool of its primary, which records nothing meanwhile."""

    __slots__ = ("_attachments", "_pipelines", "_primary", "formats", "reusable")
    tracker: Any

    def __init__(self, primary: Recording, attachments: Attachments) -> None:
        self._primary = primary
        self._attachments = attachments
        self._pipelines: dict[Any, None] = {}  # they name the pass in a trace
        self.reusable = primary.reusable
        self.begin_inside(primary, DrawTracker(attachments))
        self.formats = attachments.formats
        self._begin()
        width, height, _ = attachments.size
        self.table.vkCmdSetViewport(self.handle, 0, 1, [(0, 0, width, height, 0, 1)])
        self.table.vkCmdSetScissor(self.handle, 0, 1, [((0, 0), (width, height))])

    def _begin(self) -> None:
        colors = ffi.new("VkFormat[]", self.formats.color)
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_RENDERING_INFO
        depth = self._attachments.depth_and_stencil_formats()
        fields = kind, NULL, 0, 0, len(colors), colors, *depth, self.formats.samples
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

    def check_pass(self, pipeline: Any) -> None:
        if pipeline.formats != self.formats:
            raise UsageValueError(
                f"{pipeline} was made for {pipeline.formats}, but the pass has {self.formats}"
            )
        self._pipelines[pipeline] = None

    def execute(self) -> None:
        """Record the pass in the primary command buffer."""
        primary, table = self._primary, self.table
        self.stamp = -1
        table.call("vkEndCommandBuffer", self.handle)
        self.tracker.apply(primary.tracker)
        marks = (observer := self.parent.observer) and observer.begin_slice(primary)
        self._attachments.begin(primary, self.tracker.depth_use)
        table.vkCmdExecuteCommands(primary.handle, 1, [self.handle])
        table.vkCmdEndRendering(primary.handle)
        if marks:
            marks.end("pass", *self._pipelines)
        primary.note_pipeline(None)
        if primary.tracker.escaped:
            primary.tracker.order_performed()

    def check_not_over(self) -> None:
        if self.state is not RECORDING:
            raise DestroyedObjectError("the draws of a pass take no command after its block")

    def check_submit(self, *_: object) -> NoReturn:
        raise UsageError("the draws of a pass cannot be submitted: submit its command buffer")

    def outermost(self) -> Recording:
        self.check_not_over()
        return self._primary.outermost()

    def describe(self, with_site: bool = False) -> str:
        return f"the draws of a pass in {self._primary}"
