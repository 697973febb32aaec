"""What pending awaits cost while nothing happens, and how soon one wakes."""

import asyncio
import statistics
import time

import timeline


async def idle_share(timelines):
    tasks = [asyncio.ensure_future(t.at(10**6 + n)) for t in timelines for n in range(25)]
    await asyncio.sleep(1)
    start = time.process_time()
    await asyncio.sleep(4)
    return tasks, (time.process_time() - start) / 4


async def wake_up(semaphore):
    point = semaphore.reserve()
    task = asyncio.ensure_future(point)
    await asyncio.sleep(0.003)
    start = time.perf_counter()
    semaphore.signal(point)
    await task
    return time.perf_counter() - start


async def measure(timelines):
    _later_values, share = await idle_share(timelines)
    return share, statistics.median([await wake_up(timelines[0]) for _ in range(200)])


def report(device, stack):
    timelines = [stack.enter_context(timeline.TimelineSemaphore(device)) for _ in range(4)]
    baseline = asyncio.run(idle_share([]))[1]
    share, delay = asyncio.run(measure(timelines))
    start = time.process_time()
    timeline.wait_any([semaphore.reserve() for semaphore in timelines], 4)
    print("\nawait, with 100 later values pending on 4 timelines")
    print(f"  idle            {share:10.2%} of a core ({baseline:.2%} with none)")
    print(f"  wake-up         {delay * 1e6:10.0f} us (median)")
    print(f"  in wait_any     {(time.process_time() - start) / 4:10.2%} of a core")
