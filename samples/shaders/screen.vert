#version 450

// One triangle that covers the screen.
layout(location = 0) out vec2 screen;  // from -1 to 1

void main() {
    screen = vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1) * 4.0 - 1.0;
    gl_Position = vec4(screen, 0.0, 1.0);
}
