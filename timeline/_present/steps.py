"""Work that waits, written once for `with` and for `async with`.

On Win32, creating or destroying a swapchain, acquiring and presenting may send the window a
message, and block until the window's thread has handled it. A thread that awaits a worker handles
no messages, so those calls have to stay on the program's thread. Only the waits may leave it.

So such work is a generator. It yields each wait as a function, and is sent that function's result.
A wait holds no lock and leaves the swapchain alone, and the generator may be dropped at any wait.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from .._basics import workers
from .._sync.awaiting import outcome

_Result = TypeVar("_Result")
Steps = Generator[Callable[[], Any], Any, _Result]


def wait_here(steps: Steps[_Result]) -> _Result:
    done, value = _advance(steps, None)
    while not done:
        done, value = _advance(steps, value())
    result: _Result = value
    return result


async def wait_on_workers(steps: Steps[_Result], run: Callable[..., Any]) -> _Result:
    """What lies between two waits is called through `run`, on the event loop's thread."""
    done, value = run(_advance, steps, None)
    while not done:
        done, value = run(_advance, steps, await outcome(workers.start(value)))
    result: _Result = value
    return result


def _advance(steps: Steps[Any], answer: Any) -> tuple[bool, Any]:
    """False and the next wait, or True and the result."""
    try:
        return False, steps.send(answer)
    except StopIteration as end:
        return True, end.value
