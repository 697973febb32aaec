"""The command buffers of one queue: reuse them, grow to a cap, then wait."""

from __future__ import annotations

import functools
import weakref
from bisect import bisect_right
from operator import attrgetter
from typing import Any

from .._basics.interrupts import locked, uninterrupted
from .._driver.binding import NULL, address, ffi, vk
from .._driver.table import DeviceTable
from .._sync.timelines import QueueTimeline
from . import barriers
from .backlog import Backlog

# The counter is read once for this many submits: enough to share the cost, and few enough that the
# same command buffers come round again while they are still in the CPU's cache.
BATCH = 32
MAX_IN_FLIGHT = 256  # NVIDIA's driver spends 150 KiB on each
WAIT_FOR = MAX_IN_FLIGHT // 4  # so that one sleep pays for many submits


_value = attrgetter("value")


class SlotHandles:
    """A command buffer with a `VkCommandPool` of its own, so that recording needs no lock.

    What one recording needs besides is kept here for the next, and so has no lifetime to track.
    """

    __slots__ = ("descriptor_sets", "pointer", "pool", "primary", "secondaries")

    def __init__(self, pointer: Any, primary: Any) -> None:
        self.pointer = pointer  # to the pool
        self.pool = pointer[0]
        self.primary = primary
        self.secondaries: list[Any] = []  # one for each pass
        self.descriptor_sets: dict[object, list[Any]] = {}  # by layout; one for each bind


class Slot:
    """The right to use some `SlotHandles`. When it is dropped, they go back to the pool."""

    __slots__ = ("__weakref__", "address", "barrier", "handle", "handles", "value")

    def __init__(self, table: DeviceTable, handles: SlotHandles) -> None:
        self.handles = handles
        self.handle = handles.primary
        self.address = address(self.handle)
        self.barrier = functools.partial(barriers.record, table, self.handle)
        self.value = 0  # of its last submit


class CommandPool:
    """Thread-safe. A slot is free, in flight, or held by one recording.

    A slot that is let go in any other way, by a discard, a drop or Ctrl-C, may still be recording.
    Its `VkCommandPool` is replaced and not reset, because NVIDIA's driver keeps commands of an
    unended command buffer over a reset, and runs those commands with a later recording.
    """

    def __init__(self, timeline: QueueTimeline, backlog: Backlog, family: int) -> None:
        self._timeline = timeline
        self._health = timeline.logical.health
        self._backlog = backlog
        self._family = family
        begin = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO
        once = (begin, NULL, vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        often = (begin, NULL, vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        self.for_one_submit = ffi.new("VkCommandBufferBeginInfo*", once)
        self.for_many_submits = ffi.new("VkCommandBufferBeginInfo*", often)
        self._lock = timeline.logical.lock
        self._table = timeline.logical.table
        self._free: list[Slot] = []
        self._in_flight: list[Slot] = []  # in the order of their submits
        self._handles: dict[weakref.ref[Slot], SlotHandles] = {}
        self._let_go: list[weakref.ref[Slot]] = []
        self._pools: dict[Any, None] = {}  # a pointer to each

    def take(self, may_wait: bool = True) -> Slot:
        while True:
            try:
                return self._free.pop()
            except IndexError:
                pass
            oldest = self._take_back()
            if self._free:
                if len(self._free) < BATCH and self._falling_behind():
                    self._add()  # or the next call would read the counter again
            elif not (oldest and may_wait and self._backlog.wait_unless_gated(oldest)):
                self._add()

    def _falling_behind(self) -> bool:
        """Whether submits come faster than they finish, and there is room for another batch."""
        return len(self._in_flight) >= BATCH and len(self._pools) + BATCH <= MAX_IN_FLIGHT

    def submitted(self, slot: Slot, value: int) -> None:
        """Under the queue's lock, so that values come in order. Twice is harmless."""
        if slot.value != value:
            slot.value = value
            self._in_flight.append(slot)

    @locked
    def _take_back(self) -> int:
        """Free what has finished. At the cap, returns the submit to wait for."""
        in_flight, timeline = self._in_flight, self._timeline
        reading = timeline.read() if len(in_flight) >= BATCH else timeline.value
        count = bisect_right(in_flight, reading, key=_value)
        finished = in_flight[:count]
        del in_flight[:count]
        self._free += finished
        return in_flight[WAIT_FOR].value if len(in_flight) >= MAX_IN_FLIGHT else 0

    @uninterrupted
    def _add(self) -> None:
        self._health.keep_open(self._add_slots)

    def _add_slots(self) -> None:
        self._health.check()
        try:
            old = self._handles.pop(self._let_go.pop())
        except IndexError:
            for _ in range(BATCH if self._falling_behind() else 1):
                self._add_slot(self._make())
        else:
            self._destroy(old.pointer)
            handles = self._make()
            handles.descriptor_sets = old.descriptor_sets
            self._add_slot(handles)

    def _add_slot(self, handles: SlotHandles) -> None:
        slot = Slot(self._table, handles)
        # The callback is no Python function, since a Ctrl-C that lands in one is swallowed.
        self._handles[weakref.ref(slot, self._let_go.append)] = handles
        self._free.append(slot)

    def _make(self) -> SlotHandles:
        table, out = self._table, ffi.new("VkCommandPool*")
        kind = vk.VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        info = ffi.new("VkCommandPoolCreateInfo*", (kind, NULL, flags, self._family))
        self._pools[out] = None  # first, so that no signal's handler can lose the handle
        table.call("vkCreateCommandPool", table.handle, info, NULL, out)
        return SlotHandles(out, allocate(table, out[0]))

    def free(self) -> None:
        self._free.clear()
        self._in_flight.clear()
        for pointer in list(self._pools):
            self._destroy(pointer)

    def _destroy(self, pointer: Any) -> None:
        del self._pools[pointer]
        self._table.vkDestroyCommandPool(self._table.handle, pointer[0], NULL)


def allocate(table: Any, pool: Any, level: int = 0) -> Any:
    """`level` is a `VkCommandBufferLevel`; by default, primary."""
    kind = vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO
    one = ffi.new("VkCommandBufferAllocateInfo*", (kind, NULL, pool, level, 1))
    return table.get("vkAllocateCommandBuffers", "VkCommandBuffer", table.handle, one)
