"""Well-spread points on the disc and axes on the sphere, and the share of the sun and the sky that each axis carries."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render import scene
from iebench.render.engines.fast.memory import FloatArray, IntArray

Array = NDArray[np.float64]

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def disc_points(count: int) -> Array:
    """(count, 2): a sunflower spiral that fills the unit disc evenly."""
    index = np.arange(count)
    return (np.sqrt((index + 0.5) / count) * [np.cos(_GOLDEN_ANGLE * index), np.sin(_GOLDEN_ANGLE * index)]).T


def unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _hemisphere(count: int) -> Array:
    disc = disc_points(count)
    squared = (disc**2).sum(1, keepdims=True)
    return np.hstack([disc * np.sqrt(2 - squared), 1 - squared])


@cache
def axis_frames(count: int, coarse: int) -> Array:
    """(count, 3, 3): two directions across each axis, then the axis. All are evenly spread, and so are the first `coarse`."""
    axes = np.vstack([_hemisphere(coarse), _hemisphere(count - coarse)[:, [1, 2, 0]]])
    for step in range(250):  # both ends of every axis repel all the others
        push = np.zeros_like(axes)
        for first, gain in ((count, 1.0), (coarse, 0.5)):
            cosine = axes[:first] @ axes[:first].T
            force = (2 * first * (1 + cosine) + 0.01) ** -2.0 - (2 * first * (1 - cosine) + 0.01) ** -2.0
            np.fill_diagonal(force, 0)
            push[:first] += gain * force @ axes[:first]
        push -= axes * (push * axes).sum(1, keepdims=True)
        axes = unit(axes + push / np.abs(push).max() * 0.08 * 0.985**step)
    across = unit(np.cross(axes, np.sin(np.arange(3 * count).reshape(-1, 3) ** 2 + 1.0)))  # an arbitrary twist
    return np.stack([across, np.cross(axes, across), axes], axis=1)


@cache
def _sun_by_height(count: int) -> tuple[Array, Array]:
    """The sun's radiance, blurred over the cell of one direction, by the direction's z."""
    sun = unit(np.column_stack([disc_points(1024) * math.tan(scene.SUN_ANGLE / 2), np.ones(1024)]))
    z = np.linspace(0, 1, 257)
    angle = np.arccos(np.clip(np.outer(np.sqrt(1 - z * z), sun[:, 0]) + np.outer(z, sun[:, 2]), -1, 1))
    radiance = np.maximum(0, 1 - (angle / (0.85 * math.sqrt(2 * math.pi / count))) ** 2).mean(1)
    return z, np.where(radiance > 0.04 * radiance.max(), radiance, 0)


class Daylight(NamedTuple):
    """The sun and the sky as one view's pose presents them to the baked axes."""

    directions: FloatArray
    """(axes, 3), in the world."""
    sun_axes: IntArray
    sun_irradiance: FloatArray
    """For each of `sun_axes`; negative where the light comes from the axis's negative end."""
    sky_share: FloatArray
    """For each coarse axis, how much of the cell round its positive end is above the horizon."""


def daylight(count: int, coarse: int, rotation: Array) -> Daylight:
    directions = axis_frames(count, coarse)[:, 2] @ rotation.T
    weights = np.interp(np.abs(directions[:, 2]), *_sun_by_height(count))
    sun_axes = weights.nonzero()[0]
    ends = np.sign(directions[sun_axes, 2])
    upward, weights = directions[sun_axes] * ends[:, None], weights[sun_axes]
    # Tilt the weights until the light comes from straight overhead: then an open surface gets exactly its due.
    sideways = upward[:, :2]
    weights *= 1 - sideways @ (weights @ sideways) / (weights @ sideways**2).mean()
    weights *= scene.SUN_IRRADIANCE / (weights @ upward[:, 2])
    sky_share = np.minimum(np.maximum(0.5 + directions[:coarse, 2] / math.sqrt(2 * math.pi / coarse), 0), 1)
    return Daylight(
        directions.astype(np.float32),
        sun_axes.astype(np.int32),
        (weights * ends).astype(np.float32),
        sky_share.astype(np.float32),
    )
