// The floor in a mask, where it hides what lies under it.
out vec4 covered;

void main() {
    covered = vec4(0);
}
