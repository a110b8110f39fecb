"""The scene's geometry in closed form, from the manual's words and with none of iebench's code."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation


class Setting(NamedTuple):
    """The camera, and the object's pose in the world."""

    eye: np.ndarray
    axes: np.ndarray
    rotation: np.ndarray
    centre: np.ndarray
    scale: float

    @classmethod
    def of(cls, factors):
        azimuth, elevation = factors.get("camera_azimuth", 0), factors.get("camera_elevation", np.pi / 4)
        orbit = Rotation.from_euler("xz", [elevation, azimuth])
        right, down, forward = orbit.apply([[-1, 0, 0], [0, 0, -1], [0, -1, 0]])
        rotation = Rotation.from_euler("xyz", [factors.get(f"rot_{axis}", 0) for axis in "xyz"]).as_matrix()
        centre = rotation @ [factors.get(f"trans_{axis}", 0) for axis in "xyz"]
        eye = -factors.get("camera_distance", 2.5) * forward
        return cls(eye, np.array([right, down, forward]), rotation, centre, factors.get("scale", 1))

    def rays(self, size, margin=0):
        """(H, W, 3) in the world, each one unit deep, for the frame and `margin` pixels around it."""
        steps = 0.72 * (np.arange(-margin, size + margin) + 0.5 - size / 2) / size
        return np.stack(np.broadcast_arrays(steps, steps[:, None], 1.0), axis=-1) @ self.axes

    def to_world(self, points):
        return self.scale * points @ self.rotation.T + self.centre

    def to_mesh(self, points):
        return (points - self.centre) @ self.rotation / self.scale

    def pixels(self, points, size):
        """x and y of points of the world, in a frame of (height, width)."""
        seen = (points - self.eye) @ self.axes.T
        return max(size) / 0.72 * seen[..., :2] / seen[..., 2:] + (np.array(size[::-1]) - 1) / 2

    def floor(self, rays):
        with np.errstate(divide="ignore"):
            return np.where(rays[..., 2] < 0, (-1 - self.eye[2]) / rays[..., 2], np.inf)

    def box(self, half, rays, near=0.1):
        """The depth of a box's nearest wall beyond `near`, and its normal in the camera's frame, facing the camera."""
        origin, along = self.to_mesh(self.eye), rays @ self.rotation / self.scale
        with np.errstate(divide="ignore"):
            walls = np.sort([(-half - origin) / along, (half - origin) / along], axis=0)
        enter, leave = walls[0].max(-1), walls[1].min(-1)
        axis = np.where(enter > near, walls[0].argmax(-1), walls[1].argmin(-1))
        depth = np.where((enter < leave) & (leave > near), np.where(enter > near, enter, leave), np.inf)
        return depth, -np.sign(along) * np.eye(3)[axis] @ self.rotation.T @ self.axes.T
