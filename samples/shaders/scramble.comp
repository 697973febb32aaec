#version 450

// Takes each word some steps along a linear congruential generator. That is as much work as one
// likes, and the result has a closed form to check it with.
layout(local_size_x = 256) in;
layout(push_constant) uniform Push {
    uint count;
    uint steps;
};
layout(binding = 0) buffer Data {
    uint words[];
};

void main() {
    for (uint i = gl_GlobalInvocationID.x; i < count; i += gl_NumWorkGroups.x * 256u) {
        uint word = words[i];
        for (uint step = 0u; step < steps; step++) {
            word = word * 1664525u + 1013904223u;
        }
        words[i] = word;
    }
}
