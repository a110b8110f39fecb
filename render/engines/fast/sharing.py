"""Light from broad sources changes slowly, so similar fragments of a 2 x 2 block of pixels share one shading point."""

from typing import NamedTuple

import numpy as np

from iebench.render.engines.fast import points as fields
from iebench.render.engines.fast.fragments import Fragments
from iebench.render.engines.fast.lanes import LANES
from iebench.render.engines.fast.memory import FloatArray, IntArray, gather, load, store
from iebench.render.engines.fast.points import FACING, NORMAL, POSITION
from iebench.render.engines.fast.vectors import (
    dot,
    load3,
    minus,
    normalised,
    plus_scaled,
    read,
    read3,
    scaled,
    store3,
    write,
    write3,
)
from iebench.render.jit import kernel, kernel_part

_SAME_NORMAL = 0.97
_SAME_PLANE = 0.0005
_NONE = -1
_SAMPLES = fields.BLOCKED
"""Until a point is lit, this field counts its samples."""


class Sharing(NamedTuple):
    points: FloatArray
    point_of_fragment: IntArray
    founders: IntArray
    """Each point's first fragment."""
    earlier: IntArray
    """The point founded before it in the same block of pixels."""
    latest: IntArray
    """For each block of the pair of rows in hand, its last point."""


def new_sharing(capacity: int, width: int) -> Sharing:
    point_of_fragment, founders, earlier = np.zeros((3, capacity + LANES), np.int32)
    return Sharing(fields.new_points(capacity), point_of_fragment, founders, earlier, np.zeros(width, np.int32))


@kernel
def share_points(fragments: Fragments, count: int, sharing: Sharing) -> int:
    """Put each point at the mean of its fragments. Returns the number of blocks of points."""
    own, points = fragments.points, sharing.points
    used, pair, first_of_pair = 0, _NONE, 0
    sharing.latest[:] = _NONE
    for fragment in range(count):
        at = np.uint64(fragment)
        if pair != fragments.rows[at] >> 1:
            pair, first_of_pair = fragments.rows[at] >> 1, used
        position, normal = read3(own, fragment, POSITION), read3(own, fragment, NORMAL)
        weight, quad = (fragments.centroids[np.uint32(fragments.samples[at]), 2], np.uint32(fragments.columns[at] >> 1))
        point = sharing.latest[quad]
        while point >= first_of_pair:
            founder = sharing.founders[np.uint32(point)]
            facing, offset = (read3(points, point, FACING), minus(position, read3(points, point, POSITION)))
            height = dot(facing, offset)
            alike = (dot(normal, read3(own, founder, NORMAL)) > _SAME_NORMAL) & (abs(height) < _SAME_PLANE)
            if alike & (fragments.materials[np.uint32(founder)] == fragments.materials[at]):
                whole = read(points, point, _SAMPLES) + weight
                mean = plus_scaled(read3(points, point, POSITION), plus_scaled(offset, facing, -height), weight / whole)
                write3(points, point, POSITION, mean)
                write3(points, point, NORMAL, plus_scaled(read3(points, point, NORMAL), normal, weight))
                write(points, point, _SAMPLES, whole)
                break
            point = sharing.earlier[np.uint32(point)]
        else:
            point, used = used, used + 1
            sharing.founders[point], sharing.earlier[point], sharing.latest[quad] = (
                fragment,
                sharing.latest[quad],
                point,
            )
            write3(points, point, POSITION, position)
            write3(points, point, FACING, read3(own, fragment, FACING))
            write3(points, point, NORMAL, scaled(normal, weight))
            write(points, point, _SAMPLES, weight)
        sharing.point_of_fragment[at] = point
    store(sharing.founders, used, 0)  # lanes past the end are computed too
    store(sharing.point_of_fragment, count, 0)
    blocks = (used + LANES - 1) // LANES
    for block in range(blocks):
        store3(points, block, NORMAL, normalised(load3(points, block, NORMAL)))
    _copy_fields(own, sharing.founders, fields.TO_VIEWER, fields.METALLIC + 1, points, blocks)
    return blocks


@kernel
def hand_out_light(sharing: Sharing, fragments: Fragments, blocks: int) -> None:
    _copy_fields(sharing.points, sharing.point_of_fragment, fields.DIRECT, fields.BLOCKED, fragments.points, blocks)


@kernel_part
def _copy_fields(source: FloatArray, records: IntArray, first: int, end: int, target: FloatArray, blocks: int) -> None:
    for block in range(blocks):
        record = load(records, block * LANES)
        offsets = (record >> 3) * (source.shape[1] * LANES) + (record & 7)
        for field in range(first, end):
            store(target, (block, field), gather(source, offsets + field * LANES))
