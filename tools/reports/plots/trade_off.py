"""Invariance against equivariance, for more models than a legend's colours could tell apart."""

import textwrap
from collections.abc import Sequence
from typing import Any

from iebench.tools.reports.document import axis
from iebench.tools.reports.experiments import Comparison
from iebench.tools.reports.plots.drawing import SPREAD, Drawing, error_bars, panels, style

_MOST_LETTERS, _PANEL_INCHES = 40, 4.4


def trade_off(comparison: Comparison, invariance: Sequence[str], equivariance: str) -> Drawing | None:
    """A panel for each metric of `invariance`. Each point has its model's number."""
    scored = [(each, x) for each in comparison.experiments if (x := each.summary(equivariance))]
    metrics = [metric for metric in invariance if any(each.summary(metric) for each, _ in scored)]
    if not metrics:
        return None
    (figure, found), legend = panels(len(metrics), height=3.8), dict[str, Any]()
    figure.set_figwidth(_PANEL_INCHES * len(metrics))
    for axes, metric in zip(found, metrics, strict=True):
        for position, (experiment, x) in enumerate(scored):
            if y := experiment.summary(metric):
                look, number = style(position), str(position + 1)
                bars = axes.errorbar(x.mean, y.mean, error_bars(y), error_bars(x), elinewidth=0.6, markersize=4, **look)
                axes.annotate(number, (x.mean, y.mean), (3, 3), textcoords="offset points", size="small")
                legend[f"{number}  {experiment.label[:_MOST_LETTERS]}"] = bars.lines[0]
        axes.set(xlabel=textwrap.fill(f"equivariance: {axis(equivariance)}", 42), ylabel=f"invariance: {axis(metric)}")
    return Drawing("invariance", f"Invariance against equivariance. Bars are {SPREAD}.", figure, legend)
