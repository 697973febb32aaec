"""The samples, run as a user runs them."""

import importlib
import json
import re
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import vulkan as vk
from helpers import ROOT, child_environment, eventually, in_thread, python
from PIL import Image, ImageSequence

import timeline

TRIANGLE, STREAM = ROOT / "samples/triangle.py", ROOT / "samples/stream.py"
PARTICLES = ROOT / "samples/particles.py"


@pytest.fixture
def sample(monkeypatch):
    """Imports one."""
    monkeypatch.syspath_prepend(ROOT / "samples")
    return importlib.import_module


def assert_triangle(path, size):
    pixels = np.asarray(Image.open(path)).astype(int)
    assert pixels.shape == (size[1], size[0], 3)
    drawn = (pixels != pixels[0, 0]).any(axis=2)
    area = 3**1.5 / 4 * (0.85 * min(size) / 2) ** 2
    assert pixels[0, 0].max() < 60 and drawn.sum() == pytest.approx(area, rel=0.03)
    for corner in np.eye(3) * 255:
        assert np.abs(pixels - corner).max(axis=2).min() < 70
    assert np.ptp(pixels[size[1] // 2, size[0] // 2]) < 10  # the three colours meet in grey


def xdotool(*arguments):
    return subprocess.run(["xdotool", *arguments], capture_output=True, text=True).stdout.strip()


@contextmanager
def running(*arguments):
    """A sample and its window, once it is drawing."""
    if sys.platform != "linux":
        pytest.skip("needs xdotool")
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=child_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            title = "timeline: [0-9]+ fps"
            eventually(lambda: process.poll() or xdotool("search", "--name", title), 60)
            assert process.returncode is None, process.stdout.read()
            yield process, xdotool("search", "--name", title)
        finally:
            process.kill()


def press_escape(process, window):
    xdotool("windowfocus", "--sync", window, "key", "Escape")
    return process.communicate(timeout=60)[0]


@pytest.mark.once
@pytest.mark.window
@pytest.mark.parametrize("frames_in_flight", [1, 2, 3, 6])
def test_resizing_the_triangle_and_pressing_escape(display, tmp_path, frames_in_flight):
    picture = tmp_path / "last.png"
    flags = ["--validate", "--screenshot", picture, "--frames-in-flight", str(frames_in_flight)]
    with running(TRIANGLE, *flags) as (process, window):
        for width in (500, 120, 900, 640, 333):
            xdotool("windowsize", "--sync", window, str(width), "444", "sleep", "0.05")
        output = press_escape(process, window)
    assert process.returncode == 0 and len(output.splitlines()) == 1, output
    assert f"{frames_in_flight} frames in flight" in output
    assert_triangle(picture, (333, 444))


@pytest.mark.window
def test_the_triangles_flags(display, tmp_path):
    flags = "--frames 9 --size 320x200 --present-mode mailbox --validate --device 0"
    done = python(TRIANGLE, *flags.split(), "--screenshot=a.png", "--trace=a.json", cwd=tmp_path)
    assert done.stdout.startswith("9 frames") and "bound by" in done.stdout and not done.stderr
    assert_triangle(tmp_path / "a.png", (320, 200))
    assert json.loads((tmp_path / "a.json").read_text())["traceEvents"]


@pytest.mark.once
@pytest.mark.window
@pytest.mark.parametrize(
    ("flags", "environment", "words"),
    [
        ("", {"DISPLAY": None}, "no display"),
        ("", {"VK_DRIVER_FILES": "/missing.json"}, "no Vulkan driver"),
        ("--validate", {"VK_LAYER_PATH": "/missing"}, "validation layer"),
        ("--device none", {}, "no GPU matches"),
        ("--size 0x5", {}, "800x600"),
        ("--frames-in-flight 0", {}, "above 0"),
        ("--frames-in-flight 1000", {}, "between 1 and 64"),
        ("--screenshot /missing/a.png", {}, "/missing/a.png"),
    ],
)
def test_the_triangle_fails_in_one_line(display, flags, environment, words):
    done = python(TRIANGLE, "--frames=2", *flags.split(), **environment)
    assert done.returncode and words in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.window
def test_the_triangle_on_a_lost_device(display):
    code = f"""if True:
        import runpy, sys, timeline
        sys.path.insert(0, {str(TRIANGLE.parent)!r})
        start = timeline.Swapchain.__init__
        def losing(self, device, *arguments, **options):
            device._logical.table.vkQueuePresentKHR = lambda *_: -4
            start(self, device, *arguments, **options)
        timeline.Swapchain.__init__ = losing
        runpy.run_path({str(TRIANGLE)!r}, run_name="__main__")
    """
    done = python("-c", code)
    assert done.returncode == 1 and done.stderr.startswith("error: the device is lost")
    assert len(done.stderr.splitlines()) == 1


def test_the_stream(tmp_path):
    flags = "--batches 7 --mib 1 --in-flight 3 --validate --trace a.json"
    done = python(STREAM, *flags.split(), cwd=tmp_path)
    assert "All results match NumPy" in done.stdout and "timeline.validation" not in done.stderr
    events = json.loads((tmp_path / "a.json").read_text())["traceEvents"]
    names = [event["name"] for event in events if event.get("cat") == "gpu"]
    assert sorted(names) == sorted(["upload", "compute", "download"] * 7)
    assert [e["name"] for e in events if e.get("cat") == "dispatch"] == ["scramble.comp"] * 7


@pytest.mark.parametrize("held", ["compute", "graphics"])
def test_the_stages_of_the_stream_overlap(device, two_queues, gate, sample, held):
    """While a stage is stuck on the first batch, those before it finish a batch for each buffer."""
    if len(device.queues) < 3:
        pytest.skip(f"{device.gpu_name} has two queues")
    stream = sample("stream")
    inputs = np.random.default_rng(0).integers(2**32, size=(7, 1000), dtype=np.uint32)
    outputs = np.zeros_like(inputs)
    buffers = [timeline.Buffer(device, 4000) for _ in range(3)]
    kernel = stream.Kernel(device)
    stream.stream(device, inputs[:3], outputs.copy(), 0, buffers, kernel)  # makes staging memory
    stages = [device.transfer, device.compute, device.graphics]
    stuck = getattr(device, held)
    stuck.submit(wait=gate.at(1))
    before = {queue: queue.last_point.value for queue in stages}
    done = in_thread(stream.stream, device, inputs, outputs, 5, buffers, kernel)
    try:
        eventually(lambda: all(queue.last_point.value == before[queue] + 3 for queue in stages))
        assert all(queue.last_point.wait(10) for queue in stages[: stages.index(stuck)])
        assert not stuck.last_point.wait(0) and not outputs.any()
    finally:
        gate.signal(1)
        done.result(30)
    for _ in range(5):
        inputs = inputs * np.uint32(stream.MULTIPLIER) + np.uint32(stream.INCREMENT)
    assert np.array_equal(outputs, inputs)


@pytest.fixture
def render(new_device, sample):
    """Draws the particle sample on an image at each of some times, with no window."""
    particles, format = sample("particles"), vk.VK_FORMAT_R8G8B8A8_SRGB
    device = new_device(features=particles.FEATURES)

    def render(count, size, times):
        shots = []
        scene = particles.Scene(device, count, format)
        light, depth = particles.make_targets(device, size)
        output = timeline.Image(device, size, format, usage=vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT)
        for seconds in times:
            scene.move(seconds)
            commands = device.graphics.begin()
            scene.draw(commands, light, depth, output)
            shots.append(commands.download(output, into=np.empty((*size[::-1], 4), np.uint8)))
            device.graphics.submit(commands)
        return [shot.result(60)[..., :3].astype(int) for shot in shots]

    return render


def test_the_picture_of_the_particles(render):
    first, second = render(100_000, (200, 150), [0, 1])
    red, _, blue = first.transpose(2, 0, 1)
    assert np.median(first[:15, :15]) < 40  # the night
    assert first.any(axis=2).all()  # which is not black, as a NaN would be
    assert first[62:66, 88:92].min() > 200  # the galaxy's core
    assert (blue > red + 30).mean() > 0.05  # its arms
    assert (np.abs(first - second) > 10).mean() > 0.02  # it turns
    [bare] = render(1, (200, 150), [0])
    planet = np.s_[103:112, 147:155]  # its upper half, which hides the far side of the rings
    assert bare[planet][..., 0].min() > 100
    assert np.abs(first[planet] - bare[planet]).max() < 15


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (301, 17)])
def test_the_particles_in_odd_sizes(render, size):
    [picture] = render(50, size, [0])
    assert picture.any()


@pytest.mark.long
@pytest.mark.window
def test_a_trace_of_the_particles(display, tmp_path):
    flags = "--frames 12 --size 64x48 --validate --trace a.json"
    assert not python(PARTICLES, *flags.split(), cwd=tmp_path).stderr
    events = json.loads((tmp_path / "a.json").read_text())["traceEvents"]
    passes = [event["name"] for event in events if event.get("cat") == "pass"]
    assert passes == ["planet.frag, stars.frag", "glow.frag"] * 12
    moves = [event["dur"] for event in events if event["name"] == "move"]
    dispatches = [event["dur"] for event in events if event["name"] == "orbits.comp"]
    assert len(dispatches) == len(moves) == 12
    assert max(np.divide(dispatches, moves)[1:]) > 0.2  # the work is inside, after a pass too


def frames_of(path):
    with Image.open(path) as animation:
        frames = ImageSequence.Iterator(animation)
        return [np.asarray(frame.convert("RGB")).astype(int) for frame in frames]


@pytest.mark.window
@pytest.mark.parametrize(("name", "frames_in_flight"), [("a.png", 4), ("a.gif", 1)])
def test_a_recording_has_every_frame_in_order(display, tmp_path, render, name, frames_in_flight):
    flags = f"--frames 6 --frames-in-flight {frames_in_flight} --size 160x120 --particles 5000"
    done = python(PARTICLES, *flags.split(), "--validate", "--record", name, cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("6 frames") and not done.stderr
    recorded = frames_of(tmp_path / name)
    expected = render(5000, (160, 120), [number / 25 for number in range(6)])
    errors = np.array([[((a - b) ** 2).mean() for b in expected] for a in recorded])
    assert list(errors.argmin(axis=1)) == list(range(6))
    assert errors.diagonal().max() < (0.1 if name == "a.png" else 20)  # a GIF has 256 colours


@pytest.mark.window
@pytest.mark.long
def test_the_particles_are_silent_through_a_storm_of_resizes(display, tmp_path, scale):
    flags = "--validate --particles 2000 --size 160x120 --frames 100000 --frames-in-flight 3"
    sizes = np.random.default_rng(0).integers(1, 300, (scale(40, 1000), 2))
    with running(PARTICLES, *flags.split(), "--record", tmp_path / "a.gif") as (process, window):
        for number, (width, height) in enumerate([*sizes, (1, 1), (200, 100)]):
            pause = 0.03 * (number % 3)  # some fall within one frame
            xdotool("windowsize", window, str(width), str(height), "sleep", str(pause))
        output = press_escape(process, window)
    assert process.returncode == 0, output
    assert re.fullmatch(r"(\d+) frames on .*\nSaving \1 frames as .*\n", output), output
    assert frames_of(tmp_path / "a.gif")[-1].shape == (120, 160, 3)


@pytest.mark.once
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--record a.txt", "does not end in .gif"),
        ("--record missing/a.gif", "no folder 'missing'"),
        ("--particles 0", "above 0"),
    ],
)
def test_the_particles_refuse_bad_flags_in_one_line(flags, words):
    done = python(PARTICLES, *flags.split())
    assert done.returncode == 2 and words in done.stderr and len(done.stderr.splitlines()) == 1


def test_the_lessons_synchronise_nothing_by_hand():
    by_hand = r"[bB]arrier2?\(|hand_over|\bwait\w*[(=]|WaitIdle|vkWait|AllocateMemory|\.use\("
    for name in ("particles", "stream", "animation", "window"):
        assert not re.findall(by_hand, (ROOT / f"samples/{name}.py").read_text()), name
