"""What a report holds, whatever its format."""

import re
from typing import NamedTuple

from iebench.tools.reports.cells import Table

INTERVALS = "Brackets hold a 95% interval over objects."
DEVIATIONS = "The standard deviation over seeds follows ±."
LEGEND = f"{INTERVALS} {DEVIATIONS}"
BOLD = "The best score is in bold, whether or not its lead is significant."
ARROW = "Where ↓ stands, lower is better."


class Plot(NamedTuple):
    file: str
    caption: str
    content: bytes
    inches: float
    """The width at which its lettering has the intended size."""


class Chapter(NamedTuple):
    """One comparison. `stem` begins the names of its files and cross-references."""

    title: str
    stem: str
    tables: list[Table]
    figures: list[Plot]
    remarks: list[str]


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def slug(text: str) -> str:
    """LaTeX takes no special characters in the name of a file or a label."""
    return re.sub(r"[^A-Za-z0-9-]+", "-", text)
