"""The trace-event file, written as things happen. Callers hold the trace's lock."""

from __future__ import annotations

import itertools
import json
import os
import threading
from dataclasses import dataclass, field
from time import perf_counter_ns

GPU, HOST = 1, 2  # the two groups of tracks, which the format calls processes
Track = tuple[int, int]


@dataclass(eq=False)
class Slice:
    """An interval of one track, in host nanoseconds. GPU work has no times until it finishes."""

    track: Track
    start: int = 0
    end: int = 0
    unfinished: bool = False  # GPU work that is yet to be drawn
    targets: list[tuple[str, Slice]] = field(default_factory=list)  # arrows that wait for the times


class Events:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.origin = perf_counter_ns()
        self._file = open(path, "w", encoding="utf-8")  # noqa: SIM115
        self._file.write('{"displayTimeUnit":"ns","traceEvents":[')
        self._separator = "\n"
        self._failure: OSError | None = None
        self._ids = itertools.count(1)
        self._threads = threading.local()
        for group, name in ((GPU, "GPU queues"), (HOST, "Host threads")):
            self._write({"ph": "M", "name": "process_name", "pid": group, "args": {"name": name}})

    def new_track(self, group: int, name: str) -> Track:
        number = HOST + next(self._ids)  # Perfetto confuses a track with a group of that number
        names = {"name": name}
        self._write({"ph": "M", "name": "thread_name", "pid": group, "tid": number, "args": names})
        return group, number

    def thread_track(self) -> Track:
        if not hasattr(self._threads, "track"):
            self._threads.track = self.new_track(HOST, threading.current_thread().name)
        track: Track = self._threads.track
        return track

    def draw(self, piece: Slice, kind: str, name: str, **details: object) -> None:
        piece.end = max(piece.end, piece.start + 4)  # room for the ends of arrows
        event = self._event("X", kind, name, piece.track, piece.start)
        self._write(event | {"dur": (piece.end - piece.start) / 1000, "args": details})
        while piece.targets:
            self.arrow(piece, *piece.targets.pop())

    def arrow(self, source: Slice, kind: str, target: Slice) -> None:
        """Each end has to lie inside its slice, and the tail must come first."""
        if not source.end:
            source.targets.append((kind, target))
            return
        tail, head = source.end - 2, target.start + 2
        if tail >= head:
            head = target.end - 2
        if tail >= head:
            tail = source.start + 1
        if tail < head:
            link = {"id": next(self._ids), "bp": "e"}
            self._write(
                self._event("s", kind, kind, source.track, tail) | link,
                self._event("f", kind, kind, target.track, head) | link,
            )

    def _event(self, phase: str, kind: str, name: str, track: Track, at: int) -> dict[str, object]:
        time = (at - self.origin) / 1000
        return {
            "ph": phase,
            "cat": kind,
            "name": name,
            "pid": track[0],
            "tid": track[1],
            "ts": time,
        }

    def _write(self, *events: dict[str, object]) -> None:
        text = self._separator + json.dumps(events, separators=(",", ":"))[1:-1]
        try:
            self._file.write(text)  # in one call, so that Ctrl-C cannot leave half an event
        except OSError as error:  # a full disk must not cost the caller a submit's point
            self._failure = error
        self._separator = ",\n"

    def close(self, notes: dict[str, object]) -> None:
        with self._file:
            self._file.write(f'\n],"otherData":{json.dumps(notes)}}}\n')
        if self._failure:
            raise self._failure
