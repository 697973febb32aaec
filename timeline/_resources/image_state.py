"""The library's half of an image: a layout and a history for each level and layer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from .._basics.errors import UsageValueError
from .._basics.interrupts import locked, uninterrupted
from .._commands.barriers import ImageBarrier, Range
from .._commands.plan import Place, Plan, Step
from .._commands.pool import CommandPool
from .._commands.recording import Recording
from .._commands.submitter import Submitter
from .._device.logical import LogicalDevice
from .._driver.binding import NULL, ffi, vk
from .._sync.counter import Moment
from .._sync.stages import GRAPHICS
from .._tracking.use import DISCARD, PRESENT, TRANSFER_READ, TRANSFER_WRITE, layout_of, tracked
from . import host, runs, usage_bits
from .formats import COLOR
from .handles import Handles
from .history import NO_HISTORY, History, Summary, advance, extended, last_uses, latest, order_after
from .memory import Allocation
from .ownership import Ownership
from .resource import Tracked
from .runs import Runs
from .shape import Region, Shape, check_data, is_aligned
from .transfers import Readback, Transfers

UNDEFINED = 0  # VK_IMAGE_LAYOUT_UNDEFINED


class ImageState(Tracked):
    """Thread-safe. Its summaries are runs of `Summary`, and its state runs of (layout, history)."""

    kind = "IMAGE"
    _ownership: Ownership | None = None

    def __init__(
        self,
        logical: LogicalDevice,
        shape: Shape,
        usage: int,
        handle: Any,
        allocation: Allocation | None = None,  # None if the handle is adopted
        layout: int = UNDEFINED,
    ) -> None:
        super().__init__(logical)
        self.handle = handle
        self.shape = shape
        self.usage = usage
        self.serves = usage_bits.uses_of_image(usage) | (0 if allocation else PRESENT)
        self._allocation = allocation
        self.allocated = allocation[0].slot_size if allocation else 0
        self._lock = logical.lock
        self._views: dict[Range, Any] = {}
        count = shape.levels * shape.layers
        self._state: Runs = ((count, (layout, NO_HISTORY)),)
        self._whole = shape.whole
        self._everything: Runs = ((count, True),)
        self._unused: Runs = ((count, None),)

    # Uses

    def step(self, summary: Runs | None, use: int, discard: bool, subresources: Any) -> Step:
        if use & ~self.serves:
            self.refuse(use)
        layout = layout_of(use)
        assert layout is not None
        scope = tracked(use)
        chosen = self._chosen(subresources)
        aspects, *_ = chosen
        discard = discard and aspects == self.shape.format.aspects  # they share one layout
        sources = 0
        transitions: list[ImageBarrier] = []

        def add(start: int, end: int, old: Summary | None, selected: bool) -> Summary | None:
            nonlocal sources
            if not selected:
                return old
            new, source = advance(old, scope, layout, discard)
            if old is None or old.layout == layout:
                sources |= source
            else:
                layouts = UNDEFINED if discard else old.layout, layout
                transitions.extend(self._barriers(start, end, source, scope, *layouts))
            return new

        summary = runs.combine(summary or self._unused, self._selection(chosen), add)
        return summary, sources, transitions

    def _chosen(self, subresources: Any) -> Range:
        if subresources is None:
            return self._whole
        if isinstance(subresources, Region):
            return subresources.subresources
        return self.shape.checked_range(subresources)

    def _selection(self, chosen: Range) -> Runs:
        if chosen == self._whole:
            return self._everything
        return runs.selection(chosen, self.shape.levels, self.shape.layers)

    def _barriers(
        self, start: int, end: int, source: int, target: int, *rest: Any
    ) -> Iterator[ImageBarrier]:
        for part in runs.ranges(self.shape.format.aspects, start, end, self.shape.layers):
            yield ImageBarrier(source, target, self.handle, part, *rest)

    def why_not(self, use: int) -> str:
        if bit := usage_bits.image_bit_for(use):
            return f"that needs {bit[0]} in its usage, and a format that allows it"
        return "an image of this kind has no such use"

    def enter(self, summary: Runs, plan: Plan) -> None:
        if self._ownership:
            self._ownership.require(plan)

        def add(start: int, end: int, old: tuple[int, History], use: Summary | None) -> Any:
            if use is None:
                return old
            layout, history = old
            transition = layout != use.first_layout
            if transition:
                layouts = UNDEFINED if use.discard else layout, use.first_layout
                plan.add_transitions(self._barriers(start, end, DISCARD, use.first, *layouts))
            order_after(history, use, transition, plan, self)
            return use.layout, extended(history, use, transition, plan)

        plan.states[self] = runs.combine(plan.states.get(self, self._state), summary, add)

    def commit(self, state: Runs) -> None:
        self._state = state

    def forget_contents(self) -> None:
        self._state = tuple((end, (UNDEFINED, history)) for end, (_, history) in self._state)

    def known_uses(self) -> list[Moment]:
        moments = [moment for _, (_, history) in self._state for moment in last_uses(history)]
        moments += self._ownership.last_half if self._ownership else []
        return latest(moments)

    def make_exclusive(self, owner: Submitter | None) -> None:
        self._ownership = Ownership(self, owner, self._record_half)

    def _record_half(self, recording: Recording, source: int, target: int, families: Any) -> None:
        """Parts whose layout is undefined have no contents, so they need no transfer."""
        barriers: list[ImageBarrier] = []
        start = 0
        for end, (layout, _) in self._state:
            if layout != UNDEFINED:
                barriers += self._barriers(start, end, source, target, layout, layout, families)
            start = end
        if barriers:
            recording.barrier(0, 0, barriers)

    # Transfers

    def upload(self, recording: Recording, data: Any, where: Place) -> None:
        view = host.checked_view(data, "data")
        region = self._checked_region(recording, where, TRANSFER_WRITE)
        check_data(view, region, "data")
        transfers = recording.start_transfer(Transfers)
        source, offset = transfers.write(recording, view, math.lcm(region.block_size, 16))
        self._before_copy(recording, transfers, TRANSFER_WRITE, region)
        target = self.handle, vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
        copy = _copy_of(region, offset)
        recording.pool.table.vkCmdCopyBufferToImage(recording.handle, source, *target, 1, copy)
        recording.end_transfer()

    def download(self, recording: Recording, size: int | None, into: Any, where: Place) -> Readback:
        view = None if into is None else host.writable_view(into)
        region = self._checked_region(recording, where, TRANSFER_READ)
        if size not in (None, region.size):
            raise UsageValueError(
                f"this part of {self} has {region.size} bytes, but size is {size}"
            )
        if view is not None:
            check_data(view, region, "into")
        alignment = math.lcm(region.block_size, 16)
        transfers = recording.start_transfer(Transfers)
        lease, offset = transfers.room_for_download(recording, region.size, alignment)
        self._before_copy(recording, transfers, TRANSFER_READ, region)
        source = self.handle, vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL
        copy = _copy_of(region, offset)
        recording.pool.table.vkCmdCopyImageToBuffer(
            recording.handle, *source, lease.chunk.handle, 1, copy
        )
        recording.end_transfer()
        return Readback(lease, offset, region.size, into, view)

    def _checked_region(self, recording: Recording, where: Place, use: int) -> Region:
        self.check_for(recording.parent)
        if use & ~self.serves:
            self.refuse(use)
        region = self.shape.region(where)
        if reason := self.why_not_copied_by(recording.pool, region):
            raise UsageValueError(f"the {recording.pool.timeline.label} queue cannot copy {reason}")
        return region

    def why_not_copied_by(self, pool: CommandPool, region: Region) -> str | None:
        aspect, level, *_ = region.subresources
        if aspect != COLOR and not pool.flags & GRAPHICS:
            return f"the depth or stencil of {self}: use device.graphics"
        (width, height), (x, y, z) = self.shape.format.block, pool.granularity
        steps, sides = (x * width, y * height, z), self.shape.sides(level)
        if not region.whole and not is_aligned(region.offset, region.extent, sides, steps):
            return f"this part of {self} in its steps of {pool.granularity}: use device.graphics"
        return None

    def _before_copy(
        self, recording: Recording, transfers: Transfers, use: int, region: Region
    ) -> None:
        if not self.declared:
            self.declare()
        overwrites = use == TRANSFER_WRITE and region.whole
        transfers.before_copy(recording, self, use, discard=overwrites, part=region)

    # Views and its end

    def view(self, subresources: Range) -> Any:
        """Raw calls that have a view can use the image, so this counts as giving the handle out."""
        self.expose()
        return self._views.get(subresources) or self._new_view(subresources)

    @uninterrupted
    def _new_view(self, subresources: Range) -> Any:
        if not usage_bits.allows_views(self.usage):
            raise UsageValueError(f"{self} serves only for transfers, so it has no view")
        return self.logical.health.keep_open(self._make_view, subresources)

    @locked
    def _make_view(self, subresources: Range) -> Any:
        self.check()
        if subresources not in self._views:
            *_, layers = subresources
            info = vk.VkImageViewCreateInfo(
                image=self.handle,
                viewType=self.shape.view_type(layers),
                format=self.shape.format.value,
                subresourceRange=subresources,
            )
            table = self.logical.table
            self._views[subresources] = table.create("vkCreateImageView", "VkImageView", info)
        return self._views[subresources]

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
