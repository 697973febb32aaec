"""Raw resources that the program has dropped. They stay allocated until the device goes."""

from __future__ import annotations

import logging

from .._lifetime import Child
from .._sync.logical import AddOn, LogicalDeviceBase

log = logging.getLogger("timeline")
WORTH_LOGGING = 64 << 20  # bytes in all; by default, Python hides a leak's ResourceWarning


class Leaks(AddOn):
    """Thread-safe."""

    def __init__(self, logical: LogicalDeviceBase) -> None:
        self._sizes: dict[Child, int] = {}
        self._total = 0

    def add(self, resource: Child, size: int) -> None:
        self._sizes[resource] = size
        before, self._total = self._total, self._total + size
        if before < WORTH_LOGGING <= before + size:
            log.warning("%s", self.describe())

    def describe(self) -> str:
        """The text is empty if the dropped resources hold no memory."""
        sizes = self._sizes.copy()
        if not (total := sum(sizes.values())):
            return ""
        largest = max(sizes, key=sizes.__getitem__)
        return (
            f"{total / 2**20:.0f} MiB are held by {len(sizes)} buffers and images that were "
            "dropped after raw calls had their handles, such as "
            f"{largest.describe(with_site=True)}: call destroy() on such resources"
        )
