"""Runs contenders in turns, so that a noisy machine slows them all alike."""

import math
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


def in_turns(cases, count, rounds, clock=time.perf_counter):
    """Each case's microseconds for one piece of work, in every round."""
    times = {name: [] for name in cases}
    names = list(cases)
    for number in range(-3, rounds):  # the first ones warm up
        move_to_core(number)
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            case = cases[name]
            for timed in (False, True):  # the other cases have left the caches cold
                case.prepare()
                start = clock()
                case.run(count)
                elapsed = clock() - start
                case.settle()
                if timed and number >= 0:
                    times[name].append(elapsed / count * 1e6)
    return times


def summarise(times, ours):
    """Medians, half the interquartile ranges, and the median of ours over theirs in a round:
    of all rounds, and of the thirds in which the contenders together were fastest and slowest."""
    loads = [math.prod(turns) for turns in zip(*times.values(), strict=True)]
    by_load = sorted(range(len(loads)), key=loads.__getitem__)
    third, rows = len(loads) // 3 or 1, {}
    for name, samples in times.items():
        low, median, high = statistics.quantiles(samples, n=4)
        ratios = [times[ours][number] / samples[number] for number in by_load]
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
