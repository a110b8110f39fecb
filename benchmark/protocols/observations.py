"""Features of one split, grouped by object, and the seeded ways to draw views, pairs and sequences from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from iebench.benchmark.protocols.scores import Array, Index


@dataclass(frozen=True, eq=False)
class Observations:
    """Views of objects. Object i owns rows `starts[i]:starts[i + 1]` of `features` and `factors`."""

    features: Any  # (rows, D): anything that an array of rows can index, usually a memory-mapped cache
    factors: Array  # (rows, P): latents, augmentation parameters or fixation positions
    starts: Index
    labels: Index  # by object; -1 where there is none

    @property
    def counts(self) -> Index:
        """How many observations of each object a sequence can hold."""
        return np.diff(self.starts)

    def objects_of(self, rows: Index) -> Index:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def eligible(self, length: int = 1, labelled: bool = False) -> Index:
        return np.flatnonzero((self.counts >= length) & ((self.labels >= 0) | (not labelled)))

    def rows_of(self, objects: Index) -> Index:
        return np.flatnonzero(np.repeat(np.isin(np.arange(len(self.labels)), objects), np.diff(self.starts)))

    def draw(self, objects: Index, length: int, random: np.random.Generator) -> Index:
        """(objects, length) rows of distinct observations. A shorter draw is a prefix of a longer one."""
        counts = self.counts[objects]
        chosen = np.empty((len(objects), length), np.int64)
        for step in range(length):
            view = random.integers(counts - step)
            for taken in np.sort(chosen[:, :step], axis=1).T:
                view += view >= taken
            chosen[:, step] = view
        return self.starts[objects, None] + chosen

    def draw_pairs(self, objects: Index, random: np.random.Generator) -> Index:
        return self.draw(objects, 2, random)

    def gather(self, rows: Index) -> np.ndarray:
        """Float32 features of shape (*rows.shape, D)."""
        return np.asarray(self.features[rows], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Glimpses(Observations):
    """Each object's rows are several sequences of `length` patches, which keep their order."""

    length: int

    @property
    def counts(self) -> Index:
        return np.full(len(self.labels), self.length)

    def first_patches(self) -> Observations:
        every = slice(None, None, self.length)
        return Observations(self.features[every], self.factors[every], self.starts // self.length, self.labels)

    def draw(self, objects: Index, length: int, random: np.random.Generator) -> Index:
        sequence = random.integers(np.diff(self.starts)[objects] // self.length)
        return (self.starts[objects] + sequence * self.length)[:, None] + np.arange(length)


@dataclass(frozen=True, eq=False)
class AugmentedViews(Observations):
    """Each object's rows are `contexts` context views, then target views, which are augmented differently."""

    contexts: int

    @property
    def counts(self) -> Index:
        return np.full(len(self.labels), self.contexts)

    def draw_pairs(self, objects: Index, random: np.random.Generator) -> Index:
        targets = random.integers(self.starts[objects] + self.contexts, self.starts[objects + 1])
        return np.hstack([self.draw(objects, 1, random), targets[:, None]])
