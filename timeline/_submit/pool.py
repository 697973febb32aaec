"""The command buffers of one queue: reuse them, grow to a cap, then wait."""

from __future__ import annotations

from collections import deque
from functools import partial

from .._driver.binding import NULL, CData, ffi, vk
from .._driver.table import DeviceTable
from .._memory.lending import Lender, Loan
from .._sync.timelines import QueueTimeline
from . import barriers

# The counter is read once for this many submits: enough to share the cost, and few enough that the
# same command buffers come round again while they are still in the CPU's cache.
BATCH = 32


class Slot:
    """A command buffer with a `VkCommandPool` of its own, so that recording needs no lock."""

    __slots__ = ("barrier", "handle", "pool", "secondaries", "unended")

    def __init__(self, table: DeviceTable, pool: CData) -> None:
        self.pool = pool  # a pointer to the handle
        self.handle = allocate(table, pool[0])
        self.barrier = partial(barriers.record, table, self.handle)
        self.secondaries: list[CData] = []  # one for each pass
        self.unended = False  # whether its last recording was discarded, or is still open


class CommandPool(Lender[None, Slot]):
    """Thread-safe."""

    budget = 256  # NVIDIA's driver spends 150 KiB on each

    def __init__(self, timeline: QueueTimeline, family: int) -> None:
        super().__init__(timeline.logical)
        self.submits = self.in_flight.by_queue[timeline] = deque()
        begin = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO
        once = (begin, NULL, vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        often = (begin, NULL, vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        self.for_one_submit = ffi.new("VkCommandBufferBeginInfo*", once)
        self.for_many_submits = ffi.new("VkCommandBufferBeginInfo*", often)
        self.timeline = timeline
        self._family = family
        self._pools: dict[CData, None] = {}

    def make(self, kind: None) -> Slot:
        table, pool = self._logical.table, ffi.new("VkCommandPool*")
        head = vk.VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        info = ffi.new("VkCommandPoolCreateInfo*", (*head, flags, self._family))
        self._pools[pool] = None  # first, so that no signal's handler can lose the handle
        table.call("vkCreateCommandPool", table.handle, info, NULL, pool)
        return Slot(table, pool)

    def destroy(self, item: Slot) -> None:
        """A layer that collects printed text may look at a finished submit's command buffers once
        more in the next submit, and crashes if they have been freed. They then wait for `close`."""
        if not self._logical.instance.shader_printing:
            del self._pools[item.pool]
            self._logical.table.vkDestroyCommandPool(self._logical.handle, item.pool[0], NULL)

    def close(self) -> list[object]:
        table = self._logical.table
        while self._pools:
            table.vkDestroyCommandPool(table.handle, self._pools.popitem()[0][0], NULL)
        return []

    def call_in(self) -> None:
        self.in_flight.take_back(self.timeline, BATCH)

    def make_room(self, size: int) -> int:
        """A quarter of the budget is freed at a time, so that one sleep pays for many submits."""
        if len(self.submits) < self.budget:
            return 0
        return self.in_flight.wait_for_room(self, self.budget * 3 // 4)

    def replace(self, loan: Loan[Slot]) -> Loan[Slot]:
        """For an unended slot. It cannot be reset, because NVIDIA's driver keeps the commands of an
        unended command buffer over a reset, and runs those commands with a later recording."""
        while loan.item.unended:
            self._logical.guarded(self.retire, loan.entry)
            loan = self.lend(None, may_wait=False)
        return loan


def allocate(table: DeviceTable, pool: CData, level: int = 0) -> CData:
    """`level` is a `VkCommandBufferLevel`; by default, primary."""
    kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO
    one = ffi.new("VkCommandBufferAllocateInfo*", (kind, NULL, pool, level, 1))
    return table.get("vkAllocateCommandBuffers", "VkCommandBuffer", table.handle, one)
