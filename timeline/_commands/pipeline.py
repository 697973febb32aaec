"""What a command buffer knows of a pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .recording import Recording
from .resource import Resource


class Pipeline(Resource):
    def variables_of(self, number: int) -> Any:
        """The bindings of one of its sets."""
        raise NotImplementedError

    def bind(self, recording: Recording, given: Sequence[Any], push: Any) -> None:
        """If it raises, nothing has been recorded."""
        raise NotImplementedError

    def dispatch(self, recording: Recording, groups: Any, given: Sequence[Any], push: Any) -> None:
        raise NotImplementedError

    def check_groups(self, groups: Any) -> tuple[int, int, int]:
        raise NotImplementedError
