"""The camera as the rasteriser needs it, and the pattern of samples in a pixel."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.camera import TAN_HALF_FIELD_OF_VIEW
from iebench.benchmark.camera import Camera as SceneCamera
from iebench.render import scene
from iebench.render.engines.fast.lanes import LANES, Floats
from iebench.render.engines.fast.memory import FloatArray
from iebench.render.engines.fast.vectors import Triple, plus_scaled, row3, triple
from iebench.render.jit import kernel_part

Array = NDArray[np.float64]

SAMPLE_X = 3 * np.arange(LANES) % LANES / LANES
SAMPLE_Y = np.arange(LANES) / LANES
"""A lattice in which no two samples of a pixel share a row or a column. One lies at the centre, so a straight edge
covers over half of a filtered pixel exactly when it covers that centre."""


class Window(NamedTuple):
    """A rectangle of pixels. It may reach one pixel outside the image, from where the filter still gathers."""

    left: int
    top: int
    width: int
    height: int


class Camera(NamedTuple):
    """In the mesh's frame, for one window: x counts its pixels, y its rows of samples, and z is one over depth."""

    projection: FloatArray
    eye: Triple
    rays: FloatArray
    """Rows: the change of a ray with x, with y, and the ray at (0, 0). Each goes one unit of depth."""
    floor_z: tuple[float, float]
    """The floor's z at y = 0, and its change with y."""
    sample_x: FloatArray
    sample_spacing: float
    """The distance between samples at unit depth."""


@lru_cache(maxsize=4)
def world_rays(size: int, camera: SceneCamera) -> FloatArray:
    """Rows: the change of a ray with each pixel rightwards, and downwards, and the ray at the top left corner."""
    (right, down), forward = TAN_HALF_FIELD_OF_VIEW * camera.axes[:2], camera.axes[2]
    return np.array([2 * right / size, 2 * down / size, forward - right - down], np.float32)


def projection_for(size: int, window: Window, view: scene.View) -> FloatArray:
    focal = size / (2 * TAN_HALF_FIELD_OF_VIEW)
    x, y = size / 2 - window.left, LANES * (size / 2 - window.top)
    lens = np.array([[focal, 0, x, 0], [0, LANES * focal, y, 0], [0, 0, 0, 1], [0, 0, 1, 0]])
    return (lens @ view.camera.world_to_camera @ view.mesh_to_world).astype(np.float32)


def camera_for(size: int, window: Window, view: scene.View) -> Camera:
    to_pixels = np.array([[1, 0, 0], [0, 1 / LANES, 0], [window.left, window.top, 1]])
    rays, to_object = to_pixels @ world_rays(size, view.camera), view.object_to_world[:3, :3] / view.scale
    _, z_per_y, z = (rays[:, 2] / (scene.FLOOR_HEIGHT - view.camera.position[2])).tolist()
    return Camera(
        projection_for(size, window, view),
        triple((view.camera.position - view.object_to_world[:3, 3]) @ to_object),
        (rays @ to_object).astype(np.float32),
        (z, z_per_y),
        SAMPLE_X.astype(np.float32),
        2 * TAN_HALF_FIELD_OF_VIEW / size / math.sqrt(LANES),
    )


@kernel_part
def ray_through(camera: Camera, x: Floats, y: Floats) -> Triple:
    return plus_scaled(plus_scaled(row3(camera.rays, 2), row3(camera.rays, 0), x), row3(camera.rays, 1), y)
