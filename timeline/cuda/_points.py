"""Points that CUDA streams wait for, and points that they signal."""

from __future__ import annotations

from .._device.device import Device
from .._submit.logical import logical_device_of
from .._sync.semaphore import Point, TimelinePoint, moment_of
from ._bridge import Bridge
from ._driver import Stream, stream_handle


def stream_wait(stream: Stream, point: Point) -> None:
    """Make the stream's later work wait for the point. The host does not wait.

    `stream` is PyTorch's, CuPy's or a raw handle. Raises `SetupError` if CUDA is out of reach.
    """
    handle = stream_handle(stream)
    if moment := moment_of(point, "point"):
        timeline, value = moment
        timeline.check()
        timeline.logical.catch_up()
        bridge = timeline.logical.add_on(Bridge)
        bridge.run(bridge.wait, handle, timeline, value)


def stream_point(device: Device, stream: Stream) -> TimelinePoint:
    """A point that is reached once the stream has done all the work that it has now."""
    bridge = logical_device_of(device).add_on(Bridge)
    return bridge.run(bridge.signal, stream_handle(stream))
