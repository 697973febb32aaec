"""Which pipeline stages a queue family has.

The bits are written out, since the binding has no constants on a machine without a loader.
"""

from .._basics.arguments import integer
from .._basics.errors import UsageValueError
from .._setup.gpu import COMPUTE, GRAPHICS

# VK_PIPELINE_STAGE_2_*_BIT
_TOP_OF_PIPE = 1 << 0
_DRAW_INDIRECT = 1 << 1
_COMPUTE_SHADER = 1 << 11
_ALL_TRANSFER = 1 << 12
_BOTTOM_OF_PIPE = 1 << 13
HOST = 1 << 14
ALL_COMMANDS = 1 << 16
_COMMAND_PREPROCESS = 1 << 17
_CONDITIONAL_RENDERING = 1 << 18
_RAY_TRACING_SHADER = 1 << 21
_ACCELERATION_STRUCTURE_BUILD = 1 << 25
_ACCELERATION_STRUCTURE_COPY = 1 << 28
_COPY_RESOLVE_BLIT_CLEAR = 0xF << 32
_KNOWN = (1 << 42) - 1

_ANY_FAMILY = (
    ALL_COMMANDS | HOST | _TOP_OF_PIPE | _BOTTOM_OF_PIPE | _ALL_TRANSFER | _COPY_RESOLVE_BLIT_CLEAR
)
_GRAPHICS_OR_COMPUTE = (
    _DRAW_INDIRECT
    | _COMMAND_PREPROCESS
    | _CONDITIONAL_RENDERING
    | _RAY_TRACING_SHADER
    | _ACCELERATION_STRUCTURE_BUILD
    | _ACCELERATION_STRUCTURE_COPY
)


def stages_of(family_flags: int) -> int:
    allowed = _ANY_FAMILY
    if family_flags & GRAPHICS:
        allowed |= _KNOWN & ~_COMPUTE_SHADER
    if family_flags & COMPUTE:
        allowed |= _COMPUTE_SHADER | _GRAPHICS_OR_COMPUTE
    return allowed


def check_wait_stages(stages: int, family_flags: int) -> int:
    stages = integer("stages", stages)
    if stages & HOST or not stages & ~_BOTTOM_OF_PIPE:
        raise UsageValueError(f"a wait at the stages {stages:#x} would hold no GPU work back")
    if missing := stages & ~stages_of(family_flags):
        raise UsageValueError(f"this queue's family has no pipeline stage {missing:#x}")
    return stages
