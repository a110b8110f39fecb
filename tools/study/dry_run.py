"""A study's runs and their cost, from one real step of each."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from iebench.benchmark.named_benchmarks import benchmark_named
from iebench.benchmark.progress import no_stages
from iebench.benchmark.shards.manifest import is_dataset
from iebench.tools.rendering import plan_of
from iebench.tools.specification import parse_specification, render_specification
from iebench.tools.study.checks import is_absent, key_of_dataset
from iebench.tools.study.definition import Arguments, Run, Study, under_key
from iebench.tools.study.runner import candidates_of, jobs_of
from iebench.tools.training import train

_MOST_PIXELS = 250_000_000
"""A dry run renders a specification only up to this many pixels, which take about a CPU-minute."""


def dry_run(study: Study, out: Path) -> dict[str, Any]:
    datasets = {run.data: run.data if _exists(run.data) else None for run in study.runs}
    rows = []
    with ExitStack() as stack:
        for name, specification in study.needed.items():
            with under_key(study.title, key_of_dataset(name)):
                datasets[name] = _available(specification, out / name, name in datasets, stack)
        for run in study.runs:
            with under_key(study.title, f"{run.key} ({run.name})"):
                rows.append(_cost(study, run, out, datasets[run.data]))
    return {"out": str(out), "planned": rows}


def _exists(data: str) -> bool:
    """A dry run writes nothing, so it does not render a benchmark into the cache."""
    benchmark = benchmark_named(data)
    return benchmark.note.exists() if benchmark else not is_absent(data)


def _available(specification: Arguments, folder: Path, is_trained_on: bool, stack: ExitStack) -> str | None:
    """The dataset if it exists, or a temporary render of it if that is small. Planning it finds its mistakes."""
    given = parse_specification(specification)
    plan, _ = plan_of(given, no_stages)
    if is_dataset(folder):
        return str(folder)
    if not is_trained_on or sum(each.views for each in plan.objects) * given.size**2 > _MOST_PIXELS:
        return None
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="iebench-")), "data")
    render_specification(given, scratch, False)
    return str(scratch)


def _cost(study: Study, run: Run, out: Path, data: str | None) -> dict[str, Any]:
    """The steps and time that remain. A sweep's final runs are estimated with its first candidate's settings."""
    tuning = [each.jobs for each in candidates_of(study, run, out)] if run.sweep else []
    final = jobs_of(study, run, run.candidates[0], out)
    has_final = any(all(job.is_done() for job in jobs_of(study, run, choice, out)) for choice in run.candidates)
    groups = [[job for job in jobs if not job.is_done()] for jobs in [*tuning, [] if has_final else final]]
    row = {"name": run.name, "jobs": len(final) * (len(tuning) + 1), "left": sum(map(len, groups))}
    if run.encoder or run.untrained:
        return row | {"steps": 0, "seconds": 0.0}
    if data is None:
        return row | {"steps": None, "seconds": None}
    steps, seconds = 0, 0.0
    for jobs in filter(None, groups):
        expected = train(**jobs[-1].training(data=data, dry_run=True))["expected"]
        steps, seconds = steps + len(jobs) * expected["steps"], seconds + len(jobs) * expected["seconds"]
    return row | {"steps": steps, "seconds": seconds}
