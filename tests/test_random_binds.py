"""Random dispatches and draws, whose binds come again, give what a model on the host gives.

Each shader mixes all that it reads into one word, so a stale descriptor spoils a result for good.
The caches and budgets are tiny, so binds are evicted and descriptor sets reused all the time.
"""

import functools
import gc
import random
import struct
import sys
from typing import NamedTuple

import numpy as np
import pytest
from drawing import UINT, attachment, glsl
from happens_before import HappensBefore
from helpers import between_submits, count_calls, in_thread, live_handles
from raw_vulkan import let_run
from sampling import POSITION

import timeline
from timeline import Buffer, DescriptorSet, DestroyedObjectError, Image
from timeline._shaders import binds, copies, raw_sets
from timeline._tracking.tracker import MOST_TABLES

pytestmark = pytest.mark.queues
STEP = 256  # the largest alignment that a GPU may ask of a part
PLACES = 2  # the steps of a buffer, and the levels of an image
PARTS = [range(1), range(1, 2), range(2)]
# Each kind of variable: its declaration, the value of an element, and its length if it is an array.
VARIABLES = {
    "target": ("buffer T { uint v[]; }", "{0}.v[0]", 0),
    "source": ("readonly buffer S { uint v[]; }", "({0}.v[0] + {0}.v.length())", 0),
    "sources": ("readonly buffer A { uint v; }", "{0}.v", 2),
    "uniforms": ("uniform U { uint v; }", "{0}.v", 2),
    "image": ("uniform usampler2D", "texelFetch({0}, ivec2(0), 0).r", 0),
    "images": ("uniform usampler2D", "texelFetch({0}, ivec2(0), 0).r", 3),
}
# The variables of each set of a pipeline.
SHAPES = [
    (("target", "source"),),
    (("target", "source", "image"),),
    (("target", "images"),),
    (("target", "images", "sources", "uniforms"),),
    (("target", "image"), ("images", "sources")),
]


def source_of(shape):
    lines, mixing = ["layout(push_constant) uniform Push { uint salt; };"], ""
    for number, names in enumerate(shape):
        for binding, name in enumerate(names):
            declaration, value, length = VARIABLES[name]
            size = f"[{length}]" if length else ""
            lines.append(
                f"layout(set = {number}, binding = {binding}) {declaration} {name}_{size};"
            )
            for element in [f"{name}_[{i}]" for i in range(length)] or [f"{name}_"]:
                mixing += f"x = 31 * x + {value.format(element)};\n"
    return "\n".join([*lines, f"void main() {{ uint x = salt; {mixing} target_.v[0] = x; }}"])


def make_pipeline(device, shape, draws):
    if not draws:
        return timeline.ComputePipeline(device, glsl(source_of(shape), "comp"))
    shaders = [glsl(f"void main() {{ {POSITION} }}", "vert"), glsl(source_of(shape), "frag")]
    return timeline.GraphicsPipeline(device, shaders, color=UINT)


class Resource:
    """`words` has the first word of each place, once all submits so far have run."""

    def __init__(self, device, is_image):
        self.is_image, self.destroyed, self.words = is_image, False, [0] * PLACES
        self.real = Image(device, (2, 2), UINT, levels=2) if is_image else Buffer(device, 2 * STEP)

    def memory(self, places):
        """A buffer is tracked as a whole."""
        return [(self, place) for place in places] if self.is_image else [self]


class View(NamedTuple):
    """A resource or a part of it, for one descriptor."""

    resource: Resource
    places: range | None
    sampler: object

    def given(self):
        real, places = self.resource.real, self.places
        if places:
            step = 1 if self.resource.is_image else STEP
            real = real[step * places.start : step * places.stop]
        return (real, self.sampler) if self.sampler else real

    def span(self):
        return self.places or range(PLACES)

    def value(self, name):
        length = len(self.span()) * STEP // 4
        return self.resource.words[self.span().start] + length * (name == "source")


class Bindings:
    """The views of one set, by variable. `real` is a `DescriptorSet`, if they are in one."""

    def __init__(self, views):
        self.views, self.real, self.destroyed = views, None, False

    def flat(self):
        return [(name, view) for name, views in self.views.items() for view in views]

    def resources(self):
        return [view.resource for _, view in self.flat()]

    def given(self):
        if self.real:
            return [self.real]
        lists = {name: [view.given() for view in views] for name, views in self.views.items()}
        return [each if VARIABLES[name][2] else each[0] for name, each in lists.items()]


class Recording:
    def __init__(self, queue, reusable=False):
        self.queue, self.reusable, self.ended = queue, reusable, False
        self.commands = queue.record() if reusable else queue.begin()
        self.effects, self.named = [], []
        self.accesses = []  # each memory, and whether it is written


class Program:
    def __init__(self, device, pipeline, seed, order=None, gated=False, shared=()):
        """`shared` are images that other threads also read."""
        self.device, self.pipeline, self.order, self.gated = device, pipeline, order, gated
        self.chance, self.shared = random.Random(seed), list(shared)
        self.gates = {queue: timeline.TimelineSemaphore(device) for queue in device.queues}
        self.closed = dict.fromkeys(device.queues, 0)
        self.resources = [Resource(device, is_image) for is_image in [False] * 4 + [True] * 4]
        self.shapes = self.chance.sample(SHAPES, 2)
        self.samplers = [None, None, device.sampler(magFilter=0, minFilter=0)]
        self.target = attachment(device, UINT, (1, 1))
        self.calls, self.recordings, self.points, self.expected = [], [], [], []

    def run(self, steps):
        for resource in self.resources:
            self.submit(self.upload(Recording(self.any_queue()), resource, range(PLACES)))
        turnover = self.chance.choice([0.5, 2])
        weights = {
            self.shade_and_submit: 12, self.begin: 2, self.record_more: 5, self.submit_one: 6,
            self.new_call: 2, self.vary_a_call: 2, self.change_a_set: 4, self.many_tables: 0.5,
            self.transfer: 5, self.replace: turnover, self.recycle: turnover / 4,
            self.end_a_set: turnover / 4, self.discard: 0.5, self.hold_a_queue: 2 * self.gated,
            self.each_part: 2, self.open_gates: 0.5, self.check: 0.5,
        }  # fmt: skip
        for step in self.chance.choices(list(weights), list(weights.values()), k=steps):
            print(step.__name__)
            step()
        for resource in self.resources:
            self.download(resource)
        self.check()
        for each in [*(r.commands for r in self.recordings), *(r.real for r in self.resources)]:
            each.destroy()
        self.target.destroy()

    def any_queue(self):
        return self.chance.choice(self.device.queues)

    def shading_queue(self):
        return self.chance.choice([self.device.graphics, self.device.compute])

    # What is bound

    def view(self, name, resource=None):
        is_image = name.startswith("image")
        fitting = [each for each in self.resources + self.shared if each.is_image == is_image]
        places = self.chance.choice([None] * 4 + PARTS)
        sampler = self.chance.choice(self.samplers) if is_image else None
        return View(resource or self.chance.choice(fitting), places, sampler)

    def new_call(self, shape=None, in_sets=0.4):
        shape, sets = shape or self.chance.choice(self.shapes), []
        for number, names in enumerate(shape):
            views = {n: [self.view(n) for _ in range(VARIABLES[n][2] or 1)] for n in names}
            sets.append(each := Bindings(views))
            if self.chance.random() < in_sets:
                pipeline = self.pipeline(shape, self.chance.random() < 0.5)
                each.real = DescriptorSet(pipeline, *each.given(), set=number)
        self.calls = [*self.calls[-3:], (shape, sets)]
        return shape, sets

    def any_call(self):
        return self.chance.choice(self.calls) if self.calls else self.new_call()

    def vary_a_call(self):
        """The same resources in another part, or with another sampler."""
        each = self.chance.choice(self.any_call()[1])
        name = self.chance.choice(list(each.views))
        index = self.chance.randrange(len(each.views[name]))
        resource = each.views[name][index].resource
        if resource in self.resources:
            self.put(each, name, index, self.view(name, resource))

    def change_a_set(self, each=None):
        each = each or self.chance.choice(self.any_call()[1])
        name = self.chance.choice(list(each.views))
        self.put(each, name, self.chance.randrange(len(each.views[name])), self.view(name))

    def put(self, each, name, index, view):
        each.views[name][index] = view
        if each.real:
            binding = list(each.views).index(name)
            each.real[(binding, index) if VARIABLES[name][2] else binding] = view.given()

    def end_a_set(self):
        call = self.any_call()
        self.calls.remove(call)
        for each in call[1]:
            if each.real and self.chance.random() < 0.5:
                each.real.destroy()
                each.destroyed = True
            each.real = None

    def replace(self, old=None):
        """Command buffers may still name the old one, and a `DescriptorSet` keeps it alive."""
        old = old or self.chance.choice(self.resources)
        self.download(old)
        self.resources.remove(old)
        if self.chance.random() < 0.5:
            old.real.destroy()
            old.destroyed = True
        self.resources.append(Resource(self.device, old.is_image))
        if not old.destroyed:
            for each in (each for _, sets in self.calls for each in sets if not each.real):
                self.mend(each, [old])
            old.real = None

    def recycle(self):
        """With all work finished, the new buffer gets the old one's handle, and then its binds."""
        old = self.chance.choice([each for each in self.resources if not each.is_image])
        self.download(old)
        self.check()
        self.resources.remove(old)
        old.real.destroy()
        old.destroyed = True
        self.resources.append(Resource(self.device, False))
        for each in (each for _, sets in self.calls for each in sets):
            self.mend(each, [old])

    def mend(self, each, gone):
        for name, views in each.views.items():
            for index, view in enumerate(views):
                if view.resource in gone:
                    new = [r for r in self.resources if r.is_image == view.resource.is_image][-1]
                    self.put(each, name, index, view._replace(resource=new))

    # Commands

    def shade(self, recording, call=None):
        shape, sets = call or self.any_call()
        draws = recording.queue is self.device.graphics and self.chance.random() < 0.3
        salt = self.chance.getrandbits(32)

        def record():
            pipeline, push = self.pipeline(shape, draws), struct.pack("I", salt)
            given = [item for each in sets for item in each.given()]
            if draws:
                with recording.commands.render(self.target, clear=True) as inside:
                    inside.bind(pipeline, *given, push=push)
                    inside.vkCmdDraw(3, 1, 0, 0)
            elif salt % 4:
                recording.commands.dispatch(pipeline, 1, *given, push=push)
            else:
                recording.commands.bind(pipeline, *given, push=push)
                recording.commands.vkCmdDispatch(1, 1, 1)

        if gone := [r for each in sets for r in each.resources() if r.destroyed]:
            with pytest.raises(DestroyedObjectError):
                record()
            for each in sets:
                self.mend(each, gone)
        record()
        views = [pair for each in sets for pair in each.flat()]

        def effect():
            mixed, target = salt, views[0][1]
            for name, view in views:
                mixed = (31 * mixed + view.value(name)) % 2**32
            target.resource.words[target.span().start] = mixed

        recording.effects.append(effect)
        recording.named += [*sets, *(view.resource for _, view in views)]
        for name, view in views:
            recording.accesses += [(m, name == "target") for m in view.resource.memory(view.span())]
        return recording

    def upload(self, recording, resource=None, places=None):
        resource = resource or self.chance.choice(self.resources)
        for place in places or [self.chance.randrange(PLACES)]:
            word = self.chance.getrandbits(32)
            where = {"level": place} if resource.is_image else {"offset": STEP * place}
            count = (2 >> place) ** 2 if resource.is_image else 1
            recording.commands.upload(resource.real, np.full(count, word, np.uint32), **where)
            recording.effects.append(functools.partial(resource.words.__setitem__, place, word))
            recording.accesses += [(memory, True) for memory in resource.memory([place])]
        recording.named.append(resource)
        return recording

    def download(self, resource):
        recording = Recording(self.any_queue())
        for place, word in enumerate(resource.words):
            part = resource.real[place] if resource.is_image else resource.real[STEP * place :]
            self.expected.append((recording.commands.download(part), word))
        recording.accesses += [(memory, False) for memory in resource.memory(range(PLACES))]
        self.submit(recording)

    def record(self, recording):
        for _ in range(self.chance.randint(1, 3)):
            (self.shade if self.chance.random() < 0.8 else self.upload)(recording)
        return recording

    def each_part(self):
        """Binds that differ in one part alone, too close together for an eviction between them."""
        shape, sets = self.any_call()
        sets = [Bindings({name: list(views) for name, views in s.views.items()}) for s in sets]
        views = self.chance.choice(list(self.chance.choice(sets).views.values()))
        if all(resource.real for each in sets for resource in each.resources()):
            for places in self.chance.sample(PARTS, len(PARTS)):
                views[0] = views[0]._replace(places=places)
                self.submit(self.shade(Recording(self.shading_queue()), (shape, sets)))

    def many_tables(self):
        """Each change makes another copy of the set, and so another table."""
        call = self.new_call(self.chance.choice(SHAPES[2:]), in_sets=1)
        self.recordings.append(recording := Recording(self.shading_queue(), self.coin()))
        for _ in range(MOST_TABLES + 4):
            self.change_a_set(call[1][-1])
            self.shade(recording, call)
            if self.chance.random() < 0.3:
                self.upload(recording)
        self.submit(recording)

    def coin(self):
        return self.chance.random() < 0.5

    # Submits

    def shade_and_submit(self):
        self.submit(self.record(Recording(self.shading_queue())))

    def transfer(self):
        if self.coin():
            self.submit(self.upload(Recording(self.any_queue())))
        else:
            self.download(self.chance.choice(self.resources))

    def begin(self):
        if len(self.recordings) < 6:
            self.recordings.append(self.record(Recording(self.shading_queue(), self.coin())))

    def record_more(self):
        if unfinished := [each for each in self.recordings if not each.ended]:
            self.record(self.chance.choice(unfinished))

    def submit_one(self):
        if self.recordings:
            self.submit(self.chance.choice(self.recordings))

    def submit(self, recording):
        if recording.reusable and any(each.destroyed for each in recording.named):
            with pytest.raises(DestroyedObjectError):
                recording.queue.submit(recording.commands)
            return self.discard(recording)
        self.points.append(recording.queue.submit(recording.commands))
        recording.ended = True
        for effect in recording.effects:
            effect()
        for memory, writes in recording.accesses if self.order else ():
            self.order.access(memory, writes)
        if not recording.reusable and recording in self.recordings:
            self.recordings.remove(recording)

    def discard(self, recording=None):
        if self.recordings:
            self.recordings.remove(recording := recording or self.chance.choice(self.recordings))
            recording.commands.destroy()

    # Gates and results

    def hold_a_queue(self):
        self.closed[queue := self.any_queue()] += 1
        queue.submit(wait=self.gates[queue].at(self.closed[queue]))

    def open_gates(self):
        """First, all work that can overtake what is held does so."""
        for queue in self.chance.sample(self.device.queues, len(self.device.queues)):
            for value in range(self.gates[queue].value, self.closed[queue]):
                self.points = [point for point in self.points if not let_run(point)]
                self.gates[queue].signal(value + 1)  # one by one, or old layers lose count

    def check(self):
        self.open_gates()
        while self.expected:
            download, word = self.expected.pop(0)
            assert np.frombuffer(download.result(30), np.uint32)[0] == word
        assert timeline.wait_all(self.points, 30)
        self.points = []


@pytest.fixture
def tiny(monkeypatch):
    """Makes the limits small, in another way for each seed."""

    def shrink(seed):
        chance = random.Random(seed)
        monkeypatch.setattr(binds, "MOST_KEPT", chance.choice([2, 3, 3, 64]))
        monkeypatch.setattr(raw_sets.RawSets, "budget", chance.choice([2, 6, 40]))
        monkeypatch.setattr(copies.Copies, "budget", chance.choice([1, 3]))
        monkeypatch.setattr(copies, "LEAST_IN_A_TABLE", chance.choice([1, 2]))

    return shrink


def pipelines_of(device):
    return functools.cache(functools.partial(make_pipeline, device))


def forgive(device, messages):
    """Waits between queues are left to `HappensBefore` and the results: the layer loses some."""
    messages[:] = [message for message in messages if "For optimal performance" not in message]
    if len(device.queues) > 1:
        messages[:] = [message for message in messages if not between_submits(message)]


SEEDS = 12


@pytest.mark.parametrize("first_seed", range(SEEDS))
@pytest.mark.usefixtures("kept_command_pools")
def test_random_binds(new_device, messages, scale, tiny, first_seed):
    for seed in range(first_seed, scale(1, 10) * SEEDS, SEEDS):
        print("seed", seed)
        tiny(seed)
        device, order, gated = new_device(), HappensBefore(), seed % 3 > 0
        calls = count_calls(device)
        with order.watching(device):
            Program(device, pipelines_of(device), seed, order, gated).run(scale(200, 600))
        gc.collect()  # the errors that were expected have frames in cycles
        device.wait_idle()
        device._logical.trim(True)
        assert not {"Image", "Buffer", "Memory", "DescriptorPool"} & set(live_handles(calls))
        forgive(device, messages)
        assert not messages


@pytest.mark.parametrize("seed", range(2))
def test_random_binds_in_threads(new_device, scale, tiny, seed):
    """The threads share the pipelines, the cache, the queues and two images."""
    tiny(seed)
    device = new_device(validated=False)
    pipeline, shared = pipelines_of(device), [Resource(device, True) for _ in range(2)]
    programs = [Program(device, pipeline, 10 * seed + n, shared=shared) for n in range(3)]
    for image in shared:
        programs[0].submit(programs[0].upload(Recording(device.transfer), image, range(PLACES)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        threads = [in_thread(program.run, scale(200, 5000)) for program in programs]
        errors = [thread.exception(300) for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    for error in filter(None, errors):
        raise error
    assert device.wait_idle(30)
