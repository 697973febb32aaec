// layer.comp, for wgpu-py.
@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read> weights: array<u32>;
@group(0) @binding(2) var<storage, read_write> result: array<u32>;
var<immediate> number: u32;

@compute @workgroup_size(64)
fn layer(@builtin(global_invocation_id) id: vec3u) {
    result[id.x] = 3u * source[id.x] + weights[id.x] + number;
}
