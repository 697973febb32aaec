"""The choices that go into making a `VkSwapchainKHR`."""

from __future__ import annotations

from .._basics.arguments import integer
from .._basics.errors import SetupError, UsageValueError
from .._driver.binding import CData, vk
from .._resources.usage_bits import lacking_features
from .._submit.logical import LogicalDevice
from .surface import Size, SurfaceState

PRESENT_MODES = {"immediate": 0, "mailbox": 1, "fifo": 2, "fifo-relaxed": 3}  # VkPresentModeKHR
PresentModes = str | tuple[str, ...]
_YOU_CHOOSE = 2**32 - 1
_USUAL_FORMATS = ("B8G8R8A8_SRGB", "R8G8B8A8_SRGB", "B8G8R8A8_UNORM", "R8G8B8A8_UNORM")


class Settings:
    """What stays the same from one `VkSwapchainKHR` to the next, unless the program changes it."""

    def __init__(
        self,
        logical: LogicalDevice,
        surface: SurfaceState,
        wayland: bool,
        usage: int,
        format: int | None,
        color_space: int | None,
        image_count: int | None,
    ) -> None:
        self._gpu = logical.gpu
        self._table = logical.instance.table
        self._surface = surface.handle
        self._wayland = wayland
        self._count = None if image_count is None else integer("image_count", image_count, 1, 64)
        self.usage = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | integer("usage", usage)
        if missing := self.usage & ~self.capabilities().supportedUsageFlags:
            raise SetupError(f"this surface's images cannot have the usage {missing:#x}")
        self.format, self.color_space = self._choose_format(format, color_space)
        call = "vkGetPhysicalDeviceSurfacePresentModesKHR"
        found = list(self._table.array(call, "VkPresentModeKHR", self._gpu.handle, self._surface))
        self._modes = [name for name, mode in PRESENT_MODES.items() if mode in found]
        self.present_mode = "fifo"

    def choose_mode(self, wanted: PresentModes) -> None:
        """This takes no lock and calls no driver, so another task may be awaiting a frame."""
        names = wanted if isinstance(wanted, (tuple, list)) else (wanted,)
        if not names or not all(isinstance(name, str) and name in PRESENT_MODES for name in names):
            raise UsageValueError(f"present_mode must be one of {', '.join(PRESENT_MODES)}")
        offered = self._modes
        chosen = next((name for name in names if name in offered), None)
        if chosen is None:
            raise SetupError(
                f"this surface has no {' or '.join(names)} present mode: use {' or '.join(offered)}"
            )
        self.present_mode = chosen

    @property
    def paced_by_library(self) -> bool:
        """On Wayland, a FIFO present blocks for as long as the window is out of sight. Mailbox
        does not tear either and never blocks, so it stands in, and the library does the pacing."""
        return self._wayland and self.present_mode.startswith("fifo") and "mailbox" in self._modes

    @property
    def driver_mode(self) -> int:
        return PRESENT_MODES["mailbox" if self.paced_by_library else self.present_mode]

    def _choose_format(self, wanted: int | None, color_space: int | None) -> tuple[int, int]:
        call = "vkGetPhysicalDeviceSurfaceFormatsKHR"
        found = self._table.array(call, "VkSurfaceFormatKHR", self._gpu.handle, self._surface)
        offered = [(each.format, each.colorSpace) for each in found]
        if color_space is not None:
            spaces = sorted({space for _, space in offered})
            if integer("color_space", color_space) not in spaces:
                raise SetupError(
                    f"this surface lacks the colour space {color_space}: it has {spaces}"
                )
            offered = [(format, space) for format, space in offered if space == color_space]
        formats = [format for format, _ in offered]
        if wanted is not None and wanted not in formats:
            raise SetupError(f"this surface lacks the format {wanted}: it has {formats}")
        usual = [getattr(vk, f"VK_FORMAT_{name}") for name in _USUAL_FORMATS]

        def rank(pair: tuple[int, int]) -> tuple[int, int]:
            format, space = pair
            return space, usual.index(format) if format in usual else len(usual)

        lacking = []
        for format, space in sorted(offered, key=rank):
            if wanted in (None, format):
                lacking = lacking_features(self._gpu.format_features(format), self.usage)
                if not lacking:
                    return format, space
        subject = (
            "no format of this surface allows" if wanted is None else f"the format {wanted} forbids"
        )
        raise SetupError(f"{subject} {' and '.join(lacking)}")

    def capabilities(self) -> CData:
        call = "vkGetPhysicalDeviceSurfaceCapabilitiesKHR"
        return self._table.get(call, "VkSurfaceCapabilitiesKHR", self._gpu.handle, self._surface)

    def create_info(self, capabilities: CData, extent: Size, old: CData) -> CData:
        count = max(self._count or capabilities.minImageCount + 1, capabilities.minImageCount)
        alphas = capabilities.supportedCompositeAlpha
        upright = capabilities.supportedTransforms & vk.VK_SURFACE_TRANSFORM_IDENTITY_BIT_KHR
        return vk.VkSwapchainCreateInfoKHR(
            surface=self._surface,
            minImageCount=min(count, capabilities.maxImageCount or count),
            imageFormat=self.format,
            imageColorSpace=self.color_space,
            imageExtent=vk.VkExtent2D(*extent),
            imageArrayLayers=1,
            imageUsage=self.usage,
            preTransform=upright or capabilities.currentTransform,
            compositeAlpha=alphas & -alphas,  # the lowest bit: opaque, where it is offered
            presentMode=self.driver_mode,
            clipped=not self.usage & vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT,  # readers need all pixels
            oldSwapchain=old,
        )


def choose_extent(capabilities: CData, window: Size) -> Size | None:
    """The size for the images, or None while there is nothing to draw on."""
    current = capabilities.currentExtent
    extent = current.width, current.height
    if current.width == _YOU_CHOOSE:
        low, high = capabilities.minImageExtent, capabilities.maxImageExtent
        width, height = window
        extent = min(max(width, low.width), high.width), min(max(height, low.height), high.height)
    return extent if min(*extent, *window) > 0 else None
