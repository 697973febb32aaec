"""Fault injection, counting, and child processes."""

import os
import subprocess
import sys
import textwrap
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import pytest
import vulkan as vk

import timeline

ROOT = Path(__file__).parent.parent
NO_HOST_MEMORY, NO_DEVICE_MEMORY, LOST, UNKNOWN = -1, -2, -4, -13
NOT_READY, TIMEOUT = 1, 2
SUBOPTIMAL, OUT_OF_DATE, SURFACE_LOST = 1000001003, -1000001004, -1000000000


def table_of(owner):
    return owner._logical.table if isinstance(owner, timeline.Device) else owner._inner.table


@contextmanager
def intercepted(owner, name, replacement):
    """Put `replacement(real, *arguments)` in front of an entry point of a device or instance."""
    table = table_of(owner)
    real = getattr(table, name)
    setattr(table, name, lambda *arguments: replacement(real, *arguments))
    try:
        yield
    finally:
        setattr(table, name, real)


def failing(owner, name, *results):
    """The next calls give these results and never reach the driver. None lets one through."""
    script = list(results)

    def answer(real, *arguments):
        result = script.pop(0) if script else None
        return real(*arguments) if result is None else result

    return intercepted(owner, name, answer)


def count_calls(device):
    """From now on, count the calls of each of the device's entry points."""
    table, calls = table_of(device), Counter()

    def counting(name, real):
        def call(*arguments):
            calls[name] += 1
            result = real(*arguments)
            if name == "vkAcquireNextImageKHR" and result in (NOT_READY, TIMEOUT):
                calls[name] -= 1  # how often a frame asks in vain depends on the window system
            return result

        return call

    for name, real in list(vars(table).items()):
        if name.startswith("vk") and real:
            setattr(table, name, counting(name, real))
    return calls


def lines_run(work):
    """The library's work, counted and not timed."""
    count = 0

    def tracer(frame, event, _):
        nonlocal count
        count += 1
        return tracer

    sys.settrace(tracer)
    try:
        work()
    finally:
        sys.settrace(None)
    return count


def between_submits(message):
    """Layer 1.4.341 loses earlier waits when one signal lets submits on several queues go."""
    return message.startswith("SYNC-HAZARD") and "submitted on" in message


def live_handles(calls):
    """Made minus freed, by kind. Command buffers and descriptor sets go with their pools."""
    live = Counter()
    for name, count in calls.items():
        for verb, sign in (("vkCreate", 1), ("vkDestroy", -1), ("vkAllocate", 1), ("vkFree", -1)):
            if name.startswith(verb) and not name.endswith(("CommandBuffers", "DescriptorSets")):
                live["Pipeline" if name.endswith("Pipelines") else name.removeprefix(verb)] += (
                    sign * count
                )
    return {kind: count for kind, count in live.items() if count}


def destroy_with_children(owner):
    """As when an exception leaves its `with` block. Harmless if it is destroyed already."""
    owner.__exit__(RuntimeError, RuntimeError("the test is over"), None)


def in_thread(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.005)


def child_environment(**changes):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {"XDG_RUNTIME_DIR": "/tmp", **os.environ, "PYTHONPATH": path, **changes}
    return {name: value for name, value in environment.items() if value is not None}


def python(*arguments, cwd=None, timeout=120, pass_fds=(), **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=child_environment(**environment),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        pass_fds=pass_fds,
    )


def run_program(code, **options):
    """Run code in a child with a deadline. It has to succeed."""
    done = python("-c", textwrap.dedent(code), **options)
    assert done.returncode == 0, done.stderr
    return done


def fill(queue, buffer, word, **links):
    commands = queue.begin()
    commands.barrier(timeline.Use.ANY, timeline.Use.TRANSFER_WRITE)
    vk.vkCmdFillBuffer(commands, buffer, 0, buffer.size, word)
    return queue.submit(commands, **links)


def words(buffer, wait=(), queue=None):
    """The distinct 32-bit words in a buffer."""
    with timeline.Staging(queue or buffer.device.graphics, buffer.size) as staging:
        return set(memoryview(staging.download(buffer, wait=wait).result(30)).cast("I"))


def layer_version():
    layers = vk.vkEnumerateInstanceLayerProperties()
    version = next((x.specVersion for x in layers if x.layerName.endswith("validation")), 0)
    return vk.VK_VERSION_MAJOR(version), vk.VK_VERSION_MINOR(version), vk.VK_VERSION_PATCH(version)


def _own_process():
    return Path("/proc/self") if sys.platform == "linux" else pytest.skip("needs /proc")


def descriptors():
    return len(os.listdir(_own_process() / "fd"))


def resident_mib():
    pages = int((_own_process() / "statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20
