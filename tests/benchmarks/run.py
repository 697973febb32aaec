"""Times this library and its peers in turns, and prints medians, spreads and ratios."""

import argparse
import functools
import json
import platform
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import awaiting
import scaling
from frames import frame_cases
from harness import Case, in_turns, show, summarise
from libraries import Slangpy, Timeline, Wgpu
from raw import RING, Bare, C, Package, Raw

import timeline

WORK = {
    "begin": ("begin, end and submit", RING),
    "recorded": ("submit a recorded buffer", RING),
    "linked": ("submit with two waits and a signal", RING),
    "round_trip": ("submit and wait", RING),
    "poll": ("poll a finished submit", 5000),
}


def until_done(work, settle):
    """With the wait timed too, nobody gains by leaving work for later."""
    return Case(lambda count: (work(count), settle()), bool)


def contests(device, stack):
    """Yields a title, the cases with the one to compare first, the count, and the clock."""
    raw = Raw(device, stack)
    ours = Timeline(device, raw.recorded, stack)
    peers = {
        "timeline": ours,
        "C": C(raw),
        "bare cffi": Bare(raw),
        "slangpy": Slangpy(device.gpu_name),
        "wgpu-py": Wgpu(device.gpu_name),
        "vulkan package": Package(raw),
    }
    threads = functools.partial(scaling.thread_cases, stack=stack)
    wall = time.perf_counter
    for work, (title, count) in WORK.items():
        able = {name: peer for name, peer in peers.items() if hasattr(peer, work)}
        yield title, {n: Case(getattr(p, work), p.settle) for n, p in able.items()}, count, wall
    finishing = {n: until_done(p.begin, p.settle) for n, p in peers.items()}
    yield "begin, end and submit, until the GPU is done", finishing, RING, wall
    if "VK_EXT_headless_surface" in device.instance.extensions:
        yield "a frame, in CPU time", frame_cases(device, raw, stack), 100, time.thread_time
    yield "begin and submit from threads", threads(ours.begin, ours.settle), 16_000, wall
    bare = threads(peers["bare cffi"].locked, raw.settle)
    yield "bare cffi under a lock, from threads", bare, 2000, wall
    yield "other work and a submit, from threads", threads(ours.hash, ours.settle), 1600, wall
    yield "submit behind others", scaling.depth_cases(ours, device, stack), RING, wall
    yield "16 MiB to the GPU", scaling.upload_cases(device, stack), 16, wall


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--only", default="", help="part of a title")
    parser.add_argument("--json", type=Path, help="save the figures, for charts.py")
    options = parser.parse_args()
    results = {}
    with timeline.Device() as device, ExitStack() as stack:
        versions = ", ".join(f"{name} {version(name)}" for name in ("vulkan", "slangpy", "wgpu"))
        print(f"{device.gpu_name}, Python {platform.python_version()}, {versions}")
        if options.only in "await":  # before the peers start threads of their own
            awaiting.report(device, stack)
        for title, cases, count, clock in contests(device, stack):
            if options.only in title:
                first = next(iter(cases))
                results[title] = summarise(in_turns(cases, count, options.rounds, clock), first)
                show(title, results[title], first)
        if options.json:
            options.json.write_text(json.dumps({"gpu": device.gpu_name, "results": results}))


if __name__ == "__main__":
    main()
