#version 450

// Adds one to each word, so the data says how many dispatches ran, one after another.
layout(local_size_x = 64) in;
layout(binding = 0) buffer Data {
    uint words[];
};

void main() {
    words[gl_GlobalInvocationID.x] += 1u;
}
