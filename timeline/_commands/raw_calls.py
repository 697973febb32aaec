"""The step of tracking before a raw `vk.vkCmd*` call.

The library learns of a raw call only when the binding asks a command buffer for its handle. Mostly
that is enough. But a raw call may also begin or end something, replace what is bound, or dispatch
or draw with what `bind` bound. Only the call's name can tell, so the name is read from the stack.
"""

from __future__ import annotations

import sys
from types import FrameType

from .._submit.recording import Recording
from .binding import before_dispatch
from .methods import ENDS_PASS, OUTSIDE_PASS, SCOPE, SCOPES


def before_raw_call(recording: Recording) -> None:
    recording.pipeline = None
    call, bound = _raw_call(), recording.bound
    name = call.f_code.co_name if call else ""
    if call and OUTSIDE_PASS.match(name):
        recording.check_outside_pass(name)
    if call and ENDS_PASS.match(name):
        return recording.end_pass()
    if name.startswith("vkCmdDispatch") and (recording.compute or not bound.may_compute):
        return before_dispatch(recording, raw=True)
    if name.startswith("vkCmdDraw"):
        bound.check_can_draw(name)
        if recording.checks_draws:
            recording.before_draw()
    elif call and name == "vkCmdBindPipeline":
        recording.note_raw_pipeline(call.f_locals["pipelineBindPoint"])
    elif name.startswith("vkCmdBindShaders"):
        recording.note_raw_shaders()
    elif name.startswith("vkCmdBindVertexBuffers"):
        bound.forget_vertex_buffers()
    elif name.startswith("vkCmdBindIndexBuffer"):
        bound.set_index_buffer(None)
    elif scope := SCOPE.match(name):
        (bound.begin if scope[1] == "Begin" else bound.end)(SCOPES[scope[2]])
    elif not call:  # the handle goes to code that we know nothing of
        bound.forget_all()
        if recording.in_pass:
            recording.lose_sight_of_pass()
    recording.raw_rules().before_raw_call()


def _raw_call() -> FrameType | None:
    frame: FrameType | None = sys._getframe(4)  # noqa: SLF001  # the caller of `__int__`
    while frame is not None and frame.f_globals.get("__package__") == "vulkan":
        if frame.f_code.co_name.startswith("vkCmd"):
            return frame
        frame = frame.f_back
    return None
