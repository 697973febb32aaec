"""Times whole jobs against slangpy, wgpu-py and bazalt, then our other features and the stream.

`calls` counts the Python calls in a dispatch and a submit. The tables are Markdown.
"""

import argparse
import json
import platform
import sys
from contextlib import ExitStack
from importlib.metadata import version
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

import calls
import compare
import streaming
import wide
from jobs import JOBS

import timeline

WIDE = [*wide.FEATURES, "stream", "calls"]


def parse_options():
    names = f"jobs:\n  {' '.join(JOBS)}\nwide:\n  {' '.join(WIDE)}"
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=names, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="what to time; by default, everything")
    add("--jobs", action="store_true", help="all the jobs")
    add("--wide", action="store_true", help="all the other features, the stream and the calls")
    add("--rounds", type=int, default=21, help="of a job; the rest take fewer. Default: 21")
    add("--json", type=Path, metavar="FILE", help="save the figures, for charts.py")
    add("--baseline", type=Path, metavar="DIR", help="another checkout, for the jobs and the calls")
    add("--no-peers", action="store_true", help="leave out slangpy, wgpu-py and bazalt")
    options = parser.parse_intermixed_args()
    if options.baseline and not (options.baseline / "timeline/__init__.py").is_file():
        parser.error(f"{options.baseline} is no checkout: it has no timeline/__init__.py")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if unknown := [name for name in options.names if name not in [*JOBS, *WIDE]]:
        parser.error(f"nothing is called {unknown[0]!r}. The names are:\n{names}")
    return options


def chosen_names(options):
    names = {*options.names, *(JOBS if options.jobs else ()), *(WIDE if options.wide else ())}
    return names or {*JOBS, *WIDE}


def load_baseline(checkout):
    """The library knows its own frames by the prefix `timeline._`. Under a name without that, it
    would stop early in its search for the caller, and so do less work than it does for a user."""
    spec = spec_from_file_location("timeline._baseline", checkout / "timeline/__init__.py")
    package = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def measure(checkouts, peers, chosen, rounds):
    """Yields each part's name and figures. `checkouts` has a package and its device, by name."""
    _, device = checkouts[compare.OURS]
    if jobs := [name for name in JOBS if name in chosen]:
        yield "jobs", compare.measure(checkouts, peers, jobs, rounds)
    if features := [name for name in wide.FEATURES if name in chosen]:
        yield "features", wide.measure(device, features, rounds)
    if "stream" in chosen:
        yield "stream", streaming.measure(device, rounds)
    if "calls" in chosen:
        yield "calls", calls.measure(checkouts)


def main():
    options = parse_options()
    sys.stdout.reconfigure(line_buffering=True)
    wanted = [] if options.no_peers else compare.PEERS.values()
    peers = [package for package in wanted if find_spec(package)]
    with ExitStack() as stack:
        device = stack.enter_context(timeline.Device())
        checkouts = {compare.OURS: (timeline, device)}
        if options.baseline:
            baseline = load_baseline(options.baseline.resolve())
            its_device = stack.enter_context(baseline.Device(gpu=device.gpu_name))
            checkouts[compare.BASELINE] = baseline, its_device
        versions = ", ".join(f"{name} {version(name)}" for name in ["vulkan", *peers])
        print(f"{device.gpu_name}, Python {platform.python_version()}, {versions}")
        for name, (package, _) in checkouts.items():
            print(f"{name}: {Path(package.__file__).parent}")
        if missing := [package for package in wanted if package not in peers]:
            print(f"Not installed, and left out: {', '.join(missing)}")
        results = {"gpu": device.gpu_name}
        for part, figures in measure(checkouts, peers, chosen_names(options), options.rounds):
            results[part] = figures
            if options.json:  # after each part, so that a later failure loses nothing
                options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
