"""The commands of a discarded command buffer never run."""

import pytest
from helpers import words

from timeline import Buffer


@pytest.mark.parametrize("later", ["begin", "record"])
@pytest.mark.parametrize("first", ["begin", "record"])
@pytest.mark.parametrize("role", ["graphics", "compute", "transfer"])
def test_later_recordings_run_no_discarded_commands(device, role, first, later):
    queue = getattr(device, role)
    spared, other = Buffer(device, 256), Buffer(device, 256)
    assert words(spared) == {0}
    for word in range(4):
        discarded = getattr(queue, first)()
        discarded.vkCmdUpdateBuffer(spared, 0, 256, b"\7" * 256)
        discarded.destroy()
        with getattr(queue, later)() as commands:
            commands.vkCmdUpdateBuffer(other, 0, 256, bytes([word, 0, 0, 0]) * 64)
            assert queue.submit(commands).wait(10)
        assert words(other) == {word}
    assert words(spared) == {0}
