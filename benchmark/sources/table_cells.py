"""A table's cells as factors: which columns are what, and their numbers however a spreadsheet spells them."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from iebench.benchmark.columns import QUATERNION, Column, ColumnKind
from iebench.benchmark.errors import InputError
from iebench.benchmark.io.tables import column_key
from iebench.benchmark.poses import Array
from iebench.benchmark.sources.layout import one_spelling

logger = logging.getLogger(__name__)

Where = Callable[[int], str]
"""A row's file and line, from its position."""

ROLES = ("file_name", "object", "label", "split")
# Actions, scores or keys of loaded items have these names already, and would keep their meaning.
_TAKEN = re.compile(r"none|class|quaternion|matrix|translation(_base)?|.*_(absolute|sequence|linear)")
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity)", re.IGNORECASE)
_SPACING = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(\D|$))")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_LENGTH_TOLERANCE = 0.02


@dataclass(frozen=True)
class Meanings:
    """What the user says of the columns. Each field is the argument of `import_dataset` that has its name."""

    objects: Sequence[str] = ()
    label: Sequence[str] = ()
    radians: Sequence[str] = ()
    degrees: Sequence[str] = ()
    categories: Sequence[str] = ()
    quaternion_xyzw: Sequence[str] = ()
    quaternion_wxyz: Sequence[str] = ()
    ignore: Sequence[str] = ()

    def given(self) -> dict[str, Sequence[str]]:
        return {field.name: names for field in fields(self) if (names := getattr(self, field.name))}

    def by_column(self, header: Sequence[str]) -> dict[str, tuple[str, int]]:
        """The argument that names each column, and its place there. `objects` and `label` go with any other."""
        found: dict[str, tuple[str, int]] = {}
        if self.quaternion_xyzw and self.quaternion_wxyz:
            raise InputError("A table has one rotation. Give `quaternion_xyzw=` or `quaternion_wxyz=`, not both.")
        for argument, names in self.given().items():
            if argument.startswith("quaternion") and len(names) != 4:
                raise InputError(f"`{argument}=` names {len(names)} columns. Give four, in that order.")
            for place, name in enumerate(column_named(each, header, argument) for each in names):
                if argument in ("objects", "label"):
                    continue
                if name == "file_name" or (name in ROLES and argument != "ignore"):
                    raise InputError(f"The column {name} is no factor. Leave it out of `{argument}=`, or rename it.")
                if name in found:
                    raise InputError(f"`{found[name][0]}=` and `{argument}=` both name {name}. Give it one meaning.")
                found[name] = argument, place
        return found


def column_named(name: str, header: Sequence[str], argument: str) -> str:
    if found := [column for column in header if column_key(column) == column_key(name)]:
        return found[0]
    raise InputError(f"`{argument}=` names {name!r}, but the table has only: {', '.join(header)}.")


class Factors(NamedTuple):
    columns: tuple[Column, ...]
    values: Array
    """(rows, columns)."""


def read_factors(cells: Mapping[str, Sequence[str]], meanings: Meanings, rows: int, where: Where) -> Factors:
    """Every column that is named or numeric. The others are left out, with a warning unless they have a role."""
    said = meanings.by_column(list(cells))
    kept = {name: each for name, each in cells.items() if name not in ROLES and said.get(name, [""])[0] != "ignore"}
    spelled = {
        name: {cell: _plain(cell) for cell in dict.fromkeys(each)}
        for name, each in kept.items()
        if said.get(name, [""])[0] != "categories"
    }
    numeric = {name: texts for name, texts in spelled.items() if name in said or _is_numeric(kept[name], texts)}
    telling = set(map(column_key, [*meanings.objects, *meanings.label]))
    if text := [name for name in spelled if name not in numeric and column_key(name) not in telling]:
        logger.warning(
            "Left out, since they hold no numbers: the column(s) %s. Use them with `categories=`, `label=` or "
            "`objects=`, or silence this with `ignore=`.",
            ", ".join(text),
        )
    marks = {_decimal_mark(each) for texts in numeric.values() for each in texts.values()} - {""}
    columns, values = [], []
    for name, each in kept.items():
        argument, place = said.get(name, ("", 0))
        if argument == "categories":
            column, found = _category(name, each, where)
        elif name in numeric:
            found = _numbers(name, each, numeric[name], marks, where)
            column = Column(name, _kind(argument, place))
            found = _in_radians(name, found, argument) if column.kind == "angle" else found
        else:
            continue
        columns.append(column)
        values.append(found)
    factors = Factors(tuple(columns), np.array(values, np.float64).reshape(len(values), rows).T)
    _check_names(factors.columns)
    _check_quaternions(factors, where)
    return factors


def _kind(argument: str, place: int) -> ColumnKind:
    if argument.startswith("quaternion"):
        return QUATERNION["xyzw".index(argument[-4:][place])]
    return "angle" if argument else "number"


def _plain(cell: str) -> str:
    return _SPACING.sub("", cell.replace("\N{MINUS SIGN}", "-"))


def _is_numeric(cells: Sequence[str], texts: Mapping[str, str]) -> bool:
    """Whether most of what is filled in is numbers. The rest is then an error, and no reason to drop the column."""
    numbers = {cell for cell, text in texts.items() if _NUMBER.fullmatch(text)}
    return 2 * sum(cell in numbers for cell in cells) >= max(sum(map(bool, cells)), 1)


def _decimal_mark(text: str) -> str:
    """The one that this number shows. 1,234 and 1.234 show none."""
    last = max(".,", key=text.rfind)
    return last if last in text and _NUMBER.fullmatch(text) and not _GROUPED[last].fullmatch(text) else ""


def _number(text: str, marks: set[str]) -> float:
    """`marks` are the decimal marks that the table's other numbers show."""
    if not _NUMBER.fullmatch(text):
        raise ValueError
    mark = _decimal_mark(text)
    if not mark and (used := set(text) & {*".,"}):
        (sign,) = used
        if text.count(sign) > 1:
            return float(text.replace(sign, ""))
        if marks - {sign} or (sign == "," and not marks):
            raise InputError(
                f"which could be {float(text.replace(sign, '.')):g} or {text.replace(sign, '')}. "
                "Save the table with decimal points, and without marks between thousands"
            )
        mark = sign
    whole, _, fraction = text.rpartition(mark) if mark else (text, "", "")
    if any(each in whole and (each == mark or not _GROUPED[each].fullmatch(whole)) for each in ".,"):
        raise ValueError
    if not np.isfinite(number := float(re.sub("[.,]", "", whole) + "." * bool(mark) + fraction)):
        raise ValueError
    return number


def _numbers(name: str, cells: Sequence[str], texts: Mapping[str, str], marks: set[str], where: Where) -> Array:
    known = {}
    for cell, text in texts.items():
        try:
            known[cell] = _number(text, marks)
        except InputError as error:
            raise InputError(f"{where(cells.index(cell))}: {name} is {cell!r}, {error}.") from None
        except ValueError:
            raise InputError(
                f"{where(cells.index(cell))}: {name} is {repr(cell) if cell else 'empty'}. Give a plain number, "
                "or name that column in `categories=` or `ignore=`."
            ) from None
    return np.array([known[cell] for cell in cells])


def _in_radians(name: str, values: Array, unit: str) -> Array:
    most = np.abs(values).max()
    if most > 4 * np.pi if unit == "radians" else 0 < most < 6.3:
        logger.warning("%s is read in %s, as given, though its largest value is %g.", name, unit, most)
    return np.radians(values) if unit == "degrees" else values


def level_names(cells: Sequence[str]) -> dict[str, str]:
    """Each cell's level, in the levels' order: numbers by value, so that 2 and 2.0 are one and come before 10."""
    distinct = set(cells)
    if not all(re.fullmatch(r"-?\d{1,15}(\.\d+)?", cell) for cell in distinct):
        return {cell: cell for cell in sorted(distinct)}
    named = {cell: re.sub(r"\.0+$", "", cell) for cell in distinct}
    return dict(sorted(named.items(), key=lambda each: (float(each[1]), each)))


def _category(name: str, cells: Sequence[str], where: Where) -> tuple[Column, Array]:
    if "" in cells:
        raise InputError(f"{where(cells.index(''))}: {name} is empty. Give every row a category, such as none.")
    spellings = one_spelling(cells)
    levels = level_names(list(spellings.values()))
    names = {cell: levels[name] for cell, name in spellings.items()}
    places = {level: place for place, level in enumerate(dict.fromkeys(levels.values()))}
    return Column(name, "category", tuple(places)), np.array([places[names[cell]] for cell in cells], np.float64)


def _check_names(columns: Sequence[Column]) -> None:
    turns = any(column.kind in QUATERNION for column in columns)
    for column in columns:
        key = column_key(column.name)
        if column.kind not in QUATERNION and (_TAKEN.fullmatch(key) or (turns and key == "rotation")):
            raise InputError(
                f"A factor cannot be called {column.name}: that name has a meaning in actions or scores. "
                f"Rename the column, or give `ignore={column.name!r}`."
            )


def _check_quaternions(factors: Factors, where: Where) -> None:
    if parts := [place for place, column in enumerate(factors.columns) if column.kind in QUATERNION]:
        lengths = np.linalg.norm(factors.values[:, parts], axis=1)
        if (wrong := np.flatnonzero(np.abs(lengths - 1) > _LENGTH_TOLERANCE)).size:
            names = ", ".join(factors.columns[place].name for place in parts)
            raise InputError(
                f"{where(int(wrong[0]))}: {names} have the length {lengths[wrong[0]]:.3g}, so they are no rotation. "
                "Give a unit quaternion."
            )
