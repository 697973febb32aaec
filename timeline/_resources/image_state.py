"""The library's half of an image: a layout and a history for each level and layer."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from .._basics.errors import UsageValueError
from .._basics.interrupts import locked, uninterrupted
from .._commands.family import QueueFamily
from .._commands.recording import Recording
from .._commands.resource import Place
from .._commands.submitter import Submitter
from .._device.logical import LogicalDevice
from .._driver.binding import NULL, ffi, vk
from .._sync.counter import Moment
from .._sync.links import Links
from .._sync.stages import GRAPHICS
from .._tracking import runs
from .._tracking.access import DECLARED, Access, access_of
from .._tracking.barrier import ImageBarrier, Range
from .._tracking.history import latest
from .._tracking.plan import Plan
from .._tracking.runs import Runs
from .._tracking.tracked import TRANSFER_DST_OPTIMAL, UNDEFINED, TrackedImage
from .._tracking.use import DEPTH_READ, PRESENT, TRANSFER_READ, TRANSFER_WRITE, layout_of, tracked
from . import host, usage_bits, zeros
from .formats import COLOR, Format, format_of
from .handles import Handles
from .memory import Allocation
from .ownership import Ownership
from .resource import ResourceState
from .shape import Region, Shape, check_data, is_aligned
from .transfers import Readback, Transfers


class ImageState(ResourceState, TrackedImage):
    """Thread-safe."""

    kind = "IMAGE"
    shape: Shape
    _ownership: Ownership | None = None

    def __init__(
        self,
        logical: LogicalDevice,
        shape: Shape,
        usage: int,
        handle: Any,
        allocation: Allocation | None = None,  # None if the handle is adopted
        layout: int = UNDEFINED,
        zeroed: bool = False,
    ) -> None:
        self.serves = usage_bits.uses_of_image(usage) | (0 if allocation else PRESENT)
        possible = self.serves & TRANSFER_WRITE and zeros.can_fill(shape, logical.queues[0].family)
        super().__init__(logical, zeroed and bool(possible))
        self.lay_out(shape.format.aspects, shape.levels, shape.layers, layout)
        self.handle = handle
        self.shape = shape
        self.usage = usage
        # Only such an image may take the read-only depth layout.
        self.is_depth_attachment = bool(shape.format.aspects != COLOR and self.serves & DEPTH_READ)
        self.allocated = allocation[0].slot_size if allocation else 0
        self._allocation = allocation
        self._lock = logical.lock
        self._views: dict[tuple[Range, int, int], Any] = {}

    # Uses

    def declaration(
        self, use: int, discard: bool, subresources: Any
    ) -> tuple[Access, Range | None]:
        layout, part = layout_of(use), None
        assert layout is not None
        if subresources is not None:
            part = self.shape.checked_range(subresources, self)
            discard = discard and part[0] == self.shape.format.aspects  # they share one layout
        return access_of(tracked(use), layout, DECLARED, discard), part

    def why_not(self, use: int) -> str:
        if bit := usage_bits.image_bit_for(use):
            return f"that needs {bit[0]} in its usage, and a format that allows it"
        return "an image of this kind has no such use"

    @uninterrupted
    def become_raw(self) -> None:
        super().become_raw()
        if self.wants_zeros and not (self.has_a_use() or self.destroyed):
            self.logical.planner.add_unused_image(self)

    def enter(self, summary: Runs, plan: Plan) -> None:
        if self._ownership:
            self._ownership.require(plan)
        super().enter(summary, plan)
        parts, logical = plan.zeros.get(self), self.logical
        if parts and not zeros.can_fill(self.shape, logical.submitter_of(plan.queue).family):
            graphics = logical.queues[0]
            fill = functools.partial(self._fill_on, graphics, parts)
            plan.submit_first(fill, graphics.timeline, self)

    def _fill_on(self, queue: Submitter, parts: Sequence[Range]) -> None:
        """Any use that keeps the contents brings the zeros."""
        uses = [(self, access_of(TRANSFER_WRITE, TRANSFER_DST_OPTIMAL), part) for part in parts]
        queue.submit_own(lambda own: own.tracker.perform(uses), Links(queue.timeline), "zeros")

    def record_zeros(self, recording: Recording, parts: Sequence[Range]) -> None:
        zeros.record(self.logical, recording, self.handle, self.shape, parts)

    def known_uses(self) -> list[Moment]:
        moments = super().known_uses()
        return latest(moments + self._ownership.last_half) if self._ownership else moments

    def make_exclusive(self, owner: Submitter | None) -> None:
        self._ownership = Ownership(self, owner, self._record_half)

    def _record_half(self, recording: Recording, source: int, target: int, families: Any) -> None:
        """Parts whose layout is undefined have no contents, so they need no transfer."""
        barriers: list[ImageBarrier] = []
        for start, end, (layout, _) in runs.within(self.state, 0, self.state[-1][0]):
            if layout != UNDEFINED:
                barriers += self.barriers(start, end, source, target, layout, layout, families)
        if barriers:
            recording.barrier(0, 0, barriers)

    # Transfers

    def upload(self, recording: Recording, data: Any, where: Place, room: int | None) -> None:
        with host.checked_view(data, "data") as view:
            region = self._checked_region(recording, where, TRANSFER_WRITE)
            check_data(view, region, "data", self)
            transfers = recording.start_transfer(Transfers)
            source, offset = transfers.write(recording, view, math.lcm(region.block_size, 16))
        self._before_copy(recording, TRANSFER_WRITE, region)
        target = self.handle, vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
        copy = _copy_of(region, offset)
        recording.table.vkCmdCopyBufferToImage(recording.handle, source, *target, 1, copy)

    def download(
        self, recording: Recording, size: int | None, into: Any, where: Place, room: int | None
    ) -> Readback:
        region = self._checked_region(recording, where, TRANSFER_READ)
        if size not in (None, region.size):
            raise UsageValueError(
                f"this part of {self} has {region.size} bytes, but size is {size}"
            )
        if into is not None:
            with host.checked_view(into, "into", writable=True) as view:
                check_data(view, region, "into", self)
        alignment = math.lcm(region.block_size, 16)
        transfers = recording.start_transfer(Transfers)
        lease, offset = transfers.room_for_download(recording, region.size, alignment)
        self._before_copy(recording, TRANSFER_READ, region)
        source = self.handle, vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL
        copy = _copy_of(region, offset)
        recording.table.vkCmdCopyImageToBuffer(
            recording.handle, *source, lease.chunk.handle, 1, copy
        )
        return Readback(lease, offset, region.size, into)

    def _checked_region(self, recording: Recording, where: Place, use: int) -> Region:
        self.check_for(recording.parent)
        if use & ~self.serves:
            self.refuse(use)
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
        part = region.subresources
        overwrites = use == TRANSFER_WRITE and region.whole and part[0] == self.shape.format.aspects
        access = access_of(use, layout_of(use) or 0, 0, overwrites)
        recording.tracker.perform([(self, access, None if part == self.shape.whole else part)])

    # Views and its end

    def view(self, subresources: Range, format: int | None = None) -> Any:
        """Raw calls that have a view can use the image, so this counts as giving the handle out."""
        self.expose()
        if not self._allocation:
            self.warn_if_dropped()
        viewed = self.shape.format if format is None else self.viewed_format(format)
        return self.own_view(subresources, self.shape.view_type(subresources[4]), viewed)

    def viewed_format(self, value: int) -> Format:
        format = self.shape.format
        if value != format.value and not (self._allocation and value and value == format.twin):
            raise UsageValueError(
                f"{self} can be viewed as {format.name} and, unless it is adopted or a "
                f"swapchain's, as that format's sRGB twin, but not as {format_of(value).name}"
            )
        return format_of(value)

    def own_view(self, subresources: Range, kind: int, format: Format) -> Any:
        """A view for the library's own use. It is destroyed with the image."""
        key = subresources, kind, format.value
        return self._views.get(key) or self.logical.make_for(self, self._make_view, key)

    def can_be_dropped(self) -> bool:
        return not (self.raw and (self._allocation or self._views))

    def _make_view(self, key: tuple[Range, int, int]) -> Any:
        if key not in self._views:
            subresources, kind, format = key
            usage, chain = self.usage, NULL
            if format != self.shape.format.value:  # sRGB formats seldom allow storage
                usage = usage_bits.allowed(self.logical.gpu.format_features(format), usage)
                fields = vk.VK_STRUCTURE_TYPE_IMAGE_VIEW_USAGE_CREATE_INFO, NULL, usage
                chain = ffi.new("VkImageViewUsageCreateInfo*", fields)
            if not usage_bits.allows_views(usage):
                raise UsageValueError(f"{self} serves only for transfers, so it has no view")
            fields_after_flags = self.handle, kind, format, (), subresources
            self._views[key] = self.logical.table.make("ImageView", chain, 0, *fields_after_flags)
        return self._views[key]

    @locked
    def _free_views(self) -> None:
        table = self.logical.table
        while self._views:
            _, view = self._views.popitem()
            table.vkDestroyImageView(table.handle, view, NULL)

    def free(self) -> None:
        self._free_views()
        if self._allocation:
            self.logical.add_on(Handles).free_image(self.handle, self._allocation)

    def details(self) -> str:
        return f"{'x'.join(map(str, self.shape.extent))} {self.shape.format.name}"


def _copy_of(region: Region, offset: int) -> Any:
    aspect, level, _, layer, layers = region.subresources
    fields = offset, 0, 0, (aspect, level, layer, layers), region.offset, region.extent
    return ffi.new("VkBufferImageCopy*", fields)
