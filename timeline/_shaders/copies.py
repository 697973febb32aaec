"""The `VkDescriptorSet`s behind one `DescriptorSet`.

Vulkan forbids changing a descriptor set that a command buffer uses. So a change goes to another
copy, and the commands that are already recorded keep the copy that they have. A copy that nothing
uses any more is brought up to date by the writes that it has missed, which is why a large table
costs only what changes in it. Pipelines that use the set from different stages have different
layouts for it, and so a copy each.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby, takewhile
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
_SPARE_COPIES = 2
# A copy of so many elements is dear to make, so it is kept until so many takes have passed it over.
_DEAR, _PATIENCE = 64, 1024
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
        self.version = 0  # the number of the take that last brought it up to date
        self.uses: dict[object, ShaderUses] = {}  # by `Variables.key`
        self._logical = logical
        # A null descriptor, where the device has them, is safe for a shader to read.
        nulls = logical.has_null_descriptors
        self._empties = [v.empty() if nulls and v.binding.is_array else b"" for v in variables.each]
        self._layout = layout = variables.layout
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
        if template := self._layout.template:  # one call to the driver for all the bindings
            table, data = self._logical.table, b"".join([each[0] for (each,) in contents if each])
            table.vkUpdateDescriptorSetWithTemplate(table.handle, self._handle, template, data)
        else:
            for index, descriptors in enumerate(self._contents):
                self._write(index, 0, descriptors)

    def catch_up_with(self, contents: Contents, missed: Iterable[tuple[int, int]]) -> None:
        """Under the resources' lock."""
        self.uses = {}
        for index, element in missed:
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
        binding, table, chain = self._layout.bindings[index], self._logical.table, NULL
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
        self._layout.give_back(self._handle, self._pool)


class Copies:
    """The copies of one set that have one layout. Used under that set's lock.

    A set that is changed before each draw has thousands of copies in use, so neither a change nor
    a take may visit every copy. The changes are noted once, in order, and the search for idle
    copies is made less often as the copies grow in number.
    """

    def __init__(self, logical: LogicalDevice, variables: Variables) -> None:
        self._logical = logical
        self._variables = variables
        self._taken: list[Copy] = []  # those that may be in use
        self._idle: list[Copy] = []  # the oldest version first
        self._capacity = 0
        self._version = self._next_search = 0
        # By binding and element: the version that its latest change followed. The oldest first.
        self._changes: OrderedDict[tuple[int, int], int] = OrderedDict()

    def note_change(self, index: int, element: int) -> None:
        self._changes[index, element] = self._version
        self._changes.move_to_end((index, element))

    def take(self, contents: Contents) -> Copy:
        """A copy that no command buffer uses, with these contents."""
        layout, copy = self._variables.layout, None
        needed = 0 if layout.variable is None else len(contents[layout.variable])
        if layout.variable is not None and self._capacity < needed:
            most = layout.bindings[layout.variable].count
            self._capacity = min(max(needed, 2 * self._capacity), most)
        if self._version:
            patience = _PATIENCE if sum(map(len, contents)) >= _DEAR else 0
            copy = self._logical.planner.holding_lock(self._reuse, contents, needed, patience)
        if copy is None:
            self._taken.append(copy := Copy(self._logical, self._variables, self._capacity))
            copy.fill(contents)
        copy.version = self._version = self._version + 1
        return copy

    def _reuse(self, contents: Contents, capacity: int, patience: int) -> Copy | None:
        idle = self._idle
        if self._version >= self._next_search:
            self._find_idle()
            while len(idle) > 1 + _SPARE_COPIES and idle[0].version + patience < self._version:
                idle.pop(0).free()
        while idle and idle[-1].capacity < capacity:
            idle.pop().free()
        if not idle:
            return None
        self._taken.append(copy := idle.pop())
        changes = self._changes
        missed = takewhile(lambda key: changes[key] >= copy.version, reversed(changes))
        copy.catch_up_with(contents, missed)
        return copy

    def _find_idle(self) -> None:
        idle = set(filter(Copy.is_idle, self._taken))
        self._taken = [copy for copy in self._taken if copy not in idle]
        self._idle += idle
        self._idle.sort(key=lambda copy: copy.version)
        self._next_search = self._version + (len(self._taken) + len(self._idle)) // 8

    def free(self) -> None:
        for copies in (self._idle, self._taken):
            while copies:
                self._logical.planner.holding_lock(copies.pop().free)
