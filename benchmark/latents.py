"""The ten factors that decide a view, their ranges, and how they are drawn.

Latents are float64 arrays whose last axis follows `LATENT_NAMES`. Angles are radians.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.errors import InputError, choose

__all__ = ["LATENT_NAMES", "PRESETS", "LatentSampler"]

LATENT_NAMES = (
    *("rot_x", "rot_y", "rot_z"),
    *("floor_hue", "light_theta", "light_phi", "light_hue"),
    *("trans_x", "trans_y", "trans_z"),
)
ROTATION = slice(0, 3)
FLOOR_HUE, LIGHT_THETA, LIGHT_PHI, LIGHT_HUE = 3, 4, 5, 6
COLOUR = slice(FLOOR_HUE, LIGHT_HUE + 1, LIGHT_HUE - FLOOR_HUE)
"""The two hues."""
TRANSLATION = slice(7, 10)

Range = tuple[float, float]


def _ranges(rotation: Range, hue: Range, theta: Range, phi: Range, translation: Range) -> dict[str, Range]:
    return dict(zip(LATENT_NAMES, [*[rotation] * 3, hue, theta, phi, hue, *[translation] * 3], strict=True))


PRESETS = {
    name: _ranges((-math.pi / 2, math.pi / 2), (0.0, 1.0), (0.0, math.pi / 4), (0.0, 2 * math.pi), translation)
    for name, translation in [("3diebench-t", (-0.5, 0.5)), ("3diebench", (0.0, 0.0))]
}

# Wide enough for any study, narrow enough to catch degrees and percentages.
_TWO_TURNS = (-4 * math.pi, 4 * math.pi)
LIMITS = _ranges(_TWO_TURNS, (0.0, 1.0), (-1.6, 1.6), _TWO_TURNS, (-10.0, 10.0))


def check_latent(name: str, value: float) -> None:
    low, high = LIMITS[choose("latent", name, LATENT_NAMES)]
    if not low <= value <= high:
        raise InputError(
            f"{name} is {value:g}, outside {low:.4g} to {high:.4g}. "
            "Give angles in radians, hues from 0 to 1 and translations in object sizes."
        )


def as_latents(values: Any) -> NDArray[np.float64]:
    """One view's latents, checked, from ten numbers, 3DIEBench's seven, or a mapping by name (the rest are 0)."""
    if isinstance(values, Mapping):
        for name in values:
            choose("latent", name, LATENT_NAMES)
        values = [values.get(name, 0.0) for name in LATENT_NAMES]
    latents = np.asarray(values, dtype=np.float64)
    if latents.shape not in [(7,), (10,)]:
        raise InputError(f"A view has 10 latents, or 7 without translation; got an array of shape {latents.shape}.")
    for name, value in zip(LATENT_NAMES, latents.tolist(), strict=False):
        check_latent(name, value)
    return np.concatenate([latents, np.zeros(10 - len(latents))])


def seeded_digest(length: int, *parts: str | int) -> bytes:
    """Random bytes that depend on `parts` alone, whatever the machine or NumPy's version."""
    return hashlib.shake_256(json.dumps(parts).encode()).digest(length)


@dataclass(frozen=True)
class LatentSampler:
    """Draws latents that depend only on (seed, synset, model, view).

    `ranges` and `fixed` replace the preset's range of single factors and leave the others' draws alone.
    `sweep` steps one factor evenly from end to end of its range, and holds the rest at view 0's values.
    """

    preset: str = "3diebench-t"
    seed: int = 0
    ranges: Mapping[str, Range] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)
    sweep: str | None = None

    def __post_init__(self) -> None:
        choose("preset", self.preset, PRESETS)
        if both := sorted(set(self.ranges) & set(self.fixed)):
            raise InputError(f"{both[0]} has both a range and a fixed value. Give one of them.")
        bounds = self.bounds()
        for name, (low, high) in bounds.items():
            check_latent(name, low)
            check_latent(name, high)
            if low > high:
                raise InputError(f"The range of {name} runs backwards, from {low:g} to {high:g}. Give LOW:HIGH.")
        if self.sweep is not None:
            low, high = bounds[choose("latent", self.sweep, LATENT_NAMES)]
            if low == high:
                raise InputError(f"{self.sweep} cannot be swept: it is fixed at {low:g}. Give it a range.")

    def bounds(self) -> dict[str, Range]:
        """Every factor's range, in the order of `LATENT_NAMES`."""
        return {**PRESETS[self.preset], **self.ranges, **{name: (value, value) for name, value in self.fixed.items()}}

    def sample(self, synset: str, model: str, views: int) -> NDArray[np.float64]:
        """Latents of shape (views, 10) for one object."""
        drawn_views = range(views) if self.sweep is None else [0] * views
        digests = b"".join(seeded_digest(80, "latents", int(self.seed), synset, model, view) for view in drawn_views)
        uniform = (np.frombuffer(digests, "<u8").reshape(views, 10) >> np.uint64(11)) * 2.0**-53
        if self.sweep is not None:
            uniform[:, LATENT_NAMES.index(self.sweep)] = np.linspace(0, 1, views)
        low, high = np.array(list(self.bounds().values()), dtype=np.float64).T
        return np.minimum(low + uniform * (high - low), high)
