"""The ranges of draws, the lists of the `vkCmd*` methods, and what is active around a pass."""

from contextlib import contextmanager

import numpy as np
import pytest
import vulkan as vk
from computing import OUT, read
from computing import pipeline as compute
from drawing import CORNERS, FROM_BUFFER, attachment, filled, pipeline, texels, vertex_input

from timeline import Buffer, SetupError, UsageError, UsageTypeError, UsageValueError
from timeline._submit.bound import Bound

pytestmark = pytest.mark.once
VEC2, UINT16, UINT32 = vk.VK_FORMAT_R32G32_SFLOAT, 0, 1


@contextmanager
def drawing(device, **state):
    """Three vertices and three 16-bit indices are bound. The block must draw them."""
    target, commands = attachment(device), device.graphics.begin()
    with commands.render(target, clear=True) as draws:
        draws.bind(pipeline(device, vertex=FROM_BUFFER, **state))
        draws.vkCmdBindVertexBuffers(0, 1, [filled(device, CORNERS)], [0])
        draws.vkCmdBindIndexBuffer(filled(device, np.uint16([0, 1, 2])), 0, UINT16)
        yield draws
    device.graphics.submit(commands)
    assert texels(device, target) == {0.5}


def barriers(given):
    return vk.VkDependencyInfo(memoryBarrierCount=3, pMemoryBarriers=given)


BEYOND = {
    "vertices in bytes": (lambda d, b: d.vkCmdDraw(24, 1, 0, 0), "0 to 24.*'corner'.*3 of 8 bytes"),
    "first vertex": (lambda d, b: d.vkCmdDraw(3, 1, 1, 0), "vertices 1 to 4"),
    "small integers": (lambda d, b: d.vkCmdDraw(np.uint8(255), 1, np.uint8(2), 0), "2 to 257"),
    "indices": (lambda d, b: d.vkCmdDrawIndexed(6, 1, 0, 0, 0), "0 to 6.*3 of 16 bits"),
    "first index": (lambda d, b: d.vkCmdDrawIndexed(3, 1, 1, 0, 0), "indices 1 to 4"),
    "vertex offset": (lambda d, b: d.vkCmdDrawIndexed(3, 1, 0, 3, 0), "vertices 3 to 4"),
    "records": (lambda d, b: d.vkCmdDrawIndirect(b, 0, 32, 16), "drawCount"),
    "last record": (lambda d, b: d.vkCmdDrawIndexedIndirect(b, 16, 1, 0), "16 to 36"),
    "stride": (lambda d, b: d.vkCmdDrawIndirect(b, 0, 2, 0), "at least 16"),
    "record's offset": (lambda d, b: d.vkCmdDrawIndirect(b, 2, 1, 0), "multiple of 4"),
    "most records": (lambda d, b: d.vkCmdDrawIndirectCount(b, 0, b, 0, 3, 16), "maxDrawCount"),
    "count": (lambda d, b: d.vkCmdDrawIndirectCount(b, 0, b, 32, 1, 16), "countBufferOffset"),
    "bound vertices": (lambda d, b: d.vkCmdBindVertexBuffers(0, 2, [b, b], [0, 32]), "32 to 33"),
    "bindings": (lambda d, b: d.vkCmdBindVertexBuffers(999, 1, [b], [0]), "firstBinding"),
    "bound size": (lambda d, b: d.vkCmdBindVertexBuffers2(0, 1, [b], [8], [32], None), "8 to 40"),
    "bound indices": (lambda d, b: d.vkCmdBindIndexBuffer(b, 32, UINT16), "32 to 33"),
    "odd indices": (lambda d, b: d.vkCmdBindIndexBuffer(b, 2, UINT32), "multiple"),
    "index type": (lambda d, b: d.vkCmdBindIndexBuffer(b, 0, 4), "indexType"),
    "few buffers": (lambda d, b: d.vkCmdBindVertexBuffers(0, 2, [b], [0, 0]), "pBuffers.*1 items"),
    "few offsets": (lambda d, b: d.vkCmdBindVertexBuffers(0, 2, [b, b], (0,)), "pOffsets"),
    "no offsets": (lambda d, b: d.vkCmdBindVertexBuffers(0, 1, [b], None), "pOffsets"),
    "one struct": (lambda d, b: d.vkCmdSetScissor(0, 2, vk.VkRect2D()), "pScissors"),
    "an array": (lambda d, b: d.vkCmdSetScissor(0, 2, vk.ffi.new("VkRect2D[1]")), "pScissors"),
    "in a struct": (
        lambda d, b: d.vkCmdPipelineBarrier2(barriers(vk.VkMemoryBarrier2())),
        "1 items",
    ),
    "in a struct's list": (lambda d, b: d.vkCmdPipelineBarrier2(barriers([{}, {}])), "2 items"),
    "null in a struct": (lambda d, b: d.vkCmdPipelineBarrier2(barriers(None)), "pMemoryBarriers"),
    "constants": (lambda d, b: d.vkCmdSetBlendConstants([1, 1, 1]), "4 are read"),
    "bytes": (lambda d, b: d.vkCmdPushConstants(None, 1, 0, 8, np.float32(1)), "4 bytes"),
    "negative": (lambda d, b: d.vkCmdDraw(3, -1, 0, 0), "instanceCount of vkCmdDraw"),
}
WRONG_TYPES = {
    "offset": (lambda d, b: d.vkCmdBindVertexBuffers(0, 1, [b], 0), "pOffsets"),
    "NumPy's number": (lambda d, b: d.vkCmdBindVertexBuffers(0, 1, [b], np.int64(8)), "pOffsets"),
    "buffers": (lambda d, b: d.vkCmdBindVertexBuffers(0, 1, 8, [0]), "pBuffers"),
    "swapped": (lambda d, b: d.vkCmdBindVertexBuffers(0, 1, [0], [b]), "offset"),
    "viewports": (lambda d, b: d.vkCmdSetViewport(0, 1, 64), "pViewports"),
    "data": (lambda d, b: d.vkCmdPushConstants(None, 1, 0, 4, 7), "pValues"),
    "part": (lambda d, b: d.vkCmdBindVertexBuffers(0, 1, [b[8:]], [0]), "pBuffers.*no part"),
    "part of indices": (lambda d, b: d.vkCmdBindIndexBuffer(b[8:], 0, 0), "buffer.*no part"),
    "float": (lambda d, b: d.vkCmdDraw(3.0, 1, 0, 0), "vertexCount of vkCmdDraw"),
}


@pytest.mark.parametrize("what", BEYOND | WRONG_TYPES)
def test_a_mistake_raises_and_changes_nothing(device, what):
    mistake, message = (BEYOND | WRONG_TYPES)[what]
    with drawing(device) as draws:
        with pytest.raises(UsageValueError if what in BEYOND else UsageTypeError, match=message):
            mistake(draws, Buffer(device, 32))
        draws.vkCmdDrawIndexed(3, 1, 0, 0, 0)


def test_ranges_that_just_fit(device):
    records = filled(device, np.uint32([0, 0, 0, 0, 9, 3, 1, 0, 0]))
    with drawing(device) as draws:
        draws.vkCmdDraw(0, 1, 99, 0)
        draws.vkCmdDraw(99, 0, 0, 0)
        draws.vkCmdDrawIndirect(records, 0, 2, 20)


def test_the_last_vertex_needs_no_padding_and_each_bind_counts_anew(device):
    padded = np.float32([9, -1, -1, 9, 3, -1, 9, -1, 3])
    with drawing(device, pVertexInputState=vertex_input(12, (0, VEC2, 0))) as draws:
        with pytest.raises(UsageValueError, match="2 of 12 bytes"):
            draws.vkCmdDraw(3, 1, 0, 0)
        draws.vkCmdBindVertexBuffers(0, 1, [buffer := filled(device, padded)], [4])
        draws.vkCmdDraw(3, 1, 0, 0)
        draws.vkCmdBindVertexBuffers(0, 1, [buffer], [8])
        with pytest.raises(UsageValueError, match="from byte 8"):
            draws.vkCmdDraw(3, 1, 0, 0)
        draws.vkCmdBindVertexBuffers(0, 1, [buffer], [2])
        with pytest.raises(UsageValueError, match="multiple of 4 bytes, for 'corner'"):
            draws.vkCmdDraw(3, 1, 0, 0)


def test_instances(device):
    per_instance = vertex_input(8, (0, VEC2, 0), rate=vk.VK_VERTEX_INPUT_RATE_INSTANCE)
    with drawing(device) as draws:
        draws.vkCmdDraw(3, 9, 0, 0)
        draws.bind(pipeline(device, vertex=FROM_BUFFER, pVertexInputState=per_instance))
        draws.vkCmdDraw(9, 2, 0, 1)
        with pytest.raises(UsageValueError, match=r"instances 1 to 4.*'corner'"):
            draws.vkCmdDraw(3, 3, 0, 1)
        with pytest.raises(UsageValueError, match="instances 0 to 4"):
            draws.vkCmdDrawIndexed(3, 4, 0, 0, 0)


def test_a_stride_from_the_bind(device):
    dynamic = vk.VkPipelineDynamicStateCreateInfo(pDynamicStates=[1000267005])
    with drawing(device, pDynamicState=dynamic) as draws:
        draws.vkCmdBindVertexBuffers2(0, 1, [buffer := filled(device, CORNERS)], [0], None, [16])
        with pytest.raises(UsageValueError, match="2 of 16 bytes"):
            draws.vkCmdDraw(3, 1, 0, 0)
        draws.vkCmdBindVertexBuffers2(0, 1, [buffer], [0], [24], [8])
        draws.vkCmdDraw(3, 1, 0, 0)


@pytest.mark.parametrize("escaped", [False, True])
def test_a_raw_bind_replaces_what_was_known(device, escaped):
    longer = filled(device, np.tile(CORNERS, 2))
    with drawing(device) as draws:
        raw = draws.handle if escaped else draws
        draws.vkCmdBindVertexBuffers(0, 1, [Buffer(device, 8)], [0])
        vk.vkCmdBindVertexBuffers(raw, 0, 1, [longer.handle], [0])
        draws.vkCmdDraw(3, 1, 3, 0)


def test_several_draws_in_one_command(new_device):
    try:
        device = new_device(features=["multiDraw"])
    except SetupError as error:
        pytest.skip(str(error))
    with drawing(device) as draws:
        with pytest.raises(UsageValueError, match="vertices 2 to 5"):
            draws.vkCmdDrawMultiEXT(2, [(0, 3), (2, 3)], 1, 0, 8)
        draws.vkCmdDrawMultiEXT(2, [(0, 3), (0, 3)], 1, 0, 8)


def test_a_repeated_draw_only_compares(device, monkeypatch):
    with drawing(device) as draws:
        draws.vkCmdDraw(3, 1, 0, 0)
        monkeypatch.delattr(Bound, "_count")
        draws.vkCmdDrawIndirect(Buffer(device, 16), 0, 1, 0)
        monkeypatch.delattr(Bound, "check_can_draw")
        draws.vkCmdDraw(2, 1, 1, 0)
        draws.vkCmdDrawIndexed(3, 1, 0, 0, 0)


@pytest.mark.parametrize(
    "dispatch",
    [
        lambda commands, buffer: commands.vkCmdDispatch(1, 1, 1),
        lambda commands, buffer: commands.vkCmdDispatchIndirect(buffer, 0),
        lambda commands, buffer: vk.vkCmdDispatch(commands, 1, 1, 1),
    ],
)
def test_a_dispatch_needs_a_pipeline(device, queue, dispatch):
    groups, result, commands = (
        filled(device, np.uint32([1, 1, 1])),
        Buffer(device, 4),
        queue.begin(),
    )
    vk.vkCmdSetLineWidth(commands, 1)
    with pytest.raises(UsageError, match="no pipeline to dispatch"):
        dispatch(commands, groups)
    commands.bind(compute(device, OUT + "void main() { result.o[0] = 3; }"), result)
    dispatch(commands, groups)
    queue.submit(commands)
    assert read(result) == [3]


@pytest.mark.parametrize("raw", [False, True])
def test_a_query_belongs_inside_the_block(device, queue, raw):
    info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_OCCLUSION, queryCount=2)
    pool, commands = vk.vkCreateQueryPool(device.handle, info, None), queue.begin()
    target, counts = attachment(device), Buffer(device, 4)
    commands.vkCmdResetQueryPool(pool, 0, 2)
    vk.vkCmdBeginQuery(commands, pool, 0, 0) if raw else commands.vkCmdBeginQuery(pool, 0, 0)
    with pytest.raises(UsageError, match=r"a query active.*inside the block"):
        commands.render(target).__enter__()
    with pytest.raises(UsageError, match="end it before the submit"):
        queue.submit(commands)
    vk.vkCmdEndQuery(commands, pool, 0) if raw else commands.vkCmdEndQuery(pool, 0)
    with pytest.raises(UsageError, match="still has a query"), commands.render(target) as draws:
        draws.vkCmdBeginQuery(pool, 1, 0)
    with commands.render(target) as draws:
        draws.bind(pipeline(device), push=bytes(4))
        draws.vkCmdBeginQuery(pool, 1, 0)
        draws.vkCmdDraw(3, 1, 0, 0)
        draws.vkCmdEndQuery(pool, 1)
    commands.vkCmdCopyQueryPoolResults(pool, 1, 1, counts, 0, 4, vk.VK_QUERY_RESULT_WAIT_BIT)
    queue.submit(commands)
    assert read(counts) != [0]
    vk.vkDestroyQueryPool(device.handle, pool, None)


def test_a_condition_around_a_pass_raises(new_device):
    try:
        device = new_device(features=["conditionalRendering"])
    except SetupError as error:
        pytest.skip(str(error))
    flag, commands = Buffer(device, 4, usage=0x200), device.graphics.begin()
    begin = vk.VkConditionalRenderingBeginInfoEXT(buffer=flag.handle)
    commands.vkCmdBeginConditionalRenderingEXT(begin)
    with pytest.raises(UsageError, match="conditional rendering active"):
        commands.render(attachment(device)).__enter__()
    commands.vkCmdEndConditionalRenderingEXT()
    with commands.render(target := attachment(device), clear=2):
        pass
    device.graphics.submit(commands)
    assert texels(device, target) == {2}
