"""The object's own picture: colour each sample, blend its layers, and apply the pixel filter."""

from typing import NamedTuple

import numpy as np

from iebench.render import scene
from iebench.render.engines.fast import points as fields
from iebench.render.engines.fast.camera import SAMPLE_X, SAMPLE_Y, Camera, Window, ray_through
from iebench.render.engines.fast.fragments import Fragments
from iebench.render.engines.fast.lanes import LANES, Floats, floats, ints, lane_numbers, pair_sums, where
from iebench.render.engines.fast.materials import Materials, colour_at, emission_of, is_textured, opacity_at, turned
from iebench.render.engines.fast.memory import FloatArray, aligned, blocks_for, load, store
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
    pixels = aligned((window.height + 2, channels, LANES * blocks_for(margin + window.width + 2 + LANES)))
    samples = aligned((window.width + 4 + LANES, COVERAGE + 1, LANES))
    return Film(pixels, window.left - 1 - margin, window.top - 1, channels, margin, samples, _WEIGHTS)


@kernel
def expose(materials: Materials, hue: FloatArray, camera: Camera, fragments: Fragments, count: int, film: Film) -> None:
    first_of_row = 0
    for fragment in range(count):
        at = np.uint64(fragment)
        face, column, row = (fragments.faces[at], fragments.columns[at], fragments.rows[at])
        material, position, footprint = (fragments.materials[at], (floats(0.0), floats(0.0), floats(0.0)), 0.0)
        if is_textured(materials, material):
            position, footprint = _sample_positions(camera, fragments, fragment)
        colour = turned(hue, colour_at(materials, material, face, position, footprint))
        light = fields.radiance(
            fields.light_of_point(fragments.points, fragment), colour, emission_of(materials, material)
        )

        covered, slot = ((ints(fragments.samples[at]) >> lane_numbers() & 1) == 1, column + 2)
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
    facing = read3(fragments.points, fragment, fields.FACING)
    offset = minus(read3(fragments.points, fragment, fields.POSITION), camera.eye)
    depth = clamp(dot(facing, offset) / dot(facing, ray), 0.0, 1e3)
    return plus_scaled(camera.eye, ray, depth), np.sqrt(dot(offset, offset)) * camera.sample_spacing


@kernel_part
def _across(film: Film, column: int, channel: int) -> Floats:
    """Filter three neighbouring pixels' samples sideways, each lane on its own."""
    filtered = load(film.samples, (column, channel)) * load(film.weights, (0, 2))
    filtered += load(film.samples, (column + 1, channel)) * load(film.weights, (0, 1))
    return filtered + load(film.samples, (column + 2, channel)) * load(film.weights, (0, 0))


@kernel_part
def _four_across(film: Film, column: int, channel: int) -> tuple[Floats, Floats, Floats, Floats]:
    first, second = _across(film, column, channel), _across(film, column + 1, channel)
    return (first, second, _across(film, column + 2, channel), _across(film, column + 3, channel))


@kernel_part
def _half_sums(four: tuple[Floats, Floats, Floats, Floats], weights: Floats) -> Floats:
    return pair_sums(pair_sums(four[0] * weights, four[1] * weights), pair_sums(four[2] * weights, four[3] * weights))


@kernel_part
def _filter_row(film: Film, row: int, first: int, last: int) -> None:
    """Spread the samples in hand over three rows of pixels, eight columns at a time, and clear them."""
    for column in range(first, last + 3, LANES):
        for channel in range(film.channels):
            left, right = (_four_across(film, column, channel), _four_across(film, column + 4, channel))
            for down in range(3):
                weights, at = (load(film.weights, (1, down)), (row + down, channel, film.margin + column))
                sums = pair_sums(_half_sums(left, weights), _half_sums(right, weights))
                store(film.pixels, at, load(film.pixels, at) + sums)
    for column in range(first + 2, last + 3):
        for channel in range(COVERAGE + 1):
            store(film.samples, (column, channel), 0.0)
