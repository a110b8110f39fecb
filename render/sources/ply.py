"""PLY, binary or text, with its normals, colours and texture."""

import io
import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from trimesh.exchange.ply import load_ply

from iebench.render.mesh import Material, MeshError
from iebench.render.sources import limits
from iebench.render.sources.assets import Assets
from iebench.render.sources.indexed import from_polygons, parsing, unit_colours
from iebench.render.sources.ply_text import as_text
from iebench.render.sources.surface import Surface, no_faces
from iebench.render.sources.text import as_utf8
from iebench.render.sources.textures import Textures

_COLOUR_NAMES = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
_UV_NAMES = ("s t", "u v", "texture_u texture_v")


def read_ply(assets: Assets, path: str) -> Surface:
    header, body = _split(assets.read(path), path)
    with parsing(path, "PLY"):
        stated = {
            name.decode(): int(count) for name, count in re.findall(rb"(?m)^[ \t]*element\s+(\w+)\s+(\d+)", header)
        }
        if stated.get("face", 0) > limits.MAX_TRIANGLES or max(stated.values(), default=0) > limits.MAX_VERTICES:
            raise limits.too_many_triangles(path)
        if not stated.get("face") or not stated.get("vertex"):
            raise no_faces(path)
        elements = _elements(header, body)
        vertices, faces = elements["vertex"]["data"], elements["face"]["data"]
        indices, sizes = _lists(faces, "vertex_indices" if "vertex_indices" in _names(faces) else "vertex_index")
        positions = _columns(vertices, "x y z")
        if positions is None or len(positions) != stated["vertex"] or len(sizes) != stated["face"]:
            raise MeshError(
                f"{path} is cut short: it states {stated['vertex']:,} vertices and {stated['face']:,} faces."
            )
        surface, corners, polygons = from_polygons(positions, indices, sizes, path, Material())

        if (normals := _columns(vertices, "nx ny nz")) is not None:
            surface.normals = normals[surface.faces].astype(np.float64)
        if "texcoord" in _names(faces):
            surface.uvs = _lists(faces, "texcoord")[0].reshape(-1, 2)[corners]
        elif (uvs := _columns(vertices, *_UV_NAMES)) is not None:
            surface.uvs = uvs[surface.faces].astype(np.float32)
        _attach_textures(surface, header, _columns(faces, "texnumber"), polygons, Textures(assets), path)
        if (colours := _columns(vertices, *_COLOUR_NAMES)) is not None:
            surface.paint(unit_colours(colours)[surface.faces])
        elif (colours := _columns(faces, *_COLOUR_NAMES)) is not None:
            surface.paint(np.repeat(unit_colours(colours)[polygons, None], 3, axis=1))
    return surface


def _split(content: bytes, path: str) -> tuple[bytes, bytes]:
    if b"format binary" not in content[:4096]:
        content = re.sub(rb"\n\s*\n", b"\n", as_utf8(content)).lstrip()
    end = re.search(rb"end_header[ \t]*\r?\n", content)
    if end is None or content[:3].lower() != b"ply":
        raise MeshError(f"{path} is not a PLY file: it should have a header from `ply` to `end_header`.")
    return as_utf8(content[: end.end()]), content[end.end() :]


def _elements(header: bytes, body: bytes) -> dict[str, Any]:
    """The file's own tables: trimesh's finished faces no longer match its colours and UVs."""

    def load(content: bytes) -> dict[str, Any]:
        return load_ply(io.BytesIO(content), fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"]

    if b"format binary" not in header:
        return load(header + body)
    with suppress(ValueError):
        elements = load(header + body)
        faces = elements["face"]["data"]
        # Lists of unequal length can add up to the size that trimesh expects.
        if all(np.ptp(faces[name]["f0"]) == 0 for name in faces.dtype.names if faces[name].dtype.names):
            return elements
    return load(as_text(header, body))


def _attach_textures(
    surface: Surface, header: bytes, numbers: NDArray | None, polygons: NDArray, textures: Textures, path: str
) -> None:
    if names := re.findall(r"(?im)^[ \t]*comment\s+TextureFile\s+(.*\S)", header.decode()):
        images = (textures.from_file(name, path) for name in names)
        surface.materials = [Material(texture=image[0] if image else None) for image in images]
        surface.notices += textures.notices
        if numbers is not None:
            surface.face_materials = numbers[polygons, 0].astype(np.int32).clip(0, len(names) - 1)


def _names(element: Any) -> tuple[str, ...]:
    """trimesh gives a text element as a dictionary, and a binary one as a structured array."""
    return tuple(element) if isinstance(element, dict) else element.dtype.names


def _columns(element: Any, *spellings: str) -> NDArray | None:
    for names in map(str.split, spellings):
        if set(names) <= set(_names(element)):
            return np.column_stack([element[name] for name in names])
    return None


def _lists(element: Any, name: str) -> tuple[NDArray, NDArray]:
    """The values of a list property in one array, and the length of each row's list."""
    rows = element[name]
    rows = rows["f1"] if rows.dtype.names else rows
    if rows.dtype == object:
        return np.concatenate(rows), np.array([len(row) for row in rows])
    rows = np.atleast_2d(rows)
    return rows.ravel(), np.full(len(rows), rows.shape[1])
