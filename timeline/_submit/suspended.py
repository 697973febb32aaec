"""A pass that is suspended in one command buffer and resumed in the next.

Vulkan forbids a barrier between the halves, and that is where the second command buffer's front
barrier would go. So that barrier moves in front of the first command buffer, where it cannot follow
that command buffer's work. A full barrier at each end of the whole pass makes up for this.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .._basics.errors import UsageError
from .._driver.binding import CData
from .._tracking.plan import Front
from .._tracking.raw_tracker import RawTracker
from .._tracking.tracked import TrackedImage
from .raw_commands import Commands
from .recording import Recording


def moved_out_of_passes(fronts: list[Front], batch: Sequence[Commands]) -> list[Front]:
    fronts = fronts.copy()
    earlier: list[RawTracker] = []  # of the command buffers since the pass began
    for index, commands in enumerate(batch):
        tracker = commands.tracker if isinstance(commands, Recording) else None
        if not isinstance(tracker, RawTracker):
            earlier = []
        elif earlier and earlier[-1].suspended and tracker.resumes:
            first, (source, target, transitions) = index - len(earlier), fronts[index]
            _refuse_shared_images(commands, earlier, [each.image for each in transitions])
            old = fronts[first]
            fronts[first] = old[0] | source, old[1] | target, old[2] + transitions
            fronts[index] = 0, 0, []
            earlier.append(tracker)
        else:
            earlier = [tracker]
    return fronts


def _refuse_shared_images(
    commands: Commands, earlier: list[RawTracker], moved: list[CData]
) -> None:
    for each in earlier if moved else ():
        for resource in itertools.chain(each.summaries, *(table.uses for table in each.tables)):
            if isinstance(resource, TrackedImage) and resource.handle in moved:
                raise UsageError(
                    f"{commands} resumes a pass, and {resource} cannot change its layout between "
                    "the halves: before resuming, use() the image as the first half does"
                )
