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
    maximum,
    permute,
    where,
)
from iebench.render.engines.fast.memory import FloatArray, aligned, gather, load, store
from iebench.render.engines.fast.patches import (
    DEGREES,
    Grid,
    Patches,
    Samples,
    degree_of,
    facing_bin,
    grid_coordinates,
)
from iebench.render.engines.fast.vectors import load3, read3, write3
from iebench.render.jit import kernel_part

_BOUNCES = 3
_WEIGHT = 3
_OWN_WEIGHT = 0.05
"""A patch that no line found blocked is taken to face something like itself."""
_OTHER_DEGREES = 0.001
"""Patches of quite another openness count only where there are no better ones."""


class Radiosity(NamedTuple):
    first: FloatArray
    """Each patch's radiance before any bounce off the object."""
    gain: FloatArray
    """The share that it reflects of the mean radiance that it sees."""
    radiance: FloatArray
    seen: FloatArray
    """That mean."""
    seen_at_sites: FloatArray
    """(site, degree x 4): the same, weighted by the number of sightings behind it, and that weight."""
    outward: FloatArray
    """The object's mean radiance, as seen from each end of each coarse axis."""


def new_radiosity(patches: Patches, coarse_axes: int) -> Radiosity:
    sites = aligned((patches.slots[-1] // DEGREES + 1, DEGREES * 4))
    first, gain, radiance, seen = aligned((4, len(patches.records) * LANES, LANES))
    return Radiosity(first, gain, radiance, seen, sites, aligned((2 * coarse_axes, LANES)))


@kernel_part
def _mean_radiance(samples: Samples, owner: int, radiance: FloatArray) -> Floats:
    row = samples.patches[owner]
    even = odd = floats(0.0)
    for i in range(len(row) // 2):
        even, odd = (even + load(radiance, row[2 * i]), odd + load(radiance, row[2 * i + 1]))
    return (even + odd) * (0.5 / (len(row) // 2))


@kernel_part
def solve_radiosity(patches: Patches, state: Radiosity) -> None:
    """`first` and `gain` must have been set."""
    count = len(patches.slots)
    store(state.first, 0, 0.0)
    for bounce in range(_BOUNCES):
        source = state.radiance if bounce else state.first
        for patch in patches.linked:
            store(state.seen, patch, _mean_radiance(patches.links, patch, source))
        for patch in range(1, count):
            store(state.radiance, patch, load(state.first, patch) + load(state.gain, patch) * load(state.seen, patch))
    for patch in range(1, count):
        sightings = patches.links.counts[patch]
        seen = load(state.seen, patch) * sightings + load(state.radiance, patch) * _OWN_WEIGHT
        site, degree = (np.uint32(patches.slots[patch]) // DEGREES, np.uint32(patches.slots[patch]) % DEGREES)
        for channel in range(3):
            state.seen_at_sites[site, 4 * degree + channel] = lane(seen, channel)
        state.seen_at_sites[site, 4 * degree + _WEIGHT] = sightings + _OWN_WEIGHT
    for end in range(len(state.outward)):
        store(state.outward, end, _mean_radiance(patches.outermost, end, state.radiance))


@kernel_part
def add_bounced_light(points: FloatArray, blocks: int, grid: Grid, seen: FloatArray) -> None:
    """Fill each point's blocked directions with what the patches in the eight cells round it see."""
    _, size_x, size_y, size_z = grid.sites.shape
    number = lane_numbers()
    step_x, step_y, step_z = number >> 2, number >> 1 & 1, number & 1
    steps = (step_x * size_y + step_y) * size_z + step_z
    for block in range(blocks):
        blocked = load(points, (block, fields.BLOCKED))
        pending, degree = (bits(blocked > 0.0), degree_of(load(points, (block, fields.OPENNESS))))
        x, y, z = grid_coordinates(grid, load3(points, block, fields.POSITION))
        cells = (
            (facing_bin(load3(points, block, fields.FACING)) * size_x + ints(x)) * size_y + ints(y)
        ) * size_z + ints(z)
        x, y, z = x - floor(x), y - floor(y), z - floor(z)
        while pending:
            i = lowest_bit(pending)
            pending &= pending - 1
            weights = _share(step_x, lane(x, i)) * _share(step_y, lane(y, i)) * _share(step_z, lane(z, i))
            sites = gather(grid.sites, steps + lane(cells, i))
            closed = opened = floats(0.0)  # degrees 0 and 1, and 2 and 3
            for corner in range(LANES):
                closed += load(seen, (lane(sites, corner), 0)) * lane(weights, corner)
                opened += load(seen, (lane(sites, corner), LANES)) * lane(weights, corner)
            gap = floats(step_x) - lane(degree, i)
            light = closed * maximum(1.0 - abs(gap), _OTHER_DEGREES) + opened * maximum(
                1.0 - abs(gap + 2.0), _OTHER_DEGREES
            )
            light += permute(light, number + 4 & 7)
            light *= lane(blocked, i) / (lane(light, _WEIGHT) + np.float32(1e-9))
            red, green, blue = read3(points, block * LANES + i, fields.BOUNCED)
            bounced = (red + lane(light, 0), green + lane(light, 1), blue + lane(light, 2))
            write3(points, block * LANES + i, fields.BOUNCED, bounced)


@kernel_part
def _share(step: Floats, fraction: float) -> Floats:
    return where(step == 1, fraction, 1.0 - floats(fraction))
