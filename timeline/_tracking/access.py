"""One use of a resource by a command, with all that tracking has to know about it."""

from __future__ import annotations

import functools
from typing import Any

# Where a use comes from. A use with none of these bits is an argument of a `vkCmd*` method.
DECLARED = 1  # by `commands.use`, ahead of the commands that make the use
# By a transfer, a dispatch or a bind of the library's own. If raw calls have the buffer and the
# program never declared it, then such a use stands between all other work.
PROTECTED = 2


class Access:
    """Immutable. Equal accesses are one object, so they hash and compare by identity."""

    __slots__ = ("after", "layout", "origin", "overwrites", "use")

    def __init__(self, use: int, layout: int, origin: int, overwrites: bool) -> None:
        self.use = use
        self.layout = layout  # 0 for anything but an image
        self.origin = origin
        self.overwrites = overwrites  # whether it needs none of the earlier contents
        self.after: dict[object, Any] = {}  # by summary, what `advance` has given for this use


_access = functools.cache(Access)


def access_of(use: int, layout: int = 0, origin: int = 0, overwrites: bool = False) -> Access:
    return _access(use, layout, origin, bool(overwrites))


# For a pipeline or a descriptor set, which only has to outlive the submit.
HELD = access_of(0)
