"""The scene that every engine draws: camera, floor, lights, pixel filter and tone curve.

The world is right-handed with +Z up. Angles are radians and colours scene-linear RGB.
"""

import colorsys
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark import poses
from iebench.benchmark.camera import TAN_HALF_FIELD_OF_VIEW, Camera
from iebench.benchmark.errors import InputError
from iebench.benchmark.latents import FACTORS, LATENT_NAMES
from iebench.benchmark.poses import Array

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
"""The radius of the pixel filter, a separable Blackman-Harris window, in pixels."""

CARD_RADIANCE = 0.18
"""The occluding card is an even middle grey."""


@dataclass(frozen=True, eq=False)
class Background:
    """A picture that gives the floor's albedo at each pixel of the frame.

    The light that the floor reflects onto the object has the picture's mean colour.
    """

    albedo: NDArray[np.float32]
    """(size, size, 3)."""

    @cached_property
    def mean(self) -> Array:
        return self.albedo.mean((0, 1), dtype=np.float64)

    @cached_property
    def filtered(self) -> NDArray[np.float32]:
        """The albedo after the pixel filter, for an engine that reads one value for each pixel."""
        side = np.float32(share_beyond_edge(np.array(-0.5)))
        picture = np.pad(self.albedo, ((1, 1), (1, 1), (0, 0)), mode="edge")
        picture = (1 - 2 * side) * picture[1:-1] + side * (picture[:-2] + picture[2:])
        return (1 - 2 * side) * picture[:, 1:-1] + side * (picture[:, :-2] + picture[:, 2:])


@dataclass(frozen=True, eq=False)
class View:
    """Everything that one picture depends on, except the mesh."""

    object_to_world: Array
    """4 x 4, a rotation and a translation: it acts on the mesh after `scale`."""
    floor_albedo: Array
    """The floor's colour. With a `background`, it is that picture's mean."""
    spot_position: Array
    spot_colour: Array
    camera: Camera
    scale: float
    object_hue: float
    occlusion: float
    occlusion_side: float
    """From where the card comes, as an angle in the image: 0 is the right, and pi/2 the bottom."""
    background: Background | None
    solid_mask: bool = False
    """Whether the mask counts holes as part of the object."""

    @classmethod
    def from_factors(
        cls,
        factors: Mapping[str, float],
        occlusion_side: float = 0.0,
        background: Background | None = None,
        pose: Array | None = None,
    ) -> "View":
        """The view that has these factors. A factor that is left out has its default.

        A factor that nothing here reads is refused: it would be stored as a label that the pictures do not show.
        `background` is the picture that the factor of that name chose. `pose` is the factors' pose matrix, for a
        caller that has computed many at once.
        """
        unread = dict(factors)

        def take(name: str) -> float:
            return float(unread.pop(name, FACTORS[name].default))

        placement = {f"{kind}_{axis}": take(f"{kind}_{axis}") for kind in ("rot", "trans") for axis in "xyz"}
        if pose is None:
            pose = poses.pose_matrix([placement.get(name, 0.0) for name in LATENT_NAMES])
        theta, phi = take("light_theta"), take("light_phi")
        towards_spot = [math.sin(theta) * math.cos(phi), math.sin(theta) * math.sin(phi), math.cos(theta)]
        plain_floor = np.array(colorsys.hsv_to_rgb(take("floor_hue") % 1, 0.6, 0.6))
        camera = Camera(take("camera_azimuth"), take("camera_elevation"), take("camera_distance"))
        take("background")
        view = cls(
            object_to_world=pose,
            floor_albedo=plain_floor if background is None else background.mean,
            spot_position=SPOT_DISTANCE * np.array(towards_spot),
            spot_colour=np.array(colorsys.hsv_to_rgb(take("light_hue") % 1, 1.0, 0.8)),
            camera=DEFAULT_CAMERA if camera == DEFAULT_CAMERA else camera,  # the default has its matrices cached
            scale=take("scale"),
            object_hue=take("object_hue"),
            occlusion=take("occlusion"),
            occlusion_side=occlusion_side,
            background=background,
        )
        if unread:
            raise InputError(f"The scene does not draw {', '.join(unread)}. Give it an effect in `View.from_factors`.")
        return view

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
        """The 3 x 3 rotation of base colours about grey, or None for no change.

        The rotated colour is clipped to 0 .. 1. An `object_hue` of 1/3 takes red to green.
        """
        if not (angle := 2 * math.pi * (self.object_hue % 1)):
            return None
        return math.cos(angle) * np.eye(3) + (1 - math.cos(angle)) / 3 + math.sin(angle) * _CROSS_WITH_GREY


_CROSS_WITH_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def farthest_floor(camera: Camera) -> float:
    """The depth at which the top of the frame meets the floor. It is capped when the horizon is in view."""
    descent = TAN_HALF_FIELD_OF_VIEW * camera.axes[1, 2] - camera.axes[2, 2]
    height = camera.position[2] - camera.floor_height
    return float(height / max(descent, height / _HORIZON))


def filter_weight(offset: Array) -> Array:
    """The pixel filter, not normalised, at `offset` pixels from a pixel's centre."""
    z = np.pi * offset / FILTER_RADIUS
    window = 0.35875 + 0.48829 * np.cos(z) + 0.14128 * np.cos(2 * z) + 0.01168 * np.cos(3 * z)
    return np.where(np.abs(offset) < FILTER_RADIUS, window, 0.0)


@cache
def summed_filter(points: int) -> tuple[Array, Array]:
    """Evenly spaced offsets across the pixel filter, and the share of its weight up to each."""
    offsets = np.linspace(-FILTER_RADIUS, FILTER_RADIUS, points)
    summed = np.cumsum([0, *filter_weight((offsets[1:] + offsets[:-1]) / 2)])
    return offsets, summed / summed[-1]


def share_beyond_edge(inset: Array) -> Array:
    """The share of a filtered pixel that lies beyond a straight edge, when its centre is `inset` pixels beyond it."""
    return np.interp(inset, *summed_filter(97))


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
