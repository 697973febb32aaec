"""Runs contenders in turns, so that a noisy machine slows them all alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Case:
    run: Callable[[int], object]  # does the work that many times
    settle: Callable[[], object]  # waits for the GPU, outside the timing
    prepare: Callable[[], object] = bool  # outside the timing too


def in_turns(cases, count, rounds, clock=time.perf_counter):
    """Each case's microseconds for one piece of work, in every round."""
    times = {name: [] for name in cases}
    names = list(cases)
    for number in range(-3, rounds):  # the first ones warm up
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
    """Medians, half the interquartile ranges, and the median of ours over theirs in a round."""
    rows = {}
    for name, samples in times.items():
        low, median, high = statistics.quantiles(samples, n=4)
        ratios = [a / b for a, b in zip(times[ours], samples, strict=True)]
        rows[name] = {"us": median, "spread": (high - low) / 2, "ratio": statistics.median(ratios)}
    return rows


def show(title, rows, ours):
    print(f"\n{title}")
    for name, row in rows.items():
        ratio = "" if name == ours else f"   {ours} takes {row['ratio']:.2f} of it"
        print(f"  {name:16}{row['us']:10.3f} us ± {row['spread']:.3f}{ratio}", flush=True)
