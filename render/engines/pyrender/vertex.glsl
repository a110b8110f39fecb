// The locations are those of pyrender's primitives.
layout(location = 0) in vec3 corner;
layout(location = 1) in vec3 corner_normal;
layout(location = 2) in vec2 corner_uv;

uniform mat4 to_world, to_clip;

out vec3 position, normal;
out vec2 uv;

void main() {
    position = (to_world * vec4(corner, 1)).xyz;
    normal = mat3(to_world) * corner_normal;
    uv = corner_uv;
    gl_Position = to_clip * vec4(position, 1);
}
