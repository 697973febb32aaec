"""A frame with no drawing in it: ours, and the same loop written with the `vulkan` package."""

import vulkan as vk
from harness import Case
from raw import ALL, FOREVER, ONCE, Package

import timeline

SIZE = (64, 64)


def headless_surface(instance):
    create = vk.vkGetInstanceProcAddr(instance.handle, "vkCreateHeadlessSurfaceEXT")
    handle = create(instance.handle, vk.VkHeadlessSurfaceCreateInfoEXT(), None)
    return timeline.Surface(instance, handle, lambda: SIZE)


class PackageFrames:
    """It borrows the handles of a swapchain of its own, and makes every call itself."""

    def __init__(self, raw, swapchain):
        self.raw, self.package = raw, Package(raw)
        self.swapchain = swapchain.handle
        self.images = [(f.image, f.render_finished.handle) for f in swapchain.swapchain_frames]
        self.available = [frame.image_available.handle for frame in swapchain.device_frames]
        self.completion = [0] * len(self.available)
        self.acquire = vk.vkGetDeviceProcAddr(raw.device, "vkAcquireNextImageKHR")
        self.present = vk.vkGetDeviceProcAddr(raw.device, "vkQueuePresentKHR")

    def run(self, count):
        raw, drawn = self.raw, vk.VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL
        for number in range(count):
            slot = number % len(self.available)
            info = vk.VkSemaphoreWaitInfo(pSemaphores=[raw.own], pValues=[self.completion[slot]])
            vk.vkWaitSemaphores(raw.device, info, FOREVER)
            index = self.acquire(raw.device, self.swapchain, FOREVER, self.available[slot], None)
            (image, finished), commands = self.images[index], raw.ring[slot]
            vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo(flags=ONCE))
            transition(commands, image, vk.VK_IMAGE_LAYOUT_UNDEFINED, drawn)
            transition(commands, image, drawn, vk.VK_IMAGE_LAYOUT_PRESENT_SRC_KHR)
            vk.vkEndCommandBuffer(commands)
            wait = vk.VkSemaphoreSubmitInfo(semaphore=self.available[slot], stageMask=ALL)
            signal = vk.VkSemaphoreSubmitInfo(semaphore=finished, stageMask=ALL)
            self.package.submit(commands, [wait], [signal])
            self.completion[slot] = raw.value
            info = vk.VkPresentInfoKHR(
                pWaitSemaphores=[finished], pSwapchains=[self.swapchain], pImageIndices=[index]
            )
            self.present(raw.queue, info)


def transition(commands, image, old, new):
    barrier = vk.VkImageMemoryBarrier2(
        srcStageMask=ALL,
        srcAccessMask=vk.VK_ACCESS_2_MEMORY_WRITE_BIT,
        dstStageMask=ALL,
        oldLayout=old,
        newLayout=new,
        image=image,
        subresourceRange=vk.VkImageSubresourceRange(vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1),
    )
    vk.vkCmdPipelineBarrier2(commands, vk.VkDependencyInfo(pImageMemoryBarriers=[barrier]))


def frame_cases(device, raw, stack):
    def make_swapchain():
        surface = stack.enter_context(headless_surface(device.instance))
        return stack.enter_context(timeline.Swapchain(device, surface))

    def ours(count):
        for _ in range(count):
            with swapchain.frame():
                pass

    swapchain = make_swapchain()
    return {
        "timeline": Case(ours, device.wait_idle),
        "vulkan package": Case(PackageFrames(raw, make_swapchain()).run, raw.settle),
    }
