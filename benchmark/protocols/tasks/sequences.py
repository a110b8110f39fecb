"""Top-1 from several observations: the encoder's own aggregate, and the mean of its features as a control."""

from collections.abc import Sequence

import numpy as np
import torch

from iebench.benchmark.protocols.actions import actions_between
from iebench.benchmark.protocols.encoder import offers
from iebench.benchmark.protocols.observations import Glimpses, Observations
from iebench.benchmark.protocols.run import Run
from iebench.benchmark.protocols.scores import Index, Score
from iebench.benchmark.protocols.tasks.outcome import Outcome
from iebench.benchmark.protocols.tasks.probing import accuracy_score, classify

_BATCH = 256


def aggregate(run: Run) -> Outcome:
    train, test = run.sequences(run.observations)
    length = min(run.observations, _longest(train, test))
    outcome = Outcome(_scores(run, train, test, [length])[length], {"observations": length})
    outcome.notes.append(f"top1_agg sees {length} observations and the true actions between them; top1 sees one.")
    if length < run.observations:
        outcome.notes.append(f"The encoder was trained on {run.observations} observations; the data has only {length}.")
    return outcome


def against_observations(run: Run) -> Outcome:
    train, test = run.sequences(max(run.protocol.lengths))
    found = _scores(run, train, test, [length for length in run.protocol.lengths if length <= _longest(train, test)])
    return Outcome({f"{name}@{length}": score for length, scores in found.items() for name, score in scores.items()})


def _longest(train: Observations, test: Observations) -> int:
    """The longest sequence that at least half of the labelled objects of each split can give."""
    return min(int(np.median(data.counts[data.labels >= 0])) for data in (train, test))


def _scores(run: Run, train: Observations, test: Observations, lengths: Sequence[int]) -> dict[int, dict[str, Score]]:
    """A new probe for each length, on prefixes of the same sequences."""
    drawn = [_draw(run, data, max(lengths)) for data in (train, test)]
    joins = ["top1_agg", "top1_mean"] if offers(run.encoder, "aggregate") else ["top1_mean"]
    found: dict[int, dict[str, Score]] = {length: {} for length in lengths}
    for length in lengths:
        for name in joins:
            fitted, scored = (
                _joined(run, data, rows[..., :length], name == "top1_mean")
                for data, rows in zip((train, test), drawn, strict=True)
            )
            found[length][name] = accuracy_score(fitted, *classify(run.probes(f"{name}@{length}"), fitted, scored))
    return found


def _draw(run: Run, data: Observations, length: int) -> Index:
    """Rows of shape (objects, sequences, length)."""
    objects = data.eligible(length, labelled=True)
    if isinstance(data, Glimpses):
        return data.rows_of(objects).reshape(len(objects), -1, data.length)[..., :length]
    rows = data.draw(np.repeat(objects, run.protocol.draws), length, np.random.default_rng([run.seed, 2]))
    return rows.reshape(len(objects), -1, length)


def _joined(run: Run, data: Observations, rows: Index, by_mean: bool) -> Observations:
    """One feature vector for each sequence."""
    objects, draws, length = rows.shape
    sequences, joined = rows.reshape(-1, length), []
    for start in range(0, len(sequences), _BATCH):
        batch = sequences[start : start + _BATCH]
        features, factors = data.gather(batch), data.factors[batch]
        if by_mean:
            joined.append(features.mean(axis=1))
            continue
        actions = actions_between(run.encoder, factors[:, :-1], factors[:, 1:])
        joined.append(run.extractor.call("aggregate", torch.from_numpy(features), actions))
    labels = data.labels[data.objects_of(rows[:, 0, 0])]
    return Observations(np.concatenate(joined), np.empty((len(sequences), 0)), np.arange(objects + 1) * draws, labels)
