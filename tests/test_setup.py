"""Instances and devices: making them, adopting them, and what a machine may lack."""

import json

import cffi
import pytest
import vulkan as vk
from helpers import fill, intercepted, run_program, words

import timeline
from timeline import SetupError
from timeline._setup.instance import global_table

TRY_A_DEVICE = """
    import timeline
    try:
        timeline.Device(validation=True)
    except timeline.SetupError as error:
        print(error)
"""


def test_importing_stays_light():
    heavy = "{'glfw', 'numpy', 'PIL', 'asyncio', 'cuda', 'timeline.cuda', 'subprocess'}"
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
    message = run_program(code + TRY_A_DEVICE).stdout
    assert "install libvulkan1" in message and "macOS, where DYLD_LIBRARY_PATH" in message


def test_no_driver():
    done = run_program(TRY_A_DEVICE, VK_DRIVER_FILES="/missing.json", VK_ICD_FILENAMES=None)
    assert "mesa-vulkan-drivers" in done.stdout


def test_no_layer(tmp_path):
    assert (
        "vulkan-validationlayers" in run_program(TRY_A_DEVICE, VK_LAYER_PATH=str(tmp_path)).stdout
    )


def test_a_layer_that_does_not_load(tmp_path):
    layer = {
        "name": "VK_LAYER_KHRONOS_validation",
        "type": "GLOBAL",
        "library_path": str(tmp_path / "missing.so"),
        "api_version": "1.3.0",
        "implementation_version": "1",
        "description": "its library is missing",
    }
    (tmp_path / "layer.json").write_text(
        json.dumps({"file_format_version": "1.1.0", "layer": layer})
    )
    done = run_program(TRY_A_DEVICE, VK_LAYER_PATH=str(tmp_path))
    assert "VK_LOADER_DEBUG=error" in done.stdout
    done = run_program(TRY_A_DEVICE, VK_LAYER_PATH=str(tmp_path), VK_LOADER_DEBUG="error")
    assert "missing.so" in done.stderr


@pytest.mark.parametrize("version", [(1, 2, 0), (1, 3, 0)])
def test_passing_over_a_gpu_for_the_cpu_is_explained(instance, new_device, caplog, version):
    """The first GPU is listed twice: once as a discrete one, and once as the CPU."""
    disguises = [
        (b"Discrete", vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, vk.VK_MAKE_VERSION(*version)),
        (b"Software", vk.VK_PHYSICAL_DEVICE_TYPE_CPU, vk.VK_MAKE_VERSION(1, 3, 0)),
    ]

    def twice(real, handle, count, gpus):
        if gpus:
            real(handle, count, gpus)
            gpus[1] = gpus[0]
        count[0] = 2
        return 0

    def disguise(real, gpu, out):
        real(gpu, out)
        seen = out.properties
        seen.deviceName, seen.deviceType, seen.apiVersion = disguises.pop(0)

    with (
        intercepted(instance, "vkEnumeratePhysicalDevices", twice),
        intercepted(instance, "vkGetPhysicalDeviceProperties2", disguise),
    ):
        device = new_device()
    if version < (1, 3):
        assert device.gpu_name == "Software"
        assert caplog.messages == ["running on the CPU, with Software: Discrete lacks Vulkan 1.3"]
    else:
        assert (device.gpu_name, caplog.messages) == ("Discrete", [])


@pytest.mark.parametrize(
    ("extension", "features"),
    [
        ("VK_KHR_shader_draw_parameters", {"shaderDrawParameters"}),
        ("VK_KHR_draw_indirect_count", {"drawIndirectCount"}),
        ("VK_KHR_sampler_mirror_clamp_to_edge", {"samplerMirrorClampToEdge"}),
        ("VK_EXT_descriptor_indexing", {"descriptorIndexing"}),
        ("VK_EXT_sampler_filter_minmax", {"samplerFilterMinmax"}),
        ("VK_EXT_shader_viewport_index_layer", {"shaderOutputViewportIndex", "shaderOutputLayer"}),
    ],
)
def test_a_promoted_extension_brings_its_features(device, new_device, extension, features):
    offered = vk.vkEnumerateDeviceExtensionProperties(device.physical_device, None)
    if extension not in [each.extensionName for each in offered]:
        pytest.skip(f"{device.gpu_name} lacks {extension}")
    assert new_device(extensions=[extension]).features == device.features | features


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
    wanted = ["imageCubeArray", vk.VkPhysicalDeviceVulkan12Features(bufferDeviceAddress=True)]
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

    module, gpu = timeline._setup.instance, timeline._setup.gpu.Gpu
    real_create = global_table().vkCreateInstance
    monkeypatch.setattr(module, "_offered", offering(module._offered, enumeration))
    monkeypatch.setattr(gpu, "extensions", offering(gpu.extensions, subset))
    monkeypatch.setattr(global_table(), "vkCreateInstance", create_instance)
    with timeline.Instance() as instance, intercepted(instance, "vkCreateDevice", create_device):
        with pytest.raises(timeline.ResultError, match="VK_ERROR_INITIALIZATION_FAILED"):
            timeline.Device(instance)
    assert seen == {"flag": offered, "instance": offered, "device": offered}


PORTABILITY_FEATURES = 1000163000


def chained(head, kind):
    """The 15 flags of each struct of that kind in the chain."""
    link = vk.ffi.cast("VkBaseOutStructure*", head.pNext)
    while link:
        if link.sType == kind:
            yield vk.ffi.cast("VkBool32(*)[15]", link + 1)[0]
        link = link.pNext


@pytest.mark.parametrize("own", [None, [1] + [0] * 14])
def test_portability_features_are_those_offered_or_those_given(monkeypatch, own):
    offered, seen, features = [1, 0, 1] * 5, [], []

    def offer(real, gpu, head):
        real(gpu, head)
        for flags in chained(head, PORTABILITY_FEATURES):
            flags[0:15] = offered

    def create_device(real, gpu, info, *_):
        seen.extend(map(list, chained(info, PORTABILITY_FEATURES)))
        return vk.VK_ERROR_INITIALIZATION_FAILED  # the real driver does not have it

    if own:
        ffi = cffi.FFI()
        ffi.cdef("typedef struct { int sType; void* pNext; uint32_t flags[15]; } Portability;")
        features = [ffi.new("Portability*", (PORTABILITY_FEATURES, ffi.NULL, own))[0]]
    gpu = timeline._setup.gpu.Gpu
    monkeypatch.setattr(gpu, "extensions", lambda _: {"VK_KHR_portability_subset"})
    with (
        timeline.Instance() as instance,
        intercepted(instance, "vkGetPhysicalDeviceFeatures2", offer),
        intercepted(instance, "vkCreateDevice", create_device),
        pytest.raises(timeline.ResultError, match="VK_ERROR_INITIALIZATION_FAILED"),
    ):
        timeline.Device(instance, features=features)
    assert seen == [own or offered]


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
