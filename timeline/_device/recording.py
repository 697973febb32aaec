"""The library's half of a command buffer: its state, and the uses that it has declared."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterable
from typing import Any

from .._driver.binding import address
from .._driver.errors import DestroyedObjectError, UsageError, UsageValueError
from .._driver.lifetime import Child
from .._sync.counter import Moment
from .._sync.links import Links
from . import barriers
from .barriers import ImageBarrier
from .plan import Resource, Step
from .pool import CommandPool
from .uses import ANY, HOST_READ, PRESENT, TRANSFER_READ, TRANSFER_WRITE, WRITES, name_of, scope

_TRANSFERS = TRANSFER_READ | TRANSFER_WRITE
_NO_USES: dict[Resource, Any] = {}


class State(enum.Enum):
    """RECORDING, then ENDED, then SUBMITTED. The first two can also go to DISCARDED.

    It stays ENDED if its submit fails, and for good if it is reusable.
    """

    RECORDING = enum.auto()
    ENDED = enum.auto()
    SUBMITTED = enum.auto()
    DISCARDED = enum.auto()


RECORDING, ENDED, SUBMITTED, DISCARDED = State


class Recording(Child):
    """One thread at a time may use it. Others only ask `may_name` and `poll`.

    Transfers of buffers that were never declared have unknown neighbours, so each run of them
    stands between two full barriers. The second is recorded when something else comes along.
    """

    kind = "COMMAND_BUFFER"
    title = "CommandBuffer"
    stopped = False
    value = 0  # of its last submit
    frame_image: object = None  # if only the frame of this image may submit it
    releases: tuple[Recording, ...] = ()  # those that hand resources over to this one
    staging: Any = None  # the memory of its transfers
    _named_until: float = 0  # raw commands may name resources that were born before this
    _escaped = False  # the program has the bare handle, so commands are recorded unseen
    _submitting = False
    _host_reads = 0  # the uses whose writes the host will read
    _run: dict[Resource, float] | None = None  # in a run of transfers: where each upload ended
    _owes_barrier = False
    _kept: list[object] | None = None

    def __init__(
        self, pool: CommandPool, face: object = None, reusable: bool = False, may_wait: bool = True
    ) -> None:
        self.pool = pool
        self.owner = context = pool.context
        self.health = health = context.health
        self.table = table = context.table
        self.reusable = reusable
        self.state = RECORDING
        self.uses: dict[Resource, Any] = {}  # each one's summary
        # Equal to the health's revision while commands can be recorded with no further step.
        self.stamp = -1
        self._slot = slot = pool.take(may_wait)
        self.handle, self.address, _ = slot
        if face is not None:
            self.watch(face)
        pool.open[self] = True  # before the check, so that closing sees one or the other
        if not health.alive:
            health.check()
        begin = table.vkBeginCommandBuffer  # it resets the buffer, too
        if result := begin(self.handle, pool.for_many_submits if reusable else pool.for_one_submit):
            self.destroy()
            raise table.error(result, "vkBeginCommandBuffer")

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

    def touch(self) -> None:
        """A command is about to be recorded, and `stamp` is out of date."""
        health = self.health
        revision = health.revision
        if self.state is not RECORDING or not health.alive:
            self.check()
        if self._run is not None:
            self._end_run()
        if not self._escaped:
            self._named_until = health.tick()
        self.stamp = revision

    def expose(self) -> Any:
        self.touch()
        self._escaped = True
        self._named_until = math.inf
        return self.handle

    def barrier(self, source: int, target: int, *by_handle: Any) -> None:
        barriers.record(self.table, self.handle, source, target, *by_handle)

    def check_queue_serves(self, use: int) -> None:
        if missing := use & ~self.pool.uses:
            stages, _ = scope(missing)
            raise UsageValueError(
                f"the {self.pool.timeline.label} queue cannot serve {name_of(missing)}: "
                f"this queue's family has no pipeline stage {stages:#x}"
            )

    def use(self, resource: Resource, use: int, discard: bool, subresources: Any) -> None:
        summary, source, transitions = self._step(resource, use, discard, subresources)
        self._note(resource, use, summary)
        if source or transitions:
            self.barrier(source, use | ANY if use & PRESENT else use, transitions)

    def use_all(self, uses: Iterable[tuple[Resource, int]], discard: bool) -> None:
        """With one barrier. If one of them is refused, none has happened."""
        steps = [(each, use, self._step(each, use, discard, None)) for each, use in uses]
        sources = targets = 0
        images: list[ImageBarrier] = []
        for resource, use, (summary, source, transitions) in steps:
            self._note(resource, use, summary)
            images += transitions
            if source:
                sources |= source
                targets |= use | ANY if use & PRESENT else use
        if sources or images:
            self.barrier(sources, targets, images)

    def _step(self, resource: Resource, use: int, discard: bool, subresources: Any) -> Step:
        if resource.owner is not self.owner or resource.destroyed:
            resource.check_for(self.owner)
        if use & ~self.pool.uses:
            self.check_queue_serves(use)
        return resource.step(self.uses.get(resource), use, discard, subresources)

    def _note(self, resource: Resource, use: int, summary: Any) -> None:
        known = resource in self.uses
        self.uses[resource] = summary
        if resource.destroyed and not known:  # just now, by a thread that did not see this use
            del self.uses[resource]
            resource.check()
        if resource.host_visible and use & WRITES:
            self._host_reads |= use

    def keep(self, face: object) -> None:
        """Keep an object of the program's from being dropped while this can be submitted."""
        if self._kept is None:
            self._kept = []
        self._kept.append(face)

    def begin_transfer(
        self, resource: Resource, use: int, start: int, end: float, discard: bool, part: Any
    ) -> None:
        """Record what has to precede a copy. An upload gives the bytes that it writes: uploads
        that follow each other upwards through a buffer need no barrier between them."""
        run = self._run
        if run is None or not self.health.alive:
            self.check()
            self.stamp = -1  # so that the next command ends the run
            self._run = run = {}
        if run.get(resource, math.inf) > start:
            self.use(resource, use, discard, part)
        elif resource.destroyed:
            resource.check()
        run[resource] = end
        if not (resource.declared or self._owes_barrier):
            self.barrier(ANY, _TRANSFERS)
            self._owes_barrier = True

    def end_transfer(self, to_host: bool) -> None:
        if to_host:
            self._host_reads |= TRANSFER_WRITE
        if self._escaped:
            self._end_run()

    def _end_run(self) -> None:
        if self._owes_barrier:
            self.barrier(_TRANSFERS, ANY)
            self._owes_barrier = False
        self._run = None

    def take_over_from(self, release: Recording) -> None:
        self.releases += (release,)

    def keep_for_frame(self, image: object) -> None:
        self.frame_image = image

    # Submitting. The queue calls these in this order, under its lock.

    def check_submit(self, pool: CommandPool, links: Links | None) -> bool:
        """Raise unless it can go to that pool's queue. Says whether the submit needs a plan."""
        if self.state is not RECORDING:
            self.check_not_over()
        if pool is not self.pool:
            self._refuse_queue(pool)
        if self.frame_image is not None and self.frame_image is not (links and links.on_behalf_of):
            raise UsageError("a frame's commands have to wait for its image: use frame.submit()")
        if self.reusable:
            self._submitting = True  # before its resources are checked: see `may_name`
        return bool(self.uses or self.releases)

    def end(self) -> None:
        if self.state is RECORDING:
            if self._owes_barrier or self._host_reads:
                self._record_last_barrier()
            end = self.table.vkEndCommandBuffer
            self.stamp = -1
            self._run = None
            self.state = ENDED
            if result := end(self.handle):
                self.destroy()
                raise self.table.error(result, "vkEndCommandBuffer")

    def _record_last_barrier(self) -> None:
        source, target = self._host_reads, HOST_READ if self._host_reads else 0
        if self._owes_barrier:
            source |= _TRANSFERS
            target |= ANY
        self.barrier(source, target)

    def submitted(self, value: int) -> None:
        """Twice is harmless, as Ctrl-C may cut the first call short."""
        self.value = value
        if self.reusable:
            self._submitting = False
            return
        self.state = SUBMITTED
        if self._let_go():
            self.pool.submitted(self._slot, value)

    def _refuse_queue(self, pool: CommandPool) -> None:
        if pool.context is not self.owner:
            raise UsageError(f"{self} belongs to another device")
        raise UsageError(
            f"{self} was begun on Queue {self.pool.timeline.name!r} of family {self.pool.family}, "
            f"not on Queue {pool.timeline.name!r} of family {pool.family} "
            "(VUID-vkQueueSubmit2-commandBuffer-03878)"
        )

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
            self._run = None
            self.state = DISCARDED
            self.destroyed = True
            if (staging := self.staging) is not None:
                staging.discard()
            if self._let_go():
                give_back = functools.partial(self.pool.discarded, self._slot)
                self.pool.context.frees.add_or_run(self.last_submit(), give_back)

    def drop(self) -> None:
        self.destroy()

    def _let_go(self) -> bool:
        """True for the one caller who has to give the slot back."""
        self.uses = _NO_USES
        self.staging = self._kept = None
        self.releases = ()
        self.unwatch()
        return self.pool.open.pop(self, False)

    def poll(self, wanted: int) -> int:
        """For `Deferred`: 1 once it will not be submitted again."""
        return self.state is SUBMITTED or self.state is DISCARDED

    def last_submit(self) -> list[Moment]:
        return [(self.pool.timeline, self.value)] if self.value else []

    def may_name(self, resource: Resource) -> bool:
        """Whether a submit of this could still use a resource that has been destroyed.

        A reusable one refuses to be submitted with such a resource, if it has declared it. But until
        it has ended, the free would make its further commands invalid.
        """
        if resource in self.uses:
            return not self.reusable or self._submitting or self.state is RECORDING
        return not resource.provably_unused() and resource.born < self._named_until

    def describe(self, with_site: bool = False) -> str:
        if self.name is None:
            return f"a CommandBuffer of the {self.pool.timeline.label} queue"
        return super().describe()

    def details(self) -> str:
        return (
            f"submitted as {self.pool.timeline.label} {self.value}" if self.value else "recording"
        )


class RawCommands:
    """A `VkCommandBuffer` of the program's, in a submit. Nothing is known of it."""

    uses = _NO_USES
    releases = ()
    reusable = True

    def __init__(self, handle: Any) -> None:
        self.address = address(handle)

    def check_submit(self, pool: CommandPool, links: Links | None) -> bool:
        return False

    def end(self) -> None:
        pass

    def submitted(self, value: int) -> None:
        pass


Commands = Recording | RawCommands
