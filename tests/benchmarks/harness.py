"""Times contenders in turns, so that a noisy machine slows them all alike."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


def nothing():
    pass


@dataclass
class Case:
    work: Callable[[], object]  # one piece of work
    count: int = 1  # pieces in a turn
    settle: Callable[[], object] = nothing  # ends a turn, outside the timing
    finish: Callable[[], object] = nothing  # ends a turn, inside the timing
    clock: Callable[[], float] = time.perf_counter


def move_to_core(number):
    """On a shared host the cores differ, and a thread left alone would sample only one."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[number % len(cores)]])
    os.sched_setaffinity(0, cores)  # it stays there, but threads that it starts are free


def turn(case):
    """The microseconds that one piece of work takes."""
    work = case.work
    start = case.clock()
    for _ in range(case.count):
        work()
    case.finish()
    elapsed = case.clock() - start
    case.settle()
    return elapsed / case.count * 1e6


def in_turns(cases, rounds):
    """Each case's microseconds in every round."""
    names = list(cases)
    times = {name: [] for name in names}
    for number in range(rounds):
        move_to_core(number)
        first = number % len(names)
        for name in names[first:] + names[:first]:
            turn(cases[name])  # the other cases have left the caches cold
            times[name].append(turn(cases[name]))
    return times


def medians(cases, rounds):
    return {name: statistics.median(times) for name, times in in_turns(cases, rounds).items()}


def spread(samples):
    """Half the interquartile range, as a share of the median."""
    if len(samples) < 2:
        return 0.0
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return (high - low) / 2 / median
