"""The scene that every engine draws: camera, floor, lights, pixel filter and tone curve.

The world is right-handed with +Z up. Angles are radians and colours scene-linear RGB.
"""

import colorsys
import math
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark import poses
from iebench.benchmark.latents import FLOOR_HUE, LIGHT_HUE, LIGHT_PHI, LIGHT_THETA

Array = NDArray[np.float64]

CAMERA_FORWARD = np.array([0.0, -1.0, -1.0]) / math.sqrt(2)
CAMERA_RIGHT = np.array([-1.0, 0.0, 0.0])
CAMERA_UP = np.array([0.0, -1.0, 1.0]) / math.sqrt(2)
CAMERA_POSITION = -2.5 * CAMERA_FORWARD
TAN_HALF_FIELD_OF_VIEW = 0.36

FLOOR_HEIGHT = -1.0
SKY_RADIANCE = 0.05

SUN_STRENGTH = 1.5
SUN_ANGLE = math.pi / 2
"""The sun's full width; it stands straight overhead."""
SUN_IRRADIANCE = SUN_STRENGTH * 2 * (math.sqrt(2) - 1)
"""What an open horizontal surface receives from so wide a sun in Blender 3."""

SPOT_DISTANCE = 4.0
SPOT_POWER = 500.0
SPOT_ANGLE = math.pi / 8
"""The cone's full width; it points at the origin."""
SPOT_BLEND = 0.15
SPOT_RADIUS = 0.25

FILTER_RADIUS = 1.5
"""Pixels to each side of the separable Blackman-Harris window."""


@dataclass(frozen=True, eq=False)
class View:
    """All that the latents decide."""

    object_to_world: Array
    """4 x 4."""
    floor_albedo: Array
    spot_position: Array
    spot_colour: Array

    @classmethod
    def from_latents(cls, latents: Array) -> "View":
        theta, phi = latents[LIGHT_THETA], latents[LIGHT_PHI]
        towards_spot = [math.sin(theta) * math.cos(phi), math.sin(theta) * math.sin(phi), math.cos(theta)]
        return cls(
            object_to_world=poses.pose_matrix(latents),
            floor_albedo=np.array(colorsys.hsv_to_rgb(latents[FLOOR_HUE] % 1, 0.6, 0.6)),
            spot_position=SPOT_DISTANCE * np.array(towards_spot),
            spot_colour=np.array(colorsys.hsv_to_rgb(latents[LIGHT_HUE] % 1, 1.0, 0.8)),
        )


def filter_weight(offset: Array) -> Array:
    """The pixel filter, not normalised, at `offset` pixels from a pixel's centre."""
    z = np.pi * offset / FILTER_RADIUS
    window = 0.35875 + 0.48829 * np.cos(z) + 0.14128 * np.cos(2 * z) + 0.01168 * np.cos(3 * z)
    return np.where(np.abs(offset) < FILTER_RADIUS, window, 0.0)


@cache
def _filmic_curve() -> Array:
    lines = (files("iebench.render") / "filmic_grey.csv").read_text().splitlines()
    return np.loadtxt(lines, delimiter=",", skiprows=1).T


def display_levels(radiance: NDArray[np.floating]) -> Array:
    """Blender's Filmic view transform, channel by channel, from 0 to 255: before the dither and the rounding."""
    linear, display = _filmic_curve()
    return 255 * np.interp(radiance, linear, display)
