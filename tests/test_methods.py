"""The `vkCmd*` methods of a command buffer give the driver what the binding's functions do."""

import pytest
from helpers import ROOT, python, run_program

pytestmark = pytest.mark.once

POISON = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"


def test_a_struct_that_is_written_in_the_call_outlives_the_call():
    program = """
        import timeline, vulkan as vk

        use, format = timeline.Use.TRANSFER_WRITE, vk.VK_FORMAT_R32G32B32A32_UINT
        with timeline.Device() as device, timeline.Image(device, (1, 1), format) as image:
            commands = device.graphics.begin()
            commands.use(image, use)
            commands.vkCmdClearColorImage(
                image, use.layout, vk.VkClearColorValue(uint32=[1, 2, 3, 4]), 1, [image.part()]
            )
            download = commands.download(image)
            device.graphics.submit(commands)
            print(*memoryview(download.result()).cast("I"))
    """
    assert run_program(program, GLIBC_TUNABLES=POISON).stdout.split() == ["1", "2", "3", "4"]


def test_every_method_gives_the_driver_what_the_binding_does():
    done = python("-X", "faulthandler", ROOT / "tests/every_method.py", GLIBC_TUNABLES=POISON)
    compared = done.stdout.splitlines()
    assert done.returncode == 0, f"at {compared[-1:]}: {done.stderr}"
    assert len(set(compared)) > 240 and {"vkCmdDraw", "vkCmdTraceRaysKHR"} <= set(compared)
