"""A benchmark's dataset: rendered, verified, and then marked with the benchmark's name and version."""

import json
import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iebench.benchmark.errors import IebenchError, InputError
from iebench.benchmark.io.files import write_atomically
from iebench.benchmark.named_benchmarks import Benchmark, benchmark_named
from iebench.benchmark.progress import Stages, stages_for
from iebench.tools.leaderboard import shipped_folder

if TYPE_CHECKING:
    from iebench.tools.leaderboard.statistics import Statistics

logger = logging.getLogger(__name__)

STATISTICS = "statistics.json"
_HOW_TO_RUN = {"out", "strict", "timeout", "workers", "executor", "ray_address", "slurm", "progress"}
_SAMPLE = {"demo": True, "limit": 120, "views": 1}
"""ShapeNet cannot be shipped, nor anything made from it. So the engine is verified on these shapes in its place."""


def provide(data: object, progress: bool | Stages) -> None:
    """If `data` names a procedural benchmark whose dataset is missing or damaged, render that into the cache."""
    from iebench.benchmark.shards import ShardReader

    if (benchmark := benchmark_named(data)) and benchmark.is_procedural:
        try:
            ShardReader(benchmark.name)
        except IebenchError:
            render_benchmark(benchmark, {"progress": progress})


def keeps_specification(benchmark: Benchmark, given: Mapping[str, Any]) -> bool:
    """Whether these arguments of `render_dataset` leave the benchmark's data as it is defined."""
    return given.keys() <= _HOW_TO_RUN | (set() if benchmark.is_procedural else {"shapenet"})


def render_benchmark(benchmark: Benchmark, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` says where and how. All that can be verified before the render is."""
    from iebench.benchmark.io.locks import exclusive
    from iebench.benchmark.shards import Manifest, ShardReader
    from iebench.benchmark.shards.manifest import MANIFEST
    from iebench.tools.inspection import summarise
    from iebench.tools.leaderboard.statistics import statistics_of
    from iebench.tools.rendering import render_dataset

    arguments = {**benchmark.specification, **given}
    out = arguments.pop("out", benchmark.note.with_suffix("") if benchmark.is_procedural else None)
    stored = json.loads((shipped_folder(benchmark) / STATISTICS).read_bytes())
    _check_plan(benchmark, arguments, stored["engine_version"])
    if not benchmark.is_procedural:
        _check_pixels(benchmark, sample_statistics(benchmark), stored["statistics"])
    benchmark.note.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(benchmark.note.with_suffix(".lock")):  # runs that start side by side wait for one render
        logger.info("Rendering the data of %s. It is kept for later runs.", benchmark.id)
        folder = Path(render_dataset(**arguments, out=out)["dataset"])
        if benchmark.is_procedural:
            _check_pixels(benchmark, statistics_of(ShardReader(folder)), stored["statistics"])
        manifest = Manifest.read(folder).model_copy(update={"benchmark": benchmark.id})
        write_atomically(folder / MANIFEST, manifest.to_json())
        write_atomically(benchmark.note, os.fsencode(folder.resolve()))
    return summarise(folder, manifest)


def sample_statistics(benchmark: Benchmark) -> "Statistics":
    from iebench.benchmark.shards import ShardReader
    from iebench.tools.leaderboard.statistics import statistics_of
    from iebench.tools.rendering import render_dataset

    with tempfile.TemporaryDirectory(prefix="iebench-") as folder:
        render_dataset(**{**benchmark.specification, **_SAMPLE, "out": folder})
        return statistics_of(ShardReader(folder))


def _check_plan(benchmark: Benchmark, arguments: Mapping[str, Any], engine_version: str) -> None:
    from iebench.tools.rendering import plan_of
    from iebench.tools.specification import parse_specification

    if not (benchmark.is_procedural or "shapenet" in arguments):
        raise InputError(f"{benchmark.name} is rendered from ShapeNetCore v2. Give that as `shapenet=`.")
    plan, _ = plan_of(parse_specification(arguments), stages_for(False))
    if (found := plan.stored_spec()["engine_version"]) != engine_version:
        raise IebenchError(
            f"{benchmark.id} is defined by version {engine_version} of the fast engine, and this is version {found}. "
            "Its scores could not join that table. Use a release that has the benchmark's engine."
        )
    if len(plan.objects) != benchmark.objects:
        raise InputError(
            f"{arguments.get('shapenet')} has {len(plan.objects):,} models, and {benchmark.name} has "
            f"{benchmark.objects:,}. Give the whole of ShapeNetCore v2, or render these without `config=`."
        )


def _check_pixels(benchmark: Benchmark, found: "Statistics", stored: "Statistics") -> None:
    from iebench.tools.leaderboard.statistics import TOLERANCE, largest_difference

    size, what = largest_difference(found, stored)
    if size > TOLERANCE:
        raise IebenchError(
            f"This machine does not render the pixels of {benchmark.id}: the mean {what} is off by {size:.2g}, where "
            f"rounding allows {TOLERANCE:g}. Copy the dataset's folder from another machine, and give that as `data=`. "
            "Please also report this, with the output of `diagnose()`."
        )
