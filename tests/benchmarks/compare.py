"""Runs each job through this library, its peers and any baseline, and compares the times."""

import statistics
import sys
from contextlib import ExitStack
from importlib import import_module
from itertools import permutations

from harness import CLOCKS, in_turns, spread
from jobs import JOBS, PLAIN
from report import duration, table_head, table_row
from with_timeline import Timeline

OURS, BASELINE = "timeline", "baseline"
OURS_PLAIN, BASELINE_PLAIN = f"{OURS}, {PLAIN}", f"{BASELINE}, {PLAIN}"
PEERS = {"slangpy": "slangpy", "wgpu-py": "wgpu", "bazalt": "bazalt"}  # and their packages
TRIAL_ROUNDS = 3


def right_idioms(job, library):
    cases = {}
    for idiom, case, check in job.idioms(library):
        if check(case):
            cases[idiom] = case
        elif library.name not in PEERS:
            sys.exit(f"error: {library.name} ({idiom}) gives a wrong result")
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
            if PLAIN in cases:
                chosen[library.name, PLAIN] = cases[PLAIN]
    times = in_turns(chosen, rounds)
    figures = {clock: standings(times, trials[clock], clock) for clock in CLOCKS}
    return {"title": job.title, "clock": job.clock, **figures}


def ratio(ours, theirs):
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def standings(times, trials, clock):
    """A library's own name stands for its quickest idiom. With no peer, there is no `ratio`."""
    samples = {}
    for name, ranking in trials.items():
        if PLAIN in ranking:
            samples[f"{name}, {PLAIN}"] = times[name, PLAIN][clock]
        samples[name] = times[name, next(iter(ranking))][clock]
    us = {name: statistics.median(each) for name, each in samples.items()}
    others = [name for name in samples if name in (*PEERS, BASELINE_PLAIN)]
    plain_over = {name: ratio(samples[OURS_PLAIN], samples[name]) for name in others}
    figures = {
        "us": us,
        "spread": {name: spread(each) for name, each in samples.items()},
        "plain_over": plain_over,
        "trials": trials,
    }
    if peer := min(us.keys() & PEERS, key=us.get, default=None):
        quickest = ratio(samples[OURS], samples[peer])
        figures.update(peer=peer, ratio=quickest, plain_ratio=plain_over[peer])
    return figures


def show(result):
    for clock, label in CLOCKS.items():
        figures = result[clock]
        if "peer" in figures:
            label += ": plain takes {plain_ratio:.2f} of {peer}'s, our quickest {ratio:.2f}"
        print(f"  {label.format_map(figures)}")
        for name, us in figures["us"].items():
            line = f"    {name:16}{duration(us):>9} ± {figures['spread'][name]:<4.0%}"
            if name in figures["trials"]:
                (idiom, _), *slower = figures["trials"][name].items()
                line += f" {idiom}" + "".join(f"; {each}: {duration(us)}" for each, us in slower)
            print(line.rstrip())


def open_peer(package, gpu_name):
    """Imported late, so that a run without this peer does not need it."""
    return getattr(import_module(f"with_{package}"), package.title())(gpu_name)


def measure(checkouts, packages, names, rounds):
    _, device = checkouts[OURS]
    peers = [open_peer(package, device.gpu_name) for package in packages]
    results = {}
    for name in names:
        print(f"\n{name}: {JOBS[name].title}")
        with ExitStack() as stack:
            ours = [Timeline(label, *checkout, stack) for label, checkout in checkouts.items()]
            results[name] = contest(JOBS[name], [*ours, *peers], rounds)
        show(results[name])
    if peers or BASELINE not in checkouts:
        print_tables(results.values())
    if "step" in results and "wgpu-py" in results["step"]["cpu"]["us"]:
        cpu, wall = (results["step"][clock]["plain_over"]["wgpu-py"] for clock in CLOCKS)
        print(
            "\nThe step, plain, over wgpu-py with its kept bind groups: "
            f"{cpu:.2f} in CPU time, {wall:.2f} in wall time"
        )
    if BASELINE in checkouts:
        print_baseline(results.values())
    return results


def both_ratios(figures):
    return [f"{figures[key]:.2f}" if key in figures else "" for key in ("plain_ratio", "ratio")]


def print_tables(results):
    """A table for each clock, of the jobs that are judged by it."""
    for clock, other in permutations(CLOCKS):
        if rows := [result for result in results if result["clock"] == clock]:
            titles = [f"job, in {CLOCKS[clock]}", OURS_PLAIN, f"{OURS}, quickest", *PEERS]
            titles += ["plain over the best peer", "quickest over it"]
            titles += [f"plain, in {CLOCKS[other]}", f"quickest, in {CLOCKS[other]}"]
            print(table_head(*titles))
            for row in rows:
                us, names = row[clock]["us"], [OURS_PLAIN, OURS, *PEERS]
                times = [duration(us[name]) if name in us else "" for name in names]
                ratios = *both_ratios(row[clock]), *both_ratios(row[other])
                print(table_row(row["title"], *times, *ratios))
    judged = [result[result["clock"]] for result in results if "peer" in result["cpu"]]
    if len(judged) > 1:
        plain = statistics.geometric_mean(figures["plain_ratio"] for figures in judged)
        quickest = statistics.geometric_mean(figures["ratio"] for figures in judged)
        means = f"{plain:.2f} plain, {quickest:.2f} quickest"
        print(f"\nGeometric mean, each job by its table's clock: {means}")


def print_baseline(results):
    columns = OURS, BASELINE, "ratio"
    titles = [f"{column}, {label}" for label in CLOCKS.values() for column in columns]
    print(table_head("job, in its plain idiom", *titles))
    for result in results:
        cells = []
        for clock in CLOCKS:
            cells += [duration(result[clock]["us"][name]) for name in (OURS_PLAIN, BASELINE_PLAIN)]
            cells.append(f"{result[clock]['plain_over'][BASELINE_PLAIN]:.2f}")
        print(table_row(result["title"], *cells))
