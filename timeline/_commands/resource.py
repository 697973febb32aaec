"""What command buffers and submits know of a resource."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._lifetime import Child
from .._tracking.access import Access
from .._tracking.barrier import Range
from .._tracking.tracked import Tracked

# The part of a resource that is transferred: offset, extent, level, layer and aspect.
Place = tuple[Any, Any, int, int | range | None, int | None]


class Resource(Child, Tracked):
    """Anything that a command can name and that has to outlive the command's submit."""

    # These hide defaults of `Child`, which Python 3.11 looks up three times as slowly.
    __slots__ = ("destroyed", "handle", "number", "raw")
    serves: int  # the uses that it was made for
    born: int  # when it was made, by the clock of `Health.tick`
    keepers: dict[Any, None]  # the descriptor sets and ended reusable command buffers that have it
    size: int  # of a buffer
    shape: Any  # of an image

    def refuse(self, use: int) -> None:
        """Raise, since it cannot serve this use."""
        raise NotImplementedError

    def declaration(
        self, use: int, discard: bool, subresources: Any
    ) -> tuple[Access, Range | None]:
        """What `commands.use` means for this resource."""
        raise NotImplementedError

    def upload(self, recording: Any, data: Any, where: Place, room: int | None) -> None:
        """`room` is how many bytes a part of a buffer has from that place on."""
        raise NotImplementedError

    def download(
        self, recording: Any, size: int | None, into: Any, where: Place, room: int | None
    ) -> Any:
        """Returns a `download.Readback`."""
        raise NotImplementedError

    def note_shown(self) -> None:
        """A barrier to the host follows all writes to a buffer. Under the resources' lock."""

    def zero_on_host(self, even_if_unshown: bool) -> bool:
        """Give a new buffer its zeros. False if the GPU has to. Under the resources' lock."""
        return False

    def record_zeros(self, recording: Any, parts: Sequence[Range]) -> None:
        """Fill a new buffer, or these parts of a new image, leaving them as transfer targets."""
        raise NotImplementedError
