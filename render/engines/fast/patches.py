"""Patches for bounced light: the exposed surface, grouped by grid cell and facing, and which patch sees which."""

import math
from typing import NamedTuple

import numpy as np

from iebench.render.engines.fast import points as fields
from iebench.render.engines.fast.crossings import EXPOSURE, FACING, POSITION, Crossings
from iebench.render.engines.fast.lanes import LANES, Floats, Ints, floats, ints, lane, maximum, where
from iebench.render.engines.fast.materials import Materials, colour_at, emission_of
from iebench.render.engines.fast.memory import FloatArray, IntArray, load
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.triangles import Geometry
from iebench.render.engines.fast.vectors import (
    Triple,
    chance,
    clamp,
    cross,
    load3,
    normalised,
    plus_scaled,
    read,
    read3,
    scaled,
    store3,
    transformed,
    write3,
)
from iebench.render.jit import kernel, kernel_part

_MOST_CELLS = 64
_OUTER_SAMPLES = 32


class Grid(NamedTuple):
    patches: IntArray
    """(facing, x, y, z): the patch in each cell, or 0. Six facings: along and against each coordinate axis."""
    from_object: FloatArray
    """3 x 4, to coordinates in which the cells' centres are whole numbers."""


class Samples(NamedTuple):
    """For each of several owners, a random sample of the patches that it sees."""

    patches: IntArray
    """(owner, sample); a short sample is repeated to fill its row."""
    counts: IntArray
    """How many sightings there were to draw from."""


class Patches(NamedTuple):
    """Patch 0 stands for none."""

    grid: Grid
    points: FloatArray
    """One real surface point stands for each patch."""
    colours: FloatArray
    emissions: FloatArray
    links: Samples
    outermost: Samples
    """What is seen from outside: from the positive and then the negative end of each axis."""


def bake_patches(
    geometry: Geometry, materials: Materials, crossings: Crossings, crossing_area: float, quality: Quality
) -> Patches:
    exposed_area = crossing_area * np.count_nonzero(crossings.records[:, EXPOSURE:])
    low, high = geometry.vertices.min(0), geometry.vertices.max(0)
    cell = max(math.sqrt(1.5 * exposed_area / quality.patches), float((high - low).max()) / _MOST_CELLS, 1e-6)
    shape = np.ceil((high - low) / cell).astype(int) + 3
    from_object = np.column_stack([np.eye(3) / cell, (shape - 1) / 2 - (low + high) / 2 / cell])
    grid = Grid(np.zeros((6, *shape), np.int32), from_object.astype(np.float32))

    sides = 2 * len(crossings.faces)
    owners, (members, chosen) = np.zeros((len(crossings.faces), 2), np.int32), np.zeros((2, sides + 1), np.int32)
    count = _group(crossings, grid, owners, members, chosen)
    links = Samples(np.zeros((count, quality.links), np.int32), np.zeros(count, np.int32))
    outermost = Samples(np.zeros((2 * quality.axes, _OUTER_SAMPLES), np.int32), np.zeros(2 * quality.axes, np.int32))
    _link(crossings, owners, links, outermost)
    patches = Patches(grid, fields.new_points(count), *np.zeros((2, count, 3), np.float32), links, outermost)
    _describe(geometry, materials, crossings, chosen, cell, patches, np.zeros(len(patches.points) * LANES, np.int32))
    return patches


@kernel_part
def facing_bin(facing: Triple) -> Ints:
    x, y, z = abs(facing[0]), abs(facing[1]), abs(facing[2])
    along_x, along_y = x >= maximum(y, z), y >= z
    main = where(along_x, facing[0], where(along_y, facing[1], facing[2]))
    return where(along_x, 0, where(along_y, 2, 4)) + where(main < 0.0, 1, 0)


@kernel_part
def grid_coordinates(grid: Grid, position: Triple) -> tuple[Floats, Floats, Floats]:
    x, y, z = transformed(grid.from_object, position)
    shape = grid.patches.shape
    return clamp(x, 0.0, shape[1] - 1.01), clamp(y, 0.0, shape[2] - 1.01), clamp(z, 0.0, shape[3] - 1.01)


@kernel_part
def _neighbour(crossings: Crossings, crossing: int, side: int) -> int:
    """The crossing that this side faces, or -1 if it looks out of the object."""
    other = crossing + 1 - 2 * side
    return other if 0 <= other < len(crossings.lines) and crossings.lines[other] == crossings.lines[crossing] else -1


@kernel
def _group(crossings: Crossings, grid: Grid, owners: IntArray, members: IntArray, chosen: IntArray) -> int:
    """Give each side of each crossing its patch, unless it looks into a closed space. Returns the patches' number."""
    count, records = 1, crossings.records
    for first in range(0, len(owners), LANES):
        x, y, z = grid_coordinates(grid, load3(records, first // LANES, POSITION))
        cell_x, cell_y, cell_z = ints(x + 0.5), ints(y + 0.5), ints(z + 0.5)
        bins = facing_bin(load3(records, first // LANES, FACING))
        for crossing in range(first, min(first + LANES, len(owners))):
            for side in range(2):
                other, i = _neighbour(crossings, crossing, side), crossing - first
                if (
                    other >= 0
                    and read(records, crossing, EXPOSURE + side) + read(records, other, EXPOSURE + 1 - side) == 0
                ):
                    continue
                cell = (
                    lane(bins, i) ^ side,
                    np.int64(lane(cell_x, i)),
                    np.int64(lane(cell_y, i)),
                    np.int64(lane(cell_z, i)),
                )
                if grid.patches[cell] == 0:
                    grid.patches[cell] = count
                    count += 1
                patch = owners[crossing, side] = grid.patches[cell]
                members[patch] += 1
                if chance(crossing, side) * members[patch] < 1:
                    chosen[patch] = 2 * crossing + side
    return count


@kernel_part
def _offer(samples: Samples, owner: int, patch: int, luck: float) -> None:
    """Reservoir sampling: every sighting has the same chance to be kept."""
    seen, room = samples.counts[owner], samples.patches.shape[1]
    slot = seen if seen < room else int(luck * (seen + 1))
    if slot < room:
        samples.patches[owner, slot] = patch
    samples.counts[owner] += 1


@kernel_part
def _fill_rows(samples: Samples) -> None:
    for owner in range(len(samples.counts)):
        seen = samples.counts[owner]
        for slot in range(seen, samples.patches.shape[1]):
            samples.patches[owner, slot] = samples.patches[owner, slot - seen]


@kernel
def _link(crossings: Crossings, owners: IntArray, links: Samples, outermost: Samples) -> None:
    for crossing in range(len(owners)):
        for side in range(2):
            patch, other = owners[crossing, side], _neighbour(crossings, crossing, side)
            if other < 0:
                _offer(outermost, 2 * crossings.axes[crossing] + side, patch, chance(crossing, side + 2))
            elif patch:
                _offer(links, patch, owners[other, 1 - side], chance(crossing, side + 2))
    _fill_rows(links)
    _fill_rows(outermost)


@kernel
def _describe(
    geometry: Geometry,
    materials: Materials,
    crossings: Crossings,
    chosen: IntArray,
    cell: float,
    patches: Patches,
    patch_materials: IntArray,
) -> None:
    points = patches.points
    for patch in range(1, len(patches.colours)):
        crossing, side = chosen[patch] >> 1, chosen[patch] & 1
        face, (x, y, z) = crossings.faces[crossing], read3(crossings.records, crossing, POSITION)
        material = patch_materials[patch] = geometry.face_materials[face]
        write3(points, patch, fields.POSITION, (x, y, z))
        write3(points, patch, fields.FACING, scaled(read3(crossings.records, crossing, FACING), 1.0 - 2 * side))
        colour = colour_at(materials, material, face, (floats(x), floats(y), floats(z)), cell)
        for channel in range(3):
            patches.colours[patch, channel] = lane(colour[channel], 0)
            patches.emissions[patch, channel] = emission_of(materials, material)[channel]
    for block in range(len(points)):
        facing = load3(points, block, fields.FACING)
        store3(points, block, fields.NORMAL, facing)
        # A patch is seen from all sides: shade it for a viewer at the mean angle, 48 degrees off its normal.
        sideways = normalised(cross(facing, (0.36, 0.48, 0.8)))
        store3(points, block, fields.TO_VIEWER, plus_scaled(scaled(facing, 0.667), sideways, 0.745))
        fields.store_material(points, block, materials.table, load(patch_materials, block * LANES))
