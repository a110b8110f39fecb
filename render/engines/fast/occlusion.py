"""Which of the baked directions are open to a point, by looking it up in the depth maps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render.engines.fast import points as fields
from iebench.render.engines.fast.depth_maps import DEEPEST, DepthMaps
from iebench.render.engines.fast.lanes import LANES, bits, floats, minimum, nearest, where
from iebench.render.engines.fast.memory import FloatArray, IntArray, aligned, gather, load, prefetch, store
from iebench.render.engines.fast.raster import texel_offset
from iebench.render.engines.fast.vectors import dot, load3, plus_scaled, row3, store3, transformed
from iebench.render.jit import kernel, kernel_part

_CHUNK = 64
"""Blocks that go through one map together, while it is in the cache."""
_ROUNDING = 2.0


class Openings(NamedTuple):
    lanes: NDArray[np.uint8]
    """(block, axis): a bit for each point that sees out along the end of the axis that it faces."""
    lifted: FloatArray
    """For a chunk: the points, raised off their surfaces, and their facings."""
    offsets: IntArray
    heights: FloatArray


def new_openings(blocks: int, axes: int) -> Openings:
    return Openings(
        np.zeros((blocks, axes), np.uint8),
        aligned((_CHUNK, 6, LANES)),
        aligned((_CHUNK, LANES), np.int32),
        aligned((_CHUNK, LANES)),
    )


def find_baked_openings(points: FloatArray, maps: DepthMaps, openings: Openings) -> None:
    """For as many blocks and axes as `openings` holds."""
    blocks, axes = openings.lanes.shape
    _find_openings(points, blocks, maps, np.arange(axes, dtype=np.int32), openings)


@kernel
def _find_openings(points: FloatArray, blocks: int, maps: DepthMaps, axes: IntArray, openings: Openings) -> None:
    find_openings(points, blocks, maps, axes, openings)


@kernel_part
def find_openings(points: FloatArray, blocks: int, maps: DepthMaps, axes: IntArray, openings: Openings) -> None:
    """A map is compared with the point's own plane at the texel's centre, so a slope does not shadow itself."""
    width, (_, lifted, offsets, heights) = maps.texels.shape[3], openings
    for first in range(0, blocks, _CHUNK):
        count = min(_CHUNK, blocks - first)
        for i in range(count):
            facing = load3(points, first + i, fields.FACING)
            store3(lifted, i, 0, plus_scaled(load3(points, first + i, fields.POSITION), facing, maps.lift))
            store3(lifted, i, 3, facing)
        for axis in axes:
            texels, projection, direction = maps.texels[axis], maps.projections[axis], row3(maps.axes, axis)
            across, down = row3(projection, 0), row3(projection, 1)
            for i in range(count):
                facing, (x, y, height) = load3(lifted, i, 3), transformed(projection, load3(lifted, i, 0))
                column, row = nearest(x), nearest(y)
                rise = (x - floats(column)) * dot(facing, across)
                rise += (y - floats(row)) * dot(facing, down)
                cosine = dot(facing, direction)
                height += rise * maps.rise_scale / cosine
                offset = texel_offset(column, row, width) + where(cosine > 0.0, 0, width * width)
                store(offsets, i, minimum(offset & 0x7FFFFFFF, 2 * width * width - 1))
                prefetch(texels, offset)
                store(heights, i, where(cosine > 0.0, height, DEEPEST - height))
            # By now the texels have reached the cache.
            for i in range(count):
                outermost = floats(gather(texels, load(offsets, i)))
                openings.lanes[np.uint64(first + i), np.uint64(axis)] = bits(load(heights, i) + _ROUNDING >= outermost)
