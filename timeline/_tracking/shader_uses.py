"""The uses that shaders make of their resources, joined where one resource has several."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

from .._basics.errors import UsageValueError
from .access import access_of
from .barrier import overlap
from .pins import Pinnable
from .repeats import Table
from .tracked import ResourceUse, Tracked
from .use import WRITES, name_of

GENERAL = 1  # VK_IMAGE_LAYOUT_GENERAL


class ShaderUses:
    """All that a dispatch or a draw does with the resources that are bound. Immutable."""

    __slots__ = ("each", "pinned", "tables")

    def join(self, uses: list[ResourceUse], tables: Sequence[Table] = ()) -> None:
        """For the constructors. Raises if two of the uses need different layouts."""
        for table in tables:
            uses += [table.uses[use[0]] for use in uses if use[0] in table.uses]
        self.pinned: set[Pinnable] = set(map(_resource, uses))
        self.each = combined(uses, self.names) if len(self.pinned) < len(uses) else uses
        self.tables = tables
        if tables:
            self.pinned.update(tables)

    def names(self, resource: Tracked) -> list[str]:
        """The shader's variables that hold the resource, for errors."""
        return []


_resource = itemgetter(0)


class JoinedUses(ShaderUses):
    """The uses of several descriptor sets, and those that the command makes `besides`."""

    def __init__(self, sets: Sequence[ShaderUses], besides: Iterable[ResourceUse] = ()) -> None:
        self._sets = sets
        uses = [use for each in sets for use in each.each]
        self.join([*uses, *besides], [table for each in sets for table in each.tables])

    def names(self, resource: Tracked) -> list[str]:
        return [name for each in self._sets for name in each.names(resource)]


def combined(
    uses: Iterable[ResourceUse], names: Callable[[Tracked], list[str]] = lambda _: []
) -> list[ResourceUse]:
    """Each part once, with all the uses that overlap it. Raises if they need two layouts."""
    by_resource: dict[Tracked, dict[ResourceUse, None]] = {}
    for use in uses:
        by_resource.setdefault(use[0], {})[use] = None
    result: list[ResourceUse] = []
    for group in by_resource.values():
        if len(group) == 1:
            result += group
            continue
        joined = {use[2]: _joined(use, group, names) for use in group}.values()
        # Writes come last: a read after a write would count as having seen that write.
        result += sorted(joined, key=lambda use: use[1].use & WRITES)
    return result


def _joined(
    use: ResourceUse, group: Iterable[ResourceUse], names: Callable[[Tracked], list[str]]
) -> ResourceUse:
    resource, access, part = use
    bits, origin, overwrites = 0, 0, True
    for _, other, other_part in group:
        if overlap(part, other_part):
            if other.layout != access.layout:
                raise UsageValueError(
                    f"{resource} is bound as {' and as '.join(names(resource))}, but "
                    f"{name_of(access.use)} and {name_of(other.use)} need different layouts: "
                    "use two images, or two levels of one"
                )
            bits |= other.use
            origin |= other.origin
            overwrites &= other.overwrites
    return resource, access_of(bits, access.layout, origin, overwrites), part


NO_USES = JoinedUses(())
ENDED_BY_PASS = JoinedUses(())  # in place of a bind that no longer holds
