"""Evenly spread sample directions, and the light that each gets from the sun and the sky."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from iebench.benchmark.poses import Array
from iebench.render import scene
from iebench.render.engines.fast.simd.load_store import FloatArray, IntArray
from iebench.render.engines.fast.simd.vectors import dot, row3
from iebench.render.jit import kernel_part

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def disc_points(count: int) -> Array:
    """(count, 2): a sunflower spiral that fills the unit disc evenly."""
    index = np.arange(count)
    return (np.sqrt((index + 0.5) / count) * [np.cos(_GOLDEN_ANGLE * index), np.sin(_GOLDEN_ANGLE * index)]).T


def unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _hemisphere(count: int) -> Array:
    disc = disc_points(count)
    squared = (disc**2).sum(1, keepdims=True)
    return np.hstack([disc * np.sqrt(2 - squared), 1 - squared])


@cache
def axis_frames(count: int, coarse: int) -> Array:
    """(count, 3, 3): two directions across each axis, then the axis. The first `coarse` are evenly spread too."""
    axes = np.vstack([_hemisphere(coarse), _hemisphere(count - coarse)[:, [1, 2, 0]]])
    for step in range(250):  # both ends of every axis repel all the others
        push = np.zeros_like(axes)
        for first, gain in ((count, 1.0), (coarse, 0.5)):
            cosine = axes[:first] @ axes[:first].T
            force = (2 * first * (1 + cosine) + 0.01) ** -2.0 - (2 * first * (1 - cosine) + 0.01) ** -2.0
            np.fill_diagonal(force, 0)
            push[:first] += gain * force @ axes[:first]
        push -= axes * (push * axes).sum(1, keepdims=True)
        axes = unit(axes + push / np.abs(push).max() * 0.08 * 0.985**step)
    across = unit(np.cross(axes, np.sin(np.arange(3 * count).reshape(-1, 3) ** 2 + 1.0)))  # an arbitrary twist
    return np.stack([across, np.cross(axes, across), axes], axis=1)


@cache
def _sun_by_height(count: int) -> Array:
    """The sun's radiance, blurred over the cell of one direction, for z from 0 to 1."""
    sun = unit(np.column_stack([disc_points(1024) * math.tan(scene.SUN_ANGLE / 2), np.ones(1024)]))
    z = np.linspace(0, 1, 513)
    angle = np.arccos(np.clip(np.outer(np.sqrt(1 - z * z), sun[:, 0]) + np.outer(z, sun[:, 2]), -1, 1))
    radiance = np.maximum(0, 1 - (angle / (0.7 * math.sqrt(2 * math.pi / count))) ** 2).mean(1)
    return np.where(radiance > 0.04 * radiance.max(), radiance, 0)


class Daylight(NamedTuple):
    """The sun's and the sky's light along the baked axes, for one pose of the object."""

    frames: FloatArray
    """`axis_frames`, in the world."""
    sun_axes: IntArray
    sun_directions: FloatArray
    """The upper end of each of `sun_axes`, in the object's frame."""
    sun_irradiance: FloatArray
    axes_in_use: IntArray
    sky_share: FloatArray
    """For each coarse axis, how much of the cell around its positive end is above the horizon."""


class SkyTables(NamedTuple):
    """The fixed tables that `daylight` reads, and the buffers that it fills."""

    frames: Array
    sun_by_height: Array
    buffers: Daylight


def new_sky(count: int, coarse: int) -> SkyTables:
    frames, axes = np.empty((count, 3, 3), np.float32), np.empty((2, count), np.int32)
    directions, irradiance, sky_share = (np.empty(shape, np.float32) for shape in ((count, 3), count, coarse))
    buffers = Daylight(frames, axes[0], directions, irradiance, axes[1], sky_share)
    return SkyTables(axis_frames(count, coarse), _sun_by_height(count), buffers)


@kernel_part
def daylight(sky: SkyTables, rotation: Array) -> Daylight:
    frames, sun_by_height, out = sky
    coarse, suns, in_use = len(out.sky_share), 0, 0
    lean_x = lean_y = spread = 0.0
    for axis in range(len(frames)):
        for i in range(3):
            for j in range(3):
                out.frames[axis, i, j] = dot(row3(frames[axis], i), row3(rotation, j))
        x, y, z = row3(out.frames[axis], 2)
        weight, end = (sun_by_height[int(abs(z) * (len(sun_by_height) - 1) + 0.5)], math.copysign(1.0, z))
        if axis < coarse:
            out.sky_share[axis] = min(max(0.5 + z / math.sqrt(2 * math.pi / coarse), 0.0), 1.0)
        if weight > 0:
            out.sun_axes[suns], out.sun_irradiance[suns] = axis, weight
            for j in range(3):
                out.sun_directions[suns, j] = end * frames[axis, 2, j]
            lean_x, lean_y = lean_x + weight * end * x, lean_y + weight * end * y
            spread, suns = spread + weight * (x * x + y * y) / 2, suns + 1
        if axis < coarse or weight > 0:
            out.axes_in_use[in_use] = axis
            in_use += 1
    # Tilt the weights until the light comes from straight overhead: an open surface then gets the exact irradiance.
    on_floor = 0.0
    for i in range(suns):
        x, y, z = row3(out.frames[out.sun_axes[i]], 2)
        out.sun_irradiance[i] *= 1 - math.copysign(1.0, z) * (x * lean_x + y * lean_y) / spread
        on_floor += out.sun_irradiance[i] * abs(z)
    for i in range(suns):
        out.sun_irradiance[i] *= scene.SUN_IRRADIANCE / on_floor
    sun_axes, irradiance = out.sun_axes[:suns], out.sun_irradiance[:suns]
    return Daylight(out.frames, sun_axes, out.sun_directions, irradiance, out.axes_in_use[:in_use], out.sky_share)
