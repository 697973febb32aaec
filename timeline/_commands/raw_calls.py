"""The step of tracking before a raw `vk.vkCmd*` call.

The library learns of a raw call only when the binding asks a command buffer for its handle. Mostly
that is enough. But a raw call may also end a pass that a method began, replace a pipeline that
`bind` bound, or dispatch with that pipeline. Only the call's name can tell, so in those states the
name is read from the stack.
"""

from __future__ import annotations

import sys
from types import FrameType

from .._shaders.graphics import INDICES
from .._submit.recording import GRAPHICS_POINT, Recording
from .binding import before_dispatch
from .methods import ENDS_PASS, OUTSIDE_PASS


def before_raw_call(recording: Recording) -> None:
    recording.pipeline = None
    watchful = recording.in_pass or recording.compute or recording.checks_draws
    call = _raw_call() if watchful else None
    name = call.f_code.co_name if call else ""
    if call and OUTSIDE_PASS.match(name):
        recording.check_outside_pass(name)
    if call and ENDS_PASS.match(name):
        return recording.end_pass()
    if name.startswith("vkCmdDispatch") and recording.compute:
        return before_dispatch(recording, raw=True)
    if name.startswith("vkCmdDraw") and recording.checks_draws:
        recording.before_draw()
    elif call and name == "vkCmdBindPipeline":
        recording.note_raw_pipeline(call.f_locals["pipelineBindPoint"])
    elif name.startswith("vkCmdBindShaders"):
        recording.note_raw_pipeline(GRAPHICS_POINT)
    elif name.startswith("vkCmdBindVertexBuffers"):
        recording.missing_buffers &= INDICES
    elif name.startswith("vkCmdBindIndexBuffer"):
        recording.missing_buffers &= ~INDICES
    elif not call and recording.in_pass:  # the handle goes to code that we know nothing of
        recording.lose_sight_of_pass()
    recording.raw_rules().before_raw_call()


def _raw_call() -> FrameType | None:
    frame: FrameType | None = sys._getframe(4)  # noqa: SLF001  # the caller of `__int__`
    while frame is not None and frame.f_globals.get("__package__") == "vulkan":
        if frame.f_code.co_name.startswith("vkCmd"):
            return frame
        frame = frame.f_back
    return None
