"""What an encoder was trained on, by content."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from iebench.benchmark.classes import SHAPENET_SYNSETS
from iebench.benchmark.shards.hashes import Hashes, exact_hashes
from iebench.benchmark.shards.identity import model_names, name_hashes, object_hashes
from iebench.benchmark.splits import load_split
from iebench.benchmark.views.stored import StoredViews


@dataclass(frozen=True, eq=False)
class Lineage:
    """A record of an encoder's training: the objects that it saw, and the code. By default nothing is known."""

    hashes: Hashes | None = field(default=None, repr=False)
    """The hashes of every object that it was trained on, as from `object_hashes`."""
    data: str | None = None
    """The dataset's fingerprint."""
    split: str | None = None
    steps: int | None = None
    code: str | None = None
    """A digest of the method's code, if that is the user's own."""
    extended_from: tuple[int, ...] = ()
    """Earlier numbers of epochs, under whose schedules some of the steps were taken."""
    classes: tuple[str, ...] = ()
    """The only classes of the split that it was trained on, if it was not all of them."""
    backbone_code: str | None = None
    """Like `code`, for the backbone."""
    init: Mapping[str, Any] | None = None
    """What training began from: its `source`, the `sha256` of its weights, the `parts` taken, and its `lineage`."""
    partial: bool = False
    """Whether it began from weights that may have seen more than `hashes`."""
    published: bool = False
    """Whether it has also seen the papers' training split of ShapeNet, as their released weights have."""
    benchmark: Mapping[str, Any] | None = None
    """The name and version of the benchmark that its dataset is, if any."""

    @classmethod
    def untrained(cls) -> "Lineage":
        return cls(exact_hashes([]), steps=0)

    @classmethod
    def released(cls) -> "Lineage":
        """Of weights that the papers' code trained on the published files."""
        return cls(exact_hashes([]), partial=True, published=True)

    @property
    def known(self) -> bool:
        return self.hashes is not None and not self.partial

    def hashes_in(self, *sources: StoredViews) -> Hashes:
        """What it is known to have seen. Without hashes, that is its training split if that is among `sources`."""
        if self.hashes is not None and self.published:
            return np.concatenate([self.hashes, *map(_published_training, set(sources))])
        if self.hashes is not None:
            return self.hashes
        for source in sources:
            if source.fingerprint == self.data and self.split in source.split_sizes:
                return object_hashes(source.reader, source.objects(str(self.split)))
        return exact_hashes([])

    def describe(self) -> dict[str, Any]:
        """For results, which leave the hashes out."""
        always = {"data": self.data, "split": self.split, "steps": self.steps, "code": self.code}
        # These appear only where they apply, so that other runs still match the results stored of them.
        further: dict[str, Any] = {
            "classes": list(self.classes),
            "backbone_code": self.backbone_code,
            "init": self.init,
            "published": self.published,
            "benchmark": self.benchmark,
        }
        applying = {name: value for name, value in further.items() if value}
        return {"known": self.known, **always, "extended_from": list(self.extended_from), **applying}


def _published_training(source: StoredViews) -> Hashes:
    """The authors list only their validation objects. Every other model of ShapeNet trains."""
    names = [
        (at, name, split)
        for split in source.splits
        for at in source.index.objects(split)
        for name in model_names(source.reader, at)
        if name[0] in SHAPENET_SYNSETS
    ]
    if names and source.description.origin.split != "published":
        rule = load_split("published", "Released weights need that list, to leave out the models that they have seen.")
        names = [(at, name, rule.of(*name)) for at, name, _ in names]
    trained = [(at, name[1:]) for at, name, split in names if split == "train"]
    if source.description.objects_per_scene:  # a scene's own hashes are also those of its other meshes
        return name_hashes(trained)
    return object_hashes(source.reader, np.array([at for at, _ in trained], np.int64))
