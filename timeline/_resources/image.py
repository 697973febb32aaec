"""Images, as the program sees them."""

from __future__ import annotations

from collections.abc import Callable

from .._basics.arguments import integer
from .._basics.errors import SetupError, UsageValueError
from .._driver.binding import CData, checked_handle, ffi, vk
from .._lifetime import Object
from .._memory.handles import Handles
from .._submit.barriers import subresources_of
from .._submit.logical import LogicalDevice, logical_device_of
from .._submit.submitter import Submitter
from .._sync.logical import Device
from .._tracking.tracked import UNDEFINED
from . import usage_bits
from .image_state import ImageState
from .ownership import ownership_of
from .parts import ImagePart
from .resource import ResourceObject
from .shape import Shape, checked_shape


class Image(ResourceObject[ImageState]):
    """An image that knows the layout of each level and layer. All queues may use it. Thread-safe.

    `extent` is `(width, height)` or `(width, height, depth)`, and `format` a `VK_FORMAT_*`. It
    serves for transfers and sampling where the format allows; `usage` adds `VK_IMAGE_USAGE_*` bits.
    With `cube`, its layers are the faces of one or more cubes. `zeroed` is as for `Buffer`.

    Raises `UsageValueError` for a shape that no image has, and `SetupError` for one that this GPU
    does not offer.
    """

    def __init__(
        self,
        device: Device,
        extent: tuple[int, ...],
        format: int,
        *,
        usage: int = 0,
        levels: int = 1,
        layers: int = 1,
        samples: int = 1,
        cube: bool = False,
        zeroed: bool = True,
        name: str | None = None,
    ) -> None:
        shape = checked_shape(extent, format, levels, layers, samples, cube)
        self._make(device, name, _new_image, shape, usage, zeroed)

    @classmethod
    def adopt(
        cls,
        device: Device,
        handle: CData,
        extent: tuple[int, ...],
        format: int,
        *,
        usage: int | None = None,
        levels: int = 1,
        layers: int = 1,
        samples: int = 1,
        cube: bool = False,
        layout: int = UNDEFINED,
        concurrent: bool = False,
        queue: Object[Submitter] | None = None,
        name: str | None = None,
    ) -> Image:
        """Track a raw `VkImage` that has memory. It stays yours: `wait()` before you destroy it.

        Describe it as it was made, and give the `layout` that it is in. With its `usage`, uses are
        checked against that. `concurrent` and `queue` are as for `Buffer.adopt`.
        """
        logical = logical_device_of(device)
        checked_handle("handle", handle, "VkImage")
        shape = checked_shape(extent, format, levels, layers, samples, cube)
        usage = 2**31 - 1 if usage is None else integer("usage", usage, 1, 2**31 - 1)
        layout = integer("layout", layout, 0, 2**31 - 1)
        owner = ownership_of(logical, concurrent, queue)
        self = adopted(device, name, ImageState, shape, usage, handle, None, layout)
        self._inner.holder = owner
        return self

    def _make(
        self, device: Device, name: str | None, make: Callable[..., ImageState], *arguments: object
    ) -> None:
        logical = logical_device_of(device)
        self.device = device
        self._create(logical, name, make, logical, *arguments)
        shape = self._inner.shape
        self.extent = shape.extent
        self.format = shape.format.value
        self.levels = shape.levels
        self.layers = shape.layers
        self.samples = shape.samples
        self.aspects = shape.format.aspects

    @property
    def view(self) -> CData:
        """A raw `VkImageView` of all of it. It is destroyed with the image."""
        return self._inner.view(self._inner.shape.whole)

    def view_of(self, subresources: CData, format: int | None = None) -> CData:
        """A raw `VkImageView` of a `VkImageSubresourceRange`. It is destroyed with the image.

        `format` is as for `viewed_as`.
        """
        return self._inner.view(self._inner.shape.checked_range(subresources, self._inner), format)

    __iter__ = None

    def __getitem__(self, key: int | slice | tuple[int | slice, int | slice]) -> ImagePart:
        """`image[level]` and `image[level, layer]` are parts, to bind, draw on or transfer."""
        return self.viewed_as(self.format)[key]

    def viewed_as(self, format: int) -> ImagePart:
        """All of it as a part, in its own format or in the twin that is sRGB if that is not."""
        state = self._inner
        return ImagePart(self, state.shape.whole, state.viewed_format(format).value)

    def part(
        self, level: int | None = None, layer: int | None = None, aspect: int | None = None
    ) -> CData:
        """The `VkImageSubresourceRange` of one level, layer or aspect. None stands for all."""
        levels, layers = (0, self.levels), (0, self.layers)
        if level is not None:
            levels = integer("level", level, 0, self.levels - 1), 1
        if layer is not None:
            layers = integer("layer", layer, 0, self.layers - 1), 1
        aspects = self.aspects if aspect is None else integer("aspect", aspect, 1, self.aspects)
        return subresources_of((aspects, *levels, *layers))


def adopted(
    device: Device, name: str | None, make: Callable[..., ImageState], *given: object
) -> Image:
    """An `Image` whose other half is `make(logical, *given)`, on a handle that is not its own."""
    image = Image.__new__(Image)
    image._make(device, name, make, *given)
    return image


def _new_image(logical: LogicalDevice, shape: Shape, usage: int, zeroed: bool) -> ImageState:
    _check_enabled(logical, shape, integer("usage", usage, 0, 2**31 - 1))
    usage = usage_bits.for_image(logical, shape.format.value, usage)
    flags, chain = vk.VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT if shape.cube else 0, None
    if (twin := shape.format.twin) and logical.gpu.format_features(twin):
        # Naming both formats lets the driver keep the image compressed.
        chain = vk.VkImageFormatListCreateInfo(pViewFormats=[shape.format.value, twin])
        flags |= vk.VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT
    info = vk.VkImageCreateInfo(
        pNext=chain,
        flags=flags,
        imageType=vk.VK_IMAGE_TYPE_3D if len(shape.extent) == 3 else vk.VK_IMAGE_TYPE_2D,
        format=shape.format.value,
        extent=shape.sides(0),
        mipLevels=shape.levels,
        arrayLayers=shape.layers,
        samples=shape.samples,
        usage=usage,
    )
    if lack := _what_is_lacking(logical, shape, info):
        raise SetupError(f"{logical.gpu.name} has no image of {shape.format.name} with {lack}")
    return ImageState(
        logical, shape, usage, *logical.add_on(Handles).make_image(info), zeroed=zeroed
    )


def _check_enabled(logical: LogicalDevice, shape: Shape, usage: int) -> None:
    """Before the driver is asked about the format, since even that needs its extension."""
    needs = {shape.format.name: shape.format.needs}
    if shape.cube and shape.layers > 6:
        needs["an image of several cubes"] = "imageCubeArray"
    if shape.samples > 1 and usage & vk.VK_IMAGE_USAGE_STORAGE_BIT:
        needs["a storage image with several samples"] = "shaderStorageImageMultisample"
    for what, need in needs.items():
        if need and need not in logical.features and need not in logical.extensions:
            argument = "extensions" if need.startswith("VK_") else "features"
            raise UsageValueError(f"{what} needs Device({argument}=[{need!r}])")


def _what_is_lacking(logical: LogicalDevice, shape: Shape, info: CData) -> str | None:
    gpu = logical.gpu
    lacking = usage_bits.lacking_features(gpu.format_features(info.format), info.usage)
    if lacking or not info.usage:
        return " and ".join(lacking) or "any usage"
    limits = ffi.new("VkImageFormatProperties*")
    asked = info.format, info.imageType, vk.VK_IMAGE_TILING_OPTIMAL, info.usage, info.flags
    if gpu.table.vkGetPhysicalDeviceImageFormatProperties(gpu.handle, *asked, limits):
        return f"{len(shape.extent)} dimensions and the usage {info.usage:#x}"
    most = limits.maxExtent.width, limits.maxExtent.height, limits.maxExtent.depth
    if any(side > limit for side, limit in zip(shape.sides(0), most, strict=True)):
        return f"the extent {shape.extent}: the largest is {most[: len(shape.extent)]}"
    if shape.layers > limits.maxArrayLayers or shape.levels > limits.maxMipLevels:
        return f"more than {limits.maxArrayLayers} layers or {limits.maxMipLevels} levels"
    return None if shape.samples & limits.sampleCounts else f"{shape.samples} samples"
