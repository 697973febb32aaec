"""What the queues of one family can do."""

from __future__ import annotations

from .._driver.binding import CData
from .._tracking.use import served_by


class QueueFamily:
    """Immutable. `properties` is the family's `VkQueueFamilyProperties`."""

    def __init__(self, index: int, properties: CData) -> None:
        self.index = index
        self.flags: int = properties.queueFlags
        self.uses = served_by(self.flags)
        step = properties.minImageTransferGranularity
        self.granularity: tuple[int, int, int] = step.width, step.height, step.depth
