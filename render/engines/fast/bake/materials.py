"""A mesh's materials as one table, and the colour and opacity of a face at given points."""

import math
from typing import Any, NamedTuple

import numpy as np

from iebench.render.engines.fast.bake.textures import (
    MipMaps,
    level_for,
    pack_textures,
    texture_colour,
    texture_opacity,
)
from iebench.render.engines.fast.raster.triangles import MeshArrays
from iebench.render.engines.fast.simd.lanes import (
    LANES,
    Floats,
    Ints,
    Mask,
    bits,
    floats,
    floor,
    ints,
    lane_numbers,
    maximum,
    sqrt,
    total,
    where,
)
from iebench.render.engines.fast.simd.load_store import FloatArray, for_kernels, gather2, gather3, gather4, gather_from
from iebench.render.engines.fast.simd.vectors import (
    Triple,
    clamp,
    cross,
    dot,
    lane3,
    minus,
    plus_scaled,
    row3,
    scaled,
    where3,
)
from iebench.render.jit import kernel, kernel_part
from iebench.render.mesh import Mesh

# Columns of the table. A material without a texture has -1 for that texture's first mip level.
(_COLOUR, _EMISSION, _ROUGHNESS, _OPACITY, _COLOUR_LEVEL, _OPACITY_LEVEL, CUTOFF) = 0, 3, 6, 9, 10, 11, 12
_COLUMNS = 13


class MaterialTable(NamedTuple):
    """A mesh's materials, with a row of `table` for each."""

    table: FloatArray
    textures: MipMaps
    uv_maps: FloatArray
    """(face, 9): u and v as affine functions of position, then UV length per unit length. Empty without textures."""


def materials_of(mesh: Mesh, geometry: MeshArrays, known: MaterialTable | None) -> tuple[MaterialTable, FloatArray]:
    """The table, and each face's mean opacity. That is below 1 for any face with an opacity texture.

    `known` is the table of the same mesh in another pose. Its textures are used again.
    """
    if known:
        table, textures = known.table, known.textures
    else:
        table, textures = _table_and_textures(mesh, geometry)
    uv_maps = np.zeros((len(mesh.faces) if len(textures.levels) else 0, 9), np.float32)
    materials = MaterialTable(table, textures, uv_maps)
    opacity = table[geometry.face_materials, _OPACITY]
    if len(textures.levels):
        _map_faces(geometry, for_kernels(mesh.uvs, np.float32), materials, opacity)
    return materials, opacity


def _table_and_textures(mesh: Mesh, geometry: MeshArrays) -> tuple[FloatArray, MipMaps]:
    used = [mesh.materials[index] for index in np.flatnonzero(np.bincount(geometry.face_materials))]
    images = {id(image): image for m in used for image in (m.texture, m.alpha_texture) if image is not None}
    textures, first_levels = pack_textures(list(images.values()))
    level_of = dict(zip(images, first_levels, strict=True))
    rows = [
        (*m.colour, *m.emission, m.roughness, m.specular, m.metallic, m.alpha)
        + (level_of.get(id(m.texture), -1), level_of.get(id(m.alpha_texture), -1), m.cutoff)
        for m in mesh.materials
    ]
    table = np.array(rows, np.float32)
    table[:, :_ROUGHNESS] = np.nan_to_num(table[:, :_ROUGHNESS]).clip(0, 1e4)
    table[:, _ROUGHNESS:_COLOUR_LEVEL] = np.nan_to_num(table[:, _ROUGHNESS:_COLOUR_LEVEL]).clip(0, 1)
    return table, textures


@kernel_part
def _corner(geometry: MeshArrays, face: int, corner: int) -> Triple:
    x, y, z = row3(geometry.vertices, geometry.faces[face, corner])
    return np.float64(x), np.float64(y), np.float64(z)


@kernel
def _map_faces(geometry: MeshArrays, uvs: FloatArray, materials: MaterialTable, opacity: FloatArray) -> None:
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
            uv_map[4 * c], uv_map[4 * c + 1], uv_map[4 * c + 2] = gradient
            uv_map[4 * c + 3] = uv[0, c] - dot(gradient, origin)
        uv_area = (uv[1, 0] - uv[0, 0]) * (uv[2, 1] - uv[0, 1]) - (uv[2, 0] - uv[0, 0]) * (uv[1, 1] - uv[0, 1])
        uv_map[8] = math.sqrt(abs(uv_area) / math.sqrt(squared))
        material = geometry.face_materials[face]
        if materials.table[material, _OPACITY_LEVEL] >= 0:
            spread = plus_scaled(plus_scaled(origin, first, outward * (1.0 - sideways)), second, outward * sideways)
            _, there = surface_on_face(materials, material, face, spread, squared**0.25 / 4)
            opacity[face] = min(total(there) / LANES, 0.999)


@kernel_part
def is_textured(materials: MaterialTable, material: Ints) -> Mask:
    colour_level, opacity_level = gather2(materials.table, material * _COLUMNS + _COLOUR_LEVEL)
    return maximum(colour_level, opacity_level) >= 0.0


@kernel_part
def surface_at(
    materials: MaterialTable, material: Ints, faces: Ints, position: Triple, footprint: Floats
) -> tuple[Triple, Floats, Triple]:
    """Colour, opacity and emission. `footprint` is the distance on the surface that each lane stands for."""
    row, textures = material * _COLUMNS, materials.textures
    colour, emission = gather3(materials.table, row + _COLOUR), gather3(materials.table, row + _EMISSION)
    opacity, colour_level, opacity_level = gather3(materials.table, row + _OPACITY)
    painted, patterned = colour_level >= 0.0, opacity_level >= 0.0
    if bits(painted | patterned):
        u = _mapped(gather4(materials.uv_maps, 9 * faces), position)
        v = _mapped(gather4(materials.uv_maps, 9 * faces + 4), position)
        footprint *= gather_from(materials.uv_maps, 9 * faces, 8)
        if bits(painted):
            level = level_for(textures, ints(maximum(colour_level, 0.0)), footprint)
            colour = where3(painted, texture_colour(textures, level, u, v), colour)
        if bits(patterned):
            level = level_for(textures, ints(maximum(opacity_level, 0.0)), footprint)
            opacity = where(patterned, texture_opacity(textures, level, u, v), opacity)
    return colour, opacity, emission


@kernel_part
def surface_on_face(
    materials: MaterialTable, material: int, face: int, position: Triple, footprint: float
) -> tuple[Triple, Floats]:
    """Colour and opacity at eight places of one textured face. It takes half the time of `surface_at`."""
    row, uv_map, textures = materials.table[np.uint64(material)], materials.uv_maps[np.uint64(face)], materials.textures
    u, v, covered = _mapped(uv_map, position), _mapped(uv_map[4:], position), floats(footprint * uv_map[8])
    colour, opacity = scaled((row[_COLOUR], row[_COLOUR + 1], row[_COLOUR + 2]), floats(1.0)), floats(row[_OPACITY])
    if row[_COLOUR_LEVEL] >= 0:
        colour = texture_colour(textures, lane3(level_for(textures, ints(row[_COLOUR_LEVEL]), covered), 0), u, v)
    if row[_OPACITY_LEVEL] >= 0:
        opacity = texture_opacity(textures, lane3(level_for(textures, ints(row[_OPACITY_LEVEL]), covered), 0), u, v)
    return colour, opacity


@kernel_part
def gloss_of(table: FloatArray, material: Ints) -> Triple:
    """The roughness, specular and metallic parameters of eight materials."""
    return gather3(table, material * _COLUMNS + _ROUGHNESS)


@kernel_part
def _mapped(uv_map: Any, position: Triple) -> Floats:
    return uv_map[3] + dot((uv_map[0], uv_map[1], uv_map[2]), position)


@kernel_part
def rotate_hue(matrix: FloatArray, colour: Triple) -> Triple:
    """A base colour, transformed by a view's `hue_matrix`."""
    if not len(matrix):
        return colour
    red, green, blue = dot(row3(matrix, 0), colour), dot(row3(matrix, 1), colour), dot(row3(matrix, 2), colour)
    return clamp(red, 0.0, 1.0), clamp(green, 0.0, 1.0), clamp(blue, 0.0, 1.0)
