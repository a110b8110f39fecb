"""The options of scenes, and what follows from them before any mesh is read: the camera, and each scene's meshes."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from iebench.benchmark.errors import InputError
from iebench.benchmark.latents import (
    FACTORS,
    MOVED,
    ROTATION,
    LatentSampler,
    Range,
    check_latent,
    group,
    seed_for,
)
from iebench.benchmark.poses import Array
from iebench.benchmark.sources.plan import SourceObject

Move = Literal["none", "one"]

_SIZES = (0.5, 0.8)
_ORBIT = {"camera_azimuth": (-math.pi / 2, math.pi / 2), "camera_elevation": (math.pi / 6, math.pi / 3)}
_POSE = (*group("rotation"), *group("translation"))
_WIDEST = 1.6
"""The radius of the largest group. In a larger one, objects would be too small and hide each other too much."""
_LOWEST_CAMERA = 0.3
# The camera's distance, in radii of the group.
_FRAMING, _NEAREST = 3.0, 2.25


@dataclass(frozen=True)
class Layout:
    """How many objects a scene has, how large they are, and whether one of them moves."""

    fewest: int
    most: int
    move: Move = "none"
    scenes: int | None = None
    """By default, as many as there are meshes."""
    sizes: Range = _SIZES

    @classmethod
    def of(cls, counts: str | int | Sequence[int], move: Move, scenes: int | None, sampler: LatentSampler) -> "Layout":
        """From a user's arguments. The range of `scale` is that of each object's size."""
        ends = counts.split(":") if isinstance(counts, str) else [counts] if isinstance(counts, int) else counts
        whole = [int(end) for end in ends if str(end).strip().isdecimal() and len(str(end)) < 10]
        if not (len(whole) == len(ends) in (1, 2) and 1 <= whole[0] <= whole[-1]):
            raise InputError(
                f"`objects_per_scene=` is {counts!r}. Give a number from 1, or the fewest and most, as 3:6."
            )
        layout = cls(whole[0], whole[-1], move, scenes, _asked(sampler).get("scale", _SIZES))
        if layout.radius > _WIDEST:
            fitting = sum(replace(layout, most=most).radius <= _WIDEST for most in range(1, 256))
            raise InputError(
                f"{layout.most} objects of scale {layout.sizes[0]:g} to {layout.sizes[1]:g} do not fit in a scene, "
                f"which has room for {fitting}. Give fewer with `objects_per_scene=`, or a smaller range of scale."
            )
        if layout.most > 255:
            raise InputError("An instance map tells 255 objects apart. Give fewer with `objects_per_scene=`.")
        return layout

    @property
    def usual_size(self) -> float:
        """The root mean square of the sizes."""
        low, high = self.sizes
        return math.sqrt((low * low + low * high + high * high) / 3)

    @property
    def radius(self) -> float:
        """Of the disc on which the objects stand, unless they are so wide that it has to grow."""
        return self.usual_size * (0.25 + 0.45 * math.sqrt(self.most))

    def sampler(self, given: LatentSampler) -> LatentSampler:
        """The user's sampler, with the group at rest and with a camera that frames it."""
        asked = _asked(given)
        posed = [name for name in _POSE if asked.get(name, (0, 0)) != (0, 0) or name == given.sweep]
        if posed or given.rotations != "euler":
            what = posed[0] if posed else "`rotations=`"
            raise InputError(
                f"Objects in scenes stand upright at seeded places, so {what} does not apply. Leave it out."
            )
        if given.sweep == "scale" or (given.sweep and self.move == "one"):
            raise InputError(
                f"{given.sweep} cannot be swept in these scenes. Sweep the camera or light, without `move=`."
            )
        distance = max(round(_FRAMING * self.radius, 2), FACTORS["camera_distance"].limits[0])
        usual = {"camera_distance": (distance, distance), **(_ORBIT if self.move == "none" else {})}
        if given.sweep == "camera_azimuth":
            del usual["camera_azimuth"]  # it then covers a full turn, as it does around one object
        ranges = usual | asked | dict.fromkeys(_POSE, (0.0, 0.0))
        ranges.pop("scale", None)
        for name, least in [("camera_distance", _NEAREST * self.radius), ("camera_elevation", _LOWEST_CAMERA)]:
            if name in ranges and ranges[name][0] < least:
                check_latent(name, ranges[name][0])
                raise InputError(
                    f"At a {name} of {ranges[name][0]:g} not every object is seen. Give {least:.2f} or more."
                )
        kind = MovingSampler if self.move == "one" else LatentSampler
        return kind(**{**vars(given), "ranges": ranges, "fixed": {}})

    def describe(self, sampler: LatentSampler) -> dict[str, Any]:
        """For the specification. Its ranges name all that has another default in scenes."""
        camera = {name: (FACTORS[name].default,) * 2 for name in group("camera")}
        return {
            "objects_per_scene": [self.fewest, self.most],
            "move": self.move,
            **({"scenes": self.scenes} if self.scenes else {}),
            "ranges": sampler.bounds() | camera | sampler.bounds() | {"scale": self.sizes},
        }

    def plan_scenes(self, meshes: Sequence[SourceObject], views: int, seed: int) -> list[SourceObject]:
        """Each split gets its share of the scenes, and fills them from its own meshes."""
        pools: dict[str, list[SourceObject]] = {}
        for mesh in sorted(meshes, key=lambda each: each.split):
            pools.setdefault(mesh.split, []).append(mesh)
        if (total := self.scenes or len(meshes)) < len(pools):
            raise InputError(f"`scenes={total}` is too few for the splits {', '.join(pools)}. Give one for each.")
        counts = {split: max(1, round(total * len(pool) / len(meshes))) for split, pool in pools.items()}
        while excess := sum(counts.values()) - total:
            counts[max(counts, key=counts.__getitem__)] -= 1 if excess > 0 else -1
        return [
            scene._replace(views=views, locator=(self._choose(pools[split], scene.model, seed), None))
            for split, count in counts.items()
            for scene in named_scenes(split, count)
        ]

    def _choose(self, pool: Sequence[SourceObject], scene: str, seed: int) -> list[SourceObject]:
        """A mesh occurs twice in a scene only if its split has too few."""
        draw = random.Random(seed_for("meshes of a scene", seed, scene)).random  # a stream that never changes
        count, chosen = self.fewest + int(draw() * (self.most - self.fewest + 1)), list[int]()
        while len(chosen) < count:
            if (at := int(draw() * len(pool))) not in chosen or len(chosen) >= len(pool):
                chosen.append(at)
        return [pool[at] for at in chosen]


def named_scenes(split: str, count: int) -> list[SourceObject]:
    return [SourceObject("scene", f"{split}-{number:06d}", -1, split) for number in range(count)]


def _asked(sampler: LatentSampler) -> dict[str, Range]:
    ranges = {name: (float(low), float(high)) for name, (low, high) in sampler.ranges.items()}
    return ranges | {name: (value, value) for name, value in sampler.fixed.items()}


class MovingSampler(LatentSampler):
    """The sampler of scenes in which one object moves. Of the factors, only the camera's change within a scene.

    The last three columns lie between -1 and 1. `Arrangement.with_motion` makes a place and a turn of them.
    """

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.bounds(), *MOVED)

    def sample_views(self, synset: str, model: str, numbers: Sequence[int]) -> Array:
        is_camera = [name in group("camera") for name in self.bounds()]
        first = super().sample_views(synset, model, [0])
        latents = np.where(is_camera, super().sample_views(synset, model, numbers), first)
        free = dict.fromkeys(group("rotation"), (-1.0, 1.0))
        motion = LatentSampler(
            self.preset, seed_for("motion", self.seed), free, trajectory=self.trajectory, speed=self.speed
        )
        return np.hstack([latents, motion.sample_views(synset, model, numbers)[:, ROTATION]])

    def occlusion_side(self, synset: str, model: str, view: int) -> float:
        return super().occlusion_side(synset, model, 0)
