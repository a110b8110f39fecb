"""Latents given view by view in a CSV file, in place of drawn ones."""

import hashlib
import json
from array import array
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark.classes import restore_synset
from iebench.benchmark.errors import InputError
from iebench.benchmark.latents import LATENT_NAMES, check_latent
from iebench.benchmark.tables import parse_number, read_table

MAX_VIEW_NUMBER = 1_000_000


class GivenViews(NamedTuple):
    """One object's views, in ascending order."""

    numbers: NDArray[np.int64]
    latents: NDArray[np.float64]


LatentTable = Mapping[tuple[str, str], GivenViews]
"""By (synset, model)."""


def read_latents_csv(path: Path) -> LatentTable:
    # Flat arrays, since a table of the full benchmark has 2.6 million rows.
    rows: dict[tuple[str, str], array[float]] = {}
    for line, (synset, model, *cells) in read_table(path, ["synset", "model", "view", *LATENT_NAMES]):
        try:
            if not model:
                raise InputError("model is empty. Name the object on every row.")
            rows.setdefault((restore_synset(synset), model.replace("\\", "/")), array("d")).extend(_parse_row(cells))
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    if not rows:
        raise InputError(f"{path} has a header but no rows. Give one row for each view.")
    table = {}
    for (synset, model), flat in rows.items():
        values = np.array(flat).reshape(-1, 1 + len(LATENT_NAMES))
        values = values[values[:, 0].argsort()]
        numbers = values[:, 0].astype(np.int64)
        if (twice := numbers[1:][np.diff(numbers) == 0]).size:
            raise InputError(f"{path} lists view {twice[0]} of {synset}/{model} twice. Keep one of those rows.")
        table[synset, model] = GivenViews(numbers, values[:, 1:])
    return table


def _parse_row(cells: list[str]) -> list[float]:
    values = []
    for name, cell in zip(["view", *LATENT_NAMES], cells, strict=True):
        try:
            values.append(parse_number(cell))
        except ValueError:
            raise InputError(f"{name} is {cell!r}. Give a plain number.") from None
    if not (values[0].is_integer() and 0 <= values[0] <= MAX_VIEW_NUMBER) or "," in cells[0]:
        raise InputError(f"view is {cells[0]!r}. Give a whole number from 0 to {MAX_VIEW_NUMBER}.")
    for name, value in zip(LATENT_NAMES, values[1:], strict=True):
        check_latent(name, value)
    return values


def table_digest(table: LatentTable) -> str:
    """Names the table's content in a recipe, however the file was saved."""
    digest = hashlib.sha256()
    for name in sorted(table):
        digest.update(json.dumps([name, table[name].numbers.tolist()]).encode())
        digest.update(table[name].latents.astype("<f8").tobytes())
    return digest.hexdigest()
