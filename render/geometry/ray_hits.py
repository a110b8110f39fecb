"""What a pixel's ray finds on the face that it hits: a normal, or a hole in the opacity texture."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.poses import Array
from iebench.render.engines.fast.simd.vectors import cross, dot, plus_scaled, row3, scaled
from iebench.render.jit import kernel_part
from iebench.render.mesh import Mesh

Vector = tuple[float, float, float]


class TracedMesh(NamedTuple):
    """A mesh's visible faces and opacity textures, in the arrays that the kernels take."""

    vertices: Array
    corners: NDArray[np.int32]
    """(face, 3) indices into `vertices`."""
    faces: NDArray[np.int32]
    """0, 1, 2 and so on."""
    normals: NDArray[np.float32]
    uvs: NDArray[np.float32]
    face_materials: NDArray[np.int32]
    stencils: NDArray[np.uint8]
    """The texels of all opacity textures."""
    stencil_places: NDArray[np.int64]
    """(material, 3): its first texel, width and height, or zeros."""
    one_sided: NDArray[np.bool_]
    """By material."""


class Rays(NamedTuple):
    """The camera's rays, in the mesh's frame."""

    eye: Array
    directions: Array
    """3 x 3, from a pixel's (x, y, 1) to its ray."""


def traced_mesh(mesh: Mesh) -> TracedMesh:
    """Convert a mesh. An engine must have accepted it first, since the kernels do not check its indices."""
    textures = {id(each.alpha_texture): each.alpha_texture for each in mesh.materials if each.alpha_texture is not None}
    starts = dict(zip(textures, np.cumsum([0, *(texture.size for texture in textures.values())]), strict=False))
    places = [
        (0, 0, 0) if each.alpha_texture is None else (starts[id(each.alpha_texture)], *each.alpha_texture.shape[::-1])
        for each in mesh.materials
    ]
    is_drawn = np.array([each.alpha > 0 or each.alpha_texture is not None for each in mesh.materials])
    kept = is_drawn[mesh.face_materials]
    return TracedMesh(
        np.array(mesh.vertices, np.float64, order="C"),
        np.ascontiguousarray(mesh.faces.compress(kept, axis=0), np.int32),
        np.arange(np.count_nonzero(kept), dtype=np.int32),
        np.ascontiguousarray(mesh.normals.compress(kept, axis=0), np.float32),
        np.ascontiguousarray(mesh.uvs.compress(kept, axis=0), np.float32),
        mesh.face_materials[kept].astype(np.int32),
        np.concatenate([np.zeros(0, np.uint8), *(texture.ravel() for texture in textures.values())]),
        np.array(places, np.int64),
        np.array([each.one_sided for each in mesh.materials]),
    )


@kernel_part
def times(matrix: Array, vector: Vector) -> Vector:
    return dot(row3(matrix, 0), vector), dot(row3(matrix, 1), vector), dot(row3(matrix, 2), vector)


@kernel_part
def _intersect(traced: TracedMesh, rays: Rays, face: int, ray: Vector) -> tuple[Vector, Vector]:
    """The barycentric coordinates of the ray's hit on a face, and the normal of the face's plane."""
    origin = row3(traced.vertices, traced.corners[face, 0])
    first = plus_scaled(row3(traced.vertices, traced.corners[face, 1]), origin, -1.0)
    second = plus_scaled(row3(traced.vertices, traced.corners[face, 2]), origin, -1.0)
    flat, across = cross(first, second), cross(plus_scaled((rays.eye[0], rays.eye[1], rays.eye[2]), origin, -1.0), ray)
    inverse = 1 / dot(flat, ray)
    u, v = -dot(across, second) * inverse, dot(across, first) * inverse
    return (1 - u - v, u, v), flat


@kernel_part
def is_cut_out(traced: TracedMesh, rays: Rays, face: int, x: float, y: float) -> bool:
    """Whether the opacity texture, which repeats and is interpolated linearly, is below one half there."""
    weights, uv = _intersect(traced, rays, face, times(rays.directions, (x, y, 1.0)))[0], traced.uvs[face]
    u, v = dot(weights, (uv[0, 0], uv[1, 0], uv[2, 0])), -dot(weights, (uv[0, 1], uv[1, 1], uv[2, 1]))
    if not math.isfinite(u + v):
        return True
    place = traced.stencil_places[traced.face_materials[face]]
    start, width, height = place[0], place[1], place[2]
    across, down = (u - np.floor(u)) * width + 0.5, (v - np.floor(v)) * height + 0.5
    column, row, opacity = int(across), int(down), 0.0
    for at, share in ((row - 1, 1 + row - down), (row, down - row)):
        line = start + at % height * width
        left, right = traced.stencils[line + (column - 1) % width], traced.stencils[line + column % width]
        opacity += share * (left * (1 + column - across) + right * (across - column))
    return opacity < 127.5


@kernel_part
def shading_normal(traced: TracedMesh, rays: Rays, face: int, x: float, y: float) -> Vector:
    """The unit normal on the visible side of a face. One that points away from the eye is bent to grazing."""
    ray = times(rays.directions, (x, y, 1.0))
    (weights, flat), given = _intersect(traced, rays, face, ray), traced.normals[face]
    mixed = plus_scaled(
        plus_scaled(scaled(row3(given, 0), weights[0]), row3(given, 1), weights[1]), row3(given, 2), weights[2]
    )
    front = scaled(flat, math.copysign(1.0, -dot(flat, ray)))
    normal = scaled(mixed, math.copysign(1.0, dot(mixed, front)))
    if dot(normal, ray) > 0:
        normal = plus_scaled(normal, ray, -dot(normal, ray) / dot(ray, ray))
    squared = dot(normal, normal)
    if squared > 1e-12:
        return scaled(normal, 1 / math.sqrt(squared))
    return scaled(front, 1 / math.sqrt(dot(front, front)))  # the corners' normals cancel
