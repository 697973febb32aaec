"""Which pipeline stages a queue family has."""

import functools

from .._basics.arguments import integer
from .._basics.errors import UsageValueError
from .._driver.binding import vk
from .._setup.gpu import COMPUTE, GRAPHICS

ALL_COMMANDS = 1 << 16  # written out, since the binding has no constants without a loader
_KNOWN = (1 << 42) - 1
_OF_ANY_FAMILY = "ALL_COMMANDS HOST TOP_OF_PIPE BOTTOM_OF_PIPE ALL_TRANSFER COPY RESOLVE BLIT CLEAR"
_OF_COMPUTE = (
    "COMPUTE_SHADER DRAW_INDIRECT COMMAND_PREPROCESS:NV CONDITIONAL_RENDERING:EXT "
    "RAY_TRACING_SHADER:KHR ACCELERATION_STRUCTURE_BUILD:KHR ACCELERATION_STRUCTURE_COPY:KHR"
)


@functools.cache
def stage_bits(names: str) -> int:
    """Of `VK_PIPELINE_STAGE_2_<name>_BIT` for each name. A vendor's suffix follows a colon."""
    ends = (each.replace(":", "_BIT_") if ":" in each else f"{each}_BIT" for each in names.split())
    return sum(getattr(vk, f"VK_PIPELINE_STAGE_2_{each}") for each in ends)


def stages_of(family_flags: int) -> int:
    graphics = _KNOWN & ~stage_bits("COMPUTE_SHADER") if family_flags & GRAPHICS else 0
    compute = stage_bits(_OF_COMPUTE) if family_flags & COMPUTE else 0
    return stage_bits(_OF_ANY_FAMILY) | graphics | compute


def check_wait_stages(stages: int, family_flags: int) -> int:
    stages = integer("stages", stages)
    if stages & stage_bits("HOST") or not stages & ~stage_bits("BOTTOM_OF_PIPE"):
        raise UsageValueError(f"a wait at the stages {stages:#x} would hold no GPU work back")
    if missing := stages & ~stages_of(family_flags):
        raise UsageValueError(f"this queue's family has no pipeline stage {missing:#x}")
    return stages
