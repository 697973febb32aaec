"""Queues, as the program sees them: begin, submit, and get a point back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._basics.errors import wrong_type
from .._commands.command_buffer import CommandBuffer
from .._driver.binding import CData, raw_handle
from .._lifetime import Object, inner_of
from .._submit.logical import LogicalDevice
from .._submit.raw_commands import Commands, RawCommands
from .._submit.submitter import Submitter
from .._sync.fence import Fence
from .._sync.links import NOT_GIVEN, Links, Signals, Waits
from .._sync.semaphore import PrivateSemaphore, TimelinePoint, point_at
from .._sync.timelines import QueueTimeline

_NOTHING: tuple[()] = ()


class Queue(Object[Submitter]):
    """A `VkQueue` with a timeline of its own. Thread-safe; raw calls on it do not take its lock.

    `device` is its `Device`, and `family` its family's index.
    """

    def __init__(
        self, device: Any, logical: LogicalDevice, handle: CData, family: int, name: str
    ) -> None:
        self.device = device
        self.family = family
        self._semaphore = PrivateSemaphore(logical, device, name, lambda: QueueTimeline(logical))
        self._timeline = inner_of(self._semaphore, QueueTimeline, "", "")
        self._create(logical, name, logical.add_submitter, handle, family, self._timeline)
        self._inner.make_internal()
        self._parent = logical

    @property
    def last_point(self) -> TimelinePoint:
        """The point of the last submit that succeeded. It covers all the earlier ones."""
        return self._semaphore.last_point

    def begin(self) -> CommandBuffer:
        """A command buffer that is recording, for one submit. It is recycled after that."""
        logical = self._parent
        deferred = logical.frees.pending or logical.callbacks.pending
        if deferred or logical.dropped or logical.uncollected.by_queue:
            logical.catch_up()
        return CommandBuffer(self._inner.begin, self._semaphore)

    def record(self) -> CommandBuffer:
        """A command buffer that is recording, to submit many times, also while it is pending.

        Its first submit ends it, and its uses count at each one. It lasts until it is destroyed or
        dropped. Submitting it raises `DestroyedObjectError` once a resource that it uses is gone.
        """
        self._parent.catch_up()
        return CommandBuffer(self._inner.record, self._semaphore)

    def submit(
        self,
        *command_buffers: CommandBuffer | CData,
        wait: Waits = NOT_GIVEN,
        signal: Signals = _NOTHING,
        fence: Fence | None = None,
        label: str | None = None,
    ) -> TimelinePoint:
        """Submit our command buffers, raw ones that are ended, or none. They run later.

        `wait` and `signal` take one or several points and binary semaphores. `fence` is signalled
        at the end. `label` names the submit in a trace.

        If it raises a `UsageError` or an `OutOfMemoryError`, nothing was submitted. The command
        buffers can be submitted again, unless the driver has failed to end them.
        """
        queue = self._inner
        linked = wait is not NOT_GIVEN or signal is not _NOTHING or fence is not None
        queue.catch_up()
        links = links_for(queue, wait, signal, fence) if linked else None
        value = queue.submit(to_submit(command_buffers), links, label)
        return point_at(self._semaphore, self._timeline, value)

    def wait_idle(self, timeout: float | None = None, *, timeout_ns: int | None = None) -> bool:
        """Wait for the last point, then run the deferred callbacks that are due.

        Returns False after `timeout` seconds.
        """
        done = self.last_point.wait(timeout, timeout_ns=timeout_ns)
        self._parent.catch_up()
        return done

    def destroy(self) -> None:
        """Does nothing: a queue lives and ends with its device."""


def links_for(queue: Submitter, wait: Waits, signal: Signals, fence: Fence | None) -> Links:
    links = Links(queue.timeline, wait is not NOT_GIVEN)
    links.add_arguments(wait, signal, fence, queue.family.flags)
    return links


def to_submit(command_buffers: Iterable[object]) -> list[Commands]:
    batch: list[Commands] = []
    for given in command_buffers:
        if type(given) is CommandBuffer:
            batch.append(given._inner)  # noqa: SLF001  # `inner_of` would show in the time
        elif raw_handle(given, "VkCommandBuffer"):
            batch.append(RawCommands(given))
        else:
            raise wrong_type("what to submit", "a CommandBuffer or a VkCommandBuffer", given)
    return batch
