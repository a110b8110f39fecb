"""OFF and COFF. trimesh's reader would drop the colours and cut concave faces wrongly."""

import re

import numpy as np

from iebench.render.formats import limits
from iebench.render.formats.assets import Assets
from iebench.render.formats.materials.baking import paint_vertex_colours, unit_colours
from iebench.render.formats.parsing import parsing, without_byte_order_mark
from iebench.render.formats.polygons import from_polygons
from iebench.render.formats.surface import Surface, no_faces
from iebench.render.mesh import MeshError

# Many of ModelNet's files have no line break between OFF and the counts.
_HEADER = re.compile(rb"\s*(?:ST)?(C?)(N?)OFF\s*(\d+)\s+(\d+)[^\r\n]*", re.IGNORECASE)


def read_off(assets: Assets, path: str) -> Surface:
    text = re.sub(rb"#[^\r\n]*", b"", without_byte_order_mark(assets.read(path)))
    header = _HEADER.match(text)
    if header is None:
        raise MeshError(f"{path} is not an OFF text file: it should start with OFF and the vertex and face counts.")
    with parsing(path, "OFF"):
        vertex_count, face_count = int(header[3]), int(header[4])
        if vertex_count > limits.MAX_VERTICES or face_count > limits.MAX_TRIANGLES:
            raise limits.too_many_triangles(path)
        if not face_count:
            raise no_faces(path)
        lines = [line for line in text[header.end() :].splitlines() if line.strip()]
        if len(lines) < vertex_count + face_count:
            raise MeshError(f"{path} is cut short: it states {vertex_count:,} vertices and {face_count:,} faces.")
        table = np.loadtxt(lines[:vertex_count], ndmin=2)
        vertices: list[int] = []
        sizes, face_colours = [], np.full((face_count, 3), np.nan)
        for face, line in enumerate(lines[vertex_count : vertex_count + face_count]):
            size, *words = line.split()
            sizes.append(int(size))
            vertices += map(int, words[: sizes[-1]])
            if len(words) >= sizes[-1] + 3:
                face_colours[face] = [float(word) for word in words[sizes[-1] :][:3]]
        surface, _, polygons = from_polygons(table[:, [0, 1, 2]], vertices, sizes, path)
        if header[2]:
            surface.normals = table[:, [3, 4, 5]][surface.faces]
        paint_vertex_colours(surface, np.repeat(unit_colours(face_colours)[polygons, None], 3, axis=1))
        if header[1] and table.shape[1] >= (9 if header[2] else 6):
            paint_vertex_colours(surface, unit_colours(table[:, 6 if header[2] else 3 :])[surface.faces])
    return surface
