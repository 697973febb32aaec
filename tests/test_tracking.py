"""`timeline/_tracking` by itself, with stand-ins for queues and resources, and no driver."""

import random
import threading

import pytest

from timeline import Use
from timeline._tracking import runs
from timeline._tracking.access import DECLARED, access_of
from timeline._tracking.planner import Planner
from timeline._tracking.repeats import Repeats
from timeline._tracking.summary import advance
from timeline._tracking.tracked import Tracked, TrackedImage
from timeline._tracking.tracker import Tracker
from timeline._tracking.use import (
    COMPUTE_READ,
    COMPUTE_WRITE,
    TRANSFER_READ,
    TRANSFER_WRITE,
    VERTEX_READ,
)

READ, WRITE = access_of(TRANSFER_READ), access_of(TRANSFER_WRITE)
SRC, DST = Use.TRANSFER_READ.layout, Use.TRANSFER_WRITE.layout
READ_IMAGE, WRITE_IMAGE = access_of(TRANSFER_READ, SRC), access_of(TRANSFER_WRITE, DST)


class Queue:
    last = value = 0  # its last submit, and the last that has finished


class Counted:
    """A holder that counts how often its resource is planned."""

    planned, repeats = 0, True

    def admit(self, plan, resource, summary):
        self.planned += 1
        return self.repeats


class Buffer(Tracked):
    def __init__(self, wants_zeros=False):
        super().__init__(wants_zeros)
        self.holder = Counted()


class Commands:
    def __init__(self, tracker):
        self.tracker, self.repeats = tracker, None

    def add_to_plan(self, plan, planner):
        planner.plan_command_buffer(plan, self.tracker, self.repeats)


def reusable(commands):
    commands.repeats = Repeats(commands.tracker.summaries)
    return commands


class Image(TrackedImage):
    def __init__(self, levels=1, layers=1, wants_zeros=False):
        super().__init__(wants_zeros)
        self.handle, self.holder = None, Counted()
        self.lay_out(1, levels, layers, 0)


class Device:
    def __init__(self):
        self.queues = Queue(), Queue(), Queue()
        self.planner = Planner(threading.RLock(), self.queues)
        self.barriers = []

    def record(self, *uses):
        """Each use is a resource, an access and perhaps a part, and is a command of its own."""
        tracker = Tracker(lambda *barrier: self.barriers.append(barrier))
        for use in uses:
            tracker.perform([(*use, None)[:3]])
        return Commands(tracker)

    def plan(self, queue, *batch):
        return self.planner.plan((queue, queue.last + 1), batch, False, None)

    def submit(self, queue, *batch):
        plan = self.plan(queue, *batch)
        queue.last += 1
        self.planner.commit(plan)
        return plan

    def run(self, queue, *uses):
        return self.submit(queue, self.record(*uses))


@pytest.fixture
def fake():
    return Device()


def waits(plan):
    return {queue: value for queue, (value, _) in plan.waits.items()}


def part(level, layer):
    return 1, level, 1, layer, 1


# Runs


def test_runs_agree_with_a_list():
    rng, model, kept = random.Random(1), [0] * 24, ((24, 0),)
    for _ in range(500):
        start, end = sorted(rng.sample(range(25), 2))
        step = rng.randrange(3)
        model[start:end] = [(value * step + 1) % 3 for value in model[start:end]]
        kept = runs.update(kept, start, end, lambda _, __, old, step=step: (old * step + 1) % 3)
        assert [value for a, b, value in runs.within(kept, 0, 24) for _ in range(a, b)] == model
        assert len(kept) == 1 + sum(model[at] != model[at + 1] for at in range(23))


def test_every_span_is_at_most_three_ranges():
    for start in range(12):
        for end in range(start + 1, 13):
            ranges = list(runs.ranges(1, start, end, 3))
            numbers = [n for each in ranges for span in runs.spans(each, 3) for n in range(*span)]
            assert len(ranges) <= 3 and numbers == list(range(start, end))


def test_an_update_changes_only_the_runs_in_its_span():
    visited = []
    runs.update(tuple((n + 1, n) for n in range(1000)), 500, 502, lambda *run: visited.append(run))
    assert visited == [(500, 501, 500), (501, 502, 501)]


# Summaries


def sources(*accesses):
    """What the barrier before each use has to follow."""
    summary, found = None, []
    for access in accesses:
        summary, source = advance(summary, access)
        found.append(source)
    return found


def test_a_read_follows_a_write_once_and_a_write_follows_everything():
    shader = access_of(COMPUTE_READ)
    everything = TRANSFER_WRITE | TRANSFER_READ | COMPUTE_READ
    assert sources(WRITE, READ, READ, shader, WRITE) == [
        0,
        TRANSFER_WRITE,
        0,
        TRANSFER_WRITE,
        everything,
    ]


def test_reads_need_a_barrier_only_for_another_layout():
    general = access_of(TRANSFER_READ, Use.ANY.layout)
    assert sources(READ_IMAGE, READ_IMAGE, general) == [0, 0, TRANSFER_READ]


def test_the_first_use_is_all_the_reads_before_a_write():
    summary = None
    for use in (TRANSFER_READ, COMPUTE_READ, COMPUTE_WRITE, VERTEX_READ):
        summary, _ = advance(summary, access_of(use))
    assert (summary.first, summary.write, summary.reads) == (
        TRANSFER_READ | COMPUTE_READ,
        COMPUTE_WRITE,
        VERTEX_READ,
    )


# Plans


def test_one_queue_gets_barriers_and_other_queues_get_waits(fake):
    (a, b, c), buffer = fake.queues, Buffer()
    assert fake.run(a, (buffer, WRITE)).fronts == [(0, 0, [])]
    assert fake.run(a, (buffer, READ)).fronts == [(TRANSFER_WRITE, TRANSFER_READ, [])]
    assert waits(fake.run(b, (buffer, READ))) == {a: 1}
    assert waits(fake.run(b, (buffer, READ))) == {}
    assert waits(fake.run(c, (buffer, WRITE))) == {a: 2, b: 2}


def test_a_plan_that_is_not_committed_changes_nothing(fake):
    (a, b, _), buffer = fake.queues, Buffer(wants_zeros=True)
    assert (
        buffer in fake.plan(a, fake.record((buffer, access_of(COMPUTE_WRITE, 0, DECLARED)))).zeros
    )
    plan = fake.run(b, (buffer, READ))
    assert buffer in plan.zeros and not plan.waits and not buffer.declared
    plan = fake.run(a, (buffer, READ))
    assert not plan.zeros and waits(plan) == {b: 1}


def test_committing_twice_is_harmless(fake):
    (a, _, _), buffers = fake.queues, [Buffer(), Buffer()]
    for value in (1, 2):
        fake.planner.commit(fake.run(a, (buffers[0], READ), (buffers[1], WRITE)))
        assert [each.known_uses() for each in buffers] == [[(a, value)]] * 2


def test_each_part_of_an_image_has_its_own_layout_and_zeros(fake):
    (a, b, _), image = fake.queues, Image(levels=2, wants_zeros=True)
    assert not fake.run(a, (image, access_of(TRANSFER_WRITE, DST, 0, True), part(0, 0))).zeros
    plan = fake.run(b, (image, READ_IMAGE, part(1, 0)))
    assert plan.zeros == {image: [part(1, 0)]} and not plan.waits
    plan = fake.run(b, (image, READ_IMAGE))
    [(_, _, [transition])] = plan.fronts
    assert transition[3:6] == (part(0, 0), DST, SRC) and waits(plan) == {a: 1}


def test_the_history_of_an_image_that_is_filled_part_by_part_stays_small(fake):
    (a, b, _), image, most = fake.queues, Image(levels=4, layers=64), 0
    for layer in range(64):
        for level in range(4):
            fake.run(a, (image, WRITE_IMAGE, part(level, layer)))
            a.value, most = a.last, max(most, len(image.state))
    fake.run(b, (image, READ_IMAGE))
    assert most < 40 and len(image.state) == 1


# Repeats


@pytest.mark.parametrize("kind", ["begin", "record"])
def test_only_what_has_changed_is_planned_again(fake, kind):
    a, b, _ = fake.queues
    uses = [(Buffer(), READ) for _ in range(50)] + [(Image(), READ_IMAGE) for _ in range(50)]
    fixed, changed = reusable(fake.record(*uses)), uses[0][0]

    def frame():
        return fake.submit(a, fixed if kind == "record" else fake.record(*uses))

    for _ in range(5):
        frame()
    first = 1 if kind == "record" else 2  # a new resource may never be used again
    assert {resource.holder.planned for resource, _ in uses} == {first}
    assert waits(fake.run(b, (changed, WRITE))) == {a: 5}
    assert waits(frame()) == {b: 1}
    assert [resource.holder.planned for resource, _ in uses] == [first + 2] + [first] * 99
    assert uses[-1][0].known_uses() == [(a, 6)]


def test_a_recording_that_writes_follows_its_last_submit_with_no_plan(fake):
    (a, b, _), buffer = fake.queues, Buffer()
    fixed = reusable(fake.record((buffer, WRITE)))
    plans = [fake.submit(a, fixed) for _ in range(3)]
    assert buffer.holder.planned == 1 and plans[-1].fronts == [(TRANSFER_WRITE, TRANSFER_WRITE, [])]
    assert waits(fake.run(b, (buffer, READ))) == {a: 3}
    assert waits(fake.submit(a, fixed)) == {b: 1}


def test_a_write_follows_a_repeated_read_in_the_same_submit(fake):
    (a, _, _), buffer = fake.queues, Buffer()
    fake.run(a, (buffer, READ))
    plan = fake.submit(a, *(fake.record((buffer, each)) for each in (READ, WRITE, READ)))
    assert [front[:2] for front in plan.fronts] == [
        (0, 0),
        (TRANSFER_READ, TRANSFER_WRITE),
        (TRANSFER_WRITE, TRANSFER_READ),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_repeats_leave_out_nothing_that_a_full_plan_has(seed):
    """One device has the same submits as another, and is kept from having any repeat."""
    rng, sides = random.Random(seed), []
    reads = [
        (0, READ),
        (0, access_of(COMPUTE_READ)),
        (1, READ),
        (2, READ_IMAGE),
        (2, READ_IMAGE, part(1, 0)),
    ]
    others = [(0, WRITE), (1, WRITE), (2, WRITE_IMAGE, part(0, 0)), (2, access_of(COMPUTE_READ, 1))]
    programs = [rng.sample(reads * 3 + others, rng.randint(1, 3)) for _ in range(6)]
    steps = [(rng.randrange(3), rng.choices(range(6), k=rng.randint(1, 2))) for _ in range(150)]
    for repeats in (True, False):
        fake, resources, found = Device(), [Buffer(), Buffer(), Image(levels=2)], []
        for resource in resources * (not repeats):
            resource.holder.repeats = False
        trackers = [fake.record(*((resources[n], *rest) for n, *rest in uses)) for uses in programs]
        for tracker in trackers[:3]:
            reusable(tracker)
        for queue, batch in steps:
            plan = fake.submit(fake.queues[queue], *(trackers[n] for n in batch))
            found.append(({fake.queues.index(q): v for q, v in waits(plan).items()}, plan.fronts))
        sides.append(found)
    for (quick_waits, quick_fronts), (full_waits, full_fronts) in zip(*sides, strict=True):
        assert quick_waits == full_waits
        for quick, full in zip(quick_fronts, full_fronts, strict=True):
            assert not full[0] & ~quick[0] and not full[1] & ~quick[1]
            assert sorted(each[3:6] for each in quick[2]) == sorted(each[3:6] for each in full[2])
