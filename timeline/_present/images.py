"""One `VkSwapchainKHR` with its images, and the choices that go into making it."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from .._device.device import Device
from .._driver.arguments import integer
from .._driver.binding import NULL, vk
from .._driver.errors import SetupError, UsageValueError
from .._sync.binary import BinarySemaphore
from .._sync.point import TimelinePoint
from .surface import Size, Surface

PRESENT_MODES = {"immediate": 0, "mailbox": 1, "fifo": 2, "fifo-relaxed": 3}
_YOU_CHOOSE = 2**32 - 1


@dataclass(eq=False)
class SwapchainFrame:
    """One for each swapchain image, indexed by what acquire returns. The driver says how many.

    No point can tell when a present has finished waiting on `render_finished`. Getting the same
    image back from acquire does, and that is why the semaphore belongs to the image.
    """

    index: int
    image: Any
    view: Any
    render_finished: BinarySemaphore
    _presented: bool = False


class Settings:
    """What stays the same from one `VkSwapchainKHR` to the next."""

    def __init__(
        self, device: Device, surface: Surface, present_mode: str, usage: int, format: int | None
    ) -> None:
        self.device, self.surface = device, surface
        self._subject = (device.physical_device, surface.handle)
        self.present_mode = self._choose_mode(present_mode)
        self.format, self.color_space = self._choose_format(format)
        self.usage = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | integer("usage", usage)
        if missing := self.usage & ~self.capabilities().supportedUsageFlags:
            raise SetupError(f"this surface's images cannot have the usage {missing:#x}")

    def _choose_mode(self, name: str) -> int:
        if not isinstance(name, str) or name not in PRESENT_MODES:
            raise UsageValueError(f"present_mode must be one of {', '.join(PRESENT_MODES)}")
        offered = self.device.instance._table.array(
            "vkGetPhysicalDeviceSurfacePresentModesKHR", "VkPresentModeKHR", *self._subject
        )
        names = [name for name, mode in PRESENT_MODES.items() if mode in list(offered)]
        if name not in names:
            raise SetupError(f"this surface has no {name} present mode: use {' or '.join(names)}")
        return PRESENT_MODES[name]

    def _choose_format(self, wanted: int | None) -> tuple[int, int]:
        found = self.device.instance._table.array(
            "vkGetPhysicalDeviceSurfaceFormatsKHR", "VkSurfaceFormatKHR", *self._subject
        )
        offered = sorted(((f.format, f.colorSpace) for f in found), key=lambda pair: pair[1])
        usual = (vk.VK_FORMAT_B8G8R8A8_SRGB, vk.VK_FORMAT_R8G8B8A8_SRGB, offered[0][0])
        for format in usual if wanted is None else (wanted,):
            for pair in offered:
                if pair[0] == format:
                    return pair
        raise SetupError(
            f"this surface lacks the format {wanted}: it has {[f for f, _ in offered]}"
        )

    def capabilities(self) -> Any:
        return self.device.instance._table.get(
            "vkGetPhysicalDeviceSurfaceCapabilitiesKHR", "VkSurfaceCapabilitiesKHR", *self._subject
        )

    def create_info(self, capabilities: Any, extent: Size, old: Any) -> Any:
        count = capabilities.minImageCount + 1
        alphas = capabilities.supportedCompositeAlpha
        upright = capabilities.supportedTransforms & vk.VK_SURFACE_TRANSFORM_IDENTITY_BIT_KHR
        return vk.VkSwapchainCreateInfoKHR(
            surface=self.surface.handle,
            minImageCount=min(count, capabilities.maxImageCount or count),
            imageFormat=self.format,
            imageColorSpace=self.color_space,
            imageExtent=vk.VkExtent2D(*extent),
            imageArrayLayers=1,
            imageUsage=self.usage,
            preTransform=upright or capabilities.currentTransform,
            compositeAlpha=alphas & -alphas,  # the lowest bit: opaque, where it is offered
            presentMode=self.present_mode,
            clipped=not self.usage & vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT,  # readers need all pixels
            oldSwapchain=old,
        )


def choose_extent(capabilities: Any, window: Size) -> Size | None:
    """The size for the images, or None while there is nothing to draw on."""
    current, low, high = (
        capabilities.currentExtent,
        capabilities.minImageExtent,
        capabilities.maxImageExtent,
    )
    extent = current.width, current.height
    if current.width == _YOU_CHOOSE:
        extent = (
            min(max(window[0], low.width), high.width),
            min(max(window[1], low.height), high.height),
        )
    return extent if min(*extent, *window) > 0 else None


class Images:
    """A `VkSwapchainKHR` and its `SwapchainFrame`s."""

    def __init__(self, settings: Settings, capabilities: Any, extent: Size, old: Any) -> None:
        self._table = table = settings.device._context.table
        info = settings.create_info(capabilities, extent, old)
        self.handle = table.create("vkCreateSwapchainKHR", "VkSwapchainKHR", info)
        self.extent, self.usage = extent, settings.usage
        self.follow_window = capabilities.currentExtent.width != _YOU_CHOOSE
        self.frames: tuple[SwapchainFrame, ...] = ()
        self.free_after: TimelinePoint | None = None  # known some frames after it is retired
        with ExitStack() as on_failure:
            on_failure.callback(self.free)
            for image in table.array(
                "vkGetSwapchainImagesKHR", "VkImage", table.handle, self.handle
            ):
                self._add_frame(settings, image)
            on_failure.pop_all()

    def _add_frame(self, settings: Settings, image: Any) -> None:
        index = len(self.frames)
        semaphore = BinarySemaphore(settings.device, name=f"render finished {index}")
        frame = SwapchainFrame(index, image, NULL, semaphore._make_internal())
        self.frames += (frame,)
        info = vk.VkImageViewCreateInfo(
            image=image,
            viewType=vk.VK_IMAGE_VIEW_TYPE_2D,
            format=settings.format,
            subresourceRange=vk.VkImageSubresourceRange(vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1),
        )
        frame.view = self._table.create("vkCreateImageView", "VkImageView", info)

    def free(self) -> None:
        """Only once no work and no present uses the images."""
        table = self._table
        frames, self.frames = self.frames, ()
        handle, self.handle = self.handle, NULL
        for frame in frames:
            table.vkDestroyImageView(table.handle, frame.view, NULL)
        table.vkDestroySwapchainKHR(table.handle, handle, NULL)
        for frame in frames:
            frame.render_finished.destroy()
