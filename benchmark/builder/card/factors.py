"""What the card says of a table's factors."""

from iebench.benchmark.columns import QUATERNION, Column
from iebench.benchmark.shards import Manifest

TABLE_FIELDS = "`model` (the object), `view`, `file_name`, `image_mark` (a digest of the pixels) and the factors"
_MOST_LEVELS = 100


def factors_section(manifest: Manifest) -> str:
    if not manifest.columns:
        return ""
    # Indented, so that no name is taken for markup.
    lines = "".join(f"    {column.name}: {_meaning(column)}\n" for column in manifest.columns)
    return f"## Factors\n\nEach is a field of `json`, or of its `table` if another field has that name.\n\n{lines}\n"


def _meaning(column: Column) -> str:
    if column.kind in QUATERNION:
        return f"{column.kind[1]} of the quaternion that turns the object"
    if column.kind != "category":
        return "an angle in radians" if column.kind == "angle" else "a number"
    if len(column.levels) > _MOST_LEVELS:
        return f"one of {len(column.levels):,} categories, which manifest.json lists"
    return "a category: " + ", ".join(f"{at} is {' '.join(name.split())}" for at, name in enumerate(column.levels))
