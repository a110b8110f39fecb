"""Baked occlusion: the object's front and back depth along many axes, which answers "is this direction open?"."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render.engines.fast import raster
from iebench.render.engines.fast.directions import axis_frames
from iebench.render.engines.fast.lanes import (
    LANES,
    Floats,
    Mask,
    floats,
    floor,
    ints,
    lowest_bit,
    maximum_of_halves,
    where,
)
from iebench.render.engines.fast.memory import FloatArray, IntArray, aligned, blocks_for, gather, load, store
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.vectors import Triple, clamp, dot, row3, transformed
from iebench.render.jit import kernel, kernel_part

_DEEPEST = 0xFFFF
_MOST_TEXELS = 256
_MARGIN = 2
_LIFT = 0.15
"""Texels by which a point is raised off its surface before it is tested."""


class DepthMaps(NamedTuple):
    texels: IntArray
    """(axis, band, column, lane). The low half holds the surface furthest along the axis, the high half the
    surface furthest against it, each as a height that grows outwards. Zero is empty."""
    projections: FloatArray
    axes: FloatArray
    texel_width: float
    lift: float
    height_per_texel: float


def parallel_projections(frames: NDArray[np.float64], across: int, spacing: float, z_scale: float) -> FloatArray:
    """One for each frame, centred on a square of `across` samples that lie `spacing` apart."""
    projections = np.zeros((len(frames), 4, 4), np.float32)
    projections[:, :3, :3] = frames * np.array([1 / spacing, 1 / spacing, z_scale])[:, None]
    projections[:, :, 3] = (across - 1) / 2, (across - 1) / 2, 0, 1
    return projections


def bake_depth_maps(triangles: raster.Triangles, radius: float, quality: Quality) -> DepthMaps:
    bands = blocks_for(min(max(math.ceil(2 * radius / quality.texel_width), 24), _MOST_TEXELS))
    width, frames = bands * LANES, axis_frames(quality.axes, quality.coarse_axes)
    texel_width, z_scale = 2 * radius / (width - 2 * _MARGIN), 0.45 * _DEEPEST / radius
    projections = parallel_projections(frames, width, texel_width, z_scale)
    projections[:, 2, 3] = _DEEPEST / 2
    texels = aligned((len(frames), bands, width, LANES), np.int32)
    _draw(triangles, projections, texels, raster.set_up_table())
    axes = frames[:, 2].astype(np.float32)
    return DepthMaps(texels, projections, axes, texel_width, _LIFT * texel_width, z_scale * texel_width)


@kernel
def _draw(triangles: raster.Triangles, projections: FloatArray, texels: IntArray, table: FloatArray) -> None:
    bands, width = texels.shape[1:3]
    for axis in range(len(texels)):
        target = texels[axis]
        for block in range(len(triangles.corners)):
            pending = raster.set_up(triangles.corners, block, projections[axis], width, bands, table)
            while pending:
                triangle = lowest_bit(pending)
                pending &= pending - 1
                opacity = triangles.opacity[block, triangle]
                first_band, end_band = raster.band_range(table, triangle)
                for band in range(first_band, end_band):
                    start, end, span = raster.span_in_band(table, triangle, band, floats(0.0), width)
                    for column in range(start, end):
                        inside, z = raster.sample_span(span, column)
                        if opacity < 1:
                            inside &= raster.screen_door(column, band, triangles.faces[block, triangle], axis, opacity)
                        height = ints(clamp(z, 0.0, _DEEPEST))
                        both = where(inside, height | (_DEEPEST - height) << 16, 0)
                        store(target, (band, column), maximum_of_halves(load(target, (band, column)), both))


@kernel_part
def is_open(maps: DepthMaps, axis: int, position: Triple, facing: Triple, cosine: Floats) -> Mask:
    """Whether a surface point sees out along the end of the axis that it faces. `cosine` is facing . axis.

    The map is compared with the point's own plane at the texel's centre, so a slope does not shadow itself.
    """
    projection, width = maps.projections[axis], maps.texels.shape[2]
    x, y, height = transformed(projection, position)
    column, row = floor(clamp(x + 0.5, 0.0, width - 1)), floor(clamp(y + 0.5, 0.0, width - 1))
    rise = (x - column) * dot(facing, row3(projection, 0)) + (y - row) * dot(facing, row3(projection, 1))
    height += rise * (maps.height_per_texel * maps.texel_width) / cosine
    both = gather(maps.texels[axis], raster.texel_offset(column, row, width))
    forwards = cosine > 0.0
    return where(forwards, height, _DEEPEST - height) + 2.0 >= floats(where(forwards, both & _DEEPEST, both >> 16))
