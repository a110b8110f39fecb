uniform vec3 floor_albedo;
uniform bool has_background;
uniform sampler2D background;

void main() {
    vec3 towards_spot;
    vec3 irradiance = spot_irradiance(towards_spot) * visible(spot_map, spot_matrix, position);
    irradiance *= towards_spot.z;
    irradiance += sun_strength * towards_sun.z * visible(sun_map, sun_matrix, position);
    // One direction stands for the whole sphere.
    irradiance += 4.0 * PI * sky_radiance * max(towards_ambient.z, 0.0) * visible(ambient_map, ambient_matrix, position);
    vec3 albedo = has_background ? texelFetch(background, ivec2(gl_FragCoord.xy), 0).rgb : floor_albedo;
    radiance = vec4(albedo / PI * irradiance, 1);
}
