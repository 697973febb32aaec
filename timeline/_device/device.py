"""The device: its queues, deferred work, and an end that frees nothing in use."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Protocol

from .._driver import old_layer
from .._driver.arguments import integer, strings
from .._driver.binding import NULL, checked_handle, vk
from .._driver.errors import SetupError, UsageError, wrong_type
from .._driver.lifetime import Object, checked_name, refuse_if_forked, refuse_live_children
from .._sync.context import Context
from .._sync.links import as_items
from .._sync.point import NO_TIMELINE, TimelinePoint
from .._sync.waiting import wait_all
from . import closing
from .gpu import SWAPCHAIN, Gpu, choose_gpu, create_device, split_features, with_defaults
from .instance import Instance, check_instance
from .queue import Queue

RawQueue = tuple[Any, int]  # a VkQueue and its family's index


class SurfaceLike(Protocol):
    instance: Instance

    @property
    def handle(self) -> Any: ...


class Device(Object):
    """A GPU with its queues. Alone, `Device()` makes its own instance and takes the best GPU.

    `features` are names of core features, or feature structs. Thread-safe.
    """

    _kind = "DEVICE"
    _warn_if_dropped = False

    def __init__(
        self,
        instance: Instance | None = None,
        *,
        surface: SurfaceLike | None = None,
        gpu: str | int | None = None,
        extensions: Iterable[str] = (),
        features: Iterable[Any] = (),
        validation: bool = False,
        name: str | None = None,
    ) -> None:
        checked_name(name)
        wanted = strings("extensions", extensions)
        names, structs = split_features(features)
        instance = _given_instance(instance, surface, validation)
        self._owns_instance, self._owned = instance is None, True
        with ExitStack() as on_failure:
            if instance is None:
                instance = on_failure.enter_context(Instance(validation=validation))
            target = None if surface is None else surface.handle
            chosen = choose_gpu(
                instance._table, gpu, wanted + [SWAPCHAIN] * bool(target), names, target
            )
            if "VK_KHR_surface" in instance.extensions or target:
                wanted += chosen.extensions() & {SWAPCHAIN}
            enabled = with_defaults(chosen, wanted, names)
            families = chosen.choose_families(target)
            assert families is not None
            handle = create_device(chosen, families, *enabled, structs)
            queues = [(vk.vkGetDeviceQueue(handle, family, 0), family) for family in families]
            self._start(instance, chosen, handle, queues, *enabled, name)
            on_failure.pop_all()

    @classmethod
    def adopt(
        cls,
        instance: Any,
        physical_device: Any,
        device: Any,
        *,
        graphics: RawQueue,
        compute: RawQueue | None = None,
        transfer: RawQueue | None = None,
        extensions: Iterable[str] = (),
        features: Iterable[str] = (),
        name: str | None = None,
    ) -> Device:
        """Work on handles made with raw calls. They stay the caller's, and are never destroyed.

        The device needs Vulkan 1.3 with `timelineSemaphore` and `synchronization2` enabled.
        Vulkan cannot say what else is, so list the `extensions` and `features` that are.
        """
        refuse_if_forked()
        checked_name(name)
        enabled = set(strings("extensions", extensions)), set(strings("features", features))
        if not isinstance(instance, Instance):
            instance = Instance._borrow(checked_handle("instance", instance, "VkInstance"))
        instance._check_alive()
        gpu = Gpu(
            instance._table, checked_handle("physical_device", physical_device, "VkPhysicalDevice")
        )
        queues = [_raw_queue(gpu, q) for q in (graphics, compute or graphics, transfer or graphics)]
        self = cls.__new__(cls)
        self._owns_instance, self._owned = not instance._owned, False
        self._start(
            instance, gpu, checked_handle("device", device, "VkDevice"), queues, *enabled, name
        )
        return self

    def _start(
        self,
        instance: Instance,
        gpu: Gpu,
        handle: Any,
        queues: list[RawQueue],
        extensions: set[str],
        features: set[str],
        name: str | None,
    ) -> None:
        self.instance = instance
        self.physical_device = gpu.handle
        self.gpu_name = gpu.name
        self.extensions, self.features = frozenset(extensions), frozenset(features)
        self.queues: tuple[Queue, ...] = ()  # each one once
        self._gpu = gpu
        self._context = context = Context(self, handle, gpu.max_difference)
        if 0 < instance._layer_version < old_layer.FIXED_BY:
            old_layer.keep_waits_and_signals_apart(context.table)
        self._closing = threading.RLock()
        self._register(context, handle, name)
        self._make_internal()
        instance._owner.children[self] = None
        with ExitStack() as on_failure:
            on_failure.callback(self.destroy)
            if not context.table.vkQueueSubmit2:
                raise SetupError("the device lacks vkQueueSubmit2: create it for Vulkan 1.3")
            if "VK_KHR_external_semaphore_fd" in extensions:
                context.identity = gpu.timeline_identity()
            by_handle: dict[Any, Queue] = {}
            for (queue, family), role in zip(
                queues, ("graphics", "compute", "transfer"), strict=True
            ):
                if queue not in by_handle:
                    by_handle[queue] = Queue(self, queue, family, role)
                    self.queues += (by_handle[queue],)
            self.graphics, self.compute, self.transfer = (by_handle[queue] for queue, _ in queues)
            on_failure.pop_all()
        self._warn_if_dropped = True

    def wait_idle(self, timeout: float | None = None, *, timeout_ns: int | None = None) -> bool:
        """Wait for everything submitted so far, then run the deferred callbacks that are due."""
        done = wait_all([q.last_point for q in self.queues], timeout, timeout_ns=timeout_ns)
        self._context.deferred.run()
        return done

    def defer(
        self, points: TimelinePoint | Iterable[TimelinePoint], callback: Callable[[], object]
    ) -> None:
        """Run `callback` once, on a later `submit`, `begin`, `wait_idle` or `destroy` that finds
        all the points reached. If it raises, that is logged and the others still run."""
        self._check_alive()
        if not callable(callback):
            raise wrong_type("callback", "callable", callback)
        points = list(as_items(points))
        for point in points:
            if not isinstance(point, TimelinePoint):
                raise wrong_type("what to defer on", "a TimelinePoint", point)
            if point._semaphore is not NO_TIMELINE:
                point._semaphore._check_for(self._context)
        self._context.deferred.add(points, callback)

    def destroy(self) -> None:
        """Finish the submitted work, run the deferred callbacks, and destroy the device.

        Raises `LiveChildrenError`, leaving the device usable, while objects made from it are alive.
        """
        context = self._context
        if context.forked:
            return
        if threading.get_ident() in context.deferred.runners:
            raise UsageError(f"cannot destroy {self} from one of its deferred callbacks")
        with self._closing:
            if context.closed:
                return
            closing.settle(context)
            refuse_live_children(self, self._children())
            self._close()

    def _children(self) -> list[Object]:
        """Those to destroy first, newest first. Surfaces count if the instance goes with us."""
        children = [*reversed(self._context.children)]
        if self._owns_instance:
            children += [child for child in self.instance._owner.children if child is not self]
        return children

    def _destroy_with_children(self) -> None:
        for child in self._children():
            child._destroy_with_children()
        self.destroy()

    def _close(self) -> None:
        context = self._context
        freed = closing.shut_down(context, self.queues, self._owned)
        context.closed = True
        del self.instance._owner.children[self]
        if not freed:
            self.instance._owned = False  # an instance must outlive its devices
        elif self._owned:
            context.table.vkDestroyDevice(self._handle, NULL)
        if self._owns_instance:
            self.instance.destroy()

    def _details(self) -> str:
        return f"{self.gpu_name}{', lost' if self._context.table.loss else ''}"

    def __del__(self) -> None:
        if self._warn_if_dropped and not (self._context.closed or self._context.forked):
            closing.abandoned.append(self._context)
            warnings.warn(f"{self} was never destroyed", ResourceWarning, stacklevel=1, source=self)


def _given_instance(
    instance: Instance | None, surface: SurfaceLike | None, validation: bool
) -> Instance | None:
    if surface is not None:
        if not isinstance(getattr(surface, "instance", None), Instance):
            raise wrong_type("surface", "a Surface", surface)
        if instance not in (None, surface.instance):
            raise UsageError(f"{surface} belongs to another instance")
        instance = surface.instance
    if instance is not None:
        check_instance(instance)
        if validation and not instance.validation:
            raise UsageError("validation is an instance's to turn on: Instance(validation=True)")
    return instance


def _raw_queue(gpu: Gpu, queue: RawQueue) -> RawQueue:
    if not isinstance(queue, tuple) or len(queue) != 2:
        raise wrong_type("a queue", "a pair of a VkQueue and its family's index", queue)
    family = integer("a queue's family", queue[1], high=len(gpu.families) - 1)
    return checked_handle("a queue", queue[0], "VkQueue"), family
