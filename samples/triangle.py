"""A turning triangle in a resizable window. Esc closes it.

The frame loop keeps two arrays apart:

  swapchain.swapchain_frames  one for each image, as many as the driver likes. Each has the image,
                              its view, and the `render_finished` semaphore that presenting needs.
  swapchain.device_frames     one for each frame in flight, as many as we like. Each has
                              `image_available`, and the `completion_point` of its last submit.
"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import program
from program import vk
from window import Window, describe, flags, picture

import timeline

BACKGROUND = [0.01, 0.01, 0.02, 1.0]


def run(options: argparse.Namespace, stack: ExitStack) -> None:
    """`stack` destroys all that is made here, the last first."""
    window = Window(options.size, stack)
    instance = stack.enter_context(timeline.Instance(validation=options.validate))
    surface = stack.enter_context(timeline.Surface.from_glfw(instance, window.handle))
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
    program.start_trace(device, options.trace, stack)

    screenshot = None
    while not window.closing and window.frames != options.frames:
        window.handle_events()
        # Entering waits for the next DeviceFrame's completion point, and acquires an image.
        with swapchain.frame() as frame:
            if frame is None:  # minimised or hidden
                continue
            triangle.draw(frame.commands, frame.swapchain_frame.view, frame.extent, window.seconds)
            window.count_frame(swapchain)
            if options.screenshot and (window.closing or window.frames == options.frames):
                screenshot = frame.commands.download(frame.image)
        # Leaving has submitted, stored the point in `frame.device_frame`, and presented once
        # `frame.swapchain_frame.render_finished` is signalled.

    print(f"{window.frames} frames on {device.gpu_name}: {describe(swapchain)}")
    if options.screenshot:
        if screenshot is None:
            raise OSError("no screenshot was saved: the window was closed while minimised")
        last = picture(screenshot.result(), swapchain.extent, swapchain.format)
        last.save(options.screenshot, "PNG")


class Triangle:
    """Plain Vulkan. Our objects go into its calls as they are."""

    def __init__(self, device: timeline.Device, image_format: int) -> None:
        self.device = device
        push = vk.VkPushConstantRange(vk.VK_SHADER_STAGE_VERTEX_BIT, 0, 12)
        layout = vk.VkPipelineLayoutCreateInfo(pPushConstantRanges=[push])
        self.layout = vk.vkCreatePipelineLayout(device, layout, None)
        with (
            shader(device, "triangle.vert", vk.VK_SHADER_STAGE_VERTEX_BIT) as vertex,
            shader(device, "triangle.frag", vk.VK_SHADER_STAGE_FRAGMENT_BIT) as fragment,
        ):
            self.pipeline = self.make_pipeline([vertex, fragment], image_format)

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


@contextmanager
def shader(device: timeline.Device, name: str, stage: int) -> Iterator[Any]:
    """One stage of a pipeline. Its module is needed only while the pipeline is made."""
    code = program.spirv(name).read_bytes()
    info = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
    module = vk.vkCreateShaderModule(device, info, None)
    try:
        yield vk.VkPipelineShaderStageCreateInfo(stage=stage, module=module, pName="main")
    finally:
        vk.vkDestroyShaderModule(device, module, None)


if __name__ == "__main__":
    parser = flags("A turning triangle.")
    parser.add_argument("--screenshot", metavar="FILE.png", help="save the last frame")
    program.main(run, parser)
