"""A `VkDevice` with its queues, as the layers above see it."""

from __future__ import annotations

from collections.abc import Callable

from .._basics.errors import DestroyedObjectError
from .._driver import old_lavapipe, old_layer
from .._driver.binding import CData
from .._setup.features import Enabled
from .._setup.gpu import Gpu
from .._setup.instance import InstanceState
from .._sync.logical import Device, LogicalDeviceBase, logical_base_of
from .._sync.timelines import QueueTimeline
from .._tracking.pins import Recordings
from .._tracking.planner import Planner
from .submitter import Submitter


class LogicalDevice(LogicalDeviceBase):
    """Thread-safe once its queues have been added."""

    def __init__(self, instance: InstanceState, gpu: Gpu, handle: CData, enabled: Enabled) -> None:
        super().__init__(instance, gpu, handle, enabled)
        self.queues: list[Submitter] = []
        self.planner = Planner(self.new_lock(), self.queue_counters)
        self.recordings = Recordings()
        if 0 < instance.layer_version < old_layer.FIXED_BY:
            old_layer.keep_waits_and_signals_apart(self.table, self.lock)
        if old_lavapipe.skips_barriers(gpu.driver, gpu.properties.driverVersion):
            old_lavapipe.surround_barriers(self.table)

    def add_submitter(self, handle: CData, family: int, timeline: QueueTimeline) -> Submitter:
        self.queues.append(Submitter(handle, timeline, family, self.planner, self.recordings))
        self.families = sorted({*self.families, family})
        return self.queues[-1]

    def submitter_of(self, timeline: object) -> Submitter:
        for queue in self.queues:
            if queue.timeline is timeline:
                return queue
        raise DestroyedObjectError("the device has been destroyed")  # closing takes the queues


logical_device_of: Callable[[Device], LogicalDevice] = logical_base_of
