#version 450

// Bound by memory: each invocation moves 16 bytes.
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer Source {
    uvec4 source[];
};
layout(binding = 1) writeonly buffer Result {
    uvec4 result[];
};

void main() {
    uint i = gl_GlobalInvocationID.x;
    result[i] = source[i];
}
