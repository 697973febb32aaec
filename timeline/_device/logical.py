"""A `VkDevice` with its queues, as the layers above see it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._basics.errors import DestroyedObjectError
from .._basics.interrupts import locked, uninterrupted
from .._commands.backlog import Backlog, limits_of
from .._commands.family import QueueFamily
from .._commands.pins import Pins
from .._commands.resource import Resource
from .._commands.submitter import Submitter
from .._driver import old_lavapipe, old_layer
from .._lifetime import Child
from .._sync.counter import Counter, Moment
from .._sync.links import Links
from .._sync.logical import Device, LogicalDeviceBase, logical_base_of
from .._sync.timelines import QueueTimeline
from .._tracking.access import access_of
from .._tracking.planner import Planner
from .._tracking.use import TRANSFER_READ
from . import validation
from .gpu import Enabled, Gpu
from .instance import InstanceState

_Result = TypeVar("_Result")
MOST_HOST_ZEROS = 1 << 20  # the GPU fills more than this sooner than the host does


class LogicalDevice(LogicalDeviceBase):
    """Thread-safe once its queues have been added."""

    def __init__(self, instance: InstanceState, gpu: Gpu, handle: Any, enabled: Enabled) -> None:
        super().__init__(handle, gpu.max_difference)
        self.instance = instance
        self.gpu = gpu
        self.limits = gpu.limits
        self.extensions, self.features = enabled
        self.has_null_descriptors = "nullDescriptor" in self.features
        self.queues: list[Submitter] = []
        self.families: list[int] = []  # each once, ascending
        self.planner = Planner(self.new_lock(), self.fill_with_zeros)
        self.pins = Pins()
        if 0 < instance.layer_version < old_layer.FIXED_BY:
            old_layer.keep_waits_and_signals_apart(self.table, self.lock)
        if old_lavapipe.skips_barriers(gpu.driver, gpu.properties.driverVersion):
            old_lavapipe.surround_barriers(self.table)
        if instance.shader_printing:
            self.add_on(validation.KeptCommandPools)
        if "VK_KHR_external_semaphore_fd" in self.extensions:
            self.identity = gpu.timeline_identity()

    def add_submitter(self, handle: Any, family: int, timeline: QueueTimeline) -> Submitter:
        backlog = Backlog(timeline, limits_of(self.gpu.properties.vendorID, self.gpu.driver))
        described = QueueFamily(family, self.gpu.families[family])
        self.planner.add_queue(timeline)
        self.queues.append(Submitter(handle, timeline, described, backlog, self.planner, self.pins))
        self.families = sorted({*self.families, family})
        return self.queues[-1]

    def submitter_of(self, timeline: object) -> Submitter:
        for queue in self.queues:
            if queue.timeline is timeline:
                return queue
        raise DestroyedObjectError("the device has been destroyed")  # closing takes the queues

    def wait_unless_gated(self, timeline: object, value: int) -> bool:
        return self.submitter_of(timeline).backlog.wait_unless_gated(value)

    @uninterrupted
    def fill_with_zeros(
        self, buffers: list[Resource], preferred: Counter | None = None
    ) -> Moment | None:
        """Give new buffers their zeros now. Returns the submit, unless the host could do it all.

        All raw work will follow that submit. So it goes to a queue that is behind no gate, and with
        no `preferred` queue to an idle queue, where there are such queues.

        Zeros behind a gate could erase what the gated work writes through an address. So if every
        queue is gated, the host writes them even where Vulkan wants a barrier to the host first.
        The writes that the barrier would show belong to an earlier buffer, and have finished.
        """
        gated = self.order.gated
        holding_lock, all_gated = self.planner.holding_lock, all(map(gated, self.queue_counters))
        if not (rest := self.health.keep_open(holding_lock, self._unzeroed, buffers, all_gated)):
            return None
        timeline = min(
            reversed(self.queue_counters),
            key=lambda queue: (gated(queue), queue is not preferred, queue.poll() < queue.last),
        )
        queue = self.submitter_of(timeline)
        links = Links(queue.timeline)
        links.act_for(self.planner)
        uses = [(buffer, access_of(TRANSFER_READ), None) for buffer in rest]
        return timeline, queue.submit_own(lambda own: own.tracker.perform(uses), links, "zeros")

    def _unzeroed(self, buffers: list[Resource], even_if_unshown: bool) -> list[Resource]:
        self.health.check()
        return [
            buffer
            for buffer in buffers
            if (buffer.size > MOST_HOST_ZEROS and self._has_a_spare_queue())
            or not buffer.zero_on_host(even_if_unshown)
        ]

    def _has_a_spare_queue(self) -> bool:
        """Whether a queue is known to be idle, and is quicker than the host."""
        idle = any(queue.poll(queue.last) >= queue.last for queue in self.queue_counters)
        return idle and not (self.planner.has_raw_queue or self.gpu.is_cpu)

    @uninterrupted
    def make_for(self, child: Child, make: Callable[[Any], _Result], argument: Any) -> _Result:
        """Call `make(argument)` under the device's lock, unless `child` has been destroyed."""
        made: _Result = self.health.keep_open(self._make_for, child, make, argument)
        return made

    @locked
    def _make_for(self, child: Child, make: Callable[[Any], _Result], argument: Any) -> _Result:
        child.check()
        self.health.check()
        return make(argument)

    def set_name(self, kind: str, handle: Any, name: str) -> None:
        self.instance.set_name(self.handle, kind, handle, name)


logical_device_of: Callable[[Device], LogicalDevice] = logical_base_of
