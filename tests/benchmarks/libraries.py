"""The same work through this library, slangpy and wgpu-py, each in its own idiom."""

import hashlib

import timeline


class Timeline:
    def __init__(self, device, recorded, stack):
        self.queue, self.commands = device.graphics, recorded
        self.settle = self.queue.wait_idle
        timelines = [stack.enter_context(timeline.TimelineSemaphore(device, 1)) for _ in range(3)]
        self.extra, self.waits = timelines[0], [t.at(1) for t in timelines[1:]]

    def begin(self, count):
        queue = self.queue
        for _ in range(count):
            queue.submit(queue.begin())

    def hash(self, count):
        """Work that releases the GIL, which threads should still overlap."""
        queue, data = self.queue, bytes(100_000)
        for _ in range(count):
            hashlib.md5(data)
            queue.submit(queue.begin())

    def recorded(self, count):
        queue, commands = self.queue, self.commands
        for _ in range(count):
            queue.submit(commands)

    def linked(self, count):
        queue, commands, waits, extra = self.queue, self.commands, self.waits, self.extra
        for _ in range(count):
            queue.submit(commands, wait=waits, signal=extra.reserve())

    def round_trip(self, count):
        queue, commands = self.queue, self.commands
        for _ in range(count):
            queue.submit(commands).wait()

    def poll(self, count):
        point = self.queue.last_point
        for _ in range(count):
            done = point.reached
        return done


class Slangpy:
    """It has no command buffer that can be submitted twice."""

    def __init__(self, gpu_name):
        import slangpy

        kind = slangpy.DeviceType.vulkan
        self.device = slangpy.Device(kind, enable_rhi_validation=False, enable_hot_reload=False)
        assert self.device.info.adapter_name == gpu_name, "slangpy took another GPU"
        self.begin(1)
        self.settle()

    def settle(self):
        """Unlike `device.wait`, this recycles nothing. So, as for all the others, each turn pays
        for resetting as many command buffers as it submits."""
        self.device.wait_for_submit(self.last)

    def begin(self, count):
        device = self.device
        for _ in range(count):
            last = device.submit_command_buffer(device.create_command_encoder().finish())
        self.last = last

    def poll(self, count):
        device, submit = self.device, self.last
        for _ in range(count):
            done = device.is_submit_finished(submit)
        return done


class Wgpu:
    """Neither has it, and it has no semaphores."""

    def __init__(self, gpu_name):
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras

        set_instance_extras(backends=["Vulkan"])
        adapters = wgpu.gpu.enumerate_adapters_sync()
        self.device = next(
            a for a in adapters if a.info["device"] == gpu_name
        ).request_device_sync()
        self.probe = self.device.create_buffer(size=4, usage="COPY_SRC")

    def settle(self):
        self.device.queue.read_buffer(self.probe)

    def begin(self, count):
        device, queue = self.device, self.device.queue
        for _ in range(count):
            queue.submit([device.create_command_encoder().finish()])
