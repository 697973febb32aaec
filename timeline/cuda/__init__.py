"""Points and memory shared with CUDA, with no copy and no wait on the host. Linux only."""

from ._buffer import CudaView, SharedBuffer
from ._points import stream_point, stream_wait

__all__ = ["CudaView", "SharedBuffer", "stream_point", "stream_wait"]

for _name in __all__:  # so that tracebacks and help() show the public name
    globals()[_name].__module__ = __name__
