// For shadow maps and masks.
out vec4 covered;

void main() {
    discard_if_clear();
    covered = vec4(1);
}
