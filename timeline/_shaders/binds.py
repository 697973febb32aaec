"""Binds are checked once, and kept.

The same variables with the same resources give the same checks, the same descriptor set and the
same uses. A `Bind` has all of those, and a cache keeps the bind for later command buffers.

A key has the library's states. It has no handle, since handles are recycled, and no public object,
which could then never be dropped. A command buffer holds the binds that it uses, so leaving the
cache never frees a descriptor set that is in use. The bind of a destroyed resource stays in the
cache until the cache is full, since a command has to check for destroyed resources anyway.

A program that makes a buffer for each result would fill the cache with binds that never come again.
So the bind of a resource that has had no submit is kept only for its own command buffer.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from operator import attrgetter

from .._driver.binding import CData
from .._resources.buffer import Buffer
from .._resources.image import Image
from .._resources.parts import BufferPart, ImagePart
from .._submit.recording import Recording
from .._sync.logical import AddOn, LogicalDeviceBase
from .._tracking.repeats import Table
from .._tracking.shader_uses import ShaderUses
from .._tracking.tracked import ResourceUse, Tracked
from .raw_sets import RawSets
from .samplers import Sampler
from .variables import Contents, Descriptor, Variable, Variables

MOST_KEPT = 4096  # binds; each 16 descriptors of an array count as one more
_serials = itertools.count()
_never_submitted = attrgetter("never_submitted")


class Bind(ShaderUses):
    """Checked resources in a descriptor set, with what a shader does with them. Immutable."""

    __slots__ = ("_contents", "_loan", "_variables", "handles", "number", "serial")

    def __init__(
        self,
        variables: Variables,
        contents: Contents,
        handles: CData,
        loan: object,
        uses: list[ResourceUse],
        tables: Sequence[Table] = (),
    ) -> None:
        """`loan` keeps the descriptor set from being changed."""
        self.handles = handles
        self.number = variables.number  # of the set
        self.serial = next(_serials)  # for those who remember a bind, and must not hold its loan
        self._loan = loan
        self._variables = variables
        self._contents = contents
        self.join(uses, tables)

    def descriptors(self, variable: Variable) -> Sequence[Descriptor | None]:
        return self._contents[self._variables.indices[variable.binding.binding]]

    def names(self, resource: Tracked) -> list[str]:
        return list(map(str, self._variables.holding(self._contents, resource)))


class Binds(AddOn):
    """The cache of one device. Thread-safe, with no lock: two threads may both make a bind."""

    def __init__(self, logical: LogicalDeviceBase) -> None:
        self.kept: dict[object, Bind] = {}
        self.raw_sets = logical.add_on(RawSets)
        self._size = 0

    def make(
        self, variables: Variables, given: Sequence[object], key: object, recording: Recording
    ) -> Bind:
        """Raises, and names the variable, unless the resources suit the variables."""
        layout = variables.layout
        if len(given) != len(variables.each):
            variables.check_count(given)
        if not layout.is_plain:
            contents = variables.describe_arrays(given)
            uses = [each[1] for array in contents for each in array if each and each[1]]
            capacity = layout.capacity_for(contents)
        else:
            data, uses, contents, capacity = b"", [], [], 0
            for variable, item in zip(variables.each, given):  # noqa: B905  # checked above
                descriptor = variable.describe(item)
                contents.append((descriptor,))
                data += descriptor[0]
                if descriptor[1]:
                    uses.append(descriptor[1])
        loan = self.raw_sets.lend((layout, capacity))
        bind = Bind(variables, contents, loan.item.handles, loan, uses)
        # The resources are pinned before the driver gets their handles. If a resource has been
        # destroyed since its check, the second check raises with the variable's name.
        if not recording.pins.pin(bind.pinned):
            return self.make(variables, given, key, recording)
        if layout.is_plain:
            loan.item.write_joined(data)
        else:
            loan.item.write_all(variables, contents, capacity)
        if key is not None and any(map(_never_submitted, bind.pinned)):
            recording.new_binds[key] = bind
        elif key is not None:
            if self._size >= MOST_KEPT:  # all go, and those in use come back at one miss each
                self.trim(True)
            self._size += 1 + len(uses) // 16
            self.kept[key] = bind
        return bind

    def trim(self, everything: bool) -> bool:
        if everything:
            self._size = 0
            self.kept.clear()
        return False


def key_for(variables: Variables, given: Sequence[object]) -> object:
    """None if there is a raw handle among the resources, or a mistake."""
    try:
        return variables, *map(_key_of, given)
    except (TypeError, RecursionError):
        return None


def _key_of(given: object) -> object:
    if isinstance(given, (Buffer, Image)):
        return given._inner  # noqa: SLF001
    if isinstance(given, (list, tuple)):
        return type(given), *map(_key_of, given)
    if isinstance(given, BufferPart):
        return _key_of(given.buffer), given.offset, given.size
    if isinstance(given, ImagePart):
        return _key_of(given.image), given.subresources, given.format
    if given is None or type(given) in (Sampler, int):  # an int is the format of a texel buffer
        return given
    raise TypeError
