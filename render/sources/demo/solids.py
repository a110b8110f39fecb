"""The solids that demo shapes are built from, with +Z up. Each comes with normals and UVs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iebench.benchmark.poses import Array
from iebench.render.formats.normals import face_normals, smooth_normals, unit

_CUBE_CORNERS = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])
_CUBE_SIDES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
_QUAD_TO_TRIANGLES = [[0, 1, 2], [0, 2, 3]]
_SMOOTH_BEND = np.cos(np.radians(40))


class Solid(NamedTuple):
    """A triangle mesh that is one part of a shape."""

    positions: Array
    faces: NDArray[np.int64]
    normals: Array
    uvs: Array

    def moved(self, offset: ArrayLike) -> "Solid":
        return self._replace(positions=self.positions + np.asarray(offset))

    def turned(self, axis: str, degrees: float) -> "Solid":
        """About an axis through the origin."""
        u, v = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis]
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        matrix = np.eye(3)
        matrix[[u, u, v, v], [u, v, u, v]] = cos, -sin, sin, cos
        return self._replace(positions=self.positions @ matrix.T, normals=self.normals @ matrix.T)

    def stretched(self, factors: Sequence[float]) -> "Solid":
        return self._replace(positions=self.positions * factors, normals=self.normals / factors)


def box(size: Sequence[float], centre: ArrayLike = (0, 0, 0), top: Sequence[float] = (1, 1), lean: float = 0) -> Solid:
    """The top side is scaled by `top` and shifted along Y by `lean`."""
    positions = _CUBE_CORNERS * size
    positions[1::2, :2] = positions[1::2, :2] * top + (0, lean)
    faces = _CUBE_SIDES[:, _QUAD_TO_TRIANGLES].reshape(-1, 3)
    normals = np.repeat(face_normals(positions[faces])[:, None], 3, axis=1)
    plane_axes = np.repeat([[1, 2], [0, 2], [0, 1]], 4, axis=0)
    uvs = np.take_along_axis(positions[faces], plane_axes[:, None], axis=2)
    return Solid(positions, faces, normals, uvs).moved(centre)


def lathe(profile: ArrayLike, centre: ArrayLike = (0, 0, 0), sides: int = 20) -> Solid:
    """The surface that (radius, height) points sweep about Z. Bends over 40 degrees stay sharp."""
    radius, height = np.asarray(profile, float).T
    angle = np.arange(sides) * 2 * np.pi / sides
    x, y = np.outer(radius, np.cos(angle)), np.outer(radius, np.sin(angle))
    rings = np.stack([x, y, np.outer(height, np.ones(sides))])
    return _skin(np.moveaxis(rings, 0, -1)).moved(centre)


def cylinder(radius: float, length: float, centre: ArrayLike = (0, 0, 0), axis: str = "z", taper: float = 1) -> Solid:
    part = lathe([(0, -length / 2), (radius, -length / 2), (radius * taper, length / 2), (0, length / 2)], sides=16)
    return {"x": part.turned("y", 90), "y": part.turned("x", -90), "z": part}[axis].moved(centre)


def ellipsoid(radii: Sequence[float], centre: ArrayLike = (0, 0, 0)) -> Solid:
    angle, largest = np.linspace(0, np.pi, 10), max(radii)
    ball = lathe(largest * np.stack([np.sin(angle).round(9), -np.cos(angle)], axis=1), sides=16)
    return ball.stretched([radius / largest for radius in radii]).moved(centre)


def tube(path: ArrayLike, radius: float, end_radius: float | None = None) -> Solid:
    """A closed pipe through the points of `path`, which must not run along X."""
    points = np.asarray(path, float)
    along = unit(np.gradient(points, axis=0))
    across = unit(np.cross(along, (1, 0, 0)))
    angle = np.arange(10)[:, None] * 2 * np.pi / 10
    circles = across[:, None] * np.cos(angle) + np.cross(along, across)[:, None] * np.sin(angle)
    radii = np.linspace(radius, end_radius or radius, len(points))[:, None, None]
    rings = points[:, None] + radii * circles
    caps = np.broadcast_to(points[[0, -1], None], (2, *rings.shape[1:]))
    return _skin(np.concatenate([caps[:1], rings, caps[1:]]))


def arc(centre: Sequence[float], radii: Sequence[float], start: float, stop: float) -> Array:
    """Points of an ellipse in the YZ plane, by degrees from +Y towards +Z."""
    angle = np.radians(np.linspace(start, stop, 10))
    return np.stack([0 * angle, radii[0] * np.cos(angle), radii[1] * np.sin(angle)], axis=1) + centre


def _skin(rings: Array) -> Solid:
    """Join (rings, sides, 3) points with triangles."""
    count, sides, _ = rings.shape
    ring, side = (grid.reshape(-1, 1) for grid in np.indices((count - 1, sides)))
    ring = (ring + [0, 0, 1, 1])[:, _QUAD_TO_TRIANGLES].reshape(-1, 3)
    side = (side + [0, 1, 1, 0])[:, _QUAD_TO_TRIANGLES].reshape(-1, 3)
    positions, faces = rings.reshape(-1, 3), ring * sides + side % sides
    steps = np.diff(rings[:, 0], axis=0)
    groups = np.cumsum([0, *(np.sum(unit(steps[1:]) * unit(steps[:-1]), axis=1) < _SMOOTH_BEND)])[ring[:, 0]]
    girth = sides * np.linalg.norm(rings[:, 1] - rings[:, 0], axis=1).max()
    travelled = np.cumsum([0, *np.linalg.norm(steps, axis=1)])
    uvs = np.stack([side / sides * girth, travelled[ring]], axis=-1)
    solid = face_normals(positions[faces]).any(axis=1)  # a ring of radius 0 leaves triangles without area
    return Solid(positions, faces[solid], smooth_normals(positions, faces[solid], groups[solid]), uvs[solid])
