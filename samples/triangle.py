"""A turning triangle in a resizable window. Esc closes it.

The frame loop keeps two arrays apart:

  swapchain.swapchain_frames  one for each image, as many as the driver likes. Each has the image,
                              its view, and the `render_finished` semaphore that presenting needs.
  swapchain.device_frames     one for each frame in flight, as many as we like. Each has
                              `image_available`, and the `completion_point` of its last submit.
"""

import argparse
import logging
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import glfw
from PIL import Image

import timeline

try:
    import vulkan as vk
except OSError:
    sys.exit("error: no Vulkan loader was found: install libvulkan1 or your GPU's driver")

SHADERS = Path(__file__).parent / "shaders"
BACKGROUND = [0.01, 0.01, 0.02, 1.0]
CHANNELS = {
    vk.VK_FORMAT_B8G8R8A8_SRGB: "BGRX",
    vk.VK_FORMAT_B8G8R8A8_UNORM: "BGRX",
    vk.VK_FORMAT_R8G8B8A8_SRGB: "RGBX",
    vk.VK_FORMAT_R8G8B8A8_UNORM: "RGBX",
}


def main() -> None:
    options = parse_options()
    logging.basicConfig(format="%(name)s: %(message)s")  # validation messages arrive here
    try:
        with ExitStack() as stack:
            run(options, stack)
    except (timeline.TimelineError, glfw.GLFWError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def run(options: argparse.Namespace, stack: ExitStack) -> None:
    """`stack` destroys all that is made here, the last first."""
    window = open_window(options.size, stack)
    instance = stack.enter_context(timeline.Instance(validation=options.validate))
    surface = stack.enter_context(timeline.Surface.from_glfw(instance, window))
    device = stack.enter_context(timeline.Device(surface=surface, gpu=options.device))
    swapchain = timeline.Swapchain(
        device,
        surface,
        options.frames_in_flight,
        present_mode=options.present_mode,
        usage=vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT if options.screenshot else 0,
    )
    stack.enter_context(swapchain)
    triangle = Triangle(device, swapchain.format)
    stack.callback(triangle.destroy)
    if options.trace:
        trace = timeline.trace(device, options.trace)
        stack.callback(lambda: print(trace.summary()))
        stack.enter_context(trace)

    drawn, closing, picture = 0, False, None
    title = FrameRate(window, swapchain)
    while not closing and drawn != options.frames:
        glfw.poll_events()
        closing = bool(glfw.window_should_close(window))
        # Entering waits for the next DeviceFrame's completion point, and acquires an image.
        with swapchain.frame() as frame:
            if frame is None:  # minimised or hidden
                continue
            triangle.draw(frame.commands, frame.swapchain_frame.view, frame.extent, title.seconds)
            drawn += 1
            if options.screenshot and (closing or drawn == options.frames):
                picture = read_back(device, frame, swapchain.format)
        # Leaving has submitted, stored the point in `frame.device_frame`, and presented once
        # `frame.swapchain_frame.render_finished` is signalled.
        title.count_frame()

    print(f"{drawn} frames on {device.gpu_name}: {describe(swapchain)}")
    if options.screenshot:
        if picture is None:
            raise OSError("no screenshot was saved: the window was closed while minimised")
        picture.save(options.screenshot, "PNG")


def describe(swapchain: timeline.Swapchain) -> str:
    images, in_flight = len(swapchain.swapchain_frames), len(swapchain.device_frames)
    return f"{images} swapchain images, {in_flight} frames in flight"


class Triangle:
    """Plain Vulkan. Our objects go into its calls as they are."""

    def __init__(self, device: timeline.Device, image_format: int) -> None:
        self.device = device
        push = vk.VkPushConstantRange(vk.VK_SHADER_STAGE_VERTEX_BIT, 0, 12)
        layout = vk.VkPipelineLayoutCreateInfo(pPushConstantRanges=[push])
        self.layout = vk.vkCreatePipelineLayout(device, layout, None)
        stages = [
            self.load_stage("triangle.vert.spv", vk.VK_SHADER_STAGE_VERTEX_BIT),
            self.load_stage("triangle.frag.spv", vk.VK_SHADER_STAGE_FRAGMENT_BIT),
        ]
        self.pipeline = self.make_pipeline(stages, image_format)
        for stage in stages:
            vk.vkDestroyShaderModule(device, stage.module, None)

    def load_stage(self, name: str, stage: int) -> Any:
        code = (SHADERS / name).read_bytes()
        info = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        module = vk.vkCreateShaderModule(self.device, info, None)
        return vk.VkPipelineShaderStageCreateInfo(stage=stage, module=module, pName="main")

    def make_pipeline(self, stages: list[Any], image_format: int) -> Any:
        # A struct that points to memory needs a name: the binding frees that memory along with it.
        rendering = vk.VkPipelineRenderingCreateInfo(pColorAttachmentFormats=[image_format])
        opaque = vk.VkPipelineColorBlendAttachmentState(colorWriteMask=0xF)
        blend = vk.VkPipelineColorBlendStateCreateInfo(pAttachments=[opaque])
        dynamic = vk.VkPipelineDynamicStateCreateInfo(
            pDynamicStates=[vk.VK_DYNAMIC_STATE_VIEWPORT, vk.VK_DYNAMIC_STATE_SCISSOR]
        )
        info = vk.VkGraphicsPipelineCreateInfo(
            pNext=rendering,
            pStages=stages,
            pVertexInputState=vk.VkPipelineVertexInputStateCreateInfo(),
            pInputAssemblyState=vk.VkPipelineInputAssemblyStateCreateInfo(
                topology=vk.VK_PRIMITIVE_TOPOLOGY_TRIANGLE_LIST
            ),
            pViewportState=vk.VkPipelineViewportStateCreateInfo(viewportCount=1, scissorCount=1),
            pRasterizationState=vk.VkPipelineRasterizationStateCreateInfo(lineWidth=1.0),
            pMultisampleState=vk.VkPipelineMultisampleStateCreateInfo(rasterizationSamples=1),
            pColorBlendState=blend,
            pDynamicState=dynamic,
            layout=self.layout,
        )
        return vk.vkCreateGraphicsPipelines(self.device, None, 1, [info], None)[0]

    def draw(
        self, commands: timeline.CommandBuffer, view: Any, extent: tuple[int, int], angle: float
    ) -> None:
        width, height = extent
        area = vk.VkRect2D(extent=vk.VkExtent2D(width, height))
        attachment = vk.VkRenderingAttachmentInfo(
            imageView=view,
            imageLayout=vk.VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL,
            loadOp=vk.VK_ATTACHMENT_LOAD_OP_CLEAR,
            storeOp=vk.VK_ATTACHMENT_STORE_OP_STORE,
            clearValue=vk.VkClearValue(color=vk.VkClearColorValue(float32=BACKGROUND)),
        )
        rendering = vk.VkRenderingInfo(
            renderArea=area, layerCount=1, pColorAttachments=[attachment]
        )
        push = vk.ffi.new("float[3]", [min(extent) / width, min(extent) / height, angle])
        vk.vkCmdBeginRendering(commands, rendering)
        vk.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_GRAPHICS, self.pipeline)
        vk.vkCmdSetViewport(commands, 0, 1, [vk.VkViewport(0, 0, width, height, 0, 1)])
        vk.vkCmdSetScissor(commands, 0, 1, [area])
        vk.vkCmdPushConstants(commands, self.layout, vk.VK_SHADER_STAGE_VERTEX_BIT, 0, 12, push)
        vk.vkCmdDraw(commands, 3, 1, 0, 0)
        vk.vkCmdEndRendering(commands)

    def destroy(self) -> None:
        def free() -> None:
            vk.vkDestroyPipeline(self.device, self.pipeline, None)
            vk.vkDestroyPipelineLayout(self.device, self.layout, None)

        self.device.defer(self.device.graphics.last_point, free)  # frames are still in flight


def read_back(device: timeline.Device, frame: timeline.Frame, image_format: int) -> Image.Image:
    """Submit the frame with a copy of its image, and wait for the pixels."""
    if image_format not in CHANNELS:
        raise timeline.SetupError("a screenshot needs a window with 8 bits for each colour")
    width, height = frame.extent
    region = vk.VkBufferImageCopy(
        imageSubresource=vk.VkImageSubresourceLayers(vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1),
        imageExtent=vk.VkExtent3D(width, height, 1),
    )
    size = 4 * width * height
    with (
        timeline.Buffer(device, size) as buffer,
        timeline.Staging(device.graphics, size) as staging,
    ):
        frame.transition(timeline.Use.TRANSFER_READ)
        source = frame.swapchain_frame.image, vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL
        vk.vkCmdCopyImageToBuffer(frame.commands, *source, buffer, 1, [region])
        pixels = staging.download(buffer, wait=frame.submit()).result()
    return Image.frombytes("RGB", frame.extent, bytes(pixels), "raw", CHANNELS[image_format])


def open_window(size: tuple[int, int], stack: ExitStack) -> Any:
    glfw.ERROR_REPORTING = "raise"
    try:
        glfw.init()
    except glfw.GLFWError as error:
        raise timeline.SetupError(f"no display: use a desktop, or xvfb-run. {error}") from None
    stack.callback(glfw.terminate)
    glfw.window_hint(glfw.CLIENT_API, glfw.NO_API)
    window = glfw.create_window(*size, "timeline", None, None)

    def on_key(window: Any, key: int, *_: int) -> None:
        if key == glfw.KEY_ESCAPE:
            glfw.set_window_should_close(window, True)

    glfw.set_key_callback(window, on_key)
    return window


class FrameRate:
    """Keeps the frame rate in the window's title."""

    def __init__(self, window: Any, swapchain: timeline.Swapchain) -> None:
        self.window, self.swapchain = window, swapchain
        self.start = time.perf_counter()
        self.shown_at, self.frames = 0.0, 0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start

    def count_frame(self) -> None:
        self.frames += 1
        if (elapsed := self.seconds - self.shown_at) > 0.5:
            title = f"timeline: {self.frames / elapsed:.0f} fps, {describe(self.swapchain)}"
            glfw.set_window_title(self.window, title)
            self.shown_at, self.frames = self.seconds, 0


def parse_options() -> argparse.Namespace:
    def count(text: str) -> int:
        if not text.isdecimal() or int(text) < 1:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
        return int(text)

    def size(text: str) -> tuple[int, ...]:
        sides = text.lower().split("x")
        if len(sides) != 2 or not all(
            side.isdecimal() and 0 < int(side) <= 16384 for side in sides
        ):
            raise argparse.ArgumentTypeError(f"{text!r} is not like 800x600, each up to 16384")
        return tuple(map(int, sides))

    def gpu(text: str) -> int | str:
        return int(text) if text.isdecimal() else text

    parser = argparse.ArgumentParser(description="A turning triangle. Esc closes the window.")
    parser.error = lambda message: parser.exit(2, f"error: {message}\n")  # type: ignore[method-assign]
    add = parser.add_argument
    add("--frames", type=count, metavar="N", help="stop after N frames")
    add("--frames-in-flight", type=count, default=2, metavar="K", help="default: 2")
    add("--present-mode", choices=["fifo", "fifo-relaxed", "mailbox", "immediate"], default="fifo")
    add("--size", type=size, default=(800, 600), metavar="WxH", help="default: 800x600")
    add("--device", type=gpu, metavar="GPU", help="part of its name, or its index")
    add("--validate", action="store_true", help="turn the validation layer on")
    add("--screenshot", metavar="FILE.png", help="save the last frame")
    add("--trace", metavar="FILE", help="write a trace for Perfetto, and print its summary")
    return parser.parse_args()


if __name__ == "__main__":
    main()
