"""What `commands.use` does with its arguments."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from .._basics.errors import UsageTypeError, UsageValueError, wrong_type
from .._driver.binding import ffi
from .._tracking.access import Access, ResourceUse
from .._tracking.barrier import overlap
from .._tracking.use import Use, bits_of
from .parts import A_RESOURCE, resource_of
from .recording import Recording
from .resource import Resource


def declare(
    recording: Recording, resource: Resource, use: int, discard: bool, subresources: Any
) -> None:
    recording.check_use(resource, use)
    access, part = resource.declaration(use, discard, subresources)
    if subresources is not None or recording.aspect_layouts:
        _check_aspects(recording, resource, access, subresources)
    recording.tracker.declare(((resource, access, part),))


def _check_aspects(recording: Recording, image: Resource, access: Access, given: Any) -> None:
    """Depth and stencil share one layout, so a use of either aspect moves the other too."""
    layouts = recording.aspect_layouts = recording.aspect_layouts or {}
    if given is None or given.aspectMask == image.shape.format.aspects:
        layouts.pop(image, None)
        return
    part = image.shape.checked_range(given, image)
    earlier = layouts.get(image, {})
    for other, layout in earlier.items():
        if other[0] != part[0] and layout != access.layout and overlap(other, part):
            raise UsageValueError(
                f"the depth and the stencil of {image} share one layout, and the other aspect has "
                "been declared in another: declare one use for both, such as DEPTH_ATTACHMENT, or "
                "Use.ANY to sample one aspect while a pass writes the other"
            )
    layouts[image] = {**earlier, part: access.layout}


def grouped(given: Any, use: Use | None) -> dict[int, list[Any]]:
    """A list of resources with one `use`, or a list of pairs, as the resources of each use."""
    if hasattr(given, "keys"):
        raise UsageTypeError(
            "use() takes no dict, which loses a use when two keys are one resource: pass a "
            "list of pairs, as in [(source, Use.TRANSFER_READ), (target, Use.TRANSFER_WRITE)]"
        )
    if isinstance(given, ffi.CData) or not hasattr(given, "__iter__"):
        raise wrong_type("resource", f"{A_RESOURCE} (adopt a raw handle first)", given)
    if use is not None:
        return {bits_of(use): list(given)}
    groups: dict[int, list[Any]] = defaultdict(list)
    last = None
    for pair in given:
        try:
            resource, each = pair
        except (TypeError, ValueError):
            raise wrong_type("with no `use`, each item", "a resource and its Use", pair) from None
        if each is not last or last is None:
            group, last = groups[bits_of(each)], each
        group.append(resource)
    return groups


def declare_all(recording: Recording, groups: dict[int, list[Any]], discard: bool) -> None:
    """With one barrier. If one of the uses is refused, none has happened."""
    sets = {use: _resources_of(given) for use, given in groups.items()}
    if len(sets) > 1:
        _combine(sets)
    accesses = [
        (resources, next(iter(resources)).declaration(use, discard, None)[0])
        for use, mixed in sets.items()
        for resources in _checked_by_kind(recording, mixed, use)
    ]
    uses: list[ResourceUse] = []
    for resources, access in accesses:
        if access.only_reads:
            uses += recording.tracker.declare_reads(resources, access)
        else:
            uses += [(resource, access, None) for resource in resources]
        if recording.aspect_layouts:
            for image in recording.aspect_layouts.keys() & resources:
                del recording.aspect_layouts[image]
    if uses:
        recording.tracker.declare(uses)


def _resources_of(given: list[Any]) -> set[Any]:
    try:
        return {each._inner for each in given}  # noqa: SLF001  # `inner_of` would double the time
    except AttributeError:
        return {resource_of(each, "each resource") for each in given}


def _combine(sets: dict[int, set[Any]]) -> None:
    """Give a resource that has several uses to the set of their combination."""
    seen: set[Any] = set()
    repeated: set[Any] = set()
    for resources in sets.values():
        repeated |= seen & resources
        seen |= resources
    for resource in repeated:
        combined = 0
        for use, resources in sets.items():
            if resource in resources:
                combined |= use
                resources.remove(resource)
        sets.setdefault(combined, set()).add(resource)


def _checked_by_kind(recording: Recording, resources: set[Any], use: int) -> list[set[Resource]]:
    """The buffers, and the images, where there are any. Raises unless all can serve the use."""
    recording.check_queue_serves(use)
    logical, images = recording.parent, set()
    for each in resources:
        try:
            fit = each.serves & use == use and each.parent is logical and not each.destroyed
        except AttributeError:
            raise UsageTypeError(f"each resource must be {A_RESOURCE}, not {each}") from None
        if not fit:
            recording.check_use(each, use)
        if each.is_image:
            images.add(each)
    return [kind for kind in (resources - images if images else resources, images) if kind]
