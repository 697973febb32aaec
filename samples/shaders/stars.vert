#version 450
#extension GL_GOOGLE_include_directive : require
#include "camera.glsl"

layout(push_constant) uniform Push {
    int first_of_rings;
};
layout(location = 0) in vec4 place;
layout(location = 1) in vec4 colour;
layout(location = 2) in vec2 size_and_spikes;
layout(location = 0) flat out vec4 light;
layout(location = 1) flat out float spikes;

float sunlight(vec3 position) {
    vec3 offset = (position - planet[3].xyz) / length(planet[0]);
    float behind = min(dot(offset, SUN), 0.0);
    return mix(0.04, 1.0, smoothstep(0.93, 1.05, length(offset - behind * SUN)));
}

void main() {
    bool in_ring = gl_VertexIndex >= first_of_rings;
    vec3 position = ((in_ring ? planet : galaxy) * vec4(place.xyz, 1.0)).xyz;
    gl_Position = vec4(zoom * position.xy, depth_at(position.z) * position.z, position.z);

    // A smaller point would flicker, so it is drawn larger and fainter.
    float pixels = size_and_spikes.x * focus / max(position.z, 0.5);
    gl_PointSize = max(pixels, 2.5);
    light = colour * place.w * pow(pixels / gl_PointSize, 2.0);
    light.rgb *= in_ring ? sunlight(position) : 1.0;
    spikes = size_and_spikes.y;
}
