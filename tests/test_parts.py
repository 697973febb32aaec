"""Parts of buffers and images in transfers."""

import numpy as np
import pytest
from computing import R32, read, upload

from timeline import Buffer, Image, Staging, UsageError


@pytest.fixture(params=["commands", "staging"])
def transfer(request, device):
    """Calls `upload` or `download`, and submits it."""

    def call(method, *arguments, **options):
        if request.param == "staging":
            return getattr(Staging(device.transfer, 4), method)(*arguments, **options)
        result = getattr(commands := device.transfer.begin(), method)(*arguments, **options)
        device.transfer.submit(commands)
        return result

    return call


def test_offsets_count_from_the_start_of_a_part(device, transfer):
    buffer = Buffer(device, 16)
    transfer("upload", buffer[4:12], b"abcdef", offset=1)
    transfer("upload", buffer[-4:][1:], b"xyz")
    assert transfer("download", buffer).result(30) == b"\0\0\0\0\0abcdef\0\0xyz"
    assert transfer("download", buffer[5:9]).result(30) == b"abcd"
    assert transfer("download", buffer[5:9], offset=2).result(30) == b"cd"


def test_a_transfer_stays_inside_its_part(device, transfer):
    buffer = Buffer(device, 16)
    with pytest.raises(UsageError, match="do not fit"):
        transfer("upload", buffer[4:12], b"abcdefgh", offset=1)
    with pytest.raises(UsageError, match="do not fit"):
        transfer("download", buffer[4:12], 9)
    assert transfer("download", buffer).result(30) == bytes(16)


def test_levels_and_layers_count_from_the_start_of_a_part(device, transfer):
    image = upload(Image(device, (2, 2), R32, levels=2, layers=4), range(16))
    transfer("upload", image[1, 1:3], np.float32([5, 6]))
    transfer("upload", image[:, 2:], np.float32([7]), level=1, layer=1)
    assert read(image[1], device.transfer) == [0, 5, 6, 7]
    assert transfer("download", image[0, -1]).result(30) == np.float32([12, 13, 14, 15]).tobytes()
    for source, place in (
        (image[1], {"level": 1}),
        (image[0, 1], {"layer": 1}),
        (image, {"layer": range(9)}),
    ):
        with pytest.raises(UsageError):
            transfer("download", source, **place)


@pytest.mark.parametrize(
    "key", [0, slice(4, 4), slice(0, 17), slice(-17, 4), slice(0, 8, 2), slice(0.5)]
)
def test_a_wrong_part_of_a_buffer(device, key):
    with pytest.raises(UsageError, match="bytes of Buffer"):
        Buffer(device, 16)[key]


@pytest.mark.parametrize("key", [2, -3, (0, 1), (0, 0, 0), "0", slice(1, 1)])
def test_a_wrong_part_of_an_image(device, key):
    with pytest.raises(UsageError, match="of Image"):
        Image(device, (2, 2), R32, levels=2)[key]
