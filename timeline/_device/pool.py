"""The command buffers of one queue: reuse them, grow to a cap, then wait."""

from __future__ import annotations

import functools
from bisect import bisect_right
from operator import itemgetter
from typing import Any

from .._driver.binding import NULL, address, ffi, vk
from .._driver.interrupts import locked, uninterrupted
from .._sync.timelines import QueueTimeline
from .backlog import Backlog
from .uses import served_by

# The counter is read once for this many submits: enough to share the cost, and few enough that the
# same command buffers come round again while they are still in the CPU's cache.
BATCH = 32
MAX_IN_FLIGHT = 256  # NVIDIA's driver spends 150 KiB on each
WAIT_FOR = MAX_IN_FLIGHT // 4  # so that one sleep pays for many submits


# A command buffer, its address, and a `VkCommandPool` of its own, so that recording needs no lock.
Slot = tuple[Any, int, Any]
_value, _slot = itemgetter(0), itemgetter(1)  # of what is in flight


class CommandPool:
    """Thread-safe. A slot is free, in flight, discarded, or held by one open recording.

    Ctrl-C may make a slot drop out of all of these. It is then unused until the device closes.
    """

    def __init__(self, timeline: QueueTimeline, backlog: Backlog, family: int, info: Any) -> None:
        self.timeline = timeline
        self.context = timeline.context
        self.backlog = backlog
        self.family = family
        self.flags: int = info.queueFlags
        self.uses = served_by(self.flags)
        step = info.minImageTransferGranularity
        self.granularity: tuple[int, int, int] = step.width, step.height, step.depth
        self.open: dict[Any, bool] = {}  # the recordings that hold a slot
        # For the weak reference to each one's `CommandBuffer`. It has the device call `drop`.
        self.on_drop = functools.partial(self.context.dropped.__setitem__, self)
        begin = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO
        once = (begin, NULL, vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        often = (begin, NULL, vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        self.for_one_submit = ffi.new("VkCommandBufferBeginInfo*", once)
        self.for_many_submits = ffi.new("VkCommandBufferBeginInfo*", often)
        self._lock = self.context.lock
        self.table = self.context.table
        self._free: list[Slot] = []
        self._in_flight: list[tuple[int, Slot]] = []  # each with its submit, ascending
        self._discarded: list[Slot] = []
        self._pools: list[Any] = []

    def take(self, may_wait: bool = True) -> Slot:
        while True:
            try:
                return self._free.pop()
            except IndexError:
                pass
            oldest = self._take_back()
            if not self._free and not (
                oldest and may_wait and self.backlog.wait_unless_gated(oldest)
            ):
                self._add()

    def submitted(self, recording: object, slot: Slot, value: int) -> None:
        """Under the queue's lock, so that values come in order. Twice is harmless."""
        if self.open.pop(recording, False):
            self._in_flight.append((value, slot))

    def discarded(self, slot: Slot) -> None:
        self._discarded.append(slot)

    def drop(self) -> None:
        for recording in self.open.copy():
            recording.drop_if_unreachable()

    @locked
    def _take_back(self) -> int:
        """Free what has finished. At the cap, returns the submit to wait for."""
        in_flight, timeline = self._in_flight, self.timeline
        reading = timeline.read() if len(in_flight) >= BATCH else timeline.value
        count = bisect_right(in_flight, reading, key=_value)
        finished = in_flight[:count]
        del in_flight[:count]
        self._free += map(_slot, finished)
        if len(in_flight) < MAX_IN_FLIGHT:
            return 0
        value, _ = in_flight[WAIT_FOR]
        return value

    @uninterrupted
    def _add(self) -> None:
        self.context.health.keep_open(self._add_slots)

    def _add_slots(self) -> None:
        self.context.health.check()
        table = self.table
        try:
            slot = self._discarded.pop()
        except IndexError:
            hurried = len(self._in_flight) >= BATCH and len(self._pools) + BATCH <= MAX_IN_FLIGHT
            for _ in range(BATCH if hurried else 1):  # or we would be back here at once
                self._free.append(self._make())
        else:
            _, _, pool = slot
            table.call("vkResetCommandPool", table.handle, pool, 0)  # it may be recording
            self._free.append(slot)

    def _make(self) -> Slot:
        table, out = self.table, ffi.new("VkCommandPool*")
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        info = ffi.new("VkCommandPoolCreateInfo*", (kind, NULL, flags, self.family))
        self._pools.append(out)  # first, so that no signal's handler can lose the handle
        table.call("vkCreateCommandPool", table.handle, info, NULL, out)
        handle = allocate(table, out[0])
        return handle, address(handle), out[0]

    def free(self) -> None:
        self._free.clear()
        self._in_flight.clear()
        while self._pools:
            self.table.vkDestroyCommandPool(self.table.handle, self._pools.pop()[0], NULL)


def allocate(table: Any, pool: Any) -> Any:
    kind, level = (
        vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        vk.VK_COMMAND_BUFFER_LEVEL_PRIMARY,
    )
    one = ffi.new("VkCommandBufferAllocateInfo*", (kind, NULL, pool, level, 1))
    return table.get("vkAllocateCommandBuffers", "VkCommandBuffer", table.handle, one)
