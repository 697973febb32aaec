"""The library's half of a command buffer: its state, and the uses that it has declared."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar
from weakref import ref

from .._basics.errors import DestroyedObjectError, UsageError, UsageValueError
from .._lifetime import Child
from .._sync.counter import Moment
from .._sync.deferred import Once
from .._sync.logical import LogicalDeviceBase
from .._tracking.use import name_of, scope, tracked
from . import barriers
from .barriers import ImageBarrier
from .plan import Plan, Resource
from .pool import CommandPool, Slot

_ESCAPED = math.inf  # the program has the bare handle, so commands may be recorded unseen
_NOT_OPEN: dict[Any, Any] = {}  # the uses of one that has not been used yet, or is over


class State(enum.Enum):
    """RECORDING, then ENDED, then SUBMITTED. The first two can also go to DISCARDED.

    It stays ENDED if its submit fails, and for good if it is reusable.
    """

    RECORDING = enum.auto()
    ENDED = enum.auto()
    SUBMITTED = enum.auto()
    DISCARDED = enum.auto()


RECORDING, ENDED, SUBMITTED, DISCARDED = State


class Transfers(Protocol):
    """The uploads and downloads of one recording. Its staging memory goes when this does."""

    waiters: dict[Any, Any]  # each key is kept until `close`, which calls the value, if any

    def pause(self, recording: Recording) -> None:
        """Some other command is about to be recorded."""

    def finish(self, recording: Recording) -> None:
        """The recording is about to be ended."""

    def discard(self) -> None:
        """The recording will not be submitted again."""

    def close(self) -> None:
        """The recording has had its one submit, or has been discarded. Twice is harmless."""


_Transfers = TypeVar("_Transfers", bound=Transfers)


class Recording(Child, Once):
    """For one submit. One thread at a time may use it; others only ask `may_name` and `poll`."""

    kind = "COMMAND_BUFFER"
    reusable = False
    stopped = False
    __slots__ = (
        "_named_until", "_reference", "_slot", "address", "handle", "health", "name",
        "pool", "stamp", "state", "transfers", "uses", "value",
    )  # fmt: skip

    def __init__(self, pool: CommandPool, may_wait: bool = True, info: Any = None) -> None:
        self.pool = pool
        self.health = health = pool.health
        self.name = None
        self.state = RECORDING
        self.value = 0  # of its last submit
        self.uses = _NOT_OPEN  # the summary of each `Resource`, and any `_HandOver`
        self.transfers: Transfers | None = None
        # Equal to the health's revision while commands can be recorded with no further step.
        self.stamp = -1
        self._slot: Slot | None
        self._slot = slot = pool.take(may_wait)
        self.handle = handle = slot.handle
        self.address = slot.address
        if not health.alive:
            health.check()
        begin = pool.table.vkBeginCommandBuffer  # it resets the buffer, too
        if result := begin(handle, info or pool.for_one_submit):
            raise pool.table.error(result, "vkBeginCommandBuffer")

    @property
    def destroyed(self) -> bool:  # type: ignore[override]
        return self.state is DISCARDED

    @property
    def parent(self) -> LogicalDeviceBase:  # type: ignore[override]
        return self.pool.logical

    def open(self, public: object) -> None:
        """Make it known to the device, before it names anything. Twice is harmless.

        From now on it is discarded when `public` is dropped. Until now its slot saw to that.
        """
        if self.uses is _NOT_OPEN and self.state is RECORDING:
            self._named_until: float = 0  # raw commands may name resources born before this
            self._reference = ref(public, self.pool.on_drop)
            self.pool.open[self] = True
            self.uses = {}

    # Recording

    def check(self) -> None:
        """Raise unless commands can be recorded."""
        if self.state is not RECORDING:
            self.check_not_over()
            self.health.check()
            if self.value:
                raise UsageError(f"{self} was ended by its first submit: call record() for another")
            raise UsageError(f"{self} was ended by a submit that failed: submit it again")
        if not self.health.alive:
            self.health.check()

    def touch(self, public: object) -> None:
        """A command is about to be recorded, and `stamp` is out of date."""
        health = self.health
        revision = health.revision
        if self.state is not RECORDING or not health.alive:
            self.check()
        if self.uses is _NOT_OPEN:
            self.open(public)
        elif self.transfers is not None:
            self.transfers.pause(self)
        if self._named_until is not _ESCAPED:
            self._named_until = health.tick()
        self.stamp = revision

    def escape(self, public: object) -> Any:
        """The bare handle, for the program."""
        self.touch(public)
        self._named_until = _ESCAPED
        return self.handle

    def stop_naming(self) -> None:
        """It has ended, so not even its bare handle takes more commands."""
        if self._named_until is _ESCAPED:
            self._named_until = self.health.tick()

    def start_transfer(self, kind: Callable[[LogicalDeviceBase], _Transfers]) -> _Transfers:
        """Raises unless commands can be recorded. The first call makes the one `kind`."""
        if self.state is not RECORDING or not self.health.alive:
            self.check()
        self.stamp = -1  # so that any other command calls `pause` first
        transfers: Any = self.transfers
        if transfers is None:
            transfers = self.transfers = kind(self.pool.logical)
        return transfers  # type: ignore[no-any-return]

    def end_transfer(self) -> None:
        if self._named_until is _ESCAPED and self.transfers:  # the next may come with no warning
            self.transfers.pause(self)

    def barrier(self, source: int, target: int, *by_handle: Any) -> None:
        barriers.record(self.pool.table, self.handle, source, target, *by_handle)

    def check_queue_serves(self, use: int) -> None:
        if missing := use & ~self.pool.uses:
            stages, _ = scope(missing)
            raise UsageValueError(
                f"the {self.pool.timeline.label} queue cannot serve {name_of(missing)}: "
                f"this queue's family has no pipeline stage {stages:#x}"
            )

    def use(
        self,
        resource: Resource,
        use: int,
        discard: bool = False,
        subresources: Any = None,
        shared: _SharedBarrier | None = None,
    ) -> None:
        """Record the barrier that this use needs, if any, or add it to a `shared` one."""
        if resource.parent is not self.pool.logical or use & ~self.pool.uses:
            resource.check_for(self.parent)
            self.check_queue_serves(use)
        before = self.uses.get(resource)
        self.uses[resource], source, transitions = resource.step(before, use, discard, subresources)
        if resource.destroyed:  # looked at last: a thread that destroys it later sees this use
            self._restore(resource, before)
            resource.check()
        if source or transitions:
            (shared or self).barrier(source, tracked(use), transitions)

    def use_all(self, uses: dict[Resource, int], discard: bool) -> None:
        """With one barrier. If one of them is refused, none has happened."""
        shared, before = _SharedBarrier(), {}
        try:
            for resource, use in uses.items():
                before[resource] = self.uses.get(resource)
                self.use(resource, use, discard, None, shared)
        except BaseException:
            for resource, summary in before.items():
                self._restore(resource, summary)
            raise
        if shared.source or shared.transitions:
            self.barrier(shared.source, shared.target, shared.transitions)

    def _restore(self, resource: Resource, summary: Any) -> None:
        self.uses[resource] = summary
        if summary is None:
            del self.uses[resource]

    def keeps(self, dropped: Resource) -> bool:
        """Whether it puts off the drop until its own end. One submit needs only `may_name`."""
        return False

    def take_over_from(self, release: Recording) -> None:
        self.uses[_HandOver(release, self)] = None

    # Submitting. The queue calls these in this order, under its lock.

    def check_submit(self, pool: CommandPool) -> None:
        """Raise unless it can go to that pool's queue."""
        self.check_not_over()
        if pool.logical is not self.parent:
            raise UsageError(f"{self} belongs to another device")
        if pool is not self.pool:
            raise UsageError(
                f"{self} was begun on Queue {self.pool.timeline.name!r} of family "
                f"{self.pool.family}, not on Queue {pool.timeline.name!r} of family {pool.family} "
                "(VUID-vkQueueSubmit2-commandBuffer-03878)"
            )

    def enter(self, plan: Plan) -> None:
        for resource, summary in self.uses.items():
            resource.enter(summary, plan)

    def end(self) -> int:
        """Returns its address."""
        if self.state is RECORDING:
            if self.transfers is not None:
                self.transfers.finish(self)
            end = self.pool.table.vkEndCommandBuffer
            self.stamp = -1
            self.state = ENDED
            if result := end(self.handle):
                self.destroy()
                raise self.pool.table.error(result, "vkEndCommandBuffer")
        return self.address

    def submitted(self, value: int) -> None:
        """Twice is harmless, as Ctrl-C may cut the first call short."""
        self.value = value
        self.state = SUBMITTED
        if self._slot is not None:
            self.pool.submitted(self._slot, value)
            self._slot = None
        if self.uses is not _NOT_OPEN:
            self._close()

    def not_submitted(self) -> None:
        """Its submit has failed."""

    def _close(self) -> None:
        logical = self.pool.logical
        logical.frees.announce(self)  # first: if Ctrl-C cuts this short, its drop comes here again
        logical.callbacks.announce(self)
        if (transfers := self.transfers) is not None:
            transfers.close()
        self.transfers = self._reference = None
        self.pool.open.pop(self, None)
        self.uses = _NOT_OPEN

    def check_not_over(self) -> None:
        if self.state is DISCARDED:
            raise DestroyedObjectError(f"{self} has been destroyed")
        if self.state is SUBMITTED:
            raise DestroyedObjectError(
                f"{self} was used up by the submit {self.pool.timeline.label} {self.value}: "
                "call begin() for another (VUID-vkQueueSubmit2-commandBuffer-03875)"
            )

    # Its end

    def destroy(self) -> None:
        """Takes no lock. Twice is harmless, and after its one submit there is nothing to do."""
        if self.state is not SUBMITTED:
            self.stamp = -1
            self.state = DISCARDED
            if (transfers := self.transfers) is not None:
                transfers.discard()
            self._close()
            if self.value:  # a job holds the slot for as long as the GPU may be using it
                self.pool.logical.frees.add(self.last_submit(), [self._slot].clear)
            self._slot = None

    def drop_if_unreachable(self) -> None:
        reference = self._reference
        if reference is not None and reference() is None:
            self.destroy()

    def poll(self, wanted: int) -> int:
        """For `Deferred`: 1 once it will not be submitted again."""
        return self.state is SUBMITTED or self.state is DISCARDED

    def last_submit(self) -> list[Moment]:
        return [(self.pool.timeline, self.value)] if self.value else []

    def may_name(self, resource: Resource) -> bool:
        """Whether a submit of this could still use a resource that has been destroyed."""
        if resource in self.uses:
            return True
        return resource.born < self._named_until and not resource.all_uses_known()

    def describe(self, with_site: bool = False) -> str:
        if self.name is None:
            return f"a CommandBuffer of the {self.pool.timeline.label} queue"
        return f"CommandBuffer {self.name!r}"

    def details(self) -> str:
        label = self.pool.timeline.label
        return f"submitted as {label} {self.value}" if self.value else "recording"


class _SharedBarrier:
    def __init__(self) -> None:
        self.source = self.target = 0
        self.transitions: list[ImageBarrier] = []

    def barrier(self, source: int, target: int, transitions: Iterable[ImageBarrier]) -> None:
        self.transitions += transitions
        if source:
            self.source |= source
            self.target |= target


class _HandOver:
    """Stands among the uses of a recording that takes a raw resource over from another."""

    destroyed = False

    def __init__(self, release: Recording, acquire: Recording) -> None:
        self._release = release
        self._acquire = acquire

    def enter(self, summary: None, plan: Plan) -> None:
        release = self._release
        if release in plan.batch:
            return
        if not release.value:
            raise UsageError(
                f"{self._acquire} takes over a resource from {release}, which must be submitted "
                "first (VUID-vkQueueSubmit2-commandBuffer-03879)"
            )
        plan.wait_for(release.pool.timeline, release.value, None)


class RawCommands:
    """A `VkCommandBuffer` in a submit, of which nothing is known but its address."""

    __slots__ = ("_address", "pool", "state", "uses")
    reusable = True

    def __init__(self, address: int) -> None:
        self._address = address
        self.pool = None
        self.state = ENDED
        self.uses = _NOT_OPEN

    def check_submit(self, pool: CommandPool) -> None:
        pass

    def enter(self, plan: Plan) -> None:
        pass

    def end(self) -> int:
        return self._address

    def submitted(self, value: int) -> None:
        pass

    def not_submitted(self) -> None:
        pass


Commands = Recording | RawCommands
