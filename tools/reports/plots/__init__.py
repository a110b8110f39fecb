"""The plots of a comparison. This module draws those that need only the scores in results.json."""

import copy
import json
import logging
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from iebench.tools.reports.document import Plot, axis, one_line, slug
from iebench.tools.reports.experiments import Comparison, Experiment, Summary, training_of
from iebench.tools.reports.plots.breakdowns import Breakdowns
from iebench.tools.reports.plots.by_factor import FactorPlots
from iebench.tools.reports.plots.drawing import (
    CONTROL,
    SETTINGS,
    SPREAD,
    Drawing,
    control,
    error_bars,
    line,
    one_for_each_model,
    panels,
    style,
    style_of,
)
from iebench.tools.reports.plots.pictures import neighbours, task_pictures
from iebench.tools.reports.plots.trade_off import trade_off
from iebench.tools.reports.tables import CURVES, curves_of

logger = logging.getLogger(__name__)

_EQUIVARIANCE = ("rotation", "translation", "augmentation", "position")
_DASHES = ["-", "--", ":", "-."]


def plots(
    comparison: Comparison, stem: str, kind: str, factors: Sequence[str] | None, metrics: Sequence[str] | None
) -> tuple[list[Plot], list[str]]:
    """Draw all plots as `kind`, png or pdf, with names that begin with `stem`.

    Also returns remarks on what could not be drawn. Only `metrics` are drawn, if they are given.
    """
    against, comparison = FactorPlots(comparison), copy.deepcopy(comparison)
    for run in comparison.runs:
        run["metrics"] = {name: score for name, score in run.metrics.items() if not metrics or name in metrics}
    parts = Breakdowns(comparison)
    with _drawing():
        found = [_invariance(comparison), _observations(comparison), _lengths(comparison)]
        found += [*_other_curves(comparison), _labels(comparison)]
        pictures, remarks = task_pictures(comparison)
        found += [parts.by_rotation(), parts.by_class(), *dict(against.drawings(factors, metrics)).values(), *pictures]
        found += neighbours(comparison)
        saved = [each.saved(stem, kind) for each in found if each]
    return saved, parts.remarks() + against.remarks(factors, metrics) + remarks


def trade_off_plots(
    comparison: Comparison, invariance: Sequence[str], equivariance: str, stem: str, kind: str
) -> list[Plot]:
    """A leaderboard's figure, with a panel for each metric of `invariance`."""
    with _drawing():
        drawing = trade_off(comparison, invariance, equivariance)
        return [drawing.saved(stem, kind)] if drawing else []


@contextmanager
def _drawing() -> Iterator[None]:
    with rc_context(SETTINGS), warnings.catch_warnings(record=True) as caught:
        yield
    for message in dict.fromkeys(str(each.message) for each in caught):  # such as a letter that the font lacks
        logger.warning("In a figure: %s", message)


def _invariance(comparison: Comparison) -> Drawing | None:
    """As in seq-JEPA's paper, a model that aggregates has its encoder's R² and its aggregate's top-1."""

    def points(metric: str) -> list[tuple[Experiment, Summary, Summary]]:
        scored = [each for each in comparison.experiments if metric in each.metrics and _top1(each)]
        return [
            (each, x, y) for each in one_for_each_model(scored) if (x := each.summary(metric)) and (y := _top1(each))
        ]

    metrics = list(filter(points, _equivariance_metrics(comparison)))
    if not metrics:
        return None
    (figure, found), legend, controls = panels(len(metrics)), dict[str, Any](), dict[str, Any]()
    for axes, metric in zip(found, metrics, strict=True):
        for experiment, x, y in points(metric):
            look = style_of(comparison, experiment)
            bars = axes.errorbar(x.mean, y.mean, error_bars(y), error_bars(x), elinewidth=0.8, **look)
            legend[experiment.label + (", aggregate" if "top1_agg" in experiment.metrics else "")] = bars.lines[0]
            _mark_lengths(axes, x.mean, experiment.curve("top1_agg"), look["color"])
        controls |= control(axes.axvline, comparison, metric) | control(axes.axhline, comparison, "top1")
        axes.set(xlabel=textwrap.fill(f"equivariance: {axis(metric)}", 42), ylabel=f"invariance: {axis('top1')}")
    caption = f"Invariance against equivariance. Bars are {SPREAD}."
    if any(each.curve("top1_agg") for each in comparison.experiments):
        caption += " A numbered dot is the aggregate of that many observations."
    return Drawing("invariance", caption, figure, legend | controls)


def _top1(experiment: Experiment) -> Summary | None:
    return experiment.summary("top1_agg") or experiment.summary("top1")


def _mark_lengths(axes: Axes, x: float, curve: dict[int, Summary], colour: Any) -> None:
    """Labels alternate between the sides, from the lowest point up, so that close ones stay apart."""
    for place, length in enumerate(sorted(curve, key=lambda length: curve[length].mean)):
        point, (offset, side) = (x, curve[length].mean), [(6, "left"), (-6, "right")][place % 2]
        axes.plot(*point, ".", color=colour, markersize=4)
        look: dict[str, Any] = {"color": colour, "size": "xx-small", "ha": side, "va": "center"}
        axes.annotate(str(length), point, (offset, 0), textcoords="offset points", **look)


def _equivariance_metrics(comparison: Comparison) -> list[str]:
    """One R² for each of the usual changes: the one that leads in the tables."""
    choices = ([f"{change}_r2{suffix}" for suffix in comparison.r2_suffixes] for change in _EQUIVARIANCE)
    scored = ([metric for metric in each if metric in comparison.metrics] for each in choices)
    return [each[0] for each in scored if each]


def _by_training_length(comparison: Comparison) -> list[dict[int, Experiment]]:
    """Experiments that differ only in the number of observations that they were trained on."""
    series: dict[str, dict[int, Experiment]] = {}
    for experiment in one_for_each_model(comparison.experiments):
        encoder = experiment.encoder
        if isinstance(length := encoder.get("observations"), int):
            settings = {**(encoder.get("settings") or {}), "observations": None}
            shared = encoder.get("method"), encoder.get("action"), training_of(experiment.runs[0]), settings
            series.setdefault(json.dumps([shared, experiment.label_fraction], sort_keys=True), {})[length] = experiment
    return [dict(sorted(members.items())) for members in series.values() if len(members) > 1]


def _curves(comparison: Comparison, variants: dict[str, str]) -> list[tuple[str, dict[int, Summary], dict[str, Any]]]:
    """The label, points and look of each line against M."""
    lines = []
    for each in one_for_each_model([each for each in comparison.experiments if any(map(each.curve, variants))]):
        for place, (stem, words) in enumerate(variants.items()):
            if curve := each.curve(stem):
                look = {**style_of(comparison, each), "linestyle": _DASHES[place % len(_DASHES)]}
                lines.append((", ".join(filter(None, [each.label, words])), curve, look))
    if lines:
        controls = {length: comparison.constant(f"{next(iter(variants))}@{length}") for length in lines[0][1]}
        if curve := {length: Summary(score, 1) for length, score in controls.items() if score is not None}:
            lines.append(("constant predictor", curve, CONTROL))
    return lines


def _observations(comparison: Comparison) -> Drawing | None:
    """Scores against the number of observations.

    The encoder's R² does not depend on that number at evaluation, so it is drawn against the number in training.
    """
    curves, series = _curves(comparison, CURVES), _by_training_length(comparison)
    present = {metric for members in series for each in members.values() for metric in each.metrics}
    metrics = [name for name in ["top1_agg", *_equivariance_metrics(comparison)] if name in present][:2]
    if not curves and not metrics:
        return None
    (figure, found), legend = panels(len(metrics) + (1 if curves else 0)), dict[str, Any]()
    if curves:
        axes = found.pop(0)
        legend = {label: line(axes, curve, **look) for label, curve, look in curves}
        axes.set(xlabel="observations at evaluation", ylabel=axis("top1"))
    for axes, metric in zip(found, metrics, strict=True):
        for position, members in enumerate(series, start=len(comparison.experiments)):
            if curve := {length: point for length, each in members.items() if (point := each.summary(metric))}:
                label = f"one model for each length: {next(iter(members.values())).label} and others"
                legend[label] = line(axes, curve, **style(position))
        legend |= control(axes.axhline, comparison, metric)
        axes.set(xlabel="observations in training", ylabel=axis(metric))
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return Drawing("observations", f"Scores against the number of observations. Bands are {SPREAD}.", figure, legend)


def _lengths(comparison: Comparison) -> Drawing | None:
    """A heat map for each series of models that differ in their training length. All share one scale of colours."""
    series = []
    for members in _by_training_length(comparison):
        curves = {length: curve for length, each in members.items() if (curve := each.curve("top1_agg"))}
        if len(curves) > 1:
            series.append((members[min(curves)].label, curves))
    if not series:
        return None
    means = [point.mean for _, curves in series for curve in curves.values() for point in curve.values()]
    (figure, found), low, high = panels(len(series)), min(means), max(means)
    for axes, (label, curves) in zip(found, series, strict=True):
        lengths = sorted({length for curve in curves.values() for length in curve})
        cells = np.array([[own[at].mean if at in own else np.nan for at in lengths] for own in curves.values()])
        axes.imshow(cells, cmap="Blues", vmin=low, vmax=high, origin="lower", aspect="auto")
        for row, column in np.argwhere(np.isfinite(cells)):
            colour = "white" if cells[row, column] > low + 0.55 * (high - low) else "black"
            axes.text(column, row, f"{cells[row, column]:.1f}", color=colour, ha="center", va="center", size="x-small")
        axes.set(xticks=range(len(lengths)), xticklabels=lengths, xlabel="observations at evaluation")
        axes.set(yticks=range(len(curves)), yticklabels=list(curves), ylabel="observations in training")
        axes.set_title(textwrap.fill(one_line(f"{label} and others"), 40), fontsize="medium")
        axes.grid(False)
    return Drawing("lengths", "The aggregate's top-1 (%), by the number of observations.", figure)


def _other_curves(comparison: Comparison) -> Iterator[Drawing]:
    for root, variants in curves_of(comparison).items():
        if root != "top1":
            figure, (axes,) = panels(1)
            legend = {label: line(axes, curve, **look) for label, curve, look in _curves(comparison, variants)}
            axes.set(xlabel="M", ylabel=axis(root))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            yield Drawing(slug(root), f"Scores against M: {axis(root)}. Bands are {SPREAD}.", figure, legend)


def _labels(comparison: Comparison) -> Drawing | None:
    scored = [(each, point) for each in reversed(comparison.experiments) if (point := each.summary("top1"))]
    shares = sorted({100 * each.label_fraction for each, _ in scored})
    if len(shares) < 2:
        return None
    (figure, (axes,)), legend = panels(1), dict[str, Any]()
    for first in one_for_each_model(comparison.experiments):
        if curve := {100 * each.label_fraction: point for each, point in scored if each.model == first.model}:
            legend[first.model] = line(axes, curve, **style_of(comparison, first))
    legend |= control(axes.axhline, comparison, "top1")
    axes.set(xscale="log", xlabel="labels that the probe had (%)", ylabel=axis("top1"))
    axes.set_xticks(shares, [f"{share:g}" for share in shares])
    axes.xaxis.set_minor_locator(NullLocator())
    return Drawing("labels", f"Top-1 against the share of the labels. Bands are {SPREAD}.", figure, legend)
