"""Runs each job through this library and its peers, and compares the times."""

import statistics
import sys
from contextlib import ExitStack
from itertools import permutations

from harness import CLOCKS, in_turns, spread
from jobs import JOBS
from report import duration, table_head, table_row
from with_timeline import Timeline

OURS = Timeline.name
LIBRARIES = [OURS, "slangpy", "wgpu-py", "bazalt"]
TRIAL_ROUNDS = 3


def right_idioms(job, library):
    cases = {}
    for idiom, case, check in job.idioms(library):
        if check(case):
            cases[idiom] = case
        elif library.name == OURS:
            sys.exit(f"error: {OURS} ({idiom}) gives a wrong result")
        else:
            print(f"  {library.name} ({idiom}) gives a wrong result, and is left out")
    return cases


def trial(cases):
    """By each clock, the idioms' microseconds, the quickest first."""
    times = in_turns(cases, TRIAL_ROUNDS)
    medians = {c: {idiom: statistics.median(times[idiom][c]) for idiom in cases} for c in CLOCKS}
    return {c: dict(sorted(us.items(), key=lambda item: item[1])) for c, us in medians.items()}


def contest(job, libraries, rounds):
    """A trial picks each library's idiom for each clock. The rounds that count come after it, so
    that a library does not gain by having more idioms to be lucky with."""
    chosen, trials = {}, {clock: {} for clock in CLOCKS}
    for library in libraries:
        if cases := right_idioms(job, library):
            for clock, ranking in trial(cases).items():
                trials[clock][library.name] = ranking
                idiom = next(iter(ranking))
                chosen[library.name, idiom] = cases[idiom]
    times = in_turns(chosen, rounds)
    figures = {clock: standings(times, trials[clock], clock) for clock in CLOCKS}
    return {"title": job.title, "clock": job.clock, **figures}


def standings(times, trials, clock):
    samples = {name: times[name, next(iter(ranking))][clock] for name, ranking in trials.items()}
    us = {name: statistics.median(each) for name, each in samples.items()}
    peer = min(us.keys() - {OURS}, key=us.get)
    ratios = [ours / theirs for ours, theirs in zip(samples[OURS], samples[peer], strict=True)]
    return {
        "ratio": statistics.median(ratios),
        "peer": peer,
        "us": us,
        "spread": {name: spread(each) for name, each in samples.items()},
        "trials": trials,
    }


def show(result):
    for clock, label in CLOCKS.items():
        figures = result[clock]
        print(f"  {label}: {OURS} takes {figures['ratio']:.2f} of {figures['peer']}'s")
        for name, us in figures["us"].items():
            (idiom, _), *slower = figures["trials"][name].items()
            others = "".join(f"; {other}: {duration(time)}" for other, time in slower)
            print(
                f"    {name:9}{duration(us):>9} ± {figures['spread'][name]:<4.0%} {idiom}{others}"
            )


def measure(device, names, rounds):
    # Imported late, so that the parts that time only this library do not load them.
    from with_bazalt import Bazalt
    from with_slangpy import Slangpy
    from with_wgpu import Wgpu

    peers = [peer(device.gpu_name) for peer in (Slangpy, Wgpu, Bazalt)]
    results = {}
    for name in names:
        print(f"\n{name}: {JOBS[name].title}")
        with ExitStack() as stack:
            results[name] = contest(JOBS[name], [Timeline(device, stack), *peers], rounds)
        show(results[name])
    print_table(results.values())
    return results


def print_table(results):
    """A table for each clock, of the jobs that are judged by it."""
    for clock, other in permutations(CLOCKS):
        if rows := [result for result in results if result["clock"] == clock]:
            ratios = "ours over the best peer", f"the same in {CLOCKS[other]}"
            print(table_head(f"job, in {CLOCKS[clock]}", *LIBRARIES, *ratios))
            for row in rows:
                us = row[clock]["us"]
                times = [duration(us[name]) if name in us else "" for name in LIBRARIES]
                ratios = (f"{row[each]['ratio']:.2f}" for each in (clock, other))
                print(table_row(row["title"], *times, *ratios))
    if len(results) > 1:
        mean = statistics.geometric_mean(result[result["clock"]]["ratio"] for result in results)
        print(f"\nGeometric mean, each job by its table's clock: {mean:.2f}")
