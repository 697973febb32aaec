"""What every sample does as a program: flags, errors in one line, and tracing."""

import argparse
import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import timeline

try:
    import vulkan
except OSError:
    sys.exit("error: no Vulkan loader was found: install libvulkan1 or your GPU's driver")

vk = vulkan  # the samples take it from here, for the message above


class Flags(argparse.ArgumentParser):
    """A parser with the flags that all samples have."""

    def __init__(self, description: str) -> None:
        super().__init__(description=description)
        add = self.add_argument
        add("--device", type=gpu, metavar="GPU", help="part of its name, or its index")
        add("--validate", action="store_true", help="turn the validation layer on")
        add("--trace", metavar="FILE", help="write a trace for Perfetto, and print its summary")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\n")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def gpu(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def main(run: Callable[[argparse.Namespace, ExitStack], None], flags: Flags) -> None:
    """Call `run` with the options, and a stack that destroys what it is given, the last first."""
    options = flags.parse_args()
    logging.basicConfig(format="%(name)s: %(message)s")  # validation messages arrive here
    try:
        with ExitStack() as stack:
            run(options, stack)
    except (timeline.TimelineError, MemoryError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def spirv(name: str) -> Path:
    """The compiled form of this file of `shaders/`."""
    return Path(__file__).parent / "shaders" / f"{name}.spv"


def start_trace(device: timeline.Device, path: str | None, stack: ExitStack) -> None:
    """If there is a path, trace until the stack is closed, and then print the summary."""
    if path:
        trace = timeline.trace(device, path)
        stack.callback(lambda: print(trace.summary()))
        stack.enter_context(trace)
