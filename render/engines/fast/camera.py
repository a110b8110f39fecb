"""The camera as the rasteriser needs it, and the pattern of samples in a pixel."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.render import scene
from iebench.render.engines.fast.lanes import LANES, Floats
from iebench.render.engines.fast.memory import FloatArray
from iebench.render.engines.fast.vectors import Triple, plus_scaled, row3, triple
from iebench.render.jit import kernel_part

Array = NDArray[np.float64]

SAMPLE_X = ((3 * np.arange(LANES) + 1) % LANES + 0.5) / LANES
SAMPLE_Y = (np.arange(LANES) + 0.5) / LANES
"""A lattice: no two samples of a pixel share a row or a column."""


class Window(NamedTuple):
    """A rectangle of pixels. It may reach one pixel outside the image, from where the filter still gathers."""

    left: int
    top: int
    width: int
    height: int


class Camera(NamedTuple):
    """In the object's frame, for one window: x counts its pixels, y its rows of samples, and z is one over depth."""

    projection: FloatArray
    eye: Triple
    rays: FloatArray
    """Rows: the change of a ray with x, with y, and the ray at (0, 0). Each goes one unit of depth."""
    floor_z: tuple[float, float]
    """The floor's z at y = 0, and its change with y."""
    sample_x: FloatArray
    sample_spacing: float
    """The distance between samples at unit depth."""


def world_rays(size: int) -> Array:
    """Rows: the change of a ray with each pixel rightwards, and downwards, and the ray at the top left corner."""
    right, down = scene.TAN_HALF_FIELD_OF_VIEW * scene.CAMERA_RIGHT, -scene.TAN_HALF_FIELD_OF_VIEW * scene.CAMERA_UP
    return np.array([2 * right / size, 2 * down / size, scene.CAMERA_FORWARD - right - down])


def camera_for(size: int, window: Window, world_to_object: Array) -> Camera:
    to_pixels = np.array([[1, 0, 0], [0, 1 / LANES, 0], [window.left, window.top + SAMPLE_Y[0], 1]])
    rays = to_pixels @ world_rays(size)
    floor_z = rays[:, 2] / (scene.FLOOR_HEIGHT - scene.CAMERA_POSITION[2])
    rays = rays @ world_to_object[:3, :3].T
    eye = world_to_object[:3, :3] @ scene.CAMERA_POSITION + world_to_object[:3, 3]
    projection = np.zeros((4, 4))
    projection[[0, 1, 3], :3] = np.linalg.inv(rays.T)
    projection[:, 3] = -projection[:, :3] @ eye
    projection[2, 3] = 1
    return Camera(
        projection.astype(np.float32),
        triple(eye),
        rays.astype(np.float32),
        (float(floor_z[2]), float(floor_z[1])),
        SAMPLE_X.astype(np.float32),
        2 * scene.TAN_HALF_FIELD_OF_VIEW / size / math.sqrt(LANES),
    )


@kernel_part
def ray_through(camera: Camera, x: Floats, y: Floats) -> Triple:
    return plus_scaled(plus_scaled(row3(camera.rays, 2), row3(camera.rays, 0), x), row3(camera.rays, 1), y)
