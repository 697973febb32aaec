"""Makes the plan of each submit, and commits it."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from .._basics.interrupts import locked
from .._sync.counter import Counter
from .access import Access
from .plan import Plan
from .repeats import RecentReads
from .tracked import Tracked
from .use import ANY

_Result = TypeVar("_Result")


class _Commands(Protocol):
    """A command buffer."""

    def enter(self, plan: Plan, planner: Planner) -> None: ...


class _Queue:
    """What the planner remembers of one queue."""

    def __init__(self) -> None:
        self.waited: dict[Counter, int] = {}  # a wait covers all later submits of the queue
        # The submits that all later work of this queue has to follow, each with its buffer. The
        # queue's own submits are among them, and are followed by a barrier.
        self.owed: dict[Counter, tuple[int, object]] = {}

    def owe(self, queue: Counter, value: int, cause: object) -> None:
        if value > self.owed.get(queue, (0,))[0]:
            self.owed[queue] = value, cause


class Planner:
    """One for each device. Thread-safe, by the resources' lock.

    That lock is held from a plan's start until its commit, over the call of the driver. So a
    history names only submits that the driver has taken, and no wait that the library adds comes
    before its signal.
    """

    def __init__(self, lock: Any, fill_ahead: Callable[[list[Any], Counter], object]) -> None:
        """`fill_ahead` gives new buffers their zeros now. Its second argument is the best queue."""
        self.unseen: set[Tracked] = set()  # buffers that are raw and were never declared
        self.recent_reads: Callable[[Counter, Access, bool], RecentReads]
        self.recent_reads = functools.cache(RecentReads)
        self._lock = lock
        self._queues: dict[Counter, _Queue] = {}
        self._newly_raw: deque[Tracked] = deque()
        self._unused_images: set[Tracked] = set()  # raw, and still to be zeroed at their first use
        self.has_raw_queue = False
        self._fill_ahead = fill_ahead

    def add_queue(self, queue: Counter) -> None:
        self._queues[queue] = _Queue()

    @locked
    def holding_lock(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return function(*arguments)

    def add_unseen(self, buffer: Tracked, used: bool) -> None:
        """Raw calls may use this buffer from now on, with no declaration. It takes no lock.

        `used` says whether it has a tracked use, be that submitted or only recorded.
        """
        self.unseen.add(buffer)
        if used:
            self._newly_raw.append(buffer)

    def add_unused_image(self, image: Tracked) -> None:
        """An image has become raw before its first tracked use. It takes no lock.

        Its zeros cannot come early, since raw calls may change its layout and so discard them. They
        come with the first tracked use as ever, unless raw work could have written it by then.
        """
        self._unused_images.add(image)

    def note_raw_queue(self) -> None:
        """The program may submit unseen from now on."""
        self.has_raw_queue = True

    def note_raw_work(self, plan: Plan) -> None:
        """Raw work follows what the plan has so far. Later zeros would erase what that writes."""
        if self._unused_images:
            unused = self._unused_images.difference(plan.states)
            plan.give_up_zeros({image for image in unused if not image.declared})

    def forget(self, resource: Tracked) -> None:
        self.unseen.discard(resource)
        self._unused_images.discard(resource)

    def has_work(self, queue: Counter) -> object:
        """Whether even a submit that uses no resource needs a plan."""
        return self._newly_raw or self._unused_images or self._queues[queue].owed

    def plan(
        self,
        queue: Counter,
        value: int,
        batch: Sequence[_Commands],
        waits_given: bool,
        actor: object,
    ) -> Plan:
        while self._newly_raw:
            self._have_raw_work_follow(self._newly_raw[0])
            self._newly_raw.popleft()
        while True:
            plan = Plan((queue, value), batch, waits_given, actor)
            if self.has_raw_queue:
                self.note_raw_work(plan)
            for commands in batch:
                commands.enter(plan, self)
                plan.end_command_buffer()
            if not plan.stale:
                break
        if plan.protected:
            self._stand_between_all_work(plan)
        memory = self._queues[queue]
        if memory.owed and actor is not self:  # zeros hold no raw work, so they owe nothing
            self._pay(memory.owed, plan)
        if plan.waits:
            plan.waits = {
                other: wait
                for other, wait in plan.waits.items()
                if other is not queue and wait[0] > memory.waited.get(other, 0)
            }
        return plan

    def _have_raw_work_follow(self, buffer: Tracked) -> None:
        """Any later submit may hold raw uses of the buffer, so it follows the protected uses."""
        buffer.leave_repeats()
        for queue, (_, _, used, _, followed) in buffer.state.items():
            for other, memory in self._queues.items():
                memory.owe(queue, used if other is queue else followed, buffer)

    def _stand_between_all_work(self, plan: Plan) -> None:
        plan.protected = {each: None for each in plan.protected if each not in plan.declared}
        if plan.protected:
            plan.fronts = [(ANY, ANY, transitions) for _, _, transitions in plan.fronts]
            if not plan.waits_given:
                for queue in self._queues:
                    plan.wait_for(queue, queue.last, next(iter(plan.protected)))

    def keep_zeros_from_gate(self, plan: Plan) -> None:
        """The submit's `wait=` puts it behind a gate. Its new buffers may become raw meanwhile, and
        raw work need not follow such a submit, so zeros behind the gate could erase that work."""
        if buffers := [each for each in plan.zeros if not each.is_image]:
            fill = functools.partial(self._fill_ahead, buffers, plan.queue)
            plan.submit_first(fill, plan.queue, None)

    def _pay(self, owed: dict[Counter, tuple[int, object]], plan: Plan) -> None:
        for queue, (value, cause) in owed.items():
            plan.wait_for(queue, value, cause)
        if plan.queue in owed and plan.fronts:
            plan.fronts[0] = ANY, ANY, plan.fronts[0][2]

    def commit(self, plan: Plan) -> None:
        """The driver has the submit. Twice is harmless, as Ctrl-C may cut the first call short."""
        queue, value = plan.moment
        for resource, state in plan.states.items():
            resource.state = state
        for repeat, uses in plan.repeats.items():
            for resources in uses:
                repeat.submitted(value, resources)
        for resource, repeat in plan.joining.items():
            repeat.join(resource)
        for image in plan.without_zeros:
            image.wants_zeros = False
            self.forget(image)
        for resource, unseen in plan.declared.items():
            resource.declare(unseen)
            self.forget(resource)
        for callback in plan.on_commit:
            callback()
        memory = self._queues[queue]
        for other, (awaited, _) in plan.waits.items():
            memory.waited[other] = awaited
        if memory.owed and plan.on_behalf_of is not self:
            barrier = memory.owed.get(queue)  # only a submit with a command buffer pays for that
            memory.owed = {queue: barrier} if barrier and not plan.fronts else {}
        if plan.protected and not plan.waits_given:
            for other, others_memory in self._queues.items():
                if other is not queue:
                    others_memory.owe(queue, value, next(iter(plan.protected)))
