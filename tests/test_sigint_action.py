"""Holding Ctrl-C back leaves SIGINT's action as C code has set it."""

import ctypes
import faulthandler
import signal
import sys

import pytest
from helpers import intercepted
from sweeps import At, positions

import timeline

pytestmark = [
    pytest.mark.once,
    pytest.mark.isolated,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's sigaction"),
    pytest.mark.usefixtures("ctrl_c"),
]


class Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def action():
    found = Action()
    assert ctypes.CDLL(None).sigaction(signal.SIGINT, None, ctypes.byref(found)) == 0
    return found.handler, found.mask[0], found.flags


CHANGES = {
    "a handler": lambda: faulthandler.register(signal.SIGINT, file=sys.__stderr__),
    "restarting": lambda: signal.siginterrupt(signal.SIGINT, False),
    "ignoring": lambda: ctypes.CDLL(None).signal(signal.SIGINT, ctypes.c_void_p(1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_action_is_the_same_during_a_call_and_after_it(device, change):
    plain, during = action(), []
    CHANGES[change]()
    changed = action()
    with intercepted(device, "vkCreateSemaphore", lambda f, *a: during.append(action()) or f(*a)):
        timeline.TimelineSemaphore(device).destroy()
    timeline.Buffer(device, 16).destroy()
    assert during == [changed] and action() == changed != plain


def test_a_handler_that_a_callback_installs_stays(device):
    plain, installed = action(), []
    device.defer([], lambda: (CHANGES["a handler"](), installed.append(action())))
    device.wait_idle()
    assert [action()] == installed != [plain]


def test_ctrl_c_at_any_call_reaches_python_and_leaves_the_action(device, ctrl_c):
    def operation():
        timeline.TimelineSemaphore(device).destroy()

    CHANGES["restarting"]()
    changed = action()
    operation()
    for position in positions(operation, None):
        with pytest.raises(KeyboardInterrupt):
            At(position, ctrl_c).run(operation)
            ctrl_c()  # in case this run has fewer calls
        assert action() == changed
