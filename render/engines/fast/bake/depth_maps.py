"""Baked occlusion: depth maps of the mesh's front and back along many axes, and look-ups in them.

A direction is *open* to a point if no part of the mesh lies that way.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render.engines.fast.lighting import points as fields
from iebench.render.engines.fast.lighting.directions import axis_frames
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.raster import rasteriser
from iebench.render.engines.fast.raster.rasteriser import texel_offset
from iebench.render.engines.fast.simd.lanes import (
    LANES,
    Floats,
    Mask,
    bits,
    floats,
    ints,
    maximum_of_halves,
    minimum,
    nearest,
    where,
)
from iebench.render.engines.fast.simd.load_store import (
    FloatArray,
    IntArray,
    aligned,
    blocks_for,
    gather,
    load,
    prefetch,
    store,
)
from iebench.render.engines.fast.simd.vectors import clamp, dot, load3, plus_scaled, row3, store3
from iebench.render.jit import kernel, kernel_part

DEEPEST = 0xFFFF
_MOST_TEXELS = 256
_MARGIN = 2
_LIFT = 0.1
"""Texels by which a point is raised off its surface before it is tested."""


class DepthMaps(NamedTuple):
    """A mesh's orthographic depth maps, two for each axis."""

    texels: NDArray[np.uint16]
    """(axis, end, band, column, lane): the height of the outermost surface towards each end. Zero is empty."""
    projections: FloatArray
    axes: FloatArray
    texel_width: float
    lift: float
    rise_scale: float


def parallel_projections(frames: NDArray[np.float64], across: int, spacing: float, z_scale: float) -> FloatArray:
    """An orthographic projection for each frame, onto a square of `across` samples that lie `spacing` apart."""
    projections = np.zeros((len(frames), 4, 4), np.float32)
    projections[:, :3, :3] = frames * np.array([1 / spacing, 1 / spacing, z_scale])[:, None]
    projections[:, :, 3] = (across - 1) / 2, (across - 1) / 2, 0, 1
    return projections


def map_width(radius: float, quality: Quality) -> int:
    return LANES * blocks_for(min(max(math.ceil(2 * radius / quality.texel_width), 24), _MOST_TEXELS))


def bake_depth_maps(
    triangles: rasteriser.Triangles, radius: float, quality: Quality, queue: rasteriser.Queue
) -> DepthMaps:
    width, frames = map_width(radius, quality), axis_frames(quality.axes, quality.coarse_axes)
    bands = width // LANES
    texel_width, z_scale = 2 * radius / (width - 2 * _MARGIN), 0.45 * DEEPEST / radius
    projections = parallel_projections(frames, width, texel_width, z_scale)
    projections[:, 2, 3] = DEEPEST / 2
    texels = aligned((len(frames), 2, bands, width, LANES), np.uint16, np.empty)
    whole = np.tile(np.array([0, bands, 0, width], np.int32), (len(frames), 1))
    target = aligned(texels.shape[2:], np.int32)
    _draw(triangles, projections, _passes(triangles), (texels, texels[:0], whole), target, queue)
    axes = frames[:, 2].astype(np.float32)
    return DepthMaps(texels, projections, axes, texel_width, _LIFT * texel_width, z_scale * texel_width**2)


def _passes(triangles: rasteriser.Triangles) -> IntArray:
    """A pass has a culled sign and a mask of ends. Each end sees other one-sided faces."""
    return np.array([(-1, DEEPEST), (1, ~DEEPEST)] if triangles.one_sided.any() else [(0, -1)], np.int32)


class MovingDepthMaps:
    """The depth maps of what stays still, over which a moving part is drawn. Only the texels near it are touched."""

    def __init__(self, still: DepthMaps) -> None:
        self._still, self._maps = still.texels, still._replace(texels=aligned(still.texels.shape, np.uint16, np.empty))
        self._maps.texels[:] = still.texels
        self._windows = np.zeros((len(still.axes), 4), np.int32)
        self._target = aligned(still.texels.shape[2:], np.int32)

    def with_part(self, triangles: rasteriser.Triangles, queue: rasteriser.Queue) -> DepthMaps:
        """The maps with this part, in place of the last one. They are valid until the next call."""
        maps, (bands, width, _) = self._maps, self._target.shape
        low, high = triangles.vertices.min(axis=(0, 2)), triangles.vertices.max(axis=(0, 2))
        middle = maps.projections[:, :2] @ np.append((low + high) / 2, 1)
        reach = np.abs(maps.projections[:, :2, :3]) @ (high - low) / 2 + 1
        (left, top), (right, bottom) = (middle - reach).T, (middle + reach + 1).T
        last, windows = self._windows, np.column_stack([top / LANES, bottom / LANES + 1, left, right])
        self._windows = windows.clip(0, [bands, bands, width, width]).astype(np.int32)
        both = np.where([True, False, True, False], np.minimum(last, self._windows), np.maximum(last, self._windows))
        _draw(triangles, maps.projections, _passes(triangles), (maps.texels, self._still, both), self._target, queue)
        return maps


@kernel_part
def _plot(target: tuple, place: int, inside: Mask, z: Floats, face: int, opacity: float) -> None:
    """Draw both ends of an axis at once, into the two 16-bit halves of an integer. `ends` masks the halves."""
    texels, axis, ends = target
    height = ints(clamp(z, 0.0, DEEPEST))
    both = where(rasteriser.screen_door(inside, place, face, opacity, axis), height | (DEEPEST - height) << 16, 0)
    store(texels, (0, place), maximum_of_halves(load(texels, (0, place)), both & ends))


_rasterise = rasteriser.make_rasteriser(_plot)


@kernel
def _draw(
    triangles: rasteriser.Triangles,
    projections: FloatArray,
    passes: IntArray,
    maps: tuple[NDArray[np.uint16], NDArray[np.uint16], IntArray],
    target: IntArray,
    queue: rasteriser.Queue,
) -> None:
    """`maps` are the texels, those to draw over if any, and each axis's range of bands and of columns to write."""
    (bands, width), (texels, under, windows) = target.shape[:2], maps
    for axis in range(len(texels)):
        for each in range(len(passes)):
            culled, ends = float(passes[each, 0]), passes[each, 1]
            _rasterise(triangles, projections[axis], (bands, width, 0.0, culled), queue, (target, axis, ends))
        for band in range(windows[axis, 0], windows[axis, 1]):
            for column in range(windows[axis, 2], windows[axis, 3]):
                both = load(target, (band, column))
                if len(under):
                    front, back = load(under, (axis, 0, band, column)), load(under, (axis, 1, band, column))
                    both = maximum_of_halves(both, front | back << 16)
                store(texels, (axis, 0, band, column), both)
                store(texels, (axis, 1, band, column), both >> 16)
                store(target, (band, column), 0)


_CHUNK = 64
"""The number of blocks that are looked up in one map together, while it is in the CPU's cache."""
_SAME_HEIGHT = 60.0
"""Heights this close, a thousandth of the mesh's size, do not hide each other."""


class VisibilityBits(NamedTuple):
    """Which directions are open to each point, and scratch buffers for finding that out."""

    lanes: NDArray[np.uint8]
    """(block, axis): one bit for each point. It is set if the end of the axis that the point faces is open."""
    lifted: FloatArray
    """For a chunk: the points, raised off their surfaces, and their facings."""
    offsets: IntArray
    heights: FloatArray


def new_visibility(blocks: int, axes: int) -> VisibilityBits:
    offsets, heights = aligned((_CHUNK, LANES), np.int32), aligned((_CHUNK, LANES))
    return VisibilityBits(np.zeros((blocks, axes), np.uint8), aligned((_CHUNK, 6, LANES)), offsets, heights)


def bake_visibility(points: FloatArray, maps: DepthMaps, visibility: VisibilityBits) -> None:
    """Call `find_visibility` from Python, for all blocks and axes that `visibility` has space for."""
    blocks, axes = visibility.lanes.shape
    _find_visibility(points, blocks, maps, np.arange(axes, dtype=np.int32), visibility)


@kernel
def _find_visibility(
    points: FloatArray, blocks: int, maps: DepthMaps, axes: IntArray, visibility: VisibilityBits
) -> None:
    find_visibility(points, blocks, maps, axes, visibility)


@kernel_part
def find_visibility(
    points: FloatArray, blocks: int, maps: DepthMaps, axes: IntArray, visibility: VisibilityBits
) -> None:
    """Look up `blocks` blocks of points in the maps of `axes`.

    A map is compared with the point's own plane at the texel's centre. So a slope does not shadow itself.
    """
    width, (_, lifted, offsets, heights) = maps.texels.shape[3], visibility
    for first in range(0, blocks, _CHUNK):
        count = min(_CHUNK, blocks - first)
        for i in range(count):
            facing = load3(points, first + i, fields.FACING)
            store3(lifted, i, 0, plus_scaled(load3(points, first + i, fields.POSITION), facing, maps.lift))
            store3(lifted, i, 3, facing)
        for axis in axes:
            texels, projection, direction = maps.texels[axis], maps.projections[axis], row3(maps.axes, axis)
            across, down = row3(projection, 0), row3(projection, 1)
            up, origin = row3(projection, 2), (projection[0, 3], projection[1, 3], projection[2, 3])
            for i in range(count):
                point, facing = load3(lifted, i, 0), load3(lifted, i, 3)
                x, y = origin[0] + dot(point, across), origin[1] + dot(point, down)
                column, row = nearest(x), nearest(y)
                rise = (x - floats(column)) * dot(facing, across)
                rise += (y - floats(row)) * dot(facing, down)
                cosine = dot(facing, direction)
                height = origin[2] + dot(point, up) + rise * maps.rise_scale / cosine
                offset = texel_offset(column, row, width) + where(cosine > 0.0, 0, width * width)
                store(offsets, i, minimum(offset & 0x7FFFFFFF, 2 * width * width - 1))
                prefetch(texels, offset)
                store(heights, i, where(cosine > 0.0, height, DEEPEST - height))
            # By now the texels have reached the cache.
            for i in range(count):
                outermost = floats(gather(texels, load(offsets, i)))
                visibility.lanes[np.uint64(first + i), np.uint64(axis)] = bits(
                    load(heights, i) + _SAME_HEIGHT >= outermost
                )
