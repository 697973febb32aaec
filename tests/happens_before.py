"""Which submits Vulkan orders, worked out from the waits and signals that the driver is given.

Results show a missing wait only if the queues overtake each other. This shows it on every run.
"""

from collections import defaultdict
from contextlib import contextmanager

from helpers import intercepted


class HappensBefore:
    """A clock says, for each queue, how many of its submits come before a moment."""

    def __init__(self):
        self._counts = defaultdict(int)
        self._clocks = defaultdict(dict)  # by queue: a wait covers the queue's later submits
        self._signals = defaultdict(dict)  # by semaphore and value
        self._host = {}  # what the host has seen finish, which all later submits follow
        self._reads, self._writes = defaultdict(dict), defaultdict(dict)  # clocks, by memory
        self._last = None  # the queue of the latest submit

    @contextmanager
    def watching(self, device):
        with intercepted(device, "vkQueueSubmit2", self._submit):
            with intercepted(device, "vkGetSemaphoreCounterValue", self._read):
                with intercepted(device, "vkWaitSemaphores", self._wait):
                    yield

    def _submit(self, real, queue, count, infos, fence):
        if result := real(queue, count, infos, fence):
            return result
        self._last, clock = queue, self._clocks[queue]
        self._counts[queue] += 1
        for info in (infos[index] for index in range(count)):
            for wait in (info.pWaitSemaphoreInfos[i] for i in range(info.waitSemaphoreInfoCount)):
                _join(clock, self._signals[wait.semaphore].get(wait.value, {}))
            for index in range(info.signalSemaphoreInfoCount):
                signal = info.pSignalSemaphoreInfos[index]
                self._signals[signal.semaphore][signal.value] = clock | {queue: self._counts[queue]}
        return result

    def _read(self, real, handle, semaphore, value):
        result = real(handle, semaphore, value)
        _join(self._host, self._signals[semaphore].get(value[0], {}))
        return result

    def _wait(self, real, handle, info, timeout):
        result = real(handle, info, timeout)
        if result == 0 and info.semaphoreCount == 1:
            _join(self._host, self._signals[info.pSemaphores[0]].get(info.pValues[0], {}))
        return result

    def implied_by(self, semaphore, value):
        """By semaphore, the last value that is certain to be signalled no later than this value."""
        clock = self._signals[semaphore].get(value, {})
        return {
            other: signalled
            for other, signals in self._signals.items()
            for signalled, earlier in signals.items()
            if all(count <= clock.get(queue, 0) for queue, count in earlier.items())
        }

    def submits(self):
        return sum(self._counts.values())

    def host_access(self, memory):
        for earlier in (self._writes[memory], self._reads[memory]):
            for queue, count in earlier.items():
                assert count <= self._host.get(queue, 0), f"the host has not waited for {memory}"

    def access(self, memory, writes):
        """The latest submit uses `memory`, so it has to follow the conflicting uses so far."""
        queue = self._last
        for earlier in (self._writes[memory], self._reads[memory] if writes else {}):
            for other, count in earlier.items():
                followed = max(self._clocks[queue].get(other, 0), self._host.get(other, 0))
                assert other == queue or count <= followed, f"no wait orders two uses of {memory}"
        (self._writes if writes else self._reads)[memory][queue] = self._counts[queue]


def _join(clock, other):
    for queue, count in other.items():
        clock[queue] = max(clock.get(queue, 0), count)
