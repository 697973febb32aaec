"""A lost device, always simulated: sticky, loud, and still possible to clean up."""

import pytest
from helpers import LOST, UNKNOWN, failing, intercepted

import timeline
from timeline import DeviceLostError

pytestmark = [pytest.mark.isolated, pytest.mark.once]


def all_ones(real, device, semaphore, out):
    out[0] = 2**64 - 1
    return 0


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("vkQueueSubmit2", LOST),
        ("vkQueueSubmit2", UNKNOWN),
        ("vkWaitSemaphores", LOST),
        ("vkGetSemaphoreCounterValue", LOST),
        ("vkGetSemaphoreCounterValue", all_ones),
    ],
)
def test_a_loss_reaches_everyone(device, queue, gate, sleepers, call, result):
    fence, ran = timeline.Fence(device), []
    finished = queue.submit()
    finished.wait()
    point = queue.submit(queue.begin(), wait=gate.at(1), fence=fence)
    device.defer(point, lambda: ran.append(1))
    waits = (
        point.wait,
        gate.at(7).wait,
        fence.wait,
        lambda: timeline.wait_any([point, gate.at(1)]),
    )
    waiters = [point.future(), *sleepers.start(*waits)]
    with intercepted(device, call, result if callable(result) else lambda *_: result):
        with pytest.raises(DeviceLostError) as caught:
            queue.submit().wait()
        assert all(isinstance(waiter.exception(30), DeviceLostError) for waiter in waiters)
    assert caught.value.call == call
    for attempt in (
        *(queue.submit, queue.begin, device.wait_idle, finished.wait, lambda: finished.reached),
        *(lambda: gate.signal(1), lambda: gate.value, fence.reset, lambda: timeline.Fence(device)),
    ):
        with pytest.raises(DeviceLostError):
            attempt()
    gate.destroy()
    fence.destroy()
    device.destroy()
    assert ran == [1] and "destroyed" in repr(device)


def test_callbacks_that_destroy_the_last_children_run_after_a_loss(device, queue):
    buffer = timeline.Buffer(device, 64)
    device.defer(queue.submit(), buffer.destroy)
    with failing(device, "vkGetSemaphoreCounterValue", LOST), pytest.raises(DeviceLostError):
        queue.wait_idle()
    device.destroy()
    assert "destroyed" in repr(buffer)
