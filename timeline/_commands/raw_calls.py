"""The step of tracking before a raw `vk.vkCmd*` call.

The library learns of a raw call only when the binding asks a command buffer for its handle. Mostly
that is enough. But a raw call may also end a pass that a method began, replace a pipeline that
`bind` bound, or dispatch with that pipeline. Only the call's name can tell, so in those states the
name is read from the stack.
"""

from __future__ import annotations

import sys
from types import FrameType

from .._tracking.tracker import INDICES
from .methods import ENDS_PASS, OUTSIDE_PASS
from .recording import Recording


def is_raw_call(frame: FrameType) -> bool:
    in_binding = frame.f_globals.get("__package__") == "vulkan"
    return in_binding and frame.f_code.co_name.startswith("vkCmd")


def before_raw_call(recording: Recording) -> None:
    tracker = recording.tracker
    if not (tracker.in_pass or tracker.compute or tracker.graphics):
        tracker.before_raw_call()
        return
    call = _raw_call()
    name = call.f_code.co_name if call else ""
    if OUTSIDE_PASS.match(name):
        recording.check_outside_pass(name)
    if ENDS_PASS.match(name):
        tracker.end_pass()
        return
    if name.startswith("vkCmdDispatch") and tracker.compute:
        tracker.before_dispatch()
        tracker.note_raw_call()
        return
    if name.startswith("vkCmdDraw") and tracker.rebind:
        tracker.bind_again()
    elif call and name == "vkCmdBindPipeline":
        recording.note_raw_pipeline(call.f_locals["pipelineBindPoint"])
    elif name.startswith("vkCmdBindShaders"):
        recording.note_raw_pipeline(0)
    elif name.startswith("vkCmdBindVertexBuffers"):
        tracker.unbound &= INDICES
    elif name.startswith("vkCmdBindIndexBuffer"):
        tracker.unbound &= ~INDICES
    elif not call and tracker.in_pass:  # the handle goes to code that we know nothing of
        tracker.lose_sight_of_pass()
    tracker.before_raw_call()


def _raw_call() -> FrameType | None:
    frame: FrameType | None = sys._getframe(4)  # noqa: SLF001  # the caller of `__int__`
    while frame is not None and frame.f_globals.get("__package__") == "vulkan":
        if is_raw_call(frame):
            return frame
        frame = frame.f_back
    return None
