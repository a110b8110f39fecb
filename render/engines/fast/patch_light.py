"""Light on the patches. They are seen from all sides, so their irradiance is all that a view has to find."""

import math

import numpy as np
from numpy.typing import NDArray

from iebench.render import scene
from iebench.render.engines.fast.directions import Daylight
from iebench.render.engines.fast.lanes import LANES, bits, floats, from_bits, maximum, where
from iebench.render.engines.fast.materials import turned
from iebench.render.engines.fast.memory import FloatArray, load
from iebench.render.engines.fast.patches import COLOUR, DIFFUSE, EMISSION, GLOSS, LOBE_LOSS, TINTED
from iebench.render.engines.fast.points import FACING, POSITION, bounce_kept
from iebench.render.engines.fast.spot import Spot, spot_irradiance, spot_share
from iebench.render.engines.fast.vectors import dot, lane3, load3, plus_product, plus_scaled, row3, scaled, set_row
from iebench.render.jit import kernel_part

_SKY_RADIANCE = scene.SKY_RADIANCE


@kernel_part
def light_patches(
    records: FloatArray,
    axes: FloatArray,
    openings: NDArray[np.uint8],
    daylight: Daylight,
    floor_radiance: FloatArray,
    spot: Spot,
    taps: FloatArray,
    hue: FloatArray,
    first: FloatArray,
    gain: FloatArray,
) -> None:
    """Set `first` and `gain`, as `Radiosity` describes them."""
    for block in range(len(records)):
        position, facing, open_lanes = load3(records, block, POSITION), load3(records, block, FACING), openings[block]
        sun = sky = blocked = floats(0.0)
        floor = sun, sun, sun
        for i in range(len(daylight.sun_axes)):
            cosine = maximum(dot(facing, row3(daylight.sun_directions, i)), 0.0)
            sun += where(
                from_bits(open_lanes[np.uint32(daylight.sun_axes[i])]), cosine * daylight.sun_irradiance[i], 0.0
            )
        for axis in range(len(daylight.sky_share)):
            cosine = dot(facing, row3(axes, axis))
            opened = where(from_bits(open_lanes[axis]), cosine, 0.0)
            to_sky = 0.5 * abs(opened) + opened * (floats(daylight.sky_share[axis]) - 0.5)
            floor = plus_scaled(floor, row3(floor_radiance, axis), abs(opened) - to_sky)
            sky, blocked = sky + to_sky, blocked + abs(cosine - opened)
        lit = spot_irradiance(spot, position, facing)[0]
        if bits(lit > 0.0):
            lit *= spot_share(spot, position, facing, taps)

        per_axis = 2 / len(daylight.sky_share)  # a direction's solid angle over pi
        even = sun * (1 / math.pi) + sky * (per_axis * _SKY_RADIANCE)
        direct = plus_scaled((even, even, even), spot.colour, lit * (1 / math.pi))
        colour, gloss = turned(hue, load3(records, block, COLOUR)), load(records, (block, GLOSS))
        reflectance = plus_scaled((gloss, gloss, gloss), colour, load(records, (block, TINTED)))
        loss, lobe_gloss, metallic = load3(records, block, LOBE_LOSS)
        kept = bounce_kept(colour, loss, metallic) * load(records, (block, DIFFUSE)) * per_axis
        of_bounce = scaled(plus_scaled(colour, (1.0, 1.0, 1.0), lobe_gloss), kept)
        radiance = plus_product(plus_product(load3(records, block, EMISSION), reflectance, direct), of_bounce, floor)
        of_object = scaled(of_bounce, blocked)
        for i in range(LANES):
            set_row(first, np.uint64(block * LANES + i), lane3(radiance, i))
            set_row(gain, np.uint64(block * LANES + i), lane3(of_object, i))
