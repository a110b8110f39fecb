"""The object's light on itself: radiosity over the patches, then a look-up for each shading point.

Here the lanes hold one record: red, green, blue and a weight.
"""

from typing import NamedTuple

import numpy as np

from iebench.render.engines.fast import points as fields
from iebench.render.engines.fast.lanes import (
    LANES,
    Floats,
    bits,
    floats,
    floor,
    ints,
    lane,
    lane_numbers,
    lowest_bit,
    where,
)
from iebench.render.engines.fast.memory import FloatArray, aligned, gather, load, store
from iebench.render.engines.fast.patches import Grid, Patches, Samples, facing_bin, grid_coordinates
from iebench.render.engines.fast.vectors import Triple, load3, read, read3, row3, scaled, write3
from iebench.render.jit import kernel, kernel_part

_BOUNCES = 3
_WEIGHT = 3
_OWN_WEIGHT = 0.2
"""A patch that no line found blocked is taken to face something like itself."""


class Radiosity(NamedTuple):
    first: FloatArray
    """Each patch's radiance before any bounce off the object."""
    gain: FloatArray
    """The share that it reflects of the mean radiance that it sees."""
    radiance: FloatArray
    seen: FloatArray
    """That mean, weighted by the number of sightings behind it."""
    outward: FloatArray
    """The object's mean radiance, as seen from each end of each coarse axis."""


def new_radiosity(patches: Patches, coarse_axes: int) -> Radiosity:
    return Radiosity(*aligned((4, len(patches.colours), LANES)), aligned((2 * coarse_axes, LANES)))


@kernel_part
def _mean_radiance(samples: Samples, owner: int, radiance: FloatArray) -> Floats:
    row = samples.patches[owner]
    even = odd = floats(0.0)
    for i in range(len(row) // 2):
        even, odd = even + load(radiance, row[2 * i]), odd + load(radiance, row[2 * i + 1])
    return (even + odd) * (0.5 / (len(row) // 2))


@kernel_part
def _set_colour(records: FloatArray, patch: int, colour: Triple) -> None:
    records[patch, 0], records[patch, 1], records[patch, 2] = colour


@kernel
def solve_radiosity(patches: Patches, state: Radiosity) -> None:
    """The patches' points must have been lit."""
    points, count = patches.points, len(patches.colours)
    for patch in range(1, count):
        colour = row3(patches.colours, patch)
        _set_colour(state.first, patch, fields.radiance(points, patch, colour, row3(patches.emissions, patch)))
        lobes = read(points, patch, fields.LOBE_LOSS), read(points, patch, fields.LOBE_GLOSS)
        reflectance = fields.bounce_reflectance(colour, lobes[0], lobes[1], read(points, patch, fields.METALLIC))
        _set_colour(state.gain, patch, scaled(reflectance, read(points, patch, fields.BLOCKED)))
    for bounce in range(_BOUNCES):
        source = state.radiance if bounce else state.first
        for patch in range(1, count):
            store(state.seen, patch, _mean_radiance(patches.links, patch, source))
        for patch in range(1, count):
            store(state.radiance, patch, load(state.first, patch) + load(state.gain, patch) * load(state.seen, patch))
    for patch in range(1, count):
        sightings = patches.links.counts[patch]
        seen = load(state.seen, patch) * sightings + load(state.radiance, patch) * _OWN_WEIGHT
        store(state.seen, patch, where(lane_numbers() == _WEIGHT, sightings + _OWN_WEIGHT, seen))
    for end in range(len(state.outward)):
        store(state.outward, end, _mean_radiance(patches.outermost, end, state.radiance))


@kernel
def add_bounced_light(points: FloatArray, blocks: int, grid: Grid, seen: FloatArray) -> None:
    """Fill each point's blocked directions with what the patches in the eight cells round it see."""
    _, size_x, size_y, size_z = grid.patches.shape
    number = lane_numbers()
    step_x, step_y, step_z = number >> 2, number >> 1 & 1, number & 1
    steps = (step_x * size_y + step_y) * size_z + step_z
    for block in range(blocks):
        blocked = load(points, (block, fields.BLOCKED))
        pending = bits(blocked > 0.0)
        x, y, z = grid_coordinates(grid, load3(points, block, fields.POSITION))
        cells = (
            (facing_bin(load3(points, block, fields.FACING)) * size_x + ints(x)) * size_y + ints(y)
        ) * size_z + ints(z)
        x, y, z = x - floor(x), y - floor(y), z - floor(z)
        while pending:
            i = lowest_bit(pending)
            pending &= pending - 1
            weights = _share(step_x, lane(x, i)) * _share(step_y, lane(y, i)) * _share(step_z, lane(z, i))
            neighbours, light = gather(grid.patches, steps + lane(cells, i)), floats(0.0)
            for corner in range(LANES):
                light += load(seen, lane(neighbours, corner)) * lane(weights, corner)
            light *= lane(blocked, i) / (lane(light, _WEIGHT) + np.float32(1e-9))
            red, green, blue = read3(points, block * LANES + i, fields.BOUNCED)
            bounced = red + lane(light, 0), green + lane(light, 1), blue + lane(light, 2)
            write3(points, block * LANES + i, fields.BOUNCED, bounced)


@kernel_part
def _share(step: Floats, fraction: float) -> Floats:
    return where(step == 1, fraction, 1.0 - floats(fraction))
