"""Callbacks and frees that wait for a command buffer cost nothing until it ends."""

import pytest
from helpers import count_calls

from timeline import Buffer, Use
from timeline._commands.recording import Recording
from timeline._device.logical import logical_device_of


def test_no_submit_polls_the_command_buffers_that_others_wait_for(device, queue, monkeypatch):
    calls, ran, waiting, polled = count_calls(device), [], [], []
    for number in range(20):
        commands = queue.record() if number % 2 else queue.begin()
        commands.defer(lambda number=number: ran.append(number))
        with Buffer(device, 16) as buffer:
            commands.use(buffer, Use.TRANSFER_READ)
        waiting.append(commands)
    device.wait_idle()
    with monkeypatch.context() as patch:
        patch.setattr(Recording, "poll", lambda self, _: polled.append(self) or 0)
        queue.submit(queue.begin())
        device.wait_idle()
    assert not polled and not ran and not calls["vkDestroyBuffer"]
    for number, commands in enumerate(waiting):
        if number % 4:
            commands.destroy()
        else:
            queue.submit(commands)
        device.wait_idle()
        assert ran == list(range(number + 1)) and calls["vkDestroyBuffer"] == number + 1


@pytest.mark.parametrize("begin", ["begin", "record"])
def test_an_end_just_after_the_poll_is_not_missed(device, queue, monkeypatch, begin):
    commands, ran, real = getattr(queue, begin)(), [], Recording.poll

    def poll_and_end(recording, wanted):
        answer = real(recording, wanted)
        recording.destroy()
        return answer

    commands.defer(lambda: ran.append(True))
    monkeypatch.setattr(Recording, "poll", poll_and_end)
    logical_device_of(device).catch_up()
    assert ran
