"""The calls that every submit and wait makes, on arguments that were converted in advance.

cffi checks and converts each argument on each call. ctypes can skip that, and so calls the same
function pointer in two thirds of the time. Nothing checks these calls: pass only what comes from
here. Both release the GIL, as they must, since any call may block or log through Python.
"""

from ctypes import CFUNCTYPE, c_int, c_uint64, c_void_p
from typing import Any

from .binding import address

CALLS = """
    vkBeginCommandBuffer vkEndCommandBuffer vkGetSemaphoreCounterValue vkQueueSubmit2
    vkWaitSemaphores
"""
Timeout = c_uint64  # a plain int would be passed in 32 bits
_Function = CFUNCTYPE(c_int)  # with no argument types, it takes any as they are


def function(entry_point: Any) -> Any:
    return _Function(address(entry_point))


def pointer(given: Any) -> Any:
    """A handle, or a cffi pointer to memory that the caller keeps alive."""
    return c_void_p.from_param(address(given))
