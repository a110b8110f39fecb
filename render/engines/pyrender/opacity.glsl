// A surface of opacity alpha is there in that share of the passes, so nothing needs sorting.
in vec2 uv;

uniform float alpha, opacity_threshold;
uniform bool has_alpha_texture;
uniform sampler2D alpha_texture;

uint mix_bits(uint bits) {
    bits = (bits ^ (bits >> 16)) * 0x7feb352du;
    bits = (bits ^ (bits >> 15)) * 0x846ca68bu;
    return bits ^ (bits >> 16);
}

void discard_if_clear() {
    float opacity = has_alpha_texture ? textureLod(alpha_texture, uv, 0.0).r : alpha;
    // Each layer of each pixel picks its own passes, or the front layer would always hide the next.
    uint layer = mix_bits(uint(gl_PrimitiveID) + mix_bits(floatBitsToUint(alpha) + uint(gl_FrontFacing)));
    uint seed = mix_bits(layer + uint(gl_FragCoord.x) + 8192u * uint(gl_FragCoord.y));
    if (fract(opacity_threshold + float(seed >> 8) / 16777216.0) >= opacity) discard;
}
