"""Descriptor set layouts and pipeline layouts. Equal ones are shared, and last as the device does.

A binding is visible only to the stages that use it, and so are the push constants. A driver works
for each stage that sees a change, which made small draws five times as slow on lavapipe.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from .._basics.errors import UsageValueError
from .._basics.interrupts import locked
from .._driver.binding import NULL, CData, ffi, vk
from .._spirv.reflection import Binding
from .._submit.logical import LogicalDevice
from .._sync.logical import AddOn
from . import counts
from .needs import check_needs

DESCRIPTOR_SIZE = 24  # of a VkDescriptorBufferInfo, and of a VkDescriptorImageInfo
_PARTIALLY_BOUND, _VARIABLE_COUNT = 4, 8  # VK_DESCRIPTOR_BINDING_*_BIT
_UPDATE_AFTER_BIND = 2  # the flag of a layout, and of a pool
_ALLOW_EMPTY = "descriptorBindingPartiallyBound", "nullDescriptor"
# Vulkan lets only one array of a set take its size from the set. Any other is always this large.
_LARGEST_FURTHER_ARRAY = 1 << 14


class LayoutBinding(NamedTuple):
    number: int  # as the driver knows it
    type: int
    count: int  # type: ignore[assignment]  # the most, for an array without a size
    stages: int
    is_array: bool
    is_variable: bool  # whether it is the array that a set sizes


def _described(bindings: Sequence[Binding], most: dict[Binding, int]) -> Iterator[LayoutBinding]:
    """Vulkan wants the array that a set sizes last. RADV 22.3 then wants no gap in the numbers,
    since it looks a binding's flags up by the binding's number."""
    variable = next((each for each in bindings if not each.count), None)
    order = sorted(bindings, key=lambda each: each is variable)
    for each in bindings:
        number, count = order.index(each) if variable else each.binding, each.count or most[each]
        if not each.count and each is not variable:
            count = min(count, _LARGEST_FURTHER_ARRAY)
        yield LayoutBinding(number, each.type, count, each.stages, each.is_array, each is variable)


class SetLayout:
    """A `VkDescriptorSetLayout`. Immutable."""

    def __init__(
        self, logical: LogicalDevice, bindings: Sequence[LayoutBinding], flags: int
    ) -> None:
        self.bindings = bindings
        self.flags = flags
        self.variable = next((i for i, each in enumerate(bindings) if each.is_variable), None)
        # Whether each binding always has just one descriptor. An unused binding may have none.
        self.is_plain = all(each.stages and not each.is_array for each in bindings)
        self.allows_empty = not logical.features.isdisjoint(_ALLOW_EMPTY)  # entries of arrays
        self._table = logical.table
        self.handle = self._create(_PARTIALLY_BOUND * (_ALLOW_EMPTY[0] in logical.features))
        self.template = self._create_template() if bindings and self.is_plain else NULL

    def _create(self, partial: int) -> CData:
        ordered = sorted(self.bindings)
        bits = [partial * each.is_array | _VARIABLE_COUNT * each.is_variable for each in ordered]
        flags = ffi.new("uint32_t[]", bits)
        kind = vk.VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_BINDING_FLAGS_CREATE_INFO
        chain = ffi.new(
            "VkDescriptorSetLayoutBindingFlagsCreateInfo*", (kind, NULL, len(flags), flags)
        )
        bindings = ffi.new("VkDescriptorSetLayoutBinding[]", [each[:4] for each in ordered])
        fields = chain, self.flags, len(bindings), bindings
        return self._table.make_lasting("DescriptorSetLayout", *fields)

    def _create_template(self) -> CData:
        """It writes a whole set from the descriptors of its bindings, joined in order."""
        fields = [
            (each.number, 0, 1, each.type, index * DESCRIPTOR_SIZE, DESCRIPTOR_SIZE)
            for index, each in enumerate(self.bindings)
        ]
        entries = ffi.new("VkDescriptorUpdateTemplateEntry[]", fields)
        fields_after_flags = len(entries), entries, 0, self.handle
        return self._table.make_lasting("DescriptorUpdateTemplate", NULL, 0, *fields_after_flags)

    def capacity_for(self, contents: Sequence[Sequence[object]], least: int = 0) -> int:
        """For the array that a set sizes. A power of two, so that a set serves again."""
        if self.variable is None:
            return 0
        needed = max(least, len(contents[self.variable]))
        return min(needed and 1 << (needed - 1).bit_length(), self.bindings[self.variable].count)

    def counts(self, capacity: int) -> list[int]:
        return [capacity if i == self.variable else b.count for i, b in enumerate(self.bindings)]


class Layouts(AddOn):
    """All the layouts of one device. Thread-safe. Its callers hold Ctrl-C back."""

    def __init__(self, logical: LogicalDevice) -> None:
        self._logical = logical
        self._lock = logical.lock
        self._of_sets: dict[object, SetLayout] = {}
        self._of_pipelines: dict[object, CData] = {}

    @locked
    def of_sets(self, bindings: Sequence[Binding], colors: int) -> dict[int, SetLayout]:
        """By number, for a pipeline's sets that have bindings. Attachments count to a limit."""
        need = ["descriptorBindingVariableDescriptorCount"]
        check_needs(self._logical, "the shader", [(b.name, need) for b in bindings if not b.count])
        most, marked = counts.fit(self._logical.limits, bindings, colors)
        return {
            number: self._of_set(tuple(_described(list(group), most)), _UPDATE_AFTER_BIND * marked)
            for number, group in groupby(bindings, lambda each: each.set)
        }

    def _of_set(self, bindings: tuple[LayoutBinding, ...], flags: int) -> SetLayout:
        if (key := (bindings, flags)) not in self._of_sets:
            self._of_sets[key] = SetLayout(self._logical, bindings, flags)
        return self._of_sets[key]

    @locked
    def of_pipeline(
        self, by_number: dict[int, SetLayout], push_size: int, push_stages: int
    ) -> CData:
        count = max(by_number, default=-1) + 1
        for name, needed in ("maxBoundDescriptorSets", count), ("maxPushConstantsSize", push_size):
            if needed > (most := getattr(self._logical.limits, name)):
                raise UsageValueError(f"these shaders need {needed} of {name}; this GPU has {most}")
        sets = [by_number.get(number) or self._of_set((), 0) for number in range(count)]
        key = *sets, push_size, push_stages
        if key not in self._of_pipelines:
            layouts = ffi.new("VkDescriptorSetLayout[]", [each.handle for each in sets])
            push = ffi.new("VkPushConstantRange[]", [(push_stages, 0, push_size)] * bool(push_size))
            fields = NULL, 0, len(layouts), layouts, len(push), push
            self._of_pipelines[key] = self._logical.table.make_lasting("PipelineLayout", *fields)
        return self._of_pipelines[key]
