uniform sampler2D image;

out vec4 copied;

void main() {
    copied = texelFetch(image, ivec2(gl_FragCoord.xy), 0);
}
