#version 450

// Covers one pixel of a row of 100, in a shade that tells which draw it was.
layout(push_constant) uniform Push {
    uint cell;
};
layout(location = 0) flat out float shade;

void main() {
    float x = float(cell) + 0.5 * float(gl_VertexIndex);
    gl_Position = vec4(x / 50.0 - 1.0, gl_VertexIndex == 1 ? 1.0 : -1.0, 0.0, 1.0);
    shade = float(cell + 1u) / 255.0;
}
