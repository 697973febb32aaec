"""What `map()` waits for, how it times out, and `async with`."""

import asyncio

import pytest
import trio
import trio.testing
from raw_vulkan import submits
from recorded import as_words, submit

from timeline import Buffer, Use


@pytest.fixture
def buffer(device):
    return Buffer(device, 4, mapped=True, name="results")


def fill(queue, buffer, raw=False, **links):
    target = buffer.handle if raw else buffer
    return submit(queue, lambda commands: commands.vkCmdFillBuffer(target, 0, 4, 7), **links)


def read(buffer, timeout=30):
    with buffer.map(timeout) as view:
        return as_words(bytes(view))


async def read_async(buffer, timeout=None):
    async with buffer.map(timeout) as view:
        return as_words(bytes(view))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("timeout", [0, 0.01])
def test_a_map_that_times_out_has_no_effect(device, buffer, gate, raw, timeout):
    fill(device.compute, buffer, raw, wait=gate.at(1))
    with submits(device) as seen, pytest.raises(TimeoutError, match="'results'"):
        read(buffer, timeout)
    assert not seen
    submit(device.compute, lambda commands: commands.use(buffer, Use.TRANSFER_READ))  # not mapped
    gate.signal(1)
    assert read(buffer) == [7]


def test_a_poll_succeeds_once_raw_work_is_done(queue, buffer):
    fill(queue, buffer, raw=True).wait()
    assert read(buffer, 0) == [7]


def test_a_declared_buffer_does_not_wait_for_a_later_gate(queue, buffer, gate):
    fill(queue, buffer, raw=True)
    submit(queue, lambda commands: commands.use(buffer, Use.TRANSFER_READ))
    for each in queue.device.queues:
        each.submit(wait=gate.at(1))
    with submits(queue.device) as seen:
        assert read(buffer, 5) == [7]
    gate.signal(1)
    assert not seen


def test_a_raw_buffer_does_not_wait_for_work_that_comes_after_the_call(
    device, queue, buffer, monkeypatch
):
    """As when another thread keeps submitting."""
    fill(queue, buffer, raw=True)
    wait, later = device._logical.wait, []

    def submit_and_wait(*arguments):
        assert len(later) < 10
        later.append(queue.submit())
        return wait(*arguments)

    monkeypatch.setattr(device._logical, "wait", submit_and_wait)
    words = read(buffer)
    monkeypatch.undo()
    assert words == [7]


@pytest.mark.parametrize("raw", [False, True])
def test_asyncio_runs_on_meanwhile(queue, buffer, gate, raw):
    async def main():
        fill(queue, buffer, raw, wait=gate.at(1))
        asyncio.get_running_loop().call_soon(gate.signal, 1)
        return await read_async(buffer, 30)

    assert asyncio.run(main()) == [7]


@pytest.mark.parametrize("raw", [False, True])
def test_trio_runs_on_meanwhile(queue, buffer, gate, raw):
    async def open_gate():
        await trio.testing.wait_all_tasks_blocked()
        gate.signal(1)

    async def main():
        fill(queue, buffer, raw, wait=gate.at(1))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(open_gate)
            return await read_async(buffer, 30)

    assert trio.run(main) == [7]


@pytest.mark.parametrize("timeout", [0, 0.01])
@pytest.mark.parametrize("run", [lambda main, *given: asyncio.run(main(*given)), trio.run])
def test_async_with_times_out(queue, buffer, gate, run, timeout):
    fill(queue, buffer, wait=gate.at(1))
    with pytest.raises(TimeoutError, match="'results'"):
        run(read_async, buffer, timeout)
    gate.signal(1)
    assert run(read_async, buffer, None) == [7]


def test_a_cancelled_map_leaves_the_buffer_unmapped(queue, buffer, gate):
    async def main():
        with trio.move_on_after(0.01) as scope:
            await read_async(buffer)
        return scope.cancelled_caught

    fill(queue, buffer, wait=gate.at(1))
    assert trio.run(main)
    fill(queue, buffer)
    gate.signal(1)
    assert read(buffer) == [7]
