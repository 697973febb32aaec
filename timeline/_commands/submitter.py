"""The library's half of a queue: its lock, and the steps of a submit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from .._basics.errors import UsageError
from .._basics.interrupts import locked, uninterrupted
from .._lifetime import Child
from .._sync.counter import Counter
from .._sync.gates import wait_until_backed
from .._sync.links import Links
from .batches import Batches
from .plan import NotYet, Plan
from .planner import Planner
from .pool import CommandPool
from .recording import RECORDING, Commands, Recording

_Result = TypeVar("_Result")


class SubmitHook(Protocol):
    """Sees each submit of one queue, under that queue's lock."""

    def before(
        self, value: int, batch: Sequence[Commands], label: str | None
    ) -> Sequence[Commands]:
        """Returns the command buffers to submit."""

    def after(self, links: Links | None) -> None:
        """Only called if the submit succeeded."""


class Submitter(Child):
    """Thread-safe. Nothing outside this class takes the queue's lock."""

    kind = "QUEUE"

    def __init__(self, handle: Any, pool: CommandPool, planner: Planner) -> None:
        self.parent = self.logical = logical = pool.logical
        self.handle = handle
        self.pool = pool
        self.planner = planner
        self.timeline = pool.timeline
        self._health = logical.health
        self._table = logical.table
        self._schedule = logical.schedule
        self._callbacks = logical.callbacks
        self._lock = logical.new_lock()  # reentrant, so that re-entry can raise and not hang
        self._batches = Batches(handle, self.timeline.handle)
        self._room = pool.backlog.limits.interval  # until the backlog is looked at again
        self._hook: SubmitHook | None = None

    def set_hook(self, hook: SubmitHook | None) -> None:
        self._hook = hook

    def catch_up(self) -> None:
        """What comes before a submit, with no lock held: callbacks, frees and the backlog."""
        self.logical.catch_up()
        if self._room <= 0:
            self.pool.backlog.end_interval()
            self._room = self.pool.backlog.limits.interval

    def submit(
        self, batch: Sequence[Commands], links: Links | None = None, label: str | None = None
    ) -> int:
        """Returns its value."""
        while True:
            try:  # as `@locked` does, which would add a tenth to the time
                self._lock.acquire()
                return self._submit(batch, links, label)
            except NotYet as obstacle:
                prepare = obstacle.prepare
            finally:
                try:  # noqa: SIM105
                    self._lock.release()
                except RuntimeError:
                    pass
            prepare()

    def submit_plain(self, recording: Recording) -> int:
        """Submit one command buffer that needs none of the steps of `catch_up` and `submit`.

        Otherwise do nothing, and return 0. Looking at each of those steps in its own place takes
        as long as the driver does. Frees are left to the next `begin`.
        """
        if recording.uses or self._room <= 0 or self._callbacks.pending:
            return 0
        timeline = self.timeline
        value = 0
        in_driver = False
        try:
            self._lock.acquire()
            if recording.state is not RECORDING or recording.pool is not self.pool:
                return 0
            if self._hook or self.planner.owed or self._schedule.may_have_dead_gates:
                return 0
            if timeline.claimed != timeline.last or not self._health.alive:
                return 0
            value = timeline.last + 1
            queue, count, infos, fence = self._batches.fill_one(value, recording.end())
            submit = self._table.vkQueueSubmit2
            timeline.claim(value)
            in_driver = True
            if result := submit(queue, count, infos, fence):
                in_driver = False
                raise self._table.submit_error(result, "vkQueueSubmit2")
            timeline.commit(value)
            recording.submitted(value)
            self._room -= 1
            return value
        except BaseException:
            if value:
                self._recover(in_driver, value, [recording], None, None)
            raise
        finally:
            try:  # noqa: SIM105
                self._lock.release()
            except RuntimeError:
                pass

    @uninterrupted
    def submit_own(self, record: Callable[[Recording], object], links: Links, label: str) -> int:
        """Submit a few commands of the library's. It runs no callback, and waits for no backlog."""
        recording = self._health.keep_open(Recording, self.pool, False)
        try:
            recording.open(self)
            self._health.keep_open(self._record_own, recording, record)
            return self.submit([recording], links, label)
        finally:
            recording.destroy()

    def _record_own(self, recording: Recording, record: Callable[[Recording], object]) -> None:
        recording.check()
        record(recording)

    def _submit(self, batch: Sequence[Commands], links: Links | None, label: str | None) -> int:
        timeline = self.timeline
        value = timeline.last + 1
        if timeline.claimed == value or not self._health.alive:
            self._refuse_unless_closing()
        if links is not None and links.binary_waits and links.blocked_by_gate():
            raise NotYet(links.wait_for_gates)
        if len(batch) > 1:
            _refuse_repeats(batch)
        needs_plan: object = self.planner.owed
        for commands in batch:
            if commands.state is not RECORDING or commands.pool is not self.pool:
                commands.check_submit(self.pool)
            needs_plan = needs_plan or commands.uses
        if not needs_plan:
            return self._send(value, batch, links, label, None)
        plan = Plan(timeline, value, links and links.on_behalf_of)
        return self.planner.holding_lock(self._send, value, batch, links, label, plan)

    def _send(
        self,
        value: int,
        batch: Sequence[Commands],
        links: Links | None,
        label: str | None,
        plan: Plan | None,
    ) -> int:
        hook = self._hook
        in_driver = False
        try:
            self.timeline.claim(value)
            if plan is not None:
                links = self.planner.enter(plan, batch, links)
                batch = plan.batch
            if links is not None or self._schedule.may_have_dead_gates:
                self._claim(links, value)
            if hook is not None:
                batch = hook.before(value, batch, label)
            queue, count, infos, fence = self._batches.fill(value, batch, links)
            submit = self._table.vkQueueSubmit2
            in_driver = True  # Python looks for Ctrl-C when a call returns, so the call is made
            if result := submit(queue, count, infos, fence):
                in_driver = False
                raise self._table.submit_error(result, "vkQueueSubmit2")
            self._commit(value, batch, plan)
        except BaseException:
            self._recover(in_driver, value, batch, links, plan)
            raise
        if hook is not None:
            hook.after(links)
        return value

    def _claim(self, links: Links | None, value: int) -> None:
        if links is not None:
            links.claim(value)
            self._room -= len(links.waits) + len(links.signals)
        if self._schedule.may_have_dead_gates:
            self._schedule.refuse_dead_gates(self.timeline, value)

    def _commit(self, value: int, batch: Sequence[Commands], plan: Plan | None) -> None:
        """Resources first: a recording keeps them allocated until they know of this submit."""
        self.timeline.commit(value)
        if plan is not None:
            self.planner.commit(plan)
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
        """A submit has raised. Undo it, unless the driver may have taken it."""
        if in_driver:
            unsure = self.timeline.last < value
            self._commit(value, batch, plan)
            if unsure:  # an interrupt took the result with it, which may have been a failure
                self._submit_stand_in()
            return
        self.timeline.claim(self.timeline.last)
        for commands in batch:
            commands.not_submitted()
        if links is not None:
            links.cancel(value)
        if self._schedule.awaited(self.timeline) >= value:
            self._submit_stand_in()  # meanwhile, another queue's signal was ordered after ours

    def _submit_stand_in(self) -> None:
        """Signal the next value with an empty submit, so that it is certain to be reached."""
        value = self.timeline.last + 1
        self.timeline.claim(value)
        self.timeline.commit(value)
        if result := self._table.vkQueueSubmit2(*self._batches.empty(value)):
            self._health.lose("two submits in a row failed", result, "vkQueueSubmit2")

    def _refuse_unless_closing(self) -> None:
        self._health.check()
        if self.timeline.claimed != self.timeline.last:
            raise UsageError(
                f"cannot submit to {self} from inside its submit (in a signal handler?)"
            )

    @locked
    def without_other_submits(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call `function`, which may submit but must not wait, with the queue to itself."""
        return function(*arguments)

    def present(self, info: Any, queues: Sequence[Counter]) -> int:
        """Present once none of `queues` is behind a gate. Returns the `VkResult`."""
        return self._when_ungated(queues, self._table.vkQueuePresentKHR, self.handle, info)

    def drain(self) -> None:
        """The one real idle wait, which alone covers presents."""
        wait_until_backed(self.logical, self.timeline, self.timeline.last)
        self.logical.wait(self.timeline, self.timeline.last)  # with no lock, for the most part
        self._when_ungated([self.timeline], self._table.call, "vkQueueWaitIdle", self.handle)

    def drain_unless_gated(self) -> None:
        """For clean-up, on a device in any health."""
        self._unless_gated([self.timeline], self._table.vkQueueWaitIdle, self.handle)

    def _when_ungated(
        self, queues: Sequence[Counter], call: Callable[..., int], *given: Any
    ) -> int:
        while True:
            for queue in queues:
                wait_until_backed(self.logical, queue, queue.last)
            self._health.check()
            if (result := self._unless_gated(queues, call, *given)) is not None:
                return result

    @locked
    def _unless_gated(
        self, queues: Sequence[Counter], call: Callable[..., int], *given: Any
    ) -> int | None:
        """Another thread may have added a gate since this one last looked."""
        return None if any(map(self.logical.order.gated, queues)) else call(*given)

    def wait_out_submit(self, seconds: float) -> bool:
        """Let a thread that is inside a submit leave it. False if it is stuck there."""
        if self._lock.acquire(timeout=seconds):
            self._lock.release()
            return True
        return False

    def free(self) -> None:
        self.planner.free()
        self.pool.free()
        self.timeline.free()

    def details(self) -> str:
        return f"family {self.pool.family}, {self.timeline.last} submits"


def _refuse_repeats(batch: Sequence[Commands]) -> None:
    seen = set()
    for commands in batch:
        if commands in seen and not commands.reusable:
            raise UsageError(f"{commands} is in this submit twice")
        seen.add(commands)
