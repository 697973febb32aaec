// cell.vert and cell.frag, for slangpy. A uniform parameter of an entry point is a push constant.
struct Corner {
    float4 position : SV_Position;
    nointerpolation float shade : SHADE;
};

[shader("vertex")]
Corner corner(uint index : SV_VulkanVertexID, uniform uint cell) {
    float x = float(cell) + 0.5 * float(index);
    return { float4(x / 50.0 - 1.0, index == 1 ? 1.0 : -1.0, 0.0, 1.0), float(cell + 1) / 255.0 };
}

[shader("fragment")]
float4 colour(Corner corner) : SV_Target {
    return float4(corner.shade);
}
