"""The variables of a shader: what each accepts, its descriptor, and how the shader uses it."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import NoReturn

from .._basics.arguments import integer
from .._basics.errors import DestroyedObjectError, UsageError, UsageValueError, wrong_type
from .._driver.binding import address, raw_handle
from .._resources.buffer import Buffer
from .._resources.buffer_state import BufferState
from .._resources.formats import COLOR, DEPTH, Format, format_of
from .._resources.image import Image
from .._resources.image_state import ImageState
from .._resources.parts import BufferPart, ImagePart, image_part
from .._spirv import accesses, reflection
from .._spirv.reflection import Binding
from .._submit.logical import LogicalDevice
from .._tracking.access import PROTECTED, Access, access_of
from .._tracking.tracked import ResourceUse, Tracked
from .._tracking.use import WRITES, Use
from . import kinds
from .layouts import SetLayout
from .samplers import FILTERS_LINEARLY, Sampler, Samplers

Descriptor = tuple[bytes, ResourceUse | None]  # what the driver takes, and the use of any resource
Contents = Sequence[Sequence[Descriptor | None]]  # by binding, and by element
_pack = struct.Struct("QQQ").pack
_GENERAL, _DEPTH_READ_ONLY, _SHADER_READ_ONLY = 1, 4, 5  # VK_IMAGE_LAYOUT_*
_VIEW_TYPES = ("1D", "2D", "3D", "cube", "1D array", "2D array", "cube array")  # by their values
# VK_FORMAT_FEATURE_2_*_BIT: by the type of a descriptor, that for any access and that for atomics.
_FEATURES = {
    reflection.STORAGE_IMAGE: (0x2, 0x4),
    reflection.UNIFORM_TEXEL_BUFFER: (0x8, 0),
    reflection.STORAGE_TEXEL_BUFFER: (0x10, 0x20),
}
_WITHOUT_FORMAT = {accesses.READS: 1 << 31, accesses.WRITES: 1 << 32}


class Variable:
    """One binding of a pipeline. Immutable."""

    def __init__(self, logical: LogicalDevice, binding: Binding, computes: bool) -> None:
        self.binding = binding
        self._logical = logical
        self._kind = kinds.KINDS[binding.type]
        self._bit = self._kind.bit
        # An array may also have entries for other shaders, and is then not held against this code.
        is_shared = not binding.count or (binding.is_array and binding.accesses & accesses.SAMPLES)
        self._accesses = 0 if is_shared else binding.accesses
        use, layout = self._use(computes)
        self.access = access_of(use.value, layout, PROTECTED)
        self.reads_plainly = not use.value & WRITES and layout != _GENERAL
        sampled = layout == _SHADER_READ_ONLY
        self._depth_access = access_of(
            use.value, _DEPTH_READ_ONLY if sampled else layout, PROTECTED
        )

    def _use(self, computes: bool) -> tuple[Use, int]:
        if self.binding.written:
            return Use.COMPUTE_WRITE if computes else Use.GRAPHICS_WRITE, 0
        return Use.COMPUTE_READ if computes else Use.GRAPHICS_READ, 0

    def access_to(self, resource: Tracked) -> Access:
        is_depth = isinstance(resource, ImageState) and resource.is_depth_attachment
        return self._depth_access if is_depth else self.access

    def asks_more_than(self, other: Variable) -> bool:
        """Whether it could refuse what `other` has accepted, or describe that otherwise."""
        mine, theirs = self.binding, other.binding
        return (
            mine.size > theirs.size
            or self._accesses not in (0, other._accesses)
            or (mine.view_type, mine.multisampled) != (theirs.view_type, theirs.multisampled)
            or mine.format not in (0, theirs.format)
            or mine.number not in ("", theirs.number)
        )

    def describe(self, given: object) -> Descriptor:
        """Raises, and names the variable, unless it accepts what is given."""
        raise NotImplementedError

    def describe_each(self, items: Iterable[object]) -> list[Descriptor | None]:
        return [None if item is None else self.describe(item) for item in items]

    def empty(self) -> bytes:
        """A null descriptor."""
        return _pack(0, 0, 0)

    def _wrong_kind(self, given: object) -> Exception:
        return wrong_type(f"{self}, {self._kind.words},", self._kind.takes, given)

    def _refusal(self, reason: str) -> Exception:
        return UsageValueError(f"cannot bind {self}: {reason}")

    def check_descriptor(self, descriptor: Descriptor | None) -> None:
        if descriptor and descriptor[1]:
            self._check_alive(descriptor[1][0])

    def _check_alive(self, resource: Tracked) -> None:
        if resource.parent is not self._logical:
            raise UsageError(f"cannot bind {self}: {resource} belongs to another device")
        if resource.destroyed:
            raise DestroyedObjectError(f"cannot bind {self}: {resource} has been destroyed")

    def _check(self, resource: BufferState | ImageState) -> None:
        self._check_alive(resource)
        if not resource.usage & self._bit:
            raise self._refusal(f"{resource} lacks {self._kind.usage} in its usage")

    def _check_offset(self, buffer: BufferState, offset: int, limit: str) -> None:
        if offset % (alignment := getattr(self._logical.limits, limit)):
            raise self._refusal(
                f"the part of {buffer} starts at byte {offset}, "
                f"which is no multiple of {alignment} ({limit})"
            )

    def _check_format(self, format: Format) -> None:
        declared, number = self.binding.format, self.binding.number
        if declared not in (0, format.value):
            name = format_of(declared).name
            raise self._refusal(f"the shader declares {name}, not {format.name}")
        if number not in ("", format.number):
            raise self._refusal(
                f"the shader reads {number}s, and {format.name} has {format.number}s: "
                "sampler2D, isampler2D and usampler2D take floats, ints and uints"
            )

    def _check_features(self, format: Format, features: int) -> None:
        plain, atomic = _FEATURES[self.binding.type]
        if not features & plain:
            raise self._refusal(f"this GPU takes no {format.name} as {self._kind.words}")
        if self._accesses & accesses.ATOMIC and not features & atomic:
            raise self._refusal(f"this GPU has no atomics on {format.name}: use R32_UINT")
        for access, bit in () if self.binding.format else _WITHOUT_FORMAT.items():
            if self._accesses & access and not features & bit:
                raise self._refusal(f"this GPU takes {format.name} only if the shader declares it")

    def __str__(self) -> str:
        binding = self.binding
        place = f"binding {binding.binding} of set {binding.set}"
        return place if binding.name == place else f"{binding.name!r} ({place})"


class _BufferVariable(Variable):
    def __init__(self, logical: LogicalDevice, binding: Binding, computes: bool) -> None:
        super().__init__(logical, binding, computes)
        word = "Uniform" if binding.type == reflection.UNIFORM_BUFFER else "Storage"
        self._limit_names = f"min{word}BufferOffsetAlignment", f"max{word}BufferRange"
        self._alignment, self._most = (getattr(logical.limits, n) for n in self._limit_names)
        self._least = max(1, binding.size)

    def describe(self, given: object) -> Descriptor:
        if isinstance(given, Buffer):
            buffer, offset, size = given._inner, 0, given.size  # noqa: SLF001  # a hot path
        elif isinstance(given, BufferPart):
            buffer, offset, size = given.buffer._inner, given.offset, given.size  # noqa: SLF001
        else:
            raise self._wrong_kind(given)
        if buffer.parent is not self._logical or buffer.destroyed or not buffer.usage & self._bit:
            self._check(buffer)
        if offset % self._alignment or not self._least <= size <= self._most:
            self._refuse_range(buffer, offset, size)
        return _pack(buffer.address_of_handle, offset, size), (buffer, self.access, None)

    def _refuse_range(self, buffer: BufferState, offset: int, size: int) -> NoReturn:
        alignment, most = self._limit_names
        self._check_offset(buffer, offset, alignment)
        reason = f"fewer than the {self._least} that the shader reads"
        if size > self._most:
            reason = f"more than {self._most} ({most}): bind a part, as in buffer[:size]"
        raise self._refusal(f"{size} bytes of {buffer} are {reason}")

    def empty(self) -> bytes:
        return _pack(0, 0, 2**64 - 1)


class _TexelVariable(Variable):
    def describe(self, given: object) -> Descriptor:
        declared, limits = self.binding.format, self._logical.limits
        given, value = given if type(given) is tuple and len(given) == 2 else (given, declared)
        if not isinstance(given, (Buffer, BufferPart)):
            raise self._wrong_kind(given)
        part = given[:]
        buffer, offset, size = part.buffer._inner, part.offset, part.size  # noqa: SLF001
        self._check(buffer)
        if not value:
            raise self._refusal("the shader names no format, so give (buffer, format)")
        format = format_of(value)
        self._check_format(format)
        self._check_features(format, self._logical.gpu.buffer_features(value))
        texel = format.texels[COLOR].size
        self._check_offset(buffer, offset, "minTexelBufferOffsetAlignment")
        if not 0 < size // texel <= limits.maxTexelBufferElements:
            raise self._refusal(
                f"{size // texel} texels of {buffer} are not between 1 and "
                f"{limits.maxTexelBufferElements} (maxTexelBufferElements)"
            )
        view = buffer.own_view(value, offset, size - size % texel)
        return _pack(address(view), 0, 0), (buffer, self.access, None)


class _SamplerVariable(Variable):
    def describe(self, given: object) -> Descriptor:
        return _pack(self._sampler(given), 0, 0), None

    def _sampler(self, given: object) -> int:
        if isinstance(given, Sampler):
            if given.logical is not self._logical:
                raise UsageError(f"cannot bind {self}: its sampler belongs to another device")
            return int(given)
        if raw_handle(given, "VkSampler"):
            return address(given)
        raise self._wrong_kind(given)

    def empty(self) -> bytes:
        """Vulkan has no null sampler."""
        needed = self.binding.type in (reflection.SAMPLER, reflection.COMBINED_IMAGE_SAMPLER)
        return _pack(int(self._logical.add_on(Samplers).default(False)) if needed else 0, 0, 0)


class _ImageVariable(_SamplerVariable):
    def _use(self, computes: bool) -> tuple[Use, int]:
        if self.binding.type != reflection.STORAGE_IMAGE:
            return Use.COMPUTE_SAMPLED_READ if computes else Use.GRAPHICS_READ, _SHADER_READ_ONLY
        if computes or self.binding.written:
            return super()._use(computes)[0], _GENERAL
        return Use.GRAPHICS_STORAGE_READ, _GENERAL

    def describe(self, given: object) -> Descriptor:
        sampler, combined = None, self.binding.type == reflection.COMBINED_IMAGE_SAMPLER
        if combined and type(given) is tuple and len(given) == 2:
            given, sampler = given
        if not isinstance(given, (Image, ImagePart)):
            raise self._wrong_kind(given)
        image, (aspects, level, levels, layer, layers), format = image_part(given, "")
        self._check(image)
        self._check_format(format)
        if self.binding.type == reflection.STORAGE_IMAGE:
            levels = 1
            self._check_features(format, self._logical.gpu.format_features(format.value))
        part = aspects, level, levels, layer, layers
        viewed = DEPTH if aspects & DEPTH else aspects, *part[1:]  # a descriptor has one aspect
        view = image.own_view(viewed, view_type := self._view_type(image, layers), format.value)
        handle = self._sampler_for(format, sampler, view_type == levels == 1) if combined else 0
        access = self.access_to(image)
        use = image, access, None if part == image.shape.whole else part
        return _pack(handle, address(view), access.layout), use

    def _view_type(self, image: ImageState, layers: int) -> int:
        shape, wanted = image.shape, self.binding.view_type
        if (shape.samples > 1) != self.binding.multisampled:
            samples = "several samples" if self.binding.multisampled else "one sample"
            raise self._refusal(f"the shader wants {samples}, and {image} has {shape.samples}")
        if wanted < 0:
            return int(shape.view_type(layers))
        flat = len(shape.extent) == 2
        fits = {
            "2D": flat and layers == 1,
            "2D array": flat,
            "3D": not flat,
            "cube": shape.cube and layers == 6,
            "cube array": shape.cube and not layers % 6,
        }
        if not fits.get(_VIEW_TYPES[wanted]):
            found = f"{'a cube' if shape.cube else f'{len(shape.extent)}D'} with {layers} layers"
            raise self._refusal(
                f"the shader wants a {_VIEW_TYPES[wanted]} image, and {image} is {found} here. "
                "image[level, layer] is a part of an image"
            )
        return wanted

    def _sampler_for(self, format: Format, given: object, is_plain: bool) -> int:
        """The default is linear, where the format can be filtered."""
        if given is None:
            filters = self._logical.gpu.format_features(format.value) & FILTERS_LINEARLY
            given = self._logical.add_on(Samplers).default(bool(filters))
        handle = self._sampler(given)
        if isinstance(given, Sampler) and (why := given.misfit(self._accesses, format, is_plain)):
            raise self._refusal(f"{why}. It takes (image, sampler)")
        return handle


class _StructureVariable(Variable):
    def describe(self, given: object) -> Descriptor:
        if not raw_handle(given, "VkAccelerationStructureKHR"):
            raise self._wrong_kind(given)
        return _pack(address(given), 0, 0), None


_CLASSES: dict[int, type[Variable]] = {
    reflection.SAMPLER: _SamplerVariable,
    reflection.COMBINED_IMAGE_SAMPLER: _ImageVariable,
    reflection.SAMPLED_IMAGE: _ImageVariable,
    reflection.STORAGE_IMAGE: _ImageVariable,
    reflection.UNIFORM_TEXEL_BUFFER: _TexelVariable,
    reflection.STORAGE_TEXEL_BUFFER: _TexelVariable,
    reflection.UNIFORM_BUFFER: _BufferVariable,
    reflection.STORAGE_BUFFER: _BufferVariable,
    reflection.ACCELERATION_STRUCTURE: _StructureVariable,
}


def variable_for(logical: LogicalDevice, binding: Binding, computes: bool) -> Variable:
    if binding.type not in _CLASSES:
        raise UsageValueError(
            f"{binding.name!r} is an input attachment, which needs a raw render pass: "
            "sample the image in a later pass instead"
        )
    return _CLASSES[binding.type](logical, binding, computes)


class Variables:
    """The bindings of one set of a pipeline. Immutable."""

    def __init__(self, layout: SetLayout, each: Sequence[Variable], has_nulls: bool) -> None:
        self.layout = layout
        self.each = tuple(each)
        self.number = each[0].binding.set
        # Pipelines share the copies of a `DescriptorSet` by this key.
        self.uses = layout, *((v.access, v.binding._replace(name="", positions=())) for v in each)
        self.has_nulls = has_nulls
        self.indices = {variable.binding.binding: index for index, variable in enumerate(each)}

    def index_of(self, binding: object) -> int:
        index = self.indices.get(integer("binding", binding))
        if index is None:
            raise UsageValueError(f"set {self.number} has no binding {binding}, but {self}")
        return index

    def listed(self, index: int, given: object) -> list[object]:
        """What is given for one binding, as a list of its elements."""
        variable, most = self.each[index], self.layout.bindings[index].count
        if not variable.binding.is_array:
            return [given]
        if given is not None and not isinstance(given, list):
            raise wrong_type(f"{variable}, an array,", "a list", given)
        items: list[object] = [None] * variable.binding.count if given is None else list(given)
        if variable.binding.count not in (0, len(items)) or len(items) > most:
            why = ". The compiler gives [] a size, unless a variable indexes the array"
            limit, why = ("", why) if variable.binding.count else ("at most ", "")
            raise UsageValueError(f"{variable} has {limit}{most} elements, not {len(items)}{why}")
        return items

    def describe_arrays(self, given: Sequence[object]) -> list[Sequence[Descriptor | None]]:
        """Raises, and names the variable, unless these resources can be bound as they are."""
        contents: list[Sequence[Descriptor | None]]
        contents = [v.describe_each(self.listed(i, given[i])) for i, v in enumerate(self.each)]
        self.check_filled(contents, "these resources")
        return contents

    def check_filled(self, contents: Contents, what: object) -> None:
        for variable, binding, each in zip(self.each, self.layout.bindings, contents, strict=True):
            if len(each) > binding.count:
                raise UsageValueError(f"{variable} has room for {binding.count}, not {len(each)}")
            may_be_empty = not binding.stages or (binding.is_array and self.layout.allows_empty)
            if not may_be_empty and None in each:
                where = f"element {each.index(None)} of " * binding.is_array
                raise UsageValueError(f"cannot bind {what}: {where}{variable} is empty")

    def holding(self, contents: Contents, resource: Tracked) -> list[Variable]:
        pairs = zip(self.each, contents, strict=True)
        return [
            v
            for v, each in pairs
            if any(item and item[1] and item[1][0] is resource for item in each)
        ]

    def check_count(self, given: Sequence[object]) -> None:
        if len(given) < len(self.each):
            raise UsageValueError(
                f"no resource is given for {self.each[len(given)]}: set {self.number} takes {self}"
            )
        if len(given) > len(self.each):
            raise UsageValueError(
                f"{len(given)} resources are too many: set {self.number} takes only {self}"
            )

    def __str__(self) -> str:
        return ", ".join(map(str, self.each))
