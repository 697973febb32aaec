"""The jobs, and what each must leave behind. Every library gets the same data and the same check.

A library has a method for each job. It returns the idioms in which that library can do the job, by
name: functions that do it once. Which is quickest depends on the driver, so all are tried there.
One of ours is named `PLAIN`: what a user would write from the manual, with no set and no trick.

A job yields each idiom's name, its case, and a check. The check starts from new data, runs a turn,
and says whether the result is right.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import Case, turn

SHADERS = Path(__file__).parent / "shaders"
PLAIN = "plain"
TINY = 1 << 10
SMALL = 4 << 10
LARGE = 32 << 20
GROUPS = SMALL // 4 // 64  # the compute shaders take 64 words in a work group
LAYER_GROUPS = TINY // 4 // 64
LAYERS = 100  # dispatches in a step
DRAWS = 1000  # one for each pixel of a row
CONSTANTS = [np.uint32(number).tobytes() for number in range(DRAWS)]  # of a draw or a layer

random = np.random.default_rng(0)


def words(size):
    return random.integers(2**32, size=size // 4, dtype=np.uint32)


def filled(library, data, kind="storage"):
    buffer = library.buffer(data.nbytes, kind)
    library.write(buffer, data)
    return buffer


def triangle(pixel):
    """Covers the centre of one pixel of the row, whichever way y points."""
    x = (pixel + np.array([0, 0.5, 1])) * 2 / DRAWS - 1
    return np.column_stack([x, [-1, 1, -1]]).astype(np.float32).ravel()


def frame(library, method):
    """A burst is two frames in flight, so that no library has to wait within its CPU time."""
    target = library.target()
    tints = random.integers(256, size=(DRAWS, 4)).astype(np.float32)
    meshes = [filled(library, triangle(pixel), "vertex") for pixel in range(DRAWS)]
    uniforms = [filled(library, tint, "uniform") for tint in tints]

    def check(case):
        for number in range(0, DRAWS, 37):
            tints[number] = (tints[number] + 1) % 256
            library.write(uniforms[number], tints[number])
        case.work()
        case.settle()
        expected = np.column_stack([tints[:, :3], np.arange(DRAWS) % 256])
        return np.array_equal(library.read_pixels(target), expected.ravel())

    for name, work in getattr(library, method)(target, meshes, uniforms).items():
        yield name, Case(work, 2, library.settle, bursts=3), check


def step(library, method):
    """Each layer reads the result before it and its own weights, as in layer.comp."""
    data, weights = words(TINY), [words(TINY) for _ in range(LAYERS)]

    def check(case):
        turn(case)
        expected = data[:] = words(TINY)
        for number, each in enumerate(weights):
            expected = 3 * expected + each + np.uint32(number)
        return np.array_equal(case.work(), expected)

    buffers = [filled(library, each) for each in weights]
    for name, work in getattr(library, method)(data, buffers).items():
        yield name, Case(work, 8), check


def kept_layers(library, weights):
    """The step's input, its output, and the three buffers of each layer."""
    values = [library.buffer(TINY) for _ in range(LAYERS + 1)]
    return values[0], values[-1], list(zip(values[:-1], weights, values[1:], strict=True))


def dispatch(library):
    buffer = library.buffer(SMALL)

    def check(case):
        data = words(SMALL)
        library.write(buffer, data)
        turn(case)
        return np.array_equal(library.read(buffer), data + case.count)

    for name, work in library.dispatch(buffer).items():
        yield name, Case(work, 200, library.settle), check


def round_trip(library):
    data = words(SMALL)

    def check(case):
        turn(case)
        data[:] = words(SMALL)
        return np.array_equal(case.work(), data + 1)

    for name, work in library.round_trip(library.buffer(SMALL), data).items():
        yield name, Case(work, 50), check


def upload(library, size, number, count):
    pairs = [(library.buffer(size), words(size)) for _ in range(number)]

    def check(case):
        for _, data in pairs:
            data += 1
        turn(case)
        return all(np.array_equal(library.read(buffer), data) for buffer, data in pairs)

    for name, work in library.upload(pairs).items():
        yield name, Case(work, count), check


def download(library, size, count, kept=False):
    """Each download follows a dispatch of count.comp, which changes the buffer's first 4 KiB."""
    buffer = library.buffer(size)
    data = words(size)
    array = np.ones_like(data)

    def check(case):
        data[:] += 1
        library.write(buffer, data)
        earlier, result = case.work(), case.work()
        data[: SMALL // 4] += 2
        if kept:
            return np.array_equal(array, data)
        return np.array_equal(result, data) and not np.shares_memory(result, earlier)

    idioms = library.download_into(buffer, array) if kept else library.download(buffer)
    for name, work in idioms.items():
        yield name, Case(work, count), check


def make_buffer(library):
    """A turn ends with a timed wait, since a library may put the freeing off until then."""
    neighbour = library.buffer(SMALL)

    def check(case):
        data = words(SMALL)
        library.write(neighbour, data)
        turn(case)
        return np.array_equal(library.read(neighbour), data)

    for name, work in library.make_buffer(SMALL).items():
        yield name, Case(work, 200, finish=library.wait), check


class Job(NamedTuple):
    title: str
    idioms: Callable
    clock: str = "wall"  # the time that it is judged by


JOBS = {
    "draws-once": Job(
        "a frame of 1,000 draws, recorded once", partial(frame, method="frame_once"), "cpu"
    ),
    "draws": Job(
        "a frame of 1,000 draws, recorded each time", partial(frame, method="frame"), "cpu"
    ),
    "step-once": Job(
        "1 KiB up, 100 dispatches recorded once, 1 KiB down",
        partial(step, method="step_once"),
        "cpu",
    ),
    "step": Job("that step, recorded each time", partial(step, method="step"), "cpu"),
    "step-new": Job(
        "that step, with a new buffer for each result", partial(step, method="step_new"), "cpu"
    ),
    "dispatch": Job("record and submit one dependent dispatch", dispatch, "cpu"),
    "round-trip": Job("4 KiB up, a dispatch, and back into NumPy", round_trip),
    "upload-small": Job(
        "200 uploads of 4 KiB, and one wait", partial(upload, size=SMALL, number=200, count=4)
    ),
    "download-small": Job("a dispatch, and 4 KiB down", partial(download, size=SMALL, count=50)),
    "upload-large": Job("upload 32 MiB", partial(upload, size=LARGE, number=1, count=2)),
    "download-kept": Job(
        "a dispatch, and 32 MiB down into an array that is kept",
        partial(download, size=LARGE, count=2, kept=True),
    ),
    "download-new": Job(
        "a dispatch, and 32 MiB down into new memory", partial(download, size=LARGE, count=2)
    ),
    "buffer": Job("make and destroy a 4 KiB buffer", make_buffer),
}
