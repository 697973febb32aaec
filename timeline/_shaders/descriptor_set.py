"""Descriptor sets that know their resources."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import NoReturn

from .._basics.arguments import integer
from .._basics.errors import UsageError, UsageValueError
from .._basics.health import kept_open
from .._basics.interrupts import locked, uninterrupted
from .._lifetime import Object, inner_of
from .._resources.resource import ResourceState
from .._submit.logical import LogicalDevice
from .._tracking.access import HELD
from .binds import Bind
from .compute import ComputePipeline
from .copies import Copies
from .graphics import GraphicsPipeline
from .pipeline import PipelineState
from .raw_sets import RawSets
from .variables import Variables


class SetState(ResourceState):
    """The library's half of a `DescriptorSet`. Thread-safe."""

    def __init__(
        self, logical: LogicalDevice, variables: Variables, given: Sequence[object]
    ) -> None:
        super().__init__(logical)
        self.handle = None
        self.variables = variables
        self.binds: dict[Variables, Bind] = {}  # those that are up to date
        self._lock = threading.RLock()
        self._copies: dict[object, Copies] = {}  # by `Variables.uses`
        variables.check_count(given)
        # The program's own objects, which keep the resources from being dropped.
        self._given = [variables.listed(*each) for each in enumerate(given)]
        self._contents = [
            variable.describe_each(items)
            for variable, items in zip(variables.each, self._given, strict=True)
        ]

    @uninterrupted
    @kept_open
    @locked
    def put(self, index: int, element: int | None, given: object) -> None:
        """With no `element`, all of the binding is replaced."""
        self.check()
        variable, length = self.variables.each[index], len(self._given[index])
        if element is None:
            items = self.variables.listed(index, given)
            changes = dict(enumerate(items + [None] * (length - len(items))))
        else:
            most = self.variables.layout.bindings[index].count - 1
            changes = {integer(f"the index in {variable}", element, 0, most): given}
        described = variable.describe_each(changes.values())
        self.binds = {}
        more = [None] * (max(changes, default=-1) + 1 - length)
        self._given[index] += more
        self._contents[index] += more
        for (at, item), descriptor in zip(changes.items(), described, strict=True):
            self._given[index][at], self._contents[index][at] = item, descriptor
            for copies in self._copies.values():
                copies.note_change(index, at)

    @uninterrupted
    def make_bind(self, variables: Variables) -> Bind:
        """Raises unless the set suits the variables."""
        self.logical.add_on(RawSets).make_room(1)  # now, since no lock is held over a wait
        return self._make_bind(variables)

    @locked
    def _make_bind(self, variables: Variables) -> Bind:
        self.check()
        if (copies := self._copies.get(variables.uses)) is None:
            self._check_serves(variables)
            copies = self._copies[variables.uses] = Copies(self.logical, variables, self.variables)
        loan = copies.current(self._given, self._contents, self)
        copy = loan.item
        uses, tables = copy.uses()
        uses.append((self, HELD, None))
        bind = Bind(variables, copy.contents, copy.raw_set.handles, loan, uses, tables)
        self.binds[variables] = bind
        return bind

    def _check_serves(self, variables: Variables) -> None:
        """As a set of another number it needs all its bindings, or swapped sets would pass."""
        own = {each.binding.binding: each.binding for each in self.variables.each}
        fits = self.variables.number == variables.number or len(own) == len(variables.each)
        for wanted in (each.binding for each in variables.each if each.binding.stages):
            has = own.get(wanted.binding)
            if not (fits and has and has.type == wanted.type) or 0 < has.count < wanted.count:
                raise UsageValueError(
                    f"{self} does not fit {variables}. It was made for {self.variables}: give "
                    "the sets in order, each made from a pipeline that has all the set's bindings"
                )

    @locked
    def check_alive(self, variables: Variables) -> None:
        """Raise if the set, or a resource that it has now for the variables, has been destroyed."""
        self.check()
        contents = self._copies[variables.uses].selected(self._contents)
        for variable, descriptors in zip(variables.each, contents, strict=True):
            for each in descriptors:
                variable.check_descriptor(each)

    def expose(self) -> NoReturn:
        raise UsageError(
            f"{self} has no handle, since each change goes to another VkDescriptorSet: "
            "give it to commands.bind()"
        )

    @locked
    def release(self) -> None:
        self.binds, self._given = {}, []
        super().release()

    def free(self) -> None:
        while self._copies:
            self._copies.popitem()[1].close()


class DescriptorSet(Object[SetState]):
    """The `resources` for the bindings of the `set` of a pipeline, in the order of the bindings.

    Each is a `Buffer`, an `Image`, a part of either, a sampler, `(image, sampler)`, or a list of
    them for an array. The set keeps them alive, and serves any pipeline with some or all of these
    bindings.

    `descriptors[binding] = resource` and `descriptors[binding, index] = resource` change it at any
    time, and None empties an entry. An array without a size grows as needed. Commands that are
    already recorded keep what they had. Thread-safe.
    """

    __iter__ = None

    def __init__(
        self,
        pipeline: ComputePipeline | GraphicsPipeline,
        *resources: object,
        set: int = 0,
        name: str | None = None,
    ) -> None:
        state = inner_of(
            pipeline, PipelineState, "pipeline", "a ComputePipeline or a GraphicsPipeline"
        )
        state.check()
        variables = state.variables_of(integer("set", set))
        self._create(state.logical, name, SetState, state.logical, variables, resources)

    def __setitem__(self, key: int | tuple[int, int], resource: object) -> None:
        binding, element = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
        self._inner.put(self._inner.variables.index_of(binding), element, resource)
