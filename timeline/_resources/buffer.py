"""Buffers, as the program sees them."""

from __future__ import annotations

from .._basics.arguments import integer
from .._basics.errors import UsageError
from .._driver.binding import CData, checked_handle
from .._lifetime import Object, new_token
from .._memory.handles import Handles
from .._memory.memory import ON_THE_GPU_IN_REACH
from .._memory.spares import LARGEST_SPARE, Spares
from .._submit.logical import LogicalDevice, logical_device_of
from .._submit.submitter import Submitter
from .._sync.blocking import time_limit
from .._sync.logical import Device
from . import usage_bits
from .buffer_state import BufferState
from .mapped import MappedState, Mapping
from .ownership import ownership_of
from .parts import BufferPart
from .resource import ResourceObject


class Buffer(ResourceObject[BufferState]):
    """`size` bytes of GPU memory, which all of the device's queues may use. Thread-safe.

    It serves for transfers, and as a uniform, storage, index, vertex or indirect buffer. `usage`
    adds `VK_BUFFER_USAGE_*` bits; one that is unknown, or needs what the device lacks, raises
    `UsageValueError`. With `mapped`, it is in the host's memory, for `map()`.

    It reads as zeros at first. `zeroed=False` saves that work, and leaves the contents undefined.
    """

    def __init__(
        self,
        device: Device,
        size: int,
        *,
        usage: int = 0,
        mapped: bool = False,
        zeroed: bool = True,
        name: str | None = None,
    ) -> None:
        logical = logical_device_of(device)
        self.device = device
        self.size = size = integer("size", size, 1)
        usage = usage_bits.for_buffer(logical, usage)
        if mapped or size > LARGEST_SPARE or name is not None:
            make = MappedState if mapped else _new_buffer
            self._create(logical, name, make, logical, size, usage, zeroed)
        else:  # Ctrl-C need not be held back, since a loan that gets lost ends by itself
            logical.health.keep_open(self._borrow, logical, usage, zeroed)

    def _borrow(self, logical: LogicalDevice, usage: int, zeroed: bool) -> None:
        logical.health.check()
        loan = logical.add_on(Spares).lend((self.size, usage), may_wait=False)
        self._token = new_token()
        self._inner = state = BufferState(logical, self.size, usage, *loan.item, zeroed)
        state.loan = loan
        state.attach(self, None, 4)

    @classmethod
    def adopt(
        cls,
        device: Device,
        handle: CData,
        size: int,
        *,
        usage: int | None = None,
        concurrent: bool = False,
        queue: Object[Submitter] | None = None,
        name: str | None = None,
    ) -> Buffer:
        """Track a raw `VkBuffer` that has memory. It stays yours: `wait()` before you destroy it.

        Give the `usage` that it was made with to have uses checked against it. Unless it is
        `concurrent`, its ownership is transferred between queue families as needed, starting from
        `queue`, or else from the first that uses it. Declare every use.
        """
        logical = logical_device_of(device)
        checked_handle("handle", handle, "VkBuffer")
        usage = usage_bits.of_adopted_buffer(usage)
        owner = ownership_of(logical, concurrent, queue)
        self = Buffer.__new__(Buffer)
        self.device = device
        self.size = integer("size", size, 1)
        self._create(logical, name, BufferState, logical, self.size, usage, handle)
        self._inner.holder = owner
        return self

    __iter__ = None

    def __getitem__(self, span: slice) -> BufferPart:
        """`buffer[start:stop]` is a part, in bytes, for a binding or a transfer."""
        return BufferPart(self, 0, self.size)[span]

    @property
    def address(self) -> int:
        """Its device address. Shaders can use it unseen through that, so the buffer becomes raw."""
        return self._inner.device_address()

    def map(self, timeout: float | None = None) -> Mapping:
        """For `with` or `async with`: a writable `memoryview`, once the GPU has finished with it.

        A submit that uses the buffer inside the block raises `UsageError`. The view ends with the
        block. An array made from it keeps the memory, even past `destroy()`, but is not ordered
        with later submits. Raises `TimeoutError` after `timeout` seconds.
        """
        if not isinstance(self._inner, MappedState):
            raise UsageError(f"{self} was not made with mapped=True")
        return Mapping(self, self._inner, time_limit(timeout))


def _new_buffer(logical: LogicalDevice, size: int, usage: int, zeroed: bool) -> BufferState:
    made = logical.add_on(Handles).make_buffer(size, usage, ON_THE_GPU_IN_REACH)
    return BufferState(logical, size, usage, *made, zeroed)
