"""Factors that come from a user's table. Whatever their names, they mean only what the table's owner said.

Such a dataset stores its own columns as its latents, and none of the ten. Poses are computed by position, so changes
and tasks never get that array as it is stored, but `scene_values` of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from iebench.benchmark.latents import LATENT_NAMES, ROTATION
from iebench.benchmark.poses import Array

ColumnKind = Literal["number", "angle", "category", "qx", "qy", "qz", "qw"]
QUATERNION: tuple[ColumnKind, ...] = ("qx", "qy", "qz", "qw")


@dataclass(frozen=True)
class Column:
    """An angle is stored in radians, and a category as its place in `levels`."""

    name: str
    kind: ColumnKind = "number"
    levels: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Its name among `scene_names`, which no rendered factor can have."""
        return f"table:{self.name}"


Columns = tuple[Column, ...] | None
"""None for a dataset that does not come from a table."""


def own_factors(columns: Columns) -> dict[str, Column]:
    """By name, without the parts of a quaternion."""
    return {column.name: column for column in columns or () if column.kind not in QUATERNION}


def has_rotation(columns: Columns) -> bool:
    return columns is None or set(QUATERNION) <= {column.kind for column in columns}


def scene_names(stored: Sequence[str], columns: Columns) -> list[str]:
    return list(stored) if columns is None else [*LATENT_NAMES, *(column.key for column in columns)]


def scene_values(stored: Array, columns: Columns) -> Array:
    """The ten, and then the rest. For a table the ten are 0, but for the rotation of its quaternion."""
    if columns is None:
        return stored
    ten = np.zeros((*stored.shape[:-1], len(LATENT_NAMES)))
    if has_rotation(columns):
        kinds = [column.kind for column in columns]
        ten[..., ROTATION] = _euler_angles(*(stored[..., kinds.index(part)] for part in QUATERNION))
    return np.concatenate([ten, stored], axis=-1)


def _euler_angles(x: Array, y: Array, z: Array, w: Array) -> Array:
    """By half sums and differences, which stay exact where two of the axes line up."""
    half_sum, half_difference = np.arctan2(x + z, w - y), np.arctan2(x - z, w + y)
    pitch = 2 * np.arctan2(np.hypot(x - z, w + y), np.hypot(x + z, w - y)) - np.pi / 2
    angles = np.stack([half_sum + half_difference, pitch, half_sum - half_difference], axis=-1)
    return (angles + np.pi) % (2 * np.pi) - np.pi
