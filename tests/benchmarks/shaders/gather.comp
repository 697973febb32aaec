#version 450

// Bound by indexing: 64 loads at computed places, all within 16 KiB so that they hit the cache.
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Source {
    uint source[];
};
layout(binding = 1) writeonly buffer Result {
    uint result[];
};

void main() {
    uint i = gl_GlobalInvocationID.x, sum = 0u;
    for (uint load = 0u; load < 64u; load++) {
        sum += source[(i + 67u * load) % 4096u];
    }
    result[i] = sum;
}
