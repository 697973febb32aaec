"""The memory types that a resource may live in, and the heaps behind them."""

from __future__ import annotations

from collections.abc import Sequence

from .._basics.errors import SetupError
from .._device.gpu import Gpu

# VK_MEMORY_PROPERTY_*_BIT: lazily allocated, protected, and AMD's device coherent and uncached.
# Each needs a kind of resource or a feature that the library does not use.
_SPECIAL = 0xF0


def memory_types(gpu: Gpu, allowed: int, choices: Sequence[int]) -> tuple[int, ...]:
    """The best memory type of each heap, the best first. `choices` are property flags."""
    by_heap: dict[int, int] = {}
    for wanted in choices:
        for index in range(gpu.memory.memoryTypeCount):
            memory_type = gpu.memory.memoryTypes[index]
            if allowed >> index & 1 and memory_type.propertyFlags & (wanted | _SPECIAL) == wanted:
                by_heap.setdefault(memory_type.heapIndex, index)
    if not by_heap:
        raise SetupError(f"{gpu.name} has no memory type for this resource")
    return tuple(by_heap.values())


def heap_size(gpu: Gpu, memory_type: int) -> int:
    return int(gpu.memory.memoryHeaps[gpu.memory.memoryTypes[memory_type].heapIndex].size)
