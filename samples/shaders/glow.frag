#version 450

// Adds the blurred levels of the light to it, and maps the sum to what a screen can show.
layout(binding = 0) uniform sampler2D light;
layout(location = 0) in vec2 screen;
layout(location = 0) out vec4 pixel;

const vec3 NIGHT = vec3(0.001, 0.0014, 0.004);

// Four taps hide the squares of a coarse level.
vec3 blurred(vec2 at, int level) {
    vec2 reach = 0.6 / vec2(textureSize(light, level));
    vec3 sum = vec3(0.0);
    for (int tap = 0; tap < 4; tap++) {
        sum += textureLod(light, at + reach * (vec2(tap & 1, tap >> 1) * 2.0 - 1.0), level).rgb;
    }
    return sum / 4.0;
}

void main() {
    vec2 at = 0.5 + 0.5 * screen;
    vec3 sum = NIGHT + textureLod(light, at, 0.0).rgb;
    for (int level = textureQueryLevels(light) - 1; level > 0; level -= 2) {
        sum += 0.07 * blurred(at, level);
    }
    sum *= 1.0 - 0.2 * dot(screen, screen);
    pixel = vec4(1.0 - exp(-1.3 * sum), 1.0);
}
