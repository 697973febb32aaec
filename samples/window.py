"""The window of the samples that draw: its flags, its events, and pictures of what it shows."""

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import glfw
import PIL.Image
import program
from program import vk

import timeline

CHANNELS = {
    vk.VK_FORMAT_B8G8R8A8_SRGB: "BGRX",
    vk.VK_FORMAT_B8G8R8A8_UNORM: "BGRX",
    vk.VK_FORMAT_R8G8B8A8_SRGB: "RGBX",
    vk.VK_FORMAT_R8G8B8A8_UNORM: "RGBX",
}


class Window:
    """A resizable GLFW window, which Esc closes. It lasts until `stack` is closed."""

    def __init__(self, size: tuple[int, int], stack: ExitStack) -> None:
        stack.enter_context(glfw_running())
        glfw.window_hint(glfw.CLIENT_API, glfw.NO_API)
        self.handle = glfw.create_window(*size, "timeline", None, None)
        glfw.set_key_callback(self.handle, on_key)
        self.closing = False
        self.frames = 0
        self._start = time.perf_counter()
        self._titled_at, self._titled_frames = 0.0, 0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def handle_events(self) -> None:
        glfw.poll_events()
        self.closing = bool(glfw.window_should_close(self.handle))

    def count_frame(self, swapchain: timeline.Swapchain) -> None:
        """It also keeps the frame rate in the title."""
        self.frames += 1
        if (elapsed := self.seconds - self._titled_at) > 0.5:
            rate = (self.frames - self._titled_frames) / elapsed
            glfw.set_window_title(self.handle, f"timeline: {rate:.0f} fps, {describe(swapchain)}")
            self._titled_at, self._titled_frames = self.seconds, self.frames


@contextmanager
def glfw_running() -> Iterator[None]:
    glfw.ERROR_REPORTING = "raise"
    try:
        glfw.init()
    except glfw.GLFWError as error:
        raise timeline.SetupError(f"no display: use a desktop, or xvfb-run. {error}") from None
    try:
        yield
    except glfw.GLFWError as error:
        raise OSError(error) from None
    finally:
        glfw.terminate()


def on_key(handle: Any, key: int, *_: int) -> None:
    if key == glfw.KEY_ESCAPE:
        glfw.set_window_should_close(handle, True)


def describe(swapchain: timeline.Swapchain) -> str:
    images, in_flight = len(swapchain.swapchain_frames), len(swapchain.device_frames)
    return f"{images} swapchain images, {in_flight} frames in flight"


def picture(pixels: bytearray, extent: tuple[int, int], image_format: int) -> PIL.Image.Image:
    """From the result of a frame's download."""
    if image_format not in CHANNELS:
        raise timeline.SetupError("a picture needs a window with 8 bits for each colour")
    return PIL.Image.frombytes("RGB", extent, bytes(pixels), "raw", CHANNELS[image_format])


def flags(description: str) -> program.Flags:
    parser = program.Flags(f"{description} Esc closes the window.")
    add = parser.add_argument
    add("--frames", type=program.count, metavar="N", help="stop after N frames")
    add("--frames-in-flight", type=program.count, default=2, metavar="K", help="default: 2")
    add("--present-mode", choices=["fifo", "fifo-relaxed", "mailbox", "immediate"], default="fifo")
    add("--size", type=size, default=(800, 600), metavar="WxH", help="default: 800x600")
    return parser


def size(text: str) -> tuple[int, ...]:
    sides = text.lower().split("x")
    if len(sides) != 2 or not all(side.isdecimal() and 0 < int(side) <= 16384 for side in sides):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 800x600, each up to 16384")
    return tuple(map(int, sides))
