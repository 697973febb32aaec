"""The `with` block of `commands.render`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ..._basics.errors import SetupError, UsageValueError
from ..._sync.stages import GRAPHICS
from ..recording import Recording
from .attachments import Attachments
from .draws import Draws

_Public = TypeVar("_Public")


class Render(Generic[_Public]):
    """What `CommandBuffer.render` returns. If its block raises, the pass is left out."""

    def __init__(
        self, recording: Recording, wrap: Callable[[Draws], _Public], *arguments: Any
    ) -> None:
        self._recording = recording
        self._wrap = wrap
        self._arguments = arguments  # they keep the images from being dropped

    def __enter__(self) -> _Public:
        self._draws = self._recording.run(self._begin)
        return self._wrap(self._draws)

    def _begin(self) -> Draws:
        recording = self._recording
        recording.check_outside_pass("another pass")
        if not recording.family.flags & GRAPHICS:
            label = recording.timeline.label
            raise UsageValueError(f"the {label} queue cannot render: use device.graphics")
        if "dynamicRendering" not in recording.parent.features:
            raise SetupError("render() needs the feature dynamicRendering")
        draws = Draws(recording, Attachments(recording, *self._arguments))
        recording.pause_for(draws)
        return draws

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._recording.resume()
            if error is None and not self._draws.destroyed:
                self._recording.run(self._draws.execute)
            elif error is None:
                self._recording.check()
        finally:
            self._draws.destroy()
