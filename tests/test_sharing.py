"""Timelines as file descriptors."""

import os

import pytest
from helpers import descriptors, failing, run_program

import timeline
from timeline import ExportedTimeline, TimelineSemaphore, UsageError


@pytest.fixture
def shared(exporting_device):
    return TimelineSemaphore(exporting_device, 3, exportable=True)


def test_a_driver_that_cannot_export(device, gate):
    device._logical.identity = b""
    with ExportedTimeline(os.open(os.devnull, os.O_RDONLY), b"any") as exported:
        for attempt in (
            gate.export,
            lambda: TimelineSemaphore(device, exportable=True),
            lambda: TimelineSemaphore.from_export(device, exported),
        ):
            with pytest.raises(timeline.SetupError, match="VK_KHR_external_semaphore_fd"):
                attempt()
    exported.close()
    with pytest.raises(timeline.DestroyedObjectError):
        exported.fileno()


def test_two_devices_share_a_counter(shared, new_device):
    other = new_device(validated=False)
    with shared.export() as exported:
        twin = TimelineSemaphore.from_export(other, exported)
    assert twin.value == 3
    other.graphics.submit(signal=twin.reserve())
    assert shared.at(4).wait(10) and shared.reserve().value == 5
    with pytest.raises(UsageError, match="at 4 already"):
        shared.signal(4)


def test_two_processes_take_turns(shared, queue):
    point = queue.submit(wait=shared.at(4), signal=shared.at(5))
    with shared.export() as exported:
        code = f"""
            import timeline
            exported = timeline.ExportedTimeline({exported.fileno()}, {exported.identity})
            with exported, timeline.Device() as device:
                with timeline.TimelineSemaphore.from_export(device, exported) as twin:
                    twin.signal(4)
                    assert twin.at(5).wait(10)
                    device.graphics.submit(signal=twin.at(6)).wait()
        """
        try:
            run_program(code, pass_fds=[exported.fileno()])
        finally:
            if shared.value < 4:
                shared.signal(4)
    assert point.reached and shared.value == 6


def test_no_descriptor_leaks_or_is_closed_twice(device, shared):
    def round_trip():
        with shared.export() as exported:
            assert not os.get_inheritable(exported.fileno())
            TimelineSemaphore.from_export(device, exported).destroy()
            with failing(device, "vkImportSemaphoreFdKHR", -1000072003):
                with pytest.raises(timeline.ResultError, match="INVALID_EXTERNAL_HANDLE"):
                    TimelineSemaphore.from_export(device, exported)
            os.fstat(exported.fileno())

    round_trip()
    before = descriptors()
    for _ in range(20):
        round_trip()
    assert descriptors() == before


def test_refusals(device, shared, gate):
    with pytest.raises(UsageError, match="exportable=True"):
        gate.export()
    with shared.export() as exported, pytest.raises(UsageError, match="same GPU"):
        exported.identity = exported.identity[:-1] + b"?"
        TimelineSemaphore.from_export(device, exported)


def test_a_signal_from_outside_is_no_deadlock(device, queue, shared, new_device, sleepers):
    with shared.export() as exported:
        twin = TimelineSemaphore.from_export(new_device(validated=False), exported)
    binary = timeline.BinarySemaphore(device)
    point = queue.submit(wait=shared.at(4), signal=binary)
    assert "from outside" in point.explain()
    outside = sleepers.once_waiting(twin.signal, 4)
    assert queue.submit(wait=binary).wait(10)
    outside.result(10)
