"""What `commands.use` does with its arguments."""

from __future__ import annotations

from typing import Any

from .._basics.errors import UsageTypeError, UsageValueError, wrong_type
from .._driver.binding import CData, ffi
from .._lifetime import Object
from .._resources.buffer_state import BufferState
from .._resources.image_state import ImageState
from .._resources.parts import A_RESOURCE, resource_of
from .._submit.recording import Recording
from .._tracking.access import Access
from .._tracking.barrier import overlap
from .._tracking.tracked import ResourceUse
from .._tracking.use import bits_of


def by_resource(given: Any, use: Any) -> dict[BufferState | ImageState, int]:
    """One resource or a list with one `use`, or a list of pairs, as all the uses of each."""
    if isinstance(given, Object):
        return {resource_of(given, "resource"): bits_of(use)}
    if hasattr(given, "keys"):
        raise UsageTypeError(
            "use() takes no dict, which loses a use when two keys are one resource: pass a "
            "list of pairs, as in [(source, Use.TRANSFER_READ), (target, Use.TRANSFER_WRITE)]"
        )
    if isinstance(given, ffi.CData) or not hasattr(given, "__iter__"):
        raise wrong_type("resource", f"{A_RESOURCE} (adopt a raw handle first)", given)
    if use is not None:
        return dict.fromkeys([resource_of(each, "each resource") for each in given], bits_of(use))
    uses: dict[BufferState | ImageState, int] = {}
    for pair in given:
        try:
            public, each = pair
        except (TypeError, ValueError):
            raise wrong_type("with no `use`, each item", "a resource and its Use", pair) from None
        resource = resource_of(public, "each resource")
        uses[resource] = uses.get(resource, 0) | bits_of(each)
    return uses


def declare(
    recording: Recording, given: dict[BufferState | ImageState, int], discard: bool, part: CData
) -> None:
    """With one barrier. If one of the uses is refused, none has happened."""
    uses: list[ResourceUse] = []
    for resource, use in given.items():
        recording.check_use(resource, use)
        access, subresources = resource.declaration(use, discard, part)
        if isinstance(resource, ImageState) and (part is not None or recording.aspect_layouts):
            _check_aspects(recording, resource, access, part)
        uses.append((resource, access, subresources))
    recording.raw_rules().declare(uses, recording.in_pass)


def _check_aspects(recording: Recording, image: ImageState, access: Access, given: CData) -> None:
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
