"""Which of the baked directions are open to a point, by looking it up in the depth maps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render.engines.fast import points as fields
from iebench.render.engines.fast.depth_maps import DEEPEST, DepthMaps
from iebench.render.engines.fast.lanes import LANES, bits, floats, floor, where
from iebench.render.engines.fast.memory import FloatArray, IntArray, aligned, gather, load, store
from iebench.render.engines.fast.raster import texel_offset
from iebench.render.engines.fast.vectors import clamp, dot, load3, plus_scaled, row3, transformed
from iebench.render.jit import kernel

_CHUNK = 64
"""Blocks that go through one map together, while it is in the cache."""
_ROUNDING = 2.0


class Openings(NamedTuple):
    lanes: NDArray[np.uint8]
    """(block, axis): a bit for each point that sees out along the end of the axis that it faces."""
    offsets: IntArray
    heights: FloatArray


def new_openings(blocks: int, axes: int) -> Openings:
    return Openings(np.zeros((blocks, axes), np.uint8), aligned((_CHUNK, LANES), np.int32), aligned((_CHUNK, LANES)))


@kernel
def find_openings(points: FloatArray, blocks: int, maps: DepthMaps, axes: IntArray, openings: Openings) -> None:
    """A map is compared with the point's own plane at the texel's centre, so a slope does not shadow itself."""
    width, offsets, heights = maps.texels.shape[3], openings.offsets, openings.heights
    for first in range(0, blocks, _CHUNK):
        count = min(_CHUNK, blocks - first)
        for axis in axes:
            projection, direction = maps.projections[axis], row3(maps.axes, axis)
            for i in range(count):
                facing = load3(points, first + i, fields.FACING)
                position = plus_scaled(load3(points, first + i, fields.POSITION), facing, maps.lift)
                x, y, height = transformed(projection, position)
                column, row = (floor(clamp(x + 0.5, 0.0, width - 1)), floor(clamp(y + 0.5, 0.0, width - 1)))
                rise = (x - column) * dot(facing, row3(projection, 0)) + (y - row) * dot(facing, row3(projection, 1))
                cosine = dot(facing, direction)
                height += rise * maps.rise_scale / cosine
                store(offsets, i, texel_offset(column, row, width) + where(cosine > 0.0, 0, width * width))
                store(heights, i, where(cosine > 0.0, height, DEEPEST - height) + _ROUNDING)
            # A short loop of its own lets the processor wait for many texels at once.
            for i in range(count):
                outermost = floats(gather(maps.texels[axis], load(offsets, i)))
                openings.lanes[np.uint64(first + i), np.uint64(axis)] = bits(load(heights, i) >= outermost)
