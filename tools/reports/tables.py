"""What the tables hold, in plain text cells that any format can escape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from iebench.benchmark.actions import AUGMENTATION_GROUPS, CHANGES, scene_changes
from iebench.benchmark.protocols.metrics import metric_named
from iebench.benchmark.protocols.results import Results
from iebench.benchmark.published import FAMILIES, published_rows
from iebench.tools.reports.experiments import Comparison, Experiment, Summary

_ACCURACIES = ("top1", "top1_agg")
_DEFINITIONS = {"": "pooled R², as in SIE and EquiCaps", "_mean": "per-dimension R², as in seq-JEPA"}
CURVES = {name: metric_named(name).title.removeprefix("top-1, ") for name in ["top1_agg", "top1_mean"]}
_ABSENT = "-"
_RESCORED = "Weights that were evaluated under several seeds count once, with the scores of the lowest seed."


@dataclass
class Section:
    rows: list[list[str]]
    heading: str = ""


@dataclass
class Table:
    title: str
    columns: list[str]
    sections: list[Section] = field(default_factory=list)


def number(metric: str, value: float) -> str:
    return metric_named(metric).format(value)


def _cell(metric: str, summary: Summary | None, intervals: bool = True) -> str:
    if summary is None:
        return _ABSENT
    text = number(metric, summary.mean)
    if summary.deviation is not None:
        return f"{text} ± {number(metric, summary.deviation)}"
    if summary.interval and intervals:
        return f"{text} [{number(metric, summary.interval[0])}, {number(metric, summary.interval[1])}]"
    return text


def _label(experiment: Experiment) -> str:
    runs = max((summary.runs for summary in map(experiment.summary, experiment.metrics) if summary), default=1)
    observations = experiment.runs[0]["details"].get("aggregate", {}).get("observations")
    return experiment.label + f", M={observations}" * bool(observations) + f" ({runs} seeds)" * (runs > 1)


def _constant(runs: Iterable[Results], metric: str) -> str:
    values = [run["constant"][metric] for run in runs if metric in run["constant"]]
    return number(metric, sum(values) / len(values)) if values else _ABSENT


def _columns(suffix: str) -> dict[str, str]:
    """The headline metrics, with their titles."""
    changes = [*scene_changes(), *CHANGES.values()]
    stems = ["rotation", "rotation_absolute", *(change.metric for change in changes)]
    stems += ["position_linear", *(f"{group}_sequence" for group in AUGMENTATION_GROUPS)]
    return {name: metric_named(name).title for name in [*_ACCURACIES, *(f"{stem}_r2{suffix}" for stem in stems)]}


def _published(run: Results, suffix: str, metrics: Sequence[str], comparable: bool) -> list[Section]:
    dataset, sections = run.get("published_table"), []
    for source, rows in published_rows(str(dataset)).items():
        if FAMILIES[source].suffix != suffix:
            continue
        lines = [
            [_published_label(row.method, row.variant), *(row.values.get(metric, _ABSENT) for metric in metrics)]
            for row in rows
            if row.values.keys() & set(metrics)
        ]
        if lines:
            sections.append(
                Section(lines, f"{FAMILIES[source].title}, on {dataset}{'' if comparable else ': not comparable'}")
            )
    return sections


def _published_label(method: str, variant: str) -> str:
    parts = [part.removeprefix("cond=") for part in variant.split(";")]
    if method != "seq-JEPA" and parts == ["none"]:
        return method
    return f"{method} ({', '.join('no action' if part == 'none' else part for part in parts)})"


def family_tables(comparison: Comparison, published: bool = True, intervals: bool = True) -> list[Table]:
    """One table for each definition of R², with the published rows that use it."""
    tables, present = [], {metric for experiment in comparison.experiments for metric in experiment.metrics}
    comparable = all(run.get("comparable") for run in comparison.runs)
    for suffix, definition in _DEFINITIONS.items():
        columns = {metric: title for metric, title in _columns(suffix).items() if metric in present}
        theirs = _published(comparison.runs[0], suffix, list(columns), comparable) if published else []
        if not columns or (suffix and not theirs and columns.keys() <= set(_ACCURACIES)):
            continue
        rows = [
            [_label(experiment), *(_cell(metric, experiment.summary(metric), intervals) for metric in columns)]
            for experiment in comparison.experiments
        ]
        rows.append(["constant predictor", *(_constant(comparison.runs, metric) for metric in columns)])
        tables.append(Table(f"Top-1 (%) and {definition}", ["", *columns.values()], [Section(rows), *theirs]))
    return tables


def observation_table(comparison: Comparison) -> list[Table]:
    paths = {f"path{end}_r2": f"path{end}" for end in ["", "_no_actions", "_no_images", "_last_action"]}
    return [
        *_curve_table(comparison, "Top-1 (%) from M observations", CURVES),
        *_curve_table(comparison, "Path integration over M actions: pooled R²", paths),
    ]


def _curve_table(comparison: Comparison, heading: str, titles: dict[str, str]) -> list[Table]:
    curves = {
        f"{experiment.label}, {title}": experiment.curve(metric)
        for experiment in comparison.experiments
        for metric, title in titles.items()
    }
    lengths = sorted({length for curve in curves.values() for length in curve})
    rows = [
        [label, *(_cell(next(iter(titles)), curve.get(m), False) for m in lengths)]
        for label, curve in curves.items()
        if curve
    ]
    columns = ["", *(f"M={length}" for length in lengths)]
    return [Table(heading, columns, [Section(rows)])] if rows else []


def other_table(comparison: Comparison) -> list[Table]:
    """Every score that the other tables leave out, one a row."""
    shown, experiments = _columns("") | _columns("_mean"), comparison.experiments
    metrics = dict.fromkeys(metric for experiment in experiments for metric in experiment.metrics)
    rows = [
        [
            metric,
            *(_cell(metric, each.summary(metric), False) for each in experiments),
            _constant(comparison.runs, metric),
        ]
        for metric in metrics
        if metric not in shown and "@" not in metric
    ]
    columns = ["", *(experiment.label for experiment in experiments), "constant"]
    return [Table("Other scores", columns, [Section(rows)])] if rows else []


def score_table(run: Results) -> Table:
    """One run in full."""
    rows = [
        [
            metric,
            number(metric, value),
            " to ".join(number(metric, bound) for bound in run["intervals"].get(metric, [])) or _ABSENT,
            _constant([run], metric),
        ]
        for metric, value in run.metrics.items()
        if "@" not in metric
    ]
    return Table("Scores", ["", "score", "95% interval", "constant predictor"], [Section(rows)])


def remarks(comparison: Comparison) -> list[str]:
    """Comparability and the runs' notes. A remark that does not hold for every experiment names those it does."""
    found: dict[str, dict[str, None]] = {}
    for experiment in comparison.experiments:
        for run in experiment.runs:
            reasons = "; ".join(map(str, run["not_comparable_because"]))
            verdict = f"Not comparable with the published table: {reasons}." if reasons else "Evaluated as published."
            skipped = [f"Skipped {task}: {why}" for task, why in run["skipped"].items()]
            for remark in [verdict, *run["notes"], *skipped, *[_RESCORED] * experiment.is_rescored]:
                found.setdefault(remark, {})[experiment.label] = None
    everyone = len(comparison.experiments)
    return [remark if len(labels) == everyone else f"{', '.join(labels)}: {remark}" for remark, labels in found.items()]
