"""Traces of known work."""

import gc
import json
import sys
import time
from collections import defaultdict

import numpy as np
import pytest
import vulkan as vk
from helpers import (
    NO_HOST_MEMORY,
    count_calls,
    destroy_with_children,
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

    def nested(self):
        """The dispatches and passes under each submit. They must lie inside it, and apart."""
        found = {}
        for work in self.on_gpu():
            at, end = work["ts"], work["ts"] + work["dur"]
            on_track = (s for s in self.slices if s["tid"] == work["tid"] and s["cat"] != "gpu")
            found[work["name"]] = [s for s in on_track if at <= s["ts"] < end]
            for piece in found[work["name"]]:
                assert at < piece["ts"] < piece["ts"] + piece["dur"] < end
                at = piece["ts"] + piece["dur"]
        inner = [piece for piece in self.slices if piece["cat"] in ("dispatch", "pass")]
        assert sum(map(len, found.values())) == len(inner)
        return found

    def nested_names(self):
        return {name: [s["name"] for s in pieces] for name, pieces in self.nested().items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


@pytest.fixture(params=["calibrated", "estimated"])
def clock(request, device):
    if request.param == "estimated":
        device._logical.extensions -= {"VK_EXT_calibrated_timestamps"}
    elif "VK_EXT_calibrated_timestamps" not in device.extensions:
        pytest.skip("this driver has no calibrated timestamps")
    return request.param


def test_arrows_and_order(device, path, clock):
    buffer, point = timeline.Buffer(device, 1 << 24, zeroed=False), timeline.TimelinePoint()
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
    monkeypatch.setattr(timeline._trace.track, "MOST_TIMED", 8)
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
    assert calls["vkDestroyQueryPool"] == calls["vkCreateQueryPool"] + 1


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
    assert File(path).one('a "quoted" label') and "QueryPool" not in live_handles(calls)


def test_a_queue_without_timestamps(device, queue, path):
    device._logical.gpu.families[queue.family].timestampValidBits = 0
    with timeline.trace(device, path) as trace:
        queue.submit().wait()
    assert File(path).one("submit") and "writes no timestamps" in trace.summary()


def test_a_queue_that_cannot_reset_queries(device, path):
    queue = device.transfer
    queue._inner.family.flags = timeline._setup.gpu.TRANSFER
    calls = count_calls(device)
    with timeline.trace(device, path):
        for _ in range(3):
            queue.submit().wait()
    assert len(File(path).on_gpu()) == calls["vkResetQueryPool"] == 3
    device._logical.features -= {"hostQueryReset"}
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


@pytest.mark.long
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


COUNT = """layout(binding = 0) buffer B { uint count; uint noise; };
layout(push_constant) uniform P { uint steps; };
void main() { count++; for (uint i = 0u; i < steps; i++) noise = noise * noise + i; }"""
NO_STEPS = np.uint32(0).tobytes()


@pytest.fixture
def counter(device):
    return timeline.ComputePipeline(device, timeline.glsl(COUNT, "comp"), name="count")


@pytest.fixture(params=["copied", "read by the host"])
def results(request, device, monkeypatch):
    """Both ways that timestamps take to the host, on any driver."""
    start = timeline._trace.marks.Marks.__init__

    def starting(self, *arguments):
        start(self, *arguments)
        self._copies = arguments[0].reusable or (
            request.param == "copied" and bool(self._family.flags & 3)
        )

    monkeypatch.setattr(timeline._trace.marks.Marks, "__init__", starting)


def counting(commands, counter, buffer, times=1):
    for _ in range(times):
        commands.dispatch(counter, 1, buffer, push=NO_STEPS)
    return commands


def count_in(queue, buffer):
    result = (commands := queue.begin()).download(buffer, into=np.empty(2, np.uint32))
    queue.submit(commands)
    return result.result(30)[0]


def test_dispatches_and_passes_are_nested(device, counter, path, clock, results):
    vertex = timeline.glsl("void main() { gl_Position = vec4(0); }", "vert")
    format, usage = vk.VK_FORMAT_D16_UNORM, vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT
    a, b = (timeline.GraphicsPipeline(device, [vertex], depth=format, name=name) for name in "ab")
    depth, buffer = timeline.Image(device, (8, 8), format, usage=usage), timeline.Buffer(device, 8)
    groups = timeline.Buffer(device, 12, usage=vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT)
    with timeline.trace(device, path):
        (commands := device.transfer.begin()).upload(groups, np.uint32([1, 1, 1]))
        device.transfer.submit(commands, label="upload")
        commands = counting(device.compute.begin(), counter, buffer, 300)  # in several pools
        commands.vkCmdDispatch(1, 1, 1)
        with pytest.raises(TypeError):
            commands.vkCmdDispatchBase(0, 0, 0, "one", 1, 1)
        commands.vkCmdDispatchIndirect(groups, 0)
        device.compute.submit(commands, label="compute")
        commands = device.graphics.begin()
        with commands.render([], depth, clear=1.0) as draws:
            for pipeline in (a, b, a):
                draws.bind(pipeline)
                draws.vkCmdDraw(3, 1, 0, 0)
        with pytest.raises(KeyError), commands.render([], depth):
            raise KeyError
        with commands.render([], depth, clear=1.0):
            pass
        other = counting(device.graphics.begin(), counter, buffer)
        device.graphics.submit(commands, other, label="frame").wait()
    expected = {"upload": [], "compute": ["count"] * 302, "frame": ["a, b", "pass", "count"]}
    assert File(path).nested_names() == expected and count_in(device.compute, buffer) == 303


def test_each_pending_submit_of_a_recording_has_its_own_times(device, counter, gate, path):
    queue, buffer = device.compute, timeline.Buffer(device, 8)
    with timeline.trace(device, path):
        recorded = counting(queue.record(), counter, buffer)
        recorded.dispatch(counter, 1, buffer, push=np.uint32(50_000).tobytes())
        calls = count_calls(device)
        for number in range(5):
            queue.submit(recorded, wait=gate.at(1), label=str(number))
        last = queue.submit(recorded, recorded, label="twice")
        recorded.destroy()
        assert not any("Wait" in name or "GetQuery" in name for name in calls)
        gate.signal(1)
        last.wait()
    nested = File(path).nested()
    assert [len(pieces) for pieces in nested.values()] == [2] * 5 + [4]
    # The times of another submit would have been squeezed into a few nanoseconds.
    assert all(piece["dur"] > 1 for pieces in nested.values() for piece in pieces[1::2])
    assert count_in(queue, buffer) == 14


def test_recordings_that_predate_or_outlive_a_trace(device, counter, path, results):
    queue, buffer = device.compute, timeline.Buffer(device, 8)
    calls = count_calls(device)
    early, half = (counting(begin(), counter, buffer) for begin in (queue.record, queue.begin))
    assert not any("Query" in name or "Timestamp" in name for name in calls)
    with timeline.trace(device, path):
        queue.submit(early, label="early")
        queue.submit(counting(half, counter, buffer), label="half").wait()
        kept, late = (counting(begin(), counter, buffer) for begin in (queue.record, queue.begin))
        counting(queue.begin(), counter, buffer).destroy()
    assert File(path).nested_names() == {"early": [], "half": ["count"]}
    queue.submit(kept, late)
    with timeline.trace(device, path):
        with failing(device, "vkQueueSubmit2", NO_HOST_MEMORY), pytest.raises(timeline.ResultError):
            queue.submit(kept)
        queue.submit(kept, label="kept").wait()
    assert File(path).nested_names() == {"kept": ["count"]} and count_in(queue, buffer) == 6
    kept.destroy()
    device.wait_idle()
    assert "QueryPool" not in live_handles(calls)


def test_query_pools_are_reused_and_end_with_the_device(device, counter, path):
    queue, buffer = device.compute, timeline.Buffer(device, 8)
    calls = count_calls(device)
    with timeline.trace(device, path):
        for _ in range(50):
            queue.submit(counting(queue.begin(), counter, buffer)).wait()
        left = [counting(begin(), counter, buffer) for begin in (queue.record, queue.begin)]
        queue.submit(left[0])
    assert calls["vkCreateQueryPool"] < len(device.queues) + 5
    destroy_with_children(device)
    assert "QueryPool" not in live_handles(calls)
