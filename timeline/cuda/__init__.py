"""Points and memory shared with CUDA, with no copy and no wait on the host. Linux only."""

from .._basics import naming as _naming
from ._buffer import CudaView, SharedBuffer
from ._points import stream_point, stream_wait

__all__ = ["CudaView", "SharedBuffer", "stream_point", "stream_wait"]

for _name in __all__:
    _naming.publish(globals()[_name], __name__)
_naming.hide_constructor(CudaView)
