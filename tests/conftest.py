"""Every test runs on the real driver under the validation layer, and any message fails it."""

import faulthandler
import logging
import os
import signal
import subprocess
import sys

import kept_shaders
import pytest
import three_queues
from helpers import ROOT, destroy_with_children
from sleepers import Sleepers

import timeline

IN_CHILD = "TIMELINE_TEST_IN_CHILD"


def pytest_addoption(parser):
    parser.addoption("--full-scale", action="store_true", help="a million submits, and so on")
    parser.addoption(
        "--queues", choices=["3"], help="run on lavapipe with three queue families (needs gcc)"
    )
    parser.addoption(
        "--without", action="append", default=[], metavar="MARKER", help="as -m, and on top of it"
    )
    parser.addoption("--only", metavar="MARKER", help="as -m, and on top of it")


def pytest_configure(config):
    kept_shaders.install()
    # Or each child process would compile the library anew, which takes longer than its test.
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(ROOT / "build" / "bytecode"))
    if config.getoption("--queues"):
        three_queues.install()


@pytest.fixture
def scale(request):
    """Picks the size for everyday runs, or the full one."""
    return lambda quick, full: full if request.config.getoption("--full-scale") else quick


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "two_queues" in item.fixturenames:
            item.add_marker("queues")
    without, only = config.getoption("--without"), config.getoption("--only")
    left_out = {item for item in items if any(map(item.get_closest_marker, without))}
    left_out |= {item for item in items if only and not item.get_closest_marker(only)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
    for item in items:
        if item.get_closest_marker("isolated") and IN_CHILD not in os.environ:
            item.fixturenames = []
            item.runtest = lambda item=item: run_in_child(item)


def run_in_child(item):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", item.nodeid]
    full = item.config.getoption("--full-scale")
    command += ["--full-scale"] * full
    environment = os.environ | {IN_CHILD: "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    limit = 600 if full else 300
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, timeout=limit)
    output = (done.stdout + done.stderr).decode()
    if done.returncode:
        pytest.fail(output, pytrace=False)
    if "1 skipped" in output:
        pytest.skip(output.split("SKIPPED")[1].splitlines()[0].split(": ", 1)[1])


@pytest.fixture(autouse=True)
def messages(request):
    """The validation layer's. A test that expects some clears the list."""
    seen = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: seen.append(record.getMessage())
    logger = logging.getLogger("timeline.validation")
    logger.addHandler(handler)
    faulthandler.dump_traceback_later(600, exit=True, file=sys.__stderr__)
    yield seen
    faulthandler.cancel_dump_traceback_later()
    logger.removeHandler(handler)
    assert not seen, "\n".join(seen[:3])


@pytest.fixture
def ctrl_c():
    """Presses it. A job that a script starts in the background inherits SIGINT as ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def sleepers(monkeypatch):
    return Sleepers(monkeypatch)


@pytest.fixture(scope="session")
def instance():
    with timeline.Instance(validation=True) as instance:
        yield instance


@pytest.fixture
def new_device(instance, messages):
    """Makes devices, and at the end destroys them with whatever the test has left on them."""
    devices = []

    def make(validated=True, **options):
        devices.append(timeline.Device(instance if validated else None, **options))
        return devices[-1]

    yield make
    for device in devices:
        destroy_with_children(device)


@pytest.fixture
def device(new_device):
    return new_device()


@pytest.fixture
def queue(device):
    return device.graphics


@pytest.fixture
def gate(device):
    """A timeline at 0, for holding work back."""
    return timeline.TimelineSemaphore(device, name="gate")


@pytest.fixture
def staged(monkeypatch):
    """As on a GPU whose memory the host cannot map: `Staging` makes a submit for each transfer."""
    monkeypatch.setattr(timeline._resources.direct, "write", lambda *_: False)


@pytest.fixture
def kept_command_pools(monkeypatch):
    """Layer 1.4.341 may look at a gated command buffer after that has run and gone."""
    monkeypatch.setattr(timeline._submit.pool.CommandPool, "destroy", lambda *_: None)


@pytest.fixture(params=["direct", "staged"])
def either_path(request):
    if request.param == "staged":
        request.getfixturevalue("staged")


@pytest.fixture
def two_queues(device):
    if len(device.queues) < 2:
        assert not three_queues.in_use(), "the loader did not pick the driver with three queues"
        pytest.skip(f"{device.gpu_name} has one queue")
    return device.queues[0], device.queues[-1]


@pytest.fixture
def exporting_device(device):
    try:
        timeline.TimelineSemaphore(device, exportable=True).destroy()
    except timeline.SetupError:
        pytest.skip(f"{device.gpu_name} cannot export timelines")
    return device


@pytest.fixture
def torch(exporting_device):
    pytest.importorskip("cuda.bindings")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA device")
    return torch


@pytest.fixture(scope="session")
def display():
    """An X server of our own, so that no test touches the user's desktop."""
    command = [
        "Xvfb",
        "-displayfd",
        "1",
        "-screen",
        "0",
        "1280x1024x24",
        "-nolisten",
        "tcp",
        "-noreset",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DISPLAY", f":{int(server.stdout.readline())}")
            patch.delenv("WAYLAND_DISPLAY", raising=False)
            patch.setenv("XDG_SESSION_TYPE", "x11")
            yield
        server.terminate()


@pytest.fixture(scope="session")
def glfw(display):
    import glfw

    assert glfw.init()
    glfw.window_hint(glfw.CLIENT_API, glfw.NO_API)
    yield glfw
    glfw.terminate()


@pytest.fixture
def window(glfw):
    window = glfw.create_window(64, 48, "test", None, None)
    yield window
    glfw.destroy_window(window)


@pytest.fixture
def surface(instance, window, messages):
    surface = timeline.Surface.from_glfw(instance, window)
    yield surface
    destroy_with_children(surface)


@pytest.fixture
def screen(surface, new_device):
    """A device that can present to `surface`."""
    return new_device(surface=surface)
