"""Which pipeline stages a queue family has. Bits are those of `VkPipelineStageFlagBits2`."""

from .._driver.arguments import integer
from .._driver.errors import UsageValueError

GRAPHICS, COMPUTE, TRANSFER = 1, 2, 4  # VkQueueFlagBits

ALL_COMMANDS = 1 << 16
HOST = 1 << 14
_BOTTOM_OF_PIPE = 1 << 13
_TOP_OF_PIPE = 1
_TRANSFERS = 1 << 12 | 0xF << 32  # all transfer; copy, resolve, blit, clear
_ANY_FAMILY = ALL_COMMANDS | HOST | _TOP_OF_PIPE | _BOTTOM_OF_PIPE | _TRANSFERS
_COMPUTE_SHADER = 1 << 11
# Indirect, preprocess, conditional rendering, ray tracing, and acceleration structures.
_GRAPHICS_OR_COMPUTE = 1 << 1 | 1 << 17 | 1 << 18 | 1 << 21 | 1 << 25 | 1 << 28
_KNOWN = (1 << 42) - 1


def check_stages(stages: int, family_flags: int) -> None:
    allowed = _ANY_FAMILY
    if family_flags & GRAPHICS:
        allowed |= _KNOWN & ~_COMPUTE_SHADER
    if family_flags & COMPUTE:
        allowed |= _COMPUTE_SHADER | _GRAPHICS_OR_COMPUTE
    if stages & ~allowed:
        raise UsageValueError(f"this queue's family has no pipeline stage {stages & ~allowed:#x}")


def check_wait_stages(stages: int, family_flags: int) -> int:
    stages = integer("stages", stages)
    if stages & HOST or not stages & ~_BOTTOM_OF_PIPE:
        raise UsageValueError(f"a wait at the stages {stages:#x} would hold no GPU work back")
    check_stages(stages, family_flags)
    return stages
