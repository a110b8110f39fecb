"""A report as CSV, with a row for each score."""

from collections.abc import Iterator, Sequence
from typing import Any

from iebench.benchmark.io.tables import as_cell, csv_text
from iebench.benchmark.protocols.metrics.definitions import metric_named
from iebench.tools.reports import papers
from iebench.tools.reports.document import is_known, one_line
from iebench.tools.reports.experiments import Comparison

COLUMNS = [
    *["name", "metric", "value", "low", "high", "deviation", "seeds", "constant", "unit", "higher_is_better"],
    *["label_fraction", "table", "source", "comparable"],
]


def to_csv(comparisons: Sequence[Comparison], metrics: Sequence[str] | None, published: bool) -> str:
    lines = []
    for rows_of in [_ours, _theirs] if published else [_ours]:
        for comparison in comparisons:
            parts = [comparison] if metrics else [comparison, comparison.costs()]
            for row in (row for part in parts for row in rows_of(part, metrics or part.metrics)):
                metric = metric_named(row["metric"])
                row |= {"table": comparison.title, "unit": metric.unit}
                row["higher_is_better"] = metric.higher_is_better if is_known(row["metric"]) else None
                lines.append([_cell(row.get(column)) for column in COLUMNS])
    return csv_text(COLUMNS, lines)


def _ours(comparison: Comparison, metrics: Sequence[str]) -> Iterator[dict[str, Any]]:
    for experiment in comparison.experiments:
        alone = Comparison([experiment], comparison.title)
        shared = {"name": experiment.model, "label_fraction": experiment.label_fraction, "source": "own"}
        shared["comparable"] = alone.is_as_published
        for metric in metrics:
            if summary := experiment.summary(metric):
                low, high = summary.interval or (None, None)
                spread = {"low": low, "high": high, "deviation": summary.deviation, "seeds": summary.runs}
                yield {**shared, **spread, "metric": metric, "value": summary.mean, "constant": alone.constant(metric)}


def _theirs(comparison: Comparison, metrics: Sequence[str]) -> Iterator[dict[str, Any]]:
    for source, rows in papers.rows_with(comparison, metrics).items():
        for row in rows:
            shared = {"name": papers.label_of(row), "source": source, "comparable": comparison.is_as_published}
            for name in metrics:
                if name in row.values:
                    yield {**shared, "metric": name, "value": float(row.values[name])}


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return as_cell(one_line(value)) if isinstance(value, str) else value
