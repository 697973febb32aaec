"""A bind that comes again is not made again, and keeping it changes nothing else."""

import gc
import sys
import weakref
from contextlib import suppress

import numpy as np
import pytest
import vulkan as vk
from computing import COPY, R32, floats, giving, pipeline, read, run, texture, upload
from helpers import count_calls, in_thread, live_handles
from sweeps import At, positions

from timeline import Buffer, DescriptorSet, DestroyedObjectError, Image
from timeline._shaders import binds, copies, raw_sets

SAMPLER = "layout(binding = 1) uniform sampler2D picture;"
FETCH = "texelFetch(picture, ivec2(0), 0).r"
PAIR = "layout(binding = 1) uniform sampler2D pictures[2];"
SUM = "texelFetch(pictures[0], ivec2(0), 0).r + texelFetch(pictures[1], ivec2(0), 0).r"


@pytest.fixture
def copy(device):
    return pipeline(device, COPY)


@pytest.fixture
def result(device):
    """It has had a submit, so its binds are kept."""
    return floats(device, 0)


def writes(calls):
    return calls["vkUpdateDescriptorSets"] + calls["vkUpdateDescriptorSetWithTemplate"]


def value(shader, result, *given):
    run(shader, 1, result, *given)
    return read(result)[0]


def assert_kept_apart(shader, result, given, expected):
    """Each is bound twice, and only the first round writes descriptors."""
    calls = count_calls(shader.device)
    for _ in range(2):
        values = [value(shader, result, each) for each in given]
        assert values == pytest.approx(expected, abs=0.01) and writes(calls) == len(given)


@pytest.mark.parametrize("form", ["whole", "part", "sampler", "list", "set"])
def test_a_repeated_dispatch_writes_and_allocates_no_set(device, result, form):
    image = texture(device, 3)
    shader = giving(device, PAIR, SUM) if form == "list" else giving(device, SAMPLER, FETCH)
    both = DescriptorSet(shader, result, image) if form == "set" else None
    given = {
        "whole": lambda: (result, image),
        "part": lambda: (result[:4], image[0]),
        "sampler": lambda: (result, (image, device.sampler(magFilter=0, minFilter=0))),
        "list": lambda: (result, [image, image]),
        "set": lambda: (both,),
    }[form]
    run(shader, 1, *given()).wait()
    calls = count_calls(device)
    for _ in range(3):
        run(shader, 1, *given())
    assert calls["vkCmdDispatch"] == 3
    assert writes(calls) == calls["vkAllocateDescriptorSets"] == 0


def test_the_bind_of_a_new_buffer_serves_its_own_command_buffer(device, copy):
    source, target, commands = floats(device, 1), Buffer(device, 4), device.compute.begin()
    calls = count_calls(device)
    for _ in range(3):
        commands.dispatch(copy, 1, source, target)
    device.compute.submit(commands)
    assert writes(calls) == 1 and not copy._inner.binds.kept


@pytest.mark.parametrize("form", ["whole", "part", "set"])
def test_a_hit_names_the_variable_of_a_destroyed_resource(device, copy, result, form):
    source = floats(device, 1)
    given = [source[:4] if form == "part" else source, result]
    given = [DescriptorSet(copy, *given)] if form == "set" else given
    run(copy, 1, *given)
    source.destroy()
    with pytest.raises(DestroyedObjectError, match="cannot bind 'source'"):
        device.compute.begin().dispatch(copy, 1, *given)


@pytest.mark.isolated
def test_the_driver_is_not_given_a_freed_resource_of_a_set(device, result):
    fetch, image = giving(device, SAMPLER, FETCH), texture(device, 1)
    both = DescriptorSet(fetch, result, image)
    image.destroy()
    device.wait_idle()
    calls = count_calls(device)
    with pytest.raises(DestroyedObjectError, match="cannot bind 'picture'"):
        device.compute.begin().dispatch(fetch, 1, both)
    assert not writes(calls)


def test_the_cache_keeps_no_resource_from_being_dropped(device):
    fetch, calls = giving(device, SAMPLER, FETCH), count_calls(device)
    result, image = floats(device, 0), texture(device, 1)
    assert value(fetch, result, image) == value(fetch, result, image[0]) == 1
    references = weakref.ref(result), weakref.ref(image)
    del result, image
    device.compute.submit().wait()  # not `wait_idle`, which may empty the cache
    assert len(fetch._inner.binds.kept) == 2 and [each() for each in references] == [None, None]
    assert not {"Image", "ImageView"} & set(live_handles(calls))


def test_a_buffer_with_a_recycled_handle_has_its_own_bind(device, copy, result):
    handles = set()
    for number in range(3):
        with floats(device, number) as source:
            handles.add(source._inner.address_of_handle)
            run(copy, 1, source, result)
            assert read(result) == [number]
    assert len(handles) < 3


def test_a_bind_with_a_raw_handle_is_not_kept(device, result):
    fetch, image = giving(device, SAMPLER, FETCH), texture(device, 1)
    raw, calls = device.sampler(magFilter=0, minFilter=0).handle, count_calls(device)
    assert [value(fetch, result, (image, raw)) for _ in range(3)] == [1, 1, 1]
    assert writes(calls) == 3 and not fetch._inner.binds.kept


def test_parts_of_a_buffer_are_different_binds(device, result):
    block = "layout(binding = 1) readonly buffer A { float a[]; };"
    shader, buffer = giving(device, block, "1000 * a[0] + a.length()"), floats(device, *range(128))
    parts = [buffer, buffer[:256], buffer[256:], buffer[256:260]]
    assert_kept_apart(shader, result, parts, [128, 64, 64064, 64001])


def test_parts_of_an_image_are_different_binds(device, result):
    image = Image(device, (2, 2), R32, levels=2, layers=2)
    parts = [image[level, layer] for level in range(2) for layer in range(2)]
    for number, part in enumerate(parts):
        upload(part, [number] * (4 if number < 2 else 1), device.transfer)
    assert_kept_apart(giving(device, SAMPLER, FETCH), result, parts, [0, 1, 2, 3])


def test_samplers_are_different_binds(device, result):
    image = upload(Image(device, (2, 1), vk.VK_FORMAT_R8_UNORM), [0, 255], dtype=np.uint8)
    shader = giving(device, SAMPLER, "textureLod(picture, vec2(1.125, 0.5), 0).r")
    clamped = device.sampler(addressModeU=vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE)
    nearest = device.sampler(magFilter=0, minFilter=0)
    assert_kept_apart(shader, result, [image, (image, clamped), (image, nearest)], [0.25, 1, 0])


def test_formats_of_an_image_are_different_binds(device, result):
    plain, srgb = vk.VK_FORMAT_R8G8B8A8_UNORM, vk.VK_FORMAT_R8G8B8A8_SRGB
    image = upload(Image(device, (1, 1), srgb), [128] * 4, dtype=np.uint8)
    views = [image.viewed_as(plain), image.viewed_as(srgb)]
    assert_kept_apart(giving(device, SAMPLER, FETCH), result, views, [0.5, 0.216])


def test_formats_of_a_texel_buffer_are_different_binds(device, result):
    buffer = floats(device, *range(4), usage=vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT)
    shader = giving(device, "layout(binding = 1) uniform samplerBuffer t;", "texelFetch(t, 1).r")
    views = [(buffer, R32), (buffer, vk.VK_FORMAT_R32G32_SFLOAT)]
    assert_kept_apart(shader, result, views, [1, 2])


@pytest.mark.parametrize("user", ["open", "gated", "record", "destroyed record"])
def test_an_eviction_rewrites_no_set_in_use(device, copy, result, gate, monkeypatch, user):
    monkeypatch.setattr(binds, "MOST_KEPT", 2)
    monkeypatch.setattr(raw_sets.RawSets, "budget", 2)
    queue, source, other = device.compute, floats(device, 7), floats(device, 0)
    sources = [floats(device, number) for number in range(6)]
    commands = queue.record() if "record" in user else queue.begin()
    commands.dispatch(copy, 1, source, result)
    if user == "record":
        queue.submit(commands).wait()
        upload(result, [0])
    elif user != "open":
        queue.submit(commands, wait=gate.at(1))
        commands.destroy()
    for each in sources:
        run(copy, 1, each, other)
    gate.signal(1)
    if user in ("open", "record"):
        queue.submit(commands)
    assert (read(result), read(other)) == ([7], [5])


def test_a_destroyed_member_of_a_table_lasts_for_the_submit(device, result, monkeypatch):
    monkeypatch.setattr(copies, "LEAST_IN_A_TABLE", 2)
    add, calls = giving(device, PAIR, SUM), count_calls(device)
    images = [texture(device, 1), texture(device, 2)]
    (commands := device.compute.begin()).dispatch(add, 1, DescriptorSet(add, result, images))
    images[0].destroy()
    device.wait_idle()
    assert live_handles(calls)["Image"] == 2
    device.compute.submit(commands)
    assert read(result) == [3]


@pytest.mark.long
@pytest.mark.isolated
@pytest.mark.parametrize("form", ["hit", "miss", "hit of a set", "miss of a set"])
def test_a_destroy_at_every_call_of_a_dispatch(device, result, messages, form):
    """The dispatch either raises or reads the image, and the driver never gets a freed handle."""
    fetch = giving(device, SAMPLER, FETCH)

    def prepared():
        image, commands = texture(device, 5), device.compute.begin()
        given = [DescriptorSet(fetch, result, image)] if "set" in form else [result, image]
        if "hit" in form:
            run(fetch, 1, *given)
        upload(result, [0])
        device.wait_idle()
        return image, commands, lambda: commands.dispatch(fetch, 1, *given)

    prepared()[2]()
    for position in positions(prepared()[2]):
        image, commands, dispatch = prepared()
        with suppress(DestroyedObjectError):
            (at := At(position, image.destroy)).run(dispatch)
            device.compute.submit(commands)
            assert read(result) == [5]
        assert not messages, at.place


@pytest.mark.parametrize("event", ["eviction", "change"])
def test_another_thread_at_every_call_of_a_hit(device, copy, result, event):
    five, other = floats(device, 5), floats(device, 0)

    def prepared():
        given = [floats(device, 5), result]
        given = [DescriptorSet(copy, *given)] if event == "change" else given
        run(copy, 1, *given)
        upload(result, [0]).wait()
        commands = device.compute.begin()

        def cut_in():
            if event == "change":  # this drops the old source
                given[0][0] = five
            copy._inner.binds.trim(True)
            run(copy, 1, floats(device, 9), other)
            device.wait_idle()

        return commands, lambda: commands.dispatch(copy, 1, *given), cut_in

    for position in positions(prepared()[1]):
        commands, dispatch, cut_in = prepared()
        At(position, lambda cut_in=cut_in: in_thread(cut_in).result(30)).run(dispatch)
        device.compute.submit(commands)
        assert read(result) == [5]


def python_calls(function, *arguments):
    """Without those that work round an old driver."""
    names = []

    def note(frame, event, _):
        if event == "call" and "._driver.old_" not in frame.f_globals["__name__"]:
            names.append(frame.f_code.co_name)

    gc.disable()  # the hook would count the finalisers of other tests' garbage
    sys.setprofile(note)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
        gc.enable()
    return names


def test_the_python_calls_of_a_repeated_dispatch_and_its_submit(new_device):
    device = new_device(validated=False)
    copy, queue, given = pipeline(device, COPY), device.compute, [floats(device, n) for n in (1, 0)]
    for _ in range(5):  # the last round counts, when all that can be kept is
        commands = queue.begin()
        commands.dispatch(copy, 1, *given)
        dispatch = python_calls(commands.dispatch, copy, 1, *given)
        submit = python_calls(queue.submit, commands)
        queue.last_point.wait()
    assert len(dispatch) <= 8, dispatch
    assert len(submit) <= 35, submit


def test_a_refused_dispatch_leaves_its_pipeline_out_of_a_recording(device, copy, result):
    commands, unused = device.compute.record(), giving(device, "", "1")
    with pytest.raises(ValueError, match="no resource is given"):
        commands.dispatch(unused, 1)
    commands.dispatch(copy, 1, floats(device, 5), result)
    unused.destroy()
    device.compute.submit(commands)
    assert read(result) == [5]
