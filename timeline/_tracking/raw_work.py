"""What a plan needs besides, once the program has raw resources or a raw queue.

Any submit may use a raw buffer unseen, until the program declares that buffer for the first time.
The library's own transfers and dispatches are *protected*: on such a buffer they stand between all
other work, on every queue. All later submits then *owe* a wait for them.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence

from .._sync.counter import Counter
from .access import DECLARED, PROTECTED
from .plan import Plan
from .summary import Summary
from .tracked import Tracked
from .use import ANY

Debts = dict[Counter, tuple[int, object]]  # the submit of each queue, and its buffer
ZEROS = object()  # a submit on its behalf only fills a buffer. It holds no raw work, and owes none.


class RawWork:
    """One for each device. Under the resources' lock, but for the `note_*` methods."""

    def __init__(self, queues: Sequence[Counter]) -> None:
        self._queues = queues
        self.in_use = False  # until then, no plan needs this class
        self.has_raw_queue = False  # whether the program may submit unseen
        # What all later work of each queue has to follow. The queue's own submits are among them,
        # and are followed by a barrier.
        self._owed: dict[Counter, Debts] = defaultdict(dict)
        self._newly_raw: deque[Tracked] = deque()
        self._unused_images: set[Tracked] = set()  # raw, and still to be zeroed at their first use

    def note_raw_queue(self) -> None:
        self.in_use = self.has_raw_queue = True

    def note_raw_buffer(self, buffer: Tracked) -> None:
        """A buffer has become raw after a tracked use, be that submitted or only recorded."""
        self.in_use = True
        self._newly_raw.append(buffer)

    def note_unused_image(self, image: Tracked) -> None:
        """An image has become raw before its first tracked use.

        Its zeros cannot come early, since raw calls may change its layout and so discard them. They
        come with the first tracked use as ever, unless raw work could have written it by then.
        """
        self.in_use = True
        self._unused_images.add(image)

    def forget(self, resource: Tracked) -> None:
        self._unused_images.discard(resource)

    def needs_plan(self, queue: Counter) -> bool:
        """Whether even a submit that uses no resource needs a plan."""
        return bool(self._newly_raw or self._unused_images or self._owed[queue])

    def _owe(self, debtor: Counter, queue: Counter, value: int, cause: object) -> None:
        if value > self._owed[debtor].get(queue, (0,))[0]:
            self._owed[debtor][queue] = value, cause

    # The steps of a plan, in this order

    def begin(self, plan: Plan) -> None:
        """Any later submit may hold raw uses of a raw buffer, so it follows the protected uses."""
        while self._newly_raw:
            buffer = self._newly_raw[0]
            buffer.leave_repeats()
            for queue, (_, _, used, _, followed) in buffer.state.items():
                for other in self._queues:
                    self._owe(other, queue, used if other is queue else followed, buffer)
            self._newly_raw.popleft()
        if self.has_raw_queue:
            self.enter_raw_calls(plan)

    def enter_raw_calls(self, plan: Plan) -> None:
        """Raw work follows what the plan has so far. Later zeros would erase what that writes."""
        if self._unused_images:
            unused = self._unused_images.difference(plan.states)
            plan.without_zeros = {each for each in unused if not each.declared} | plan.without_zeros

    def enter_undeclared(self, plan: Plan, buffer: Tracked, summary: Summary) -> bool:
        """Says whether the submit stands for earlier raw writes, even if it only reads."""
        if not summary.origin & DECLARED:
            if summary.origin & PROTECTED:
                self.in_use = True
                plan.undeclared.append(buffer)
            return False
        plan.declared[buffer] = unseen = buffer.work_since_raw()
        for queue, value in unseen:
            if queue is plan.queue:
                plan.order(ANY, ANY)
            elif not plan.waits_given:
                plan.wait_for(queue, value, buffer)
        if buffer.raw and plan.fronts:  # an earlier command buffer of this submit
            plan.order(ANY, ANY)
        return bool(unseen) and not plan.waits_given

    def finish(self, plan: Plan) -> None:
        plan.protected = next((each for each in plan.undeclared if each not in plan.declared), None)
        if plan.protected:
            plan.fronts = [(ANY, ANY, transitions) for _, _, transitions in plan.fronts]
            for queue in () if plan.waits_given else self._queues:
                plan.wait_for(queue, queue.last, plan.protected)
        if plan.on_behalf_of is not ZEROS:
            owed = self._owed[plan.queue]
            for queue, (value, cause) in owed.items():
                plan.wait_for(queue, value, cause)
            if plan.queue in owed and plan.fronts:
                plan.fronts[0] = ANY, ANY, plan.fronts[0][2]

    def commit(self, plan: Plan) -> None:
        if (owed := self._owed[plan.queue]) and plan.on_behalf_of is not ZEROS:
            barrier = owed.get(plan.queue)  # only a submit with a command buffer pays for that
            self._owed[plan.queue] = {plan.queue: barrier} if barrier and not plan.fronts else {}
        for image in plan.without_zeros:
            image.wants_zeros = False
        self._unused_images -= {*plan.without_zeros, *plan.declared}
        if plan.protected and not plan.waits_given:
            for other in set(self._queues) - {plan.queue}:
                self._owe(other, *plan.moment, plan.protected)
