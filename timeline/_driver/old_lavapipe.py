"""Ways round two faults of lavapipe.

Mesa 22.3 skips a barrier which is the first or the last command of its command buffer. Its
rasteriser runs on other threads, so the next command buffer may then read a buffer before a
fragment shader has written it. A barrier between two submits is alone in its command buffer, and so
it is always skipped. So each barrier is put between two commands that do nothing.

In Mesa 26, a pipeline with no colour attachment turns independent blending off for the rest of the
command buffer, so that all attachments take the first one's mask. Such a pipeline therefore gets an
attachment with no format, which the feature below allows in any pass.
"""

from collections.abc import Set

from .binding import CData
from .table import DeviceTable

_KNOWN_TO_BE_FIXED = 26 << 22 | 2 << 12
LAVAPIPE, UNUSED_ATTACHMENTS = 13, "dynamicRenderingUnusedAttachments"  # a VkDriverId, a feature


def unused_colors(driver: int, features: Set[str]) -> tuple[int, ...]:
    return (0,) if driver == LAVAPIPE and UNUSED_ATTACHMENTS in features else ()


def skips_barriers(driver: int, version: int) -> bool:
    return driver == LAVAPIPE and version < _KNOWN_TO_BE_FIXED


def surround_barriers(table: DeviceTable) -> None:
    barrier, set_device_mask = table.vkCmdPipelineBarrier2, table.vkCmdSetDeviceMask

    def surrounded(commands: CData, info: CData) -> None:
        set_device_mask(commands, 1)  # any queue takes this, and lavapipe is one device
        barrier(commands, info)
        set_device_mask(commands, 1)

    setattr(table, "vkCmdPipelineBarrier2", surrounded)  # noqa: B010  # its attributes are dynamic
