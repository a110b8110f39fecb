"""Statistics of a render. Pixels differ by rounding between processors, so a checksum cannot verify a benchmark."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from iebench.benchmark.shards import ShardReader
from iebench.benchmark.shards.members import pixel_map

Statistics = Mapping[str, Mapping[str, float]]
"""For each class, the mean of each statistic over its objects."""

TOLERANCE = 1e-4
"""Of a value that is about 1. For pixels, that is a fortieth of a grey level."""


def statistics_of(reader: ShardReader) -> Statistics:
    index, found = reader.index, defaultdict(list)
    for number, row in enumerate(index.object_first):
        views = index.latents[row : row + index.object_views[number]]
        latents = dict(zip(reader.manifest.latents, views.mean(axis=0), strict=True))
        place = {"is_scored": float(number in index.objects("val"))}
        found[reader.description.classes[index.object_label[number]]].append(_of_view(reader, row) | latents | place)
    return {
        group: {name: round(float(np.mean([each[name] for each in objects])), 6) for name in objects[0]}
        for group, objects in sorted(found.items())
    }


def _of_view(reader: ShardReader, row: int) -> dict[str, float]:
    image = reader.image(row) / 255
    half = len(image) // 2
    found = dict(zip(["red", "green", "blue"], image.mean(axis=(0, 1)), strict=True))
    found |= {"top_left": image[:half, :half].mean(), "contrast": image.std(axis=(0, 1)).mean()}
    found["edges"] = sum(np.abs(np.diff(image, axis=axis)).mean() for axis in (0, 1))
    for name in reader.manifest.recipe.get("outputs", ()):
        member = pixel_map(name, reader.description)
        values = member.load(reader.read(row, member.suffix)).reshape(len(image) ** 2, -1)
        found |= {f"{name}_{channel}": mean for channel, mean in enumerate(values.mean(axis=0, dtype=np.float64))}
    return found


def largest_difference(found: Statistics, stored: Statistics) -> tuple[float, str]:
    """Its size, and what it is of."""
    return max(
        (abs(found.get(group, {}).get(name, np.inf) - value), f"{name} of the class {group}")
        for group, values in stored.items()
        for name, value in values.items()
    )
