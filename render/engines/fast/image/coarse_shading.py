"""Coarse shading: similar fragments in a quad of 2 x 2 pixels are lit once, at their mean position."""

from typing import Any, NamedTuple

import numpy as np

from iebench.render.engines.fast.bake.materials import gloss_of
from iebench.render.engines.fast.lighting import points as fields
from iebench.render.engines.fast.raster.fragments import (
    BULGE,
    FACING,
    NORMAL,
    POSITION,
    SAMPLES,
    Fragments,
    load_field3,
    read_field3,
)
from iebench.render.engines.fast.simd.lanes import (
    LANES,
    Ints,
    bits,
    floats,
    from_bits,
    lane_numbers,
    lowest_bit,
    maximum,
    totals,
    where,
)
from iebench.render.engines.fast.simd.load_store import (
    FloatArray,
    IntArray,
    aligned,
    gather,
    gather3,
    gather4,
    load,
    store,
)
from iebench.render.engines.fast.simd.vectors import Triple, dot, minus, normalised, plus_scaled, scaled, store3
from iebench.render.jit import kernel_part

_SAME_NORMAL = 0.98
_SAME_PLANE = 0.0005
_GROUP = 56
"""At most this many fragments of a quad are compared with each other, so that a bit mask of them fits an integer."""


class Clusters(NamedTuple):
    """Groups of similar fragments, each with one shading point."""

    points: FloatArray
    point_of_fragment: IntArray
    leaders: IntArray
    """Each cluster's first fragment."""
    sums: FloatArray
    """(point, lane): sums over its samples of their offsets from the leader, of 1, and of their normals."""


def new_clusters(fragments: Fragments) -> Clusters:
    capacity = len(fragments.faces)
    point_of_fragment, leaders = aligned((2, capacity), np.int32)
    return Clusters(fields.new_points(capacity), point_of_fragment, leaders, aligned((capacity, LANES)))


@kernel_part
def cluster_fragments(
    fragments: Fragments, quads: int, eye: Triple, material_table: FloatArray, clusters: Clusters
) -> int:
    """Group the fragments, and set up a shading point for each group. Returns the number of blocks of points."""
    used = 0
    for quad in range(quads):
        start, end = np.int64(fragments.quad_starts[quad]), fragments.quad_starts[quad + 1]
        while start < end:
            pending = (1 << min(end - start, _GROUP)) - 1
            while pending:
                pending = _grow_cluster(fragments, start, pending, used, clusters)
                used += 1
            start += _GROUP
    store(clusters.leaders, used, 0)  # lanes past the end are computed too
    store(clusters.point_of_fragment, fragments.quad_starts[quads], 0)
    blocks = (used + LANES - 1) // LANES
    for block in range(blocks):
        _describe(fragments, eye, material_table, clusters, block)
    return blocks


@kernel_part
def _grow_cluster(fragments: Fragments, start: Any, pending: int, point: int, clusters: Clusters) -> int:
    """Make a cluster of the first pending fragment and those like it.

    Bit i of `pending` stands for fragment `start + i`. Returns the fragments that are still pending.
    """
    leader, own = start + lowest_bit(pending), pending & -pending
    position, facing = read_field3(fragments, POSITION, leader), read_field3(fragments, FACING, leader)
    normal, material = read_field3(fragments, NORMAL, leader), fragments.materials[np.uint64(leader)]
    shift, samples = leader - start & -LANES, floats(0.0)
    offsets = normals = samples, samples, samples
    while pending >> shift:
        first = start + shift
        offset, theirs = minus(load_field3(fragments, POSITION, first), position), load_field3(fragments, NORMAL, first)
        alike = (dot(theirs, normal) > _SAME_NORMAL) & (abs(dot(offset, facing)) < _SAME_PLANE)
        alike &= (load(fragments.materials, first) == material) & from_bits(pending >> shift)
        alike |= from_bits(own >> shift)
        weight = where(alike, load(fragments.fields, (SAMPLES, first)), 0.0)
        offsets, normals = plus_scaled(offsets, offset, weight), plus_scaled(normals, theirs, weight)
        samples += weight
        store(clusters.point_of_fragment, first, where(alike, point, load(clusters.point_of_fragment, first)))
        pending &= ~(bits(alike) << shift)
        shift += LANES
    clusters.leaders[np.uint64(point)] = leader
    store(clusters.sums, point, totals((*offsets, samples, *normals, samples)))
    return pending


@kernel_part
def _describe(fragments: Fragments, eye: Triple, material_table: FloatArray, clusters: Clusters, block: int) -> None:
    leaders, table, points = load(clusters.leaders, block * LANES), fragments.fields, clusters.points
    records = (lane_numbers() + block * LANES) * LANES
    x, y, z, samples = gather4(clusters.sums, records)
    offset = scaled((x, y, z), 1.0 / maximum(samples, 1.0))
    facing, own = _gather_field3(table, FACING, leaders), _gather_field3(table, POSITION, leaders)
    position = plus_scaled(plus_scaled(own, offset, 1.0), facing, -dot(offset, facing))
    store3(points, block, fields.POSITION, position)
    store3(points, block, fields.FACING, facing)
    store3(points, block, fields.NORMAL, normalised(gather3(clusters.sums, records + 4)))
    store3(points, block, fields.TO_VIEWER, normalised(minus(eye, position)))
    store(points, (block, fields.BULGE), gather(table[BULGE], leaders))
    store3(points, block, fields.ROUGHNESS, gloss_of(material_table, gather(fragments.materials, leaders)))


@kernel_part
def _gather_field3(table: FloatArray, field: int, fragments: Ints) -> Triple:
    return gather(table[field], fragments), gather(table[field + 1], fragments), gather(table[field + 2], fragments)
