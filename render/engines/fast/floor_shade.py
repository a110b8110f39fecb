"""The object's broad shadow on the floor, and its glow there. Both come from blurred silhouettes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render import scene
from iebench.render.engines.fast.depth_maps import DepthMaps
from iebench.render.engines.fast.directions import Daylight
from iebench.render.engines.fast.lanes import LANES, bits, floats, lane_numbers, total, where
from iebench.render.engines.fast.memory import FloatArray, IntArray, aligned, load, store
from iebench.render.engines.fast.quality import Quality
from iebench.render.engines.fast.vectors import bilinear
from iebench.render.jit import kernel

GRID_POINTS = 48
_SILHOUETTE_POINTS = 24
_STEPS_IN_AN_OCTAVE = 3
_LOWEST = 0.15
"""Directions with a smaller z meet the floor too far away to matter."""


class Silhouettes(NamedTuple):
    """The share of each axis's cell of directions that the object hides, for a viewer one unit away."""

    cover: FloatArray
    """(axis, row, column), zero at the edges."""
    half_width: float


class FloorShade(NamedTuple):
    change: FloatArray
    """(channel, y, x): what the object adds to the floor's irradiance, on a grid centred beneath it."""
    left: float
    top: float
    spacing: float


class Outlines:
    """The object's silhouette along each axis, blurred as the floor sees it."""

    def __init__(self, maps: DepthMaps, radius: float, quality: Quality) -> None:
        bands = maps.texels.shape[2]
        self._cover = np.zeros((quality.axes, bands, bands), np.float32)
        _count_texels(maps.texels, self._cover)
        self._tiles, self._tile = (
            LANES * maps.texel_width * (np.arange(bands) - (bands - 1) / 2),
            LANES * maps.texel_width,
        )
        self._radius, self._axes = radius, (quality.axes, quality.coarse_axes)
        self._by_step: dict[int, list[Silhouettes]] = {}

    def at_scale(self, scale: float) -> list[Silhouettes]:
        """One set for all the axes, and a more blurred one for the coarse axes. A small object is more blurred."""
        if (step := round(_STEPS_IN_AN_OCTAVE * math.log2(scale))) not in self._by_step:
            self._by_step[step] = [self._blurred(axes, 2 ** (-step / _STEPS_IN_AN_OCTAVE)) for axes in self._axes]
        return [Silhouettes(cover, half_width * scale) for cover, half_width in self._by_step[step]]

    def _blurred(self, axes: int, distance: float) -> Silhouettes:
        sigma = math.hypot(0.4 * math.sqrt(2 * math.pi / axes) * distance, self._radius / _SILHOUETTE_POINTS)
        half_width = self._radius + 2.5 * sigma
        gaps = np.linspace(-half_width, half_width, _SILHOUETTE_POINTS)[:, None] - self._tiles
        blur = np.exp(-0.5 * (gaps / sigma) ** 2) * self._tile / (sigma * math.sqrt(2 * math.pi))
        blur[[0, -1]] = 0
        return Silhouettes((blur @ self._cover[:axes] @ blur.T).clip(0, 1).astype(np.float32), half_width)


@kernel
def _count_texels(texels: NDArray[np.uint16], cover: FloatArray) -> None:
    for axis in range(len(cover)):
        for band in range(cover.shape[1]):
            for tile in range(cover.shape[2]):
                filled = floats(0.0)
                for column in range(tile * LANES, (tile + 1) * LANES):
                    filled += where(load(texels, (axis, 0, band, column)) == 0, 0.0, 1.0)
                cover[axis, band, tile] = total(filled) / (LANES * LANES)


class FloorShader:
    """Builds one view's `FloorShade`: the sun's shadow first, since the object's glow depends on it."""

    def __init__(self, object_to_world: np.ndarray, radius: float, daylight: Daylight) -> None:
        x, y, z = object_to_world[:3, 3].tolist()
        half_width = 2 + radius
        spacing = 2 * half_width / (GRID_POINTS - 1)
        self.shade = FloorShade(aligned((3, GRID_POINTS, GRID_POINTS)), x - half_width, y - half_width, spacing)
        self._daylight, self._height = daylight, z - scene.FLOOR_HEIGHT
        self._above_floor = min(max(0.5 + self._height / radius, 0.0), 1.0)

    def add_sun_shadow(self, silhouettes: Silhouettes) -> None:
        axes = self._daylight.sun_axes
        lost = self._daylight.sun_irradiance * np.abs(self._daylight.frames[axes, 2, 2])
        self._add(silhouettes, axes, np.repeat(-lost[:, None], 3, axis=1))

    def add_glow(self, silhouettes: Silhouettes, outward_radiance: FloatArray) -> None:
        """The floor sees the object's underside in place of the sky."""
        axes = np.arange(len(silhouettes.cover), dtype=np.int32)
        z = self._daylight.frames[: len(axes), 2, 2]
        gained = outward_radiance[2 * axes + (z > 0), :3] - scene.SKY_RADIANCE
        self._add(silhouettes, axes, gained * (np.abs(z) * (2 * math.pi / len(axes)))[:, None])

    def _add(self, silhouettes: Silhouettes, axes: IntArray, irradiance: FloatArray) -> None:
        _project(silhouettes, self._daylight.frames, axes, irradiance * self._above_floor, self._height, self.shade)


@kernel
def _project(
    silhouettes: Silhouettes,
    frames: FloatArray,
    axes: IntArray,
    irradiance: FloatArray,
    height: float,
    shade: FloorShade,
) -> None:
    """Cast each axis's silhouette on the floor, times its irradiance. The grid's edges stay zero."""
    middle, half_width = (GRID_POINTS - 1) / 2, silhouettes.half_width
    centre = (_SILHOUETTE_POINTS - 1) / 2
    for i in range(len(axes)):
        frame, cover = frames[axes[i]], silhouettes.cover[axes[i]]
        if abs(frame[2, 2]) < _LOWEST:
            continue
        slope = frame[2, 1] / frame[2, 2]
        reach = half_width * math.sqrt(1 + slope * slope)
        first, last = (
            middle + (-height * slope - reach) / shade.spacing,
            middle + (-height * slope + reach) / shade.spacing,
        )
        for row in range(int(max(first + 1, 1.0)), int(min(last + 1, GRID_POINTS - 1.0))):
            y = (row - middle) * shade.spacing
            for column in range(0, GRID_POINTS, LANES):
                offset = floats(lane_numbers() + column) - middle
                u = offset * (shade.spacing * frame[0, 0]) + (y * frame[0, 1] - height * frame[0, 2])
                v = offset * (shade.spacing * frame[1, 0]) + (y * frame[1, 1] - height * frame[1, 2])
                inside = (u * u + v * v < half_width * half_width) & (abs(offset) < middle)
                if bits(inside):
                    hidden = bilinear(cover, u * (centre / half_width) + centre, v * (centre / half_width) + centre)
                    hidden = where(inside, hidden, 0.0)
                    for channel in range(3):
                        at = channel, row, column
                        store(shade.change, at, load(shade.change, at) + hidden * irradiance[i, channel])
