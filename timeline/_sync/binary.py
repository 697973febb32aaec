"""Binary semaphores, which acquire and present still need."""

from __future__ import annotations

from typing import NamedTuple

from .._basics.errors import DeadlockError, UsageError
from .._driver.binding import NULL, address
from .._lifetime import Child, Object
from .counter import Moment
from .logical import Device, LogicalDeviceBase, logical_base_of


class BinaryState(NamedTuple):
    signalled: bool | None  # whether a signal awaits its wait; None after a raw call
    last_use: Moment | None  # the submit that signals the semaphore, or else the last that waited


class Binary(Child):
    """What has been submitted to a binary semaphore. It changes under the device's lock."""

    kind = "SEMAPHORE"

    def __init__(self, logical: LogicalDeviceBase) -> None:
        self.parent = self._logical = logical
        self.handle = logical.table.make("Semaphore", NULL, 0)
        self.state = BinaryState(False, None)

    def expose_number(self) -> int:
        """A raw call is about to get the semaphore, and may signal it or wait on it."""
        handle = self.expose()
        self.state = BinaryState(None, self.state.last_use)
        return address(handle)

    def claim_wait(self, source: Moment) -> None:
        self._check_not_in_a_submit(source)
        if self.state.signalled is False:
            raise DeadlockError(
                f"cannot wait on {self}: no signal has been submitted since its last wait "
                "(VUID-vkQueueSubmit2-semaphore-03873). If a raw call signals it through "
                ".handle, pass .handle here too"
            )
        self.state = BinaryState(False, source)

    def claim_signal(self, source: Moment) -> Moment | None:
        """Returns the wait that has to be over first, if any."""
        self._check_not_in_a_submit(source)
        signalled, last_use = self.state
        if signalled:
            raise UsageError(
                f"cannot signal {self} again: nothing has waited on its last signal "
                "(VUID-vkQueueSubmit2-semaphore-03868)"
            )
        self.state = BinaryState(True, source)
        return last_use

    def set_state(self, state: BinaryState) -> None:
        """For what changes the semaphore outside a claim: a failed submit, acquire or present."""
        self.state = state

    def _check_not_in_a_submit(self, source: Moment) -> None:
        self.check()
        if self.state.last_use:
            queue, submit = self.state.last_use
            if queue is not source[0] and submit > queue.last:
                raise UsageError(f"another thread is submitting {self} at this moment")

    def details(self) -> str:
        words = {True: "signalled", False: "unsignalled", None: "used by a raw call"}
        return words[self.state.signalled]

    def release(self) -> None:
        table = self._logical.table
        self._logical.retire(lambda: table.vkDestroySemaphore(table.handle, self.handle, NULL))


class BinarySemaphore(Object[Binary]):
    """Signals and waits alternate one to one, and the host can neither read nor reset it.

    Thread-safe.
    """

    def __init__(self, device: Device, *, name: str | None = None) -> None:
        logical, self._device = logical_base_of(device), device
        self._create(logical, name, Binary, logical)
