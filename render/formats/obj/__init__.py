"""Wavefront OBJ, with its materials and textures."""

import posixpath
import re

import numpy as np
from numpy.typing import NDArray

from iebench.render.formats.assets import Assets, UnavailableFileError
from iebench.render.formats.materials.baking import finest_detail, paint_vertex_colours, unit_colours
from iebench.render.formats.materials.emission import DARK, SIDE, EmissionMap, with_emission_maps
from iebench.render.formats.materials.textures import TextureLoader
from iebench.render.formats.materials.wrapping import CLAMP, REPEAT, MappedTexture, clamp, with_own_images
from iebench.render.formats.normals import smooth_normals
from iebench.render.formats.obj import mtl
from iebench.render.formats.obj.parser import ABSENT, ObjRecords, scan
from iebench.render.formats.polygons import triangulate
from iebench.render.formats.surface import Surface, check_finite, no_faces
from iebench.render.mesh import Material, MeshError

_LIBRARY_NAME = re.compile(r'"[^"]+"|\S.{0,1024}?(?:\.mtl(?=\s|$)|$)', re.IGNORECASE)


def read_obj(assets: Assets, path: str, shapenet_rules: bool) -> Surface:
    records = scan(assets.read(path), path)
    check_finite(records.positions, path)
    triangles, polygons = triangulate(
        records.positions, records.corners[:, 0], records.polygons[:, 0], path, shapenet_rules
    )
    if not len(triangles):
        raise no_faces(path)
    if (records.line_vertices >= len(records.positions)).any():
        raise MeshError(f"{path} has a line that uses a vertex that is not among its {len(records.positions):,}.")
    bounding = np.zeros(len(records.positions), bool)
    bounding[records.corners[:, 0]] = bounding[records.line_vertices] = True

    notices: list[str] = []
    corners = records.corners.take(triangles, axis=0)
    surface = Surface(
        positions=records.positions,
        faces=corners[..., 0],
        face_materials=records.polygons[polygons, 1],
        materials=[],
        normals=_look_up(records.normals, corners[..., 2], "normals", notices),
        uvs=_look_up(records.uvs, corners[..., 1], "texture coordinates", notices),
        bounding_vertices=np.flatnonzero(bounding),
        notices=notices,
    )
    groups = records.polygons[polygons, 2]
    if groups.any() and (smooth := (groups != 0) & (corners[..., 2] == ABSENT).all(axis=1)).any():
        surface.normals[smooth] = smooth_normals(records.positions, surface.faces[smooth], groups[smooth])
    textures = TextureLoader(assets, shapenet_rules)
    definitions = _choose_materials(surface, records, assets, path, shapenet_rules)
    for each in definitions:
        surface.materials.append(mtl.build_material(each, textures, shapenet_rules) if each else Material())
    file_uvs, file_materials = surface.uvs.copy(), surface.face_materials.copy()
    _place_textures(surface, definitions)
    if records.colours is not None:
        paint_vertex_colours(surface, unit_colours(records.colours)[surface.faces])
    if not shapenet_rules:
        clamped = [index for index, each in enumerate(definitions) if each and _placement(each).clamps]
        for index in clamped:
            surface.materials[index] = with_own_images(surface.materials[index])
        surface = _apply_emission_maps(surface, definitions, file_uvs, file_materials, textures)
        for index in clamped:
            surface = clamp(surface, surface.materials[index], (True, True))
    ignored_lines = [notice for each in definitions if each for notice in each.notices]
    surface.notices = notices + ignored_lines + textures.notices
    return surface


def _look_up(table: NDArray[np.float64], indices: NDArray[np.int32], what: str, notices: list[str]) -> NDArray:
    """Rows of `table`; zeros for an index that is absent or past the end."""
    if indices.max() >= len(table):
        notices.append(f"Some faces use {what} that the file does not define; they were left out.")
    padded = np.concatenate([table, np.zeros((1, table.shape[1]))])
    return padded.take(np.minimum(indices, len(table)), axis=0)


def _choose_materials(
    surface: Surface, records: ObjRecords, assets: Assets, path: str, shapenet_rules: bool
) -> list[mtl.MtlMaterial | None]:
    """The definitions that the kept faces use. The faces' material numbers are changed to match.

    Materials of dropped faces are left out, so that their textures are never decoded.
    """
    names = [*map(mtl.material_name, records.names), ""]  # the last entry is the one that ABSENT selects
    statements, statement_of_face = np.unique(surface.face_materials, return_inverse=True)
    index_of: dict[str, int] = {}
    indices = [index_of.setdefault(names[statement], len(index_of)) for statement in statements]
    surface.face_materials = np.array(indices, np.int32)[statement_of_face]

    is_implied = not shapenet_rules and records.libraries and len(records.names) == len(records.libraries)
    definitions = {}
    if any(index_of) or is_implied:
        definitions = _read_libraries(records.libraries, assets, path, surface.notices)
    if is_implied and len(definitions) == 1:
        return list(definitions.values())
    if is_implied and definitions:
        surface.notices.append(f"No usemtl line chooses among the {len(definitions)} materials, so the mesh is grey.")
    ignoring_case = {name.casefold(): definition for name, definition in definitions.items()}
    chosen = {name: definitions.get(name) or ignoring_case.get(name.casefold()) for name in index_of}
    unnamed = ("", "(null)", "None")  # what exporters write for no material
    if undefined := [name for name, definition in chosen.items() if not definition and name not in unnamed]:
        surface.notices.append(f"Materials that no MTL file defines are grey: {', '.join(undefined[:5])}.")
    return list(chosen.values())


def _placement(definition: mtl.MtlMaterial) -> mtl.TextureMap:
    return definition.texture_map("map_kd") or definition.texture_map("map_d") or mtl.TextureMap("")


def _place_textures(surface: Surface, definitions: list[mtl.MtlMaterial | None]) -> None:
    scales, offsets = np.ones((len(definitions), 1, 2)), np.zeros((len(definitions), 1, 2))
    for index, definition in enumerate(definitions):
        if definition:
            placed = _placement(definition)
            scales[index], offsets[index] = placed.scale, placed.offset
    if offsets.any() or (scales != 1).any():
        surface.uvs = surface.uvs * scales[surface.face_materials] + offsets[surface.face_materials]


def _apply_emission_maps(
    surface: Surface, definitions: list[mtl.MtlMaterial | None], uvs: NDArray, owners: NDArray, textures: TextureLoader
) -> Surface:
    """`uvs` and `owners` are each face's coordinates and definition as the file gave them."""
    maps = []
    for index, definition in enumerate(definitions):
        if definition and (placed := definition.texture_map("map_ke")):
            faces, image = np.flatnonzero(owners == index), textures.from_file(placed.reference, definition.path, SIDE)
            # Blender writes a black Ke beside a map, or none at all.
            factor = max(definition.colour("ke", 0.0), (1.0, 1.0, 1.0), key=any)
            wraps = (CLAMP, CLAMP) if placed.clamps else (REPEAT, REPEAT)
            mapped = MappedTexture(image[0] if image else DARK, uvs[faces] * placed.scale + placed.offset, wraps)
            maps.append(EmissionMap(faces, mapped, factor))
    return with_emission_maps(surface, maps, finest_detail([surface.positions[surface.faces]])) if maps else surface


def _read_libraries(lines: list[str], assets: Assets, path: str, notices: list[str]) -> dict[str, mtl.MtlMaterial]:
    found = []
    for reference in dict.fromkeys(name for line in lines for name in _LIBRARY_NAME.findall(line.partition(" #")[0])):
        try:
            found.append(assets.find(reference, path))
        except UnavailableFileError as error:
            notices.append(f"Material library not used: {error}.")
    definitions: dict[str, mtl.MtlMaterial] = {}
    try:
        # A mesh and its library are often renamed together, with the old name left inside.
        if not found and (same_name := assets.locate(posixpath.splitext(path)[0] + ".mtl")):
            found.append(same_name)
        for library in dict.fromkeys(found):
            definitions |= mtl.parse_library(assets.read(library), library)
    except UnavailableFileError as error:
        notices.append(f"Material library not used: {error}.")
    return definitions
