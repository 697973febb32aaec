"""The command buffers of one queue: reuse them, grow to a cap, then wait."""

from __future__ import annotations

import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from .._driver.binding import NULL, address, ffi, vk
from .._driver.prepared import pointer
from .._sync import order
from .._sync.semaphore import QueueTimeline

# Slots are freed this many at a time: enough to share one read of the counter, and few enough
# that the same ones come round again while they are still in the CPU's cache.
BATCH = 32
MAX_IN_FLIGHT = 256  # NVIDIA's driver spends 150 KiB on each
WAIT_FOR = MAX_IN_FLIGHT // 4  # so that one sleep pays for many submits
_value = attrgetter("value")


class Slot:
    """A command buffer with a pool of its own, so that recording needs no lock.

    It is in one of its `CommandPool`'s lists, or held by one `CommandBuffer`. If that is dropped,
    so is the slot, which leaves its handles to be picked up.
    """

    __slots__ = ("__weakref__", "address", "handle", "to_begin", "to_end", "value")

    def __init__(self, handle: Any, begin_info: Any) -> None:
        self.handle, self.address = handle, address(handle)
        self.to_end = (pointer(handle),)
        self.to_begin = (*self.to_end, begin_info)
        self.value = 0  # of its last submit


class CommandPool:
    """Thread-safe. The queue pops `free`, and appends to `busy` in the order of its submits."""

    def __init__(self, timeline: QueueTimeline, family: int) -> None:
        self.free: list[Slot] = []
        self.busy: list[Slot] = []
        self._spare: list[Slot] = []  # free too, the longest unused first
        self.lock = threading.RLock()
        self._timeline = timeline
        self._table = timeline._context.table
        # Built once: dropping one of the binding's structs runs a callback that swallows Ctrl-C.
        self._pool_info = vk.VkCommandPoolCreateInfo(
            flags=vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, queueFamilyIndex=family
        )
        self._one_buffer = vk.VkCommandBufferAllocateInfo(commandBufferCount=1)
        self._once = vk.VkCommandBufferBeginInfo(
            flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )
        self._begin_info = pointer(ffi.addressof(self._once))
        self._pools: list[Any] = []
        self._handles: dict[weakref.ref[Slot], tuple[Any, Any]] = {}  # of its pool, and its own
        self._dropped: list[weakref.ref[Slot]] = []

    def take(self) -> Slot:
        """For when `free` is empty."""
        timeline, busy, spare = self._timeline, self.busy, self._spare
        while True:
            with self.lock:
                hurried = len(busy) >= BATCH
                counter = timeline._read() if hurried else timeline._counter
                count = bisect_right(busy, counter, key=_value)
                done, busy[:count] = busy[:count], ()
                spare += done
                while hurried and len(spare) < BATCH and len(self._pools) < MAX_IN_FLIGHT:
                    spare.append(self._make())  # or we would be back here at once
                if spare:
                    slot = spare.pop()
                    batch, spare[-BATCH:] = spare[-BATCH:], ()
                    self.free += batch
                    return slot
                # Behind a gate, waiting could take forever: this thread may be the opener.
                value = busy[WAIT_FOR].value if len(busy) >= MAX_IN_FLIGHT else 0
                if not value or order.held_back(timeline, value):
                    return self._make()
            timeline._point(value).wait()

    def _make(self) -> Slot:
        self._timeline._context.check()
        table = self._table
        if self._dropped:
            pool, handle = self._handles.pop(self._dropped.pop())
            table.call("vkResetCommandPool", table.handle, pool, 0)  # it may still be recording
        else:
            info, one = ffi.addressof(self._pool_info), ffi.addressof(self._one_buffer)
            out = ffi.new("VkCommandPool*")
            self._pools.append(out)  # first, or Ctrl-C could lose the handle
            table.call("vkCreateCommandPool", table.handle, info, NULL, out)
            one.commandPool = pool = out[0]
            handle = table.get("vkAllocateCommandBuffers", "VkCommandBuffer", table.handle, one)
        slot = Slot(handle, self._begin_info)
        # The callback is no Python function, since Ctrl-C inside one would be swallowed.
        self._handles[weakref.ref(slot, self._dropped.append)] = pool, handle
        return slot

    def recordings(self) -> Callable[[], bool]:
        """A test for whether any command buffer that is being recorded now still is."""
        with self.lock:
            idle = {*self.free.copy(), *self.busy.copy(), *self._spare}
            held = [(r, slot.value) for r in self._handles if (slot := r()) and slot not in idle]

        def any_still_recording() -> bool:
            last = self._timeline._last  # a submit that failed does not count
            slots = ((reference(), before) for reference, before in held)
            return any(slot and not before < slot.value <= last for slot, before in slots)

        return lambda: bool(self._pools) and any_still_recording()

    def destroy(self) -> None:
        with self.lock:
            self.free.clear()
            self.busy.clear()
            while self._pools:
                self._table.vkDestroyCommandPool(self._table.handle, self._pools.pop()[0], NULL)
