"""Memory that Vulkan and CUDA have in alternation."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

from .._basics.arguments import integer
from .._basics.errors import SetupError, UsageError, UsageValueError
from .._device.device import Device
from .._device.queue import Queue, links_for
from .._driver.binding import ffi, vk
from .._lifetime import constructor, inner_of
from .._memory.handles import Handles
from .._memory.memory import ON_THE_GPU
from .._resources import usage_bits
from .._resources.buffer import Buffer
from .._resources.buffer_state import BufferState
from .._setup.gpu import OPAQUE_FD
from .._submit.barriers import halves
from .._submit.logical import LogicalDevice, logical_device_of
from .._submit.recording import Recording
from .._submit.submitter import Submitter
from .._sync.links import Links, Waits
from .._sync.semaphore import TimelinePoint
from .._tracking.access import access_of
from .._tracking.barrier import EXTERNAL, IGNORED
from .._tracking.plan import Reserved
from .._tracking.use import ANY
from ._bridge import Bridge
from ._driver import Cuda, Stream, stream_handle

_TYPES = {  # as NumPy, PyTorch and CuPy name them, and as the array interface does
    "bool": "|b1", "int8": "|i1", "uint8": "|u1", "int16": "<i2", "uint16": "<u2", "int32": "<i4",
    "uint32": "<u4", "int64": "<i8", "uint64": "<u8", "float16": "<f2", "float32": "<f4",
    "float64": "<f8", "complex64": "<c8", "complex128": "<c16",
}  # fmt: skip
_WITH_CUDA = "{} is CUDA's at the moment: to_vulkan() ends CUDA's turn"


class _Mapping:
    """CUDA's own reference to the memory, which outlives Vulkan's while a view holds it."""

    def __init__(self, cuda: Cuda, fd: int, size: int) -> None:
        driver = cuda.driver
        whole = driver.CUDA_EXTERNAL_MEMORY_HANDLE_DESC()
        whole.type = driver.CUexternalMemoryHandleType.CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD
        whole.size, whole.flags = size, driver.CUDA_EXTERNAL_MEMORY_DEDICATED
        part = driver.CUDA_EXTERNAL_MEMORY_BUFFER_DESC()
        part.size = size
        pointers: list[Any] = []

        def free() -> None:
            for pointer in pointers:
                driver.cuMemFree(pointer)  # it waits for the work that uses the memory
            driver.cuDestroyExternalMemory(memory)

        with cuda:
            memory = cuda.import_fd("cuImportExternalMemory", whole, fd)
            cuda.free_after(self, free)
            pointers.append(cuda.call("cuExternalMemoryGetMappedBuffer", memory, part))
        self.address = int(pointers[0])


class CudaView:
    """For `torch.as_tensor` and `cupy.asarray`, whose results keep it and the memory alive."""

    def __init__(self, mapping: _Mapping, offset: int, shape: tuple[int, ...], kind: str) -> None:
        self._mapping = mapping
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (mapping.address + offset if math.prod(shape) else 0, False),
            "shape": shape,
            "typestr": kind,
            "strides": None,
            "stream": None,  # `to_cuda` has done the synchronising
        }


class _SharedState(BufferState):
    """Each hand-off counts as a use that writes. Hand-offs are made through `Bridge.run`."""

    def __init__(self, logical: LogicalDevice, bridge: Bridge, size: int, usage: int) -> None:
        handle, allocation = logical.add_on(Handles).make_buffer(size, usage, ON_THE_GPU, OPAQUE_FD)
        super().__init__(logical, size, usage, handle, allocation, zeroed=True)
        self._bridge = bridge
        self.takes_direct_uploads = False
        block, _ = allocation
        try:
            info = vk.VkMemoryGetFdInfoKHR(memory=block.handle, handleType=OPAQUE_FD)
            fd = logical.table.get("vkGetMemoryFdKHR", "int", logical.handle, ffi.addressof(info))
            self.mapping: _Mapping | None = _Mapping(bridge.cuda, fd, block.size)
        except BaseException:
            self.free()
            raise

    def to_cuda(self, queue: Submitter, stream: int, links: Links) -> None:
        if self.holder:
            raise UsageError(_WITH_CUDA.format(self))
        links.act_for(self)
        self.holder = Reserved(_WITH_CUDA)  # first, so that no other submit comes after the release
        try:
            moment = self._bridge.submit(queue, functools.partial(self._record, True), links)
        except BaseException:
            self.holder = None
            raise
        self._bridge.wait(stream, *moment)

    def to_vulkan(self, stream: int, queue: Submitter) -> int:
        if not self.holder:
            raise UsageError(f"{self} is Vulkan's already: to_cuda() starts CUDA's turn")
        links = links_for(queue, self._bridge.signal(stream), (), None)
        links.act_for(self)
        value = queue.submit_own(functools.partial(self._record, False), links, "from CUDA")
        self.holder = None
        return value

    def _record(self, release: bool, recording: Recording) -> None:
        """Release the buffer to the external queue family, or acquire it from there."""
        ours = IGNORED if len(self.logical.families) > 1 else recording.family.index
        [whole] = self.whole_barriers()
        half = halves(whole, (ours, EXTERNAL))[0] if release else halves(whole, (EXTERNAL, ours))[1]
        recording.tracker.perform([(self, access_of(ANY), None)])
        recording.barrier(0, 0, [half])

    def details(self) -> str:
        return f"{super().details()}, with {'CUDA' if self.holder else 'Vulkan'}"

    def free(self) -> None:
        self.mapping = None
        super().free()


class SharedBuffer(Buffer):
    """A `Buffer` that CUDA sees too. Vulkan has it at first, and each hands it to the other.

    Raises `SetupError` if CUDA is out of reach, or the driver cannot share. Thread-safe.
    """

    @constructor
    def __init__(
        self, device: Device, size: int, *, usage: int = 0, name: str | None = None
    ) -> None:
        logical = logical_device_of(device)
        self._bridge = logical.add_on(Bridge)
        if "VK_KHR_external_memory_fd" not in device.extensions:
            raise SetupError("this device cannot share memory: it lacks VK_KHR_external_memory_fd")
        self.device = device
        self.size = integer("size", size, 1)
        usage = usage_bits.for_buffer(logical, usage)
        self._create(logical, name, _SharedState, logical, self._bridge, self.size, usage)
        self._shared = inner_of(self, _SharedState, "", "")
        self._shared.fill_now(logical.queue_counters[0])

    def view(self, shape: int | Iterable[int], dtype: object, *, offset: int = 0) -> CudaView:
        """The bytes from `offset` on as a C-ordered array. Use it only while CUDA has the buffer.

        `dtype` is NumPy's, PyTorch's, or a name such as "float32".
        """
        mapping = self._shared.mapping
        self._shared.check()
        assert mapping is not None
        name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        if name not in _TYPES:
            raise UsageValueError(f"dtype must be one of {', '.join(_TYPES)}, not {dtype!r}")
        lengths = shape if isinstance(shape, Iterable) else (shape,)
        lengths = tuple(integer("each length in shape", length) for length in lengths)
        item, offset = int(_TYPES[name][2:]), integer("offset", offset)
        if offset % item:
            raise UsageValueError(f"offset must be a multiple of {item} for {name}, not {offset}")
        if (end := offset + item * math.prod(lengths)) > self.size:
            raise UsageValueError(f"bytes {offset} to {end} are outside {self}, of {self.size}")
        return CudaView(mapping, offset, lengths, _TYPES[name])

    def to_cuda(self, queue: Queue, stream: Stream, *, wait: Waits = ()) -> None:
        """Hand it to CUDA. The stream's later work follows the queue's so far, `wait`, and the
        buffer's tracked uses on every queue. Raises `UsageError` if CUDA has it already."""
        handle, submitter = stream_handle(stream), self._ready(queue)
        links = links_for(submitter, wait, (), None)
        if links.binary_waits:
            links.wait_for_gates()  # now, with no lock held
        self._bridge.run(self._shared.to_cuda, submitter, handle, links)

    def to_vulkan(self, stream: Stream, queue: Queue) -> TimelinePoint:
        """Take it back. The queue's later work, and tracked uses on every queue, follow the
        stream's so far. Anything else waits for the point that is returned."""
        handle, submitter = stream_handle(stream), self._ready(queue)
        value = self._bridge.run(self._shared.to_vulkan, handle, submitter)
        return TimelinePoint(queue.last_point.semaphore, value)

    def _ready(self, queue: Queue) -> Submitter:
        self._shared.check()
        submitter = inner_of(queue, Submitter, "queue", "a Queue")
        submitter.check_for(self._shared.logical)
        submitter.catch_up()  # now, since the submit will be made under a lock
        return submitter
