#version 450
#extension GL_GOOGLE_include_directive : require
#include "camera.glsl"

// A sphere, found by casting a ray. Its depth hides the particles behind it.
layout(location = 0) in vec2 screen;
layout(location = 0) out vec4 pixel;

vec3 clouds(vec3 at) {
    float latitude = at.z + 0.012 * sin(14.0 * at.x + 31.0 * at.z);
    float bands = dot(vec3(1.0, 0.6, 0.3), sin(vec3(9.0, 23.0, 57.0) * latitude + vec3(0, 1, 0)));
    return mix(vec3(0.55, 0.24, 0.1), vec3(0.85, 0.66, 0.45), 0.5 + 0.25 * bands);
}

void main() {
    vec3 ray = normalize(vec3(screen / zoom, 1.0));
    vec3 centre = planet[3].xyz;
    float radius = length(planet[0]);
    float nearest = dot(ray, centre);
    float miss = distance(nearest * ray, centre);
    if (miss >= radius) {
        discard;
    }
    vec3 hit = ray * (nearest - sqrt((radius - miss) * (radius + miss)));
    vec3 normal = (hit - centre) / radius;
    float day = dot(normal, SUN);
    float air = 0.4 * pow(miss / radius, 16.0) * smoothstep(-0.4, 0.6, day);
    vec3 ground = clouds(normal * mat3(planet) / radius);
    vec3 light = ground * (0.8 * smoothstep(-0.1, 1.1, day) + vec3(0.006, 0.01, 0.025));
    float edge = min((radius - miss) * focus / nearest / 1.5, 1.0);  // fades over a pixel or two
    pixel = vec4((light + air * vec3(0.2, 0.4, 0.9)) * edge, 1.0);
    gl_FragDepth = depth_at(hit.z);
}
