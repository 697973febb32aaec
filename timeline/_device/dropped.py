"""Closes the devices and instances that the program has dropped, as a notebook's set-up cell does.

Closing waits for the GPU and runs the program's callbacks, which no finaliser should do. So it is
left to the next `Device()`.
"""

from __future__ import annotations

import gc

from .._lifetime import live_parents
from .._setup.instance import InstanceState
from .closing import Closer


def close_dropped() -> None:
    children = [child for parent in live_parents() for child in parent.children()]
    devices = [child for child in children if isinstance(child, Closer) and child.owns_handle]
    if not all(device.raw for device in devices):
        gc.collect()  # a device and its queues refer to each other
    # A dropped descriptor set keeps its resources, and so its device. A callback may do the same.
    if [device for device in devices if device.catch_up() and not device.raw]:
        gc.collect()
    for device in devices:
        device.close_if_dropped()
    for child in children:
        if isinstance(child, InstanceState) and child.is_abandoned() and not child.children():
            child.destroy()
