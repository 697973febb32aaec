"""Callbacks and frees that wait for a command buffer cost nothing until it ends."""

from helpers import count_calls

from timeline import Buffer, Use


def test_no_submit_polls_the_command_buffers_that_others_wait_for(device, queue):
    calls, ran, waiting = count_calls(device), [], []
    for number in range(20):
        commands = queue.record() if number % 2 else queue.begin()
        commands.defer(lambda number=number: ran.append(number))
        with Buffer(device, 16) as buffer:
            commands.use(buffer, Use.TRANSFER_READ)
        waiting.append(commands)
    device.wait_idle()
    assert not device._logical.frees.pending and not device._logical.callbacks.pending
    assert not ran and not calls["vkDestroyBuffer"]
    for number, commands in enumerate(waiting):
        if number % 4:
            commands.destroy()
        else:
            queue.submit(commands)
        device.wait_idle()
        assert ran == list(range(number + 1)) and calls["vkDestroyBuffer"] == number + 1
