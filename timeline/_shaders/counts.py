"""Holding a pipeline's descriptors against the GPU's limits, and sizing the arrays with no size.

Some limits count all the sets of a pipeline, and some count what each stage sees. Arrays without
a size share what the other bindings leave. A GPU may have a second group of limits for layouts that
are marked as update-after-bind, and MoltenVK has room for a table only there. The mark alone gives
those limits, so no descriptor is in fact updated after its bind.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace

from .._basics.errors import UsageValueError
from .._spirv.reflection import Binding
from .._spirv.spirv import FRAGMENT, STAGE_NAMES
from .kinds import KINDS

LEAST_TABLE = 1024  # the entries that an array without a size has, if the GPU allows so many
_LARGEST_TABLE = 1 << 20
_WITH_NO_LIMIT = 1 << 14  # for acceleration structures, whose limits belong to their extension


def fit(
    limits: SimpleNamespace, bindings: Sequence[Binding], colors: int
) -> tuple[dict[Binding, int], bool]:
    """The most entries of each array without a size, and whether that takes update-after-bind."""
    tried = []
    if not all(each.count for each in bindings):
        for mark in ("", "UpdateAfterBind"):
            with suppress(UsageValueError):
                tried.append((_share(limits, bindings, colors, mark), bool(mark)))
    tried = tried or [(_share(limits, bindings, colors, ""), False)]
    return max(tried, key=lambda each: min([LEAST_TABLE, *each[0].values()]))


def _share(
    limits: SimpleNamespace, bindings: Sequence[Binding], colors: int, mark: str
) -> dict[Binding, int]:
    counted: dict[tuple[str, int], list[Binding]] = defaultdict(list)
    for binding in bindings:
        for limit in _limits_of(binding, mark):
            counted[limit].append(binding)
    tables = [each for each in bindings if not each.count]
    most = {t: _LARGEST_TABLE if KINDS[t.type].counted_as else _WITH_NO_LIMIT for t in tables}
    for (name, stage), group in counted.items():
        needed, limit = sum(each.count or 1 for each in group), getattr(limits, name)
        needed += colors * (stage == FRAGMENT and name.endswith("Resources"))
        if needed > limit:
            who = f"the {STAGE_NAMES[stage]} shader needs" if stage else "these shaders need"
            names = ", ".join(repr(each.name) for each in group)
            raise UsageValueError(
                f"{who} {needed} of {name}, for {names}; this GPU has {limit}: use fewer"
            )
        # A third of the limit at most, so that most pipelines agree and share their layouts.
        for table in (tables := [each for each in group if not each.count]):
            share = 1 + (limit - needed) // len(tables)
            most[table] = min(most[table], share, max(limit // 3, LEAST_TABLE))
    return most


def _limits_of(binding: Binding, mark: str) -> Iterator[tuple[str, int]]:
    """Each limit's name, and its stage or else 0."""
    kind, stages = KINDS[binding.type], [each for each in STAGE_NAMES if each & binding.stages]
    for end in kind.counted_as:
        yield from ((f"maxPerStageDescriptor{mark}{end}", stage) for stage in stages)
        yield f"maxDescriptorSet{mark}{end}", 0
    if kind.usage:
        yield from ((f"maxPerStage{mark}Resources", stage) for stage in stages)
