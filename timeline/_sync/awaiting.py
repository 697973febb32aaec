"""Awaiting a future of another thread, under asyncio or trio."""

from __future__ import annotations

import sys
from concurrent.futures import Future
from contextlib import suppress
from types import ModuleType
from typing import TypeVar

_Result = TypeVar("_Result")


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


async def ends_within(future: Future[_Result], nanoseconds: int | None) -> bool:
    """Await the future, and raise its exception. On timeout, cancel it and return False."""
    library, seconds = _library(), None if nanoseconds is None else nanoseconds / 1e9
    if seconds is None or future.done():
        await outcome(future)
    elif library.__name__ == "trio":
        with library.move_on_after(seconds):
            await outcome(future)
    else:
        with suppress(library.TimeoutError):
            await library.wait_for(outcome(future), seconds)
    return not future.cancel()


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
