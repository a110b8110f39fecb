"""The tables that `eval` and `compare` print."""

import itertools
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table as Grid
from rich.text import Text

from iebench.benchmark.named_benchmarks import Benchmark
from iebench.benchmark.protocols.metrics.definitions import metric_named
from iebench.benchmark.protocols.results.schema import Results
from iebench.tools.cli.flags import with_flags
from iebench.tools.reports.document import ABSENT, Section, Table, number
from iebench.tools.reports.experiments import comparisons_of
from iebench.tools.reports.tables import (
    IN_CONTEXT,
    context_table,
    family_tables,
    leading_metrics,
    observation_table,
    remarks,
)


def describe_scores(results: Results) -> list[RenderableType]:
    """The scores and their notes, on one screen. Published rows come before it, and only if they are comparable."""
    from iebench.tools.leaderboard.entries import benchmark_of

    (comparison,), benchmark = comparisons_of([results]), benchmark_of(results)
    rows, leading = [], leading_metrics(comparison)
    for metric in itertools.filterfalse(IN_CONTEXT.fullmatch, leading):
        interval = " to ".join(number(metric, bound) for bound in results["intervals"].get(metric, [])) or ABSENT
        rows.append([metric, number(metric, results[metric]), interval, number(metric, comparison.constant(metric))])
    title = f"{comparison.experiments[0].label} on {comparison.title}"
    tables = [Table(title, ["", "score", "95% interval", "constant"], [Section(rows)]), *observation_table(comparison)]
    tables += context_table(comparison, [metric for metric in leading if "/h_at_" not in metric])
    if comparison.is_as_published:
        tables[:0] = [table for table in family_tables(comparison, intervals=False) if len(table.sections) > 1]
    parts: list[RenderableType] = []
    for table in tables:
        has_rows = any(section.rows for section in table.sections)
        parts += [Text(table.title, "bold"), *([grid_of(table)] if has_rows else []), ""]
    if benchmark:
        notes = _joined(remarks(comparison, with_verdicts=False))
        return [*parts, *_standing(results, benchmark), *map(with_flags, notes), f"Wrote {results.path}."]
    written = f"Wrote {results.path}. `iebench report` shows every score, and the papers'."
    return [*parts, *map(with_flags, _joined(remarks(comparison))), written]


def _standing(results: Results, benchmark: Benchmark) -> list[RenderableType]:
    """The place among the benchmark's reference results, or why there is none."""
    from iebench.tools.leaderboard.board import caveat, table_title
    from iebench.tools.leaderboard.entries import obstacle, outside_budget
    from iebench.tools.leaderboard.places import places_of

    if reason := obstacle(results, benchmark):
        return [f"It has no place on the leaderboard of {benchmark.name}: {reason}.", caveat(benchmark)]
    outside, parts = outside_budget(results, benchmark), list[RenderableType]()
    rows = [
        [metric, benchmark.headline[metric], f"{rank} of {count}", number(metric, score), leader]
        for metric, (rank, count, leader, score) in places_of(results, benchmark, not outside).items()
    ]
    if rows:
        title = f"Its place on {benchmark.id}, in the table of {table_title(benchmark, not outside)}"
        table = Table(title, ["", "measures", "place", "best other", ""], [Section(rows)])
        parts += [Text(title, "bold"), grid_of(table), ""]
    if outside and benchmark.budget and results["lineage"].get("benchmark"):
        parts.append(with_flags(f"It is outside the CPU budget: {outside}."))
    folder = shlex.quote(str(results.path and results.path.parent))
    return [
        *parts,
        caveat(benchmark),
        f"For the whole table, run: iebench report {benchmark.name} {folder} --out index.html",
    ]


def _joined(notes: Iterable[str]) -> list[str]:
    """Notes that say the same of several tasks become one."""
    subjects: dict[str, list[str]] = {}
    for note in notes:
        subject, colon, rest = note.partition(": ")
        subjects.setdefault(colon + rest or note, []).append(subject if colon else "")
    return [", ".join(names) + rest for rest, names in subjects.items()]


def grid_of(table: Table) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for place, column in enumerate(table.columns):
        look: dict[str, Any] = {"justify": "right", "max_width": 20} if place else {"max_width": 48}
        grid.add_column(Text(column), overflow="fold", **look)
    for section in table.sections:
        if section.heading:
            grid.add_row(Text(section.heading, "italic"))
        for row in section.rows:
            grid.add_row(*map(Text, row))
    return grid


def describe_comparison(result: Mapping[str, Any]) -> list[RenderableType]:
    columns, rows = ["metric", "A", "B", "B - A", "95% interval", "p", "better"], []
    for name, found in result["metrics"].items():
        shown = metric_named(name).format
        values = [shown(found[key]) for key in ("a", "b", "difference")]
        p = "<0.001" if found["p"] < 0.001 else f"{found['p']:.3f}"
        interval = "[{}, {}]".format(*map(shown, found["interval"]))
        rows.append([name, *values, interval, p, (found["better"] or "unclear").title()])
    reasons: dict[str, list[str]] = {}
    for name, reason in result["not_compared"].items():
        reasons.setdefault(reason, []).append(name)
    sides = [f"{side.upper()}: {result[side]['label']}, {result[side]['seeds']} seed(s)" for side in "ab"]
    left_out = [f"Not compared, since {reason}: {', '.join(names)}." for reason, names in reasons.items()]
    return [*sides, "", grid_of(Table("", columns, [Section(rows)])), "", *left_out, *map(with_flags, result["notes"])]
