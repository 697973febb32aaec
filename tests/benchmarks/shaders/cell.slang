// cell.vert and cell.frag, for slangpy. A uniform parameter of an entry point is a push constant.
StructuredBuffer<float4> tint;

struct Corner {
    float4 position : SV_Position;
    nointerpolation float4 shade : SHADE;
};

[shader("vertex")]
Corner corner(float2 position : POSITION, uniform uint number) {
    return { float4(position, 0.0, 1.0), float4(tint[0].rgb, float(number % 256)) / 255.0 };
}

[shader("fragment")]
float4 colour(Corner corner) : SV_Target {
    return corner.shade;
}
