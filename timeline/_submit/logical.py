"""A `VkDevice` with its queues, as the layers above see it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, cast

from .._basics.errors import DestroyedObjectError
from .._basics.interrupts import uninterrupted
from .._driver import old_lavapipe, old_layer
from .._driver.binding import CData
from .._setup.gpu import Enabled, Gpu
from .._setup.instance import InstanceState
from .._sync.counter import Counter, Moment
from .._sync.links import Links
from .._sync.logical import AddOn, Device, LogicalDeviceBase, logical_base_of
from .._sync.timelines import QueueTimeline
from .._tracking.access import access_of
from .._tracking.pins import Recordings
from .._tracking.planner import Planner
from .._tracking.tracked import Tracked
from .._tracking.use import TRANSFER_READ
from .backlog import Backlog, limits_of
from .family import QueueFamily
from .submitter import Submitter

MOST_HOST_ZEROS = 1 << 20  # the GPU fills more than this sooner than the host does


class NewBuffer(Protocol):
    size: int

    def zero_on_host(self, even_if_unshown: bool) -> bool:
        """Give the buffer its zeros. False if the GPU has to. Under the resources' lock."""


class KeptCommandPools(AddOn):
    """Puts off each `vkDestroyCommandPool` of ours until the device is destroyed.

    A layer that collects printed text looks at a finished submit's command buffers once more in the
    next submit, if its own thread is slow to forget them. It crashes if they have been freed.
    """

    def __init__(self, logical: LogicalDeviceBase) -> None:
        self._destroy = logical.table.vkDestroyCommandPool
        self._calls: list[tuple[CData, ...]] = []
        setattr(logical.table, "vkDestroyCommandPool", lambda *given: self._calls.append(given))  # noqa: B010

    def free(self) -> None:
        while self._calls:
            self._destroy(*self._calls.pop())


class LogicalDevice(LogicalDeviceBase):
    """Thread-safe once its queues have been added."""

    def __init__(self, instance: InstanceState, gpu: Gpu, handle: CData, enabled: Enabled) -> None:
        super().__init__(instance, gpu, handle, enabled)
        self.queues: list[Submitter] = []
        self.planner = Planner(self.new_lock())
        self.recordings = Recordings()
        if 0 < instance.layer_version < old_layer.FIXED_BY:
            old_layer.keep_waits_and_signals_apart(self.table, self.lock)
        if old_lavapipe.skips_barriers(gpu.driver, gpu.properties.driverVersion):
            old_lavapipe.surround_barriers(self.table)
        if instance.shader_printing:
            self.add_on(KeptCommandPools)

    def add_submitter(self, handle: CData, family: int, timeline: QueueTimeline) -> Submitter:
        backlog = Backlog(timeline, limits_of(self.gpu.properties.vendorID, self.gpu.driver))
        described = QueueFamily(family, self.gpu.families[family])
        self.planner.add_queue(timeline)
        shared = self.planner, self.recordings, self.fill_with_zeros
        self.queues.append(Submitter(handle, timeline, described, backlog, *shared))
        self.families = sorted({*self.families, family})
        return self.queues[-1]

    def submitter_of(self, timeline: object) -> Submitter:
        for queue in self.queues:
            if queue.timeline is timeline:
                return queue
        raise DestroyedObjectError("the device has been destroyed")  # closing takes the queues

    @uninterrupted
    def fill_with_zeros(
        self, buffers: list[NewBuffer], preferred: Counter | None = None
    ) -> Moment | None:
        """Give new buffers their zeros now. Returns the submit, unless the host could do it all.

        All raw work will follow that submit. So it goes to a queue that is behind no gate, and with
        no `preferred` queue to an idle queue, where there are such queues.

        Zeros behind a gate could erase what the gated work writes through an address. So if every
        queue is gated, the host writes them even where Vulkan wants a barrier to the host first.
        The writes that the barrier would show belong to an earlier buffer, and have finished.
        """
        gated = self.order.gated
        if not (rest := self.guarded(self.planner.holding_lock, self._left_by_host, buffers)):
            return None
        timeline = min(
            reversed(self.queue_counters),
            key=lambda queue: (gated(queue), queue is not preferred, queue.poll() < queue.last),
        )
        queue = self.submitter_of(timeline)
        links = Links(queue.timeline)
        links.act_for(self.planner.raw)
        uses = [(cast(Tracked, buffer), access_of(TRANSFER_READ), None) for buffer in rest]
        return timeline, queue.submit_own(lambda own: own.tracker.perform(uses), links, "zeros")

    def _left_by_host(self, buffers: list[NewBuffer]) -> list[NewBuffer]:
        """The host leaves a large buffer to a queue that is known to be idle, which is quicker."""
        queues = self.queue_counters
        all_gated = all(map(self.order.gated, queues))
        idle = any(queue.poll(queue.last) >= queue.last for queue in queues)
        spare = idle and not (self.planner.raw.has_raw_queue or self.gpu.is_cpu)
        return [
            each
            for each in buffers
            if (spare and each.size > MOST_HOST_ZEROS) or not each.zero_on_host(all_gated)
        ]


logical_device_of: Callable[[Device], LogicalDevice] = logical_base_of
