"""The next `Device()` closes the devices that the program has dropped, and no others."""

import gc
import json
import os
import sys

import computing
import drawing
import numpy as np
import pytest
import vulkan as vk
from helpers import LOST, count_calls, failing, live_handles, run_program
from recorded import contents

import timeline
from timeline import Buffer, Device, Staging
from timeline._lifetime import live_parents

pytestmark = pytest.mark.filterwarnings("ignore:.*was never destroyed:ResourceWarning")


@pytest.fixture
def watched(instance):
    """Makes a device, and gives it with the count of its calls. Nothing here keeps it."""
    halves = []

    def make():
        device = Device(instance)
        halves.append(device._inner)
        return device, count_calls(device)

    yield make
    for half in halves:
        half.destroy_with_children()


def is_closed_by_the_next(calls):
    Device().destroy()
    return calls["vkDestroyDevice"] == 1


def use_everything(device):
    """Leaves work in flight and behind a gate, and open command buffers."""
    buffer, gate = computing.floats(device, 1), timeline.TimelineSemaphore(device)
    copy = computing.pipeline(device, computing.COPY)
    cycle = [timeline.DescriptorSet(copy, buffer, Buffer(device, 4))]
    cycle.append(cycle)
    for commands in (device.graphics.begin(), again := device.graphics.record()):
        commands.dispatch(copy, 1, cycle[0])
        commands.dispatch(copy, 1, buffer, Buffer(device, 4, mapped=True))
        with commands.render(drawing.attachment(device), clear=True) as draws:
            texture = computing.texture(device, 1), device.sampler()
            drawing.cover(draws, drawing.pipeline(device, drawing.SAMPLE), texture)
    device.graphics.submit(again).future().result(30)
    device.graphics.submit(again, wait=gate.at(1), fence=timeline.Fence(device))
    with Buffer(device, 4) as raw:
        assert raw.handle
    device.defer([], buffer.destroy)


def test_a_dropped_device_is_closed_with_all_that_it_had(watched):
    device, calls = watched()
    queues = len(device.queues)
    use_everything(device)
    del device
    assert is_closed_by_the_next(calls)
    assert live_handles(calls) == {"Device": -1, "Semaphore": -queues}


def test_closing_finishes_what_the_device_had_begun(watched, tmp_path):
    (device, calls), into, ran = watched(), bytearray(4), []
    timeline.trace(device, tmp_path / "trace.json")
    with (buffer := Buffer(device, 4, mapped=True)).map() as view:
        (array := np.frombuffer(view, np.uint8))[:] = 7
    device.defer(Staging(device.transfer).download(buffer, into=into), lambda: ran.append(1))
    del device, buffer
    Device().destroy()
    assert ran == [1] and into == b"\7" * 4 == array.tobytes()
    assert json.loads((tmp_path / "trace.json").read_text())
    del array, view
    assert calls["vkDestroyDevice"] == 1


KEPT = {
    "device": lambda device: device,
    "queue": lambda device: device.transfer,
    "point": lambda device: device.compute.submit(),
    "buffer": lambda device: Buffer(device, 4),
    "part": lambda device: Buffer(device, 4)[:2],
    "commands": lambda device: device.graphics.begin(),
    "download": lambda device: Staging(device.transfer).download(Buffer(device, 4)),
    "fence": timeline.Fence,
    "empty set": lambda device: timeline.DescriptorSet(computing.giving(device, "", "1"), None),
    "trace": lambda device: timeline.trace(device, os.devnull),
}


@pytest.mark.parametrize("keep", KEPT.values(), ids=KEPT)
def test_anything_that_is_kept_keeps_the_device_open(watched, keep):
    device, calls = watched()
    kept = keep(device)
    del device
    assert not is_closed_by_the_next(calls)
    del kept
    assert is_closed_by_the_next(calls)


RAW = {
    "device": lambda device: device.handle,
    "queue": lambda device: device.transfer.handle,
    "queue's timeline": lambda device: device.graphics.last_point.semaphore.handle,
    "buffer": lambda device: Buffer(device, 4).address,
    "image": lambda device: drawing.attachment(device).view,
    "fence": lambda device: int(timeline.Fence(device)),
}


@pytest.mark.parametrize("expose", RAW.values(), ids=RAW)
def test_a_handle_that_raw_code_has_had_keeps_the_device_open(watched, expose):
    device, calls = watched()
    assert expose(device)
    Buffer(device, 20 << 20)
    del device
    assert not is_closed_by_the_next(calls)
    assert calls["vkDestroyBuffer"] == 1  # what is not raw goes all the same


def test_a_device_that_a_finaliser_revives_stays_open(watched):
    class Owner:
        def __del__(self):
            Device().destroy()
            revived.append(self.device)

    revived, owner = [], Owner()
    owner.itself, (owner.device, calls) = owner, watched()
    del owner
    gc.collect()
    assert not is_closed_by_the_next(calls)
    assert contents(revived[0].graphics, Buffer(revived[0], 4)) == bytes(4)


@pytest.mark.isolated
def test_an_instance_goes_once_it_is_dropped_too():
    kept = Device().instance
    Device(kept).destroy()
    assert live_parents() == [kept._inner.parent]
    del kept
    Device(timeline.Instance())
    Device().destroy()
    assert not live_parents()

    gpu = Device().physical_device
    Device().destroy()
    assert len(live_parents()) == 1 and vk.vkGetPhysicalDeviceProperties(gpu).deviceName


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_set_up_cell_that_runs_again_and_again():
    done = run_program("""
        import gc, os, timeline
        gc.disable()
        for run in range(8):
            device = timeline.Device()
            buffer = timeline.Buffer(device, 32 << 20)
            timeline.Staging(device.transfer).upload(buffer, b"a" * (1 << 20)).wait()
            pages = int(open("/proc/self/statm").read().split()[1])
            print(pages * os.sysconf("SC_PAGESIZE") >> 20, len(os.listdir("/proc/self/task")))
    """)
    (memory, threads), *_, (last_memory, last_threads) = (
        map(int, line.split()) for line in done.stdout.splitlines()[2:]
    )
    assert last_memory < memory + 32 and last_threads <= threads


def test_a_lost_device_with_a_set_that_keeps_its_buffers(watched):
    device, calls = watched()
    copy = computing.pipeline(device, computing.COPY)
    descriptors = timeline.DescriptorSet(copy, Buffer(device, 4), Buffer(device, 4))
    with failing(device, "vkQueueSubmit2", LOST), pytest.raises(timeline.DeviceLostError):
        device.graphics.submit()
    del device, copy, descriptors
    assert is_closed_by_the_next(calls)
