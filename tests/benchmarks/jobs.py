"""The jobs, and what each must leave behind. Every library gets the same data and the same check.

A library has a method for each job. It returns the idioms in which that library can do the job, by
name: functions that do it once. Which is quickest depends on the driver, so all are tried there.

A job yields each idiom's name, its case, and a check. The check starts from new data, runs a turn,
and says whether the result is right.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from harness import Case, turn

SMALL = 4 << 10
LARGE = 32 << 20
GROUPS = SMALL // 4 // 64  # the compute shaders take 64 words in a work group
DRAWS = 100  # as in the vertex shaders: one for each pixel of a row

random = np.random.default_rng(0)


def words(size):
    return random.integers(2**32, size=size // 4, dtype=np.uint32)


def dispatch(library, method="dispatch"):
    buffer = library.buffer(SMALL)

    def check(case):
        data = words(SMALL)
        library.write(buffer, data)
        turn(case)
        return np.array_equal(library.read(buffer), data + case.count)

    for name, work in getattr(library, method)(buffer).items():
        yield name, Case(work, 200, library.settle, clock=time.thread_time), check


def draws(library):
    target = library.target()
    shades = np.arange(1, DRAWS + 1).repeat(4)

    def check(case):
        library.write_pixels(target, np.zeros((1, DRAWS, 4), np.uint8))
        turn(case)
        return np.array_equal(library.read_pixels(target), shades)

    for name, work in library.draws(target).items():
        yield name, Case(work, 20, library.settle, clock=time.thread_time), check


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
    buffer = library.buffer(size)
    data = words(size)
    array = np.ones_like(data)

    def check(case):
        earlier = case.work()
        data[:] += 1
        library.write(buffer, data)
        result = case.work()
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


def empty_submit(library):
    for name, work in library.empty_submit().items():
        yield name, Case(work, 200, library.settle), None


class Job(NamedTuple):
    title: str
    idioms: Callable
    in_the_mean: bool = True


JOBS = {
    "dispatch": Job("record and submit a dependent dispatch (CPU time)", dispatch),
    "recorded": Job(
        "the same dispatch, recorded once (CPU time)", partial(dispatch, method="dispatch_again")
    ),
    "draws": Job("a pass of 100 draws with push constants (CPU time)", draws),
    "round-trip": Job("4 KiB up, a dispatch, and back into NumPy", round_trip),
    "upload-small": Job(
        "200 uploads of 4 KiB, and one wait", partial(upload, size=SMALL, number=200, count=4)
    ),
    "download-small": Job("download 4 KiB", partial(download, size=SMALL, count=50)),
    "upload-large": Job("upload 32 MiB", partial(upload, size=LARGE, number=1, count=2)),
    "download-kept": Job(
        "download 32 MiB into an array that is kept",
        partial(download, size=LARGE, count=2, kept=True),
    ),
    "download-new": Job("download 32 MiB into new memory", partial(download, size=LARGE, count=2)),
    "buffer": Job("make and destroy a 4 KiB buffer", make_buffer),
    "submit": Job("`submit(begin())`", empty_submit, in_the_mean=False),
}
