"""Runs contenders in turns, so that a noisy machine slows them all alike."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Case:
    run: Callable[[int], object]  # does the work that many times
    settle: Callable[[], object]  # waits for the GPU, outside the timing
    prepare: Callable[[], object] = bool  # outside the timing too


def move_to_core(number):
    """On a shared host the cores differ, and a thread left alone would sample only one."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[number % len(cores)]])
    os.sched_setaffinity(0, cores)  # it stays there, but threads that it starts are free


def turn(case, count, clock):
    case.prepare()
    start = clock()
    case.run(count)
    elapsed = clock() - start
    case.settle()
    return elapsed / count * 1e6


def in_turns(cases, count, rounds, clock=time.perf_counter):
    """Each case's microseconds for one piece of work, in every round. The quietest rounds come
    first, going by their warm-up turns: by the timed ones, noise would pass for load."""
    names, results = list(cases), []
    for number in range(-3, rounds):  # the first ones warm up
        move_to_core(number)
        shift = number % len(names)
        load, times = 1.0, {}
        for name in names[shift:] + names[:shift]:
            load *= turn(cases[name], count, clock)  # the other cases have left the caches cold
            times[name] = turn(cases[name], count, clock)
        if number >= 0:
            results.append((load, times))
    results.sort(key=lambda result: result[0])
    return {name: [times[name] for _, times in results] for name in names}


def summarise(times, ours):
    """Medians, half the interquartile ranges, and the median of ours over theirs in a round:
    of all rounds, of the quietest third, and of the most loaded."""
    third, rows = len(times[ours]) // 3 or 1, {}
    for name, samples in times.items():
        low, median, high = statistics.quantiles(samples, n=4)
        ratios = [a / b for a, b in zip(times[ours], samples, strict=True)]
        rows[name] = {
            "us": median,
            "spread": (high - low) / 2,
            "ratio": statistics.median(ratios),
            "quiet": statistics.median(ratios[:third]),
            "loaded": statistics.median(ratios[-third:]),
        }
    return rows


def show(title, rows, ours):
    print(f"\n{title}")
    for name, row in rows.items():
        line = "  {name:16}{us:10.3f} us ± {spread:.3f}"
        if name != ours:
            line += "   {ours} takes {ratio:.2f} of it (quiet {quiet:.2f}, loaded {loaded:.2f})"
        print(line.format(name=name, ours=ours, **row), flush=True)
