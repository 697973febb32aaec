"""Awaiting under asyncio or trio, and work that is written once for `with` and `async with`.

Such work is a generator of `Steps`. It yields each wait as a function, and is sent that function's
result. Under `async with` a worker calls the function, and all else stays on the program's thread.
A wait holds no lock and changes nothing, and the generator may be dropped at any wait.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from types import ModuleType
from typing import Any, TypeVar, cast

from .._basics import workers

_Result = TypeVar("_Result")
Steps = Generator[Callable[[], Any], Any, _Result]


async def outcome(future: Future[_Result]) -> _Result:
    """The future's result or exception. If the await is cancelled, so is the future."""
    try:
        library = _library()
        done = library.Event()
        if library.__name__ == "trio":
            call_soon = library.lowlevel.current_trio_token().run_sync_soon
        else:
            call_soon = library.get_running_loop().call_soon_threadsafe

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the loop has been closed in the meantime
                call_soon(done.set)

        future.add_done_callback(wake)
        await done.wait()
    except BaseException:
        future.cancel()
        raise
    return future.result()


async def let_others_run() -> None:
    """Give the loop a turn, in which it may also cancel this task."""
    await _library().sleep(0)


def _library() -> ModuleType:
    """The module, trio or asyncio, that runs this task."""
    if trio := sys.modules.get("trio"):
        with suppress(RuntimeError):
            trio.lowlevel.current_task()
            return trio
    import asyncio  # here, since importing it takes longer than importing this library

    return asyncio


def wait_here(steps: Steps[_Result]) -> _Result:
    done, value = _advance(steps, None)
    while not done:
        done, value = _advance(steps, value())
    return cast(_Result, value)


async def wait_on_workers(steps: Steps[_Result], run: Callable[..., Any]) -> _Result:
    """What lies between two waits is called through `run`, on the event loop's thread."""
    done, value = run(_advance, steps, None)
    while not done:
        done, value = run(_advance, steps, await outcome(workers.start(value)))
    return cast(_Result, value)


def _advance(steps: Steps[Any], answer: Any) -> tuple[bool, Any]:
    """False and the next wait, or True and the result."""
    try:
        return False, steps.send(answer)
    except StopIteration as end:
        return True, end.value
