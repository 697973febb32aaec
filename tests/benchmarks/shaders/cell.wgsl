// cell.vert and cell.frag, for wgpu-py. The cell comes as a push constant or as the first instance.
var<immediate> pushed: u32;

struct Corner {
    @builtin(position) position: vec4f,
    @location(0) @interpolate(flat) shade: f32,
}

fn corner(index: u32, cell: u32) -> Corner {
    let x = f32(cell) + 0.5 * f32(index);
    let y = select(-1.0, 1.0, index == 1u);
    return Corner(vec4f(x / 50.0 - 1.0, y, 0.0, 1.0), f32(cell + 1u) / 255.0);
}

@vertex
fn from_constant(@builtin(vertex_index) index: u32) -> Corner {
    return corner(index, pushed);
}

@vertex
fn from_instance(@builtin(vertex_index) index: u32, @builtin(instance_index) cell: u32) -> Corner {
    return corner(index, cell);
}

@fragment
fn colour(corner: Corner) -> @location(0) vec4f {
    return vec4f(corner.shade);
}
