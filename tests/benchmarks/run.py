"""Times whole jobs against slangpy, wgpu-py and bazalt, then our other features and the stream.

The tables are Markdown.
"""

import argparse
import json
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import compare
import streaming
import wide
from jobs import JOBS

import timeline

PACKAGES = ["vulkan", "slangpy", "wgpu", "bazalt"]
WIDE = [*wide.FEATURES, "stream"]


def parse_options():
    names = f"jobs:\n  {' '.join(JOBS)}\nwide:\n  {' '.join(WIDE)}"
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=names, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="what to time; by default, everything")
    add("--jobs", action="store_true", help="all the jobs")
    add("--wide", action="store_true", help="all the other features, and the stream")
    add("--rounds", type=int, default=21, help="of a job; the rest take fewer. Default: 21")
    add("--json", type=Path, metavar="FILE", help="save the figures, for charts.py")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if unknown := [name for name in options.names if name not in [*JOBS, *WIDE]]:
        parser.error(f"nothing is called {unknown[0]!r}. The names are:\n{names}")
    return options


def chosen_names(options):
    names = {*options.names, *(JOBS if options.jobs else ()), *(WIDE if options.wide else ())}
    return names or {*JOBS, *WIDE}


def measure(device, chosen, rounds):
    """Yields each part's name and figures."""
    if jobs := [name for name in JOBS if name in chosen]:
        yield "jobs", compare.measure(device, jobs, rounds)
    if features := [name for name in wide.FEATURES if name in chosen]:
        yield "features", wide.measure(device, features, rounds)
    if "stream" in chosen:
        yield "stream", streaming.measure(device, rounds)


def main():
    options = parse_options()
    sys.stdout.reconfigure(line_buffering=True)
    with timeline.Device() as device:
        versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
        print(f"{device.gpu_name}, Python {platform.python_version()}, {versions}")
        results = {"gpu": device.gpu_name}
        for part, figures in measure(device, chosen_names(options), options.rounds):
            results[part] = figures
            if options.json:  # after each part, so that a later failure loses nothing
                options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
