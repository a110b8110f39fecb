"""Which results may stand on a leaderboard, and in which table. The checks show consistency, not honesty."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, PositiveInt

from iebench.benchmark.errors import InputError
from iebench.benchmark.io.versioned import StoredFile
from iebench.benchmark.named_benchmarks import SEED, Benchmark, BenchmarkId, benchmark_with
from iebench.benchmark.protocols.results.per_object import OUTCOMES, Outcomes, read_outcomes, score_of
from iebench.benchmark.protocols.results.schema import RESULTS, Results, ResultsFile
from iebench.benchmark.protocols.settings import protocol_named
from iebench.tools.leaderboard import shipped_folder
from iebench.tools.reports.experiments import Experiment, comparisons_of

_INTERVAL_SLACK = 0.25
"""Of an interval's width. An R²'s interval is taken on a scale that its rows do not hold."""


class _Init(BaseModel):
    source: str


class _Lineage(BaseModel):
    known: bool
    data: str | None
    split: str | None
    steps: int | None
    code: str | None
    extended_from: list[int]
    benchmark: BenchmarkId | None = None
    classes: list[str] = []
    init: _Init | None = None


class _Encoder(BaseModel):
    method: str | None
    recipe: str | None
    seed: int | None
    data: str | None
    source: str | None
    settings: dict[str, Any] | None
    preprocessing: dict[str, Any]
    weights_sha256: str
    images: PositiveInt | None
    given: list[str]


class _Scored(BaseModel):
    seen: dict[str, int]


class _Entry(StoredFile):
    """What a leaderboard reads beyond `ResultsFile`. An entry may come from anyone."""

    TITLE, REMEDY = ResultsFile.TITLE, ResultsFile.REMEDY
    VERSION = ResultsFile.VERSION

    name: str | None
    command: str | None
    lineage: _Lineage
    encoder: _Encoder
    test_data: _Scored


def reference_results(benchmark: Benchmark) -> list[Results]:
    return [Results.read(path) for path in sorted(shipped_folder(benchmark).rglob(RESULTS))]


def benchmark_of(run: Results) -> Benchmark | None:
    """The one whose data was scored, if this release defines that version."""
    recorded = (run["test_data"] or {}).get("benchmark")
    return benchmark_with(BenchmarkId(**recorded)) if recorded else None


def obstacle(run: Results, benchmark: Benchmark) -> str | None:
    """Why these results cannot be ranked with the benchmark's others."""
    if run.data_key[:2] != [asdict(benchmark.id)] * 2:
        return f"its data is not that of {benchmark.id}"
    _Entry.from_fields(dict(run), str(run.path))
    protocol = json.loads(json.dumps(protocol_named(benchmark.protocol).describe(SEED)))
    if not run.shares_protocol(Results(protocol=protocol, metrics={})):
        return f"its protocol is not {protocol['name']}, version {protocol['version']}"
    if run["protocol"].get("seed") != SEED:
        return f"it was evaluated with another seed than {SEED}"
    if run["subset"]:
        return "it has only some of the classes, labels or objects"
    if run["test_data"]["seen"].get("by_encoder") != 0:
        return "its encoder was trained on some of the scored objects"
    if not run.metrics.keys() & benchmark.headline.keys():
        return "it has none of the benchmark's scores"
    return None


def outside_budget(run: Results, benchmark: Benchmark) -> str | None:
    """Why these results do not belong in the table of methods that were trained within the budget."""
    budget, lineage, encoder = benchmark.budget, run["lineage"], run["encoder"]
    settings = encoder.get("settings") or {}
    if budget is None:
        return "the benchmark has no budget"
    if not lineage.get("known") or lineage.get("init"):
        return "it was not trained from scratch by `train()`"
    if run["cost"].get("gmacs", float("inf")) > budget.gmacs:
        return f"its encoder takes more than {budget.gmacs:g} billion multiply-adds for an image"
    if lineage.get("steps") == 0:
        return None
    if lineage.get("benchmark") != asdict(benchmark.id) or settings.get("fresh"):
        return "it was not trained on the benchmark's stored views"
    if settings.get("image_size") != encoder["preprocessing"].get("size"):
        return "it was trained at another image size than it was scored at"
    if encoder["images"] > budget.images:
        return f"it was trained on {encoder['images']:,} images, and the budget is {budget.images:,}"
    return None


def rows_of_table(runs: Sequence[Results], benchmark: Benchmark, is_within_budget: bool) -> list[Experiment]:
    chosen = [run for run in runs if (outside_budget(run, benchmark) is None) == is_within_budget]
    return [row for comparison in comparisons_of(chosen) for row in comparison.experiments]


def verified_outcomes(run: Results, benchmark: Benchmark) -> Outcomes:
    """The run's `outcomes.csv`, once its lineage and every score have been checked."""
    outcomes = read_outcomes(run)
    if outcomes is None:
        raise _refusal(run, f"its {OUTCOMES} is missing, or does not add up to its scores")
    for metric in run.metrics.keys() & benchmark.headline.keys():
        if metric not in outcomes.rows:
            raise _refusal(run, f"its {OUTCOMES} has no rows for {metric}")
        recomputed = score_of(metric, outcomes.rows[metric]).interval
        if not _agree(recomputed, run["intervals"].get(metric)):
            raise _refusal(run, f"the interval of {metric} is not that of its {OUTCOMES}")
    if not _is_consistent_lineage(run):
        raise _refusal(run, "its lineage contradicts its settings")
    return outcomes


def _agree(recomputed: tuple[float, float] | None, stored: list[float] | None) -> bool:
    if not (recomputed and stored):
        return not (recomputed or stored)
    slack = _INTERVAL_SLACK * (recomputed[1] - recomputed[0]) + 1e-6
    return all(abs(ours - theirs) <= slack for ours, theirs in zip(recomputed, stored, strict=True))


def _is_consistent_lineage(run: Results) -> bool:
    lineage, encoder = run["lineage"], run["encoder"]
    settings, steps, images = encoder.get("settings") or {}, lineage.get("steps"), encoder.get("images")
    if steps == 0:
        return not (images or lineage["data"] or encoder.get("recipe"))
    if not (images or lineage.get("benchmark")):  # nothing is claimed
        return True
    if not all(isinstance(count, int) and count > 0 for count in (steps, images, settings.get("batch_size"))):
        return False
    return lineage["split"] == settings.get("split") and images % (steps * settings["batch_size"]) == 0


def _refusal(run: Results, reason: str) -> InputError:
    return InputError(f"{run.path} cannot join the leaderboard: {reason}. Evaluate again, and edit neither file.")
