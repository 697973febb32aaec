"""Traces of known work."""

import gc
import json
import sys
import time
from collections import defaultdict

import pytest
import vulkan as vk
from helpers import (
    NO_HOST_MEMORY,
    count_calls,
    eventually,
    failing,
    fill,
    in_thread,
    intercepted,
    live_handles,
)

import timeline

SLACK_US = 500  # the clock's error, on a busy machine


class File:
    def __init__(self, path):
        document = json.loads(path.read_text())
        self.events, self.notes = document["traceEvents"], document["otherData"]
        self.slices = [event for event in self.events if event["ph"] == "X"]
        ends = defaultdict(dict)
        for event in self.events:
            if event["ph"] in "sf":
                ends[event["id"]][event["ph"]] = event
        assert all(pair["s"]["ts"] < pair["f"]["ts"] for pair in ends.values())
        self.arrows = [(self.under(pair["s"]), self.under(pair["f"])) for pair in ends.values()]
        self.named_arrows = {(tail["name"], head["name"]) for tail, head in self.arrows}

    def under(self, end):
        on_track = (s for s in self.slices if (s["pid"], s["tid"]) == (end["pid"], end["tid"]))
        (piece,) = (s for s in on_track if s["ts"] < end["ts"] < s["ts"] + s["dur"])
        return piece

    def one(self, name):
        (piece,) = (piece for piece in self.slices if piece["name"] == name)
        return piece

    def on_gpu(self):
        return [piece for piece in self.slices if piece["cat"] == "gpu"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


@pytest.fixture(params=["calibrated", "estimated"])
def clock(request, device):
    if request.param == "estimated":
        device.extensions -= {"VK_EXT_calibrated_timestamps"}
    elif "VK_EXT_calibrated_timestamps" not in device.extensions:
        pytest.skip("this driver has no calibrated timestamps")
    return request.param


def test_arrows_and_order(device, path, clock):
    buffer, point = timeline.Buffer(device, 1 << 24), timeline.TimelinePoint()
    with timeline.trace(device, path) as trace:
        for number, queue in enumerate([device.transfer, device.compute, device.graphics] * 2):
            point = fill(queue, buffer, number, wait=point, label=f"fill {number}")
        in_thread(point.wait).result(30)
    file = File(path)
    expected = {(f"submit fill {n}", f"fill {n}") for n in range(6)}
    expected |= {(f"fill {n}", f"fill {n + 1}") for n in range(5)}
    assert file.named_arrows == expected | {("fill 5", "wait for graphics")}
    for tail, head in file.arrows:
        if clock == "calibrated" and tail["cat"] == head["cat"] == "gpu":
            assert head["ts"] >= tail["ts"] + tail["dur"] - SLACK_US
    tracks = [event for event in file.events if event["name"] == "thread_name"]
    assert len(tracks) == len(device.queues) + 2 and clock in trace.summary()


@pytest.mark.parametrize("valid_bits", [None, "few"])
def test_a_gate_held_for_50_ms(device, queue, gate, path, clock, valid_bits):
    if valid_bits:  # the counter wraps round twice a second
        device._logical.gpu.families[queue.family].timestampValidBits = 29
    prompt = []  # a turn that lasts most of the counter's round has no one place on the clock
    with timeline.trace(device, path):
        while sum(prompt) < (12 if valid_bits else 1):
            start = time.monotonic()
            point = queue.submit(wait=gate.reserve(), label=f"gated {len(prompt)}")
            time.sleep(0.05)
            gate.signal(gate.last_point)
            point.wait()
            prompt.append(not valid_bits or time.monotonic() - start < 0.35)
    file = File(path)
    signals = [piece for piece in file.slices if piece["cat"] == "signal"]
    waits = [piece for piece in file.slices if piece["cat"] == "wait"]
    for work, signal, wait, usable in zip(file.on_gpu(), signals, waits, prompt, strict=True):
        if not usable:
            continue
        assert work["ts"] - file.one(f"submit {work['name']}")["ts"] > 50_000 - SLACK_US
        assert signal["ts"] - SLACK_US < work["ts"] < wait["ts"] + wait["dur"] + SLACK_US
        assert ("signal 'gate'", work["name"]) in file.named_arrows


@pytest.mark.isolated
def test_tracing_never_waits(device, queue, gate, path, monkeypatch):
    monkeypatch.setattr(timeline._trace.stamps, "CAPACITY", 8)
    with timeline.trace(device, path) as trace:
        first = queue.submit()
        first.wait()
        calls = count_calls(device)
        points = [queue.submit(wait=gate.at(1)) for _ in range(20)]
        assert [point.value for point in points] == list(range(2, 22))
        assert not any("Wait" in name for name in calls) and calls["vkQueueSubmit2"] == 20
    assert len(File(path).on_gpu()) == 1 and "20 of them not timed" in trace.summary()
    gate.signal(1)
    device.wait_idle()
    assert calls["vkDestroyQueryPool"] == len(device.queues)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_the_file_is_whole_after_an_exception(device, queue, path, error):
    def interrupt(real, *arguments):
        real(*arguments)
        patch.__exit__(None, None, None)
        raise error

    calls = count_calls(device)
    with pytest.raises(error), timeline.trace(device, path):
        with failing(device, "vkQueueSubmit2", NO_HOST_MEMORY), pytest.raises(timeline.ResultError):
            queue.submit()
        queue.submit(label='a "quoted" label').wait()
        patch = intercepted(device, "vkQueueSubmit2", interrupt)
        patch.__enter__()
        queue.submit()
    device.wait_idle()
    assert File(path).one('a "quoted" label') and live_handles(calls) == {}


def test_a_queue_without_timestamps(device, queue, path):
    device._logical.gpu.families[queue.family].timestampValidBits = 0
    with timeline.trace(device, path) as trace:
        queue.submit().wait()
    assert File(path).one("submit") and "writes no timestamps" in trace.summary()


def test_a_queue_that_cannot_reset_queries(device, path):
    queue = device.transfer
    queue._inner.family.flags = timeline._sync.stages.TRANSFER
    calls = count_calls(device)
    with timeline.trace(device, path):
        for _ in range(3):
            queue.submit().wait()
    assert len(File(path).on_gpu()) == calls["vkResetQueryPool"] == 3
    device.features -= {"hostQueryReset"}
    with timeline.trace(device, path) as trace:
        queue.submit().wait()
    assert "cannot reset queries" in trace.summary()


@pytest.mark.isolated
@pytest.mark.parametrize("gated", ["graphics", "transfer"])
def test_a_transfer_only_queue_is_timed_beside_a_gate(two_queues, device, gate, path, gated):
    """It can neither reset queries nor copy their results, and lavapipe's host reads may idle."""
    buffer = timeline.Buffer(device, 1 << 16)
    with timeline.trace(device, path) as trace:
        first = fill(device.transfer, buffer, 1, label="first")
        held = getattr(device, gated).submit(wait=gate.at(1), label="held")
        assert first.wait(10) and "transfer queue: busy" in trace.summary() and not held.reached
        gate.signal(1)
        for number in range(3):
            fill(device.transfer, buffer, number, label=f"later {number}").wait()
    names = {piece["name"] for piece in File(path).on_gpu()}
    assert names == {"first", "held", "later 0", "later 1", "later 2"}


def test_a_wait_that_the_library_added_names_its_resource(two_queues, device, path):
    buffer = timeline.Buffer(device, 64, name="shared")
    with timeline.trace(device, path):
        for queue, label in zip(two_queues, ["write", "overwrite"], strict=True):
            commands = queue.begin()
            commands.use(buffer, timeline.Use.TRANSFER_WRITE)
            commands.vkCmdFillBuffer(buffer, 0, 64, 1)
            queue.submit(commands, label=label)
    file = File(path)
    assert file.one("overwrite")["args"]["waits"] == ["graphics 1 (because of Buffer 'shared')"]
    assert ("write", "overwrite") in file.named_arrows


def test_memory_is_bounded(new_device, path, monkeypatch):
    monkeypatch.setattr(timeline._trace.signals, "REMEMBERED", 50)
    device = new_device(validated=False)
    blocks = []
    with timeline.trace(device, path):
        for _ in range(2):
            for _ in range(3000):
                device.graphics.submit(wait=device.graphics.last_point).wait()
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 1500 and len(json.loads(path.read_text())["traceEvents"]) > 6000


def test_the_summary_names_the_bottleneck(device, queue, path):
    with timeline.trace(device, path) as trace:
        queue.submit()
        time.sleep(0.2)
    assert "bound by the CPU" in trace.summary() and "never waited" in trace.summary()
    buffer = timeline.Buffer(device, 1 << 28)

    def load_the_gpu():
        commands = queue.begin()
        for _ in range(4 if "llvmpipe" in device.gpu_name else 200):
            commands.barrier(timeline.Use.ANY, timeline.Use.ANY)
            vk.vkCmdFillBuffer(commands, buffer, 0, buffer.size, 1)
        queue.submit(commands).wait()
        return "bound by the GPU" in trace.summary()

    with timeline.trace(device, path) as trace:
        eventually(load_the_gpu)  # until that outweighs any stall of the host
    assert "for graphics" in trace.summary()
    assert File(path).notes["summary"][0] in trace.summary()


@pytest.mark.window
def test_a_slow_display(screen, surface, path):
    def draw():
        with swapchain.frame() as frame:
            drawn.append(frame is not None)
        return len(drawn) >= 5 and "bound by presenting" in trace.summary()

    swapchain, drawn = timeline.Swapchain(screen, surface), []
    with timeline.trace(screen, path) as trace:
        with intercepted(screen, "vkAcquireNextImageKHR", lambda f, *a: time.sleep(0.05) or f(*a)):
            eventually(draw)  # until the display outweighs any stall of the host
    names = [piece["name"] for piece in File(path).slices]
    assert names.count("acquire") == names.count("present") == names.count("frame") == sum(drawn)


def test_bad_input(device, path):
    with pytest.raises(FileNotFoundError):
        timeline.trace(device, path / "missing" / "trace.json")
    with timeline.trace(device, path), pytest.raises(timeline.UsageError, match="already"):
        timeline.trace(device, path)
    assert File(path).slices == []
