"""Scores in context, as ContextSSL has them: each view is embedded after example pairs that show one change."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from iebench.benchmark.poses import Integers
from iebench.benchmark.protocols.context import Evaluation
from iebench.benchmark.protocols.data.observations import Observations
from iebench.benchmark.protocols.features.prefetch import in_batches
from iebench.benchmark.protocols.metrics.ranking import Ranking, with_path_control
from iebench.benchmark.protocols.metrics.scores import Outcome, Score
from iebench.benchmark.protocols.probes.targets import Target
from iebench.benchmark.protocols.tasks import requirements
from iebench.benchmark.protocols.tasks.probing import regress

_ABILITY, _BATCH = "embed_in_context", 512
_PAIRS = (0, 1, 7, 15, 63)
"""The published lengths, which are counted in tokens: two for each pair."""
_KEPT = re.compile(r".*_r2(_mean)?|mrr|h_at_[15]")
_NOTE = "The scores called context_* are of the outputs in context, as ContextSSL's published R² and MRR are."

_Embed = Callable[[np.ndarray, Tensor], np.ndarray]


def obstacle(evaluation: Evaluation) -> str | None:
    if not evaluation.encoder.offers(_ABILITY):
        return f"the encoder has no `{_ABILITY}` method. Use one that has, such as ContextSSL."
    if evaluation.action.mode != "poses":
        return f"the encoder's action is {evaluation.action.name}, and a context shows changes between posed views."
    return requirements.told(evaluation)


def in_context(evaluation: Evaluation) -> Outcome:
    """Each change of the action is a group, and `none` shows no action. All contexts are prefixes of the same pairs."""
    (train, test), changes = evaluation.views(), evaluation.action.changes
    most, random = getattr(evaluation.encoder, "context_pairs", _PAIRS[-1]), np.random.default_rng([evaluation.seed, 6])
    rows = train.draw_pairs(random.choice(train.eligible(2), most), random)
    features = torch.from_numpy(train.gather(rows))
    actions = evaluation.actions_between(train.factors[rows[:, 0]], train.factors[rows[:, 1]], train)
    group_of_column = np.repeat([change.name for change in changes], [change.size for change in changes])
    contexts = [(change.name, pairs) for change in changes for pairs in [*filter(lambda n: n < most, _PAIRS), most]]

    outcome = Outcome(notes=[_NOTE])
    outcome.details["objects"] = [evaluation.train.name_of(number)[0] for number in train.numbers_of(rows[:, 0])]
    outcome.details["views"] = evaluation.train.source.index.view[evaluation.train.rows[rows]].tolist()
    for group, pairs in [*contexts, ("none", most)]:
        part, shown = f"context_{group}_{2 * pairs}/", torch.from_numpy(group_of_column == group)
        embed = partial(_embed, evaluation, features[:pairs], actions[:pairs] * shown)
        fitted, scored = (_embedded(embed, data, len(shown)) for data in (train, test))
        for target in _targets(evaluation, absolute=pairs == most):
            probes = evaluation.probes(part + target.metric)
            found = regress(probes, target, fitted, scored, evaluation.protocol.pairs, evaluation.seed, part)
            outcome.scores |= found.scores
            outcome.details.setdefault("chosen", {}).update(found.details.get("chosen", {}))
        if shown.any():
            ranks = with_path_control(partial(_ranks, evaluation, embed, shown, scored), test)
            outcome.scores |= {part + name: score for name, score in ranks.items()}
    outcome.scores = {name: score for name, score in outcome.scores.items() if _KEPT.fullmatch(name.partition("/")[2])}
    return outcome


def _targets(evaluation: Evaluation, absolute: bool) -> Iterator[Target]:
    for change in evaluation.action.changes:
        if not requirements.variation(Target(change), evaluation):
            yield evaluation.unambiguous(Target(change))
            if absolute and change.is_rotation:
                yield evaluation.unambiguous(Target(change, 1, "_absolute"))


def _embed(evaluation: Evaluation, pairs: Tensor, shown: Tensor, features: np.ndarray, actions: Tensor) -> np.ndarray:
    def after_the_pairs(rows: Tensor, told: Tensor) -> Tensor:
        return evaluation.encoder.embed_in_context(rows, told, pairs.to(rows), shown.to(rows))

    return evaluation.extractor.checked(_ABILITY, after_the_pairs, torch.from_numpy(features), actions)


def _embedded(embed: _Embed, data: Observations, action_size: int) -> Observations:
    """Every view, with an action of zero."""
    batches = in_batches(np.arange(data.starts[-1]), _BATCH)
    outputs = [embed(data.gather(rows), torch.zeros(len(rows), action_size)) for rows in batches]
    return replace(data, features=np.concatenate(outputs))


def _ranks(
    evaluation: Evaluation, embed: _Embed, shown: Tensor, gallery: Observations, views: Observations
) -> dict[str, Score]:
    """The query carries the group's part of the action from its view to the target."""

    def predict(first: Integers, second: Integers) -> np.ndarray:
        actions = evaluation.actions_between(views.factors[first], views.factors[second], views)
        return embed(views.gather(first), actions * shown)

    return Ranking.of(predict, replace(gallery, factors=views.factors), 0, evaluation.seed).rank_scores()
