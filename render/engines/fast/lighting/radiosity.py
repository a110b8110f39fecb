"""Light that bounces off the object: radiosity over the patches, and then a look-up for each shading point.

In `Radiosity`'s arrays, the lanes hold one record: red, green, blue and a weight.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render import scene
from iebench.render.engines.fast.bake.materials import rotate_hue
from iebench.render.engines.fast.bake.patches import (
    COLOUR,
    DIFFUSE,
    EMISSION,
    GLOSS,
    LEVELS,
    LOBE_LOSS,
    TINTED,
    Patches,
    PatchGrid,
    Reservoirs,
    facing_bin,
    grid_coordinates,
    openness_level,
)
from iebench.render.engines.fast.lighting import points as fields
from iebench.render.engines.fast.lighting.directions import Daylight
from iebench.render.engines.fast.lighting.floor import FloorLight, floor_towards
from iebench.render.engines.fast.lighting.spot import Spot, spot_irradiance, spot_share
from iebench.render.engines.fast.simd.lanes import (
    LANES,
    Floats,
    bits,
    floats,
    floor,
    from_bits,
    ints,
    lane,
    lane_numbers,
    lowest_bit,
    maximum,
    permute,
    where,
)
from iebench.render.engines.fast.simd.load_store import FloatArray, aligned, gather, load, store
from iebench.render.engines.fast.simd.vectors import (
    dot,
    lane3,
    load3,
    plus_product,
    plus_scaled,
    read3,
    row3,
    scaled,
    set_row,
    write3,
)
from iebench.render.jit import kernel_part

_BOUNCES = 3
_WEIGHT = 3
_OWN_WEIGHT = 0.05
"""The weight of a patch's own radiance in what it sees. It matters only for a patch without links."""
_OTHER_LEVELS = 0.001
"""The weight of patches with a very different openness. They matter only where there are no others."""
_BOUNCE_GAIN, _FLOOR_GAIN = 0.97, 0.8
"""Factors on all light from patches, and on the floor's light on them. Both are fitted to Cycles' renders."""
_LEAST_BLOCKED = 0.03


class Radiosity(NamedTuple):
    """The buffers of one view's radiosity solution."""

    first: FloatArray
    """Each patch's radiance before any bounce off the object."""
    gain: FloatArray
    """The factor by which each patch reflects `seen`."""
    radiance: FloatArray
    """It starts without the floor's light, because a path's last surface gets only direct light."""
    seen: FloatArray
    """The mean radiance that each patch sees on the object."""
    seen_at_sites: FloatArray
    """(site, level x 4): `seen` times the number of links behind it, and then that number."""
    outward: FloatArray
    """The object's mean radiance, as seen from each end of each coarse axis."""


def new_radiosity(patches: Patches, coarse_axes: int) -> Radiosity:
    sites = aligned((patches.slots[-1] // LEVELS + 1, LEVELS * 4))
    first, gain, radiance, seen = aligned((4, len(patches.records) * LANES, LANES))
    return Radiosity(first, gain, radiance, seen, sites, aligned((2 * coarse_axes, LANES)))


@kernel_part
def mean_radiance(samples: Reservoirs, owner: int, radiance: FloatArray) -> Floats:
    row = samples.patches[owner]
    even = odd = floats(0.0)
    for i in range(len(row) // 2):
        even, odd = (even + load(radiance, row[2 * i]), odd + load(radiance, row[2 * i + 1]))
    return (even + odd) * (0.5 / (len(row) // 2))


@kernel_part
def solve_radiosity(patches: Patches, state: Radiosity) -> None:
    """Let light bounce between the patches. `light_patches` comes first."""
    count = len(patches.slots)
    store(state.first, 0, 0.0)
    store(state.radiance, 0, 0.0)
    for _ in range(_BOUNCES):
        for patch in patches.linked:
            store(state.seen, patch, mean_radiance(patches.links, patch, state.radiance))
        for patch in range(1, count):
            store(state.radiance, patch, load(state.first, patch) + load(state.gain, patch) * load(state.seen, patch))
    for patch in range(1, count):
        sightings = patches.links.counts[patch]
        seen = load(state.seen, patch) * sightings + load(state.radiance, patch) * _OWN_WEIGHT
        site, level = (np.uint32(patches.slots[patch]) // LEVELS, np.uint32(patches.slots[patch]) % LEVELS)
        for channel in range(3):
            state.seen_at_sites[site, 4 * level + channel] = lane(seen, channel)
        state.seen_at_sites[site, 4 * level + _WEIGHT] = sightings + _OWN_WEIGHT
    for end in range(len(state.outward)):
        store(state.outward, end, mean_radiance(patches.outermost, end, state.radiance))


@kernel_part
def add_bounced_light(points: FloatArray, blocks: int, grid: PatchGrid, seen: FloatArray) -> None:
    """Fill each point's blocked directions with what the patches in the eight cells around it see."""
    _, size_x, size_y, size_z = grid.sites.shape
    number = lane_numbers()
    step_x, step_y, step_z = number >> 2, number >> 1 & 1, number & 1
    steps = (step_x * size_y + step_y) * size_z + step_z
    for block in range(blocks):
        blocked = load(points, (block, fields.BLOCKED))
        pending, level = (bits(blocked > _LEAST_BLOCKED), openness_level(load(points, (block, fields.OPENNESS))))
        x, y, z = grid_coordinates(grid, load3(points, block, fields.POSITION))
        facing = facing_bin(load3(points, block, fields.FACING))
        cells = ((facing * size_x + ints(x)) * size_y + ints(y)) * size_z + ints(z)
        x, y, z = x - floor(x), y - floor(y), z - floor(z)
        while pending:
            i = lowest_bit(pending)
            pending &= pending - 1
            weights = _share(step_x, lane(x, i)) * _share(step_y, lane(y, i)) * _share(step_z, lane(z, i))
            sites = gather(grid.sites, steps + lane(cells, i))
            closed = opened = floats(0.0)  # levels 0 and 1, and 2 and 3
            for corner in range(LANES):
                closed += load(seen, (lane(sites, corner), 0)) * lane(weights, corner)
                opened += load(seen, (lane(sites, corner), LANES)) * lane(weights, corner)
            gap = floats(step_x) - lane(level, i)
            light = closed * maximum(1.0 - abs(gap), _OTHER_LEVELS)
            light += opened * maximum(1.0 - abs(gap + 2.0), _OTHER_LEVELS)
            light += permute(light, number + 4 & 7)
            light *= np.float32(_BOUNCE_GAIN) * lane(blocked, i) / (lane(light, _WEIGHT) + np.float32(1e-9))
            red, green, blue = read3(points, block * LANES + i, fields.BOUNCED)
            bounced = (red + lane(light, 0), green + lane(light, 1), blue + lane(light, 2))
            write3(points, block * LANES + i, fields.BOUNCED, bounced)


@kernel_part
def _share(step: Floats, fraction: float) -> Floats:
    return where(step == 1, fraction, 1.0 - floats(fraction))


@kernel_part
def light_patches(
    records: FloatArray,
    axes: FloatArray,
    visibility: NDArray[np.uint8],
    daylight: Daylight,
    below: FloorLight,
    spot: Spot,
    taps: FloatArray,
    hue: FloatArray,
    state: Radiosity,
) -> None:
    """Start the solution in `state`. Patches are seen from all sides, so only their irradiance matters."""
    for block in range(len(records)):
        position, facing = load3(records, block, fields.POSITION), load3(records, block, fields.FACING)
        open_lanes = visibility[block]
        sun = sky = blocked = floats(0.0)
        floor = sun, sun, sun
        for i in range(len(daylight.sun_axes)):
            cosine = maximum(dot(facing, row3(daylight.sun_directions, i)), 0.0)
            is_open = from_bits(open_lanes[np.uint32(daylight.sun_axes[i])])
            sun += where(is_open, cosine * daylight.sun_irradiance[i], 0.0)
        for axis in range(len(daylight.sky_share)):
            cosine = dot(facing, row3(axes, axis))
            opened = where(from_bits(open_lanes[axis]), cosine, 0.0)
            to_sky = 0.5 * abs(opened) + opened * (floats(daylight.sky_share[axis]) - 0.5)
            floor = plus_scaled(floor, floor_towards(below, axes, axis, position), abs(opened) - to_sky)
            sky, blocked = sky + to_sky, blocked + abs(cosine - opened)
        lit = spot_irradiance(spot, position, facing)[0]
        if bits(lit > 0.0):
            lit *= spot_share(spot, position, facing, taps)

        per_axis = 2 / len(daylight.sky_share)  # a direction's solid angle over pi
        even = sun * (1 / math.pi) + sky * (per_axis * scene.SKY_RADIANCE)
        direct = plus_scaled((even, even, even), spot.colour, lit * (1 / math.pi))
        colour, gloss = rotate_hue(hue, load3(records, block, COLOUR)), load(records, (block, GLOSS))
        reflectance = plus_scaled((gloss, gloss, gloss), colour, load(records, (block, TINTED)))
        loss, lobe_gloss, metallic = load3(records, block, LOBE_LOSS)
        kept = fields.bounce_kept(colour, loss, metallic) * load(records, (block, DIFFUSE)) * per_axis
        of_bounce = scaled(plus_scaled(colour, (1.0, 1.0, 1.0), lobe_gloss), kept)
        unbounced = plus_product(load3(records, block, EMISSION), reflectance, direct)
        radiance = plus_product(unbounced, of_bounce, scaled(floor, _FLOOR_GAIN))
        of_object = scaled(of_bounce, blocked)
        for i in range(LANES):
            set_row(state.first, np.uint64(block * LANES + i), lane3(radiance, i))
            set_row(state.radiance, np.uint64(block * LANES + i), lane3(unbounced, i))
            set_row(state.gain, np.uint64(block * LANES + i), lane3(of_object, i))
