"""Memory that Vulkan and CUDA take turns on."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable
from typing import Any

from .._device import barriers
from .._device.barriers import EXTERNAL, IGNORED, Use
from .._device.buffer import Buffer
from .._device.device import Device
from .._device.queue import Queue
from .._device.recorded import Recorder
from .._driver.arguments import integer
from .._driver.binding import ffi, vk
from .._driver.errors import SetupError, UsageError, UsageValueError, wrong_type
from .._sync.links import Waits
from .._sync.point import TimelinePoint
from .._sync.sharing import OPAQUE_FD
from ._driver import Cuda, Stream, stream_handle
from ._points import bridge_for

_TYPES = {  # as NumPy, PyTorch and CuPy name them, and as the array interface does
    "bool": "|b1", "int8": "|i1", "uint8": "|u1", "int16": "<i2", "uint16": "<u2", "int32": "<i4",
    "uint32": "<u4", "int64": "<i8", "uint64": "<u8", "float16": "<f2", "float32": "<f4",
    "float64": "<f8", "complex64": "<c8", "complex128": "<c16",
}  # fmt: skip


class _Mapping:
    """CUDA's own reference to the memory, which outlives Vulkan's while a view holds it."""

    def __init__(self, cuda: Cuda, fd: int, size: int) -> None:
        driver = cuda.driver
        whole = driver.CUDA_EXTERNAL_MEMORY_HANDLE_DESC()
        whole.type = driver.CUexternalMemoryHandleType.CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD
        whole.size, whole.flags = size, driver.CUDA_EXTERNAL_MEMORY_DEDICATED
        part = driver.CUDA_EXTERNAL_MEMORY_BUFFER_DESC()
        part.size = size
        with cuda:
            memory = cuda.import_fd("cuImportExternalMemory", whole, fd)
            cuda.free_after(self, "cuDestroyExternalMemory", memory)
            pointer = cuda.call("cuExternalMemoryGetMappedBuffer", memory, part)
            cuda.free_after(self, "cuMemFree", pointer)
        self.address = int(pointer)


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


class SharedBuffer(Buffer):
    """A `Buffer` that CUDA sees too. Vulkan owns it at first, and the two take turns.

    Thread-safe.
    """

    _export_as = OPAQUE_FD

    def __init__(
        self, device: Device, size: int, *, usage: int = 0, name: str | None = None
    ) -> None:
        self._bridge = bridge_for(device)
        if "VK_KHR_external_memory_fd" not in device.extensions:
            raise SetupError("this device cannot share memory: it lacks VK_KHR_external_memory_fd")
        self._lock = threading.RLock()
        self._with_cuda = False
        self._halves: dict[Queue, tuple[Recorder, Any, Any]] = {}
        self._mapping: _Mapping | None = None
        super().__init__(device, size, usage=usage, name=name)

    def _prepare(self) -> None:
        table = self._context.table
        info = vk.VkMemoryGetFdInfoKHR(memory=self._memory, handleType=OPAQUE_FD)
        fd = table.get("vkGetMemoryFdKHR", "int", table.handle, ffi.addressof(info))
        self._mapping = _Mapping(self._bridge.cuda, fd, self._allocated)

    def view(self, shape: int | Iterable[int], dtype: Any, *, offset: int = 0) -> CudaView:
        """The bytes from `offset` on as a C-ordered array. Use it only during CUDA's turns.

        `dtype` is NumPy's, PyTorch's, or a name such as "float32".
        """
        self._check_alive()
        assert self._mapping is not None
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
        return CudaView(self._mapping, offset, lengths, _TYPES[name])

    def to_cuda(self, queue: Queue, stream: Stream, *, wait: Waits = ()) -> None:
        """Start CUDA's turn: the stream's later work follows the queue's so far, and `wait`."""
        handle = stream_handle(stream)
        release, _ = self._barriers(queue)
        with self._lock:
            self._check_usable()
            point = self._bridge.submit(queue, release, wait=wait, label="to CUDA")
            self._with_cuda = True
            self._bridge.wait(handle, point)

    def to_vulkan(self, stream: Stream, queue: Queue) -> TimelinePoint:
        """End CUDA's turn: the queue's later work follows the stream's so far.

        Other queues, and the host, wait for the point that is returned.
        """
        handle = stream_handle(stream)
        _, acquire = self._barriers(queue)
        with self._lock, self._context.deferred.held_back():
            if not self._with_cuda:
                raise UsageError(f"{self} is Vulkan's already: to_cuda() starts CUDA's turn")
            point = queue.submit(acquire, wait=self._bridge.signal(handle), label="from CUDA")
            self._with_cuda = False
            return point

    def _barriers(self, queue: Queue) -> tuple[Any, Any]:
        """Command buffers that release to the external family, and acquire from it."""
        self._check()
        if not isinstance(queue, Queue):
            raise wrong_type("queue", "a Queue", queue)
        queue._check_for(self._context)
        queue._tend()  # now, since the submit will be made under locks
        with self._lock:
            if queue not in self._halves:
                recorder = Recorder(queue._table, queue.family)
                ours = IGNORED if len(self._families) > 1 else queue.family
                release = self._record(recorder, (ours, EXTERNAL), "release")
                acquire = self._record(recorder, (EXTERNAL, ours), "acquire")
                self._halves[queue] = recorder, release, acquire
            return self._halves[queue][1:]

    def _record(self, recorder: Recorder, families: tuple[int, int], half: str) -> Any:
        barrier = barriers.build(Use.ANY, Use.ANY, self._handle, None, (), families, half)
        with recorder.record() as commands:
            self._context.table.vkCmdPipelineBarrier2(commands, barrier.pointer)
        return commands

    def _check_usable(self) -> None:
        super()._check_usable()
        if self._with_cuda:
            raise UsageError(f"{self} is CUDA's at the moment: to_vulkan() ends CUDA's turn")

    def _details(self) -> str:
        return f"{super()._details()}, with {'CUDA' if self._with_cuda else 'Vulkan'}"

    def _free(self) -> None:
        self._mapping = None
        for recorder, *_ in self._halves.values():
            recorder.free()
        super()._free()
