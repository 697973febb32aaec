"""The CUDA driver's side: its context, streams, and imported handles."""

from __future__ import annotations

import functools
import os
import queue
import weakref
from collections.abc import Callable
from typing import Any

from .._basics.arguments import integer
from .._basics.errors import OutOfMemoryError, ResultError, SetupError, wrong_type
from .._basics.workers import LibraryThread

Stream = object  # PyTorch's, CuPy's, cuda-bindings', or a raw handle
_OUT_OF_MEMORY = 2


def _load() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise SetupError(
            "timeline.cuda needs NVIDIA's cuda-bindings: install vulkan-timeline[cuda]"
        ) from None
    try:
        result = driver.cuInit(0)[0]
    except RuntimeError as error:
        raise SetupError(f"CUDA needs NVIDIA's driver, which did not load: {error}") from None
    if result:
        raise SetupError(f"CUDA found no usable GPU ({result.name}): check NVIDIA's driver")
    return driver


def stream_handle(stream: Stream) -> int:
    """PyTorch calls it `cuda_stream`, and CuPy `ptr`."""
    handle: Any = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle).__name__ in ("CUstream", "cudaStream_t"):
        handle = int(handle)
    if type(handle) is not int:
        raise wrong_type("stream", "a PyTorch or CuPy stream, or a raw handle", stream)
    return integer("a stream's handle", handle)


class Cuda:
    """The primary context of one GPU, which PyTorch and CuPy use too.

    It is current inside `with`, on any thread, and is kept for the life of the process.
    """

    def __init__(self, uuid: bytes, gpu_name: str) -> None:
        self.driver = _load()
        for index in range(self.call("cuDeviceGetCount")):
            device = self.call("cuDeviceGet", index)
            if bytes(self.call("cuDeviceGetUuid", device).bytes) == uuid:
                self.context = self.call("cuDevicePrimaryCtxRetain", device)
                break
        else:
            raise SetupError(
                f"no CUDA device is {gpu_name} (UUID {uuid.hex()}): "
                "choose another with Device(gpu=...), or check CUDA_VISIBLE_DEVICES"
            )
        self._frees: dict[weakref.ref[object], Callable[[], object]] = {}
        self._garbage: queue.SimpleQueue[weakref.ref[object]] = queue.SimpleQueue()
        LibraryThread(target=self._sweep, name="timeline CUDA clean-up", daemon=True).start()

    def call(self, name: str, *arguments: object) -> Any:
        result, *out = getattr(self.driver, name)(*arguments)
        if result:
            kind = OutOfMemoryError if result == _OUT_OF_MEMORY else ResultError
            raise kind(f"{name} failed with {result.name}", int(result), name)
        return out[0] if out else None

    def __enter__(self) -> None:
        self.call("cuCtxPushCurrent", self.context)

    def __exit__(self, *_: object) -> None:
        self.driver.cuCtxPopCurrent()

    def import_fd(self, name: str, description: Any, fd: int) -> Any:
        """Takes `fd`, as CUDA does when it succeeds."""
        description.handle.fd = fd
        try:
            return self.call(name, description)
        except ResultError:
            os.close(fd)
            raise

    def free_after(self, owner: object, free: Callable[[], object]) -> None:
        """Call `free` once `owner` is gone, on a thread of ours. Once for each owner.

        Freeing waits for streams, and a finaliser must not: they may be waiting for its thread.
        """
        self._frees[weakref.ref(owner, self._garbage.put)] = free

    def _sweep(self) -> None:
        """Another thread may be capturing a graph. Waiting for the whole context would ruin that,
        and so would freeing memory, unless this thread says that it has no part in any capture."""
        self.driver.cuCtxSetCurrent(self.context)
        relaxed = self.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self.driver.cuThreadExchangeStreamCaptureMode(relaxed)
        while True:
            self._frees.pop(self._garbage.get())()


cuda_for = functools.cache(Cuda)
