// cell.vert and cell.frag, for wgpu-py. The number is a push constant or the first instance.
@group(0) @binding(0) var<uniform> tint: vec4f;
var<immediate> pushed: u32;

struct Corner {
    @builtin(position) position: vec4f,
    @location(0) @interpolate(flat) shade: vec4f,
}

fn corner(position: vec2f, number: u32) -> Corner {
    return Corner(vec4f(position, 0.0, 1.0), vec4f(tint.rgb, f32(number % 256u)) / 255.0);
}

@vertex
fn from_constant(@location(0) position: vec2f) -> Corner {
    return corner(position, pushed);
}

@vertex
fn from_instance(@location(0) position: vec2f, @builtin(instance_index) number: u32) -> Corner {
    return corner(position, number);
}

@fragment
fn colour(corner: Corner) -> @location(0) vec4f {
    return corner.shade;
}
