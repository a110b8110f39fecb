"""The scene that every engine draws: camera, floor, lights, pixel filter and tone curve.

The world is right-handed with +Z up. Angles are radians and colours scene-linear RGB.
"""

import colorsys
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark import poses
from iebench.benchmark.camera import FLOOR_HEIGHT, TAN_HALF_FIELD_OF_VIEW, Camera
from iebench.benchmark.latents import FACTORS, FLOOR_HUE, LATENT_NAMES, LIGHT_HUE, LIGHT_PHI, LIGHT_THETA

Array = NDArray[np.float64]

DEFAULT_CAMERA = Camera()

_HORIZON = 5000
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

CARD_RADIANCE = 0.18
"""The occluding card is an even middle grey."""


@dataclass(frozen=True, eq=False)
class Background:
    """A picture as the floor's albedo at each pixel of the frame. To the object, the floor has its mean colour."""

    albedo: NDArray[np.float32]
    """(size, size, 3)."""

    @cached_property
    def mean(self) -> Array:
        return self.albedo.mean((0, 1), dtype=np.float64)

    @cached_property
    def filtered(self) -> NDArray[np.float32]:
        """Through the pixel filter, for an engine that reads one value a pixel."""
        side = np.float32(share_beyond_edge(np.array(-0.5)))
        picture = np.pad(self.albedo, ((1, 1), (1, 1), (0, 0)), mode="edge")
        picture = (1 - 2 * side) * picture[1:-1] + side * (picture[:-2] + picture[2:])
        return (1 - 2 * side) * picture[:, 1:-1] + side * (picture[:, :-2] + picture[:, 2:])


@dataclass(frozen=True, eq=False)
class View:
    """All that one picture depends on, but for the mesh."""

    object_to_world: Array
    """4 x 4, a rotation and a translation: it acts on the mesh after `scale`."""
    floor_albedo: Array
    """With a `background`, its mean."""
    spot_position: Array
    spot_colour: Array
    camera: Camera
    scale: float
    object_hue: float
    occlusion: float
    occlusion_side: float
    """From where the card comes, as an angle in the image: 0 is the right, and pi/2 the bottom."""
    background: Background | None

    @classmethod
    def from_latents(
        cls,
        latents: Array,
        names: Sequence[str] = LATENT_NAMES,
        occlusion_side: float = 0.0,
        background: Background | None = None,
        pose: Array | None = None,
    ) -> "View":
        """`names` are those of `latents`: the ten, then any others. The factors left out have their defaults.

        `pose` is that of the latents, for a caller that has worked out many at once.
        """
        further = dict(zip(names[len(LATENT_NAMES) :], latents[len(LATENT_NAMES) :].tolist(), strict=True))
        theta, phi = latents[LIGHT_THETA], latents[LIGHT_PHI]
        towards_spot = [math.sin(theta) * math.cos(phi), math.sin(theta) * math.sin(phi), math.cos(theta)]
        plain_floor = np.array(colorsys.hsv_to_rgb(latents[FLOOR_HUE] % 1, 0.6, 0.6))
        return cls(
            object_to_world=poses.pose_matrix(latents) if pose is None else pose,
            floor_albedo=plain_floor if background is None else background.mean,
            spot_position=SPOT_DISTANCE * np.array(towards_spot),
            spot_colour=np.array(colorsys.hsv_to_rgb(latents[LIGHT_HUE] % 1, 1.0, 0.8)),
            camera=Camera.of(further) if further else DEFAULT_CAMERA,
            occlusion_side=occlusion_side,
            background=background,
            **{name: further.get(name, FACTORS[name].default) for name in ("scale", "object_hue", "occlusion")},
        )

    @cached_property
    def mesh_to_world(self) -> Array:
        """4 x 4, with the scale: world = R (scale p + t)."""
        return self.object_to_world * [self.scale, self.scale, self.scale, 1]

    @property
    def object_to_camera(self) -> Array:
        """4 x 4, BOP's model-to-camera pose: it acts on the mesh after `scale`."""
        return self.camera.world_to_camera @ self.object_to_world

    @property
    def hue_matrix(self) -> Array | None:
        """A base colour c becomes this times c, clipped to 0 .. 1. A third of a turn takes red to green.

        None leaves the colours as they are.
        """
        if not (angle := 2 * math.pi * (self.object_hue % 1)):
            return None
        return math.cos(angle) * np.eye(3) + (1 - math.cos(angle)) / 3 + math.sin(angle) * _CROSS_WITH_GREY


_CROSS_WITH_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def farthest_floor(camera: Camera) -> float:
    """The depth at which the top of the frame meets the floor, or one that stands for the horizon."""
    descent = TAN_HALF_FIELD_OF_VIEW * camera.axes[1, 2] - camera.axes[2, 2]
    height = camera.position[2] - FLOOR_HEIGHT
    return float(height / max(descent, height / _HORIZON))


def filter_weight(offset: Array) -> Array:
    """The pixel filter, not normalised, at `offset` pixels from a pixel's centre."""
    z = np.pi * offset / FILTER_RADIUS
    window = 0.35875 + 0.48829 * np.cos(z) + 0.14128 * np.cos(2 * z) + 0.01168 * np.cos(3 * z)
    return np.where(np.abs(offset) < FILTER_RADIUS, window, 0.0)


@cache
def _summed_filter() -> tuple[Array, Array]:
    offsets = np.linspace(-FILTER_RADIUS, FILTER_RADIUS, 97)
    summed = np.cumsum([0, *filter_weight((offsets[1:] + offsets[:-1]) / 2)])
    return offsets, summed / summed[-1]


def share_beyond_edge(inset: Array) -> Array:
    """The share of a filtered pixel that lies beyond a straight edge, when its centre is `inset` pixels beyond it."""
    return np.interp(inset, *_summed_filter())


@cache
def _filmic_curve() -> Array:
    lines = (files("iebench.render") / "filmic_grey.csv").read_text().splitlines()
    return np.loadtxt(lines, delimiter=",", skiprows=1).T


def display_levels(radiance: NDArray[np.floating]) -> Array:
    """Blender's Filmic view transform, channel by channel, from 0 to 255: before the dither and the rounding."""
    linear, display = _filmic_curve()
    return 255 * np.interp(radiance, linear, display)


def radiance_of(levels: NDArray[np.floating]) -> Array:
    """The inverse of `display_levels`."""
    linear, display = _filmic_curve()
    return np.interp(levels / 255, display, linear)
