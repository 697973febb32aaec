"""Random calls, against a model that says which are refused and what the GPU has done.

The model is a GPU that is infinitely fast, and the real one catches up with it after each call. So
whatever is still pending is held back by a gate, and no prediction depends on timing.
"""

from collections import Counter
from dataclasses import dataclass, field

import pytest
from helpers import destroy_with_children, layer_version
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import timeline
from timeline import DeadlockError, DestroyedObjectError, UsageError, UsageValueError

# An old layer takes a pending wait for a pending signal, and stalls once the host signals past it.
OLD_LAYER = layer_version() < (1, 4, 0)

REFUSALS = {
    "an object is destroyed": DestroyedObjectError,
    "the counter is that far already": UsageValueError,
    "a pending signal could come first": UsageValueError,
    "the signal is behind a wait for it": DeadlockError,
    "a binary wait has no signal": DeadlockError,
    "a binary wait is behind a gate": DeadlockError,
    "a binary semaphore is signalled twice": UsageError,
    "the fence is in use": UsageError,
    "the submit is behind a dead gate": DeadlockError,
}


@dataclass(eq=False)
class Thing:
    """One of the library's objects, and what the model knows of it."""

    real: object
    destroyed: bool = False
    counter: int = 0  # of a timeline
    armed: bool = False  # a binary semaphore whose signal has no wait yet
    last_use: "Submit | None" = None  # of a binary semaphore, or of a fence since its reset


@dataclass(eq=False)
class Submit:
    queue: timeline.Queue
    waits: dict  # a value for each timeline
    signals: dict
    takes: list  # the binary semaphores that it waits on
    gives: list  # and those that it signals
    fences: list  # one at most
    follows: list = field(default_factory=list)  # the submits that it is ordered after
    point: timeline.TimelinePoint | None = None


class Model:
    def __init__(self):
        self.pending = []
        self.finished = []

    def add(self, submit):
        self.pending.append(submit)
        for binary in submit.takes:
            binary.armed = False
        for binary in submit.gives:
            binary.armed = True
        for thing in submit.takes + submit.gives + submit.fences:
            thing.last_use = submit

    def run(self):
        while submit := next(filter(self.may_start, self.pending), None):
            for semaphore, value in submit.signals.items():
                assert value > semaphore.counter, "a counter would fall"
                semaphore.counter = value
            self.pending.remove(submit)
            self.finished.append(submit)

    def may_start(self, submit):
        opened = all(semaphore.counter >= value for semaphore, value in submit.waits.items())
        return opened and not any(other in self.pending for other in submit.follows)

    def signallers(self, semaphore, low=0, high=timeline.FOREVER):
        """The pending submits that signal a value in this range, ends included."""
        return [s for s in self.pending if low <= s.signals.get(semaphore, -1) <= high]

    def order(self, submit):
        """It follows its queue, lower signals, and the last use of a binary semaphore."""
        submit.follows += [other for other in self.pending if other.queue is submit.queue]
        for semaphore, value in submit.signals.items():
            submit.follows += self.signallers(semaphore, high=value - 1)
        submit.follows += [binary.last_use for binary in submit.gives if binary.last_use]

    def needs(self, submit):
        """The pending submits that must run first. No signal may pass a lower pending one."""
        needed = [other for other in submit.follows if other in self.pending]
        for semaphore, value in submit.waits.items():
            needed += self.signallers(semaphore, high=value)
        return needed

    def is_behind(self, submit, semaphore, value):
        """Whether it cannot start until the counter is at `value` or above."""
        chain = [submit]
        for link in chain:
            chain += [other for other in set(self.needs(link)) if other not in chain]
        return any(link.waits.get(semaphore, -1) >= value for link in chain)

    def could_ever_run(self, submit):
        """If the host opened every gate that it still can."""
        able = set()
        while more := {s for s in [*self.pending, submit] if self.could_follow(s, able)} - able:
            able |= more
        return submit in able

    def could_follow(self, submit, able):
        return able.issuperset(self.needs(submit)) and all(
            able.intersection(self.signallers(semaphore, low=value))
            for semaphore, value in submit.waits.items()
            if semaphore.destroyed and semaphore.counter < value
        )

    def against_submit(self, submit):
        """Yields each reason to refuse it."""
        things = [*submit.waits, *submit.signals, *submit.takes, *submit.gives, *submit.fences]
        if any(thing.destroyed for thing in things):
            yield "an object is destroyed"
        for semaphore, value in submit.signals.items():
            yield from self.against_queue_signal(submit, semaphore, value)
        yield from self.against_binaries(submit)
        if any(fence.last_use for fence in submit.fences):
            yield "the fence is in use"
        if not self.could_ever_run(submit):
            yield "the submit is behind a dead gate"

    def against_queue_signal(self, submit, semaphore, value):
        if value <= semaphore.counter:
            yield "the counter is that far already"
        elif self.is_behind(submit, semaphore, value):
            yield "the signal is behind a wait for it"
        for other in self.signallers(semaphore, low=value):
            if other.queue is submit.queue or not self.is_behind(other, semaphore, value):
                yield "a pending signal could come first"

    def against_binaries(self, submit):
        for binary in submit.takes:
            if not binary.armed:
                yield "a binary wait has no signal"
            if any(s.queue is submit.queue or s is binary.last_use for s in self.pending):
                yield "a binary wait is behind a gate"
        if any(binary.armed and binary not in submit.takes for binary in submit.gives):
            yield "a binary semaphore is signalled twice"

    def against_host_signal(self, semaphore, value):
        if semaphore.destroyed:
            yield "an object is destroyed"
        if value <= semaphore.counter:
            yield "the counter is that far already"
        if self.signallers(semaphore, high=value):
            yield "a pending signal could come first"

    def against_reset(self, fence):
        if fence.destroyed:
            yield "an object is destroyed"
        if fence.last_use in self.pending:
            yield "the fence is in use"


KINDS = {
    "timelines": timeline.TimelineSemaphore,
    "binaries": timeline.BinarySemaphore,
    "fences": timeline.Fence,
}
queues = st.sampled_from(["graphics", "compute", "transfer"])
index = st.integers(0, 2)
# A value is drawn as a step from the counter, since most fixed ones would soon be in the past.
step = st.sampled_from([1, 2, 3, 4, 0, -1])
steps = st.dictionaries(index, step, max_size=2)
one_or_none = st.lists(index, max_size=1)


class Machine(RuleBasedStateMachine):
    def __init__(self, instance, messages, outcomes):
        super().__init__()
        self.device, self.messages, self.outcomes = timeline.Device(instance), messages, outcomes
        self.timelines = [self.make("timelines", number) for number in range(3)]
        self.binaries = [self.make("binaries", number) for number in range(3)]
        self.fences = [self.make("fences", number) for number in range(3)]
        self.model = Model()
        self.callbacks_run = []

    def make(self, kind, number):
        return Thing(KINDS[kind](self.device, name=f"{kind}[{number}]"))

    def moment(self, number, step):
        semaphore = self.timelines[number]
        return semaphore, max(0, semaphore.counter + step)

    def accepted(self, call, reasons):
        """Make the call, which has to be refused if and only if there is a reason."""
        reasons = set(reasons)
        self.outcomes.update(reasons or ["accepted"])
        if reasons:
            with pytest.raises(tuple(REFUSALS[reason] for reason in reasons)):
                call()
        else:
            call()
        return not reasons

    @rule(
        on=queues, waits=steps, signals=steps, takes=one_or_none, gives=one_or_none,
        fences=one_or_none, record=st.booleans(),
    )  # fmt: skip
    def submit(self, on, waits, signals, takes=(), gives=(), fences=(), record=False):
        submit = Submit(
            getattr(self.device, on),
            waits=dict(self.moment(*item) for item in waits.items()),
            signals=dict(self.moment(*item) for item in signals.items()),
            takes=[self.binaries[number] for number in takes],
            gives=[self.binaries[number] for number in gives],
            fences=[self.fences[number] for number in fences],
        )
        self.model.order(submit)
        before = submit.queue.last_point
        if self.accepted(lambda: send(submit, record), self.model.against_submit(submit)):
            self.model.add(submit)
            self.device.defer(submit.point, lambda: self.callbacks_run.append(submit))
        assert submit.queue.last_point == (before if submit.point is None else submit.point)

    # With everything drawn at once, most submits are refused. These three build longer chains.
    @rule(on=queues, waits=steps, signals=steps)
    def submit_with_timelines(self, on, waits, signals):
        self.submit(on, waits, signals)

    @rule(on=queues, number=index, step=st.integers(0, 2))
    def submit_a_link_of_a_chain(self, on, number, step):
        self.submit(on, {number: step}, {number: step + 1})

    @rule(on=queues, waits=steps, number=index)
    def submit_with_a_binary(self, on, waits, number):
        role = "takes" if self.binaries[number].armed else "gives"
        self.submit(on, waits, {}, **{role: [number]})

    @rule(number=index, step=step)
    def signal(self, number, step):
        semaphore, value = self.moment(number, step)
        reasons = self.model.against_host_signal(semaphore, value)
        if self.accepted(lambda: semaphore.real.signal(value), reasons):
            semaphore.counter = value

    @rule(number=index)
    def reset(self, number):
        fence = self.fences[number]
        if self.accepted(fence.real.reset, self.model.against_reset(fence)):
            fence.last_use = None

    @rule(number=index, step=step)
    def wait(self, number, step):
        semaphore, value = self.moment(number, step)

        def wait():
            point = semaphore.real.at(value)
            assert point.wait(0.001) == (semaphore.counter >= value) and point.explain()

        self.accepted(wait, ["an object is destroyed"] * semaphore.destroyed)

    @rule(kind=st.sampled_from(list(KINDS)), number=index, replace=st.booleans())
    def destroy(self, kind, number, replace):
        things = getattr(self, kind)
        things[number].real.destroy()
        things[number].destroyed = True
        if replace:
            things[number] = self.make(kind, number)

    @invariant()
    def the_gpu_agrees_with_the_model(self):
        self.model.run()
        assert timeline.wait_all([submit.point for submit in self.model.finished], 10)
        assert not any(submit.point.reached for submit in self.model.pending)
        for semaphore in self.timelines:
            assert semaphore.destroyed or semaphore.real.value == semaphore.counter
        for fence in self.fences:
            assert fence.destroyed or fence.real.signaled == (fence.last_use in self.model.finished)

    def teardown(self):
        destroy_with_children(self.device)
        messages, self.messages[:] = self.messages[:], []
        assert not messages
        assert Counter(self.callbacks_run) == Counter(self.model.finished + self.model.pending)


def send(submit, record):
    def links(values, binaries):
        points = [semaphore.real.at(value) for semaphore, value in values.items()]
        return points + [binary.real for binary in binaries]

    submit.point = submit.queue.submit(
        *[submit.queue.begin()] if record else [],
        wait=links(submit.waits, submit.takes),
        signal=links(submit.signals, submit.gives),
        fence=submit.fences[0].real if submit.fences else None,
    )


@pytest.fixture
def instance():
    with timeline.Instance(validation=not OLD_LAYER) as instance:
        yield instance


@pytest.mark.isolated
@pytest.mark.long
def test_random_calls(instance, messages, scale):
    outcomes = Counter()
    run_state_machine_as_test(
        lambda: Machine(instance, messages, outcomes),
        settings=settings(
            max_examples=scale(100, 2000),
            stateful_step_count=40,
            # Each try at shrinking a hang takes a timeout, and the deadline would hide the example.
            phases=scale([Phase.generate], [Phase.generate, Phase.shrink]),
            report_multiple_bugs=False,
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    untried = {"accepted", *REFUSALS} - set(outcomes)
    assert not untried
