// This pass's three lights.
const float PI = 3.14159265;

in vec3 position, normal;

uniform vec3 towards_sun, towards_ambient, spot_position, spot_axis, spot_intensity, floor_radiance;
uniform float sun_strength, sky_radiance, spot_cutoff, spot_blend, shadow_texel;
uniform mat4 sun_matrix, spot_matrix, ambient_matrix;
uniform sampler2DShadow sun_map, spot_map, ambient_map;

out vec4 radiance;

float visible(sampler2DShadow map, mat4 matrix, vec3 point) {
    vec4 clip = matrix * vec4(point, 1);
    vec3 place = 0.5 + 0.5 * clip.xyz / clip.w;
    if (clip.w <= 0.0 || place.xy != clamp(place.xy, 0.0, 1.0)) return 1.0;
    // The floor lies beyond the map's far plane.
    return textureLod(map, vec3(place.xy, min(place.z, 0.9999)), 0.0);
}

// What the spot gives a surface that faces it, before shadows.
vec3 spot_irradiance(out vec3 towards_spot) {
    vec3 offset = spot_position - position;
    towards_spot = normalize(offset);
    float cone = smoothstep(0.0, spot_blend * (1.0 - spot_cutoff), dot(-towards_spot, spot_axis) - spot_cutoff);
    return spot_intensity * cone / dot(offset, offset);
}
