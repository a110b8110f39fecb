"""A benchmark's leaderboard, as the chapters of a report: the reference results, beside the user's own."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from iebench.benchmark.errors import InputError
from iebench.benchmark.named_benchmarks import Benchmark
from iebench.benchmark.protocols.results.per_object import Outcomes, score_of
from iebench.benchmark.protocols.results.schema import Results
from iebench.tools.leaderboard import shipped_folder
from iebench.tools.leaderboard.entries import (
    obstacle,
    outside_budget,
    reference_results,
    rows_of_table,
    verified_outcomes,
)
from iebench.tools.recorded_command import commands_of
from iebench.tools.reports.document import Chapter, Table, bracketed, slug
from iebench.tools.reports.experiments import Comparison, Experiment
from iebench.tools.reports.tables import chosen_tables
from iebench.tools.reports.tables import remarks as remarks_of
from iebench.tools.study import SHIPPED

_CHECKED = (
    "Each score was recomputed from its outcomes.csv, and each row's version and lineage were checked. That shows "
    "consistency, not honesty: whoever edits both files can claim any score."
)


def caveat(benchmark: Benchmark) -> str:
    if benchmark.is_procedural:
        return "These are CPU-scale results on procedural shapes, and not the papers' numbers."
    return "These scores are of the fast engine's pixels. Compare them with each other, and not with the papers'."


def table_title(benchmark: Benchmark, is_within_budget: bool) -> str:
    if not benchmark.budget:
        return "all encoders"
    return "methods trained within the CPU budget" if is_within_budget else "pretrained and other encoders"


@dataclass
class Leaderboard:
    """`tables` are by their titles. `unranked` has the user's results that cannot join, each with the reason."""

    benchmark: Benchmark
    tables: dict[str, Comparison]
    unranked: list[tuple[Results, str]]
    outcomes: dict[Path | None, Outcomes]

    @classmethod
    def of(cls, benchmark: Benchmark, given: Sequence[Results] = ()) -> "Leaderboard":
        """Every row is verified. A reference result that cannot be ranked is an error."""
        reference, folder = reference_results(benchmark), shipped_folder(benchmark).resolve()
        for run in reference:
            if reason := obstacle(run, benchmark):
                raise InputError(f"{run.path} cannot join the leaderboard: {reason}. Evaluate again, or remove it.")
        given = [run for run in given if not (run.path and run.path.resolve().is_relative_to(folder))]
        unranked = [(run, reason) for run in given if (reason := obstacle(run, benchmark))]
        own = [run for run in given if not obstacle(run, benchmark)]
        outcomes = {run.path: verified_outcomes(run, benchmark) for run in [*reference, *own]}
        _check_same_objects([*reference, *own], outcomes, benchmark)
        tables = {}
        for is_within in (False, True):
            theirs, yours = (rows_of_table(runs, benchmark, is_within) for runs in (reference, own))
            for row in yours if reference else []:
                row.model = row.label = f"{row.label} (yours)"
            if rows := sorted(theirs + yours, key=lambda row: _first_score(row, benchmark), reverse=True):
                title = table_title(benchmark, is_within)
                tables[title] = Comparison(rows, f"{benchmark.id}: {title}")
        if not (tables or unranked):
            raise InputError(f"{benchmark.name} has no reference results yet. Give the folders of your own too.")
        return cls(benchmark, tables, unranked, outcomes)

    def chapters(self, stem: str, metrics: Sequence[str] | None, figure_kind: str | None) -> list[Chapter]:
        """Without `figure_kind`, png or pdf, nothing is drawn."""
        chapters = []
        for title, comparison in self.tables.items():
            own_stem, figures = f"{stem}-{title.split()[0]}", []
            if figure_kind:
                from iebench.tools.reports.plots import trade_off_plots

                invariance, equivariance = (self._measuring(what) for what in ("invariance", "equivariance"))
                figures = trade_off_plots(comparison, invariance, equivariance[0], own_stem, figure_kind)
            table = self._table(comparison, metrics or list(self.benchmark.headline))
            chapters.append(Chapter(comparison.title, own_stem, [table], figures, self._remarks(comparison)))
        if self.unranked:
            reasons = [f"{run.get('name') or run['encoder'].get('method')}: {why}." for run, why in self.unranked]
            chapters.append(Chapter("Your results that are not ranked", f"{stem}-unranked", [], [], reasons))
        return chapters

    def _measuring(self, what: str) -> list[str]:
        return [metric for metric, measured in self.benchmark.headline.items() if measured == what]

    def _table(self, comparison: Comparison, metrics: Sequence[str]) -> Table:
        (table,) = chosen_tables(comparison, metrics, published=False)
        rows = table.sections[0].rows
        for experiment, row in zip(comparison.experiments, rows, strict=False):  # the controls' rows come last
            table.commands[row[0]] = self._commands(experiment)
            for place, metric in enumerate(metrics, start=1):
                row[place] = type(row[place])(row[place] + self._interval_of_seeds(experiment, metric))
        table.title, table.columns[0] = caveat(self.benchmark), "model"
        for place, metric in enumerate(metrics, start=1):
            measured = self.benchmark.headline.get(metric)
            if measured in ("invariance", "equivariance", "correspondence"):  # the others' titles say it
                table.columns[place] = f"{measured}: {table.columns[place]}"
        return table

    def _interval_of_seeds(self, experiment: Experiment, metric: str) -> str:
        """That of the seeds' mean, over objects. A single seed's cell has its interval already."""
        seeds = experiment.seeds(metric)
        rows = [row for run in seeds for row in self.outcomes[run.path].rows.get(metric, [])]
        if len(seeds) < 2 or not rows:
            return ""
        interval = score_of(metric, rows).interval
        return f" {bracketed(metric, interval)}" if interval else ""

    def _commands(self, experiment: Experiment) -> str:
        lines = [line for run in experiment.runs for line in commands_of(run, f"runs/{slug(experiment.model)}")]
        path, folder = experiment.runs[0].path, shipped_folder(self.benchmark)
        study = path.relative_to(folder).parts[0] if path and path.is_relative_to(folder) else None
        if study and (SHIPPED / f"{study}.yaml").is_file():
            lines = ["# With the other rows of its study:", shlex.join(["iebench", "study", study]), "# Alone:", *lines]
        return "\n".join(map(_visible, lines))

    def _remarks(self, comparison: Comparison) -> list[str]:
        budget, remarks = self.benchmark.budget, [_CHECKED]
        if budget and not outside_budget(comparison.runs[0], self.benchmark):
            remarks.append(
                f"The budget is {budget.images:,} training images, and an encoder of {budget.gmacs * 1000:g} million "
                "multiply-adds for each. The recipe tiny has a 2×2 feature map, so its dense scores say little."
            )
        return remarks + remarks_of(comparison, with_verdicts=False)


def _visible(command: str) -> str:
    """A control character, such as one that reverses text, could disguise a stranger's command."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in command)


def _first_score(row: Experiment, benchmark: Benchmark) -> float:
    summary = row.summary(next(iter(benchmark.headline)))
    return summary.mean if summary else float("-inf")


def _check_same_objects(runs: Sequence[Results], outcomes: dict[Path | None, Outcomes], benchmark: Benchmark) -> None:
    first: dict[str, tuple[Results, set[str]]] = {}
    for run in runs:
        for metric in run.metrics.keys() & benchmark.headline.keys():
            objects = {row.object for row in outcomes[run.path].rows[metric]}
            other, theirs = first.setdefault(metric, (run, objects))
            if objects != theirs or run.data_key != other.data_key:
                raise InputError(f"{run.path} and {other.path} score different objects. Evaluate the faulty one again.")
