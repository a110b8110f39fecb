"""Shards as a `ViewSource`."""

from abc import abstractmethod
from collections.abc import Callable, Container
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from iebench.benchmark.named_benchmarks import benchmark_with
from iebench.benchmark.poses import Integers
from iebench.benchmark.shards import Location, Manifest, ShardReader
from iebench.benchmark.shards.decoding import typical_side
from iebench.benchmark.shards.index import Index
from iebench.benchmark.views.shuffling import view_orders
from iebench.benchmark.views.source import Views, ViewSource


class IndexedViews(ViewSource):
    """The views that a dataset's index lists. Subclasses say how their bytes are read."""

    def __init__(self, name: str, manifest: Manifest, index: Index) -> None:
        self.name, self.manifest, self.index = name, manifest, index
        self.description, self.fingerprint = manifest.description, manifest.fingerprint
        self.benchmark = benchmark_with(manifest.benchmark)
        self.split_sizes = {split: counts["objects"] for split, counts in manifest.splits.items()}

    # Properties, so that a pickled source maps the index again and does not copy it.
    @property
    def labels(self) -> NDArray[np.integer]:  # type: ignore[override]
        return self.index.object_label

    @property
    def view_counts(self) -> Integers:  # type: ignore[override]
        return self.index.object_views

    def objects(self, split: str) -> Integers:
        span = self.index.objects(split)
        return np.arange(span.start, span.stop, dtype=np.int64)

    def name_of(self, number: int) -> tuple[str, str]:
        return self.index.name_of(number)

    def views(self, objects: Integers, count: int, epoch: ArrayLike, seed: int) -> Views:
        consecutive = count if self.description.origin.trajectory else None
        drawn = view_orders(objects, self.view_counts[objects], seed, epoch, consecutive)[:, :count]
        return self.at(self.index.object_first[objects, None] + drawn)

    @abstractmethod
    def at(self, rows: Integers) -> Views:
        """The views in these rows (N, V) of the index. Each line of `rows` belongs to one object."""

    def _views_in(self, rows: Integers, read: Callable[[int, str], bytes]) -> Views:
        index, lines = self.index, rows.tolist()
        return Views(
            objects=index.object[rows[:, 0]].astype(np.int64),
            labels=index.label[rows[:, 0]].astype(np.int64),
            numbers=index.view[rows].astype(np.int64),
            latents=index.latents[rows],
            read=lambda item, view, member: read(lines[item][view], member),
            name_of=self.name_of,
        )


class StoredViews(IndexedViews):
    """The views of a dataset in a local folder, read at random. `splits` are those that this copy has."""

    def __init__(self, reader: ShardReader) -> None:
        super().__init__(Location(reader.folder).name, reader.manifest, reader.index)
        self.reader, self.splits = reader, reader.splits

    @classmethod
    def open(cls, dataset: Any, unused_splits: Container[str] = ()) -> "StoredViews":
        """From a folder, from what `load` returned for one, or from a URL, which is fetched into the cache."""
        source = getattr(dataset, "source", dataset)
        if isinstance(source, cls):
            return source
        return cls(ShardReader(Location(dataset).local_copy(unused_splits)))

    def objects(self, split: str) -> Integers:
        if split not in self.splits:
            self.reader.require(split)  # which says what this copy lacks
        return super().objects(split)

    def at(self, rows: Integers) -> Views:
        return self._views_in(rows, self.reader.read)

    def typical_side(self) -> int:
        """Of its images, in pixels."""
        is_whole = len(self.splits) == len(self.split_sizes)
        return typical_side(range(len(self.index)) if is_whole else self.index.rows(self.splits[0]), self.reader.image)
