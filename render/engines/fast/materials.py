"""A mesh's materials as one table, and the colour and opacity of a face at given points."""

import math
from typing import NamedTuple

import numpy as np

from iebench.render import scene
from iebench.render.engines.fast.lanes import LANES, Floats, floats, floor, lane_numbers, sqrt, total
from iebench.render.engines.fast.memory import FloatArray, for_kernels
from iebench.render.engines.fast.textures import Textures, pack_textures, texture_colour, texture_opacity
from iebench.render.engines.fast.triangles import Geometry
from iebench.render.engines.fast.vectors import Triple, affine, clamp, cross, dot, minus, plus_scaled, row3, scaled
from iebench.render.jit import kernel, kernel_part
from iebench.render.mesh import Mesh

# Columns of the table. A material without a texture has -1 for that texture's first mip level.
(_COLOUR, _EMISSION, ROUGHNESS, SPECULAR, METALLIC, _OPACITY, _COLOUR_LEVEL, _OPACITY_LEVEL) = 0, 3, 6, 7, 8, 9, 10, 11
_NO_TURN = np.zeros((0, 3), np.float32)


class Materials(NamedTuple):
    table: FloatArray
    textures: Textures
    uv_maps: FloatArray
    """(face, 2, 5): u and v as affine functions of position, then UV length per unit length. Empty without textures."""


def materials_of(mesh: Mesh, geometry: Geometry) -> tuple[Materials, FloatArray]:
    """Also returns each face's mean opacity, which is below 1 for any face that has an opacity texture."""
    used = [mesh.materials[index] for index in np.flatnonzero(np.bincount(geometry.face_materials))]
    images = {id(image): image for m in used for image in (m.texture, m.alpha_texture) if image is not None}
    textures, first_levels = pack_textures(list(images.values()))
    level_of = dict(zip(images, first_levels, strict=True))
    rows = [
        (*m.colour, *m.emission, m.roughness, m.specular, m.metallic, m.alpha)
        + (level_of.get(id(m.texture), -1), level_of.get(id(m.alpha_texture), -1))
        for m in mesh.materials
    ]
    table = np.array(rows, np.float32)
    table[:, :ROUGHNESS] = np.nan_to_num(table[:, :ROUGHNESS]).clip(0, 1e4)
    table[:, ROUGHNESS:_COLOUR_LEVEL] = np.nan_to_num(table[:, ROUGHNESS:_COLOUR_LEVEL]).clip(0, 1)
    materials = Materials(table, textures, np.zeros((len(mesh.faces) if images else 0, 2, 5), np.float32))
    opacity = table[geometry.face_materials, _OPACITY]
    if images:
        _map_faces(geometry, for_kernels(mesh.uvs, np.float32), materials, opacity)
    return materials, opacity


@kernel_part
def _corner(geometry: Geometry, face: int, corner: int) -> Triple:
    x, y, z = row3(geometry.vertices, geometry.faces[face, corner])
    return np.float64(x), np.float64(y), np.float64(z)


@kernel
def _map_faces(geometry: Geometry, uvs: FloatArray, materials: Materials, opacity: FloatArray) -> None:
    number = floats(lane_numbers())
    outward, sideways = sqrt((number + 0.5) / LANES), number * 0.618034 + 0.3
    sideways -= floor(sideways)
    for face in range(len(uvs)):
        origin = _corner(geometry, face, 0)
        first, second = (minus(_corner(geometry, face, 1), origin), minus(_corner(geometry, face, 2), origin))
        normal = cross(first, second)
        squared = dot(normal, normal) + 1e-30
        uv, uv_map = uvs[face], materials.uv_maps[face]
        for c in range(2):
            gradient = scaled(cross(second, normal), (uv[1, c] - uv[0, c]) / squared)
            gradient = plus_scaled(gradient, cross(normal, first), (uv[2, c] - uv[0, c]) / squared)
            uv_map[c, 0], uv_map[c, 1], uv_map[c, 2] = gradient
            uv_map[c, 3] = uv[0, c] - dot(gradient, origin)
        uv_area = (uv[1, 0] - uv[0, 0]) * (uv[2, 1] - uv[0, 1]) - (uv[2, 0] - uv[0, 0]) * (uv[1, 1] - uv[0, 1])
        uv_map[0, 4] = math.sqrt(abs(uv_area) / math.sqrt(squared))
        material = geometry.face_materials[face]
        if materials.table[material, _OPACITY_LEVEL] >= 0:
            spread = plus_scaled(plus_scaled(origin, first, outward * (1.0 - sideways)), second, outward * sideways)
            mean = total(opacity_at(materials, material, face, spread, squared**0.25 / 4)) / LANES
            opacity[face] = min(mean, 0.999)


@kernel_part
def is_textured(materials: Materials, material: int) -> bool:
    return materials.table[material, _COLOUR_LEVEL] >= 0 or materials.table[material, _OPACITY_LEVEL] >= 0


@kernel_part
def colour_at(materials: Materials, material: int, face: int, position: Triple, footprint: float) -> Triple:
    """`footprint` is the distance on the surface that one sample stands for."""
    row = materials.table[material]
    if row[_COLOUR_LEVEL] < 0:
        return floats(row[_COLOUR]), floats(row[_COLOUR + 1]), floats(row[_COLOUR + 2])
    uv_map = materials.uv_maps[face]
    u, v = affine(uv_map, 0, position), affine(uv_map, 1, position)
    return texture_colour(materials.textures, int(row[_COLOUR_LEVEL]), footprint * uv_map[0, 4], u, v)


def hue_turn(view: scene.View) -> FloatArray:
    return _NO_TURN if (matrix := view.hue_matrix) is None else matrix.astype(np.float32)


@kernel_part
def turned(turn: FloatArray, colour: Triple) -> Triple:
    """A base colour after `hue_turn`."""
    if not len(turn):
        return colour
    red, green, blue = dot(row3(turn, 0), colour), dot(row3(turn, 1), colour), dot(row3(turn, 2), colour)
    return clamp(red, 0.0, 1.0), clamp(green, 0.0, 1.0), clamp(blue, 0.0, 1.0)


@kernel_part
def opacity_at(materials: Materials, material: int, face: int, position: Triple, footprint: float) -> Floats:
    row = materials.table[material]
    if row[_OPACITY_LEVEL] < 0:
        return floats(row[_OPACITY])
    uv_map = materials.uv_maps[face]
    u, v = affine(uv_map, 0, position), affine(uv_map, 1, position)
    return texture_opacity(materials.textures, int(row[_OPACITY_LEVEL]), footprint * uv_map[0, 4], u, v)


@kernel_part
def emission_of(materials: Materials, material: int) -> Triple:
    row = materials.table[material]
    return row[_EMISSION], row[_EMISSION + 1], row[_EMISSION + 2]
