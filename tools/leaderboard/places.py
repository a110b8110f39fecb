"""Where one evaluation stands among a benchmark's reference results."""

from typing import NamedTuple

from iebench.benchmark.named_benchmarks import Benchmark
from iebench.benchmark.protocols.metrics.definitions import metric_named
from iebench.benchmark.protocols.results.schema import Results
from iebench.tools.leaderboard.entries import reference_results, rows_of_table


class Place(NamedTuple):
    """A rank among `of` rows, the evaluation's own included. `leader` is the best of the others."""

    rank: int
    of: int
    leader: str
    leading_score: float


def places_of(run: Results, benchmark: Benchmark, is_within_budget: bool) -> dict[str, Place]:
    """For each headline metric. Scores are compared as they are printed, and equal ones share a rank."""
    rows = rows_of_table(reference_results(benchmark), benchmark, is_within_budget)
    weights = run["encoder"]["weights_sha256"]
    others = [row for row in rows if any(each["encoder"]["weights_sha256"] != weights for each in row.runs)]
    places = {}
    for name in filter(run.metrics.__contains__, benchmark.headline):
        metric = metric_named(name)
        sign = 1 if metric.higher_is_better else -1
        if scores := {row.label: summary.mean for row in others if (summary := row.summary(name))}:
            own = sign * float(metric.format(run[name]))
            ahead = sum(sign * float(metric.format(score)) > own for score in scores.values())
            _, leader = max((sign * score, label) for label, score in scores.items())
            places[name] = Place(ahead + 1, len(scores) + 1, leader, scores[leader])
    return places
