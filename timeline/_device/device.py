"""The device, as the program sees it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Protocol

from .._basics.arguments import check_callable, checked_name, integer, strings
from .._basics.errors import SetupError, UsageError, wrong_type
from .._basics.interrupts import checkpoint, uninterrupted
from .._driver.binding import CData, checked_handle
from .._lifetime import Child, Object, constructor, inner_of, refuse_if_forked
from .._setup.features import Enabled, Request, Selection
from .._setup.gpu import SWAPCHAIN, Gpu, choose_gpu
from .._setup.instance import Instance, borrowed, instance_of
from .._shaders.samplers import Sampler, Samplers
from .._submit.logical import LogicalDevice, logical_device_of
from .._sync.blocking import time_limit
from .._sync.counter import Moment
from .._sync.links import as_items
from .._sync.semaphore import Point, moment_of
from .closing import Closer
from .dropped import close_dropped
from .queue import Queue

RawQueue = tuple[CData, int]  # a VkQueue and its family's index


class Surface(Protocol):
    """`timeline.Surface`, which this layer cannot name."""

    instance: Instance


class Device(Object[Closer]):
    """A GPU with its queues: `graphics`, `compute` and `transfer`, which may be one. Thread-safe.

    Alone, `Device()` makes its own instance and takes the best GPU. With a `surface`, it takes one
    that can present there. `gpu` is an index or part of a name. `features` are names, such as
    "rayQuery", or feature structs; each brings its extension, and what that depends on.
    `validation` and `shader_printing` are as for `Instance`.

    The features of ordinary shaders are on where the GPU offers them. So is robust access, which
    keeps a shader inside its buffers; `robust=False` turns that off.

    It first closes each device that you have dropped with all its objects, unless one is raw.

    Raises `SetupError` if there is no driver, or no GPU has all that is asked for.
    """

    @constructor
    def __init__(
        self,
        instance: Instance | None = None,
        *,
        surface: Surface | None = None,
        gpu: str | int | None = None,
        extensions: Iterable[str] = (),
        features: Iterable[object] = (),
        robust: bool = True,
        validation: bool = False,
        shader_printing: bool = False,
        name: str | None = None,
    ) -> None:
        checked_name(name)
        wanted = strings("extensions", extensions)
        request = Request(features)
        given = _given_instance(instance, surface, validation, shader_printing)
        target = None if surface is None else _surface_handle(surface)
        close_dropped()
        with ExitStack() as on_failure:
            self.instance = given or on_failure.enter_context(
                Instance(validation=validation, shader_printing=shader_printing)
            )
            table, at_hand = instance_of(self.instance).table, self.instance.extensions
            wanted += [SWAPCHAIN] * bool(target)
            chosen = choose_gpu(
                table, gpu, target, lambda g: Selection(g, at_hand).add_request(wanted, request)
            )
            selection = Selection(chosen, at_hand)
            selection.add_request(wanted, request)
            selection.add_defaults(request, bool(robust))
            families = chosen.choose_families(target)
            assert families is not None
            handle = chosen.create_device(families, selection.extensions, selection.chain())
            self._start(chosen, handle, selection.enabled(), name, True, given is None)
            on_failure.pop_all()
        self._add_queues([(self._first_queue(family), family) for family in families])

    @classmethod
    @uninterrupted
    def adopt(
        cls,
        instance: CData,
        physical_device: CData,
        device: CData,
        *,
        graphics: RawQueue,
        compute: RawQueue | None = None,
        transfer: RawQueue | None = None,
        extensions: Iterable[str] = (),
        features: Iterable[str] = (),
        name: str | None = None,
    ) -> Device:
        """Work on handles made with raw calls. They stay the caller's, and are never destroyed.

        Each queue is a pair of a `VkQueue` and its family's index. The device needs Vulkan 1.3
        with `timelineSemaphore` and `synchronization2` enabled. Vulkan cannot say what else is, so
        list the `extensions` and `features` that are.

        Raises `UsageTypeError` for a handle of the wrong kind, and `SetupError` before Vulkan 1.3.
        """
        refuse_if_forked()
        checked_name(name)
        checked_handle("physical_device", physical_device, "VkPhysicalDevice")
        checked_handle("device", device, "VkDevice")
        enabled = Enabled(
            frozenset(strings("extensions", extensions)), frozenset(strings("features", features))
        )
        self = cls.__new__(cls)
        with ExitStack() as on_failure:
            raw = not isinstance(instance, Instance)
            self.instance = on_failure.enter_context(borrowed(instance)) if raw else instance
            gpu = Gpu(instance_of(self.instance).table, physical_device)
            queues = [_raw_queue(gpu, q or graphics) for q in (graphics, compute, transfer)]
            self._start(gpu, device, enabled, name, False, raw)
            on_failure.callback(self._inner.destroy_with_children)
            self._add_queues(queues)
            self._logical.planner.raw.note_raw_queue()
            checkpoint()  # now, while a failure still destroys the device
            on_failure.pop_all()
        return self

    def _start(
        self, gpu: Gpu, handle: CData, enabled: Enabled, name: str | None, *owns: bool
    ) -> None:
        self.gpu_name = gpu.name
        self.limits = copy.copy(gpu.limits)
        self.extensions, self.features = enabled
        self._logical = LogicalDevice(instance_of(self.instance), gpu, handle, enabled)
        self._create(self._logical.instance.parent, name, Closer, self._logical, *owns)

    def _first_queue(self, family: int) -> CData:
        table = self._logical.table
        return table.get("vkGetDeviceQueue", "VkQueue", table.handle, family, 0)

    def _add_queues(self, queues: list[RawQueue]) -> None:
        if not self._logical.table.vkQueueSubmit2:
            raise SetupError("the device lacks vkQueueSubmit2: create it for Vulkan 1.3")
        by_handle: dict[CData, Queue] = {}
        for (handle, family), role in zip(queues, ("graphics", "compute", "transfer"), strict=True):
            if handle not in by_handle:
                by_handle[handle] = Queue(self, self._logical, handle, family, role)
        self.queues = tuple(by_handle.values())
        self.graphics, self.compute, self.transfer = (by_handle[handle] for handle, _ in queues)
        self._inner.warn_if_dropped()

    @property
    def physical_device(self) -> CData:
        """The raw `VkPhysicalDevice`."""
        self._logical.instance.become_raw()
        return self._logical.gpu.handle

    def sampler(self, **fields: object) -> Sampler:
        """A sampler with these fields of `VkSamplerCreateInfo`. By default it is linear, repeats,
        and uses all levels. Equal samplers are shared, and last as long as the device."""
        return logical_device_of(self).add_on(Samplers).get(**fields)

    def wait_idle(self, timeout: float | None = None, *, timeout_ns: int | None = None) -> bool:
        """Wait for everything submitted so far, or return False after `timeout` seconds.

        Then run the deferred callbacks that are due, and give spare memory back. With no timeout,
        raises `DeadlockError` if the work is behind a gate that nothing could open.
        """
        self._inner.check()
        logical = self._logical
        done = logical.wait_all(logical.submitted(), time_limit(timeout, timeout_ns))
        logical.catch_up()
        logical.trim()
        return done

    def defer(self, points: Point | Iterable[Point], callback: Callable[[], object]) -> None:
        """Run `callback` once, on a later `submit`, `begin`, `wait_idle`, `destroy` or `Device()`
        that finds all the `points` reached. If it raises, that is logged and the others still run.

        Raises `UsageError` for a point of another device.
        """
        check_callable("callback", callback)
        logical = self._logical
        moments = list(filter(None, [moment_of(p, "what to defer on") for p in as_items(points)]))
        for timeline, _ in moments:
            if timeline.parent is not logical or not timeline.of_queue:
                timeline.check_for(logical)
        logical.health.keep_open(self._add_callback, moments, callback)

    def _add_callback(self, moments: Iterable[Moment], callback: Callable[[], object]) -> None:
        self._inner.check()
        self._logical.health.check_clean_up()
        self._logical.callbacks.add(moments, callback)

    def destroy(self) -> None:
        """Finish the submitted work, run the deferred callbacks, and destroy the device.

        Raises `LiveChildrenError`, leaving the device usable, while the program holds objects that
        were made from it. Other threads that are using it get `DestroyedObjectError`.

        Raises `UsageError` in a deferred callback, and in a finaliser or a signal handler that has
        cut into a call on this device.
        """
        self._inner.destroy()


def _given_instance(
    instance: Instance | None, surface: Surface | None, validation: bool, shader_printing: bool
) -> Instance | None:
    if surface is not None:
        if not isinstance(getattr(surface, "instance", None), Instance):
            raise wrong_type("surface", "a Surface", surface)
        if instance not in (None, surface.instance):
            raise UsageError(f"{surface} belongs to another instance")
        instance = surface.instance
    if instance is not None:
        instance_of(instance)
        if validation and not instance.validation:
            raise UsageError("validation is an instance's to turn on: Instance(validation=True)")
        if shader_printing and not instance.shader_printing:
            raise UsageError(
                "shader printing is an instance's to turn on: Instance(shader_printing=True)"
            )
    return instance


def _surface_handle(surface: Surface) -> CData:
    inner = inner_of(surface, Child, "surface", "a Surface")
    inner.check()
    return checked_handle("surface", inner.handle, "VkSurfaceKHR")


def _raw_queue(gpu: Gpu, queue: RawQueue) -> RawQueue:
    if not isinstance(queue, tuple) or len(queue) != 2:
        raise wrong_type("a queue", "a pair of a VkQueue and its family's index", queue)
    handle, family = queue
    family = integer("a queue's family", family, high=len(gpu.families) - 1)
    return checked_handle("a queue", handle, "VkQueue"), family
