"""Fragments: a face, and the samples of one pixel that see it."""

from typing import NamedTuple

import numpy as np

from iebench.render.engines.fast import points as fields
from iebench.render.engines.fast.camera import SAMPLE_X, Camera, ray_through
from iebench.render.engines.fast.lanes import LANES, bits, floats, lowest_bit, where
from iebench.render.engines.fast.memory import FloatArray, IntArray, gather, load, store
from iebench.render.engines.fast.triangles import Geometry, corner_and_edges
from iebench.render.engines.fast.vectors import (
    clamp,
    cross,
    dot,
    gather3,
    minus,
    normalised,
    plus_scaled,
    scaled,
    store3,
    where3,
)
from iebench.render.engines.fast.visibility import NO_FACE, TRANSPARENT_LAYERS, Layers
from iebench.render.jit import kernel

MOST_IN_A_PIXEL = LANES * (1 + TRANSPARENT_LAYERS)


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
    materials: IntArray
    points: FloatArray
    """Each fragment as a shading point."""
    centroids: FloatArray


def new_fragments(capacity: int) -> Fragments:
    columns, rows, samples, faces, materials = np.zeros((5, capacity + LANES), np.int32)
    return Fragments(columns, rows, samples, faces, materials, fields.new_points(capacity), _centroids())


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
def locate_fragments(
    geometry: Geometry, material_table: FloatArray, camera: Camera, fragments: Fragments, count: int
) -> None:
    """Meet each fragment's face with the ray through its centre, and turn the face's normals towards the camera."""
    for first in range(0, count, LANES):
        faces, centroid = (load(fragments.faces, first), 3 * load(fragments.samples, first))
        x = floats(load(fragments.columns, first)) + gather(fragments.centroids, centroid)
        y = floats(load(fragments.rows, first) * LANES) + gather(fragments.centroids, centroid + 1)
        ray = ray_through(camera, x, y)
        corner, first_edge, second_edge = corner_and_edges(geometry, faces)
        facing, sweep = (cross(first_edge, second_edge), cross(minus(camera.eye, corner), ray))
        approach = dot(facing, ray)
        u = clamp(-dot(sweep, second_edge) / approach, 0.0, 1.0)
        v = clamp(dot(sweep, first_edge) / approach, 0.0, 1.0 - u)
        normal = scaled(gather3(geometry.normals, 9 * faces), 1.0 - u - v)
        normal = plus_scaled(normal, gather3(geometry.normals, 9 * faces + 3), u)
        normal = plus_scaled(normal, gather3(geometry.normals, 9 * faces + 6), v)
        facing, side = normalised(facing), where(approach > 0.0, -1.0, 1.0)
        normal = where3(dot(normal, normal) > 1e-12, normal, facing)
        block, position = (first // LANES, plus_scaled(plus_scaled(corner, first_edge, u), second_edge, v))
        store3(fragments.points, block, fields.POSITION, position)
        store3(fragments.points, block, fields.FACING, scaled(facing, side))
        store3(fragments.points, block, fields.NORMAL, scaled(normalised(normal), side))
        store3(fragments.points, block, fields.TO_VIEWER, normalised(minus(camera.eye, position)))
        materials = gather(geometry.face_materials, faces)
        store(fragments.materials, first, materials)
        fields.store_material(fragments.points, block, material_table, materials)
