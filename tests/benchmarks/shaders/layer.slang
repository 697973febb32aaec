// layer.comp, for slangpy.
StructuredBuffer<uint> source;
StructuredBuffer<uint> weights;
RWStructuredBuffer<uint> result;

[shader("compute")]
[numthreads(64, 1, 1)]
void layer(uint3 id : SV_DispatchThreadID, uniform uint number) {
    result[id.x] = 3 * source[id.x] + weights[id.x] + number;
}
