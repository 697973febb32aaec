"""The arrays that each format takes, and the formats that a device has to ask for."""

import array
import ctypes
import re

import numpy as np
import pytest
import vulkan as vk

import timeline
from timeline import Image, UsageError
from timeline._resources.elements import check_elements
from timeline._resources.formats import format_of

FORMATS = {name[10:]: value for name, value in vk.ffi.typeof("VkFormat").relements.items()}
TYPES = "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 c8 g".split()  # noqa: SIM905
STENCIL = vk.VK_IMAGE_ASPECT_STENCIL_BIT


def takes(name, data, aspect=None):
    texels = format_of(FORMATS[name]).texels
    try:
        check_elements(memoryview(data), texels[aspect or min(texels)], "data")
    except UsageError:
        return False
    return True


@pytest.mark.parametrize(
    ("name", "aspect", "expected"),
    [
        ("R8_UNORM", None, "u1"),
        ("R8_UINT", None, "? u1"),
        ("R8G8_SNORM", None, "i1"),
        ("R8G8B8_USCALED", None, "u1"),
        ("B8G8R8A8_SRGB", None, "u1 u4"),
        ("R16_SFLOAT", None, "f2"),
        ("R16G16_SSCALED", None, "i2"),
        ("R16G16B16A16_UNORM", None, "u2 u8"),
        ("R32_UINT", None, "u4"),
        ("R32_SINT", None, "i4"),
        ("R32G32_SFLOAT", None, "f4 c8"),
        ("R64_SFLOAT", None, "f8"),
        ("R4G4_UNORM_PACK8", None, "u1"),
        ("R5G6B5_UNORM_PACK16", None, "u2"),
        ("A8B8G8R8_SNORM_PACK32", None, "u4 i1 i4"),
        ("A2B10G10R10_UINT_PACK32", None, "u4"),
        ("B10G11R11_UFLOAT_PACK32", None, "u4"),
        ("R10X6G10X6_UNORM_2PACK16", None, "u2 u4"),
        ("D16_UNORM", None, "u2"),
        ("X8_D24_UNORM_PACK32", None, "u4"),
        ("D24_UNORM_S8_UINT", None, "u4"),
        ("D32_SFLOAT_S8_UINT", None, "f4 c8"),
        ("D32_SFLOAT_S8_UINT", STENCIL, "? u1"),
        ("BC6H_SFLOAT_BLOCK", None, "u1 u2 u4 u8"),
    ],
)
def test_the_types_that_a_format_takes(name, aspect, expected):
    taken = [each for each in TYPES if takes(name, np.zeros((2, 2), each), aspect)]
    assert taken == expected.split()


def test_every_format_takes_its_own_types_and_plain_bytes():
    plain = b"", bytearray(4), np.zeros(4, "u1"), np.zeros(4, "V4"), ctypes.create_string_buffer(4)
    for name, value in FORMATS.items():
        if re.search("UNDEFINED|MAX_ENUM|PLANE|_422|A12X4", name):
            continue
        for aspect, texel in format_of(value).texels.items():
            own = [np.zeros((2, 2), element) for element in texel.elements]
            assert texel.size % own[0].itemsize == 0
            assert all(takes(name, data, aspect) for data in (*own, *plain))


def test_other_kinds_of_array():
    class Floats(ctypes.Structure):
        _fields_ = (("i", ctypes.c_float), ("B", ctypes.c_float * 3))

    floats = (
        array.array("f", [1]),
        (ctypes.c_float * 2 * 2)(),
        (Floats * 2)(),
        np.zeros(2, [("i", "f4"), ("B", [("h", "f4", (3,))])]),
    )
    integers = array.array("i", [1]), (ctypes.c_int32 * 2)(), np.zeros(2, "i4, i4")
    neither = np.zeros(2, "f4, i4"), np.zeros(2, "u1, u1"), np.zeros(2, "U1"), np.zeros(2, "i1")
    for data in (*floats, *integers, *neither):
        assert takes("R32G32_SFLOAT", data) == any(data is each for each in floats)
        assert takes("R32G32_SINT", data) == any(data is each for each in integers)


def test_a_transfer_refuses_the_wrong_type_and_takes_its_bytes(device):
    image, staging = (
        Image(device, (3, 2), vk.VK_FORMAT_R32_SFLOAT),
        timeline.Staging(device.transfer),
    )
    ones = np.ones((2, 3), np.int32)
    with pytest.raises(
        UsageError, match="data holds int32, but VK_FORMAT_R32_SFLOAT takes float32"
    ):
        staging.upload(image, ones)
    with pytest.raises(UsageError, match="into holds int32"):
        staging.download(image, into=ones)
    staging.upload(image, ones.reshape(-1).view("uint8"))
    into = np.empty((2, 3), np.float32)
    assert staging.download(image, into=into).result(10).tobytes() == ones.tobytes()


@pytest.mark.parametrize(
    ("name", "need"),
    [
        ("PVRTC2_4BPP_SRGB_BLOCK_IMG", "VK_IMG_format_pvrtc"),
        ("ASTC_4x4_SFLOAT_BLOCK", "textureCompressionASTC_HDR"),
        ("A8_UNORM_KHR", "VK_KHR_maintenance5"),
        ("A1B5G5R5_UNORM_PACK16_KHR", "VK_KHR_maintenance5"),
        ("R16G16_S10_5_NV", "VK_NV_optical_flow"),
        ("R10X6G10X6B10X6A10X6_UNORM_4PACK16", "VK_EXT_rgba10x6_formats"),
        ("R12X4G12X4B12X4A12X4_UNORM_4PACK16", "sampler conversion"),
    ],
)
def test_a_format_that_the_device_did_not_ask_for(device, name, need):
    with pytest.raises(UsageError, match=f"{name} needs .*{need}"):
        Image(device, (8, 8), FORMATS[name])


def test_no_format_of_vulkan_1_0_needs_anything():
    assert not any(format_of(value).needs for value in range(1, 185))


def test_the_sides_of_pvrtc1_are_powers_of_two(device):
    with pytest.raises(UsageError, match="powers of two"):
        Image(device, (8, 12), FORMATS["PVRTC1_4BPP_UNORM_BLOCK_IMG"])


def test_multisampled_storage_needs_its_feature(device, new_device):
    feature = "shaderStorageImageMultisample"

    def make(device):
        usage = vk.VK_IMAGE_USAGE_STORAGE_BIT
        return Image(device, (8, 8), vk.VK_FORMAT_R8G8B8A8_UNORM, usage=usage, samples=4)

    with pytest.raises(UsageError, match=feature):
        make(device)
    if not getattr(vk.vkGetPhysicalDeviceFeatures(device.physical_device), feature):
        pytest.skip(f"this GPU lacks {feature}")
    assert make(new_device(features=[feature])).samples == 4
