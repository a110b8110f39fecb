"""Where each pass puts the pixel's sample and the lights, and the matrices of its cameras."""

import math
import random
from typing import NamedTuple

import numpy as np

from iebench.benchmark.camera import NEAR, TAN_HALF_FIELD_OF_VIEW, Camera
from iebench.render import scene
from iebench.render.scene import Array

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Pass(NamedTuple):
    """The sample positions of one pass: in the pixel, on the sun, on the spot and on the sphere of ambient light."""

    pixel_offset: Array
    towards_sun: Array
    on_spot: Array
    """A point of the unit disc."""
    towards_ambient: Array
    """Upwards it meets the sky, and downwards the floor."""
    number: int


def plan_passes(count: int) -> list[Pass]:
    """Each quantity is spread evenly over the passes, in an order of its own."""
    draw = random.Random(0).random

    def lattice() -> tuple[Array, Array]:
        order = np.argsort([draw() for _ in range(count)])
        return (order + 0.5) / count, (order * _GOLDEN_RATIO + 0.5) % 1

    def circle(radius: Array, turn: Array) -> Array:
        return radius[:, None] * np.stack([np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)], axis=1)

    edges, cumulative = scene.summed_filter(513)
    offsets = np.interp(np.stack(lattice(), axis=1), cumulative, edges)
    area, turn = lattice()
    sun = np.column_stack([circle(np.sqrt(area) * math.tan(scene.SUN_ANGLE / 2), turn), np.ones(count)])
    area, turn = lattice()
    spot = circle(np.sqrt(area), turn)
    area, turn = lattice()
    ambient = np.column_stack([circle(2 * np.sqrt(area * (1 - area)), turn), 2 * area - 1])
    sun /= np.linalg.norm(sun, axis=1, keepdims=True)
    return list(map(Pass, offsets - offsets.mean(axis=0), sun, spot - spot.mean(axis=0), ambient, range(count)))


def frame(back: Array) -> Array:
    """Three rows at right angles, the last of which is along `back`."""
    back = back / np.linalg.norm(back)
    right = np.array([back[2], 0, -back[0]] if abs(back[1]) < 0.9 else [back[1], -back[0], 0])
    right /= np.linalg.norm(right)
    return np.stack([right, back[[1, 2, 0]] * right[[2, 0, 1]] - back[[2, 0, 1]] * right[[1, 2, 0]], back])


def floor_matrix(camera: Camera) -> Array:
    """Scale the quad to a floor that just fills the frame. A larger floor would lose precision."""
    depth, top = scene.farthest_floor(camera), camera.axes[2] - TAN_HALF_FIELD_OF_VIEW * camera.axes[1]
    reach = math.hypot(*(camera.position + depth * top)[:2], TAN_HALF_FIELD_OF_VIEW * depth)
    half_width = max(8, 1.5 * reach, 3 * (camera.distance - 1))
    return np.array([[half_width, 0, 0, 0], [0, half_width, 0, 0], [0, 0, 1, camera.floor_height], [0, 0, 0, 1]])


def camera_matrix(camera: Camera, shift: Array) -> Array:
    """From the world to clip space, moved by `shift` there."""
    lens = _perspective(TAN_HALF_FIELD_OF_VIEW, NEAR, max(20.0, 2 * scene.farthest_floor(camera)))
    matrix = lens @ _view(camera.axes * [[1], [-1], [-1]], camera.position)
    matrix[:2] += shift[:, None] * matrix[3]
    return matrix


def distant_light_matrix(direction: Array, centre: Array, radius: float) -> Array:
    """From the world to a shadow map that just holds the object's bounding sphere."""
    return np.diag([1 / radius, 1 / radius, -1 / radius, 1]) @ _view(frame(direction), centre)


def point_light_matrix(position: Array, centre: Array, radius: float) -> Array:
    distance = max(float(np.linalg.norm(position - centre)), 1e-3)
    radius = min(radius, 0.95 * distance)
    projection = _perspective(radius / math.sqrt(distance**2 - radius**2), distance - radius, distance + radius)
    return projection @ _view(frame(position - centre), position)


def _view(axes: Array, eye: Array) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = axes, -axes @ eye
    return matrix


def _perspective(tan_half_angle: float, near: float, far: float) -> Array:
    matrix = np.diag([1 / tan_half_angle, 1 / tan_half_angle, (near + far) / (near - far), 0])
    matrix[2, 3], matrix[3, 2] = 2 * near * far / (near - far), -1
    return matrix
