"""Small compute shaders, and ways to fill and read what they use."""

import functools

import numpy as np
import pytest
import vulkan as vk

from timeline import Buffer, ComputePipeline, Image, glsl

R32 = vk.VK_FORMAT_R32_SFLOAT
STORAGE = vk.VK_IMAGE_USAGE_STORAGE_BIT
NONUNIFORM = "#extension GL_EXT_nonuniform_qualifier : require\n"
OUT = "layout(binding = 0) buffer Out { float o[]; } result;\n"
COPY = """layout(binding = 0) readonly buffer A { float a[]; } source;
layout(binding = 1) buffer B { float b[]; } target;
void main() { uint i = gl_WorkGroupID.x; target.b[i] = source.a[i]; }"""
TABLE = f"""{NONUNIFORM}
layout(binding = 0) uniform sampler2D textures[]; layout(binding = 1) buffer O {{ float o[]; }};
void main() {{
    uint i = gl_WorkGroupID.x; o[i] = texelFetch(textures[nonuniformEXT(i)], ivec2(0), 0).r;
}}"""

spirv = functools.cache(lambda source: glsl(source, "comp"))


def pipeline(device, source, **options):
    return ComputePipeline(device, spirv(source), **options)


def giving(device, declarations, value):
    """A pipeline that writes one value to `result`, in binding 0."""
    return pipeline(device, f"{OUT}{declarations}\nvoid main() {{ result.o[0] = {value}; }}")


def need(device, *features):
    if missing := set(features) - device.features:
        pytest.skip(f"{device.gpu_name} lacks {', '.join(sorted(missing))}")


def upload(resource, values, queue=None, dtype=np.float32):
    device = getattr(resource, "device", None) or queue.device
    queue = queue or device.transfer
    (commands := queue.begin()).upload(resource, np.array(values, dtype))
    queue.submit(commands)
    return resource


def floats(device, *values, **options):
    return upload(Buffer(device, 4 * len(values), **options), values)


def texture(device, value, **options):
    return upload(Image(device, (1, 1), R32, **options), [value])


def read(resource, queue=None):
    queue = queue or resource.device.transfer
    download = (commands := queue.begin()).download(resource)
    queue.submit(commands)
    return np.frombuffer(download.result(30), np.float32).tolist()


def run(pipeline, groups, *given, **options):
    queue = pipeline.device.compute
    (commands := queue.begin()).dispatch(pipeline, groups, *given, **options)
    return queue.submit(commands)


def value_of(pipeline, *given, **options):
    """For a pipeline from `giving`."""
    run(pipeline, 1, result := Buffer(pipeline.device, 4), *given, **options)
    return read(result)[0]
