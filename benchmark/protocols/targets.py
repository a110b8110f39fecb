"""What the transformation probes predict."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from iebench.benchmark import poses
from iebench.benchmark.latents import COLOUR
from iebench.benchmark.protocols.observations import Observations
from iebench.benchmark.protocols.scores import Array, Index


@dataclass(frozen=True)
class Target:
    """`factor` picks one view's share of the target. By default the target is the second view's minus the first's."""

    metric: str
    factor: Callable[[Array], Array]
    views: int = 2
    linear: bool = False
    quaternion: bool = False

    @property
    def is_difference(self) -> bool:
        return self.views == 2 and not self.quaternion

    def draw(self, data: Observations, objects: Index, random: np.random.Generator) -> Index:
        return data.draw_pairs(objects, random) if self.views == 2 else data.draw(objects, 1, random)

    def truth(self, data: Observations, rows: Index) -> Array:
        factors = np.asarray(data.factors[rows], dtype=np.float64)
        if self.quaternion and self.views == 2:
            return poses.relative_quaternion(factors[:, 0], factors[:, 1])
        return self.join(self.factor(factors))

    def join(self, shares: Array) -> Array:
        """From each view's share (N, views, d), true or estimated, to the target."""
        if self.views == 1:
            return shares[:, 0]
        first, second = shares[:, 0], shares[:, 1]
        if not self.quaternion:
            return second - first
        vector = first[:, 3:] * second[:, :3] - second[:, 3:] * first[:, :3] - np.cross(first[:, :3], second[:, :3])
        return np.hstack([vector, (first * second).sum(axis=1, keepdims=True)])


ROTATION = Target("rotation", poses.quaternion, quaternion=True)
ROTATION_ABSOLUTE = Target("rotation_absolute", poses.quaternion, views=1, quaternion=True)
TRANSLATION = Target("translation", poses.translation)
TRANSLATION_BASE = Target("translation_base", partial(poses.translation, frame="base"))
HUES = Target("colour", lambda latents: latents[..., COLOUR], linear=True)
AUGMENTATION = Target("augmentation", np.asarray)
POSITION = Target("position", np.asarray)
POSITION_LINEAR = Target("position_linear", np.asarray, linear=True)
