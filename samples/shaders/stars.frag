#version 450

layout(binding = 1) uniform sampler2D sprite;
layout(location = 0) flat in vec4 light;
layout(location = 1) flat in float spikes;
layout(location = 0) out vec4 pixel;

void main() {
    vec2 shapes = texture(sprite, gl_PointCoord).rg;
    pixel = light * mix(shapes.r, shapes.g, spikes);
}
