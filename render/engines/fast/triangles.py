"""A mesh's triangles in the rasteriser's layout, and their clipping for an object that reaches a viewer."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.camera import NEAR
from iebench.render.engines.fast.lanes import LANES, Ints, floats, sqrt, total
from iebench.render.engines.fast.memory import FloatArray, IntArray, aligned, blocks_for, for_kernels, gather
from iebench.render.engines.fast.raster import Triangles
from iebench.render.engines.fast.vectors import Triple, cross, dot, gather3, load3, minus
from iebench.render.jit import kernel, kernel_part
from iebench.render.mesh import Mesh, MeshError

_BLOCKS_AT_ONCE = 4096


class Geometry(NamedTuple):
    """The arrays of a `Mesh`, of exactly the types that the kernels are compiled for."""

    vertices: FloatArray
    faces: IntArray
    normals: FloatArray
    face_materials: IntArray


def geometry_of(mesh: Mesh) -> Geometry:
    """The kernels do not check their indices, so whatever they rely on is checked here."""
    count = len(mesh.faces)
    shapes = (mesh.vertices.shape[1:], mesh.faces.shape, mesh.normals.shape, mesh.uvs.shape, mesh.face_materials.shape)
    if count == 0 or shapes != ((3,), (count, 3), (count, 3, 3), (count, 3, 2), (count,)):
        raise MeshError("A mesh needs at least one face, and normals, UVs and a material for each.")
    for name, indices, limit in (
        ("vertex", mesh.faces, len(mesh.vertices)),
        ("material", mesh.face_materials, len(mesh.materials)),
    ):
        if indices.min() < 0 or indices.max() >= limit:
            raise MeshError(f"A face of the mesh names a {name} that does not exist.")
    if not np.abs(mesh.vertices).max() < 1e6:
        raise MeshError("The mesh has a vertex that is not finite, or over a million units away. Normalise it.")
    return Geometry(
        for_kernels(mesh.vertices, np.float32),
        for_kernels(mesh.faces, np.int32),
        for_kernels(mesh.normals, np.float32),
        for_kernels(mesh.face_materials, np.int32),
    )


@kernel_part
def corner_and_edges(geometry: Geometry, faces: Ints) -> tuple[Triple, Triple, Triple]:
    """The first corner of eight faces, and the edges from it to the other two."""
    corner = gather3(geometry.vertices, 3 * gather(geometry.faces, 3 * faces))
    second = gather3(geometry.vertices, 3 * gather(geometry.faces, 3 * faces + 1))
    third = gather3(geometry.vertices, 3 * gather(geometry.faces, 3 * faces + 2))
    return corner, minus(second, corner), minus(third, corner)


def pack(vertices: FloatArray, indices: IntArray, faces: IntArray, opacity: FloatArray) -> Triangles:
    order = np.argsort(opacity < 1, kind="stable").astype(np.int32)
    order = np.pad(order, (0, -len(order) % LANES), mode="edge").reshape(-1, LANES)
    corners = aligned((len(order), 9, LANES))
    for first in range(0, len(order), _BLOCKS_AT_ONCE):
        some = slice(first, first + _BLOCKS_AT_ONCE)
        corners[some] = vertices[indices[order[some]]].reshape(-1, LANES, 9).transpose(0, 2, 1)
    if spare := blocks_for(len(faces)) * LANES - len(faces):
        corners[-1, :, -spare:] = np.tile(corners[-1, :3, -1:], (3, 1))
    return Triangles(corners, faces[order], opacity[order])


@kernel
def surface_area(corners: FloatArray) -> float:
    area = floats(0.0)
    for block in range(len(corners)):
        first = load3(corners, block, 0)
        normal = cross(minus(load3(corners, block, 3), first), minus(load3(corners, block, 6), first))
        area += 0.5 * sqrt(dot(normal, normal))
    return total(area)


def in_front(triangles: Triangles, radius: float, distance: NDArray[np.floating]) -> Triangles | None:
    """The parts beyond the near plane, or None. `distance` is a projection's last row; `radius` bounds the mesh."""
    if distance[3] - radius >= NEAR:
        return triangles
    corners = triangles.corners.transpose(0, 2, 1).reshape(-1, 3, 3)
    clearance = corners @ distance[:3].astype(np.float32) + np.float32(distance[3] - NEAR)
    clear = (clearance > 0).sum(1)
    pieces, sources = [corners[clear == 3]], [np.flatnonzero(clear == 3)]
    for count in (1, 2):
        source = np.flatnonzero(clear == count)
        # Put first the corner that is alone on its side of the plane, and cut the two edges that leave it.
        alone = ((clearance[source] > 0) == (count == 1)).argmax(1)
        turned = source[:, None], (alone[:, None] + np.arange(3)) % 3
        (a, b, c), (at_a, at_b, at_c) = (corners[turned].swapaxes(0, 1), clearance[turned].T[..., None])
        on_ab, on_ac = (a + (b - a) * at_a / (at_a - at_b), a + (c - a) * at_a / (at_a - at_c))
        for piece in [(a, on_ab, on_ac)] if count == 1 else [(on_ab, b, c), (on_ab, c, on_ac)]:
            pieces.append(np.stack(piece, axis=1))
            sources.append(source)
    kept, vertices = np.concatenate(sources), np.concatenate(pieces).reshape(-1, 3)
    if len(kept) == 0:
        return None
    indices = np.arange(len(vertices), dtype=np.int32).reshape(-1, 3)
    return pack(vertices, indices, triangles.faces.ravel()[kept], triangles.opacity.ravel()[kept])
