"""Which scores stand in which table."""

import re
from collections import Counter
from collections.abc import Sequence

from iebench.benchmark.actions import CHANGES, scene_changes
from iebench.benchmark.protocols.metrics.definitions import metric_named
from iebench.tools.reports import papers
from iebench.tools.reports.document import (
    ABSENT,
    Section,
    Table,
    axis,
    listed,
    number,
    scores,
    title_of,
    with_arrow,
    with_unit,
)
from iebench.tools.reports.experiments import Comparison, Experiment

_ACCURACIES = ("top1", "top1_agg")
_DEFINITIONS = {
    "": ("pooled", "pooled R², as in SIE and EquiCaps"),
    "_mean": ("per-dimension", "per-dimension R², as in seq-JEPA"),
}
CURVES = {name: metric_named(name).title.removeprefix("top-1, ") for name in ["top1_agg", "top1_mean"]}
IN_CONTEXT = re.compile(r"context_(?P<group>.+)_(?P<length>\d+)/(?P<score>.+)")
_MOST_ROWS = 16
_DETAILS = re.compile(
    r"h_at_|retrieval_(?!same_class)|pre_fitted|.*_median|(?!rotation_error|normal_error).*_error_deg"
    r"|.*_aligned|depth_delta[23]|normal_(rmse|within_[12])|correspondence_recall_fine"
)
"""The metrics that are left out where not all fit. Each task has another that stays."""
_CHOSEN = "scores"
_DENSE = ("depth_rmse", "depth_delta1", "normal_error_deg", "normal_within_30", "correspondence_recall")
_RANKS = r"(mrr|h_at_\d+|pre)"
_FITTED = "a predictor fitted on frozen features (iebench's own protocol, not a published one)"
_RESCORED = "Weights that were evaluated under several seeds count once, with the scores of the lowest seed."


def all_tables(comparison: Comparison, published: bool) -> list[Table]:
    """The default tables. Every metric is in at least one."""
    tables = [*family_tables(comparison, published), *_rank_tables(comparison, published)]
    tables += _dense_table(comparison)
    tables += observation_table(comparison, published) + context_table(comparison, comparison.metrics)
    shown = {metric for table in tables for metric in table.metrics}
    others = [metric for metric in comparison.metrics if metric not in shown]
    return papers.set_apart(tables + _other_tables(comparison, others, published) + _cost_table(comparison, published))


def chosen_tables(comparison: Comparison, metrics: Sequence[str], published: bool) -> list[Table]:
    """One table with these columns."""
    suffixes = {found[1] for metric in metrics if (found := re.search(r"_r2(_mean|)", metric))}
    theirs = papers.sections(comparison, metrics, min(suffixes) if len(suffixes) == 1 else None) if published else []
    title = "Scores, with pooled R²" if suffixes == {""} else "Scores"
    if any(re.match(f"{_RANKS}_fitted", metric) for metric in metrics):
        title += f". Those called fitted are of {_FITTED}"
    return papers.set_apart([_table(_CHOSEN, title, comparison, _headings(comparison, metrics), theirs)])


def family_tables(comparison: Comparison, published: bool = True, intervals: bool = True) -> list[Table]:
    """One table for each definition of R², with the published rows that use it."""
    tables, present = list[Table](), comparison.metrics
    stems = ["rotation", "rotation_absolute", *(change.metric for change in [*scene_changes(), *CHANGES.values()])]
    for suffix in comparison.r2_suffixes:
        key, definition = _DEFINITIONS[suffix]
        names = [*_ACCURACIES, *(f"{stem}_r2{suffix}" for stem in stems)]
        names += [metric for metric in present if re.fullmatch(f"[^/]+_r2{suffix}", metric)]
        columns = {metric: metric_named(metric).title for metric in names if metric in present}
        theirs = papers.sections(comparison, list(columns), suffix) if published else []
        if columns and (theirs or not tables or columns.keys() - set(_ACCURACIES)):
            tables.append(_table(key, f"Top-1 (%) and {definition}", comparison, columns, theirs, intervals))
    return tables


def leading_metrics(comparison: Comparison) -> list[str]:
    """Those with the leading definition of R², and without the details if there are many."""
    lead, other = (f"_r2{suffix}" for suffix in comparison.r2_suffixes)
    twins = {metric.replace(lead, other) for metric in comparison.metrics if lead in metric}
    metrics = [metric for metric in comparison.metrics if "@" not in metric and metric not in twins]
    count = sum(not IN_CONTEXT.fullmatch(metric) for metric in metrics)
    return metrics if count <= _MOST_ROWS else [metric for metric in metrics if not _DETAILS.match(metric)]


def _rank_tables(comparison: Comparison, published: bool) -> list[Table]:
    tables = []
    for key, ending, predictor in [("equivariance", "", "the model's own predictor"), ("fitted", "_fitted", _FITTED)]:
        found = [metric for metric in comparison.metrics if re.fullmatch(_RANKS + ending, metric)]
        if columns := _headings(comparison, found):
            theirs = papers.sections(comparison, list(columns)) if published else []
            tables.append(_table(key, f"Retrieval of the target view by {predictor}", comparison, columns, theirs))
    return tables


def _dense_table(comparison: Comparison) -> list[Table]:
    columns = _headings(comparison, [metric for metric in _DENSE if metric in comparison.metrics])
    return [_table("dense", "Depth, normals and correspondence", comparison, columns, [])] if columns else []


def _headings(comparison: Comparison, metrics: Sequence[str]) -> dict[str, str]:
    """Metrics that share a title go by their names."""
    uses = Counter(map(title_of, {*comparison.metrics, *metrics}))
    headings = {}
    for metric in metrics:
        title, unit = title_of(metric), metric_named(metric).unit
        headings[metric] = with_arrow(with_unit(title if uses[title] == 1 else metric, unit), metric)
    return headings


def _table(
    key: str, title: str, comparison: Comparison, columns: dict[str, str], theirs: list[Section], intervals: bool = True
) -> Table:
    """A row for each experiment, and a column for each metric."""
    rows = [[_label(experiment)] + [ABSENT] * len(columns) for experiment in comparison.experiments]
    rivals = [row for section in theirs if section.comparable for row in section.rows]
    for place, metric in enumerate(columns, start=1):
        cells = scores(metric, comparison.experiments, intervals, [row[place] for row in rivals])
        for row, cell in zip(rows + rivals, cells, strict=True):
            row[place] = cell
    if key != _CHOSEN:  # among chosen metrics, a model keeps its row even if it has none of them
        rows = [row for row in rows if set(row[1:]) != {ABSENT}]
    baselines: dict[str, dict[str, str]] = {}
    for metric in columns:
        if (baseline := comparison.constant(metric)) is not None:
            baselines.setdefault(baseline_of(metric), {})[metric] = number(metric, baseline)
    rows += [[label, *(own.get(metric, ABSENT) for metric in columns)] for label, own in baselines.items()]
    return Table(title, ["", *columns.values()], [Section(rows), *theirs], key, list(columns))


def baseline_of(metric: str) -> str:
    """The name of the baseline whose score the results record under `constant`."""
    if "no transformation" in (metric_named(metric).chance or ""):
        return "no transformation"
    if metric.startswith("correspondence_"):
        return "position or chance"
    return "chance" if re.match(f"{_RANKS}(_|$)", metric) else "constant predictor"


def _label(experiment: Experiment) -> str:
    runs = max((len(experiment.seeds(metric)) for metric in experiment.metrics), default=1)
    observations = experiment.runs[0]["details"].get("aggregate", {}).get("observations")
    label = f"{experiment.label}, M={observations}" if observations else experiment.label
    return f"{label} ({runs} seeds)" if runs > 1 else label


def curves_of(comparison: Comparison) -> dict[str, dict[str, str]]:
    """The metrics that are scored at several numbers of observations, M, in groups that share a plot.

    Each metric has the words that tell it from the others of its group.
    """
    stems = [found[1] for metric in comparison.metrics if (found := re.fullmatch(r"(.+)@\d+", metric))]
    groups: dict[str, dict[str, str]] = {}
    for stem in stems:
        if stem in CURVES:
            groups.setdefault("top1", {})[stem] = CURVES[stem]
        else:
            root = min((other for other in stems if _family_of(other) == _family_of(stem)), key=len)
            shared, words = (re.findall(r"[^\s,()_]+", title_of(each)) for each in (root, stem))
            groups.setdefault(root, {})[stem] = " ".join(word for word in words if word not in shared)
    return groups


def _family_of(metric: str) -> tuple[object, ...]:
    """What the variants of a metric share: the first word, the unit and the definition of R²."""
    return metric.partition("_")[0], metric_named(metric).unit, "_r2_mean" in metric


def observation_table(comparison: Comparison, published: bool = False) -> list[Table]:
    """A table for each score that is taken at several M."""
    tables, experiments = [], comparison.experiments
    for root, variants in curves_of(comparison).items():
        lengths = sorted({length for each in experiments for stem in variants for length in each.curve(stem)})
        names = {stem: [f"{stem}@{length}" for length in lengths] for stem in variants}
        cells = {name: scores(name, experiments, intervals=False) for own in names.values() for name in own}
        rows = [
            [", ".join(filter(None, [each.label, words])), *(cells[name][place] for name in names[stem])]
            for place, each in enumerate(experiments)
            for stem, words in variants.items()
            if each.curve(stem)
        ]
        title = "Top-1 (%) from M observations" if root == "top1" else f"{axis(root)} against M"
        columns, key = ["", *(f"M={length}" for length in lengths)], "observations" if root == "top1" else root
        theirs = papers.sections(comparison, names["top1_agg"]) if published and "top1_agg" in names else []
        tables.append(Table(title[0].upper() + title[1:], columns, [Section(rows), *theirs], key, list(cells)))
    return tables


def context_table(comparison: Comparison, metrics: Sequence[str]) -> list[Table]:
    """Those of `metrics` that are scored in context: a row for each group and score, and a column for each length."""
    lines: dict[tuple[str, str], dict[int, str]] = {}
    for found in filter(None, map(IN_CONTEXT.fullmatch, metrics)):
        lines.setdefault((found["group"], found["score"]), {})[int(found["length"])] = found[0]
    lengths, rows = sorted({length for names in lines.values() for length in names}), []
    for each in comparison.experiments:
        model = f"{each.label}, " if len(comparison.experiments) > 1 else ""
        for (group, score), names in lines.items():
            cells = [scores(names.get(length, ""), [each], intervals=False)[0] for length in lengths]
            if set(cells) != {ABSENT}:
                rows.append([f"{model}{group}: {score}", *cells, number(score, comparison.constant(names[max(names)]))])
    title = "Scores in context, by the change that it shows and by its length in tokens"
    shown = [name for names in lines.values() for name in names.values()]
    return [Table(title, ["", *map(str, lengths), "constant"], [Section(rows)], "context", shown)] if rows else []


def _cost_table(comparison: Comparison, published: bool) -> list[Table]:
    """Devices differ, so each model names its own, and none is marked as the best."""
    costs = comparison.costs()
    names = sorted(costs.metrics, key=lambda name: (name == "device_hours", len(name), name))
    rows = []
    for each in filter(lambda each: each.metrics, costs.experiments):
        devices = sorted({device for run in each.runs for device in run["encoder"].get("device_hours") or ()})
        label = f"{each.label}, on {' and '.join(devices)}" if devices else each.label
        rows.append([label, *(scores(name, [each])[0] for name in names)])
    theirs = papers.sections(costs, names) if published else []
    columns = ["", *(title_of(name).removeprefix("aggregate, ") for name in names)]
    title = "Cost: billions of multiply-adds for the encoder and for an aggregate of M, and device-hours of training"
    return [Table(title, columns, [Section(rows), *theirs], "cost", names)] if rows else []


def _other_tables(comparison: Comparison, metrics: Sequence[str], published: bool) -> list[Table]:
    """Tables of the remaining metrics. Those that the papers report too get a column each, and the rest a row."""
    rows = [row for family in papers.rows_with(comparison, metrics).values() for row in family] if published else []
    shared = [metric for metric in metrics if any(metric in row.values for row in rows)]
    theirs = papers.sections(comparison, shared)
    tables = [_table("further", "Further scores", comparison, _headings(comparison, shared), theirs)] if shared else []
    if rest := [metric for metric in metrics if metric not in shared]:
        experiments = [each for each in comparison.experiments if set(rest) & set(each.metrics)]
        lines = [
            [
                with_arrow(name, name),
                *scores(name, experiments, intervals=False),
                number(name, comparison.constant(name)),
            ]
            for name in rest
        ]
        columns = ["", *(experiment.label for experiment in experiments), "constant"]
        tables.append(Table("Other scores", columns, [Section(lines)], "other", rest))
    return tables


def remarks(comparison: Comparison, with_verdicts: bool = True) -> list[str]:
    """Remarks on comparability, and the runs' notes. One that holds for only some experiments names them."""
    found: dict[str, dict[str, None]] = {}
    for experiment in comparison.experiments:
        for run in experiment.runs:
            reasons = "; ".join(map(str, run["not_comparable_because"]))
            verdict = f"Not comparable with the published table: {reasons}." if reasons else "Evaluated as published."
            skipped = [f"Skipped {task}: {why}" for task, why in run["skipped"].items()]
            rescored = [_RESCORED] if experiment.is_rescored else []
            for remark in [*([verdict] if with_verdicts else []), *run["notes"], *skipped, *rescored]:
                found.setdefault(remark, {})[experiment.label] = None
    everyone = len(comparison.experiments)
    return [remark if len(labels) == everyone else f"{listed(labels)}: {remark}" for remark, labels in found.items()]
