"""A way round barriers that old lavapipe ignores, such as Debian 12's in Mesa 22.3.

That driver skips a barrier which is the first or the last command of its command buffer. Its
rasteriser runs on other threads, so the next command buffer may then read a buffer before a
fragment shader has written it. A barrier between two submits is alone in its command buffer, and so
it is always skipped. So each barrier is put between two commands that do nothing.
"""

from .binding import CData, vk
from .table import DeviceTable

_KNOWN_TO_BE_FIXED = 26 << 22 | 2 << 12


def skips_barriers(driver: int, version: int) -> bool:
    return bool(driver == vk.VK_DRIVER_ID_MESA_LLVMPIPE) and version < _KNOWN_TO_BE_FIXED


def surround_barriers(table: DeviceTable) -> None:
    barrier, set_device_mask = table.vkCmdPipelineBarrier2, table.vkCmdSetDeviceMask

    def surrounded(commands: CData, info: CData) -> None:
        set_device_mask(commands, 1)  # any queue takes this, and lavapipe is one device
        barrier(commands, info)
        set_device_mask(commands, 1)

    setattr(table, "vkCmdPipelineBarrier2", surrounded)  # noqa: B010  # its attributes are dynamic
