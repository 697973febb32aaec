"""A signal handler or a finaliser may cut into a command or a submit, and the order still holds."""

from contextlib import suppress

import pytest
from computing import COPY, floats, giving, pipeline, read, texture, upload
from helpers import fill, words
from raw_vulkan import barriers
from sweeps import At, positions

from timeline import Buffer, DescriptorSet, UsageError, Use
from timeline._shaders import copies

FIVE = 0x40A00000  # as a float


def ctrl_c():
    raise KeyboardInterrupt


@pytest.mark.parametrize("inner_queue", ["graphics", "transfer"])
def test_a_submit_at_every_call_of_a_submit(device, queue, messages, inner_queue):
    """The inner submit is refused, or else it comes wholly before or after the outer submit."""
    other, buffer, refused = getattr(device, inner_queue), Buffer(device, 16), set()

    def filling(queue, word):
        commands = queue.begin()
        commands.vkCmdFillBuffer(buffer, 0, 16, word)
        return commands

    def prepared():
        fill(queue, buffer, 0).wait()
        outer, inner, done = filling(queue, 1), filling(other, 2), []

        def cut_in():
            try:
                done.append((2, other.submit(inner)))
            except UsageError as error:
                refused.add("inside a submit" in str(error))

        return lambda: done.append((1, queue.submit(outer))), cut_in, done

    for position in positions(prepared()[0]):
        submit, cut_in, done = prepared()
        (at := At(position, cut_in)).run(submit)
        assert len({point for _, point in done}) == len(done), at.place
        if other is queue:
            assert words(buffer) == {max(done, key=lambda each: each[1].value)[0]}, at.place
        assert device.wait_idle(30) and not messages, at.place
    assert refused == {True}


def test_a_dispatch_after_ctrl_c_still_follows_the_upload(device):
    copy, source, result = pipeline(device, COPY), floats(device, 0), floats(device, 0)

    def prepared():
        commands = device.compute.begin()
        commands.vkCmdFillBuffer(source, 0, 4, FIVE)
        return commands, lambda: commands.dispatch(copy, 1, source, result)

    prepared()[1]()
    for position in positions(prepared()[1]):
        commands, dispatch = prepared()
        with barriers(device) as seen:
            with suppress(KeyboardInterrupt):
                (at := At(position, ctrl_c)).run(dispatch)
            dispatch()
        assert seen, at.place
        device.compute.submit(commands)
        assert read(result) == [5]


def test_a_layout_that_ctrl_c_leaves_in_doubt_is_not_submitted(device, messages):
    declarations = "layout(binding = 1) uniform sampler2D picture;"
    fetch = giving(device, declarations, "texelFetch(picture, ivec2(0), 0).r")
    image, result, outcomes = texture(device, 5), floats(device, 0), set()

    def prepared():
        upload(result, [0]).wait()
        commands = device.compute.begin()
        commands.download(image)
        return commands, lambda: commands.dispatch(fetch, 1, result, image)

    prepared()[1]()
    for position in positions(prepared()[1]):
        commands, dispatch = prepared()
        with suppress(KeyboardInterrupt):
            (at := At(position, ctrl_c)).run(dispatch)
        dispatch()
        try:
            device.compute.submit(commands)
        except UsageError as error:
            outcomes.add("record it again" in str(error) and "refused")
            messages.clear()  # the layer has seen the second dispatch being recorded
        else:
            outcomes.add(read(result) == [5] and "right")
        assert not messages, at.place
    assert outcomes == {"refused", "right"}


def test_ctrl_c_loses_no_write_to_a_member_of_a_table(device, monkeypatch, messages):
    monkeypatch.setattr(copies, "LEAST_IN_A_TABLE", 1)
    copy, source, result = pipeline(device, COPY), floats(device, 0), floats(device, 0)
    table = DescriptorSet(copy, source, result)

    def prepared():
        commands = device.compute.begin()
        commands.dispatch(copy, 1, table)
        commands.vkCmdFillBuffer(source, 0, 4, FIVE)
        return commands, lambda: commands.dispatch(copy, 1, table)

    for position in positions(prepared()[1]):
        commands, dispatch = prepared()
        with barriers(device) as seen:
            with suppress(KeyboardInterrupt):
                (at := At(position, ctrl_c)).run(dispatch)
            dispatch()
        try:
            device.compute.submit(commands)
        except UsageError:
            messages.clear()
        else:
            sources = [stages for each in seen for stages, *_ in each.memory]
            assert any(each & Use.TRANSFER_WRITE.stages for each in sources), at.place
