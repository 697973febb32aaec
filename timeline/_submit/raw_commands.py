"""Bare `VkCommandBuffer`s in a submit: the program's own, and the library's kept barriers."""

from __future__ import annotations

from .._driver.binding import CData
from .._sync.timelines import QueueTimeline
from .._tracking.plan import Plan
from .._tracking.planner import Planner
from .._tracking.use import QueueFamily
from .recording import Recording


class RawCommands:
    """A `VkCommandBuffer` in a submit, of which nothing is known but its handle."""

    __slots__ = ("_handle", "ends_for_host")
    reusable = True

    def __init__(self, handle: CData, ends_for_host: bool = False) -> None:
        self._handle = handle
        self.ends_for_host = ends_for_host

    def prepare_submit(self, timeline: QueueTimeline, family: QueueFamily) -> bool:
        return False

    def add_to_plan(self, plan: Plan, planner: Planner) -> None:
        planner.raw.enter_raw_calls(plan)

    def end(self, is_last: bool) -> CData:
        return self._handle

    def submitted(self, value: int) -> None:
        pass


Commands = Recording | RawCommands
