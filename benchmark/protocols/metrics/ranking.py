"""MRR, H@k and PRE: does the transformed embedding of view 0 find the view that it was sent to?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from iebench.benchmark.actions import CHANGES
from iebench.benchmark.poses import Integers
from iebench.benchmark.protocols.data.observations import Observations, Trajectories
from iebench.benchmark.protocols.metrics.definitions import metric_named
from iebench.benchmark.protocols.metrics.knn import nearest, some_queries
from iebench.benchmark.protocols.metrics.scores import Score, mean_score
from iebench.benchmark.protocols.results.pictures import GIVEN, PICTURED, RIGHT, WRONG, sheet

Predictor = Callable[[Integers, Integers], np.ndarray]
"""From the rows of sources and of targets to the embeddings that the targets should have."""

_HITS_AT, _RETRIEVED, _OTHER_PATHS = (1, 2, 5, 10), 3, 4
# Cosines this close are a tie: float32 rounding moves them less.
_TIE = 1e-11


@dataclass(frozen=True)
class Ranking:
    """The ranks of each object's views as targets. `queries` are the predictions for the rows `searched`.

    As published, view 0 is a target and can be retrieved. With `others_only` it is neither.
    """

    own: Observations
    others_only: bool
    rows: Integers
    ranks: Integers
    searched: Integers
    queries: np.ndarray

    @classmethod
    def of(cls, predict: Predictor, own: Observations, most: int, seed: int, others_only: bool = False) -> "Ranking":
        """Up to `most` queries are kept, for searching all views."""
        objects = own.eligible(2 + others_only)
        rows = own.rows_of(objects)
        rows = np.setdiff1d(rows, own.starts) if others_only else rows
        searched = rows[some_queries(len(rows), most, seed)]
        ranks, queries = [], []
        for source, stop in zip(own.starts[objects], own.starts[objects + 1], strict=True):
            views = np.arange(source + others_only, stop)
            predicted = predict(np.full(len(views), source), views)
            ranks.append(_ranks(predicted, own.gather(views)))
            queries.append(predicted[searched[slice(*np.searchsorted(searched, views[[0, -1]] + [0, 1]))] - views[0]])
        return cls(own, others_only, rows, np.concatenate(ranks), searched, np.concatenate(queries))

    def untransformed(self) -> "Ranking":
        """For retrieval with the sources' own embeddings as the queries."""
        return replace(self, queries=self.own.gather(self.sources_of(self.searched)))

    def _nearest(
        self, queries: Integers | slice, gallery: Observations, k: int, device: torch.device
    ) -> tuple[np.ndarray, Integers]:
        sources = self.sources_of(self.searched[queries])
        barred = (sources, sources + 1) if self.others_only and gallery is self.own else None
        return nearest(self.queries[queries], gallery.features, k, device, barred)

    def sources_of(self, rows: Integers) -> Integers:
        return self.own.starts[self.own.objects_of(rows)]

    def rank_scores(self) -> dict[str, Score]:
        """Each beside the best score of an encoder that knows nothing of poses.

        That puts the other views in a random order. But it can find view 0 from itself, where that is a target.
        """
        own, objects = self.own, self.own.numbers_of(self.rows)
        others = own.counts[own.objects_of(self.rows)] - 1
        is_source = self.rows == self.sources_of(self.rows)
        harmonic = np.cumsum(1 / np.arange(1, others.max() + 1))
        mrr = mean_score(1 / self.ranks, objects).at(self.rows)
        if own.schema.has_rotation:
            sources, targets = own.factors[self.sources_of(self.rows)], own.factors[self.rows]
            mrr = mrr.by_rotation(CHANGES["rotation"].between(sources, targets, own.schema))
        found = {"mrr": replace(mrr, constant=float(np.where(is_source, 1, harmonic[others - 1] / others).mean()))}
        for k in _HITS_AT:
            chance = float(np.where(is_source, 1, np.minimum(k / others, 1)).mean())
            found[f"h_at_{k}"] = replace(mean_score(self.ranks <= k, objects).at(self.rows), constant=chance)
        return found

    def retrieval_error(self, galleries: Sequence[Observations], device: torch.device) -> Score:
        """PRE, beside its value for retrieving view 0 where that is the target, and otherwise a random view."""
        similarities, rotations, owners = [], [], []
        for gallery in galleries:
            similarity, found = self._nearest(slice(None), gallery, 1, device)
            similarities.append(similarity[:, 0])
            rotations.append(gallery.schema.quaternions(gallery.factors[found[:, 0]]))
            owners.append(gallery.numbers_of(found[:, 0]))
        best = np.argmax(similarities, axis=0), np.arange(len(self.searched))
        anywhere = self.own.schema.quaternions(self.own.factors)
        wanted = anywhere[self.searched]
        errors = 1 - (wanted * np.array(rotations)[best]).sum(axis=1) ** 2
        moved = wanted[self.searched != self.sources_of(self.searched)]
        chance = (len(moved) - np.sum((moved.T @ moved) * (anywhere.T @ anywhere / len(anywhere)))) / len(wanted)
        # Many queries may retrieve one view, and then share its luck.
        score = mean_score(errors, self.own.numbers_of(self.searched), partners=np.array(owners)[best])
        return replace(score.at(self.searched), constant=float(chance))

    def picture(self, image: Callable[[int], NDArray[np.uint8]], device: torch.device, seed: int) -> bytes:
        """A seeded choice of queries, from different objects, and the views of `own` that are nearest to each."""
        moved = np.random.default_rng(seed).permutation(np.flatnonzero(self.searched != self.sources_of(self.searched)))
        _, first_of_object = np.unique(self.own.objects_of(self.searched[moved]), return_index=True)
        shown = np.sort(moved[np.sort(first_of_object)[:PICTURED]])
        targets, (_, found) = self.searched[shown], self._nearest(shown, self.own, _RETRIEVED, device)
        lines = [
            [(image(source), GIVEN), (image(target), GIVEN)]
            + [(image(row), RIGHT if row == target else WRONG) for row in rows if row >= 0]
            for source, target, rows in zip(self.sources_of(targets), targets, found, strict=True)
        ]
        return sheet(lines, 2, ["source", "target", *(f"retrieved {place + 1}" for place in range(_RETRIEVED))])


def with_path_control(score_with: Callable[[Observations], dict[str, Score]], data: Observations) -> dict[str, Score]:
    """What `score_with` gives when the predictor is told the true factors of `data`.

    Along a trajectory, a small rotation means a near view, which any features can find. The control is then the same
    predictor, on other objects' rotations at the same steps, if that does better than chance.
    """
    scores = score_with(data)
    if not isinstance(data, Trajectories) or len(data.labels) < 2:
        return scores
    misled = [score_with(data.with_other_paths(shift)) for shift in range(1, min(_OTHER_PATHS + 1, len(data.labels)))]
    for name, score in scores.items():
        better = max if metric_named(name).higher_is_better else min
        control = float(np.mean([each[name].value for each in misled]))
        scores[name] = replace(score, constant=better(control, score.constant or control))
    return scores


def mean_reciprocal_rank(predict: Predictor, own: Observations, others_only: bool = False) -> float:
    return float(np.mean(1 / Ranking.of(predict, own, 0, 0, others_only).ranks))


def _ranks(predicted: np.ndarray, targets: np.ndarray) -> Integers:
    """The rank of target v for prediction v. Ties count against it, so that a collapsed model comes last."""
    vectors = np.stack([predicted, targets]).astype(np.float64)
    left, right = vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-300)
    similarity = left @ right.T
    return (similarity >= similarity.diagonal()[:, None] - _TIE).sum(axis=1)
