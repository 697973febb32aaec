"""Queues: begin, submit, and get a point back."""

from __future__ import annotations

from collections.abc import Sequence
from threading import RLock
from typing import TYPE_CHECKING, Any, Protocol

from .._driver.binding import raw_handle
from .._driver.errors import UsageError, wrong_type
from .._sync.context import DeviceObject
from .._sync.draining import PATIENCE
from .._sync.fence import Fence
from .._sync.links import Links, Signals, Waits
from .._sync.point import TimelinePoint
from .._sync.semaphore import QueueTimeline
from .backlog import Backlog
from .batches import Batches
from .commands import ENDED, CommandBuffer
from .pool import CommandPool
from .turns import Turns

if TYPE_CHECKING:
    from .device import Device

_NOTHING: tuple[()] = ()
_new = object.__new__


class SubmitHook(Protocol):
    """Sees each submit of one queue, under that queue's lock."""

    def before(self, command_buffers: tuple[Any, ...], label: str | None) -> tuple[Any, ...]:
        """Returns the command buffers to submit."""

    def after(self, value: int, links: Links | None) -> None:
        """Only called if the submit succeeded."""


class Queue(DeviceObject):
    """A `VkQueue` with a timeline of its own. Thread-safe; raw calls on it do not take its lock."""

    _kind = "QUEUE"

    def __init__(self, device: Device, handle: Any, family: int, name: str) -> None:
        self._table = self._attach(device, name)
        self.device = device
        self.family = family
        self._flags: int = device._gpu.families[family].queueFlags
        self._timeline = QueueTimeline(device, name)
        self._deferred = self._context.deferred
        self._lock = RLock()  # reentrant only so that re-entry can raise, and not hang
        self._turns = Turns(self._timeline)
        self._pool = CommandPool(self._timeline, family)
        self._free_slots = self._pool.free
        self._busy_slots = self._pool.busy
        self._batches = Batches(handle, self._timeline._handle)
        self._backlog = Backlog(self._timeline, device._gpu.properties.vendorID)
        self._hook: SubmitHook | None = None
        self._register(self._context, handle, name)
        self._make_internal()

    @property
    def last_point(self) -> TimelinePoint:
        """The point of the last submit that succeeded. It covers all the earlier ones."""
        return self._timeline.last_point

    def begin(self) -> CommandBuffer:
        """A command buffer that is recording. It is recycled once its submit's point is reached."""
        on_streak = self._turns.timing and self._turns.enter()
        if self._deferred.pending or self._context.broken:
            on_streak &= not self._tend()
        try:
            slot = self._free_slots.pop()
        except IndexError:
            slot = self._pool.take()
        begin = self._table.vkBeginCommandBuffer  # Python is slow to call an attribute in place
        if result := begin(*slot.to_begin):  # it resets the buffer, too
            raise self._table.error(result, "vkBeginCommandBuffer")
        commands = CommandBuffer()  # filled in here, as a call of __init__ would show in the time
        commands._queue = commands._state = self
        commands._slot = slot
        commands._releases = ()
        commands._name = None
        if on_streak:
            self._turns.leave()
        return commands

    def submit(
        self,
        *command_buffers: CommandBuffer | Any,
        wait: Waits = _NOTHING,
        signal: Signals = _NOTHING,
        fence: Fence | None = None,
        label: str | None = None,
    ) -> TimelinePoint:
        """Submit our command buffers, raw ones that are ended, or none. Never waits for them.

        If it raises a `UsageError` or an `OutOfMemoryError`, nothing was submitted or used up.
        `label` names the submit in a trace.
        """
        # Long for a reason: each helper call here would add a twentieth to the cost of a submit.
        on_streak = self._turns.timing and self._turns.enter()
        timeline = self._timeline
        last = timeline._last
        if self._deferred.pending or last >= timeline._tend_at:
            on_streak &= not self._tend()
            last = timeline._last
        links = None
        if wait is not _NOTHING or signal is not _NOTHING or fence is not None:
            links = Links(timeline, self._flags, wait, signal, fence)
        value, in_driver = 0, False
        try:
            self._lock.acquire()  # `with` takes three times as long
            if timeline._claimed != timeline._last or timeline._seen < 0:
                self._refuse()
            timeline._claimed = value = timeline._last + 1
            hook, batches = self._hook, self._batches
            if hook is not None:
                command_buffers = hook.before(command_buffers, label)
            index = len(command_buffers)
            if (index != 1 or batches.count != 1) or (
                type(one := command_buffers[0]) is CommandBuffer and one._state is not self
            ):
                links = self._check_commands(command_buffers, links)
            arguments = batches.plain
            if links is not None:
                links.claim(value)
                arguments = batches.link(links)
            while index:  # enumerate would cost a tenth of the whole call
                index -= 1
                commands = command_buffers[index]
                if type(commands) is CommandBuffer:
                    slot = commands._slot
                    if commands._state is not ENDED:
                        commands._state = ENDED
                        end = self._table.vkEndCommandBuffer
                        if result := end(*slot.to_end):
                            commands.destroy()
                            raise self._table.error(result, "vkEndCommandBuffer")
                    commands._slot = None
                    commands._state = slot.value = value
                    self._busy_slots.append(slot)
                    batches.addresses[index] = slot.address
                else:
                    try:  # cffi checks the type, and null is refused as None is
                        batches.commands[index].commandBuffer = commands or None
                    except (TypeError, ValueError):
                        raise _no_command_buffer(commands) from None
            batches.value[0], submit = value, self._table.vkQueueSubmit2
            in_driver = True  # Python looks for Ctrl-C when a call returns, so the call is made
            if result := submit(*arguments):
                in_driver = False
                raise self._table.submit_error(result, "vkQueueSubmit2")
            timeline._last = value
            if hook is not None:
                hook.after(value, links)
        except BaseException:
            if value > timeline._last:
                self._recover(in_driver, command_buffers, links)
            raise
        finally:
            try:  # noqa: SIM105
                self._lock.release()
            except RuntimeError:  # Ctrl-C came while we waited for it
                pass
        if on_streak or value - last > 1:  # or another thread got in first
            self._turns.submitted(on_streak)
        point = _new(TimelinePoint)
        point._semaphore = timeline
        point._value = value
        return point

    def wait_idle(self, timeout: float | None = None, *, timeout_ns: int | None = None) -> bool:
        """Wait for the last point, then run the deferred callbacks that are due."""
        done = self.last_point.wait(timeout, timeout_ns=timeout_ns)
        self._deferred.run()
        return done

    def destroy(self) -> None:
        """Does nothing: a queue lives and ends with its device."""

    def _check_commands(self, together: Sequence[Any], links: Links | None) -> Links | None:
        """The checks that one command buffer, fresh from `begin`, cannot fail."""
        if len(together) != self._batches.count:
            self._batches.resize(len(together))
        self._timeline._tend_at -= len(together)
        earlier: set[CommandBuffer] = set()
        for commands in together:
            if type(commands) is not CommandBuffer:
                if not raw_handle(commands, "VkCommandBuffer"):
                    raise _no_command_buffer(commands)
                continue
            for point in commands._check_submit(self, earlier):
                links = links or Links(self._timeline, self._flags, (), (), None)
                links.add_waits([point])
            earlier.add(commands)
        return links

    def _refuse(self) -> None:
        self._context.check()
        raise UsageError(f"cannot submit to {self} from inside its submit (in a signal handler?)")

    def _recover(self, in_driver: bool, together: Sequence[Any], links: Links | None) -> None:
        """A submit has raised. Undo it, unless the driver may have taken it."""
        timeline = self._timeline
        value = timeline._claimed
        if in_driver:
            timeline._last = value
            self._vouch()  # an interrupt took the result with it, which may have been a failure
            return
        timeline._claimed = timeline._last
        with self._pool.lock:
            for commands in together:  # `submit` went through them backwards
                ours = type(commands) is CommandBuffer and commands._queue is self
                if ours and commands._value == value:
                    commands._slot = self._busy_slots.pop()
                    commands._state, commands._slot.value = ENDED, 0
        if links is not None:
            links.undo(value)
        if timeline._awaited >= value:  # meanwhile, another queue's signal was ordered after ours
            self._vouch()

    def _vouch(self) -> None:
        """Signal the next value with an empty submit, so that it is certain to be reached."""
        timeline = self._timeline
        timeline._claimed = timeline._last = self._batches.value[0] = timeline._last + 1
        if result := self._table.vkQueueSubmit2(*self._batches.bare):
            self._table.lose("two submits in a row failed", result, "vkQueueSubmit2")

    def _tend(self) -> bool:
        """The slow path of `begin` and `submit`, with no lock held. Says whether callbacks ran."""
        self._context.check()
        timeline = self._timeline
        if timeline._last >= timeline._tend_at:
            self._backlog.limit()
        return self._deferred.pending and self._deferred.run()

    def _wait_out_submit(self) -> bool:
        """Let a thread that is inside a submit leave it. False if it is stuck there."""
        if self._lock.acquire(timeout=PATIENCE):
            self._lock.release()
            return True
        return False

    def _free(self) -> None:
        self._pool.destroy()
        self._timeline._freed = True
        self._timeline._free()

    def _details(self) -> str:
        return f"family {self.family}, {self._timeline._last} submits"


def _no_command_buffer(given: object) -> UsageError:
    return wrong_type("what to submit", "a CommandBuffer or a VkCommandBuffer", given)
