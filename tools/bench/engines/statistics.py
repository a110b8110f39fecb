"""Cosines between two sets of features, and one probe scored on both."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iebench.benchmark import poses
from iebench.benchmark.latents import FLOOR_HUE, LIGHT_HUE
from iebench.benchmark.protocols.scores import Array, bootstrap

_PENALTIES = 10.0 ** np.arange(-4, 2, 0.5)


@dataclass
class Views:
    objects: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    latents: list[Array] = field(default_factory=list)

    def add(self, number: int, label: int, latents: Any) -> None:
        self.objects += [number] * len(latents)
        self.labels += [label] * len(latents)
        self.latents += list(latents)


def cosines(first: Array, second: Array, centre: Array) -> dict[str, float]:
    """Features after a ReLU all point much the same way; less their mean, `centre`, they are a harder test."""

    def between(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=1) / np.maximum(np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1), 1e-30)

    plain = between(first, second)
    centred = between(first - centre, second - centre)
    return {"mean": plain.mean(), "fifth_percentile": np.percentile(plain, 5), "mean_centred": centred.mean()}


def probes(fitted: Views, features: Array, tested: Views, ours: Array, theirs: Array) -> dict[str, dict[str, Any]]:
    """Each probe's score on both sets, and their paired difference with a 95% interval by bootstrap over objects."""
    classes = np.unique(fitted.labels)
    truths, results = _targets(tested, classes), {}
    for name, target in _targets(fitted, classes).items():
        truth, estimates = truths[name], _ridge(features, target, np.stack([ours, theirs]))
        # Both kinds of score are one sum over another.
        if name == "class, top-1":
            gains, possible = estimates.argmax(axis=-1) == truth.argmax(axis=-1), np.ones(len(truth))
        else:
            possible = np.square(truth - truth.mean(axis=0)).sum(axis=-1)
            gains = possible - np.square(estimates - truth).sum(axis=-1)
        if possible.sum() < 1e-12:  # the reference holds this factor fixed
            continue
        terms = np.column_stack([gains[1].astype(float) - gains[0], possible])
        gap = bootstrap(terms, np.array(tested.objects), lambda total: total[..., 0] / total[..., 1])
        on_ours, on_theirs = gains.sum(axis=1) / possible.sum()
        results[name] = {"engine": on_ours, "reference": on_theirs, "difference": gap.value, "interval": gap.interval}
    return results


def _targets(views: Views, classes: NDArray[np.integer]) -> dict[str, Array]:
    latents = np.array(views.latents)

    def on_circle(hue: Array) -> Array:
        return np.column_stack([np.cos(2 * np.pi * hue), np.sin(2 * np.pi * hue)])

    return {
        "class, top-1": 1.0 * (np.array(views.labels)[:, None] == classes),
        "rotation matrix, R2": poses.rotation_matrix(latents).reshape(-1, 9),
        "position, R2": poses.translation(latents, "base"),
        "floor hue, R2": on_circle(latents[:, FLOOR_HUE]),
        "light hue, R2": on_circle(latents[:, LIGHT_HUE]),
    }


def _ridge(features: Array, target: Array, queries: Array) -> Array:
    """Estimates for `queries`, with the penalty that has the least leave-one-out error."""
    centre, spread, mean = features.mean(axis=0), features.std(), target.mean(axis=0)
    left, singular, right = np.linalg.svd((features - centre) / spread, full_matrices=False)
    projected = left.T @ (target - mean)

    def held_out_error(penalty: float) -> float:
        kept = singular**2 / (singular**2 + penalty)
        leverage = np.square(left) @ kept + 1 / len(features)
        return np.square((target - mean - left @ (kept[:, None] * projected)) / (1 - leverage)[:, None]).sum()

    penalty = min(_PENALTIES * len(features), key=held_out_error)
    return (queries - centre) / spread @ right.T @ ((singular / (singular**2 + penalty))[:, None] * projected) + mean
