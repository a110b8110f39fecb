"""A table with a row for each image: its cells by column, and the image of each row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from iebench.benchmark.errors import InputError
from iebench.benchmark.io.names import Names
from iebench.benchmark.io.tables import column_key, read_table
from iebench.benchmark.sources.table_cells import ROLES

_SYNONYMS = {
    "file_name": ("filename", "file", "file_path", "filepath", "path", "image", "image_path", "image_name"),
    "label": ("class",),
}


class TableFile(NamedTuple):
    title: str
    """For messages."""
    source: Path | bytes
    folder: str = ""
    """Where among the images it lies, with a closing slash. Its names are looked up from there first."""


@dataclass
class Rows:
    """Of one table, or of several with the same columns."""

    cells: dict[str, list[str]] = field(default_factory=dict)
    lines: list[int] = field(default_factory=list)
    tables: list[TableFile] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.tables[row].title}, line {self.lines[row]}"


def read_rows(tables: Sequence[TableFile]) -> Rows:
    rows, distinct = Rows(), dict[str, str]()
    for table in tables:
        columns: list[list[str]] = []
        content = table.source if isinstance(table.source, bytes) else None
        path = table.source if isinstance(table.source, Path) else Path(table.title)
        for line, row in read_table(path, ROLES[:1], ROLES[1:], _SYNONYMS, others=True, content=content):
            columns = columns or _columns_for(list(row), rows, table)
            for column, cell in zip(columns, row.values(), strict=True):
                column.append(distinct.setdefault(cell, cell))  # most cells repeat, and are held once
            rows.lines.append(line)
            rows.tables.append(table)
        if not columns:
            raise InputError(f"{table.title} has a header but no rows. Give one row for each image.")
    return rows


def _columns_for(header: Sequence[str], rows: Rows, table: TableFile) -> list[list[str]]:
    """A name keeps its letters and digits, so that it can be part of an action and of a metric's name."""
    names = [re.sub(r"\W+", "_", name).strip("_") or f"column_{place + 1}" for place, name in enumerate(header)]
    keys = list(map(column_key, names))
    if twice := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
        raise InputError(f"{table.title} has two columns named {twice[0]}. Remove one.")
    rows.cells = rows.cells or {name: [] for name in names}
    known = {column_key(name): cells for name, cells in rows.cells.items()}
    if odd := known.keys() ^ set(keys):
        raise InputError(
            f"Only one of {rows.tables[0].title} and {table.title} has the column {min(odd)}. Give both the same."
        )
    return [known[key] for key in keys]


def image_of_each(rows: Rows, images: Sequence[str], root: Path) -> list[int]:
    """Each row's position in `images`. Every image must have exactly one row."""
    names, row_of = Names((name, number) for number, name in enumerate(images)), dict[int, int]()
    stems = Names((name.rpartition(".")[0], number) for number, name in enumerate(images))
    for row, name in enumerate(rows.cells["file_name"]):
        folder = rows.tables[row].folder
        found = (folder and names.find(folder + name.removeprefix("./"))) or names.find(name)
        if not (found := found or stems.find(name)):
            raise InputError(
                f"{rows.where(row)}: {root} has no image {name!r}; its images have names such as {images[0]}. "
                "Mend or remove that row."
            )
        if len(found) > 1:
            raise InputError(
                f"{rows.where(row)}: {name!r} could be {images[found[0]]} or {images[found[-1]]}. Give its whole path."
            )
        if (earlier := row_of.setdefault(found[0], row)) != row:
            raise InputError(
                f"{rows.where(row)}: {images[found[0]]} has a row already, at line {rows.lines[earlier]}. "
                "Keep one of them."
            )
    if unlisted := [name for number, name in enumerate(images) if number not in row_of]:
        raise InputError(
            f"{rows.tables[0].title} has no row for {unlisted[0]} ({len(unlisted):,} of {len(images):,} images have "
            "none). Add a row for each, or move them out of the folder."
        )
    return list(row_of)
