"""Baked occlusion: the object's front and back depth along many axes, which answers "is this direction open?"."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render.engines.fast import raster
from iebench.render.engines.fast.directions import axis_frames
from iebench.render.engines.fast.lanes import LANES, Floats, Mask, ints, maximum_of_halves, where
from iebench.render.engines.fast.memory import FloatArray, IntArray, aligned, blocks_for, load, store
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.vectors import clamp
from iebench.render.jit import kernel, kernel_part

DEEPEST = 0xFFFF
_MOST_TEXELS = 256
_MARGIN = 2
_LIFT = 0.15
"""Texels by which a point is raised off its surface before it is tested."""


class DepthMaps(NamedTuple):
    texels: NDArray[np.uint16]
    """(axis, end, band, column, lane): the height of the outermost surface towards each end. Zero is empty."""
    projections: FloatArray
    axes: FloatArray
    texel_width: float
    lift: float
    rise_scale: float


def parallel_projections(frames: NDArray[np.float64], across: int, spacing: float, z_scale: float) -> FloatArray:
    """One for each frame, centred on a square of `across` samples that lie `spacing` apart."""
    projections = np.zeros((len(frames), 4, 4), np.float32)
    projections[:, :3, :3] = frames * np.array([1 / spacing, 1 / spacing, z_scale])[:, None]
    projections[:, :, 3] = (across - 1) / 2, (across - 1) / 2, 0, 1
    return projections


def map_width(radius: float, quality: Quality) -> int:
    return LANES * blocks_for(min(max(math.ceil(2 * radius / quality.texel_width), 24), _MOST_TEXELS))


def bake_depth_maps(triangles: raster.Triangles, radius: float, quality: Quality, queue: raster.Queue) -> DepthMaps:
    width, frames = map_width(radius, quality), axis_frames(quality.axes, quality.coarse_axes)
    bands = width // LANES
    texel_width, z_scale = 2 * radius / (width - 2 * _MARGIN), 0.45 * DEEPEST / radius
    projections = parallel_projections(frames, width, texel_width, z_scale)
    projections[:, 2, 3] = DEEPEST / 2
    texels = aligned((len(frames), 2, bands, width, LANES), np.uint16)
    _draw(triangles, projections, texels, aligned((bands, width, LANES), np.int32), queue)
    axes = frames[:, 2].astype(np.float32)
    return DepthMaps(texels, projections, axes, texel_width, _LIFT * texel_width, z_scale * texel_width**2)


@kernel_part
def _plot(target: tuple, band: int, column: int, inside: Mask, z: Floats, face: int, opacity: float) -> None:
    """Both ends of an axis are drawn at once, into the two halves of a number."""
    texels, axis = target
    height = ints(clamp(z, 0.0, DEEPEST))
    both = where(raster.screen_door(inside, band, column, face, opacity, axis), height | (DEEPEST - height) << 16, 0)
    store(texels, (band, column), maximum_of_halves(load(texels, (band, column)), both))


_rasterise = raster.rasteriser(_plot)


@kernel
def _draw(
    triangles: raster.Triangles,
    projections: FloatArray,
    texels: NDArray[np.uint16],
    target: IntArray,
    queue: raster.Queue,
) -> None:
    bands, width = target.shape[:2]
    for axis in range(len(texels)):
        _rasterise(triangles, projections[axis], (bands, width, 0.0), queue, (target, axis))
        for band in range(bands):
            for column in range(width):
                both = load(target, (band, column))
                store(texels, (axis, 0, band, column), both)
                store(texels, (axis, 1, band, column), both >> 16)
                store(target, (band, column), 0)
