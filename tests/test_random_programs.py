"""Random programs that pass no point by hand give what NumPy gives, doing them in submit order.

Each program runs twice. With gates, which stand for slow work, a queue is held back while the
others run on, so a missing wait gives wrong data. Without them, the validation layer judges the
barriers and the waits. It forgets the work that it has seen finish, so polls are kept from it.

Each seed picks its own kinds of resource, since the strong ordering of one kind would hide the gaps
of another.
"""

import random
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import vulkan as vk
from helpers import (
    NO_HOST_MEMORY,
    count_calls,
    destroy_with_children,
    failing,
    intercepted,
    live_handles,
)
from raw_vulkan import TRANSFERS, Raw, let_run, scrambled

import timeline
from timeline import Buffer, Image, Use

WORDS = 64
SIDE, LEVELS, LAYERS = 8, 3, 3
FORMAT = vk.VK_FORMAT_R32_UINT
BUFFERS = ["buffer", "mapped", "adopted buffer"]
IMAGES = ["image", "adopted image"]
KINDS = [*BUFFERS, *IMAGES, "undeclared"]
SOURCE, TARGET = Use.TRANSFER_READ.layout, Use.TRANSFER_WRITE.layout


class Resource:
    """A buffer or an image, and what it holds once all submits so far have run."""

    def __init__(self, kind, real):
        self.kind = kind
        self.real = real  # None once it is dropped
        self.destroyed = False
        self.raw_use_was_last = False
        shapes = [(LAYERS, SIDE >> level, SIDE >> level) for level in range(LEVELS)]
        self.levels = [np.zeros(s, np.uint32) for s in (shapes if kind in IMAGES else [WORDS])]
        self.words = self.levels[0]


class Recording:
    """A command buffer, and what each submit of it does to the model."""

    def __init__(self, queue, reusable=False):
        self.queue = queue
        self.reusable = reusable
        self.commands = queue.record() if reusable else queue.begin()
        self.ended = False
        self.effects = []
        self.named = []
        self.downloads = []


class Program:
    def __init__(self, device, seed, gated):
        self.device = device
        self.gated = gated
        self.chance = chance = random.Random(seed)
        self.gates = {queue: timeline.TimelineSemaphore(device) for queue in device.queues}
        self.closed = dict.fromkeys(device.queues, 0)  # the highest value that each queue awaits
        self.raw = Raw(device, self.gates[device.graphics])
        self.stagings = [timeline.Staging(queue, 1024) for queue in device.queues]
        self.recordings = []
        self.points = []  # that have not been seen to be reached
        self.expected = []  # downloads, each with its words
        self.kinds = [KINDS[seed % len(KINDS)], *chance.sample(KINDS, chance.randrange(3))]
        self.resources = [self.make(kind) for kind in (self.kinds * 3)[:4]]

    def run(self, steps):
        weights = {
            self.record_and_submit: 10, self.record_more: 8, self.submit_some: 5, self.begin: 3,
            self.stage: 4, self.hold_a_queue: 4, self.open_a_gate: 1, self.map: 2,
            self.use_undeclared: 4, self.replace: 1, self.discard: 0.5, self.check_downloads: 0.3,
        }  # fmt: skip
        for step in self.chance.choices(list(weights), list(weights.values()), k=steps):
            step()
        for resource in self.resources:
            for level, words in enumerate(resource.levels):
                self.expect(self.stagings[-1].download(resource.real, level=level), words)
        self.check_downloads()

    def finish(self):
        self.open_all_gates()
        for each in [*(r.commands for r in self.recordings), *(r.real for r in self.resources)]:
            each.destroy()
        for child in self.device._logical.children():  # raw buffers stay when they are dropped
            if child.raw and child.kind == "BUFFER":
                child.destroy()
        self.device.wait_idle()
        for staging in self.stagings:
            staging.destroy()
        self.device.wait_idle()

    # Choices

    def pick(self, kinds=KINDS):
        fitting = [resource for resource in self.resources if resource.kind in kinds]
        return self.chance.choice(fitting) if fitting else None

    def any_queue(self):
        return self.chance.choice(self.device.queues)

    def has_shaders(self, queue):
        return queue in (self.device.graphics, self.device.compute)

    def span(self, length):
        start = self.chance.randrange(length)
        return slice(start, self.chance.randint(start + 1, length))

    def noise(self, shape):
        return np.random.default_rng(self.chance.getrandbits(32)).integers(0, 2**32, shape, "u4")

    def place(self, resource, whole_rows=False):
        """A part of the model, and the arguments that name it in a transfer."""
        if resource.kind not in IMAGES:
            span = self.span(WORDS)
            return resource.words[span], {"offset": 4 * span.start}
        level, layer = self.chance.randrange(LEVELS), self.chance.choice([None, *range(LAYERS)])
        part = resource.levels[level][slice(None) if layer is None else layer]
        if whole_rows or self.chance.random() < 0.5:
            return part, {"level": level, "layer": layer}
        x, y = self.span(SIDE >> level), self.span(SIDE >> level)
        box = {"offset": (x.start, y.start), "extent": (x.stop - x.start, y.stop - y.start)}
        return part[..., y, x], {"level": level, "layer": layer, **box}

    def subresources(self):
        levels, layers = self.span(LEVELS), self.span(LAYERS)
        counts = levels.start, levels.stop - levels.start, layers.start, layers.stop - layers.start
        return levels, layers, vk.VkImageSubresourceRange(vk.VK_IMAGE_ASPECT_COLOR_BIT, *counts)

    # Resources

    def make(self, kind):
        device, shape = self.device, {"levels": LEVELS, "layers": LAYERS}
        if kind == "image":
            real = Image(device, (SIDE, SIDE), FORMAT, **shape)
        elif kind == "adopted image":
            usage = TRANSFERS | vk.VK_IMAGE_USAGE_SAMPLED_BIT
            handle = self.raw.image((SIDE, SIDE), FORMAT, usage, **shape)
            real = Image.adopt(device, handle, (SIDE, SIDE), FORMAT, usage=usage, **shape)
        elif kind == "adopted buffer":
            handle = self.raw.buffer(4 * WORDS, TRANSFERS | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
            real = Buffer.adopt(device, handle, 4 * WORDS)
        else:
            real = Buffer(device, 4 * WORDS, mapped=kind == "mapped")
        resource, queue = Resource(kind, real), self.any_queue()
        commands = queue.begin()
        for level, words in enumerate(resource.levels):
            words[:] = self.noise(words.shape)
            commands.upload(real, words, level=level)
        self.points.append(queue.submit(commands))
        return resource

    def replace(self):
        """The old one may still be in use, and named by command buffers."""
        old = self.pick()
        self.resources.remove(old)
        if old.kind == "undeclared" or self.chance.random() < 0.5:
            old.real.destroy()
            old.destroyed = True
        old.real = None
        self.resources.append(self.make(old.kind))

    def map(self):
        if resource := self.pick(["mapped"]):
            try:
                self.compare_and_write(resource, timeout=0)
            except TimeoutError:
                self.open_all_gates()
                self.compare_and_write(resource, timeout=30)

    def compare_and_write(self, resource, timeout):
        with resource.real.map(timeout) as view:
            words, span = np.frombuffer(view, np.uint32), self.span(WORDS)
            assert words.tolist() == resource.words.tolist()
            words[span] = resource.words[span] = self.noise(span.stop - span.start)

    # Commands. Each does nothing if there is no resource that it fits.

    def record(self, recording):
        commands = [
            self.upload, self.upload, self.download, self.download, self.download, self.fill,
            self.copy, self.dispatch, self.clear, self.copy_with_image, self.only_declare,
            self.raw_between_transfers,
        ]  # fmt: skip
        wanted = len(recording.named) + self.chance.choice([1, 1, 2, 4])
        while len(recording.named) < wanted:
            self.chance.choice(commands)(recording)

    def note(self, recording, effect, *resources):
        recording.effects.append(effect)
        recording.named += resources

    def upload(self, recording, resource=None):
        resource = resource or self.pick()
        part, where = self.place(resource, whole_rows=not self.has_shaders(recording.queue))
        data = self.noise(part.shape)
        recording.commands.upload(resource.real, data, **where)
        self.note(recording, lambda: np.copyto(part, data), resource)

    def download(self, recording, resource=None):
        if recording.reusable:
            return self.upload(recording, resource)
        resource = resource or self.pick()
        part, where = self.place(resource, whole_rows=not self.has_shaders(recording.queue))
        download = recording.commands.download(resource.real, part.nbytes, **where)
        recording.downloads.append(download)
        self.note(recording, lambda: self.expect(download, part), resource)

    def fill(self, recording):
        if resource := self.pick(BUFFERS):
            recording.commands.use(resource.real, Use.TRANSFER_WRITE)
            self.raw_fill(recording, resource)

    def raw_fill(self, recording, resource):
        (part, where), word = self.place(resource), self.chance.getrandbits(32)
        vk.vkCmdFillBuffer(recording.commands, resource.real, where["offset"], part.nbytes, word)
        self.note(recording, lambda: part.fill(word), resource)

    def copy(self, recording):
        source, target = self.pick(BUFFERS), self.pick(BUFFERS)
        if source is not target:
            uses = {source.real: Use.TRANSFER_READ, target.real: Use.TRANSFER_WRITE}
            recording.commands.use(uses.items())
            whole = vk.VkBufferCopy(0, 0, 4 * WORDS)
            recording.commands.vkCmdCopyBuffer(source.real, target.real, 1, [whole])
            self.note(recording, lambda: np.copyto(target.words, source.words), source, target)

    def dispatch(self, recording):
        if (resource := self.pick(BUFFERS)) and self.has_shaders(recording.queue):
            recording.commands.use(resource.real, Use.COMPUTE_WRITE)
            self.raw.scramble(recording.commands, resource.real)
            self.note(
                recording, lambda: np.copyto(resource.words, scrambled(resource.words)), resource
            )

    def clear(self, recording):
        if (image := self.pick(IMAGES)) and self.has_shaders(recording.queue):
            (levels, layers, part), word = self.subresources(), self.chance.getrandbits(32)
            discard = self.chance.random() < 0.5
            commands, colour = recording.commands, vk.VkClearColorValue(uint32=[word] * 4)
            commands.use(image.real, Use.TRANSFER_WRITE, discard=discard, subresources=part)
            commands.vkCmdClearColorImage(image.real, TARGET, colour, 1, [part])
            self.note(
                recording, lambda: [w[layers].fill(word) for w in image.levels[levels]], image
            )

    def copy_with_image(self, recording):
        image, buffer = self.pick(IMAGES), self.pick(BUFFERS)
        if not (image and buffer):
            return
        level, layer = self.chance.randrange(LEVELS), self.chance.randrange(LAYERS)
        commands, part, side = recording.commands, image.real.part(level, layer), SIDE >> level
        texels, words = image.levels[level][layer], buffer.words[: side * side].reshape(side, side)
        region = vk.VkBufferImageCopy(0, 0, 0, [1, level, layer, 1], [0, 0, 0], [side, side, 1])
        if self.chance.random() < 0.5:
            commands.use(buffer.real, Use.TRANSFER_READ)
            commands.use(image.real, Use.TRANSFER_WRITE, subresources=part)
            commands.vkCmdCopyBufferToImage(buffer.real, image.real, TARGET, 1, [region])
            self.note(recording, lambda: np.copyto(texels, words), image, buffer)
        else:
            commands.use(image.real, Use.TRANSFER_READ, subresources=part)
            commands.use(buffer.real, Use.TRANSFER_WRITE)
            commands.vkCmdCopyImageToBuffer(image.real, SOURCE, buffer.real, 1, [region])
            self.note(recording, lambda: np.copyto(words, texels), image, buffer)

    def only_declare(self, recording):
        """It changes layouts and histories, and no data."""
        if resource := self.pick(BUFFERS + IMAGES):
            uses = [Use.ANY, Use.TRANSFER_READ, Use.TRANSFER_WRITE]
            uses += [Use.COMPUTE_READ] * self.has_shaders(recording.queue)
            uses += [Use.GRAPHICS_READ] * (recording.queue is self.device.graphics)
            *_, part = self.subresources() if resource.kind in IMAGES else [None]
            recording.commands.use(resource.real, self.chance.choice(uses), subresources=part)
            self.note(recording, lambda: None, resource)

    def raw_between_transfers(self, recording):
        if resource := self.pick(["undeclared"]):
            self.chance.choice([self.upload, self.download])(recording, resource)
            self.raw_fill(recording, resource)
            self.chance.choice([self.upload, self.download])(recording, resource)

    # Submits

    def begin(self):
        if len(self.recordings) < 8:
            self.recordings.append(Recording(self.any_queue(), self.chance.random() < 0.3))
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

    def submit(self, together):
        queue, commands = together[0].queue, [recording.commands for recording in together]
        stale = [r for r in together if r.reusable and any(each.destroyed for each in r.named)]
        if stale:
            with pytest.raises(timeline.DestroyedObjectError):
                queue.submit(*commands)
            return self.discard(stale[0])
        for recording in together:
            recording.ended = True
        try:
            with self.perhaps_failing():
                self.points.append(queue.submit(*commands))
        except timeline.OutOfMemoryError:
            return None
        for recording in together:
            self.apply(recording)
            if not recording.reusable:
                self.recordings.remove(recording)

    def apply(self, recording):
        for effect in recording.effects:
            effect()
        for resource in recording.named:
            resource.raw_use_was_last = False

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

    def stage(self):
        staging, resource = self.chance.choice(self.stagings), self.pick()
        part, where = self.place(resource)
        if self.chance.random() < 0.5:
            part[...] = self.noise(part.shape)
            self.points.append(staging.upload(resource.real, part, **where))
        else:
            self.expect(download := staging.download(resource.real, part.nbytes, **where), part)
            self.points.append(download.point)
        resource.raw_use_was_last = False

    def use_undeclared(self):
        """Nothing orders two raw uses, but a transfer between them does."""
        if (resource := self.pick(["undeclared"])) and not resource.raw_use_was_last:
            self.raw_fill(recording := Recording(self.any_queue()), resource)
            self.points.append(recording.queue.submit(recording.commands))
            self.apply(recording)
            resource.raw_use_was_last = True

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

    def expect(self, download, words):
        self.expected.append((download, words.ravel().tolist()))

    def check_downloads(self):
        self.open_all_gates()
        while self.expected:
            download, words = self.expected.pop()
            assert np.frombuffer(download.result(30), np.uint32).tolist() == words


@contextmanager
def polls_see_no_progress(device):
    """A counter is read from the driver only after a wait. Otherwise it stays where it was."""
    waited, readings = False, {}

    def wait(real, *arguments):
        nonlocal waited
        waited = True
        return real(*arguments)

    def read(real, handle, semaphore, value):
        nonlocal waited
        value[0] = readings.get(semaphore, 0)
        result = real(handle, semaphore, value) if waited else 0
        readings[semaphore], waited = value[0], False
        return result

    with intercepted(device, "vkWaitSemaphores", wait):
        with intercepted(device, "vkGetSemaphoreCounterValue", read):
            yield


def between_submits(message):
    """Layer 1.4.341 loses earlier waits when one signal lets submits on several queues go."""
    return message.startswith("SYNC-HAZARD") and "submitted on" in message


@pytest.mark.parametrize("gated", [True, False], ids=["gated", "ungated"])
@pytest.mark.parametrize("first_seed", range(2 * len(KINDS)))
def test_a_random_program(new_device, messages, scale, first_seed, gated):
    for seed in range(first_seed, scale(1, 5) * 2 * len(KINDS), 2 * len(KINDS)):
        print("seed", seed)
        device = new_device()
        calls, program = count_calls(device), Program(device, seed, gated)
        with nullcontext() if gated else polls_see_no_progress(device):
            program.run(scale(200, 600))
        program.finish()
        assert not {"Image", "Buffer", "Memory"} & set(live_handles(calls))
        destroy_with_children(device)
        if gated and len(device.queues) > 1:
            messages[:] = [message for message in messages if not between_submits(message)]
        assert not messages
