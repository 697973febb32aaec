"""The memory types that a resource may live in, and the heaps behind them."""

from __future__ import annotations

from collections.abc import Sequence

from .._basics.errors import SetupError
from .._setup.gpu import Gpu

DEVICE_LOCAL, HOST_VISIBLE, HOST_COHERENT, HOST_CACHED = 1, 2, 4, 8  # VK_MEMORY_PROPERTY_*_BIT
# VK_MEMORY_PROPERTY_*_BIT: lazily allocated, protected, and AMD's device coherent and uncached.
# Each needs a kind of resource or a feature that the library does not use.
_SPECIAL = 0xF0
_DEVICE_LOCAL_HEAP = 1  # VK_MEMORY_HEAP_DEVICE_LOCAL_BIT


def memory_types(gpu: Gpu, allowed: int, choices: Sequence[int]) -> tuple[int, ...]:
    """The best memory type of each heap, the best first. `choices` are property flags."""
    by_heap: dict[int, int] = {}
    for wanted in choices:
        for index in range(gpu.memory.memoryTypeCount):
            memory_type = gpu.memory.memoryTypes[index]
            if wanted & DEVICE_LOCAL and wanted & HOST_VISIBLE and _is_window(gpu, index):
                continue
            if allowed >> index & 1 and memory_type.propertyFlags & (wanted | _SPECIAL) == wanted:
                by_heap.setdefault(memory_type.heapIndex, index)
    if not by_heap:
        raise SetupError(f"{gpu.name} has no memory type for this resource")
    return tuple(by_heap.values())


def _is_window(gpu: Gpu, memory_type: int) -> bool:
    """Without a resizable BAR, the host sees only a small heap beside the GPU's main heap."""
    heaps = gpu.memory.memoryHeaps[0 : gpu.memory.memoryHeapCount]
    size = heap_size(gpu, memory_type)
    return any(heap.flags & _DEVICE_LOCAL_HEAP and heap.size > size for heap in heaps)


def heap_size(gpu: Gpu, memory_type: int) -> int:
    return int(gpu.memory.memoryHeaps[gpu.memory.memoryTypes[memory_type].heapIndex].size)
