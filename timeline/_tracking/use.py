"""What memory is used for, in terms of Vulkan's stages, accesses and image layouts.

Inside the library a use is the integer of its flags, since enums are slow to combine and to hash.
"""

from __future__ import annotations

import enum
import functools

from .._basics.errors import UsageValueError, wrong_type
from .._driver.binding import CData, vk
from .._sync.stages import stage_bits, stages_of


class Use(enum.Flag):
    """A way of using a buffer or an image. Uses combine with `|`."""

    DISCARD = enum.auto()
    ANY = enum.auto()
    TRANSFER_READ = enum.auto()
    TRANSFER_WRITE = enum.auto()
    COMPUTE_READ = enum.auto()
    COMPUTE_WRITE = enum.auto()
    INDIRECT_READ = enum.auto()
    VERTEX_READ = enum.auto()
    GRAPHICS_READ = enum.auto()
    GRAPHICS_WRITE = enum.auto()
    COLOR_ATTACHMENT = enum.auto()
    DEPTH_ATTACHMENT = enum.auto()
    DEPTH_READ = enum.auto()
    HOST_READ = enum.auto()
    HOST_WRITE = enum.auto()
    PRESENT = enum.auto()
    COMPUTE_SAMPLED_READ = enum.auto()
    GRAPHICS_STORAGE_READ = enum.auto()

    @property
    def stages(self) -> int:
        """Its `VK_PIPELINE_STAGE_2_*` bits."""
        stages, _ = scope(self.value)
        return stages

    @property
    def access(self) -> int:
        """Its `VK_ACCESS_2_*` bits."""
        _, access = scope(self.value)
        return access

    @property
    def layout(self) -> int | None:
        """Its `VkImageLayout`, or None for uses that only buffers have.

        Raises `UsageValueError` for a combination whose parts need different layouts.
        """
        return layout_of(self.value)


# Vulkan resolves every attachment, of depth too, at the colour stage and with the colour accesses.
_DEPTH_STAGES = "EARLY_FRAGMENT_TESTS LATE_FRAGMENT_TESTS COLOR_ATTACHMENT_OUTPUT"
_DEPTH_READS = "DEPTH_STENCIL_ATTACHMENT_READ COLOR_ATTACHMENT_READ"
_SHADER_WRITES = "SHADER_READ UNIFORM_READ SHADER_WRITE"
_MEANINGS = {  # stages, accesses, layout
    # All commands, so that a first transition chains to the wait on a semaphore.
    Use.DISCARD: ("ALL_COMMANDS", "MEMORY_WRITE", "UNDEFINED"),
    Use.ANY: ("ALL_COMMANDS", "MEMORY_READ MEMORY_WRITE", "GENERAL"),
    Use.TRANSFER_READ: ("ALL_TRANSFER", "TRANSFER_READ", "TRANSFER_SRC_OPTIMAL"),
    Use.TRANSFER_WRITE: ("ALL_TRANSFER", "TRANSFER_WRITE", "TRANSFER_DST_OPTIMAL"),
    Use.COMPUTE_READ: ("COMPUTE_SHADER", "SHADER_READ UNIFORM_READ", "GENERAL"),
    Use.COMPUTE_WRITE: ("COMPUTE_SHADER", _SHADER_WRITES, "GENERAL"),
    Use.COMPUTE_SAMPLED_READ: ("COMPUTE_SHADER", "SHADER_READ", "SHADER_READ_ONLY_OPTIMAL"),
    Use.INDIRECT_READ: ("DRAW_INDIRECT", "INDIRECT_COMMAND_READ", ""),
    Use.VERTEX_READ: ("VERTEX_INPUT", "VERTEX_ATTRIBUTE_READ INDEX_READ", ""),
    Use.GRAPHICS_READ: (
        "ALL_GRAPHICS",
        "SHADER_READ UNIFORM_READ INPUT_ATTACHMENT_READ",
        "SHADER_READ_ONLY_OPTIMAL",
    ),
    Use.GRAPHICS_WRITE: ("ALL_GRAPHICS", _SHADER_WRITES, "GENERAL"),
    Use.GRAPHICS_STORAGE_READ: ("ALL_GRAPHICS", "SHADER_READ", "GENERAL"),
    Use.COLOR_ATTACHMENT: (
        "COLOR_ATTACHMENT_OUTPUT",
        "COLOR_ATTACHMENT_READ COLOR_ATTACHMENT_WRITE",
        "COLOR_ATTACHMENT_OPTIMAL",
    ),
    Use.DEPTH_ATTACHMENT: (
        _DEPTH_STAGES,
        f"{_DEPTH_READS} DEPTH_STENCIL_ATTACHMENT_WRITE COLOR_ATTACHMENT_WRITE",
        "DEPTH_STENCIL_ATTACHMENT_OPTIMAL",
    ),
    Use.DEPTH_READ: (_DEPTH_STAGES, _DEPTH_READS, "DEPTH_STENCIL_READ_ONLY_OPTIMAL"),
    Use.HOST_READ: ("HOST", "HOST_READ", "GENERAL"),
    Use.HOST_WRITE: ("HOST", "HOST_WRITE", "GENERAL"),
    Use.PRESENT: ("ALL_COMMANDS", "", "PRESENT_SRC_KHR"),
}

DISCARD: int = Use.DISCARD.value
ANY: int = Use.ANY.value
TRANSFER_READ: int = Use.TRANSFER_READ.value
TRANSFER_WRITE: int = Use.TRANSFER_WRITE.value
COMPUTE_READ: int = Use.COMPUTE_READ.value
COMPUTE_WRITE: int = Use.COMPUTE_WRITE.value
INDIRECT_READ: int = Use.INDIRECT_READ.value
VERTEX_READ: int = Use.VERTEX_READ.value
COLOR_ATTACHMENT: int = Use.COLOR_ATTACHMENT.value
DEPTH_ATTACHMENT: int = Use.DEPTH_ATTACHMENT.value
DEPTH_READ: int = Use.DEPTH_READ.value
GRAPHICS_SHADERS: int = (Use.GRAPHICS_READ | Use.GRAPHICS_STORAGE_READ | Use.GRAPHICS_WRITE).value
HOST_READ: int = Use.HOST_READ.value
PRESENT: int = Use.PRESENT.value
HOST: int = (Use.HOST_READ | Use.HOST_WRITE).value
DEPTH: int = (Use.DEPTH_ATTACHMENT | Use.DEPTH_READ).value
# A render pass may draw on an image that is in the layout for presenting, so that counts too.
WRITES: int = PRESENT | sum(use.value for use, (_, how, _) in _MEANINGS.items() if "WRITE" in how)


def bits_of(use: Use, what: str = "a use") -> int:
    if type(use) is not Use:
        raise wrong_type(what, "a member of timeline.Use", use)
    if not use._value_:
        raise UsageValueError(f"{what} must not be empty")
    return use._value_


def tracked(bits: int) -> int:
    """A declared use as barriers see it. See `WRITES` for why presenting stands for anything."""
    return bits | ANY if bits & PRESENT else bits


def _parts(bits: int) -> list[Use]:
    return [use for use in _MEANINGS if use.value & bits]


def name_of(bits: int) -> str:
    return " | ".join(str(use.name) for use in _parts(bits))


@functools.cache
def scope(bits: int) -> tuple[int, int]:
    """The stages and the accesses."""
    stages = access = 0
    for use in _parts(bits):
        stage_names, access_names, _ = _MEANINGS[use]
        stages |= stage_bits(stage_names)
        for name in access_names.split():
            access |= getattr(vk, f"VK_ACCESS_2_{name}_BIT")
    return stages, access


@functools.cache
def layout_of(bits: int) -> int | None:
    if bits & Use.DEPTH_READ.value:  # that layout allows sampling, too
        bits &= ~(Use.GRAPHICS_READ | Use.COMPUTE_SAMPLED_READ).value
    names = {layout for use, (_, _, layout) in _MEANINGS.items() if use.value & bits}
    if "" in names:
        return None
    if len(names) != 1:
        raise UsageValueError(
            f"{name_of(bits)} need different layouts, and an image has one at a time: "
            f"{' and '.join(sorted(names))}. Use.ANY allows everything"
        )
    return int(getattr(vk, f"VK_IMAGE_LAYOUT_{names.pop()}"))


class QueueFamily:
    """Immutable. `properties` is the family's `VkQueueFamilyProperties`."""

    def __init__(self, index: int, properties: CData) -> None:
        self.index = index
        self.flags: int = properties.queueFlags
        # The uses that its queues have the stages for.
        self.uses = sum(use.value for use in _MEANINGS if not use.stages & ~stages_of(self.flags))
        step = properties.minImageTransferGranularity
        self.granularity: tuple[int, int, int] = step.width, step.height, step.depth
