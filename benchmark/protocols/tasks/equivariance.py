"""MRR, H@k and PRE: does the transformed embedding of view 0 find the view that it was sent to?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from iebench.benchmark import poses
from iebench.benchmark.errors import InputError
from iebench.benchmark.protocols.context import Evaluation
from iebench.benchmark.protocols.encoder import actions_between, offers
from iebench.benchmark.protocols.observations import Observations
from iebench.benchmark.protocols.scores import Array, Integers, Outcome, Score, mean_score
from iebench.benchmark.protocols.search import nearest, some_queries
from iebench.benchmark.protocols.selection import Selection

_HITS_AT = (1, 2, 5, 10)
_SIGN_OBJECTS, _SIGN_VIEWS = 64, 16
# Cosines this close are a tie: float32 rounding moves them less.
_TIE = 1e-11


def embedded(evaluation: Evaluation, tasks: Sequence[str]) -> list[Selection]:
    """The images whose embeddings these tasks will ask for."""
    if "equivariance-train" in tasks:
        return [evaluation.train, evaluation.test]
    return [evaluation.test] if "equivariance" in tasks else []


def on_scored_split(evaluation: Evaluation) -> Outcome:
    source, gallery = _embeddings(evaluation, evaluation.test)
    return _measure(evaluation, source, gallery, [gallery], _quaternion_sign(evaluation), "")


def on_both_splits(evaluation: Evaluation) -> Outcome:
    """Training queries in the training gallery, and PRE of the scored queries in both galleries."""
    (train_source, train), (test_source, test) = (
        _embeddings(evaluation, evaluation.train),
        _embeddings(evaluation, evaluation.test),
    )
    sign = _quaternion_sign(evaluation)
    outcome = _measure(evaluation, train_source, train, [train], sign, "_train")
    both = _measure(evaluation, test_source, test, [test, train], sign, "_both").scores
    outcome.scores |= {name: score for name, score in both.items() if name.startswith("pre")}
    return outcome


def _quaternion_sign(evaluation: Evaluation) -> int:
    """q and -q are one rotation, but not to a network. Where its sign is open, the one with the better training MRR."""
    if not getattr(evaluation.encoder, "quaternion_sign_unknown", False):
        return 1
    source, own = _embeddings(evaluation, evaluation.train.subset(_SIGN_OBJECTS, _SIGN_VIEWS, evaluation.seed))

    def reciprocal_ranks(sign: int) -> float:
        return sum((1 / _ranks(*found)).sum() for _, *found in _predictions(evaluation, source, own, sign))

    return max((1, -1), key=reciprocal_ranks)


def _embeddings(evaluation: Evaluation, selection: Selection) -> tuple[Observations, Observations]:
    """What `transform` takes, and what its output is compared with."""
    source = evaluation.whole_images(selection, "embed" if offers(evaluation.encoder, "embed") else "forward")
    return source, evaluation.whole_images(selection, "embed_target") if offers(
        evaluation.encoder, "embed_target"
    ) else source


def _measure(
    evaluation: Evaluation,
    source: Observations,
    own: Observations,
    galleries: list[Observations],
    sign: int,
    suffix: str,
) -> Outcome:
    """There is no control without the transformation: one query for all views would score the same for any encoder."""
    rows = own.rows_of(own.eligible(2))
    searched = rows[some_queries(len(rows), evaluation.protocol.queries, evaluation.seed)]
    ranks, queries = [], []
    for views, predicted, targets in _predictions(evaluation, source, own, sign):
        ranks.append(_ranks(predicted, targets))
        queries.append(predicted[searched[slice(*np.searchsorted(searched, views[[0, -1]] + [0, 1]))] - views[0]])
    found = _rank_scores(np.concatenate(ranks), own.objects_of(rows), own.counts[own.objects_of(rows)])
    found["pre"] = _retrieval_error(evaluation, np.concatenate(queries), own, searched, galleries)
    details = {"ranked": len(rows), "pre_queries": len(searched), "quaternion_sign": sign}
    outcome = Outcome({metric + suffix: score for metric, score in found.items()}, details)
    if sign < 0:
        outcome.notes.append(
            f"For mrr{suffix}, the relative quaternion is negated: the training split shows that it expects that."
        )
    return outcome


def _predictions(
    evaluation: Evaluation, source: Observations, own: Observations, sign: int
) -> Iterator[tuple[Integers, np.ndarray, np.ndarray]]:
    """For each object: its rows, view 0 transformed to each of them, and their own embeddings."""
    for index in own.eligible(2):
        views = np.arange(own.starts[index], own.starts[index + 1])
        first, targets = views[[0] * len(views)], own.gather(views)
        actions = actions_between(evaluation.encoder, source.factors[first], source.factors[views], source.names)
        actions[:, :4] *= sign
        predicted = evaluation.extractor.call("transform", torch.from_numpy(source.gather(first)), actions)
        if predicted.shape != targets.shape:
            raise InputError(
                f"The encoder's `transform` gives {predicted.shape[1]} numbers, but the embeddings that it must match "
                f"have {targets.shape[1]}. Declare `embed_target` to give them."
            )
        yield views, predicted, targets


def _ranks(predicted: np.ndarray, targets: np.ndarray) -> Integers:
    """The rank of target v for prediction v. Ties count against it, so that a collapsed model comes last."""
    vectors = np.stack([predicted, targets]).astype(np.float64)
    left, right = vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-300)
    similarity = left @ right.T
    return (similarity >= similarity.diagonal()[:, None] - _TIE).sum(axis=1)


def _rank_scores(ranks: Integers, objects: Integers, views: Integers) -> dict[str, Score]:
    """Each beside its value for a random order."""
    harmonic = np.cumsum(1 / np.arange(1, views.max() + 1))
    found = {"mrr": replace(mean_score(1 / ranks, objects), constant=float(np.mean(harmonic[views - 1] / views)))}
    for k in _HITS_AT:
        chance = float(np.minimum(k / views, 1).mean())
        found[f"h_at_{k}"] = replace(mean_score(ranks <= k, objects), constant=chance)
    return found


def _retrieval_error(
    evaluation: Evaluation, queries: np.ndarray, own: Observations, rows: Integers, galleries: list[Observations]
) -> Score:
    hits = [nearest(queries, gallery.features, 1, evaluation.device) for gallery in galleries]
    latents = np.stack([gallery.factors[found[:, 0]] for gallery, (_, found) in zip(galleries, hits, strict=True)])
    winner = np.stack([similarity[:, 0] for similarity, _ in hits]).argmax(axis=0)
    wanted: Array = poses.quaternion(own.factors[rows])
    errors = 1 - (wanted * poses.quaternion(latents[winner, np.arange(len(rows))])).sum(axis=1) ** 2
    anywhere = poses.quaternion(own.factors)
    chance = 1 - np.sum((wanted.T @ wanted / len(wanted)) * (anywhere.T @ anywhere / len(anywhere)))
    return replace(mean_score(errors, own.objects_of(rows)), constant=float(chance))
