"""PLY, binary or text, with its normals, colours and texture.

trimesh is not used, because its triangulated faces no longer match their colours.
"""

import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render.formats import limits
from iebench.render.formats.assets import Assets
from iebench.render.formats.materials.baking import paint_vertex_colours, unit_colours
from iebench.render.formats.materials.textures import TextureLoader
from iebench.render.formats.parsing import as_utf8, parsing
from iebench.render.formats.polygons import from_polygons
from iebench.render.formats.surface import Surface, no_faces
from iebench.render.mesh import Material, MeshError

_COLOUR_NAMES = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
_UV_NAMES = ("s t", "u v", "texture_u texture_v")
_CODES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
_CODES |= dict(zip("int8 uint8 int16 uint16 int32 uint32 float32 float64".split(), "bBhHiIfd", strict=True))  # noqa: SIM905
_CODES |= {"int64": "q", "uint64": "Q", "float16": "e"}


class PlyColumn(NamedTuple):
    """One property of a PLY element, which may be a list in each row."""

    values: NDArray[Any]
    """The values of all rows, one row after another."""
    sizes: NDArray[np.int64]
    """How many of them each row has."""


class _Property(NamedTuple):
    name: str
    code: str
    size_code: str
    """Empty unless it is a list."""


def read_ply(assets: Assets, path: str) -> Surface:
    header, body = _split(assets.read(path), path)
    with parsing(path, "PLY"):
        counts = re.findall(rb"(?m)^[ \t]*element\s+(\w+)\s+(\d+)", header)
        stated = {name.decode(): int(count) for name, count in counts}
        if stated.get("face", 0) > limits.MAX_TRIANGLES or max(stated.values(), default=0) > limits.MAX_VERTICES:
            raise limits.too_many_triangles(path)
        if not (stated.get("face") or stated.get("tristrips")) or not stated.get("vertex"):
            raise no_faces(path)
        try:
            elements = read_elements(header, body)
        except EOFError:
            raise MeshError(
                f"{path} is cut short: it states {stated['vertex']:,} vertices and {stated.get('face', 0):,} faces."
            ) from None
        vertices, faces = elements["vertex"], elements.get("face") or _from_strips(elements["tristrips"], path)
        indices, sizes = faces["vertex_indices" if "vertex_indices" in faces else "vertex_index"]
        positions = np.column_stack([vertices[axis].values for axis in "xyz"])
        surface, corners, polygons = from_polygons(positions, indices, sizes, path)

        if (normals := _columns(vertices, "nx ny nz")) is not None:
            surface.normals = normals[surface.faces].astype(np.float64)
        if "texcoord" in faces:
            surface.uvs = _corner_uvs(faces["texcoord"], sizes)[corners]
        elif (uvs := _columns(vertices, *_UV_NAMES)) is not None:
            surface.uvs = uvs[surface.faces].astype(np.float32)
        _attach_textures(surface, header, _columns(faces, "texnumber"), polygons, TextureLoader(assets), path)
        if (colours := _columns(vertices, *_COLOUR_NAMES)) is not None:
            paint_vertex_colours(surface, unit_colours(colours)[surface.faces])
        elif (colours := _columns(faces, *_COLOUR_NAMES)) is not None:
            paint_vertex_colours(surface, np.repeat(unit_colours(colours)[polygons, None], 3, axis=1))
    return surface


def _split(content: bytes, path: str) -> tuple[bytes, bytes]:
    if b"format binary" not in content[:4096]:
        content = re.sub(rb"\n\s*\n", b"\n", as_utf8(content)).lstrip()
    end = re.search(rb"end_header[ \t]*\r?\n", content)
    if end is None or content[:3].lower() != b"ply":
        raise MeshError(f"{path} is not a PLY file: it should have a header from `ply` to `end_header`.")
    return as_utf8(content[: end.end()]), content[end.end() :]


def _from_strips(strips: dict[str, PlyColumn], path: str) -> dict[str, PlyColumn]:
    """An index of -1 ends a strip, as does the end of a row."""
    values, sizes = strips["vertex_indices"]
    if len(values) > 3 * limits.MAX_TRIANGLES:
        raise limits.too_many_triangles(path)
    indices = np.insert(values.astype(np.int64), np.cumsum(sizes), -1)
    triangles = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    place = np.arange(len(triangles))
    backwards = (place - np.maximum.accumulate(np.where(indices[:-2] < 0, place + 1, 0))) % 2 == 1
    triangles[backwards] = triangles[backwards, ::-1]
    triangles = triangles[(triangles >= 0).all(axis=1)]
    return {"vertex_indices": PlyColumn(triangles.ravel(), np.full(len(triangles), 3))}


def _corner_uvs(texcoord: PlyColumn, sizes: NDArray[np.int64]) -> NDArray[np.float32]:
    """A face without a texture has an empty list."""
    uvs, mapped = np.zeros((sizes.sum(), 2), np.float32), texcoord.sizes == 2 * sizes
    uvs[np.repeat(mapped, sizes)] = texcoord.values[np.repeat(mapped, texcoord.sizes)].reshape(-1, 2)
    return uvs


def _attach_textures(
    surface: Surface, header: bytes, numbers: NDArray | None, polygons: NDArray, textures: TextureLoader, path: str
) -> None:
    if names := re.findall(r"(?im)^[ \t]*comment\s+TextureFile\s+(.*\S)", header.decode()):
        images = (textures.from_file(name, path) for name in names)
        surface.materials = [Material(texture=image[0] if image else None) for image in images]
        surface.notices += textures.notices
        if numbers is not None:
            surface.face_materials = numbers[polygons, 0].astype(np.int32).clip(0, len(names) - 1)


def _columns(element: dict[str, PlyColumn], *spellings: str) -> NDArray | None:
    for names in map(str.split, spellings):
        if set(names) <= set(element):
            return np.column_stack([element[name].values for name in names])
    return None


def read_elements(header: bytes, body: bytes) -> dict[str, dict[str, PlyColumn]]:
    """Each element's columns by name. A body that is cut short raises EOFError."""
    is_text, order = b"format binary" not in header, ">" if b"binary_big_endian" in header else "<"
    if is_text:  # as doubles, it is a binary body like any other
        body = np.array(body.split(), "<f8").tobytes()
    elements, position = {}, 0
    for name, rows, properties in _declared(header):
        stored = [each._replace(code="d", size_code="d" if each.size_code else "") for each in properties]
        columns, position = _read_rows(body, position, rows, stored if is_text else properties, order)
        elements[name] = {
            each.name: PlyColumn(values.astype(each.code), sizes)
            for each, (values, sizes) in zip(properties, columns, strict=True)
        }
    return elements


def _declared(header: bytes) -> Iterator[tuple[str, int, list[_Property]]]:
    elements: list[tuple[str, int, list[_Property]]] = []
    for words in map(str.split, header.decode().splitlines()):
        if words[:1] == ["element"]:
            elements.append((words[1], int(words[2]), []))
        elif words[:1] == ["property"]:
            size_code = _CODES[words[2]] if words[1] == "list" else ""
            elements[-1][2].append(_Property(words[-1], _CODES[words[-2]], size_code))
    return (element for element in elements if element[1] and element[2])


def _read_rows(
    body: bytes, start: int, rows: int, properties: list[_Property], order: str
) -> tuple[list[PlyColumn], int]:
    """Read an element's rows. Rows of equal layout, as in a mesh of triangles alone, are read all at once."""
    first, end = _row_by_row(body, start, 1, properties, order)
    if (stop := start + rows * (end - start)) > len(body):
        return _row_by_row(body, start, rows, properties, order)
    layout: list[Any] = []
    for number, (each, column) in enumerate(zip(properties, first, strict=True)):
        if each.size_code:
            layout.append((f"size{number}", order + each.size_code))
        layout.append((str(number), order + each.code, (len(column.values),)))
    table = np.frombuffer(body, layout, rows, start)
    if any(np.ptp(table[name]) for name, *_ in layout if name.startswith("size")):
        return _row_by_row(body, start, rows, properties, order)
    return [PlyColumn(table[str(at)].ravel(), column.sizes.repeat(rows)) for at, column in enumerate(first)], stop


def _row_by_row(
    body: bytes, at: int, rows: int, properties: list[_Property], order: str
) -> tuple[list[PlyColumn], int]:
    def take(code: str, count: int) -> tuple[Any, ...]:
        nonlocal at
        size = count * struct.calcsize(order + code)
        if not 0 <= size <= len(body) - at:
            raise EOFError
        at += size
        return struct.unpack_from(f"{order}{count}{code}", body, at - size)

    columns: list[tuple[list[float], list[int]]] = [([], []) for _ in properties]
    for _ in range(rows):
        for each, (values, sizes) in zip(properties, columns, strict=True):
            sizes.append(int(take(each.size_code, 1)[0]) if each.size_code else 1)
            values += take(each.code, sizes[-1])
    return [PlyColumn(np.array(values), np.array(sizes)) for values, sizes in columns], at
