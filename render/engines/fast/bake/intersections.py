"""The intersections of the surface with a sparse grid of lines along each coarse axis.

Two neighbouring hits on a line see each other. So mutual visibility needs no ray tracer.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render.engines.fast.bake.depth_maps import (
    DepthMaps,
    bake_visibility,
    new_visibility,
    parallel_projections,
)
from iebench.render.engines.fast.lighting.directions import axis_frames
from iebench.render.engines.fast.lighting.points import FACING, POSITION
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.raster import rasteriser
from iebench.render.engines.fast.raster.triangles import MeshArrays, corner_and_edges, surface_area
from iebench.render.engines.fast.simd.lanes import (
    LANES,
    Floats,
    Mask,
    bits,
    floats,
    from_bits,
    lane,
    lowest_bit,
    maximum,
    where,
)
from iebench.render.engines.fast.simd.load_store import FloatArray, IntArray, aligned, blocks_for, gather3, load, store
from iebench.render.engines.fast.simd.vectors import (
    cross,
    dot,
    load3,
    normalised,
    row3,
    scaled,
    store3,
    transformed,
    write3,
)
from iebench.render.jit import kernel, kernel_part

OPENNESS = FACING + 3
_MOST_ON_A_LINE = 32
_COINCIDENT = 1e-4
_STEEP = 0.5
"""The cosine that one open direction must exceed for a side to count as open. Grazing directions leak light."""

_Lines = tuple[IntArray, FloatArray, IntArray]
"""For each line along one axis: the number of its hits, their depths and their faces."""


class Intersections(NamedTuple):
    """All hits, line by line, each line in the direction of its axis.

    A hit has two sides. Side 0 faces along the axis, and side 1 against it.
    """

    records: FloatArray
    """(block, field, lane): the position, the normal of side 0, and each side's share of open directions."""
    faces: IntArray
    axes: IntArray
    lines: IntArray
    """A number that is the same for the hits of one line."""


def find_intersections(
    geometry: MeshArrays,
    triangles: rasteriser.Triangles,
    radius: float,
    maps: DepthMaps,
    quality: Quality,
    queue: rasteriser.Queue,
) -> tuple[Intersections, float]:
    """The hits, and the area of surface that each stands for."""
    frames = axis_frames(quality.axes, quality.coarse_axes)[: quality.coarse_axes]
    wanted_spacing = math.sqrt(len(frames) * surface_area(triangles.corners) / 2 / quality.hits)
    across = min(max(round(2 * radius / max(wanted_spacing, 1e-9)), 4), maps.texels.shape[3])
    spacing = 2 * radius / across
    projections = parallel_projections(frames, across, spacing, 1.0)
    capacity = LANES * blocks_for(2 * quality.hits)
    found = Intersections(aligned((capacity // LANES, OPENNESS + 2, LANES)), *np.zeros((3, capacity), np.int32))
    counts = np.zeros(blocks_for(across) * across * LANES, np.int32)
    depths = np.empty((counts.size, _MOST_ON_A_LINE), np.float32)
    faces = np.empty(depths.shape, np.int32)
    inverses = np.linalg.inv(projections)
    count = _intersect(triangles, projections, inverses, across, queue, (counts, depths, faces), found)
    _set_facing(geometry, maps.axes, found, blocks_for(count))
    visibility = new_visibility(blocks_for(count), quality.coarse_axes)
    for side in range(2):
        bake_visibility(found.records, maps, visibility)
        _measure_openness(found.records, side, maps.axes, visibility.lanes)
        found.records[: blocks_for(count), FACING : FACING + 3] *= -1
    return Intersections(found.records, *(array[:count] for array in found[1:])), 2 * spacing**2 / len(frames)


@kernel_part
def _plot(target: tuple, place: int, inside: Mask, z: Floats, face: int, opacity: float) -> None:
    counts, depths, faces, axis = target
    rows = bits(rasteriser.screen_door(inside, place, face, opacity, axis))
    while rows:
        row = lowest_bit(rows)
        rows &= rows - 1
        line = place * LANES + row
        counts[line] += _insert(depths[line], faces[line], counts[line], lane(z, row), face)


_rasterise = rasteriser.make_rasteriser(_plot)


@kernel
def _intersect(
    triangles: rasteriser.Triangles,
    projections: FloatArray,
    inverses: FloatArray,
    across: int,
    queue: rasteriser.Queue,
    lines: _Lines,
    found: Intersections,
) -> int:
    count = 0
    grid = (across + LANES - 1) // LANES, across, 0.0, 0.0
    for axis in range(len(projections)):
        _rasterise(triangles, projections[axis], grid, queue, (*lines, axis))
        count = _collect(lines, across, inverses[axis], axis, found, count)
    return count


@kernel_part
def _insert(depths: FloatArray, faces: IntArray, count: int, depth: float, face: int) -> bool:
    """Insert a hit into its line's sorted list. A hit that coincides with an earlier one is dropped."""
    place = 0
    while place < count and depths[place] < depth - _COINCIDENT:
        place += 1
    if count == len(depths) or (place < count and depths[place] < depth + _COINCIDENT):
        return False
    for i in range(count, place, -1):
        depths[i], faces[i] = depths[i - 1], faces[i - 1]
    depths[place], faces[place] = depth, face
    return True


@kernel_part
def _collect(lines: _Lines, across: int, to_object: FloatArray, axis: int, found: Intersections, count: int) -> int:
    """Move one axis's lines to `found`, leaving `counts` zero."""
    counts, depths, faces = lines
    line = 0
    for band in range(len(counts) // (across * LANES)):
        for column in range(across):
            for row in range(LANES):
                length, first = counts[line], count
                for i in range(length if count + length <= len(found.faces) else 0):
                    position = transformed(to_object, (column, band * LANES + row, depths[line, i]))
                    write3(found.records, count, POSITION, position)
                    found.faces[count], found.axes[count], found.lines[count] = (faces[line, i], axis, first)
                    count += 1
                counts[line] = 0
                line += 1
    return count


@kernel
def _set_facing(geometry: MeshArrays, axes: FloatArray, found: Intersections, blocks: int) -> None:
    for block in range(blocks):
        _, first, second = corner_and_edges(geometry, load(found.faces, block * LANES))
        facing = normalised(cross(first, second))
        along = dot(facing, gather3(axes, 3 * load(found.axes, block * LANES)))
        store3(found.records, block, FACING, scaled(facing, where(along < 0.0, -1.0, 1.0)))


@kernel
def _measure_openness(records: FloatArray, side: int, axes: FloatArray, visibility: NDArray[np.uint8]) -> None:
    for block in range(len(visibility)):
        facing = load3(records, block, FACING)
        whole = opened = steepest = floats(0.0)
        for axis in range(visibility.shape[1]):
            cosine = abs(dot(facing, row3(axes, axis)))
            open_cosine = where(from_bits(visibility[block, axis]), cosine, 0.0)
            whole, opened, steepest = (whole + cosine, opened + open_cosine, maximum(open_cosine, steepest))
        store(records, (block, OPENNESS + side), where(steepest > _STEEP, opened / whole, 0.0))
