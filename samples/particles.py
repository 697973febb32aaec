"""A galaxy of a hundred thousand particles, behind a planet with rings. Esc closes the window.

In each frame the compute queue moves the particles. The graphics queue draws them, with a depth
buffer, into an image of floats, and a second pass adds a glow and maps that light to the window.

The program declares nothing: each pipeline knows from its SPIR-V what it reads and writes. All
barriers, layouts and waits between the queues follow from that, and so does the moment at which
memory can be freed.
"""

import argparse
import struct
from contextlib import ExitStack
from typing import Any

import galaxy
import program
from animation import Animation, animation_file
from program import spirv, vk
from window import Window, describe, flags

import timeline
from timeline import Buffer, CommandBuffer, ComputePipeline, GraphicsPipeline, Image

LIGHT, DEPTH = vk.VK_FORMAT_R16G16B16A16_SFLOAT, vk.VK_FORMAT_D16_UNORM
FEATURES = ["largePoints"]
RECORDED_FRAMES = 250  # by default, since they are all kept in memory


class Scene:
    """All that does not depend on the window's size. It is freed when it is dropped."""

    def __init__(self, device: timeline.Device, count: int, format: int) -> None:
        self.device, self.count, self.seconds = device, count, 0.0
        particles = galaxy.particles(count)
        self.particles = Buffer(device, particles.nbytes, name="particles")
        self.camera = Buffer(device, galaxy.CAMERA_BYTES, name="camera")
        self.sprite = Image(device, (64, 64), vk.VK_FORMAT_R8G8_UNORM, levels=7, name="sprite")
        commands = device.graphics.begin()
        commands.upload(self.particles, particles)
        commands.upload(self.sprite[0], galaxy.sprite())
        make_mipmaps(commands, self.sprite)
        device.graphics.submit(commands, label="load")

        self.orbits = ComputePipeline(device, spirv("orbits.comp"))
        shaders = [spirv("screen.vert"), spirv("planet.frag")]
        self.planet = GraphicsPipeline(device, shaders, color=LIGHT, depth=DEPTH)
        shaders = [spirv("stars.vert"), spirv("stars.frag")]
        points = translucent_points(particles.itemsize)
        self.stars = GraphicsPipeline(device, shaders, color=LIGHT, depth=DEPTH, **points)
        shaders = [spirv("screen.vert"), spirv("glow.frag")]
        self.glow = GraphicsPipeline(device, shaders, color=format)

    def move(self, seconds: float) -> None:
        """Bring the particles to that time, once the frame that draws them has finished."""
        push = struct.pack("Iff", self.count, seconds, seconds - self.seconds)
        self.seconds = seconds
        groups = min(-(-self.count // self.orbits.local_size[0]), 65535)
        commands = self.device.compute.begin()
        commands.dispatch(self.orbits, groups, self.particles, push=push)
        self.device.compute.submit(commands, label="move")

    def draw(self, commands: CommandBuffer, light: Image, depth: Image, output: Image) -> None:
        # One buffer serves all frames in flight, since the copy is in order with their reads.
        commands.upload(self.camera, galaxy.camera(self.seconds, output.extent))
        with commands.render(light[0], depth, clear=(0, 0, 0, 0)) as draws:
            draws.bind(self.planet, self.camera)
            draws.vkCmdDraw(3, 1, 0, 0)
            first_of_rings = struct.pack("i", galaxy.in_galaxy(self.count))
            draws.bind(self.stars, self.camera, self.sprite, push=first_of_rings)
            draws.vkCmdBindVertexBuffers(0, 1, [self.particles], [0])  # so the frame waits for move
            draws.vkCmdDraw(self.count, 1, 0, 0)

        make_mipmaps(commands, light)  # the glow is made of its blurred levels
        with commands.render(output, clear=(0, 0, 0, 1)) as draws:
            draws.bind(self.glow, light)
            draws.vkCmdDraw(3, 1, 0, 0)


def make_targets(device: timeline.Device, extent: tuple[int, int]) -> tuple[Image, Image]:
    """The light and the depth, which the first pass draws on."""
    usage, levels = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT, max(1, min(extent).bit_length() - 3)
    light = Image(device, extent, LIGHT, usage=usage, levels=levels, name="light")
    usage = vk.VK_IMAGE_USAGE_DEPTH_STENCIL_ATTACHMENT_BIT
    return light, Image(device, extent, DEPTH, usage=usage, name="depth")


def make_mipmaps(commands: CommandBuffer, image: Image) -> None:
    """Each level has a layout of its own, so one can be read while the next is written."""

    def whole(level: int) -> tuple[Any, ...]:
        width, height = (max(1, side >> level) for side in image.extent)
        return (image.aspects, level, 0, 1), [(0, 0, 0), (width, height, 1)]

    source = vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL
    target = vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
    for level in range(1, image.levels):
        region = vk.ffi.new("VkImageBlit*", (*whole(level - 1), *whole(level)))
        commands.vkCmdBlitImage(image, source, image, target, 1, region, vk.VK_FILTER_LINEAR)


def translucent_points(stride: int) -> dict[str, Any]:
    """Where the stars' pipeline differs from the default, in Vulkan's own fields.

    A point has `stride` bytes and begins with three `vec4`s. It tests depth without writing it,
    and blends with premultiplied alpha.
    """
    vec4 = vk.VK_FORMAT_R32G32B32A32_SFLOAT
    blend = {
        "blendEnable": True,
        "srcColorBlendFactor": vk.VK_BLEND_FACTOR_ONE,
        "dstColorBlendFactor": vk.VK_BLEND_FACTOR_ONE_MINUS_SRC_ALPHA,
        "colorWriteMask": 0xF,
    }
    return {
        "pVertexInputState": vk.VkPipelineVertexInputStateCreateInfo(
            pVertexBindingDescriptions=[vk.VkVertexInputBindingDescription(0, stride)],
            pVertexAttributeDescriptions=[
                vk.VkVertexInputAttributeDescription(n, 0, vec4, 16 * n) for n in range(3)
            ],
        ),
        "pInputAssemblyState": vk.VkPipelineInputAssemblyStateCreateInfo(
            topology=vk.VK_PRIMITIVE_TOPOLOGY_POINT_LIST
        ),
        "pDepthStencilState": vk.VkPipelineDepthStencilStateCreateInfo(
            depthTestEnable=True, depthCompareOp=vk.VK_COMPARE_OP_LESS
        ),
        "pColorBlendState": vk.VkPipelineColorBlendStateCreateInfo(pAttachments=[blend]),
    }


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
        scene = Scene(device, options.particles, swapchain.format)
        program.start_trace(device, options.trace, stack)
        while not window.closing and window.frames != last:
            window.handle_events()
            with swapchain.frame() as frame:
                if frame is None:  # minimised or hidden
                    continue
                if frame.rebuilt:  # the old images are freed once the GPU has finished with them
                    light, depth = make_targets(device, frame.extent)
                scene.move(window.frames / Animation.RATE if animation else window.seconds)
                scene.draw(frame.commands, light, depth, frame.image)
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
