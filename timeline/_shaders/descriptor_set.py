"""Descriptor sets that know their resources."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NoReturn

from .._basics.arguments import integer
from .._basics.errors import UsageError, UsageValueError, wrong_type
from .._basics.interrupts import locked, uninterrupted
from .._commands.pipeline import Pipeline
from .._device.logical import LogicalDevice
from .._lifetime import Object, inner_of
from .._resources.resource import ResourceState
from .copies import Copies, Copy
from .layouts import SetLayout
from .variables import Descriptor, Variable, Variables


class SetState(ResourceState):
    """The library's half of a `DescriptorSet`. Thread-safe."""

    serves = 0

    def __init__(self, logical: LogicalDevice, variables: Variables, given: Sequence[Any]) -> None:
        super().__init__(logical)
        self.born = 0  # a bind may make the set, so its age does not rule out any command buffer
        self.handle = None
        self.variables = variables
        self.layout = variables.layout
        self.current: dict[SetLayout, Copy] = {}  # the copies that are up to date
        # What prevents a bind: resources that are destroyed, and elements that must not be empty.
        self.obstacles: dict[Any, None] = {}
        self._lock = threading.RLock()
        self._copies: dict[SetLayout, Copies] = {}
        self._counts: dict[Any, int] = {}  # of the elements that hold each resource
        variables.check_count(given)
        # The program's own objects, which keep the resources from being dropped.
        self._given = [self._listed(*each) for each in enumerate(given)]
        self._contents = [
            [None if item is None else variable.describe(item) for item in items]
            for variable, items in zip(variables.each, self._given, strict=True)
        ]
        for index, descriptors in enumerate(self._contents):
            for element, descriptor in enumerate(descriptors):
                self._enter(index, element, descriptor)

    def _listed(self, index: int, given: Any) -> list[Any]:
        variable, most = self.variables.each[index], self.layout.bindings[index].count
        if not variable.binding.is_array:
            return [given]
        if given is not None and not isinstance(given, list):
            raise wrong_type(f"{variable}, an array,", "a list", given)
        items = [None] * variable.binding.count if given is None else list(given)
        if variable.binding.count not in (0, len(items)) or len(items) > most:
            limit = "" if variable.binding.count else "at most "
            raise UsageValueError(f"{variable} has {limit}{most} elements, not {len(items)}")
        return items

    # Changes

    @uninterrupted
    def put(self, index: int, element: int | None, given: Any) -> None:
        """With no `element`, all of the binding is replaced."""
        self.logical.health.keep_open(self._put, index, element, given)

    @locked
    def _put(self, index: int, element: int | None, given: Any) -> None:
        self.check()
        variable, length = self.variables.each[index], len(self._given[index])
        if element is None:
            items = self._listed(index, given)
            changes = dict(enumerate(items + [None] * (length - len(items))))
        else:
            most = self.layout.bindings[index].count - 1
            changes = {integer(f"the index in {variable}", element, 0, most): given}
        described = [None if item is None else variable.describe(item) for item in changes.values()]
        self.current = {}
        for more in range(length, max(changes, default=0) + bool(changes)):
            self._given[index].append(None)
            self._contents[index].append(None)
            self._enter(index, more, None)
        for (at, item), descriptor in zip(changes.items(), described, strict=True):
            self._replace(index, at, descriptor)
            self._given[index][at] = item

    def _replace(self, index: int, element: int, descriptor: Descriptor | None) -> None:
        old, self._contents[index][element] = self._contents[index][element], descriptor
        self.obstacles.pop((index, element), None)
        self._enter(index, element, descriptor)
        if old and (resource := old[1]):
            self._counts[resource] -= 1
            if not self._counts[resource]:
                del self._counts[resource], resource.keepers[self]
                self.obstacles.pop(resource, None)
        for copies in self._copies.values():
            copies.note_change(index, element)

    def _enter(self, index: int, element: int, descriptor: Descriptor | None) -> None:
        if descriptor is None:
            if not self.layout.bindings[index].may_be_empty:
                self.obstacles[index, element] = None
        elif resource := descriptor[1]:
            self._counts[resource] = self._counts.get(resource, 0) + 1
            resource.keepers[self] = None
            if resource.destroyed:  # looked at last: a later destroy calls `note_destroyed`
                self.obstacles[resource] = None

    def note_destroyed(self, resource: object) -> None:
        self.obstacles[resource] = None

    def hold(self, dropped: object) -> bool:
        """One of its resources can be dropped only together with the set."""
        return False

    # Binding

    @uninterrupted
    @locked
    def take_copy(self, held: set[Any], variables: Variables) -> Copy:
        """A copy that is up to date. It is put in `held` before a change can pass it on."""
        self.check()
        for obstacle in list(self.obstacles):
            self._refuse(obstacle, variables.each)
        layout = variables.layout
        if layout not in self._copies:
            self._copies[layout] = Copies(self.logical, variables)
        copy = self.current.get(layout) or self._copies[layout].take(self._contents)
        self.current[layout] = copy
        held.add(copy)
        return copy

    @locked
    def check_serves(self, variables: Variables) -> None:
        """Raise unless the resources also suit the variables of another pipeline."""
        self.check()
        for index, (own, other) in enumerate(zip(self.variables.each, variables.each, strict=True)):
            if other.asks_more_than(own):
                for item, descriptor in zip(self._given[index], self._contents[index], strict=True):
                    if item is not None and other.describe(item) != descriptor:
                        raise UsageValueError(
                            f"cannot bind {other}: {self} views its buffer in the format of {own}"
                        )

    def _refuse(self, obstacle: Any, variables: Sequence[Variable]) -> None:
        if isinstance(obstacle, tuple):
            variable = variables[obstacle[0]]
            where = f"element {obstacle[1]} of " * variable.binding.is_array
            raise UsageValueError(f"cannot bind {self}: {where}{variable} is empty")
        for variable, descriptors in zip(variables, self._contents, strict=True):
            if any(each and each[1] is obstacle for each in descriptors):
                variable.check_alive(obstacle)
        self.obstacles.pop(obstacle, None)  # it was replaced just as it was destroyed

    # Its end

    def expose(self) -> NoReturn:
        raise UsageError(
            f"{self} has no handle, since each change goes to another VkDescriptorSet: "
            "give it to commands.bind()"
        )

    def release(self) -> None:
        self._let_go()
        super().release()

    @locked
    def _let_go(self) -> None:
        self.current = {}
        self._given = []
        while self._counts:
            self._counts.popitem()[0].keepers.pop(self, None)

    def free(self) -> None:
        for copies in self._copies.values():
            copies.free()


class DescriptorSet(Object[SetState]):
    """The `resources` for the bindings of the `set` of a pipeline, in the order of the bindings.

    Each is a `Buffer`, an `Image`, a part of either, a sampler, `(image, sampler)`, or a list of
    them for an array. The set keeps them alive, and serves any pipeline with the same bindings.

    `descriptors[binding] = resource` and `descriptors[binding, index] = resource` change it at any
    time, and None empties an entry. An array without a size grows as needed. Commands that are
    already recorded keep what they had. Thread-safe.
    """

    __iter__ = None

    def __init__(
        self, pipeline: Object[Any], *resources: Any, set: int = 0, name: str | None = None
    ) -> None:
        state = inner_of(pipeline, Pipeline, "pipeline", "a ComputePipeline or a GraphicsPipeline")
        state.check()
        variables = state.variables_of(integer("set", set))
        self._create(state.parent, name, SetState, state.parent, variables, resources)

    def __setitem__(self, key: int | tuple[int, int], resource: Any) -> None:
        binding, element = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
        self._inner.put(self._inner.variables.index_of(binding), element, resource)


def for_one_bind(logical: LogicalDevice, variables: Variables, given: Sequence[Any]) -> Any:
    """A set that is dropped after the bind, and so goes with its command buffer."""
    descriptors = DescriptorSet.__new__(DescriptorSet)
    descriptors._create(logical, None, SetState, logical, variables, given)  # noqa: SLF001
    return descriptors
