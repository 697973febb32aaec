"""Binary semaphores, which acquire and present still need."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._driver.binding import NULL, address, vk
from .context import DeviceObject, HasContext

if TYPE_CHECKING:
    from .semaphore import QueueTimeline

Submit = tuple["QueueTimeline", int]


class BinarySemaphore(DeviceObject):
    """Signals and waits alternate one to one, and the host can neither read nor reset it.

    Thread-safe.
    """

    _kind = "SEMAPHORE"

    def __init__(self, device: HasContext, *, name: str | None = None) -> None:
        table = self._attach(device, name)
        handle = table.create("vkCreateSemaphore", "VkSemaphore", vk.VkSemaphoreCreateInfo())
        # Whether a signal awaits its wait. None after a raw call, which may have done either.
        self._armed: bool | None = False
        self._last_use: Submit | None = None  # the signal if armed, otherwise the wait
        self._address = address(handle)
        self._register(self._context, handle, name)

    def __int__(self) -> int:
        handle = super().__int__()
        self._armed = None
        return handle

    def _details(self) -> str:
        return {True: "signalled", False: "unsignalled", None: "used by a raw call"}[self._armed]

    def _release(self) -> None:
        self._context.retire(self._free)

    def _free(self) -> None:
        self._context.table.vkDestroySemaphore(self._context.handle, self._handle, NULL)
