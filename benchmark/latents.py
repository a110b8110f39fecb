"""The factors that decide a view, their ranges, and how they are drawn.

Latents are float64 arrays whose last axis follows `LATENT_NAMES`, and then any further factors that a dataset's
manifest names. Angles are radians.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark import distributions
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
    whole: Range | None = None
    """What a sweep without a range covers, if that is not its limits."""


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
        Factor("camera_azimuth", "camera", (-1e6, 1e6), is_angle=True, whole=(0.0, 2 * math.pi)),
        Factor("camera_elevation", "camera", (0.0, math.pi / 2), default=math.pi / 4, is_angle=True),
        Factor("camera_distance", "camera", (1.0, 10.0), default=2.5),
        Factor("object_hue", "material", _UNIT),
        Factor("occlusion", "occlusion", (0.0, 0.95)),
        Factor("background", "background", (NO_BACKGROUND, 1_000_000), default=NO_BACKGROUND, is_category=True),
    ]
}
_PUBLISHED = {name: factor.published for name, factor in FACTORS.items() if factor.published}
LATENT_NAMES = tuple(_PUBLISHED)
"""The ten published latents, which every rendered dataset stores, in the published order."""
MOVED = ("object_x", "object_y", "object_turn")
"""The last latents of scenes in which one object moves: its centre in the world, and its turn about +Z."""


def group(name: str) -> tuple[str, ...]:
    return tuple(factor.name for factor in FACTORS.values() if factor.group == name)


def further_factors() -> list[str]:
    """Those that a dataset stores only where they depart from their default."""
    return [name for name in FACTORS if name not in LATENT_NAMES]


def _columns(name: str) -> slice:
    first, second, *_ = places = [LATENT_NAMES.index(factor) for factor in group(name)]
    return slice(first, places[-1] + 1, second - first)


ROTATION, COLOUR, TRANSLATION = map(_columns, ["rotation", "colour", "translation"])
FLOOR_HUE, LIGHT_PHI = map(LATENT_NAMES.index, ["floor_hue", "light_phi"])
PRESETS = {"3diebench-t": _PUBLISHED, "3diebench": _PUBLISHED | dict.fromkeys(group("translation"), (0.0, 0.0))}
"""The range of each of the ten latents, in 3DIEBench-T and in 3DIEBench, which has no translation."""
ROTATIONS = ("euler", "uniform", "unseen")


def check_latent(name: str, value: float) -> None:
    factor = FACTORS[choose("latent", name, FACTORS)]
    low, high = factor.limits
    # `load` gives float32, in which pi / 2 rounds up.
    if not (low <= value <= high or value == float(np.float32(high))):
        units = "Give angles in radians, hues from 0 to 1 and translations in object sizes."
        remedy = units if factor.published or factor.is_angle else "Give a value within those limits."
        raise InputError(f"{name} is {value:g}, outside {low:.4g} to {high:.4g}. {remedy}")
    if factor.is_category and value != int(value):
        raise InputError(f"{name} is {value:g}, but it is a category. Give a whole number.")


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


def named_latents(values: Any, names: Sequence[str] | None = None) -> dict[str, float]:
    """The same by name, with any further factors after the ten published ones. `names` are those of a longer array."""
    if names is not None:
        if isinstance(values, Mapping) or np.shape(values) != (len(set(names)),):
            raise InputError(f"`names=` has {len(set(names))} different names. Give an array of as many latents.")
        values = dict(zip(names, np.asarray(values).tolist(), strict=True))
    further = {}
    if isinstance(values, Mapping):
        further = {name: float(value) for name, value in values.items() if name not in LATENT_NAMES}
        values = {name: value for name, value in values.items() if name in LATENT_NAMES}
    for name, value in further.items():
        check_latent(name, value)
    return dict(zip(LATENT_NAMES, as_latents(values).tolist(), strict=True)) | further


def seeded_digest(length: int, *parts: str | int) -> bytes:
    """Random bytes that depend on `parts` alone, whatever the machine or NumPy's version."""
    return hashlib.shake_256(json.dumps(parts).encode()).digest(length)


def seed_for(*purpose: str | int) -> int:
    return int.from_bytes(seeded_digest(7, *purpose), "little")


def _uniform(digests: Iterable[bytes]) -> NDArray[np.float64]:
    return (np.frombuffer(b"".join(digests), "<u8") >> np.uint64(11)) * 2.0**-53


@dataclass(frozen=True)
class LatentSampler:
    """A sampler of latents that depend only on (seed, synset, model, view).

    `ranges` and `fixed` replace the preset's range of single factors and leave the others' draws alone.
    `sweep` steps one factor evenly from end to end of its range, and holds the rest at view 0's values.
    `rotations` is `euler` (each angle in its range), `uniform` (over all rotations) or `unseen` (over those outside
    the published range). `trajectory` makes an object's views a smooth path, and `speed` multiplies its pace.

    Example:
        >>> LatentSampler(ranges={"rot_z": (0, 1)}).sample("chair", "a.obj", views=4).shape
        (4, 10)
    """

    preset: str = "3diebench-t"
    seed: int = 0
    ranges: Mapping[str, Range] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)
    sweep: str | None = None
    rotations: str = "euler"
    trajectory: bool = False
    speed: float = 1.0

    def __post_init__(self) -> None:
        choose("preset", self.preset, PRESETS)
        if both := sorted(set(self.ranges) & set(self.fixed)):
            raise InputError(f"{both[0]} has both a range and a fixed value. Give one of them.")
        angles = sorted({*self.ranges, *self.fixed, self.sweep or ""} & set(group("rotation")))
        if choose("rotations", self.rotations, ROTATIONS) != "euler" and angles:
            raise InputError(
                f"`rotations={self.rotations!r}` draws all three angles, so {angles[0]} cannot be ranged, fixed or "
                "swept as well. Leave one of the two out."
            )
        if self.trajectory and self.sweep is not None:
            raise InputError("`trajectory=True` moves every factor, and `sweep=` only one. Give one of them.")
        if self.speed != 1 and not self.trajectory:
            raise InputError("`speed=` is that of a trajectory. Give `trajectory=True` too, or leave it out.")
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

    @property
    def names(self) -> tuple[str, ...]:
        """The columns of its latents."""
        return tuple(self.bounds())

    def bounds(self) -> dict[str, Range]:
        """The range of each stored latent: the published ones, then any factor that departs from its default."""
        asked = {**self.ranges, **{name: (value, value) for name, value in self.fixed.items()}}
        if self.sweep in further_factors():
            asked.setdefault(self.sweep, FACTORS[self.sweep].whole or FACTORS[self.sweep].limits)
        if self.rotations != "euler":
            asked |= zip(group("rotation"), distributions.ALL_ROTATIONS, strict=True)
        for name in asked:
            choose("latent", name, FACTORS)
        kept = [
            name for name, factor in FACTORS.items() if name in asked and tuple(asked[name]) != (factor.default,) * 2
        ]
        published = {name: asked.get(name, usual) for name, usual in PRESETS[self.preset].items()}
        return published | {name: asked[name] for name in kept}

    def sample(self, synset: str, model: str, views: int) -> NDArray[np.float64]:
        """One object's latents, of shape (views, latents), in the order of `bounds`."""
        return self.sample_views(synset, model, range(views))

    def sample_views(self, synset: str, model: str, numbers: Sequence[int]) -> NDArray[np.float64]:
        """The same for views with any numbers. A sweep or a trajectory takes one step for each."""
        bounds, key, views = self.bounds(), (int(self.seed), synset, model), len(numbers)
        drawn, further = [self._drawn_view(view) for view in numbers], list(bounds)[len(LATENT_NAMES) :]
        digests = []
        for view in drawn:
            # Each further factor has a stream of its own, so that asking for one leaves the others' draws alone.
            digests.append(seeded_digest(8 * len(LATENT_NAMES), "latents", *key, view))
            digests += [seeded_digest(8, name, *key, view) for name in further]
        uniform = _uniform(digests).reshape(views, len(bounds))
        is_category = np.array([FACTORS[name].is_category for name in bounds])
        if self.sweep is not None:
            uniform[:, list(bounds).index(self.sweep)] = np.linspace(0, 1, views)
        if self.trajectory:
            waves = _uniform(seeded_digest(8 * 3 * distributions.WAVES, "path", name, *key) for name in bounds)
            path = distributions.smooth_path(waves.reshape(len(bounds), 3, -1).transpose(1, 2, 0), views, self.speed)
            uniform = np.where(is_category, uniform, path)
        low, high = np.array(list(bounds.values()), dtype=np.float64).T
        latents = low + uniform * (high - low + is_category)
        latents = np.minimum(np.where(is_category, np.floor(latents), latents), high)
        if self.rotations == "uniform":
            latents[:, ROTATION] = distributions.uniform_rotations(uniform[:, ROTATION])
        if self.rotations == "unseen":
            quarters = _uniform(seeded_digest(8, "quarter", *key, view) for view in drawn)
            latents[:, ROTATION] = distributions.unseen_rotations(uniform[:, ROTATION], quarters)
        return latents

    def occlusion_side(self, synset: str, model: str, view: int) -> float:
        """From where the card comes in that view, as `Renderer.render` takes it."""
        digest = seeded_digest(8, "occlusion side", int(self.seed), synset, model, self._drawn_view(int(view)))
        return 2 * math.pi * float(_uniform([digest])[0])

    def _drawn_view(self, view: int) -> int:
        """Along a sweep or a trajectory, what does not move keeps view 0's draw."""
        return 0 if self.trajectory or self.sweep is not None else view


def ranges_to_give(bounds: Mapping[str, Range], rotations: str) -> dict[str, Range]:
    """A sampler's `bounds`, as the `ranges` of a new sampler. The angles take ranges only if `rotations` is euler."""
    return {name: ends for name, ends in bounds.items() if rotations == "euler" or name not in group("rotation")}
