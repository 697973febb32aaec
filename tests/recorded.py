"""Short ways to record common commands, and to read what they have left."""

import numpy as np
import vulkan as vk

import timeline

RGBA = vk.VK_FORMAT_R8G8B8A8_UNORM
SRC, DST = vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL, vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL


def submit(queue, record, **links):
    commands = queue.begin()
    record(commands)
    return queue.submit(commands, **links)


def result(queue, commands, resource, **where):
    """Submit the commands, and give what the resource then holds."""
    download = commands.download(resource, **where)
    queue.submit(commands)
    return bytes(download.result(30))


def contents(queue, resource, **where):
    return result(queue, queue.begin(), resource, **where)


def as_words(data):
    return np.frombuffer(data, np.uint32).tolist()


def copy(commands, source, target):
    commands.vkCmdCopyBuffer(source, target, 1, [vk.VkBufferCopy(0, 0, source.size)])


def layers(level=0, layer=0):
    return vk.VkImageSubresourceLayers(vk.VK_IMAGE_ASPECT_COLOR_BIT, level, layer, 1)


def buffer_image_copy(width, height, **part):
    return vk.VkBufferImageCopy(imageSubresource=layers(**part), imageExtent=(width, height, 1))


def clear(commands, image, red, **part):
    color = vk.VkClearColorValue(float32=[red / 255, 0, 0, 0])
    commands.vkCmdClearColorImage(image, DST, color, 1, [image.part(**part)])


def empty_pass(**fields):
    return vk.VkRenderingInfo(renderArea=vk.VkRect2D(extent=(4, 4)), layerCount=1, **fields)


def leave_old_data(device, make):
    """Fill and free what `make` gives, so that the next of its kind gets used memory."""
    with make() as old:
        commands = device.graphics.begin()
        if isinstance(old, timeline.Buffer):
            commands.upload(old, b"\xee" * old.size)
        elif old.aspects != vk.VK_IMAGE_ASPECT_COLOR_BIT:
            value = vk.VkClearDepthStencilValue(0.5, 9)
            commands.vkCmdClearDepthStencilImage(old, DST, value, 1, [old.part()])
        elif old.samples > 1:
            clear(commands, old, 238)
        else:
            for level in range(old.levels):
                size = len(contents(device.graphics, old, level=level))
                commands.upload(old, b"\xee" * size, level=level)
        device.graphics.submit(commands).wait()
