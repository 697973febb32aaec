"""A pass that is suspended in one command buffer and resumed in the next.

Vulkan forbids a barrier between the halves, and that is where the second command buffer's front
barrier would go. So that barrier moves in front of the first command buffer, where it cannot follow
that command buffer's work. Two full barriers make up for this, one at each end of the whole pass.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._basics.errors import UsageError
from .._driver.binding import CData
from .._tracking.plan import Front
from .._tracking.tracked import TrackedImage
from .._tracking.use import ANY, HOST_READ

SUSPENDING, RESUMING = 2, 4  # VK_RENDERING_*_BIT


class Halves:
    """What the `vkCmdBeginRendering` and `vkCmdEndRendering` methods of a command buffer saw."""

    def __init__(self, barrier: Callable[[int, int], object]) -> None:
        self.suspended = False  # whether the command buffer's last pass is suspended
        self.resumes = False  # whether it continues a pass of the command buffer before it
        self._barrier = barrier
        self._continuing = False  # whether that pass has yet to end

    def before_begin(self, flags: int) -> None:
        if flags & RESUMING:
            self._continuing |= not self.suspended
        elif flags & SUSPENDING:
            self._barrier(ANY, ANY | HOST_READ)  # the host's too, for the downloads so far
        self.suspended = bool(flags & SUSPENDING)

    def before_transfer(self) -> None:
        """A transfer shows that raw calls have resumed the pass and ended it."""
        self.suspended = False

    def after_end(self) -> None:
        if self._continuing:
            self.resumes = True
            if not self.suspended:
                self._barrier(ANY, ANY)
                self._continuing = False


def moved_out_of_passes(fronts: list[Front], batch: Sequence[Any]) -> list[Front]:
    first = 0  # the command buffer in which the pass began
    for index, commands in enumerate(batch):
        before = batch[index - 1].halves if index else None
        if before and before.suspended and commands.halves and commands.halves.resumes:
            source, target, transitions = fronts[index]
            _refuse_shared_images(commands, batch[first:index], [t.image for t in transitions])
            fronts = fronts.copy()
            old = fronts[first]
            fronts[first] = old[0] | source, old[1] | target, old[2] + transitions
            fronts[index] = 0, 0, []
        else:
            first = index
    return fronts


def _refuse_shared_images(commands: Any, earlier: Sequence[Any], moved: list[CData]) -> None:
    for each in earlier if moved else ():
        for resource in (
            *each.tracker.summaries,
            *(r for t in each.tracker.tables for r in t.uses),
        ):
            if isinstance(resource, TrackedImage) and resource.handle in moved:
                raise UsageError(
                    f"{commands} resumes a pass, and {resource} cannot change its layout between "
                    "the halves: before resuming, use() the image as the first half does"
                )
