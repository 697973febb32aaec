#version 450

layout(push_constant) uniform Push {
    vec2 scale;  // keeps the triangle's shape in any window
    float angle;
};
layout(location = 0) out vec3 colour;

void main() {
    float corner = angle + float(gl_VertexIndex) * radians(120.0);
    gl_Position = vec4(0.85 * scale * vec2(sin(corner), -cos(corner)), 0.0, 1.0);
    colour = vec3(equal(ivec3(gl_VertexIndex), ivec3(0, 1, 2)));
}
