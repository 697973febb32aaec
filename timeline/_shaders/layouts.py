"""Descriptor set layouts and pipeline layouts. Equal ones are shared, and last as the device does.

A set is visible only to the stages that use it, and so are the push constants. A driver does work
for each stage that sees a change, which made small draws five times as slow on lavapipe.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._basics.errors import SetupError, UsageValueError
from .._basics.interrupts import locked, uninterrupted
from .._device.logical import LogicalDevice
from .._driver.binding import NULL, ffi, vk
from .._sync.logical import AddOn
from .kinds import KINDS
from .reflection import Binding

DESCRIPTOR_SIZE = 24  # of a VkDescriptorBufferInfo, and of a VkDescriptorImageInfo
_PARTIALLY_BOUND, _VARIABLE_COUNT = 4, 8  # VK_DESCRIPTOR_BINDING_*_BIT
_ALLOW_EMPTY = "descriptorBindingPartiallyBound", "nullDescriptor"
_LARGEST_ARRAY = 1 << 20
# Vulkan lets only one array of a set take its size from the set. Any other is always this large.
_LARGEST_FURTHER_ARRAY = 1 << 14
_DESCRIPTORS_IN_A_POOL = 1024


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
    """A `VkDescriptorSetLayout`, and the pools of its sets. Thread-safe."""

    def __init__(self, logical: LogicalDevice, bindings: Sequence[Binding], stages: int) -> None:
        self.key = _key_of(bindings)  # a `DescriptorSet` serves all the layouts of one key
        self._logical = logical
        self._table = logical.table
        self._lock = logical.lock
        self._pools: dict[Any, None] = {}
        self._free: list[Any] = []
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

    def _create(self, stages: int) -> Any:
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
        return self._table.make("DescriptorSetLayout", chain, 0, len(bindings), bindings)

    def _create_template(self) -> Any:
        """It writes a whole set from the descriptors of its bindings, joined in order."""
        fields = [
            (each.number, 0, 1, each.type, index * DESCRIPTOR_SIZE, DESCRIPTOR_SIZE)
            for index, each in enumerate(self.bindings)
        ]
        entries = ffi.new("VkDescriptorUpdateTemplateEntry[]", fields)
        fields_after_flags = len(entries), entries, 0, self.handle
        return self._table.make("DescriptorUpdateTemplate", NULL, 0, *fields_after_flags)

    @uninterrupted
    def allocate(self, variable_count: int = 0) -> tuple[Any, Any]:
        """A `VkDescriptorSet`, and its pool if it has a pool to itself."""
        return self._logical.health.keep_open(self._allocate, variable_count)

    @locked
    def _allocate(self, variable_count: int) -> tuple[Any, Any]:
        self._logical.health.check()
        counts = [
            variable_count if index == self.variable else each.count
            for index, each in enumerate(self.bindings)
        ]
        if self.variable is not None or sum(counts) > _DESCRIPTORS_IN_A_POOL:
            pool, sets = self._new_sets(counts, 1)
            return sets[0], pool
        if not self._free:
            most = _DESCRIPTORS_IN_A_POOL // max(1, sum(counts))
            self._free += self._new_sets(counts, min(most, 4 << len(self._pools)))[1]
        return self._free.pop(), None

    def _new_sets(self, counts: list[int], number: int) -> tuple[Any, list[Any]]:
        table = self._table
        pairs = zip(self.bindings, counts, strict=True)
        sizes = [(each.type, max(1, count) * number) for each, count in pairs] or [(0, 1)]
        array = ffi.new("VkDescriptorPoolSize[]", sizes)
        pool = table.make("DescriptorPool", NULL, 0, number, len(array), array)
        self._pools[pool] = None
        chain = NULL
        if self.variable is not None:
            count = ffi.new("uint32_t*", counts[self.variable])
            kind = vk.VK_STRUCTURE_TYPE_DESCRIPTOR_SET_VARIABLE_DESCRIPTOR_COUNT_ALLOCATE_INFO
            fields = kind, NULL, 1, count
            chain = ffi.new("VkDescriptorSetVariableDescriptorCountAllocateInfo*", fields)
        layouts = ffi.new("VkDescriptorSetLayout[]", [self.handle] * number)
        kind = vk.VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO
        info = ffi.new("VkDescriptorSetAllocateInfo*", (kind, chain, pool, number, layouts))
        sets = ffi.new("VkDescriptorSet[]", number)
        try:
            table.call("vkAllocateDescriptorSets", table.handle, info, sets)
        except BaseException:
            self._free_pool(pool)
            raise
        return pool, list(sets)

    def give_back(self, handle: Any, pool: Any) -> None:
        """Only once no command buffer uses the set."""
        if pool is None:
            self._free.append(handle)
        else:
            self._free_pool(pool)

    def _free_pool(self, pool: Any) -> None:
        del self._pools[pool]
        self._table.vkDestroyDescriptorPool(self._table.handle, pool, NULL)

    def free(self) -> None:
        table = self._table
        for pool in list(self._pools):
            self._free_pool(pool)
        if self.template:
            table.vkDestroyDescriptorUpdateTemplate(table.handle, self.template, NULL)
        table.vkDestroyDescriptorSetLayout(table.handle, self.handle, NULL)


class Layouts(AddOn):
    """All the layouts of one device. Thread-safe. Its callers hold Ctrl-C back."""

    def __init__(self, logical: LogicalDevice) -> None:
        self._logical = logical
        self._lock = logical.lock
        self._of_sets: dict[Any, SetLayout] = {}
        self._of_pipelines: dict[Any, Any] = {}

    @locked
    def of_set(self, bindings: Sequence[Binding], stages: int) -> SetLayout:
        key = _key_of(bindings), stages
        if key not in self._of_sets:
            self._of_sets[key] = SetLayout(self._logical, bindings, stages)
        return self._of_sets[key]

    @locked
    def of_pipeline(self, by_number: dict[int, SetLayout], push_size: int, push_stages: int) -> Any:
        numbers = range(max(by_number, default=-1) + 1)
        sets = [by_number.get(number) or self.of_set((), 0) for number in numbers]
        key = *sets, push_size, push_stages
        if key not in self._of_pipelines:
            self._check_limits(sets, push_size)
            layouts = ffi.new("VkDescriptorSetLayout[]", [each.handle for each in sets])
            push = ffi.new("VkPushConstantRange[]", [(push_stages, 0, push_size)] * bool(push_size))
            fields = len(layouts), layouts, len(push), push
            self._of_pipelines[key] = self._logical.table.make("PipelineLayout", NULL, 0, *fields)
        return self._of_pipelines[key]

    def _check_limits(self, sets: Sequence[SetLayout], push_size: int) -> None:
        needed = {"maxBoundDescriptorSets": len(sets), "maxPushConstantsSize": push_size}
        for binding in (each for layout in sets for each in layout.bindings):
            for name in KINDS[binding.type].limits:
                needed[name] = needed.get(name, 0) + binding.count
        for name, count in needed.items():
            if count > (most := getattr(self._logical.limits, name)):
                raise UsageValueError(f"these shaders need {count} of {name}; this GPU has {most}")

    def free(self) -> None:
        table = self._logical.table
        while self._of_pipelines:
            table.vkDestroyPipelineLayout(table.handle, self._of_pipelines.popitem()[1], NULL)
        while self._of_sets:
            self._of_sets.popitem()[1].free()
