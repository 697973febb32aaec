"""The program's own command buffers, as a submit takes them."""

from __future__ import annotations

from .._sync.timelines import QueueTimeline
from .._tracking.plan import Plan
from .._tracking.planner import Planner
from .family import QueueFamily
from .recording import Recording


class RawCommands:
    """A `VkCommandBuffer` in a submit, of which nothing is known but its address."""

    __slots__ = ("_address",)
    reusable = True
    halves = None

    def __init__(self, address: int) -> None:
        self._address = address

    def check_submit(self, timeline: QueueTimeline, family: QueueFamily) -> object:
        return False

    def enter(self, plan: Plan, planner: Planner) -> None:
        planner.raw.enter_raw_calls(plan)

    def end(self) -> int:
        return self._address

    def submitted(self, value: int) -> None:
        pass


Commands = Recording | RawCommands
