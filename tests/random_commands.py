"""Random commands, each recorded for the driver and as its effect on NumPy arrays."""

import itertools

import numpy as np
import vulkan as vk
from happens_before import HappensBefore
from raw_vulkan import scrambled
from sampling import WAYS, Sampling
from transitions import Transitions

from timeline import Buffer, Use

WORDS = 64
SIDE, LEVELS, LAYERS = 8, 3, 3
# The program declares its raw uses of these kinds. It makes no raw use of a "seen" kind.
BUFFERS = ["buffer", "mapped", "adopted buffer"]
IMAGES = ["image", "adopted image"]
ALL_BUFFERS = [*BUFFERS, "seen buffer", "seen mapped", "undeclared"]
ALL_IMAGES = [*IMAGES, "seen image"]
KINDS = [*ALL_BUFFERS, *ALL_IMAGES]
SOURCE, TARGET = Use.TRANSFER_READ.layout, Use.TRANSFER_WRITE.layout
COLOR = vk.VK_IMAGE_ASPECT_COLOR_BIT
NUMBERS = itertools.count()


class Resource:
    """A buffer or an image, and what it holds once all submits so far have run."""

    def __init__(self, kind, real):
        self.number = next(NUMBERS)
        self.born_as = self.kind = kind
        self.real = real  # None once it is dropped
        self.sets = {}  # the descriptor sets that hold an image
        self.destroyed = self.raw = self.used = False
        # Only a "transfer" orders an undeclared "raw" use with a "seen" use, or with another.
        self.last_use = "transfer"
        shapes = [(LAYERS, SIDE >> level, SIDE >> level) for level in range(LEVELS)]
        self.levels = [np.zeros(s, np.uint32) for s in (shapes if kind in ALL_IMAGES else [WORDS])]
        self.words = self.levels[0]

    def __repr__(self):
        return f"<{self.kind} {self.number}>"

    def parts(self):
        """What is ordered as a whole: a buffer, or one level and layer of an image."""
        if self.kind not in ALL_IMAGES:
            return {self: self.words}
        return {(self, i, j): part for i, w in enumerate(self.levels) for j, part in enumerate(w)}

    def note_use(self, how):
        """A download from a buffer that is not raw does not follow the earlier reads."""
        self.used = True
        if how != "download":
            self.last_use = how
        elif self.raw:
            self.last_use = "transfer"


class Recording:
    """A command buffer, and what each submit of it does to the model."""

    def __init__(self, queue, reusable=False):
        self.queue = queue
        self.reusable = reusable
        self.commands = queue.record() if reusable else queue.begin()
        self.ended = False
        self.effects = []
        self.named = []
        self.uses = []  # each resource that it names, and how
        self.downloads = []


class Commands:
    """Each command does nothing if there is no resource that it fits."""

    def __init__(self, device, chance, raw):
        self.device = device
        self.chance = chance
        self.raw = raw
        self.resources = []
        self.order = HappensBefore()
        self.transitions = Transitions()
        self.sampling = Sampling(device, self.transitions)
        self.expected = []  # downloads, each with its words
        self.expected_arrays = []  # the same for the arrays of downloads that were dropped

    def expect(self, download, words):
        self.expected.append((download, words.ravel().tolist()))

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
        if resource.kind not in ALL_IMAGES:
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

    # Transfers, and commands that are declared or raw

    def record(self, recording):
        commands = [
            self.upload, self.upload, self.download, self.download, self.download, self.fill,
            self.copy, self.dispatch, self.clear, self.copy_with_image, self.only_declare,
            self.raw_between_transfers, self.seen_fill, self.seen_update, self.seen_copy,
            self.seen_copy, self.seen_clear, self.seen_copy_with_image, self.seen_copy_with_image,
            self.seen_image_copy, self.seen_blit, self.sample, self.sample, self.sample,
        ]  # fmt: skip
        wanted = len(recording.named) + self.chance.choice([1, 1, 2, 4])
        while len(recording.named) < wanted:
            self.chance.choice(commands)(recording)

    def note(self, recording, effect, *resources, how="seen"):
        def checked_effect():
            before = {key: part.copy() for each in resources for key, part in each.parts().items()}
            effect()
            print("  ", command, *resources)
            for resource in resources:
                for key, part in resource.parts().items():
                    changed = not np.array_equal(before[key], part)
                    if changed or resource.kind not in ALL_IMAGES:
                        self.order.access(key, changed)

        command = effect.__qualname__.split(".")[1]
        recording.effects.append(checked_effect)
        recording.named += resources
        recording.uses += [(resource, how) for resource in resources]

    def upload(self, recording, resource=None):
        resource = resource or self.pick()
        part, where = self.place(resource, whole_rows=not self.has_shaders(recording.queue))
        data = self.noise(part.shape)
        recording.commands.upload(resource.real, data, **where)
        self.note(recording, lambda: np.copyto(part, data), resource, how="transfer")

    def download(self, recording, resource=None):
        if recording.reusable:
            return self.upload(recording, resource)
        resource = resource or self.pick()
        part, where = self.place(resource, whole_rows=not self.has_shaders(recording.queue))
        if self.chance.random() < 0.3:
            return self.drop_download(recording, resource, part, where)
        download = recording.commands.download(resource.real, part.nbytes, **where)
        recording.downloads.append(download)
        self.note(recording, lambda: self.expect(download, part), resource, how="download")

    def drop_download(self, recording, resource, part, where):
        def effect():
            self.expected_arrays.append((into, part.tolist()))

        recording.commands.download(resource.real, into=(into := self.noise(part.shape)), **where)
        self.note(recording, effect, resource, how="download")

    def fill(self, recording):
        if resource := self.pick(BUFFERS):
            recording.commands.use(resource.real, Use.TRANSFER_WRITE)
            self.raw_fill(recording, resource)

    def raw_fill(self, recording, resource):
        (part, where), word = self.place(resource), self.chance.getrandbits(32)
        vk.vkCmdFillBuffer(recording.commands, resource.real, where["offset"], part.nbytes, word)
        resource.raw = True
        how = "raw" if resource.kind == "undeclared" else "seen"
        self.note(recording, lambda: part.fill(word), resource, how=how)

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
            resource.raw = True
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
            partly = resource.kind in IMAGES and self.chance.random() < 0.7
            *_, part = self.subresources() if partly else [None]
            recording.commands.use(resource.real, self.chance.choice(uses), subresources=part)
            recording.named.append(resource)
            recording.uses.append((resource, "seen"))

    def raw_between_transfers(self, recording):
        if resource := self.pick(["undeclared"]):
            self.chance.choice([self.upload, self.download])(recording, resource)
            self.raw_fill(recording, resource)
            self.chance.choice([self.upload, self.download])(recording, resource)

    # Commands that the library sees, with nothing declared

    def whole_or_span(self):
        """A first use that overwrites everything gets no zeros."""
        return self.chance.choice([slice(0, WORDS), self.span(WORDS), self.span(WORDS)])

    def layouts(self):
        general = vk.VK_IMAGE_LAYOUT_GENERAL
        return (general, general) if self.chance.random() < 0.25 else (SOURCE, TARGET)

    def side_to_copy(self, recording, level):
        partial = self.has_shaders(recording.queue) and self.chance.random() < 0.4
        return self.chance.randint(1, SIDE >> level) if partial else SIDE >> level

    def seen_fill(self, recording):
        if buffer := self.pick(ALL_BUFFERS):
            span, word = self.whole_or_span(), self.chance.getrandbits(32)
            part = buffer.words[span]
            recording.commands.vkCmdFillBuffer(buffer.real, 4 * span.start, part.nbytes, word)
            self.note(recording, lambda: part.fill(word), buffer)

    def seen_update(self, recording):
        if buffer := self.pick(ALL_BUFFERS):
            part = buffer.words[span := self.whole_or_span()]
            data = self.noise(part.shape)
            recording.commands.vkCmdUpdateBuffer(buffer.real, 4 * span.start, data.nbytes, data)
            self.note(recording, lambda: np.copyto(part, data), buffer)

    def seen_copy(self, recording):
        source, target = self.pick(ALL_BUFFERS), self.pick(ALL_BUFFERS)
        if not source:
            return
        read = written = self.whole_or_span()
        if source is target:
            read, written = self.chance.sample([slice(0, WORDS // 2), slice(WORDS // 2, WORDS)], 2)
        old, new = source.words[read], target.words[written]
        region = vk.VkBufferCopy(4 * read.start, 4 * written.start, old.nbytes)
        recording.commands.vkCmdCopyBuffer(source.real, target.real, 1, [region])
        self.note(recording, lambda: np.copyto(new, old), source, target)

    def seen_clear(self, recording):
        if (image := self.pick(ALL_IMAGES)) and self.has_shaders(recording.queue):
            (levels, layers, part), word = self.subresources(), self.chance.getrandbits(32)
            colour = vk.VkClearColorValue(uint32=[word] * 4)
            recording.commands.vkCmdClearColorImage(
                image.real, self.layouts()[1], colour, 1, [part]
            )
            self.note(
                recording, lambda: [w[layers].fill(word) for w in image.levels[levels]], image
            )

    def seen_copy_with_image(self, recording):
        image, buffer = self.pick(ALL_IMAGES), self.pick(ALL_BUFFERS)
        if not (image and buffer):
            return
        level, layer = self.chance.randrange(LEVELS), self.chance.randrange(LAYERS)
        side, (source, target) = self.side_to_copy(recording, level), self.layouts()
        texels = image.levels[level][layer, :side, :side]
        words = buffer.words[: side * side].reshape(side, side)
        part = [COLOR, level, layer, 1]
        region = vk.VkBufferImageCopy(0, 0, 0, part, [0, 0, 0], [side, side, 1])
        if self.chance.random() < 0.5:
            recording.commands.vkCmdCopyBufferToImage(buffer.real, image.real, target, 1, [region])
            self.note(recording, lambda: np.copyto(texels, words), image, buffer)
        else:
            recording.commands.vkCmdCopyImageToBuffer(image.real, source, buffer.real, 1, [region])
            self.note(recording, lambda: np.copyto(words, texels), image, buffer)

    def two_parts(self):
        """The images may be the same, but the layers differ. The source's level is no larger."""
        levels = sorted(self.chance.choices(range(LEVELS), k=2), reverse=True)
        layers = self.chance.sample(range(LAYERS), 2)
        return self.pick(ALL_IMAGES), self.pick(ALL_IMAGES), levels, layers

    def seen_image_copy(self, recording):
        source, target, (level, _), layers = self.two_parts()
        if not source:
            return
        side, layouts = self.side_to_copy(recording, level), self.layouts()
        read, written = ([COLOR, level, layer, 1] for layer in layers)
        region = vk.VkImageCopy(read, [0, 0, 0], written, [0, 0, 0], [side, side, 1])
        ends = source.real, layouts[0], target.real, layouts[1]
        recording.commands.vkCmdCopyImage(*ends, 1, [region])
        old = source.levels[level][layers[0], :side, :side]
        new = target.levels[level][layers[1], :side, :side]
        self.note(recording, lambda: np.copyto(new, old), source, target)

    def seen_blit(self, recording):
        source, target, levels, layers = self.two_parts()
        if not source or recording.queue is not self.device.graphics:
            return
        old, new = source.levels[levels[0]][layers[0]], target.levels[levels[1]][layers[1]]
        read, written = ([COLOR, *each, 1] for each in zip(levels, layers, strict=True))
        boxes = [[[0, 0, 0], [*texels.shape, 1]] for texels in (old, new)]
        region, layouts = vk.VkImageBlit(read, boxes[0], written, boxes[1]), self.layouts()
        ends = source.real, layouts[0], target.real, layouts[1]
        recording.commands.vkCmdBlitImage(*ends, 1, [region], vk.VK_FILTER_NEAREST)
        k = len(new) // len(old)
        self.note(recording, lambda: np.copyto(new, old.repeat(k, 0).repeat(k, 1)), source, target)

    def sample(self, recording):
        """Whole reads in one layout have no summary, and are planned one by one. So one image is
        read several times in a row, by other stages and through other binds."""
        if (image := self.pick(ALL_IMAGES)) and self.has_shaders(recording.queue):
            draws = recording.queue is self.device.graphics
            ways = [way for way in WAYS if draws or way[0] == "comp"]
            for way in self.chance.choices(ways, k=self.chance.randint(1, 3)):
                self.sample_once(recording, image, way)

    def sample_once(self, recording, image, way):
        """The barrier between two writes of one buffer would hide a fault, so most go elsewhere."""
        buffer, word = self.chance.random() < 0.4 and self.pick(ALL_BUFFERS), self.span(WORDS).start
        target = buffer.real if buffer else Buffer(self.device, 4 * WORDS)
        self.sampling.record(recording.commands, way, image.real, image.sets, target, word)

        def effect():
            self.order.access((image, 0, 0), False)
            if buffer:
                buffer.words[word] = image.words[0, 0, 0]

        self.note(recording, effect, *filter(None, (image, buffer)))
