"""A Wayland compositor in a window of the tests' X server."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import eventually

import timeline


@contextmanager
def weston():
    """Gives the changes to a child's environment that put its windows on Wayland.

    Needs the `display` fixture, and skips the test if the driver has no Wayland surfaces. What the
    child presents shows on that X server. Headless Weston has no seat, which crashes glfw.
    """
    with timeline.Instance() as instance:
        if "VK_KHR_wayland_surface" not in instance.extensions:
            pytest.skip("the driver has no Wayland surfaces")
    with tempfile.TemporaryDirectory() as folder:  # not tmp_path: a socket's path must be short
        socket, log, settings = (Path(folder, name) for name in ("wayland", "log", "weston.ini"))
        settings.write_text("[shell]\nstartup-animation=none\npanel-position=none\n")
        command = ["weston", "--backend=x11-backend.so", "--use-pixman", "--idle-time=0"]
        command += [f"--socket={socket.name}", f"--log={log}", f"--config={settings}"]
        environment = os.environ | {"XDG_RUNTIME_DIR": folder}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                eventually(lambda: socket.exists() or server.poll() is not None, 30)
                assert server.poll() is None, log.read_text()
                yield {
                    "DISPLAY": None,
                    "WAYLAND_DISPLAY": socket.name,
                    "XDG_RUNTIME_DIR": folder,
                    "XDG_SESSION_TYPE": "wayland",  # the glfw package picks its library by this
                }
            finally:
                server.terminate()
