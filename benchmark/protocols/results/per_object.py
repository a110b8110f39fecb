"""`outcomes.csv`: what each scored object gave to each score. A score is `sum(total) / sum(weight)` of its rows."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.errors import InputError
from iebench.benchmark.io.tables import as_cell, csv_text, from_cell, parse_number, read_table
from iebench.benchmark.poses import Array
from iebench.benchmark.protocols.metrics import intervals
from iebench.benchmark.protocols.metrics.definitions import metric_named
from iebench.benchmark.protocols.metrics.scores import Terms, sums_by_object
from iebench.benchmark.protocols.results.schema import Results

logger = logging.getLogger(__name__)

OUTCOMES = "outcomes.csv"
_COLUMNS = ("metric", "object", "class", "rotation_deg", "weight", "total")
_BIN_DEGREES = 20


class Row(NamedTuple):
    """One line of `outcomes.csv`."""

    object: str
    group: str
    """Its class, or empty."""
    rotation: float | None
    """The middle of the bin of degrees, for the metrics that are kept by the size of the rotation."""
    weight: float
    total: float


class GroupScore(NamedTuple):
    """A score on some of the rows."""

    value: float
    interval: intervals.Interval | None
    objects: int


@dataclass(frozen=True)
class Outcomes:
    """The content of `outcomes.csv`."""

    rows: Mapping[str, list[Row]]
    """By metric."""

    def by_class(self, metric: str) -> dict[str, GroupScore]:
        groups = defaultdict(list)
        for row in self.rows.get(metric, []):
            groups[row.group].append(row)
        return {name: score_of(metric, groups[name]) for name in sorted(groups) if name}

    def by_rotation(self, metric: str) -> dict[float, GroupScore]:
        bins = defaultdict(list)
        for row in self.rows.get(metric, []):
            if row.rotation is not None:
                bins[row.rotation].append(row)
        return {middle: score_of(metric, bins[middle]) for middle in sorted(bins)}

    def as_csv(self) -> str:
        lines = (
            [as_cell(metric), as_cell(name), as_cell(group), rotation, f"{weight:.10g}", f"{total:.10g}"]
            for metric, rows in self.rows.items()
            for name, group, rotation, weight, total in rows
        )
        return csv_text(_COLUMNS, lines)


def by_object(rows: list[Row]) -> tuple[NDArray[np.str_], Array]:
    """The objects' names in order, and the weight and the total (objects, 2) of each."""
    names, numbers = np.unique([row.object for row in rows], return_inverse=True)
    return names, sums_by_object(np.array([(row.weight, row.total) for row in rows]), numbers)


def rows_of(terms: Terms, name_of: Callable[[int], tuple[str, str]]) -> Iterator[Row]:
    """One for each object, or for each bin of rotations that it has."""
    count = 180 // _BIN_DEGREES
    bins = 0 if terms.turns is None else np.minimum(terms.turns // _BIN_DEGREES, count - 1).astype(np.int64)
    cells = terms.objects.astype(np.int64) * count + bins
    sums = sums_by_object(np.stack([terms.weights, terms.totals], axis=1), cells)
    for cell, (weight, total) in zip(np.unique(cells).tolist(), sums.tolist(), strict=True):
        middle = None if terms.turns is None else cell % count * _BIN_DEGREES + _BIN_DEGREES // 2
        yield Row(*name_of(cell // count), middle, weight, total)


def read_outcomes(results: Results) -> Outcomes | None:
    """The table beside the results, if there is one and it adds up to their scores."""
    if results.path is None or not (path := results.path.with_name(OUTCOMES)).is_file():
        return None
    found = defaultdict(list)
    for line, cells in read_table(path, _COLUMNS):
        metric, name, group, rotation, *sums = (cells[column] for column in _COLUMNS)
        try:
            numbers = parse_number(rotation) if rotation else None, parse_number(sums[0]), parse_number(sums[1])
        except ValueError:
            raise InputError(f"{path}, line {line}: a number is unreadable. Delete it, and evaluate again.") from None
        found[from_cell(metric)].append(Row(from_cell(name), from_cell(group), *numbers))
    own = {metric: rows for metric, rows in found.items() if metric in results.metrics}
    for metric, rows in own.items():
        weight, total = math.fsum(row.weight for row in rows), math.fsum(row.total for row in rows)
        if not (weight > 0 and math.isclose(total / weight, results[metric], rel_tol=1e-6, abs_tol=1e-6)):
            logger.warning("%s is not used: its rows do not add up to %s in %s.", path, metric, results.path.name)
            return None
    return Outcomes(own)


def score_of(metric: str, rows: list[Row]) -> GroupScore:
    return group_score(metric, *by_object(rows)[1].T)


def group_score(metric: str, weights: Array, totals: Array) -> GroupScore:
    """From the sums of each object."""
    value, top = float(totals.sum() / max(weights.sum(), 1e-300)), metric_named(metric).top
    if np.count_nonzero(weights) < 2:
        return GroupScore(value, None, len(weights))
    if top is None:
        low, high = intervals.by_jackknife(value, (totals.sum() - totals) / (weights.sum() - weights))
        return GroupScore(value, (float(low), float(min(high, 1))), len(weights))
    interval = intervals.of_share if metric_named(metric).unit == "%" else intervals.of_mean
    low, high = interval(totals / top, weights)
    return GroupScore(value, (min(top * low, value), max(top * high, value)), len(weights))
