"""Descriptor set layouts and pipeline layouts. Equal ones are shared, and last as the device does.

A set is visible only to the stages that use it, and so are the push constants. A driver does work
for each stage that sees a change, which made small draws five times as slow on lavapipe.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._basics.errors import SetupError, UsageValueError
from .._basics.interrupts import locked
from .._driver.binding import NULL, CData, ffi, vk
from .._spirv.reflection import Binding
from .._submit.logical import LogicalDevice
from .._sync.logical import AddOn
from .kinds import KINDS

DESCRIPTOR_SIZE = 24  # of a VkDescriptorBufferInfo, and of a VkDescriptorImageInfo
_PARTIALLY_BOUND, _VARIABLE_COUNT = 4, 8  # VK_DESCRIPTOR_BINDING_*_BIT
_ALLOW_EMPTY = "descriptorBindingPartiallyBound", "nullDescriptor"
_LARGEST_ARRAY = 1 << 20
# Vulkan lets only one array of a set take its size from the set. Any other is always this large.
_LARGEST_FURTHER_ARRAY = 1 << 14


class LayoutBinding(NamedTuple):
    number: int  # as the driver knows it
    type: int
    count: int  # type: ignore[assignment]  # the most, for an array without a size
    is_array: bool
    may_be_empty: bool


def _key_of(bindings: Sequence[Binding]) -> object:
    """Equal for bindings that take the same descriptors, which depend on an image's type too."""
    return tuple(
        (each.binding, each.type, each.count, each.is_array, each.view_type, each.multisampled)
        for each in bindings
    )


class SetLayout:
    """A `VkDescriptorSetLayout`. Immutable."""

    def __init__(self, logical: LogicalDevice, bindings: Sequence[Binding], stages: int) -> None:
        self.key = _key_of(bindings)  # a `DescriptorSet` serves all the layouts of one key
        self._logical = logical
        self._table = logical.table
        unsized = [index for index, each in enumerate(bindings) if not each.count]
        self.variable = unsized[0] if unsized else None  # the index of the array that a set sizes
        self.has_arrays = any(each.is_array for each in bindings)
        self.bindings = [self._described(bindings, index) for index in range(len(bindings))]
        self.handle = self._create(stages)
        self.template = self._create_template() if bindings and not self.has_arrays else NULL

    def _described(self, bindings: Sequence[Binding], index: int) -> LayoutBinding:
        binding = bindings[index]
        number, count = binding.binding, binding.count
        if not count:
            # A third of the limit, since the limit counts all the sets of a pipeline.
            limits = [getattr(self._logical.limits, name) for name in KINDS[binding.type].limits]
            share = min(limits, default=3 * _LARGEST_FURTHER_ARRAY) // 3
            count = min(share, _LARGEST_ARRAY if index == self.variable else _LARGEST_FURTHER_ARRAY)
        if index == self.variable and index < len(bindings) - 1:
            number = bindings[-1].binding + 1  # Vulkan wants that array last
        may_be_empty = binding.is_array and not self._logical.features.isdisjoint(_ALLOW_EMPTY)
        return LayoutBinding(number, binding.type, count, binding.is_array, may_be_empty)

    def _create(self, stages: int) -> CData:
        features = self._logical.features
        if self.variable is not None and "descriptorBindingVariableDescriptorCount" not in features:
            raise SetupError(
                "an array without a size needs the feature descriptorBindingVariableDescriptorCount"
            )
        partial = _PARTIALLY_BOUND * ("descriptorBindingPartiallyBound" in features)
        flags = ffi.new(
            "uint32_t[]",
            [
                partial * each.is_array | _VARIABLE_COUNT * (index == self.variable)
                for index, each in enumerate(self.bindings)
            ],
        )
        kind = vk.VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_BINDING_FLAGS_CREATE_INFO
        chain = ffi.new(
            "VkDescriptorSetLayoutBindingFlagsCreateInfo*", (kind, NULL, len(flags), flags)
        )
        fields = [(each.number, each.type, each.count, stages) for each in self.bindings]
        bindings = ffi.new("VkDescriptorSetLayoutBinding[]", fields)
        return self._table.make_lasting("DescriptorSetLayout", chain, 0, len(bindings), bindings)

    def _create_template(self) -> CData:
        """It writes a whole set from the descriptors of its bindings, joined in order."""
        fields = [
            (each.number, 0, 1, each.type, index * DESCRIPTOR_SIZE, DESCRIPTOR_SIZE)
            for index, each in enumerate(self.bindings)
        ]
        entries = ffi.new("VkDescriptorUpdateTemplateEntry[]", fields)
        fields_after_flags = len(entries), entries, 0, self.handle
        return self._table.make_lasting("DescriptorUpdateTemplate", NULL, 0, *fields_after_flags)

    def capacity_for(self, contents: Sequence[Sequence[object]]) -> int:
        """For the array that a set sizes. A power of two, so that a set serves again."""
        if self.variable is None:
            return 0
        needed = len(contents[self.variable])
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
    def of_set(self, bindings: Sequence[Binding], stages: int) -> SetLayout:
        key = _key_of(bindings), stages
        if key not in self._of_sets:
            self._of_sets[key] = SetLayout(self._logical, bindings, stages)
        return self._of_sets[key]

    @locked
    def of_pipeline(
        self, by_number: dict[int, SetLayout], push_size: int, push_stages: int
    ) -> CData:
        numbers = range(max(by_number, default=-1) + 1)
        sets = [by_number.get(number) or self.of_set((), 0) for number in numbers]
        key = *sets, push_size, push_stages
        if key not in self._of_pipelines:
            self._check_limits(sets, push_size)
            layouts = ffi.new("VkDescriptorSetLayout[]", [each.handle for each in sets])
            push = ffi.new("VkPushConstantRange[]", [(push_stages, 0, push_size)] * bool(push_size))
            fields = NULL, 0, len(layouts), layouts, len(push), push
            self._of_pipelines[key] = self._logical.table.make_lasting("PipelineLayout", *fields)
        return self._of_pipelines[key]

    def _check_limits(self, sets: Sequence[SetLayout], push_size: int) -> None:
        needed = {"maxBoundDescriptorSets": len(sets), "maxPushConstantsSize": push_size}
        for binding in (each for layout in sets for each in layout.bindings):
            for name in KINDS[binding.type].limits:
                needed[name] = needed.get(name, 0) + binding.count
        for name, count in needed.items():
            if count > (most := getattr(self._logical.limits, name)):
                raise UsageValueError(f"these shaders need {count} of {name}; this GPU has {most}")
