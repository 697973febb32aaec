layout(binding = 0) uniform Camera {
    mat4 galaxy;  // from its space to the camera's
    mat4 planet;
    vec2 zoom;    // from the camera's space at a distance of 1, to the screen's
    float focus;  // the same, to pixels
};

const vec3 SUN = normalize(vec3(-0.8, -0.55, -0.05));  // towards it, in the camera's space

float depth_at(float z) {
    return 1.0 - 0.5 / z;
}
