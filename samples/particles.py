"""A galaxy of a hundred thousand particles, behind a planet with rings. Esc closes the window.

In each frame the compute queue moves the particles. The graphics queue draws them, with a depth
buffer, into an image of floats, and a second pass adds a glow and maps that light to the window.

The program declares what each command does with each buffer and image. All barriers, layouts and
waits between the queues follow from that, and so does the moment at which memory can be freed.
"""

import argparse
import struct
from contextlib import ExitStack

import galaxy
import program
from animation import Animation, animation_file
from boilerplate import (
    STORAGE,
    TEXTURE,
    UNIFORM,
    ComputePipeline,
    DescriptorSet,
    GraphicsPipeline,
    blit_from_level_above,
    rendering,
)
from program import vk
from window import Window, describe, flags

import timeline
from timeline import Buffer, CommandBuffer, Image, Use

LIGHT, DEPTH = vk.VK_FORMAT_R16G16B16A16_SFLOAT, vk.VK_FORMAT_D16_UNORM
FEATURES = ["largePoints"]
RECORDED_FRAMES = 250  # by default, since they are all kept in memory


def make_mipmaps(commands: CommandBuffer, image: Image) -> None:
    """Each level has a layout of its own, so one can be read while the next is written."""
    for level in range(1, image.levels):
        commands.use(image, Use.TRANSFER_READ, subresources=image.part(level - 1))
        commands.use(image, Use.TRANSFER_WRITE, subresources=image.part(level), discard=True)
        blit_from_level_above(commands, image, level)


class Scene:
    """All that does not depend on the window's size. It lasts until `stack` is closed."""

    def __init__(self, device: timeline.Device, count: int, format: int, stack: ExitStack) -> None:
        self.device, self.count, self.seconds = device, count, 0.0
        particles, sprite = galaxy.particles(count), galaxy.sprite()
        self.particles = Buffer(device, particles.nbytes, name="particles")
        self.camera = Buffer(device, galaxy.CAMERA_BYTES, name="camera")
        self.sprite = Image(device, (64, 64), vk.VK_FORMAT_R8G8_UNORM, levels=7, name="sprite")
        for resource in (self.particles, self.camera, self.sprite):
            stack.enter_context(resource)

        commands = device.graphics.begin()
        commands.upload(self.particles, particles)
        commands.upload(self.sprite, sprite)
        make_mipmaps(commands, self.sprite)
        device.graphics.submit(commands, label="load")

        self.orbits = ComputePipeline(device, "orbits.comp", [STORAGE])
        shaders = "screen.vert", "planet.frag"
        self.planet = GraphicsPipeline(device, shaders, [UNIFORM], LIGHT, DEPTH)
        shaders, stride = ("stars.vert", "stars.frag"), particles.itemsize
        self.stars = GraphicsPipeline(device, shaders, [UNIFORM, TEXTURE], LIGHT, DEPTH, stride)
        self.glow = GraphicsPipeline(device, ("screen.vert", "glow.frag"), [TEXTURE], format)
        for pipeline in (self.orbits, self.planet, self.stars, self.glow):
            stack.callback(pipeline.destroy)
        self.orbits_set = self.orbits.make_set(self.particles)
        self.planet_set = self.planet.make_set(self.camera)
        self.stars_set = self.stars.make_set(self.camera, self.sprite)

    def move(self, seconds: float) -> None:
        """Bring the particles to that time."""
        step, self.seconds = seconds - self.seconds, seconds
        commands = self.device.compute.begin()
        commands.use(self.particles, Use.COMPUTE_WRITE)  # so it waits for the frame that drew them
        self.orbits.bind(commands, self.orbits_set, struct.pack("Iff", self.count, seconds, step))
        commands.vkCmdDispatch(min(-(-self.count // 256), 65535), 1, 1)
        self.device.compute.submit(commands, label="move")

    def draw(self, commands: CommandBuffer, targets: "Targets", output: Image) -> None:
        # One buffer serves all frames in flight, since the copy is in order with their reads.
        commands.upload(self.camera, galaxy.camera(self.seconds, output.extent))
        commands.use([self.camera, self.sprite], Use.GRAPHICS_READ)
        commands.use(self.particles, Use.VERTEX_READ)  # so it waits for the compute queue
        attachments = [(targets.light, Use.COLOR_ATTACHMENT), (targets.depth, Use.DEPTH_ATTACHMENT)]
        commands.use(attachments, discard=True)
        with rendering(commands, targets.light, targets.depth):
            self.planet.bind(commands, self.planet_set)
            commands.vkCmdDraw(3, 1, 0, 0)
            first_of_rings = struct.pack("i", galaxy.in_galaxy(self.count))
            self.stars.bind(commands, self.stars_set, first_of_rings)
            commands.vkCmdBindVertexBuffers(0, 1, [self.particles], [0])
            commands.vkCmdDraw(self.count, 1, 0, 0)

        make_mipmaps(commands, targets.light)  # the glow is made of its blurred levels
        commands.use(targets.light, Use.GRAPHICS_READ)
        commands.use(output, Use.COLOR_ATTACHMENT, discard=True)
        with rendering(commands, output):
            self.glow.bind(commands, targets.glow_set)
            commands.vkCmdDraw(3, 1, 0, 0)


class Targets:
    """What the first pass draws on. It has the window's size."""

    def __init__(self, scene: Scene, extent: tuple[int, int]) -> None:
        device, levels = scene.device, max(1, min(extent).bit_length() - 3)
        usage = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT
        self.light = Image(device, extent, LIGHT, usage=usage, levels=levels, name="light")
        usage = vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT
        self.depth = Image(device, extent, DEPTH, usage=usage, name="depth")
        self.glow_set = DescriptorSet(scene.glow, self.light)

    def destroy(self) -> None:
        self.glow_set.destroy()
        self.light.destroy()
        self.depth.destroy()


def record(frame: timeline.Frame, animation: Animation) -> None:
    """The pixels are collected once the frame has finished, so the loop never stalls for them."""
    pixels = frame.commands.download(frame.image)
    frame.defer(lambda: animation.add(pixels.result(), frame.extent, frame.image.format))


def run(options: argparse.Namespace, stack: ExitStack) -> None:
    window = Window(options.size, stack)
    instance = stack.enter_context(timeline.Instance(validation=options.validate))
    surface = stack.enter_context(timeline.Surface.from_glfw(instance, window.handle))
    device = timeline.Device(surface=surface, gpu=options.device, features=FEATURES)
    stack.enter_context(device)
    animation = Animation() if options.record else None
    last = options.frames or (RECORDED_FRAMES if animation else None)

    with timeline.Swapchain(
        device,
        surface,
        options.frames_in_flight,
        present_mode=options.present_mode,
        usage=vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT if animation else 0,
    ) as swapchain:
        scene = Scene(device, options.particles, swapchain.format, stack)
        program.start_trace(device, options.trace, stack)
        while not window.closing and window.frames != last:
            window.handle_events()
            with swapchain.frame() as frame:
                if frame is None:  # minimised or hidden
                    continue
                if frame.rebuilt:
                    targets = Targets(scene, frame.extent)
                    swapchain.defer(targets.destroy)
                scene.move(window.frames / Animation.RATE if animation else window.seconds)
                scene.draw(frame.commands, targets, frame.image)
                if animation:
                    record(frame, animation)
            window.count_frame(swapchain)
        print(f"{window.frames} frames on {device.gpu_name}: {describe(swapchain)}")

    if animation:  # the end of the swapchain has brought in the last frames
        animation.save(options.record)


if __name__ == "__main__":
    parser = flags("A galaxy of particles, behind a planet with rings.")
    add = parser.add_argument
    add("--particles", type=program.count, default=100_000, metavar="N", help="default: 100000")
    about = f"save every frame as .gif, .png or .webp; stops after {RECORDED_FRAMES} by default"
    add("--record", type=animation_file, metavar="FILE", help=about)
    program.main(run, parser)
