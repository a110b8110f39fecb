"""The floor's radiance, as the camera sees it and as the object does."""

import math
from typing import NamedTuple

from iebench.render import scene
from iebench.render.engines.fast.image.tonemap import TONE_MAPPED, tone_mapped
from iebench.render.engines.fast.lighting.floor_shadow import FloorShadow
from iebench.render.engines.fast.lighting.spot import Spot, spot_irradiance, spot_share
from iebench.render.engines.fast.raster.camera import world_eye, world_rays
from iebench.render.engines.fast.simd.lanes import (
    LANES,
    Floats,
    bits,
    floats,
    lane,
    lane_numbers,
    maximum,
    minimum,
    nearest,
    total,
)
from iebench.render.engines.fast.simd.load_store import FloatArray, aligned, blocks_for, gather3, store
from iebench.render.engines.fast.simd.vectors import (
    Triple,
    bilinear,
    clamp,
    float3,
    load3,
    plus_scaled,
    row3,
    scaled,
    transformed,
)
from iebench.render.engines.fast.uniforms import Uniforms, direction_in_mesh, point_in_mesh
from iebench.render.jit import kernel_part

_LEAST_DESCENT = 1e-4
"""Rays at or above the horizon get the far floor's light. `tone_map` then lays the sky over them."""
_OPEN_IRRADIANCE = scene.SUN_IRRADIANCE + math.pi * scene.SKY_RADIANCE


class Floor(NamedTuple):
    """The floor in one view: where it lies in the mesh's frame, and what lights and shades it."""

    shadow: FloorShadow
    spot: Spot
    origin: Triple
    """The floor's point under the world's origin. This and the next three vectors are in the mesh's frame."""
    along_x: Triple
    along_y: Triple
    up: Triple
    taps: FloatArray


class FloorLight(NamedTuple):
    """The floor's radiance, as it lights the mesh."""

    by_axis: FloatArray
    """For a floating object: the mean at the lower end of each coarse axis."""
    grid: FloatArray
    """For standing objects: (y, x, 4) about the origin. Otherwise it has no rows."""
    half_width: float
    height: float


@kernel_part
def floor_towards(light: FloorLight, axes: FloatArray, axis: int, position: Triple) -> Triple:
    """The radiance that points see at the lower end of an axis."""
    if not len(light.grid):
        return scaled(row3(light.by_axis, axis), floats(1.0))
    last = len(light.grid) - 1
    x, y, _ = plus_scaled(position, row3(axes, axis), (light.height - position[2]) / axes[axis, 2])
    column, row = x * (0.5 * last / light.half_width) + last / 2, y * (0.5 * last / light.half_width) + last / 2
    return gather3(light.grid, 4 * (nearest(clamp(row, 0.0, last)) * (last + 1) + nearest(clamp(column, 0.0, last))))


@kernel_part
def floor_for(view: Uniforms, shadow: FloorShadow, spot: Spot, taps: FloatArray) -> Floor:
    along_x, along_y = direction_in_mesh(view, (1.0, 0.0, 0.0)), direction_in_mesh(view, (0.0, 1.0, 0.0))
    origin = point_in_mesh(view, (0.0, 0.0, view.floor_height))
    return Floor(shadow, spot, float3(origin), float3(along_x), float3(along_y), float3(row3(view.pose, 2)), taps)


@kernel_part
def _radiance(floor: Floor, albedo: Triple, x: Floats, y: Floats) -> Triple:
    shadow, spot, up = floor.shadow, floor.spot, scaled(floor.up, floats(1.0))
    position = plus_scaled(plus_scaled(floor.origin, floor.along_x, x), floor.along_y, y)
    lit = spot_irradiance(spot, position, up)[0]
    if bits(lit > 0.0):
        lit *= spot_share(spot, position, up, floor.taps)
    column, row = ((x - shadow.left) * (1 / shadow.spacing), (y - shadow.top) * (1 / shadow.spacing))
    red = _OPEN_IRRADIANCE + bilinear(shadow.change[0], column, row) + lit * spot.colour[0]
    green = _OPEN_IRRADIANCE + bilinear(shadow.change[1], column, row) + lit * spot.colour[1]
    blue = _OPEN_IRRADIANCE + bilinear(shadow.change[2], column, row) + lit * spot.colour[2]
    reflectance = scaled(albedo, 1 / math.pi)
    return red * reflectance[0], green * reflectance[1], blue * reflectance[2]


def new_knots(size: int, step: float) -> FloatArray:
    count = int((size - 1) / step) + 2
    return aligned((count, TONE_MAPPED + 3, LANES * blocks_for(count)))


@kernel_part
def light_floor(
    floor: Floor, albedo: Triple, view: Uniforms, size: int, step: float, curve: FloatArray, knots: FloatArray
) -> None:
    """Light the floor at every `step`th pixel, into `knots` (row, channel, column). `tone_map` interpolates them."""
    eye, (per_x, per_row, first) = world_eye(view), world_rays(size, view)
    for row in range(len(knots)):
        for column in range(0, knots.shape[2], LANES):
            ray = plus_scaled(first, per_x, floats(lane_numbers() + column) * step + 0.5)
            ray = plus_scaled(ray, per_row, floats(row * step + 0.5))
            x, y, _ = plus_scaled(eye, ray, (view.floor_height - eye[2]) / minimum(ray[2], -_LEAST_DESCENT))
            colour = _radiance(floor, albedo, x, y)
            for channel in range(3):
                store(knots, (row, channel, column), colour[channel])
                store(knots, (row, TONE_MAPPED + channel, column), tone_mapped(curve, colour[channel]))


@kernel_part
def floor_seen_by_object(
    floor: Floor, view: Uniforms, frames: FloatArray, probes: FloatArray, light: FloorLight
) -> None:
    """Fill `light.grid`. Without one, find for each coarse axis where rays from eight `probes` of the object land."""
    grid, means, number = light.grid, light.by_axis, lane_numbers()
    start = transformed(view.pose, scaled(load3(probes, 0, 0), view.scale))
    spacing = 2 * light.half_width / (len(grid) - 1)
    corners = floats(number & 1) - 0.5, floats(number >> 1 & 1) - 0.5, floats(number >> 2) - 0.5
    jitter = scaled(corners, 0.55 * math.sqrt(2 * math.pi / len(means)))  # spreads a direction over its cell
    # One loop for both, since each call of `_radiance` is compiled anew.
    for step in range(len(grid) ** 2 // LANES if len(grid) else len(means)):
        row, column = divmod(step * LANES, grid.shape[1])
        if len(grid):
            x, y = floats(number + column) * spacing - light.half_width, floats(row * spacing - light.half_width)
        else:
            ray = plus_scaled(jitter, row3(frames[step], 2), floats(math.copysign(1.0, -frames[step, 2, 2])))
            x, y, _ = plus_scaled(start, ray, maximum(start[2] - view.floor_height, 0.0) / maximum(-ray[2], 0.01))
        colour = _radiance(floor, view.floor_albedo, x, y)
        for channel in range(3):
            if len(grid):
                for i in range(LANES):
                    grid[row, column + i, channel] = lane(colour[channel], i)
            else:
                means[step, channel] = total(colour[channel]) / LANES
