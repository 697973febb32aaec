#version 450

// Each particle goes round a circle. The spiral arms are a traffic jam: particles slow down and
// light up as they pass through, so the arms keep their shape though inner orbits are faster.
struct Particle {
    vec4 place;  // x, y, z and brightness, which this shader fills in
    vec4 colour;  // the light that it gives, and its opacity
    float size;
    float spikes;  // 0 for a soft dot, 1 for a star with spikes
    float radius;
    float angle;
    float height;
    float speed;  // in radians a second
    float pull;  // how much the arms hold it, from 0 to 1
    float lag;  // the angle by which its arms are behind the others
};

layout(local_size_x = 256) in;
layout(push_constant) uniform Push {
    uint count;
    float seconds;
    float step;
};
layout(binding = 0) buffer Particles {
    Particle particles[];
};

const float TURN = radians(360.0);

void main() {
    for (uint i = gl_GlobalInvocationID.x; i < count; i += gl_NumWorkGroups.x * 256u) {
        Particle p = particles[i];
        float angle = mod(p.angle + p.speed * step, TURN);
        particles[i].angle = angle;

        float arm = mod(0.05 * seconds, TURN) - 3.3 * log(p.radius + 0.12) + p.lag;
        float phase = 2.0 * (angle - arm);
        float brightness = 1.0 + p.pull * cos(phase);
        angle -= 0.5 * p.pull * sin(phase);
        particles[i].place = vec4(p.radius * vec2(cos(angle), sin(angle)), p.height, brightness);
    }
}
