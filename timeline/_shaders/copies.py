"""The `VkDescriptorSet`s behind one `DescriptorSet`.

Vulkan forbids changing a descriptor set that a command buffer uses. So a change goes to another
copy, and the commands that are already recorded keep the copy that they have. A copy that nothing
uses any more is brought up to date by the writes that it has missed, which is why a large table
costs only what changes in it. Pipelines that use the set from different stages have different
layouts for it, and so a copy each.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from .._device.logical import LogicalDevice
from .._driver.binding import NULL, ffi, vk
from .._tracking.access import Access, ResourceUse
from .._tracking.combine import ShaderUses
from .._tracking.repeats import FixedReads
from .._tracking.tracked import Tracked
from . import kinds, reflection
from .variables import Descriptor, Variable, Variables

_LARGE = 32  # an array of so many resources is cheaper to track as a whole than one by one
Contents = Sequence[Sequence[Descriptor | None]]  # by binding, and by element


class _Members:
    """The resources of one binding."""

    def __init__(self) -> None:
        self.counts: dict[tuple[Any, Any], int] = {}  # by resource and part
        self.parts: set[tuple[Any, Any]] = set()  # those that are parts of images
        # Whole resources. Depth attachments are apart, since they are sampled in another layout.
        self._whole: tuple[set[Any], set[Any]] = set(), set()
        self._tables: tuple[dict[Access, FixedReads], ...] = {}, {}

    def change(self, descriptor: Descriptor | None, step: int) -> None:
        if descriptor is None or descriptor[1] is None:
            return
        key = resource, part = descriptor[1:]
        self.counts[key] = count = self.counts.get(key, 0) + step
        if not count:
            del self.counts[key]
        if count != (step > 0):  # other elements held it before, or still hold it
            return
        kind = resource.is_image and resource.is_depth_attachment
        if part is not None:
            self.parts ^= {key}
        else:
            whole = self._whole[kind]
            whole ^= {resource}
            for table in self._tables[kind].values():
                (table.note_added if count else table.note_removed)(resource)

    def uses(self, variable: Variable) -> tuple[list[ResourceUse], list[FixedReads]]:
        single: Collection[tuple[Any, Any]] = self.counts
        tables = []
        if len(single) >= _LARGE and variable.reads_plainly:
            single = self.parts
            for resources, known in zip(self._whole, self._tables, strict=True):
                if resources:
                    access = variable.access_to(next(iter(resources)))
                    table = known.get(access) or FixedReads(access, resources)
                    tables.append(known.setdefault(access, table))
        return [(each, variable.access_to(each), part) for each, part in single], tables

    def close(self) -> None:
        for known in self._tables:
            for table in known.values():
                table.close()


class Copy(Tracked):
    """A copy is changed under its set's lock, and only while no command buffer uses it."""

    destroyed = raw = False
    born = 0  # see `SetState`

    def __init__(self, logical: LogicalDevice, variables: Variables, capacity: int) -> None:
        super().__init__()
        self.keepers: dict[Any, None] = {}
        self.capacity = capacity  # of the array whose size is the set's to choose
        self.missed: dict[tuple[int, int], None] = {}  # the bindings and elements that have changed
        self.uses: dict[object, ShaderUses] = {}  # by `Variables.key`
        self._logical = logical
        # A null descriptor, where the device has them, is safe for a shader to read.
        nulls = logical.has_null_descriptors
        self._empties = [v.empty() if nulls and v.binding.is_array else b"" for v in variables.each]
        self.layout = layout = variables.layout
        self._members = [_Members() for _ in layout.bindings]
        self._contents: list[list[Descriptor | None]] = [
            [None] * (capacity if index == layout.variable else binding.count)
            for index, binding in enumerate(layout.bindings)
        ]
        self._handle, self._pool = layout.allocate(capacity)
        self.handles = ffi.new("VkDescriptorSet[1]", [self._handle])

    def fill(self, contents: Contents) -> None:
        """For a new copy."""
        for index, descriptors in enumerate(contents):
            self._contents[index][: len(descriptors)] = descriptors
            for descriptor in descriptors:
                self._members[index].change(descriptor, 1)
        if template := self.layout.template:  # one call to the driver for all the bindings
            table, data = self._logical.table, b"".join([each[0] for (each,) in contents if each])
            table.vkUpdateDescriptorSetWithTemplate(table.handle, self._handle, template, data)
        else:
            for index, descriptors in enumerate(self._contents):
                self._write(index, 0, descriptors)

    def catch_up_with(self, contents: Contents) -> None:
        """Under the resources' lock."""
        self.uses = {}
        while self.missed:
            (index, element), _ = self.missed.popitem()
            old, new = self._contents[index][element], contents[index][element]
            self._members[index].change(new, 1)
            self._members[index].change(old, -1)
            self._contents[index][element] = new
            self._write(index, element, [new])

    def _write(self, index: int, element: int, descriptors: Sequence[Descriptor | None]) -> None:
        empty = self._empties[index]
        for written, run in groupby((each[0] if each else empty for each in descriptors), bool):
            data = list(run)
            if written:
                self._update(index, element, data)
            element += len(data)

    def _update(self, index: int, element: int, data: list[bytes]) -> None:
        binding, table, chain = self.layout.bindings[index], self._logical.table, NULL
        if binding.type in kinds.BARE_HANDLES:
            data = [each[:8] for each in data]
        infos = ffi.from_buffer(b"".join(data))
        if binding.type == reflection.ACCELERATION_STRUCTURE:
            kind = vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET_ACCELERATION_STRUCTURE_KHR
            fields = kind, NULL, len(data), ffi.cast("void*", infos)
            chain = ffi.new("VkWriteDescriptorSetAccelerationStructureKHR*", fields)
        head = vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, chain, self._handle, binding.number
        pointers = [ffi.cast("void*", infos)] * 3  # the driver reads the one that fits the type
        write = *head, element, len(data), binding.type, *pointers
        table.vkUpdateDescriptorSets(table.handle, 1, [write], 0, NULL)

    def uses_by(self, variables: Variables) -> ShaderUses:
        """What a pipeline with these variables does with the resources."""
        uses: list[ResourceUse] = []
        tables: list[FixedReads] = []
        for variable, members in zip(variables.each, self._members, strict=True):
            single, whole = members.uses(variable)
            uses += single
            tables += whole

        def names(resource: object) -> list[Variable]:
            pairs = zip(variables.each, self._members, strict=True)
            return [v for v, members in pairs if any(k[0] is resource for k in members.counts)]

        self.uses[variables.key] = result = ShaderUses(uses, tables, names)
        return result

    def is_idle(self) -> bool:
        """Under the resources' lock."""
        # The keepers last: a reusable command buffer joins them before it leaves the pins.
        if self._logical.pins.is_recorded(self) or self.keepers:
            return False
        return all(value <= queue.poll(value) for queue, value in self.known_uses())

    def free(self) -> None:
        """Under the resources' lock."""
        self.leave_repeats()
        for members in self._members:
            members.close()
        self.uses = {}
        self.layout.give_back(self._handle, self._pool)
