"""Descriptor sets stay bounded, and work stays linear. Both are counted, and never timed.

Lavapipe 26 maps memory for each descriptor set, and crashes at about 65,000 of them.
"""

from collections import Counter
from contextlib import contextmanager

import pytest
import vulkan as vk
from computing import floats, giving, pipeline, read, texture
from helpers import count_calls, intercepted, lines_run, live_handles

from timeline import Buffer, DescriptorSet
from timeline._shaders import binds
from timeline._shaders.copies import LEAST_IN_A_TABLE, Copies
from timeline._shaders.raw_sets import RawSets
from timeline._submit.pool import CommandPool

COUNT = """layout(binding = 0) buffer A { float count; };
layout(binding = 1) readonly buffer B { float zero; };
void main() { count += 1 + zero; }"""
STEP = 256  # the largest alignment that a GPU may ask of a part
FORMS = ["same", "different", "new buffer", "changed set"]


@pytest.fixture
def device(new_device):
    return new_device(validated=False)


@contextmanager
def live_sets(device):
    """Gives a list with the number of live descriptor sets after each allocation."""
    by_pool, history, live = Counter(), [], 0

    def allocate(real, handle, info, sets):
        nonlocal live
        by_pool[info.descriptorPool] += 1
        history.append(live := live + 1)
        return real(handle, info, sets)

    def destroy(real, handle, pool, allocator):
        nonlocal live
        live -= by_pool.pop(pool, 0)
        real(handle, pool, allocator)

    with intercepted(device, "vkAllocateDescriptorSets", allocate):
        with intercepted(device, "vkDestroyDescriptorPool", destroy):
            yield history


@contextmanager
def slow_gpu(device):
    """Work is seen to have finished only once it has been waited for."""
    readings = Counter()

    def wait(real, handle, info, timeout):
        if not (result := real(handle, info, timeout)):
            readings[info.pSemaphores[0]] = max(readings[info.pSemaphores[0]], info.pValues[0])
        return result

    def poll(real, handle, semaphore, value):
        value[0] = readings[semaphore]
        return 0

    with intercepted(device, "vkWaitSemaphores", wait):
        with intercepted(device, "vkGetSemaphoreCounterValue", poll):
            yield


def count_up(device, form, steps, each):
    """Submits `steps` command buffers of `each` dispatches. Returns the buffer that counts them."""
    shader, count = pipeline(device, COUNT), floats(device, 0)
    zeros = Buffer(device, STEP * (steps * each if form == "different" else 2))
    both = DescriptorSet(shader, count, zeros)
    for step in range(steps):
        commands = device.compute.begin()
        for number in range(step * each, (step + 1) * each):
            if form == "changed set":
                both[1] = zeros[STEP * (number % 2) :]
                commands.dispatch(shader, 1, both)
            elif form == "different":
                commands.dispatch(shader, 1, count, zeros[STEP * number :][:4])
            else:
                commands.dispatch(shader, 1, count, zeros if form == "same" else Buffer(device, 4))
        device.compute.submit(commands)
    return count


def assert_linear(work, size):
    """A cost that grows with the square would be eight times as high for each item."""
    small = lines_run(lambda: work(size // 8))
    assert lines_run(lambda: work(size)) < 1.5 * 8 * small


@pytest.mark.parametrize("form", FORMS)
def test_a_loop_that_never_waits_holds_few_sets(device, scale, monkeypatch, form):
    monkeypatch.setattr(RawSets, "budget", scale(100, RawSets.budget))
    monkeypatch.setattr(binds, "MOST_KEPT", scale(25, binds.MOST_KEPT))
    steps, each = 32, scale(40, 2500)
    with live_sets(device) as history, slow_gpu(device):
        count = count_up(device, form, steps, each)
    most = RawSets.budget + binds.MOST_KEPT + Copies.budget + each
    assert max(history) <= (2 if form == "same" else most)
    assert read(count) == [steps * each]


def test_one_bind_for_many_dispatches_in_one_command_buffer(device, scale):
    def work(size):
        assert read(count_up(device, "same", 1, size)) == [size]

    with live_sets(device) as history:
        assert_linear(work, scale(2000, 70_000))
    assert max(history) <= 2


@pytest.mark.parametrize("form", FORMS[1:])
def test_many_different_binds_in_one_command_buffer(device, scale, form):
    def work(size):
        assert read(count_up(device, form, 1, size)) == [size]
        device.wait_idle()

    with live_sets(device) as history:
        assert_linear(work, size := scale(800, 40_000))
    assert max(history) <= size + size // 8


@pytest.mark.parametrize("order", ["oldest first", "newest first"])
@pytest.mark.parametrize("kind", ["plain", "raw", "raw, destroyed last"])
def test_many_open_command_buffers_with_a_temporary_buffer(device, scale, kind, order):
    calls, queue = count_calls(device), device.compute

    def work(size):
        batch, undestroyed = [], []
        for _ in range(size):
            batch.append(commands := queue.begin())
            if kind == "plain":
                commands.vkCmdFillBuffer(Buffer(device, 64), 0, 64, 1)
            else:
                vk.vkCmdFillBuffer(commands, buffer := Buffer(device, 64), 0, 64, 1)
                buffer.destroy() if kind == "raw" else undestroyed.append(buffer)
        for buffer in undestroyed:
            buffer.destroy()
        live = live_handles(calls)
        assert live["Buffer"] == size and live["CommandPool"] <= size + CommandPool.budget
        for commands in batch if order == "oldest first" else reversed(batch):
            queue.submit(commands)
        device.wait_idle()
        assert "Buffer" not in live_handles(calls)

    assert_linear(work, scale(400, 4000))


@pytest.mark.parametrize("form", ["set", "list"])
def test_a_table_costs_about_as_much_as_one_texture_fewer(device, scale, form):
    """The buffer beside the textures changes before each dispatch."""
    size = scale(400, 4000)

    def cost(length, size):
        array = f"layout(binding = 1) uniform sampler2D t[{length}];"
        shader = giving(device, array, "texelFetch(t[0], ivec2(0), 0).r")
        textures = [texture(device, 1) for _ in range(length)]
        results = [Buffer(device, 4) for _ in range(size)]
        table, commands = DescriptorSet(shader, results[0], textures), device.compute.begin()

        def work():
            for result in results:
                table[0] = result
                commands.dispatch(shader, 1, *([table] if form == "set" else [result, textures]))
            device.compute.submit(commands)

        lines = lines_run(work)
        assert read(results[0]) == read(results[-1]) == [1]
        return lines

    with live_sets(device) as history:
        lines = cost(LEAST_IN_A_TABLE, size)
    assert max(history) <= size
    assert lines < 2 * cost(LEAST_IN_A_TABLE - 1, size)
    assert lines < 1.1 * 8 * cost(LEAST_IN_A_TABLE, size // 8)
