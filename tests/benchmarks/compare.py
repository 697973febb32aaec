"""Runs each job through this library and its peers, and compares the times."""

import statistics
import sys
from contextlib import ExitStack

from harness import in_turns, medians, spread
from jobs import JOBS
from report import duration, table_head, table_row
from with_timeline import Timeline

OURS = Timeline.name
LIBRARIES = [OURS, "slangpy", "wgpu-py"]
TRIAL_ROUNDS = 3


def right_idioms(job, library):
    cases = {}
    for idiom, case, check in job.idioms(library):
        if check is None or check(case):
            cases[idiom] = case
        elif library.name == OURS:
            sys.exit(f"error: {OURS} ({idiom}) gives a wrong result")
        else:
            print(f"  {library.name} ({idiom}) gives a wrong result, and is left out")
    return cases


def contest(job, libraries, rounds):
    """A trial picks each library's idiom. The rounds that count come after it, so that a library
    does not gain by having more idioms to be lucky with."""
    chosen, trials = {}, {}
    for library in libraries:
        if cases := right_idioms(job, library):
            trial = medians(cases, TRIAL_ROUNDS)
            trials[library.name] = dict(sorted(trial.items(), key=lambda item: item[1]))
            chosen[library.name] = cases[min(trial, key=trial.get)]
    times = in_turns(chosen, rounds)
    us = {name: statistics.median(samples) for name, samples in times.items()}
    peer = min(us.keys() - {OURS}, key=us.get)
    ratios = [ours / theirs for ours, theirs in zip(times[OURS], times[peer], strict=True)]
    return {
        "title": job.title,
        "in_the_mean": job.in_the_mean,
        "ratio": statistics.median(ratios),
        "peer": peer,
        "us": us,
        "spread": {name: spread(samples) for name, samples in times.items()},
        "trials": trials,
    }


def show(result):
    for name, us in result["us"].items():
        (idiom, _), *slower = result["trials"][name].items()
        others = "".join(f"; {other}: {duration(time)}" for other, time in slower)
        print(f"  {name:9}{duration(us):>9} ± {result['spread'][name]:<4.0%} {idiom}{others}")
    print(f"  {OURS} takes {result['ratio']:.2f} of {result['peer']}'s time")


def measure(device, names, rounds):
    # Imported late, so that the parts that time only this library do not load them.
    from with_slangpy import Slangpy
    from with_wgpu import Wgpu

    peers = [Slangpy(device.gpu_name), Wgpu(device.gpu_name)]
    results = {}
    for name in names:
        print(f"\n{name}: {JOBS[name].title}")
        with ExitStack() as stack:
            results[name] = contest(JOBS[name], [Timeline(device, stack), *peers], rounds)
        show(results[name])
    print_table(results.values())
    return results


def print_table(results):
    print(table_head("job", *LIBRARIES, "ours over the better peer"))
    counted = [result for result in results if result["in_the_mean"]]
    for result in counted:
        print_row(result["title"], result)
    if len(counted) > 1:
        mean = statistics.geometric_mean(result["ratio"] for result in counted)
        print(table_row("**geometric mean**", "", "", "", f"**{mean:.2f}**"))
    for result in results:
        if not result["in_the_mean"]:
            print_row(f"{result['title']}, outside the mean", result)


def print_row(title, result):
    times = [duration(result["us"][name]) if name in result["us"] else "" for name in LIBRARIES]
    print(table_row(title, *times, f"{result['ratio']:.2f}"))
