"""Times contenders in turns, so that a noisy machine slows them all alike."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

CLOCKS = {"cpu": "CPU time", "wall": "wall time"}  # CPU time is the calling thread's alone


def nothing():
    pass


@dataclass
class Case:
    work: Callable[[], object]  # one piece of work
    count: int = 1  # pieces in a burst
    settle: Callable[[], object] = nothing  # ends a burst, and counts only in the wall time
    finish: Callable[[], object] = nothing  # ends a burst, and counts in both times
    clock: str = "wall"  # the time that `medians` gives
    bursts: int = 1  # in a turn


def move_to_core(number):
    """On a shared host the cores differ, and a thread left alone would sample only one."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[number % len(cores)]])
    os.sched_setaffinity(0, cores)  # it stays there, but threads that it starts are free


def turn(case):
    """The microseconds that one piece of work takes, by each clock."""
    work, cpu, start = case.work, 0, time.perf_counter()
    for _ in range(case.bursts):
        cpu -= time.thread_time()
        for _ in range(case.count):
            work()
        case.finish()
        cpu += time.thread_time()
        case.settle()
    wall, scale = time.perf_counter() - start, 1e6 / (case.count * case.bursts)
    return {"cpu": cpu * scale, "wall": wall * scale}


def in_turns(cases, rounds):
    """Each case's microseconds in every round, by each clock."""
    names = list(cases)
    times = {name: {clock: [] for clock in CLOCKS} for name in names}
    for number in range(rounds):
        move_to_core(number)
        first = number % len(names)
        for name in names[first:] + names[:first]:
            turn(cases[name])  # the other cases have left the caches cold
            for clock, us in turn(cases[name]).items():
                times[name][clock].append(us)
    return times


def medians(cases, rounds):
    times = in_turns(cases, rounds)
    return {name: statistics.median(times[name][case.clock]) for name, case in cases.items()}


def spread(samples):
    """Half the interquartile range, as a share of the median."""
    if len(samples) < 2:
        return 0.0
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return (high - low) / 2 / median
