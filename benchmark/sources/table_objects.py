"""A table's rows as objects, each with its views, its class and its split."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from iebench.benchmark.errors import InputError
from iebench.benchmark.sources.layout import ClassFolders, one_spelling, read_layout
from iebench.benchmark.sources.table_cells import level_names
from iebench.benchmark.sources.table_rows import Rows
from iebench.benchmark.splits import split_in_cell

Groups = dict[str, list[int]]
"""The rows of each object, by its name."""

_RECURRING = "Mend one; or, if objects' names recur between classes, give `objects='label,object'`"


def group_rows(rows: Rows, by: Sequence[str], images: Sequence[str]) -> Groups:
    """Rows that agree in the columns `by` are views of one object. Without any, each image is an object."""
    groups: Groups = {}
    for name in by:
        if "" in rows.cells[name]:
            raise InputError(f"{rows.where(rows.cells[name].index(''))}: {name} is empty. Name each row's object.")
    spelled = [(rows.cells[name], level_names(rows.cells[name])) for name in by]
    for row, image in enumerate(images):
        parts = [names[cells[row]] for cells, names in spelled]
        if len(parts) > 1:
            parts = [part.replace("%", "%25").replace("/", "%2F") for part in parts]
        groups.setdefault("/".join(parts) or image, []).append(row)
    return groups


def placings(
    rows: Rows, groups: Groups, images: Sequence[str], root: Path, class_folders: ClassFolders | None
) -> tuple[list[str], list[str]]:
    """Each row's split and class, or empty texts: from the table's columns, or else from the folders."""
    given_splits, labels = rows.cells.get("split"), rows.cells.get("label")
    if labels and class_folders:
        raise InputError("`class_folders=` has no effect, since the table has a column label. Leave it out.")
    splits, classes = [""] * len(images), [""] * len(images)
    if not (given_splits and labels):
        folders = [tuple(image.split("/")[:-1]) for image in images]
        is_unlabelled = labels or (not class_folders and _are_no_classes(folders, groups))
        layout = read_layout(folders, images, root, "none" if is_unlabelled else class_folders)
        for row, placed in enumerate(layout):
            if not (placed or given_splits):
                raise InputError(f"{images[row]} is in no split's folder. Move it, or give the table a column split.")
            splits[row], classes[row] = placed[:2] if placed else ("", "")
    if given_splits:
        known: dict[str, str] = {}
        for row, cell in enumerate(given_splits):
            splits[row] = known[cell] = known.get(cell) or split_in_cell(cell, rows.where(row))
    if labels:
        names = level_names([cell for cell in labels if cell])
        spellings = one_spelling(name for name in names.values() if name != "-1")
        classes = [spellings.get(names.get(cell, ""), "") for cell in labels]
    _check_agreement(rows, groups, classes, "has two labels", _RECURRING)
    _check_agreement(rows, groups, splits, "is in two splits", "Keep all of its views in one, or rename one")
    return splits, classes


def _are_no_classes(folders: Sequence[tuple[str, ...]], groups: Groups) -> bool:
    """Whether the folders divide an object's views, or are the objects' own."""
    homes = [{folders[row][:1] for row in each} for each in groups.values()]
    if any(len(home) > 1 for home in homes):
        return True
    objects_in = Counter(folder for each in groups.values() for folder in {folders[row] for row in each})
    alone = max(objects_in.values()) == 1 and len(groups) < len(folders)
    return alone and len({folder[:-1] for folder in objects_in}) == 1


def _check_agreement(rows: Rows, groups: Groups, values: Sequence[str], fault: str, remedy: str) -> None:
    for name, (first, *others) in groups.items():
        for row in others:
            if values[row] != values[first]:
                raise InputError(
                    f"{rows.where(row)}: the object {name!r} {fault}: {values[row] or 'none'} here, and "
                    f"{values[first] or 'none'} in {rows.where(first)}. {remedy}."
                )
