"""The samples, run as a user runs them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, child_environment, eventually, python
from PIL import Image

TRIANGLE, STREAM = ROOT / "samples/triangle.py", ROOT / "samples/stream.py"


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


@pytest.mark.window
@pytest.mark.parametrize("frames_in_flight", [1, 2, 3, 6])
def test_resizing_the_triangle_and_pressing_escape(display, tmp_path, frames_in_flight):
    picture = tmp_path / "last.png"
    flags = ["--validate", "--screenshot", picture, "--frames-in-flight", str(frames_in_flight)]
    with subprocess.Popen(
        [sys.executable, TRIANGLE, *flags],
        env=child_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            eventually(lambda: xdotool("search", "--name", "timeline: [0-9]+ fps"), 60)
            window = xdotool("search", "--name", "timeline: ")
            for width in (500, 120, 900, 640, 333):
                xdotool("windowsize", "--sync", window, str(width), "444", "sleep", "0.05")
            xdotool("windowfocus", "--sync", window, "key", "Escape")
            output = process.communicate(timeout=30)[0]
        finally:
            process.kill()
    assert process.returncode == 0 and len(output.splitlines()) == 1, output
    assert f"{frames_in_flight} frames in flight" in output
    assert_triangle(picture, (333, 444))


@pytest.mark.window
def test_the_triangles_flags(display, tmp_path):
    flags = "--frames 9 --size 320x200 --present-mode immediate --validate --device 0"
    done = python(TRIANGLE, *flags.split(), "--screenshot=a.png", "--trace=a.json", cwd=tmp_path)
    assert done.stdout.startswith("9 frames") and "bound by" in done.stdout and not done.stderr
    assert_triangle(tmp_path / "a.png", (320, 200))
    assert json.loads((tmp_path / "a.json").read_text())["traceEvents"]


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
        import runpy, timeline
        start = timeline.Swapchain.__init__
        def losing(self, device, *arguments, **options):
            device._context.table.vkQueuePresentKHR = lambda *_: -4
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
