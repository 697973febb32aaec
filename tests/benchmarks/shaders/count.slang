// count.comp, for slangpy.
RWStructuredBuffer<uint> words;

[shader("compute")]
[numthreads(64, 1, 1)]
void count(uint3 id : SV_DispatchThreadID) {
    words[id.x] += 1;
}
