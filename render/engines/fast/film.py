"""The object's own picture: colour each sample, blend its layers, and apply the pixel filter."""

from typing import NamedTuple

import numpy as np

from iebench.render import scene
from iebench.render.engines.fast import points as fields
from iebench.render.engines.fast.camera import SAMPLE_X, SAMPLE_Y, Camera, Window, ray_through
from iebench.render.engines.fast.fragments import Fragments
from iebench.render.engines.fast.lanes import LANES, bits, floats, ints, lane_numbers, total, where
from iebench.render.engines.fast.materials import Materials, colour_at, emission_of, is_textured, opacity_at
from iebench.render.engines.fast.memory import FloatArray, aligned, blocks_for, load, store
from iebench.render.engines.fast.triangles import Geometry
from iebench.render.engines.fast.vectors import Triple, clamp, dot, load3, minus, plus_scaled, read3, store3
from iebench.render.jit import kernel, kernel_part

OPACITY, COVERAGE = 3, 4
"""The channels after red, green and blue, which are already multiplied by opacity."""


def _filter_weights(offsets: np.ndarray) -> np.ndarray:
    """(3, sample): a sample's share in the pixel before its own, in its own, and in the one after."""
    weights = scene.filter_weight(offsets - 0.5 - np.arange(-1, 2)[:, None])
    return weights / weights.sum(0)


_WEIGHTS = np.array([_filter_weights(SAMPLE_X), _filter_weights(SAMPLE_Y) / LANES], np.float32)


class Film(NamedTuple):
    pixels: FloatArray
    """(row, channel, column): a window and a border of one pixel."""
    left: int
    """A multiple of eight, like the width."""
    top: int
    channels: int
    """COVERAGE is only worked out if a mask is wanted."""
    margin: int
    """Columns before the border."""
    samples: FloatArray
    """(column, channel, sample) for the row in hand, with a border of two pixels."""
    weights: FloatArray


def new_film(window: Window, masks: bool) -> Film:
    margin, channels = (window.left - 1) % LANES, COVERAGE + masks
    pixels = aligned((window.height + 2, channels, LANES * blocks_for(margin + window.width + 2)))
    samples = aligned((window.width + 4, COVERAGE + 1, LANES))
    return Film(pixels, window.left - 1 - margin, window.top - 1, channels, margin, samples, _WEIGHTS)


@kernel
def expose(
    geometry: Geometry,
    materials: Materials,
    camera: Camera,
    fragments: Fragments,
    count: int,
    points: FloatArray,
    film: Film,
) -> None:
    first_of_row = 0
    for fragment in range(count):
        at = np.uint64(fragment)
        face, column, row = fragments.faces[at], fragments.columns[at], fragments.rows[at]
        material, position, footprint = geometry.face_materials[face], (floats(0.0), floats(0.0), floats(0.0)), 0.0
        if is_textured(materials, material):
            position, footprint = _sample_positions(camera, fragments, fragment)
        colour = colour_at(materials, material, face, position, footprint)
        light = fields.radiance(points, fragments.points[at], colour, emission_of(materials, material))

        covered, slot = (ints(fragments.samples[at]) >> lane_numbers() & 1) == 1, column + 2
        hidden = load(film.samples, (slot, OPACITY))
        share = where(covered, opacity_at(materials, material, face, position, footprint) * (1.0 - hidden), 0.0)
        store3(film.samples, slot, 0, plus_scaled(load3(film.samples, slot, 0), light, share))
        store(film.samples, (slot, OPACITY), hidden + share)
        store(film.samples, (slot, COVERAGE), where(covered, 1.0, load(film.samples, (slot, COVERAGE))))
        if fragment + 1 == count or fragments.rows[fragment + 1] != row:
            _filter_row(film, row, fragments.columns[first_of_row], column)
            first_of_row = fragment + 1


@kernel_part
def _sample_positions(camera: Camera, fragments: Fragments, fragment: int) -> tuple[Triple, float]:
    """Where the pixel's samples meet the fragment's plane, and about how far apart they are."""
    x = load(camera.sample_x, 0) + fragments.columns[fragment]
    ray = ray_through(camera, x, floats(lane_numbers() + fragments.rows[fragment] * LANES))
    facing = read3(fragments.surfaces, fragment, fields.FACING)
    offset = minus(read3(fragments.surfaces, fragment, fields.POSITION), camera.eye)
    depth = clamp(dot(facing, offset) / dot(facing, ray), 0.0, 1e3)
    return plus_scaled(camera.eye, ray, depth), np.sqrt(dot(offset, offset)) * camera.sample_spacing


@kernel_part
def _filter_row(film: Film, row: int, first: int, last: int) -> None:
    """Spread the samples in hand over three rows of pixels, and clear them."""
    samples, weights = film.samples, film.weights
    for column in range(first, last + 3):
        nearby = load(samples, (column, COVERAGE)) + load(samples, (column + 1, COVERAGE))
        if not bits(nearby + load(samples, (column + 2, COVERAGE)) > 0.0):
            continue
        for channel in range(film.channels):
            across = load(samples, (column, channel)) * load(weights, (0, 2))
            across += load(samples, (column + 1, channel)) * load(weights, (0, 1))
            across += load(samples, (column + 2, channel)) * load(weights, (0, 0))
            for down in range(3):
                at = np.uint64(row + down), np.uint64(channel), np.uint64(film.margin + column)
                film.pixels[at] += total(across * load(weights, (1, down)))
        for channel in range(COVERAGE + 1):
            store(samples, (column, channel), 0.0)
