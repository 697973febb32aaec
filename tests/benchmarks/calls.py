"""Counts the Python calls in a dispatch and in its submit. Unlike times, counts have no noise."""

import sys
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from statistics import mode

from compare import OURS
from jobs import CONSTANTS, LAYER_GROUPS, SHADERS, TINY
from report import table_head, table_row

REPEATS = 100


def calls_in(function, *arguments, **options):
    """The names of the Python functions that run, in order, starting with `function`."""
    names = []

    def note(frame, event, _):
        if event == "call":
            names.append(f"{Path(frame.f_code.co_filename).stem}.{frame.f_code.co_name}")

    sys.setprofile(note)
    try:
        function(*arguments, **options)
    finally:
        sys.setprofile(None)
    return tuple(names)


def count(package, gpu_name):
    """The most common sequences, which leaves out first uses and occasional clean-ups."""
    with ExitStack() as stack:
        # A new device: the jobs leave so many command buffers that each use here would be a first.
        device = stack.enter_context(package.Device(gpu=gpu_name))
        queue = device.graphics
        pipeline = stack.enter_context(package.ComputePipeline(device, SHADERS / "layer.comp.spv"))
        buffers = [stack.enter_context(package.Buffer(device, TINY)) for _ in range(3)]

        def run(dispatches):
            """The calls in a command buffer's last dispatch, and in its submit."""
            commands = queue.begin()
            for push in CONSTANTS[:dispatches]:
                last = calls_in(commands.dispatch, pipeline, LAYER_GROUPS, *buffers, push=push)
            submit = calls_in(queue.submit, commands)
            queue.last_point.wait()  # or the calls would depend on how far the GPU has come
            return last, submit

        alone = [run(1) for _ in range(REPEATS)]
        return {
            "the only dispatch": mode(dispatch for dispatch, _ in alone),
            "its submit": mode(submit for _, submit in alone),
            "a second dispatch, with the pipeline bound": mode(run(2)[0] for _ in range(REPEATS)),
        }


def measure(checkouts):
    results = {
        name: count(package, device.gpu_name) for name, (package, device) in checkouts.items()
    }
    for title in results[OURS]:
        columns = {name: result[title] for name, result in results.items()}
        print(table_head(title, *(f"{name}: {len(each)} calls" for name, each in columns.items())))
        for number, row in enumerate(zip_longest(*columns.values(), fillvalue=""), 1):
            print(table_row(str(number), *row))
    return results
