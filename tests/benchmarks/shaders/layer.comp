#version 450

// One dispatch of a chain. The result depends on the order of the dispatches.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Source {
    uint source[];
};
layout(binding = 1) readonly buffer Weights {
    uint weights[];
};
layout(binding = 2) writeonly buffer Result {
    uint result[];
};
layout(push_constant) uniform Push {
    uint number;
};

void main() {
    uint i = gl_GlobalInvocationID.x;
    result[i] = 3u * source[i] + weights[i] + number;
}
