#version 450
#extension GL_EXT_nonuniform_qualifier : require

layout(binding = 0) uniform sampler2D textures[];
layout(push_constant) uniform Push {
    uint index;
};
layout(location = 0) out vec4 colour;

void main() {
    colour = texelFetch(textures[index], ivec2(0), 0);
}
