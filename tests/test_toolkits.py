"""Surfaces from other toolkits: the programs in the docs, each kind of handle, and bad ones."""

import ctypes
import importlib.util
import os
import re
import signal
import struct
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import vulkan as vk
from compositor import wayland as wayland
from compositor import xdotool
from helpers import ROOT, child_environment, descriptors, eventually, intercepted, run_program
from PIL import ImageGrab
from test_docs import VALIDATED

import timeline
from timeline import SetupError, Surface, UsageTypeError, UsageValueError
from timeline._present import native

pytestmark = [
    pytest.mark.once,
    pytest.mark.window,
    pytest.mark.skipif(sys.platform != "linux", reason="needs X11"),
]

RECIPES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/toolkits.md").read_text(), re.S)
TOOLKITS = ["tkinter", "PySide6", "pygame", "sdl2"]
CLIENT_MESSAGE = 33


def require(toolkit):
    """Without importing it: two toolkits in one process fight over their libraries."""
    if not importlib.util.find_spec("_tkinter" if toolkit == "tkinter" else toolkit):
        pytest.skip(f"{toolkit} is not installed")


def recipe(toolkit):
    require(toolkit)
    return RECIPES[TOOLKITS.index(toolkit)]


@contextmanager
def running(code, **environment):
    """A validated child, which must print no error."""
    with subprocess.Popen(
        [sys.executable, "-c", VALIDATED + code],
        env=child_environment(**environment),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
            lines = process.stderr.read().splitlines()
            assert [line for line in lines if "Using SDL2 binaries" not in line] == []


def expect_blue(process, width, height):
    """Wait until the screen shows a full blue rectangle of this size."""

    def shown():
        assert process.poll() is None
        blue = (np.asarray(ImageGrab.grab(xdisplay=os.environ["DISPLAY"])) == (0, 0, 255)).all(2)
        box = blue.any(axis=0).sum(), blue.any(axis=1).sum()
        return box == (width, height) and blue.sum() == width * height

    eventually(shown, 40)


def press_close_button(window):
    """Xvfb has no window manager, so send the message that one would."""
    x = ctypes.CDLL("libX11.so.6")
    x.XOpenDisplay.restype = ctypes.c_void_p
    display = ctypes.c_void_p(x.XOpenDisplay(None))
    kind, delete = (x.XInternAtom(display, n, 0) for n in (b"WM_PROTOCOLS", b"WM_DELETE_WINDOW"))
    event = struct.pack("iLiPLLil", CLIENT_MESSAGE, 0, 1, 0, window, kind, 32, delete)
    x.XSendEvent(display, ctypes.c_ulong(window), 0, ctypes.c_long(0), event.ljust(192, b"\0"))
    x.XCloseDisplay(display)


def test_every_recipe_is_run():
    assert all(name in code for name, code in zip(TOOLKITS, RECIPES, strict=True))


@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_a_recipe_draws_follows_resizes_and_closes(display, toolkit):
    resize_and_close(recipe(toolkit))


def test_the_program_with_a_render_pass_follows_resizes(display):
    _, code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/migrating.md").read_text(), re.S)
    start, rest = code.split("for _ in range(120):")
    resize_and_close(f"{start}while not glfw.window_should_close(window):{rest}")


def resize_and_close(code):
    with running(code) as process:
        expect_blue(process, 320, 200)
        window = int(xdotool("search", "--onlyvisible", "--class", "."))
        for size in ((500, 333), (150, 90)):
            xdotool("windowsize", window, *size)
            expect_blue(process, *size)
        press_close_button(window)
        assert process.wait(30) == 0


@pytest.mark.parametrize("toolkit", ["PySide6", "sdl2"])
def test_a_recipe_on_wayland(wayland, toolkit):
    with running(recipe(toolkit), **wayland.environment) as process:
        expect_blue(process, 320, 200)


DRAW = re.search(r"def draw.*?\n\n", RECIPES[0], re.S)[0]
FROM_GLFW = "timeline.Surface.from_glfw(instance, window)"
FROM_NATIVE = """timeline.Surface.from_native(
    instance, "wayland", glfw.get_wayland_window(window),
    lambda: glfw.get_framebuffer_size(window), display=glfw.get_wayland_display(),
)"""


def blue_window(surface):
    return f"""{DRAW}
options = dict(usage=vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT)
with (
    timeline.Instance(validation=True) as instance,
    {surface} as surface,
    timeline.Device(surface=surface) as device,
    timeline.Swapchain(device, surface, **options) as swapchain,
):
    while handle_events():
        draw(swapchain)
"""


@pytest.mark.parametrize("surface", [FROM_GLFW, FROM_NATIVE], ids=["glfw", "native"])
def test_a_wayland_window_is_resized(wayland, surface):
    with wayland.run(blue_window(surface)) as program:
        assert program.ask("surface.wayland, surface.refresh_rate") == (True, 60)
        expect_blue(program.process, 320, 200)
        program.ask("glfw.set_window_size(window, 150, 90)")
        expect_blue(program.process, 150, 90)
        assert program.close() == 0


def test_a_wayland_window_is_hidden_and_shown(wayland):
    with wayland.run(blue_window(FROM_GLFW)) as program:
        expect_blue(program.process, 320, 200)
        program.hide()
        expect_blue(program.process, 0, 0)
        program.show()
        expect_blue(program.process, 320, 200)
        assert program.close() == 0


def test_a_wayland_window_is_minimised_and_restored(wayland):
    with wayland.run(blue_window(FROM_GLFW)) as program:
        expect_blue(program.process, 320, 200)
        program.minimise()
        expect_blue(program.process, 0, 0)
        program.restore()
        expect_blue(program.process, 320, 200)
        assert program.interrupt() == -signal.SIGINT


def test_swapped_wayland_handles(wayland):
    code = """
        import pytest
        display, native = glfw.get_wayland_display(), glfw.get_wayland_window(window)
        refused = pytest.raises(timeline.UsageValueError, match="a wl_surface, not a wl_display")
        with timeline.Instance() as i, refused:
            timeline.Surface.from_native(i, "wayland", display, lambda: (1, 1), display=native)
    """
    with wayland.run(code) as program:
        assert program.close() == 0


def test_pygames_capsule(display):
    require("pygame")
    code = """
import pygame
pygame.display.set_mode((64, 48))
info, size = pygame.display.get_wm_info(), pygame.display.get_window_size
with (
    timeline.Instance() as i,
    timeline.Surface.from_native(i, "x11", info["window"], size, display=info["display"]) as s,
    timeline.Device(surface=s) as device,
    timeline.Swapchain(device, s) as swapchain,
    swapchain.frame() as frame,
):
    assert frame.extent == (64, 48)
"""
    assert not run_program(VALIDATED + code).stderr


def size():
    return 64, 48


def presented_extent(surface):
    with timeline.Device(surface=surface) as device, timeline.Swapchain(device, surface) as chain:
        with chain.frame() as frame:
            return frame.extent


FORMS = {
    "int": int,
    "numpy": np.uint64,
    "c_void_p": ctypes.c_void_p,
    "c_uint64": ctypes.c_uint64,
    "ctypes pointer": lambda number: ctypes.cast(number, ctypes.POINTER(ctypes.c_char)),
    "cffi": lambda number: vk.ffi.cast("VkSurfaceKHR", number),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_x11_handles_in_each_form(instance, glfw, window, form):
    handle, display = form(glfw.get_x11_window(window)), form(glfw.get_x11_display())
    with Surface.from_native(instance, "x11", handle, size, display=display) as surface:
        assert presented_extent(surface) == (64, 48) and not surface.wayland


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("owned", [True, False])
def test_a_toolkits_own_surface_is_destroyed_once(instance, window, form, owned):
    raw, destroyed = native.from_glfw(instance.handle, window).handle, []
    number = int(vk.ffi.cast("uintptr_t", raw))
    with intercepted(instance, "vkDestroySurfaceKHR", lambda _, *call: destroyed.append(call[1])):
        with Surface(instance, form(number), size, owned=owned) as surface:
            assert presented_extent(surface) == (64, 48)
    Surface(instance, raw, size).destroy()
    assert destroyed == [raw] * owned


def test_our_own_x_connection_is_closed(instance, glfw, window):
    before = descriptors()
    with Surface.from_native(instance, "x11", glfw.get_x11_window(window), size):
        assert descriptors() == before + 1
    with pytest.raises(UsageValueError, match="has no window 0x1234567"):
        Surface.from_native(instance, "x11", 0x1234567, size)
    assert descriptors() == before


def test_a_wrong_window_leaves_the_toolkits_connection_usable(instance, glfw, window):
    with pytest.raises(UsageValueError, match="has no window"):
        Surface.from_native(instance, "x11", 0x1234567, size, display=glfw.get_x11_display())
    glfw.poll_events()
    assert glfw.get_framebuffer_size(window) == (64, 48)


def test_no_x_server(instance, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(SetupError, match="cannot reach the X server"):
        Surface.from_native(instance, "x11", 5, size)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"instance": None}, UsageTypeError, "an Instance"),
        ({"system": b"x11"}, UsageTypeError, "such as 'x11'"),
        ({"system": "offscreen"}, UsageValueError, "one of x11"),
        ({"system": "cocoa"}, UsageValueError, "CAMetalLayer"),
        ({"window": None}, UsageTypeError, "must be a handle"),
        ({"window": "0x400001"}, UsageTypeError, "must be a handle"),
        ({"window": 5.0}, UsageTypeError, "must be a handle"),
        ({"window": True}, UsageTypeError, "not bool"),
        ({"window": 0}, UsageValueError, "is null"),
        ({"window": ctypes.c_void_p()}, UsageValueError, "is null"),
        ({"window": -1}, UsageValueError, "between"),
        ({"window": 2**32}, UsageValueError, "an X11 window"),
        ({"display": ":0"}, UsageTypeError, "display must be a handle"),
        ({"display": 1}, UsageValueError, "must be a pointer"),
        ({"size": (64, 48)}, UsageTypeError, "a function"),
        ({"size": lambda: 64}, UsageTypeError, "result of size"),
        ({"size": lambda: (64.0, 48.0)}, UsageTypeError, "the width"),
        ({"refresh_rate": "60"}, UsageTypeError, "Hz"),
        ({"refresh_rate": -1}, UsageValueError, "negative"),
        ({"refresh_rate": float("nan")}, UsageValueError, "finite"),
        ({"name": 5}, UsageTypeError, "a string"),
        ({"system": "wayland"}, UsageValueError, "wl_display"),
        ({"system": "wayland", "display": 2**20}, UsageValueError, "must be a pointer"),
        ({"system": "win32", "display": 2**20}, UsageValueError, "only for X11 and Wayland"),
        ({"system": "win32"}, SetupError, "VK_KHR_win32_surface"),
        ({"system": "metal", "window": 2**20}, SetupError, "VK_EXT_metal_surface"),
    ],
)
def test_bad_native_arguments(display, instance, changes, error, words):
    arguments = {"instance": instance, "system": "x11", "window": 5, "size": size}
    with pytest.raises(error, match=words):
        Surface.from_native(**arguments | changes)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"handle": ctypes.c_uint64()}, UsageValueError, "is null"),
        ({"handle": ctypes.pointer(ctypes.c_uint64(5))}, UsageTypeError, "no pointer to it"),
        ({"handle": vk.ffi.cast("VkImage", 5)}, UsageTypeError, "a VkSurfaceKHR"),
        ({"wayland": "x11"}, UsageTypeError, "True, False or None"),
    ],
)
def test_bad_surface_arguments(instance, changes, error, words):
    with pytest.raises(error, match=words):
        Surface(instance, **{"handle": 5, "size": size} | changes)


def test_what_a_surface_knows_of_its_display(instance, surface, monkeypatch):
    def borrowed(**options):
        with Surface(instance, surface.handle, size, owned=False, **options) as other:
            return other.wayland, other.refresh_rate

    assert not surface.wayland
    assert borrowed(refresh_rate=0) == (False, 60)
    monkeypatch.setenv("WAYLAND_DISPLAY", "wayland-0")
    assert borrowed(refresh_rate=143.9) == (True, 143.9)
    assert borrowed(wayland=False) == (False, 60)
    monkeypatch.delenv("WAYLAND_DISPLAY")
    monkeypatch.setenv("XDG_SESSION_TYPE", "wayland")
    assert borrowed() == (True, 60)


@pytest.mark.parametrize(("rates", "expected"), [([], 60), ([0], 60), ([30], 30), ([60, 144], 144)])
def test_glfw_gives_the_fastest_monitor(instance, glfw, window, monkeypatch, rates, expected):
    monkeypatch.setattr(glfw, "get_monitors", lambda: rates)
    monkeypatch.setattr(glfw, "get_video_mode", lambda rate: SimpleNamespace(refresh_rate=rate))
    with Surface.from_glfw(instance, window) as surface:
        assert surface.refresh_rate == expected


def test_what_a_metal_driver_is_given_and_its_failure(instance, monkeypatch):
    seen = []

    @vk.ffi.callback("VkResult(VkInstance, char*, void*, void*)")
    def create(instance, info, allocator, surface):
        seen.extend(struct.unpack("iPIP", vk.ffi.unpack(info, 32)))
        return vk.VK_ERROR_OUT_OF_HOST_MEMORY

    calls = {b"vkCreateMetalSurfaceEXT": create}
    monkeypatch.setattr(vk, "lib", SimpleNamespace(vkGetInstanceProcAddr=lambda _, n: calls[n]))
    with pytest.raises(timeline.OutOfMemoryError, match="vkCreateMetalSurfaceEXT"):
        Surface.from_native(instance, "metal", 2**40, size)
    assert seen == [vk.VK_STRUCTURE_TYPE_METAL_SURFACE_CREATE_INFO_EXT, 0, 0, 2**40]
