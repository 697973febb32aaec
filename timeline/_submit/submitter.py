"""The library's half of a queue: its lock, and the steps of a submit.

Vulkan asks for a barrier to the host before the host reads or writes memory that the GPU has
written. Every submit of work ends with that barrier, which costs the GPU little beside the signal
that follows. So downloads, mappings, direct uploads and zeros need only wait for a point.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident
from typing import TypeVar, cast

from .._basics.errors import UsageError
from .._basics.health import kept_open
from .._basics.interrupts import locked, uninterrupted
from .._driver.binding import CData
from .._lifetime import Child
from .._sync.counter import Counter
from .._sync.gates import wait_until_backed
from .._sync.links import Links
from .._sync.timelines import QueueTimeline
from .._tracking.pins import Recordings
from .._tracking.plan import Plan
from .._tracking.planner import Planner
from .._tracking.use import ANY, HOST, QueueFamily
from .backlog import Backlog
from .batches import Batches
from .pool import CommandPool
from .prologue import Prologues, Zeroable
from .raw_commands import Commands
from .recording import Recording, ReusableRecording

_Result = TypeVar("_Result")


class NotYet(Exception):
    """The submit needs something done first that no lock may be held over."""

    def __init__(self, prepare: Callable[[], object]) -> None:
        self.prepare = prepare


class Submitter(Child):
    """Thread-safe. Nothing outside this class takes the queue's lock."""

    kind = "QUEUE"

    def __init__(
        self, handle: CData, timeline: QueueTimeline, index: int, planner: Planner, live: Recordings
    ) -> None:
        self.parent = self.logical = logical = timeline.logical
        self.handle = handle
        self.timeline = timeline
        self.family = family = QueueFamily(index, logical.gpu.families[index])
        self.backlog = Backlog(timeline)
        self._planner = planner
        self._pool = CommandPool(timeline, index)
        # Behind `Queue.begin` and `record`. Each takes the public object, whose drop discards it.
        self.begin = partial(Recording, self._pool, family, live)
        self.record = partial(ReusableRecording, self._pool, family, live)
        self._prologues = Prologues(partial(self.begin, None), self._pool)
        self._health = logical.health
        self._table = logical.table
        self._schedule = logical.schedule
        self._lock = logical.new_lock()
        self._batches = Batches(handle, self.timeline.handle)
        self._room = self.backlog.limits.interval  # until the backlog is looked at again

    def become_raw(self) -> None:
        self._planner.raw.note_raw_queue()
        super().become_raw()

    def catch_up(self) -> None:
        """What comes before a submit, with no lock held: callbacks, frees and the backlog."""
        self.logical.catch_up()
        if self._room <= 0:
            self.backlog.end_interval()
            self._room = self.backlog.limits.interval

    def submit(
        self, batch: Sequence[Commands], links: Links | None = None, label: str | None = None
    ) -> int:
        """Returns its value."""
        thread, submitting = get_ident(), self.logical.submitting
        if thread in submitting:  # the outer submit may have chosen its value, or made its plan
            raise UsageError(f"cannot submit to {self} from inside a submit (in a signal handler?)")
        while True:
            try:
                submitting.add(thread)
                return self._submit(batch, links, label)
            except NotYet as obstacle:
                prepare = obstacle.prepare
            finally:
                submitting.discard(thread)
            prepare()

    @uninterrupted
    @kept_open
    def submit_own(self, record: Callable[[Recording], object], links: Links, label: str) -> int:
        """Submit a few commands of the library's. It runs no callback, and waits for no backlog."""
        recording = self.begin(None)
        try:
            record(recording)
            return self.submit([recording], links, label)
        finally:
            recording.destroy()

    @locked
    def _submit(self, batch: Sequence[Commands], links: Links | None, label: str | None) -> int:
        timeline = self.timeline
        value = timeline.last + 1
        if not self._health.alive:
            self._health.check()
        if links is not None and links.binary_waits and links.blocked_by_gate():
            raise NotYet(links.wait_for_gates)
        if len(batch) > 1:
            _refuse_repeats(batch)
        needs_plan = self._planner.raw.in_use and self._planner.raw.needs_plan(timeline)
        for commands in batch:
            needs_plan = commands.prepare_submit(timeline, self.family) or needs_plan
        if not needs_plan:
            return self._send(value, batch, links, label, False)
        return self._planner.holding_lock(self._send, value, batch, links, label, True)

    def _send(
        self,
        value: int,
        batch: Sequence[Commands],
        links: Links | None,
        label: str | None,
        needs_plan: bool,
    ) -> int:
        observer = self.logical.observer
        plan = None
        in_driver = False
        try:
            self.timeline.claim(value)
            if needs_plan:
                given = (links.waits_given, links.on_behalf_of) if links else (False, None)
                plan = self._planner.plan((self.timeline, value), batch, *given)
                for queue, (awaited, cause) in plan.waits.items():
                    links = links or Links(self.timeline)
                    links.follow((queue, awaited), cause)
            if links is not None or self._schedule.may_have_dead_gates:
                self._enter_links(links, value)
            if plan is not None:
                if plan.zeros and plan.waits_given and self.logical.order.gated(self.timeline):
                    self._keep_zeros_from_gate(plan)
                if plan.prerequisite:  # only now, when nothing is left that could refuse the submit
                    # The submit is undone inside the `try`, in case Ctrl-C lands in the undoing.
                    self._recover(False, value, batch, links, plan)
                    raise NotYet(plan.prerequisite)
                batch = self._prologues.around(batch, plan)
                if plan.destinations:
                    signals = links.signalled.items() if links else ()
                    self.logical.uncollected.add(plan.destinations, (plan.moment, *signals))
            if observer is not None:
                batch = observer.submitting((self.timeline, value), batch, label)
            # An empty submit needs the barrier to the host only for raw submits before it.
            has_raw_queue = self._planner.raw.has_raw_queue
            lacks_barrier = not batch[-1].ends_for_host if batch else has_raw_queue
            if lacks_barrier:
                batch = [*batch, self._prologues.barrier(ANY, HOST)]
            queue, count, infos, fence = self._batches.fill(value, batch, links)
            submit = self._table.vkQueueSubmit2
            in_driver = True  # Ctrl-C cannot land between this line and the driver's call
            if result := submit(queue, count, infos, fence):
                in_driver = False
                raise self._table.error(result, "vkQueueSubmit2")
            self._commit(value, batch, plan)
        except NotYet:
            raise
        except BaseException:
            self._recover(in_driver, value, batch, links, plan)
            raise
        if observer is not None:
            observer.submitted(self.timeline, links)
        return value

    def _keep_zeros_from_gate(self, plan: Plan) -> None:
        """The submit's `wait=` puts it behind a gate. Its new buffers may become raw meanwhile, and
        raw work need not follow such a submit, so zeros behind the gate could erase that work."""
        if buffers := [cast(Zeroable, each) for each, parts in plan.zeros.items() if not parts]:
            plan.submit_first(lambda: [b.fill_now(plan.queue) for b in buffers], plan.queue, None)

    def _enter_links(self, links: Links | None, value: int) -> None:
        if links is not None:
            links.claim(value)
            self._room -= len(links.waits) + len(links.signals)
        if self._schedule.may_have_dead_gates:
            self._schedule.refuse_dead_gates(self.timeline, value)

    def _commit(self, value: int, batch: Sequence[Commands], plan: Plan | None) -> None:
        """Resources first: a recording keeps them allocated until they know of this submit."""
        self.timeline.commit(value)
        if plan is not None:
            self._planner.commit(plan)
        for commands in batch:
            commands.submitted(value)
        self._room -= len(batch) or 1

    @uninterrupted
    def _recover(
        self,
        in_driver: bool,
        value: int,
        batch: Sequence[Commands],
        links: Links | None,
        plan: Plan | None,
    ) -> None:
        """Undo a submit that has not gone through, or commit it if the driver may have taken it."""
        if in_driver:
            unsure = self.timeline.last < value
            self._commit(value, batch, plan)
            if unsure:  # an interrupt took the result with it, which may have been a failure
                self._submit_stand_in()
            return
        self.timeline.claim(self.timeline.last)
        if plan is not None:
            self.logical.uncollected.cancel(plan.destinations, self.timeline)
        if links is not None:
            links.cancel(value)
        if self._schedule.awaited(self.timeline) >= value:
            self._submit_stand_in()  # meanwhile, another queue's signal was ordered after ours

    def _submit_stand_in(self) -> None:
        """Signal the next value with an empty submit, so that it is certain to be reached."""
        value = self.timeline.last + 1
        self.timeline.claim(value)
        self.timeline.commit(value)
        if result := self._table.vkQueueSubmit2(*self._batches.fill(value, (), None)):
            self._health.lose("two submits in a row failed", result, "vkQueueSubmit2")

    @locked
    def without_other_submits(
        self, function: Callable[..., _Result], *arguments: object
    ) -> _Result:
        """Call `function`, which may submit but must not wait, with the queue to itself."""
        return function(*arguments)

    def present(self, info: CData, queues: Sequence[Counter]) -> int:
        """Present once none of `queues` is behind a gate. Returns the `VkResult`."""
        return self._when_ungated(queues, self._table.vkQueuePresentKHR, self.handle, info)

    def drain(self) -> None:
        """The one real idle wait, which alone covers presents."""
        wait_until_backed(self.logical, self.timeline, self.timeline.last)
        self.logical.wait(self.timeline, self.timeline.last)  # with no lock, for the most part
        self._when_ungated([self.timeline], self._table.call, "vkQueueWaitIdle", self.handle)

    def _when_ungated(
        self, queues: Sequence[Counter], call: Callable[..., int], *given: object
    ) -> int:
        while True:
            for queue in queues:
                wait_until_backed(self.logical, queue, queue.last)
            self._health.check()
            if (result := self.unless_gated(queues, call, *given)) is not None:
                return result

    @locked
    def unless_gated(
        self, queues: Sequence[Counter], call: Callable[..., int], *given: object
    ) -> int | None:
        """None if another thread has added a gate since this thread last looked."""
        return None if any(map(self.logical.order.gated, queues)) else call(*given)

    def wait_out_submit(self, seconds: float) -> bool:
        """Let a thread that is inside a submit leave it. False if it is stuck there."""
        if self._lock.acquire(timeout=seconds):
            self._lock.release()
            return True
        return False

    def free(self) -> None:
        self._pool.close()
        self.timeline.free()

    def details(self) -> str:
        return f"family {self.family.index}, {self.timeline.last} submits"


def _refuse_repeats(batch: Sequence[Commands]) -> None:
    seen = set()
    for commands in batch:
        if commands in seen and not commands.reusable:
            raise UsageError(f"{commands} is in this submit twice")
        seen.add(commands)
