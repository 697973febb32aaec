"""One use of a resource by a command, with all that tracking has to know about it."""

from __future__ import annotations

import functools
from typing import Any

from .barrier import Range
from .use import WRITES

# Where a use comes from. A use with none of these bits is an argument of a `vkCmd*` method.
DECLARED = 1  # by `commands.use`, ahead of the commands that make the use
# By a transfer, a dispatch or a bind of the library's own. If raw calls have the buffer and the
# program never declared it, then such a use stands between all other work.
PROTECTED = 2
BOUND = 4  # by a bind or a draw. It may be inside a pass, and it lasts for all later draws.


class Access:
    """Immutable. Equal accesses are one object, so they hash and compare by identity."""

    __slots__ = ("layout", "only_reads", "origin", "overwrites", "use")

    def __init__(self, use: int, layout: int, origin: int, overwrites: bool) -> None:
        self.use = use
        self.layout = layout  # 0 for anything but an image
        self.origin = origin
        self.overwrites = overwrites  # whether it needs none of the earlier contents
        self.only_reads = not (use & WRITES or overwrites)


# A resource, its use, and the part of an image, which is None for all of the image.
ResourceUse = tuple[Any, Access, Range | None]
_access = functools.cache(Access)


def access_of(use: int, layout: int = 0, origin: int = 0, overwrites: bool = False) -> Access:
    return _access(use, layout, origin, bool(overwrites))


def performed_access(access: Access) -> Access:
    """The same use of a bind, for where it can have its barrier."""
    return _access(access.use, access.layout, access.origin & ~BOUND, access.overwrites)


# For a pipeline or a descriptor set, which a submit needs only to outlive it.
HELD = access_of(0)
