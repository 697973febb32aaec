"""One command buffer reads an image in several ways, and all of them follow its transition."""

from itertools import product

import numpy as np
import pytest
from drawing import UINT
from recorded import as_words, contents
from sampling import BINDS, STAGES, Sampling
from transitions import Transitions

from timeline import Buffer, Image, Staging, Use


@pytest.mark.parametrize("begin", ["begin", "record"])
@pytest.mark.parametrize("written", [True, False], ids=["uploaded", "new"])
def test_each_reader_follows_the_transition(device, queue, begin, written):
    transitions, staging = Transitions(), Staging(device.transfer)
    sampling = Sampling(device, transitions)
    pairs = [(("comp", a), (stage, b)) for a, b, stage in product(BINDS, BINDS, STAGES[1:])]
    with transitions.watching(device):
        for number, ways in enumerate(pairs + [pair[::-1] for pair in pairs], 1):
            image, sets = Image(device, (1, 1), UINT), {}
            if written:
                staging.upload(image, np.uint32([number]))
            commands, results = getattr(queue, begin)(), [Buffer(device, 4) for _ in ways]
            for way, result in zip(ways, results, strict=True):
                sampling.record(commands, way, image, sets, result)
            queue.submit(commands)
            for result in results:
                assert as_words(contents(queue, result)) == [number * written]


def test_a_declared_read_does_not_take_the_transition_from_a_bind(device, queue):
    transitions, image, result = Transitions(), Image(device, (1, 1), UINT), Buffer(device, 4)
    with transitions.watching(device):
        Staging(device.transfer).upload(image, np.uint32([7]))
        commands = queue.begin()
        commands.use(image, Use.GRAPHICS_READ)
        Sampling(device, transitions).record(commands, ("comp", "plain"), image, {}, result)
        queue.submit(commands)
    assert as_words(contents(queue, result)) == [7]
