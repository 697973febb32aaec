"""`await point` and `point.future()`."""

import asyncio
import concurrent.futures
import threading
import time

import pytest
import trio
import trio.testing
from helpers import count_calls, eventually

import timeline
from timeline import TimelineSemaphore


def watchers():
    return [thread for thread in threading.enumerate() if "watcher" in thread.name]


def test_the_loop_runs_on_while_a_point_is_awaited(queue, gate):
    async def main():
        point = queue.submit(wait=gate.at(1))
        asyncio.get_running_loop().call_later(0.05, gate.signal, 1)
        assert await point == point and point.reached
        await timeline.TimelinePoint()

    asyncio.run(asyncio.wait_for(main(), 10))


def test_a_hundred_awaits_sleep_on_one_thread_for_each_timeline(device):
    timelines = [TimelineSemaphore(device) for _ in range(4)]
    eventually(lambda: not watchers())

    async def main():
        tasks = [asyncio.ensure_future(t.at(n)) for t in timelines for n in range(25, 0, -1)]
        await asyncio.sleep(0.05)
        calls, start = count_calls(device), time.monotonic()
        await asyncio.sleep(0.3)
        waits = calls["vkWaitSemaphores"]
        assert len(watchers()) == 4 and waits <= 4 * ((time.monotonic() - start) / 0.05 + 2)
        for semaphore in timelines:
            semaphore.signal(25)
        return await asyncio.wait_for(asyncio.gather(*tasks), 10)

    assert len(set(asyncio.run(main()))) == 100
    eventually(lambda: not watchers())


def test_a_lower_value_wakes_the_thread_that_a_higher_one_started(device, gate, monkeypatch):
    monkeypatch.setattr(timeline._sync.watcher, "SLICE_NS", 30 * 10**9)  # so no timeout helps
    calls = count_calls(device)
    late = gate.at(100).future()
    eventually(lambda: calls["vkWaitSemaphores"])
    early = gate.at(1).future()
    gate.signal(1)
    assert early.result(10) == gate.at(1) and not late.done()
    monkeypatch.undo()
    gate.signal(100)
    assert late.result(10) == gate.at(100)


def test_cancelling_one_await_leaves_the_others(gate):
    async def main():
        kept = asyncio.ensure_future(gate.at(1))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(gate.at(1), 0.02)
        cancelled = asyncio.ensure_future(gate.at(5))
        await asyncio.sleep(0.01)
        cancelled.cancel()
        gate.signal(1)
        return await kept

    assert asyncio.run(main()) == gate.at(1)
    eventually(lambda: not watchers())


def test_futures_work_with_the_standard_library(gate):
    first, second = gate.at(1).future(), gate.at(2).future()
    assert second.cancel()
    gate.signal(2)
    assert concurrent.futures.wait([first, second], 10).done == {first, second}


def test_a_closed_loop_is_no_error(gate, caplog):
    loop = asyncio.new_event_loop()

    async def start():
        next(waiting := gate.at(1).__await__())
        return waiting

    waiting = loop.run_until_complete(start())
    loop.close()
    other = gate.at(1).future()
    gate.signal(1)
    assert other.result(10) == gate.at(1) and not caplog.records
    waiting.close()


def test_destroying_the_semaphore_fails_only_what_was_not_reached(gate):
    async def main():
        tasks = [asyncio.ensure_future(gate.at(n)) for n in (1, 2)]
        await asyncio.sleep(0.02)
        gate.signal(1)
        gate.destroy()
        return await asyncio.gather(*tasks, return_exceptions=True)

    reached, failed = asyncio.run(asyncio.wait_for(main(), 10))
    assert reached.value == 1 and isinstance(failed, timeline.DestroyedObjectError)


def test_a_long_wait_any_sleeps(device, gate, sleepers):
    other = TimelineSemaphore(device)
    calls, start = count_calls(device), time.monotonic()
    opener = sleepers.once_waiting(other.signal, 1)
    assert timeline.wait_any([gate.at(1), other.at(1)]) == other.at(1)
    assert calls.total() < 12 * ((time.monotonic() - start) / 0.05 + 3)
    opener.result(10)


@pytest.mark.parametrize("size", [4, 2 << 20])
def test_points_and_downloads_under_trio(device, queue, gate, size):
    async def submit_late(commands):
        await trio.testing.wait_all_tasks_blocked()
        queue.submit(commands, wait=gate.at(1))
        await trio.testing.wait_all_tasks_blocked()
        gate.signal(1)

    async def main():
        commands = queue.begin()
        commands.upload(buffer, data)
        download = commands.download(buffer)
        with trio.move_on_after(0.01) as scope:
            await gate.at(1)
        assert scope.cancelled_caught
        with trio.fail_after(10):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(submit_late, commands)
                assert await download == data
                assert await download.point == download.point
            gate_point = gate.at(2)
            trio.lowlevel.current_trio_token().run_sync_soon(gate.destroy)
            with pytest.raises(timeline.DestroyedObjectError):
                await gate_point

    buffer, data = timeline.Buffer(device, size), b"trio" * (size // 4)
    trio.run(main)
    eventually(lambda: not watchers())
