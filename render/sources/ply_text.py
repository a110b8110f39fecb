"""Binary PLY rewritten as text. trimesh needs a binary element's lists to be equally long; Blender's faces are not."""

import re
import struct

_CODES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
_CODES |= dict(
    zip(("int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64"), "bBhHiIfd", strict=True)
)


def as_text(header: bytes, body: bytes) -> bytes:
    order = ">" if b"binary_big_endian" in header else "<"
    position = 0

    def take(kind: str, count: int = 1) -> tuple:
        nonlocal position
        layout = struct.Struct(f"{order}{count}{_CODES[kind]}")
        position += layout.size
        return layout.unpack_from(body, position - layout.size)

    elements: list[tuple[int, list[list[str]]]] = []
    for words in map(str.split, header.decode().splitlines()):
        if words[:1] == ["element"]:
            elements.append((int(words[2]), []))
        elif words[:1] == ["property"]:
            elements[-1][1].append(words[1:-1])
    lines = []
    for rows, properties in elements:
        for _ in range(rows if properties else 0):
            values: list[float] = []
            for kinds in properties:
                if kinds[0] == "list":
                    (length,) = take(kinds[1])
                    values += (length, *take(kinds[2], length))
                else:
                    values += take(kinds[0])
            lines.append(" ".join(map(repr, values)))
    return re.sub(rb"format binary_\w+", b"format ascii", header) + "\n".join(lines).encode()
