"""A `VkDevice` with its queues, as the layers above see it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._commands.backlog import Backlog, limits_of
from .._commands.planner import Planner
from .._commands.pool import CommandPool
from .._commands.recording import Recording
from .._commands.submitter import Submitter
from .._driver import old_layer
from .._sync.logical import Device, LogicalDeviceBase, logical_base_of
from .._sync.timelines import QueueTimeline
from . import validation
from .gpu import Enabled, Gpu
from .instance import InstanceState

_Result = TypeVar("_Result")


class LogicalDevice(LogicalDeviceBase):
    """Thread-safe once its queues have been added."""

    def __init__(self, instance: InstanceState, gpu: Gpu, handle: Any, enabled: Enabled) -> None:
        super().__init__(handle, gpu.max_difference)
        self.instance = instance
        self.gpu = gpu
        self.extensions, self.features = enabled
        self.queues: list[Submitter] = []
        self.families: list[int] = []  # each once, ascending
        self._resources_lock = self.new_lock()
        self._planners: list[Planner] = []
        if 0 < instance.layer_version < old_layer.FIXED_BY:
            old_layer.keep_waits_and_signals_apart(self.table, self.lock)
        if instance.shader_printing:
            self.add_on(validation.KeptCommandPools)
        if "VK_KHR_external_semaphore_fd" in self.extensions:
            self.identity = gpu.timeline_identity()

    def add_submitter(self, handle: Any, family: int, timeline: QueueTimeline) -> Submitter:
        backlog = Backlog(timeline, limits_of(self.gpu.properties.vendorID, self.gpu.driver))
        pool = CommandPool(timeline, backlog, family, self.gpu.families[family])
        self._planners.append(Planner(pool, self._resources_lock, self._planners))
        self.queues.append(Submitter(handle, pool, self._planners[-1]))
        self.families = sorted({*self.families, family})
        return self.queues[-1]

    def submitter_of(self, timeline: object) -> Submitter:
        return next(queue for queue in self.queues if queue.timeline is timeline)

    def between_plans(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call `function` under the resources' lock, so that no submit is changing one of them."""
        return self._planners[0].holding_lock(function, *arguments)

    def open_recordings(self) -> list[Recording]:
        recordings: list[Recording] = []
        for queue in self.queues:
            recordings += queue.pool.open.copy()
        return recordings

    def set_name(self, kind: str, handle: Any, name: str) -> None:
        self.instance.set_name(self.handle, kind, handle, name)


logical_device_of: Callable[[Device], LogicalDevice] = logical_base_of
