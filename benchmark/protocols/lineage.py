"""What an encoder was trained on, by content. An encoder carries it as its attribute `lineage`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from iebench.benchmark.cores import usable_cores
from iebench.benchmark.protocols.encoder import provenance_of
from iebench.benchmark.shards import ShardReader
from iebench.benchmark.shards.identity import identities, picture_mark

Marks = NDArray[np.uint64]
_IMAGES_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Lineage:
    """By default, nothing is known."""

    marks: Marks | None = field(default=None, repr=False)
    """Of every object that it was trained on, as from `marks_of_split`."""
    data: str | None = None
    """The dataset's fingerprint."""
    split: str | None = None
    steps: int | None = None
    code: str | None = None
    """A digest of the method's code, if that is the user's own."""
    extended_from: tuple[int, ...] = ()
    """Earlier numbers of epochs, under whose schedules some of the steps were taken."""

    def marks_in(self, *readers: ShardReader) -> Marks:
        """What it is known to have seen. Without marks, that is its training split if a reader has that very data."""
        if self.marks is not None:
            return self.marks
        for reader in readers:
            if reader.manifest.fingerprint == self.data and self.split in reader.manifest.splits:
                return identities(reader)[reader.index.objects(str(self.split))]
        return np.empty(0, np.uint64)

    def describe(self) -> dict[str, Any]:
        """For results, which leave the marks out."""
        fields = {name: value for name, value in vars(self).items() if name != "marks"}
        return {"known": self.marks is not None, **fields, "extended_from": list(self.extended_from)}


def lineage_of(encoder: nn.Module) -> Lineage:
    if isinstance(declared := getattr(encoder, "lineage", None), Lineage):
        return declared
    untrained = (provenance_of(encoder).source or "").startswith("random:")
    return Lineage(np.empty(0, np.uint64), steps=0) if untrained else Lineage()


def marks_of_split(reader: ShardReader, split: str) -> Marks:
    """Its objects' identities and, for plain images, each `picture_mark`: that decodes them all once."""
    marks = [identities(reader)[reader.index.objects(split)].ravel()]
    rows = range(0) if reader.manifest.has_latents else reader.index.rows(split)
    with ThreadPoolExecutor(usable_cores()) as pool:
        for at in range(0, len(rows), _IMAGES_AT_ONCE):
            found = pool.map(lambda row: picture_mark(reader.image(row)[..., :3]), rows[at : at + _IMAGES_AT_ONCE])
            marks.append(np.fromiter(found, np.uint64))
    return np.unique(np.concatenate(marks))
