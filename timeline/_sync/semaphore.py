"""Timeline semaphores and their points, as the program sees them."""

from __future__ import annotations

from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import NoReturn

from .._basics.arguments import integer
from .._basics.errors import UsageError, UsageTypeError, wrong_type
from .._lifetime import Object, inner_of
from . import sharing
from .awaiting import outcome
from .blocking import time_limit
from .logical import Device, LogicalDeviceBase, logical_base_of
from .sharing import ExportedTimeline
from .timelines import Timeline

_new = object.__new__


class TimelinePoint:
    """Reached once the counter of `semaphore` is at least `value`. `TimelinePoint()` always is.

    An immutable, hashable value that any thread may use. Its methods raise `DestroyedObjectError`
    once the semaphore is destroyed, and `DeviceLostError` once the device is lost.
    """

    __slots__ = ("_semaphore", "_timeline", "_value")
    _semaphore: TimelineSemaphore | None
    _timeline: Timeline | None
    _value: int

    def __init__(self, semaphore: TimelineSemaphore | None = None, value: int = 0) -> None:
        self._semaphore, self._timeline, self._value = semaphore, None, 0
        if semaphore is not None or value != 0:
            self._timeline = inner_of(semaphore, Timeline, "semaphore", "a TimelineSemaphore")
            if self._timeline.destroyed:
                self._timeline.check()
            self._value = self._timeline.checked_value(value)

    @property
    def semaphore(self) -> TimelineSemaphore | None:
        """Its timeline, or None for the empty point."""
        return self._semaphore

    @property
    def value(self) -> int:
        """The value of the counter at which it is reached."""
        return self._value

    @property
    def reached(self) -> bool:
        """Never blocks, and never asks the driver again once it is true."""
        timeline = self._timeline
        if timeline is None:
            return True
        if timeline.destroyed:
            timeline.check()
        return timeline.logical.reaches(timeline, self._value)

    def wait(self, timeout: float | None = None, *, timeout_ns: int | None = None) -> bool:
        """Block until the point is reached, or return False after `timeout` seconds.

        Ctrl-C gets through. With no timeout, raises `DeadlockError` if nothing could signal it.
        """
        limit = None if timeout is timeout_ns is None else time_limit(timeout, timeout_ns)
        timeline = self._timeline
        if timeline is None:
            return True
        if timeline.destroyed:
            timeline.check()
        return timeline.logical.wait(timeline, self._value, limit)

    def future(self) -> Future[TimelinePoint]:
        """A future whose result is this point. Its callbacks may run on a background thread.

        It fails with what `wait` would raise if the semaphore, the device or a gate is destroyed.
        """
        if self._timeline is None:
            future: Future[TimelinePoint] = Future()
            future.set_result(self)
            return future
        self._timeline.check()
        return self._timeline.watcher().future(self._value, self)

    def __await__(self) -> Generator[object, None, TimelinePoint]:
        if not self.reached:
            yield from outcome(self.future()).__await__()
        return self

    def explain(self) -> str:
        """Say what the point is still waiting for, down to the signal that is missing."""
        if self._timeline is None or self.reached:
            return f"{self} is reached"
        return self._timeline.logical.explainer.explain(self._timeline, self._value)

    def __bool__(self) -> bool:
        raise UsageTypeError("a point has no truth value: use `point.reached` or `is not None`")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TimelinePoint):
            return NotImplemented
        return self._semaphore is other.semaphore and self._value == other.value

    def __hash__(self) -> int:
        return hash((id(self._semaphore), self._value))

    def __str__(self) -> str:
        return f"{self._timeline.label} {self._value}" if self._timeline else "the empty point"

    def __repr__(self) -> str:
        return f"<TimelinePoint {self}>" if self._timeline else "TimelinePoint()"


class HasPoint:
    """Goes wherever a point does."""

    @property
    def point(self) -> TimelinePoint:
        raise NotImplementedError


Point = TimelinePoint | HasPoint


def point_at(semaphore: TimelineSemaphore, timeline: Timeline, value: int) -> TimelinePoint:
    """A point whose value needs no check. `timeline` is the other half of `semaphore`."""
    point = _new(TimelinePoint)
    point._semaphore = semaphore  # noqa: SLF001
    point._timeline = timeline  # noqa: SLF001
    point._value = value  # noqa: SLF001
    return point


def moment_of(given: object, what: str) -> tuple[Timeline, int] | None:
    """A point as the library keeps it, or None for the empty point."""
    point = given.point if isinstance(given, HasPoint) else given
    if not isinstance(point, TimelinePoint):
        raise wrong_type(what, "a TimelinePoint", given)
    timeline = point._timeline  # noqa: SLF001
    return None if timeline is None else (timeline, point._value)  # noqa: SLF001


class TimelineSemaphore(Object[Timeline]):
    """A counter that only rises, signalled and waited on by the host and by queues. Thread-safe.

    It starts at `initial_value`. With `exportable`, `export()` can share it with another device or
    process; that raises `SetupError` if the driver cannot.
    """

    def __init__(
        self,
        device: Device,
        initial_value: int = 0,
        *,
        name: str | None = None,
        exportable: bool = False,
    ) -> None:
        logical, self._device = logical_base_of(device), device
        value = integer("initial_value", initial_value)
        self._create(logical, name, Timeline, logical, value, exportable)

    @property
    def value(self) -> int:
        """The live counter."""
        reading = self._inner.read()
        self._inner.check()
        self._inner.logical.uncollected.fill_dropped()
        return reading

    @property
    def last_point(self) -> TimelinePoint:
        """The highest point that was reserved or given a signal."""
        timeline = self._inner
        timeline.check()
        return point_at(self, timeline, timeline.logical.schedule.highest(timeline))

    def reserve(self) -> TimelinePoint:
        """The next point, above all earlier points. Someone still has to signal it."""
        timeline = self._inner
        return point_at(self, timeline, timeline.logical.schedule.reserve(timeline))

    def at(self, value: int) -> TimelinePoint:
        """The point at which the counter is at least `value`."""
        return TimelinePoint(self, value)

    def signal(self, value: int | TimelinePoint) -> TimelinePoint:
        """Raise the counter from the host, to a value or to one of this timeline's points.

        Raises `UsageValueError` unless that is above the counter and below every pending signal.
        """
        if isinstance(value, TimelinePoint):
            if value.semaphore is not self:
                raise UsageError(f"{value} is not a point of {self}")
            value = value.value
        point = self.at(value)
        self._inner.host_signal(point.value)
        return point

    def export(self) -> ExportedTimeline:
        """A new file descriptor for this timeline, for `from_export` here or in another process.

        Raises `UsageError` unless it was made with `exportable`.
        """
        return self._inner.export()

    @classmethod
    def from_export(
        cls, device: Device, exported: ExportedTimeline, *, name: str | None = None
    ) -> TimelineSemaphore:
        """A timeline with the same counter as the exported timeline. `exported` stays the caller's.

        Raises `UsageError` if it comes from another GPU or driver.
        """
        self = cls.__new__(cls)
        logical, self._device = logical_base_of(device), device
        self._create(logical, name, _imported, logical, exported)
        return self


def _imported(logical: LogicalDeviceBase, exported: ExportedTimeline) -> Timeline:
    timeline = Timeline(logical)
    try:
        sharing.import_into(logical, timeline.handle, exported)
        timeline.share()
        timeline.read()
    except BaseException:
        timeline.free()
        raise
    return timeline


class PrivateSemaphore(TimelineSemaphore):
    """A timeline that the library signals. It can only be read and waited on."""

    def __init__(
        self,
        logical: LogicalDeviceBase,
        device: Device | None,
        name: str,
        make: Callable[[], Timeline],
    ) -> None:
        self._device = device  # type: ignore[assignment]
        self._create(logical, name, make)
        self._inner.make_internal()

    @property
    def last_point(self) -> TimelinePoint:
        timeline = self._inner
        if timeline.destroyed:
            timeline.check()
        return point_at(self, timeline, max(timeline.last, timeline.promised))

    def _refuse(self, *_: object) -> NoReturn:
        raise UsageError(
            f"the timeline of {self._inner.label} is the library's own: "
            "make a TimelineSemaphore to reserve, signal, export or destroy"
        )

    reserve = signal = export = destroy = _refuse  # type: ignore[assignment]


PrivateSemaphore.__name__ = PrivateSemaphore.__qualname__ = "TimelineSemaphore"  # the public name
