"""Synchronisation for Vulkan: a submit returns a point, and all else is a use of that point."""

from ._basics import naming as _naming
from ._basics.errors import (
    DeadlockError,
    DestroyedObjectError,
    DeviceLostError,
    LiveChildrenError,
    OutOfMemoryError,
    ResultError,
    SetupError,
    TimelineError,
    UsageError,
    UsageTypeError,
    UsageValueError,
)
from ._commands.command_buffer import CommandBuffer
from ._commands.download import Download
from ._device.device import Device
from ._device.queue import Queue
from ._device.staging import Staging
from ._present.frame import Frame
from ._present.images import SwapchainFrame
from ._present.presenter import DeviceFrame
from ._present.surface import Surface
from ._present.swapchain import Swapchain
from ._resources.buffer import Buffer
from ._resources.image import Image
from ._setup.instance import Instance
from ._shaders.compute import ComputePipeline
from ._shaders.descriptor_set import DescriptorSet
from ._shaders.graphics import GraphicsPipeline
from ._spirv.glsl import glsl
from ._sync.binary import BinarySemaphore
from ._sync.blocking import FOREVER
from ._sync.fence import Fence
from ._sync.links import Wait
from ._sync.semaphore import TimelinePoint, TimelineSemaphore
from ._sync.sharing import ExportedTimeline
from ._sync.waiting import wait_all, wait_any
from ._trace.trace import Trace, trace
from ._tracking.use import Use

__all__ = [
    "FOREVER", "BinarySemaphore", "Buffer", "CommandBuffer", "ComputePipeline", "DeadlockError",
    "DescriptorSet", "DestroyedObjectError", "Device", "DeviceFrame", "DeviceLostError", "Download",
    "ExportedTimeline", "Fence", "Frame", "GraphicsPipeline", "Image", "Instance",
    "LiveChildrenError", "OutOfMemoryError", "Queue", "ResultError", "SetupError", "Staging",
    "Surface", "Swapchain", "SwapchainFrame", "TimelineError", "TimelinePoint", "TimelineSemaphore",
    "Trace", "UsageError", "UsageTypeError", "UsageValueError", "Use", "Wait", "glsl", "trace",
    "wait_all", "wait_any",
]  # fmt: skip

for _name in __all__:
    _naming.publish(globals()[_name], __name__)
for _class in (CommandBuffer, Download, Frame, Queue):
    _naming.hide_constructor(_class)
