"""The parts of a report, as plain text that any format can escape: chapters, tables, cells and plots."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from iebench.benchmark.protocols.metrics.definitions import metric_named
from iebench.tools.reports.experiments import Experiment, Summary

ABSENT = "-"
INTERVALS = "Brackets hold a 95% interval over objects."
DEVIATIONS = "The standard deviation over seeds follows ±."
LEGEND = f"{INTERVALS} {DEVIATIONS}"
BOLD = "The best score is in bold, whether or not its lead is significant."
ARROW = "Where ↓ stands, lower is better."
_CONTROLS = ("_identity", "_random")
_ENDINGS = {"identity": "no transformation", "mean": "per dimension", "random": "random weights"}


class BestCell(str):
    """A cell that holds the best score among those that compete with it."""


@dataclass
class Section:
    """A group of a table's rows.

    A row is a label and then scores. A score's interval or standard deviation follows it after a space.
    """

    rows: list[list[str]]
    heading: str = ""
    comparable: bool = True


@dataclass
class Table:
    """A table of scores. `key` names it in cross-references, and `metrics` are those that it shows.

    `commands` repeat the rows with those labels. In HTML, a table that has some shows them, and can be sorted.
    """

    title: str
    columns: list[str]
    sections: list[Section] = field(default_factory=list)
    key: str = ""
    metrics: Sequence[str] = ()
    commands: dict[str, str] = field(default_factory=dict)


class Plot(NamedTuple):
    """A figure that is saved as PNG or PDF."""

    file: str
    caption: str
    content: bytes
    inches: float
    """The width at which its lettering has the intended size."""


class Chapter(NamedTuple):
    """The part of a report for one comparison. `stem` begins the names of its files and cross-references."""

    title: str
    stem: str
    tables: list[Table]
    figures: list[Plot]
    remarks: list[str]


def number(metric: str, value: float | None) -> str:
    return ABSENT if value is None else metric_named(metric).format(value)


def title_of(name: str) -> str:
    """A metric's title, plus what its name adds: `pets/top1_agg@2` is "pets, top-1, aggregate, M=2"."""
    if not is_known(name):
        return name
    (place, _, rest), title = name.rpartition("/"), metric_named(name).title
    stem, _, length = rest.partition("@")
    words = stem.split("_")
    said = next(n for n in range(1, len(words) + 1) if metric_named("_".join(words[:n])).title == title)
    ending = " ".join(_ENDINGS.get(word, word) for word in words[said:])
    return ", ".join(filter(None, [place, title, ending, length and f"M={length}"]))


def with_arrow(text: str, metric: str) -> str:
    """The text, with a down arrow if lower is better."""
    return text if metric_named(metric).higher_is_better else f"{text} ↓"


def with_unit(text: str, unit: str) -> str:
    return f"{text} ({unit})" if unit else text


def axis(name: str) -> str:
    """A metric's title with its unit and direction."""
    unit = metric_named(name).unit or ("pooled" if name.endswith("_r2") else "")
    return with_arrow(with_unit(title_of(name), unit), name)


def listed(labels: Collection[str]) -> str:
    return ("; " if any("," in label for label in labels) else ", ").join(labels)


def is_known(metric: str) -> bool:
    return not metric_named(metric).definition.startswith(metric_named("").definition)


def scores(
    metric: str, experiments: Sequence[Experiment], intervals: bool = True, published: Sequence[str] = ()
) -> list[str]:
    """A cell for each experiment, and then the `published` cells.

    The best is a `BestCell`. Only rows with the same share of the labels compete.
    """
    cells = [*(_cell(metric, each.summary(metric), intervals) for each in experiments), *published]
    if not is_known(metric) or metric.partition("@")[0].endswith(_CONTROLS):
        return cells
    fractions = [*(each.label_fraction for each in experiments), *[1.0] * len(published)]
    choose = max if metric_named(metric).higher_is_better else min
    for fraction in set(fractions):
        # Scores are compared as they are printed, so that those that look equal are treated equally.
        rows = [row for row, cell in enumerate(cells) if fractions[row] == fraction and cell != ABSENT]
        rivals = {row: float(cells[row].partition(" ")[0]) for row in rows}
        for row, value in rivals.items():
            if len(set(rivals.values())) > 1 and value == choose(rivals.values()):
                cells[row] = BestCell(cells[row])
    return cells


def _cell(metric: str, summary: Summary | None, intervals: bool) -> str:
    if summary is None:
        return ABSENT
    text = number(metric, summary.mean)
    if summary.deviation is not None:
        return f"{text} ± {number(metric, summary.deviation)}"
    if summary.interval and intervals:
        return f"{text} {bracketed(metric, summary.interval)}"
    return text


def bracketed(metric: str, interval: tuple[float, float]) -> str:
    return f"[{number(metric, interval[0])}, {number(metric, interval[1])}]"


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def slug(text: str) -> str:
    """LaTeX takes no special characters in the name of a file or a label."""
    return re.sub(r"[^A-Za-z0-9-]+", "-", text)
