"""The rasteriser that the camera, the shadow map and the bake share.

A target is cut into bands of eight rows and stored as (band, column, lane), so one step along a band covers eight
samples. Samples lie on whole coordinates. For the camera, a band is one row of pixels, and the lanes are the eight
samples of a pixel. A projection is a 4 x 4 matrix to (x w, y w, z w, w), with a larger z nearer to the viewer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from iebench.render.engines.fast.lanes import (
    LANES,
    Floats,
    Ints,
    Mask,
    bits,
    ceil,
    floats,
    floor,
    ints,
    lane_numbers,
    largest,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    where,
)
from iebench.render.engines.fast.memory import FloatArray, IntArray, aligned, store
from iebench.render.engines.fast.vectors import Triple, affine, chance, load3, minus, scaled, transformed, where3
from iebench.render.jit import kernel, kernel_part

Span: TypeAlias = tuple[Any, ...]

# Rows of the set-up table. The corners are sorted from the top of the target to its bottom.
(_TOP_X, _TOP_Y, _MIDDLE_X, _MIDDLE_Y, _BOTTOM_Y, _LONG_SLOPE, _UPPER_SLOPE, _LOWER_SLOPE) = range(8)
_TOP_Z, _Z_PER_X, _Z_PER_Y, _FIRST_BAND, _LAST_BAND = range(8, 13)


class Triangles(NamedTuple):
    """Opaque triangles come first. Empty ones fill the last block."""

    corners: FloatArray
    """(block, 9, lane)."""
    faces: IntArray
    """(block, lane): each one's number in the mesh."""
    opacity: FloatArray
    """(block, lane)."""


def set_up_table() -> FloatArray:
    return aligned((_LAST_BAND + 1, LANES))


@kernel_part
def project(projection: FloatArray, point: Triple) -> Triple:
    return scaled(transformed(projection, point), 1.0 / affine(projection, 3, point))


@kernel_part
def _top_first(a: Triple, b: Triple) -> tuple[Triple, Triple]:
    swap = a[1] > b[1]
    return where3(swap, b, a), where3(swap, a, b)


@kernel_part
def _set_up(corners: FloatArray, block: int, projection: FloatArray, width: int, bands: int, table: FloatArray) -> int:
    """Project eight triangles and put their edges in `table`. Returns a bit for each that may cover a sample."""
    top, middle = _top_first(
        project(projection, load3(corners, block, 0)), project(projection, load3(corners, block, 3))
    )
    middle, bottom = _top_first(middle, project(projection, load3(corners, block, 6)))
    top, middle = _top_first(top, middle)
    upper, long = minus(middle, top), minus(bottom, top)
    area = upper[0] * long[1] - long[0] * upper[1]
    first_row, end_row = (maximum(ceil(top[1]), 0.0), minimum(ceil(bottom[1]), bands * LANES))
    left, right = (minimum(top[0], minimum(middle[0], bottom[0])), maximum(top[0], maximum(middle[0], bottom[0])))
    drawn = bits((first_row < end_row) & (abs(area) > 1e-7) & (right > 0.0) & (left < width))
    if drawn:
        store(table, _TOP_X, top[0])
        store(table, _TOP_Y, top[1])
        store(table, _MIDDLE_X, middle[0])
        store(table, _MIDDLE_Y, middle[1])
        store(table, _BOTTOM_Y, bottom[1])
        store(table, _LONG_SLOPE, long[0] / maximum(long[1], 1e-6))
        store(table, _UPPER_SLOPE, upper[0] / maximum(upper[1], 1e-6))
        store(table, _LOWER_SLOPE, (bottom[0] - middle[0]) / maximum(bottom[1] - middle[1], 1e-6))
        store(table, _TOP_Z, top[2])
        per_area = 1.0 / area
        store(table, _Z_PER_X, (upper[2] * long[1] - long[2] * upper[1]) * per_area)
        store(table, _Z_PER_Y, (long[2] * upper[0] - upper[2] * long[0]) * per_area)
        store(table, _FIRST_BAND, first_row / LANES)
        store(table, _LAST_BAND, (end_row - 1.0) / LANES)
    return drawn


@kernel_part
def _span_in_band(table: FloatArray, triangle: int, band: int, shift: Floats, width: int) -> tuple[int, int, Span]:
    """The columns that a triangle touches in a band whose lanes sample `shift` to the right of each column.

    Triangles that share an edge compute it alike, so no sample falls between them or into both.
    """
    t = np.uint64(triangle)
    y = floats(lane_numbers() + band * LANES)
    below_top, below_middle = y - table[_TOP_Y, t], y - table[_MIDDLE_Y, t]
    long_edge = table[_TOP_X, t] + table[_LONG_SLOPE, t] * below_top
    upper_edge = table[_TOP_X, t] + table[_UPPER_SLOPE, t] * below_top
    short_edge = where(below_middle < 0.0, upper_edge, table[_MIDDLE_X, t] + table[_LOWER_SLOPE, t] * below_middle)
    left = maximum(ceil(minimum(long_edge, short_edge) - shift), 0.0)
    right = minimum(ceil(maximum(long_edge, short_edge) - shift), width)
    covers = (below_top >= 0.0) & (y < table[_BOTTOM_Y, t]) & (left < right)
    left, right = where(covers, left, width), where(covers, right, 0.0)
    z = table[_TOP_Z, t] + table[_Z_PER_Y, t] * below_top
    return (int(smallest(left)), int(largest(right)), (left, right, z, table[_Z_PER_X, t], shift - table[_TOP_X, t]))


def rasteriser(plot: Callable[..., None]) -> Callable[..., None]:
    """A drawing loop that calls `plot(target, band, column, inside, z, face, opacity)` for each column of samples."""

    @kernel_part
    def draw(
        triangles: Triangles, projection: FloatArray, shape: tuple, shift: Floats, table: FloatArray, target: Any
    ) -> None:
        bands, width = shape[:2]
        for block in range(len(triangles.corners)):
            pending = _set_up(triangles.corners, block, projection, width, bands, table)
            while pending:
                triangle = lowest_bit(pending)
                pending &= pending - 1
                face, opacity = (triangles.faces[block, triangle], triangles.opacity[block, triangle])
                for band in range(int(table[_FIRST_BAND, triangle]), int(table[_LAST_BAND, triangle]) + 1):
                    start, end, (left, right, z, z_per_x, origin) = _span_in_band(table, triangle, band, shift, width)
                    for column in range(start, end):
                        x = floats(column)
                        inside = (left <= x) & (x < right)
                        plot(target, band, column, inside, z + z_per_x * (x + origin), face, opacity)

    return draw


@kernel_part
def screen_door(inside: Mask, band: int, column: int, face: int, opacity: float, salt: int) -> Mask:
    """A map holds one depth a texel, so a transparent triangle fills only that share of its texels."""
    if opacity >= 1:
        return inside
    y = floats(lane_numbers() + band * LANES)
    threshold = 0.5698403 * y + (0.7548777 * column + 0.618034 * salt + chance(face, 7))
    return inside & (threshold - floor(threshold) < opacity)


@kernel_part
def texel_offset(column: Floats, row: Floats, width: int) -> Ints:
    """Where a texel, given by whole numbers, lies in a flattened target."""
    return ints(floor(row * (1 / LANES)) * (LANES * (width - 1)) + column * LANES + row)


@kernel
def projected_bounds(corners: FloatArray, projection: FloatArray) -> tuple[float, float, float, float]:
    """The least and greatest x, and the least and greatest y."""
    left, right, top, bottom = floats(1e9), floats(-1e9), floats(1e9), floats(-1e9)
    for block in range(len(corners)):
        for corner in range(0, 9, 3):
            x, y, _ = project(projection, load3(corners, block, corner))
            left, right, top, bottom = (minimum(x, left), maximum(x, right), minimum(y, top), maximum(y, bottom))
    return smallest(left), largest(right), smallest(top), largest(bottom)
