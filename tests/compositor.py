"""Weston in a window of the tests' X server, and glfw programs on it that a test can minimise.

A test module imports the `wayland` fixture. Programs run in children, since glfw picks its window
system once in a process, and since a present to a window that nobody sees may never return.
"""

import ast
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import child_environment, eventually

import timeline

PATIENCE = 30  # seconds

# What each program starts with. It loops on `while handle_events():`, which also obeys the test.
PROLOGUE = """
import os, select, signal, sys, glfw, timeline, vulkan as vk
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
sys.excepthook = lambda kind, *rest: kind is KeyboardInterrupt or sys.__excepthook__(kind, *rest)
assert glfw.init()
glfw.window_hint(glfw.CLIENT_API, glfw.NO_API)
glfw.window_hint(glfw.DECORATED, False)
window = glfw.create_window(320, 200, "", None, None)

def handle_events():
    glfw.poll_events()
    if select.select([0], [], [], 0)[0]:
        if not (expression := os.read(0, 4096)):
            return False
        print(repr(eval(expression)), flush=True)
    return True
"""


class Program:
    """A child with a glfw `window` of 320 by 200 pixels."""

    def __init__(self, process):
        self.process = process

    def ask(self, expression):
        """The literal value of `expression` in the child. Fails if that handles no events."""
        self.process.stdin.write(f"{expression}\n".encode())
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], "the program is stuck"
        answer = self.process.stdout.readline()
        assert answer, "the program has ended"
        return ast.literal_eval(answer.decode())

    def minimise(self):
        """Wayland does not tell a program of this: the compositor just stops asking for frames."""
        self.ask("glfw.iconify_window(window)")

    def restore(self):
        """A program cannot undo `minimise`, so press Super+Tab as its user would."""
        weston = xdotool("search", "--onlyvisible", "--class", "weston").strip()
        xdotool("windowfocus", "--sync", weston, "key", "super+Tab")

    def hide(self):
        self.ask("glfw.hide_window(window)")

    def show(self):
        self.ask("glfw.show_window(window)")

    def interrupt(self):
        """Ctrl-C. Returns the exit status, which is `-SIGINT` if the program lets it through."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE)

    def close(self):
        """Make `handle_events` return False. Returns the exit status."""
        self.process.stdin.close()
        return self.process.wait(PATIENCE)


class Compositor:
    """`environment` holds the changes that put a child's windows on this compositor."""

    def __init__(self, socket):
        self.environment = {
            "DISPLAY": None,
            "WAYLAND_DISPLAY": socket.name,
            "XDG_RUNTIME_DIR": str(socket.parent),
            "XDG_SESSION_TYPE": "wayland",  # the glfw package picks its library by this
        }

    @contextmanager
    def run(self, code):
        """Start `code` after `PROLOGUE`. It must print nothing, and is killed at the end."""
        command = [sys.executable, "-c", PROLOGUE + textwrap.dedent(code)]
        environment = child_environment(**self.environment)
        with tempfile.TemporaryFile("w+") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            with subprocess.Popen(command, env=environment, bufsize=0, **pipes) as process:
                try:
                    yield Program(process)
                finally:
                    process.kill()
                    errors.seek(0)
                    assert not (printed := errors.read()), printed


def xdotool(*arguments):
    command = ["xdotool", *map(str, arguments)]
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


@pytest.fixture
def wayland(display):
    """A `Compositor`, whose picture shows on `display`. Headless Weston would crash glfw."""
    _skip_without_wayland()
    with tempfile.TemporaryDirectory() as folder:  # not tmp_path: a socket's path must be short
        socket, log, settings = (Path(folder, name) for name in ("wayland", "log", "weston.ini"))
        settings.write_text("[shell]\nstartup-animation=none\npanel-position=none\n")
        command = ["weston", "--backend=x11-backend.so", "--use-pixman", "--idle-time=0"]
        command += [f"--socket={socket.name}", f"--log={log}", f"--config={settings}"]
        environment = os.environ | {"XDG_RUNTIME_DIR": folder}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                eventually(lambda: socket.exists() or server.poll() is not None, PATIENCE)
                assert server.poll() is None, log.read_text()
                yield Compositor(socket)
            finally:
                server.terminate()


def _skip_without_wayland():
    if not shutil.which("weston"):
        pytest.skip("weston is not installed")
    with timeline.Instance() as instance:
        if "VK_KHR_wayland_surface" not in instance.extensions:
            pytest.skip("the driver has no Wayland surfaces")
