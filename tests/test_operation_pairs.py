"""Each writer of `operations.py`, followed by each reader of the same kind of resource.

On one queue lavapipe mostly gives the right data without a barrier, so the validation layer is
the judge of order. Across queues the writer is held back, so a reader that does not wait is caught.
"""

import itertools

import numpy as np
import pytest
from helpers import between_submits, destroy_with_children
from operation_shaders import FEATURES, TARGET_BUFFER, Pipelines, Shader
from operations import BUFFER, GRAPHICS, NUMBERS, READERS, WRITERS, Pair
from raw_vulkan import let_run

import timeline

pytestmark = pytest.mark.queues
each_writer = pytest.mark.parametrize(
    ("kind", "writer"),
    [pytest.param(k, w, id=f"{k.name}-{w.name}") for w in WRITERS for k in w.kinds],
)


@pytest.fixture(scope="module")
def device(instance):
    device = timeline.Device(instance, features=FEATURES)
    yield device
    destroy_with_children(device)


@pytest.fixture(scope="module")
def pipelines(device):
    pipelines = Pipelines(device)
    yield pipelines
    device.wait_idle()
    pipelines.close()


@pytest.fixture
def check(device, pipelines, kind, messages):
    """Runs a pair. `order` records and submits the operations, and returns what the reader does."""
    numbers = itertools.cycle(NUMBERS)

    def check(reader, order, *arguments, gated=False):
        pair = Pair(device, pipelines, kind, next(numbers))
        try:
            found = order(pair, reader, *arguments)
            if not isinstance(found, timeline.Download):
                commands = device.graphics.begin()
                found = commands.download(found)
                device.graphics.submit(commands)
            found = np.frombuffer(found.result(30), kind.dtype)
        finally:
            device.wait_idle()
            pair.destroy()
        if gated:
            messages[:] = [message for message in messages if not between_submits(message)]
        assert not messages, f"read by {reader.name}"
        assert np.array_equal(found, pair.data), f"read by {reader.name}"

    return check


def readers_of(kind):
    return [reader for reader in READERS if kind in reader.kinds]


def record(pair, writer, writing, reader, reading):
    writer.record(pair, writing)
    found = reader.record(pair, reading)
    pair.device.graphics.submit(pair.setup).wait(30)
    return found


@each_writer
def test_in_one_command_buffer(check, queue, kind, writer):
    def order(pair, reader):
        commands = queue.begin()
        found = record(pair, writer, commands, reader, commands)
        queue.submit(commands)
        return found

    for reader in readers_of(kind):
        check(reader, order)


@each_writer
def test_in_two_submits(check, queue, kind, writer):
    def order(pair, reader):
        writing, reading = queue.begin(), queue.begin()
        found = record(pair, writer, writing, reader, reading)
        queue.submit(writing)
        queue.submit(reading)
        return found

    for reader in readers_of(kind):
        check(reader, order)


def crossings(kind, writer):
    """Each reader that can run on another queue than the writer, with the two queues' indices."""
    for turn, reader in enumerate(readers_of(kind)):
        able = [range(max(each.queue, kind.queue), GRAPHICS + 1) for each in (writer, reader)]
        if ways := [(w, r) for w, r in itertools.product(*able) if w != r]:
            yield reader, *ways[turn % len(ways)]


@pytest.mark.parametrize(
    ("kind", "writer"), [each for each in each_writer.args[1] if any(crossings(*each.values))]
)
def test_across_queues(check, device, two_queues, kind, writer):
    def order(pair, reader, first, second):
        writing, reading = first.begin(), second.begin()
        found = record(pair, writer, writing, reader, reading)
        opening = gate.value + 1
        first.submit(writing, wait=gate.at(opening))
        try:
            overtook = let_run(second.submit(reading))
        finally:
            gate.signal(opening)
        assert not overtook, f"{reader.name} did not wait for the writer"
        return found

    queues = device.transfer, device.compute, device.graphics
    gate = timeline.TimelineSemaphore(device, name="gate")
    for reader, first, second in crossings(kind, writer):
        check(reader, order, queues[first], queues[second], gated=True)


@pytest.mark.parametrize("kind", [BUFFER], ids=["buffer"])
def test_a_slow_fragment_shader_ends_before_the_next_submit_reads(check, queue, kind):
    """Old lavapipe ignores a barrier that is alone in its command buffer, and then reads early."""
    delay = "for (int n = 0; n < 50000; n++) atomicMin(target[n % 256], 0);"
    write = "for (int i = 0; i < 256; i++) target[i] = word;"
    slow = Shader("frag", delay + write, (TARGET_BUFFER,))

    def order(pair, reader):
        writing, reading = queue.begin(), queue.begin()
        with pair.pipelines.render(writing, slow, pair.resource, word=pair.number) as draws:
            draws.vkCmdDraw(3, 1, 0, 0)
        found = reader.record(pair, reading)
        queue.submit(pair.setup).wait(30)
        queue.submit(writing)
        queue.submit(reading)
        return found

    for reader in readers_of(kind):
        check(reader, order)
