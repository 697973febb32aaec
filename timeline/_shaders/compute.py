"""Compute pipelines."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

from .._basics.arguments import integer
from .._basics.errors import UsageValueError, wrong_type
from .._driver.binding import NULL, vk
from .._lifetime import Object
from .._spirv import reflection
from .._spirv.reflection import Shader
from .._submit.logical import LogicalDevice, logical_device_of
from .._submit.recording import COMPUTE_POINT
from .._sync.logical import Device
from . import stages
from .pipeline import PipelineState

Code = bytes | bytearray | memoryview | str | os.PathLike[str]


class ComputeState(PipelineState):
    def __init__(self, logical: LogicalDevice, shader: Shader) -> None:
        limits = logical.limits
        sizes, most = shader.local_size, limits.maxComputeWorkGroupSize
        fits = all(0 < size <= limit for size, limit in zip(sizes, most, strict=True))
        if not fits or math.prod(sizes) > limits.maxComputeWorkGroupInvocations:
            raise UsageValueError(
                f"the shader's local size is {sizes}, and this GPU takes at most {most}, with "
                f"{limits.maxComputeWorkGroupInvocations} invocations in all"
            )
        if shader.shared_size > limits.maxComputeSharedMemorySize:
            raise UsageValueError(
                f"the shader has {shader.shared_size} bytes of shared memory, and this GPU has "
                f"{limits.maxComputeSharedMemorySize} (maxComputeSharedMemorySize)"
            )
        super().__init__(logical, [shader], COMPUTE_POINT)
        self.most_groups = limits.maxComputeWorkGroupCount
        kind = vk.VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO
        self.create(
            "vkCreateComputePipelines",
            "VkComputePipelineCreateInfo",
            lambda shaders, layout: (kind, NULL, 0, shaders[0], layout),
        )

    def check_groups(self, groups: Any) -> tuple[int, int, int]:
        counts = tuple(groups) if hasattr(groups, "__len__") else (groups,)
        if not 1 <= len(counts) <= 3:
            raise wrong_type("groups", "one to three counts", groups)
        x, y, z = counts + (1,) * (3 - len(counts))
        if not type(x) is type(y) is type(z) is int or (x | y | z) < 0:
            x, y, z = (integer("each count of groups", count) for count in (x, y, z))
        most_x, most_y, most_z = self.most_groups
        if x > most_x or y > most_y or z > most_z:
            raise UsageValueError(
                f"{(x, y, z)} groups are too many for {self}: this GPU takes at most "
                f"{self.most_groups} (maxComputeWorkGroupCount)"
            )
        return x, y, z


class ComputePipeline(Object[ComputeState]):
    """A compute shader, for `commands.dispatch`. Thread-safe.

    `shader` is SPIR-V, as bytes or a path, or the path of a GLSL file. Its layout, and what it
    reads and writes, come from the SPIR-V. `entry` picks one of several entry points. `constants`
    are specialisation constants, by name or by id. `local_size` is the size of a group.

    Raises `UsageValueError` for bytes that are no SPIR-V, and `SetupError` if the shader needs a
    feature that the device lacks.
    """

    def __init__(
        self,
        device: Device,
        shader: Code,
        *,
        entry: str | None = None,
        constants: Mapping[Any, Any] | None = None,
        name: str | None = None,
    ) -> None:
        logical, constants = logical_device_of(device), stages.checked_constants(constants)
        stage = vk.VK_SHADER_STAGE_COMPUTE_BIT
        reflected = reflection.reflect(reflection.load(shader, "comp"), entry, stage, constants)
        stages.check_shaders(logical, [reflected], constants)
        self.device = device
        self.local_size = reflected.local_size
        self._create(logical, name or stages.default_name(shader), ComputeState, logical, reflected)
