"""Random calls: each is refused with a UsageError or accepted by the layer, and nothing hangs."""

from collections import deque
from contextlib import suppress

import pytest
from helpers import layer_version
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import timeline
from timeline import UsageError

OLD_LAYER = layer_version() < (1, 4, 0)
index, value = st.integers(0, 2), st.integers(0, 6)
moments = st.dictionaries(index, value, max_size=2)
binaries = st.lists(index, max_size=1)


class Model:
    """What a GPU that is infinitely fast has done by now. It knows nothing of the guards."""

    def __init__(self, queues):
        self.counters = [0, 0, 0]
        self.waiting = {queue: deque() for queue in queues}
        self.finished = []

    def run(self):
        while ready := [line for line in self.waiting.values() if line and self.may_start(line[0])]:
            point, _, signals = ready[0].popleft()
            for number, signalled in signals.items():
                assert signalled > self.counters[number], "a counter would fall"
                self.counters[number] = signalled
            self.finished.append(point)

    def may_start(self, submit):
        _, waits, signals = submit
        others = [s for line in self.waiting.values() for s in line if s is not submit]
        in_order = not any(o[2].get(n, 99) < v for o in others for n, v in signals.items())
        return in_order and all(self.counters[number] >= v for number, v in waits.items())


class Machine(RuleBasedStateMachine):
    def __init__(self, instance, messages):
        super().__init__()
        self.device, self.messages = timeline.Device(instance), messages
        self.timelines = [timeline.TimelineSemaphore(self.device, name=f"t{n}") for n in range(3)]
        self.binaries = [timeline.BinarySemaphore(self.device) for _ in range(3)]
        self.fences = [timeline.Fence(self.device) for _ in range(3)]
        self.model = Model(self.device.queues)
        self.deferred = self.ran = 0

    @rule(
        on=index, waits=moments, signals=moments, takes=binaries, gives=binaries,
        fence=st.none() | index, record=st.booleans(),
    )  # fmt: skip
    def submit(self, on, waits, signals, takes, gives, fence, record):
        queue = (self.device.graphics, self.device.compute, self.device.transfer)[on]
        if queue is not self.device.graphics:  # across queues they add waits that the model lacks
            takes = gives = []
        before = queue.last_point
        try:
            point = queue.submit(
                *[queue.begin()] * record,
                wait=self.links(waits, takes),
                signal=self.links(signals, gives),
                fence=None if fence is None else self.fences[fence],
            )
        except UsageError:
            assert queue.last_point == before
        else:
            self.model.waiting[queue].append((point, waits, signals))
            self.device.defer(point, self.count)
            self.deferred += 1

    def links(self, points, numbers):
        return [self.timelines[n].at(v) for n, v in points.items()] + [
            self.binaries[n] for n in numbers
        ]

    def count(self):
        self.ran += 1

    @rule(number=index, value=value)
    def signal(self, number, value):
        with suppress(UsageError):
            self.timelines[number].signal(value)
            assert value > self.model.counters[number]
            self.model.counters[number] = value

    @rule(number=index)
    def reset(self, number):
        with suppress(UsageError):
            self.fences[number].reset()

    @rule(number=index, value=value)
    def wait(self, number, value):
        with suppress(UsageError):
            expected = self.model.counters[number] >= value
            point = self.timelines[number].at(value)
            assert point.wait(10 if expected else 0.001) == expected and point.explain()

    @rule(kind=st.sampled_from(["timelines", "binaries", "fences"]), number=index)
    def destroy(self, kind, number):
        getattr(self, kind)[number].destroy()

    @invariant()
    def the_gpu_agrees_with_the_model(self):
        self.model.run()
        assert timeline.wait_all(self.model.finished, 10)
        assert not any(line[0][0].reached for line in self.model.waiting.values() if line)

    def teardown(self):
        self.device._destroy_with_children()
        messages, self.messages[:] = self.messages[:], []
        if OLD_LAYER:  # it takes a pending wait for a pending signal; the model checks this rule
            messages = [message for message in messages if "03259" not in message]
        assert self.ran == self.deferred and not messages


@pytest.mark.isolated
def test_random_calls(instance, messages, scale):
    run_state_machine_as_test(
        lambda: Machine(instance, messages),
        settings=settings(
            max_examples=scale(60, 2000),
            stateful_step_count=40,
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
