"""Descriptor sets: several of them, arrays, and changes while commands use them."""

import threading

import numpy as np
import pytest
from computing import (
    COPY,
    NONUNIFORM,
    OUT,
    TABLE,
    floats,
    giving,
    need,
    pipeline,
    read,
    run,
    texture,
    value_of,
)
from helpers import count_calls, in_thread, intercepted
from raw_vulkan import barriers, between

import timeline
from timeline import Buffer, DescriptorSet, Use
from timeline._shaders import copies

FIRST_OF_TWO = "layout(binding = 1) readonly buffer A { float v; } a[2];"


@pytest.fixture
def lookup(device):
    need(device, "runtimeDescriptorArray", "shaderSampledImageArrayNonUniformIndexing")
    return pipeline(device, TABLE)


def test_several_sets_with_gaps(device):
    blocks = """layout(set = 2, binding = 3) readonly buffer A { float a; };
    layout(set = 2, binding = 7) uniform B { float b; };
    layout(set = 3, binding = 1) uniform C { float c; };"""
    digits = giving(device, blocks, "100 * a + 10 * b + c")
    a, b, c = (floats(device, n) for n in (1, 2, 3))
    middle, last = DescriptorSet(digits, a, b, set=2), DescriptorSet(digits, c, set=3)
    for given in ((a, b, c), (middle, c), (a, b, last), (middle, last)):
        assert value_of(digits, *given) == 123
    middle[7] = c
    assert value_of(digits, middle, last) == 133


def test_a_set_serves_another_pipeline_with_its_own_reads_and_writes(device):
    back = """layout(binding = 0) buffer A { float a; };
    layout(binding = 1) readonly buffer B { float b; };
    void main() { a = b + 1; }"""
    forth, back = pipeline(device, COPY), pipeline(device, back)
    both, commands = (
        DescriptorSet(forth, a := floats(device, 1), floats(device, 0)),
        device.compute.begin(),
    )
    for each in (forth, back) * 3:
        commands.dispatch(each, 1, both)
    device.compute.submit(commands)
    assert read(a) == [4]


@pytest.mark.parametrize("start", ["begin", "record"])
@pytest.mark.parametrize("submitted", [False, True])
def test_recorded_commands_keep_what_they_had(device, gate, start, submitted):
    copy, queue = pipeline(device, COPY), device.compute
    both = DescriptorSet(copy, floats(device, 1), first := Buffer(device, 4))
    (commands := getattr(queue, start)()).dispatch(copy, 1, both)
    if submitted:
        queue.submit(commands, wait=gate.at(1))
    both[1] = second = Buffer(device, 4)
    for value in range(2, 6):
        both[0] = floats(device, value)
        run(copy, 1, both)
    gate.signal(1)
    if start == "record" or not submitted:
        device.wait_idle()
        queue.submit(commands)
    assert (read(first), read(second)) == ([1], [5])


@pytest.mark.parametrize("start", ["begin", "record"])
def test_a_list_outlives_the_bind_that_it_was_given_to(device, start):
    add, out = giving(device, FIRST_OF_TWO, "a[0].v + a[1].v"), Buffer(device, 4)
    terms, commands = [floats(device, 1), floats(device, 2)], getattr(device.compute, start)()
    commands.dispatch(add, 1, out, terms)
    terms.clear()
    device.wait_idle()
    device.compute.submit(commands)
    assert read(out) == [3]


@pytest.mark.parametrize("victim", ["pipeline", "set", "buffer"])
@pytest.mark.parametrize("submits", [0, 1])
def test_a_recording_is_refused_once_something_in_it_is_destroyed(device, victim, submits):
    copy = pipeline(device, COPY, name="pipeline")
    source = floats(device, 1, name="buffer")
    both = DescriptorSet(copy, source, Buffer(device, 4), name="set")
    (commands := device.compute.record()).dispatch(copy, 1, both)
    for _ in range(submits):
        device.compute.submit(commands)
    {"pipeline": copy, "set": both, "buffer": source}[victim].destroy()
    with pytest.raises(timeline.DestroyedObjectError, match=f"'{victim}'"):
        device.compute.submit(commands)


def test_what_is_destroyed_lasts_for_the_one_submit(device):
    copy, source, out = pipeline(device, COPY), floats(device, 1), Buffer(device, 4)
    (commands := device.compute.begin()).dispatch(copy, 1, both := DescriptorSet(copy, source, out))
    for each in (copy, source, both):
        each.destroy()
    device.wait_idle()
    device.compute.submit(commands)
    assert read(out) == [1]


def test_a_destroyed_resource_can_be_replaced(device):
    copy, source, out = pipeline(device, COPY), floats(device, 1), Buffer(device, 4)
    run(copy, 1, both := DescriptorSet(copy, source, out))
    source.destroy()
    with pytest.raises(timeline.DestroyedObjectError, match="'source'"):
        run(copy, 1, both)
    both[0] = floats(device, 2)
    run(copy, 1, both)
    assert read(out) == [2]


def test_a_table_grows_and_shrinks(device, lookup):
    table = DescriptorSet(lookup, [], out := Buffer(device, 160))
    for index in range(40):
        table[0, index] = texture(device, index + 1)
        run(lookup, index + 1, table)
    assert read(out) == list(range(1, 41))
    table[0] = [texture(device, -1)]
    run(lookup, 1, table)
    assert read(out)[:2] == [-1, 2]


def test_an_empty_entry_reads_as_zero(device, lookup):
    need(device, "nullDescriptor")
    table = DescriptorSet(
        lookup, [texture(device, 1), None, texture(device, 3)], out := floats(device, 9, 9, 9)
    )
    run(lookup, 3, table).wait()
    table[0, 0] = None
    run(lookup, 3, table)
    assert read(out) == [0, 0, 3]


def test_two_arrays_without_a_size_in_one_set(device, lookup):
    source = f"""{NONUNIFORM}{OUT} layout(binding = 1) uniform sampler2D t[];
    layout(binding = 2) buffer B {{ float v; }} b[];
    void main() {{
        uint i = gl_WorkGroupID.x; result.o[i] = b[i].v += texelFetch(t[i], ivec2(0), 0).r;
    }}"""
    add, out = pipeline(device, source), Buffer(device, 8)
    both = DescriptorSet(add, out, [texture(device, 1)], [floats(device, 10)])
    run(add, 1, both)
    both[1, 1], both[2, 1] = texture(device, 2), floats(device, 20)
    run(add, 2, both)
    assert read(out) == [12, 22]


def test_a_texture_of_a_table_is_rewritten(device, lookup):
    textures = [texture(device, 0) for _ in range(40)]
    table, results = DescriptorSet(lookup, textures, out := Buffer(device, 160)), []
    for step in range(1, 7):
        queue = (device.compute, device.graphics)[step % 2]
        commands = queue.begin()
        commands.dispatch(lookup, 40, table)
        commands.upload(textures[step], np.float32([step]))
        commands.dispatch(lookup, 40, table)
        results.append(commands.download(out, into=np.empty(40, np.float32)))
        queue.submit(commands)
    for step, download in enumerate(results, 1):
        assert download.result(30).tolist() == [n * (n <= step) for n in range(40)]


def test_a_table_costs_what_changes_in_it(device, lookup):
    table = DescriptorSet(
        lookup, [texture(device, n) for n in range(200)], out := Buffer(device, 800)
    )
    run(lookup, 200, table).wait()
    calls, written = count_calls(device), []

    def update(real, handle, count, writes, *rest):
        written.append(writes[0][5])
        return real(handle, count, writes, *rest)

    with intercepted(device, "vkUpdateDescriptorSets", update):
        for step in range(30):
            table[0, step] = texture(device, -step)
            run(lookup, 200, table).wait()
    device.wait_idle()
    assert written == [1] * 30 and not calls["vkAllocateDescriptorSets"]
    assert calls["vkDestroyImage"] == 30
    assert read(out) == [*range(0, -30, -1), *range(30, 200)]


def test_copies_are_bounded_by_the_work_in_flight(device, lookup, gate):
    table = DescriptorSet(lookup, [texture(device, 0)] * 40, out := Buffer(device, 160))
    textures, calls = [texture(device, n) for n in range(10)], count_calls(device)
    device.compute.submit(wait=gate.at(1))
    for index, each in enumerate(textures):
        table[0, index] = each
        run(lookup, 40, table)
    gate.signal(1)
    device.wait_idle()
    table[0, 10] = textures[1]
    run(lookup, 40, table)
    assert read(out)[:12] == [*range(10), 1, 0]
    assert calls["vkAllocateDescriptorSets"] == 10
    assert calls["vkCreateDescriptorPool"] - calls["vkDestroyDescriptorPool"] <= 3


@pytest.mark.parametrize("changes", [12, 100])
def test_a_table_that_changes_often_in_a_frame_keeps_its_copies(device, lookup, changes):
    textures, outs = [texture(device, n) for n in range(64)], []
    table, expected = DescriptorSet(lookup, textures, None), list(range(64))
    calls, seen = count_calls(device), set()
    for frame in range(5):
        commands = device.compute.begin()
        for index in (each % 64 for each in range(frame, frame + changes)):
            table[0, index], expected[index] = textures[frame], frame
            table[1] = out = Buffer(device, 256)
            commands.dispatch(lookup, 64, table)
            seen.update(bind._loan.item for bind in table._inner.binds.values())
            outs.append((out, expected.copy()))
        device.compute.submit(commands).wait()
    assert [read(out) for out, _ in outs] == [values for _, values in outs]
    assert calls["vkAllocateDescriptorSets"] == changes
    assert len(seen) == changes  # a copy that is made anew reuses a descriptor set


def test_a_set_gives_up_idle_copies_when_sets_are_short(device, lookup, monkeypatch):
    monkeypatch.setattr(copies.RawSets, "budget", 20)
    monkeypatch.setattr(copies.Copies, "budget", 4)
    textures = [texture(device, n) for n in range(64)]
    table = DescriptorSet(lookup, textures, Buffer(device, 256))
    for changes in (12, 1):
        commands = device.compute.begin()
        for index in range(changes):
            table[0, index] = textures[0]
            commands.dispatch(lookup, 64, table)
        device.compute.submit(commands).wait()
    assert [each.size for each in table._inner._copies.values()] == [1]


def test_a_growing_table_is_seldom_made_anew(device, lookup):
    table, calls = DescriptorSet(lookup, [], out := Buffer(device, 4 * 3200)), count_calls(device)
    for step in range(64):
        each = texture(device, step)
        for index in range(50 * step, 50 * step + 50):
            table[0, index] = each
        run(lookup, index + 1, table).wait()
    assert read(out) == [index // 50 for index in range(3200)]
    assert calls["vkAllocateDescriptorSets"] == 3  # for 1,024, 2,048 and 4,096 entries


def test_a_change_before_each_dispatch(device):
    copy, outs = pipeline(device, COPY), [Buffer(device, 4) for _ in range(200)]
    both, sources = DescriptorSet(copy, None, None), [floats(device, n) for n in range(7)]
    for frame in range(3):
        commands = device.compute.begin()
        for index, out in enumerate(outs):
            both[0], both[1] = sources[(index + frame) % 7], out
            commands.dispatch(copy, 1, both)
        device.compute.submit(commands).wait()
    assert [read(out) for out in outs] == [[(index + 2) % 7] for index in range(200)]


def test_a_loader_streams_into_a_table_while_work_runs(device, lookup):
    table = DescriptorSet(lookup, [texture(device, 1)] * 40, out := Buffer(device, 160))
    turns = threading.Semaphore(0)

    def load():
        for step in range(120):
            assert turns.acquire(timeout=60)
            table[0, step % 40] = texture(device, step + 2)

    loader, before, done = in_thread(load), [1] * 40, False
    while not done:
        done = loader.done()
        turns.release(3)
        run(lookup, 40, table)
        now = read(out)
        assert all(
            old <= new and (new == 1 or (new - 2) % 40 == n)
            for n, (old, new) in enumerate(zip(before, now, strict=True))
        )
        before = now
    loader.result()
    assert now == list(range(82, 122))


def test_a_recording_keeps_the_textures_that_its_table_had(device, lookup):
    table = DescriptorSet(
        lookup, [texture(device, n) for n in range(40)], out := Buffer(device, 160)
    )
    (commands := device.compute.record()).dispatch(lookup, 40, table)
    calls = count_calls(device)
    for step in range(4):
        table[0, step] = texture(device, -1)
        run(lookup, 40, table)
        assert read(out)[: step + 2] == [-1] * (step + 1) + [step + 1]
        device.wait_idle()
        device.compute.submit(commands)
        assert read(out) == list(range(40))
    commands.destroy()
    for _ in range(2):  # the first lets go of the textures, and the second frees them
        device.wait_idle()
    assert calls["vkDestroyImage"] == 4


def test_a_recording_is_refused_once_a_texture_of_its_table_is_destroyed(device, lookup):
    textures = [texture(device, n, name=str(n)) for n in range(40)]
    (commands := device.compute.record()).dispatch(lookup, 40, textures, Buffer(device, 160))
    for _ in range(3):
        device.compute.submit(commands)
    textures[7].destroy()
    with pytest.raises(timeline.DestroyedObjectError, match="'7'"):
        device.compute.submit(commands)


def test_indirect_arguments_that_are_also_in_a_table(device, lookup):
    source = f"""{NONUNIFORM}{OUT} layout(binding = 1) readonly buffer B {{ uint v; }} b[];
    void main() {{ result.o[gl_WorkGroupID.x] = b[gl_WorkGroupID.x].v; }}"""
    buffers, out = [Buffer(device, 12) for _ in range(40)], Buffer(device, 8)
    commands = device.compute.begin()
    commands.upload(buffers[0], np.uint32([2, 1, 1]))
    with barriers(device) as recorded:
        commands.bind(pipeline(device, source), out, buffers)
        commands.vkCmdDispatchIndirect(buffers[0], 0)
    device.compute.submit(commands)
    assert read(out) == [2, 0]
    target = Use.COMPUTE_READ | Use.INDIRECT_READ
    assert [each.memory for each in recorded] == [between(Use.TRANSFER_WRITE, target)]
