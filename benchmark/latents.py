"""The factors that decide a view, their ranges, and how they are drawn.

Latents are float64 arrays whose last axis follows `LATENT_NAMES`, and then any further factors that a dataset's
manifest names. Angles are radians.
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

Range = tuple[float, float]


@dataclass(frozen=True)
class Factor:
    """One number that a view depends on. Sampling, tables, stored fields, histograms and probes follow from this."""

    name: str
    group: str
    limits: Range
    """Wide enough for any study, and narrow enough to catch degrees and percentages."""
    published: Range | None = None
    """Its range in 3DIEBench-T. A factor without one stays at `default` until it is asked for."""
    default: float = 0.0
    is_angle: bool = False
    is_category: bool = False
    """Its values are whole numbers that name things, and have no order."""


NO_BACKGROUND = -1
_TWO_TURNS, _UNIT = (-4 * math.pi, 4 * math.pi), (0.0, 1.0)

FACTORS = {
    factor.name: factor
    for factor in [
        *(Factor(f"rot_{axis}", "rotation", _TWO_TURNS, (-math.pi / 2, math.pi / 2), is_angle=True) for axis in "xyz"),
        Factor("floor_hue", "colour", _UNIT, _UNIT),
        Factor("light_theta", "light", (-1.6, 1.6), (0.0, math.pi / 4), is_angle=True),
        Factor("light_phi", "light", _TWO_TURNS, (0.0, 2 * math.pi), is_angle=True),
        Factor("light_hue", "colour", _UNIT, _UNIT),
        *(Factor(f"trans_{axis}", "translation", (-10.0, 10.0), (-0.5, 0.5)) for axis in "xyz"),
        Factor("scale", "scale", (0.1, 3.0), default=1.0),
        Factor("camera_azimuth", "camera", (-math.inf, math.inf), is_angle=True),
        Factor("camera_elevation", "camera", (0.0, math.pi / 2), default=math.pi / 4, is_angle=True),
        Factor("camera_distance", "camera", (1.0, 10.0), default=2.5),
        Factor("object_hue", "material", _UNIT),
        Factor("occlusion", "occlusion", (0.0, 0.95)),
        Factor("background", "background", (NO_BACKGROUND, 1_000_000), default=NO_BACKGROUND, is_category=True),
    ]
}
_PUBLISHED = {name: factor.published for name, factor in FACTORS.items() if factor.published}
LATENT_NAMES = tuple(_PUBLISHED)
"""The ten that every dataset stores, in the published order."""


def group(name: str) -> tuple[str, ...]:
    return tuple(factor.name for factor in FACTORS.values() if factor.group == name)


def further_factors() -> list[str]:
    """Those that a dataset stores only where they depart from their default."""
    return [name for name in FACTORS if name not in LATENT_NAMES]


def _columns(name: str) -> slice:
    first, second, *_ = places = [LATENT_NAMES.index(factor) for factor in group(name)]
    return slice(first, places[-1] + 1, second - first)


ROTATION, COLOUR, TRANSLATION = map(_columns, ["rotation", "colour", "translation"])
FLOOR_HUE, LIGHT_THETA, LIGHT_PHI, LIGHT_HUE = map(
    LATENT_NAMES.index, ["floor_hue", "light_theta", "light_phi", "light_hue"]
)
PRESETS = {"3diebench-t": _PUBLISHED, "3diebench": _PUBLISHED | dict.fromkeys(group("translation"), (0.0, 0.0))}
"""The range of each of the ten latents, in 3DIEBench-T and in 3DIEBench, which has no translation."""


def check_latent(name: str, value: float) -> None:
    low, high = FACTORS[choose("latent", name, FACTORS)].limits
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

    Example:
        >>> LatentSampler(ranges={"rot_z": (0, 1)}).sample("chair", "a.obj", views=4).shape
        (4, 10)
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
                raise InputError(
                    f"The range of {name} runs backwards, from {low:g} to {high:g}. Give its low end first."
                )
        if self.sweep is not None:
            low, high = bounds.get(choose("latent", self.sweep, FACTORS)) or [FACTORS[self.sweep].default] * 2
            if low == high:
                raise InputError(f"{self.sweep} cannot be swept: it is fixed at {low:g}. Give it a range.")

    def bounds(self) -> dict[str, Range]:
        """The range of each latent that is stored: the ten, then any further factor that departs from its default."""
        asked = {**self.ranges, **{name: (value, value) for name, value in self.fixed.items()}}
        for name in asked:
            choose("latent", name, FACTORS)
        kept = [
            name for name, factor in FACTORS.items() if name in asked and tuple(asked[name]) != (factor.default,) * 2
        ]
        ten = {name: asked.get(name, usual) for name, usual in PRESETS[self.preset].items()}
        return ten | {name: asked[name] for name in kept}

    def sample(self, synset: str, model: str, views: int) -> NDArray[np.float64]:
        """One object's latents, of shape (views, latents), in the order of `bounds`."""
        bounds, digests = self.bounds(), []
        for view in range(views) if self.sweep is None else [0] * views:
            key = int(self.seed), synset, model, view
            # Each further factor has a stream of its own, so that asking for one leaves the others' draws alone.
            digests.append(seeded_digest(8 * len(LATENT_NAMES), "latents", *key))
            digests += [seeded_digest(8, name, *key) for name in list(bounds)[len(LATENT_NAMES) :]]
        uniform = (np.frombuffer(b"".join(digests), "<u8").reshape(views, len(bounds)) >> np.uint64(11)) * 2.0**-53
        if self.sweep is not None:
            uniform[:, list(bounds).index(self.sweep)] = np.linspace(0, 1, views)
        low, high = np.array(list(bounds.values()), dtype=np.float64).T
        return np.minimum(low + uniform * (high - low), high)
