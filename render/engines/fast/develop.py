"""The finished image: the object over the floor, through the tone curve."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from iebench.render import scene
from iebench.render.engines.fast.film import COVERAGE, OPACITY, Film
from iebench.render.engines.fast.lanes import LANES, floats, floor, ints, lane_numbers, minimum, permute, sqrt
from iebench.render.engines.fast.memory import FloatArray, IntArray, gather, load, store, store_grey, store_rgb
from iebench.render.engines.fast.vectors import clamp, mix
from iebench.render.jit import kernel

_BRIGHTEST, _CURVE_STEPS = 17.0, 8191


@cache
def tone_curve() -> IntArray:
    """Indexed by the square root of the radiance, which keeps the steps fine in the dark."""
    return scene.tone_map(_BRIGHTEST * np.linspace(0, 1, _CURVE_STEPS + 1) ** 2).astype(np.int32)


@kernel
def develop(
    knots: FloatArray,
    step: float,
    film: Film,
    rows: tuple[int, int],
    curve: IntArray,
    line: FloatArray,
    pixels: NDArray[np.uint8],
    mask: NDArray[np.uint8],
) -> None:
    """Write a range of `rows`. The floor is interpolated between its `knots`, by way of `line`."""
    for row in range(rows[0], rows[1]):
        above, film_row = int(row / step), row - film.top
        for channel in range(3):
            for column in range(0, knots.shape[2], LANES):
                pair = load(knots, (above, channel, column)), load(knots, (above + 1, channel, column))
                store(line, (channel, column), mix(pair[0], pair[1], row / step - above))
        for column in range(0, pixels.shape[1], LANES):
            first_knot, film_column = int(column * (1 / step)), column - film.left
            position = clamp(floats(lane_numbers() + column) * (1 / step) - first_knot, 0.0, LANES - 0.5)
            knot, share = ints(position), position - floor(position)
            on_film = 0 <= film_row < len(film.pixels) and 0 <= film_column < film.pixels.shape[2]
            packed = ints(0)
            for channel in range(3):
                before, after = load(line, (channel, first_knot)), load(line, (channel, first_knot + 1))
                radiance = mix(permute(before, knot), permute(after, knot), share)
                if on_film:
                    radiance *= 1.0 - load(film.pixels, (film_row, OPACITY, film_column))
                    radiance += load(film.pixels, (film_row, channel, film_column))
                entry = sqrt(clamp(radiance, 0.0, _BRIGHTEST)) * (_CURVE_STEPS / _BRIGHTEST**0.5) + 0.5
                packed |= gather(curve, ints(entry)) << 8 * channel
            store_rgb(pixels, (row, column, 0), packed)
            if on_film and film.channels > COVERAGE:
                coverage = minimum(load(film.pixels, (film_row, COVERAGE, film_column)), 1.0)
                store_grey(mask, (row, column), ints(coverage * 255.0 + 0.5))
