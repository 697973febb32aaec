#version 450

// A pixel shows its draw's inputs: the place is the vertex buffer's, the colour is the uniform
// buffer's, and the alpha is the constant's.
layout(location = 0) in vec2 position;
layout(binding = 0) uniform Material {
    vec4 tint;
};
layout(push_constant) uniform Push {
    uint number;
};
layout(location = 0) flat out vec4 shade;

void main() {
    gl_Position = vec4(position, 0.0, 1.0);
    shade = vec4(tint.rgb, float(number % 256u)) / 255.0;
}
