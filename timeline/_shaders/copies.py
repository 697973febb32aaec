"""The `VkDescriptorSet`s behind one `DescriptorSet`.

Vulkan forbids changing a descriptor set that a command buffer uses. So a change goes to another
copy, and the commands that are already recorded keep the copy that they have. A copy that nothing
uses any more is brought up to date by the changes that it has missed, which is why a large table
costs only what changes in it.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from .._memory.lending import Lender, Loan
from .._submit.logical import LogicalDevice
from .._tracking.repeats import Table
from .._tracking.tracked import ResourceUse
from .counts import LEAST_TABLE
from .raw_sets import RawSet, RawSets
from .variables import Contents, Descriptor, Variable, Variables

LEAST_IN_A_TABLE = 32  # fewer resources are cheaper to track one by one


class Copy:
    """It is changed under its set's lock, and only while no command buffer has its loan."""

    def __init__(self, loan: Loan[RawSet], variables: Variables) -> None:
        self.raw_set = loan.item
        self.version = -1  # the last change that it has. A new copy has none of the contents.
        self.contents: list[list[Descriptor | None]] = [[] for _ in variables.each]
        self._loan = loan
        self._variables = variables
        self._table = Table()  # whole resources that are only read
        self._others: dict[ResourceUse, None] = {}
        self._counts: dict[ResourceUse, int] = {}  # of the elements that make each use

    def replace(self, index: int, element: int, descriptor: Descriptor | None) -> None:
        """Under the resources' lock. It leaves the writing to the caller."""
        descriptors, variable = self.contents[index], self._variables.each[index]
        descriptors += [None] * (element + 1 - len(descriptors))
        self._count(variable, descriptor, 1)
        self._count(variable, descriptors[element], -1)
        descriptors[element] = descriptor

    def _count(self, variable: Variable, descriptor: Descriptor | None, step: int) -> None:
        if descriptor is None or descriptor[1] is None:
            return
        resource, _, part = descriptor[1]  # the access is that of the set's own pipeline
        use = resource, variable.access_to(resource), part
        count = self._counts[use] = self._counts.get(use, 0) + step
        in_table = variable.reads_plainly and part is None
        if count == 1 and step > 0:
            self._table.add(use) if in_table else self._others.setdefault(use)
        elif count == 0:
            del self._counts[use]
            self._table.remove(resource) if in_table else self._others.pop(use)

    def uses(self) -> tuple[list[ResourceUse], list[Table]]:
        if len(self._table.uses) < LEAST_IN_A_TABLE:
            return [*self._others, *self._table.uses.values()], []
        return list(self._others), [self._table]

    def close(self) -> None:
        """Under the resources' lock."""
        for resource in list(self._table.uses):
            self._table.remove(resource)
        del self._loan


class Copies(Lender[int, Copy]):
    """The copies of one set for pipelines that use the set alike. Under that set's lock.

    A kind is a capacity. A set that is changed before each draw has thousands of copies, so no
    change visits the copies: each change is noted once, in order.
    """

    budget = 64

    def __init__(self, logical: LogicalDevice, variables: Variables, own: Variables) -> None:
        """`own` are the set's bindings. The pipelines' `variables` may be only some of those."""
        super().__init__(logical)
        self._planner = logical.planner
        self._variables = variables
        # For each variable that the shaders use, the index of its binding among the set's own.
        bindings = [each.binding for each in variables.each]
        self._sources = [own.indices[each.binding] if each.stages else None for each in bindings]
        pairs = zip(variables.each, self._sources, strict=True)
        self._asks_more = [at is not None and v.asks_more_than(own.each[at]) for v, at in pairs]
        self._current: Loan[Copy] | None = None  # the copy that is up to date
        self._version = 0
        self._changes: OrderedDict[tuple[int, int], int] = OrderedDict()  # the version of each

    def note_change(self, source: int, element: int) -> None:
        index = self._sources.index(source) if source in self._sources else None
        if index is not None and not 0 < self._variables.each[index].binding.count <= element:
            self._current = None
            self._changes[index, element] = self._version = self._version + 1
            self._changes.move_to_end((index, element))

    def selected(self, contents: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        """The part of the set's contents that the variables take. A compiler gives `textures[]` a
        size where no variable indexes it, and such an array takes the first elements."""
        found: list[Sequence[Any]] = []
        for variable, at in zip(self._variables.each, self._sources, strict=True):
            count, elements = (0, ()) if at is None else (variable.binding.count, contents[at])
            if count not in (0, len(elements)):
                elements = [*elements[:count], *[None] * (count - len(elements))]
            found.append(elements)
        return found

    def current(self, given: list[list[object]], contents: Contents, owner: object) -> Loan[Copy]:
        """A copy with the set's contents, which describe what was `given` to the set."""
        if self._current is None:
            variables, changes, contents = self._variables, self._changes, self.selected(contents)
            variables.check_filled(contents, owner)
            capacity = variables.layout.capacity_for(contents, LEAST_TABLE)
            copy = (loan := self.lend(capacity, may_wait=False)).item
            if copy.version < 0:
                missed = [(i, at) for i, array in enumerate(contents) for at in range(len(array))]
            else:
                missed = list(takewhile(lambda key: changes[key] > copy.version, reversed(changes)))
            new = {(index, at): contents[index][at] for index, at in missed}
            items = self.selected(given) if any(self._asks_more) else []
            for index, at in (key for key in missed if self._asks_more[key[0]] and new[key]):
                new[index, at] = variables.each[index].describe(items[index][at])
            self._planner.holding_lock(self._update, copy, new, capacity)
            self._current = loan
            raw_sets = self._logical.add_on(RawSets)
            # A frame begins with all its copies free, so those go only when sets are getting short.
            if raw_sets.size > raw_sets.budget // 2:
                self.keep_to_budget()
        return self._current

    def _update(self, copy: Copy, new: dict[tuple[int, int], Descriptor | None], room: int) -> None:
        """The resources' lock keeps a resource that is alive now from being freed meanwhile."""
        variables, is_new = self._variables, copy.version < 0
        for (index, _), descriptor in new.items():
            variables.each[index].check_descriptor(descriptor)
        for (index, element), descriptor in new.items():
            copy.replace(index, element, descriptor)
            if not is_new:
                copy.raw_set.write(variables, index, element, [descriptor])
        if is_new:
            copy.raw_set.write_all(variables, copy.contents, room)
        copy.version = self._version

    def make(self, kind: int) -> Copy:
        loan = self._logical.add_on(RawSets).lend((self._variables.layout, kind), may_wait=False)
        return Copy(loan, self._variables)

    def destroy(self, item: Copy) -> None:
        self._planner.holding_lock(item.close)
