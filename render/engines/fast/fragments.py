"""Fragments (a face and the samples of one pixel that see it), and the shading points that they share."""

from typing import NamedTuple

import numpy as np

from iebench.render.engines.fast import points as fields
from iebench.render.engines.fast.camera import SAMPLE_X, Camera, ray_through
from iebench.render.engines.fast.lanes import LANES, bits, floats, lowest_bit, where
from iebench.render.engines.fast.memory import FloatArray, IntArray, aligned, blocks_for, gather, load
from iebench.render.engines.fast.triangles import Geometry, corner_and_edges
from iebench.render.engines.fast.vectors import (
    clamp,
    cross,
    dot,
    gather3,
    load3,
    minus,
    normalised,
    plus_scaled,
    read,
    read3,
    scaled,
    store3,
    where3,
    write,
    write3,
)
from iebench.render.engines.fast.visibility import NO_FACE, TRANSPARENT_LAYERS, Layers
from iebench.render.jit import kernel

MOST_IN_A_PIXEL = LANES * (1 + TRANSPARENT_LAYERS)
_SAME_FACING = 0.9
_SAME_PLANE = 0.001


def _centroids() -> FloatArray:
    """For each set of samples: its centre in the camera's x and y, and its size."""
    members = np.arange(1 << LANES)[:, None] >> np.arange(LANES) & 1
    size = np.maximum(members.sum(1), 1)
    return np.column_stack([members @ SAMPLE_X / size, members @ np.arange(LANES) / size, size]).astype(np.float32)


class Fragments(NamedTuple):
    """Pixel after pixel, and within a pixel from front to back."""

    columns: IntArray
    rows: IntArray
    samples: IntArray
    """One bit for each."""
    faces: IntArray
    points: IntArray
    """The shading point that lights each."""
    surfaces: FloatArray
    """Blocks of position, normal and facing, laid out like shading points."""
    point_materials: IntArray
    centroids: FloatArray


def new_fragments(capacity: int) -> Fragments:
    columns, rows, samples, faces, points, materials = np.zeros((6, capacity + LANES), np.int32)
    surfaces = aligned((blocks_for(capacity), fields.FACING + 3, LANES))
    return Fragments(columns, rows, samples, faces, points, surfaces, materials, _centroids())


@kernel
def list_fragments(layers: Layers, width: int, row: int, height: int, fragments: Fragments) -> tuple[int, int]:
    """List rows from `row` on, while another surely fits. Returns the fragments' number and the next row."""
    count = 0
    while row < height and count + width * MOST_IN_A_PIXEL + LANES <= len(fragments.faces):
        for column in range(width):
            pixel = row * width + column
            transparent = layers.counts[np.uint64(pixel)]
            for place in range(transparent + 1):
                layer = place + 1 if place < transparent else 0
                faces = load(layers.faces, (layer, pixel))
                pending = bits(faces > NO_FACE)
                while pending:
                    face = layers.faces[np.uint64(layer), np.uint64(pixel), np.uint64(lowest_bit(pending))]
                    samples, at = bits(faces == face), np.uint64(count)
                    pending &= ~samples
                    fragments.columns[at], fragments.rows[at] = column, row
                    fragments.samples[at], fragments.faces[at] = samples, face
                    count += 1
        row += 1
    for spare in range(count, count + LANES):  # lanes past the end are computed too, and must name a real face
        fragments.faces[spare] = 0
    return count, row


@kernel
def locate_fragments(geometry: Geometry, camera: Camera, fragments: Fragments, count: int) -> None:
    """Meet each fragment's face with the ray through its centre, and turn the face's normals towards the camera."""
    for first in range(0, count, LANES):
        faces, centroid = load(fragments.faces, first), 3 * load(fragments.samples, first)
        x = floats(load(fragments.columns, first)) + gather(fragments.centroids, centroid)
        y = floats(load(fragments.rows, first) * LANES) + gather(fragments.centroids, centroid + 1)
        ray = ray_through(camera, x, y)
        corner, first_edge, second_edge = corner_and_edges(geometry, faces)
        facing, sweep = cross(first_edge, second_edge), cross(minus(camera.eye, corner), ray)
        approach = dot(facing, ray)
        u = clamp(-dot(sweep, second_edge) / approach, 0.0, 1.0)
        v = clamp(dot(sweep, first_edge) / approach, 0.0, 1.0 - u)
        normal = scaled(gather3(geometry.normals, 9 * faces), 1.0 - u - v)
        normal = plus_scaled(normal, gather3(geometry.normals, 9 * faces + 3), u)
        normal = plus_scaled(normal, gather3(geometry.normals, 9 * faces + 6), v)
        facing, side = normalised(facing), where(approach > 0.0, -1.0, 1.0)
        normal = where3(dot(normal, normal) > 1e-12, normal, facing)
        block = first // LANES
        store3(
            fragments.surfaces, block, fields.POSITION, plus_scaled(plus_scaled(corner, first_edge, u), second_edge, v)
        )
        store3(fragments.surfaces, block, fields.NORMAL, scaled(normal, side))
        store3(fragments.surfaces, block, fields.FACING, scaled(facing, side))


@kernel
def merge_into_points(
    geometry: Geometry, material_table: FloatArray, camera: Camera, fragments: Fragments, count: int, points: FloatArray
) -> int:
    """Fragments of one pixel, plane and material share a point at their mean. Returns the number of blocks filled."""
    used = first_of_pixel = 0
    pixel = -1
    for fragment in range(count):
        at = np.uint64(fragment)
        if pixel != (fragments.rows[at] << 16) + fragments.columns[at]:
            pixel, first_of_pixel = (fragments.rows[at] << 16) + fragments.columns[at], used
        position, normal = (
            read3(fragments.surfaces, fragment, fields.POSITION),
            read3(fragments.surfaces, fragment, fields.NORMAL),
        )
        facing, material = (
            read3(fragments.surfaces, fragment, fields.FACING),
            geometry.face_materials[fragments.faces[at]],
        )
        weight = fragments.centroids[fragments.samples[at], 2]
        for point in range(first_of_pixel, used):
            mean, plane = read3(points, point, fields.POSITION), read3(points, point, fields.FACING)
            height = dot(plane, minus(position, mean))
            if (
                dot(plane, facing) > _SAME_FACING
                and abs(height) < _SAME_PLANE
                and fragments.point_materials[point] == material
            ):
                whole = read(points, point, fields.BLOCKED) + weight  # until the point is lit, this field is free
                shift = plus_scaled(minus(position, mean), plane, -height)
                write3(points, point, fields.POSITION, plus_scaled(mean, shift, weight / whole))
                write3(points, point, fields.NORMAL, plus_scaled(read3(points, point, fields.NORMAL), normal, weight))
                write(points, point, fields.BLOCKED, whole)
                fragments.points[at] = point
                break
        else:
            write3(points, used, fields.POSITION, position)
            write3(points, used, fields.NORMAL, scaled(normal, weight))
            write3(points, used, fields.FACING, facing)
            write(points, used, fields.BLOCKED, weight)
            fragments.points[at], fragments.point_materials[np.uint64(used)] = used, material
            used += 1
    for spare in range(used, used + LANES):
        fragments.point_materials[spare] = 0
    blocks = (used + LANES - 1) // LANES
    for block in range(blocks):
        store3(points, block, fields.NORMAL, normalised(load3(points, block, fields.NORMAL)))
        store3(points, block, fields.TO_VIEWER, normalised(minus(camera.eye, load3(points, block, fields.POSITION))))
        fields.store_material(points, block, material_table, load(fragments.point_materials, block * LANES))
    return blocks
