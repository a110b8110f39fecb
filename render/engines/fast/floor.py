"""The floor's radiance: as the camera sees it, and as the object does."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from iebench.render import scene
from iebench.render.engines.fast.develop import TONED, toned
from iebench.render.engines.fast.floor_shade import FloorShade
from iebench.render.engines.fast.lanes import LANES, Floats, floats, lane_numbers, maximum, minimum, total
from iebench.render.engines.fast.memory import FloatArray, aligned, blocks_for, store
from iebench.render.engines.fast.spot import Spot, spot_irradiance
from iebench.render.engines.fast.vectors import Triple, bilinear, load3, plus_scaled, row3, transformed
from iebench.render.jit import kernel, kernel_part

_HEIGHT = scene.FLOOR_HEIGHT
_LEAST_DESCENT = 1e-4
"""Rays at the horizon and above it are given the far floor's light, over which `develop` lays the sky."""
_OPEN_IRRADIANCE = scene.SUN_IRRADIANCE + math.pi * scene.SKY_RADIANCE


class Floor(NamedTuple):
    reflectance: Triple
    """Albedo over pi."""
    shade: FloorShade
    world_to_object: FloatArray
    up: Triple
    """In the mesh's frame."""
    taps: FloatArray


@kernel_part
def _radiance(floor: Floor, spot: Spot, x: Floats, y: Floats) -> Triple:
    to_object, shade = floor.world_to_object, floor.shade
    up = floats(floor.up[0]), floats(floor.up[1]), floats(floor.up[2])
    lit = spot_irradiance(spot, transformed(to_object, (x, y, floats(_HEIGHT))), up, up, floor.taps)[0]
    column, row = ((x - shade.left) * (1 / shade.spacing), (y - shade.top) * (1 / shade.spacing))
    red = _OPEN_IRRADIANCE + bilinear(shade.change[0], column, row) + lit * spot.colour[0]
    green = _OPEN_IRRADIANCE + bilinear(shade.change[1], column, row) + lit * spot.colour[1]
    blue = _OPEN_IRRADIANCE + bilinear(shade.change[2], column, row) + lit * spot.colour[2]
    return (red * floor.reflectance[0], green * floor.reflectance[1], blue * floor.reflectance[2])


def new_knots(size: int, step: float) -> FloatArray:
    count = int((size - 1) / step) + 2
    return aligned((count, TONED + 3, LANES * blocks_for(count)))


@kernel
def light_floor(
    floor: Floor, spot: Spot, eye: Triple, rays: FloatArray, step: float, curve: FloatArray, knots: FloatArray
) -> None:
    """Fill `knots` (row, channel, column) at the centre of every `step`th pixel."""
    for row in range(len(knots)):
        for column in range(0, knots.shape[2], LANES):
            ray = plus_scaled(row3(rays, 2), row3(rays, 0), floats(lane_numbers() + column) * step + 0.5)
            ray = plus_scaled(ray, row3(rays, 1), floats(row * step + 0.5))
            x, y, _ = plus_scaled(eye, ray, (_HEIGHT - eye[2]) / minimum(ray[2], -_LEAST_DESCENT))
            colour = _radiance(floor, spot, x, y)
            for channel in range(3):
                store(knots, (row, channel, column), colour[channel])
                store(knots, (row, TONED + channel, column), toned(curve, colour[channel]))


@cache
def probe_directions(axes: int) -> FloatArray:
    """(1, 3, lane): eight small changes to a direction, which stand for its cell."""
    corners = np.arange(LANES) >> np.arange(3)[:, None] & 1
    return (0.55 * math.sqrt(2 * math.pi / axes) * (corners[None] - 0.5)).astype(np.float32)


@kernel
def floor_seen_by_object(
    floor: Floor, spot: Spot, frames: FloatArray, probes: FloatArray, jitter: FloatArray, radiance: FloatArray
) -> None:
    """For each coarse axis, the floor's mean radiance where rays from eight `probes` of the object land."""
    start = load3(probes, 0, 0)
    for axis in range(len(radiance)):
        ray = plus_scaled(load3(jitter, 0, 0), row3(frames[axis], 2), floats(math.copysign(1.0, -frames[axis, 2, 2])))
        x, y, _ = plus_scaled(start, ray, maximum(start[2] - _HEIGHT, 0.0) / maximum(-ray[2], 0.01))
        colour = _radiance(floor, spot, x, y)
        for channel in range(3):
            radiance[axis, channel] = total(colour[channel]) / LANES
