#version 450
#extension GL_EXT_debug_printf : require

layout(binding = 0) buffer Counter { uint count; };

void main() {
    count += 1;
    debugPrintfEXT("the count is %u", count);
}
