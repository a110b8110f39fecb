"""Triangulating polygons."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iebench.render.formats import limits
from iebench.render.formats.surface import Surface, check_finite
from iebench.render.jit import inline, jit
from iebench.render.mesh import Material, MeshError

Indices = NDArray[np.integer]
Points = NDArray[np.float64]


def from_polygons(
    positions: ArrayLike, vertices: ArrayLike, sizes: ArrayLike, name: str
) -> tuple[Surface, NDArray[np.integer], NDArray[np.integer]]:
    """Triangulate polygons into a flat-shaded surface, by the same rules as for OBJ.

    `vertices` lists the polygons' corners in turn, and `sizes` says how many each polygon has. Also returns each
    triangle's three positions in `vertices`, and its polygon.
    """
    points, indices = np.asarray(positions, np.float64).reshape(-1, 3), np.asarray(vertices, np.int64).ravel()
    counts = np.asarray(sizes, np.int64)
    if len(points) > limits.MAX_VERTICES or len(indices) - 2 * len(counts) > limits.MAX_TRIANGLES:
        raise limits.too_many_triangles(name)
    if counts.sum() != len(indices) or (counts < 0).any():
        raise MeshError(f"{name} has a face with fewer corners than it states. Export the mesh again.")
    check_finite(points, name)
    polygons, corners = np.flatnonzero(counts >= 3), np.flatnonzero(np.repeat(counts >= 3, counts))
    triangles, owners = triangulate(points, indices[corners], np.cumsum(counts[polygons]), name)
    return Surface.plain(points, indices[corners[triangles]], Material()), corners[triangles], polygons[owners]


def triangulate(
    positions: Points, vertices: Indices, ends: Indices, name: str, shapenet_rules: bool = False
) -> tuple[Indices, Indices]:
    """Triangles as (T, 3) indices into `vertices`, and the polygon of each. Polygon i's vertices stop at `ends[i]`.

    If several polygons have the same set of vertices, only the first is kept. ShapeNet stores most faces twice, often
    with another material on the back.

    A polygon may repeat a vertex, as one with a hole does. With `shapenet_rules`, such a polygon is dropped.
    """
    if len(vertices) and not 0 <= vertices.min() <= vertices.max() < len(positions):
        raise MeshError(f"{name} has a face that uses a vertex that is not among its {len(positions):,}.")
    vertices, ends = np.array(vertices, np.int32), np.array(ends, np.int32)
    if shapenet_rules or len(vertices) == 3 * len(ends):
        return _triangles(positions, vertices, ends, name, keep_repeats=False)
    corners, polygons, ends = _without_repeats(vertices, ends)
    triangles, owners = _triangles(positions, vertices[corners], ends, name, keep_repeats=True)
    used = vertices[corners[triangles]]
    real = (used != np.roll(used, 1, axis=1)).all(axis=1)
    return corners[triangles[real]], polygons[owners[real]]


def _without_repeats(vertices: Indices, ends: Indices) -> tuple[Indices, Indices, Indices]:
    """Drop edges of zero length, which would hide a concave corner. Returns the corners, polygons and ends left."""
    sizes, following = np.diff(ends, prepend=0), np.roll(vertices, -1)
    following[ends - 1] = vertices[ends - sizes]
    moves = vertices != following
    left = np.diff(np.cumsum(moves)[ends - 1], prepend=0)
    polygons = np.flatnonzero(left >= 3)
    return np.flatnonzero(moves & np.repeat(left >= 3, sizes)), polygons, np.cumsum(left[polygons], dtype=np.int32)


def _triangles(
    positions: Points, vertices: Indices, ends: Indices, name: str, keep_repeats: bool
) -> tuple[Indices, Indices]:
    slots = np.full(1 << (2 * len(ends)).bit_length(), -1, np.int32)
    kept = np.zeros(len(ends), bool)
    _mark_firsts(vertices, ends, np.full(len(positions), -1, np.int32), slots, keep_repeats, kept)
    if len(vertices) == 3 * len(ends):  # only triangles, so `_cut` need not be compiled
        return np.arange(len(vertices), dtype=np.int32).reshape(-1, 3).compress(kept, axis=0), np.flatnonzero(kept)
    triangles = np.empty((len(vertices) - 2 * len(ends), 3), np.int32)
    owners = np.empty(len(triangles), np.int32)
    count = _cut(np.require(positions, np.float64, ["C", "W"]), vertices, ends, kept, triangles, owners)
    if count < 0:
        raise MeshError(f"{name} has a concave face of over {limits.MAX_CONCAVE_CORNERS:,} corners. Triangulate it.")
    return triangles[:count], owners[:count]


@jit
def _mark_firsts(
    vertices: Indices, ends: Indices, last_user: Indices, slots: Indices, keep_repeats: bool, kept: NDArray[np.bool_]
) -> None:
    """Mark in `kept` the polygons that are the first with their set of vertices.

    `slots` is an empty hash table of polygons. `last_user` records the last polygon that used each vertex.
    """
    slots_a_vertex = len(slots) // max(len(last_user), 1)
    for polygon in range(len(ends)):
        start = ends[polygon - 1] if polygon else 0
        repeats, key, highest = False, 0, 0
        for corner in range(start, ends[polygon]):
            vertex = vertices[corner]
            repeats |= last_user[vertex] == polygon and not keep_repeats
            last_user[vertex], highest = polygon, max(highest, vertex)
            mixed = (vertex + 1) * 0x2545F4914F6CDD1D
            key += (mixed ^ (mixed >> 29)) * 0x1B03738712FAD5C9  # a sum, so that order does not matter
        # The first slot that is tried follows the vertices' order, so it is likely to be in the CPU's cache.
        slot = (highest * slots_a_vertex + (key >> 56 & 15)) & (len(slots) - 1)
        while not repeats and slots[slot] >= 0:
            other = slots[slot]
            other_start = ends[other - 1] if other else 0
            repeats = ends[other] - other_start == ends[polygon] - start
            for corner in range(other_start, ends[other] if repeats else other_start):
                repeats &= last_user[vertices[corner]] == polygon
            slot = (slot + (key >> 24 | 1)) & (len(slots) - 1)
        if not repeats:
            slots[slot], kept[polygon] = polygon, True


@jit
def _cut(
    positions: Points, vertices: Indices, ends: Indices, kept: NDArray[np.bool_], triangles: Indices, owners: Indices
) -> int:
    count = 0
    for polygon in range(len(ends)):
        if not kept[polygon]:
            continue
        start = ends[polygon - 1] if polygon else 0
        corners = ends[polygon] - start
        for fan in range(corners - 2):
            row = count + fan
            triangles[row, 0], triangles[row, 1], triangles[row, 2] = start, start + fan + 1, start + fan + 2
            owners[row] = polygon
        if corners > 3:
            outline = _flatten(positions, vertices[start : start + corners])
            if not _is_convex(outline):
                if corners > limits.MAX_CONCAVE_CORNERS:
                    return -1
                _clip_ears(outline, start, triangles[count:])
        count += corners - 2
    return count


@inline
def _flatten(positions: Points, vertices: Indices) -> Points:
    """The polygon seen along the axis that shows most of it, counter-clockwise."""
    across, along, largest = 0, 1, 0.0
    for axis in range(3):
        u, v, area = (axis + 1) % 3, (axis + 2) % 3, 0.0
        for corner in range(len(vertices)):
            a, b = vertices[corner - 1], vertices[corner]
            area += (positions[a, u] - positions[b, u]) * (positions[a, v] + positions[b, v])
        if abs(area) > largest:
            across, along = (u, v) if area > 0 else (v, u)
            largest = abs(area)
    outline = np.empty((len(vertices), 2))
    for corner in range(len(vertices)):
        outline[corner, 0], outline[corner, 1] = positions[vertices[corner], across], positions[vertices[corner], along]
    return outline


@inline
def _turn(outline: Points, a: int, b: int, c: int) -> float:
    """Positive where a, b, c turn left."""
    x, y = outline[a, 0], outline[a, 1]
    return (outline[b, 0] - x) * (outline[c, 1] - y) - (outline[b, 1] - y) * (outline[c, 0] - x)


@inline
def _is_convex(outline: Points) -> bool:
    for corner in range(len(outline)):  # noqa: SIM110
        if _turn(outline, corner - 2, corner - 1, corner) < 0:
            return False
    return True


@inline
def _clip_ears(outline: Points, start: int, triangles: Indices) -> None:
    """Cut off one corner at a time whose triangle holds no other corner."""
    size = len(outline)
    after = np.empty(size, np.int64)
    for corner in range(size):
        after[corner] = (corner + 1) % size
    # An outline that crosses itself may have no ear, so the search has a budget; after it, any corner is cut.
    a, budget = size - 1, 16 * size * size
    for row in range(size - 2):
        for _ in range(size - row):
            b, c = after[a], after[after[a]]
            is_ear, other = _turn(outline, a, b, c) >= 0, after[c]
            while is_ear and other != a:
                is_ear = not _blocks(outline, other, a, b, c)
                other = after[other]
                budget -= 1
            if is_ear or budget < 0:
                break
            a = b
        b, c = after[a], after[after[a]]
        triangles[row, 0], triangles[row, 1], triangles[row, 2] = start + a, start + b, start + c
        after[a] = c
        a = c


@inline
def _blocks(outline: Points, point: int, a: int, b: int, c: int) -> bool:
    if _turn(outline, c, a, point) < 0 or _turn(outline, a, b, point) < 0 or _turn(outline, b, c, point) < 0:
        return False
    for corner in (a, b, c):  # an outline with a hole visits the ends of its bridge twice
        if outline[point, 0] == outline[corner, 0] and outline[point, 1] == outline[corner, 1]:
            return False
    return True
