"""Grouping results: into those that may share a table, and those that are seeds of one experiment."""

import hashlib
import json
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from iebench.benchmark.errors import InputError, choose
from iebench.benchmark.io import file_kinds
from iebench.benchmark.io.redaction import last_name, without_folders
from iebench.benchmark.protocols.results.schema import RESULTS, Results, code_of
from iebench.tools.arguments import split_names


@dataclass(frozen=True)
class Summary:
    """A score over seeds. One run has its `interval`, and several have their sample standard `deviation`."""

    mean: float
    runs: int
    deviation: float | None = None
    interval: tuple[float, float] | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return self.interval or (self.mean - (self.deviation or 0), self.mean + (self.deviation or 0))

    @classmethod
    def of(cls, values: Sequence[float], interval: Sequence[float] | None) -> "Summary":
        """`values` has a score for each seed, and `interval` is that of the first."""
        if len(values) == 1:
            return cls(values[0], 1, interval=(interval[0], interval[1]) if interval else None)
        return cls(statistics.fmean(values), len(values), statistics.stdev(values))


@dataclass
class Experiment:
    """The seeds of one `model`, all probed with the same share of the labels."""

    model: str
    runs: list[Results]
    label: str = field(init=False)

    def __post_init__(self) -> None:
        self.label = self.model
        if self.label_fraction != 1:
            self.label += f", {self.label_fraction * 100:g}% of labels"

    @property
    def label_fraction(self) -> float:
        return _label_fraction(self.runs[0])

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(metric for run in self.runs for metric in run.metrics))

    @property
    def encoder(self) -> dict[str, Any]:
        return self.runs[0]["encoder"]

    @property
    def is_rescored(self) -> bool:
        """Whether some weights were evaluated under several seeds."""
        evaluations = {(_weights(run), _evaluation_seed(run)) for run in self.runs}
        return len(evaluations) > len(dict(evaluations))

    def seeds(self, metric: str) -> list[Results]:
        """A run for each training seed that has `metric`.

        The same weights count once, however often they were scored.
        """
        scored = sorted((run for run in self.runs if metric in run.metrics), key=_evaluation_seed, reverse=True)
        return list({_weights(run): run for run in scored}.values())

    def summary(self, metric: str) -> Summary | None:
        runs = self.seeds(metric)
        return Summary.of([run.metrics[metric] for run in runs], runs[0]["intervals"].get(metric)) if runs else None

    def curve(self, metric: str) -> dict[int, Summary]:
        """A metric against the number of observations at evaluation."""
        lengths = [name.removeprefix(f"{metric}@") for name in self.metrics if name.startswith(f"{metric}@")]
        found = {int(length): self.summary(f"{metric}@{length}") for length in lengths if length.isdecimal()}
        return {length: summary for length, summary in sorted(found.items()) if summary}


@dataclass
class Comparison:
    """A group of experiments that were scored on the same data under the same protocol."""

    experiments: list[Experiment]
    title: str

    @property
    def runs(self) -> list[Results]:
        return [run for experiment in self.experiments for run in experiment.runs]

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(metric for experiment in self.experiments for metric in experiment.metrics))

    @property
    def is_as_published(self) -> bool:
        return all(run.get("comparable") for run in self.runs)

    @property
    def r2_suffixes(self) -> list[str]:
        """The endings of the two definitions of R², with the one that leads first.

        A constant has a high pooled R², which would pass for a published score. Its per-dimension R² is 0.
        """
        has_mean = any("_r2_mean" in metric for metric in self.metrics)
        return ["_mean", ""] if has_mean and not self.is_as_published else ["", "_mean"]

    def costs(self) -> "Comparison":
        """The same experiments, with each run's costs in place of its scores."""
        experiments = [
            Experiment(each.model, [Results(run, metrics=run["cost"]) for run in each.runs])
            for each in self.experiments
        ]
        return Comparison(experiments, self.title)

    def constant(self, metric: str) -> float | None:
        """The score of the constant predictor, or of chance."""
        values = [run["constant"][metric] for run in self.runs if metric in run["constant"]]
        return statistics.fmean(values) if values else None


def find_results(paths: Iterable[Path]) -> list[Results]:
    """Each path is a results file, or a folder that has some at any depth."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = sorted(path.rglob(RESULTS)) if path.is_dir() else [path] if path.is_file() else []
        remedy = f"Give the `out=` folder of an evaluation, or its {RESULTS}."
        if path.is_file() or not found:
            file_kinds.refuse_other_kind(path, file_kinds.RESULTS, remedy)
        if not found:
            raise InputError(f"{path} {f'holds no {RESULTS}' if path.exists() else 'does not exist'}. {remedy}")
        files |= {file.resolve(): file for file in found}
    return [Results.read(file) for file in files.values()]


def chosen_metrics(given: str | Sequence[str] | None, present: Sequence[str]) -> list[str]:
    """The names that the user gave, checked, or else all that are `present`."""
    known = list(dict.fromkeys(present))
    names = known if given is None else list(filter(None, split_names(given))) or [""]
    return list(dict.fromkeys(choose("metric", name, known) for name in names))


def comparisons_of(results: Sequence[Results]) -> list[Comparison]:
    tables = _groups(results, _share_a_table)
    titles = [_title(runs[0]) for runs in tables]
    return [
        Comparison(_experiments(runs), title if titles.count(title) == 1 else f"{title} ({_data_hash(runs[0])})")
        for runs, title in zip(tables, titles, strict=True)
    ]


def named_comparisons(results: Sequence[Results]) -> list[Comparison]:
    """For runs whose names are known to be distinct, as in a study. The rows have just those names."""
    comparisons = comparisons_of(results)
    for experiment in (each for comparison in comparisons for each in comparison.experiments):
        experiment.model = experiment.label = experiment.runs[0]["name"]
    return comparisons


def training_of(run: Results) -> dict[str, Any]:
    """A run's lineage. If that has no fingerprint of the training data, the dataset's name stands in.

    A named benchmark is the same data on every processor, whatever its fingerprint.
    """
    lineage = run["lineage"]
    return {**lineage, "data": lineage.get("benchmark") or lineage.get("data") or run["encoder"].get("data")}


def _experiments(runs: Sequence[Results]) -> list[Experiment]:
    """An experiment for each model and share of the labels. Those with the most labels come first."""
    rows = [
        Experiment(model, seeds)
        for model, own in _named(_groups(runs, _share_a_model))
        for seeds in _groups(own, lambda first, second: _label_fraction(first) == _label_fraction(second))
    ]
    return sorted(rows, key=lambda row: -row.label_fraction)


def _groups(results: Sequence[Results], agree: Callable[[Results, Results], bool]) -> list[list[Results]]:
    """Each run joins the first group with all of whose members it agrees."""
    groups: list[list[Results]] = []
    for run in results:
        group = next((group for group in groups if all(agree(run, other) for other in group)), None)
        if group is None:
            groups.append(group := [])
        group.append(run)
    return groups


def _share_a_table(first: Results, second: Results) -> bool:
    return first.shares_protocol(second) and first.data_key == second.data_key and first.shares_sets(second)


def _share_a_model(first: Results, second: Results) -> bool:
    if _experiment_key(first) != _experiment_key(second):
        return False
    one, other = first["encoder"], second["encoder"]
    if _weights(first) == _weights(second):
        # The same weights can be read into other layers, as with another stem.
        alike = all(one.get(name) == other.get(name) for name in ["seed", "layers_sha256"])
        contradicts = _label_fraction(first) == _label_fraction(second) and first.contradicts(second)
        return alike and code_of(one) == code_of(other) and not contradicts
    # Other weights from the same settings and seed are not another seed: perhaps an earlier epoch.
    return one.get("seed") != other.get("seed") or (one.get("seed") is None and bool(first.get("name")))


def _key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True)


def _weights(run: Results) -> str:
    return _key(run["encoder"].get("weights_sha256"))


def _label_fraction(run: Results) -> float:
    return (run.get("subset") or {}).get("label_fraction") or 1.0


def _evaluation_seed(run: Results) -> int:
    return seed if isinstance(seed := run["protocol"].get("seed"), int) else 0


def _experiment_key(run: Results) -> list[Any]:
    """What the seeds of one experiment have in common.

    If a run records no training settings, the same `name` makes it a seed. A name never overrules recorded settings.
    """
    encoder = run["encoder"]
    recorded = [*map(encoder.get, ["recipe", "settings", "settings_sha256", "preprocessing", "action"])]
    recorded += map(encoder.get, ["arch", "key", "layer", "pool", "patch_size"])
    if encoder.get("settings"):
        return [run.get("name"), training_of(run), recorded, encoder.get("method")]
    return [run.get("name") or [encoder.get("method"), _weights(run)], training_of(run), recorded]


def _title(run: Results) -> str:
    names = dict.fromkeys(str(run[part].get("name")) for part in ("data", "test_data") if run[part])
    protocol = f"{run['protocol'].get('name')} protocol, version {run['protocol'].get('version')}"
    subset, data = run.get("subset") or {}, ", scored on ".join(names) or "Transfer"
    if classes := subset.get("classes"):
        data += f" ({', '.join(map(str, classes))})" if len(classes) <= 5 else f" ({len(classes)} classes)"
    if subset.get("tuning"):
        data += ", held-out part of train, for tuning"
    return f"{data}: {protocol}"


def _data_hash(run: Results) -> str:
    """Tells apart tables whose data have the same name and different content."""
    content = _key(run.data_key, run["sets"], {**run["protocol"], "seed": None})
    return hashlib.sha256(content.encode()).hexdigest()[:8]


def _named(groups: list[list[Results]]) -> list[tuple[str, list[Results]]]:
    """A label for each group. Groups of the same name get the settings in which they differ, as in `sie (lr=0.01)`.

    If the groups have several recipes, each label names its own.
    """
    experiments = [Experiment(str(runs[0].get("name") or runs[0]["encoder"].get("method")), runs) for runs in groups]
    recipes = {each.encoder.get("recipe") for each in experiments} - {None}
    for label, count in Counter(experiment.model for experiment in experiments).items():
        same_name = [experiment for experiment in experiments if experiment.model == label]
        settings = [_settings(experiment) for experiment in same_name]
        names = dict.fromkeys(name for own in settings for name in own)
        differing = [name for name in names if len({_key(own.get(name)) for own in settings}) > 1]
        if len(recipes) > 1 and "recipe" not in differing:
            differing.insert(0, "recipe")
        details = [[f"{name}={own[name]}" for name in differing if own.get(name) is not None] for own in settings]
        for experiment, own in zip(same_name, details, strict=True):
            if count > 1 and (details.count(own) > 1 or not own):
                own = [*own, str(experiment.encoder.get("sha256") or experiment.encoder.get("weights_sha256"))[:8]]
            if own:
                experiment.model += f" ({', '.join(own)})"
    uses: Counter[str] = Counter()
    for experiment in experiments:  # one file can be scored in ways that no setting shows
        uses[label := experiment.model] += 1
        if uses[label] > 1:
            experiment.model += f" #{uses[label]}"
    return [(experiment.model, experiment.runs) for experiment in experiments]


def _settings(experiment: Experiment) -> dict[str, Any]:
    encoder = experiment.encoder
    own = encoder.get("settings") or encoder.get("preprocessing")
    lineage = experiment.runs[0]["lineage"]
    details = {"data": (lineage.get("data") or "")[:8] or last_name(encoder.get("data")), "steps": lineage.get("steps")}
    details |= {name: encoder.get(name) for name in ("recipe", "patch_size")}
    details["code"] = (lineage.get("code") or "")[:8] or None
    details["extended_from"] = "+".join(map(str, lineage.get("extended_from") or [])) or None
    details["classes"] = "+".join(map(str, lineage.get("classes") or [])) or None
    details["init"] = lineage["init"].get("source") if isinstance(lineage.get("init"), dict) else None
    return {**without_folders(own if isinstance(own, dict) else {}), **details}
