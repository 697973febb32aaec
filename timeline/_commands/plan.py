"""Where a command buffer's uses meet its resources' histories: at the submit.

A command buffer knows the first and the last use of each resource, but not what comes before it.
Only the submit fixes that order. It asks each resource to enter in a `Plan` what the first use
needs, and the state that it will be in afterwards. No resource changes until the driver has taken
the submit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._lifetime import Child
from .._sync.counter import Counter
from .barriers import ImageBarrier

Step = tuple[Any, int, Sequence[ImageBarrier]]


class Resource(Child):
    """All that queues and command buffers know of a buffer or an image."""

    declared = False  # whether it has been given to `use`, so that all its uses are known
    born = 0  # by the clock of `Health.tick`

    def declare(self) -> None:
        raise NotImplementedError

    def step(self, summary: Any, use: int, discard: bool, subresources: Any) -> Step:
        """Add a use to one command buffer's summary of it, which starts as None. Changes nothing.

        Returns the new summary, the earlier uses that a memory barrier has to order before this
        one, and the layout transitions. Raises if the resource cannot serve the use.
        """
        raise NotImplementedError

    def enter(self, summary: Any, plan: Plan) -> None:
        """Enter what a command buffer with this summary needs. Under the resources' lock."""
        raise NotImplementedError

    def commit(self, state: Any) -> None:
        """Take on the state that it has entered in the plan."""
        raise NotImplementedError

    def upload(self, recording: Any, data: Any, where: Place) -> None:
        raise NotImplementedError

    def download(self, recording: Any, size: int | None, into: Any, where: Place) -> Any:
        """Returns a `download.Readback`."""
        raise NotImplementedError


# The part of a resource that is transferred: offset, extent, level, layer and aspect.
Place = tuple[Any, Any, int, int | None, int | None]


class NotYet(Exception):
    """The submit needs something done first that no lock may be held over."""

    def __init__(self, prepare: Callable[[], object]) -> None:
        self.prepare = prepare


class Plan:
    """What the library adds to one submit."""

    __slots__ = (
        "batch",
        "host_reads",
        "on_behalf_of",
        "queue",
        "source",
        "states",
        "target",
        "transitions",
        "undeclared",
        "value",
        "waits",
    )  # fmt: skip

    def __init__(self, queue: Counter, value: int, on_behalf_of: object) -> None:
        self.queue = queue
        self.value = value
        self.on_behalf_of = on_behalf_of  # as in `Links`
        self.batch: list[Any] = []  # the command buffers that have been entered
        self.undeclared: Resource | None = None  # one that is transferred, with uses unknown
        self.host_reads = 0  # the writes that the host will read from mapped memory
        # The barrier in front of the command buffer that is being entered.
        self.source = self.target = 0
        self.transitions: list[ImageBarrier] = []
        self.states: dict[Resource, Any] = {}
        self.waits: dict[Counter, tuple[int, object]] = {}  # the value, and what it is for

    def wait_for(self, queue: Counter, value: int, cause: object) -> None:
        if queue not in self.waits or self.waits[queue][0] < value:
            self.waits[queue] = value, cause

    def order(self, source: int, target: int) -> None:
        self.source |= source
        self.target |= target

    def add_transitions(self, transitions: Iterable[ImageBarrier]) -> None:
        self.transitions += transitions

    def show_to_host(self, write: int) -> None:
        self.host_reads |= write

    def add_front(self, barrier: Any) -> None:
        """The barrier that has been asked for is in this command buffer."""
        self.batch.append(barrier)
        self.source = self.target = 0
        self.transitions.clear()
