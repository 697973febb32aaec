"""Timelines as opaque file descriptors."""

from __future__ import annotations

import io
import os

from .._basics.arguments import integer
from .._basics.errors import DestroyedObjectError, SetupError, UsageError, wrong_type
from .._driver.binding import CData, ffi, vk
from .._setup.gpu import OPAQUE_FD
from .logical import LogicalDeviceBase


class ExportedTimeline:
    """Owns the descriptor `fd`, until `close()`, the end of a `with`, or garbage collection.

    `identity` says what the descriptor is and which GPU and driver made it. Send it along.
    """

    def __init__(self, fd: int, identity: bytes) -> None:
        if not isinstance(identity, bytes):
            raise wrong_type("identity", "bytes", identity)
        self.identity = identity
        self._file = io.FileIO(integer("fd", fd, high=2**31 - 1))

    def fileno(self) -> int:
        """The descriptor. Raises `DestroyedObjectError` after `close()`."""
        if self._file.closed:
            raise DestroyedObjectError("the exported timeline has been closed")
        return self._file.fileno()

    def close(self) -> None:
        """Twice is harmless. Timelines that were made from it live on."""
        self._file.close()

    def __enter__(self) -> ExportedTimeline:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ExportedTimeline, {'closed' if self._file.closed else f'fd {self.fileno()}'}>"


def require(logical: LogicalDeviceBase) -> None:
    if not logical.identity:
        raise SetupError(
            "this device cannot share timelines: that needs Linux and a driver that exports "
            "timeline semaphores through VK_KHR_external_semaphore_fd (lavapipe does not)"
        )


def export(logical: LogicalDeviceBase, semaphore: CData) -> ExportedTimeline:
    info = vk.VkSemaphoreGetFdInfoKHR(semaphore=semaphore, handleType=OPAQUE_FD)
    fd = logical.table.get("vkGetSemaphoreFdKHR", "int", logical.handle, ffi.addressof(info))
    os.set_inheritable(fd, False)
    return ExportedTimeline(fd, logical.identity)


def import_into(logical: LogicalDeviceBase, semaphore: CData, exported: ExportedTimeline) -> None:
    if not isinstance(exported, ExportedTimeline):
        raise wrong_type("exported", "an ExportedTimeline", exported)
    require(logical)
    if exported.identity != logical.identity:
        raise UsageError(
            "this descriptor is not a timeline of the same GPU and driver "
            "(VUID-VkImportSemaphoreFdInfoKHR-fd-01544)"
        )
    info = vk.VkImportSemaphoreFdInfoKHR(semaphore=semaphore, handleType=OPAQUE_FD)
    # The driver takes the descriptor only if it succeeds, so it gets a copy.
    info.fd = os.dup(exported.fileno())
    result = logical.table.vkImportSemaphoreFdKHR(logical.handle, ffi.addressof(info))
    if result:
        os.close(info.fd)
        raise logical.table.error(result, "vkImportSemaphoreFdKHR")
