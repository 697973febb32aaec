"""Instances and devices: making them, adopting them, and what a machine may lack."""

import pytest
import vulkan as vk
from helpers import fill, intercepted, run_program, words

import timeline
from timeline import SetupError
from timeline._device.instance import global_table

TRY_A_DEVICE = """
    import timeline
    try:
        timeline.Device(validation=True)
    except timeline.SetupError as error:
        print(error)
"""


def test_importing_stays_light():
    heavy = "{'glfw', 'numpy', 'PIL', 'asyncio', 'cuda', 'timeline.cuda'}"
    done = run_program(f"import sys, timeline; print({heavy} & set(sys.modules))")
    assert done.stdout == "set()\n"


def test_no_loader():
    code = """
    import sys
    class NoLoader:
        def find_spec(name, *_):
            if name == "vulkan":
                raise OSError("cannot load library")
    sys.meta_path.insert(0, NoLoader)"""
    assert "install libvulkan1" in run_program(code + TRY_A_DEVICE).stdout


def test_no_driver():
    done = run_program(TRY_A_DEVICE, VK_DRIVER_FILES="/missing.json", VK_ICD_FILENAMES=None)
    assert "mesa-vulkan-drivers" in done.stdout


def test_no_layer(tmp_path):
    assert (
        "vulkan-validationlayers" in run_program(TRY_A_DEVICE, VK_LAYER_PATH=str(tmp_path)).stdout
    )


def test_a_device_without_timelines(instance):
    def none(real, gpu, features):
        pass

    with intercepted(instance, "vkGetPhysicalDeviceFeatures2", none):
        with pytest.raises(SetupError, match=r"lacks .*timelineSemaphore.*update the driver"):
            timeline.Device(instance)


def test_asking_for_what_is_not_there(instance):
    with pytest.raises(SetupError, match="VK_no_such"):
        timeline.Device(instance, extensions=["VK_no_such"])
    with pytest.raises(SetupError, match="VK_no_such"):
        timeline.Instance(extensions=["VK_no_such"])
    for gpu in ("no such GPU", 99, -1):
        with pytest.raises(SetupError, match="choose from 0: "):
            timeline.Device(instance, gpu=gpu)
    chained = vk.VkPhysicalDeviceVulkan12Features(bufferDeviceAddress=True)
    with pytest.raises(ValueError, match="pNext"):
        timeline.Device(instance, features=[vk.VkPhysicalDeviceFeatures2(pNext=chained)])
    with pytest.raises(ValueError, match="noSuchFeature"):
        timeline.Device(instance, features=["noSuchFeature"])


def test_choosing_a_gpu_and_features(device, new_device):
    wanted = ["shaderInt64", vk.VkPhysicalDeviceVulkan12Features(bufferDeviceAddress=True)]
    other = new_device(gpu=device.gpu_name[:6].upper(), features=wanted)
    assert other.gpu_name == device.gpu_name
    buffer = timeline.Buffer(other, 64, usage=0x20000)  # the binding lacks SHADER_DEVICE_ADDRESS
    assert vk.vkGetBufferDeviceAddress(other, vk.VkBufferDeviceAddressInfo(buffer=buffer))


@pytest.mark.parametrize("offered", [False, True])
def test_portability_is_enabled_exactly_when_offered(monkeypatch, offered):
    enumeration, subset = "VK_KHR_portability_enumeration", "VK_KHR_portability_subset"
    seen = {}

    def offering(real, name):
        return lambda *arguments: real(*arguments) - {name} | ({name} if offered else set())

    def names(info):
        pointers = info.ppEnabledExtensionNames[0 : info.enabledExtensionCount]
        return {vk.ffi.string(pointer).decode() for pointer in pointers}

    def create_instance(info, *rest):
        seen.update(flag=bool(info.flags & 1), instance=enumeration in names(info))
        return real_create(info, *rest)

    def create_device(real, gpu, info, *_):
        seen.update(device=subset in names(info))
        return vk.VK_ERROR_INITIALIZATION_FAILED  # the real driver does not have it

    module, gpu = timeline._device.instance, timeline._device.gpu.Gpu
    real_create = global_table().vkCreateInstance
    monkeypatch.setattr(module, "_offered", offering(module._offered, enumeration))
    monkeypatch.setattr(gpu, "extensions", offering(gpu.extensions, subset))
    monkeypatch.setattr(global_table(), "vkCreateInstance", create_instance)
    with timeline.Instance() as instance, intercepted(instance, "vkCreateDevice", create_device):
        with pytest.raises(timeline.ResultError, match="VK_ERROR_INITIALIZATION_FAILED"):
            timeline.Device(instance)
    assert seen == {"flag": offered, "instance": offered, "device": offered}


def test_adopted_handles_stay_the_callers(instance, device):
    family = device.graphics.family
    v13 = vk.VkPhysicalDeviceVulkan13Features(synchronization2=True)
    v12 = vk.VkPhysicalDeviceVulkan12Features(pNext=v13, timelineSemaphore=True)
    queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, pQueuePriorities=[1.0])]
    info = vk.VkDeviceCreateInfo(pNext=v12, pQueueCreateInfos=queues)
    raw = vk.vkCreateDevice(device.physical_device, info, None)
    queue = (vk.vkGetDeviceQueue(raw, family, 0), family)
    handles = (instance.handle, device.physical_device, raw)
    with timeline.Device.adopt(*handles, graphics=queue, compute=queue) as adopted:
        assert adopted.graphics is adopted.compute is adopted.transfer
        with timeline.Buffer(adopted, 64, name="adopted") as buffer:
            assert words(buffer, wait=fill(adopted.graphics, buffer, 6)) == {6}
    vk.vkDeviceWaitIdle(raw)
    vk.vkDestroyDevice(raw, None)


def test_names_and_synchronisation_errors_reach_logging(device, queue, messages):
    buffer, commands = timeline.Buffer(device, 64, name="my buffer"), queue.begin()
    for word in (1, 2):  # with no barrier between
        vk.vkCmdFillBuffer(commands, buffer, 0, 64, word)
    assert "WRITE-AFTER-WRITE" in messages[0] and "my buffer" in messages[0]
    messages.clear()
