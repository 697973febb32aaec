"""No frame of a traceback holds an export of the program's data.

Python 3.11 and 3.12 crash when the collector finds an exported `memoryview` in a cycle, which a
kept exception easily makes. On any Python, an export keeps an `mmap` from being closed.
"""

import ctypes
import gc
import mmap
import threading
import time
import traceback

import computing
import numpy as np
import pytest
from helpers import NO_DEVICE_MEMORY, failing
from recorded import RGBA, contents
from sweeps import At, positions

import timeline
from timeline import Buffer, Image, Staging
from timeline._memory import host

SIZE = 2 * host.SMALL
SIDE = 256, SIZE // 1024


def exports_in(error):
    """What `ffi.from_buffer` has returned, among the locals and in their lists."""
    found = []
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            items = value if type(value) in (list, tuple) else [value]
            found += [frame for item in items if "FromBuf" in type(item).__name__]
    return found


class Transfers:
    """Each moves `data`. Those that end in `_down` keep it from being resized until collected."""

    def __init__(self, device):
        self.device, self.queue = device, device.graphics
        self.buffer, self.image = Buffer(device, SIZE), Image(device, SIDE, RGBA)
        self.staging, self.small = Staging(device.transfer), Staging(device.transfer, 1024)
        self.data = bytearray(np.random.default_rng(1).bytes(SIZE))

    def direct_up(self):
        self.staging.upload(self.buffer, self.data)

    def staged_up(self):
        self.staging.upload(self.buffer, self.data, wait=())

    def pieces_up(self):
        self.small.upload(self.buffer, self.data)

    def strided_up(self):
        for staging in (self.staging, self.small):
            staging.upload(self.buffer, np.frombuffer(self.data, np.uint32)[::-1])

    def commands_up(self):
        commands = self.queue.begin()
        commands.upload(self.buffer, self.data)
        commands.upload(self.image, self.data)
        self.queue.submit(commands)

    def staging_down(self):
        self.staging.download(self.buffer, into=self.data).result()
        self.staging.download(self.buffer, into=self.data).result()

    def image_down(self):
        self.staging.download(self.image, into=self.data).result()

    def dropped_down(self):
        self.staging.download(self.image, into=self.data).point.wait()

    def new_memory_down(self):
        self.staging.download(self.buffer).result()

    def map(self):
        with Buffer(self.device, SIZE, mapped=True).map() as view:
            view[:] = self.data


def interrupt_and_keep(at, operation, resizable):
    try:
        at.run(operation)
    except KeyboardInterrupt as interrupt:
        interrupt.cycle = interrupt
        assert not exports_in(interrupt), at.place
        resizable.append(0)
        resizable.pop()
    else:
        assert at.place is None, f"Ctrl-C was lost at {at.place}"


@pytest.mark.long
@pytest.mark.isolated
@pytest.mark.parametrize("kind", ["_up", "_down", "map"])
def test_ctrl_c_at_every_call_of_a_large_transfer(device, ctrl_c, monkeypatch, scale, kind):
    monkeypatch.setattr(host, "_LEAST_FOR_A_THREAD", SIZE // 4)
    transfers = Transfers(device)
    expected = bytes(transfers.data)
    transfers.commands_up()
    for name in (name for name in vars(Transfers) if name.endswith(kind)):
        (operation := getattr(transfers, name))()
        device.wait_idle()
        gc.collect()
        gc.freeze()  # so that each collection is quick
        for position in positions(operation, scale(150, None)):
            at = At(position, ctrl_c, collecting=True)
            resizable = kind == "_up" and name != "strided_up"  # whose array is an export
            interrupt_and_keep(at, operation, transfers.data if resizable else bytearray())
            gc.collect()
            assert device.wait_idle(30) and transfers.data == expected, at.place
    transfers.direct_up()
    assert contents(device.graphics, transfers.buffer) == expected


@pytest.mark.isolated
def test_a_refused_or_failed_transfer_lets_go_of_its_data(device, queue):
    buffer, image, gone = Buffer(device, SIZE), Image(device, (4, 4), RGBA), Buffer(device, SIZE)
    pipeline, commands = computing.giving(device, "", "1"), queue.begin()
    staging = Staging(device.transfer, 1024)
    gone.destroy()

    def fail_in_the_second_piece(data):
        with failing(device, "vkQueueSubmit2", None, NO_DEVICE_MEMORY):
            staging.upload(buffer, data, wait=())

    slips = [fail_in_the_second_piece, lambda data: commands.bind(pipeline, buffer, push=data)]
    slips += [lambda data: commands.vkCmdUpdateBuffer(buffer, SIZE, 4, data)]
    slips += [lambda data: staging.download(buffer, into=data, wait="no point")]
    for owner in (commands, staging):
        for target in (buffer[:4], image, gone):
            slips += [lambda data, o=owner, t=target: o.upload(t, data)]
            slips += [lambda data, o=owner, t=target: o.download(t, into=data)]
    for slip in slips:
        with mmap.mmap(-1, SIZE) as memory, memoryview(memory) as data:
            with pytest.raises(timeline.TimelineError) as kept:
                slip(data)
        assert memory.closed and not exports_in(kept.value)
        kept.value.cycle = kept.value
        del kept
        gc.collect()


def test_a_handler_that_raises_in_a_copy_waits_for_the_workers(monkeypatch):
    def memmove(*part):
        if threading.current_thread() is threading.main_thread():
            raise SystemExit  # as from a handler of SIGTERM
        time.sleep(0.05)
        real(*part)

    real, target = ctypes.memmove, bytearray(SIZE)
    monkeypatch.setattr(host, "_LEAST_FOR_A_THREAD", SIZE // 2)
    monkeypatch.setattr(ctypes, "memmove", memmove)
    with pytest.raises(SystemExit):
        host.copy(target, b"a" * SIZE, SIZE, threads=2)
    assert target[-1:] == b"a"


@pytest.mark.parametrize(
    "data",
    [np.float64(3), (ctypes.c_int * 2 * 2)((1, 2), (3, 4)), np.ones((2, 2), "u2, f4")],
    ids=["scalar", "ctypes", "structured"],
)
def test_any_contiguous_data_goes_in_pieces(device, queue, data):
    expected = memoryview(data).tobytes()
    Staging(queue, 1).upload(buffer := Buffer(device, len(expected)), data)
    assert contents(queue, buffer) == expected
