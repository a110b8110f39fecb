"""The named benchmarks, such as `iebench:shapes`: a fixed dataset and a fixed protocol, under one version."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iebench.benchmark.errors import choose
from iebench.benchmark.io.files import cache_folder
from iebench.benchmark.published import SCENE_OBJECTS

_SCHEME = "iebench:"
SEED = 0
"""The seed of every benchmark's evaluation, so that all encoders are scored on the same draws."""


@dataclass(frozen=True)
class BenchmarkId:
    """What a manifest, a checkpoint and a results file record of a benchmark. Results are matched by it."""

    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.name}, version {self.version}"


@dataclass(frozen=True)
class Budget:
    """The most that a run in a benchmark's table of trained methods may use."""

    images: int
    """Views read in training, with repeats."""
    gmacs: float
    """Billions of multiply-adds of the encoder, for one image."""


@dataclass(frozen=True)
class Benchmark:
    """A benchmark's definition. Raise its version with any change to this, to its pixels or to its protocol."""

    name: str
    version: int
    specification: Mapping[str, Any]
    """The arguments of `render_dataset`. If they name no source, the user gives ShapeNet."""
    objects: int
    protocol: str
    headline: Mapping[str, str]
    """The leaderboard's metrics, each with what it measures."""
    tasks: tuple[str, ...] | None = None
    """If given, these are the usual tasks, and only their headline scores are kept. That keeps results small."""
    recipe: str | None = None
    """The default for training."""
    budget: Budget | None = None

    @property
    def id(self) -> BenchmarkId:
        return BenchmarkId(self.name, self.version)

    @property
    def stem(self) -> str:
        """For the names of files."""
        return f"{self.name.removeprefix(_SCHEME)}-v{self.version}"

    @property
    def is_procedural(self) -> bool:
        return bool(self.specification.get("demo"))

    @property
    def note(self) -> Path:
        """The file in the user's cache that holds the path of its dataset, once that is verified."""
        return cache_folder() / "benchmarks" / f"{self.stem}.path"


CPU_BUDGET = Budget(images=192_000, gmacs=0.002)
# The objects fill the frame and turn by at most 45° about each axis, so that a CPU can learn their pose in a minute.
# A new hue in each view keeps an encoder from knowing an object by its colour.
SHAPES = Benchmark(
    name="iebench:shapes",
    version=1,
    specification={
        "demo": True,
        "limit": 600,
        "views": 32,
        "size": 128,
        "preset": "3diebench",
        "ranges": {**{f"rot_{axis}": (-math.pi / 4, math.pi / 4) for axis in "xyz"}, "object_hue": (0, 1)},
        "fix": {"camera_distance": 1.25},
        "outputs": ["depth", "normals"],
    },
    objects=600,
    protocol="shapes",
    headline={
        "top1": "invariance",
        "retrieval_same_object": "invariance",
        "rotation_r2_mean": "equivariance",
        "depth_rmse": "depth",
        "normal_error_deg": "normals",
        "correspondence_recall": "correspondence",
    },
    tasks=("top1", "retrieval", "rotation", "depth", "normals", "correspondence"),
    recipe="tiny",
    budget=CPU_BUDGET,
)
FAST_3DIEBENCH_T = Benchmark(
    name="iebench:3diebench-t",
    version=1,
    specification={"preset": "3diebench-t", "views": 50, "size": 256},
    objects=sum(SCENE_OBJECTS),
    protocol="standard",
    headline={"top1": "invariance", **dict.fromkeys(["rotation_r2", "translation_r2", "colour_r2"], "equivariance")},
)
BENCHMARKS = {each.name: each for each in (SHAPES, FAST_3DIEBENCH_T)}


def benchmark_named(given: object) -> Benchmark | None:
    """The benchmark that `iebench:NAME` stands for. None for anything else, such as a path."""
    text = str(given).lower()
    return BENCHMARKS[choose("benchmark", text, BENCHMARKS)] if text.startswith(_SCHEME) else None


def benchmark_with(recorded: BenchmarkId | None) -> Benchmark | None:
    """None also for a version that this release does not define."""
    return next((each for each in BENCHMARKS.values() if each.id == recorded), None)
