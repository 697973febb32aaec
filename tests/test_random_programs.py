"""Random programs that pass no point by hand give what NumPy gives, doing them in submit order.

Each program runs twice. With gates, which stand for slow work, a queue is held back while the
others run on, so a missing wait gives wrong data. Without them, the validation layer judges the
barriers and the waits. It forgets the work that it has seen finish, so polls are kept from it.
In both runs, the waits that the driver is given have to order each pair of conflicting uses, and
its barriers have to order each shader that samples an image after that image's transition.

Each seed picks its own kinds of resource, since the strong ordering of one kind would hide the gaps
of another. A third of the seeds declare nothing and make no raw call.
"""

import random
from collections import Counter
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import vulkan as vk
from helpers import (
    NO_HOST_MEMORY,
    between_submits,
    count_calls,
    destroy_with_children,
    failing,
    intercepted,
    live_handles,
)
from random_commands import (
    ALL_IMAGES,
    KINDS,
    LAYERS,
    LEVELS,
    SIDE,
    WORDS,
    Commands,
    Recording,
    Resource,
)
from raw_vulkan import TRANSFERS, Raw, let_run

import timeline
from timeline import Buffer, Image, Use

pytestmark = pytest.mark.queues
FORMAT = vk.VK_FORMAT_R32_UINT
SEEN = [kind for kind in KINDS if kind.startswith("seen")]
SEEDS = 3 * len(KINDS)


class Program(Commands):
    def __init__(self, device, seed, gated):
        self.gated = gated
        self.gates = {queue: timeline.TimelineSemaphore(device) for queue in device.queues}
        self.closed = dict.fromkeys(device.queues, 0)  # the highest value that each queue awaits
        chance = random.Random(seed)
        super().__init__(device, chance, Raw(device, self.gates[device.graphics]))
        self.stagings = [timeline.Staging(queue, 1024) for queue in device.queues]
        self.recordings = []
        self.points = []  # that have not been seen to be reached
        self.kept = Counter()  # the raw resources that were dropped, by Vulkan's type
        self.all_seen = seed % 3 == 0
        choices = SEEN if self.all_seen else KINDS
        kinds = [choices[seed // 3 % len(choices)], *chance.sample(choices, chance.randrange(3))]
        self.first_kinds = (kinds * 6)[: chance.choice([3, 4, 6])]

    def run(self, steps):
        """Little traffic lets resources stay in their repeats, and much makes them leave."""
        self.resources += map(self.make, self.first_kinds)
        traffic, turnover = self.chance.choice([0.2, 1]), self.chance.choice([1, 4])
        weights = {
            self.record_and_submit: 10 * traffic, self.record_more: 8 * traffic,
            self.stage: 4 * traffic, self.submit_some: 5, self.begin: 3, self.resubmit: 4,
            self.read_again_and_again: 2, self.hold_a_queue: 4, self.open_a_gate: 1, self.map: 2,
            self.use_undeclared: 4, self.replace: turnover, self.discard: 1,
            self.make_raw: 0 if self.all_seen else turnover, self.declare: 0.5,
            self.check_downloads: 0.3,
        }  # fmt: skip
        for step in self.chance.choices(list(weights), list(weights.values()), k=steps):
            print(step.__name__)
            step()
        for resource in self.resources:
            self.expect_all_of(resource)
        self.check_downloads()

    def expect_all_of(self, resource):
        staging = self.chance.choice(self.stagings)
        for level, words in enumerate(resource.levels):
            before = self.order.submits()
            self.expect(download := staging.download(resource.real, level=level), words)
            self.points.append(download.point)
            self.transferred(resource, words, before, writes=False)
        resource.note_use("download")

    def transferred(self, resource, words, submits_before, writes):
        print("  ", "upload" if writes else "download", resource)
        for key, part in resource.parts().items():
            if not np.shares_memory(part, words):
                continue
            if self.order.submits() == submits_before:  # the host has made the copy itself
                self.order.host_access(key)
            else:
                self.order.access(key, writes)

    def finish(self):
        self.open_all_gates()
        for each in [*(r.commands for r in self.recordings), *(r.real for r in self.resources)]:
            each.destroy()
        self.sampling.destroy()
        self.device.wait_idle()
        for staging in self.stagings:
            staging.destroy()
        self.device.wait_idle()

    # Resources

    def make(self, kind):
        device, shape = self.device, {"levels": LEVELS, "layers": LAYERS}
        if kind in ("image", "seen image"):
            real = Image(device, (SIDE, SIDE), FORMAT, **shape)
        elif kind == "adopted image":
            usage = TRANSFERS | vk.VK_IMAGE_USAGE_SAMPLED_BIT
            handle = self.raw.image((SIDE, SIDE), FORMAT, usage, **shape)
            real = Image.adopt(device, handle, (SIDE, SIDE), FORMAT, usage=usage, **shape)
        elif kind == "adopted buffer":
            handle = self.raw.buffer(4 * WORDS, TRANSFERS | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
            real = Buffer.adopt(device, handle, 4 * WORDS)
        else:
            real = Buffer(device, 4 * WORDS, mapped=kind.endswith("mapped"))
        resource = Resource(kind, real)
        if kind.startswith("adopted") or self.chance.random() < 0.3:  # or else it holds zeros
            self.overwrite(resource)
        return resource

    def overwrite(self, resource):
        queue = self.any_queue()
        commands = queue.begin()
        for level, words in enumerate(resource.levels):
            words[:] = self.noise(words.shape)
            commands.upload(resource.real, words, level=level)
        before = self.order.submits()
        self.points.append(queue.submit(commands))
        for words in resource.levels:
            self.transferred(resource, words, before, writes=True)
        resource.note_use("transfer")

    def make_raw(self):
        """An image that is raw before its first use has no known layout."""
        if not (resource := self.pick(SEEN)):
            return
        if resource.kind in ALL_IMAGES:
            if resource.used:
                resource.raw, resource.kind = bool(resource.real.handle), "image"
            return
        resource.raw = bool(resource.real.handle)
        resource.kind = self.chance.choice(["buffer", "undeclared", "undeclared"])
        self.use_undeclared(resource if resource.kind == "undeclared" else None)

    def declare(self):
        """The first declaration follows the raw uses so far, and ends their protection."""
        resource = self.pick(["undeclared"])
        if resource and not any((resource, "raw") in each.uses for each in self.recordings):
            resource.kind = "buffer"
            recording = Recording(self.any_queue())
            recording.commands.use(resource.real, Use.TRANSFER_WRITE)
            self.raw_fill(recording, resource)
            self.points.append(recording.queue.submit(recording.commands))
            self.apply(recording)

    def replace(self):
        """The old one may still be in use, and named by command buffers."""
        old = self.pick()
        self.resources.remove(old)
        if self.chance.random() < 0.5:
            self.expect_all_of(old)
        if self.chance.random() < 0.5:
            old.real.destroy()
            old.destroyed = True
        elif old.raw and not old.kind.startswith("adopted"):
            self.kept["Image" if old.kind in ALL_IMAGES else "Buffer"] += 1
        old.real = old.sets = None
        self.resources.append(self.make(old.born_as))

    def map(self):
        if mapped := [each for each in self.resources if each.born_as.endswith("mapped")]:
            resource = self.chance.choice(mapped)
            try:
                self.compare_and_write(resource, timeout=0)
            except TimeoutError:
                self.open_all_gates()
                self.compare_and_write(resource, timeout=30)

    def compare_and_write(self, resource, timeout):
        with resource.real.map(timeout) as view:
            words, span = np.frombuffer(view, np.uint32), self.span(WORDS)
            self.order.host_access(resource)
            assert words.tolist() == resource.words.tolist(), resource
            words[span] = resource.words[span] = self.noise(span.stop - span.start)

    # Submits

    def begin(self):
        if len(self.recordings) < 8:
            self.recordings.append(Recording(self.any_queue(), self.chance.random() < 0.5))
            self.record(self.recordings[-1])

    def record_more(self):
        if unfinished := [recording for recording in self.recordings if not recording.ended]:
            self.record(self.chance.choice(unfinished))

    def record_and_submit(self):
        self.recordings.append(recording := Recording(self.any_queue()))
        self.record(recording)
        self.submit([recording])

    def submit_some(self):
        if self.recordings:
            queue = self.chance.choice(self.recordings).queue
            fitting = [recording for recording in self.recordings if recording.queue is queue]
            together = self.chance.sample(fitting, self.chance.randint(1, min(3, len(fitting))))
            self.submit(
                together + [r for r in together if r.reusable and self.chance.random() < 0.3]
            )

    def resubmit(self):
        if reusable := [recording for recording in self.recordings if recording.reusable]:
            recording = self.chance.choice(reusable)
            for _ in range(self.chance.randint(1, 3)):
                if recording in self.recordings:
                    self.submit([recording])

    def read_again_and_again(self):
        """The same read, submit after submit, with no write of anything else that is in use."""
        queue, resource = self.any_queue(), self.pick()
        for _ in range(self.chance.randint(2, 3)):
            self.recordings.append(recording := Recording(queue))
            self.download(recording, resource)
            self.submit([recording])

    def submit(self, together):
        queue, commands = together[0].queue, [recording.commands for recording in together]
        stale = [r for r in together if r.reusable and any(each.destroyed for each in r.named)]
        if stale:
            with pytest.raises(timeline.DestroyedObjectError):
                queue.submit(*commands)
            return self.discard(stale[0])
        for recording in together:
            recording.ended = True
            for resource, how in recording.uses:
                if how == "seen" and resource.last_use == "raw" and resource.kind == "undeclared":
                    if not resource.real:
                        return self.discard(recording)
                    self.stage(resource)
        # `wait=` takes away the protection of undeclared uses, and nothing else.
        named = [resource for recording in together for resource in recording.named]
        waits = self.chance.random() < 0.2 and all(each.kind != "undeclared" for each in named)
        options = {"wait": self.gates[queue].at(0)} if waits else {}
        try:
            with self.perhaps_failing():
                self.points.append(queue.submit(*commands, **options))
        except timeline.OutOfMemoryError:
            return None
        for recording in together:
            self.apply(recording)
            if not recording.reusable:
                self.recordings.remove(recording)
        for resource in named * waits:
            resource.note_use("seen")

    def apply(self, recording):
        print(" ", recording.queue.last_point, "reusable" * recording.reusable)
        for effect in recording.effects:
            effect()
        for resource, how in recording.uses:
            resource.note_use(how)

    def perhaps_failing(self):
        """A later call of the driver is reached only after a release, or an acquire."""
        if self.chance.random() > 0.15:
            return nullcontext()
        passes = [None] * self.chance.choice([0, 0, 1, 2])
        return failing(self.device, "vkQueueSubmit2", *passes, NO_HOST_MEMORY)

    def discard(self, recording=None):
        if self.recordings:
            recording = recording or self.chance.choice(self.recordings)
            self.recordings.remove(recording)
            recording.commands.destroy()
            for download in recording.downloads:
                with pytest.raises(timeline.DestroyedObjectError):
                    download.result()

    def stage(self, resource=None):
        staging, resource = self.chance.choice(self.stagings), resource or self.pick()
        part, where = self.place(resource)
        before = self.order.submits()
        if self.chance.random() < 0.5:
            part[...] = self.noise(part.shape)
            self.points.append(staging.upload(resource.real, part, **where))
            self.transferred(resource, part, before, writes=True)
            resource.note_use("transfer")
        else:
            self.expect(download := staging.download(resource.real, part.nbytes, **where), part)
            self.points.append(download.point)
            self.transferred(resource, part, before, writes=False)
            resource.note_use("download")

    def use_undeclared(self, resource=None):
        """Nothing orders two raw uses, but a transfer between them does."""
        resource = resource or self.pick(["undeclared"])
        if resource and resource.last_use == "transfer":
            self.raw_fill(recording := Recording(self.any_queue()), resource)
            self.points.append(recording.queue.submit(recording.commands))
            self.apply(recording)

    # Gates and results

    def hold_a_queue(self):
        queue = self.any_queue()
        if self.gated:
            self.closed[queue] += 1
            queue.submit(wait=self.gates[queue].at(self.closed[queue]))

    def open_a_gate(self, queue=None):
        """First, all work that can overtake what is held does so."""
        queue = queue or self.any_queue()
        for value in range(self.gates[queue].value, self.closed[queue]):
            self.points = [point for point in self.points if not let_run(point)]
            self.gates[queue].signal(value + 1)  # one by one, or old layers lose count

    def open_all_gates(self):
        for queue in self.chance.sample(self.device.queues, len(self.device.queues)):
            self.open_a_gate(queue)

    def check_downloads(self):
        self.open_all_gates()
        while self.expected:
            download, words = self.expected.pop()
            assert np.frombuffer(download.result(30), np.uint32).tolist() == words
        assert all(queue.last_point.wait(30) for queue in self.device.queues)
        while self.expected_arrays:
            array, words = self.expected_arrays.pop()
            assert array.tolist() == words


@contextmanager
def polls_see_no_progress(device, order):
    """A counter reads as the highest value that was waited for, whatever the timing.

    After a wait, layer 1.4.341 forgets that queue's work, but not the work of other queues that
    the work followed. It would report that older work as a hazard, so it is shown those waits too.
    """
    readings = Counter()

    def wait(real, handle, info, timeout):
        if result := real(handle, info, timeout):
            return result
        assert info.semaphoreCount == 1
        semaphore, value = info.pSemaphores[0], info.pValues[0]
        readings[semaphore] = max(readings[semaphore], value)
        for other, implied in order.implied_by(semaphore, value).items():
            also = vk.VkSemaphoreWaitInfo(pSemaphores=[other], pValues=[implied])
            assert real(handle, vk.ffi.addressof(also), 10**10) == 0
        return result

    def read(real, handle, semaphore, value):
        value[0] = readings[semaphore]
        return 0

    with intercepted(device, "vkWaitSemaphores", wait):
        with intercepted(device, "vkGetSemaphoreCounterValue", read):
            yield


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("gated", [True, False], ids=["gated", "ungated"])
@pytest.mark.parametrize("first_seed", range(SEEDS))
@pytest.mark.usefixtures("kept_command_pools")
def test_a_random_program(new_device, messages, scale, first_seed, gated):
    for seed in range(first_seed, scale(1, 5) * SEEDS, SEEDS):
        print("seed", seed)
        device = new_device()
        calls, program = count_calls(device), Program(device, seed, gated)
        with nullcontext() if gated else polls_see_no_progress(device, program.order):
            with program.order.watching(device), program.transitions.watching(device):
                program.run(scale(200, 600))
        program.finish()
        live = live_handles(calls)
        assert {kind: live[kind] for kind in ("Image", "Buffer") if kind in live} == program.kept
        assert program.kept or "Memory" not in live
        destroy_with_children(device)
        assert not {"Image", "Buffer", "Memory"} & set(live_handles(calls))
        messages[:] = [message for message in messages if "For optimal performance" not in message]
        if gated and len(device.queues) > 1:
            messages[:] = [message for message in messages if not between_submits(message)]
        assert not messages
