"""One `VkSwapchainKHR` with its images."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from .._device.device import Device
from .._driver.binding import NULL, CData
from .._lifetime import inner_of
from .._resources import usage_bits
from .._resources.image import Image, adopted
from .._resources.image_state import ImageState
from .._resources.shape import checked_shape
from .._submit.logical import logical_device_of
from .._sync.binary import Binary, BinarySemaphore
from .._sync.counter import Moment
from .._tracking.plan import Reserved
from .settings import Settings
from .surface import Size

_ITS_FRAME = Reserved(
    "a frame's commands have to wait for its image: use frame.submit(). "
    "Only its own frame may use {}"
)


@dataclass(eq=False)
class SwapchainFrame:
    """One for each swapchain image, indexed by what acquire returns. The driver says how many.

    `image` and `view` are raw handles. No point can tell when a present has finished waiting on
    `render_finished`. Getting the same image back from acquire does, and that is why the semaphore
    belongs to the image.
    """

    index: int
    image: CData
    view: CData
    render_finished: BinarySemaphore


class SwapchainImage(ImageState):
    """The program may use the image only from its acquire to its present."""

    def why_not(self, missing: int) -> str:
        bit = usage_bits.bit_for(missing)
        return f"that needs Swapchain(usage={bit.value:#x})" if bit else "no swapchain image can"


def own_semaphore(device: Device, name: str) -> BinarySemaphore:
    semaphore = BinarySemaphore(device, name=name)
    binary_of(semaphore).make_internal()
    return semaphore


def binary_of(semaphore: BinarySemaphore) -> Binary:
    return inner_of(semaphore, Binary, "a frame's semaphore", "a BinarySemaphore")


def state_of(image: Image) -> SwapchainImage:
    return inner_of(image, SwapchainImage, "a frame's image", "an Image")


class Images:
    """A `VkSwapchainKHR`, its `SwapchainFrame`s, and what waits for their end."""

    def __init__(
        self, device: Device, settings: Settings, capabilities: CData, extent: Size, old: CData
    ) -> None:
        self._logical = logical_device_of(device)
        self._table = table = self._logical.table
        info = settings.create_info(capabilities, extent, old)
        self.handle = table.create("vkCreateSwapchainKHR", "VkSwapchainKHR", info)
        self.extent = extent
        self.mode: int = info.presentMode
        self.frames: tuple[SwapchainFrame, ...] = ()
        self.images: list[Image] = []
        self.drawn_on = False  # whether any frame on them has been submitted
        self.free_after: Moment | None = None  # known some frames after it is retired
        self._presented: set[int] = set()
        self._callbacks: list[Callable[[], object]] = []
        with ExitStack() as on_failure:
            on_failure.callback(self.free)
            if self._logical.gpu.is_cpu:
                # SwiftShader only queues its requests to share the images with the X server. If
                # they are freed before a round trip, the X error ends the process.
                settings.capabilities()
            for raw in table.array("vkGetSwapchainImagesKHR", "VkImage", table.handle, self.handle):
                self._add_frame(device, settings, raw)
            on_failure.pop_all()

    def _add_frame(self, device: Device, settings: Settings, raw: CData) -> None:
        index, shape = len(self.frames), checked_shape(self.extent, settings.format, 1, 1, 1, False)
        image = adopted(device, f"swapchain {index}", SwapchainImage, shape, settings.usage, raw)
        state_of(image).make_internal()
        state_of(image).holder = _ITS_FRAME
        self.images.append(image)
        view = image.view
        finished = own_semaphore(device, f"render finished {index}")
        self.frames += (SwapchainFrame(index, raw, view, finished),)

    def note_submit(self) -> None:
        self.drawn_on = True

    def note_present(self, index: int) -> bool:
        """Says whether the image has been presented before."""
        again = index in self._presented
        self._presented.add(index)
        return again

    def retire(self, callbacks: list[Callable[[], object]]) -> None:
        self._callbacks = callbacks

    def allow_free_after(self, moment: Moment) -> None:
        self.free_after = self.free_after or moment

    def free(self) -> None:
        """Only once no work and no present uses the images. Twice is harmless."""
        for image in self.images:  # they stay listed, for a frame that another thread is beginning
            state_of(image).destroy()
        if self.handle:
            self._table.vkDestroySwapchainKHR(self._table.handle, self.handle, NULL)
            self.handle = NULL
        for frame in self.frames:
            binary_of(frame.render_finished).destroy()
        while self._callbacks:
            self._logical.callbacks.add((), self._callbacks.pop(0))
