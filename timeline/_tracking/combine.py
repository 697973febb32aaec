"""The uses that shaders make of their resources, joined where one resource has several."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._basics.errors import UsageValueError
from .access import Access, ResourceUse, access_of
from .barrier import overlap
from .repeats import FixedReads
from .use import WRITES, name_of

GENERAL = 1  # VK_IMAGE_LAYOUT_GENERAL
Names = Callable[[Any], Sequence[object]]  # gives the shader's variables that hold a resource


def combined(uses: Iterable[ResourceUse], names: Names = lambda _: ()) -> list[ResourceUse]:
    """Each part once, with all the uses that overlap it. Raises if they need two layouts."""
    by_resource: dict[object, dict[ResourceUse, None]] = {}
    for use in uses:
        by_resource.setdefault(use[0], {})[use] = None
    result: list[ResourceUse] = []
    for group in by_resource.values():
        if len(group) == 1:
            result += group
        else:
            joined = {use[2]: _joined(use, group, names) for use in group}.values()
            # Writes come last: a read after a write would count as having seen that write.
            result += sorted(joined, key=lambda use: use[1].use & WRITES)
    return result


def _joined(use: ResourceUse, group: Iterable[ResourceUse], names: Names) -> ResourceUse:
    resource, access, part = use
    bits, origin, overwrites = 0, 0, True
    for _, other, other_part in group:
        if overlap(part, other_part):
            if other.layout != access.layout:
                raise UsageValueError(
                    f"{resource} is bound as {' and as '.join(map(str, names(resource)))}, but "
                    f"{name_of(access.use)} and {name_of(other.use)} need different layouts: "
                    "use two images, or two levels of one"
                )
            bits |= other.use
            origin |= other.origin
            overwrites &= other.overwrites
    return resource, access_of(bits, access.layout, origin, overwrites), part


class ShaderUses:
    """All that a dispatch or a draw does with the resources of a bind. Immutable.

    `tables` are large arrays of descriptors that are only read, and are tracked as a whole.
    """

    __slots__ = ("_split", "each", "names", "resources", "tables")

    def __init__(self, each: list[ResourceUse], tables: Sequence[FixedReads], names: Names) -> None:
        for table in tables:
            each = each + [
                (use[0], table.access, None) for use in each if use[0] in table.resources
            ]
        resources: set[Any] = set()
        for use in each:
            resources.add(use[0])
        self.each = combined(each, names) if len(resources) < len(each) else each
        self.resources = resources  # the resources of `each`, without the tables
        self.tables = tables
        self.names = names
        self._split: Any = None

    @staticmethod
    def joined(sets: Sequence[ShaderUses]) -> ShaderUses:
        return ShaderUses(
            [use for each in sets for use in each.each],
            [table for each in sets for table in each.tables],
            lambda resource: [name for each in sets for name in each.names(resource)],
        )

    def split(self) -> tuple[list[tuple[Access, set[Any]]], list[ResourceUse]]:
        """The plain reads as sets, which no other plain read can conflict with, and the rest."""
        if self._split is None:
            reads: dict[Access, set[Any]] = {}
            others = []
            for use in self.each:
                resource, access, part = use
                if access.only_reads and part is None and access.layout != GENERAL:
                    reads.setdefault(access, set()).add(resource)
                else:
                    others.append(use)
            self._split = list(reads.items()), others
        return self._split  # type: ignore[no-any-return]


NO_USES = ShaderUses([], (), lambda _: ())
