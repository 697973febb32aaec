"""The library's half of an image: a layout and a history for each level and layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from .._basics.errors import UsageValueError
from .._basics.interrupts import uninterrupted
from .._driver.binding import NULL, CData, ffi, vk
from .._memory import host
from .._memory.handles import Handles
from .._memory.memory import Allocation
from .._memory.transfers import Readback
from .._setup.gpu import GRAPHICS
from .._submit.logical import LogicalDevice
from .._submit.recording import Recording
from .._submit.submitter import Submitter
from .._sync.links import Links
from .._tracking import runs
from .._tracking.access import DECLARED, Access, access_of
from .._tracking.barrier import Barrier, Range
from .._tracking.plan import Plan
from .._tracking.tracked import TRANSFER_DST_OPTIMAL, UNDEFINED, TrackedImage
from .._tracking.use import (
    ANY,
    DEPTH_READ,
    PRESENT,
    TRANSFER_READ,
    TRANSFER_WRITE,
    QueueFamily,
    layout_of,
    tracked,
)
from . import usage_bits, zeros
from .formats import COLOR, Format, format_of
from .resource import ResourceState
from .shape import Place, Region, Shape, check_data, is_aligned


class ImageState(ResourceState, TrackedImage):
    """Thread-safe."""

    kind = "IMAGE"
    shape: Shape

    def __init__(
        self,
        logical: LogicalDevice,
        shape: Shape,
        usage: int,
        handle: CData,
        allocation: Allocation | None = None,  # None if the handle is adopted
        layout: int = UNDEFINED,
        zeroed: bool = False,
    ) -> None:
        self.serves = usage_bits.uses_of_image(usage) | (0 if allocation else PRESENT)
        possible = self.serves & TRANSFER_WRITE and zeros.can_fill(shape, logical.queues[0].family)
        super().__init__(logical, zeroed and bool(possible))
        self.lay_out(shape.format.aspects, shape.levels, shape.layers, layout)
        self.set_memory(handle, allocation)
        self.shape = shape
        self.usage = usage
        # Only such an image may take the read-only depth layout.
        self.is_depth_attachment = bool(shape.format.aspects != COLOR and self.serves & DEPTH_READ)

    # Uses

    def declaration(
        self, use: int, discard: bool, subresources: object
    ) -> tuple[Access, Range | None]:
        layout, part = layout_of(use), None
        assert layout is not None
        if subresources is not None:
            part = self.shape.checked_range(subresources, self)
            discard = discard and part[0] == self.shape.format.aspects  # they share one layout
        return access_of(tracked(use), layout, DECLARED, discard), part

    def why_not(self, missing: int) -> str:
        if bit := usage_bits.bit_for(missing):
            return f"that needs {bit.name} in its usage, and a format that allows it"
        return "an image of this kind has no such use"

    @uninterrupted
    def become_raw(self) -> None:
        super().become_raw()
        if self.wants_zeros and self.is_left_to_program() and not self.destroyed:
            self.logical.planner.raw.note_unused_image(self)

    def note_zeros(self, plan: Plan, parts: Sequence[Range]) -> None:
        if not zeros.can_fill(self.shape, self.logical.submitter_of(plan.queue).family):
            graphics = self.logical.queues[0]
            plan.submit_first(partial(self._fill_on, graphics, parts), graphics.timeline, self)

    def _fill_on(self, queue: Submitter, parts: Sequence[Range]) -> None:
        """The plan adds the zeros to a use that keeps the contents, so the submit has only that."""
        uses = [(self, access_of(TRANSFER_WRITE, TRANSFER_DST_OPTIMAL), part) for part in parts]
        queue.submit_own(lambda own: own.tracker.perform(uses), Links(queue.timeline), "zeros")

    def record_zeros(self, recording: Recording, parts: Sequence[Range]) -> None:
        zeros.record(recording, self.handle, self.shape, parts)

    def whole_barriers(self) -> list[Barrier]:
        """For the parts that have contents. Each keeps its layout."""
        return [
            barrier
            for start, end, (layout, _) in runs.within(self.state, 0, self.count)
            if layout != UNDEFINED
            for barrier in self.barriers(start, end, ANY, ANY, layout, layout)
        ]

    def is_left_to_program(self) -> bool:
        """Whether raw calls had the image before any tracked use, so its layout is unknown."""
        return self.raw and not (self.is_recorded() or self.declared)

    # Transfers

    def upload(self, recording: Recording, data: object, where: Place, room: int | None) -> None:
        with host.checked_view(data, "data") as view:
            region = self._checked_region(recording, where, TRANSFER_WRITE)
            check_data(view, region, "data", self)
            source, offset = recording.staging().write(view, math.lcm(region.texel.size, 16))
        self._before_copy(recording, TRANSFER_WRITE, region)
        target = self.handle, vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
        copy = _copy_of(region, offset)
        recording.table.vkCmdCopyBufferToImage(recording.handle, source, *target, 1, copy)

    def download(
        self, recording: Recording, size: int | None, into: object, where: Place, room: int | None
    ) -> Readback:
        region = self._checked_region(recording, where, TRANSFER_READ)
        if size not in (None, region.size):
            raise UsageValueError(
                f"this part of {self} has {region.size} bytes, but size is {size}"
            )
        if into is not None:
            with host.checked_view(into, "into", writable=True) as view:
                check_data(view, region, "into", self)
        alignment = math.lcm(region.texel.size, 16)
        readback, target, offset = recording.staging().read_back(region.size, alignment, into)
        self._before_copy(recording, TRANSFER_READ, region)
        source = self.handle, vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL
        copy = _copy_of(region, offset)
        recording.table.vkCmdCopyImageToBuffer(recording.handle, *source, target, 1, copy)
        return readback

    def _checked_region(self, recording: Recording, where: Place, use: int) -> Region:
        recording.check_use(self, use)
        recording.check_outside_pass("a transfer")
        region = self.shape.region(where, self)
        if reason := self.why_not_copied_by(recording.family, region):
            raise UsageValueError(f"the {recording.timeline.label} queue cannot copy {reason}")
        return region

    def why_not_copied_by(self, family: QueueFamily, region: Region) -> str | None:
        aspect, level, *_ = region.subresources
        if aspect != COLOR and not family.flags & GRAPHICS:
            return f"the depth or stencil of {self}: use device.graphics"
        (width, height), (x, y, z) = self.shape.format.block, family.granularity
        steps, sides = (x * width, y * height, z), self.shape.sides(level)
        if not region.whole and not is_aligned(region.offset, region.extent, sides, steps):
            return f"this part of {self} in its steps of {family.granularity}: use device.graphics"
        return None

    def _before_copy(self, recording: Recording, use: int, region: Region) -> None:
        recording.check()  # making staging memory discards the command buffers of cyclic garbage
        part = region.subresources
        overwrites = use == TRANSFER_WRITE and region.whole and part[0] == self.shape.format.aspects
        access = access_of(use, layout_of(use) or 0, 0, overwrites)
        recording.tracker.perform([(self, access, None if part == self.shape.whole else part)])

    # Views and its end

    def view(self, subresources: Range, format: int | None = None) -> CData:
        """Raw calls that have a view can use the image, so this counts as giving the handle out."""
        self.expose()
        if not self.allocation:
            self.warn_if_dropped()
        viewed = self.shape.format if format is None else self.viewed_format(format)
        return self.own_view(subresources, self.shape.view_type(subresources[4]), viewed.value)

    def viewed_format(self, value: int) -> Format:
        format = self.shape.format
        if value != format.value and not (self.allocation and value and value == format.twin):
            raise UsageValueError(
                f"{self} can be viewed as {format.name} and, unless it is adopted or a "
                f"swapchain's, as that format's sRGB twin, but not as {format_of(value).name}"
            )
        return format_of(value)

    def can_be_dropped(self) -> bool:
        return not (self.raw and (self.allocation or self.views))

    def make_view(self, *key: Any) -> CData:
        subresources, kind, format = key
        usage, chain = self.usage, NULL
        if format != self.shape.format.value:  # sRGB formats seldom allow storage
            usage = usage_bits.allowed(self.logical.gpu.format_features(format), usage)
            fields = vk.VK_STRUCTURE_TYPE_IMAGE_VIEW_USAGE_CREATE_INFO, NULL, usage
            chain = ffi.new("VkImageViewUsageCreateInfo*", fields)
        if not usage & ~usage_bits.IMAGE_TRANSFERS:
            raise UsageValueError(f"{self} serves only for transfers, so it has no view")
        fields_after_flags = self.handle, kind, format, (), subresources
        return self.logical.table.make("ImageView", chain, 0, *fields_after_flags)

    def free(self) -> None:
        self.free_views("vkDestroyImageView")
        if self.allocation:
            self.logical.add_on(Handles).give_back("Image", self.handle, self.allocation)

    def details(self) -> str:
        return f"{'x'.join(map(str, self.shape.extent))} {self.shape.format.name}"


def _copy_of(region: Region, offset: int) -> CData:
    aspect, level, _, layer, layers = region.subresources
    fields = offset, 0, 0, (aspect, level, layer, layers), region.offset, region.extent
    return ffi.new("VkBufferImageCopy*", fields)
