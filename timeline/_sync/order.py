"""Which submitted work is held back, and by what.

A value is *backed* when it is reached, or its signal is submitted and so is everything that signal
depends on: it will be reached with no further help. A wait for a value that is not backed is a
*gate*. It holds back its submit and all later ones of that queue. Only gates are remembered, so a
program that has none pays nothing here.

Callers hold the context's lock, except of the functions that take it themselves.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .context import Context
    from .semaphore import QueueTimeline, TimelineSemaphore

Moment = tuple["TimelineSemaphore", int]
Signal = tuple[int, "QueueTimeline", int]  # the value, and the queue and submit that signal it


class Gate(NamedTuple):
    submit: int
    timeline: TimelineSemaphore
    value: int


def signal_from(timeline: TimelineSemaphore, value: int) -> Signal | None:
    """The first pending signal that would reach `value`."""
    index = bisect_left(timeline._pending, (value,))
    return timeline._pending[index] if index < len(timeline._pending) else None


def signal_up_to(timeline: TimelineSemaphore, value: int) -> Signal | None:
    """The last pending signal that must have happened before `value` can be reached."""
    index = bisect_left(timeline._pending, (value + 1,))
    return timeline._pending[index - 1] if index else None


def backed(timeline: TimelineSemaphore, value: int) -> bool:
    """As of the last `prune`."""
    if value <= timeline._counter:
        return True
    if timeline._of_queue:
        return not timeline._gates or value < timeline._gates[0].submit
    signal = signal_from(timeline, value)
    return signal is not None and backed(signal[1], signal[2])


def prune(context: Context) -> None:
    """Forget the gates that have become backed. Each is dropped once, from its queue's front."""
    progress = True
    while progress:
        progress = False
        for queue in context.queues:
            gates = queue._gates
            while gates and _opened(gates[0]):
                gates.popleft()
                progress = True


def _opened(gate: Gate) -> bool:
    # The counter may have been moved by a raw call, another process or CUDA.
    return backed(gate.timeline, gate.value) or gate.value <= gate.timeline._refresh()


def held_back(timeline: TimelineSemaphore, value: int) -> bool:
    """Whether the value still needs a signal that nobody has submitted. Takes the lock."""
    with timeline._context.lock:
        if backed(timeline, value):
            return False
        prune(timeline._context)
        return not backed(timeline, value) and value > timeline._refresh()


def gated(queue: TimelineSemaphore) -> bool:
    """Whether any of the queue's submits is held back. Takes the lock."""
    if queue._gates:
        with queue._context.lock:
            prune(queue._context)
    return bool(queue._gates)


def last_backed(queue: QueueTimeline) -> int:
    """The queue's last submit that no gate holds back. Takes the lock."""
    with queue._context.lock:
        prune(queue._context)
        return queue._gates[0].submit - 1 if queue._gates else queue._last


def dependency(
    starts: Iterable[Moment], timeline: TimelineSemaphore, value: int
) -> list[Moment] | None:
    """A chain from one of `starts` to a wait for `timeline` at `value` or above, if any."""
    came_from: dict[Moment, Moment | None] = dict.fromkeys(starts)
    stack = list(came_from)
    searched: dict[TimelineSemaphore, int] = {}  # each queue's gates, up to this submit
    while stack:
        here = stack.pop()
        if here[0] is timeline and here[1] >= value:
            chain = [here]
            while previous := came_from[chain[-1]]:
                chain.append(previous)
            return _with_gates(chain[::-1])
        for there in _needs(*here, searched):
            if there not in came_from:
                came_from[there] = here
                stack.append(there)
    return None


def _with_gates(chain: list[Moment]) -> list[Moment]:
    """Name the submit that waits, where the chain has a later one of its queue."""
    full = chain[:1]
    for (timeline, value), there in pairwise(chain):
        if timeline._of_queue:
            submit = next(gate.submit for gate in timeline._gates if gate[1:] == there)
            full += [(timeline, submit)] if submit < value else []
        full.append(there)
    return full


def _needs(
    timeline: TimelineSemaphore, value: int, searched: dict[TimelineSemaphore, int]
) -> list[Moment]:
    if not timeline._of_queue:
        signal = signal_up_to(timeline, value)
        return [signal[1:]] if signal else []
    low = searched.get(timeline, 0)
    if value <= low:
        return []
    searched[timeline] = value
    return [gate[1:] for gate in timeline._gates if low < gate.submit <= value]


def chain_to_root(timeline: TimelineSemaphore, value: int) -> list[Moment]:
    """From a value that is held back, follow the oldest gates to the missing signal."""
    chain: list[Moment] = [(timeline, value)]
    while True:
        timeline, value = chain[-1]
        if timeline._of_queue:
            gate = timeline._gates[0]
            step: list[Moment] = [(timeline, gate.submit)] if gate.submit < value else []
            step.append(gate[1:])
        else:
            signal = signal_up_to(timeline, value)
            if signal is None or backed(signal[1], signal[2]):
                return chain
            step = [signal[1:]]
        if step[-1] in chain:  # the guards refuse cycles; never loop on one all the same
            return chain
        chain += step


def root(timeline: TimelineSemaphore, value: int) -> Moment | None:
    """The missing signal that holds the value back, if any. Takes the lock."""
    with timeline._context.lock:
        return chain_to_root(timeline, value)[-1] if held_back(timeline, value) else None


def hopeless(timeline: TimelineSemaphore, value: int) -> bool:
    """Whether the missing signal is one that nobody can send any more. Takes the lock."""
    with timeline._context.lock:
        if not held_back(timeline, value):
            return False
        timeline, value = chain_to_root(timeline, value)[-1]
        if not timeline._destroyed or timeline._shared:
            return False
        later = signal_from(timeline, value)
        return later is None or dependency([later[1:]], timeline, value) is not None


def describe(chain: list[Moment]) -> str:
    """For example: graphics 41 waits for transfer 7, which waits for 'upload' 3."""
    words = f"{chain[0][0]._label} {chain[0][1]}"
    for index, (timeline, value) in enumerate(chain[1:]):
        before = chain[index][0]
        verb = "waits for" if before._of_queue else "needs a signal from"
        if before is timeline:
            verb = "is behind"
        words += f"{', which' if index else ''} {verb} {timeline._label} {value}"
    return words


def explain(timeline: TimelineSemaphore, value: int) -> str:
    """Why a value is not reached yet. Takes the lock."""
    with timeline._context.lock:
        if not held_back(timeline, value):
            return (
                f"{timeline._label} {value} is submitted, with all that it depends on, and waits "
                f"for the GPU: {timeline._label} is at {timeline._counter}"
            )
        chain = chain_to_root(timeline, value)
        timeline, value = chain[-1]
        state = "has no signal submitted"
        if later := signal_from(timeline, value):
            state += f" but {later[0]}, by {later[1]._label} {later[2]}, which is held back too"
        if timeline._shared:
            state += " here (it is shared, so one may come from outside)"
        elif timeline._destroyed:
            state += ", and has been destroyed"
        joint = ", which" if len(chain) > 1 else " is on a timeline that"
        return f"{describe(chain)}{joint} is at {timeline._counter} and {state}"
