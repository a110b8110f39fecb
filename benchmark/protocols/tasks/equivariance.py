"""How well an encoder's own `transform` predicts another view's embedding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from iebench.benchmark.errors import InputError
from iebench.benchmark.poses import Integers
from iebench.benchmark.protocols.context import Evaluation
from iebench.benchmark.protocols.data.observations import Observations
from iebench.benchmark.protocols.data.splits import Selection
from iebench.benchmark.protocols.metrics.ranking import Predictor, Ranking, mean_reciprocal_rank, with_path_control
from iebench.benchmark.protocols.metrics.scores import Outcome, Score
from iebench.benchmark.protocols.results.pictures import RETRIEVED

_SIGN_OBJECTS, _SIGN_VIEWS = 64, 16


def embedded(evaluation: Evaluation, tasks: Sequence[str]) -> list[Selection]:
    """The images whose embeddings these tasks will ask for."""
    if "equivariance-train" in tasks:
        return [evaluation.train, evaluation.test]
    return [evaluation.test] if "equivariance" in tasks else []


def on_scored_split(evaluation: Evaluation) -> Outcome:
    sign = _quaternion_sign(evaluation)
    outcome, ranking = _outcome(evaluation, evaluation.test, sign, "")
    outcome.files[RETRIEVED] = ranking.picture(evaluation.test.image, evaluation.device, evaluation.seed)
    return outcome


def on_both_splits(evaluation: Evaluation) -> Outcome:
    """Training queries in the training gallery, and PRE of the scored queries in both galleries."""
    sign = _quaternion_sign(evaluation)
    outcome, train = _outcome(evaluation, evaluation.train, sign, "_train")
    test = Ranking.of(*_predictor(evaluation, evaluation.test, sign), evaluation.protocol.queries, evaluation.seed)
    # The table of outcomes is of scored objects alone.
    outcome.scores = {name: replace(score, terms=None) for name, score in outcome.scores.items()}
    if train.own.schema.has_rotation and test.own.schema.has_rotation:
        outcome.scores["pre_both"] = test.retrieval_error([test.own, train.own], evaluation.device)
    return outcome


def _quaternion_sign(evaluation: Evaluation) -> int:
    """q and -q are one rotation, but not to a network. Where its sign is open, the one with the better training MRR."""
    if not evaluation.encoder.quaternion_sign_unknown:
        return 1
    sample = evaluation.train.subset(_SIGN_OBJECTS, _SIGN_VIEWS, evaluation.seed)
    return max((1, -1), key=lambda sign: mean_reciprocal_rank(*_predictor(evaluation, sample, sign)))


def _predictor(
    evaluation: Evaluation, selection: Selection, sign: int, told: Observations | None = None
) -> tuple[Predictor, Observations]:
    """Also the embeddings that its output is compared with. `told` stands in for the views' factors."""
    source = evaluation.whole_images(selection, "embed" if evaluation.encoder.offers("embed") else "forward")
    own = evaluation.whole_images(selection, "embed_target") if evaluation.encoder.offers("embed_target") else source
    if told:
        source, own = (replace(each, factors=told.factors) for each in (source, own))
    width = own.features.shape[1]

    def transform(first: Integers, second: Integers) -> np.ndarray:
        actions = evaluation.actions_between(source.factors[first], source.factors[second], source)
        actions[:, :4] *= sign
        predicted = evaluation.extractor.call("transform", torch.from_numpy(source.gather(first)), actions)
        if predicted.shape[1] != width:
            raise InputError(
                f"The encoder's `transform` gives {predicted.shape[1]} numbers, but the embeddings that it must match "
                f"have {width}. Declare `embed_target` to give them."
            )
        return predicted

    return transform, own


def _outcome(evaluation: Evaluation, selection: Selection, sign: int, suffix: str) -> tuple[Outcome, Ranking]:
    rankings = []

    def score_with(told: Observations) -> dict[str, Score]:
        predict, own = _predictor(evaluation, selection, sign, told)
        rankings.append(ranking := Ranking.of(predict, own, evaluation.protocol.queries, evaluation.seed))
        pre = {"pre": ranking.retrieval_error([own], evaluation.device)} if own.schema.has_rotation else {}
        return ranking.rank_scores() | pre

    found, ranking = with_path_control(score_with, selection.observed(None)), rankings[0]
    details = {"ranked": len(ranking.rows), "pre_queries": len(ranking.searched), "quaternion_sign": sign}
    outcome = Outcome({metric + suffix: score for metric, score in found.items()}, details)
    if sign < 0:
        outcome.notes.append(
            f"For mrr{suffix}, the relative quaternion is negated: the training split shows that it expects that."
        )
    return outcome, ranking
