"""Light from the broad sources (sun, sky and floor): a sum over the baked axes of visibility x cosine x BRDF."""

import math

import numpy as np
from numpy.typing import NDArray

from iebench.render import scene
from iebench.render.engines.fast.lighting import brdf
from iebench.render.engines.fast.lighting import points as fields
from iebench.render.engines.fast.lighting.directions import Daylight
from iebench.render.engines.fast.lighting.floor import FloorLight, floor_towards
from iebench.render.engines.fast.simd.lanes import Floats, floats, from_bits, maximum, where
from iebench.render.engines.fast.simd.load_store import FloatArray, store
from iebench.render.engines.fast.simd.vectors import Triple, dot, load3, normalised, plus_scaled, row3, scaled, store3
from iebench.render.jit import kernel_part

_SUN_SPREAD = 0.07
"""The sun's width as a squared GGX alpha."""


@kernel_part
def light_from_surroundings(
    points: FloatArray,
    blocks: int,
    axes: FloatArray,
    visibility: NDArray[np.uint8],
    daylight: Daylight,
    below: FloorLight,
    lobes: FloatArray,
) -> None:
    """Set the points' light from the sun, the sky and the floor."""
    for block in range(blocks):
        normal, facing = (load3(points, block, fields.NORMAL), load3(points, block, fields.FACING))
        to_viewer, surface = (load3(points, block, fields.TO_VIEWER), load3(points, block, fields.ROUGHNESS))
        nv = dot(normal, to_viewer)
        view_schlick = brdf.schlick(maximum(nv, 0.0))
        place = normal, facing, to_viewer, view_schlick, surface[0]

        sun, towards_sun = _sun(visibility[block], daylight, place)
        sky, floor, blocked, openness = _sky_and_floor(
            axes, visibility[block], daylight.sky_share, below, load3(points, block, fields.POSITION), place
        )

        # The specular lobe sees the sun in the mean of its open directions.
        nl, lv = maximum(dot(normal, towards_sun), 0.0), dot(to_viewer, towards_sun)
        irradiance = sun / brdf.diffuse(nl, view_schlick, lv, surface[0])
        tinted, untinted = brdf.highlight(nl, nv, lv, surface, _SUN_SPREAD)
        loss, lobe_gloss, sky_tinted, sky_untinted = brdf.lobe_integrals(lobes, nv, surface)
        direct = sun * (1.0 - surface[2]) * (1 / math.pi) + irradiance * tinted + sky * sky_tinted
        gloss = irradiance * untinted + sky * sky_untinted
        store(points, (block, fields.DIRECT), direct)
        store(points, (block, fields.GLOSS), gloss)
        store3(points, block, fields.BOUNCED, floor)
        store(points, (block, fields.BLOCKED), blocked)
        store(points, (block, fields.OPENNESS), openness)
        store(points, (block, fields.LOBE_LOSS), loss)
        store(points, (block, fields.LOBE_GLOSS), lobe_gloss)


@kernel_part
def _sun(open_lanes: NDArray[np.uint8], daylight: Daylight, place: tuple) -> tuple[Floats, Triple]:
    normal, facing, to_viewer, view_schlick, roughness = place
    light = floats(0.0)
    towards = light, light, light
    for i in range(len(daylight.sun_axes)):
        direction = row3(daylight.sun_directions, i)
        nl = maximum(dot(normal, direction), 0.0)
        weight = daylight.sun_irradiance[i] * nl * brdf.diffuse(nl, view_schlick, dot(to_viewer, direction), roughness)
        lit = from_bits(open_lanes[np.uint32(daylight.sun_axes[i])]) & (dot(facing, direction) > 0.0)
        weight = where(lit, weight, 0.0)
        light += weight
        towards = plus_scaled(towards, direction, weight)
    return light, normalised(towards)


@kernel_part
def _sky_and_floor(
    axes: FloatArray,
    open_lanes: NDArray[np.uint8],
    sky_share: FloatArray,
    below: FloorLight,
    position: Triple,
    place: tuple,
) -> tuple[Floats, Triple, Floats, Floats]:
    """Sum over the coarse axes. A surface faces exactly one end of an axis, so each lane uses its own end."""
    normal, facing, to_viewer, view_schlick, roughness = place
    sky = whole = opened = floats(0.0)
    floor = sky, sky, sky
    middle, slope = brdf.linear_diffuse(view_schlick, roughness)
    gradient = scaled(to_viewer, slope)
    for axis in range(len(sky_share)):
        direction = row3(axes, axis)
        end = where(dot(facing, direction) > 0.0, 1.0, -1.0)
        nl = maximum(end * dot(normal, direction), 0.0)
        weight = nl * (middle + end * dot(gradient, direction))
        open_weight = where(from_bits(open_lanes[axis]), weight, 0.0)
        sky_weight = open_weight * (0.5 + end * (floats(sky_share[axis]) - 0.5))
        sky += sky_weight
        floor = plus_scaled(floor, floor_towards(below, axes, axis, position), open_weight - sky_weight)
        whole, opened = whole + weight, opened + open_weight
    per_axis = 2 / len(sky_share)  # a direction's solid angle over pi
    blocked, openness = (whole - opened) * per_axis, opened / (whole + 1e-9)
    return sky * (per_axis * scene.SKY_RADIANCE), scaled(floor, per_axis), blocked, openness
