"""Reference views, from a dataset or from loose pictures."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from iebench.benchmark.errors import InputError
from iebench.benchmark.images import as_rgb, open_image
from iebench.benchmark.latent_table import read_latents_csv
from iebench.benchmark.shards import ShardReader
from iebench.render.engines import Frame


class Reference(NamedTuple):
    synset: str
    model: str
    latents: NDArray[np.float64]
    read: Callable[[], Frame]


def read_references(folder: Path) -> list[Reference]:
    """An object's views are adjacent. Loose pictures are `<synset>_<model>_<view>.png`, with any `..._mask.png`."""
    if (folder / "latents.csv").is_file():
        return [
            Reference(synset, model, latents, partial(_from_files, folder, f"{synset}_{model}_{number}"))
            for (synset, model), views in read_latents_csv(folder / "latents.csv").items()
            for number, latents in zip(*views, strict=True)
        ]
    reader = ShardReader(folder)
    if not reader.manifest.has_latents:
        raise InputError(f"{folder} has no latents to draw again. Give a dataset from `iebench render`.")
    index = reader.index
    return [
        Reference(*index.name_of(index.object[row]), np.array(index.latents[row]), partial(_from_shards, reader, row))
        for row in range(len(index))
    ]


def _from_files(folder: Path, stem: str) -> Frame:
    image, mask = folder / f"{stem}.png", folder / f"{stem}_mask.png"
    coverage = as_rgb(open_image(mask, str(mask)))[..., 0] if mask.exists() else None
    return Frame(as_rgb(open_image(image, str(image))), coverage)


def _from_shards(reader: ShardReader, row: int) -> Frame:
    has_mask = "mask.png" in reader.manifest.members
    return Frame(
        reader.image(row), np.asarray(Image.open(io.BytesIO(reader.read(row, "mask.png")))) if has_mask else None
    )
